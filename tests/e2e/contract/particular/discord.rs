use serde_json::json;

use super::*;
use crate::crash::A_DAY_FAST;
use crate::fakes::discord::{BOT_ROLE, DAILY_IDENTIFIES, Discord, Gateway, TOKEN};
use crate::fakes::model::Asked;

also!(Gateway:
    a_group_that_first_calls_during_downtime_is_answered,
    what_a_stranger_said_is_not_read_back_once_they_are_paired,
    a_message_that_was_edited_during_downtime_counts_as_it_now_reads,
    a_file_whose_sending_was_cut_short_arrives_once
);

#[tokio::test]
async fn history_that_fails_is_read_later() {
    history_that_fails_holds_nobody_up_and_is_read_after_a_crash::<Gateway>("/messages?").await;
}

#[tokio::test]
async fn the_nonce_alone_prevents_a_repeat() {
    the_key_alone_keeps_a_message_from_arriving_twice::<Gateway>(|gateway| gateway.hides_history = true).await;
}

#[tokio::test]
async fn init_ends_in_an_invitation() {
    let invitation = "client_id=900000000000000000&scope=bot+applications.commands&permissions=274878008320";
    init_leads_to_a_paired_owner::<Gateway>("Message Content Intent", &[("Bot token", TOKEN)], invitation).await;
}

#[tokio::test]
async fn a_session_is_resumed_after_a_crash_and_on_request() {
    let mut stage = Stage::<Discord>::started().await;
    stage.private(OWNER).exchange("one", "one").await;
    stage.until_none("waiting_deliveries").await;
    stage.world.kill();
    stage.platform.state().calls.clear();
    // No history has a chat that we have never heard from.
    stage.private(MEMBER).say("two");
    stage.start().await;
    stage.private(MEMBER).sees("two").await;
    stage.platform.state().signal(7, json!(null));
    stage.private(MEMBER).exchange("three", "three").await;
    assert_eq!((stage.platform.connections(), stage.world.log().contains("is not connected")), (3, false));
    let state = stage.platform.state();
    assert_eq!((state.own.identifies, state.count("/messages?")), (1, 0));
}

#[tokio::test]
async fn a_gateway_that_stops_answering_heartbeats_is_left() {
    let mut stage = Stage::<Discord>::new();
    stage.platform.state().own.heartbeat_ms = Some(1000);
    stage.start().await;
    wait::until("two heartbeats", || stage.platform.state().own.heartbeats >= 2).await;
    stage.platform.state().own.ignores_heartbeats = true;
    stage.world.wait_for_log("stopped answering").await;
    stage.platform.state().own.ignores_heartbeats = false;
    stage.private(OWNER).exchange("hello", "hello").await;
}

#[tokio::test]
async fn the_last_identifies_of_the_day_are_left_alone() {
    let mut stage = Stage::<Discord>::new();
    stage.platform.state().own.identifies = DAILY_IDENTIFIES - 10;
    stage.world.start().await;
    assert_has!(stage.trouble().await, "only 10 of Discord's 1000 daily log-ins are left");
    stage.world.stop().await;

    stage.platform.state().own.identifies = DAILY_IDENTIFIES - 20;
    stage.world.start().await;
    stage.world.wait_for_log("this one waits 180 s").await;
    assert_eq!(stage.platform.connections(), 0);
}

#[tokio::test]
async fn a_missing_intent_is_named() {
    let mut stage = Stage::<Discord>::new();
    stage.platform.state().own.lacks_content_intent = true;
    stage.world.start().await;
    assert_has!(stage.trouble().await, "turn on Message Content Intent");
}

/// The fake counts a message to an empty bucket as a breach.
#[tokio::test]
async fn an_empty_bucket_is_waited_for_in_its_own_channel_only() {
    let stage = Stage::<Discord>::started().await;
    stage.platform.state().own.bucket = Some((2, 1.2));
    stage.world.model.script([Reply::text("word ".repeat(1800) + "end")]);
    stage.private(OWNER).exchange("talk", "end").await;

    stage.platform.state().own.bucket = Some((1, 3600.0));
    stage.private(MEMBER).exchange("/whoami", "You are").await;
    stage.private(MEMBER).say("/help");
    stage.world.wait_for_log("a pause of 35").await;
    stage.at(Place::Group(GROUP), MEMBER).exchange("/whoami", "You are").await;
}

