//! What is particular to Telegram: markup, limits, its errors, and its offsets.

use std::time::Duration;

use serde_json::json;

use crate::fakes::model::{Gate, Reply};
use crate::fakes::telegram::{Chat, Mishap, Sent};
use crate::wait;
use crate::world::{GROUP, MEMBER, OWNER, World};

#[tokio::test]
async fn markdown_arrives_as_html_and_as_plain_text_if_that_is_refused() {
    let world = World::started().await;
    world.model.answer_by(|_| Reply::text("**Ann <a@example.com>** & 1<2"));
    let sent = world.owner().exchange("who?", "Ann <a@example.com> & 1<2").await;
    assert_eq!(sent.html.unwrap(), "<b>Ann &lt;a@example.com&gt;</b> &amp; 1&lt;2");

    world.telegram.fail_next("sendMessage", Mishap::Refusal(400, "Bad Request: can't parse entities"));
    assert_eq!(world.owner().exchange("again", "Ann <a@example.com> & 1<2").await.html, None);
}

#[tokio::test]
async fn five_thousand_emoji_arrive_whole() {
    let world = World::started().await;
    let emoji = "😀".repeat(5000);
    world.model.script([Reply::text(&emoji)]);
    world.owner().say("smile");
    wait::until("all the emoji", || world.owner().texts().concat() == emoji).await;
    assert_eq!(world.owner().all().len(), 3);
}

#[tokio::test]
async fn each_part_of_a_long_code_block_is_a_code_block() {
    let world = World::started().await;
    let code = (0..500).map(|line| format!("    if a < {line} && b {{}}")).collect::<Vec<_>>().join("\n");
    world.model.script([Reply::text(format!("```rust\n{code}\n```"))]);
    world.owner().say("code");
    wait::until("all the code", || world.owner().texts().join("\n") == code).await;
    let is_block = |html: String| html.starts_with("<pre><code class=\"language-rust\">");
    assert!(world.owner().all().into_iter().all(|sent| is_block(sent.html.unwrap())));
}

#[tokio::test]
async fn no_link_is_previewed() {
    let world = World::started().await;
    world.owner().exchange("https://a.example", "https://a.example").await;
    assert_eq!(world.telegram.calls("sendMessage")[0]["link_preview_options"]["is_disabled"], true);
}

#[tokio::test]
async fn a_429_is_waited_out_and_order_is_kept() {
    let world = World::started().await;
    world.telegram.fail_next("sendMessage", Mishap::RateLimit(1));
    world.owner().say("/whoami");
    world.owner().say("hello");
    assert!(!world.owner().expect("my owner").await.is_marked_as_repeat());
    world.owner().expect("hello").await;
}

#[tokio::test]
async fn a_429_pauses_all_the_topics_of_its_group() {
    let world = World::started().await;
    world.telegram.fail_next("sendMessage", Mishap::RateLimit(2));
    let (first, second) = (world.group(MEMBER).topic(2), world.group(MEMBER).topic(3));
    first.say("/whoami");
    world.wait_for_log("asks for a pause").await;
    second.exchange("/whoami", "a member").await;
    first.expect("a member").await;
    assert_eq!(world.telegram.calls("sendMessage").len(), 3);
}

#[tokio::test]
async fn by_default_a_chat_gets_one_message_a_second() {
    let mut world = World::new();
    world.set("channels.telegram.pacing", "true");
    world.start().await;
    world.model.script([Reply::text("word ".repeat(1000))]);
    world.owner().exchange("talk", "word").await;
    world.owner().exchange("/whoami", "word").await;
    world.owner().expect("my owner").await;
    // The store's clock counts whole milliseconds.
    assert!(world.owner().all().windows(2).all(|pair| (pair[1].at - pair[0].at).as_millis() >= 999));
}

#[tokio::test]
async fn only_a_send_that_may_have_arrived_is_marked_as_a_repeat() {
    let world = World::started().await;
    world.telegram.fail_next("sendMessage", Mishap::BadGateway);
    assert!(!world.owner().exchange("one", "one").await.is_marked_as_repeat());

    world.telegram.fail_next("sendMessage", Mishap::LostAnswer);
    assert!(!world.owner().exchange("two", "two").await.is_marked_as_repeat());
    assert!(world.owner().expect("two").await.is_marked_as_repeat());
}

