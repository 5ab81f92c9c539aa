//! `/resume`: an earlier conversation goes on in this chat, as a copy. The original stays as it is.

use anyhow::Result;
use durable::{Delivery, Session, SessionKind, Tx};
use jiff::tz::TimeZone;
use providers::Message;

use crate::command::{Arrival, answer, refusal};
use crate::conversations::{Conversation, Digest, as_shown};
use crate::quoting::glimpse;
use crate::{clock, context, conversations, memory};

const MAX_LISTED: usize = 10;

/// Without `wanted` it lists them. That is a number in the list, or words of a conversation's first message.
pub fn resume_command(tx: &mut Tx, arrival: &Arrival, wanted: &str, zone: &TimeZone) -> Result<Delivery> {
    let here = tx.session(arrival.session)?;
    let mut listed = Vec::new();
    for conversation in conversations::resumable(tx, &here, MAX_LISTED)? {
        listed.push((said_in(tx, &conversation, "ASC")?, conversation));
    }
    if listed.is_empty() {
        let whose = if here.in_group { " in this chat. Private ones can be resumed only in private" } else { "" };
        return Ok(answer(format!("There is no earlier conversation to resume{whose}.")));
    } else if wanted.is_empty() {
        let mut text = "Your recent conversations:\n".to_owned();
        for (number, (first_words, conversation)) in (1..).zip(&listed) {
            let (place, time) = (place_of(tx, conversation, &here)?, clock::readable(conversation.last_at, zone));
            text += &format!("\n{number}. {} – {place}, {time}", glimpse(first_words));
        }
        return Ok(answer(text + "\n\nSend `/resume NUMBER` to go on with one here."));
    }
    let words = wanted.to_lowercase();
    let found = match wanted.trim_matches(['#', '.']).parse::<usize>() {
        Ok(number) => number.checked_sub(1).and_then(|index| listed.get(index)),
        Err(_) => listed.iter().find(|(first_words, _)| first_words.to_lowercase().contains(&words)),
    };
    let Some((first_words, conversation)) = found else {
        return Ok(refusal("There is no such conversation. /resume lists them, each with its number."));
    };
    // Until it was locked, it could have been deleted or have changed hands.
    tx.lock_session(conversation.session)?;
    if !conversations::resumable(tx, &here, MAX_LISTED)?.contains(conversation) {
        return Ok(refusal("That conversation has just changed. Send /resume again."));
    }
    let digest = conversations::digest_of(tx, conversation)?;
    let dropped = match conversations::start_anew_for(tx, arrival)? {
        Err(refusal) => return Ok(refusal),
        Ok(true) => " I have dropped what I had not answered here; /retry brings it back.",
        Ok(false) => "",
    };
    copy(tx, conversation, digest, &here)?;
    let is_at_work = !conversation.has_ended && tx.turn(conversation.session)?.is_some();
    let at_work = if is_at_work { " What is under way in the other chat is answered there." } else { "" };
    let last_words = said_in(tx, conversation, "DESC")?;
    let last =
        if last_words == *first_words { String::new() } else { format!(" It was last at {}.", glimpse(&last_words)) };
    Ok(answer(format!("Resumed {}.{last}{at_work}{dropped}", glimpse(first_words))))
}

fn copy(tx: &mut Tx, conversation: &Conversation, digest: Option<Digest>, here: &Session) -> Result<()> {
    let Conversation { session: source, first, end, .. } = *conversation;
    let seqs = context::first_in_reach(tx, source, first..end)?..end;
    // Search has the originals, so it gets all that came before the copy and then skips that.
    memory::file_all_of(tx, here.id)?;
    let shift = conversations::copy_entries(tx, here.id, source, seqs.clone())?;
    tx.set_indexed_upto(here.id, end + shift)?;
    memory::copy_recalls(tx, source, seqs, here.id, shift)?;
    context::reopen(tx, here.id, digest.map(|digest| Digest { end: digest.end + shift, ..digest }))
}

/// The first message of a person in this order of SQL. One that is damaged says nothing.
fn said_in(tx: &mut Tx, Conversation { session, first, end, .. }: &Conversation, order: &str) -> Result<String> {
    let find = format!(
        "SELECT body FROM transcript WHERE session = ?1 AND seq >= ?2 AND seq < ?3 AND kind = 'said' ORDER BY seq {order} LIMIT 1"
    );
    let body: Option<String> = tx.maybe(&find, &[session, first, end])?;
    let message = body.and_then(|body| serde_json::from_str::<Message>(&body).ok());
    Ok(message.map(|message| as_shown(message.text())).unwrap_or_default())
}

fn place_of(tx: &mut Tx, conversation: &Conversation, here: &Session) -> Result<String> {
    let session = tx.session(conversation.session)?;
    Ok(match session.kind {
        _ if session.id == here.id => "here".into(),
        SessionKind::Terminal => "in the terminal".into(),
        SessionKind::Hosted => "in the web app".into(),
        SessionKind::Request => "through the API".into(),
        _ => format!("on {}", session.account),
    })
}
