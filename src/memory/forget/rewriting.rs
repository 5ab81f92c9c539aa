//! Rewriting the texts that a scope has stored, wherever they are. Ids, names of tools and the like are left alone.

use anyhow::Result;
use durable::sql::Json;
use durable::{CallId, CallState, EntryKind, SessionId, Tx};
use providers::{Message, Seal, Thought};
use serde_json::Value;
use tools::Output;

use crate::conversations::TranscriptEntry;
use crate::memory::catalogue::{self, Source};
use crate::tasks::{JobAction, Plan, Task, TaskId, TaskState};
use crate::{context, conversations, tasks, web_chat};

/// The workers of the scope ?1's tasks, and those that they have started. One that works in another chat's scope still
/// has the brief that it was given here.
macro_rules! briefed {
    () => {
        "(WITH RECURSIVE briefed (worker) AS (SELECT worker FROM tasks WHERE scope = ?1
            UNION SELECT tasks.worker FROM tasks JOIN briefed ON parent = briefed.worker) SELECT worker FROM briefed)"
    };
}
macro_rules! sessions {
    () => {
        concat!("(SELECT id FROM sessions WHERE scope = ?1 UNION SELECT worker FROM ", briefed!(), " AS workers)")
    };
}
macro_rules! tasks {
    () => {
        concat!("(scope = ?1 OR worker IN ", sessions!(), " OR parent IN ", briefed!(), ")")
    };
}

const IN_SCOPE: &str = concat!("session IN ", sessions!());
/// The audit log outlasts workers and one-off sessions. A call of theirs is then its person's.
const CALLS_IN_SCOPE: &str = concat!(
    "(COALESCE(NULLIF((SELECT scope FROM sessions WHERE id = session), ''), person) = ?1 OR session IN ",
    briefed!(),
    ")"
);
const CALLS: Records =
    Records { table: "effects", key: "id", of_scope: CALLS_IN_SCOPE, plain: &["summary"], json: &["body"] };
const RECORDS: &[Records] = &[
    CALLS,
    Records { table: "inbox", key: "id", of_scope: IN_SCOPE, plain: &["cause"], json: &["body"] },
    Records { table: "deliveries", key: "id", of_scope: IN_SCOPE, plain: &["cause"], json: &["body"] },
    Records { table: "parked", key: "id", of_scope: IN_SCOPE, plain: &["cause"], json: &["body"] },
    Records { table: "posts", key: "id", of_scope: IN_SCOPE, plain: &["text"], json: &[] },
    Records {
        table: "requests",
        key: "id",
        // Only the owner has the API, and an answer outlasts its one-off session.
        of_scope: "?1 = 'owner'",
        plain: &["text"],
        json: &["pending"],
    },
    Records { table: "sessions", key: "id", of_scope: "scope = ?1", plain: &["instructions"], json: &[] },
    Records {
        table: "runs",
        key: "id",
        of_scope: concat!("task IN (SELECT id FROM tasks WHERE ", tasks!(), ")"),
        plain: &["detail", "report"],
        json: &["refused"],
    },
    Records { table: "memory_commands", key: "id", of_scope: "scope = ?1", plain: &["arguments"], json: &["answer"] },
    Records { table: "learnt", key: "id", of_scope: "scope = ?1", plain: &["key", "text"], json: &[] },
    Records { table: "overheard", key: "id", of_scope: "scope = ?1", plain: &["text"], json: &[] },
    Records { table: "blobs", key: "name", of_scope: "scope = ?1", plain: &["text"], json: &[] },
];
/// The fields of those JSON columns that hold words.
const FIELDS: [&str; 3] = ["text", "instructions", "actions"];
const CANCELLED: &str = "Not run, because it held something that has been forgotten since.";

pub type Rewrite<'a> = &'a dyn Fn(&str) -> String;

/// Where a scope's texts lie besides its transcripts, summaries and tasks.
struct Records {
    table: &'static str,
    key: &'static str,
    /// Which rows are those of the scope ?1.
    of_scope: &'static str,
    plain: &'static [&'static str],
    json: &'static [&'static str],
}

#[derive(Default)]
pub struct RewrittenTasks {
    pub changed: Vec<i64>,
    /// The jobs whose command changed.
    pub paused: Vec<i64>,
}

impl TranscriptEntry {
    /// Whether one of its texts may pass `test`, told without parsing it.
    pub fn may_hold(&self, test: impl Fn(&str) -> bool) -> bool {
        self.body.contains("\\u")
            || test(&self.body)
            || (self.body.contains("\\n") && test(&self.body.replace("\\n", " ")))
    }

