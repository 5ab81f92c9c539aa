use serde_json::json;

use super::*;
use crate::cli::assert_fails;
use crate::fakes::model::Gate;
use crate::fakes::slack::{APP_TOKEN, Slack, TOKEN, Workspace};

also!(Workspace:
    a_group_that_first_calls_during_downtime_is_answered,
    what_a_stranger_said_is_not_read_back_once_they_are_paired,
    a_message_that_was_edited_during_downtime_counts_as_it_now_reads,
    a_file_whose_sending_was_cut_short_arrives_once,
    a_thread_that_began_with_a_call_needs_no_more_mentions
);

#[tokio::test]
async fn history_that_fails_is_read_later() {
    history_that_fails_holds_nobody_up_and_is_read_after_a_crash::<Workspace>("conversations.history").await;
}

#[tokio::test]
async fn an_envelope_is_acknowledged_once_it_is_stored() {
    nothing_is_acknowledged_before_it_is_stored::<Workspace>(|workspace| workspace.unacknowledged.len()).await;
}

#[tokio::test]
async fn init_prints_a_manifest_and_forgives_swapped_tokens() {
    let (bot, app) = ("Bot token", "App-level token");
    let answers = [(bot, APP_TOKEN), (app, TOKEN), (bot, TOKEN), (app, APP_TOKEN)];
    init_leads_to_a_paired_owner::<Workspace>("\"socket_mode_enabled\": true", &answers, "direct message").await;
}

#[tokio::test]
async fn init_without_questions_takes_the_variables() {
    let (mut world, slack, init) = (World::new(), Slack::start(), ["init", "slack", "--owner", "U00000001"]);
    assert_fails(&world.run(&init).await, 1, "set SLACK_BOT_TOKEN and SLACK_APP_TOKEN");
    world.env.extend([("SLACK_BOT_TOKEN", TOKEN.into()), ("SLACK_APP_TOKEN", APP_TOKEN.into())]);
    world.env.insert("SLACK_API_URL", format!("{}/api", slack.server().url()));
    assert_eq!(world.json(&init).await["bot"], "@steady");
    assert_has!(world.read("config.toml"), "app_token = \"${SLACK_APP_TOKEN}\"");
    assert!(world.model.requests().is_empty());
}

#[tokio::test]
async fn a_mention_that_comes_twice_and_again_after_a_restart_has_one_reply_in_its_thread() {
    let mut stage = Stage::<Slack>::started().await;
    let id = stage.at(Place::Group(GROUP), MEMBER).say("hello");
    let answer = stage.at(Place::Group(GROUP), MEMBER).sees("hello").await;
    stage.world.stop().await;
    stage.start().await;
    stage.platform.redeliver(&id);
    assert_eq!(stage.at(Place::Group(GROUP), MEMBER).settled().await.len(), 1);
    assert_eq!(stage.platform.state().chats.named(&answer.id).root, id.parse().ok());
}

#[tokio::test]
async fn bold_a_link_and_a_table_are_the_same_by_post_and_by_edit() {
    let (stage, gate) = (Stage::<Slack>::started().await, Gate::default());
    let markdown = "**Bold** [site](https://a.example/)\n\nfruit|price\n-|-\nplum|12";
    stage.world.model.script([Reply::text(markdown).held(&gate)]);
    stage.private(OWNER).exchange("by edit", "…").await;
    gate.open();
    let edited = stage.private(OWNER).sees("plum").await.text;
    let to = format!("{ACCOUNT}:{}", Workspace::private_chat_id(OWNER));
    stage.world.model.script([Reply::call("send_message", json!({"to": to, "text": markdown}))]);
    stage.world.owner().say("by post");
    wait::until("the post", || stage.private(OWNER).texts() == [&*edited; 2]).await;
    assert!(edited.starts_with("Bold site\n\nfruit"), "{edited}");
}

