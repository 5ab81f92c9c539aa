//! The messages on a platform, whatever their form on the wire.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde_json::Value;

use crate::fakes::platform::{File, FileKind, HOURS, Place, Said, Shown};

/// The person who writes the first message of each thread.
const THREAD_STARTER: u32 = 99;

#[derive(Clone)]
pub struct Message {
    /// The id is also the message's time, in microseconds since 1970.
    pub id: u64,
    pub place: Place,
    /// For a reply in a thread, the thread's first message.
    pub root: Option<u64>,
    /// The bot's messages are from person 0, and their text is what a reader sees.
    pub said: Said,
    /// Each button's label, and its JSON as it was sent.
    pub buttons: Vec<(String, Value)>,
    /// What the bot sent, or the fields that a test has given a person's message.
    pub request: Value,
    pub is_deleted: bool,
    /// When its author last edited it.
    pub edited_at: Option<u64>,
    /// Whether the bot has reacted to it.
    pub has_reaction: bool,
}

impl Message {
    pub fn is_the_bots(&self) -> bool {
        self.said.from == 0
    }

    pub fn parent(&self) -> Option<u64> {
        self.said.reply_to.as_ref().map(|id| id.parse().unwrap())
    }

    pub fn shown(&self) -> Shown {
        let buttons = self.buttons.iter().map(|(label, _)| label.clone()).collect();
        Shown { id: self.id.to_string(), text: self.said.text.clone(), buttons, file: self.said.files.first().cloned() }
    }
}

#[derive(Default)]
pub struct Chats {
    /// Oldest first.
    pub messages: Vec<Message>,
    /// The first message of each [`Place::Thread`].
    roots: HashMap<Place, u64>,
    /// The message that each idempotency key created.
    keys: HashMap<String, u64>,
    /// How far the platform's clock is ahead of the real one.
    clock_ahead_micros: u64,
}

impl Chats {
    /// The platform's present time, adjusted so that no two messages of any fake share an id.
    pub fn new_id(&self) -> u64 {
        static LAST: AtomicU64 = AtomicU64::new(0);
        LAST.fetch_max(jiff::Timestamp::now().as_microsecond() as u64, Relaxed);
        LAST.fetch_add(1, Relaxed) + self.clock_ahead_micros
    }

    pub fn add(&mut self, place: Place, root: Option<u64>, said: Said) -> &mut Message {
        let id = self.new_id();
        let (buttons, request) = Default::default();
        self.messages.push_mut(Message {
            id,
            place,
            root,
            said,
            buttons,
            request,
            is_deleted: false,
            edited_at: None,
            has_reaction: false,
        })
    }

    /// Adds a message from the bot. `file` is a name and its content.
    pub fn post(&mut self, place: Place, root: Option<u64>, text: String, file: Option<(&str, &[u8])>) -> &mut Message {
        let as_file = |(name, content): (&str, &[u8])| {
            let kind = if channels::image_type(content).is_some() { FileKind::Picture } else { FileKind::Document };
            File { kind, name: name.into(), content: content.into() }
        };
        self.add(place, root, Said { text, files: file.map(as_file).into_iter().collect(), ..Said::default() })
    }

    /// The first message of the thread, if `place` is a thread that hangs under a message.
    pub fn root_of(&mut self, place: Place) -> Option<u64> {
        let Place::Thread { group, .. } = place else { return None };
        if !self.roots.contains_key(&place) {
            let said = Said { from: THREAD_STARTER, text: "A new topic".into(), ..Said::default() };
            let id = self.add(Place::Group(group), None, said).id;
            self.roots.insert(place, id);
        }
        Some(self.roots[&place])
    }

    /// Where replies in the thread under this message are.
    pub fn place_under(&self, root: &Message) -> Place {
        self.roots.iter().find(|(_, id)| **id == root.id).map_or(root.place, |(place, _)| *place)
    }

    /// The messages of a chat that are in no thread, or else the replies under `root`.
    pub fn listed(&self, chat: Place, root: Option<u64>) -> impl DoubleEndedIterator<Item = &Message> {
        let is_listed = move |it: &&Message| !it.is_deleted && it.root == root && (root.is_some() || it.place == chat);
        self.messages[self.index(root.unwrap_or(0))..].iter().filter(is_listed)
    }

    pub fn within(&self, place: Place) -> impl DoubleEndedIterator<Item = &Message> {
        self.messages.iter().filter(move |message| message.place == place && !message.is_deleted)
    }

    /// Every place that has a message, in order of first use.
    pub fn places(&self) -> Vec<Place> {
        let mut places = Vec::new();
        for message in &self.messages {
            places.extend((!places.contains(&message.place)).then_some(message.place));
        }
        places
    }

    pub fn get(&self, id: u64) -> Option<&Message> {
        self.messages.get(self.index(id)).filter(|message| message.id == id && !message.is_deleted)
    }

    pub fn named(&self, id: &str) -> &Message {
        self.get(id.parse().unwrap()).unwrap()
    }

    /// The message of this id, if it is the bot's own, which it may therefore change.
    pub fn own(&mut self, id: u64) -> Option<&mut Message> {
        self.get_mut(id).filter(|message| message.is_the_bots())
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut Message> {
        let index = self.index(id);
        self.messages.get_mut(index).filter(|message| message.id == id && !message.is_deleted)
    }

    /// The message that was made with this key, even if it has been deleted since.
    pub fn made_with(&self, key: &str) -> Option<&Message> {
        self.messages.get(self.index(*self.keys.get(key)?))
    }

    pub fn remember(&mut self, key: &str, id: u64) {
        self.keys.insert(key.into(), id);
    }

    pub fn let_hours_pass(&mut self) {
        self.keys.clear();
        self.advance_clock(HOURS);
    }

    pub fn advance_clock(&mut self, by: Duration) {
        self.clock_ahead_micros += by.as_micros() as u64;
    }

    /// The index of the first message that is not older than `id`.
    fn index(&self, id: u64) -> usize {
        self.messages.partition_point(|message| message.id < id)
    }
}
