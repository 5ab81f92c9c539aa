//! Times as people write them, and the times that follow from a schedule. All of it is pure.

use std::fmt;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime, civil};

use super::phrases::{self, Fault, Meaning, USUAL_TIME, is_whole_days};
use super::records::{ScheduledJob, When};
use crate::clock;
use crate::clock::{MINUTE, Millis, SECOND, readable};

const MAX_BYTES: usize = 256;

/// A schedule in the words of whoever asked for it.
#[derive(Clone, Debug, Default)]
pub struct Timing {
    /// Its one time, or with `every` its first.
    pub at: Option<String>,
    pub every: Option<String>,
    pub cron: Option<String>,
    pub zone: Option<String>,
    /// In place of any times.
    pub on_demand: bool,
}

impl Timing {
    /// The schedule, and its first time if it has any. `zone` holds unless it names its own.
    pub fn resolve(&self, now: Millis, zone: &TimeZone) -> Result<(When, Option<Millis>), String> {
        self.in_plain_terms(USUAL_TIME, now, zone)?.resolve_plain(now, self.own_zone(zone)?)
    }

    pub(super) fn own_zone(&self, default: &TimeZone) -> Result<TimeZone, String> {
        self.zone.as_deref().map_or_else(|| Ok(default.clone()), zone_named)
    }

    /// Turns a phrase that repeats, in whichever field it came, into a cron expression or an interval with its start.
    /// `usual` is the time of day if it names none.
    pub(super) fn in_plain_terms(&self, usual: civil::Time, now: Millis, zone: &TimeZone) -> Result<Self, String> {
        let now = clock::zoned(now, &self.own_zone(zone)?);
        let parts = [&self.every, &self.at, &self.cron].into_iter().flatten().map(|part| brief(part));
        let words = parts.collect::<Result<Vec<_>, _>>()?.join(" ");
        let read = |words: &str, repeats| phrases::understand(words, repeats, usual, &now);
        let repeats = |at: &str| matches!(read(at, false), Ok(Meaning::Cron(_) | Meaning::Every { .. }));
        let meaning = match (&self.at, &self.every, &self.cron) {
            (Some(at), _, None) if repeats(at) => read(&words, true),
            // An interval that starts on a month's last day, or its first Monday, would not stay on it.
            (Some(_), Some(_), None)
                if let Ok(Meaning::Cron(cron)) = read(&words, true)
                    && cron.contains(['L', '#']) =>
            {
                Ok(Meaning::Cron(cron))
            }
            (_, Some(every), None) if interval(every).is_err() => read(&words, true),
            // Words in place of an expression must name their time, since nobody asked for a guess.
            (None, None, Some(_)) if cron(&words).is_err() && words.contains(|c: char| c.is_ascii_digit()) => {
                read(&words, true).map_err(|_| Fault::NotUnderstood)
            }
            _ => return Ok(self.clone()),
        };
        let plain = Self { zone: self.zone.clone(), ..Self::default() };
        match meaning {
            Ok(Meaning::Cron(cron)) => Ok(Self { cron: Some(cron), ..plain }),
            Ok(Meaning::Every { span, start }) => {
                Ok(Self { every: Some(span.to_string()), at: start.map(|start| start.to_string()), ..plain })
            }
            Err(Fault::Unclear(why)) => Err(format!("{words:?} {why}")),
            _ => Ok(self.clone()),
        }
    }

    fn resolve_plain(&self, now: Millis, zone: TimeZone) -> Result<(When, Option<Millis>), String> {
        let at = self.at.as_deref().map(|at| moment(at, now, &zone)).transpose()?;
        let when = match (at, &self.every, &self.cron) {
            (None, None, None) if self.on_demand => return Ok((When::OnDemand, None)),
            (Some(at), None, None) if at < now - MINUTE => {
                return Err(format!("{} has passed; it is {} now.", readable(at, &zone), readable(now, &zone)));
            }
            (Some(at), None, None) => return Ok((When::At(at), Some(at))),
            (_, Some(every), None) => {
                let skipped = self.at.as_deref().zip(at).and_then(|(words, at)| skipped_time(words, at, now, &zone));
                When::Every { span: interval(every)?, from: at.unwrap_or(now), skipped }
            }
            (None, None, Some(cron)) => When::Cron(cron.split_whitespace().collect::<Vec<_>>().join(" ")),
            _ => return Err("Say when with one of at, every and cron; at may also give every its start.".into()),
        };
        // A start that is named counts even if it is this very moment.
        let first = Calendar::new(&when, zone)?.after(now - Millis::from(at.is_some()));
        Ok((when, Some(first.ok_or("That schedule has no time left to come.")?)))
    }