    pub fn would_change(&self, rewrite: Rewrite) -> bool {
        match self.message() {
            Ok(message) => rewritten(message.clone(), rewrite, false) != message,
            Err(_) => rewrite(&self.body) != self.body,
        }
    }
}

/// Under any agent, and with the workers that it has briefed.
pub fn lock_sessions_of(tx: &mut Tx, scope: &str) -> Result<Vec<SessionId>> {
    tx.all(concat!("SELECT id FROM sessions WHERE id IN ", sessions!(), " ORDER BY id /* FOR UPDATE */"), &[&scope])
}

/// Where the messages came from that are filed in a scope which their session no longer has.
pub fn filed_from_former_sessions(tx: &mut Tx, scope: &str) -> Result<Vec<Source>> {
    let sources = tx.all(
        "SELECT source FROM memories WHERE space IN (SELECT id FROM spaces WHERE scope = ?1) AND kind = 'turn'
            AND source IS NOT NULL
            AND conversation NOT IN (SELECT 'session:' || id FROM sessions WHERE scope = ?1)",
        &[&scope],
    )?;
    Ok(sources.into_iter().map(|Json(source)| source).collect())
}

/// Rewrites every text of an entry, and of its copies in the catalogue, the blobs, the posts and the audit log.
/// Returns the entry if it has changed.
pub fn rewrite_line(
    tx: &mut Tx,
    scope: &str,
    session: SessionId,
    line: &TranscriptEntry,
    rewrite: Rewrite,
) -> Result<Option<TranscriptEntry>> {
    let Ok(before) = line.message() else {
        // A damaged entry reaches no prompt, but its bytes are on the disk.
        return conversations::rewrite_with_copies(tx, session, line.seq, &rewrite(&line.body)).map(|()| None);
    };
    let message = rewritten(before.clone(), rewrite, true);
    rewrite_blobs(tx, scope, session, &line.body, rewrite)?;
    if message == before {
        return Ok(None);
    }
    let line = TranscriptEntry { body: serde_json::to_string(&message)?, person: line.person.clone(), ..*line };
    conversations::rewrite_with_copies(tx, session, line.seq, &line.body)?;
    // A message is posted before it enters the transcript, and a reply after.
    let posted = line.seq + i64::from(line.kind == EntryKind::Reply);
    // So a message and the reply before it have the same number there.
    let is_its_post = |post: &str| !post.is_empty() && before.text().contains(&post[..post.floor_char_boundary(64)]);
    web_chat::rewrite_posts(tx, session, (posted, posted), &|post| {
        if is_its_post(post) { rewrite(post) } else { post.into() }
    })?;
    if matches!(&message, Message::Assistant(reply) if !reply.calls.is_empty()) {
        let calls = "SELECT id FROM effects WHERE open = 0 AND since >= ?3 AND session = ?1 AND seq = ?2";
        for id in tx.all::<i64>(calls, &[&session, &line.seq, &line.at])? {
            rewrite_row(tx, &CALLS, &id, rewrite)?;
        }
    }
    let agent = tx.session(session)?.agent;
    if let (Some(space), Some(entry)) = (catalogue::find_space(tx, &agent, scope)?, line.to_memory(session))
        && catalogue::find_entry(tx, space.id, &entry.key)?.is_some_and(|filed| filed.entry.text != entry.text)
    {
        catalogue::put_entries(tx, space.id, &[entry], &[])?;
    }
    Ok(Some(line))
}

/// The long texts behind a clipped one. A worker keeps them in its own scope.
fn rewrite_blobs(tx: &mut Tx, scope: &str, session: SessionId, clipped: &str, rewrite: Rewrite) -> Result<()> {
    for name in durable::names_in(clipped) {
        let holder = tx.session(session)?;
        if let Some((text, _)) = tx.blob(if holder.is_worker() { &holder.scope } else { scope }, name)? {
            tx.rewrite_blob(name, &rewrite(&text))?;
        }
    }
    Ok(())
}

/// Says whether it has changed.
pub fn rewrite_summary(tx: &mut Tx, session: SessionId, rewrite: Rewrite) -> Result<bool> {
    let plain = &["summary", "digest", "new_digest"];
    rewrite_row(tx, &Records { table: "sessions", key: "id", of_scope: "", plain, json: &[] }, &session, rewrite)
}

/// Restarts the answer and the summary that are being written from a session's former text.
pub fn restart_work(tx: &mut Tx, session: SessionId) -> Result<()> {
    context::restart_compaction(tx, session)?;
    if tx.void_step(session)? { tx.reschedule(session) } else { Ok(()) }
}

