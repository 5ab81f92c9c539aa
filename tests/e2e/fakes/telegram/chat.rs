//! What a person does and sees in a chat.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Sent, Shared, State};
use crate::wait;

const DATE: i64 = 1_800_000_000;

#[derive(Clone)]
pub struct Chat {
    shared: Arc<Shared>,
    id: i64,
    topic: Option<i64>,
    user: i64,
}

impl Chat {
    pub(super) fn new(shared: Arc<Shared>, id: i64, user: i64) -> Self {
        Self { shared, id, topic: None, user }
    }

    pub fn id(&self) -> i64 {
        self.id
    }

    /// A forum topic of this group.
    pub fn topic(&self, id: i64) -> Self {
        Self { topic: Some(id), ..self.clone() }
    }

    /// Sends a message with these fields, and returns its update.
    pub fn post(&self, fields: Value) -> Value {
        self.shared.push(json!({"message": self.write(fields)}))
    }

    /// Stores a message in the chat, but queues no update for it.
    pub fn write(&self, fields: Value) -> Value {
        let mut state = self.shared.state();
        state.places.extend([(self.id, None), (self.id, self.topic)]);
        let mut message = message(state.new_message_id(), self.id, self.topic, self.person());
        let id = state.last_message_id;
        message.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        state.heard.insert(id, message.clone());
        message
    }

    pub fn say(&self, text: &str) -> Value {
        self.post(json!({"text": text, "entities": entities(text)}))
    }

    /// Says `text`, and returns the words of the bot's next message.
    pub async fn ask(&self, text: &str) -> String {
        self.say(text);
        self.next().await.text
    }

    /// Says `text`, and returns the bot's next message, which must hold `words`.
    pub async fn exchange(&self, text: &str, words: &str) -> Sent {
        self.say(text);
        self.expect(words).await
    }

    /// The bot's next message, which must hold `words`.
    pub async fn expect(&self, words: &str) -> Sent {
        let sent = self.next().await;
        assert!(sent.text.contains(words), "{words:?} is not in {:?}", sent.text);
        sent
    }

    pub fn reply_to(&self, sent: &Sent, text: &str) {
        let earlier = self.shared.state().as_message(sent);
        // Outside a topic, this id names the chain of replies.
        let thread = self.topic.unwrap_or(sent.id);
        self.post(json!({"text": text, "reply_to_message": earlier, "message_thread_id": thread}));
    }

    /// Presses the first button whose label holds `label`.
    #[track_caller]
    pub fn press(&self, sent: &Sent, label: &str) {
        let (_, data) = sent.buttons.iter().find(|(text, _)| text.contains(label)).expect("a button with that label");
        let mut state = self.shared.state();
        let (id, message) = (state.new_message_id().to_string(), state.as_message(sent));
        drop(state);
        let press = json!({"id": id, "from": self.person(), "message": message, "chat_instance": "1", "data": data});
        self.shared.push(json!({"callback_query": press}));
    }

    /// Whether a person's message with this text can still be seen here.
    pub fn shows(&self, text: &str) -> bool {
        self.shared.state().heard.values().any(|message| message["chat"]["id"] == self.id && message["text"] == text)
    }

    pub fn block_the_bot(&self, blocked: bool) {
        self.shared.state().blocked.insert(self.id, blocked);
    }

    /// Turns this group into a supergroup with another id.
    pub fn upgrade(&self, id: i64) -> Self {
        let new = Self { id, ..self.clone() };
        self.shared.state().moved.insert(self.id, id);
        self.post(json!({"migrate_to_chat_id": id}));
        new.post(json!({"migrate_from_chat_id": self.id}));
        new
    }

    /// Waits for the bot's next message in this chat that the test has not read yet.
    pub async fn next(&self) -> Sent {
        wait::find(&format!("a message in chat {}", self.id), || {
            let mut all = self.all().into_iter();
            let mut state = self.shared.state();
            let read = state.read.entry((self.id, self.topic)).or_default();
            all.nth(*read).inspect(|_| *read += 1)
        })
        .await
    }

    /// Every message of the bot's here so far, but for a draft.
    pub fn all(&self) -> Vec<Sent> {
        self.with_drafts().into_iter().filter(|sent| !sent.is_draft()).collect()
    }

    pub fn with_drafts(&self) -> Vec<Sent> {
        self.shared
            .state()
            .sent
            .iter()
            .filter(|sent| (sent.chat, sent.topic) == (self.id, self.topic))
            .cloned()
            .collect()
    }

    pub fn texts(&self) -> Vec<String> {
        self.all().into_iter().map(|sent| sent.text).collect()
    }

    fn person(&self) -> Value {
        json!({"id": self.user, "is_bot": false, "first_name": format!("Person{}", self.user)})
    }
}

impl State {
    /// The message of this id, from a person or from the bot.
    pub(super) fn message(&self, id: i64) -> Value {
        let sent = self.sent.iter().find(|sent| sent.id == id);
        sent.map_or_else(|| self.heard[&id].clone(), |sent| self.as_message(sent))
    }

    pub(super) fn as_message(&self, sent: &Sent) -> Value {
        let mut message = message(sent.id, sent.chat, sent.topic, self.me());
        let id = format!("sent{}", sent.id);
        match &sent.file {
            Some(_) if sent.is_photo => {
                message["photo"] = json!([{"file_id": id, "file_unique_id": id, "width": 9, "height": 9}])
            }
            Some((name, _)) => message["document"] = json!({"file_id": id, "file_unique_id": id, "file_name": name}),
            None => message["text"] = sent.text.as_str().into(),
        }
        message
    }
}

fn message(id: i64, chat: i64, topic: Option<i64>, from: Value) -> Value {
    let chat = match chat {
        0.. => json!({"id": chat, "type": "private"}),
        _ if topic.is_some() => json!({"id": chat, "type": "supergroup", "title": "The group", "is_forum": true}),
        _ => json!({"id": chat, "type": "supergroup", "title": "The group"}),
    };
    let mut message = json!({"message_id": id, "date": DATE, "chat": chat, "from": from});
    if let Some(topic) = topic {
        message["message_thread_id"] = topic.into();
        message["is_topic_message"] = true.into();
        // Telegram presents a topic's messages as replies to the one that opened it.
        message["reply_to_message"] = json!({
            "message_id": topic, "date": DATE, "chat": chat, "from": from,
            "forum_topic_created": {"name": "A topic", "icon_color": 0},
        });
    }
    message
}

/// Marks commands and mentions, in UTF-16 units.
fn entities(text: &str) -> Vec<Value> {
    let (mut entities, mut offset) = (Vec::new(), 0);
    for word in text.split(char::is_whitespace) {
        let length = word.encode_utf16().count();
        match word.chars().next() {
            Some('/') => entities.push(json!({"type": "bot_command", "offset": offset, "length": length})),
            Some('@') => entities.push(json!({"type": "mention", "offset": offset, "length": length})),
            _ => {}
        }
        offset += length + 1;
    }
    entities
}
