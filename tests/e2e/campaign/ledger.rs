//! The audit. It knows what people sent, what the chats show and what commands wrote, and nothing of the store.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Range;

use super::script::{Kind, Mark, PARKED, UNSENT, marks, number_after};
use crate::contract::stage::REPEAT_MARK;

/// A message that a person sent.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub number: usize,
    pub kind: Kind,
    pub person: u32,
    /// None of the bot's messages before this one can be about it.
    pub after: usize,
    /// The platform brought a later one first, so its answer has no place in the order.
    pub is_overtaken: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Count {
    Messages,
    MessagesLost,
    MessagesParkedWithANotice,
    AnswersDoubled,
    AnswersOutOfOrder,
    RepeatsMarkedAsSuch,
    Actions,
    ActionsLost,
    ActionsRepeated,
    ActionsThoughDenied,
    ActionsUnknown,
    Reminders,
    RemindersLost,
    RemindersParkedWithANotice,
    RemindersDoubled,
    RecurringRunsDue,
    RecurringRunsMissed,
}

use Count::*;

const FAILURES: [Count; 8] = [
    MessagesLost,
    AnswersDoubled,
    ActionsLost,
    ActionsRepeated,
    ActionsThoughDenied,
    RemindersLost,
    RemindersDoubled,
    RecurringRunsMissed,
];

/// The numbers of the requests that each count is made of.
#[derive(Default)]
pub struct Ledger {
    counts: BTreeMap<Count, Vec<usize>>,
    /// How often each request's command took effect.
    actions: HashMap<usize, usize>,
}

/// What one chat shows.
#[derive(Default)]
struct Reading {
    /// Where each mark first stands, counted in marks and notices; and how often it came with no word of a repeat.
    marks: HashMap<Mark, (usize, usize)>,
    /// Where each notice of parking stands, in the same count and in messages.
    notices: Vec<(usize, usize)>,
}

impl Ledger {
    /// `actions` is the lines that commands have written.
    pub fn new(actions: &str) -> Self {
        let mut ledger = Self::default();
        for line in actions.lines() {
            *ledger.actions.entry(number_after("act", line).unwrap()).or_default() += 1;
        }
        ledger
    }

    /// `texts` is the bot's messages in one chat. Only a platform that `may_repeat` is excused by the mark of a repeat.
    pub fn audit(&mut self, requests: &[Request], texts: &[String], may_repeat: bool) {
        let chat = self.read(texts, may_repeat);
        let place = |mark| chat.marks.get(&mark).map(|(place, _)| *place);
        let is_doubled = |mark| chat.marks.get(&mark).is_some_and(|(_, times)| *times > 1);
        // Each of these notices stands for one message of the bot's.
        let mut unsent = (0..texts.len()).filter(|message| texts[*message].starts_with(UNSENT));
        let mut latest_answers = HashMap::new();
        for (index, &Request { number, kind, person, after, is_overtaken }) in requests.iter().enumerate() {
            let parts = (0..kind.paragraphs()).map(|part| Mark::Answer(number, part));
            let places: Vec<_> = parts.clone().filter_map(place).collect();
            // A notice names no message. It stands for those sent before it, unless a later one was answered first.
            let later = requests[index + 1..].iter().filter(|it| it.person == person && !is_overtaken);
            let next = later.filter_map(|it| place(Mark::Answer(it.number, 0))).next().unwrap_or(usize::MAX);
            let has_notice = chat.notices.iter().any(|&(place, message)| message >= after && place < next);
            let is_parked = places.len() < kind.paragraphs() && has_notice;
            self.count(Messages, number, true);
            self.count(MessagesParkedWithANotice, number, is_parked);
            self.count(MessagesLost, number, places.len() < kind.paragraphs() && !is_parked);
            self.count(AnswersDoubled, number, parts.chain([Mark::Result(number)]).any(is_doubled));
            if let Some(&first) = places.first() {
                let latest = if is_overtaken { None } else { latest_answers.insert(person, first) };
                self.count(AnswersOutOfOrder, number, latest > Some(first) || !places.is_sorted());
            }

            let (times, is_unknown) = (self.actions.get(&number).copied(), place(Mark::Unknown(number)).is_some());
            let is_promised = !places.is_empty() && place(Mark::Declined(number)).is_none();
            let (acts, reminds) = (kind.acts() && is_promised, kind.reminds() && is_promised);
            self.count(Actions, number, acts);
            self.count(ActionsUnknown, number, is_unknown);
            self.count(ActionsLost, number, acts && times.is_none() && !is_unknown);
            self.count(ActionsRepeated, number, times > Some(1));
            self.count(ActionsThoughDenied, number, kind == Kind::Denied && times.is_some());
            self.count(Reminders, number, reminds);
            let is_missing = reminds && place(Mark::Reminder(number)).is_none();
            let is_parked = is_missing && unsent.any(|message| message >= after);
            self.count(RemindersParkedWithANotice, number, is_parked);
            self.count(RemindersLost, number, is_missing && !is_parked);
            self.count(RemindersDoubled, number, is_doubled(Mark::Reminder(number)));
        }
    }

