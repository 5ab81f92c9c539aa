//! Tasks in a store that has come back from a backup. What was running or due since then may have been done.

use anyhow::Result;
use durable::Tx;
use jiff::tz::TimeZone;

use super::records::{Plan, Task, TaskState, When};
use super::runs::RunOutcome;
use super::when::Calendar;
use super::{notice, records, runs, workers};
use crate::clock::Millis;
use crate::conversations;

const NEWS: &str = "steadyclaw was restored from a backup or repaired. Your notes may be older than your work: find \
    out what has been done before you do anything again.";
const PAUSED: &str = "I have been restored from a backup or repaired, and have paused tasks of this chat that may \
    have been done since. `/tasks` lists them, and `/tasks resume ID` lets one go on.";

/// Ends every run, pauses the missions and moves the jobs on. Returns the titles of what it has paused.
pub fn settle_restored(tx: &mut Tx, zone: &TimeZone) -> Result<Vec<String>> {
    let mut paused = Vec::new();
    for id in records::open_tasks(tx)? {
        // A sub-agent may have ended with its parent's run.
        let Some(mut task) = records::lock_task(tx, id)?.filter(|task| !task.state.has_ended()) else { continue };
        let run = task.run.take();
        if let Some((run, worker)) = run.zip(task.worker) {
            runs::close_run(tx, run, RunOutcome::Cancelled, "A restore or a repair of the store cut it short.")?;
            workers::halt_worker(tx, worker, &task)?;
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
        records::change_task(tx, &task)?;
    }
    Ok(paused)
}

/// At a start. The daemon that was backed up may have run on after the restore, until now.
pub fn resume_restored(tx: &mut Tx, zone: &TimeZone, guest: bool) -> Result<()> {
    let Some(restore) = conversations::last_restore(tx)?.filter(|restore| restore.resumed_at.is_none()) else {
        return Ok(());
    };
    for id in records::open_tasks(tx)? {
        if let Some(mut task) = records::lock_task(tx, id)? {
            move_on(tx, &mut task, zone, restore.at)?;
            records::change_task(tx, &task)?;
        }
    }
    if guest { Ok(()) } else { conversations::mark_restore_resumed(tx) }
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
