//! Every loop and budget has a cap, and the person hears when one is reached.

use serde_json::json;

use crate::fakes::model::Reply;
use crate::world::World;

#[tokio::test]
async fn a_model_that_repeats_a_call_is_warned_and_then_stopped() {
    let world = World::started().await;
    world.model.answer_by(|_| Reply::call("read_file", json!({"path": "a"})));
    world.owner().exchange("go", "kept asking for the same action").await;
    let requests = world.model.requests();
    assert!(requests.len() <= 5, "{} requests", requests.len());
    assert_has!(requests.last().unwrap().last_text(), "same call");
    world.model.script([Reply::text("Fine.")]);
    world.owner().exchange("let it be", "Fine.").await;
}

#[tokio::test]
async fn a_turn_ends_at_its_cap_on_steps_or_tokens_and_can_go_on() {
    for (key, cap) in [("limits.turn_steps", "3"), ("limits.turn_tokens", "2500")] {
        let mut world = World::new();
        world.set(key, cap);
        world.start().await;
        world.model.answer_by(|asked| {
            Reply::call("read_file", json!({"path": asked.turns.len().to_string()})).using(900, 100)
        });
        world.owner().exchange("go", key).await;
        assert_eq!(world.model.requests().len(), 3);
        world.owner().exchange("continue", key).await;
        assert_eq!(world.model.requests().len(), 6);
    }
}

#[tokio::test]
async fn a_member_over_the_daily_cap_is_told_once_and_answered_the_next_day() {
    let mut world = World::new();
    world.set("limits.member_daily_tokens", "1000");
    world.set_clock("2031-03-04T12:00:00Z");
    world.start().await;
    world.model.script([Reply::text("Costly.").using(900, 100)]);
    world.member().exchange("one", "Costly.").await;
    world.member().exchange("two", "limits.member_daily_tokens").await;
    world.member().say("three");
    world.owner().exchange("hello", "hello").await;
    world.stop().await;

    world.set_clock("2031-03-04T23:59:58Z");
    world.start().await;
    world.member().expect("three").await;
    assert!(world.model.request(3).await.mentions("] two"));
}

#[tokio::test]
async fn the_daily_cap_holds_for_the_owner_too_until_it_is_raised() {
    let mut world = World::new();
    world.set("limits.daily_tokens", "1000");
    world.set_clock("2031-03-04T12:00:00Z");
    world.start().await;
    world.model.script([Reply::text("Costly.").using(900, 100)]);
    world.member().exchange("one", "Costly.").await;
    world.owner().exchange("two", "limits.daily_tokens").await;
    world.stop().await;

    world.set("limits.daily_tokens", "0");
    world.start().await;
    world.owner().expect("two").await;
}
