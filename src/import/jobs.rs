//! Cron jobs, which arrive paused.
//!
//! A job is made in the chat that it writes to, so it has that chat's memory and files, and nobody else's.

use std::collections::HashSet;

use anyhow::{Context, Error, Result, bail, ensure};
use channels::Address;
use durable::{OWNER, Sender, SessionKey, Tx};
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use serde_json::Value;
use tools::Role;

use super::accounts::Directory;
use super::agents::Agent;
use super::files::{first, items, word};
use super::route::{Audience, Route, is_chat};
use super::{Import, database as openclaw, marks};
use crate::chat_name::{ChatName, TERMINAL, kind_of_account};
use crate::tasks::{JobAction, NewJob, Origin, TaskState, Timing};
use crate::{clock, conversations, tasks};

/// How the jobs are marked by which OpenClaw looks after itself.
const HOUSEKEEPING: [&str; 3] = ["heartbeat:", "memory-core:", "skill-collection-review:"];
const IN_SILENCE: &str = "\n\nUnless something has failed, answer NO_REPLY and nothing else.";
const RESUME: &str = "The jobs are paused. See `steadyclaw cron list`, and start each with `steadyclaw cron resume ID`. \
    One that lacks a right, such as the network, asks for it after its first run.";

struct Chat {
    account: String,
    at: Address,
    /// The other side, if it is private.
    peer: Option<String>,
    scope: String,
    sender: Sender,
}

