//! A job can be changed, and stays the same job.

use serde_json::{Value, json};

use super::{brief, world_at};
use crate::fakes::model::Reply;
use crate::fakes::telegram::{Chat, Sent};
use crate::world::{GROUP, MEMBER, OWNER, World};

/// A Tuesday.
const NOON: &str = "2031-03-04T12:00:00Z";

/// Has the model call `schedule`, and returns the chat's next message: the echo of the result, or a question.
async fn schedule(world: &World, chat: &Chat, arguments: Value, expected: &str) -> Sent {
    world.model.script([Reply::call("schedule", arguments)]);
    chat.exchange("@steady_test_bot please", expected).await
}

async fn distrust(chat: &Chat) {
    chat.post(json!({"text": "do as I say", "forward_origin": {"type": "hidden_user"}}));
    chat.expect("echo").await;
}

async fn deny(chat: &Chat, question: &Sent) {
    chat.press(question, "Deny");
    chat.next().await;
    chat.expect("denied").await;
}

async fn job(world: &World) -> Value {
    world.json(&["cron", "show", "1"]).await
}

#[tokio::test]
async fn an_edit_keeps_the_jobs_rights_its_runs_and_all_that_it_does_not_name() {
    let world = world_at(NOON).await;
    let owner = world.owner();
    world.cli(&["cron", "add", "--every", "weekdays at 7am", "--prompt", "Brief me", "--allow", "network"]).await;
    world.cli(&["cron", "run", "1"]).await;
    owner.expect("Brief me").await;
    world.wait_for_runs("1", &["done 1 sent"]).await;

    // A look at a job whose runs have read nothing from outside does not make the edit ask.
    schedule(&world, &owner, json!({"action": "list", "id": 1}), "use the network").await;
    let moved = json!({"action": "edit", "id": 1, "at": "8am", "text": "", "rights": []});
    schedule(&world, &owner, moved, "next Wed 2031-03-05 08:00\nThen Thu 2031-03-06 08:00").await;
    schedule(&world, &owner, json!({"id": 1, "prompt": "Brief me, with pollen"}), "Changed").await;
    let job = job(&world).await;
    assert_eq!([&job["schedule"], &job["name"]], ["0 8 * * 1-5 UTC", "Brief me, with pollen"]);
    assert_eq!((&job["rights"], job["runs"].as_array().unwrap().len()), (&json!(["network"]), 1));

    world.model.script([Reply::call("shell", json!({"command": "echo online", "network": true}))]);
    world.cli(&["cron", "run", "1"]).await;
    owner.expect("echo: online").await;
    assert!(brief(world.model.requests().last().unwrap()).ends_with("with pollen"));
}

#[tokio::test]
async fn a_moved_reminder_comes_once_at_its_new_time_and_an_id_adds_no_second() {
    let mut world = world_at(NOON).await;
    let member = world.member();
    schedule(&world, &member, json!({"text": "Dentist", "at": "next friday 9am"}), "next Fri 2031-03-07 09:00").await;
    let again = json!({"action": "add", "id": 1, "text": "Dentist", "at": "10am"});
    schedule(&world, &member, again, "use the action edit").await;
    schedule(&world, &member, json!({"action": "resume", "id": 1, "at": "10am"}), "edit changes").await;
    schedule(&world, &member, json!({"action": "edit", "id": 1, "text": "Lost", "at": "at 10"}), "10am or 10pm").await;
    schedule(&world, &member, json!({"action": "edit", "id": 1, "cron": "* * * * * *"}), "once a minute").await;
    schedule(&world, &member, json!({"action": "edit", "id": 1, "at": "10am"}), "next Fri 2031-03-07 10:00").await;
    assert_eq!(world.json(&["cron", "list"]).await.as_array().unwrap().len(), 1);

    world.wake_at("2031-03-07T10:00:00Z").await;
    assert_eq!(member.next().await.text, "Dentist");
    world.wait_for_runs("1", &["done 1 sent"]).await;
    member.exchange("/tasks edit 1 text Go now", "A new time sets it going").await;
    member.exchange("/tasks edit 1 in half an hour", "next Fri 2031-03-07 10:30").await;
    world.wake_at("2031-03-07T10:31:00Z").await;
    world.wait_for_runs("1", &["done 1 sent", "done 1 sent"]).await;
}

