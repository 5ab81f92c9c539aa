//! A year of a hundred jobs on a test clock, with kills and downtime.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::ensure;
use durable::{Epoch, Sent, Tx};
use jiff::civil::{Date, Weekday, date};
use jiff::tz::{AmbiguousOffset, TimeZone};

use super::tasks::{add_job, fire};
use super::*;
use crate::clock::{DAY, HOUR, MINUTE};
use crate::tasks;
use crate::tasks::{DeliveryState, JobAction, RunOutcome, Timing};

const ZONES: [&str; 12] = [
    "UTC",
    "Europe/Berlin",
    "Europe/London",
    "America/New_York",
    "America/Los_Angeles",
    "America/St_Johns",
    "America/Santiago",
    "Africa/Cairo",
    "Asia/Kathmandu",
    "Asia/Shanghai",
    "Australia/Lord_Howe",
    "Pacific/Chatham",
];
/// 2027-01-01T00:00:30Z
const START: Millis = 1_798_761_630_000;
const END: Millis = START + 365 * DAY;

/// Its timing, and its due times as worked out without the scheduler's code. Most are in the hours that change.
fn job(number: usize, random: &mut fastrand::Rng) -> (Timing, Vec<Millis>) {
    let name = ZONES[number % ZONES.len()];
    let (zone, timing) = (TimeZone::get(name).unwrap(), Timing { zone: Some(name.into()), ..Timing::default() });
    let (hour, minute) = (random.i8(0..4), random.i8(0..60));
    let (days, is_due): (_, fn(Date) -> bool) = match number {
        ..12 => ("* * *", |_| true),
        12..60 => ("* * 0", |day| day.weekday() == Weekday::Sunday),
        60..85 => ("31 * *", |day| day.day() == 31),
        _ => {
            let hours = random.i64(100..400);
            let times = (1..).map(|step| START + step * hours * HOUR).take_while(|at| *at <= END);
            return (Timing { every: Some(format!("{hours}h")), ..timing }, times.collect());
        }
    };
    let instant = |day: Date| {
        let local = zone.to_ambiguous_timestamp(day.at(hour, minute, 0, 0));
        let earlier = local.earlier().unwrap();
        let is_skipped = matches!(local.offset(), AmbiguousOffset::Gap { .. });
        if is_skipped { zone.following(earlier).next().unwrap().timestamp() } else { earlier }.as_millisecond()
    };
    let calendar = std::iter::successors(Some(date(2026, 12, 30)), |day| day.tomorrow().ok()).take(370);
    let times = calendar.filter(|day| is_due(*day)).map(instant).filter(|at| (START..=END).contains(at));
    (Timing { cron: Some(format!("{minute} {hour} {days}")), ..timing }, times.collect())
}

/// Runs without a break until `until`, and returns the texts that were sent.
fn live(tx: &mut Tx, epoch: Epoch, from: Millis, until: Millis) -> Result<Vec<String>> {
    let (mut next, mut texts) = (Some(from), Vec::new());
    while let Some(now) = next.filter(|at| *at <= until) {
        tx.now = now;
        next = fire(tx, None)?;
        while let claimed @ [_, ..] = &rows(tx.claim_deliveries("bot", epoch, capacity())?)[..] {
            for sending in claimed {
                tx.settle_delivery(sending.id, sending.session.id, epoch, &Sent::Whole { gap: 0 })?;
                texts.push(sending.delivery.text.clone());
            }
        }
    }
    Ok(texts)
}

#[tokio::test]
async fn every_due_run_happens_once_or_is_logged_as_missed() {
    let (mut store, mut random) = (Fixture::new(None).await, fastrand::Rng::with_seed(8));
    let jobs = Arc::new(Vec::from_iter((0..100).map(|number| job(number, &mut random))));
    let added = jobs.clone();
    let ids: Vec<_> = store
        .run(move |tx| {
            tx.now = START;
            let add = |(number, (timing, _)): (usize, &(Timing, _))| {
                add_job(tx, &number.to_string(), JobAction::Text(number.to_string()), timing.clone(), number % 3 == 0)
            };
            added.iter().enumerate().map(add).collect()
        })
        .await;

    let (mut now, mut sent, mut logs, mut outages) = (START, vec![0; 100], vec![BTreeMap::new(); 100], Vec::new());
    while now <= END {
        let (epoch, until) = (store.epoch, END.min(now + random.i64(0..25 * DAY)));
        for text in store.run(move |tx| live(tx, epoch, now, until)).await {
            sent[text.lines().next().unwrap().parse::<usize>().unwrap()] += 1;
        }
        for (log, &id) in logs.iter_mut().zip(&ids) {
            log.extend(store.run(move |tx| tasks::list_runs(tx, id, 30)).await.into_iter().map(|run| (run.id, run)));
        }
        if until == END {
            break;
        }
        // It dies while it fires the next jobs, before their commit.
        let killed = store.store.transact(move |tx| {
            live(tx, epoch, until, until + DAY)?;
            ensure!(false, "killed");
            Ok(())
        });
        assert_eq!(killed.await.unwrap_err().to_string(), "killed");
        store = store.crash().await;
        now = END.min(until + random.choice([0, MINUTE, 3 * HOUR, 3 * DAY, 16 * DAY]).unwrap());
        outages.push(until..=now);
    }

    let mut missed = 0;
    for (number, ((_, expected), log)) in jobs.iter().zip(&logs).enumerate() {
        let mut due = expected.as_slice();
        for run in log.values() {
            let times = due.split_off(..run.times).unwrap();
            assert_eq!(times[0], run.due_at, "job {number}: {run:?}");
            let was_down = |at: &Millis| outages.iter().any(|outage| outage.contains(at));
            match run.outcome {
                RunOutcome::Missed => assert!(times.iter().all(was_down), "job {number}: {run:?}"),
                RunOutcome::Done => {
                    let may_be_late =
                        was_down(&run.due_at) && (number % 3 != 0 || run.started_at - run.due_at <= 5 * MINUTE);
                    assert!(run.started_at == run.due_at || may_be_late, "job {number}: {run:?}");
                    assert_eq!(run.arrival, Some(DeliveryState::Sent));
                }
                other => panic!("job {number}: {other:?}"),
            }
        }
        assert!(due.is_empty(), "job {number} has no entry for {due:?}");
        let done = log.values().filter(|run| run.outcome == RunOutcome::Done).count();
        assert_eq!(sent[number], done, "job {number}");
        missed += expected.len() - done;
    }
    assert!(missed > 100 && outages.len() > 15, "the year was too easy: {missed} missed in {outages:?}");
}
