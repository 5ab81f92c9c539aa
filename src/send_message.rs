//! `send_message`: puts text or a file in the outbox, in the same commit as the call's result.

use std::io;

use anyhow::Result;
use channels::Purpose;
use durable::{ClaimedCall, Delivery, Session, SessionKind, Tx};
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::json;
use tools::{Caller, Capability, Export, Intent, Output, Spec};

use crate::chat_name::ChatName;
use crate::clock::Millis;
use crate::config::{Config, QuietHours};
use crate::quoting::verbatim;
use crate::store_tool::{Prepared, StoreTool, StoreWork, Work};
use crate::stored_files::Packed;
use crate::tasks::may_write_to;
use crate::{conversations, stored_files, tasks};

const NAME: &str = "send_message";
/// A chat with this many messages on their way takes no more, which bounds what a loop can queue.
const MAX_WAITING: usize = 100;
const MAX_LISTED_CHATS: usize = 50;

pub struct SendMessage {
    spec: Spec,
    quiet_hours: Option<(QuietHours, TimeZone)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    #[serde(alias = "message")]
    text: Option<String>,
    #[serde(alias = "path")]
    file: Option<String>,
    to: Option<String>,
}

struct OutgoingMessage {
    /// `None` for the chat that the call is made in.
    to: Option<ChatName>,
    text: Option<String>,
    file: Option<OutgoingFile>,
    quiet_hours: Option<(QuietHours, TimeZone)>,
}

struct OutgoingFile {
    name: String,
    /// Where someone at this machine finds it.
    location: String,
    /// The error says why it could not be read.
    content: Result<Packed, String>,
}

impl SendMessage {
    pub fn new(config: &Config) -> Self {
        let text = json!({"type": "string"});
        let spec = Spec {
            name: NAME.into(),
            description: "Send text or a file (a path) now, to this chat or `to` another. Your answer needs no call. \
                With no arguments, list the chats."
                .into(),
            parameters: json!({"type": "object", "properties": {"text": text, "file": text, "to": text}}),
        };
        Self { spec, quiet_hours: config.agent.quiet_hours.map(|hours| (hours, config.agent.zone())) }
    }
}

impl StoreTool for SendMessage {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn prepare(&self, arguments: &str, caller: &Caller) -> Result<Prepared, String> {
        let Arguments { text, file, to } = tools::parse_arguments(arguments)?;
        // Models fill in fields that they do not need with "".
        let [text, file, to] = [text, file, to].map(|field| field.filter(|it| !it.trim().is_empty()));
        if text.is_none() && file.is_none() {
            return if to.is_none() { list_chats(caller) } else { Err("Give `text`, `file` or both.".into()) };
        }
        let misnamed = "`to` is a chat's name, such as telegram:123. Leave it out for this chat, or call with no \
            arguments for the list.";
        let to = to.map(|name| ChatName::parse(&name).ok_or(misnamed)).transpose()?;
        let export = file.map(|path| Export::find(&path, caller)).transpose()?;

        let what = export.as_ref().map_or_else(String::new, |export| format!(" the file {}", export.path()));
        let whom = to.as_ref().map_or_else(|| "this chat".into(), ChatName::to_string);
        let words = text.as_ref().map_or_else(String::new, |text| format!(":\n{text}"));
        let intent = Intent {
            tool: NAME.into(),
            summary: format!("Send{what} to {whom}{words}"),
            needs: Vec::from_iter(to.as_ref().map(|name| Capability::Chat(name.to_string()))),
            ..Intent::default()
        };
        let quiet_hours = self.quiet_hours.clone();
        let work = async move {
            let file = match export {
                Some(export) => Some(read_file(export).await),
                None => None,
            };
            let message = OutgoingMessage { to, text, file, quiet_hours };
            Box::new(move |tx: &mut Tx, call: &ClaimedCall| message.post(tx, call)) as StoreWork
        };
        Ok(Prepared { intent, work: Work::InStoreAfter(Box::new(|_| Box::pin(work))) })
    }
}

