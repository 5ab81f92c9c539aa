//! The halves of a step that touch the store: its claim and its commit.

use durable::{Advance, EntryKind, Fence, InputId, OWNER, Unanswered};

use crate::assistant::step::commit::{Outcome, commit_outcome};
use crate::assistant::step::loading::{Step, StepLimits};
use crate::storage::tests::{Fixture, capacity, entry, fresh_store, no_tasks, rows};
use crate::usage::{Charge, DailyCaps, Spent};
use crate::{clock, conversations, housekeeping};

async fn claim(store: &Fixture) -> Vec<Step> {
    let epoch = store.epoch;
    let claimed = store.run_in(clock::MINUTE, move |tx| {
        let limits = StepLimits {
            day: "day",
            caps: DailyCaps::default(),
            context_bytes: &|_| 1000,
            estimate: &|_, _| Spent::default(),
        };
        tx.claim_steps(epoch, capacity(), &limits)
    });
    rows(claimed.await)
}

async fn commit(store: &Fixture, step: &Step, advance: Advance, charges: Vec<Charge>) {
    let fence = Fence { session: step.session.id, version: step.session.version, epoch: store.epoch };
    let outcome = Outcome::Advance(Box::new(advance));
    assert!(store.run(move |tx| commit_outcome(tx, fence, &outcome, &charges, &Default::default())).await);
}

#[tokio::test]
async fn a_full_context_jumps_forward_and_then_only_grows() {
    let store = fresh_store().await;
    let mut firsts = Vec::new();
    for round in 0..20 {
        store.say("a", "next").await;
        let step = claim(&store).await.remove(0);
        assert!(step.context.bytes <= 1000);
        firsts.extend(step.context.entries.first().map(|(_, json)| json.clone()));
        let entries =
            vec![entry(EntryKind::Said, &format!("question {round}")), entry(EntryKind::Reply, &"x".repeat(80))];
        let consumed = step.inputs.iter().map(|waiting| waiting.id).collect();
        commit(&store, &step, Advance { entries, consumed, ..Advance::default() }, Vec::new()).await;
    }
    firsts.dedup();
    assert!((2..6).contains(&firsts.len()) && firsts.iter().all(|first| first.contains("question")), "{firsts:?}");
}

#[tokio::test]
async fn input_that_a_daily_cap_held_back_returns_by_itself() {
    let store = fresh_store().await;
    let session = store.say("a", "one").await;
    let step = claim(&store).await.remove(0);
    let unanswered =
        Some(Unanswered { inputs: vec![InputId(1)], cause: "cap".into(), until: Some(clock::now() + clock::DAY) });
    let usage = providers::Usage { input: 5, output: 2, ..Default::default() };
    let charge =
        Charge { day: "day".into(), person: OWNER.into(), model: "m".into(), job: "chat".into(), usage, cost: None };
    commit(&store, &step, Advance { unanswered, ..Advance::default() }, vec![charge]).await;
    store.run(|tx| tx.fire_timers(no_tasks)).await;
    assert_eq!(store.run(move |tx| conversations::activity(tx, session)).await.waiting_messages, 1);
    assert!(claim(&store).await.is_empty());
    store.run(|tx| housekeeping::reset_timers(tx).and_then(|()| tx.fire_timers(no_tasks))).await;
    assert_eq!(claim(&store).await[0].spent_by_all.tokens, 7);
}
