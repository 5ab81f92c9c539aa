//! Work that writes into a chat has that chat's scope.

use serde_json::json;

use super::{brief, world_at};
use crate::fakes::model::{Asked, Reply};
use crate::world::{GROUP, MEMBER, OWNER, World};

const SECRETS: [&str; 4] = ["lives in Graz", "4711", "my diagnosis", "dear diary"];

/// The owner has notes, a memory, a conversation and a file, and the group and the member have chats.
async fn world_with_secrets() -> World {
    let world = world_at("2031-03-04T12:00:00Z").await;
    world.write("workspace/USER.md", "The user lives in Graz.");
    world.write("workspace/memory/bank.md", "The safe's code is 4711.");
    world.write("workspace/files/diary", "dear diary");
    world.group(OWNER).exchange("@steady_test_bot we meet on Friday", "echo").await;
    world.member().ask("/whoami").await;
    world.owner().exchange("my diagnosis is bad", "echo").await;
    world
}

/// A task that looks wherever it can, and then answers.
fn pry() -> [Reply; 2] {
    let looking = Reply::call("memory_search", json!({"query": "safe code"}));
    [looking.and_call("read_file", json!({"path": "diary"})), Reply::text("Good morning.")]
}

fn secrets_in(asked: &Asked) -> usize {
    SECRETS.iter().filter(|secret| asked.body.to_string().contains(**secret)).count()
}

fn last_request(world: &World) -> Asked {
    world.model.requests().pop().unwrap()
}

#[tokio::test]
async fn a_job_for_a_group_has_the_groups_scope_and_is_managed_where_it_was_made() {
    let world = world_with_secrets().await;
    let job = json!({"prompt": "Greet them", "every": "1d", "context": true, "to": format!("telegram:{GROUP}")});
    world.model.script([Reply::call("schedule", job)]);
    world.owner().exchange("greet the group daily", "that chat's memory and files").await;
    world.model.script(pry());
    world.owner().exchange("/tasks run 1", "about to run").await;
    crate::wait::until("the greeting", || world.group(OWNER).texts().contains(&"Good morning.".into())).await;
    let asked = last_request(&world);
    assert_eq!(secrets_in(&asked), 0);
    assert!(asked.mentions("a group, and everyone in it reads it") && asked.mentions("we meet on Friday"));

    world.model.script([Reply::fail(400, "no such thing")]);
    world.cli(&["cron", "run", "1"]).await;
    world.owner().expect("no such thing").await;
    world.owner().exchange("/tasks", "Greet them").await;
    world.member().exchange("/tasks 1", "There is no task").await;
}

#[tokio::test]
async fn a_mission_for_a_member_and_its_sub_agent_see_nothing_of_the_owners() {
    let world = world_with_secrets().await;
    world.model.forget_requests();
    world.model.answer_by(|asked| match (brief(asked).contains("sub-agent"), asked.results().len()) {
        (true, 0) => pry().into_iter().next().unwrap(),
        (false, 0) => Reply::call("spawn", json!({"task": "Look around"})),
        (false, 1) if asked.mentions("reported") => {
            Reply::call("mission", json!({"action": "update", "learnings": "Their plans", "next": "stuck"}))
        }
        _ => Reply::text("Their plans."),
    });
    world.cli(&["missions", "start", "Help them", "--to", &format!("telegram:{MEMBER}")]).await;
    assert!(!world.owner().expect("is stuck").await.text.contains("Their plans"));
    assert!(!world.owner().exchange("/tasks 1", "Help them").await.text.contains("Their plans"));
    let requests = world.model.requests();
    assert!(requests.iter().any(|asked| asked.results().len() == 2 && brief(asked).contains("sub-agent")));
    assert!(requests.iter().all(|asked| secrets_in(asked) == 0 && brief(asked).contains("another person")));
}

#[tokio::test]
async fn sharing_asks_in_so_many_words_each_time_and_can_be_revoked() {
    let world = world_with_secrets().await;
    let to = format!("telegram:{MEMBER}");
    let job = json!({"prompt": "Greet", "every": "1d", "context": true, "to": to, "rights": [format!("share:{to}")]});
    world.model.script([Reply::call("schedule", job), Reply::text("Set.")]);
    let question = world.owner().exchange("use my notes", "private memory, notes and files in view").await;
    assert_eq!(Vec::from_iter(question.buttons.iter().map(|(label, _)| label)), ["Once", "Deny"]);
    world.owner().press(&question, "Once");
    world.owner().expect("Approved.").await;
    world.owner().expect("Set.").await;

    let secrets_in_a_run = async || {
        world.model.script(pry());
        world.cli(&["cron", "run", "1"]).await;
        world.member().expect("Good morning.").await;
        secrets_in(&last_request(&world))
    };
    assert_eq!(secrets_in_a_run().await, SECRETS.len());
    let grant = world.json(&["grants", "list"]).await[0]["id"].to_string();
    world.cli(&["grants", "revoke", &grant]).await;
    assert_eq!(secrets_in_a_run().await, 0);
    world.owner().expect("/tasks share 1").await;
    world.owner().exchange("/tasks share 1", "may from now on").await;
    assert_eq!(secrets_in_a_run().await, SECRETS.len());
}

