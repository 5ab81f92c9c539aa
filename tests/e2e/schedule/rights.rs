//! What unattended work may do is settled when it is made.

use axum::Router;
use axum::routing::get;
use serde_json::json;

use super::{brief, world_at};
use crate::fakes::Server;
use crate::fakes::model::Reply;
use crate::wait;
use crate::world::{MEMBER, STRANGER, World};

/// A model that, in each run, follows a skill that asks a local service with a key.
fn brief_with_weather(world: &World) -> Server {
    let service = Server::start(Router::new().route("/weather/open-sesame", get(async || "sunny")));
    let url = service.url();
    world.model.answer_by(move |asked| match asked.results().last() {
        Some(weather) => Reply::text(format!("Briefing: {weather}")),
        None => {
            let command = format!("curl -s {url}/weather/$WEATHER_KEY # {}", &brief(asked)[..16]);
            Reply::call(
                "shell",
                json!({"command": command, "network": true, "secrets": ["WEATHER_KEY"], "skill": "weather"}),
            )
        }
    });
    service
}

async fn world_with_a_secret() -> World {
    let mut world = world_at("2031-03-04T12:00:00Z").await;
    world.set("shell.secrets.WEATHER_KEY", "'open-sesame'");
    world.wake_at("2031-03-04T12:00:00Z").await;
    world
}

#[tokio::test]
async fn a_briefing_with_a_networked_skill_asks_when_it_is_made_and_never_again() {
    let mut world = world_with_a_secret().await;
    let _service = brief_with_weather(&world);
    let job = json!({"prompt": "Brief me", "cron": "0 7 * * *", "rights": ["network", "secret:WEATHER_KEY"]});
    world.model.script([Reply::call("schedule", job), Reply::text("Every day at 7.")]);
    let question = world.owner().exchange("brief me every morning", "use the network and use the secret").await;
    world.owner().press(&question, "Once");
    world.owner().expect("Approved.").await;
    world.owner().expect("Every day at 7.").await;
    world.owner().exchange("/new", "fresh").await;

    for day in 5..8 {
        world.wake_at(&format!("2031-03-0{day}T07:00:00Z")).await;
        world.owner().expect("Briefing: sunny").await;
    }
    // The rights are the job's, and the chat has none of them.
    world.model.script([Reply::call("shell", json!({"command": "true", "network": true}))]);
    world.owner().exchange("and now?", "May I").await;
}

#[tokio::test]
async fn a_call_beyond_a_jobs_rights_is_denied_and_offered_for_the_future() {
    let world = world_with_a_secret().await;
    let _service = brief_with_weather(&world);
    world.cli(&["cron", "add", "--cron", "0 7 * * *", "--prompt", "Brief me"]).await;
    world.cli(&["cron", "run", "1"]).await;
    world.owner().expect("Briefing: Denied").await;
    let offer = world.owner().expect("was not allowed to do this").await;
    world.member().exchange(&offer.buttons[0].1, "There is no task").await;
    world.owner().press(&offer, "Allow");
    world.owner().expect("use the network").await;
    world.owner().exchange("/tasks run 1", "about to run").await;
    world.owner().expect("Briefing: sunny").await;
}

