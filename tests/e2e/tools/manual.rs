//! The built-in skill `steadyclaw`.

use serde_json::json;

use super::{call, prompt};
use crate::fakes::model::Reply;
use crate::world::World;

#[tokio::test]
async fn the_manual_is_read_by_index_page_and_section() {
    let world = World::started().await;
    let owner = world.owner();
    // An echo of a whole page would come in several messages.
    let read = async |name: &str| {
        world.model.script([Reply::call("read_skill", json!({ "name": name })), Reply::text("Read.")]);
        owner.exchange("look it up", "Read.").await;
        world.model.requests().last().unwrap().last_text().to_owned()
    };
    let index = read("steadyclaw").await;
    assert_has!(world.model.request(1).await.system, "The skill steadyclaw is your manual");
    assert_has!(index, "- discord: Discord. Sections: Set-up;");
    assert!(index.len() < 6000, "{}", index.len());
    assert!(read("steadyclaw/discord").await.ends_with(include_str!("../../../docs/discord.md")));

    let section = read("Steadyclaw/configuration.md#reload").await;
    assert!(section.contains("## Reload") && !section.contains("## Keys"), "{section}");
    assert_has!(read("steadyclaw/discrod").await, "did you mean `discord`?");
    assert_has!(read("steadyclaw/discord#servrs").await, "did you mean `Servers`?");

    // After untrusted text, this would ask.
    let soul = json!({"path": "../SOUL.md", "content": "Be kind."});
    prompt(&world, &owner, Reply::call("write_file", soul));
    owner.expect("So that you know").await;
    owner.expect("echo: ").await;

    let for_a_member = call(&world, &world.member(), "read_skill", json!({"name": "steadyclaw/chat"})).await;
    assert!(for_a_member.starts_with("# Chat commands"), "{for_a_member}");
}