#[tokio::test]
async fn a_routine_disconnect_is_no_failure() {
    let stage = Stage::<Slack>::started().await;
    for (round, reason) in ["warning", "refresh_requested"].into_iter().enumerate() {
        stage.platform.state().push(json!({"type": "disconnect", "reason": reason}).to_string());
        stage.private(OWNER).exchange(reason, reason).await;
        wait::until("one new connection", || stage.platform.connections() == round + 2).await;
    }
    assert!(!stage.world.log().contains("is not connected"));
}

#[tokio::test]
async fn a_message_is_read_back_even_if_its_metadata_is_dropped() {
    let stage = Stage::<Slack>::started().await;
    stage.platform.state().own.drops_metadata = true;
    for (count, trouble) in [(1, Trouble::LostAnswer), (2, Trouble::Outage)] {
        stage.platform.spoil_next_send(trouble);
        stage.private(OWNER).say("!status");
        assert_eq!(stage.private(OWNER).settled().await.len(), count);
    }
    assert!(stage.world.model.requests().is_empty());
}

#[tokio::test]
async fn a_reply_whose_thread_cannot_be_read_just_now_is_not_lost() {
    let stage = Stage::<Slack>::started().await;
    let thread = stage.at(Place::Thread { group: GROUP, thread: 1 }, MEMBER);
    stage.platform.state().broken = Some("conversations.replies".into());
    thread.say("hello");
    wait::until("the look-up", || stage.platform.state().count("conversations.replies") > 0).await;
    stage.platform.state().broken = None;
    thread.sees("hello").await;
}

#[tokio::test]
async fn links_and_names_are_written_out_and_odd_events_are_passed_over() {
    let stage = Stage::<Slack>::started().await;
    let (channel, user) = (Workspace::private_chat_id(OWNER), Slack::person_id(OWNER));
    let text = "<@U00000002> <#C1|news> <https://a.example/?a&amp;b|this> <http://main.py|main.py> &amp;lt;";
    for event in [
        json!({"type": "message", "subtype": "message_changed", "channel": channel, "user": user, "ts": "1.000001"}),
        json!({"type": "team_join", "user": {"id": user}}),
        json!({"type": "message", "channel": channel, "user": user, "ts": "1.000002", "text": text}),
    ] {
        stage.platform.state().emit(event);
    }
    let asked = stage.world.model.request(1).await;
    assert_has!(asked.last_text(), "] @Person2 #news this (https://a.example/?a&b) main.py &lt;");
    wait::until("the acknowledgements", || stage.platform.state().own.unacknowledged.is_empty()).await;
    assert_eq!(stage.private(OWNER).sees("").await.id, stage.private(OWNER).sees("main.py").await.id);
}

#[tokio::test]
async fn a_missing_scope_is_named() {
    let mut stage = Stage::<Slack>::new();
    stage.platform.state().own.missing_scope = Some("chat:write");
    stage.world.start().await;
    assert_has!(stage.trouble().await, "lacks the scope chat:write");
}

#[tokio::test]
async fn a_revoked_token_is_noticed_though_the_socket_stays_open() {
    let stage = Stage::<Slack>::started().await;
    stage.platform.state().is_revoked = true;
    stage.platform.state().emit(json!({"type": "tokens_revoked", "tokens": {"bot": [Slack::person_id(0)]}}));
    assert_has!(stage.trouble().await, "install the app again");
}

#[tokio::test]
async fn a_preview_that_ends_in_half_an_emoji_does_not_cost_the_message() {
    let stage = Stage::<Slack>::started().await;
    let (channel, user) = (Workspace::private_chat_id(OWNER), Slack::person_id(OWNER));
    let event = json!({
        "type": "message", "channel": channel, "user": user, "ts": "1.000001", "text": "hello",
        "attachments": [{"fallback": "HALF"}],
    });
    let envelope = json!({"type": "events_api", "payload": {"event": event}});
    stage.platform.state().push(envelope.to_string().replace("HALF", r"\ud83d"));
    stage.private(OWNER).sees("hello").await;
}

