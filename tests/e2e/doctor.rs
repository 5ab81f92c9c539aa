//! `doctor`, on a set-up that has everything, and on that set-up broken in one way at a time.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;

use serde_json::Value;

use crate::fakes::discord::{self, Discord};
use crate::fakes::feishu::{self, Feishu};
use crate::fakes::model::{Gate, KEYS, Reply};
use crate::fakes::platform::Platform;
use crate::fakes::slack::{self, Slack};
use crate::fakes::telegram::{Mishap, TOKEN};
use crate::fakes::{Server, embeddings};
use crate::wait;
use crate::world::{GROUP, World};

const WRONG_KEY: &str = "sk-mistyped-key";
const SECRETS: [&str; 9] = [
    KEYS[0],
    KEYS[1],
    WRONG_KEY,
    TOKEN,
    discord::TOKEN,
    slack::TOKEN,
    slack::APP_TOKEN,
    feishu::APP_SECRET,
    "a-secret-path",
];

/// Answers the handshake, and lists one tool.
const MCP_SERVER: &str = r#"
while read -r line; do
  id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  case $line in
    *'"initialize"'*) result='"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"n","version":"1"}' ;;
    *tools/list*) result='"tools":[{"name":"read","inputSchema":{"type":"object"}}]' ;;
    *) continue ;;
  esac
  echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":{$result}}"
done"#;

struct SetUp {
    world: World,
    discord: Discord,
    slack: Slack,
    feishu: Feishu,
    embeddings: Server,
    site: Option<Server>,
}

impl SetUp {
    fn new() -> Self {
        let (world, embeddings) = (World::on_sqlite(), embeddings::start());
        let (discord, slack, feishu) = (Discord::start(), Slack::start(), Feishu::start());
        let tables = [
            world.read("config.toml"),
            world.model.config("spare"),
            format!("[providers.vectors]\nbase_url = '{}/v1'", embeddings.url()),
            format!("[channels.discord]\n{}\ngroups = ['{}']", discord.config(), Discord::group_id(1)),
            format!("[channels.slack]\n{}", slack.config()),
            format!("[channels.feishu]\n{}", feishu.config()),
            "[memory]\nembeddings = 'vectors/topics'\n[mcp.notes]\ncommand = 'sh'\nargs = ['../mcp.sh']\n".into(),
        ];
        world.write("config.toml", &tables.join("\n"));
        world.write("mcp.sh", MCP_SERVER);
        world.set("agent.fallbacks", "['fake/small']");
        world.telegram.add_bot_to(GROUP);
        fs::set_permissions(world.home(), Permissions::from_mode(0o700)).unwrap();
        Self { world, discord, slack, feishu, embeddings, site: None }
    }

    fn set(&self, key: &str, value: &str) {
        self.world.set(key, value);
    }

    fn taken_address(&self) -> String {
        self.embeddings.url().replace("http://", "")
    }

