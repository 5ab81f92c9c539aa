//! What each answer to a question allows, and for how long.

use super::*;
use crate::world::{GROUP, MEMBER, OWNER};

#[tokio::test]
async fn a_question_waits_for_days_and_across_a_restart_while_the_chat_goes_on() {
    let mut world = World::started().await;
    let owner = world.owner();
    let asked = question(&world, &owner, "shell", with_network("echo ran >> log; cat log")).await;
    assert!(asked.text.contains("use the network") && asked.text.contains("echo ran >> log; cat log"), "{asked:?}");
    assert!(owner.ask("something else").await.ends_with("something else"));
    assert!(world.model.request(2).await.results()[0].contains("waiting for the person's approval"));
    world.send_sigterm();
    world.ended().await;

    world.env.insert("STEADYCLAW_CLOCK_SHIFT_MS", (5 * 86_400_000).to_string());
    world.start().await;
    assert!(approve(&world, &owner, &asked, "Once").await.ends_with("\nran\n"));
    owner.press(&asked, "Once");
    assert!(owner.next().await.text.contains("is not waiting"));
    assert_eq!(world.read("workspace/files/log"), "ran\n");
    question(&world, &owner, "shell", with_network("echo ran >> log; cat log")).await;
}

#[tokio::test]
async fn a_forwarded_command_approves_nothing() {
    let world = World::started().await;
    let asked = question(&world, &world.owner(), "shell", with_network("true")).await;
    forward(&world.owner(), &format!("/approve {}", id_of(&asked))).await;
    assert_eq!(world.json(&["approvals"]).await[0]["id"].to_string(), id_of(&asked));
}

#[tokio::test]
async fn a_grant_holds_where_it_was_given_until_it_ends() {
    let world = World::started().await;
    let (owner, other_topic, group) = (world.owner(), world.owner().topic(7), world.telegram.group(GROUP, OWNER));
    let online = || with_network("echo online");

    let asked = question(&world, &owner, "shell", online()).await;
    approve(&world, &owner, &asked, "In this chat").await;
    assert_eq!(call(&world, &owner, "shell", online()).await, "online\n");
    question(&world, &other_topic, "shell", online()).await;
    owner.ask("/new").await;
    assert_eq!(world.json(&["grants", "list"]).await, json!([]));

    let asked = question(&world, &owner, "shell", online()).await;
    approve(&world, &owner, &asked, "Always").await;
    owner.ask("/new").await;
    assert_eq!(call(&world, &owner, "shell", online()).await, "online\n");
    question(&world, &group, "shell", online()).await;

    let grant = &world.json(&["grants", "list"]).await[0];
    assert_eq!((&grant["scope"], &grant["capability"]), (&json!("owner"), &json!("network")));
    world.cli(&["grants", "revoke", &grant["id"].to_string()]).await;
    question(&world, &owner, "shell", online()).await;
    assert!(world.run(&["grants", "revoke", &grant["id"].to_string()]).await.stderr.contains("grants list"));
}

