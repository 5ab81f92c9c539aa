use durable::{Advance, Delivery, EntryKind, Input, InputKind, OWNER, Sender, SessionKey, Turn, Waiting};

use super::*;
use crate::api::{Pending, RequestState};
use crate::chat_name::{API, ONE_OFF};
use crate::{api, housekeeping, queue};

impl Fixture {
    async fn request(&self, account: &'static str, key: Option<&'static str>, text: &'static str) -> api::RequestId {
        self.run(move |tx| {
            let at = &Address { chat: if account == API { "ann" } else { text }.into(), thread: String::new() };
            let session = tx.open_session(
                &SessionKey { kind: kind_of_account(account), agent: "main", account, at },
                Some(OWNER),
                OWNER,
            )?;
            let id = api::add_request(tx, session, api::DeviceId(1), key, "body")?.context("the key is taken")?;
            let turn = Turn::new(Sender::owner(), Some(id.to_string()));
            let input = Input { turn, text: text.into(), untrusted: false, kind: InputKind::Message };
            api::queue_request(tx, id, session, &Pending { input, pictures: Vec::new(), instructions: None })
                .map(|()| id)
        })
        .await
    }

    /// Answers the one step that is due with its own input.
    async fn echo(&self) {
        let [step] = &self.steps().await[..] else { panic!("one step should be due") };
        let [Waiting { input, .. }] = &step.inputs[..] else { panic!("it should have one input") };
        let deliveries = vec![Delivery::new(Purpose::Answer, &input.text).replying_to(input.turn.reply_to.clone())];
        let entries = vec![entry(EntryKind::Said, &input.text)];
        assert!(self.commit(step, Advance { entries, deliveries, ..Advance::default() }).await);
    }

    async fn response(&self, id: api::RequestId) -> Option<(RequestState, String)> {
        self.run(move |tx| api::find_response(tx, id)).await.map(|response| (response.state, response.text))
    }
}

#[tokio::test]
async fn a_conversations_requests_are_answered_one_by_one_through_a_crash() {
    let store = fresh_store().await;
    let ids = [store.request(API, None, "one").await, store.request(API, None, "two").await];
    let withdrawn = store.request(API, None, "three").await;
    let depths = store.run(queue::queue_depths).await;
    assert_eq!([depths[0].rows, depths[1].rows], [1, 2]);
    store.run(move |tx| api::withdraw_request(tx, withdrawn)).await;
    store.steps().await;
    let store = store.crash().await;
    for (id, text) in ids.into_iter().zip(["one", "two"]) {
        store.echo().await;
        assert_eq!(store.response(id).await, Some((RequestState::Answered, text.into())));
    }
    assert!(store.steps().await.is_empty() && store.queue().await.is_empty());
}

#[tokio::test]
async fn a_one_off_session_goes_once_it_is_done_and_its_answer_lasts_as_long_as_its_key() {
    let store = fresh_store().await;
    let keyed = store.request(ONE_OFF, Some("key"), "kept").await;
    store.echo().await;
    let plain = store.request(ONE_OFF, None, "plain").await;
    store.echo().await;
    let open = store.request(ONE_OFF, None, "open").await;
    store.run(housekeeping::reset_timers).await;
    for (later, kept) in [
        (clock::MINUTE, [true; 3]),
        (clock::DAY, [true, false, true]),
        (31 * clock::DAY, [true, false, true]),
        (32 * clock::DAY, [false, false, true]),
    ] {
        store.run_in(later, |tx| tx.fire_timers(no_tasks)).await;
        let rows = "SELECT (SELECT COUNT(*) FROM sessions), (SELECT COUNT(*) FROM transcript)";
        assert_eq!(store.run(|tx| tx.one::<(i64, i64)>(rows, &[])).await, (1, 0));
        assert_eq!(join_all([keyed, plain, open].map(async |id| store.response(id).await.is_some())).await, kept);
    }
}
