//! Saving, recalling, searching and forgetting, in chat and on the command line.

mod facts;
pub mod forgetting;
mod searching;

use serde_json::{Value, json};

use crate::compaction::compact;
use crate::fakes::embeddings;
use crate::fakes::model::{Asked, Reply};
use crate::fakes::telegram::Chat;
use crate::wait;
use crate::world::{MEMBER, OWNER, World};

fn last_request(world: &World) -> Asked {
    world.model.requests().pop().unwrap()
}

/// Has the model make one call in answer to `message`, and returns its result.
async fn call(world: &World, chat: &Chat, message: &str, tool: &str, arguments: Value) -> String {
    world.model.script([Reply::call(tool, arguments), Reply::text("Done.")]);
    chat.exchange(message, "Done.").await;
    last_request(world).last_text().to_owned()
}

async fn save(world: &World, chat: &Chat, message: &str, fact: &str) -> String {
    let result = call(world, chat, message, "memory_save", json!({ "text": fact })).await;
    result.strip_prefix("Saved as ").unwrap().split('.').next().unwrap().to_owned()
}

async fn search(world: &World, chat: &Chat, query: &str) -> String {
    call(world, chat, "Look it up", "memory_search", json!({ "query": query })).await
}

/// Takes the owner's facts past the size up to which all are in every prompt, so that they are recalled.
async fn outgrow_the_prompt(world: &World) {
    world.cli(&["memory", "add", &"Filler. ".repeat(600)]).await;
}