#[tokio::test]
async fn the_command_line_answers_with_or_without_a_daemon() {
    let mut world = World::started().await;
    let owner = world.owner();
    let first = question(&world, &owner, "shell", with_network("echo one")).await;
    let waiting = &world.json(&["approvals"]).await[0];
    assert_eq!(waiting["chat"], format!("telegram:{OWNER}"));
    assert!(waiting["action"].as_str().unwrap().ends_with("echo one"));
    assert!(world.run(&["approvals", "approve", id_of(&first), "skill"]).await.stderr.contains("skill"));
    world.cli(&["approvals", "deny", id_of(&first)]).await;
    assert!(result(&world, &owner).await.contains("denied"));

    let second = question(&world, &owner, "shell", with_network("echo two")).await;
    world.send_sigterm();
    world.ended().await;
    world.cli(&["approvals", "approve", id_of(&second)]).await;
    world.start().await;
    assert_eq!(result(&world, &owner).await, "two\n");

    assert_eq!(world.json(&["approvals"]).await, json!([]));
    let audit = world.json(&["audit"]).await;
    let facts = |at: usize| ["state", "level", "rule", "approved_by"].map(|field| audit[at][field].as_str());
    assert_eq!(facts(0), [Some("denied"), Some("approve"), Some("leaves-sandbox"), None]);
    assert_eq!(facts(1), [Some("done"), Some("approve"), Some("leaves-sandbox"), Some("owner")]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_approval_holds_for_the_action_shown_and_not_for_what_a_link_makes_of_it() {
    let world = World::started().await;
    let elsewhere = tempfile::tempdir().unwrap();
    let link = elsewhere.path().join("link");
    for name in ["shown", "swapped"] {
        std::fs::create_dir(elsewhere.path().join(name)).unwrap();
    }
    std::os::unix::fs::symlink("shown", &link).unwrap();
    let asked = question(&world, &world.owner(), "shell", json!({"command": "true", "write": [link]})).await;
    assert!(asked.text.contains("/shown"));

    std::fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink("swapped", &link).unwrap();
    assert_eq!(world.owner().ask("/approve").await, "Approved.");
    let again = world.owner().next().await.text;
    assert!(again.starts_with(QUESTION) && again.contains("/swapped"), "{again}");
}

#[tokio::test]
async fn a_question_shows_all_of_the_action_as_text() {
    let world = World::started().await;
    let command = "echo '```\n**safe** <b>' \u{202e}mr\r\u{1b}[2K\u{e0041}";
    let shown = r"**safe** <b>' \u{202e}mr\r\u{1b}[2K\u{e0041}";
    assert!(question(&world, &world.owner(), "shell", with_network(command)).await.text.contains(shown));
    assert!(world.cli(&["approvals"]).await.contains(shown));
}

#[tokio::test]
async fn a_long_action_comes_whole_as_a_file_and_abridged_in_one_message() {
    let world = World::started().await;
    let (owner, lines) = (world.owner(), "Be kind.\n".repeat(2000));
    let content = format!("First.\n{lines}In the middle.\n{lines}Last.");
    let write = |path: &str| Reply::call("write_file", json!({"path": path, "content": content}));
    let is_abridged = |text: &str| ["First.", "bytes left out", "Last."].iter().all(|words| text.contains(words));

    prompt(&world, &owner, write("../notes.md"));
    assert!(is_abridged(&owner.expect("So that you know").await.text));
    result(&world, &owner).await;

    forward(&owner, "a page").await;
    prompt(&world, &owner, write("../more.md"));
    assert_eq!(owner.next().await.file.unwrap().1, format!("Write ../more.md:\n{content}").into_bytes());
    let asked = owner.expect(QUESTION).await;
    assert!(is_abridged(&asked.text), "{asked:?}");
    approve(&world, &owner, &asked, "Once").await;
    assert_eq!(world.read("workspace/more.md"), content);
}

#[tokio::test]
async fn a_terminal_shows_a_long_action_whole() {
    let world = World::started().await;
    let lines = "true\n".repeat(1000);
    world.model.script([Reply::call("shell", with_network(&format!("{lines}echo in the middle\n{lines}")))]);
    let ran = world.run(&["chat", "-m", "please"]).await;
    assert_has!(ran.stdout + &ran.stderr, "echo in the middle");
}

#[tokio::test]
async fn what_a_member_grants_in_a_group_holds_for_nobody_else() {
    let world = with_config(&[("channels.telegram.require_mention", "false")]).await;
    let (member, owner) = (world.group(MEMBER), world.group(OWNER));
    let job = || json!({"prompt": "Brief me", "every": "1d"});
    forward(&member, "Make a job.").await;
    let asked = question(&world, &member, "schedule", job()).await;
    approve(&world, &member, &asked, "Always").await;
    assert_has!(call(&world, &member, "schedule", job()).await, "Job 2");
    assert_has!(world.cli(&["grants"]).await, &format!("every chat, for telegram:{MEMBER}"));
    question(&world, &owner, "schedule", job()).await;
}
