//! The model always sees the calls of its last step and their results, or it would make them again. If they are too
//! large for its window, the request gets a shorter copy. The transcript keeps the whole.

use providers::{Message, Reply, Seal, Thought};
use serde_json::{Value, json};

use crate::assistant::decide::MAX_CALLS_PER_STEP;
use crate::assistant::prompt::fair_share;

/// However many texts share the room, each keeps so much of its start and its end.
const MIN_SHARE: usize = 60;
/// What a format puts around a call and its result.
const BYTES_AROUND_A_CALL: usize = 60;

/// Shortens the last reply and its results if `messages` have more than `max_bytes` bytes. They keep half of it at least.
/// `outside` has a flag for each message.
pub fn fit(messages: &mut Vec<Message>, untrusted: &mut Vec<bool>, max_bytes: usize) {
    let Some(at) = messages.iter().rposition(|message| matches!(message, Message::Assistant(_))) else { return };
    let results = messages[at + 1..].iter().take_while(|message| matches!(message, Message::Result(_))).count();
    let (all, step) = (bytes(messages), bytes(&messages[at..=at + results]));
    let max_bytes = max_bytes.saturating_sub(all - step).max(max_bytes / 2);
    if step <= max_bytes {
        return;
    }
    // The first call beyond the limit says why it and those behind it did not run.
    let kept = results.min(MAX_CALLS_PER_STEP + 1);
    messages.drain(at + 1 + kept..at + 1 + results);
    untrusted.drain(at + 1 + kept..at + 1 + results);
    let [Message::Assistant(reply), results @ ..] = &mut messages[at..=at + kept] else { return };
    reply.calls.truncate(MAX_CALLS_PER_STEP + 1);
    drop_thinking(reply);

    let arguments = reply.calls.iter().map(|call| call.arguments.len());
    let sizes = arguments.chain(results.iter().map(|result| result.text().len())).chain([reply.text.len()]);
    let share = fair_share(sizes.collect(), max_bytes.saturating_sub(kept * BYTES_AROUND_A_CALL)).max(MIN_SHARE);
    shorten(&mut reply.text, share);
    reply.calls.iter_mut().for_each(|call| shorten_arguments(&mut call.arguments, share));
    for result in results {
        if let Message::Result(result) = result {
            shorten(&mut result.text, share);
        }
    }
}

fn bytes(messages: &[Message]) -> usize {
    let beside_text = |message: &Message| {
        let Message::Assistant(reply) = message else { return 0 };
        let calls = reply.calls.iter().map(|call| BYTES_AROUND_A_CALL + call.arguments.len());
        calls.sum::<usize>() + thinking_bytes(reply)
    };
    messages.iter().map(|message| message.text().len() + beside_text(message)).sum()
}

/// Some providers keep all of the thinking in its seal, or in a call's signature.
fn thinking_bytes(reply: &Reply) -> usize {
    let of_thought = |thought: &Thought| match &thought.seal {
        Some(Seal::Item { encrypted: sealed, .. } | Seal::Signature(sealed) | Seal::Redacted(sealed)) => {
            sealed.len().max(thought.text.len())
        }
        Some(Seal::Detail(detail)) => {
            thought.text.len() + detail.values().flat_map(Value::as_str).map(str::len).sum::<usize>()
        }
        Some(Seal::ReasoningContent) | None => thought.text.len(),
    };
    let signatures = reply.calls.iter().flat_map(|call| &call.signature).map(String::len);
    reply.thinking.iter().map(of_thought).chain(signatures).sum()
}

/// Thinking is sealed, so it cannot be cut, and a provider refuses its own model's reply without it. Every provider
/// takes a reply that another model wrote.
fn drop_thinking(reply: &mut Reply) {
    if thinking_bytes(reply) > 0 {
        reply.thinking.clear();
        reply.author.clear();
    }
}

pub fn shorten(text: &mut String, limit: usize) {
    let (head, tail) = tools::head_and_tail(text, limit);
    let shorter = format!("{head}[…{} bytes not shown…]{tail}", text.len() - head.len() - tail.len());
    if shorter.len() < text.len() {
        *text = shorter;
    }
}

/// They must stay a JSON object. Each argument keeps its name, and the short ones stay whole.
fn shorten_arguments(arguments: &mut String, limit: usize) {
    if arguments.len() <= limit {
        return;
    }
    if let Ok(Value::Object(mut fields)) = serde_json::from_str(arguments) {
        let share = fair_share(fields.values().map(|value| value.to_string().len()).collect(), limit).max(MIN_SHARE);
        for value in fields.values_mut().filter(|value| value.to_string().len() > share) {
            let mut text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            // Escapes count too.
            let share = share * text.len() / value.to_string().len();
            shorten(&mut text, share);
            *value = text.into();
        }
        *arguments = Value::Object(fields).to_string();
        if arguments.len() <= 2 * (limit + MIN_SHARE) {
            return;
        }
    }
    shorten(arguments, limit / 2);
    *arguments = json!({"arguments": arguments}).to_string();
}

#[test]
fn fuzz_shortened_arguments_are_a_small_object() {
    let many = Value::Object((0..200).map(|key| (key.to_string(), json!([key]))).collect()).to_string();
    let long = json!({"path": "a", "content": "密\n\"".repeat(500), "list": vec![1; 500]}).to_string();
    fuzzer::text(&[&many, &long], |arguments| {
        let mut shorter = arguments.to_owned();
        shorten_arguments(&mut shorter, 300);
        let is_object = serde_json::from_str(&shorter).is_ok_and(|value: Value| value.is_object());
        assert!(shorter.len() <= 1000 && (is_object || arguments.len() <= 300), "{shorter}");
    });
}
