//! What a step leaves in the store.

use anyhow::Result;
use durable::{Advance, Delivery, FILES, Fence, InputId, SessionId, SessionKind, Tx, Waiting};
use tools::Image;

use crate::assistant::recall::Remembered;
use crate::clock::Millis;
use crate::usage::Charge;
use crate::{api, context, stored_pictures, tasks, usage};

/// What became of an input's first unfetched file.
#[derive(Debug, Default, PartialEq)]
pub struct Received {
    pub input: InputId,
    /// For the model: what it is and where it lies, or why it is missing.
    pub note: String,
    /// What it says or shows. Beyond `limit` bytes that goes to a blob.
    pub content: String,
    pub limit: usize,
    pub untrusted: bool,
    pub pictures: Vec<Image>,
    /// For its sender.
    pub complaint: Option<Delivery>,
}

/// What a step decided.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    Advance(Box<Advance>),
    /// Nothing is consumed, and the step runs again later.
    Wait {
        delay: Millis,
        stream_broke: bool,
        notice: Option<Delivery>,
    },
    /// The same, but nothing has failed.
    Postpone {
        delay: Millis,
    },
    /// The step runs again, with one more file fetched.
    Received(Box<Received>),
    /// The step runs again, with this text in place of the input's first picture. Beyond `limit` bytes it goes to a blob.
    Described {
        input: InputId,
        text: String,
        limit: usize,
    },
    /// The step runs again with no more than this many bytes of history.
    Shrink {
        keep: usize,
    },
    /// The step runs again with each input clipped to this many bytes.
    Clip {
        limit: usize,
    },
}

/// Applies a step's outcome, unless its fence is stale, and says which. The model calls are charged either way.
pub fn commit_outcome(
    tx: &mut Tx,
    fence: Fence,
    outcome: &Outcome,
    charges: &[Charge],
    remembered: &Remembered,
) -> Result<bool> {
    let session = fence.session;
    let charge_work = |tx: &mut Tx| {
        charges.iter().try_for_each(|charge| tasks::charge_task(tx, session, charge))?;
        charges.iter().try_for_each(|charge| api::charge_requests(tx, session, charge))
    };
    let is_current = tx.commit_step(fence, |tx| {
        // This comes before the session is rescheduled, which depends on what its task has left.
        charge_work(tx)?;
        apply_outcome(tx, session, outcome)?;
        remembered.record(tx, session)
    })?;
    if !is_current {
        charge_work(tx)?;
    }
    // This comes last, because every commit wants the row with the day's total.
    charges.iter().try_for_each(|charge| usage::record_charge(tx, charge)).map(|()| is_current)
}

fn apply_outcome(tx: &mut Tx, session: SessionId, outcome: &Outcome) -> Result<()> {
    match outcome {
        Outcome::Advance(advance) => tx.advance(session, advance),
        Outcome::Wait { delay, stream_broke, notice } => {
            tx.retry_step(session, *delay, *stream_broke)?;
            notice.iter().try_for_each(|notice| tx.deliver(session, notice))
        }
        Outcome::Postpone { delay } => tx.postpone_step(session, *delay),
        Outcome::Clip { limit } => clip_inputs(tx, session, *limit),
        Outcome::Received(received) => receive(tx, session, received),
        Outcome::Described { input, text, limit } => replace_picture(tx, session, *input, text, *limit),
        Outcome::Shrink { keep } => context::shrink(tx, session, *keep),
    }
}

fn clip_inputs(tx: &mut Tx, session: SessionId, limit: usize) -> Result<()> {
    let scope = tx.scope_of(session)?;
    for mut waiting in tx.claimed_inputs(session)? {
        waiting.input.text = tx.clip(&scope, &waiting.input.text, waiting.input.untrusted, limit)?;
        tx.update_input(&waiting)?;
    }
    tx.reschedule(session)
}

pub fn receive(tx: &mut Tx, session: SessionId, received: &Received) -> Result<()> {
    let Received { input: id, note, content, limit, untrusted, pictures, complaint } = received;
    let (mut waiting, scope) = (tx.input(*id)?, tx.scope_of(session)?);
    let Waiting { input, enclosed, .. } = &mut waiting;
    input.untrusted |= untrusted;
    let content = tx.clip(&scope, content, input.untrusted, *limit)?;
    input.text = format!("{}\n[{note}]\n{content}", input.text.trim_end()).trim_end().to_owned();
    // A terminal's file was in the store only to get here.
    if let (Some((_, file)), SessionKind::Terminal) = (enclosed.unfetched.first(), tx.session(session)?.kind) {
        tx.delete_blob(FILES, &file.reference)?;
    }
    enclosed.unfetched = enclosed.unfetched.drain(..).skip(1).collect();
    enclosed.pictures.extend(stored_pictures::save(tx, session, pictures)?);
    tx.update_input(&waiting)?;
    tx.reset_failures(session)?;
    complaint.iter().try_for_each(|complaint| tx.deliver(session, complaint))?;
    tx.reschedule(session)
}

fn replace_picture(tx: &mut Tx, session: SessionId, id: InputId, description: &str, limit: usize) -> Result<()> {
    let (mut waiting, scope) = (tx.input(id)?, tx.scope_of(session)?);
    let Waiting { input, enclosed, .. } = &mut waiting;
    let description = tx.clip(&scope, description, input.untrusted, limit)?;
    input.text += &format!("\n[You cannot see pictures, so another model's description follows.]\n{description}");
    enclosed.pictures = enclosed.pictures.drain(..).skip(1).collect();
    tx.update_input(&waiting)?;
    tx.reschedule(session)
}
