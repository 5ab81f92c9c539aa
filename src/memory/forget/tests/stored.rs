//! What filing and forgetting do to the rows of other features.

use channels::{Address, Purpose};
use durable::{Delivery, OWNER, SessionKey, Tx};

use crate::chat_name::{BROWSER, kind_of_account};
use crate::memory::forget::{erasing, rewriting};
use crate::memory::{MemoryKind, catalogue, transcripts};
use crate::storage::tests::compactions::history;
use crate::storage::tests::{enter, fresh_store};
use crate::{context, conversations, web_chat};

#[tokio::test]
async fn a_fresh_start_or_a_forgetting_voids_a_summary_that_is_being_written() {
    let it = fresh_store().await;
    let session = it.session_with("chat".into(), history()).await;
    it.run(move |tx| context::compact_now(tx, session)).await;
    let before = it.compactions(1 << 20).await.remove(0);
    it.run(move |tx| rewriting::restart_work(tx, session)).await;
    let after = it.compactions(1 << 20).await.remove(0);
    assert!(!it.summarise(&before, "Holds the secret").await);
    it.run(move |tx| tx.start_anew(session, OWNER)).await;
    assert!(!it.summarise(&after, "Of the former conversation").await);
    assert!(!it.run(move |tx| context::compact_now(tx, session)).await);
}

#[tokio::test]
async fn what_was_said_under_one_scope_is_filed_under_it() {
    let it = fresh_store().await;
    let session = it.session_with("chat".into(), history()).await;
    assert_eq!(it.run(|tx| enter(tx, "chat", "bot:2")).await, session);
    let filed = |tx: &mut Tx, scope| {
        transcripts::file_transcripts(tx, "main", scope)?;
        let space = catalogue::lock_space(tx, "main", scope)?;
        anyhow::Ok(catalogue::entries_after(tx, space.id, MemoryKind::Turn, 0, 10)?.len())
    };
    assert_eq!(it.run(move |tx| Ok((filed(tx, "bot:2")?, filed(tx, OWNER)?))).await, (0, 2));
}

#[tokio::test]
async fn a_delivery_to_a_browser_is_a_post_that_can_be_rewritten_and_erased() {
    let store = fresh_store().await;
    let posted = store.run(|tx| {
        let at = Address { chat: "main".into(), thread: String::new() };
        let session = tx.open_session(
            &SessionKey { kind: kind_of_account(BROWSER), agent: "main", account: BROWSER, at: &at },
            Some(OWNER),
            OWNER,
        )?;
        (0..450).try_for_each(|number| tx.deliver(session, &Delivery::new(Purpose::Answer, format!("a{number}"))))?;
        web_chat::rewrite_posts(tx, session, (0, i64::MAX), &|text| text.replace('a', "b"))?;
        Ok(session)
    });
    let session = posted.await;
    let latest = || {
        store.run(|tx| {
            Ok(Vec::from_iter(web_chat::list_posts(tx, "main", (0, i64::MAX), 2)?.0.into_iter().map(|it| it.text)))
        })
    };
    assert_eq!(latest().await, ["b448", "b449"]);
    assert_eq!(store.run(|tx| web_chat::browser_chats(tx, 5)).await[0].title, "b0");
    assert_eq!(
        store.run(move |tx| Ok((conversations::count_unsent(tx, session)?, web_chat::under_way(tx, "main")?))).await,
        Default::default()
    );
    store.run(move |tx| erasing::erase_session(tx, session)).await;
    assert!(latest().await.is_empty() && store.run(|tx| web_chat::browser_chats(tx, 5)).await.is_empty());
}
