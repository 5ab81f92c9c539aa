//! Times in everyday English, such as "next friday 9am" or "weekdays at noon". All of it is pure.
//!
//! `reading` collects what the words say, in any order, and this file works out which times they mean.

mod reading;
#[cfg(test)]
mod tests;

use jiff::civil::{Date, DateTime, Time, Weekday};
use jiff::{Span, ToSpan, ZonedDateTime};

use self::reading::{Clock, Half, LAST, PartOfDay, Phrase};

/// The time of day for words that name only a day.
pub const USUAL_TIME: Time = Time::constant(9, 0, 0, 0);
/// Enough to find the next 29 February.
const SEARCHED_DAYS: usize = 8 * 366;

#[derive(Debug)]
pub enum Meaning {
    Once(ZonedDateTime),
    /// The local time is kept as it was said, since the clocks may skip it.
    OnceAtLocal(DateTime),
    Cron(String),
    Every {
        span: Span,
        start: Option<DateTime>,
    },
}

#[derive(Debug)]
pub enum Fault {
    /// These are not words for a time.
    NotUnderstood,
    /// They could mean several times, or none. The text completes a sentence that begins with the words.
    Unclear(String),
}

fn unclear<T>(why: impl Into<String>) -> Result<T, Fault> {
    Err(Fault::Unclear(why.into()))
}

/// `repeats` holds even if the words do not say so. `usual` is the time of day if they name none.
pub fn understand(text: &str, repeats: bool, usual: Time, now: &ZonedDateTime) -> Result<Meaning, Fault> {
    let phrase = Phrase::read(text)?;
    let times = phrase.times(usual)?;
    if repeats || phrase.repeats { phrase.repeating(&times, now) } else { phrase.once(&times, now) }
}

/// The time of day, if the words name one and nothing else.
pub fn time_of_day(text: &str) -> Option<Time> {
    let phrase = Phrase::read(text).ok()?;
    let is_alone = phrase.clocks.len() == 1 && !phrase.names_a_day() && phrase.span.is_none() && !phrase.repeats;
    phrase.times(USUAL_TIME).ok().filter(|_| is_alone)?.pop()
}

impl Phrase {
    fn names_a_time(&self) -> bool {
        !self.clocks.is_empty() || self.part.is_some()
    }

    /// Whether it picks days by their names or numbers, as a cron expression does.
    fn has_rule(&self) -> bool {
        !self.weekdays.is_empty() || self.day.is_some() || self.month.is_some()
    }

    fn names_a_day(&self) -> bool {
        self.has_rule() || self.date.is_some() || self.days_ahead.is_some() || self.next_week || self.next_month
    }

    fn times(&self, usual: Time) -> Result<Vec<Time>, Fault> {
        if self.clocks.is_empty() {
            return Ok(vec![self.part.map_or(usual, PartOfDay::usual_time)]);
        }
        self.clocks.iter().map(|clock| self.time_of(clock)).collect()
    }

    fn time_of(&self, clock: &Clock) -> Result<Time, Fault> {
        let Clock { hour, minute, second, half, is_exact, shift } = *clock;
        let hour = match (half, self.part, hour) {
            (Some(_), _, 0 | 13..) | (_, _, 24..) => return Err(Fault::NotUnderstood),
            (_, _, 0 | 13..) => hour,
            (Some(Half::Am), ..) | (None, Some(PartOfDay::Morning), _) => hour % 12,
            (None, Some(PartOfDay::Night), 1..=5 | 12) => hour % 12,
            (Some(Half::Pm), ..) | (None, Some(_), _) => hour % 12 + 12,
            (None, None, _) if is_exact => hour,
            (None, None, _) => return unclear(format!("could be {hour}am or {hour}pm. Say which.")),
        };
        let time = Time::new(hour, minute, second, 0).map_err(|_| Fault::NotUnderstood)?;
        Ok(time.wrapping_add(shift.minutes()))
    }

