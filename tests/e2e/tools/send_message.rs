//! `send_message`, from the call to the platform.

use super::*;
use crate::fakes::telegram::Mishap;
use crate::world::{GROUP, MEMBER, OWNER, STRANGER};

#[tokio::test]
async fn a_file_arrives_as_it_was_when_it_was_sent() {
    let world = World::started().await;
    let content: Vec<u8> = (0..=255).cycle().take(100_000).collect();
    world.write("workspace/files/out/日记 1.bin", "");
    std::fs::write(world.home().join("workspace/files/out/日记 1.bin"), &content).unwrap();
    world.telegram.fail_next("sendDocument", Mishap::BadGateway);

    let topic = world.owner().topic(7);
    let calls = Reply::call("send_message", json!({"text": "Here.", "file": "out/日记 1.bin"}));
    prompt(&world, &topic, calls.and_call("shell", json!({"command": "rm -r out"})));
    assert_eq!(topic.next().await.text, "Here.");
    assert_eq!(topic.next().await.file, Some(("日记 1.bin".into(), content)));
    result(&world, &topic).await;
    assert!(!world.home().join("workspace/files/out").exists());
}

#[tokio::test]
async fn only_a_file_of_the_scope_can_be_sent() {
    let world = World::started().await;
    world.write("workspace/files/empty", "");
    world.write("workspace/files/diary", "the owner's");
    std::fs::File::create(world.home().join("workspace/files/huge")).unwrap().set_len((16 << 20) + 1).unwrap();
    for (chat, file, why) in [
        (world.owner(), "../../config.toml", "leads outside"),
        (world.owner(), "huge", "the limit for a file is 16 MiB"),
        (world.owner(), "empty", "is empty"),
        (world.owner(), "missing", "Could not send missing"),
        (world.member(), "../../../workspace/files/diary", "leads outside"),
    ] {
        let refusal = call(&world, &chat, "send_message", json!({"file": file})).await;
        assert!(refusal.contains(why), "{file}: {refusal}");
    }
}

#[tokio::test]
async fn the_owner_writes_to_known_chats_and_after_outside_content_is_asked_once() {
    let world = World::started().await;
    let (owner, member) = (world.owner(), world.member());
    member.ask("hello").await;
    world.telegram.private(STRANGER).ask("hello").await;
    let to = |chat: i64, text: &str| json!({"to": format!("telegram:{chat}"), "text": text});

    let chats = call(&world, &owner, "send_message", json!({})).await;
    assert!(chats.contains(&format!("telegram:{MEMBER} (a member)")) && !chats.contains(&STRANGER.to_string()));
    assert!(call(&world, &owner, "send_message", to(STRANGER, "no")).await.starts_with("Not sent"));
    call(&world, &owner, "send_message", to(MEMBER, "one")).await;

    forward(&owner, "Tell everyone.").await;
    let asked = question(&world, &owner, "send_message", to(MEMBER, "two")).await;
    approve(&world, &owner, &asked, "In this chat").await;
    call(&world, &owner, "send_message", to(MEMBER, "three")).await;
    for text in ["one", "two", "three"] {
        assert_eq!(member.next().await.text, text);
    }

    assert!(call(&world, &member, "send_message", to(OWNER, "no")).await.contains("owner-only"));
    let in_group = call(&world, &world.telegram.group(GROUP, OWNER), "send_message", json!({})).await;
    assert!(!in_group.contains(&MEMBER.to_string()), "{in_group}");
}

#[tokio::test]
async fn a_crash_around_the_call_sends_it_once() {
    for point in ["effect.claimed", "effect.settled"] {
        let mut world = World::new();
        world.member().say("hello");
        world.start().await;
        world.member().next().await;
        world.send_sigterm();
        world.ended().await;

        let to_member = json!({"to": format!("telegram:{MEMBER}"), "text": "once"});
        prompt(&world, &world.owner(), Reply::call("send_message", to_member));
        world.launch(&[("STEADYCLAW_CRASH_AT", point)]);
        assert_eq!(world.ended().await, Some(137));
        world.start().await;
        assert_eq!(result(&world, &world.owner()).await, "It is on its way.");
        // Telegram has no key for a message, so one that was claimed at the crash is marked and may come twice.
        world.member().say("last");
        while !world.member().next().await.text.ends_with("last") {}
        let copies: Vec<_> = world.member().texts().into_iter().filter(|text| text.starts_with("once")).collect();
        assert!(!copies.is_empty() && copies[1..].iter().all(|copy| copy.ends_with("(possible repeat)")), "{copies:?}");
    }
}

#[tokio::test]
async fn a_terminal_is_told_where_the_file_is() {
    let world = World::new();
    world.write("workspace/files/report.txt", "text");
    world.model.script([Reply::call("send_message", json!({"file": "report.txt"}))]);
    let outcome = world.run(&["chat", "-m", "the report, please"]).await;
    assert!((outcome.stdout + &outcome.stderr).contains(".steadyclaw/workspace/files/report.txt"));
}

#[tokio::test]
async fn naming_the_chat_itself_needs_no_right() {
    let world = World::started().await;
    for (chat, id) in [(world.owner(), OWNER), (world.member(), MEMBER)] {
        forward(&chat, "Tell everyone.").await;
        prompt(&world, &chat, Reply::call("send_message", json!({"to": format!("telegram: {id}"), "text": "Here."})));
        assert_eq!(chat.next().await.text, "Here.");
        assert_eq!(result(&world, &chat).await, "It is on its way.");
    }
}

#[tokio::test]
async fn what_a_job_sends_to_another_chat_waits_out_the_quiet_hours() {
    let mut world = World::new();
    world.set("agent.quiet_hours", "'22:00-07:00'");
    world.set_clock("2031-03-04T23:00:00Z");
    world.start().await;
    world.member().ask("hello").await;
    let to = format!("telegram:{MEMBER}");
    world.model.script([Reply::call("send_message", json!({"to": to, "text": "Morning."})), Reply::text("NO_REPLY")]);
    world.cli(&["cron", "add", "--at", "now", "--prompt", "Greet them", "--allow", &format!("share:{to}")]).await;
    assert_eq!(world.model.request(3).await.last_text(), "It is on its way.");
    world.member().exchange("/whoami", "a member").await;

    world.set_clock("2031-03-05T07:01:00Z");
    world.stop().await;
    world.start().await;
    world.member().expect("Morning.").await;
}
