//! What people ask for, and what the model makes of it.
//!
//! Each message has a number, and all that follows from it is marked with that: `ans7.0` begins its answer's first
//! paragraph, `act7` is its line in the file of actions, `did7` reports its call's result, and `rem7` is its reminder.
//! `cut7` reports that its command was stopped on a full disk. Each run of a routine sends `tick`.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::fakes::model::{Asked, Call, Reply, Turn};

/// In the files of each scope.
pub const ACTIONS: &str = "actions";
/// How a notice begins that a message, or the answer to it, is set aside.
pub const PARKED: &str = "I have set ";
pub const UNSENT: &str = "I have set a message of mine aside";
/// What is said of a command that is stopped while something else fills the disk. It may or may not have acted.
const STOPPED: &str = "it was at work while the machine ran out of disk space";
/// What a routine sends, and how often.
pub const ROUTINE: &str = "tick";
pub const PERIOD: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    /// The answer takes several messages.
    Long,
    /// The answer is written slowly enough to have a draft.
    Slow,
    Reminder,
    /// A job that has the model write the reminder.
    PromptJob,
    Command,
    CommandJob,
    /// A command that asks first.
    Approved,
    Denied,
    /// A job that recurs. Each chat asks for one at the start.
    Routine,
}

use Kind::*;

/// How often each is asked for.
const MIX: [(Kind, usize); 10] = [
    (Plain, 40),
    (Long, 8),
    (Slow, 1),
    (Reminder, 8),
    (PromptJob, 4),
    (Command, 20),
    (CommandJob, 5),
    (Approved, 10),
    (Denied, 4),
    (Routine, 0),
];

impl Kind {
    pub fn pick(rng: &mut Rng, is_allowed: impl Fn(Self) -> bool) -> Self {
        let allowed = MIX.into_iter().filter(|(kind, _)| is_allowed(*kind));
        let lots: Vec<_> = allowed.flat_map(|(kind, share)| std::iter::repeat_n(kind, share)).collect();
        lots[rng.usize(..lots.len())]
    }

    pub fn paragraphs(self) -> usize {
        if self == Long { 6 } else { 1 }
    }

    pub fn calls(self) -> bool {
        !matches!(self, Plain | Long | Slow)
    }

    pub fn acts(self) -> bool {
        matches!(self, Command | CommandJob | Approved)
    }

    pub fn reminds(self) -> bool {
        matches!(self, Reminder | PromptJob)
    }

    pub fn request(self, number: usize) -> String {
        format!("ask{number} {self:?}")
    }

    fn call(self, number: usize) -> Option<(&'static str, Value)> {
        // The pause keeps it running for a while after it has taken effect.
        let act = format!("echo act{number} >> {ACTIONS}; sleep 0.0{}", number % 5);
        let (command, name) = (format!("{act}; echo ran{number}"), format!("ran{number}"));
        let job = |what: &str, text: String| Some(("schedule", json!({what: text, "name": name, "at": "1s"})));
        match self {
            Plain | Long | Slow => None,
            Reminder => job("text", format!("rem{number}")),
            PromptJob => job("prompt", format!("job{number}")),
            CommandJob => job("command", act),
            Routine => {
                Some(("schedule", json!({"text": ROUTINE, "name": name, "every": format!("{}s", PERIOD.as_secs())})))
            }
            Command => Some(("shell", json!({"command": command}))),
            Approved | Denied => Some(("shell", json!({"command": command, "network": true}))),
        }
    }
}

/// The model. It remembers nothing: whatever is new in a prompt is answered and acted on, so a message that the daemon
/// takes in twice shows twice.
pub fn answer(asked: &Asked) -> Reply {
    if asked.tools.is_empty() {
        return Reply::text("A summary.");
    }
    let news = asked.turns.rsplit(|turn| matches!(turn, Turn::Assistant { .. })).next().unwrap();
    let stopped = news.iter().filter_map(|turn| stopped_command(asked, turn)).map(|number| format!("cut{number}"));
    let mut paragraphs = Vec::from_iter(stopped);
    // A request that is in hand already, a note of what a job has sent and a list of past calls ask for nothing.
    let news = news.iter().map(Turn::text).filter(|text| !text.contains("You have already worked on what follows"));
    let news = news
        .flat_map(|text| text.split('['))
        .filter(|part| !part.starts_with("Task ") && !part.starts_with("From memory"));
    let mut words = news.flat_map(words);
    let (mut call, mut is_slow) = (None, false);
    while let Some(word) = words.next() {
        paragraphs.extend(number_after("ran", word).map(|number| format!("did{number}")));
        paragraphs.extend(number_after("job", word).map(|number| format!("rem{number}")));
        let Some(number) = number_after("ask", word) else { continue };
        let name = words.next().unwrap();
        let (kind, _) = MIX.into_iter().find(|(kind, _)| format!("{kind:?}") == name).unwrap();
        let filler = if kind == Long { "x".repeat(1500) } else { "is the answer".into() };
        paragraphs.extend((0..kind.paragraphs()).map(|part| format!("ans{number}.{part} {filler}")));
        is_slow |= kind == Slow;
        // One call a step, since a denied or unknown one rightly cancels those behind it.
        match kind.call(number) {
            Some(_) if call.is_some() => paragraphs.push(format!("not{number}")),
            wanted => call = call.or(wanted),
        }
    }
    // A job's name is in its description twice.
    paragraphs.dedup_by(|later, earlier| later == earlier && later.starts_with("did"));
    let reply = Reply::text(if paragraphs.is_empty() { "Noted.".into() } else { paragraphs.join("\n\n") });
    let reply = reply.slowly(Duration::from_millis(if is_slow { 170 } else { 1 }));
    call.into_iter().fold(reply, |reply, (tool, arguments)| reply.and_call(tool, arguments))
}