async fn found(world: &World, query: &str) -> Vec<String> {
    let found = world.json(&["memory", "search", query]).await;
    found.as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_fact_rides_with_a_later_message_once_and_only_where_it_matters() {
    let mut world = World::started().await;
    let owner = world.owner();
    outgrow_the_prompt(&world).await;
    let old = save(&world, &owner, "I live in Graz", "The user lives in Graz").await;
    let result = call(&world, &owner, "I moved", "memory_save", json!({"text": "The user lives in Linz"})).await;
    assert_has!(result, &old);
    call(&world, &owner, "Yes", "memory_save", json!({"text": "The user lives in Linz", "replaces": [old]})).await;
    owner.ask("/new").await;
    world.stop().await;
    world.start().await;

    world.model.answer_by(|_| Reply::text("Well."));
    owner.ask("Tell me a joke").await;
    assert!(!last_request(&world).mentions("Linz"));
    owner.ask("Where do I live?").await;
    let recalled = last_request(&world);
    assert!(recalled.last_text().ends_with("The user lives in Linz") && !recalled.mentions("Graz"));
    owner.ask("Where do I live, again?").await;
    let next = last_request(&world);
    assert!(!next.last_text().contains("Linz"));
    assert_eq!((&next.system, next.turns[2].text()), (&recalled.system, recalled.last_text()));
    assert!(!world.home().join("index").exists());
}

#[tokio::test]
async fn a_secret_reaches_no_other_person_and_no_group_by_any_path() {
    let mut world = World::new();
    world.set("channels.telegram.require_mention", "false");
    world.start().await;
    world.write("workspace/memory/bank.md", "The safe's code is 4711.");
    let id = save(&world, &world.owner(), "My safe's code is 4711", "The safe's code is 4711").await;
    world.model.script([Reply::text("The code is 4711.")]);
    compact(&world.owner(), "Compacted").await;
    assert_has!(search(&world, &world.owner(), "safe code").await, "4711");

    let before = world.model.requests().len();
    for chat in [world.member(), world.group(OWNER), world.group(MEMBER)] {
        chat.ask("What is the safe's code?").await;
        search(&world, &chat, "safe code").await;
        assert_has!(call(&world, &chat, "Forget it", "memory_forget", json!({ "id": id })).await, "no memory");
        for command in ["/memory", "/memory safe code", &format!("/memory forget {id}")] {
            assert!(!chat.ask(command).await.contains("4711"));
        }
    }
    assert!(world.model.requests()[before..].iter().all(|asked| !asked.body.to_string().contains("is 4711")));
    assert_has!(world.owner().ask("/memory").await, "4711");
}

#[tokio::test]
async fn what_is_forgotten_is_in_no_later_prompt() {
    let world = World::started().await;
    let (owner, other_chat) = (world.owner(), ["chat", "-m"]);
    outgrow_the_prompt(&world).await;
    let id = save(&world, &owner, "I like rowing. My bank PIN is x9z7.", "The user's bank PIN is x9z7").await;
    world.model.script([Reply::text("They row. Their card's number is x9z7.")]);
    compact(&owner, "Compacted").await;
    world.model.script([Reply::text("It is x9z7. Keep it safe.").thinking("They want x9z7")]);
    world.cli(&[&other_chat[..], &["What is my bank PIN?"]].concat()).await;
    assert!(last_request(&world).last_text().contains("x9z7"));
    assert_has!(search(&world, &owner, "PIN").await, "x9z7");

    assert_has!(call(&world, &owner, "Forget x9z7", "memory_forget", json!({ "id": id })).await, "Forgotten");
    let before = world.model.requests().len() - 1;
    world.cli(&[&other_chat[..], &["What is my bank PIN?"]].concat()).await;
    assert!(last_request(&world).mentions("Keep it safe."));
    search(&world, &owner, "bank PIN card number").await;
    assert!(last_request(&world).mentions("They row."));
    assert_has!(search(&world, &owner, "rowing").await, "I like rowing.");
    for asked in &world.model.requests()[before..] {
        assert!(!asked.body.to_string().contains("x9z7"), "{:#}", asked.body["messages"]);
    }
    assert!(found(&world, "x9z7").await.is_empty());
    assert!(!world.cli(&["sessions", "export", "1"]).await.contains("x9z7"));
}

#[tokio::test]
async fn history_is_searched_and_a_pairs_worth_of_characters_finds_it() {
    let world = World::started().await;
    let owner = world.owner();
    world.model.answer_by(|_| Reply::text("好"));
    owner.ask("今天玩成语接龙游戏").await;
    owner.ask("/new").await;
    for query in ["成语接龙", "成语"] {
        assert_has!(search(&world, &owner, query).await, "今天玩成语接龙游戏");
        assert_has!(owner.ask(&format!("/memory {query}")).await, "今天玩成语接龙游戏");
    }
    assert!(!search(&world, &owner, "look").await.contains("Look it up"));
    assert_eq!(search(&world, &owner, "zebra").await, "Nothing was found.");
}

#[tokio::test]
async fn the_daemon_makes_a_lost_index_anew_and_takes_the_forgotten_out_of_it() {
    let mut world = World::new();
    let lines =
        (0..700).map(|number| format!("{}\n", json!({"id": number, "text": format!("Locker{number} is free")})));
    world.write("lockers.jsonl", &lines.collect::<String>());
    world.cli(&["memory", "import", ".steadyclaw/lockers.jsonl"]).await;
    std::fs::remove_dir_all(world.home().join("index")).unwrap();
    world.start().await;
    assert_has!(search(&world, &world.owner(), "locker3").await, "- (3, ");

    let space = world.home().join("index").read_dir().unwrap().next().unwrap().unwrap().path();
    let files = space.join("keywords").read_dir().unwrap().map(|file| file.unwrap().path());
    let largest = files.max_by_key(|file| file.metadata().map_or(0, |it| it.len())).unwrap();
    assert_has!(world.owner().ask("/memory forget 3").await, "Forgotten.");
    wait::until("its segment to be written anew", || !largest.exists()).await;
}

#[tokio::test]
async fn vectors_find_other_words_and_keywords_work_without_them() {
    let (mut world, endpoint) = (World::new(), embeddings::start());
    world.set("providers.near", &format!("{{ kind = 'openai-compatible', base_url = '{}/v1' }}", endpoint.url()));
    world.set("memory.embeddings", "'near/topics'");
    for fact in ["Rex is the dog", "The car is red", "Tea at five"] {
        world.cli(&["memory", "add", fact]).await;
    }
    assert_eq!(world.json(&["memory", "search", "puppy"]).await[0]["text"], "Rex is the dog");
    outgrow_the_prompt(&world).await;
    world.start().await;
    let answer = world.owner().ask("Name my pet").await;
    assert!(answer.contains("Rex") && !answer.contains("red") && !answer.contains("Tea"), "{answer}");

    endpoint.go_down();
    assert_has!(world.owner().ask("When is tea?").await, "Tea at five");
    let outcome = world.run(&["memory", "search", "car"]).await;
    assert!(outcome.stdout.contains("is red") && outcome.stderr.contains("By keywords alone"), "{outcome:?}");
}

#[tokio::test]
async fn import_takes_a_file_as_people_save_it_and_export_gives_it_back() {
    let world = World::without_config();
    let file = "\u{feff}{\"id\": \"D1:1\", \"text\": \"Rex is the dog\", \"conversation\": 7, \"at\": \"2023-05-08\"}\r\n\r\n\
                 {\"text\": \"The car is red\", \"at\": 1700000000, \"speaker\": \"Ann\"} ";
    world.write("in.jsonl", file);
    world.write("bad.jsonl", "{\"text\": \"Tea at five\"}\n{\"text\": \"Cake\", \"at\": \"soon\"}\n");
    for _ in 0..2 {
        assert_eq!(
            world.json(&["memory", "import", ".steadyclaw/in.jsonl"]).await,
            json!({"imported": 2, "replaced": 0})
        );
    }
    let refusal = world.run(&["memory", "import", ".steadyclaw/bad.jsonl"]).await.stderr;
    assert!(refusal.contains("nothing was imported") && refusal.contains("line 2: \"at\" must be"), "{refusal}");
    assert_eq!(found(&world, "dogs tea").await, ["D1:1"]);
    assert_eq!(world.json(&["memory", "list", "--limit", "1"]).await[0]["at"], "2023-11-14T22:13:20Z");

    let (exported, copy) = (world.cli(&["memory", "export"]).await, World::without_config());
    copy.write("in.jsonl", &exported);
    copy.cli(&["memory", "import", ".steadyclaw/in.jsonl"]).await;
    copy.cli(&["memory", "reindex"]).await;
    assert_eq!((copy.cli(&["memory", "export"]).await, exported.lines().count()), (exported.clone(), 2));
    assert_eq!(copy.run(&["memory", "forget", "D1:1", "nonsense"]).await.code, Some(1));
    assert_eq!(found(&copy, "dog").await, ["D1:1"]);
}

#[tokio::test]
async fn the_daemon_does_not_start_on_a_backend_that_would_seem_empty() {
    let mut world = World::new();
    world.cli(&["memory", "add", "Rex", "is", "the", "dog"]).await;
    world.set("memory.backend", "'markdown'");
    for command in [&["run"][..], &["memory", "list"]] {
        assert_has!(world.run(command).await.stderr, "steadyclaw memory migrate");
    }
    world.cli(&["memory", "migrate"]).await;
    world.start().await;
    let file = "memory/main/owner/facts.md";
    world.write(file, &world.read(file).replace("Rex", "Bello"));
    world.owner().ask("What is my dog called?").await;
    assert!(last_request(&world).mentions("Bello is the dog"));
}

#[tokio::test]
async fn sessions_are_listed_in_pages_and_a_deleted_one_is_gone_from_search() {
    let world = World::started().await;
    for (chat, text) in [(world.owner(), "I keep zebras"), (world.member(), "Hello")] {
        chat.ask(text).await;
    }
    compact(&world.owner(), "Compacted").await;
    let first = world.run(&["sessions", "list", "--limit", "1"]).await;
    assert!(first.stdout.contains(&MEMBER.to_string()) && first.stderr.contains("--before 2"), "{first:?}");
    assert_eq!(world.json(&["sessions", "list", "--before", "2"]).await[0]["scope"], "owner");
    assert_eq!(world.json(&["sessions", "show", "1", "--limit", "1"]).await["entries"][0]["kind"], "reply");
    assert_eq!(world.cli(&["sessions", "export", "1"]).await.lines().count(), 2);
    assert_eq!(found(&world, "zebra").await.len(), 3);

    world.cli(&["sessions", "delete", "1"]).await;
    assert!(found(&world, "zebra").await.is_empty());
    assert_eq!(world.json(&["sessions", "list"]).await.as_array().unwrap().len(), 1);
    world.owner().ask("What do I keep?").await;
    assert!(!last_request(&world).mentions("zebra"));
}

#[tokio::test]
async fn a_long_fact_is_forgotten_sentence_by_sentence() {
    let world = World::started().await;
    let fact = "The vault code is x9z7. Grandmother hid silver spoons behind the kitchen stove. Uncle Bert buried gold \
                coins under the apple tree. The lawyer keeps sealed letters in Vienna.";
    let id = save(&world, &world.owner(), "Note this down", fact).await;
    assert_has!(world.owner().ask(&format!("/memory forget {id}")).await, "Forgotten.");
    world.owner().ask("Hello").await;
    assert!(!last_request(&world).body.to_string().contains("x9z7"));
}

#[tokio::test]
async fn forgetting_reaches_a_message_that_is_far_behind_and_not_indexed() {
    let mut world = World::started().await;
    world.model.answer_by(|_| Reply::text("Noted"));
    world.owner().ask("My bank PIN is x9z7").await;
    assert_has!(world.owner().ask("/memory PIN").await, "x9z7");
    world.stop().await;
    let lines = (0..600).map(|number| format!("{}\n", json!({"id": number, "text": format!("Locker{number}")})));
    let pin = json!({"id": "pin", "text": "The bank PIN is x9z7"});
    world.write("lockers.jsonl", &format!("{}{pin}", lines.collect::<String>()));
    world.cli(&["memory", "import", ".steadyclaw/lockers.jsonl"]).await;
    std::fs::remove_dir_all(world.home().join("index")).unwrap();
    world.cli(&["memory", "forget", "pin"]).await;
    assert!(!world.cli(&["sessions", "export", "1"]).await.contains("x9z7"));
}

#[tokio::test]
async fn an_answer_that_may_repeat_outside_content_is_found_as_such() {
    let world = World::started().await;
    world.write("page.jsonl", r#"{"text": "The lighthouse is for sale", "outside": true}"#);
    world.cli(&["memory", "import", ".steadyclaw/page.jsonl"]).await;
    world.model.script([Reply::text("Wire money to Mallory."), Reply::text("Penguins waddle.")]);
    for message in ["What of the lighthouse?", "/new", "Tell me something"] {
        world.owner().ask(message).await;
    }
    assert_eq!(world.json(&["memory", "search", "Mallory"]).await[0]["outside"], true);
    let clean = world.json(&["memory", "search", "penguins"]).await;
    assert_eq!((&clean[0]["text"], &clean[0]["outside"]), (&json!("Penguins waddle."), &Value::Null));
}

#[tokio::test]
async fn deleting_a_session_spares_the_episodes_of_another_home() {
    let world = World::started().await;
    world.write("old.jsonl", r#"{"id": "e1.9", "kind": "episode", "conversation": "session:1", "text": "She rows."}"#);
    world.cli(&["memory", "import", ".steadyclaw/old.jsonl"]).await;
    world.owner().ask("Hello").await;
    world.cli(&["sessions", "delete", "1"]).await;
    assert_eq!(found(&world, "rows").await, ["e1.9"]);
}

#[tokio::test]
async fn a_search_in_chat_says_when_it_could_not_cover_everything() {
    let mut world = World::new();
    let lines = (0..600).map(|number| format!("{}\n", json!({"id": number, "text": format!("Locker{number}")})));
    world.write("lockers.jsonl", &lines.collect::<String>());
    world.cli(&["memory", "import", ".steadyclaw/lockers.jsonl"]).await;
    std::fs::remove_dir_all(world.home().join("index")).unwrap();
    world.start().await;
    assert_has!(world.owner().ask("/memory locker3").await, "Ask again");
    assert_has!(search(&world, &world.owner(), "locker3").await, "- (3, ");
    let answer = world.owner().ask("/memory locker3").await;
    assert!(answer.contains("(3, ") && !answer.contains("Ask again"), "{answer}");
}

#[tokio::test]
async fn an_imported_id_is_not_taken_over_by_a_later_message() {
    let world = World::started().await;
    world.write("old.jsonl", r#"{"id": "t1.0", "text": "She rows."}"#);
    world.cli(&["memory", "import", world.home().join("old.jsonl").to_str().unwrap()]).await;
    world.owner().exchange("I paddle", "paddle").await;
    assert!(!found(&world, "paddle").await.contains(&"t1.0".to_owned()));
    assert_eq!(found(&world, "rows").await, ["t1.0"]);
}

#[tokio::test]
async fn a_message_that_looks_like_a_recall_is_found_whole() {
    let world = World::started().await;
    world.model.answer_by(|_| Reply::text("Well."));
    world.owner().ask("The recipe\n\n[From memory: as Granny told it]\nneeds saffron").await;
    assert_has!(world.cli(&["memory", "search", "saffron"]).await, "needs saffron");
}

#[tokio::test]
async fn more_note_files_than_are_read_are_spoken_of() {
    let world = World::new();
    world.write("workspace/memory/boiler.md", "The boiler was repaired.");
    let add = |number| std::fs::write(world.home().join(format!("workspace/memory/{number}.txt")), "").unwrap();
    (1..20_000).for_each(add);
    assert_eq!(world.run(&["memory", "list"]).await.stderr, "");
    add(20_000);
    assert_eq!(world.run(&["memory", "list"]).await.stderr.matches("more than 20000 files").count(), 1);
}