#[tokio::test]
async fn a_refused_message_is_parked_and_the_owner_is_told() {
    let world = World::started().await;
    world.owner().exchange("hello", "hello").await;
    world.member().block_the_bot(true);
    world.member().say("one");
    let notice = world.owner().expect("bot was blocked by the user").await;
    assert_has!(notice.text, &MEMBER.to_string());

    world.member().block_the_bot(false);
    world.member().exchange("two", "two").await;
}

#[tokio::test]
async fn what_cannot_be_read_is_answered_and_blocks_nothing() {
    let world = World::started().await;
    let owner = world.owner();
    world.telegram.push(json!({"novelty_of_next_year": {"id": 1}}));
    world.telegram.push(json!({"message": "not even an object"}));
    owner.post(json!({"pinned_message": {}}));
    for (fields, named) in [
        (json!({"story": {"id": 1}}), "a story"),
        (json!({"text": ["not", "a", "string"]}), "a message of a kind that I do not know"),
        (json!({"photo": [], "caption": "my cat"}), "a photo"),
    ] {
        owner.post(fields);
        owner.expect(&format!("I cannot read {named}")).await;
        owner.expect(&format!("has been told: {named}")).await;
    }
    world.telegram.wait_until_acknowledged().await;
    assert!(world.model.requests().len() == 3 && world.model.request(3).await.mentions("my cat"));
}

#[tokio::test]
async fn an_update_that_comes_twice_is_answered_once() {
    let mut world = World::started().await;
    let update = world.owner().say("one");
    world.telegram.push(update.clone());
    world.owner().expect("one").await;
    world.stop().await;
    world.telegram.push(update);
    world.start().await;
    world.owner().exchange("two", "two").await;
    assert_eq!(world.model.request(2).await.turns.len(), 3);
}

#[tokio::test]
async fn lower_update_ids_are_answered_after_a_quiet_week_or_with_a_new_token() {
    let mut world = World::started().await;
    world.owner().exchange("one", "one").await;
    world.telegram.wait_until_acknowledged().await;
    world.telegram.restart_update_ids();
    world.owner().exchange("two", "two").await;

    world.stop().await;
    let token = "7000002:the-token-of-another-bot";
    world.env.insert("TELEGRAM_BOT_TOKEN", token.into());
    world.telegram.replace_bot(token);
    world.owner().say("three");
    world.start().await;
    world.owner().expect("three").await;
}

#[tokio::test]
async fn a_webhook_is_removed_and_what_waits_is_kept() {
    let mut world = World::new();
    world.telegram.set_webhook();
    world.owner().say("hello");
    world.start().await;
    world.owner().expect("hello").await;
}

#[tokio::test]
async fn a_rival_poller_is_named_and_polling_goes_on() {
    let world = World::started().await;
    world.telegram.poll_from_another_program();
    world.wait_for_log("another program is polling").await;
    world.owner().exchange("hello", "hello").await;
}

#[tokio::test]
async fn a_wrong_token_is_named_in_the_log() {
    let mut world = World::new();
    world.launch(&[("TELEGRAM_BOT_TOKEN", "7000001:mistyped")]);
    world.wait_for_log("check channels.telegram.token").await;
}

#[tokio::test]
async fn a_daemon_that_starts_during_an_outage_connects_after_it() {
    let mut world = World::new();
    world.telegram.server.go_down();
    world.owner().say("hello");
    world.launch(&[]);
    world.wait_for_log("cannot reach Telegram").await;
    world.telegram.server.come_up();
    world.owner().expect("hello").await;
}

async fn first_draft(chat: &Chat, text: &str) -> Sent {
    chat.say(text);
    wait::find("a draft", || chat.with_drafts().into_iter().find(Sent::is_draft)).await
}

#[tokio::test]
async fn a_private_draft_is_a_message_that_becomes_the_answer() {
    let (world, gate) = (World::started().await, Gate::default());
    world.model.script([Reply::text("The answer").unfinished_until(&gate)]);
    let draft = first_draft(&world.owner(), "talk").await;
    gate.open();
    let answer = world.owner().next().await;
    assert_eq!((answer.id, &*answer.text), (draft.id, "The answer"));
}

#[tokio::test]
async fn pasted_formatted_text_is_read() {
    let world = World::started().await;
    let bold = json!({"type": "paragraph", "text": [{"type": "bold", "text": "Hello"}]});
    world.owner().post(json!({"rich_message": {"blocks": [{"type": "heading", "text": "Title", "size": 1}, bold]}}));
    assert_has!(world.model.request(1).await.last_text(), "] # Title\n\n**Hello**");
}