    /// `due_runs` has the runs that a chat got, for each time that the routine among its `requests` was due.
    pub fn audit_routine(&mut self, requests: &[Request], due_runs: &[Range<usize>]) {
        let Some(routine) = requests.iter().find(|request| request.kind == Kind::Routine) else { return };
        for runs in due_runs {
            self.count(RecurringRunsDue, routine.number, true);
            self.count(RecurringRunsMissed, routine.number, runs.is_empty());
        }
    }

    fn read(&mut self, texts: &[String], may_repeat: bool) -> Reading {
        let mut chat = Reading::default();
        for (message, text) in texts.iter().enumerate() {
            let is_excused = may_repeat && text.ends_with(REPEAT_MARK);
            self.count(RepeatsMarkedAsSuch, message, is_excused);
            if text.starts_with(PARKED) {
                chat.notices.push((chat.marks.len() + chat.notices.len(), message));
            }
            for mark in marks(text) {
                let place = chat.marks.len() + chat.notices.len();
                chat.marks.entry(mark).or_insert((place, 0)).1 += usize::from(!is_excused);
            }
        }
        chat
    }

    fn count(&mut self, count: Count, number: usize, holds: bool) {
        self.counts.entry(count).or_default().extend(holds.then_some(number));
    }

    pub fn total(&self, count: Count) -> usize {
        self.counts.get(&count).map_or(0, Vec::len)
    }

    /// Each broken promise, with the numbers of its requests.
    pub fn failures(&self) -> Vec<(Count, Vec<usize>)> {
        let broken = FAILURES.into_iter().filter(|count| self.total(*count) > 0);
        broken.map(|count| (count, self.counts[&count].clone())).collect()
    }
}

impl fmt::Display for Ledger {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.counts.iter().try_for_each(|(count, numbers)| writeln!(formatter, "{}", row(count, numbers.len())))
    }
}

/// A line of the tally, which spells the name `MessagesLost` as "messages lost".
pub fn row(name: &impl fmt::Debug, count: usize) -> String {
    let name = format!("{name:?}");
    let spell = |letter: char| letter.is_uppercase().then_some(' ').into_iter().chain(letter.to_lowercase());
    format!("{count:8} {}", name.chars().flat_map(spell).collect::<String>())
}

fn audited(kinds: &[Kind], texts: &[&str], actions: &str, may_repeat: bool) -> Ledger {
    let request = |(number, &kind)| Request { number, kind, person: 1, after: 0, is_overtaken: false };
    let requests: Vec<_> = kinds.iter().enumerate().map(request).collect();
    let mut ledger = Ledger::new(actions);
    ledger.audit(&requests, &texts.iter().map(ToString::to_string).collect::<Vec<_>>(), may_repeat);
    ledger
}

#[test]
fn the_ledger_finds_each_broken_promise() {
    let marked = &format!("ans0.0{REPEAT_MARK}");
    let cases: [(&[Kind], &[&str], &str, Count); 11] = [
        (&[Kind::Plain, Kind::Plain], &["ans1.0"], "", MessagesLost),
        (&[Kind::Plain, Kind::Plain], &["ans1.0", PARKED], "", MessagesLost),
        (&[Kind::Long], &["ans0.0\n\nans0.1", "ans0.4\n\nans0.5"], "", MessagesLost),
        (&[Kind::Plain], &["ans0.0", "ans0.0"], "", AnswersDoubled),
        (&[Kind::Plain], &["ans0.0", marked], "", AnswersDoubled),
        (&[Kind::Command], &["ans0.0", "did0", "did0"], "act0\n", AnswersDoubled),
        (&[Kind::Command], &["ans0.0"], "", ActionsLost),
        (&[Kind::Command], &["ans0.0", "its outcome is unknown\necho act0"], "act0\nact0\n", ActionsRepeated),
        (&[Kind::Denied], &["ans0.0"], "act0\n", ActionsThoughDenied),
        (&[Kind::Reminder], &["ans0.0", "So that you know\nrem0"], "", RemindersLost),
        (&[Kind::Reminder], &["ans0.0", "rem0", "rem0"], "", RemindersDoubled),
    ];
    for (kinds, texts, actions, count) in cases {
        assert_eq!(audited(kinds, texts, actions, false).failures(), [(count, vec![0])], "{texts:?}");
    }
}

#[test]
fn the_ledger_finds_a_recurring_run_that_did_not_come() {
    let routine = Request { number: 7, kind: Kind::Routine, person: 1, after: 0, is_overtaken: false };
    let mut ledger = Ledger::default();
    ledger.audit_routine(&[routine], &[0..1, 1..1]);
    assert_eq!(ledger.failures(), [(RecurringRunsMissed, vec![7])]);
}

#[test]
fn the_ledger_counts_what_is_allowed() {
    let marked = &format!("ans2.0{REPEAT_MARK}");
    let texts = [PARKED, "ans2.0", marked, "ans1.0", "its outcome is unknown\necho act1"];
    let ledger = audited(&[Kind::Plain, Kind::Command, Kind::Plain], &texts, "", true);
    assert_eq!(ledger.failures(), []);
    for count in [MessagesParkedWithANotice, RepeatsMarkedAsSuch, AnswersOutOfOrder, ActionsUnknown] {
        assert_eq!(ledger.total(count), 1, "{count:?}");
    }
}
