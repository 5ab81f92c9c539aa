//! What the assistant hears of a group, which names it answers to, and how it stays silent.

use std::time::Duration;

use super::stage::{GROUP, MEMBER, OWNER, STRANGER, Seat, Stage};
use crate::fakes::model::Reply;
use crate::fakes::platform::{Place, Platform, Said};

/// Writes without a mention of the bot.
fn chat<P: Platform>(seat: &Seat<P>, text: &str) -> String {
    seat.post(Said { mentions_the_bot: false, ..seat.message(text) })
}

pub async fn it_gets_what_was_said_since_it_spoke<P: Platform>() {
    let mut stage = Stage::<P>::started().await;
    let first = chat(&stage.at(Place::Group(GROUP), STRANGER), "pizza on Friday?");
    chat(&stage.at(Place::Group(GROUP), MEMBER), "rather sushi");
    chat(&stage.at(Place::Group(GROUP + 1), MEMBER), "not allowed");
    stage.platform.redeliver(&first);
    stage.private(OWNER).settled().await;
    stage.restart().await;
    assert!(stage.world.model.requests().is_empty());

    let group = stage.at(Place::Group(GROUP), OWNER);
    group.exchange("what do they want?", "what do they want?").await;
    let asked = stage.world.model.request(1).await;
    let overheard = asked.turns[0].text();
    assert_has!(overheard, "Person3 wrote: pizza on Friday?\n");
    assert_has!(overheard, "Person2 wrote: rather sushi\n");
    assert!(overheard.matches("pizza").count() == 1 && !asked.last_text().contains("pizza"), "{overheard}");

    chat(&group, "or tacos");
    group.exchange("and now?", "and now?").await;
    let asked = stage.world.model.request(2).await;
    let overheard = asked.turns[asked.turns.len() - 2].text();
    assert!(overheard.contains("or tacos") && !overheard.contains("sushi"), "{overheard}");

    stage.at(Place::Group(GROUP + 1), MEMBER).exchange("hello", "hello").await;
    assert_eq!(stage.world.model.request(3).await.turns.len(), 1);
}

pub async fn a_thread_is_overheard_by_itself<P: Platform>() {
    let stage = Stage::<P>::started().await;
    let [first, second] = [1, 2].map(|thread| stage.at(Place::Thread { group: GROUP, thread }, MEMBER));
    chat(&first, "apples");
    chat(&second, "pears");
    first.exchange("which fruit?", "which fruit?").await;
    let asked = stage.world.model.requests().pop().unwrap();
    assert!(asked.mentions("apples") && !asked.mentions("pears"));
}

pub async fn it_answers_to_its_names<P: Platform>() {
    let stage = Stage::<P>::started().await;
    stage.world.write("workspace/IDENTITY.md", "- **Name:** Nova");
    let group = stage.at(Place::Group(GROUP), STRANGER);
    chat(&group, "a supernova is unsteady");
    for (number, text) in (1..).zip(["what time is it, nova?", "请问Nova几点了", "Steady, are you there?"]) {
        chat(&group, text);
        group.sees(text).await;
        assert_eq!(stage.world.model.requests().len(), number);
    }
    stage.world.write("workspace/IDENTITY.md", "你叫小爪。");
    chat(&group, "猫的小爪子 and Nova");
    chat(&group, "小爪帮我查天气");
    group.sees("查天气").await;
    assert_eq!(stage.world.model.requests().len(), 4);
}

pub async fn silence_is_never_posted<P: Platform>() {
    let mut stage = Stage::<P>::new();
    stage.set("require_mention", "false");
    stage.start().await;
    // It is written slowly enough for a placeholder and for a draft.
    stage.world.model.script([Reply::text("** NO_REPLY **").slowly(Duration::from_millis(400))]);
    let group = stage.at(Place::Group(GROUP), MEMBER);
    chat(&group, "good night, all");
    assert_has!(stage.world.model.request(1).await.system, "NO_REPLY");
    stage
        .world
        .wait_for_status(|status| {
            assert_eq!(stage.platform.draft(group.place), None);
            status["queue"]["waiting_messages"] == 0
        })
        .await;
    assert!(group.settled().await.is_empty());
    chat(&group, "who knows the time?");
    group.sees("who knows the time?").await;
}