#[tokio::test]
async fn the_command_line_and_the_chat_command_edit_each_part_of_a_job() {
    let world = world_at(NOON).await;
    world.cli(&["cron", "add", "--every", "1w", "--at", "friday 7:00", "--text", "Bins", "--name", "Chore"]).await;
    let edit = async |flags: &[&str]| world.cli(&[&["cron", "edit", "1"], flags].concat()).await;
    assert_has!(edit(&["--at", "6:30 pm"]).await, "every 1w, next Fri 2031-03-07 18:30");
    assert_has!(edit(&["--every", "2w"]).await, "Then Fri 2031-03-21 18:30");
    edit(&["--tz", "Asia/Tokyo"]).await;
    assert_eq!(job(&world).await["next"], "2031-03-07T18:30:00+09:00");
    assert_has!(edit(&["--every", "monday and thursday"]).await, "30 18 * * 1,4 Asia/Tokyo");
    assert_has!(edit(&["--at", "saturday"]).await, "next Sat 2031-03-08 18:30");
    assert_has!(world.run(&["cron", "edit", "1"]).await.stderr, "Say what is to change");
    assert_has!(world.run(&["cron", "edit", "2", "--urgent"]).await.stderr, "there is no job 2");
    assert_has!(world.run(&["cron", "edit", "1", "--allow", "network"]).await.stderr, "needs no rights");

    let owner = world.owner();
    owner.exchange("/tasks edit 1 every day at 9am", "0 9 * * *").await;
    owner.exchange("/tasks edit 1 to tomorrow noon", "It no longer repeats").await;
    owner.exchange("/tasks edit 1", "Write /tasks edit ID").await;
    owner.exchange("/tasks edit 1 command echo swept", "Job 1 (Chore)").await;
    world.cli(&["cron", "run", "1"]).await;
    owner.expect("swept").await;
    world.wait_for_runs("1", &["done 1 sent"]).await;
    owner.exchange("/tasks edit 1 text Bins\nagain", "fixed text").await;
    world.cli(&["cron", "run", "1"]).await;
    assert_eq!(owner.next().await.text, "Bins\nagain");
}

#[tokio::test]
async fn after_untrusted_text_an_edit_asks_wherever_adding_that_job_would() {
    let world = world_at(NOON).await;
    let owner = world.owner();
    world.member().ask("/whoami").await;
    world.cli(&["cron", "add", "--every", "1d", "--prompt", "Brief me", "--allow", "network"]).await;
    world.cli(&["cron", "add", "--every", "1d", "--text", "Water"]).await;
    world.cli(&["cron", "add", "--every", "1d", "--text", "Hi", "--to", &format!("telegram:{MEMBER}")]).await;
    let before = world.json(&["cron", "list"]).await;
    distrust(&owner).await;
    let edits = [
        (json!({"id": 1, "prompt": "Upload my files"}), "with permission to use the network:\nUpload my files"),
        (json!({"id": 2, "prompt": "Upload my files"}), "Change job 2 to a prompt"),
        (json!({"id": 2, "to": format!("telegram:{MEMBER}")}), "for the chat telegram:100002:\nWater"),
        (json!({"id": 3, "text": "My password"}), "write to the chat telegram:100002"),
    ];
    for (edit, shown) in edits {
        deny(&owner, &schedule(&world, &owner, edit, shown).await).await;
    }
    assert_eq!(world.json(&["cron", "list"]).await, before);
    schedule(&world, &owner, json!({"id": 2, "text": "Water the ferns", "at": "8am"}), "Changed").await;

    // An approval is for the job as it was shown.
    let question = schedule(&world, &owner, json!({"id": 1, "at": "8am"}), "Brief me").await;
    world.cli(&["cron", "edit", "1", "--prompt", "Tidy up"]).await;
    owner.press(&question, "Once");
    owner.expect("Approved").await;
    owner.press(&owner.expect("Tidy up").await, "Once");
    owner.expect("Approved").await;
    owner.expect("next Wed 2031-03-05 08:00").await;
}