/// The number of the request whose command this turn reports as stopped. Only the call has that number.
fn stopped_command(asked: &Asked, turn: &Turn) -> Option<usize> {
    let result = match turn {
        _ if !turn.text().contains(STOPPED) => return None,
        Turn::Result { .. } => turn,
        // A late result names its call as the first result did, which said that the call had not ended.
        _ => {
            let (call, _) = turn.text().strip_prefix('[')?.split_once("to shell")?;
            asked.turns.iter().find(|earlier| earlier.text().starts_with(call))?
        }
    };
    let Turn::Result { id, .. } = result else { return None };
    let call = asked.turns.iter().find_map(|turn| match turn {
        Turn::Assistant { calls, .. } => calls.iter().find(|call| call.id == *id),
        _ => None,
    })?;
    words(&call.arguments).find_map(|word| number_after("act", word))
}

/// Something that a message in a chat says about a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Mark {
    /// A paragraph of it.
    Answer(usize, usize),
    /// The model made no call for it.
    Declined(usize),
    Result(usize),
    Reminder(usize),
    Question(usize),
    Unknown(usize),
}

/// Notices quote commands and reminders, and those quotations count for nothing.
pub fn marks(text: &str) -> Vec<Mark> {
    let subject = || words(text).find_map(|word| number_after("act", word).or(number_after("job", word)));
    let own = |line: &str| {
        let word = line.split(' ').next()?;
        let part = || word.split_once('.').and_then(|(of, part)| number_after("ans", of).zip(part.parse().ok()));
        let others = [
            ("not", Mark::Declined as fn(_) -> _),
            ("did", Mark::Result),
            ("rem", Mark::Reminder),
            ("cut", Mark::Unknown),
        ];
        let other = || others.into_iter().find_map(|(prefix, mark)| number_after(prefix, word).map(mark));
        part().map(|(number, part)| Mark::Answer(number, part)).or_else(other)
    };
    if text.lines().next().and_then(own).is_some() {
        text.lines().filter_map(own).collect()
    } else if text.starts_with("May I do this?") {
        subject().map(Mark::Question).into_iter().collect()
    } else if text.contains("its outcome is unknown") {
        subject().map(Mark::Unknown).into_iter().collect()
    } else if text.contains(STOPPED) {
        // The notice of a job that failed has the job's name.
        words(text).find_map(|word| number_after("ran", word)).map(Mark::Unknown).into_iter().collect()
    } else {
        Vec::new()
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
}

pub fn number_after(prefix: &str, word: &str) -> Option<usize> {
    word.strip_prefix(prefix)?.parse().ok()
}

/// How many runs of its routine a chat shows.
pub fn count_runs(texts: &[String]) -> usize {
    texts.iter().filter(|text| text.starts_with(ROUTINE)).count()
}

#[test]
fn a_stopped_command_is_reported_by_its_number_also_when_its_result_comes_late() {
    let call = Call { id: "a".into(), name: "shell".into(), arguments: Command.call(7).unwrap().1.to_string() };
    let step = Turn::Assistant { text: String::new(), thought: None, calls: vec![call] };
    let result = |text: &str| Turn::Result { id: "a".into(), text: text.into() };
    let late = Turn::User { text: format!("[Call 3 to shell has failed.]\n{STOPPED}"), images: 0 };
    let cases = [
        (vec![step.clone(), result(STOPPED)], Some(7)),
        (vec![step.clone(), result("Call 3 is still running."), late], Some(7)),
        (vec![step, result("The command was stopped because it was filling the disk")], None),
    ];
    for (turns, number) in cases {
        let asked = Asked { turns, ..Asked::default() };
        assert_eq!(stopped_command(&asked, asked.turns.last().unwrap()), number);
    }
}