    /// Refuses times that are less than a minute apart. Those that cannot be read pass, and are refused when they are used.
    pub fn check_rate(&self, now: Millis, zone: &TimeZone) -> Result<(), String> {
        let times = Vec::from_iter(self.times(now, zone).into_iter().flatten().take(3));
        let is_too_often = times.windows(2).any(|pair| pair[1] - pair[0] < MINUTE);
        if is_too_often { Err("A job runs at most once a minute.".into()) } else { Ok(()) }
    }

    /// Its first times after `now`.
    pub fn times(&self, now: Millis, zone: &TimeZone) -> Result<impl Iterator<Item = Millis> + use<>, String> {
        let (when, first) = self.resolve(now, zone)?;
        let calendar = Calendar::new(&when, self.own_zone(zone)?)?;
        Ok(std::iter::successors(first, move |at| calendar.after(*at)))
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts = [("every", &self.every), ("at", &self.at), ("cron", &self.cron), ("in", &self.zone)];
        let parts = parts.iter().filter_map(|(word, value)| {
            let value = value.as_ref()?.trim();
            let says_it = ["every ", "at ", "in "].iter().any(|start| value.starts_with(start));
            Some(if says_it { value.to_owned() } else { format!("{word} {value}") })
        });
        f.write_str(&parts.collect::<Vec<_>>().join(" "))
    }
}

/// A schedule in its zone.
pub struct Calendar {
    rule: Rule,
    pub zone: TimeZone,
}

enum Rule {
    At(Millis),
    Every(Span, ZonedDateTime, Option<civil::DateTime>),
    Cron(Box<Cron>, String),
    OnDemand,
}

impl Calendar {
    /// `zone` holds unless the job has its own.
    pub fn of(job: &ScheduledJob, zone: &TimeZone) -> Result<Self, String> {
        Self::new(&job.when, job.zone.as_deref().map_or_else(|| Ok(zone.clone()), zone_named)?)
    }

    fn new(when: &When, zone: TimeZone) -> Result<Self, String> {
        let rule = match when {
            When::At(at) => Rule::At(*at),
            When::Every { span, from, skipped } => Rule::Every(*span, clock::zoned(*from, &zone), *skipped),
            When::Cron(expression) => Rule::Cron(Box::new(cron(expression)?), expression.clone()),
            When::OnDemand => Rule::OnDemand,
        };
        Ok(Self { rule, zone })
    }

    /// Its first time that is later than `time`.
    pub fn after(&self, time: Millis) -> Option<Millis> {
        match &self.rule {
            Rule::At(at) => (*at > time).then_some(*at),
            Rule::OnDemand => None,
            Rule::Every(span, from, skipped) => step_after(*span, from, *skipped, time),
            Rule::Cron(cron, _) => {
                let time = clock::zoned(time - time.rem_euclid(SECOND), &self.zone);
                cron.find_next_occurrence(&time, false).ok().map(|next| millis(&next))
            }
        }
    }
}

impl fmt::Display for Calendar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.rule {
            Rule::At(_) => f.write_str("once"),
            Rule::OnDemand => f.write_str("on demand"),
            Rule::Every(span, ..) => write!(f, "every {span:#}"),
            Rule::Cron(_, expression) => write!(f, "{expression} {}", self.zone.iana_name().unwrap_or("local time")),
        }
    }
}

/// Steps are counted from the start, so that neither a skipped hour nor a short month shifts those after it.
fn step_after(span: Span, from: &ZonedDateTime, skipped: Option<civil::DateTime>, time: Millis) -> Option<Millis> {
    let keeps_local_time = is_whole_days(span);
    let step = |count: i64| {
        let span = span.checked_mul(count).ok()?;
        let at = match skipped.filter(|_| keeps_local_time) {
            Some(local) => from.time_zone().to_zoned_datetime(local.checked_add(span).ok()?),
            None => from.checked_add(span),
        };
        at.ok().as_ref().map(millis)
    };
    if time < millis(from) {
        return Some(millis(from));
    }
    // The first step's length gives a guess, which is exact unless the span has days or months.
    let mut count = (time - millis(from)) / (step(1)? - millis(from)).max(SECOND);
    while count > 0 && step(count).is_none_or(|at| at > time) {
        count -= 1;
    }
    (count..).map_while(step).find(|at| *at > time)
}

