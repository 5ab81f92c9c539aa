//! The long connection's frames, which are Protocol Buffers.

use std::collections::{BTreeMap, VecDeque};

use prost::Message;

const CONTROL: i32 = 0;
/// These two bound the events whose parts are still arriving. Feishu resends an event that we drop.
const MAX_UNFINISHED: usize = 16;
const MAX_UNFINISHED_BYTES: usize = 32 << 20;
/// One event's parts are counted too, because empty parts would never reach the byte limit.
const MAX_PARTS: usize = 1024;

#[derive(Clone, Message)]
pub(super) struct Frame {
    #[prost(uint64, required, tag = "1")]
    sequence_id: u64,
    #[prost(uint64, required, tag = "2")]
    log_id: u64,
    #[prost(int32, required, tag = "3")]
    service: i32,
    #[prost(int32, required, tag = "4")]
    method: i32,
    #[prost(message, repeated, tag = "5")]
    headers: Vec<Header>,
    #[prost(string, optional, tag = "6")]
    payload_encoding: Option<String>,
    #[prost(string, optional, tag = "7")]
    payload_type: Option<String>,
    #[prost(bytes = "vec", tag = "8")]
    pub payload: Vec<u8>,
    #[prost(string, optional, tag = "9")]
    new_log_id: Option<String>,
}

#[derive(Clone, Message)]
struct Header {
    #[prost(string, required, tag = "1")]
    key: String,
    #[prost(string, required, tag = "2")]
    value: String,
}

impl Frame {
    pub fn ping(service: i32) -> Vec<u8> {
        let headers = vec![Header { key: "type".into(), value: "ping".into() }];
        Self { service, method: CONTROL, headers, ..Self::default() }.encode_to_vec()
    }

    /// An acknowledgement is the same frame, with a success code as its payload.
    pub fn acknowledgement(self) -> Vec<u8> {
        Self { payload: br#"{"code":200}"#.into(), ..self }.encode_to_vec()
    }

    pub fn header(&self, key: &str) -> &str {
        self.headers.iter().find(|header| header.key == key).map_or("", |header| &header.value)
    }

    fn number(&self, key: &str) -> usize {
        self.header(key).parse().unwrap_or_default()
    }
}

/// Joins an event that comes in several frames, in any order.
#[derive(Default)]
pub(super) struct Parts(VecDeque<(String, BTreeMap<usize, Vec<u8>>)>);

impl Parts {
    /// Returns the whole payload if this frame completes it.
    pub fn add(&mut self, frame: &mut Frame) -> Option<Vec<u8>> {
        let (payload, id) = (std::mem::take(&mut frame.payload), frame.header("message_id"));
        let earlier = self.0.iter().position(|(other, _)| other == id).and_then(|place| self.0.remove(place));
        let (id, mut parts) = earlier.unwrap_or_else(|| (id.to_owned(), BTreeMap::new()));
        parts.insert(frame.number("seq"), payload);
        if parts.len() >= frame.number("sum") {
            return Some(parts.into_values().flatten().collect());
        }
        if parts.len() < MAX_PARTS {
            self.0.push_back((id, parts));
        }
        while self.0.len() > MAX_UNFINISHED || self.bytes() > MAX_UNFINISHED_BYTES {
            self.0.pop_front();
        }
        None
    }

    fn bytes(&self) -> usize {
        self.0.iter().map(|(id, parts)| id.len() + parts.values().map(Vec::len).sum::<usize>()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn part(id: &str, seq: usize, sum: usize, payload: &str) -> Frame {
        let headers = [("message_id", id.to_owned()), ("seq", seq.to_string()), ("sum", sum.to_string())];
        let headers = headers.map(|(key, value)| Header { key: key.into(), value }).into();
        Frame { headers, payload: payload.into(), ..Frame::default() }
    }

    #[test]
    fn an_event_of_endless_parts_is_given_up() {
        let mut parts = Parts::default();
        assert!((0..MAX_PARTS).all(|seq| parts.add(&mut part("a", seq, usize::MAX, "")).is_none()));
        assert!(parts.0.is_empty());
    }

    #[test]
    fn fuzz_a_frame_between_two_parts_spoils_neither_them_nor_its_acknowledgement() {
        let (samples, mut parts) =
            ([part("a", 0, 1, "{}"), part("b", 1, 3, "{")].map(|it| it.encode_to_vec()), Parts::default());
        fuzzer::bytes(&[&samples[0], &samples[1], &Frame::ping(1)], |bytes| {
            let Ok(mut frame) = Frame::decode(bytes) else { return false };
            assert_eq!(parts.add(&mut part("sound", 1, 2, "end")), None);
            parts.add(&mut frame);
            assert_eq!(parts.add(&mut part("sound", 0, 2, "start ")).unwrap(), b"start end");
            assert!(parts.0.len() <= MAX_UNFINISHED);
            let id = frame.header("message_id").to_owned();
            assert_eq!(Frame::decode(&*frame.acknowledgement()).unwrap().header("message_id"), id);
            true
        });
    }
}
