use crate::clock::readable;
use crate::tasks::{Timing, moment, zone_named};

/// The first three times of a schedule in Berlin, as seen from noon on Tuesday 4 March 2031.
fn times(at: &str, every: &str) -> Result<String, String> {
    let (zone, given) = (zone_named("Europe/Berlin")?, |text: &str| (!text.is_empty()).then(|| text.to_owned()));
    let timing = Timing { at: given(at), every: given(every), ..Timing::default() };
    let times = timing.times(moment("2031-03-04 12:00", 0, &zone)?, &zone)?.take(3);
    Ok(Vec::from_iter(times.map(|at| readable(at, &zone).replace("2031-", ""))).join(", "))
}

#[test]
fn everyday_phrases_for_one_time_are_understood() {
    let cases = [
        ("next friday 9am", "Fri 03-07 09:00"),
        ("Next Tuesday at 6 p.m.", "Tue 03-11 18:00"),
        ("this tuesday 18:00", "Tue 03-04 18:00"),
        ("friday next week, 9.30am", "Fri 03-14 09:30"),
        ("9am on Thurs", "Thu 03-06 09:00"),
        ("tomorrow noon", "Wed 03-05 12:00"),
        ("noon tomorrow", "Wed 03-05 12:00"),
        ("tomorrow", "Wed 03-05 09:00"),
        ("tomorrow at 18", "Wed 03-05 18:00"),
        ("tomorrow morning at seven", "Wed 03-05 07:00"),
        ("the day after tomorrow at half past 7 in the evening", "Thu 03-06 19:30"),
        ("this afternoon", "Tue 03-04 15:00"),
        ("quarter to 8 pm", "Tue 03-04 19:45"),
        ("tonight at 8", "Tue 03-04 20:00"),
        ("8:30 tonight", "Tue 03-04 20:30"),
        ("tonight at 1", "Wed 03-05 01:00"),
        ("midnight", "Wed 03-05 00:00"),
        ("midnight tonight", "Wed 03-05 00:00"),
        ("in 2 hours", "Tue 03-04 14:00"),
        ("in a couple of hours", "Tue 03-04 14:00"),
        ("tomorrow at 08", "Wed 03-05 08:00"),
        ("in half an hour", "Tue 03-04 12:30"),
        ("in an hour and a half", "Tue 03-04 13:30"),
        ("1 hour and ten minutes from now", "Tue 03-04 13:10"),
        ("in 3 days at 9am", "Fri 03-07 09:00"),
        ("a week from friday", "Fri 03-14 09:00"),
        ("next week", "Tue 03-11 09:00"),
        ("march 5 at 3pm", "Wed 03-05 15:00"),
        ("Wednesday, 5th of March 2031, 15:00", "Wed 03-05 15:00"),
        ("jan 2", "Fri 2032-01-02 09:00"),
        ("feb 29 noon", "Sun 2032-02-29 12:00"),
        ("25/12 8am", "Thu 12-25 08:00"),
        ("first of the month", "Tue 04-01 09:00"),
        ("the 20th of next month", "Sun 04-20 09:00"),
        ("end of the month 17:00", "Mon 03-31 17:00"),
        ("first monday of next month", "Mon 04-07 09:00"),
    ];
    for (words, expected) in cases {
        assert_eq!(times(words, "").as_deref(), Ok(expected), "{words}");
    }
}

#[test]
fn everyday_phrases_that_repeat_are_understood_as_at_and_as_every() {
    let cases = [
        ("weekdays at 9am", "Wed 03-05 09:00, Thu 03-06 09:00, Fri 03-07 09:00"),
        ("Fri-Mon 7:15", "Fri 03-07 07:15, Sat 03-08 07:15, Sun 03-09 07:15"),
        ("weekends at 10 am", "Sat 03-08 10:00, Sun 03-09 10:00, Sat 03-15 10:00"),
        ("every monday and thursday 18:30", "Thu 03-06 18:30, Mon 03-10 18:30, Thu 03-13 18:30"),
        ("sundays at 8 in the evening", "Sun 03-09 20:00, Sun 03-16 20:00, Sun 03-23 20:00"),
        ("every morning", "Wed 03-05 09:00, Thu 03-06 09:00, Fri 03-07 09:00"),
        ("daily at 9am and 5pm", "Tue 03-04 17:00, Wed 03-05 09:00, Wed 03-05 17:00"),
        ("every other friday at 4pm", "Fri 03-07 16:00, Fri 03-21 16:00, Fri 04-04 16:00"),
        ("every 3 days at 8:00", "Wed 03-05 08:00, Sat 03-08 08:00, Tue 03-11 08:00"),
        ("every two hours", "Tue 03-04 14:00, Tue 03-04 16:00, Tue 03-04 18:00"),
        ("every day at 7am starting tomorrow", "Wed 03-05 07:00, Thu 03-06 07:00, Fri 03-07 07:00"),
        ("first of every month", "Tue 04-01 09:00, Thu 05-01 09:00, Sun 06-01 09:00"),
        ("monthly on the 15th at noon", "Sat 03-15 12:00, Tue 04-15 12:00, Thu 05-15 12:00"),
        ("last day of each month", "Mon 03-31 09:00, Wed 04-30 09:00, Sat 05-31 09:00"),
        ("every second tuesday of the month", "Tue 03-11 09:00, Tue 04-08 09:00, Tue 05-13 09:00"),
        ("last friday of every month 17:00", "Fri 03-28 17:00, Fri 04-25 17:00, Fri 05-30 17:00"),
        ("every year on may 2", "Fri 05-02 09:00, Sun 2032-05-02 09:00, Mon 2033-05-02 09:00"),
    ];
    for (words, expected) in cases {
        assert_eq!(times(words, "").as_deref(), Ok(expected), "at {words}");
        assert_eq!(times("", words).as_deref(), Ok(expected), "every {words}");
    }
    assert_eq!(times("", "first of the month"), times("first of every month", ""));
    assert_eq!(times("9am", "weekday"), times("weekdays at 9am", ""));
    assert_eq!(times("last day of the month", "month"), times("last day of each month", ""));
    assert_eq!(times("weekdays at 9am", "1d"), times("weekdays at 9am", ""));
}

#[test]
fn a_phrase_that_could_mean_several_times_says_what_to_settle() {
    let cases = [
        ("tomorrow at 8", "could be 8am or 8pm"),
        ("weekdays at 9", "could be 9am or 9pm"),
        ("friday at midnight", "start or the end of that day"),
        ("3/5 at 9am", "day or the month first"),
        ("monday and thursday 18:30", "several times"),
        ("this weekend", "several times"),
        ("every second friday", "every other friday"),
        ("friday march 5 at 3pm", "2031-03-05 is a Wednesday"),
        ("february 30", "calendar does not have"),
        ("in april", "no day of that month"),
        ("in 2 hours at 9am", "both a wait and"),
        ("daily at 9:00 and 17:30", "a job for each time"),
        ("every 30 minutes on weekdays", "cron expression"),
        ("every 1st and 15th", "a job for each"),
        ("this morning", "has passed"),
        ("march 1 2031", "has passed"),
        ("9am PST", "not a time"),
        ("every day except sunday", "not a time"),
        ("13pm", "not a time"),
        ("on the", "not a time"),
    ];
    for (words, advice) in cases {
        let error = times(words, "").expect_err(words);
        assert!(error.contains(advice), "{words}: {error}");
    }
}
