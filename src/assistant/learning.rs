//! Makes the one model call of a lesson. What it is asked, and what comes of its answer, is in `learning/`.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use durable::crash_points::crash_point;
use durable::{Capacity, Claimed, Queue, Session, Signal, Tx, wait_for};
use futures_util::FutureExt;
use providers::{Completion, Message, Progress, Request, Thinking};
use tokio_util::sync::CancellationToken;
use tools::{Intent, Level, Role, Situation};
use tracing::Instrument;

use super::step::charge;
use super::{Engine, Node};
use crate::learning::{Answer, Prompt, SKILL_ACCEPTED, STRETCH_DUE, Stretch, Talk};
use crate::{access, clock, learning, usage};

pub struct Lessons(pub Node);

impl Queue for Lessons {
    type Work = Stretch;
    const PURPOSE: &str = "take up conversations to learn from";

    fn wakes_on(&self, signal: &Signal) -> bool {
        *signal == STRETCH_DUE
    }

    fn claim(&self, tx: &mut Tx, capacity: Capacity) -> Result<Claimed<Stretch>> {
        learning::claim_stretches(tx, self.0.epoch, capacity)
    }

    /// `/stop` is about a turn, so it does not stop this.
    async fn run(&self, stretch: Stretch, _: CancellationToken) -> Result<()> {
        let span = tracing::info_span!("learning", session = %stretch.session.id);
        learn(self.0.engine(), stretch).instrument(span).await
    }
}

async fn learn(engine: Arc<Engine>, stretch: Stretch) -> Result<()> {
    let (store, claimed) = (engine.store.clone(), stretch.clone());
    let (memory, models) = (engine.memory.of(&stretch.session), engine.side_models(&stretch.session));
    let person = stretch.person.clone();
    let role = store.persist("look up a role", move |tx| access::role_of_person(tx, &person)).await?;
    let talk = match engine.may_learn(&stretch.session, role) {
        true => Talk::read(&store, &memory, &stretch).await,
        false => Ok(Talk::default()),
    };
    let talk = match talk {
        Ok(talk) => talk,
        Err(error) => {
            tracing::warn!("could not read a conversation to learn from: {error:#}");
            return store.persist("put off a lesson", move |tx| claimed.retry(tx, 0)).await;
        }
    };
    engine.router.learn_window(&models).await;
    let prompt = Prompt::new(&stretch, talk, engine.router.window(&models), &engine.zone, &|text| engine.mask(text));
    let Some(prompt) = prompt else { return store.persist("drop a lesson", move |tx| claimed.end(tx)).await };

    let (tokens, is_free, limits) = (prompt.tokens(), engine.are_free(&models), engine.config.limits);
    let now = clock::zoned(clock::now(), &engine.zone);
    let day = now.date().to_string();
    if !store.persist("begin a lesson", move |tx| claimed.reserve(tx, tokens, &day, &limits, is_free)).await? {
        return Ok(());
    }
    let (completion, unfinished, may_be_billed) = ask(&engine, &models, &prompt).await;
    crash_point("lesson.written");
    let charges = unfinished.iter().chain(&completion).map(|it| charge("learning", it, &stretch.person, &now));
    let charges = Vec::from_iter(charges);
    let answer = completion.map(|Completion { reply, cut_off, .. }| {
        let answer = Answer::parse(&engine.mask(reply.text), &prompt).filter(|_| !cut_off);
        answer.unwrap_or_else(|| {
            tracing::warn!(model = reply.author, "nothing is learnt, because the model's answer could not be used");
            Answer::default()
        })
    });
    let commit = move |tx: &mut Tx| {
        let held_until = engine.config.agent.quiet_hours.and_then(|hours| hours.end_after(tx.now, &engine.zone));
        match &answer {
            Some(answer) => learning::store_lesson(tx, &memory, &stretch, answer, (&engine.zone, held_until))?,
            None => stretch.retry(tx, if may_be_billed { 0 } else { tokens })?,
        }
        charges.iter().try_for_each(|charge| usage::record_charge(tx, charge))
    };
    store.persist("store a lesson", commit).await
}

/// Returns the answer, the estimate of an attempt that broke off, and whether anything may have been billed.
async fn ask(engine: &Engine, models: &[String], prompt: &Prompt) -> (Option<Completion>, Vec<Completion>, bool) {
    let request = Request {
        models,
        system: &prompt.system,
        messages: &[Message::user(prompt.text.clone())],
        cache_key: "learning",
        thinking: Some(Thinking::Off),
        max_output_tokens: Some(prompt.max_output_tokens),
        ..Request::default()
    };
    let (broke_off, mut unfinished) = (CancellationToken::new(), Vec::new());
    let mut on_progress = |progress: Progress| {
        if let Progress::Unfinished(estimate) = progress {
            unfinished.push(estimate.clone());
            broke_off.cancel();
        }
    };
    let answer = tokio::select! {
        biased;
        // The router would try again, and the budget is for one attempt.
        () = broke_off.cancelled() => None,
        () = slot_is_wanted(engine, models) => None,
        answer = engine.router.complete(request, &mut on_progress) => Some(answer),
    };
    let may_be_billed = answer.is_none() || !unfinished.is_empty();
    let answer = answer.and_then(|it| it.inspect_err(|failure| tracing::debug!("a lesson waits: {failure}")).ok());
    (answer, unfinished, may_be_billed)
}

/// Returns when a step is due while one of these models' providers has no room, as a local one with a single slot.
async fn slot_is_wanted(engine: &Engine, models: &[String]) {
    let mut signals = engine.store.signals();
    let is_full = |(provider, _): (&str, &str)| engine.router.vacancy(provider.trim()).now_or_never().is_none();
    loop {
        wait_for(&mut signals, &Signal::Steps).await;
        if models.iter().filter_map(|model| model.split_once('/')).any(is_full) {
            return;
        }
    }
}

impl Engine {
    /// A lesson saves facts unasked, so there is none where the config keeps the model from doing so.
    fn may_learn(&self, session: &Session, role: Role) -> bool {
        let save = Intent { tool: "memory_save".into(), ..Intent::default() };
        let situation = Situation { role, untrusted: false, url_supplied: false, repeats_unknown: false, grants: &[] };
        self.config.memory.learns()
            && self.agents.get(&session.agent).has_tool(&save.tool)
            && self.config.policy.decide(&save, &situation).level <= Level::Notify
    }

    /// Writes each skill that the owner keeps, for as long as it is awaited.
    pub(super) async fn install_skills_when_told(&self) -> Infallible {
        let (mut signals, accepted) = (self.store.signals(), SKILL_ACCEPTED);
        loop {
            let installed = learning::install_accepted(&self.store, &self.agents).await;
            installed.unwrap_or_else(|error| tracing::error!("could not save a skill: {error:#}"));
            wait_for(&mut signals, &accepted).await;
        }
    }
}
