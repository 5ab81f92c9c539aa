//! Who is answered, where, and in what form.

use serde_json::json;

use super::stage::{ACCOUNT, GROUP, MEMBER, OWNER, STRANGER, Seat, Stage};
use crate::fakes::model::Reply;
use crate::fakes::platform::{Place, Platform, Said};
use crate::wait;

pub async fn a_stranger_pairs_and_is_then_answered<P: Platform>() {
    let stage = Stage::<P>::started().await;
    let offer = stage.private(STRANGER).exchange("let me in", "pairing code").await.text;
    assert!(stage.world.model.requests().is_empty());
    let code = offer.split_whitespace().skip_while(|word| *word != ACCOUNT).nth(1).unwrap();
    stage.world.cli(&["pairing", "approve", ACCOUNT, code]).await;
    stage.private(STRANGER).exchange("hello", "] hello").await;
}

pub async fn every_command_is_answered_without_the_model<P: Platform>() {
    let stage = Stage::<P>::started().await;
    let owner = stage.private(OWNER);
    let help = owner.exchange("/help", "/whoami").await.text;
    let commands: Vec<_> =
        help.lines().filter_map(|line| line.split_whitespace().find(|it| it.starts_with('/'))).collect();
    assert!(commands.len() >= 8, "{help}");
    for command in commands {
        let before = owner.shown().len();
        owner.say(command.trim_end_matches(|c: char| !c.is_alphanumeric()));
        wait::until(&format!("an answer to {command}"), || owner.shown().len() > before).await;
    }
    owner.sees(&P::person_id(OWNER)).await;
    assert!(stage.world.model.requests().is_empty());
}

pub async fn a_group_is_answered_on_a_mention_or_a_reply<P: Platform>() {
    let stage = Stage::<P>::started().await;
    let group = stage.at(Place::Group(GROUP), STRANGER);
    stage.world.model.script([Reply::text("Forty-two.")]);
    let chatter = group.post(Said { mentions_the_bot: false, ..group.message("the key is under the mat") });
    let answer = group.exchange("what is it?", "Forty-two.").await;
    let asked = stage.world.model.request(1).await;
    assert_has!(asked.last_text(), "Person3: what is it?");
    assert!(!asked.last_text().contains("under the mat"));

    group.post(Said { mentions_the_bot: false, reply_to: Some(answer.id), ..group.message("why?") });
    group.sees("why?").await;
    assert!(stage.world.model.request(2).await.mentions("Forty-two."));

    group.post(Said { reply_to: Some(chatter), ..group.message("is that wise?") });
    assert_has!(group.sees("is that wise?").await.text, "under the mat");
}

pub async fn only_an_allowed_group_makes_members<P: Platform>() {
    let stage = Stage::<P>::started().await;
    stage.at(Place::Group(GROUP + 1), STRANGER).say("let me in");
    let member = stage.at(Place::Group(GROUP + 1), MEMBER);
    member.exchange("hello", "hello").await;
    assert_eq!(member.shown().len(), 1);
    assert!(!stage.world.model.requests().iter().any(|asked| asked.mentions("let me in")));
}

pub async fn no_bot_is_answered<P: Platform>() {
    let mut stage = Stage::<P>::new();
    stage.set("require_mention", "false");
    stage.start().await;
    let group = stage.at(Place::Group(GROUP), STRANGER);
    group.post(Said { mentions_the_bot: false, ..group.message("chatter") });
    let answer = group.sees("chatter").await;
    group.post(Said { from: 9, from_a_bot: true, reply_to: Some(answer.id), ..group.message("beep") });
    group.exchange("hello", "hello").await;
    assert_eq!(stage.world.model.requests().len(), 2);
    assert!(!stage.world.model.request(2).await.mentions("beep"));
}