async fn read_file(export: Export) -> OutgoingFile {
    let (name, path, location) = (export.name(), export.path(), export.location().display().to_string());
    let pack = move || match export.read()?.as_slice() {
        [] => Err(io::Error::other("it is empty, and chats take no empty file")),
        content => Ok(Packed::new(content)),
    };
    let content = tokio::task::spawn_blocking(pack).await.unwrap_or_else(|panic| Err(panic.into()));
    OutgoingFile { name, location, content: content.map_err(|error| format!("Could not send {path}: {error}.")) }
}

impl OutgoingMessage {
    fn post(&self, tx: &mut Tx, call: &ClaimedCall) -> Result<Output> {
        let Some(session) = self.addressee(tx, call)? else {
            return Ok(Output::failed("Not sent: nobody has talked to me in that chat."));
        };
        if self.to.is_some()
            && let Err(why) = may_write_to(tx, call, &session)?
        {
            return Ok(Output::failed(why));
        }
        if conversations::count_unsent(tx, session.id)? >= MAX_WAITING {
            return Ok(Output::failed(format!("Not sent: {MAX_WAITING} messages to that chat are still waiting.")));
        }
        let plain = |text: &str| Delivery::new(Purpose::Progress, text).written_for(&call.context.turn.sender.person);
        let file = match &self.file {
            None => None,
            Some(OutgoingFile { content: Err(why), .. }) => return Ok(Output::failed(why)),
            Some(OutgoingFile { location, .. }) if session.kind == SessionKind::Terminal => {
                Some(plain(&verbatim(location)))
            }
            Some(OutgoingFile { name, content: Ok(content), .. }) => {
                Some(Delivery { file: Some(stored_files::store(tx, name, content)?), ..plain("") })
            }
        };
        let held_until = self.held_until(tx, call)?;
        for delivery in self.text.as_deref().map(plain).into_iter().chain(file) {
            match (&self.to, held_until) {
                // The scheduler passes on what a worker sends to its own chat.
                (None, _) => tx.deliver(call.session.id, &delivery)?,
                (Some(_), None) => tx.deliver(session.id, &delivery)?,
                (Some(_), Some(_)) => drop(tx.deliver_unasked(session.id, &delivery, None, held_until)?),
            }
        }
        Ok(Output::done("It is on its way."))
    }

    /// What a task sends waits for the end of the quiet hours, unless the task is urgent.
    fn held_until(&self, tx: &mut Tx, call: &ClaimedCall) -> Result<Option<Millis>> {
        let end = self.quiet_hours.as_ref().and_then(|(hours, zone)| hours.end_after(tx.now, zone));
        Ok(tasks::task_of(tx, call.session.id)?.filter(|task| !task.urgent).and(end))
    }

    fn addressee(&self, tx: &mut Tx, call: &ClaimedCall) -> Result<Option<Session>> {
        if let Some(name) = &self.to {
            return conversations::known_chat(tx, name);
        }
        let chat = tasks::task_of(tx, call.session.id)?.map_or(call.session.id, |task| task.audience);
        tx.session(chat).map(Some)
    }
}

/// Who else talks to the assistant is for the owner alone to know.
fn list_chats(caller: &Caller) -> Result<Prepared, String> {
    if !caller.owns_workspace {
        return Err("Give `text`, `file` or both. Other chats are listed only in the owner's private chat.".into());
    }
    let summary = "List the known chats".into();
    let intent = Intent { tool: NAME.into(), summary, read_only: true, repeatable: true, ..Intent::default() };
    let work = Work::InStore(Box::new(|tx, _| {
        let chats = conversations::known_chats(tx, MAX_LISTED_CHATS)?;
        let lines: Vec<_> = chats.iter().map(|(name, who)| format!("{name} ({who})")).collect();
        Ok(Output::done(format!("The chats, the latest first:\n{}", lines.join("\n"))))
    }));
    Ok(Prepared { intent, work })
}
