//! Tells the model which calls it has made that its context no longer shows.

use durable::CallState;

use super::last_step::shorten;
use crate::context::EarlierCall;
use crate::conversations::FROM_MEMORY;

/// Of a call's description, less than this says nothing.
const MIN_BYTES: usize = 40;
/// What a line has beside the description.
const BYTES_AROUND_A_CALL: usize = 32;

/// `calls` has the latest first. If not all fit in `max_bytes`, those that changed nothing go first, and then the oldest.
///
/// The list is marked as memory's, so that an address which the model made up does not pass for a person's.
pub fn list(mut calls: Vec<EarlierCall>, max_bytes: usize) -> String {
    let (made, most) = (calls.len(), max_bytes / (MIN_BYTES + BYTES_AROUND_A_CALL));
    if made > most {
        calls.retain(|call| !call.read_only);
        calls.truncate(most);
    }
    let mut text = format!("{FROM_MEMORY}: calls that you have already made, in order. Do not make them again]");
    if made > calls.len() {
        text += &format!("\n- {} more are not listed, so check before you repeat anything.", made - calls.len());
    }
    let share = (max_bytes / calls.len().max(1)).saturating_sub(BYTES_AROUND_A_CALL);
    for EarlierCall { tool, mut summary, state, .. } in calls.into_iter().rev() {
        shorten(&mut summary, share);
        let outcome = match state {
            CallState::Done => "done",
            CallState::Failed => "failed",
            CallState::Denied => "denied",
            CallState::Cancelled => "stopped",
            CallState::Unknown => "cut off, outcome unknown",
            CallState::Planned | CallState::Awaiting | CallState::Started => "not ended yet",
        };
        text += &format!("\n- {tool}, {outcome}: {}", summary.replace('\n', " "));
    }
    text
}
