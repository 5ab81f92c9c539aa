use channels::{Address, Purpose};

use super::*;

#[tokio::test]
async fn a_code_pairs_one_device_whose_token_works_until_it_is_revoked() {
    for store in on_each_database().await {
        let Invitation { typed, linked } = store.run(|tx| tx.invite_device()).await;
        let claim = |code: String| store.run(move |tx| tx.pair_device(&code, "phone"));
        let (first, second) = tokio::join!(claim(typed), claim(linked));
        let [(device, token)] = &Vec::from_iter(first.into_iter().chain(second))[..] else { panic!("not just one") };
        let holder = |token: String| store.run(move |tx| Ok(tx.device_with(&token)?.map(|device| device.id)));
        let id = device.id;
        assert_eq!(holder(token.clone()).await, Some(id));
        store.run(move |tx| tx.revoke_device(id)).await;
        assert_eq!((holder(token.clone()).await, store.run(move |tx| tx.is_paired(id)).await), (None, false));
    }
}

#[tokio::test]
async fn a_delivery_to_a_browser_is_a_post_that_can_be_rewritten_and_erased() {
    for store in on_each_database().await {
        let posted = store.run(|tx| {
            let at = Address { chat: "main".into(), thread: String::new() };
            let session =
                tx.open_session(&SessionKey { agent: "main", account: BROWSER, at: &at }, Some(OWNER), OWNER)?;
            (0..450)
                .try_for_each(|number| tx.deliver(session, &Delivery::new(Purpose::Answer, format!("a{number}"))))?;
            tx.rewrite_posts(session, (0, i64::MAX), &|text| text.replace('a', "b"))?;
            Ok(session)
        });
        let session = posted.await;
        let latest =
            || store.run(|tx| Ok(Vec::from_iter(tx.posts("main", (0, i64::MAX), 2)?.into_iter().map(|it| it.text))));
        assert_eq!(latest().await, ["b448", "b449"]);
        assert_eq!(store.run(|tx| tx.browser_chats(5)).await[0].title, "b0");
        assert_eq!(
            store.run(move |tx| Ok((tx.count_unsent(session)?, tx.under_way("main")?))).await,
            Default::default()
        );
        store.run(move |tx| tx.erase_session(session)).await;
        assert!(latest().await.is_empty() && store.run(|tx| tx.browser_chats(5)).await.is_empty());
    }
}
