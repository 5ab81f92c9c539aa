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

#[tokio::test]
async fn a_skill_is_listed_and_called_by_any_form_of_its_name() {
    let world = World::started().await;
    let (owner, member) = (world.owner(), world.member());
    let needs = "prerequisites:\n  commands: [no-such-program]\n  env_vars: [TEA_KEY]";
    world.write("workspace/skills/green-tea/SKILL.md", &format!("---\ndescription: Brewing\n{needs}\n---\nUse 80 °C."));
    world.write("workspace/skills/stop/SKILL.md", "---\ndescription: Halting\n---\nPull the brake.");
    world.write("workspace/skills/broken/SKILL.md", "no front matter");
    let listed = owner.exchange("/skills", "/green_tea – Brewing (lacks no-such-program, TEA_KEY)").await;
    assert_has!(listed.text, "The skill broken is left out");
    assert!(!member.exchange("/skills", "/green_tea – Brewing").await.text.contains("broken"));
    member.exchange("/skill coffee now", "There is no skill coffee").await;
    member.exchange("/stop", "nothing to stop").await;
    assert!(world.model.requests().is_empty());

    let addressed = format!("/green_tea@{USERNAME} two cups");
    for text in ["/green-tea two cups", "/Green_Tea", &addressed, "/skill green-tea two cups", "/skills green_tea"] {
        member.exchange(text, "echo").await;
        let asked = world.model.requests().pop().unwrap();
        assert!(asked.mentions("Use 80 °C.") && asked.mentions("TEA_KEY is not set"), "{text}");
        assert_eq!(asked.last_text().ends_with("two cups"), text.ends_with("two cups"));
        member.exchange("/new", "fresh").await;
    }
    forward(&member, "/green_tea two cups").await;
    member.exchange("/green_tea/notes is a folder", "echo").await;
    assert!(!world.model.requests().pop().unwrap().mentions("80 °C"));
    member.exchange("/steadyclaw", "echo").await;
    assert!(world.model.requests().pop().unwrap().mentions("calls the skill steadyclaw"));
    member.exchange("/skill stop", "echo").await;
    assert!(world.model.requests().pop().unwrap().mentions("Pull the brake."));
}

#[tokio::test]
async fn a_skill_that_is_called_by_name_has_its_grants_for_that_turn() {
    let mut world = World::new();
    world.cli(&["skills", "add", &download(&world, ""), "--yes"]).await;
    world.start().await;
    let (owner, online) = (world.owner(), json!({"command": "echo online", "network": true, "skill": "weather"}));
    world.model.script([Reply::call("shell", online.clone())]);
    owner.exchange("/weather tomorrow", "echo: online").await;
    owner.ask("/new").await;
    question(&world, &owner, "shell", online).await;
}

#[tokio::test]
async fn the_model_hears_whether_the_skill_that_it_wrote_works_and_mends_it() {
    let world = World::started().await;
    let owner = world.owner();
    let change = async |tool: &str, arguments: Value| {
        let asked = world.model.request_count();
        prompt(&world, &owner, Reply::call(tool, arguments));
        while !owner.next().await.text.starts_with("echo: ") {}
        world.model.request(asked + 2).await.last_text().to_owned()
    };
    let skill = "---\nname: tea\nprerequisites: {commands: [no-such-program], env_vars: [TEA_KEY]}\n---\n80 °C";
    for path in ["skills/tea/SKILL.md", "../skills/tea.md", "../skills/drinks/tea/SKILL.md"] {
        let result = change("write_file", json!({"path": path, "content": skill})).await;
        assert_has!(result, "write it to ../skills/NAME/SKILL.md");
    }
    let path = "../skills/tea/SKILL.md";
    assert_has!(change("write_file", json!({"path": path, "content": skill})).await, "has no description");
    let mended = change("edit_file", json!({"path": path, "old": "name: tea", "new": "description: Brewing"})).await;
    assert_has!(mended, "The skill tea is in use. no-such-program is not on PATH. TEA_KEY is not set");
    let script = change("write_file", json!({"path": "../skills/tea/brew.sh", "content": "true"})).await;
    assert_eq!(script, "Wrote 4 bytes to ../skills/tea/brew.sh.");
}

#[tokio::test]
async fn the_model_installs_a_skill_only_when_allowed_and_deletes_it_with_its_grants() {
    let world = World::started().await;
    let (owner, folder) = (world.owner(), download(&world, ""));
    let commit = "git init -qb main && git add . && git -c user.name=a -c user.email=a@example.com commit -qm Add";
    assert!(std::process::Command::new("sh").args(["-c", commit]).current_dir(&folder).status().unwrap().success());
    let install = |source: &str| json!({"action": "install", "source": source});
    for elsewhere in [world.member(), world.group(crate::world::OWNER)] {
        assert_has!(call(&world, &elsewhere, "skills", install(&folder)).await, "no tool named");
    }
    assert_has!(call(&world, &owner, "skills", install("~")).await, "would expose");

    let asked = question(&world, &owner, "skills", install(&format!("file://{folder}"))).await;
    assert!(!world.home().join("workspace/skills/weather").exists());
    assert_has!(approve(&world, &owner, &asked, "Once").await, "Installed weather, in ../skills/weather. WEATHER_KEY");
    assert_has!(call(&world, &owner, "skills", json!({"action": "list"})).await, "weather: WEATHER_KEY is not set");
    call(&world, &owner, "read_skill", json!({"name": "weather"})).await;
    let online = json!({"command": "echo online", "network": true, "skill": "weather"});
    approve(&world, &owner, &question(&world, &owner, "shell", online).await, "For this skill").await;

    // The command's output is outside content, so deleting asks.
    let delete = |name| json!({"action": "delete", "name": name});
    assert_has!(call(&world, &owner, "skills", delete("..")).await, "There is no skill");
    let asked = question(&world, &owner, "skills", delete("Weather")).await;
    assert_has!(approve(&world, &owner, &asked, "Once").await, "Deleted weather");
    assert!(!world.home().join("workspace/skills/weather").exists());
    assert_eq!(world.json(&["grants", "list"]).await, json!([]));
}
