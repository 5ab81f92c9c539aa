//! A chat platform as people use it. A fake that implements [`Platform`] can run the suite in `contract`.

use std::time::Duration;

use super::Server;

/// What [`Platform::let_hours_pass`] adds to the platform's clock.
pub const HOURS: Duration = Duration::from_secs(7 * 3600);

/// People, groups and threads are small numbers, which each fake turns into ids of its platform's form. They come into
/// being when they are first used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// This person's chat with the bot.
    Private(u32),
    Group(u32),
    Thread {
        group: u32,
        thread: u32,
    },
}

/// A message to the bot.
#[derive(Clone, Debug, Default)]
pub struct Said {
    pub from: u32,
    pub from_a_bot: bool,
    /// A text that begins with a slash is a chat command, and is sent the way that the platform requires.
    pub text: String,
    /// The bot's mention goes before the text.
    pub mentions_the_bot: bool,
    /// The id of a message in the same place, which this one quotes or opens a thread under.
    pub reply_to: Option<String>,
    /// Several files make an album, which some platforms deliver as several messages.
    pub files: Vec<File>,
    /// Only [`Part::Unknown`] can come with a text.
    pub part: Option<Part>,
}

/// What a message can hold besides text and files.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    /// It is at 52.52, 13.405.
    Location,
    /// It is that of person 7.
    Contact,
    Sticker,
    /// It asks "Lunch?", and offers "pizza" and "soup".
    Poll,
    /// A kind that the platform has added since this was written.
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub kind: FileKind,
    pub name: String,
    pub content: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileKind {
    Picture,
    Voice,
    Document,
}

/// A message from the bot, as it stands now.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shown {
    pub id: String,
    /// What the reader sees: no markup, no escapes, and no zero-width characters.
    pub text: String,
    /// The buttons' labels.
    pub buttons: Vec<String>,
    pub file: Option<File>,
}

/// What goes wrong with the next call that would create a message.
#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    /// The platform's 429, for one second. Trying again sooner is a breach.
    RateLimit,
    /// A 502, and nothing happens.
    Outage,
    /// It takes effect, but the answer is a 504.
    LostAnswer,
    /// It takes effect, and is never answered.
    Silence,
}

pub trait Platform: Send + Sync + 'static {
    /// The platform's `kind` in the config.
    const KIND: &str;
    /// Whether a message whose sending was cut short can be kept from arriving twice.
    const NEVER_REPEATS: bool = true;
    /// The size of a file that is just too large to be fetched, if the platform has a limit below our own.
    const TOO_LARGE_TO_FETCH: Option<usize> = None;
    /// The parts that people can send there, besides an unknown one.
    const PARTS: &[Part] = &[Part::Location, Part::Contact, Part::Sticker, Part::Poll];
    /// Whether a bot can show typing in every chat.
    const HAS_TYPING: bool = true;

    fn start() -> Self;

    /// The lines of a `[channels.NAME]` table that lead here: credentials and `api_url`.
    fn config(&self) -> String;

    /// The fake's server. WebSockets must run on its runtime, as `socket::accept` does, so that an outage cuts them
    /// too.
    fn server(&self) -> &Server;

    /// A person's id, as the config has it. Their display name is `Person` and their number.
    fn person_id(person: u32) -> String;
    fn group_id(group: u32) -> String;

    /// Grows each time that a client becomes ready for events.
    fn connections(&self) -> usize;

    /// Returns the message's id. With no client connected, the platform keeps it only as the real one would.
    fn say(&self, place: Place, said: &Said) -> String;

    /// Puts a text in a chat's history, outside any thread, but sends no event until [`Self::redeliver`] is called.
    fn say_without_event(&self, place: Place, said: &Said) -> String;

    /// A message's author changes its text.
    fn edit(&self, id: &str, text: &str);

    /// Reports a message as changed although its author has done nothing, as when a link gets its preview.
    fn touch(&self, id: &str);

    /// Whether the bot's reaction is on a message.
    fn has_reaction(&self, _id: &str) -> bool {
        false
    }

    /// Presses the first button whose label holds `label`.
    fn press(&self, place: Place, person: u32, message: &Shown, label: &str);

    /// The bot's messages, oldest first, with edits applied and without the deleted ones. Those in threads under the
    /// place's own messages count too.
    fn shown(&self, place: Place) -> Vec<Shown>;

    /// What a reader sees of the work in progress.
    fn draft(&self, place: Place) -> Option<String> {
        self.shown(place).pop().map(|shown| shown.text)
    }

    /// Whether the bot has shown that it is working here, by a typing indicator or the platform's equivalent.
    fn has_sign_of_life(&self, place: Place) -> bool {
        self.draft(place).is_some()
    }

    /// Offers a person's message again, in every way in which the real platform may. Its edits follow, the latest first.
    fn redeliver(&self, id: &str);

    /// The platform forgets its sessions, retries and idempotency keys, as after a long downtime. History stays.
    fn let_hours_pass(&self) {}

    /// Puts the platform's clock forward. Nothing is forgotten.
    fn advance_clock(&self, _by: Duration) {}

    fn spoil_next_send(&self, trouble: Trouble);

    /// The credentials stop working, and any connection is ended.
    fn revoke(&self);

    /// What a correct client would not have done, even if it then recovered. That includes pinging anyone.
    fn breaches(&self) -> Vec<String>;
}
