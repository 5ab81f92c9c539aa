//! What a transaction keeps, and what it leaves out when it fails.

use anyhow::ensure;

use super::fresh_store;
use crate::OWNER;

#[tokio::test]
async fn a_failed_transaction_leaves_nothing_and_spares_those_beside_it() {
    let store = fresh_store().await;
    let record = |key: &'static str| {
        store.store.transact(move |tx| {
            tx.first_time(key)?;
            ensure!(key != "bad", "refused");
            Ok(())
        })
    };
    let (before, bad, after) = tokio::join!(record("before"), record("bad"), record("after"));
    assert!(before.is_ok() && bad.is_err() && after.is_ok());
    for (key, is_new) in [("before", false), ("bad", true), ("after", false)] {
        assert_eq!(store.run(move |tx| tx.first_time(key)).await, is_new, "{key}");
    }
}

#[tokio::test]
async fn any_text_comes_back_as_it_went_in() {
    let store = fresh_store().await;
    const TEXT: &str = "nul \0 one \u{1}0 \u{1}\u{1}1 '?1 /* FOR */ \\ 密码🔑 and more than the limit";
    let clipped = store.run(|tx| tx.clip(OWNER, TEXT, true, 8)).await;
    let name = clipped.split("name ").nth(1).unwrap().split(',').next().unwrap().to_owned();
    let found = store.run(move |tx| Ok([tx.blob(OWNER, &name)?, tx.blob("bot:7", &name)?])).await;
    assert_eq!(found, [Some((TEXT.to_owned(), true)), None]);
}
