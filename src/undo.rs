//! `/undo`: the last exchange leaves the transcript, and so the prompt and the search. What it did stays done.

use anyhow::Result;
use durable::{CallState, Delivery, InputId, SessionId, Tx, Waiting, names_in};
use tools::Role;

use crate::command::{Arrival, answer, refusal};
use crate::conversations::{Digest, LEFT_BEHIND, TranscriptEntry, as_shown};
use crate::memory::Memories;
use crate::quoting::glimpse;
use crate::{context, conversations, memory};

const MAX_LISTED_ACTIONS: usize = 10;

/// `mask` takes our own secrets out of what the actions were.
pub fn undo_command(
    tx: &mut Tx,
    arrival: &Arrival,
    memories: &Memories,
    mask: impl Fn(String) -> String,
) -> Result<Delivery> {
    let Arrival { session, sender, .. } = arrival;
    if let Some(words) = drop_unanswered(tx, arrival)? {
        return Ok(answer(format!("Undone: I have taken back {}, which I had not answered.", glimpse(&words))));
    }
    let Some(first) = start_of_last_exchange(tx, *session)? else {
        return Ok(refusal("There is nothing to undo in this conversation."));
    };
    let entries = conversations::read_entries(tx, *session, first, i64::MAX)?;
    let is_anothers = |person: &String| !person.is_empty() && *person != sender.person;
    // In private all of it is the sender's, under whichever name they had then.
    if arrival.event.in_group && sender.role != Role::Owner && entries.iter().any(|entry| is_anothers(&entry.person)) {
        return Ok(refusal("The last exchange here is someone else's, so only they or my owner can undo it."));
    } else if tx.people_at_work(*session)?.iter().any(is_anothers) {
        return Ok(refusal("I am working on someone else's request here. Send /undo when that is done."));
    } else if let Err(error) = memories.check_backend(tx) {
        return Ok(refusal(format!("I cannot do that: {}.", memory::refusal(error)?)));
    }

    let is_running = tx.turn(*session)?.is_some() || tx.open_calls(*session)?.iter().any(|call| call.seq >= first);
    if is_running {
        tx.stop(*session, &sender.person)?;
    }
    tx.stop_deliveries(*session, Some(&entries[0].person))?;
    let actions = lasting_actions(tx, *session, first, &mask)?;
    let is_elsewhere_too = take_back(tx, *session, memories, &entries)?;

    let words = entries[0].message().map(|message| as_shown(message.text())).unwrap_or_default();
    let rest = if is_running { "stopped my work on it" } else { "my answer" };
    let elsewhere =
        if is_elsewhere_too { " Because of /resume another conversation has it too, and keeps it." } else { "" };
    Ok(answer(format!("Undone: I have taken back {} and {rest}.{elsewhere}{actions}", glimpse(&words))))
}

/// Deletes the sender's messages that wait, and those that were set aside after the last exchange. Returns the words
/// of the first.
fn drop_unanswered(tx: &mut Tx, Arrival { session, sender, .. }: &Arrival) -> Result<Option<String>> {
    let unanswered: Vec<Waiting> = tx.all(
        "SELECT id, body, state, enclosed FROM inbox WHERE session = ?1 AND person = ?2 AND is_result = 0
            AND COALESCE(cause, '') <> ?3 AND (state <> 'parked'
                OR since >= COALESCE((SELECT at FROM transcript WHERE session = ?1 ORDER BY seq DESC LIMIT 1), 0))
         ORDER BY id",
        &[session, &sender.person, &LEFT_BEHIND],
    )?;
    let scope = tx.scope_of(*session)?;
    for Waiting { id, input, .. } in &unanswered {
        names_in(&input.text).try_for_each(|name| tx.delete_blob(&scope, name))?;
        tx.discard_input(*session, *id)?;
    }
    Ok(unanswered.first().map(|waiting| as_shown(&waiting.input.text)))
}

/// The last message of a person, or the first of several that were answered as one.
fn start_of_last_exchange(tx: &mut Tx, session: SessionId) -> Result<Option<i64>> {
    let fresh_from = tx.window(session)?.fresh_from;
    tx.maybe(
        "SELECT seq FROM transcript t WHERE session = ?1 AND seq >= ?2 AND kind = 'said'
            AND NOT EXISTS (SELECT 1 FROM transcript WHERE session = ?1 AND seq = t.seq - 1 AND kind = 'said')
         ORDER BY seq DESC LIMIT 1",
        &[&session, &fresh_from],
    )
}

/// Words the calls since the entry `first` that may have changed something.
fn lasting_actions(tx: &mut Tx, session: SessionId, first: i64, mask: &impl Fn(String) -> String) -> Result<String> {
    let calls: Vec<(String, String, CallState)> = tx.all(
        "SELECT tool, SUBSTR(summary, 1, 2000), state FROM effects WHERE session = ?1 AND seq >= ?2 AND read_only = 0
            AND state IN ('started', 'done', 'failed', 'unknown') ORDER BY id",
        &[&session, &first],
    )?;
    let mut text = if calls.is_empty() { String::new() } else { "\n\nThese actions stay done:".to_owned() };
    for (tool, summary, state) in calls.iter().take(MAX_LISTED_ACTIONS) {
        let remark = match state {
            CallState::Done => "",
            CallState::Failed => " (it failed, but may have done a part)",
            _ => " (it had begun, and may have taken effect)",
        };
        text += &format!("\n- `{tool}`: {}{remark}", glimpse(&mask(summary.clone())));
    }
    if calls.len() > MAX_LISTED_ACTIONS {
        text += &format!("\n- and {} more", calls.len() - MAX_LISTED_ACTIONS);
    }
    Ok(text)
}

/// Deletes the transcript's last `entries`, and sets the window as it was before them. Says whether another conversation
/// has any of them too.
fn take_back(tx: &mut Tx, session: SessionId, memories: &Memories, entries: &[TranscriptEntry]) -> Result<bool> {
    let (first, window, info) = (entries[0].seq, tx.window(session)?, tx.session(session)?);
    let earlier_digest = memories.of(&info).take_back(tx, session, window.fresh_from, first)?;
    conversations::note_received_from(tx, session, first)?;
    let is_elsewhere_too = conversations::unlink_copies_from(tx, session, first)?;
    if !is_elsewhere_too {
        let mut clipped = entries.iter().flat_map(|entry| names_in(&entry.body));
        clipped.try_for_each(|name| tx.delete_blob(&info.scope, name))?;
    }
    for result in unread_results(tx, session, first)? {
        tx.discard_input(session, result)?;
    }
    tx.rewind(session, first)?;
    // A summary that is being written may tell of them.
    context::cancel_compaction(tx, session)?;
    if window.summarized > first {
        context::reopen(tx, session, earlier_digest)?;
    } else if window.start > first {
        let untrusted = window.summary_untrusted;
        context::reopen(tx, session, window.digest.map(|text| Digest { text, untrusted, end: window.summarized }))?;
    }
    Ok(is_elsewhere_too)
}

/// Those of the calls that were asked for since the entry `first`.
fn unread_results(tx: &mut Tx, session: SessionId, first: i64) -> Result<Vec<InputId>> {
    let results = "SELECT id, body, state, enclosed FROM inbox WHERE session = ?1 AND is_result = 1 AND source IS NULL";
    let results = tx.all::<Waiting>(results, &[&session])?.into_iter();
    Ok(results.filter(|it| it.input.result_of().is_some_and(|of| of.seq >= first)).map(|it| it.id).collect())
}
