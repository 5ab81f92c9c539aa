//! The day, month or year that a query names, and how near to it an entry was written.

use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::text::{Token, fold};
use super::words;
use crate::clock;
use crate::clock::{DAY, Millis};

/// People tell of things some days after they happened. This many days on, an entry counts half.
const HALF_AFTER_DAYS: f32 = 7.0;
/// They tell of them beforehand less often.
const DAY_BEFORE_COUNTS_AS: i64 = 3;
const YEAR_ALONE: f32 = 0.3;

/// What is left out may be anything.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct When {
    pub year: Option<i16>,
    pub month: Option<i8>,
    pub day: Option<i8>,
}

impl When {
    pub fn named_in(tokens: &[Token], now: Millis) -> Option<Self> {
        let spell = |token: &Token| match token {
            Token::Word(word) => fold(word),
            Token::Run(run) => String::from_iter(run),
        };
        let words = Vec::from_iter(tokens.iter().map(spell));
        let word = |at: usize| words.get(at).map_or("", String::as_str);
        let year = words.iter().find_map(|word| year_in(word));
        let at_place = |at: usize| {
            let (before, after) = (word(at.wrapping_sub(1)), word(at + 1));
            let number = word(at).parse().ok().filter(|month| (1..=12).contains(month));
            let (month, day) = match words::month(word(at)) {
                Some(month) => {
                    let before_of = word(at.wrapping_sub(2));
                    let day = day_in(before).or(day_in(after));
                    let day = day.or(day_in(before_of).filter(|_| matches!(before, "of" | "de")));
                    // "May" and "March" are words and names too.
                    let is_a_date =
                        day.is_some() || year_in(after).is_some() || matches!(before, "in" | "im" | "en" | "в");
                    (is_a_date.then_some(month)?, day)
                }
                None if after.starts_with(['月', '월']) => (number?, day_in(word(at + 2))),
                None if year_in(before).is_some() && word(at).len() == 2 => (number?, day_in(after)),
                None => return Self::relative(word(at), after, now),
            };
            Some(Self { year, month: Some(month), day })
        };
        (0..words.len()).find_map(at_place).or(year.map(|_| Self { year, month: None, day: None }))
    }

    fn relative(word: &str, next: &str, now: Millis) -> Option<Self> {
        let today = date(now);
        let (then, is_a_day) = match (word, next) {
            ("yesterday" | "gestern" | "ayer" | "ieri" | "ontem" | "вчера", _) => (date(now - DAY), true),
            _ if word.contains("昨天") || word.contains("昨日") => (date(now - DAY), true),
            ("last", "week") => (date(now - 7 * DAY), true),
            ("last", "month") => (today.first_of_month().yesterday().ok()?, false),
            _ => return None,
        };
        Some(Self { year: Some(then.year()), month: Some(then.month()), day: is_a_day.then(|| then.day()) })
    }

    /// The term of [`terms`] that entries of this time have.
    pub fn term(self) -> Option<String> {
        let month = self.month?;
        Some(self.day.map_or_else(|| format!("#{month}"), |day| format!("#{month}-{day}")))
    }

    /// From 0 to 1.
    pub fn nearness(self, at: Millis) -> f32 {
        let written = date(at);
        let first = Date::new(self.year.unwrap_or(written.year()), self.month.unwrap_or(1), self.day.unwrap_or(1));
        let Ok(first) = first else { return 0.0 };
        let (last, most) = match (self.month, self.day) {
            (None, _) => (first.last_of_year(), YEAR_ALONE),
            (_, None) => (first.last_of_month(), 1.0),
            _ => (first, 1.0),
        };
        let days = |from: Date, to: Date| to.duration_since(from).as_hours() / 24;
        let away = (days(written, first) * DAY_BEFORE_COUNTS_AS).max(days(last, written)).max(0);
        most / (1.0 + (away as f32 / HALF_AFTER_DAYS).powi(2))
    }
}

/// An entry's month and day.
pub fn terms(at: Millis) -> [String; 2] {
    let written = date(at);
    [format!("#{}", written.month()), format!("#{}-{}", written.month(), written.day())]
}

/// Nearness fades over days, so the hours of a time zone do not matter.
fn date(at: Millis) -> Date {
    clock::zoned(at, &TimeZone::UTC).date()
}

fn year_in(word: &str) -> Option<i16> {
    word.parse().ok().filter(|year| (1970..2100).contains(year))
}

fn day_in(word: &str) -> Option<i8> {
    let digits = ["st", "nd", "rd", "th"].iter().find_map(|ending| word.strip_suffix(ending)).unwrap_or(word);
    digits.parse().ok().filter(|day| (1..=31).contains(day))
}
