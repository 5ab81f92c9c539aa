//! `/secret`, which needs no model, and so can replace the model's own key.

use anyhow::Result;
use durable::{Delivery, OWNER, SessionKind, Tx};

use super::requests;
use crate::command::{Arrival, answer, refusal};
use crate::config::SavedSecrets;

/// Stands for whatever followed the name in a command.
const LEFT_OUT: &str = "…";
const HOW_TO_GIVE: &str = "To give one, send `/secret NAME` with a name in capitals, and then the secret by itself.";

/// People will write `/secret NAME VALUE`, also with `/secrets`. Returns the command without the value, so that
/// nothing stores it.
pub fn without_value(text: &str) -> Option<String> {
    let mut words = text.split_whitespace().peekable();
    words.next().filter(|word| word.eq_ignore_ascii_case("/secret") || word.eq_ignore_ascii_case("/secrets"))?;
    let is_name = |word: &&str| word.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    let name = words.next_if(|word| word.eq_ignore_ascii_case("cancel") || is_name(word)).unwrap_or_default();
    words.next().map(|_| format!("/secret {name} {LEFT_OUT}"))
}

/// `/secret`, `/secret NAME` and `/secret cancel`.
pub fn secret_command(tx: &mut Tx, saved: &SavedSecrets, arrival: &Arrival, arguments: &str) -> Result<Delivery> {
    let (session, name) = (tx.session(arrival.session)?, arguments.trim_end_matches(LEFT_OUT).trim());
    let mut reply = if arrival.scope != OWNER || session.kind.answers_requests() {
        refusal("I take secrets only from my first owner, in a private chat.")
    } else if name.is_empty() {
        let names = Vec::from_iter(saved.names().map(|name| format!("`{name}`")));
        answer(format!(
            "Saved secrets: {}. {HOW_TO_GIVE}",
            if names.is_empty() { "none".into() } else { names.join(", ") }
        ))
    } else if name.eq_ignore_ascii_case("cancel") {
        match requests::request_in(tx, &session.account, &session.at.chat)? {
            Some(request) => requests::cancel(tx, &request)?,
            None => refusal("I am not waiting for a secret."),
        }
    } else {
        match SavedSecrets::parse_name(name) {
            Ok(name) => requests::ask(tx, &session, &name, None, &[], saved.has(&name))?,
            Err(why) => refusal(why),
        }
    };
    if arguments.ends_with(LEFT_OUT) {
        reply.text.insert_str(0, "I have not kept what came with the command. ");
        reply.delete = arrival.event.message_id.clone().filter(|_| session.kind == SessionKind::Chat);
    }
    Ok(reply)
}