#[tokio::test]
async fn a_slash_command_takes_arguments_and_is_acknowledged() {
    let stage = Stage::<Discord>::started().await;
    wait::until("the menu", || stage.platform.state().own.menu.is_array()).await;
    stage.at(Place::Thread { group: GROUP, thread: 1 }, MEMBER).exchange("/new about pears", "about pears").await;
    wait::until("the receipt", || stage.platform.state().own.unanswered.is_empty()).await;
    assert_eq!(stage.platform.state().count("/callback"), 1);
}

#[tokio::test]
async fn the_bots_role_counts_as_the_bot_and_the_answer_is_a_reply() {
    let stage = Stage::<Discord>::started().await;
    let group = stage.at(Place::Group(GROUP), MEMBER);
    group.post(Said { mentions_the_bot: false, ..group.message(&format!("<@&{BOT_ROLE}> hello")) });
    let answer = group.sees("Person2: hello").await;
    assert!(stage.platform.state().chats.named(&answer.id).request["message_reference"].is_object());
}

#[tokio::test]
async fn a_forward_is_marked_and_a_sticker_is_named() {
    let stage = Stage::<Discord>::started().await;
    let (author, chat) = (json!({"id": Discord::person_id(OWNER)}), Gateway::private_chat_id(OWNER));
    for (id, field, value) in [
        ("1", "message_snapshots", json!([{"message": {"content": "/new", "attachments": null}}])),
        ("2", "sticker_items", json!([{"id": "3", "name": "Wave"}])),
    ] {
        let message = json!({"id": id, "channel_id": chat, "author": author, "content": "", "new": {}, field: value});
        stage.platform.state().dispatch("MESSAGE_CREATE", message);
    }
    wait::until("both", || {
        let has_both = |asked: &Asked| asked.mentions("(forwarded)\n/new") && asked.mentions("[Sticker: Wave]");
        stage.world.model.requests().iter().any(has_both)
    })
    .await;
}

#[tokio::test]
async fn a_break_before_the_channels_are_listed_loses_nothing() {
    let mut stage = Stage::<Discord>::started().await;
    stage.world.stop().await;
    stage.platform.let_hours_pass();
    stage.at(Place::Group(GROUP), MEMBER).say("meanwhile");
    stage.platform.state().own.stalls_after_ready = true;
    stage.start().await;
    stage.until_none("waiting_messages").await;
    stage.platform.state().own.stalls_after_ready = false;
    stage.restart().await;
    stage.at(Place::Group(GROUP), MEMBER).sees("meanwhile").await;
}

#[tokio::test]
async fn a_look_up_that_keeps_failing_holds_up_only_its_own_message() {
    for look_up in ["/roles".to_owned(), format!("/channels/{}", Discord::group_id(GROUP))] {
        let stage = Stage::<Discord>::started().await;
        stage.platform.state().broken = Some(look_up);
        let group = stage.at(Place::Group(GROUP), MEMBER);
        group.post(Said { mentions_the_bot: false, ..group.message(&format!("<@&{BOT_ROLE}> first")) });
        stage.private(OWNER).exchange("second", "second").await;
        stage.platform.state().broken = None;
        group.sees("first").await;
        assert_eq!((group.settled().await.len(), stage.platform.connections()), (1, 1));
    }
}

#[tokio::test]
async fn a_message_whose_look_up_fails_needs_no_history_even_after_a_crash() {
    for crashes in [false, true] {
        let mut stage = Stage::<Discord>::started().await;
        stage.private(OWNER).exchange("hello", "hello").await;
        stage.platform.state().own.hides_history = true;
        stage.platform.state().broken = Some(format!("/channels/{}", Discord::group_id(GROUP)));
        stage.at(Place::Group(GROUP), MEMBER).say("first");
        stage.private(OWNER).exchange("second", "second").await;
        if crashes {
            stage.world.kill();
        }
        stage.platform.state().broken = None;
        if crashes {
            stage.start().await;
        }
        stage.at(Place::Group(GROUP), MEMBER).sees("first").await;
    }
}

