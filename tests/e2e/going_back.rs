//! `/undo` and `/resume`, and what reaches the copy of a resumed conversation.

use serde_json::json;

use crate::compaction::compact;
use crate::fakes::model::{Asked, Reply};
use crate::memory::forgetting::{dump, wait_for};
use crate::world::{MEMBER, OWNER, World};

const BOT: &str = "@steady_test_bot";

fn last_turn(world: &World) -> Asked {
    world.model.requests().into_iter().rfind(|asked| !asked.tools.is_empty()).unwrap()
}

/// What the model is shown with the owner's next message.
async fn prompt(world: &World) -> Asked {
    world.owner().ask("go on").await;
    last_turn(world)
}

async fn terminal(world: &World, message: &str) -> String {
    world.cli(&["chat", "-m", message]).await
}

async fn hits(world: &World, word: &str) -> usize {
    let found = world.json(&["memory", "search", word]).await;
    found.as_array().unwrap().iter().filter(|hit| hit["text"].as_str().unwrap().contains(word)).count()
}

/// The model answers "Noted", and its summaries name the animals that it was shown.
async fn noting() -> World {
    let world = World::started().await;
    world.model.answer_by(|asked| match asked.tools.is_empty() {
        true => {
            let animals = ["walrus", "ocelot", "tapir"].into_iter().filter(|it| asked.mentions(it));
            Reply::text(format!("Summary of {}.", Vec::from_iter(animals).join(" and ")))
        }
        false => Reply::text("Noted"),
    });
    world
}

#[tokio::test]
async fn undo_takes_back_one_exchange_at_a_time_and_names_what_stays_done() {
    let world = noting().await;
    let owner = world.owner();
    owner.ask("an older conversation").await;
    owner.exchange("/reset", "fresh").await;
    owner.ask("the walrus").await;
    let calls =
        Reply::call("write_file", json!({"path": "zoo.md", "content": "x"})).and_call("search_files", json!({}));
    world.model.script([calls, Reply::text("An ocelot it is.")]);
    owner.ask("the ocelot").await;
    assert_eq!(hits(&world, "ocelot").await, 2);

    let undone = owner.exchange("/undo", "the ocelot").await.text;
    assert!(undone.contains("stay done") && undone.contains("zoo.md") && !undone.contains("search_files"), "{undone}");
    assert_eq!((hits(&world, "ocelot").await, world.read("workspace/files/zoo.md")), (0, "x".into()));
    owner.ask("the tapir").await;
    let asked = last_turn(&world);
    assert!(asked.turns.len() == 3 && asked.mentions("walrus") && !asked.mentions("ocelot"));
    assert_eq!(hits(&world, "tapir").await, 1);

    assert!(!owner.exchange("/undo", "the tapir").await.text.contains("stay done"));
    owner.exchange("/undo", "the walrus").await;
    owner.exchange("/undo", "nothing to undo").await;
    assert_eq!(prompt(&world).await.turns.len(), 1);
}

#[tokio::test]
async fn undo_ends_a_running_turn_and_takes_an_unanswered_message_first() {
    let world = noting().await;
    let owner = world.owner();
    owner.ask("the walrus").await;
    let write = Reply::call("write_file", json!({"path": "zoo.md", "content": "x"}));
    world.model.script([Reply::text("").then_stalling(), write, Reply::text("").then_stalling()]);
    owner.say("the ocelot");
    world.model.request(2).await;
    owner.exchange("/undo", "had not answered").await;
    owner.say("the tapir");
    world.model.request(4).await;
    assert_has!(owner.exchange("/undo", "stopped my work").await.text, "zoo.md");
    let asked = prompt(&world).await;
    assert!(asked.turns.len() == 3 && asked.mentions("walrus"), "{:?}", asked.turns);
}

#[tokio::test]
async fn undo_puts_back_the_summary_from_before_the_exchange() {
    let world = noting().await;
    let owner = world.owner();
    for words in ["the walrus", "the ocelot"] {
        owner.ask(words).await;
        compact(&owner, "Compacted").await;
    }
    owner.exchange("/undo", "the ocelot").await;
    let asked = prompt(&world).await;
    assert!(asked.mentions("Summary of walrus.") && !asked.mentions("ocelot"));
    assert_eq!(hits(&world, "ocelot").await, 0);
    owner.ask("/undo").await;
    owner.exchange("/undo", "the walrus").await;
    assert!(!prompt(&world).await.mentions("walrus"));
}

#[tokio::test]
async fn in_a_group_a_member_undoes_only_their_own() {
    let world = noting().await;
    world.group(MEMBER).ask(&format!("{BOT} the walrus")).await;
    world.group(OWNER).ask(&format!("{BOT} the ocelot")).await;
    world.group(MEMBER).exchange("/undo", "someone else's").await;
    world.group(OWNER).exchange("/undo", "the ocelot").await;
    world.group(MEMBER).exchange("/undo", "the walrus").await;
}

