//! `/approve` and `/deny`.

use anyhow::Result;
use durable::{CallId, CallState, Delivery, OWNER, Sender, SessionId, Tx};
use tools::Role;

use super::questions::{Verdict, not_waiting, resolve_approval};
use crate::command::{answer, going_on, refusal};

/// `/approve [ID] [once|chat|skill|always]` and `/deny [ID]`. The id may be left out when one call is waiting.
/// `plain` is the verdict if the arguments name none, and `role_of` looks up the rights that a person has now.
pub fn verdict_command(
    tx: &mut Tx,
    session: SessionId,
    sender: &Sender,
    arguments: &str,
    plain: Verdict,
    role_of: fn(&mut Tx, &str) -> Result<Role>,
) -> Result<Delivery> {
    let (mut id, mut verdict) = (None, plain);
    for word in arguments.split_whitespace().map(str::to_ascii_lowercase) {
        match word.as_str() {
            number if let Some(number) = call_id(number) => id = Some(number),
            // What follows a denial is a remark.
            _ if plain == Verdict::Deny => break,
            "once" => verdict = Verdict::Once,
            "chat" => verdict = Verdict::Chat,
            "skill" => verdict = Verdict::Skill,
            "always" => verdict = Verdict::Always,
            _ => {
                return Ok(refusal("Write `/approve ID`, and add `chat`, `skill` or `always` for a lasting approval."));
            }
        }
    }
    let open = tx.open_calls(session)?;
    let waiting: Vec<_> = open.iter().filter(|call| call.state == CallState::Awaiting).map(|call| call.id).collect();
    let id = match (id, waiting.as_slice()) {
        (Some(id), _) | (None, &[id]) => id,
        (None, []) => return Ok(refusal("Nothing is waiting for approval here.")),
        (None, _) => return Ok(refusal("Several actions are waiting, so name one by its id. /status lists them.")),
    };
    // Another owner's call acts on their memory and files, so it is decided only in its own chat, or by the first owner.
    let caller_elsewhere = "SELECT person FROM effects WHERE id = ?1 AND session <> ?2 AND person <> ?3";
    if sender.person != OWNER
        && let Some::<String>(person) = tx.maybe(caller_elsewhere, &[&id, &session, &sender.person])?
        && role_of(tx, &person)? == Role::Owner
    {
        return Ok(refusal(not_waiting(id)));
    }
    Ok(match resolve_approval(tx, id, verdict, sender, Some(session))? {
        Ok(done) if waiting.contains(&id) => going_on(done),
        Ok(done) => answer(done),
        Err(why) => refusal(why),
    })
}

/// Reads an id written as `12`, `#12` or, as `steadyclaw queue` writes it, `c12`.
fn call_id(word: &str) -> Option<CallId> {
    word.trim_start_matches(['c', 'C', '#']).parse().ok()
}

/// The call that an `/approve` or `/deny` message is about: the one that it names, or else the one that `question` asks about.
pub fn call_answered(message: &str, question: &str) -> Option<CallId> {
    let named = message.split_whitespace().nth(1).and_then(call_id);
    named.or_else(|| question.rsplit_once("`/deny ")?.1.split('`').next()?.parse().ok())
}
