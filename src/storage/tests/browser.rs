use channels::{Address, Purpose};
use durable::{Delivery, OWNER, SessionKey};

use super::*;
use crate::chat_name::BROWSER;
use crate::devices::Invitation;
use crate::queue::QueueId;
use crate::{access, devices, queue, web_chat};

#[tokio::test]
async fn a_code_pairs_one_device_whose_token_works_until_it_is_revoked() {
    let store = fresh_store().await;
    let Invitation { typed, linked } = store.run(devices::invite_device).await;
    let claim = |code: String| store.run(move |tx| devices::pair_device(tx, &code, "phone"));
    let (first, second) = tokio::join!(claim(typed), claim(linked));
    let [(device, token)] = &Vec::from_iter(first.into_iter().chain(second))[..] else { panic!("not just one") };
    let holder = |token: String| store.run(move |tx| Ok(devices::device_with(tx, &token)?.map(|device| device.id)));
    let id = device.id;
    assert_eq!(holder(token.clone()).await, Some(id));
    store.run(move |tx| devices::revoke_device(tx, id)).await;
    assert_eq!((holder(token.clone()).await, store.run(move |tx| devices::is_paired(tx, id)).await), (None, false));
}

#[tokio::test]
async fn a_page_of_long_posts_is_short_and_says_that_there_are_more() {
    let store = fresh_store().await;
    let pages = store.run(|tx| {
        let at = Address { chat: "main".into(), thread: String::new() };
        let session = tx.open_session(
            &SessionKey { kind: kind_of_account(BROWSER), agent: "main", account: BROWSER, at: &at },
            Some(OWNER),
            OWNER,
        )?;
        for bytes in [1, 1_000_000, 300_000, 300_000] {
            tx.deliver(session, &Delivery::new(Purpose::Answer, "a".repeat(bytes)))?;
        }
        let (mut before, mut pages) = (i64::MAX, Vec::new());
        for _ in 0..3 {
            let (posts, more) = web_chat::list_posts(tx, "main", (0, before), 50)?;
            before = posts[0].id;
            pages.push((posts.len(), more));
        }
        Ok(pages)
    });
    assert_eq!(pages.await, [(2, true), (1, true), (1, false)]);
}

#[tokio::test]
async fn paired_people_come_by_pages() {
    let store = fresh_store().await;
    let page = store.run(|tx| {
        let session = open(tx, "1")?;
        for (account, id) in [("b", "2"), ("a", "7"), ("b", "1"), ("a", "5")] {
            let code = access::request_pairing(tx, account, id, "Ann", session)?;
            access::pair_member(tx, account, &code)?;
        }
        Ok(Vec::from_iter(access::people_after(tx, "a", "5", 2)?.into_iter().map(|it| it.channel + &it.id)))
    });
    assert_eq!(page.await, ["a7", "b1"]);
}

#[tokio::test]
async fn a_long_queue_is_counted_only_so_far_and_hides_nothing_that_is_stuck() {
    let store = fresh_store().await;
    let seen = store.run(|tx| {
        let session = open(tx, "1")?;
        (0..5).try_for_each(|_| tx.deliver(session, &Delivery::new(Purpose::Answer, "a")))?;
        tx.execute("UPDATE deliveries SET parked = 1 WHERE id = 5", &[])?;
        let (counts, items) = (queue::queue_counts_up_to(tx, 2)?, queue::queue_items(tx, 2)?);
        Ok((counts.waiting_deliveries, counts.parked_deliveries, Vec::from_iter(items.iter().map(|it| it.id))))
    });
    assert_eq!(seen.await, (2, 1, vec![QueueId::Delivery(DeliveryId(5)), QueueId::Delivery(DeliveryId(1))]));
}