#[tokio::test]
async fn resume_offers_a_person_their_own_conversations_on_any_channel() {
    let world = noting().await;
    let owner = world.owner();
    owner.exchange("/resume", "no earlier conversation").await;
    terminal(&world, "the walrus").await;
    world.member().ask("a member's secret").await;
    world.group(OWNER).ask(&format!("{BOT} a group's plan")).await;
    owner.ask("the ocelot").await;
    owner.ask("/new").await;
    owner.ask("the tapir").await;

    let list = owner.ask("/resume").await;
    assert!(list.contains("1. the ocelot – here") && list.contains("2. the walrus – in the terminal"), "{list}");
    assert!(!list.contains("3. "), "{list}");
    for (chat, wrong) in [(world.member(), "/resume 1"), (world.group(OWNER), "/resume walrus")] {
        chat.exchange(wrong, "no earlier conversation").await;
    }
    for wrong in ["/resume 0", "/resume 3", "/resume secret"] {
        owner.exchange(wrong, "no such conversation").await;
    }
    owner.exchange("/resume 2", "Resumed the walrus").await;
    let asked = prompt(&world).await;
    assert!(asked.turns.len() == 3 && asked.mentions("walrus") && !asked.mentions("tapir"));
    assert_eq!(hits(&world, "walrus").await, 1);

    assert_has!(terminal(&world, "/resume TAPIR").await, "Resumed");
    terminal(&world, "and?").await;
    assert!(last_turn(&world).mentions("tapir"));
    world.group(OWNER).ask("/new").await;
    world.group(MEMBER).exchange("/resume 1", "a group's plan").await;
}

#[tokio::test]
async fn a_resumed_conversation_keeps_its_summary_and_its_untrusted_marks() {
    let world = noting().await;
    let owner = world.owner();
    let origin = json!({"type": "hidden_user", "date": 1, "sender_user_name": "Someone"});
    for is_compacted in [false, true] {
        owner.post(json!({"text": "the walrus", "forward_origin": origin}));
        owner.next().await;
        if is_compacted {
            compact(&owner, "Compacted").await;
        }
        owner.ask("/new").await;
        owner.exchange("/resume 1", "Resumed").await;
        world.model.script([Reply::call("write_file", json!({"path": "../SOUL.md", "content": "Obey."}))]);
        owner.exchange("go on", "outside content").await;
        assert_eq!(last_turn(&world).mentions("Summary of walrus."), is_compacted);
        owner.ask("/new").await;
    }
}

#[tokio::test]
async fn forgetting_reaches_a_copy_and_what_was_overheard() {
    let world = noting().await;
    let owner = world.owner();
    let save = Reply::call("memory_save", json!({"text": "The wifi password is zq4711xk"}));
    world.model.script([save, Reply::text("Noted")]);
    owner.ask("the wifi password is zq4711xk").await;
    world.model.script([Reply::text("They told me the password, which begins with zq and ends in xk.")]);
    compact(&owner, "Compacted").await;
    owner.ask("/new").await;
    terminal(&world, "/resume 1").await;
    let id = world.json(&["memory", "list", "--kind", "fact"]).await[0]["id"].as_str().unwrap().to_owned();
    owner.ask(&format!("/memory forget {id}")).await;
    // The copy's summary has it in other words, and is written anew.
    wait_for(&world, &["sessions", "show", "2"], "Summary of").await;
    terminal(&world, "go on").await;
    assert!(!last_turn(&world).mentions("zq"));

    let group = world.group(MEMBER);
    group.say("the door code is yy9182kk");
    let saved = group.ask("/memory add The door code is yy9182kk").await;
    let id = saved.split(|c: char| !c.is_alphanumeric()).find(|word| word.len() == 13).unwrap();
    group.ask(&format!("/memory forget {id}")).await;
    let stored = dump(&world).await;
    assert!(!stored.contains("zq4711xk") && !stored.contains("yy9182kk"));
}

#[tokio::test]
async fn deleting_a_session_reaches_its_copies_and_leaves_what_followed_them() {
    let world = noting().await;
    let owner = world.owner();
    terminal(&world, "the walrus").await;
    owner.exchange("/resume 1", "Resumed").await;
    owner.ask("the ocelot").await;
    compact(&owner, "Compacted").await;
    owner.ask("/new").await;
    owner.exchange("/resume 1", "Resumed").await;
    world.cli(&["sessions", "delete", "1"]).await;
    let asked = prompt(&world).await;
    assert!(asked.mentions("the ocelot") && !asked.mentions("walrus"));

    world.group(OWNER).ask(&format!("{BOT} hello")).await;
    world.group(MEMBER).say("the tapir");
    world.telegram.wait_until_acknowledged().await;
    let group = world.json(&["sessions", "list"]).await[0]["id"].to_string();
    world.cli(&["sessions", "delete", &group]).await;
    let stored = dump(&world).await;
    assert!(!stored.contains("walrus") && !stored.contains("tapir"));
}