    /// Whether the time lies in the night after the day that is named, as in "tonight at 1".
    fn is_after_midnight(&self, time: Time) -> bool {
        self.part == Some(PartOfDay::Night) && time.hour() < 6 && self.names_a_day()
    }

    fn once(&self, times: &[Time], now: &ZonedDateTime) -> Result<Meaning, Fault> {
        match self.span {
            Some(span) if !self.names_a_day() && !self.names_a_time() => {
                now.checked_add(span).map(Meaning::Once).map_err(|_| Fault::NotUnderstood)
            }
            Some(span) if !is_whole_days(span) => unclear("has both a wait and a day or a time. Give one of them."),
            wait => self.first(times, wait.unwrap_or_default(), now).map(Meaning::OnceAtLocal),
        }
    }

    /// The first local time that fits, after a `wait` of whole days.
    fn first(&self, times: &[Time], wait: Span, now: &ZonedDateTime) -> Result<DateTime, Fault> {
        let (&[time], 0 | 1) = (times, self.weekdays.len()) else {
            return unclear("names several times. Name one, or begin with \"every\" to repeat them each week.");
        };
        if self.says_midnight && self.names_a_day() && self.part != Some(PartOfDay::Night) {
            return unclear("could be the start or the end of that day. Say 00:00 or 23:59.");
        }
        if self.month.is_some() && self.day.is_none() && self.nth.is_none() {
            return unclear("names no day of that month.");
        }
        let (from, is_fixed) = self.earliest_day(wait, now.date()).map_err(|_| Fault::NotUnderstood)?;
        let at = |date: Date| date.saturating_add(i64::from(self.is_after_midnight(time)).days()).to_datetime(time);
        let is_to_come = |date: &Date| now.time_zone().to_zoned_datetime(at(*date)).is_ok_and(|at| at > *now);
        let mut days = from.series(1.day()).take(if is_fixed { 1 } else { SEARCHED_DAYS });
        // A day that is named in full is not moved if it has passed. Whoever asked is told so.
        let may_have_passed = is_fixed || self.year.is_some() || self.this_month;
        let Some(date) = days.find(|date| self.fits(*date) && (may_have_passed || is_to_come(date))) else {
            return unclear("names a day that the calendar does not have.");
        };
        if self.weekdays.iter().any(|weekday| *weekday != date.weekday()) {
            return unclear(format!("names two days: {date} is a {}.", date.strftime("%A")));
        }
        Ok(at(date))
    }

    /// Where the search for its day begins, and whether that is the very day.
    fn earliest_day(&self, wait: Span, today: Date) -> Result<(Date, bool), jiff::Error> {
        let has_rule = self.has_rule();
        Ok(match (self.date, self.days_ahead, self.year) {
            (Some(date), ..) => (date, true),
            (_, Some(days), _) => (today.checked_add(wait)?.checked_add(days.days())?, true),
            (_, _, Some(year)) => (Date::new(year, 1, 1)?, false),
            _ if self.next_week && has_rule => (today.nth_weekday(1, Weekday::Monday)?, false),
            _ if self.next_week => (today.checked_add(1.week())?, true),
            _ if self.next_month && has_rule => (today.last_of_month().tomorrow()?, false),
            _ if self.next_month => (today.checked_add(1.month())?, true),
            _ if self.this_month => (today.first_of_month(), false),
            _ if !wait.is_zero() => (today.checked_add(wait)?, !has_rule),
            _ if self.not_today => (today.tomorrow()?, false),
            _ => (today, false),
        })
    }

    /// A weekday beside a date picks nothing: it is checked afterwards.
    fn fits(&self, date: Date) -> bool {
        let is_its_day = |day: i8| date.day() == if day == LAST { date.days_in_month() } else { day };
        let is_dated = self.day.is_some() || self.date.is_some() || self.days_ahead.is_some();
        let is_its_week = |nth: i8| date.nth_weekday_of_month(nth, date.weekday()).is_ok_and(|it| it == date);
        self.day.is_none_or(is_its_day)
            && self.nth.is_none_or(is_its_week)
            && self.month.is_none_or(|month| month == date.month())
            && self.year.is_none_or(|year| year == date.year())
            && (is_dated || self.weekdays.iter().all(|weekday| *weekday == date.weekday()))
    }

