//! Deleting a session, with every copy that was made of it.

use anyhow::{Result, ensure};
use durable::{SessionId, Tx};

use crate::memory::catalogue::{MemoryKind, Space};
use crate::memory::transcripts::conversation_of;
use crate::tasks::{JobAction, Plan, ScheduledJob, Task};
use crate::{api, conversations, tasks, web_chat};

/// Deletes what was said, and the copies that tasks have of it. The row stays, because jobs and deliveries name it,
/// and its chat may go on.
pub fn erase_session(tx: &mut Tx, id: SessionId) -> Result<()> {
    let scope = conversations::session_info(tx, id)?.scope;
    tx.lock_session(id)?;
    let is_busy: bool = tx.one(
        "SELECT EXISTS (SELECT 1 FROM inbox WHERE session = ?1 AND state IN ('ready', 'awaited', 'deferred'))
             OR EXISTS (SELECT 1 FROM effects WHERE session = ?1 AND open = 1)
             OR EXISTS (SELECT 1 FROM memory_commands WHERE session = ?1)",
        &[&id],
    )?;
    ensure!(!is_busy, "session {id} has work under way; send /stop in its chat, or see `steadyclaw queue list`");
    let chat = tx.session(id)?.at.chat;
    conversations::drop_checksums_in_chat(tx, &chat)?;
    erase_with_copies(tx, id, &scope)
}

fn erase_with_copies(tx: &mut Tx, id: SessionId, scope: &str) -> Result<()> {
    tx.start_anew(id, scope)?;
    let tasks = "SELECT id FROM tasks
                 WHERE scope = ?1 OR parent = ?2 OR worker IN (SELECT id FROM sessions WHERE scope = ?1) ORDER BY id";
    for task in tx.all(tasks, &[&scope, &id])? {
        tasks::lock_task(tx, task)?.into_iter().try_for_each(|task| erase_copy_in(tx, task, id, scope))?;
    }
    for table in ["transcript", "inbox"] {
        let clipped = format!("SELECT body FROM {table} WHERE session = ?1 AND body LIKE '%read_more with name %'");
        for body in tx.all::<String>(&clipped, &[&id])? {
            for name in durable::names_in(&body) {
                tx.delete_blob(scope, name)?;
            }
        }
    }
    web_chat::erase_posts(tx, id)?;
    // A job's message stays, for it is no part of the conversation until it has arrived.
    tx.clear_outbox(id)?;
    tx.delete_calls(id)?;
    api::delete_requests(tx, id)?;
    tx.clear_transcript(id)
}

/// A sub-agent is a part of the session that started it. A job that sees its chat goes on, without what it saw.
fn erase_copy_in(tx: &mut Tx, mut task: Task, session: SessionId, scope: &str) -> Result<()> {
    // A job that works in another scope than it was made in sees the chat that it writes to.
    let is_its_chat = task.home == session || (task.audience == session && task.scope != scope);
    match &task.plan {
        Plan::Child(_) if task.parent == session => {
            task.name = "deleted".into();
            task.news.clear();
            if task.state.has_ended() { tasks::change_task(tx, &task)? } else { tasks::cancel_task(tx, &mut task)? }
        }
        Plan::Job(ScheduledJob { action: JobAction::Prompt { sees_chat: true, .. }, .. }) if is_its_chat => {}
        _ => return Ok(()),
    }
    tasks::blank_runs(tx, task.id)?;
    let Some(worker) = task.worker else { return Ok(()) };
    tasks::halt_worker(tx, worker, &task)?;
    let scope = tx.session(worker)?.scope;
    erase_with_copies(tx, worker, &scope)
}

/// The filed messages and the episodes of a session, under each scope that it has had. Imported ones have no
/// source, and their conversation is another home's.
pub fn entries_from(tx: &mut Tx, session: SessionId) -> Result<Vec<(Space, MemoryKind, String)>> {
    tx.all(
        "SELECT s.id, agent, scope, created_at, revision, kind, key FROM memories JOIN spaces s ON s.id = space
         WHERE kind IN ('turn', 'episode') AND conversation = ?1 AND source IS NOT NULL",
        &[&conversation_of(session)],
    )
}
