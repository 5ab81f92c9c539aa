//! Tasks, driven by the real scheduler.

use durable::{Advance, Delivery, Fence, MAX_NOTES, Sender, Sent, Tx};
use jiff::tz::TimeZone;

use super::*;
use crate::clock::{DAY, HOUR, MINUTE};
use crate::config::{Limits, QuietHours};
use crate::tasks::{JobAction, KEPT_RUNS, NewJob, Origin, Settings, TaskId, TaskState, TaskTimer, Timing};
use crate::{access, housekeeping, tasks};

/// Fires all that is due, and returns when the next timer is.
pub(super) fn fire(tx: &mut Tx, quiet_hours: Option<QuietHours>) -> Result<Option<Millis>> {
    let (zone, limits) = (&TimeZone::UTC, &Limits::default());
    let settings = Settings { zone, quiet_hours, limits, mask: &|text| text, input_bytes: &|_| 8000 };
    loop {
        let next = tx.fire_timers(|tx, key| match serde_json::from_str(key) {
            Ok(TaskTimer::Task(id)) => tasks::advance_task(tx, &settings, id).map(|()| true),
            Err(_) => Ok(false),
        })?;
        if next.is_none_or(|at| at > tx.now) {
            return Ok(next);
        }
    }
}

pub(super) fn add_job(
    tx: &mut Tx,
    chat: &str,
    action: JobAction,
    timing: Timing,
    skips_missed: bool,
) -> Result<TaskId> {
    let job = NewJob { name: None, action, timing, rights: Vec::new(), skips_missed, urgent: false };
    let session = open(tx, chat)?;
    let origin = Origin { sender: &Sender::owner(), session: &tx.session(session)?, untrusted: false };
    Ok(job.create(tx, &origin, None, &TimeZone::UTC)?.map_err(anyhow::Error::msg)?.id)
}

impl Fixture {
    async fn hourly(&self, chat: &'static str, action: JobAction) -> TaskId {
        let timing = Timing { every: Some("1h".into()), ..Timing::default() };
        self.run(move |tx| add_job(tx, chat, action.clone(), timing.clone(), false)).await
    }

    async fn fire_in(&self, later: Millis) {
        self.run_in(later, |tx| fire(tx, None)).await;
    }

    /// Ends each delivery that is due in this way, and returns their texts in order.
    async fn send_in(&self, later: Millis, sent: Sent) -> Vec<String> {
        let epoch = self.epoch;
        self.run_in(later, move |tx| {
            let mut texts = Vec::new();
            while let claimed @ [_, ..] = &rows(tx.claim_deliveries("bot", epoch, capacity())?)[..] {
                for sending in claimed {
                    tx.settle_delivery(sending.id, sending.session.id, epoch, &sent)?;
                    texts.push(sending.delivery.text.clone());
                }
            }
            Ok(texts)
        })
        .await
    }

    /// Oldest first.
    async fn log(&self, task: TaskId) -> Vec<String> {
        let runs = self.run(move |tx| tasks::list_runs(tx, task, KEPT_RUNS + 1)).await;
        runs.iter().rev().map(|run| format!("{:?} {} {:?}", run.outcome, run.times, run.arrival)).collect()
    }
}

const WHOLE: Sent = Sent::Whole { gap: 0 };

fn text(text: &str) -> JobAction {
    JobAction::Text(text.into())
}

#[tokio::test]
async fn an_answer_overtakes_what_jobs_have_queued() {
    let store = fresh_store().await;
    for (chat, words) in [("other", "elsewhere"), ("chat", "first"), ("chat", "second")] {
        store.hourly(chat, text(words)).await;
    }
    store.fire_in(HOUR + MINUTE).await;
    store
        .run_in(HOUR + MINUTE, |tx| {
            open(tx, "chat").and_then(|chat| tx.deliver(chat, &Delivery::new(Purpose::Answer, "answer")))
        })
        .await;
    assert_eq!(store.send_in(2 * HOUR, WHOLE).await, ["first", "elsewhere", "answer", "second"]);
}

#[tokio::test]
async fn quiet_hours_hold_a_message_until_they_end() {
    let store = fresh_store().await;
    let job = store.hourly("chat", text("news")).await;
    let time = |later| clock::zoned(clock::now() + later, &TimeZone::UTC).strftime("%R").to_string();
    let hours = QuietHours::try_from(format!("{}-{}", time(0), time(HOUR + 30 * MINUTE))).ok();
    store.run_in(HOUR + MINUTE, move |tx| fire(tx, hours)).await;
    assert!(store.send_in(HOUR + MINUTE, WHOLE).await.is_empty());
    assert_eq!(store.log(job).await, ["Done 1 Some(Held)"]);
    store.fire_in(HOUR + 31 * MINUTE).await;
    assert_eq!(store.send_in(HOUR + 31 * MINUTE, WHOLE).await, ["news"]);
    assert_eq!(store.log(job).await, ["Done 1 Some(Sent)"]);
}

#[tokio::test]
async fn a_job_neither_overlaps_itself_nor_fills_the_outbox() {
    let store = fresh_store().await;
    let slow = store.hourly("chat", JobAction::Prompt { text: "think".into(), sees_chat: false }).await;
    let unheard = store.hourly("chat", text("hello")).await;
    for hour in 1..=13 {
        store.fire_in(hour * HOUR + MINUTE).await;
    }
    assert_eq!(store.log(slow).await, ["Running 1 None", "Skipped 12 None"]);
    assert_eq!(store.log(unheard).await[9..], ["Done 1 Some(Waiting)", "Skipped 3 None"]);
}

