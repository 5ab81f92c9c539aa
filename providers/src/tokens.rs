//! Token counts without a tokenizer.

use crate::{Message, Reply, Request};

const PER_MESSAGE: u64 = 4;
const PER_IMAGE: u64 = 1_000;

/// About four ASCII characters make a token; any other character makes one of its own.
pub fn estimate_tokens(text: &str) -> u64 {
    let ascii = text.bytes().filter(u8::is_ascii).count();
    (ascii.div_ceil(4) + text.chars().count() - ascii) as u64
}

pub(crate) fn in_prompt(request: &Request) -> u64 {
    let tools = request.tools.iter().map(|tool| {
        estimate_tokens(tool.name) + estimate_tokens(tool.description) + estimate_tokens(&tool.parameters.to_string())
    });
    let messages = request.messages.iter().map(|message| match message {
        Message::User(user) => estimate_tokens(&user.text) + PER_IMAGE * user.images.len() as u64,
        Message::Assistant(reply) => without_thinking(reply),
        Message::Result(result) => estimate_tokens(&result.text) + PER_IMAGE * result.images.len() as u64,
    });
    estimate_tokens(request.system) + tools.chain(messages).map(|tokens| tokens + PER_MESSAGE).sum::<u64>()
}

pub(crate) fn in_output(reply: &Reply) -> u64 {
    without_thinking(reply) + reply.thinking.iter().map(|thought| estimate_tokens(&thought.text)).sum::<u64>()
}

fn without_thinking(reply: &Reply) -> u64 {
    let calls = reply.calls.iter().map(|call| estimate_tokens(&call.name) + estimate_tokens(&call.arguments));
    estimate_tokens(&reply.text) + calls.sum::<u64>()
}
