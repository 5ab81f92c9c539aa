//! Noticing that a run is over, and how it went.

use anyhow::Result;
use channels::Purpose;
use durable::SessionId;

use super::records::{JobAction, Plan, ScheduledJob, TaskKind, TaskState};
use super::runs::RunOutcome;
use super::{RunId, TaskTx, last_report, notice, runs, workers};
use crate::{clock, rap};

/// What a model answers when there is nothing to say.
const SILENCES: [&str; 2] = ["NO_REPLY", "HEARTBEAT_OK"];

#[derive(Clone)]
pub struct Ending {
    pub run: RunId,
    pub outcome: RunOutcome,
    /// The answer, the command's output, or why it failed.
    pub words: String,
    pub untrusted: bool,
    /// The model got as far as answering its prompt.
    pub has_worked: bool,
}

impl TaskTx<'_, '_> {
    /// Logs the end of the task's run, if that has come.
    pub(super) fn close_run(&mut self) -> Result<Option<Ending>> {
        let (Some(run), Some(worker)) = (self.task.run, self.task.worker) else { return Ok(None) };
        let status = workers::worker_status(self.tx, worker)?;
        let mut untrusted = self.task.untrusted || status.has_seen_untrusted;
        let (outcome, words) = if self.task.state == TaskState::Cancelled {
            (RunOutcome::Cancelled, String::new())
        } else if status.is_busy {
            return Ok(None);
        } else if status.is_deferred {
            let text = format!("{} waits until midnight, because the daily cap is used up.", self.task.title());
            let key = format!("deferred:{}:{}", self.task.id, clock::day(self.tx.now, self.settings.zone));
            return self.tell(notice(text).once(key)).map(|()| None);
        } else if let Plan::Job(ScheduledJob { action: JobAction::Command(_), .. }) = self.task.plan {
            let result = workers::call_result(self.tx, worker)?;
            untrusted |= result.as_ref().is_some_and(|result| result.untrusted);
            match result {
                Some(result) if result.result_of().is_some_and(|of| of.failed) => (RunOutcome::Failed, result.text),
                Some(result) if result.text != tools::NO_OUTPUT => (RunOutcome::Done, result.text),
                _ => (RunOutcome::Silent, String::new()),
            }
        } else if status.is_unfinished {
            let limit = if self.tokens_left()? == 0 { "tokens" } else { "steps" };
            (RunOutcome::Cut, format!("It reached its limit of {limit}."))
        } else {
            self.last_words(worker)?
        };
        workers::take_deliveries(self.tx, worker, true)?;
        rap::hand_on_overdue(self.tx, worker, self.task.parent)?;
        workers::halt_worker(self.tx, worker, &self.task)?;
        runs::close_run(self.tx, run, outcome, &words)?;
        if !untrusted {
            runs::mark_trusted(self.tx, run)?;
        }
        if outcome == RunOutcome::Done {
            self.note_report(run, &words)?;
        }
        last_report::drop_older_reports(self.tx, self.task.id)?;
        self.task.run = None;
        Ok(Some(Ending { run, outcome, words, untrusted, has_worked: status.has_read_all }))
    }

    pub(super) fn tokens_left(&mut self) -> Result<u64> {
        Ok(workers::find_allowance(self.tx, self.task.payer)?.map_or(0, |allowance| allowance.tokens.max(0) as u64))
    }

    fn last_words(&mut self, worker: SessionId) -> Result<(RunOutcome, String)> {
        let mut said = workers::take_deliveries(self.tx, worker, true)?;
        if let Some(failure) = said.pop_if(|last| last.purpose == Purpose::Failure) {
            return Ok((RunOutcome::Failed, failure.text));
        }
        let answers = said.iter().filter(|it| it.purpose == Purpose::Answer).map(|it| it.text.as_str());
        let answers: Vec<_> = answers.collect();
        // A sub-agent may have been answering several messages, and its parent wants every answer.
        if self.task.kind() == TaskKind::Child {
            return Ok((RunOutcome::Done, answers.join("\n\n")));
        }
        let last = answers.last().copied().unwrap_or_default();
        Ok(worth_saying(last).map_or((RunOutcome::Silent, last.into()), |words| (RunOutcome::Done, words)))
    }
}

/// The answer without a marker of silence at its start, at its end or on a line of its own. `None` if that is all.
fn worth_saying(answer: &str) -> Option<String> {
    let is_marker = |word: &str| SILENCES.contains(&word.trim_matches(|c: char| !c.is_alphanumeric()));
    let mut rest = Vec::from_iter(answer.lines().filter(|line| !is_marker(line))).join("\n");
    // Not every language puts a space after a sentence.
    let is_break = |c: char| c.is_whitespace() || "。！？".contains(c);
    while let Some(word) = rest.trim_end().rsplit(is_break).next().filter(|word| is_marker(word)) {
        rest.truncate(rest.trim_end().len() - word.len());
    }
    let words = match rest.trim_start().split_once(char::is_whitespace) {
        Some((first, others)) if is_marker(first) => others.trim(),
        _ => rest.trim(),
    };
    (!words.is_empty()).then(|| words.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_is_known_in_any_dress_and_never_swallows_a_report() {
        for silence in ["NO_REPLY", " **HEARTBEAT_OK**\n", "`NO_REPLY`.", "NO_REPLY NO_REPLY", ""] {
            assert_eq!(worth_saying(silence), None, "{silence}");
        }
        for whole in ["I would have said NO_REPLY, but the disk is full", "It failed with ERR_NO_REPLY"] {
            assert_eq!(worth_saying(whole).unwrap(), whole);
        }
        for marked in ["Stopped. NO_REPLY", "Stopped.\n\n**HEARTBEAT_OK**\n", "NO_REPLY: Stopped."] {
            assert_eq!(worth_saying(marked).unwrap(), "Stopped.");
        }
        assert_eq!(worth_saying("泵停了。NO_REPLY").unwrap(), "泵停了。");
        assert_eq!(worth_saying("One\nNO_REPLY\nTwo").unwrap(), "One\nTwo");
    }
}