impl Import<'_> {
    pub(super) async fn carry_jobs(&mut self, agents: &[Agent], directory: &Directory) -> Result<()> {
        let mut jobs = self.read_jobs();
        jobs.extend(self.heartbeats(agents, &jobs));
        let is_housekeeping = |job: &Value| {
            let [key, description] = ["declarationKey", "description"].map(|it| job[it].as_str().unwrap_or_default());
            HOUSEKEEPING.iter().any(|mark| key.starts_with(mark)) || description.starts_with("[managed-by=")
        };
        let (mut seen, carried) = (HashSet::new(), self.report.carried.len());
        for job in jobs.iter().filter(|job| !is_housekeeping(job)) {
            let id = word(first([&job["id"], &job["jobId"]]));
            let entry = format!("job:{}", id.unwrap_or_else(|| format!("{}{}", job["name"], job["schedule"])));
            if self.ledger.contains_key(&entry) || !seen.insert(entry.clone()) {
                continue;
            }
            let what = format!("job {}", word(&job["name"]).unwrap_or_else(|| "with no name".into()));
            let made = self.carry_job(job, entry, agents, directory).await;
            if let Some(words) = self.report.attempt(&what, made) {
                self.report.carry(&what, words);
                if !job["payload"]["model"].is_null() {
                    self.report.leave(format!("{what}'s own model"), "it uses its agent's");
                }
            }
        }
        self.report.next.extend((self.report.carried.len() > carried).then(|| RESUME.into()));
        Ok(())
    }

    fn read_jobs(&mut self) -> Vec<Value> {
        let (from, report) = (self.from, &mut self.report);
        let mut jobs = Vec::new();
        for [id, json] in from.list(openclaw::JOBS, report) {
            jobs.extend(report.attempt(format!("job {id}"), serde_json::from_str(&json).context("it is damaged")));
        }
        let file = from.path(&from.config["cron"]["store"]).unwrap_or_else(|| from.root.join("cron/jobs.json"));
        let file = from.json(&file, report);
        jobs.extend_from_slice(items(first([&file["jobs"], &file])));
        jobs
    }

    /// Returns a few words on it.
    async fn carry_job(
        &self,
        theirs: &Value,
        entry: String,
        agents: &[Agent],
        directory: &Directory,
    ) -> Result<String> {
        let id = word(&theirs["agentId"]).map(|id| id.to_lowercase());
        let agent = agents.iter().find(|agent| id.as_ref().is_none_or(|id| agent.id == *id));
        let agent = agent.context("its agent is not here")?.name.clone();
        let (zone, job) = (self.host_zone(), self.translate(theirs)?);
        job.timing.resolve(clock::now(), &zone).map_err(Error::msg)?;
        let chat = self.chat_for(theirs, directory).await?;
        let is_command = matches!(job.action, JobAction::Command(_));
        ensure!(!is_command || chat.sender.role == Role::Owner, "a command cannot run in a member's chat");
        let remark = if theirs["enabled"] == false { "; it was off in OpenClaw" } else { "" };
        let rights = if chat.sender.role == Role::Owner { "" } else { ", with a member's rights" };
        let thread = if chat.at.thread.is_empty() { String::new() } else { format!("/{}", chat.at.thread) };
        let when = Timing { at: job.timing.at.clone().filter(|_| job.timing.every.is_none()), ..job.timing.clone() };
        let words = format!("{when}, to {}:{}{thread}{rights}{remark}", chat.account, chat.at.chat);
        let Some(admin) = self.writer() else { return Ok(words) };
        let create = move |tx: &mut Tx| {
            let key = SessionKey {
                kind: kind_of_account(&chat.account),
                agent: &agent,
                account: &chat.account,
                at: &chat.at,
            };
            let session = crate::access::enter_session(tx, &key, chat.peer.as_deref(), &chat.scope)?;
            let origin = Origin { sender: &chat.sender, session: &tx.session(session)?, untrusted: false };
            let mut task = job.create(tx, &origin, None, &zone)?.map_err(Error::msg)?;
            task.state = TaskState::Paused;
            tasks::rest_task(tx, &task)?;
            marks::note_import(tx, &entry, task.id.0).map(|()| task.id)
        };
        Ok(format!("paused as {}: {words}", admin.transact(create).await?))
    }

    /// What OpenClaw goes by where a cron expression names no zone.
    pub(super) fn host_zone(&self) -> TimeZone {
        self.from.text(&"${TZ}".into()).and_then(|name| TimeZone::get(&name).ok()).unwrap_or_else(TimeZone::system)
    }

    fn translate(&self, job: &Value) -> Result<NewJob> {
        let (payload, delivery) = (&job["payload"], &job["delivery"]);
        ensure!(job["trigger"].is_null(), "a script decides when it runs; a --command job can do that check");
        ensure!(delivery["mode"] != "webhook", "it reports to a webhook, and jobs here write to chats");
        let action = match word(first([&payload["message"], &payload["text"]])) {
            Some(text) => {
                let is_silent = delivery["mode"] == "none" || payload["deliver"] == false;
                let in_chat = matches!(job["sessionTarget"].as_str(), Some("main" | "current"));
                let is_silent = is_silent && payload["kind"] != "systemEvent";
                JobAction::Prompt { text: text + if is_silent { IN_SILENCE } else { "" }, sees_chat: in_chat }
            }
            None if payload["kind"] == "command" => JobAction::Command(command(payload)?),
            None => bail!("it is neither a prompt nor a command"),
        };
        let (name, timing) = (word(&job["name"]), timing(&job["schedule"], &self.host_zone())?);
        let skips_missed = payload["kind"] == "heartbeat";
        NewJob { name, action, timing, rights: Vec::new(), skips_missed, urgent: false }.checked().map_err(Error::msg)
    }

    async fn chat_for(&self, job: &Value, directory: &Directory) -> Result<Chat> {
        let delivery = first([&job["delivery"], &job["payload"]]);
        let [channel, account, to, thread] =
            ["channel", "accountId", "to", "threadId"].map(|key| word(&delivery[key]).unwrap_or_default());
        let channel = if channel == "last" { "" } else { &channel };
        if !to.is_empty() && delivery["mode"] != "none" {
            let route = Route::parse(channel, &account, &to);
            let thread = if thread.is_empty() { route.thread.clone() } else { thread };
            return self.chat_at(Route { thread, ..route }, directory).await;
        }
        let session = job["sessionTarget"].as_str().and_then(|target| target.strip_prefix("session:"));
        let session = session.or(job["sessionKey"].as_str()).unwrap_or_default();
        if let Audience::One(route) = Audience::of(session, channel, &account) {
            return self.chat_at(route, directory).await;
        }
        self.owners_chat(channel, directory).await
    }

    /// On `channel` if that can be.
    async fn owners_chat(&self, channel: &str, directory: &Directory) -> Result<Chat> {
        let mut accounts = Vec::from_iter(directory.accounts.iter().filter(|account| account.name.is_some()));
        // A job is carried once, so it must not settle for another chat than its own.
        let mut awaited = directory.accounts.iter().filter(|account| account.is_awaited());
        let must_wait = if accounts.is_empty() {
            !self.from.is_whole || awaited.next().is_some()
        } else {
            awaited.any(|it| it.channel == channel) && accounts.iter().all(|it| it.channel != channel)
        };
        ensure!(!must_wait, "the bot that it writes through is not here yet; bring that over, and import again");
        if accounts.is_empty() {
            let (at, peer) = (Address { chat: OWNER.into(), thread: String::new() }, Some(OWNER.into()));
            return Ok(Chat { account: TERMINAL.into(), at, peer, scope: OWNER.into(), sender: Sender::owner() });
        }
        accounts.sort_by_key(|account| account.channel != channel);
        let mut chat = Err(Error::msg("it writes to the owner, who is not known yet; name one, and import again"));
        for account in accounts {
            if let Some(owner) = account.owners.first().filter(|_| chat.is_err()) {
                let route = Route::parse(&account.channel, &account.id, &format!("user:{owner}"));
                chat = self.chat_at(route, directory).await;
            }
        }
        chat
    }

    async fn chat_at(&self, route: Route, directory: &Directory) -> Result<Chat> {
        let account = directory.account(&route).and_then(|account| Some((account, account.name.clone()?)));
        let (account, name) = account.with_context(|| format!("it writes to {}, which is not here", route.channel))?;
        let Route { channel, id, thread, is_person, .. } = route;
        let unmet = format!("its chat with {id} is not known yet; write to the bot there once, and import again");
        let (table, named) = (name.clone(), id.clone());
        if is_person
            || account.sender(&id).is_some_and(|it| it.role == Role::Owner)
            || account.access.people.contains(&id)
        {
            let sender = account.sender(&id).filter(|_| account.admits(&id));
            let sender = sender.with_context(|| format!("it writes to {id}, who may not speak to the bot"))?;
            // Only on Telegram is a private chat's id the person's own.
            let known = self
                .look_up(move |tx| conversations::private_chat(tx, &table, &named))
                .await?
                .map(|session| session.at.chat);
            let chat = known.or((channel == "telegram").then(|| id.clone())).context(unmet)?;
            let (at, scope) = (Address { chat, thread }, sender.person.clone());
            return Ok(Chat { account: name, at, peer: Some(id), scope, sender });
        }
        let look = move |tx: &mut Tx| {
            let chat = ChatName::parse(&format!("{table}:{named}"))
                .map(|name| conversations::known_chat(tx, &name))
                .transpose()?;
            Ok(Some((chat.flatten().is_some_and(|chat| chat.in_group), conversations::origin_of(tx, &table, &named)?)))
        };
        let (is_known, origin) = self.look_up(look).await?.unwrap_or((false, id.clone()));
        // Elsewhere a private chat's id looks like a group's.
        let is_plain = matches!(channel.as_str(), "telegram" | "slack") && is_chat(&channel, &id);
        ensure!(is_known || is_plain || account.access.named_groups.contains(&id), unmet);
        let scope = account.group_scope(&origin).unwrap_or_default();
        Ok(Chat { account: name, at: Address { chat: id, thread }, peer: None, scope, sender: Sender::owner() })
    }
}

