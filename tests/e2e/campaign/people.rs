//! The people in one chat: they ask, read what comes, and answer the bot's questions.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::ledger::Request;
use super::script::{Kind, Mark, PARKED, count_runs, marks};
use super::venue::{GROUP, MEMBER, OWNERS, Venue};
use crate::fakes::platform::{Place, Said, Shown};

/// With so many of a chat's requests open, its people wait.
const MAX_OPEN: usize = 3;
/// A platform may drop a press or a slash command, and says so. Then people try again.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(700);

/// What a request is waiting for, as far as its sender can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InFlight {
    UnansweredMessages,
    HalfSentAnswers,
    OpenQuestions,
    OpenCalls,
    WaitingReminders,
}

pub struct Chat {
    pub venue: Arc<dyn Venue>,
    pub place: Place,
    pub requests: Vec<Request>,
    /// For each time that its routine was due: how many runs the chat showed before, and after the wait for it.
    pub due_runs: Vec<Range<usize>>,
    /// The platform's, of each request.
    ids: Vec<String>,
    open: Vec<Request>,
    /// How many of the bot's messages have been read, and what they said.
    read: usize,
    marks: HashSet<Mark>,
    last_parking: Option<usize>,
    questions: Vec<Question>,
}

struct Question {
    number: usize,
    /// The id that the daemon gave its call.
    call: String,
    shown: Shown,
    answered_at: Option<Instant>,
}

impl Chat {
    pub fn all_on(venue: &Arc<dyn Venue>) -> impl Iterator<Item = Self> {
        let private = OWNERS.into_iter().chain([MEMBER]).map(Place::Private);
        // On Slack each mention in a channel is a conversation of its own, and a chat here is one conversation.
        let group = (venue.kind() != "slack").then_some(Place::Group(GROUP));
        private.chain(group).chain([Place::Thread { group: GROUP, thread: 1 }]).map(|place| Self {
            venue: venue.clone(),
            place,
            requests: Vec::new(),
            due_runs: Vec::new(),
            ids: Vec::new(),
            open: Vec::new(),
            read: 0,
            marks: HashSet::new(),
            last_parking: None,
            questions: Vec::new(),
        })
    }

    pub fn has_room(&self) -> bool {
        self.in_flight().filter(|(_, stage)| *stage != InFlight::WaitingReminders).count() < MAX_OPEN
    }

    pub fn ask(&mut self, number: usize, rng: &mut Rng) {
        let person = self.someone(rng);
        // The model would decline a second call.
        let is_free = self.in_flight().all(|(it, stage)| !it.kind.calls() || stage == InFlight::WaitingReminders);
        let may_call = |kind: Kind| is_free && (person != MEMBER || kind == Kind::Reminder);
        let kind = Kind::pick(rng, |kind| !kind.calls() || may_call(kind));
        self.send(number, kind, person);
    }

    pub fn ask_for(&mut self, number: usize, kind: Kind, rng: &mut Rng) {
        self.send(number, kind, self.someone(rng));
    }

    fn send(&mut self, number: usize, kind: Kind, person: u32) {
        let said = self.note(number, kind, person, false);
        self.ids.push(self.venue.say(self.place, &said));
    }

    /// The chat's routine is due from now on.
    pub fn expect_a_run(&mut self) {
        let runs = count_runs(&self.texts());
        self.due_runs.push(runs..runs);
    }

    pub fn awaits_a_run(&self) -> bool {
        self.due_runs.last().is_some_and(|due| count_runs(&self.texts()) == due.start)
    }

    pub fn stop_expecting(&mut self) {
        let runs = count_runs(&self.texts());
        self.due_runs.last_mut().into_iter().for_each(|due| due.end = runs);
    }

    /// Says two things, whose events come the wrong way round. Returns false in a thread.
    pub fn ask_out_of_order(&mut self, number: usize, rng: &mut Rng) -> bool {
        if matches!(self.place, Place::Thread { .. }) {
            return false;
        }
        let said = self.note(number, Kind::Plain, self.someone(rng), true);
        let late = self.venue.say_without_event(self.place, &said);
        self.ask(number + 1, rng);
        self.venue.redeliver(self.ids.push_mut(late));
        true
    }

