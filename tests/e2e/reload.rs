//! A changed config, taken up by a daemon that goes on running.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;

use rustix::process::{Signal, kill_process};
use serde_json::json;

use crate::crash::open_jobs;
use crate::fakes::model::{FakeModel, Gate, KEYS, Reply};
use crate::fakes::telegram::{Mishap, TOKEN, Telegram};
use crate::wait;
use crate::world::{GROUP, MEMBER, OWNER, STRANGER, World};

const RELOADED: &str = "reloaded the config";

impl World {
    /// Makes a change, and waits until the daemon has taken it up.
    async fn reloading(&self, change: impl FnOnce(&Self)) {
        let before = self.log().matches(RELOADED).count();
        change(self);
        wait::until("a reload", || self.log().matches(RELOADED).count() > before).await;
    }

    async fn reload_with(&self, key: &str, value: &str) {
        self.reloading(|world| world.set(key, value)).await;
    }

    fn config_moved_to(&self, model: &FakeModel) -> String {
        self.read("config.toml").replace("fake/big", "new/big") + &model.config("new")
    }
}

#[tokio::test]
async fn a_provider_added_under_load_takes_over_and_every_message_is_answered_once() {
    let (mut world, new) = (World::new(), FakeModel::start());
    world.set("channels.telegram.allow_from", "['*']");
    for model in [&*world.model, &new] {
        model.answer_by(|asked| Reply::text(open_jobs(asked).join(" ")));
    }
    world.start().await;
    let chats = Vec::from_iter((0..8).map(|number| world.telegram.private(200_000 + number)));
    let mut jobs = Vec::new();
    while new.requests().len() < 20 {
        if jobs.len() == 3 {
            world.write("config.toml", &world.config_moved_to(&new));
        }
        let job = format!("job{:03}", jobs.len());
        chats.iter().for_each(|chat| drop(chat.say(&job)));
        wait::until("the round's first answer", || chats.iter().any(|chat| chat.texts().concat().contains(&job))).await;
        jobs.push(job);
    }
    for chat in &chats {
        wait::until("the last answer", || chat.texts().concat().contains(jobs.last().unwrap())).await;
        assert_eq!(chat.texts().join(" "), jobs.join(" "));
    }
    assert!(!world.model.requests().is_empty());
    assert_eq!(world.telegram.calls("getMe").len(), 1, "the channel stayed connected");
}

#[tokio::test]
async fn a_running_slice_and_a_running_command_end_as_they_began() {
    let (world, new, gate) = (World::started().await, FakeModel::start(), Gate::default());
    let command = "touch began; until [ -e go ]; do sleep 0.05; done; echo finished";
    world.model.script([Reply::call("shell", json!({"command": command})), Reply::text("The old one.").held(&gate)]);
    world.owner().say("run it");
    wait::until("the command", || world.home().join("workspace/files/began").exists()).await;
    world.member().say("think");
    world.model.request(2).await;

    let config = world.config_moved_to(&new) + "[policy.owner]\nshell = 'forbidden'\n";
    world.reloading(|world| world.write("config.toml", &config)).await;
    gate.open();
    world.write("workspace/files/go", "");
    world.member().expect("The old one.").await;
    world.owner().expect("finished").await;
    new.script([Reply::call("shell", json!({"command": "true"}))]);
    world.owner().exchange("again", "Forbidden").await;
}