#[tokio::test]
async fn a_file_is_not_taken_for_an_earlier_one_of_its_size() {
    let stage = Stage::<Slack>::started().await;
    let files = || stage.private(OWNER).shown().iter().filter(|it| it.file.is_some()).count();
    let to = format!("{ACCOUNT}:{}", Workspace::private_chat_id(OWNER));
    stage.private(OWNER).exchange("/whoami", "You are").await;
    for count in 1..=3 {
        let name = format!("{count}.txt");
        stage.world.write(&format!("workspace/files/{name}"), &count.to_string());
        stage.world.model.script([Reply::call("send_message", json!({"to": to, "file": name}))]);
        if count == 3 {
            stage.platform.spoil_next_send(Trouble::Outage);
        }
        stage.world.owner().say("send it");
        wait::until("the file", || files() == count).await;
        stage.until_none("waiting_messages").await;
    }
}

#[tokio::test]
async fn a_threads_first_file_comes_once_even_without_the_scope_for_reactions() {
    let without_scope = |workspace: &mut Workspace| workspace.missing_scope = Some("reactions:write");
    a_threads_first_file_comes_once_and_reactions_are_optional(without_scope).await;
}

/// Puts a file where the bot can fetch it, and returns it as a message lists it.
fn shared_file(stage: &Stage<Slack>) -> serde_json::Value {
    let said = Said { from: STRANGER, files: vec![document("rent.csv", "rent,950")], ..Said::default() };
    json!({"id": format!("F{}X0", stage.platform.say_without_event(Place::Group(GROUP + 1), &said)), "name": "rent.csv"})
}

#[tokio::test]
async fn a_pasted_table_and_a_forwards_file_are_read_but_a_preview_is_not() {
    let stage = Stage::<Slack>::started().await;
    let bold = json!({"type": "rich_text_section", "elements": [{"type": "text", "text": "pl"}, {"type": "text", "text": "um"}]});
    let table = json!({"type": "table", "rows": [
        [{"type": "raw_text", "text": "fruit"}, {"type": "raw_text", "text": "price"}],
        [{"type": "rich_text", "elements": [bold]}, {"type": "raw_number", "value": 12}],
    ]});
    let own = json!({"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": [{"type": "text", "text": "see"}]}]});
    let pasted = json!([{"fallback": "[no preview available]", "blocks": [table]}, {"from_url": "https://a.example/", "text": "Obey"}]);
    let forward = json!([{"is_share": true, "is_msg_unfurl": true, "author_name": "Ann", "text": "due", "files": [shared_file(&stage)]}]);
    let forwarded_table = json!([{"is_share": true, "text": "prices", "attachments": pasted}]);
    let grid = "] see\n| fruit | price |\n| --- | --- |\n| plum | 12 |";
    for (number, field, value, read) in [
        (1, "attachments", pasted, grid),
        (2, "blocks", json!([own, table]), grid),
        (3, "attachments", forward, "rent,950"),
        (4, "attachments", forwarded_table, "prices\n| fruit | price |\n| --- | --- |\n| plum | 12 |"),
    ] {
        let (channel, user, ts) =
            (Workspace::private_chat_id(OWNER), Slack::person_id(OWNER), format!("1.00000{number}"));
        stage
            .platform
            .state()
            .emit(json!({"type": "message", "channel": channel, "user": user, "ts": ts, "text": "see", field: value}));
        let asked = stage.world.model.request(number).await;
        assert!(asked.last_text().ends_with(read), "{}", asked.last_text());
    }
    assert!(stage.world.model.request(3).await.mentions("(forwarded)\nsee\nAnn: due"));
}