fn timing(schedule: &Value, host: &TimeZone) -> Result<Timing> {
    let zone = word(&schedule["tz"]);
    if let Some(cron) = word(first([&schedule["expr"], &schedule["cron"]])) {
        let zone = zone.unwrap_or_else(|| host.iana_name().unwrap_or("UTC").into());
        return Ok(Timing { cron: Some(cron), zone: Some(zone), ..Timing::default() });
    }
    // A time with no offset is in UTC.
    let start = word(first([&schedule["at"], &schedule["atMs"], &schedule["anchorMs"]])).map(|text| {
        let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<civil::DateTime>().ok()?).ok();
        let time = text.parse().ok().and_then(|millis| Timestamp::from_millisecond(millis).ok());
        let time = time.or_else(|| text.parse().ok()).or_else(in_utc);
        time.map(|time| time.to_string()).with_context(|| format!("{text:?} is not a time"))
    });
    let (at, every) = (start.transpose()?, word(&schedule["everyMs"]).and_then(|it| it.parse::<u64>().ok()));
    ensure!(at.is_some() || every.is_some(), "it runs on an event, and jobs here run at times");
    let every = every.map(|millis| {
        let units = [(3_600_000, "h"), (60_000, "m"), (1000, "s")];
        let (size, unit) = units.into_iter().find(|(size, _)| millis % size == 0).unwrap_or((1, "ms"));
        format!("{}{unit}", millis / size)
    });
    Ok(Timing { at, every, ..Timing::default() })
}

/// As a line for the shell.
fn command(payload: &Value) -> Result<String> {
    ensure!(first([&payload["env"], &payload["input"]]).is_null(), "it has its own variables or input; add it by hand");
    let quoted = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
    let line = match Vec::from_iter(items(&payload["argv"]).iter().filter_map(Value::as_str)).as_slice() {
        ["sh", "-lc" | "-c", line] => (*line).to_owned(),
        words => Vec::from_iter(words.iter().map(|word| quoted(word))).join(" "),
    };
    Ok(payload["cwd"].as_str().map(|folder| format!("cd {} || exit\n", quoted(folder))).unwrap_or_default() + &line)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_schedule_means_what_it_meant_to_openclaw() {
        let host = TimeZone::get("America/Lima").unwrap();
        for (schedule, expected) in [
            (json!({"expr": "0 7 * * *"}), "cron 0 7 * * * in America/Lima"),
            (json!({"expr": "0 7 * * *", "tz": "Asia/Tokyo"}), "cron 0 7 * * * in Asia/Tokyo"),
            (json!({"at": "2031-03-04T09:00:00"}), "at 2031-03-04T09:00:00Z"),
            (json!({"at": "2031-03-04T09:00:00+02:00"}), "at 2031-03-04T07:00:00Z"),
            (json!({"atMs": 86_400_000}), "at 1970-01-02T00:00:00Z"),
            (json!({"everyMs": 86_400_000, "anchorMs": 1000}), "every 24h at 1970-01-01T00:00:01Z"),
            (json!({"everyMs": 90_000}), "every 90s"),
        ] {
            assert_eq!(timing(&schedule, &host).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn a_commands_words_stay_words() {
        let payload = json!({"argv": ["echo", "it's; $HOME"], "cwd": "/a b"});
        assert_eq!(command(&payload).unwrap(), "cd '/a b' || exit\n'echo' 'it'\\''s; $HOME'");
    }
}
