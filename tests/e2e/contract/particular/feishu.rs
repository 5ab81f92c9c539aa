use serde_json::json;

use super::*;
use crate::contract::files::picture;
use crate::fakes::feishu::{APP_ID, APP_SECRET, Feishu, Tenant};
use crate::fakes::model::Gate;
use crate::fakes::platform::File;
use crate::fakes::service::State;

also!(Tenant:
    a_group_that_first_calls_during_downtime_is_answered,
    what_a_stranger_said_is_not_read_back_once_they_are_paired,
    a_message_that_was_edited_during_downtime_counts_as_it_now_reads,
    a_file_whose_sending_was_cut_short_arrives_once,
    a_thread_that_began_with_a_call_needs_no_more_mentions
);

#[tokio::test]
async fn history_that_fails_is_read_later() {
    history_that_fails_holds_nobody_up_and_is_read_after_a_crash::<Tenant>("container_id").await;
}

#[tokio::test]
async fn the_uuid_alone_prevents_a_repeat() {
    let hide_history = |tenant: &mut Tenant| tenant.missing_scope = Some("im:message.group_msg");
    the_key_alone_keeps_a_message_from_arriving_twice(hide_history).await;
}

#[tokio::test]
async fn an_event_is_acknowledged_once_it_is_stored() {
    nothing_is_acknowledged_before_it_is_stored::<Tenant>(|tenant| tenant.unacknowledged.len()).await;
}

#[tokio::test]
async fn init_prints_the_scopes() {
    let answers = [("App ID", APP_ID), ("App Secret", APP_SECRET)];
    init_leads_to_a_paired_owner::<Tenant>("\"cardkit:card:write\"", &answers, "im.message.receive_v1").await;
}

#[tokio::test]
async fn a_repeat_while_the_model_is_slow_is_acknowledged_and_answered_once() {
    let (stage, gate) = (Stage::<Feishu>::started().await, Gate::default());
    stage.world.model.script([Reply::text("Slowly.").held(&gate)]);
    let id = stage.private(OWNER).say("hello");
    stage.world.model.request(1).await;
    stage.platform.redeliver(&id);
    wait::until("the acknowledgements", || stage.platform.state().own.unacknowledged.is_empty()).await;
    gate.open();
    stage.private(OWNER).sees("Slowly.").await;
    assert_eq!(stage.private(OWNER).settled().await, ["Slowly."]);
    assert_eq!((stage.world.model.requests().len(), stage.platform.state().own.pings), (1, 1));
}

#[tokio::test]
async fn a_token_is_kept_and_renewed_when_it_is_stale_or_nearly_so() {
    let stage = Stage::<Feishu>::started().await;
    let tokens = || stage.platform.state().count("tenant_access_token");
    stage.private(OWNER).exchange("one", "one").await;
    assert_eq!(tokens(), 1);
    stage.platform.state().own.lifetime = Some(60);
    stage.platform.let_hours_pass();
    stage.private(OWNER).exchange("two", "two").await;
    let before = tokens();
    stage.private(OWNER).exchange("three", "three").await;
    assert!(1 < before && before < tokens() && !stage.world.log().contains("could not send"));
}

#[tokio::test]
async fn a_long_event_comes_in_parts() {
    let stage = Stage::<Feishu>::started().await;
    let words: String = (0..1000).map(|number| format!("第{number}个")).collect();
    stage.private(OWNER).say(&words);
    assert_has!(stage.world.model.request(1).await.last_text(), &words);
}

#[tokio::test]
async fn a_card_streams_and_goes_on_when_its_stream_has_closed() {
    let stage = Stage::<Feishu>::started().await;
    let is_streaming = || stage.platform.state().own.cards.values().any(|card| card.is_streaming());
    for closes in [false, true] {
        let (begin, end, words) = (Gate::default(), Gate::default(), format!("It is {closes}."));
        stage.world.model.script([Reply::text(&words).held(&begin).unfinished_until(&end)]);
        let draft = stage.private(OWNER).exchange("talk", "…").await;
        assert!(is_streaming());
        for card in stage.platform.state().own.cards.values_mut().filter(|_| closes) {
            card.json["config"]["streaming_mode"] = false.into();
        }
        begin.open();
        stage.private(OWNER).sees_draft(&words).await;
        end.open();
        stage.until_none("waiting_messages").await;
        stage.private(OWNER).settled().await;
        assert!(stage.private(OWNER).sees(&words).await.id == draft.id && !is_streaming());
    }
}