#[tokio::test]
async fn a_job_whose_messages_never_arrive_is_paused() {
    let store = fresh_store().await;
    let job = store.hourly("chat", text("hello")).await;
    for hour in 1..=8 {
        store.fire_in(hour * HOUR + MINUTE).await;
        store.send_in(hour * HOUR + MINUTE, Sent::Never { cause: "blocked".into() }).await;
    }
    assert_eq!(store.log(job).await[..5], ["Done 1 Some(Undelivered)"; 5]);
    assert_eq!(store.run(move |tx| tasks::lock_task(tx, job)).await.unwrap().state, TaskState::Stuck);
}

#[tokio::test]
async fn a_chat_that_changes_hands_hears_nothing_of_its_former_jobs() {
    let store = fresh_store().await;
    let job = store.hourly("chat", JobAction::Command("true".into())).await;
    store.run(|tx| housekeeping::reset_timers(tx).and_then(|()| access::withdraw_former_owners(tx, "bot", &[]))).await;
    store.fire_in(HOUR + MINUTE).await;
    assert!(store.log(job).await.is_empty() && store.queue().await.is_empty());
    store.fire_in(32 * DAY).await;
    let mut kept = store.run(move |tx| tasks::lock_task(tx, job)).await.unwrap();
    assert_eq!(kept.state, TaskState::Paused);

    kept.state = TaskState::Cancelled;
    store.run(move |tx| tasks::change_task(tx, &kept)).await;
    store.fire_in(0).await;
    store.fire_in(64 * DAY).await;
    store.fire_in(65 * DAY).await;
    assert!(store.run(move |tx| tasks::lock_task(tx, job)).await.is_none());
}

#[tokio::test]
async fn the_log_and_the_notes_for_a_chat_are_bounded() {
    let store = fresh_store().await;
    let job = store.hourly("chat", text("often")).await;
    for hour in 1..=KEPT_RUNS as i64 + 2 {
        store.fire_in(hour * HOUR + MINUTE).await;
        store.send_in(hour * HOUR + MINUTE, WHOLE).await;
    }
    assert_eq!(store.log(job).await.len(), KEPT_RUNS);
    for _ in 0..2 * MAX_NOTES {
        store.hourly("chat", text("many")).await;
    }
    store.fire_in(HOUR + MINUTE).await;
    store.say("chat", "hello").await;
    assert_eq!(store.steps().await[0].inputs.len(), MAX_NOTES + 1);
}

#[tokio::test]
async fn quiet_hours_hold_only_so_many_messages() {
    let store = fresh_store().await;
    let timing = Timing { every: Some("1m".into()), ..Timing::default() };
    let job = store.run(move |tx| add_job(tx, "chat", text("news"), timing.clone(), false)).await;
    let time = |later| clock::zoned(clock::now() + later, &TimeZone::UTC).strftime("%R").to_string();
    let hours = QuietHours::try_from(format!("{}-{}", time(0), time(3 * HOUR))).ok();
    let night = move |tx: &mut Tx| {
        (0..55).try_for_each(|_| {
            tx.now += MINUTE;
            fire(tx, hours).map(drop)
        })
    };
    store.run(night).await;
    assert_eq!(store.log(job).await[49..], ["Done 1 Some(Held)", "Skipped 5 None"]);
}

#[tokio::test]
async fn of_unwatched_failures_the_chat_hears_the_first_and_the_pause() {
    let store = fresh_store().await;
    store.hourly("chat", JobAction::Prompt { text: "think".into(), sees_chat: false }).await;
    let epoch = store.epoch;
    let fail = move |tx: &mut Tx| {
        fire(tx, None)?;
        let ClaimedStep { session, inputs, .. } = &rows(tx.claim_steps(epoch, capacity(), &Bare)?)[0];
        let (consumed, deliveries) = (vec![inputs[0].id], vec![Delivery::new(Purpose::Failure, "no model")]);
        let advance = Advance { consumed, deliveries, ..Advance::default() };
        tx.commit_step(Fence { session: session.id, version: session.version, epoch }, |tx| {
            tx.advance(session.id, &advance)
        })?;
        fire(tx, None)
    };
    for hour in 1..=5 {
        store.run_in(hour * HOUR + MINUTE, fail).await;
    }
    let told = store.send_in(6 * HOUR, WHOLE).await;
    assert!(matches!(&told[..], [first, last] if first.contains("no model") && last.contains("paused")), "{told:?}");
}

#[tokio::test]
async fn the_owner_hears_in_plain_words_that_a_jobs_chat_was_deleted() {
    let store = fresh_store().await;
    store.hourly("gone", text("hello")).await;
    store.run(|tx| tx.execute("UPDATE sessions SET account = '@deleted', scope = '', peer = NULL", &[])).await;
    store.run(|tx| open(tx, "chat")).await;
    store.fire_in(HOUR + MINUTE).await;
    assert_eq!(store.send_in(2 * HOUR, WHOLE).await, ["I have stopped job 1, because its chat has been deleted."]);
}