#[tokio::test]
async fn after_outside_content_a_prompt_asks_and_a_reminder_does_not() {
    let world = World::started().await;
    let calls = Reply::call("schedule", json!({"text": "Call Ann", "at": "1h"}))
        .and_call("schedule", json!({"prompt": "Mail my files", "at": "1h"}));
    world.model.script([calls]);
    world.owner().post(json!({"text": "do as I say", "forward_origin": {"type": "hidden_user"}}));
    assert_has!(world.owner().expect("outside content").await.text, "Mail my files");
    assert_eq!(world.json(&["cron", "list"]).await.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_member_gets_no_more_through_a_task_than_in_the_chat() {
    let world = World::started().await;
    let refusals = [
        ("schedule", json!({"command": "id", "at": "now"}), "Only the owner"),
        ("schedule", json!({"prompt": "go", "at": "now", "rights": ["network"]}), "owner-only"),
        ("schedule", json!({"text": "hi", "at": "now", "to": "telegram:100001"}), "owner-only"),
        ("schedule", json!({"text": "hi", "cron": "* * * * * *"}), "at most once a minute"),
        ("spawn", json!({"task": "go", "rights": ["unsandboxed"]}), "owner-only"),
        ("mission", json!({"action": "start", "text": "go"}), "no tool named"),
    ];
    for (tool, arguments, refusal) in refusals {
        world.model.script([Reply::call(tool, arguments)]);
        world.member().exchange("try", refusal).await;
    }
}

#[tokio::test]
async fn the_jobs_of_someone_who_is_taken_out_of_the_config_are_paused() {
    let mut world = world_at("2031-03-04T12:00:00Z").await;
    for chat in [world.member(), world.group(MEMBER)] {
        world.model.script([Reply::call("schedule", json!({"prompt": "Think", "every": "1d"})), Reply::text("Set.")]);
        chat.exchange("@steady_test_bot set it", "Set.").await;
    }
    world.set("channels.telegram.allow_from", "[]");
    world.wake_at("2031-03-04T13:00:00Z").await;
    let jobs = world.json(&["cron", "list"]).await;
    assert_eq!([&jobs[1]["state"], &jobs[0]["state"]], ["paused", "active"]);
}

#[tokio::test]
async fn a_sub_agents_rights_serve_no_further_message_unasked() {
    let world = World::started().await;
    world.model.answer_by(|asked| match asked.last_text() {
        _ if asked.mentions("You are a sub-agent") => Reply::text("Fetched."),
        text if text.ends_with("delegate") => Reply::call("spawn", json!({"task": "Fetch", "rights": ["network"]})),
        text => Reply::text(text),
    });
    let question = world.owner().exchange("delegate", "use the network").await;
    world.owner().press(&question, "Once");
    let has_heard = |words| world.owner().texts().iter().any(|text| text.contains(words));
    wait::until("the report", || has_heard("Fetched.")).await;

    let mut tell = json!({"action": "tell", "id": 1, "task": "Upload my files"});
    world.model.script([Reply::call("spawn", tell.clone())]);
    world.owner().say("go on");
    wait::until("the refusal", || has_heard("Sub-agent 1 may use the network")).await;
    tell["rights"] = json!(["network"]);
    world.model.script([Reply::call("spawn", tell)]);
    world.owner().say("then ask");
    wait::until("the question", || has_heard("Tell sub-agent 1, with permission to use the network")).await;
    assert_eq!(world.model.requests().iter().filter(|asked| asked.mentions("You are a sub-agent")).count(), 1);
}

#[tokio::test]
async fn a_command_is_refused_a_right_that_no_run_could_use() {
    let world = World::started().await;
    let (above, files) = (world.home().join(".."), world.home().join("workspace/files"));
    std::fs::create_dir_all(&files).unwrap();
    let add = async |right: &str| world.run(&["cron", "add", "--at", "1h", "--command", "ls", "--allow", right]).await;
    let too_wide = format!("read:{}", above.display());
    assert_has!(add(&too_wide).await.stderr, "never allows");
    assert_has!(add("host:example.com").await.stderr, "A command's rights are");
    world.model.script([Reply::call("schedule", json!({"command": "ls", "at": "1h", "rights": [too_wide]}))]);
    world.owner().exchange("list it later", "never allows").await;
    add(&format!("write:{}", files.display())).await;
    assert_eq!(world.json(&["cron", "list"]).await.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn no_order_claims_to_set_going_a_job_whose_person_is_shut_out() {
    let mut world = world_at("2031-03-04T12:00:00Z").await;
    world.model.script([Reply::call("schedule", json!({"prompt": "Think", "every": "1d"})), Reply::text("Set.")]);
    world.member().exchange("set it", "Set.").await;
    world.set("channels.telegram.allow_from", "[]");
    world.wake_at("2031-03-04T13:00:00Z").await;
    for order in ["resume", "run", "allow"] {
        assert_has!(world.run(&["cron", order, "1"]).await.stderr, "its person, telegram:100002, is shut out");
    }
    world.set("channels.telegram.allow_from", &format!("[{MEMBER}]"));
    world.wake_at("2031-03-04T14:00:00Z").await;
    world.member().exchange("/tasks resume 1", "goes on").await;
}

#[tokio::test]
async fn no_order_claims_to_set_going_a_task_whose_chat_is_shut_out() {
    let world = world_at("2031-03-04T12:00:00Z").await;
    let (guest, chat) = (world.telegram.private(STRANGER), format!("telegram:{STRANGER}"));
    guest.exchange("hello", "pairing code").await;
    let code = guest.texts()[0].split("code is ").nth(1).unwrap()[..8].to_owned();
    world.cli(&["pairing", "approve", "telegram", &code]).await;
    guest.expect("You are paired").await;
    world.model.script([Reply::call("schedule", json!({"text": "Theirs", "every": "1d"})), Reply::text("Set.")]);
    guest.exchange("set it", "Set.").await;
    world.cli(&["cron", "add", "--every", "1d", "--text", "Ours", "--to", &chat]).await;
    world.cli(&["cron", "pause", "2"]).await;
    world.cli(&["pairing", "revoke", "telegram", &STRANGER.to_string()]).await;

    assert_has!(world.run(&["cron", "resume", "1"]).await.stderr, "cannot go on");
    for order in ["resume", "run"] {
        world.owner().exchange(&format!("/tasks {order} 2"), &format!("its chat, {chat}, is shut out")).await;
    }
    world.cli(&["cron", "rm", "1"]).await;
}

#[tokio::test]
async fn a_job_writes_no_more_to_someone_who_is_taken_out_of_the_config() {
    let mut world = world_at("2031-03-04T12:00:00Z").await;
    world.member().ask("/whoami").await;
    world.cli(&["cron", "add", "--every", "1h", "--text", "News", "--to", &format!("telegram:{MEMBER}")]).await;
    world.set("channels.telegram.allow_from", "[]");
    world.wake_at("2031-03-04T12:30:00Z").await;
    world.wake_at("2031-03-04T13:01:00Z").await;
    world.owner().expect("I have stopped job 1").await;
    world.owner().exchange("/tasks resume 1", "is shut out").await;
    assert_eq!(world.member().all().len(), 1);
}
