//! An owner's id becomes another person, and keeps its rights. Its chats, their history, their waiting work and their
//! tasks go with it. Saved memories and files stay, since nothing records which id they came from.

use anyhow::Result;
use channels::Purpose;
use durable::{Delivery, OWNER, SessionId, Tx, names_in};
use providers::Message;

use crate::conversations::own_words;
use crate::memory::{MemoryKind, conversation_of};
use crate::tasks::{Task, TaskId};
use crate::{approvals, context, conversations, memory, rap, tasks};

/// Tells the person. Returns what the first owner is to hear, if a chat has left their scope.
pub fn move_chats(tx: &mut Tx, account: &str, id: &str, from: &str, to: &str) -> Result<Option<Delivery>> {
    let theirs = "SELECT id FROM sessions WHERE scope = ?3 AND account = ?1 AND peer = ?2 ORDER BY active_at DESC";
    let chats: Vec<SessionId> = tx.all(theirs, &[&account, &id, &from])?;
    let Some(&latest) = chats.first() else { return Ok(None) };
    for &chat in &chats {
        move_session(tx, chat, from, to)?;
        move_history(tx, chat, from)?;
    }
    let tasks = move_tasks(tx, &chats, id, from, to)?;
    tracing::info!("the owner {id} on {account} has moved from the scope {from} to {to}");

    let change = match from {
        OWNER => "You now have a memory and files of your own. Until now you shared the first owner's.",
        _ => "This chat now shares the memory and files of your other account.",
    };
    let text = format!(
        "{change} You keep your rights, your reminders and jobs, and this chat's history, which I can search. What I \
         had saved to memory or to files is not deleted, but I no longer see it from here."
    );
    tx.deliver(latest, &Delivery::new(Purpose::Notice, text))?;
    let tasks = if tasks.is_empty() { String::new() } else { format!(" These tasks went with it: {tasks:?}.") };
    let text = format!(
        "The owner `{id}` on {account} now has a memory and files of their own, and no longer sees yours. Their chat \
         is kept.{tasks} If that account is yours too, list both ids in `channels.{account}.same_person`."
    );
    Ok((from == OWNER).then(|| Delivery::new(Purpose::Notice, text)))
}

/// A task's worker that is in the scope of a group stays there, and only its person changes.
fn move_session(tx: &mut Tx, session: SessionId, from: &str, to: &str) -> Result<()> {
    tx.reassign_session(session, from, to)?;
    rap::reassign_invocations(tx, session, from, to)?;
    approvals::move_grants(tx, session, from, to)?;
    clear_context_of_former_scope(tx, session)?;
    let in_use = "SELECT body FROM inbox WHERE session = ?1 UNION ALL SELECT body FROM transcript
                  WHERE session = ?1 AND seq >= (SELECT context_start FROM sessions WHERE id = ?1)";
    for body in tx.all::<String>(in_use, &[&session])? {
        names_in(&body).try_for_each(|name| tx.move_blob(name, from, to))?;
    }
    Ok(())
}

/// A recall, a tool's result or a summary may hold what is the former scope's. If the context has one, it begins anew,
/// with only the turn that is under way.
fn clear_context_of_former_scope(tx: &mut Tx, session: SessionId) -> Result<()> {
    let start: Option<i64> = tx.maybe(
        "SELECT CASE WHEN turn IS NULL THEN next_seq ELSE COALESCE((SELECT MAX(seq) FROM transcript
            WHERE session = ?1 AND seq >= s.context_start AND kind = 'said'), context_start) END
         FROM sessions s WHERE id = ?1 AND (summary IS NOT NULL
            OR EXISTS (SELECT 1 FROM recalls WHERE session = ?1 AND seq >= s.context_start)
            OR EXISTS (SELECT 1 FROM transcript
                WHERE session = ?1 AND seq >= s.context_start AND kind IN ('result', 'event')))",
        &[&session],
    )?;
    let Some(start) = start else { return Ok(()) };
    context::cancel_compaction(tx, session)?;
    tx.change_window(session, |window| {
        window.restart_at(start);
        window.fresh_from = start;
    })?;
    if let Some(Ok(Message::User(mut request))) =
        conversations::read_entries(tx, session, start, start + 1)?.first().map(|it| it.message())
    {
        request.text = own_words(&request.text).to_owned();
        tx.rewrite_entry(session, start, &serde_json::to_string(&Message::User(request))?)?;
    }
    Ok(())
}

/// Takes a chat's messages out of the former scope's search. The new scope's next search files them.
fn move_history(tx: &mut Tx, chat: SessionId, from: &str) -> Result<()> {
    let agent = tx.session(chat)?.agent;
    let space = memory::lock_space(tx, &agent, from)?.id;
    let filed = "SELECT key FROM memories WHERE space = ?1 AND kind = ?2 AND conversation = ?3";
    for key in tx.all::<String>(filed, &[&space, &MemoryKind::Turn, &conversation_of(chat)])? {
        memory::remove_entry(tx, space, &key)?;
    }
    tx.set_indexed_upto(chat, 0)
}

/// Returns the ids of those that have moved.
fn move_tasks(tx: &mut Tx, chats: &[SessionId], peer: &str, from: &str, to: &str) -> Result<Vec<TaskId>> {
    let mut moved = Vec::new();
    for id in tx.all("SELECT id FROM tasks WHERE person = ?1 AND ended = 0 ORDER BY id", &[&from])? {
        let task = match tasks::lock_task(tx, id) {
            Err(error) if error.is::<serde_json::Error>() => {
                tracing::warn!("task {id} cannot be read, so it stays in the scope {from}: {error:#}");
                continue;
            }
            task => task?,
        };
        let Some(mut task) = task.filter(|task| chats.contains(&task.home)) else { continue };
        if from == OWNER && is_first_owners(tx, &task, peer)? {
            let home = conversations::reach_owner(tx)?;
            (task.home, task.audience) = (home, if task.audience == task.home { home } else { task.audience });
        } else {
            move_task(tx, &mut task, from, to)?;
            moved.push(id);
        }
        tasks::change_task(tx, &task)?;
    }
    Ok(moved)
}

/// The API and the command line gave a task to whichever owner had written last. It is the first owner's if it was
/// made elsewhere, or writes to them.
fn is_first_owners(tx: &mut Tx, task: &Task, peer: &str) -> Result<bool> {
    tx.one(
        "SELECT EXISTS (SELECT 1 FROM sessions WHERE (id = ?1 AND peer <> ?3) OR (id = ?2 AND scope = 'owner'))",
        &[&task.parent, &task.audience, &peer],
    )
}

fn move_task(tx: &mut Tx, task: &mut Task, from: &str, to: &str) -> Result<()> {
    task.sender.person = to.into();
    if task.scope == from {
        task.scope = to.into();
    }
    tasks::reassign_task(tx, task)?;
    let Some(worker) = task.worker else { return Ok(()) };
    move_session(tx, worker, from, to)?;
    // It cannot ask, so it keeps what was granted in the whole of its former scope.
    approvals::copy_scope_grants(tx, worker, from, to)
}