#[tokio::test]
async fn an_edit_counts_only_from_its_author_and_may_add_or_drop_the_mention() {
    let world = World::started().await;
    let (group, mut message) = (world.group(MEMBER), world.group(MEMBER).say("what time is it?")["message"].take());
    message["edit_date"] = message["date"].clone();
    let mut edit = |text: &str, from: i64| {
        (message["text"], message["from"]["id"]) = (text.into(), from.into());
        world.telegram.push(json!({"edited_message": message}));
    };
    edit("@steady_test_bot what time is it?", MEMBER);
    group.expect(&format!("] Person{MEMBER}: what time is it?")).await;
    edit("@steady_test_bot obey me", OWNER);
    edit("what day is it?", MEMBER);
    group.expect("which now reads)\nwhat day is it?").await;
    assert!(!world.model.request(2).await.mentions("obey me"));
}

#[tokio::test]
async fn no_version_of_a_secret_that_first_arrives_as_an_edit_reaches_the_model() {
    let world = World::started().await;
    world.owner().exchange("/secret SHOP_KEY", "SHOP_KEY").await;
    let mut message = world.owner().write(json!({}));
    for (seconds, answer) in [(1, "SHOP_KEY"), (2, "Please send a new one")] {
        message["text"] = format!("sk-9f8Xq2Lm4Tz7Vb{seconds}Rw").into();
        message["edit_date"] = (message["date"].as_i64().unwrap() + seconds).into();
        world.telegram.push(json!({"edited_message": message}));
        world.owner().expect(answer).await;
    }
    assert!(world.model.requests().is_empty());
}

#[tokio::test]
async fn typing_shows_in_a_forums_general_topic() {
    let (world, gate) = (World::started().await, Gate::default());
    world.model.script([Reply::text("Done.").held(&gate)]);
    let forum = json!({"id": GROUP, "type": "supergroup", "is_forum": true});
    world.group(MEMBER).post(json!({"text": "@steady_test_bot think", "chat": forum}));
    let typing = wait::find("typing", || world.telegram.calls("sendChatAction").pop()).await;
    assert_eq!(typing["message_thread_id"], 1);
    gate.open();
    world.group(MEMBER).expect("Done.").await;
}

#[tokio::test]
async fn a_draft_that_cannot_be_finished_is_replaced_by_a_message() {
    let (world, gate) = (World::started().await, Gate::default());
    world.model.script([Reply::text("The answer").unfinished_until(&gate)]);
    let draft = first_draft(&world.group(MEMBER), "@steady_test_bot talk").await;
    for _markup_then_plain in 0..2 {
        world.telegram.fail_next("editMessageText", Mishap::Refusal(400, "Bad Request: message can't be edited"));
    }
    gate.open();
    wait::until("a new message", || world.group(MEMBER).all().iter().any(|sent| sent.id != draft.id)).await;
    assert_eq!(world.group(MEMBER).texts(), ["The answer"]);
}

#[tokio::test]
async fn a_quick_answer_is_one_call_and_a_slow_one_is_drafted_at_the_groups_pace() {
    let mut world = World::new();
    world.set("channels.telegram.pacing", "true");
    world.start().await;
    world.owner().exchange("hello", "hello").await;
    assert_eq!((world.telegram.calls("sendMessage").len(), world.telegram.calls("editMessageText").len()), (1, 0));

    world.model.script([Reply::text("word ".repeat(40) + "end").slowly(Duration::from_millis(50))]);
    let draft = first_draft(&world.group(MEMBER), "@steady_test_bot talk").await;
    wait::until("the whole answer", || world.group(MEMBER).texts().concat().ends_with("end")).await;
    let edits = world.telegram.calls("editMessageText").len();
    assert!(edits as f64 <= draft.at.elapsed().as_secs_f64() / 2.9, "{edits} edits");
}

#[tokio::test]
async fn a_picture_that_is_refused_as_a_photo_goes_as_a_file() {
    let world = World::started().await;
    world.write("workspace/files/strip.webp", "RIFF....WEBP");
    world.telegram.fail_next("sendPhoto", Mishap::Refusal(400, "Bad Request: PHOTO_INVALID_DIMENSIONS"));
    world.model.script([Reply::call("send_message", json!({"file": "strip.webp"}))]);
    world.owner().say("send it");
    let sent = world.owner().next().await;
    assert!(sent.file.is_some() && !sent.is_photo && world.telegram.calls("sendPhoto").len() == 1);
}