pub async fn each_thread_is_a_conversation<P: Platform>() {
    let stage = Stage::<P>::started().await;
    let [first, second] = [1, 2].map(|thread| stage.at(Place::Thread { group: GROUP, thread }, STRANGER));
    first.exchange("apples", "apples").await;
    second.exchange("pears", "pears").await;
    first.exchange("plums", "plums").await;
    assert!(!stage.world.model.request(2).await.mentions("apples"));
    let asked = stage.world.model.request(3).await;
    assert!(asked.mentions("apples") && !asked.mentions("pears"));
    assert_eq!([first, second].map(|thread| thread.shown().len()), [2, 1]);
}

pub async fn two_accounts_keep_apart<P: Platform>() {
    let (mut stage, second) = (Stage::<P>::new(), P::start());
    stage.add_account("second", &second);
    stage.start().await;
    stage.world.wait_for_log("second is connected").await;
    // Fakes are all the same bot, and count their messages alike, which real accounts do not.
    let other = Seat::new(&second, Place::Private(MEMBER), MEMBER);
    (0..20).for_each(|_| {
        drop(second.say(Place::Group(GROUP), &Said { from: MEMBER, text: "hm".into(), ..Said::default() }))
    });
    stage.private(MEMBER).exchange("apples", "apples").await;
    other.exchange("pears", "pears").await;
    assert!(!stage.world.model.request(2).await.mentions("apples"));
    assert_eq!((stage.private(MEMBER).shown().len(), other.shown().len()), (1, 1));
}

pub async fn an_approval_has_buttons_that_outlast_a_restart<P: Platform>() {
    let mut stage = Stage::<P>::new();
    stage.world.set("policy.owner.write_file", "'approve'");
    stage.start().await;
    stage
        .world
        .model
        .script([Reply::call("write_file", json!({"path": "a", "content": "words"})), Reply::text("Written.")]);
    let question = stage.private(OWNER).exchange("write", "Write a:").await;
    stage.world.stop().await;
    stage.start().await;
    assert!(!stage.world.home().join("workspace/files/a").exists());
    stage.platform.press(Place::Private(OWNER), OWNER, &question, "Once");
    stage.private(OWNER).sees("Written.").await;
    assert_eq!(stage.world.read("workspace/files/a"), "words");
}

/// The fakes count a ping as a breach.
pub async fn markdown_is_rendered_and_pings_nobody<P: Platform>() {
    let stage = Stage::<P>::started().await;
    let pings = format!("@everyone @here <!channel> <@{}> <at id=all></at>", P::person_id(MEMBER));
    let table = "fruit|price\n-|-\nplum|12\n\n".repeat(6);
    let prose = "a|b\n-|-\nup<br>down|$x^2$\n\nC:\\Users\\sam\\.config https://a.example/@b/_c_?d=1,2&e";
    let markdown = format!(
        "# Title\n**Ann <a@example.com>** & 1<2, `a_b` [site](https://a.example/)\n- one\n\n{table}{prose}\n\n{pings} end"
    );
    stage.world.model.script([Reply::text(markdown)]);
    let group = stage.at(Place::Group(GROUP), OWNER);
    group.exchange("show me", " end").await;
    let text = group.texts().join("\n");
    for words in [
        "Title",
        "Ann <a@example.com> & 1<2, a_b site",
        "one",
        "everyone",
        "x²",
        r"C:\Users\sam\.config",
        "/@b/_c_?d=1,2&e",
    ] {
        assert_has!(text, words);
    }
    assert!(!text.contains("**") && !text.contains("# ") && !text.contains("<br>"), "{text}");
    assert_eq!(text.matches("plum").count(), 6);
}

pub async fn long_replies_arrive_whole<P: Platform>() {
    let stage = Stage::<P>::started().await;
    let code: String = (0..2000).map(|line| format!("if a<{line}&&b{{}}\n")).collect();
    let emoji = "😀".repeat(5000);
    stage.world.model.script([Reply::text(format!("```rust\n{code}```\n{emoji}\n\nend"))]);
    stage.private(OWNER).exchange("talk", "end").await;
    let printed = |text: String| text.split_whitespace().collect::<String>();
    assert!(printed(stage.private(OWNER).settled().await.concat()) == printed(code + &emoji + "end"));
}
