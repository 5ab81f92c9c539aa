//! What the system prompt tells the model of itself and of the chat.

use serde_json::json;

use crate::fakes::model::Reply;
use crate::fakes::telegram::Chat;
use crate::world::{OWNER, World};

const OFFER: &str = "first conversation";

async fn quiet(mut world: World) -> World {
    world.set("channels.telegram.require_mention", "false");
    world.model.answer_by(|_| Reply::text("Well."));
    world.start().await;
    world
}

fn last_system(world: &World) -> String {
    world.model.requests().pop().unwrap().system
}

async fn system(world: &World, chat: &Chat) -> String {
    chat.exchange("Hello", "Well.").await;
    last_system(world)
}

#[tokio::test]
async fn the_prompt_names_the_product_the_model_and_the_chat_and_only_what_the_sender_has() {
    let world = World::new();
    world.set("agent.timezone", "'Europe/Vienna'");
    let world = quiet(world).await;
    let owners = system(&world, &world.owner()).await;
    for words in ["steadyclaw", "fake/big", "private chat on Telegram", "Europe/Vienna", "memory_save", "memory_search"]
    {
        assert_has!(owners, words);
    }
    for file in ["IDENTITY.md", "SOUL.md", "AGENTS.md", "USER.md", "MEMORY.md", "Groups and other people see"] {
        assert_has!(owners, file);
    }
    for (chat, kind) in [(world.member(), "private chat on Telegram"), (world.group(OWNER), "group chat on Telegram")] {
        let others = system(&world, &chat).await;
        assert!(others.contains(kind) && others.contains("memory_save") && !others.contains("SOUL.md"), "{others}");
    }

    world.owner().ask("/model fake/small").await;
    let switched = system(&world, &world.owner()).await;
    assert!(switched.contains("fake/small") && !switched.contains("fake/big"), "{switched}");
    world.cli(&["chat", "-m", "Hello"]).await;
    assert_has!(last_system(&world), "in the terminal");
    let request = json!({"model": "steadyclaw", "messages": [{"role": "user", "content": "Hello"}]});
    world.pair("app").await.post("/v1/chat/completions", request).await;
    assert_has!(last_system(&world), "through the API");
}

#[tokio::test]
async fn the_prompt_names_no_tool_that_is_not_offered() {
    for (key, value) in [("memory.backend", "'none'"), ("agents.desk", "{ serves = ['telegram'], tools = [] }")] {
        let world = World::new();
        world.set(key, value);
        let world = quiet(world).await;
        assert!(!system(&world, &world.owner()).await.contains("memory_"));
    }
}

#[tokio::test]
async fn only_the_owners_first_conversation_offers_to_settle_a_name_and_a_manner() {
    let world = quiet(World::new()).await;
    for chat in [world.member(), world.group(OWNER)] {
        assert!(!system(&world, &chat).await.contains(OFFER));
    }
    assert_has!(system(&world, &world.owner()).await, OFFER);
    world.cli(&["chat", "-m", "Hello"]).await;
    assert!(!last_system(&world).contains(OFFER));
    assert_has!(system(&world, &world.owner()).await, OFFER);
    assert_has!(last_system(&world), "agent.timezone");
    world.owner().ask("/new").await;
    assert!(!system(&world, &world.owner()).await.contains(OFFER));

    let (with_persona, with_facts) = (World::new(), World::new());
    with_persona.write("workspace/SOUL.md", "Be kind.");
    with_facts.cli(&["memory", "add", "Rex is the dog"]).await;
    for world in [with_persona, with_facts] {
        let world = quiet(world).await;
        assert!(!system(&world, &world.owner()).await.contains(OFFER));
    }
}

#[tokio::test]
async fn a_model_with_8k_gets_files_memory_and_reminders() {
    let world = World::new();
    world.model.set_window(8192);
    let world = quiet(world).await;
    for chat in [world.owner(), world.member()] {
        assert_has!(system(&world, &chat).await, "memory_save");
        let asked = world.model.requests().pop().unwrap();
        for tool in ["read_file", "write_file", "memory_save", "memory_search", "schedule"] {
            assert!(asked.tools.contains(&tool.into()), "{:?}", asked.tools);
        }
        assert!(asked.tokens() < 1500, "{}", asked.tokens());
    }
}
