//! Whatever the model does, the person hears an answer or why there is none.

use crate::fakes::model::Reply;
use crate::wait;
use crate::world::World;

const WAITING: &str = "I cannot reach the model";

#[tokio::test]
async fn during_an_outage_messages_wait_and_the_person_is_told_once() {
    let mut world = World::started().await;
    world.model.go_down().await;
    world.owner().exchange("one", WAITING).await;
    world.owner().say("two");
    world.owner().exchange("/status", "Waiting for the model").await;
    world.stop().await;
    world.start().await;
    world.model.come_back();
    world.owner().expect("two").await;
    assert!(world.model.request(1).await.mentions("] one"));
}

#[tokio::test]
async fn a_passing_failure_ends_in_the_whole_answer_and_no_fragment() {
    let failures = [
        Reply::fail(503, "Overloaded"),
        Reply::fail(429, "Slow down").retry_after(1),
        Reply::text("Frag").then_breaking(),
    ];
    futures_util::future::join_all(failures.map(async |failure| {
        let world = World::started().await;
        world.model.script([failure, Reply::text("The whole answer.")]);
        world.owner().say("hello");
        wait::until("the answer", || world.owner().texts().contains(&"The whole answer.".into())).await;
        let texts = world.owner().texts();
        assert!(texts.len() == 1 || texts.len() == 2 && texts[0].starts_with(WAITING), "{texts:?}");
    }))
    .await;
}

#[tokio::test]
async fn a_bad_key_or_an_unknown_model_is_named_and_retry_works_once_it_is_mended() {
    for (key, wrong, named) in
        [("providers.fake.api_key", "'sk-mistyped-key'", "refused the API key"), ("agent.model", "'fake/huge'", "huge")]
    {
        let mut world = World::new();
        let sound = world.read("config.toml");
        world.set(key, wrong);
        world.start().await;
        assert_has!(world.owner().exchange("hello", named).await.text, "/retry");
        world.stop().await;

        world.write("config.toml", &sound);
        world.start().await;
        world.owner().exchange("/retry", "Trying again").await;
        world.owner().expect("hello").await;
    }
}

#[tokio::test]
async fn a_rejected_request_spoils_neither_its_chat_nor_others() {
    let world = World::started().await;
    world.model.script([Reply::fail(400, "Something in the request is wrong")]);
    world.owner().exchange("one", "Something in the request is wrong").await;
    world.member().exchange("two", "two").await;
    world.owner().exchange("three", "three").await;
}

#[tokio::test]
async fn an_empty_reply_is_never_silence() {
    let world = World::started().await;
    for (reply, notice) in [
        (Reply::text(""), "empty reply"),
        (Reply::text(" \n"), "empty reply"),
        (Reply::text("").thinking("Hmm."), "empty reply"),
        (Reply::text("").cut_off(), "output limit"),
        (Reply::text("\u{200b}"), "…"),
        (Reply::text("Half a").cut_off(), "Cut off"),
    ] {
        world.model.answer_by(move |_| reply.clone());
        world.owner().exchange("hello", notice).await;
    }
}
