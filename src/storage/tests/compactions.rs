use durable::{Entry, EntryKind};
use providers::{Message, Reply, ToolCall};

use super::*;
use crate::context;
use crate::context::Compaction;

fn reply(calls: usize) -> Entry {
    let reply = Reply { calls: vec![ToolCall::default(); calls], ..Reply::default() };
    Entry { message: Message::Assistant(reply), ..entry(EntryKind::Reply, "") }
}

/// Two turns with parallel calls. The second is still waiting for its results.
pub fn history() -> Vec<Entry> {
    let (said, result) = (|text| entry(EntryKind::Said, text), || entry(EntryKind::Result, "result"));
    vec![said("one"), reply(2), result(), result(), reply(0), said("two"), reply(2), result(), result(), reply(3)]
}

impl Fixture {
    pub async fn session_with(&self, chat: String, entries: Vec<Entry>) -> SessionId {
        self.run(move |tx| open(tx, &chat).and_then(|id| tx.append(id, &entries).map(|_| id))).await
    }

    pub async fn compactions(&self, bytes: usize) -> Vec<Compaction> {
        let epoch = self.epoch;
        rows(
            self.run_in(60_000, move |tx| {
                context::claim_compactions(tx, epoch, capacity(), "day", crate::access::role_of_person, |_| bytes)
            })
            .await,
        )
    }

    pub async fn summarise(&self, work: &Compaction, summary: &'static str) -> bool {
        let (fence, epoch, end) = ((work.id, work.session.id), self.epoch, work.lines.last().unwrap().seq + 1);
        self.run(move |tx| context::commit_compaction(tx, fence, epoch, end, (summary, false))).await
    }
}

#[tokio::test]
async fn no_cut_parts_a_call_from_its_result() {
    let it = fresh_store().await;
    let mut starts = Vec::new();
    for budget in (0..640).step_by(40) {
        let session = it.session_with(format!("chat {budget}"), history()).await;
        it.run(move |tx| context::compact_if_filling(tx, session, budget * 2)).await;
        for work in it.compactions(1 << 20).await {
            assert!(it.summarise(&work, "So far").await);
            starts.push(it.run(move |tx| Ok(tx.window(session)?.start)).await);
        }
    }
    assert!(starts.contains(&9) && starts.iter().all(|start| [5, 6, 9].contains(start)), "{starts:?}");
}

#[tokio::test]
async fn a_compaction_goes_on_from_its_last_stretch_after_a_crash() {
    let it = fresh_store().await;
    let session = it.session_with("chat".into(), history()).await;
    assert!(it.run(move |tx| context::compact_now(tx, session)).await);
    let first = it.compactions(300).await.remove(0);
    assert!(it.summarise(&first, "First").await);
    assert_eq!(it.run(move |tx| Ok(tx.window(session)?.start)).await, 0);
    let lost = it.compactions(300).await.remove(0);

    let (spent, it) = (it.epoch, it.crash().await);
    let second = it.compactions(1 << 20).await.remove(0);
    assert!(!it.run(move |tx| context::commit_compaction(tx, (lost.id, session), spent, 9, ("Late", false))).await);
    assert_eq!((second.lines[0].seq, second.digest.clone()), (first.lines.len() as i64, Some(("First".into(), false))));
    assert!(it.summarise(&second, "Second").await);
    let context = it.run(move |tx| context::load_context(tx, session, 1 << 20)).await;
    let (summary, _) = context.summary.unwrap();
    let begun = "You have already worked on what follows, so repeat no action without checking.";
    assert!(
        summary.ends_with(&format!("Second\n\n{begun} The last request was:\ntwo")) && context.entries.len() == 1,
        "{summary}"
    );
}

#[tokio::test]
async fn a_jump_keeps_a_long_reply_whose_call_is_open_whatever_its_size() {
    let it = fresh_store().await;
    for (reply_bytes, calls, kept) in [(700, 0, 1), (1100, 0, 0), (700, 1, 1), (1100, 1, 1)] {
        let calls = vec![ToolCall::default(); calls];
        let chat = format!("chat {reply_bytes} {}", calls.len());
        let long = Reply { text: "x".repeat(reply_bytes), calls, ..Reply::default() };
        let long = Entry { message: Message::Assistant(long), ..entry(EntryKind::Reply, "") };
        let session = it.session_with(chat, vec![entry(EntryKind::Said, &"y".repeat(400)), long]).await;
        for _ in 0..2 {
            assert_eq!(it.run(move |tx| context::load_context(tx, session, 1000)).await.entries.len(), kept);
        }
    }
}
