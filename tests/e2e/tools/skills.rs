use axum::Router;
use axum::extract::Path;
use axum::http::HeaderMap;
use axum::routing::get;

use super::*;
use crate::cli::assert_fails;
use crate::fakes::Server;

const KEY: &str = "key-of-the-weather";
const WEATHER: &str = r#"---
name: weather
description: Forecasts for a date
metadata: {"openclaw": {"requires": {"bins": ["curl"], "env": ["WEATHER_KEY"]}}}
---
sh {baseDir}/forecast.sh DATE
"#;

/// Puts the skill in a folder outside the workspace, and returns that.
fn download(world: &World, api: &str) -> String {
    world.write("../download/SKILL.md", WEATHER);
    world.write("../download/forecast.sh", &format!("curl -sS -H \"x-key: $WEATHER_KEY\" {api}/$1"));
    world.home().join("../download").display().to_string()
}

#[tokio::test]
async fn an_added_skill_calls_its_api_with_a_key_and_asks_nothing_in_the_chat() {
    let forecast = async |Path(date): Path<String>, headers: HeaderMap| match headers.get("x-key") {
        Some(key) if key == KEY => format!("{date}: sunny"),
        _ => "who are you?".into(),
    };
    let api = Server::start(Router::new().route("/{date}", get(forecast)));
    let mut world = World::new();
    let added = world.cli(&["skills", "add", &download(&world, &api.url()), "--yes"]).await;
    assert_has!(added, "steadyclaw config set shell.secrets.WEATHER_KEY VALUE");
    world.cli(&["config", "set", "shell.secrets.WEATHER_KEY", KEY]).await;
    world.start().await;
    let owner = world.owner();

    let instructions = call(&world, &owner, "read_skill", json!({"name": "weather"})).await;
    let system = world.model.request(1).await.system;
    assert!(system.contains("- weather: Forecasts for a date") && !system.contains("forecast.sh"), "{system}");
    let request = |date| {
        let command = instructions.lines().last().unwrap().replace("DATE", date);
        json!({"command": command, "network": true, "secrets": ["WEATHER_KEY"], "skill": "weather"})
    };
    for date in ["2027-01-02", "2027-01-03"] {
        assert_eq!(call(&world, &owner, "shell", request(date)).await, format!("{date}: sunny"));
    }
    world.cli(&["skills", "remove", "Weather"]).await;
    assert_eq!(world.json(&["grants", "list"]).await, json!([]));
    question(&world, &owner, "shell", request("2027-01-04")).await;
    assert!(!world.model.requests().last().unwrap().system.contains("weather"));
}

#[tokio::test]
async fn a_skills_grant_holds_only_where_the_skill_has_been_read() {
    let mut world = World::new();
    world.cli(&["skills", "add", &download(&world, ""), "--yes"]).await;
    world.start().await;
    let (owner, online) = (world.owner(), json!({"command": "echo online", "network": true, "skill": "weather"}));
    call(&world, &owner, "read_skill", json!({"name": "Weather"})).await;
    assert_eq!(call(&world, &owner, "shell", online.clone()).await, "online\n");

    owner.ask("/new").await;
    call(&world, &owner, "read_skill", json!({"name": "another"})).await;
    let asked = question(&world, &owner, "shell", online).await;
    assert!(!asked.text.contains("skill"), "{asked:?}");
}

#[tokio::test]
async fn adding_asks_once_and_grants_only_on_a_yes() {
    let world = World::without_config();
    let source = download(&world, "");
    for (answer, grants) in [("Y\n", 2), ("\n", 0), ("", 0)] {
        world.write("../answer", answer);
        let input = std::fs::File::open(world.home().join("../answer")).unwrap();
        let added = world.command(&["skills", "add", &source]).stdin(input).output().unwrap();
        assert_has!(String::from_utf8(added.stderr).unwrap(), "use the network and use the secret WEATHER_KEY");
        assert_eq!(world.json(&["grants", "list"]).await.as_array().unwrap().len(), grants);
        assert_eq!(world.json(&["skills"]).await["skills"][0]["lacks"], json!(["WEATHER_KEY"]));
        assert_fails(&world.run(&["skills", "add", &source]).await, 1, "there is a skill weather already");
        std::fs::remove_dir_all(world.home().join("workspace/skills/weather")).unwrap();
    }
}

#[tokio::test]
async fn remove_takes_a_broken_skill_and_nothing_but_a_skill() {
    let world = World::without_config();
    world.write("workspace/skills/broken/SKILL.md", "no front matter");
    world.write("workspace/files/note", "kept");
    assert_has!(world.cli(&["skills", "list"]).await, "The skill broken is left out: its file must start with ---");
    for name in ["", ".", "..", "../files", "broken/..", "other"] {
        assert_fails(&world.run(&["skills", "remove", name]).await, 1, "there is no skill");
    }
    world.cli(&["skills", "remove", "broken"]).await;
    assert_eq!(world.json(&["skills"]).await, json!({"skills": [], "problems": []}));
    assert_eq!(world.read("workspace/files/note"), "kept");
}

#[tokio::test]
async fn a_skill_that_the_assistant_writes_is_in_everyones_next_prompt() {
    let world = World::started().await;
    let (owner, member) = (world.owner(), world.member());
    let skill =
        json!({"path": "../skills/tea/SKILL.md", "content": "---\nname: tea\ndescription: Brewing\n---\n80 °C"});
    prompt(&world, &owner, Reply::call("write_file", skill.clone()));
    owner.expect("So that you know").await;
    result(&world, &owner).await;
    assert!(!world.model.request(1).await.mentions("- tea"));
    assert_has!(world.model.request(2).await.system, "- tea: Brewing");

    assert_has!(call(&world, &member, "read_skill", json!({"name": "tea"})).await, "80 °C");
    assert_has!(call(&world, &member, "write_file", skill).await, "only in the owner's private chat");
}