#[tokio::test]
async fn every_way_of_saving_is_heard() {
    let world = World::started().await;
    let (file, dotfiles) = (world.home().join("config.toml"), world.home().with_file_name("dotfiles"));
    let with_steps = |steps: u32| format!("{}\n# {steps}\n", world.read("config.toml"));
    let save_by_rename = |path: &std::path::Path, text: String| {
        fs::write(path.with_extension("new"), text).unwrap();
        fs::rename(path.with_extension("new"), path).unwrap();
    };
    world.reloading(|_| save_by_rename(&file, with_steps(1))).await;
    let as_vim_does = |_: &World| {
        let text = format!("\u{feff}{}", with_steps(2).replace('\n', "\r\n"));
        fs::rename(&file, file.with_extension("toml~")).unwrap();
        fs::write(&file, text).unwrap();
    };
    world.reloading(as_vim_does).await;

    for version in [3, 4] {
        fs::create_dir_all(dotfiles.join(version.to_string())).unwrap();
        fs::write(dotfiles.join(format!("{version}/claw.toml")), with_steps(version)).unwrap();
    }
    symlink("3", dotfiles.join("current")).unwrap();
    let link = |_: &World| {
        fs::remove_file(&file).unwrap();
        symlink("../dotfiles/current/claw.toml", &file).unwrap();
    };
    world.reloading(link).await;
    let relink = |_: &World| {
        symlink("4", dotfiles.join("next")).unwrap();
        fs::rename(dotfiles.join("next"), dotfiles.join("current")).unwrap();
    };
    world.reloading(relink).await;
    world.reloading(|_| save_by_rename(&dotfiles.join("4/claw.toml"), with_steps(5))).await;
    world.reloading(|world| kill_process(world.pid(), Signal::HUP).unwrap()).await;

    world.cli(&["config", "set", "agent.model", "fake/small"]).await;
    wait::until("the last reload", || world.log().matches(RELOADED).count() == 7).await;
    world.owner().exchange("hello", "hello").await;
    assert_eq!(world.model.request(1).await.body["model"], "small");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn half_a_file_is_not_read_while_its_writer_has_it_open() {
    let world = World::started().await;
    world.reload_with("limits.turn_steps", "9").await;
    world.owner().exchange("remember me", "remember me").await;
    let config = world.read("config.toml").replace("turn_steps = 9", "turn_steps = 8");
    let (without_owners, rest) = config.split_at(config.find("owners").unwrap());
    let mut file = fs::File::create(world.home().join("config.toml")).unwrap();
    file.write_all(without_owners.as_bytes()).unwrap();
    // Longer than a save may take to settle, and with other files of the folder being written.
    world.model.script([Reply::text("a b c d e f").slowly(std::time::Duration::from_millis(80))]);
    world.write("other", "");
    world.owner().exchange("meanwhile", "a b c").await;
    world.reloading(move |_| file.write_all(rest.as_bytes()).unwrap()).await;
    world.owner().exchange("still there?", "still there?").await;
    assert!(world.model.request(3).await.mentions("remember me"));
}

#[tokio::test]
async fn a_broken_file_keeps_the_old_config_and_the_owner_is_told_once() {
    let world = World::started().await;
    world.owner().ask("/whoami").await;
    let sound = world.read("config.toml");
    world.set("agent.modle", "'fake/small'");
    assert_has!(world.owner().expect("has a mistake").await.text, "did you mean `model`?");
    assert_has!(world.cli(&["status"]).await, "keeps its former config");

    world.write("config.toml", &format!("{sound}token = \"{TOKEN}\n"));
    wait::until("the second refusal", || world.log().matches("keeps its former config").count() == 2).await;
    assert_has!(world.run(&["status"]).await.stderr, "the daemon is running, and keeps its former config");
    world.owner().exchange("hello", "hello").await;
    assert!(!world.log().contains(TOKEN));

    world.write("config.toml", &sound);
    world.owner().expect("in force again").await;
    assert!(world.json(&["status"]).await["reload_trouble"].is_null());
}

#[tokio::test]
async fn another_store_needs_a_restart_and_the_rest_does_not_wait_for_it() {
    let world = World::on_sqlite().running().await;
    world.owner().ask("/whoami").await;
    let config = world.read("config.toml").replace("fake/big", "fake/small");
    world.write("config.toml", &format!("{config}[store]\nurl = 'postgres://me@127.0.0.1:1/unused'\n"));
    world.owner().expect("store.url in config.toml needs a restart").await;
    world.owner().exchange("hello", "hello").await;
    assert_eq!(world.model.request(1).await.body["model"], "small");
}

#[tokio::test]
async fn what_waits_for_a_provider_or_a_cap_goes_when_that_is_mended() {
    let (world, new) = (World::started().await, FakeModel::start());
    world.model.script([Reply::fail(429, "Slow down").retry_after(3000)]);
    world.owner().exchange("one", "I cannot reach the model").await;
    // The provider has not changed, so its word still holds.
    world.reload_with("limits.member_daily_tokens", "1").await;
    world.owner().exchange("/status", "Waiting for the model").await;
    world.reload_with("providers.fake.base_url", &format!("{:?}", new.base_url())).await;
    world.owner().expect("one").await;
    assert_eq!(world.model.requests().len(), 1);

    world.member().exchange("two", "two").await;
    assert!(!world.member().ask("three").await.contains("three"));
    world.reload_with("limits.member_daily_tokens", "0").await;
    world.member().expect("three").await;
}

#[tokio::test]
async fn a_slice_that_fails_on_the_former_provider_does_not_wait_for_it() {
    let (world, new, gate) = (World::started().await, FakeModel::start(), Gate::default());
    world.model.script([Reply::fail(429, "Slow down").retry_after(3000).held(&gate)]);
    world.owner().say("one");
    world.model.request(1).await;
    world.reloading(|world| world.write("config.toml", &world.config_moved_to(&new))).await;
    gate.open();
    assert!(new.request(1).await.mentions("] one"));
}

#[tokio::test]
async fn more_slices_run_as_soon_as_the_limit_allows() {
    let (mut world, gate) = (World::new(), Gate::default());
    world.set("limits.max_slices", "1");
    world.model.script([Reply::text("Slow.").held(&gate)]);
    world.start().await;
    world.owner().say("one");
    world.model.request(1).await;
    world.member().say("two");
    world.wait_for_status(|status| status["queue"]["waiting_messages"] == 2).await;
    world.set("limits.max_slices", "2");
    world.member().expect("two").await;
}

#[tokio::test]
async fn rights_begin_and_end_at_once() {
    let (world, gate) = (World::started().await, Gate::default());
    world.model.script([Reply::text("Too late.").held(&gate)]);
    world.member().say("slow");
    world.model.request(1).await;
    world.owner().ask("/whoami").await;
    let config = world.read("config.toml").replace(&MEMBER.to_string(), "").replace(&GROUP.to_string(), "");
    world.write("config.toml", &config.replace(&OWNER.to_string(), &STRANGER.to_string()));
    world.member().expect("access was taken away").await;
    gate.open();
    world.member().exchange("hello", "pairing code").await;
    world.owner().exchange("hello", "pairing code").await;
    world.telegram.private(STRANGER).exchange("/whoami", "owner").await;
    assert_eq!(world.telegram.calls("getMe").len(), 1);
}

#[tokio::test]
async fn what_is_dropped_at_a_change_of_rights_gets_a_notice() {
    let world = World::started().await;
    world.model.answer_by(|_| Reply::text("Too late.").held(&Gate::default()));
    for (number, chat) in [world.owner(), world.member()].iter().enumerate() {
        chat.say("slow");
        world.model.request(number + 1).await;
    }
    world.reload_with("channels.telegram.owners", &format!("[{OWNER}0, {MEMBER}]")).await;
    world.owner().expect("dropped what you had waiting").await;
    // A member who becomes a further owner keeps their scope, and so their work.
    world.member().exchange("/whoami", "my owner").await;
    world.member().exchange("/status", "Thinking").await;
}

#[tokio::test]
async fn a_channel_comes_and_goes_and_its_deliveries_wait_for_it() {
    let (world, second) = (World::started().await, Telegram::start());
    let (without, url, token) = (world.read("config.toml"), second.server.url(), "7000000002:the-second-bots-token");
    let keys = format!("kind = 'telegram'\ntoken = '{token}'\napi_url = '{url}'\nowners = [{OWNER}]\npacing = false");
    let with = format!("{without}[channels.second]\n{keys}\n");
    second.replace_bot(token);
    world.owner().ask("/whoami").await;
    world.write("config.toml", &with);
    let chat = second.private(OWNER);
    chat.exchange("one", "one").await;

    second.fail_next("sendMessage", Mishap::Refusal(401, "Unauthorized"));
    second.fail_next("sendMessage", Mishap::Silence);
    chat.say("two");
    world.wait_for_log("could not send").await;
    world.write("config.toml", &without);
    world.wait_for_status(|status| status["channels"].as_array().unwrap().len() == 1).await;
    assert_eq!(world.json(&["status"]).await["queue"]["waiting_deliveries"], 1);

    // This time a send is under way when the connection is closed.
    world.write("config.toml", &with);
    chat.expect("two").await;
    world.set("channels.second.pacing", "true");
    assert!(chat.expect("two").await.is_marked_as_repeat());

    world.write("config.toml", &without);
    world.wait_for_status(|status| status["channels"].as_array().unwrap().len() == 1).await;
    world.set("agent.modle", "1");
    world.owner().expect("has a mistake").await;
    assert_eq!(world.telegram.calls("getMe").len(), 1);
}

#[tokio::test]
async fn an_mcp_server_runs_on_until_its_own_table_changes_and_a_former_key_stays_masked() {
    const SERVER: &str = r#"
answer() { read -r line || exit; id=${line#*\"id\":}; echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%,*},\"result\":$1}"; }
echo started >> starts
answer '{"protocolVersion":"2025-03-26","capabilities":{},"serverInfo":{"name":"a","version":"1"}}'
read -r initialized
while :; do answer '{"tools":[]}'; done"#;
    let world = World::started().await;
    world.write("mcp/server.sh", SERVER);
    let changes = [
        ("mcp.a", "{ command = 'sh', args = ['server.sh'] }".into(), 1),
        ("providers.fake.api_key", format!("{:?}", KEYS[1]), 1),
        ("mcp.a.timeout_seconds", "50".into(), 2),
    ];
    for (key, value, starts) in changes {
        world.reload_with(key, &value).await;
        world.model.script([Reply::call("mcp_search", json!({}))]);
        world.owner().exchange("search", "echo").await;
        assert_eq!(world.read("mcp/starts").lines().count(), starts, "after {key}");
    }
    world.owner().exchange(KEYS[0], "[secret]").await;
}

#[tokio::test]
async fn the_gateway_moves_to_its_new_address() {
    let world = World::started().await;
    let address = |status: &serde_json::Value| status["gateway"]["address"].as_str().map(str::to_owned);
    let former = address(&world.wait_for_status(|status| address(status).is_some()).await);
    let free = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    world.set("gateway.listen", &format!("{free:?}"));
    world.wait_for_status(|status| address(status).as_ref() == Some(&free)).await;
    assert_ne!(former.as_ref(), Some(&free));
    std::net::TcpStream::connect(free).unwrap();
}
