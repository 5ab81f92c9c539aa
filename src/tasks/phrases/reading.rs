//! Collects what the words of a phrase say about days, times and intervals.

use jiff::civil::{Date, Time, Weekday};
use jiff::{Span, ToSpan};

use super::{Fault, unclear};

/// Stands for "last" among the days of a month, and among its Fridays.
pub const LAST: i8 = -1;

const FILLERS: [&str; 11] = ["at", "on", "the", "of", "in", "and", "from", "now", "around", "o'clock", "coming"];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MONTHS: &str = "january february march april may june july august september october november december";
const NUMBERS: &str = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen";
const ORDINALS: &str = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth";

#[derive(Default)]
pub struct Phrase {
    pub repeats: bool,
    /// It says "starting", so its day is only the first.
    pub starts: bool,
    /// A wait, or an interval.
    pub span: Option<Span>,
    pub weekdays: Vec<Weekday>,
    /// Which of a month's Fridays, for example.
    pub nth: Option<i8>,
    /// The day of the month.
    pub day: Option<i8>,
    pub month: Option<i8>,
    pub year: Option<i16>,
    pub date: Option<Date>,
    /// 0 for today.
    pub days_ahead: Option<i64>,
    pub not_today: bool,
    pub next_week: bool,
    pub next_month: bool,
    pub this_month: bool,
    /// It says "of the month".
    pub in_month: bool,
    pub clocks: Vec<Clock>,
    pub part: Option<PartOfDay>,
    pub says_midnight: bool,
}