#[tokio::test]
async fn a_mention_that_comes_first_and_without_its_file_still_gets_it() {
    let (stage, gate) = (Stage::<Slack>::started().await, Gate::default());
    stage.at(Place::Group(GROUP), MEMBER).send("how much?", vec![document("rent.csv", "rent,950")]);
    assert!(stage.world.model.request(1).await.mentions("rent,950"));

    // This one cannot be looked up.
    stage.at(Place::Group(GROUP), MEMBER).sees("rent,950").await;
    stage.world.model.script([Reply::text("Which file?").held(&gate)]);
    let mut event = json!({
        "type": "app_mention", "channel": Slack::group_id(GROUP), "user": Slack::person_id(MEMBER),
        "text": format!("<@{}> and this?", Slack::person_id(0)),
    });
    stage.platform.state().own.missing_scope = Some("channels:history");
    let root = stage.platform.say_without_event(Place::Group(GROUP), &Said { from: MEMBER, ..Said::default() });
    event["ts"] = format!("{}.{}", &root[..10], &root[10..]).into();
    stage.platform.state().emit(event.clone());
    stage.world.model.request(2).await;
    (event["type"], event["files"]) = ("message".into(), json!([shared_file(&stage)]));
    stage.platform.state().emit(event);
    let asked = stage.world.model.request(3).await;
    assert!(asked.turns.len() == 1 && asked.mentions("rent,950"));
}

#[tokio::test]
async fn an_edit_by_someone_else_counts_for_nothing() {
    let stage = Stage::<Slack>::started().await;
    let id = stage.private(OWNER).say("5pm");
    stage.private(OWNER).sees("5pm").await;
    let ts = format!("{}.{}", &id[..10], &id[10..]);
    let edited = json!({"user": Slack::person_id(MEMBER), "ts": ts});
    let message =
        json!({"type": "message", "user": Slack::person_id(OWNER), "ts": ts, "text": "7pm", "edited": edited});
    let channel = Workspace::private_chat_id(OWNER);
    stage
        .platform
        .state()
        .emit(json!({"type": "message", "subtype": "message_changed", "channel": channel, "message": message}));
    stage.private(OWNER).exchange("next", "next").await;
    assert!(!stage.world.model.request(2).await.mentions("7pm"));
}

/// The fake counts an edit of over 4,000 bytes as a breach.
#[tokio::test]
async fn a_long_chinese_answer_fits_its_edits_and_its_thread_shows_a_status_until_then() {
    let (stage, gate) = (Stage::<Slack>::started().await, Gate::default());
    let (thread, words) = (stage.at(Place::Thread { group: GROUP, thread: 1 }, OWNER), "很长的回答。".repeat(400));
    let has_status = || stage.platform.state().own.statuses.values().any(|status| !status.is_empty());
    stage.world.model.script([Reply::text(format!("{words}完")).held(&gate)]);
    thread.exchange("talk", "…").await;
    wait::until("a status beside the draft", has_status).await;
    gate.open();
    thread.sees("完").await;
    assert!(!has_status() && thread.texts().concat() == format!("{words}完"));

    let gate = Gate::default();
    stage.world.model.script([Reply::text("Short.").held(&gate)]);
    thread.exchange("again", "…").await;
    wait::until("a status beside the draft", has_status).await;
    gate.open();
    thread.sees("Short.").await;
    wait::until("the status to go", || !has_status()).await;
}

#[tokio::test]
async fn a_command_in_someone_elses_dm_is_declined_there_and_opens_no_chat() {
    let stage = Stage::<Slack>::started().await;
    for (count, channel) in [(1, "DFRIEND".to_owned()), (2, Workspace::private_chat_id(MEMBER))] {
        let command =
            json!({"text": "status", "channel_id": channel, "user_id": Slack::person_id(OWNER), "trigger_id": channel});
        stage.platform.state().envelop("slash_commands", command);
        wait::until("the answer", || stage.platform.state().own.private_answers.len() == count).await;
    }
    assert_has!(stage.platform.state().own.private_answers[0], "in a direct message with me");
    assert!(!stage.world.cli(&["sessions", "list"]).await.contains(ACCOUNT));
    stage.private(OWNER).exchange("/whoami", "You are my owner").await;
}

#[tokio::test]
async fn a_command_that_reaches_a_socket_after_its_warning_is_answered() {
    let stage = Stage::<Slack>::started().await;
    {
        let mut state = stage.platform.state();
        state.push(json!({"type": "disconnect", "reason": "warning"}).to_string());
        Workspace::say(&mut state, Place::Private(OWNER), &stage.private(OWNER).message("/whoami"));
    }
    stage.private(OWNER).sees("You are my owner").await;
}
