//! The heartbeat, put in the form of one of OpenClaw's cron jobs.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::agents::Agent;
use super::files::{overlay, word};
use super::{Import, database as openclaw, files};

const USUAL_PROMPT: &str = "Go through this checklist, and say only what needs attention.";
const USUAL_INTERVAL: &str = "30m";
const MINUTE: i64 = 60_000;

impl Import<'_> {
    /// `jobs` are OpenClaw's, among which a newer version keeps each heartbeat's checklist.
    pub(super) fn heartbeats(&mut self, agents: &[Agent], jobs: &[Value]) -> Vec<Value> {
        let notes = self.from.list(openclaw::JOB_NOTES, &mut self.report);
        let has_own = |agent: &Agent| agent.table["heartbeat"].is_object();
        let beats = |agent: &&Agent| if agents.iter().any(has_own) { has_own(agent) } else { agent.is_main() };
        let mut heartbeats = Vec::new();
        for agent in agents.iter().filter(beats) {
            let job = jobs.iter().find(|job| job["declarationKey"] == format!("heartbeat:{}", agent.id));
            let note = job.and_then(|job| notes.iter().find(|[id, _]| job["id"] == *id)).map(|[_, note]| note.clone());
            let heartbeat = self.heartbeat(agent, note);
            heartbeats.extend(self.report.attempt(format!("{}'s heartbeat", agent.id), heartbeat).flatten());
        }
        heartbeats
    }

    /// `None` if it is off, or was never given anything to do.
    fn heartbeat(&mut self, agent: &Agent, note: Option<String>) -> Result<Option<Value>> {
        let (from, defaults) = (self.from, &self.from.config["agents"]["defaults"]);
        let settings = overlay(&defaults["heartbeat"], &agent.table["heartbeat"]);
        let in_file = files::text(&agent.workspace.join("HEARTBEAT.md")).context("cannot read HEARTBEAT.md")?;
        let says_something = |line: &str| !line.starts_with(['#', '`', '<']) && line.contains(char::is_alphanumeric);
        let checklist = note.into_iter().chain(in_file).find(|text| text.lines().map(str::trim).any(says_something));
        let (prompt, written) = (from.text(&settings["prompt"]), from.text(&settings["every"]));
        let every = interval(written.as_deref().unwrap_or(USUAL_INTERVAL))?;
        if every <= 0 || (checklist.is_none() && prompt.is_none() && written.is_none()) {
            return Ok(None);
        }
        let hours = &settings["activeHours"];
        let schedule = match within_hours(every, hours) {
            Some(expr) => {
                let own = word(&hours["timezone"]).filter(|zone| zone != "user");
                let zone = own.or(from.text(&defaults["userTimezone"])).filter(|zone| zone != "local");
                json!({ "expr": expr, "tz": zone })
            }
            None => {
                if !hours.is_null() {
                    self.report
                        .leave("the heartbeat's activeHours", "they do not fit its interval; see agent.quiet_hours");
                }
                json!({ "everyMs": every })
            }
        };
        let message = match checklist {
            Some(list) => format!("{}\n\nHEARTBEAT.md:\n{}", prompt.as_deref().unwrap_or(USUAL_PROMPT), list.trim()),
            None => prompt.unwrap_or_else(|| "Say whether anything needs attention.".into()),
        };
        let delivery = match settings["target"].as_str() {
            Some("none") => json!({ "mode": "none" }),
            None | Some("owner") => json!({}),
            channel => {
                json!({ "channel": channel, "to": from.text(&settings["to"]), "accountId": settings["accountId"] })
            }
        };
        Ok(Some(json!({
            "id": format!("heartbeat:{}", agent.id),
            "name": "Heartbeat",
            "agentId": agent.id,
            "schedule": schedule,
            "sessionTarget": if settings["isolatedSession"] == true { "isolated" } else { "main" },
            "payload": { "kind": "heartbeat", "message": message, "model": settings["model"] },
            "delivery": delivery,
        })))
    }
}

/// In milliseconds. A bare number counts minutes.
fn interval(text: &str) -> Result<i64> {
    let span = text.parse::<jiff::Span>().or_else(|_| format!("{text}m").parse());
    let total = span.and_then(|span| span.total(jiff::SpanTotal::from(jiff::Unit::Millisecond).days_are_24_hours()));
    Ok(total.ok().with_context(|| format!("{text:?} is not an interval"))? as i64)
}

/// A cron expression for the whole hours that lie between `start` and `end`.
fn within_hours(every: i64, hours: &Value) -> Option<String> {
    let minutes = |key: &str| {
        let (hour, minute) = hours[key].as_str()?.trim().split_once(':')?;
        Some(i64::from(hour.parse::<u8>().ok()?) * 60 + i64::from(minute.parse::<u8>().ok()?))
    };
    let (start, end) = (minutes("start")?, minutes("end")?);
    let (first, end) = ((start + 59) / 60, (if end < start { end + 24 * 60 } else { end }) / 60);
    let (minute, step) = match (every % MINUTE == 0).then_some(every / MINUTE)? {
        every @ 1..60 if 60 % every == 0 => (format!("*/{every}"), 1),
        every @ 60..=1440 if every % 60 == 0 => ("0".into(), every as usize / 60),
        _ => return None,
    };
    let hours = Vec::from_iter((first..end).step_by(step).map(|hour| (hour % 24).to_string()));
    (!hours.is_empty()).then(|| format!("{minute} {} * * *", hours.join(",")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heartbeat_keeps_to_its_hours() {
        let cron = |every, start, end| within_hours(interval(every).unwrap(), &json!({"start": start, "end": end}));
        assert_eq!(cron("30", "21:30", "24:00").unwrap(), "*/30 22,23 * * *");
        assert_eq!(cron("2h", "22:00", "03:00").unwrap(), "0 22,0,2 * * *");
        assert_eq!(cron("1d", "08:00", "20:00").unwrap(), "0 8 * * *");
        assert_eq!(cron("45m", "08:00", "20:00"), None);
    }
}