/// As in Vixie cron, a job whose hour and minute have no wildcard runs once when the clocks change.
fn cron(expression: &str) -> Result<Cron, String> {
    let parser = CronParser::builder().sloppy_ranges(true).fixed_time_rule(FixedTimeRule::NoWildcard).build();
    parser.parse(brief(expression)?).map_err(|error| {
        format!(
            "{expression:?} is not a cron expression such as \"0 9 * * 1-5\" (minute hour day month weekday): {error}"
        )
    })
}

pub fn zone_named(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(brief(name)?).map_err(|_| format!("{name:?}: {}", crate::config::unknown_zone(name)))
}

pub(super) fn interval(text: &str) -> Result<Span, String> {
    let words = brief(text)?;
    let words = words.strip_prefix("every ").unwrap_or(words).trim_start();
    let span = match words.to_ascii_lowercase().as_str() {
        "daily" => span("1d"),
        unit if unit.chars().all(char::is_alphabetic) => span(&format!("1 {}", unit.trim_end_matches("ly"))),
        _ => span(words),
    };
    let span = span.ok_or_else(|| {
        format!("{text:?} is not an interval such as 30m, 2h, 1d, 1w or 1mo, nor days such as \"weekdays at 9am\".")
    })?;
    let start = clock::zoned(0, &TimeZone::UTC);
    let is_long_enough = start.checked_add(span).is_ok_and(|end| millis(&end) >= SECOND);
    if is_long_enough { Ok(span) } else { Err(format!("An interval is at least a second, and {text:?} is not.")) }
}

fn span(text: &str) -> Option<Span> {
    // `1M` is a minute to some and a month to others.
    let is_ambiguous = text.strip_suffix('M').is_some_and(|count| count.trim().parse::<u64>().is_ok());
    text.to_ascii_lowercase().parse().or_else(|_| text.parse()).ok().filter(|_| !is_ambiguous)
}

/// A date and time, with or without an offset; everyday words for one time; or a wait, such as `20m`.
pub fn moment(text: &str, now: Millis, zone: &TimeZone) -> Result<Millis, String> {
    let (words, now) = (brief(text)?, clock::zoned(now, zone));
    let found = if words.eq_ignore_ascii_case("now") {
        Some(now)
    } else if let Ok(instant) = words.parse::<Timestamp>() {
        return Ok(instant.as_millisecond());
    } else if words.contains('[') {
        words.parse().ok()
    } else {
        match read_local(words, &now) {
            Ok(Meaning::Once(at)) => Some(at),
            Ok(Meaning::OnceAtLocal(local)) => zone.to_zoned_datetime(local).ok(),
            Ok(Meaning::Cron(_) | Meaning::Every { .. }) => return Err(format!("{text:?} repeats. Name one time.")),
            Err(Fault::Unclear(why)) => return Err(format!("{text:?} {why}")),
            Err(Fault::NotUnderstood) => {
                let wait = span(words.strip_prefix("in ").unwrap_or(words).trim_start());
                wait.and_then(|wait| now.checked_add(wait).ok())
            }
        }
    };
    found.as_ref().map(millis).ok_or_else(|| {
        format!(
            "{text:?} is not a time such as \"2031-03-04 09:00\", \"tomorrow noon\" or \"next friday 9am\", nor a wait \
             such as 20m. Words are in English, and a zone goes in tz."
        )
    })
}

/// The local time that `words` name, if they were read as `at` because the clocks skip it.
fn skipped_time(words: &str, at: Millis, now: Millis, zone: &TimeZone) -> Option<civil::DateTime> {
    let Ok(Meaning::OnceAtLocal(local)) = read_local(words.trim(), &clock::zoned(now, zone)) else { return None };
    let moved = zone.to_zoned_datetime(local).ok()?;
    (millis(&moved) == at && moved.datetime() != local).then_some(local)
}