/// A time of day as it was said.
#[derive(Clone, Copy, Default)]
pub struct Clock {
    pub hour: i8,
    pub minute: i8,
    pub second: i8,
    pub half: Option<Half>,
    /// It has a colon or a leading zero, so it is on the 24-hour clock unless other words say otherwise.
    pub is_exact: bool,
    /// Minutes to add, as in "quarter to".
    pub shift: i64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Half {
    Am,
    Pm,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PartOfDay {
    Morning,
    Afternoon,
    Evening,
    Night,
}

impl PartOfDay {
    pub fn usual_time(self) -> Time {
        let hour = match self {
            Self::Morning => 9,
            Self::Afternoon => 15,
            Self::Evening => 18,
            Self::Night => 21,
        };
        Time::constant(hour, 0, 0, 0)
    }
}

impl Phrase {
    pub fn read(text: &str) -> Result<Self, Fault> {
        let words = split(text);
        let words = Vec::from_iter(words.iter().map(String::as_str).filter(|word| !FILLERS.contains(word)));
        // A number alone could be an hour, a day or a wait.
        if text.trim().parse::<u64>().is_ok() {
            return Err(Fault::NotUnderstood);
        }
        let (mut phrase, mut rest) = (Self::default(), words.as_slice());
        while !rest.is_empty() {
            rest = &rest[phrase.take(rest)?..];
        }
        let says_which_month = phrase.in_month || phrase.next_month || phrase.this_month || phrase.month.is_some();
        if phrase.nth.is_some() && !says_which_month && phrase.span.is_none_or(|span| span.get_months() == 0) {
            return unclear("could count weeks or a month's days. Say \"every other friday\" or add \"of the month\".");
        }
        let says_nothing = !phrase.names_a_day() && !phrase.names_a_time() && phrase.span.is_none();
        if says_nothing { Err(Fault::NotUnderstood) } else { Ok(phrase) }
    }

    /// Notes what the first of the words say, and returns how many that took.
    fn take(&mut self, words: &[&str]) -> Result<usize, Fault> {
        for reader in [Self::take_date, Self::take_day, Self::take_span, Self::take_time] {
            if let Some(count) = reader(self, words)? {
                return Ok(count);
            }
        }
        Err(Fault::NotUnderstood)
    }

    /// Days of the calendar: "march 5", "the 15th", "last friday of the month".
    fn take_date(&mut self, words: &[&str]) -> Result<Option<usize>, Fault> {
        let day_of = |word: &str| ordinal(word).or_else(|| word.parse().ok().filter(|day| (1..=31).contains(day)));
        let (day, month, count) = match *words {
            // In "every second" and "30 second" it is a unit.
            ["second"] if self.repeats => return Ok(None),
            [nth, name, ..] if let (Some(nth @ (LAST | 1..=5)), Some(day)) = (ordinal(nth), weekday(name)) => {
                self.weekdays.push(day);
                return set(&mut self.nth, nth).map(|()| Some(2));
            }
            [day, name, ..] if let (Some(day), Some(month)) = (day_of(day), month(name)) => (Some(day), Some(month), 2),
            [name, day, ..] if let (Some(day), Some(month)) = (day_of(day), month(name)) => (Some(day), Some(month), 2),
            [name, ..] if let Some(month) = month(name) => (None, Some(month), 1),
            [day, "day", "month" | "every" | "each" | "next" | "this", ..] if let Some(day) = ordinal(day) => {
                (Some(day), None, 2)
            }
            [nth, "day" | "week", ..] if ordinal(nth).is_some() => {
                return unclear("could be an interval or a date. Say \"every 2 days\", or add \"of the month\".");
            }
            [day, ..] if let Some(day) = ordinal(day) => (Some(day), None, 1),
            [year, ..] if let (Some(_), Ok(year @ 1970..=9999)) = (self.month, year.parse()) => {
                return set(&mut self.year, year).map(|()| Some(1));
            }
            [date, ..]
                if date.len() == 10
                    && let Ok(date) = date.parse() =>
            {
                return set(&mut self.date, date).map(|()| Some(1));
            }
            [date, ..] if let Some((first, second, year)) = date_in_figures(date) => {
                year.into_iter().try_for_each(|year| set(&mut self.year, year))?;
                match (first, second) {
                    (13.., _) => (Some(first), Some(second), 1),
                    _ if second > 12 || first == second => (Some(second), Some(first), 1),
                    _ => return unclear("could have the day or the month first. Write the month's name."),
                }
            }
            _ => return Ok(None),
        };
        day.into_iter().try_for_each(|day| set(&mut self.day, day))?;
        month.into_iter().try_for_each(|month| set(&mut self.month, month))?;
        Ok(Some(count))
    }

    /// Days as seen from today: "tomorrow", "next week", "mon to fri".
    fn take_day(&mut self, words: &[&str]) -> Result<Option<usize>, Fault> {
        let mut count = 1;
        match *words {
            ["every" | "each", "month", ..] if self.day.is_some() || self.nth.is_some() => {
                (self.repeats, self.in_month, count) = (true, true, 2);
            }
            ["every" | "each", ..] => self.repeats = true,
            ["starting", ..] => self.starts = true,
            ["month", ..] if self.day.is_some() || self.nth.is_some() => self.in_month = true,
            ["day", "after", "tomorrow", ..] => count = set(&mut self.days_ahead, 2).map(|()| 3)?,
            ["tomorrow", ..] => set(&mut self.days_ahead, 1)?,
            ["today", ..] | ["this", "morning" | "afternoon" | "evening", ..] => set(&mut self.days_ahead, 0)?,
            ["tonight", ..] => set(&mut self.days_ahead, 0).and(set(&mut self.part, PartOfDay::Night))?,
            ["next", "week", ..] => (self.next_week, count) = (true, 2),
            ["next", "month", ..] => (self.next_month, count) = (true, 2),
            ["this", "month", ..] => (self.this_month, count) = (true, 2),
            ["next", name, ..] if weekday(name).is_some() => self.not_today = true,
            ["this", name, ..] if weekday(name).is_some() || name == "weekend" => {}
            ["business" | "working" | "work", "day" | "days", ..] => count = self.repeat_on(Weekday::Monday, 5) + 1,
            ["weekday" | "weekdays" | "workday" | "workdays", ..] => count = self.repeat_on(Weekday::Monday, 5),
            ["weekends", ..] => count = self.repeat_on(Weekday::Saturday, 2),
            ["weekend", ..] => self.weekdays.extend([Weekday::Saturday, Weekday::Sunday]),
            [first, "to" | "through" | "thru", last, ..]
                if let Some((first, last)) = weekday(first).zip(weekday(last)) =>
            {
                count = self.repeat_on(first, usize::from(first.until(last).unsigned_abs()) + 1) + 2;
            }
            [name, ..] if let Some(day) = weekday(name) => {
                self.repeats |= name.ends_with("days");
                self.weekdays.push(day);
            }
            _ => return Ok(None),
        }
        Ok(Some(count))
    }

    /// Returns 1, for the word that said so.
    fn repeat_on(&mut self, first: Weekday, days: usize) -> usize {
        self.repeats = true;
        self.weekdays.extend(first.cycle_forward().take(days));
        1
    }

    /// Waits and intervals: "half an hour", "two weeks", "every other day", "daily".
    fn take_span(&mut self, words: &[&str]) -> Result<Option<usize>, Fault> {
        let (span, count) = match *words {
            ["half", "an" | "a", "hour", ..] | ["a", "half", "hour", ..] => (30.minutes(), 3),
            ["a", "couple", unit, ..] if let Some(span) = span_of("2", unit) => (span, 3),
            ["half", "hour", ..] => (30.minutes(), 2),
            ["a", "quarter", "an", "hour", ..] => (15.minutes(), 4),
            [count, "hour" | "hours", "a", "half", ..] | [count, "a", "half", "hours", ..]
                if let Some(hours) = span_of(count, "hours") =>
            {
                (hours.minutes(30), 4)
            }
            [count, unit, ..] if let Some(span) = span_of(count, unit) => (span, 2),
            ["other", name, ..] if weekday(name).is_some() => (2.weeks(), 1),
            [word, ..] if let Some(span) = interval_named(word) => {
                self.repeats = true;
                (span, 1)
            }
            [unit, ..]
                if unit.len() > 2
                    && let Some(span) = span_of("1", unit) =>
            {
                (span, 1)
            }
            [short, ..]
                if short.ends_with(['d', 'h', 'w'])
                    && let Ok(span) = short.parse() =>
            {
                (span, 1)
            }
            _ => return Ok(None),
        };
        // The parts of "1 hour and 30 minutes" are joined by the parser, which wants them in order.
        let joined = self.span.map_or(Ok(span), |earlier| format!("{earlier:#} {span:#}").parse());
        self.span = Some(joined.ok().filter(|span| span.is_positive()).ok_or(Fault::NotUnderstood)?);
        Ok(Some(count))
    }

    /// Times of day: "18:30", "9 am", "quarter to 8", "noon", "evening".
    fn take_time(&mut self, words: &[&str]) -> Result<Option<usize>, Fault> {
        let (shift, lead) = match *words {
            ["half", "past", ..] => (30, 2),
            ["quarter", "past", ..] => (15, 2),
            ["quarter", "to", ..] => (-15, 2),
            _ => (0, 0),
        };
        let twelve = |half| Clock { hour: 12, half: Some(half), ..Clock::default() };
        let (clock, count) = match words[lead..] {
            ["12" | "twelve", "noon", ..] => (twelve(Half::Pm), 2),
            ["noon" | "midday", ..] => (twelve(Half::Pm), 1),
            ["midnight", ..] => {
                self.says_midnight = true;
                (twelve(Half::Am), 1)
            }
            [time, half @ ("am" | "pm"), ..] if let Some(clock) = clock(&time.replace('.', ":")) => {
                (Clock { half: Some(if half == "am" { Half::Am } else { Half::Pm }), ..clock }, 2)
            }
            [time, ..] if let Some(clock) = clock(time) => (clock, 1),
            [word, ..] if let (0, Some(part)) = (lead, part_of_day(word)) => {
                self.repeats |= word.ends_with('s');
                return set(&mut self.part, part).map(|()| Some(1));
            }
            _ => return Ok(None),
        };
        self.clocks.push(Clock { shift, ..clock });
        Ok(Some(lead + count))
    }
}

/// A phrase says each thing once, or says the same again.
fn set<T: PartialEq>(slot: &mut Option<T>, value: T) -> Result<(), Fault> {
    if slot.as_ref().is_some_and(|earlier| *earlier != value) {
        return unclear("names more than one day or time. Make a job for each, or use a cron expression.");
    }
    *slot = Some(value);
    Ok(())
}

/// Splits into lower-case words, and takes apart `9am`, `mon-fri` and `mon/wed`.
fn split(text: &str) -> Vec<String> {
    let text = text.to_lowercase().replace("a.m", "am").replace("p.m", "pm").replace('’', "'");
    let words = text.split(|c: char| c.is_whitespace() || ",&@".contains(c)).map(|word| word.trim_end_matches('.'));
    let mut parts = Vec::new();
    for word in words.filter(|word| !word.is_empty()) {
        let time = word.strip_suffix("am").or(word.strip_suffix("pm"));
        match (time.filter(|time| time.ends_with(|c: char| c.is_ascii_digit())), word.split_once('-')) {
            (Some(time), _) => parts.extend([time, &word[time.len()..]]),
            (_, Some((first, last))) if weekday(first).is_some() => parts.extend([first, "to", last]),
            _ if let Some((date, time)) = word.split_once('t').filter(|(date, _)| date.parse::<Date>().is_ok()) => {
                parts.extend([date, time]);
            }
            _ if word.starts_with(char::is_alphabetic) => parts.extend(word.split('/')),
            _ => parts.push(word),
        }
    }
    parts.into_iter().map(String::from).collect()
}

/// Where `word` is among the `names`, counted from 1. Three letters of a name are enough if `may_be_short`.
fn position<'a>(word: &str, names: impl IntoIterator<Item = &'a str>, may_be_short: bool) -> Option<i8> {
    let is_it = |name: &str| name == word || (may_be_short && word.len() >= 3 && name.starts_with(word));
    names.into_iter().zip(1..).find(|(name, _)| is_it(name)).map(|(_, position)| position)
}

fn weekday(word: &str) -> Option<Weekday> {
    Weekday::from_monday_one_offset(position(word.strip_suffix('s').unwrap_or(word), WEEKDAYS, true)?).ok()
}

fn month(word: &str) -> Option<i8> {
    position(word, MONTHS.split(' '), true)
}

fn ordinal(word: &str) -> Option<i8> {
    let in_figures = ["st", "nd", "rd", "th"].iter().find_map(|ending| word.strip_suffix(ending)?.parse().ok());
    match word {
        "last" | "end" => Some(LAST),
        "start" | "beginning" => Some(1),
        _ => in_figures.filter(|day| (1..=31).contains(day)).or(position(word, ORDINALS.split(' '), false)),
    }
}

fn number(word: &str) -> Option<u32> {
    match word {
        "twenty" => Some(20),
        "thirty" => Some(30),
        "forty" => Some(40),
        "forty-five" => Some(45),
        "ninety" => Some(90),
        _ => word.parse().ok().or(position(word, NUMBERS.split(' '), false).map(|it| it.unsigned_abs().into())),
    }
}

fn span_of(count: &str, unit: &str) -> Option<Span> {
    let count = match count {
        "a" | "an" => 1,
        "other" => 2,
        _ => number(count)?,
    };
    // A lone `m` is a minute to some and a month to others.
    let is_unit = unit != "m" && unit.chars().all(char::is_alphabetic);
    format!("{count} {unit}").parse().ok().filter(|_| is_unit)
}

fn interval_named(word: &str) -> Option<Span> {
    Some(match word {
        "hourly" => 1.hour(),
        "daily" | "everyday" => 1.day(),
        "weekly" => 1.week(),
        "fortnightly" => 2.weeks(),
        "monthly" => 1.month(),
        "quarterly" => 3.months(),
        "yearly" | "annually" => 1.year(),
        _ => return None,
    })
}

fn part_of_day(word: &str) -> Option<PartOfDay> {
    Some(match word.strip_suffix('s').unwrap_or(word) {
        "morning" => PartOfDay::Morning,
        "afternoon" => PartOfDay::Afternoon,
        "evening" => PartOfDay::Evening,
        "night" => PartOfDay::Night,
        _ => return None,
    })
}

/// Reads `9`, `nine`, `9:30` or `09:30:15`.
fn clock(word: &str) -> Option<Clock> {
    let mut parts = word.split(':');
    let hour = number(parts.next()?)?.try_into().ok()?;
    let mut next = || parts.next().map_or(Some(0), |part| part.parse().ok().filter(|_| part.len() == 2));
    let clock = Clock {
        hour,
        minute: next()?,
        second: next()?,
        is_exact: word.contains(':') || word.starts_with('0'),
        ..Clock::default()
    };
    parts.next().is_none().then_some(clock)
}

/// Reads `25/12`, `12/25/2031` or `25.12.2031`, as two numbers and perhaps a year.
fn date_in_figures(word: &str) -> Option<(i8, i8, Option<i16>)> {
    let (first, second, year) = match Vec::from_iter(word.split(['/', '.']))[..] {
        [first, second] if word.contains('/') => (first, second, None),
        [first, second, year] if year.len() == 4 => (first, second, Some(year.parse().ok()?)),
        _ => return None,
    };
    let part = |text: &str| text.parse().ok().filter(|number| (1..=31).contains(number));
    Some((part(first)?, part(second)?, year))
}