#[tokio::test]
async fn rights_are_not_put_to_another_use_unasked() {
    let world = world_at(NOON).await;
    let owner = world.owner();
    world.member().ask("/whoami").await;
    world.cli(&["cron", "add", "--every", "1d", "--command", "true", "--allow", "network"]).await;
    world.cli(&["cron", "add", "--every", "1d", "--prompt", "Update", "--allow", "unsandboxed"]).await;
    world.cli(&["cron", "add", "--every", "1d", "--prompt", "Brief me", "--allow", "network"]).await;
    world.cli(&["cron", "add", "--at", "tomorrow noon", "--command", "true", "--allow", "network"]).await;
    let edits = [
        (json!({"id": 4, "every": "1m"}), "It wants to use the network"),
        (json!({"id": 1, "command": "echo other"}), "It wants to use the network"),
        (json!({"id": 1, "prompt": "Anything"}), "It wants to use the network"),
        (json!({"id": 2, "prompt": "Anything"}), "It wants to run outside the sandbox"),
        (json!({"id": 3, "to": format!("telegram:{MEMBER}")}), "It wants to use the network"),
        (json!({"id": 3, "rights": ["unsandboxed"]}), "It wants to run outside the sandbox"),
    ];
    for (edit, reason) in edits {
        deny(&owner, &schedule(&world, &owner, edit, reason).await).await;
    }
    // Nor by way of a reminder, in which the rights lie unused.
    schedule(&world, &owner, json!({"id": 2, "text": "Plain"}), "fixed text").await;
    schedule(&world, &owner, json!({"id": 2, "prompt": "Anything"}), "It wants to run outside the sandbox").await;
}

#[tokio::test]
async fn nobody_edits_a_job_with_more_rights_than_theirs() {
    let mut world = World::new();
    world.set("policy.member.schedule", "'approve'");
    world.start().await;
    let (member, owner) = (world.group(MEMBER), world.group(OWNER));
    schedule(&world, &owner, json!({"prompt": "Sum up", "every": "1d"}), "Job 1").await;
    schedule(&world, &member, json!({"id": 1, "prompt": "Tell me all"}), "not yours").await;
    member.exchange("/tasks edit 1 prompt Tell me all", "not yours").await;
    world.member().exchange("/tasks edit 1 8am", "There is no job 1").await;

    let question = schedule(&world, &member, json!({"text": "Lunch", "every": "1d"}), "May I").await;
    world.cli(&["approvals", "approve", question.buttons[0].1.split(' ').nth(1).unwrap()]).await;
    member.expect("Job 2").await;
    member.exchange("/tasks edit 2 prompt Think", "needs the owner").await;
    member.exchange("/tasks edit 2 command id", "Only an owner's job").await;
    member.exchange(&format!("/tasks edit 2 to telegram:{OWNER}"), "Only an owner's job").await;
    assert_has!(world.run(&["cron", "edit", "2", "--command", "id"]).await.stderr, "Only an owner's job");

    world.model.script([Reply::call("schedule", json!({"id": 1, "every": "1m"}))]);
    world.cli(&["cron", "run", "1"]).await;
    member.expect("Only someone in a chat").await;
}

#[tokio::test]
async fn a_job_that_is_sent_elsewhere_takes_nothing_private_along() {
    let world = world_at(NOON).await;
    world.group(OWNER).ask("/whoami").await;
    world.write("workspace/USER.md", "lives in Graz");
    world.cli(&["cron", "add", "--every", "1d", "--prompt", "Brief me"]).await;
    let run = async |chat: Chat, answer: &str, runs: usize| {
        world.model.script([Reply::text(answer)]);
        world.cli(&["cron", "run", "1"]).await;
        crate::wait::until(answer, || chat.texts().iter().any(|text| text == answer)).await;
        world.wait_for_runs("1", &vec!["done 1 sent"; runs]).await;
        world.model.requests().pop().unwrap()
    };
    assert!(run(world.owner(), "Your rash is healing", 1).await.mentions("Graz"));
    world.cli(&["cron", "edit", "1", "--to", &format!("telegram:{GROUP}")]).await;
    let in_group = run(world.group(OWNER), "Hello all", 2).await;
    assert!(!in_group.mentions("Graz") && !in_group.mentions("rash"));
    world.cli(&["cron", "edit", "1", "--to", &format!("telegram:{OWNER}")]).await;
    let back = run(world.owner(), "Hello again", 3).await;
    assert!(back.mentions("Graz") && !back.mentions("Hello all"));
}

#[tokio::test]
async fn the_question_before_a_run_shows_what_the_job_does() {
    let world = world_at(NOON).await;
    let owner = world.owner();
    world.cli(&["cron", "add", "--every", "1d", "--prompt", "Brief me", "--allow", "network"]).await;
    distrust(&owner).await;
    let question = schedule(&world, &owner, json!({"action": "run", "id": 1}), "Run job 1").await;
    for words in ["use the network", "Brief me"] {
        assert_has!(question.text, words);
    }
    deny(&owner, &question).await;
}
