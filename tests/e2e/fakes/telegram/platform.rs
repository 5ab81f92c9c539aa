//! The fake Telegram, as the contract suite drives it.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Chat, Mishap, TOKEN, Telegram, USERNAME};
use crate::fakes::Server;
use crate::fakes::platform::{File, FileKind, Part, Place, Platform, Said, Shown, Trouble};

/// An album's items are updates of their own, and come a little apart.
const ALBUM_GAP: Duration = Duration::from_millis(30);

impl Telegram {
    fn chat(&self, place: Place, person: u32) -> Chat {
        let group = |group| self.group(Self::group_id(group).parse().unwrap(), person.into());
        match place {
            Place::Private(person) => self.private(person.into()),
            Place::Group(number) => group(number),
            Place::Thread { group: number, thread } => group(number).topic(i64::from(thread) + 1),
        }
    }

    /// Telegram gives a message a new `edit_date` whatever has changed. A text of `None` stays as it is.
    fn change(&self, id: &str, text: Option<&str>) {
        let mut state = self.shared.state();
        let id: i64 = id.parse().unwrap();
        let mut message = state.edits.iter().rfind(|it| it["message_id"] == id).unwrap_or(&state.heard[&id]).clone();
        message["edit_date"] = (message.get("edit_date").unwrap_or(&message["date"]).as_i64().unwrap() + 1).into();
        let field = if message["text"].is_string() { "text" } else { "caption" };
        if let Some(text) = text {
            let mentions_the_bot = message[field].as_str().is_some_and(|old| old.contains(USERNAME));
            message[field] = words(&Said { text: text.into(), mentions_the_bot, ..Said::default() }).into();
        }
        state.edits.push(message.clone());
        drop(state);
        self.push(json!({"edited_message": message}));
    }

    /// The field of a message that holds this file.
    fn media(&self, file: &File) -> (&'static str, Value) {
        let mut state = self.shared.state();
        state.files.push(file.content.clone());
        let (id, size) = (format!("file{}", state.files.len() - 1), file.content.len());
        let mut media = json!({"file_id": id, "file_unique_id": id, "file_size": size});
        match file.kind {
            FileKind::Picture => {
                (media["width"], media["height"]) = (1280.into(), 960.into());
                let thumbnail = json!({"file_id": "thumbnail", "file_unique_id": "t", "width": 90, "height": 68});
                ("photo", json!([thumbnail, media]))
            }
            FileKind::Voice => {
                (media["duration"], media["mime_type"]) = (2.into(), "audio/ogg".into());
                ("voice", media)
            }
            FileKind::Document => {
                media["file_name"] = file.name.as_str().into();
                ("document", media)
            }
        }
    }
}

fn part(part: Part) -> Value {
    match part {
        Part::Location => json!({"location": {"latitude": 52.52, "longitude": 13.405}}),
        Part::Contact => json!({"contact": {"phone_number": "+15550107", "first_name": "Person7"}}),
        Part::Sticker => json!({"sticker": {"file_id": "s", "type": "regular", "emoji": "👍"}}),
        Part::Poll => {
            json!({"poll": {"id": "1", "question": "Lunch?", "options": [{"text": "pizza"}, {"text": "soup"}]}})
        }
        Part::Unknown => json!({"hologram": {"depth": 3}}),
    }
}

fn words(said: &Said) -> String {
    if said.mentions_the_bot { format!("@{USERNAME} {}", said.text) } else { said.text.clone() }
}

impl Platform for Telegram {
    const KIND: &str = "telegram";
    const NEVER_REPEATS: bool = false;
    const TOO_LARGE_TO_FETCH: Option<usize> = Some((20 << 20) + 1);

    fn start() -> Self {
        Self::start()
    }

    fn config(&self) -> String {
        format!("token = {TOKEN:?}\napi_url = {:?}", self.server.url())
    }

    fn server(&self) -> &Server {
        &self.server
    }

    fn person_id(person: u32) -> String {
        person.to_string()
    }

    fn group_id(group: u32) -> String {
        format!("-1002{group:09}")
    }

    fn connections(&self) -> usize {
        self.calls("getMe").len()
    }

    fn say(&self, place: Place, said: &Said) -> String {
        let chat = self.chat(place, said.from);
        let text = words(said);
        let mut messages: Vec<_> =
            said.files.iter().map(|file| self.media(file)).map(|(at, it)| json!({at: it})).collect();
        messages.extend(said.part.map(part));
        match &mut messages[..] {
            [] => messages.push(json!({"text": text})),
            [first, ..] if !text.is_empty() => first["caption"] = text.into(),
            _ => {}
        }
        if said.files.len() > 1 {
            let album = self.shared.state().new_message_id().to_string();
            messages.iter_mut().for_each(|message| message["media_group_id"] = album.as_str().into());
        }
        if said.from_a_bot {
            messages[0]["from"] = json!({"id": said.from, "is_bot": true, "first_name": "Bot"});
        }
        if let Some(id) = &said.reply_to {
            messages[0]["reply_to_message"] = self.shared.state().message(id.parse().unwrap());
        }
        let first = chat.post(messages.remove(0));
        for message in messages {
            std::thread::sleep(ALBUM_GAP);
            chat.post(message);
        }
        first["message"]["message_id"].to_string()
    }

    fn say_without_event(&self, place: Place, said: &Said) -> String {
        self.chat(place, said.from).write(json!({"text": words(said)}))["message_id"].to_string()
    }

    fn edit(&self, id: &str, text: &str) {
        self.change(id, Some(text));
    }

    fn touch(&self, id: &str) {
        self.change(id, None);
    }

    fn press(&self, place: Place, person: u32, message: &Shown, label: &str) {
        let chat = self.chat(place, person);
        chat.press(chat.all().iter().find(|sent| sent.id.to_string() == message.id).unwrap(), label);
    }

    fn shown(&self, place: Place) -> Vec<Shown> {
        let all = self.chat(place, 0).with_drafts().into_iter();
        all.map(|sent| {
            let kind = if sent.is_photo { FileKind::Picture } else { FileKind::Document };
            let buttons = sent.buttons.into_iter().map(|(label, _)| label).collect();
            let file = sent.file.map(|(name, content)| File { kind, name, content });
            Shown { id: sent.id.to_string(), text: sent.text, buttons, file }
        })
        .collect()
    }

    fn has_sign_of_life(&self, place: Place) -> bool {
        self.calls("sendChatAction").iter().any(|call| call["chat_id"] == self.chat(place, 0).id())
    }

    fn redeliver(&self, id: &str) {
        let message = self.shared.state().message(id.parse().unwrap());
        let edits = self.shared.state().edits.clone();
        self.push(json!({"message": message}));
        for edit in edits.iter().rev().filter(|it| it["message_id"] == message["message_id"]) {
            self.push(json!({"edited_message": edit}));
        }
    }

    fn spoil_next_send(&self, trouble: Trouble) {
        let mishap = match trouble {
            Trouble::RateLimit => Mishap::RateLimit(1),
            Trouble::Outage => Mishap::BadGateway,
            Trouble::LostAnswer => Mishap::LostAnswer,
            Trouble::Silence => Mishap::Silence,
        };
        self.fail_next("sendMessage", mishap);
    }

    fn revoke(&self) {
        self.replace_bot("7000001:revoked");
        self.shared.changed.notify_waiters();
    }

    fn breaches(&self) -> Vec<String> {
        self.breaches()
    }
}
