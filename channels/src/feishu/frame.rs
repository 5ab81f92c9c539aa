//! The long connection's frames, which are Protocol Buffers.

use std::collections::{BTreeMap, VecDeque};

use prost::Message;

const CONTROL: i32 = 0;
/// Of events whose parts are still coming. Feishu sends one that was given up again.
const MAX_UNFINISHED: usize = 16;
const MAX_UNFINISHED_BYTES: usize = 32 << 20;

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

    /// The same frame goes back, with our verdict in it.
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
    /// The whole payload, if this frame completes it.
    pub fn add(&mut self, frame: &mut Frame) -> Option<Vec<u8>> {
        let (payload, id) = (std::mem::take(&mut frame.payload), frame.header("message_id"));
        let earlier = self.0.iter().position(|(other, _)| other == id).and_then(|place| self.0.remove(place));
        let (id, mut parts) = earlier.unwrap_or_else(|| (id.to_owned(), BTreeMap::new()));
        parts.insert(frame.number("seq"), payload);
        if parts.len() >= frame.number("sum") {
            return Some(parts.into_values().flatten().collect());
        }
        self.0.push_back((id, parts));
        while self.0.len() > MAX_UNFINISHED || self.bytes() > MAX_UNFINISHED_BYTES {
            self.0.pop_front();
        }
        None
    }

    fn bytes(&self) -> usize {
        self.0.iter().flat_map(|(_, parts)| parts.values()).map(Vec::len).sum()
    }
}