#[tokio::test]
async fn a_refused_card_arrives_as_text_that_pings_nobody() {
    let stage = Stage::<Feishu>::started().await;
    stage.platform.state().own.refuses_cards = true;
    stage.world.model.script([Reply::text("**Hello** <at user_id=\"all\">all</at>")]);
    stage.private(OWNER).exchange("hello", "Hello <at user_id=\"all\">all</at>").await;
}

#[tokio::test]
async fn a_missing_scope_and_too_many_connections_are_named() {
    let mut stage = Stage::<Feishu>::started().await;
    stage.platform.state().own.missing_scope = Some("im:message:send_as_bot");
    stage.private(OWNER).say("/whoami");
    assert_has!(stage.trouble().await, "im:message:send_as_bot] (99991672); grant the scope");
    stage.platform.state().own.missing_scope = None;
    stage.private(OWNER).sees("You are").await;

    stage.world.stop().await;
    stage.platform.state().own.has_too_many_connections = true;
    stage.world.start().await;
    assert_has!(stage.trouble().await, "too many connections");
}

#[tokio::test]
async fn a_threads_first_file_comes_once_even_without_the_scope_for_reactions() {
    let without_scope = |tenant: &mut Tenant| tenant.missing_scope = Some("im:message.reactions:write_only");
    a_threads_first_file_comes_once_and_reactions_are_optional(without_scope).await;
}

/// The owner sends a message of this type and content, with these files under the keys `key_0` and up.
fn send_raw(state: &mut State<Tenant>, kind: &str, content: &str, files: Vec<File>) -> u64 {
    let message = state.chats.add(Place::Private(OWNER), None, Said { from: OWNER, files, ..Said::default() });
    message.request = json!({"msg_type": kind, "content": content});
    let message = message.clone();
    state.announce(&message);
    message.id
}

#[tokio::test]
async fn a_posts_files_are_read_and_its_folder_is_named() {
    let stage = Stage::<Feishu>::started().await;
    let file = |key, name, is_folder| json!({"file_key": key, "file_name": name, "is_folder": is_folder});
    let post =
        json!({"title": "", "content": [[]], "files": [file("key_0", "a.csv", false), file("key_1", "Photos", true)]});
    send_raw(&mut stage.platform.state(), "post", &post.to_string(), vec![document("a.csv", "rent,950")]);
    stage.private(OWNER).sees("I cannot read the folder Photos").await;
    let asked = stage.world.model.request(1).await;
    assert!(asked.mentions("rent,950") && asked.mentions("the folder `Photos`"));
}

#[tokio::test]
async fn a_forwarded_history_is_read_with_its_names_and_pictures() {
    let stage = Stage::<Feishu>::started().await;
    let message = |person, time: &str, kind, content: serde_json::Value| {
        let sender = json!({"id": Feishu::person_id(person), "sender_type": "user"});
        let body = json!({"content": content.to_string()});
        json!({"message_id": "om_1", "create_time": time, "sender": sender, "msg_type": kind, "body": body})
    };
    {
        let mut state = stage.platform.state();
        let id = send_raw(&mut state, "merge_forward", "Merged and Forwarded Message", vec![picture("pixels")]);
        let messages =
            [message(8, "2", "image", json!({"image_key": "key_0"})), message(7, "1", "text", json!({"text": "/new"}))];
        state.own.forwarded.insert(id, messages.into());
    }
    let asked = stage.world.model.request(1).await;
    assert_has!(asked.last_text(), "(forwarded)\nPerson7: /new\nPerson8: [photo.jpg]");
    assert_eq!(asked.images(), 1);
}

#[tokio::test]
async fn an_answer_outlasts_a_rate_limit_and_the_deletion_of_its_question() {
    let stage = Stage::<Feishu>::started().await;
    for (count, code) in [(1, 11232), (2, 231003)] {
        stage.platform.state().own.next_refusal = Some(code);
        stage.at(Place::Group(GROUP), OWNER).say("/status");
        wait::until("the answer", || stage.at(Place::Group(GROUP), OWNER).shown().len() == count).await;
    }
}

#[tokio::test]
async fn an_answer_that_fails_the_audit_arrives_without_its_address() {
    let stage = Stage::<Feishu>::started().await;
    {
        let mut state = stage.platform.state();
        state.own.audited = Some("ann@a.example");
        // With no draft, the answer is a new message however slow the model is.
        state.own.missing_scope = Some("cardkit:card:write");
    }
    stage.world.model.script([Reply::text("Write to ann@a.example today.")]);
    let shown = stage.private(OWNER).exchange("who?", "Write to […] today.").await;
    assert_has!(shown.text, "are left out");
}
