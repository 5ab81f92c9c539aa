//! Reads a forwarded chat history. Its event holds only a placeholder, so its messages have to be fetched.

use std::collections::HashSet;

use super::message::Message;
use super::{Feishu, Me, content};
use crate::cache::default_if_refused;
use crate::incoming::Content;
use crate::{Attachment, Error};

/// Each name costs an API call the first time.
const MAX_NAMES_LOOKED_UP: usize = 10;
const MAX_FILES: usize = 20;

impl Feishu {
    /// A history within the history is merged into it by time.
    pub(super) async fn read_history(&self, forward: &Message, me: &Me) -> Result<Content, Error> {
        let mut messages = default_if_refused(self.with_forwarded(&forward.message_id).await)?;
        messages.retain(|message| message.msg_type != "merge_forward" && !message.deleted);
        messages.sort_by_key(Message::time);
        let (mut history, mut people) = (Content { forwarded: true, ..Content::default() }, HashSet::new());
        for message in &messages {
            let sender = message.sender();
            if message.is_from_a_person() && people.len() < MAX_NAMES_LOOKED_UP && people.insert(sender) {
                self.name(sender).await;
            }
            // Feishu gives out these files under the forward's id only, and a mention in them calls nobody.
            let Content { mut text, attachments, unreadable, .. } =
                content::read_within(&forward.message_id, message, ["", ""]);
            text.extend(attachments.iter().flat_map(|file| [" [", &file.name, "]"]));
            text.extend(unreadable.iter().flat_map(|part| [" [", part, "]"]));
            let name = if message.is_from(self.own_ids(me)) { me.handle() } else { self.user_names.known_name(sender) };
            history.add_line(&format!("{name}: {}", text.trim()));
            history.attachments.extend(attachments.into_iter().map(|file| Attachment { is_voice: false, ..file }));
            history.unreadable.extend(unreadable);
        }
        if history.attachments.len() > MAX_FILES {
            history.attachments.truncate(MAX_FILES);
            history.unreadable.push(format!("the files after the first {MAX_FILES} of a forwarded chat history"));
        }
        if history.is_empty() {
            history.unreadable.push("a forwarded chat history".into());
        }
        Ok(history)
    }
}
