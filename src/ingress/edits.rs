//! Edited messages. An edit replaces a message that is not answered yet, and otherwise corrects it.
//!
//! Platforms also report a message as edited when nothing that its author wrote has changed, and they repeat and reorder
//! events. So a message's key is stored with a [`Version`], which has checksums and none of the words.

use anyhow::Result;
use channels::{Body, Event};
use durable::{InputId, Tx, hash};
use serde::{Deserialize, Serialize};

use crate::clock::Millis;
use crate::command::Arrival;
use crate::conversations;

pub const CANNOT_EDIT: &str =
    "I have left out your edit, because that message cannot be changed. Please send a new one.";

/// What an event is, compared with those that came before.
pub enum Novelty {
    /// It is a repeat, or an edit that is outdated, changes nothing, or is not the author's.
    None,
    New,
    Edit(Edited),
    /// It edits a message of which no version is kept, such as a command.
    SealedEdit,
}

/// A message that has been accepted, and is now edited.
pub struct Edited {
    accepted_at: Millis,
    former: Version,
}

/// What to do with an edit that is for the model.
#[derive(Default)]
pub struct Revision {
    /// The input that has an earlier version, and that no step has consumed.
    pub replaces: Option<InputId>,
    /// When the message was accepted, if the model has already read a version of it.
    pub corrects: Option<Millis>,
    /// Whether the model has its files already.
    pub has_files: bool,
    /// It is set if the input that is replaced has the same files, which then need not be read again.
    pub former_words: Option<Words>,
}

/// The length and the checksum of an input's text as it arrived. What its files say is appended to that.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Words(usize, u32);

impl Words {
    /// What has been appended. `None` if the text no longer begins with these words, as when it has been clipped.
    pub fn rest_of(self, text: &str) -> Option<&str> {
        let (words, rest) = text.split_at_checked(self.0)?;
        (hash::stable(words) as u32 == self.1).then_some(rest)
    }
}

/// There is one for each message of the last month, so the stored names are short.
#[derive(Serialize, Deserialize)]
struct Version {
    #[serde(rename = "a")]
    author: u32,
    /// This covers the text and the files.
    #[serde(rename = "c")]
    content: u32,
    /// The files of the version that the model read first, or will read first.
    #[serde(rename = "f", default, skip_serializing_if = "is_zero")]
    files: u32,
    /// In milliseconds, by the platform's clock.
    #[serde(rename = "t", default, skip_serializing_if = "is_zero")]
    edited_at: u64,
    #[serde(rename = "r", default, skip_serializing_if = "is_zero")]
    is_correction: bool,
    /// The contents of earlier versions with the same time. Telegram counts only whole seconds.
    #[serde(rename = "s", default, skip_serializing_if = "Vec::is_empty")]
    superseded: Vec<u32>,
    /// Only a message with files has this.
    #[serde(rename = "w", default, skip_serializing_if = "Option::is_none")]
    words: Option<Words>,
}

fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Version {
    fn of(event: &Event) -> Self {
        let checksum = |text: &str| if text.is_empty() { 0 } else { hash::stable(text) as u32 };
        let (text, files) = match &event.body {
            Body::Text { text, attachments, .. } => (&**text, &attachments[..]),
            Body::Moved { .. } => ("", &[][..]),
        };
        // A file's reference may change while the file does not, so its size is used where that is known.
        let files = files.iter().map(|file| (&file.name, file.size.ok_or(&file.reference)));
        let files: String = files
            .map(|(name, size)| format!("\n{name} {}", size.map_or_else(String::clone, |it| it.to_string())))
            .collect();
        let edited = event.edit.as_ref().and_then(|edit| edit.at.duration_since(std::time::UNIX_EPOCH).ok());
        Self {
            author: checksum(&event.author.id),
            content: checksum(&format!("{text}{files}")),
            files: checksum(&files),
            edited_at: edited.map_or(0, |age| age.as_millis() as u64),
            is_correction: false,
            superseded: Vec::new(),
            words: None,
        }
    }

    fn to_note(&self, event: &Event) -> Result<String> {
        Ok(format!("{}{}", conversations::checksum_prefix(&event.at.chat), serde_json::to_string(self)?))
    }

    fn from_note(note: &str) -> Result<Self> {
        Ok(serde_json::from_str(note.trim_start_matches(|c: char| c != '{'))?)
    }
}

