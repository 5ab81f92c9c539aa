//! A request for a secret, from the question to its end. A chat has at most one.

use anyhow::Result;
use channels::{Button, Purpose};
use durable::{CallId, CallState, ClaimedCall, Delivery, Session, SessionId, Tx, row};
use tools::Output;

use super::SecretTimer;
use crate::approvals;
use crate::clock::{MINUTE, Millis};
use crate::command::{answer, going_on};

/// The command of every question's button. A terminal knows by it that what is typed next is a secret.
pub const CANCEL: &str = "/secret cancel";
const PATIENCE: Millis = 30 * MINUTE;

row! {
    #[derive(Clone, Debug)]
    pub struct Request {
        pub session: SessionId,
        pub name: String,
        /// Its time is up, and its chat has said nothing since.
        pub expired: bool,
    }
}

/// A request holds in all of its chat's threads, since an answer under the question is one of those.
const IN_CHAT: &str = "secret_requests r
    WHERE (SELECT account = ?1 AND chat = ?2 FROM sessions s WHERE s.id = r.session)";

pub fn has_request(tx: &mut Tx, account: &str, chat: &str) -> Result<bool> {
    tx.one(&format!("SELECT EXISTS (SELECT 1 FROM {IN_CHAT})"), &[&account, &chat])
}

pub fn request_in(tx: &mut Tx, account: &str, chat: &str) -> Result<Option<Request>> {
    tx.maybe(&format!("SELECT session, name, expired FROM {IN_CHAT} ORDER BY since DESC LIMIT 1"), &[&account, &chat])
}

pub fn summary(name: &str) -> String {
    format!("Ask for the secret {name}")
}

/// Makes the call wait as a row until the secret has come. `uses` are the keys of the config that name it.
pub fn ask_for_call(tx: &mut Tx, call: &ClaimedCall, name: &str, uses: &[String], exists: bool) -> Result<()> {
    if call.session.kind.answers_requests() {
        let why = "A client of the API would send the secret again with each request. Ask for it in another chat.";
        return tx.end_call(call.id, CallState::Failed, &Output::failed(why));
    }
    approvals::hold_for_answer(tx, call, &summary(name))?;
    let question = ask(tx, &call.session, name, Some(call.id), uses, exists)?;
    tx.deliver(call.session.id, &question.replying_to(call.context.turn.reply_to.clone()))
}

/// Returns the question, for the caller to deliver. `exists` says that a secret of this name is saved already.
pub(super) fn ask(
    tx: &mut Tx,
    session: &Session,
    name: &str,
    call: Option<CallId>,
    uses: &[String],
    exists: bool,
) -> Result<Delivery> {
    if let Some(former) = request_in(tx, &session.account, &session.at.chat)?
        && let Some(former_call) = forget(tx, former.session)?.filter(|former| Some(*former) != call)
    {
        let replaced = Output::failed(format!("Not given: the person has been asked for {name} instead."));
        tx.end_call(former_call, CallState::Cancelled, &replaced)?;
    }
    let insert = "INSERT INTO secret_requests (session, name, effect, since) VALUES (?1, ?2, ?3, ?4)";
    tx.execute(insert, &[&session.id, &name, &call, &{ tx.now }])?;
    tx.set_timer(&SecretTimer::SecretOverdue { session: session.id }, tx.now + PATIENCE)?;
    let used = if uses.is_empty() { String::new() } else { format!(" It will be used for `{}`.", uses.join("`, `")) };
    let replaces = if exists { " It replaces the one that is saved under that name." } else { "" };
    Ok(question(&format!(
        "Send the secret `{name}` as your next message, with nothing else in it. It goes into a private file, and \
         neither the model nor this conversation's record sees it.{replaces}{used} I will wait for {} minutes.",
        PATIENCE / MINUTE
    )))
}

/// `why` is one or more sentences on the message that was not the secret.
pub fn ask_again(request: &Request, why: &str) -> Delivery {
    question(format!("{why} I am still waiting for the secret `{}`.", request.name).trim_start())
}

