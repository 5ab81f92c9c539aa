//! How nodes share shards and accounts, and take over from each other.

use super::fixture::{Fixture, texts};
use super::fresh_store;
use crate::{Advance, Epoch, Exit, SHARDS};

impl Fixture {
    /// Lets every node renew twice, and returns how many shards each has then.
    async fn shares(&self, epochs: &[Epoch]) -> Vec<usize> {
        for &epoch in epochs.iter().chain(epochs) {
            assert!(self.run(move |tx| tx.renew(epoch)).await);
        }
        self.run(|tx| tx.all("SELECT COUNT(*) FROM shards GROUP BY owner ORDER BY owner", &[])).await
    }
}

#[tokio::test]
async fn nodes_share_all_shards_as_they_come_and_go() {
    let store = fresh_store().await;
    let epochs = [store.epoch, store.join("second").await, store.join("third").await];
    assert_eq!(store.shares(&epochs).await, [22, 21, 21]);
    store.run(move |tx| tx.deregister_node(epochs[0], Exit::Orderly)).await;
    assert_eq!(store.shares(&epochs[1..]).await, [32, 32]);
}

#[tokio::test]
async fn a_node_whose_lease_ran_out_can_neither_claim_nor_commit() {
    let store = fresh_store().await;
    store.say("a", "one").await;
    let (frozen, step) = (store.epoch, store.steps().await.remove(0));
    let heir = store.join("heir").await;
    store.run(move |tx| tx.execute("UPDATE nodes SET lease_until = 0 WHERE epoch = ?1", &[&frozen])).await;
    store.run(|tx| tx.evict_lapsed()).await;
    assert!(!store.run(move |tx| tx.renew(frozen)).await);
    assert!(!store.commit(&step, Advance::default()).await);
    assert!(store.steps().await.is_empty());
    assert_eq!(store.shares(&[heir]).await, [SHARDS]);
    assert_eq!(texts(&Fixture { epoch: heir, ..store }.steps().await[0]), ["one"]);
}

#[tokio::test]
async fn one_node_at_a_time_holds_an_account_and_moves_its_cursor() {
    let store = fresh_store().await;
    let (first, second) = (store.epoch, store.join("second").await);
    for (epoch, cursor, holds) in [(first, "ours", true), (second, "theirs", false)] {
        assert_eq!(store.run(move |tx| tx.hold_account("bot", epoch)).await, holds);
        store
            .run(move |tx| {
                tx.set_cursor("bot", epoch, cursor).and_then(|()| tx.report_account("bot", epoch, Ok(cursor)))
            })
            .await;
    }
    assert_eq!(store.run(|tx| tx.one::<String>("SELECT identity FROM accounts", &[])).await, "ours");
    store.run(move |tx| tx.deregister_node(first, Exit::Crash)).await;
    assert!(store.run(move |tx| tx.hold_account("bot", second)).await);
    assert_eq!(store.run(|tx| tx.one::<String>("SELECT cursor FROM accounts", &[])).await, "ours");
}