fn read_local(words: &str, now: &ZonedDateTime) -> Result<Meaning, Fault> {
    match words.parse() {
        Ok(local) if words.contains(':') => Ok(Meaning::OnceAtLocal(local)),
        // In this format a date alone would mean midnight, which is seldom meant.
        Ok(_) if !words.contains(' ') => Err(Fault::NotUnderstood),
        _ => phrases::understand(words, false, USUAL_TIME, now),
    }
}

fn brief(text: &str) -> Result<&str, String> {
    if text.len() <= MAX_BYTES { Ok(text.trim()) } else { Err(format!("A time has at most {MAX_BYTES} bytes.")) }
}

fn millis(time: &ZonedDateTime) -> Millis {
    time.timestamp().as_millisecond()
}

pub fn rfc3339(at: Millis, zone: &TimeZone) -> String {
    clock::zoned(at, zone).strftime("%FT%T%:z").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first times after `now` of a schedule that is given as at, every and cron.
    fn times(zone: &str, now: &str, [at, every, cron]: [&str; 3], count: usize) -> Result<String, String> {
        let (zone, given) = (zone_named(zone)?, |text: &str| (!text.is_empty()).then(|| text.to_owned()));
        let timing = Timing { at: given(at), every: given(every), cron: given(cron), ..Timing::default() };
        let times = timing.times(moment(now, 0, &zone)?, &zone)?.take(count);
        Ok(times.map(|at| rfc3339(at, &zone)[5..].to_owned()).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn a_schedule_keeps_its_local_time_when_the_clocks_change() {
        let (berlin, new_york) = ("Europe/Berlin", "america/new_york");
        let cases = [
            (berlin, "2026-10-23 09:00", ["", "", "0 9 * * 1-5"], "10-26T09:00:00+01:00 10-27T09:00:00+01:00"),
            (new_york, "2026-11-01 00:00", ["", "", "30 1 * * *"], "11-01T01:30:00-04:00 11-02T01:30:00-05:00"),
            (new_york, "2026-11-01 00:00", ["", "", "30 1,13 * * *"], "11-01T01:30:00-04:00 11-01T13:30:00-05:00"),
            (new_york, "2026-11-01 01:00", ["", "", "30 * * * *"], "11-01T01:30:00-04:00 11-01T01:30:00-05:00"),
            (berlin, "2026-03-29 00:00", ["", "", "30 2 * * *"], "03-29T03:00:00+02:00 03-30T02:30:00+02:00"),
            (berlin, "2026-03-28 02:30", ["", "1d", ""], "03-29T03:30:00+02:00 03-30T02:30:00+02:00"),
            (berlin, "2026-03-28 12:00", ["02:30", "1d", ""], "03-29T03:30:00+02:00 03-30T02:30:00+02:00"),
            (berlin, "2026-03-01 12:00", ["2026-03-29 02:30", "1w", ""], "03-29T03:30:00+02:00 04-05T02:30:00+02:00"),
            (berlin, "2026-03-28 12:00", ["02:30", "1h", ""], "03-29T03:30:00+02:00 03-29T04:30:00+02:00"),
            (berlin, "2026-03-28 02:30", ["", "24h", ""], "03-29T03:30:00+02:00 03-30T03:30:00+02:00"),
            (
                berlin,
                "2046-02-01 00:00",
                ["2026-01-31 08:00", "1 month", ""],
                "02-28T08:00:00+01:00 03-31T08:00:00+02:00",
            ),
            (berlin, "2026-06-01 12:00", ["9:00", "2 Weeks", ""], "06-02T09:00:00+02:00 06-16T09:00:00+02:00"),
        ];
        for (zone, now, schedule, expected) in cases {
            assert_eq!(times(zone, now, schedule, 2).as_deref(), Ok(expected), "{schedule:?}");
        }
    }

    #[test]
    fn one_time_can_be_written_in_many_ways() {
        for at in
            ["14:30", " 2026-06-01 14:30", "2026-06-01T12:30:00Z", "2026-06-01T15:30+03:00", "in 150 minutes", "2h30m"]
        {
            let found = times("Europe/Berlin", "2026-06-01 12:00", [at, "", ""], 2);
            assert_eq!(found.as_deref(), Ok("06-01T14:30:00+02:00"), "{at}");
        }
    }

    #[test]
    fn days_and_intervals_are_read_as_people_say_them() {
        let cases = [
            (["9am", "", ""], "06-02T09:00"),
            (["3:30 PM", "", ""], "06-01T15:30"),
            (["12am", "", ""], "06-02T00:00"),
            (["tomorrow at 13:00", "", ""], "06-02T13:00"),
            (["on Friday 9:00", "", ""], "06-05T09:00"),
            (["mon 9:00", "", ""], "06-08T09:00"),
            (["2026-06-03 9:00", "", ""], "06-03T09:00"),
            (["2026-06-03T09:00[Asia/Tokyo]", "", ""], "06-03T02:00"),
            (["", "daily", ""], "06-02T12:00"),
            (["", "Weekly", ""], "06-08T12:00"),
            (["", "hour", ""], "06-01T13:00"),
            (["", "every 2h", ""], "06-01T14:00"),
            (["now", "1h", ""], "06-01T12:00"),
        ];
        for (schedule, expected) in cases {
            let found = times("Europe/Berlin", "2026-06-01 12:00", schedule, 1);
            assert_eq!(found, Ok(format!("{expected}:00+02:00")), "{schedule:?}");
        }
    }

    #[test]
    fn a_bad_schedule_says_what_is_wrong() {
        let cases = [
            (["2020-01-01 09:00", "", ""], "has passed"),
            (["2030-01-01", "", ""], "not a time"),
            (["20", "", ""], "not a time"),
            (["09:00+05:00", "", ""], "not a time"),
            (["today 9:00", "", ""], "has passed"),
            (["", "1M", ""], "not an interval"),
            (["你:好", "", ""], "not a time"),
            (["99999y", "", ""], "not a time"),
            (["", "0s", ""], "at least a second"),
            (["", "-5m", ""], "at least a second"),
            (["", "often", ""], "not an interval"),
            (["", "", "61 * * * *"], "not a cron expression"),
            (["", "", "*/0 * * * *"], "not a cron expression"),
            (["", "", "0 0 31 2 *"], "no time left"),
            (["", "1h", "* * * * *"], "one of"),
            (["", "", ""], "one of"),
        ];
        for (schedule, words) in cases {
            let error = times("UTC", "2026-06-01 12:00", schedule, 1).unwrap_err();
            assert!(error.contains(words), "{schedule:?}: {error}");
        }
        assert!(zone_named("Europe/Berln").unwrap_err().contains("Europe/Berlin"));
    }

    #[test]
    fn fuzz_a_schedule_is_refused_or_its_times_rise_from_now() {
        let samples = [
            "2026-06-03 9:00|1 month|",
            "tomorrow at 3:30 pm|every 2h|",
            "fri 02:30|daily|",
            "|1w 2d 3h|",
            "in 20m||",
            "2027-03-28T02:30+01:00[Europe/Berlin]|1d|",
            "9999-12-30T09:00:00Z|1y|",
            "||*/5 9-17 * jan-jun 1-5",
            "||0 0 L * *",
            "||0 9 * * fri#2",
            "||@daily",
            "the day after tomorrow at half past 7 in the evening||",
            "Wednesday, 3rd of June 2026, 9.30 p.m.||",
            "in an hour and a half||",
            "25/12 noon|year|",
            "|mon-fri at 9am and 5pm|",
            "|every other friday starting next week|",
            "|last friday of every month|",
        ];
        let now = moment("2026-06-01 12:00", 0, &TimeZone::UTC).unwrap();
        let zone = zone_named("Europe/Berlin").unwrap();
        fuzzer::text(&samples, |text| {
            let mut parts = text.split('|').map(|part| (!part.is_empty()).then(|| part.to_owned()));
            let mut next = || parts.next().flatten();
            let timing = Timing { at: next(), every: next(), cron: next(), ..Timing::default() };
            let Ok(times) = timing.times(now, &zone) else { return false };
            let times = Vec::from_iter(times.take(4));
            assert!(times[0] >= now - MINUTE && times.is_sorted_by(|a, b| a < b), "{times:?}");
            assert!(times.iter().all(|at| rfc3339(*at, &zone).contains('T')));
            true
        });
    }
}
