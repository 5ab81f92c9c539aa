//! `/status` and `/context`: what the assistant is doing in a chat, and what fills its prompt.

use anyhow::Result;
use durable::{CallState, Delivery, Tx};

use super::Engine;
use crate::command::{Arrival, answer};
use crate::{clock, conversations, rap, usage};

/// This counts stored JSON, which is longer than the words in it.
const STORED_BYTES_PER_TOKEN: u64 = 4;

pub fn status_command(tx: &mut Tx, engine: &Engine, Arrival { session, sender, .. }: &Arrival) -> Result<Delivery> {
    let (activity, calls) = (conversations::activity(tx, *session)?, tx.open_calls(*session)?);
    let doing = match &activity {
        activity if activity.waiting_for_model => "Waiting for the model to come back.",
        activity if activity.thinking => "Thinking.",
        _ if !calls.is_empty() => "Working.",
        _ => "Idle.",
    };
    let mut lines = vec![format!("**{doing}**")];
    lines.extend(calls.iter().map(|call| match call.state {
        CallState::Awaiting => format!("`{}` waits for `/approve {id}` or `/deny {id}`", call.tool, id = call.id),
        CallState::Started => format!("`{}` is running", call.tool),
        _ => format!("`{}` is waiting its turn", call.tool),
    }));
    lines.extend(rap::list_subscriptions(tx, *session)?.iter().map(|it| format!("`{}` sends events", it.tool)));
    let counts = [("Messages waiting", activity.waiting_messages), ("Messages set aside", activity.parked_messages)];
    lines.extend(counts.iter().filter(|(_, count)| *count > 0).map(|(what, count)| format!("{what}: {count}")));
    let session = tx.session(*session)?;
    lines.extend(engine.models(&session).first().map(|model| format!("Model: `{model}`")));
    let percent = activity.context_bytes * 100 / engine.budget(&session).context.max(1);
    lines.push(format!("Context: {}% full", percent.min(100)));
    let spent = usage::spent_on(tx, &clock::day(tx.now, &engine.zone), Some(&sender.person))?;
    lines.push(format!("Your tokens today: {}", spent.tokens));
    Ok(answer(lines.join("\n")))
}

pub fn context_command(tx: &mut Tx, engine: &Engine, arrival: &Arrival) -> Result<Delivery> {
    let session = tx.session(arrival.session)?;
    let (preamble, budget) = (engine.preamble(tx, &session, &arrival.sender)?, engine.budget(&session));
    let [said, room] = [conversations::activity(tx, session.id)?.context_bytes, budget.context]
        .map(|it| it as u64 / STORED_BYTES_PER_TOKEN);
    let tools: u64 = preamble.tools.iter().map(|(_, tokens)| tokens).sum();
    let each_tool = preamble.tools.iter().map(|(name, tokens)| format!("`{name}` {tokens}")).collect::<Vec<_>>();
    let remark = match budget.tool_tokens {
        Some(_) => "\nThe window is small, so the prompt is kept lean.",
        None if engine.router.window_is_assumed(&engine.models(&session)) => {
            "\nThe window is a guess: the server has not told it to me since I started."
        }
        None => "",
    };
    Ok(answer(format!(
        "**About {} of {} tokens**\nInstructions, persona and facts: {}\nTools: {tools} ({})\n\
         Conversation: {said} of at most {room}; what is older is summarised as that fills{remark}",
        preamble.system + tools + said,
        engine.window(&session),
        preamble.system,
        if each_tool.is_empty() { "none".into() } else { each_tool.join(", ") },
    )))
}