    /// Makes the store, and an index.
    async fn remember(&self) {
        self.world.write("in.jsonl", r#"{"text": "Rex is the dog"}"#);
        self.world.cli(&["memory", "import", ".steadyclaw/in.jsonl"]).await;
    }

    /// The exit code, and the findings.
    async fn examine(&self) -> (i32, Vec<Value>) {
        let outcome = self.world.run(&["doctor", "--json", "--timeout", "50"]).await;
        for secret in SECRETS {
            assert!(!outcome.stdout.contains(secret) && !outcome.stderr.contains(secret), "{secret}: {outcome:#?}");
        }
        let report: Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:#?}"));
        assert_eq!(report["ok"], outcome.code == Some(0));
        let breaches = [self.discord.breaches(), self.slack.breaches(), self.feishu.breaches()].concat();
        assert!(breaches.is_empty(), "{breaches:?}");
        (outcome.code.unwrap(), report["checks"].as_array().unwrap().clone())
    }
}

fn scribble_on(file: PathBuf, offset: u64) {
    fs::File::options().write(true).open(file).unwrap().write_all_at(&[0xff; 8], offset).unwrap();
}

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

#[tokio::test]
async fn a_healthy_set_up_is_all_green_and_its_daemon_notices_nothing() {
    let mut set_up = SetUp::new();
    set_up.remember().await;
    set_up.world.start().await;
    let connections = || [set_up.discord.connections(), set_up.slack.connections(), set_up.feishu.connections()];
    wait::until("every platform to connect", || connections() == [1; 3]).await;
    set_up.world.wait_for_log("the gateway listens").await;
    let polls = set_up.world.telegram.polls();

    let (code, findings) = set_up.examine().await;
    assert!(code == 0 && findings.iter().all(|finding| finding["level"] == "ok"), "{findings:#?}");
    let checks = Vec::from_iter(findings.iter().map(|finding| finding["check"].as_str().unwrap())).join(", ");
    assert_eq!(
        checks,
        "config, model fake/big, model fake/small, model vectors/topics, provider spare, channel discord, \
         channel feishu, channel slack, channel telegram, mcp notes, sandbox, disk, files, store, memory, gateway, daemon"
    );
    assert!(set_up.world.cli(&["doctor"]).await.ends_with("\nAll is well.\n"));
    assert_eq!((set_up.world.telegram.polls(), connections()), (polls, [1; 3]));
    assert!(set_up.world.telegram.sent().is_empty());
    assert_has!(set_up.world.owner().ask("still there?").await, "still there?");
}

#[tokio::test]
async fn with_no_home_folder_doctor_says_to_run_init_and_makes_none() {
    let world = World::without_config();
    let outcome = world.run(&["doctor"]).await;
    assert_has!(outcome.stdout, "there is no such file\n      Fix: `steadyclaw init` makes it");
    assert!(outcome.code == Some(78) && !world.home().exists(), "{outcome:#?}");
}

#[tokio::test]
async fn checks_run_side_by_side_and_none_for_ever() {
    let (world, gate) = (World::new(), Gate::default());
    world.set("agent.fallbacks", "['fake/small']");
    world.model.script([Reply::text("ready").held(&gate), Reply::text("ready")]);
    let open_once_both_are_asked = async {
        world.model.request(2).await;
        gate.open();
    };
    let (report, ()) = tokio::join!(world.cli(&["doctor", "--timeout", "50"]), open_once_both_are_asked);
    assert_eq!(report.matches("it answers").count(), 2, "{report}");

    world.model.answer_by(|_| Reply::text("late").held(&Gate::default()));
    let outcome = world.run(&["doctor", "--timeout", "1"]).await;
    let is_named = |line: &str| line.starts_with("FAIL  model fake/big") && line.ends_with("no answer within 1 s");
    assert!(outcome.code == Some(1) && outcome.stdout.lines().any(is_named), "{outcome:#?}");
}

#[tokio::test]
#[ignore = "needs root, to give a file to another user"]
async fn what_sudo_left_in_the_home_folder_is_named() {
    let set_up = SetUp::new();
    set_up.remember().await;
    std::os::unix::fs::chown(set_up.world.home(), Some(65534), None).unwrap();
    assert_names(&set_up, 1, "files", "is another user's", "sudo chown -R 65534").await;
}

/// There is one fault, as expected, and no other check is blamed. Exit code 0 stands for a warning.
async fn assert_names(set_up: &SetUp, code: i32, check: &str, what: &str, fix: &str) {
    let (exit_code, mut faults) = set_up.examine().await;
    let is_idle = |fault: &Value| fault["detail"].as_str().unwrap().starts_with("it is not running");
    faults.retain(|fault| fault["level"] != "ok" && (!is_idle(fault) || what == "not running"));
    assert!(exit_code == code && faults.len() == 1 && faults[0]["check"] == check, "{exit_code}: {faults:#?}");
    assert_has!(faults[0]["detail"].as_str().unwrap(), what);
    assert_has!(faults[0]["fix"].as_str().unwrap(), fix);
}

/// Each row is a test: what is broken, and then the exit code, the check that fails, what it says, and its fix.
macro_rules! broken {
    ($it:ident; $($name:ident: $damage:expr => $code:literal, $check:literal, $what:literal, $fix:literal;)*) => {$(
        #[tokio::test]
        async fn $name() {
            let $it = &mut SetUp::new();
            $damage;
            assert_names($it, $code, $check, $what, $fix).await;
        }
    )*};
}

broken! { it;
    a_mistyped_key: it.set("agent.modle", "'x'") => 78, "config", "unknown key `modle`", "did you mean `model`?";
    a_variable_that_is_not_set: it.world.env.remove("MODEL_KEY") => 78, "config", "MODEL_KEY is not set", "export it";
    a_preset_without_its_key: it.set("agent.cheap_model", "'deepseek/chat'")
        => 78, "config", "has no key", "set DEEPSEEK_API_KEY";
    a_config_in_utf_16: fs::write(it.world.home().join("config.toml"), b"\xff\xfe[\0a\0]\0").unwrap()
        => 78, "config", "UTF-16", "UTF-8";

    a_wrong_key: it.set("providers.spare.api_key", &format!("'{WRONG_KEY}'"))
        => 1, "provider spare", "refused the API key", "Check api_key in [providers.spare]";
    a_wrong_second_key: {
        it.set("agent.fallbacks", "[]");
        it.set("providers.fake.api_key", &format!("['{}', '{WRONG_KEY}']", KEYS[1]));
    } => 1, "model fake/big", "with key 2 of 2, it refused the API key", "Check api_key in [providers.fake]";
    a_mistyped_model: it.set("agent.fallbacks", "['fake/smal']")
        => 1, "model fake/smal", "was not found", "did you mean `small`?";
    a_named_agents_model_that_is_gone: it.set("agents.coach.model", "'fake/retired'")
        => 1, "model fake/retired", "was not found", "choose from `big`, `small`";
    an_address_without_its_version: it.set("providers.spare.base_url", &format!("'{}'", it.embeddings.url()))
        => 1, "provider spare", "was not found", "base_url in [providers.spare]";
    a_model_server_that_is_down: {
        it.set("memory", "{}");
        it.embeddings.go_down();
    } => 1, "provider vectors", "cannot be reached", "Start the server";
    no_credit: {
        it.set("agent.fallbacks", "[]");
        it.world.model.script([Reply::fail(429, "insufficient_quota")]);
    } => 1, "model fake/big", "no credit", "Add credit";
    a_busy_provider: {
        it.set("agent.fallbacks", "[]");
        it.world.model.script([Reply::fail(503, "Overloaded")]);
    } => 0, "model fake/big", "overloaded", "Try again later";
    a_model_that_does_not_embed: it.set("memory.embeddings", "'vectors/chatty'")
        => 1, "model vectors/chatty", "rejected", "set memory.embeddings";

    a_revoked_telegram_token: it.world.telegram.replace_bot("1:another")
        => 1, "channel telegram", "does not know this bot", "check channels.telegram.token";
    a_bot_api_that_is_down: it.world.telegram.server.go_down()
        => 1, "channel telegram", "cannot reach Telegram", "api_url and proxy in [channels.telegram]";
    a_webhook: it.world.telegram.set_webhook() => 0, "channel telegram", "a webhook is set", "stop that program";
    privacy_mode: it.world.telegram.set_privacy_mode() => 0, "channel telegram", "privacy mode", "/setprivacy";
    a_group_without_the_bot: it.set("channels.telegram.groups", "[-7]")
        => 0, "channel telegram", "not in the group -7", "correct channels.telegram.groups";
    a_revoked_discord_token: it.discord.revoke() => 1, "channel discord", "does not know this token", "reset it";
    no_message_content_intent: it.discord.state().own.lacks_content_intent = true
        => 1, "channel discord", "Message Content Intent is off", "turn it on";
    a_bot_in_no_server: it.discord.state().own.is_in_no_server = true
        => 0, "channel discord", "in no server", "oauth2/authorize?client_id=";
    a_channel_out_of_sight: it.set("channels.discord.groups", "['general']")
        => 0, "channel discord", "cannot see the channel general", "correct channels.discord.groups";
    a_wrong_app_token: it.set("channels.slack.app_token", "'xapp-2-old'")
        => 1, "channel slack", "invalid_auth", "set channels.slack.app_token";
    an_essential_slack_scope: it.slack.state().own.missing_scope = Some("chat:write")
        => 1, "channel slack", "lacks the scope chat:write", "OAuth & Permissions";
    another_slack_scope: it.slack.state().own.missing_scope = Some("files:read")
        => 0, "channel slack", "lacks files:read", "OAuth & Permissions";
    a_wrong_app_secret: it.feishu.revoke() => 1, "channel feishu", "app secret invalid", "check channels.feishu.app_id";
    an_essential_feishu_scope: it.feishu.state().own.missing_scope = Some("im:message:send_as_bot")
        => 1, "channel feishu", "lacks im:message:send_as_bot", "publish a version";
    another_feishu_scope: it.feishu.state().own.missing_scope = Some("im:resource")
        => 0, "channel feishu", "lacks im:resource", "publish a version";

    an_mcp_program_that_is_missing: it.set("mcp.notes.command", "'no-such-program'")
        => 1, "mcp notes", "running no-such-program", "check [mcp.notes]";
    an_mcp_program_that_dies_quoting_its_key: {
        it.world.env.insert("NOTES_KEY", WRONG_KEY.into());
        it.set("mcp.notes.args", "['-c', 'echo bad key ${NOTES_KEY} >&2']");
    } => 1, "mcp notes", "bad key [secret]", "check [mcp.notes]";
    an_mcp_address_that_is_not_one: it.set("mcp.notes", &format!("{{ url = '{}/a-secret-path' }}", it.embeddings.url()))
        => 1, "mcp notes", "404", "check [mcp.notes]";
    a_rap_address_that_is_not_one: it.set("rap.jobs", &format!("{{ url = '{}/a-secret-path' }}", it.embeddings.url()))
        => 1, "rap jobs", "404", "check [rap.jobs]";
    no_bash: {
        it.world.hide_programs();
        it.set("mcp", "{}");
    } => 1, "sandbox", "commands do not run", "install bash";

    an_open_home_folder: fs::set_permissions(it.world.home(), Permissions::from_mode(0o755)).unwrap()
        => 0, "files", "other users could look", "chmod 700";
    a_config_that_lies_in_the_open: {
        let (link, file) = (it.world.home().join("config.toml"), it.world.home().with_file_name("dotfile.toml"));
        fs::rename(&link, &file).and_then(|()| std::os::unix::fs::symlink(&file, &link)).unwrap();
        fs::set_permissions(file, Permissions::from_mode(0o644)).unwrap();
    } => 0, "files", "is open to other users", "chmod 600";
    a_store_that_is_not_one: it.world.write("steadyclaw.db", &"not SQLite ".repeat(100))
        => 1, "store", "not a database", "`steadyclaw restore`";
    a_store_with_a_bad_page: {
        it.remember().await;
        let file = it.world.home().join("steadyclaw.db");
        let db = rusqlite::Connection::open(&file).unwrap();
        let find = "SELECT rootpage FROM sqlite_schema WHERE name = 'blobs'";
        let page: u32 = db.query_row(find, [], |row| row.get(0)).unwrap();
        drop(db);
        scribble_on(file, u64::from(page - 1) * 4096);
    } => 1, "store", "malformed", "`steadyclaw restore`";
    a_database_that_is_down: {
        it.set("memory", "{}");
        it.set("providers.vectors.base_url", &format!("'{}'", it.world.model.base_url()));
        it.set("providers.vectors.api_key", "'${MODEL_KEY}'");
        it.embeddings.go_down();
        it.set("store.url", &format!("'postgres://ann:{WRONG_KEY}@{}/db'", it.taken_address()));
    } => 1, "store", "refused", "store.url";
    a_damaged_index: {
        it.remember().await;
        let space = entries(it.world.home().join("index")).next().unwrap();
        let terms = entries(space.join("keywords")).find(|file| file.extension() == Some("term".as_ref()));
        scribble_on(terms.unwrap(), 0);
    } => 1, "memory", "damaged search indexes: 1 of 1", "`steadyclaw memory reindex`";
    memories_in_another_backend: {
        it.remember().await;
        it.set("memory.backend", "'markdown'");
    } => 1, "memory", "are in the backend \"store\"", "`steadyclaw memory migrate`";

    a_port_that_is_taken: it.set("gateway.listen", &format!("'{}'", it.taken_address()))
        => 1, "gateway", "cannot listen", "change gateway.listen";
    a_port_that_the_daemon_found_taken: {
        it.set("gateway", "{}");
        it.world.env.insert("STEADYCLAW_LISTEN", it.taken_address());
        it.world.start().await;
        it.world.wait_for_log("cannot listen").await;
    } => 1, "gateway", "cannot listen", "change gateway.listen";
    a_public_address_that_leads_elsewhere: {
        it.set("gateway.url", &format!("'{}'", it.embeddings.url()));
        it.world.start().await;
        it.world.wait_for_log("the gateway listens").await;
    } => 0, "gateway", "HTTP 404", "gateway.url";
    a_public_address_of_another_site: {
        it.site = Some(Server::start(axum::Router::new().fallback(async || "Welcome")));
        it.set("gateway.url", &format!("'{}'", it.site.as_ref().unwrap().url()));
        it.world.start().await;
        it.world.wait_for_log("the gateway listens").await;
    } => 0, "gateway", "another site answers", "gateway.url";

    no_daemon: it.set("mcp", "{}") => 0, "daemon", "not running", "`steadyclaw service install`";
    no_owner: it.set("channels.telegram.owners", "[]") => 0, "daemon", "no chat account is the owner's", "--owner";
    a_rival_that_polls: {
        it.world.start().await;
        (0..100).for_each(|_| it.world.telegram.fail_next("getUpdates", Mishap::Refusal(409, "Conflict")));
        it.world.telegram.poll_from_another_program();
        it.world.wait_for_log("another program").await;
    } => 1, "daemon", "telegram: another program is polling", "stop it";
    a_variable_that_only_this_shell_has: {
        it.world.start().await;
        it.world.env.insert("SPARE_KEY", KEYS[1].into());
        it.set("providers.spare.api_key", "'${SPARE_KEY}'");
        it.world.wait_for_status(|status| !status["reload_trouble"].is_null()).await;
    } => 1, "daemon", "SPARE_KEY is not set", "restart it from this shell";
    work_that_cannot_advance: {
        it.world.start().await;
        it.world.owner().ask("hello").await;
        it.world.sql("ALTER TABLE sessions RENAME COLUMN shard TO lost");
        it.world.owner().say("waiting");
        it.world.wait_for_log("could not take up waiting messages").await;
    } => 1, "daemon", "it cannot take up", "see its log";
    a_parked_message: {
        it.world.model.script([Reply::fail(400, "No."), Reply::fail(400, "Nor I.")]);
        it.world.start().await;
        it.world.owner().ask("hello").await;
    } => 0, "daemon", "stuck: 1 message unanswered", "`steadyclaw queue list`";
}