fn question(text: &str) -> Delivery {
    let buttons = vec![Button { label: "Cancel".into(), command: CANCEL.into() }];
    Delivery { buttons, ..Delivery::new(Purpose::Question, format!("{text}\n`{CANCEL}`")) }
}

/// Deletes a session's request, and returns the call that was waiting for it.
pub fn forget(tx: &mut Tx, session: SessionId) -> Result<Option<CallId>> {
    tx.lock_session(session)?;
    tx.clear_timer(&SecretTimer::SecretOverdue { session })?;
    Ok(tx.maybe("DELETE FROM secret_requests WHERE session = ?1 RETURNING effect", &[&session])?.flatten())
}

/// Ends a request, and returns `words` as a message that the model's answer follows, if there is to be one.
fn end(tx: &mut Tx, request: &Request, state: CallState, result: &Output, words: String) -> Result<Delivery> {
    let Some(call) = forget(tx, request.session)? else { return Ok(answer(words)) };
    tx.end_call(call, state, result).map(|()| going_on(words))
}

/// The secret has been saved. `remark` is empty, or sentences for the person and the model alike.
pub fn finish(tx: &mut Tx, request: &Request, remark: &str) -> Result<Delivery> {
    let name = &request.name;
    let result = format!(
        "The person has sent it, and it is saved. Write ${{{name}}} for it in the config, or call shell with secrets \
         [\"{name}\"] to have it as a variable.{remark}"
    );
    let words = format!("The secret `{name}` is saved, and the model has not seen it.{remark}");
    end(tx, request, CallState::Done, &Output::done(result), words)
}

pub fn cancel(tx: &mut Tx, request: &Request) -> Result<Delivery> {
    let result = Output::failed("The person chose not to give it. Do not ask for it in another way.");
    end(tx, request, CallState::Denied, &result, no_longer_waiting(&request.name))
}

/// Ends the request of a call that has ended by other means, or any request of the session. Says whether there was one.
pub(super) fn withdraw(tx: &mut Tx, session: SessionId, call: Option<CallId>) -> Result<bool> {
    let open = "SELECT name, effect FROM secret_requests WHERE session = ?1 AND expired = 0";
    let request: Option<(String, Option<CallId>)> = tx.maybe(open, &[&session])?;
    let Some((name, _)) = request.filter(|(_, its)| call.is_none() || *its == call) else { return Ok(false) };
    forget(tx, session)?;
    tx.deliver(session, &going_on(no_longer_waiting(&name))).map(|()| true)
}

pub(super) fn expire(tx: &mut Tx, session: SessionId) -> Result<()> {
    let open = "SELECT name, effect FROM secret_requests WHERE session = ?1 AND expired = 0";
    if tx.maybe::<(String, Option<CallId>)>(open, &[&session])?.is_none() {
        return Ok(());
    }
    // It is read again under the lock, because another node may have taken the answer just now.
    tx.lock_session(session)?;
    let Some((name, call)): Option<(String, Option<CallId>)> = tx.maybe(open, &[&session])? else { return Ok(()) };
    let expire = "UPDATE secret_requests SET expired = 1, effect = NULL, since = ?2 WHERE session = ?1";
    tx.execute(expire, &[&session, &{ tx.now }])?;
    let words = format!("{} To give it later, send `/secret {name}` first.", no_longer_waiting(&name));
    tx.deliver(session, &going_on(words))?;
    let result =
        Output::failed("The person did not send it in time, and has been told. Ask again when they want to go on.");
    call.into_iter().try_for_each(|call| tx.end_call(call, CallState::Failed, &result))
}

/// A deadline that was set while the clock was ahead runs from now.
pub(super) fn cap_deadlines(tx: &mut Tx) -> Result<()> {
    let sessions = tx.all("SELECT session FROM secret_requests WHERE expired = 0", &[])?;
    let latest = tx.now + PATIENCE;
    sessions.into_iter().try_for_each(|session| tx.set_timer_by(&SecretTimer::SecretOverdue { session }, latest))
}

fn no_longer_waiting(name: &str) -> String {
    format!("I am no longer waiting for the secret `{name}`.")
}