/// Whether it edits a message that was accepted. It then concerns us even if it no longer addresses the bot.
pub fn is_of_accepted(tx: &mut Tx, event: &Event) -> Result<bool> {
    event.edit.as_ref().map_or(Ok(false), |edit| tx.has_seen(&edit.original))
}

/// Records an event of a chat platform, so that it counts only once.
pub fn record(tx: &mut Tx, event: &Event) -> Result<Novelty> {
    let version = Version::of(event);
    let new_if = |is_new| if is_new { Novelty::New } else { Novelty::None };
    let Some(edit) = &event.edit else {
        return tx.first_time_noting(&event.key, Some(&version.to_note(event)?)).map(new_if);
    };
    let Some((accepted_at, note)) = tx.seen(&edit.original)? else {
        // The first version was missed, or did not address the bot.
        return Ok(new_if(
            tx.first_time(&event.key)? && tx.first_time_noting(&edit.original, Some(&version.to_note(event)?))?,
        ));
    };
    let Some(note) = note else {
        let is_news = version.edited_at > 0 && tx.first_time(&event.key)?;
        return Ok(if is_news { Novelty::SealedEdit } else { Novelty::None });
    };
    let former = Version::from_note(&note)?;
    let is_outdated = version.edited_at < former.edited_at
        || (version.edited_at == former.edited_at && former.superseded.contains(&version.content));
    if version.author != former.author || is_outdated {
        return Ok(Novelty::None);
    }
    if version.content == former.content {
        if version.edited_at > former.edited_at {
            let later = Version { edited_at: version.edited_at, superseded: Vec::new(), ..former };
            tx.set_note(&edit.original, Some(&later.to_note(event)?))?;
        }
        return Ok(Novelty::None);
    }
    Ok(Novelty::Edit(Edited { accepted_at, former }))
}

/// The key of the message that an event is a version of.
pub fn message_key(event: &Event) -> &str {
    event.edit.as_ref().map_or(event.key.as_str(), |edit| edit.original.as_str())
}

/// Notes the text of a message's input before its files are read, so that an edit can replace just that.
pub fn note_words(tx: &mut Tx, event: &Event, text: &str) -> Result<()> {
    let Some((_, Some(note))) = tx.seen(message_key(event))? else { return Ok(()) };
    let text = text.trim_end();
    let version = Version { words: Some(Words(text.len(), hash::stable(text) as u32)), ..Version::from_note(&note)? };
    tx.set_note(message_key(event), Some(&version.to_note(event)?))
}

/// Drops a message's version, so that no edit of it is taken in. An edited command must not run a second time.
pub fn seal(tx: &mut Tx, event: &Event) -> Result<()> {
    let Some(edit) = &event.edit else { return tx.set_note(&event.key, None) };
    // The message may have first arrived as this edit, and its next edit must not pass for a new message.
    tx.first_time(&event.key)?;
    tx.first_time(&edit.original)?;
    tx.set_note(&edit.original, None)
}

/// Finds out whether the message has been answered, and stores its new version.
pub fn revise(tx: &mut Tx, Arrival { event, session, sender, .. }: &Arrival, edited: &Edited) -> Result<Revision> {
    let unanswered = "SELECT id, body FROM inbox WHERE session = ?1 AND person = ?2 AND is_result = 0 ORDER BY id DESC";
    let unanswered: Vec<(InputId, String)> = tx.all(unanswered, &[session, &sender.person])?;
    let is_it = |(_, body): &(_, String)| event.message_id.is_some() && durable::reply_to(body) == event.message_id;
    let mut replaces = unanswered.into_iter().find(is_it).map(|(id, _)| id);
    // Replacing it would lose the stopped messages and files that it carries, so it is corrected instead.
    if let Some(message) = &event.message_id
        && conversations::carries_stopped(tx, *session, message)?
    {
        replaces = None;
    }
    let (Edited { accepted_at, former }, version) = (edited, Version::of(event));
    let is_correction = replaces.is_none() || former.is_correction;
    let has_files = is_correction && version.files == former.files;
    let former_words = former.words.filter(|_| !is_correction && version.files == former.files);
    let files = if is_correction { former.files } else { version.files };
    let superseded = match version.edited_at == former.edited_at {
        true => former.superseded.iter().copied().chain([former.content]).collect(),
        false => Vec::new(),
    };
    let note = Version { is_correction, files, superseded, ..version }.to_note(event)?;
    event.edit.iter().try_for_each(|edit| tx.set_note(&edit.original, Some(&note)))?;
    Ok(Revision { replaces, corrects: is_correction.then_some(*accepted_at), has_files, former_words })
}
