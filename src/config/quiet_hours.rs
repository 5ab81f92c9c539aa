//! The hours in which what tasks say waits, unless it is urgent.

use jiff::civil::Time;
use jiff::tz::TimeZone;
use serde::Deserialize;

use crate::clock;
use crate::clock::Millis;

/// Written `22:00-07:00`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct QuietHours {
    from: Time,
    until: Time,
}

impl TryFrom<String> for QuietHours {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let time = |text: &str| Time::strptime("%H:%M", text.trim().replace("24:00", "00:00")).ok();
        let hours = text.split_once(['-', '–']).and_then(|(from, until)| time(from).zip(time(until)));
        let (from, until) =
            hours.filter(|(from, until)| from != until).ok_or("expected two times, as in \"22:00-07:00\"")?;
        Ok(Self { from, until })
    }
}

impl QuietHours {
    /// When they end, if `now` lies within them.
    pub fn end_after(self, now: Millis, zone: &TimeZone) -> Option<Millis> {
        let local = clock::zoned(now, zone);
        let (has_begun, has_ended) = (local.time() >= self.from, local.time() >= self.until);
        let is_quiet = if self.from < self.until { has_begun && !has_ended } else { has_begun || !has_ended };
        let day = if has_ended { local.date().tomorrow().ok()? } else { local.date() };
        let end = zone.to_timestamp(day.to_datetime(self.until)).ok()?.as_millisecond();
        (is_quiet && end > now).then_some(end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tasks::{moment, rfc3339};

    #[test]
    fn quiet_hours_end_at_a_local_time_and_may_span_midnight() {
        let zone = TimeZone::get("Europe/Berlin").unwrap();
        let end = |hours: &str, now| {
            let hours = QuietHours::try_from(hours.to_owned()).unwrap();
            hours.end_after(moment(now, 0, &zone).unwrap(), &zone).map(|end| rfc3339(end, &zone))
        };
        assert_eq!(end("22:00-07:00", "2026-10-24 22:00").unwrap(), "2026-10-25T07:00:00+01:00");
        assert_eq!(end(" 22:00 – 7:00", "2026-10-24 06:59").unwrap(), "2026-10-24T07:00:00+02:00");
        assert_eq!(end("13:00-24:00", "2026-10-24 14:00").unwrap(), "2026-10-25T00:00:00+02:00");
        assert_eq!(end("22:00-07:00", "2026-10-24 07:00"), None);
        assert_eq!(end("13:00-15:00", "2026-10-24 15:30"), None);
        assert!(QuietHours::try_from("at night".to_owned()).is_err());
    }

    #[test]
    fn fuzz_quiet_hours_end_within_a_day_and_are_then_over() {
        let zone = TimeZone::get("Europe/Berlin").unwrap();
        fuzzer::text(&["22:00-07:00", " 1:30 – 24:00"], |text| {
            let Ok(hours) = QuietHours::try_from(text.to_owned()) else { return false };
            for now in (0..24).map(|hour| hour * clock::HOUR) {
                let Some(end) = hours.end_after(now, &zone) else { continue };
                assert!((1..clock::DAY).contains(&(end - now)) && hours.end_after(end, &zone).is_none());
            }
            true
        });
    }
}