#[tokio::test]
async fn a_first_message_whose_look_up_fails_is_kept_though_our_clock_is_fast() {
    let mut stage = Stage::<Discord>::new();
    stage.start_with(&[A_DAY_FAST]).await;
    let look_up = format!("/channels/{}", Discord::group_id(GROUP));
    stage.platform.state().broken = Some(look_up.clone());
    stage.at(Place::Group(GROUP), MEMBER).say("first");
    let tries = || stage.platform.state().calls.iter().filter(|call| call.contains(&look_up)).count();
    crate::wait::until("the reading to begin", || tries() > 1).await;
    stage.platform.state().broken = None;
    stage.at(Place::Group(GROUP), MEMBER).sees("first").await;
}

#[tokio::test]
async fn a_slash_command_that_cannot_be_placed_is_left_to_fail() {
    let stage = Stage::<Discord>::started().await;
    wait::until("the menu", || stage.platform.state().own.menu.is_array()).await;
    stage.platform.state().broken = Some(format!("/channels/{}", Discord::group_id(GROUP)));
    stage.at(Place::Group(GROUP), MEMBER).say("/whoami");
    stage.private(OWNER).exchange("hello", "hello").await;
    assert_eq!(stage.platform.state().own.unanswered.len(), 1);
}

#[tokio::test]
async fn an_embed_is_read_in_a_forward_and_in_a_reply_but_a_preview_is_not() {
    let stage = Stage::<Discord>::started().await;
    let (author, chat) = (json!({"id": Discord::person_id(OWNER)}), Gateway::private_chat_id(OWNER));
    let embeds = json!([{"type": "rich", "title": "Build 7", "description": "failed", "fields": [{"name": "Job", "value": "lint"}]}]);
    let alert = json!({"id": "9", "author": {"id": "5", "bot": true}, "content": "", "embeds": embeds});
    for (id, content, field, value, read) in [
        (
            1,
            "",
            "message_snapshots",
            json!([{"message": {"embeds": embeds}}]),
            "(forwarded)\n[Embed: Build 7]\nfailed\nJob: lint",
        ),
        (2, "why?", "referenced_message", alert, "> [Embed: Build 7]\n> failed\n> Job: lint\nwhy?"),
        (3, "https://a.example/", "embeds", embeds.clone(), "] https://a.example/"),
    ] {
        let message =
            json!({"id": id.to_string(), "channel_id": chat, "author": author, "content": content, field: value});
        stage.platform.state().dispatch("MESSAGE_CREATE", message);
        let asked = stage.world.model.request(id).await;
        assert!(asked.last_text().ends_with(read), "{}", asked.last_text());
    }
}

#[tokio::test]
async fn a_thread_that_the_bot_is_in_needs_no_more_mentions_even_after_a_restart() {
    let mut stage = Stage::<Discord>::started().await;
    let (place, elsewhere) = (Place::Thread { group: GROUP, thread: 1 }, Place::Thread { group: GROUP, thread: 2 });
    let chat = |stage: &Stage<Discord>, place, words: &str| {
        stage.platform.say(place, &Said { from: MEMBER, text: words.into(), ..Said::default() });
    };
    let starter = Said { from: STRANGER, text: "The roof leaks".into(), ..Said::default() };
    let starter = stage.platform.say_without_event(Place::Group(GROUP), &starter);
    stage.platform.state().own.starters.insert(place, starter.parse().unwrap());
    chat(&stage, place, "too early");
    stage.at(place, MEMBER).exchange("hello", "The roof leaks").await;
    chat(&stage, elsewhere, "gossip");
    chat(&stage, place, "go on");
    stage.at(place, MEMBER).sees("go on").await;
    // The thread is read back, and what came before the bot joined is still not for it.
    sleep_through(&mut stage, |stage| chat(stage, place, "and then?")).await;
    stage.at(place, MEMBER).sees("and then?").await;
    assert_eq!((stage.at(place, MEMBER).settled().await.len(), stage.at(elsewhere, MEMBER).shown().len()), (3, 0));
}

#[tokio::test]
async fn commands_are_offered_only_where_the_bot_can_answer() {
    let stage = Stage::<Discord>::started().await;
    wait::until("the menu", || stage.platform.state().own.menu.is_array()).await;
    let command = stage.platform.state().own.menu[0].clone();
    assert_eq!((&command["integration_types"], &command["contexts"]), (&json!([0]), &json!([0, 1])));
}