    /// Has the platform bring one of the latest messages again, or now and then an old one.
    pub fn repeat_an_event(&self, rng: &mut Rng) {
        let reach = if rng.u8(..4) == 0 { self.ids.len() } else { self.ids.len().min(3) };
        self.venue.redeliver(&self.ids[self.ids.len() - 1 - rng.usize(..reach)]);
    }

    fn someone(&self, rng: &mut Rng) -> u32 {
        if let Place::Private(person) = self.place { person } else { [OWNERS[0], MEMBER][rng.usize(..2)] }
    }

    fn note(&mut self, number: usize, kind: Kind, person: u32, is_overtaken: bool) -> Said {
        // The last message may be a draft, which gives way.
        let after = self.read.saturating_sub(1).max(self.last_parking.map_or(0, |index| index + 1));
        let request = Request { number, kind, person, after, is_overtaken };
        self.requests.push(request);
        self.open.push(request);
        self.words(person, kind.request(number))
    }

    fn words(&self, from: u32, text: String) -> Said {
        Said { from, text, mentions_the_bot: !matches!(self.place, Place::Private(_)), ..Said::default() }
    }

    /// Reads what has come.
    pub fn look(&mut self) {
        let all = self.venue.shown(self.place);
        let from = std::mem::replace(&mut self.read, all.len()).saturating_sub(1);
        for (index, shown) in all.into_iter().enumerate().skip(from) {
            // This is how people learn that a denial has arrived, since no result names its call.
            let is_decided = |it: &mut Question| shown.text.starts_with(&format!("Call {} is not waiting", it.call));
            self.marks.extend(self.questions.extract_if(.., is_decided).map(|it| Mark::Result(it.number)));
            if shown.text.starts_with(PARKED) {
                self.last_parking = Some(index);
            }
            for mark in marks(&shown.text) {
                if let (true, Mark::Question(number)) = (self.marks.insert(mark), mark) {
                    let (_, rest) = shown.text.split_once("/deny ").unwrap();
                    let call = rest.chars().take_while(char::is_ascii_digit).collect();
                    self.questions.push(Question { number, call, shown: shown.clone(), answered_at: None });
                }
            }
        }
        self.questions.retain(|question| !self.marks.contains(&Mark::Result(question.number)));
        self.open = self.in_flight().map(|(request, _)| request).collect();
    }

    /// By the button or by the command.
    pub fn answer_a_question(&mut self, rng: &mut Rng) {
        let is_due = |it: &&mut Question| it.answered_at.is_none_or(|at| at.elapsed() > ASK_AGAIN_AFTER);
        let Some(question) = self.questions.iter_mut().find(is_due) else { return };
        question.answered_at = Some(Instant::now());
        let Request { kind, person, .. } = *self.requests.iter().rfind(|it| it.number == question.number).unwrap();
        let (button, command) = if kind == Kind::Denied { ("Deny", "/deny ") } else { ("Once", "/approve ") };
        if rng.bool() {
            return self.venue.press(self.place, person, &question.shown, button);
        }
        let command = format!("{command}{}", question.call);
        self.venue.say(self.place, &self.words(person, command));
    }

    pub fn give_up_waiting(&mut self) {
        self.open.clear();
    }

    pub fn in_flight(&self) -> impl Iterator<Item = (Request, InFlight)> {
        self.open.iter().filter_map(|request| Some((*request, self.stage_of(request)?)))
    }

    fn stage_of(&self, &Request { number, kind, after, .. }: &Request) -> Option<InFlight> {
        let (has, may_be_parked) = (|mark| self.marks.contains(&mark), self.last_parking >= Some(after));
        if !has(Mark::Answer(number, 0)) {
            (!may_be_parked).then_some(InFlight::UnansweredMessages)
        } else if !has(Mark::Answer(number, kind.paragraphs() - 1)) {
            (!may_be_parked).then_some(InFlight::HalfSentAnswers)
        } else if has(Mark::Declined(number)) {
            None
        } else if self.questions.iter().any(|question| question.number == number) {
            Some(InFlight::OpenQuestions)
        } else if kind.calls() && !has(Mark::Result(number)) && !has(Mark::Unknown(number)) && !may_be_parked {
            Some(InFlight::OpenCalls)
        } else {
            (kind.reminds() && !has(Mark::Reminder(number)) && !may_be_parked).then_some(InFlight::WaitingReminders)
        }
    }

    pub fn texts(&self) -> Vec<String> {
        self.venue.shown(self.place).into_iter().map(|shown| shown.text).collect()
    }
}
