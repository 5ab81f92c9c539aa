//! Real programs against servers of the test's own. Each errand asks at most once, and not at all on repeat.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::Command;

use axum::Router;
use axum::extract::Path;
use axum::http::HeaderMap;
use axum::response::Html;
use axum::routing::get;

use super::*;
use crate::fakes::Server;
use crate::world::{GROUP, MEMBER, OWNER, STRANGER};

/// Runs a script outside the sandbox, and returns what it prints.
fn run_outside(script: &str) -> Vec<u8> {
    let output = Command::new("bash").args(["-c", script]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[tokio::test]
async fn a_skill_calls_an_api_with_its_key_and_asks_nothing_for_another_date() {
    const KEY: &str = "key-of-the-weather";
    let forecast = async |Path(date): Path<String>, headers: HeaderMap| match headers.get("x-key") {
        Some(key) if key == KEY => format!("{date}: sunny, for {KEY}"),
        _ => "who are you?".into(),
    };
    let api = Server::start(Router::new().route("/{date}", get(forecast)));
    let mut world = World::new();
    world.set("shell.secrets.WEATHER_KEY", "'${WEATHER_KEY}'");
    world.env.insert("WEATHER_KEY", KEY.into());
    world.write("workspace/skills/weather/SKILL.md", "---\nname: weather\ndescription: Forecasts\n---\nUse curl.");
    world.start().await;
    let owner = world.owner();
    let request = |date: &str, skill: &str| {
        let command = format!("curl -sS -H \"x-key: $WEATHER_KEY\" {}/{date}", api.url());
        json!({"command": command, "network": true, "secrets": ["WEATHER_KEY"], "skill": skill})
    };

    call(&world, &owner, "read_file", json!({"path": "../skills/weather/SKILL.md"})).await;
    let asked = question(&world, &owner, "shell", request("2027-01-02", "weather")).await;
    assert!(asked.text.contains("for the skill weather"), "{asked:?}");
    assert_eq!(approve(&world, &owner, &asked, "For this skill").await, "2027-01-02: sunny, for [secret]");
    assert_eq!(
        call(&world, &owner, "shell", request("2027-01-03", "weather")).await,
        "2027-01-03: sunny, for [secret]"
    );
    question(&world, &owner, "shell", request("2027-01-04", "")).await;
    assert!(world.model.requests().iter().all(|asked| !asked.mentions(KEY)) && !world.log().contains(KEY));
}

#[tokio::test]
#[ignore = "needs Python's pip and venv"]
async fn pip_installs_from_an_index() {
    const MAKE_WHEEL: &str = r#"python3 -m pip --version >&2 && python3 - <<'END'
import io, sys, zipfile
wheel = io.BytesIO()
with zipfile.ZipFile(wheel, "w") as files:
    files.writestr("tea.py", "print('brewed')")
    files.writestr("tea-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tea\nVersion: 1\n")
    files.writestr("tea-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    files.writestr("tea-1.dist-info/RECORD", "")
sys.stdout.buffer.write(wheel.getvalue())
END"#;
    let wheel = run_outside(MAKE_WHEEL);
    let index = Server::start(
        Router::new()
            .route("/simple/tea/", get(Html("<!DOCTYPE html><a href='/tea-1-py3-none-any.whl'>tea</a>")))
            .route("/tea-1-py3-none-any.whl", get(wheel)),
    );
    let world = World::started().await;
    let owner = world.owner();
    let install = |name: &str| {
        let venv = format!("python3 -m venv --system-site-packages --without-pip {name} && . {name}/bin/activate");
        let pip = "PIP_CONFIG_FILE=/dev/null python3 -m pip --disable-pip-version-check install -q --retries 0";
        format!("{venv} && {pip} -i {}/simple tea && python3 -m tea", index.url())
    };

    let blocked = call(&world, &owner, "shell", json!({"command": install("first")})).await;
    assert!(blocked.contains("call again with what it needs: network"), "{blocked}");
    let asked = question(&world, &owner, "shell", with_network(&install("first"))).await;
    assert!(approve(&world, &owner, &asked, "In this chat").await.ends_with("brewed\n"));
    assert!(call(&world, &owner, "shell", with_network(&install("second"))).await.ends_with("brewed\n"));
}

#[tokio::test]
async fn git_pushes_under_the_owners_name() {
    let remote = tempfile::tempdir().unwrap();
    let base = remote.path().display().to_string();
    run_outside(&format!("git init -q --bare {base}/notes.git"));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("git://{}/notes.git", listener.local_addr().unwrap());
    let base_path = format!("--base-path={base}");
    std::thread::spawn(move || {
        for client in listener.incoming().take(2) {
            let (client, mut git) = (OwnedFd::from(client.unwrap()), Command::new("git"));
            git.args(["daemon", "--inetd", "--export-all", "--enable=receive-pack", &base_path]);
            git.stdin(client.try_clone().unwrap()).stdout(client).status().unwrap();
        }
    });
    let world = World::started().await;
    world.write("../.gitconfig", "[user]\nname = Zoë\nemail = zoe@example.com\n");
    let owner = world.owner();
    let push = |subject: &str| {
        with_network(&format!(
            "git init -q; git commit -q --allow-empty -m {subject}; git push -q {url} HEAD:refs/heads/main"
        ))
    };

    let asked = question(&world, &owner, "shell", push("one")).await;
    approve(&world, &owner, &asked, "In this chat").await;
    call(&world, &owner, "shell", push("two")).await;
    let log = run_outside(&format!("git -C {base}/notes.git log --format='%an: %s' main"));
    assert_eq!(String::from_utf8(log).unwrap(), "Zoë: two\nZoë: one\n");
}

#[tokio::test]
async fn a_group_shares_a_shopping_list_that_no_other_chat_sees() {
    let world = with_config(&[("channels.telegram.require_mention", "false")]).await;
    let [owner, member, guest] = [OWNER, MEMBER, STRANGER].map(|person| world.telegram.group(GROUP, person));
    let add = |item: &str| json!({"path": "shopping.md", "content": format!("- {item}\n"), "append": true});
    let list = || json!({"path": "shopping.md"});

    forward(&member, "A recipe: milk, eggs.").await;
    call(&world, &member, "write_file", add("milk")).await;
    call(&world, &guest.topic(3), "write_file", add("eggs")).await;
    call(&world, &owner, "edit_file", json!({"path": "shopping.md", "old": "milk", "new": "oat milk"})).await;
    assert_eq!(call(&world, &guest, "read_file", list()).await, "- oat milk\n- eggs\n");
    for private in [world.owner(), world.member()] {
        assert!(call(&world, &private, "read_file", list()).await.starts_with("Could not read"));
    }
}
