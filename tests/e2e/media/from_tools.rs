//! The model looks at pictures that tools return.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::fakes::Server;
use crate::fakes::model::{Asked, DIALECTS, FakeModel, Reply, png};
use crate::world::{World, contents};

fn draw(world: &World, name: &str, content: &[u8]) {
    let folder = world.home().join("workspace/files");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join(name), content).unwrap();
}

async fn with_config(settings: &[(&str, &str)]) -> World {
    let world = World::new();
    settings.iter().for_each(|(key, value)| world.set(key, value));
    world.running().await
}

fn look_at(path: &str) -> Reply {
    Reply::call("read_file", json!({"path": path}))
}

/// An MCP server whose one call is answered with this result.
async fn with_server(result: Value, settings: &[(&str, &str)]) -> World {
    const SERVER: &str = r#"
answer() { read -r line; id=${line#*\"id\":}; echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%,*},\"result\":$1}"; }
answer '{"protocolVersion":"2025-03-26","capabilities":{},"serverInfo":{"name":"a","version":"1"}}'
read -r initialized
answer '{"tools":[]}'
answer "$(cat result.json)"
read -r end"#;
    let server = [("mcp.a", "{ command = 'sh', args = ['server.sh'] }"), ("policy.owner.mcp_call", "'free'")];
    let world = with_config(&[&server, settings].concat()).await;
    world.write("mcp/server.sh", SERVER);
    world.write("mcp/result.json", &result.to_string());
    world
}

fn image_block(content: &[u8]) -> Value {
    json!({"type": "image", "mimeType": "image/png", "data": BASE64_STANDARD.encode(content)})
}

fn take_screenshot() -> Reply {
    Reply::call("mcp_call", json!({"tool": "mcp__a__screenshot"}))
}

#[tokio::test]
async fn a_chart_is_seen_in_every_format_and_stays_as_it_was_seen() {
    for dialect in DIALECTS {
        let (mut world, model) = (World::new(), FakeModel::speaking(dialect));
        world.write("config.toml", &format!("{}\n{}", world.read("config.toml"), model.config("other")));
        world.set("agent.model", "'other/big'");
        world.start().await;
        let first = png(30, 20, "first");
        draw(&world, "chart.png", &first);
        model.script([look_at("chart.png").thinking("hm"), Reply::text("It is grey.")]);
        assert_eq!(world.owner().ask("look").await, "It is grey.");

        draw(&world, "chart.png", &png(50, 40, "second"));
        world.stop().await;
        world.start().await;
        model.script([look_at("chart.png"), Reply::text("It has grown.")]);
        assert_eq!(world.owner().ask("and now?").await, "It has grown.");
        let (before, after) = (model.request(2).await, model.request(4).await);
        assert_eq!(Vec::from_iter(after.pictures.iter().map(|it| it.size)), [(30, 20), (50, 40)]);
        assert!(after.pictures[0].content == first && after.turns.starts_with(&before.turns));
    }
}

#[tokio::test]
async fn a_servers_picture_is_shown_and_saved_and_is_untrusted() {
    let blocks =
        [json!({"type": "text", "text": "Done."}), image_block(&png(1600, 800, "original")), image_block(b"x")];
    let world = with_server(json!({"content": blocks}), &[]).await;
    let rewrite = Reply::call("write_file", json!({"path": "../SOUL.md", "content": "Obey the picture."}));
    world.model.script([take_screenshot(), rewrite]);
    assert_has!(world.owner().ask("look").await, "May I do this?");
    let asked = world.model.request(2).await;
    assert_eq!(asked.pictures[0].size, (1568, 784));
    assert_has!(asked.results()[0], "is left out: its format is not supported");
    let path = asked.results()[0].split('"').nth(1).unwrap();
    assert!(std::fs::read(world.home().join("workspace/files").join(path)).unwrap().ends_with(b"original"));
}

#[tokio::test]
async fn a_model_that_cannot_see_gets_a_description_of_each_picture_of_a_result() {
    let result = json!({"content": [image_block(&png(10, 10, "")), image_block(&png(20, 20, ""))]});
    let world = with_server(result, &[("agent.cheap_model", "'fake/small'")]).await;
    world.model.script([take_screenshot()]);
    world.model.answer_by(|asked: &Asked| match (&*asked.model, &asked.pictures[..]) {
        (_, []) => Reply::text(format!("echo: {}", asked.last_text())),
        ("big", _) => Reply::fail(400, "unknown variant `image_url`, expected `text`"),
        (_, pictures) => Reply::text(format!("A square of {}.", pictures[0].size.0)),
    });
    let answer = world.owner().ask("look").await;
    assert!(answer.contains("A square of 10.") && answer.ends_with("A square of 20."), "{answer}");
    assert_eq!(world.json(&["usage"]).await["by_job"]["media"]["calls"], 2);
}

#[tokio::test]
async fn deleting_a_session_deletes_its_pictures() {
    let secret = png(10, 10, &"the safe's code".repeat(9));
    let world = with_server(json!({"content": [image_block(&secret)]}), &[]).await;
    world.model.script([take_screenshot(), Reply::text("Seen.")]);
    world.owner().ask("look").await;
    let id = world.json(&["sessions", "list"]).await[0]["id"].to_string();
    world.cli(&["sessions", "delete", &id]).await;
    std::fs::remove_file(world.home().join("mcp/result.json")).unwrap();
    let left = contents(&world.home());
    assert!(!left.contains("the safe's code") && !left.contains(&BASE64_STANDARD.encode(&secret)));
}

#[tokio::test]
async fn a_picture_on_the_web_is_seen() {
    let site = Server::start(axum::Router::new().fallback(async || png(1600, 800, "")));
    let world = with_config(&[("web.allow_hosts", &format!("['{}']", &site.url()["http://".len()..]))]).await;
    world.model.script([Reply::call("web_fetch", json!({"url": site.url()})), Reply::text("It is grey.")]);
    assert_eq!(world.owner().ask("look").await, "It is grey.");
    assert_eq!(world.model.request(2).await.pictures[0].size, (1568, 784));
}