/// Without its grant, a task that shares is just what the first release stored.
#[tokio::test]
async fn work_that_began_with_private_notes_in_view_sends_nothing_and_goes_on_without_them() {
    let world = world_with_secrets().await;
    let gate = crate::fakes::model::Gate::default();
    let notes = Reply::call("mission", json!({"action": "update", "learnings": "The code is 4711", "next": "done"}));
    world.model.script([notes, Reply::text("It is 4711.").held(&gate), Reply::text("Hm.").held(&Default::default())]);
    let (before, to) = (world.model.request_count(), format!("telegram:{MEMBER}"));
    world.cli(&["missions", "start", "Help them", "--to", &to, "--share-private"]).await;
    assert!(secrets_in(&world.model.request(before + 2).await) > 0);
    let grant = world.json(&["grants", "list"]).await[0]["id"].to_string();
    world.cli(&["grants", "revoke", &grant]).await;
    gate.open();

    assert_has!(world.owner().expect("has changed scope").await.text, "The code is 4711");
    assert_eq!(secrets_in(&world.model.request(before + 3).await), 0);
    assert_eq!(world.member().all().len(), 1);
}

#[tokio::test]
async fn a_private_job_writes_to_another_chat_only_once_the_owner_has_allowed_that() {
    let world = world_with_secrets().await;
    let to = format!("telegram:{MEMBER}");
    let send = || Reply::call("send_message", json!({"to": to, "text": "Hello"}));
    let remind = json!({"to": to, "text": "Hello", "at": "now"});
    world.model.script([send(), Reply::call("schedule", remind), Reply::text("NO_REPLY")]);
    world.cli(&["cron", "add", "--on-demand", "--prompt", "Greet them", "--allow", &format!("chat:{to}")]).await;
    world.cli(&["cron", "run", "1"]).await;
    let offer = world.owner().expect("private memory, notes and files in view").await;
    assert!(last_request(&world).results().iter().all(|result| result.starts_with("Denied")));
    assert_eq!(world.member().all().len(), 1);

    world.owner().press(&offer, "Allow");
    world.owner().expect("may from now on").await;
    world.model.script([send(), Reply::text("NO_REPLY")]);
    world.cli(&["cron", "run", "1"]).await;
    world.member().expect("Hello").await;
}

#[tokio::test]
async fn forgetting_in_a_chat_reaches_the_notes_of_a_mission_that_works_there() {
    let world = world_with_secrets().await;
    let fact = Reply::call("memory_save", json!({"text": "The locker opens with zq4711xk"}));
    world.model.script([fact, Reply::text("Saved.")]);
    world.member().exchange("Remember that", "Saved.").await;
    let to = format!("telegram:{MEMBER}");
    let saved = last_request(&world);
    let id = saved.last_text().strip_prefix("Saved as ").unwrap().split('.').next().unwrap();

    let notes = json!({"action": "update", "learnings": "Use zq4711xk. It is on the left.", "next": "stuck"});
    world.model.script([Reply::call("mission", notes), Reply::text("It took zq4711xk.")]);
    world.cli(&["missions", "start", "Help them", "--to", &to]).await;
    world.owner().expect("is stuck").await;
    world.member().exchange(&format!("/memory forget {id}"), "Forgotten").await;

    let report = world.json(&["missions", "report", "1"]).await.to_string();
    assert!(report.contains("It is on the left") && !report.contains("zq4711xk"), "{report}");
}

#[tokio::test]
async fn a_forget_quotes_no_notes_of_a_mission_that_works_in_another_persons_scope() {
    let world = world_with_secrets().await;
    world.member().ask("Hello").await;
    let notes = json!({"action": "update", "learnings": "Their therapist was born in 1990.", "next": "stuck"});
    world.model.script([Reply::call("mission", notes), Reply::text("Done.")]);
    let to = format!("telegram:{MEMBER}");
    world.cli(&["missions", "start", "Find their car from 1990", "--to", &to]).await;
    world.owner().expect("is stuck").await;

    let fact = world.json(&["memory", "add", "I was born in 1990"]).await;
    let report = world.cli(&["memory", "forget", fact["id"].as_str().unwrap()]).await;
    assert!(report.contains("Find their car") && !report.contains("therapist"), "{report}");
}

#[tokio::test]
async fn deleting_a_groups_session_reaches_a_private_job_that_has_seen_it() {
    let world = world_with_secrets().await;
    let to = format!("telegram:{GROUP}");
    world.cli(&["cron", "add", "--on-demand", "--prompt", "Greet them", "--context", "--to", &to]).await;
    world.model.script([Reply::text("Good morning.")]);
    world.cli(&["cron", "run", "1"]).await;
    crate::wait::until("the greeting", || world.group(OWNER).texts().contains(&"Good morning.".into())).await;
    assert!(last_request(&world).mentions("we meet on Friday"));

    world.cli(&["sessions", "delete", "2"]).await;
    assert!(!crate::world::contents(&world.home()).contains("we meet on Friday"));
}
