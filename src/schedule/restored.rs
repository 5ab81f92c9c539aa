//! Tasks in a store that has come back from a backup. What was running or due since then may have been done.

use anyhow::Result;
use jiff::tz::TimeZone;

use super::notice;
use super::when::Calendar;
use crate::clock::Millis;
use crate::store::{Plan, RunOutcome, Task, TaskState, Tx, When};

const NEWS: &str = "steadyclaw was restored from a backup or repaired. Your notes may be older than your work: find \
    out what has been done before you do anything again.";
const PAUSED: &str = "I have been restored from a backup or repaired, and have paused tasks of this chat that may \
    have been done since. `/tasks` lists them, and `/tasks resume ID` lets one go on.";

/// Ends every run, pauses the missions and moves the jobs on. Returns the titles of what it has paused.
pub fn settle_restored(tx: &mut Tx, zone: &TimeZone) -> Result<Vec<String>> {
    let mut paused = Vec::new();
    for id in tx.open_tasks()? {
        // A sub-agent may have ended with its parent's run.
        let Some(mut task) = tx.lock_task(id)?.filter(|task| !task.state.has_ended()) else { continue };
        let run = task.run.take();
        if let Some((run, worker)) = run.zip(task.worker) {
            tx.close_run(run, RunOutcome::Cancelled, "A restore or a repair of the store cut it short.")?;
            tx.halt_worker(worker, &task)?;
        }
        match &mut task.plan {
            Plan::Child(_) => task.state = TaskState::Cancelled,
            Plan::Mission(mission) => {
                mission.wraps_up = false;
                task.news.push(NEWS.into());
                paused.extend(pause(tx, &mut task)?);
            }
            Plan::Job(job) => {
                (job.is_asked_for, job.unconfirmed) = (false, None);
                task.next_at = task.next_at.or(run.map(|_| tx.now));
                // Its webhooks' events wait with it.
                let has_events = !task.news.is_empty();
                paused.extend(if has_events {
                    pause(tx, &mut task)?
                } else {
                    move_on(tx, &mut task, zone, Millis::MIN)?
                });
            }
        }
        tx.change_task(&task)?;
    }
    Ok(paused)
}

/// At a start. The daemon that was backed up may have run on after the restore, until now.
pub fn resume_restored(tx: &mut Tx, zone: &TimeZone, guest: bool) -> Result<()> {
    let Some(restore) = tx.last_restore()?.filter(|restore| restore.resumed_at.is_none()) else { return Ok(()) };
    for id in tx.open_tasks()? {
        if let Some(mut task) = tx.lock_task(id)? {
            move_on(tx, &mut task, zone, restore.at)?;
            tx.change_task(&task)?;
        }
    }
    if guest { Ok(()) } else { tx.resume_after_restore() }
}

/// Passes over a job's times from `after` until now. One that has no other time is paused.
fn move_on(tx: &mut Tx, task: &mut Task, zone: &TimeZone, after: Millis) -> Result<Option<String>> {
    let is_overdue = task.state == TaskState::Active && task.next_at.is_some_and(|at| after < at && at <= tx.now);
    match &task.plan {
        Plan::Job(job) if is_overdue => match (&job.when, Calendar::of(job, zone)) {
            (When::At(_), _) | (_, Err(_)) => return pause(tx, task),
            (_, Ok(calendar)) => task.next_at = calendar.after(tx.now),
        },
        _ => {}
    }
    Ok(None)
}

fn pause(tx: &mut Tx, task: &mut Task) -> Result<Option<String>> {
    if task.state != TaskState::Active {
        return Ok(None);
    }
    task.state = TaskState::Paused;
    tx.deliver(task.home, &notice(PAUSED.into()).once(format!("restored:{}", tx.now)))?;
    Ok(Some(task.title()))
}