    fn repeating(&self, times: &[Time], now: &ZonedDateTime) -> Result<Meaning, Fault> {
        let has_start = self.date.is_some() || self.days_ahead.is_some() || self.year.is_some();
        let has_start = has_start || self.starts || self.next_week || self.next_month || self.not_today;
        // The interval that its days repeat at by themselves.
        let own = match self {
            Self { nth: None, .. } if !self.weekdays.is_empty() => 1.week(),
            Self { month: Some(_), .. } => 1.year(),
            Self { day: Some(_), .. } | Self { nth: Some(_), .. } => 1.month(),
            _ => 1.day(),
        };
        let is_own = |span: Span| span.fieldwise() == own || (span.fieldwise() == 1.day() && self.weekdays.len() > 1);
        let (names_any, is_one_day) = (self.names_a_day() || self.names_a_time(), self.weekdays.len() <= 1);
        match self.span {
            Some(span) if !names_any => Ok(Meaning::Every { span, start: None }),
            span if !has_start && span.is_none_or(is_own) => self.to_cron(times).map(Meaning::Cron),
            span => {
                let span = span.unwrap_or(own);
                let keeps_its_day = match self {
                    Self { nth: Some(_), .. } | Self { day: Some(LAST), .. } => false,
                    _ => self.weekdays.is_empty() || self.starts || span.fieldwise() == span.get_weeks().weeks(),
                };
                if !keeps_its_day || !is_one_day || times.len() > 1 {
                    return unclear("is more than one interval can say. Use a cron expression, or several jobs.");
                }
                Ok(Meaning::Every { span, start: Some(self.first(times, Span::new(), now)?) })
            }
        }
    }

    fn to_cron(&self, times: &[Time]) -> Result<String, Fault> {
        let minute = times[0].minute();
        if times.iter().any(|time| (time.minute(), time.second()) != (minute, 0)) {
            return unclear("has times with different minutes, or with seconds. Make a job for each time.");
        } else if self.has_rule() && (self.says_midnight || times.iter().any(|time| self.is_after_midnight(*time))) {
            return unclear("could mean that day or the next. Name the day with a time such as 00:00 or 23:59.");
        } else if self.day.is_some() && !self.weekdays.is_empty() {
            return unclear("names both days of the week and of the month. Give one of them.");
        } else if self.month.is_some() && self.day.is_none() && self.weekdays.is_empty() {
            return unclear("names no day of that month.");
        }
        let number = |number: i8| if number == LAST { "L".into() } else { number.to_string() };
        let field = |value: Option<i8>| value.map_or("*".into(), number);
        let list = |mut numbers: Vec<i8>| {
            numbers.sort_unstable();
            numbers.dedup();
            Vec::from_iter(numbers.into_iter().map(number)).join(",")
        };
        let weekdays = match list(self.weekdays.iter().map(|day| day.to_sunday_zero_offset()).collect()) {
            days if days.is_empty() => "*".into(),
            days if days == "1,2,3,4,5" => "1-5".into(),
            days if self.nth.is_some() && days.contains(',') => return Err(Fault::NotUnderstood),
            days => self.nth.iter().fold(days, |day, nth| format!("{day}#{}", number(*nth))),
        };
        let hours = list(times.iter().map(|time| time.hour()).collect());
        Ok(format!("{minute} {hours} {} {} {weekdays}", field(self.day), field(self.month)))
    }
}

pub fn is_whole_days(span: Span) -> bool {
    (span.get_hours(), span.get_minutes(), span.get_seconds()) == (0, 0, 0)
}