/// Returns how many rows have changed.
pub fn rewrite_records(tx: &mut Tx, scope: &str, rewrite: Rewrite) -> Result<usize> {
    // What has yet to run must not do so with other arguments than were asked for.
    let waiting = format!(
        "SELECT id, body FROM effects WHERE open = 1 AND state <> 'started' AND {CALLS_IN_SCOPE} ORDER BY id DESC"
    );
    for (id, body) in tx.all::<(CallId, String)>(&waiting, &[&scope])? {
        if rewritten_json(&body, rewrite) != body {
            tx.end_call(id, CallState::Cancelled, &Output::failed(CANCELLED))?;
        }
    }
    let briefs = concat!("SELECT session, body FROM inbox WHERE session IN ", briefed!());
    for (worker, body) in tx.all::<(SessionId, String)>(briefs, &[&scope])? {
        rewrite_blobs(tx, scope, worker, &body, rewrite)?;
    }
    let mut changed = 0;
    for records @ Records { table, key, of_scope, .. } in RECORDS {
        let keys = format!("SELECT CAST({key} AS TEXT) FROM {table} WHERE {of_scope}");
        for key in tx.all::<String>(&keys, &[&scope])? {
            changed += usize::from(rewrite_row(tx, records, &key, rewrite)?);
        }
    }
    Ok(changed)
}

/// Says whether it has changed.
fn rewrite_row(tx: &mut Tx, records: &Records, id: &dyn durable::sql::ToSql, rewrite: Rewrite) -> Result<bool> {
    let Records { table, key, plain, json, .. } = records;
    let columns = [*plain, *json].concat();
    let read = format!("SELECT {} FROM {table} WHERE {key} = ?1", columns.join(", "));
    let mut has_changed = false;
    for (column, text) in columns.iter().zip(tx.all::<Option<String>>(&read, &[id])?) {
        let Some(text) = text else { continue };
        let rewritten = if json.contains(column) { rewritten_json(&text, rewrite) } else { rewrite(&text) };
        if rewritten != text {
            tx.execute(&format!("UPDATE {table} SET {column} = ?2 WHERE {key} = ?1"), &[id, &rewritten])?;
            has_changed = true;
        }
    }
    Ok(has_changed)
}

/// Nothing if the scope has no such task.
pub fn texts_of_task(tx: &mut Tx, scope: &str, id: i64) -> Result<Vec<String>> {
    let Some(mut task) = tasks::lock_task(tx, TaskId(id))? else { return Ok(Vec::new()) };
    if task.scope != scope && !works_in(tx, &task, scope)? {
        return Ok(Vec::new());
    }
    Ok(texts_of(tx, &mut task, scope)?
        .into_iter()
        .filter(|(_, is_shown)| *is_shown)
        .map(|(text, _)| text.clone())
        .collect())
}

/// Rewrites a scope's tasks, or `only` one of them. `rewrite` is given a task's id, one of its texts, and
/// whether the scope may be shown that text.
pub fn rewrite_tasks(
    tx: &mut Tx,
    scope: &str,
    only: Option<i64>,
    rewrite: &mut dyn FnMut(i64, &str, bool) -> String,
) -> Result<RewrittenTasks> {
    let mut rewritten = RewrittenTasks::default();
    let tasks = concat!(
        "SELECT id, body FROM tasks WHERE ",
        tasks!(),
        " AND id = COALESCE(?2, id) ORDER BY id /* FOR UPDATE */"
    );
    for (id, body) in tx.all::<(i64, String)>(tasks, &[&scope, &only])? {
        let Ok(task) = serde_json::from_str::<Task>(&body) else {
            tasks::rewrite_task(tx, TaskId(id), &rewrite(id, &body, false))?;
            continue;
        };
        let (mut task, mut has_changed) = (Task { id: TaskId(id), ..task }, false);
        let command = command_of(&task).cloned();
        for (text, is_shown) in texts_of(tx, &mut task, scope)? {
            let new = rewrite(id, text, is_shown);
            has_changed |= std::mem::replace(text, new) != *text;
        }
        if !has_changed {
            continue;
        }
        // A name that was cut from a longer text may end in the first half of a value.
        if (task.scope == scope || !works_in(tx, &task, scope)?) && task.name.ends_with('…') {
            task.name = format!("{}…", task.name.rsplit_once(' ').map_or("", |(start, _)| start));
        }
        rewritten.changed.push(id);
        if task.state == TaskState::Active && command.as_ref() != command_of(&task) {
            rewritten.paused.push(id);
            tasks::suspend_task(tx, &mut task)?;
        } else {
            tasks::rewrite_task(tx, task.id, &serde_json::to_string(&task)?)?;
        }
    }
    Ok(rewritten)
}

