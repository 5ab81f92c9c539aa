//! Responses, however their bytes are cut.

use std::time::Duration;

use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::outside_data;
use crate::Format::{self, Anthropic, ChatCompletions, Gemini, Responses};
use crate::fault::Kind;
use crate::partial_reply::{PartialReply, StopReason};
use crate::stream::{Deadlines, MAX_EVENT_VALUES, MAX_REPLY_BYTES, Reader, exchange};
use crate::{Progress, Seal, Usage};

pub(super) fn read_in_pieces(
    format: Format,
    mut bytes: &[u8],
    mut size: impl FnMut() -> usize,
) -> Result<PartialReply, Kind> {
    let mut reader = Reader::new(format.wire());
    while !bytes.is_empty() {
        let (piece, rest) = bytes.split_at(size().min(bytes.len()));
        reader.feed(piece).map_err(|fault| fault.kind)?;
        bytes = rest;
    }
    reader.finish().map_err(|fault| fault.kind)?;
    Ok(reader.partial)
}

/// Reads it whole, byte by byte and in random pieces, which must all agree.
fn read(format: Format, response: &str) -> Result<PartialReply, Kind> {
    let mut random = fastrand::Rng::with_seed(response.len() as u64);
    let whole = read_in_pieces(format, response.as_bytes(), || usize::MAX);
    for longest in [1, 40, 3000] {
        let cut = read_in_pieces(format, response.as_bytes(), || random.usize(1..=longest));
        assert_eq!(cut.as_ref().map(gist), whole.as_ref().map(gist), "in pieces of up to {longest} bytes");
    }
    whole
}

/// Text, thinking, and calls.
pub(super) fn gist(got: &PartialReply) -> [String; 3] {
    let calls = got.reply.calls.iter().map(|call| {
        let arguments = serde_json::from_str(&call.arguments).map_or(call.arguments.clone(), |mut it: Value| {
            it.sort_all_objects();
            it.to_string()
        });
        format!(" {}{arguments}", call.name)
    });
    [got.reply.text.clone(), got.reply.thinking.iter().map(|thought| &*thought.text).collect(), calls.collect()]
}

pub(super) fn framed(lines: &str) -> String {
    lines.trim().lines().map(|line| format!("data: {}\n\n", line.trim())).collect()
}