fn works_in(tx: &mut Tx, task: &Task, scope: &str) -> Result<bool> {
    Ok(task.worker.map(|worker| tx.scope_of(worker)).transpose()?.is_some_and(|its| its == scope))
}

fn command_of(task: &Task) -> Option<&String> {
    let Plan::Job(job) = &task.plan else { return None };
    if let JobAction::Command(command) = &job.action { Some(command) } else { None }
}

/// A task's texts that `scope` reaches, each with whether it may be shown there. The instructions belong to the scope
/// where the task was made, and a mission's notes to the one where it works. A task that a briefed worker has made
/// in another scope may quote the brief, and nothing of it is shown.
fn texts_of<'a>(tx: &mut Tx, task: &'a mut Task, scope: &str) -> Result<Vec<(&'a mut String, bool)>> {
    let (is_home, works_here) = (task.scope == scope, works_in(tx, task, scope)?);
    let shows_notes = if is_home { task.shows_work_at_home(tx)? } else { works_here };
    let (instruction, notes) = match &mut task.plan {
        Plan::Job(job) => match &mut job.action {
            JobAction::Text(text) | JobAction::Prompt { text, .. } | JobAction::Command(text) => (Some(text), vec![]),
        },
        Plan::Mission(it) => (Some(&mut it.goal), vec![&mut it.strategy, &mut it.learnings, &mut it.last_words]),
        Plan::Child(_) => (None, vec![]),
    };
    let instructions =
        instruction.into_iter().chain(&mut task.news).chain([&mut task.name]).filter(|_| is_home || !works_here);
    Ok(instructions.map(|text| (text, is_home)).chain(notes.into_iter().map(|text| (text, shows_notes))).collect())
}

/// A thought that we may not read could hold anything, so it goes if `drops_unread`.
fn rewritten(mut message: Message, rewrite: Rewrite, drops_unread: bool) -> Message {
    match &mut message {
        Message::User(message) => message.text = rewrite(&message.text),
        Message::Result(result) => result.text = rewrite(&result.text),
        Message::Assistant(reply) => {
            reply.text = rewrite(&reply.text);
            reply.calls.iter_mut().for_each(|call| call.arguments = rewritten_arguments(&call.arguments, rewrite));
            // A sealed thought cannot be edited.
            reply.thinking.retain(|Thought { text, seal }| {
                let details = if let Some(Seal::Detail(detail)) = seal { Some(detail.values()) } else { None };
                let mut texts = details.into_iter().flatten().filter_map(Value::as_str).chain([text.as_str()]);
                !(drops_unread && text.is_empty()) && texts.all(|text| rewrite(text) == text)
            });
        }
    }
    message
}

fn rewritten_arguments(arguments: &str, rewrite: Rewrite) -> String {
    edited(arguments, rewrite, |value| rewrite_all(value, rewrite))
}

fn rewritten_json(json: &str, rewrite: Rewrite) -> String {
    fn walk(value: &mut Value, rewrite: Rewrite) {
        value.as_array_mut().into_iter().flatten().for_each(|item| walk(item, rewrite));
        for (name, field) in value.as_object_mut().into_iter().flatten() {
            match field {
                Value::String(arguments) if name == "arguments" => *arguments = rewritten_arguments(arguments, rewrite),
                _ if FIELDS.contains(&name.as_str()) => rewrite_all(field, rewrite),
                _ => walk(field, rewrite),
            }
        }
    }
    edited(json, rewrite, |value| walk(value, rewrite))
}

/// It stays as it was written if nothing in it changes. What is not JSON is rewritten as plain text.
fn edited(json: &str, rewrite: Rewrite, edit: impl FnOnce(&mut Value)) -> String {
    let Ok(before) = serde_json::from_str::<Value>(json) else { return rewrite(json) };
    let mut after = before.clone();
    edit(&mut after);
    if after == before { json.to_owned() } else { after.to_string() }
}

fn rewrite_all(value: &mut Value, rewrite: Rewrite) {
    match value {
        Value::String(text) => *text = rewrite(text),
        Value::Number(number) => {
            let (before, after) = (number.to_string(), rewrite(&number.to_string()));
            if after != before {
                *value = after.into();
            }
        }
        Value::Array(values) => values.iter_mut().for_each(|value| rewrite_all(value, rewrite)),
        Value::Object(fields) => fields.values_mut().for_each(|value| rewrite_all(value, rewrite)),
        Value::Null | Value::Bool(_) => {}
    }
}