#[test]
#[ignore = "needs the recorded streams in STEADYCLAW_TEST_DATA"]
fn every_recorded_stream_is_read_right() {
    let checksum = |text: &str| text.bytes().fold(0u32, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
    for line in include_str!("recordings.txt").lines().filter(|line| !line.starts_with('#')) {
        let (name, expected) = line.split_once(' ').unwrap();
        let path = outside_data(name);
        let formats = [("anthropic", Anthropic), ("google", Gemini), ("responses", Responses)];
        let format = formats.iter().find(|(word, _)| name.contains(word)).map_or(ChatCompletions, |found| found.1);
        let recording = std::fs::read_to_string(path).unwrap();
        let found = match read(format, &if name.ends_with(".sse") { recording } else { framed(&recording) }) {
            Ok(got) => {
                let ([text, thinking, calls], Usage { input, cached, output, .. }) = (gist(&got), got.usage.unwrap());
                format!("{:08x} {:08x} {input}/{cached}/{output}{calls}", checksum(&text), checksum(&thinking))
            }
            Err(kind) => format!("{kind:?}"),
        };
        assert_eq!(found, expected, "{name}");
    }
}

#[test]
fn calls_survive_missing_and_reused_indexes_and_ids() {
    let pieces = [
        r#"{"index":1,"id":"a","function":{"name":"one","arguments":"{\"x\":"}}"#,
        r#"{"index":1,"id":"","function":{"name":"","arguments":"1}"}}"#,
        r#"{"index":1,"id":"a","function":{"name":"one","arguments":"{\"x\":2}"}}"#,
        r#"{"function":{"name":"two","arguments":{"y":"你好"}}}"#,
        r#"{"index":2,"function":{"name":"three"}}"#,
    ];
    let lines = pieces.map(|piece| format!(r#"{{"choices":[{{"delta":{{"tool_calls":[{piece}]}}}}]}}"#)).join("\n");
    let got = read(ChatCompletions, &framed(&(lines + "\n[DONE]"))).unwrap();
    assert_eq!(gist(&got)[2], r#" one{"x":1} one{"x":2} two{"y":"你好"} three{}"#);
    assert_eq!(std::collections::HashSet::<_>::from_iter(got.reply.calls.iter().map(|call| &call.id)).len(), 4);
}

/// Reading all of the arguments again for each piece would take minutes.
#[test]
fn long_arguments_whose_pieces_each_look_like_a_new_call_stay_one_call() {
    let (mut got, piece) = (PartialReply::default(), "{}".repeat(100));
    for arguments in [r#"{\"a\":\""#].into_iter().chain(std::iter::repeat_n(&*piece, 30_000)).chain([r#"\"}"#]) {
        let call = format!(r#"{{"function":{{"name":"f","arguments":"{arguments}"}}}}"#);
        let event = format!(r#"{{"choices":[{{"delta":{{"tool_calls":[{call}]}}}}]}}"#);
        assert!(ChatCompletions.wire().read_event(&event, &mut got).is_ok());
    }
    assert_eq!(Vec::from_iter(got.reply.calls.iter().map(|call| call.arguments.len())), [6_000_008]);
}

#[test]
fn thinking_in_tags_is_not_shown_wherever_the_chunks_end() {
    let said = |text: &str, size: usize| {
        let chars = Vec::from_iter(text.chars());
        let chunks = chars
            .chunks(size)
            .map(|it| serde_json::json!({ "choices": [{ "delta": { "content": String::from_iter(it) } }] }));
        let body = String::from_iter(chunks.map(|chunk| format!(": ping\r\ndata: {chunk}\r\n\r\n")));
        gist(&read(ChatCompletions, &format!("\u{feff}{body}data: [DONE]")).unwrap())
    };
    for size in 1..12 {
        assert_eq!(said("\n<think>1 < 2 🤔</think>\n\nUse <think>.", size), ["Use <think>.", "1 < 2 🤔", ""]);
        assert_eq!(said("<thin", size), ["<thin", "", ""]);
    }
}

#[test]
fn anthropic_keeps_each_thought_apart_and_adds_up_its_input() {
    let events = r#"
        {"type":"message_start","message":{"usage":{"input_tokens":5,"cache_read_input_tokens":90,"cache_creation_input_tokens":7}}}
        {"type":"content_block_start","index":0,"content_block":{"type":"redacted_thinking","data":"R"}}
        {"type":"content_block_start","index":1,"content_block":{"type":"thinking","thinking":"","signature":""}}
        {"type":"content_block_delta","index":1,"delta":{"type":"signature_delta","signature":"S"}}
        {"type":"content_block_start","index":2,"content_block":{"type":"tool_use","id":"t","name":"wipe","input":{}}}
        {"type":"message_delta","delta":{"stop_reason":"max_tokens"},"usage":{"output_tokens":9}}
        {"type":"message_stop"}"#;
    let got = read(Anthropic, &framed(events)).unwrap();
    let seals = Vec::from_iter(got.reply.thinking.iter().filter_map(|thought| thought.seal.clone()));
    assert_eq!(seals, [Seal::Redacted("R".into()), Seal::Signature("S".into())]);
    assert_eq!(got.usage, Some(Usage { input: 102, cached: 90, cache_written: 7, output: 9 }));
    assert_eq!((got.end, &*got.reply.calls[0].arguments), (Some(StopReason::CutOff), ""), "a cut call must not run");
}

#[test]
fn a_server_that_does_not_stream_is_understood() {
    let responses = [
        (
            ChatCompletions,
            r#"{"choices":[{"message":{"content":"a","reasoning":"b","tool_calls":[{"function":{"name":"c","arguments":"{}"}}]}}]}"#,
        ),
        (
            Responses,
            r#"{"output":[{"type":"reasoning","summary":[{"text":"b"}]},{"type":"message","content":[{"type":"output_text","text":"a"}]},{"type":"function_call","name":"c"}]}"#,
        ),
        (
            Anthropic,
            r#"{"stop_reason":"tool_use","content":[{"type":"thinking","thinking":"b"},{"type":"text","text":"a"},{"type":"tool_use","name":"c","input":{}}]}"#,
        ),
        (
            Gemini,
            r#"[{"candidates":[{"finishReason":"STOP","content":{"parts":[{"text":"b","thought":true},{"text":"a"},{"functionCall":{"name":"c"}}]}}]}]"#,
        ),
    ];
    for (format, json) in responses {
        assert_eq!(gist(&read(format, json).unwrap()), ["a", "b", " c{}"], "{format:?}");
    }
}

#[test]
fn a_reply_that_is_not_whole_is_a_fault() {
    let cases = [
        (ChatCompletions, r#"{"choices":[{"delta":{"content":"Half"}}]}"#, Kind::Broken),
        (ChatCompletions, r#"{"choices":[{"finish_reason":"content_filter"}]}"#, Kind::Refused),
        (Responses, r#"{"type":"error","code":"rate_limit_exceeded","message":"Wait"}"#, Kind::RateLimited),
        (
            Responses,
            r#"{"type":"response.failed","response":{"error":{"code":"context_length_exceeded"}}}"#,
            Kind::Overflow,
        ),
        (Anthropic, r#"{"type":"error","error":{"type":"overloaded_error"}}"#, Kind::Broken),
        (Gemini, r#"{"candidates":[{"finishReason":"MALFORMED_FUNCTION_CALL"}]}"#, Kind::BadToolCall),
        (Gemini, r#"{"promptFeedback":{"blockReason":"SAFETY"}}"#, Kind::Refused),
    ];
    for (format, event, kind) in cases {
        assert_eq!(read(format, &framed(event)).err(), Some(kind), "{event}");
        for nonsense in ["", "{}", "data: [1]\n\n", "data: {\"a\n\n", "<html>", "Hello"] {
            assert!(read(format, nonsense).is_err(), "{format:?} took {nonsense}");
        }
    }
    let endless = vec![b'd'; MAX_REPLY_BYTES + 1];
    assert_eq!(read_in_pieces(Gemini, &endless, || 1 << 20).err(), Some(Kind::TooLong));
}

#[test]
fn a_huge_id_is_refused_before_it_is_copied_to_each_thought() {
    let event = serde_json::json!({ "type": "response.output_item.done", "item": { "id": "x".repeat(1 << 20) } });
    assert_eq!(
        read_in_pieces(Responses, framed(&event.to_string()).as_bytes(), || usize::MAX).err(),
        Some(Kind::TooLong)
    );
}

#[test]
fn an_event_of_too_many_values_is_refused_but_any_text_passes() {
    for value in ["0,", "[],", r#"{"":0},"#] {
        let event = format!(r#"{{"a":"\\","b":[{}0]}}"#, value.repeat(MAX_EVENT_VALUES));
        for response in [framed(&event), event] {
            assert_eq!(read_in_pieces(Gemini, response.as_bytes(), || usize::MAX).err(), Some(Kind::TooLong));
        }
    }
    let text = r#""{[,"#.repeat(MAX_EVENT_VALUES);
    let whole = serde_json::json!({ "choices": [{ "message": { "content": text } }] }).to_string();
    assert_eq!(read_in_pieces(ChatCompletions, whole.as_bytes(), || usize::MAX).unwrap().reply.text, text);
}

#[tokio::test]
async fn a_stream_that_trickles_for_ever_is_given_up_and_taken_back() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.readable().await.unwrap();
        socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        while socket.write_all(framed(r#"{"choices":[{"delta":{"content":"a"}}]}"#).as_bytes()).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    });
    let client = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap();
    let long = Duration::from_secs(600);
    let deadlines = Deadlines { first_token: long, stall: long, whole: Duration::from_millis(300) };
    let (mut reader, mut shown) = (Reader::new(ChatCompletions.wire()), 0);
    let mut show =
        |progress: Progress<'_>| shown = if let Progress::Text(text) = progress { shown + text.len() } else { 0 };
    let fault = exchange(client.get(url), &mut reader, deadlines, &mut show).await.unwrap_err();
    assert_eq!((fault.kind, shown), (Kind::TooLong, 0));
    assert!(fault.detail.starts_with("still unfinished"), "{fault:?}");
}
