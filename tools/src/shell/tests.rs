//! These tests run real commands in the real sandbox, aimed only at files and processes that the test made.

#[cfg(target_os = "linux")]
mod confinement;
#[cfg(target_os = "linux")]
mod lifetime;

use serde_json::{Value, json};

use super::*;
use crate::testing::Home;
use crate::{Autonomy, Level, MAX_OUTPUT_BYTES, Output};

#[test]
#[ignore = "not a test: the other tests run this program again, with this as its main"]
fn as_supervisor() {
    if std::env::var_os("AS_SUPERVISOR").is_some() {
        std::process::exit(supervisor::main(Vec::new()));
    }
}

fn test_supervisor() -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--exact", "shell::tests::as_supervisor", "--ignored", "--nocapture"]);
    command.env_clear().env("AS_SUPERVISOR", "1");
    Ok(command)
}

/// The assistant's home, a shell, and a folder that stands for the rest of the machine.
struct Fixture {
    home: Home,
    elsewhere: Home,
    shell: Shell,
}

impl Fixture {
    fn new() -> Self {
        let home = Home::new();
        let secrets = BTreeMap::from([("API_KEY".into(), "the key".into())]);
        let shell =
            Shell::new(&ShellConfig { secrets, ..ShellConfig::default() }, &PolicyConfig::default(), &home.path(""));
        assert!(shell.sandbox.is_some(), "these tests need a kernel with Landlock");
        Self { home, elsewhere: Home::new(), shell: Shell { supervisor: test_supervisor, ..shell } }
    }

    /// Acts as if the daemon had been started with only these variables.
    fn with_variables(mut self, variables: &[(&str, &str)]) -> Self {
        let variables = variables.iter().map(|(name, value)| (name.into(), self.fill(value).into()));
        self.shell.environment = Arc::new(Environment::new(variables));
        self
    }

    fn fill(&self, text: &str) -> String {
        let path = |home: &Home| home.path("").to_str().unwrap().trim_end_matches('/').to_owned();
        text.replace("{home}", &path(&self.home)).replace("{elsewhere}", &path(&self.elsewhere))
    }

    fn prepare(&self, arguments: Value) -> Result<Action, String> {
        self.shell.prepare(&self.fill(&arguments.to_string()), &self.home.owner())
    }

    async fn call(&self, arguments: Value) -> Output {
        self.prepare(arguments).unwrap().run.await
    }

    /// Runs a command that asks for nothing.
    async fn run(&self, command: &str) -> Output {
        let action = self.prepare(json!({"command": command})).unwrap();
        assert_eq!(action.intent.needs, []);
        action.run.await
    }
}

#[tokio::test]
async fn output_keeps_its_order_and_a_failure_its_code() {
    let fixture = Fixture::new();
    assert_eq!(fixture.run("echo a; echo b >&2; printf 'c\\377\\0é'").await, Output::done("a\nb\nc??é"));
    let failed = fixture.run("echo no; exit 3").await;
    assert!(failed.failed && failed.text.starts_with("no\n[exit status: 3]"), "{failed:?}");
    assert_eq!(fixture.run("cat").await, Output::done("[Done, with no output.]"));
}

#[tokio::test]
async fn long_output_keeps_its_head_and_tail_and_counts_the_rest() {
    let text = Fixture::new().run("seq 1000000").await.text;
    assert!(text.len() <= MAX_OUTPUT_BYTES && text.starts_with("1\n2\n") && text.ends_with("\n1000000\n"));
    let (head, rest) = text.split_once("\n[").unwrap();
    let (count, tail) = rest.split_once(" bytes are left out here.]\n").unwrap();
    assert_eq!(head.len() + count.parse::<usize>().unwrap() + tail.len(), 6_888_896);
}

#[tokio::test]
async fn home_lasts_and_tmpdir_does_not() {
    let fixture = Fixture::new();
    let first = fixture.run("echo kept > ~/a; cd $TMPDIR; mkdir -p a/b; chmod 0 a; echo -n $PWD").await;
    assert!(!first.failed && !Path::new(&first.text).exists(), "{first:?}");
    assert_eq!(fixture.run("cat ~/a").await.text, "kept\n");
}

#[tokio::test]
async fn git_knows_the_owner_and_nothing_else_of_their_config() {
    let fixture = Fixture::new().with_variables(&[("HOME", "{elsewhere}")]);
    fixture.elsewhere.write(".gitconfig", "[user]\nname = Zoë \\\"Z\\\"\nemail = z@example.com\n[github]\ntoken = t\n");
    assert_eq!(fixture.run("git config --global -l").await.text, "user.name=Zoë \"Z\"\nuser.email=z@example.com\n");
}

#[tokio::test]
async fn a_command_gets_only_the_variables_that_it_asked_for() {
    let fixture = Fixture::new().with_variables(&[("MODEL_KEY", "k"), ("https_proxy", "p"), ("SSH_AUTH_SOCK", "s")]);
    for (asked, value, need, seen, untrusted) in [
        ("network", json!(false), None, "///", false),
        ("network", json!(true), Some(Capability::Network), "/p//", true),
        ("secrets", json!(["API_KEY"]), Some(Capability::Secret("API_KEY".into())), "///the key", false),
        ("unsandboxed", json!(true), Some(Capability::Unsandboxed), "/p/s/", true),
    ] {
        let command = "echo -n $MODEL_KEY/$https_proxy/$SSH_AUTH_SOCK/$API_KEY";
        let action = fixture.prepare(json!({"command": command, asked: value})).unwrap();
        assert_eq!(action.intent.needs, Vec::from_iter(need));
        assert_eq!(action.run.await, Output { untrusted, ..Output::done(seen) });
    }
    assert!(
        fixture.prepare(json!({"command": "", "secrets": ["MODEL_KEY"]})).err().unwrap().contains("[shell.secrets]")
    );
}

#[tokio::test]
async fn a_path_that_was_asked_for_opens_that_much_and_no_more() {
    let fixture = Fixture::new().with_variables(&[("HOME", "{elsewhere}")]);
    let blocked = fixture.run("cat {elsewhere}/workspace/SOUL.md | wc -c").await;
    assert!(blocked.text.contains("call again with what it needs"), "{blocked:?}");

    let command =
        "cd {elsewhere}/workspace; cat SOUL.md; echo x > files/a; chmod +x files/a; echo x > b; cat ../config.toml";
    let action =
        fixture.prepare(json!({"command": command, "read": ["~/workspace", "."], "write": ["~/workspace/files"]}));
    let action = action.unwrap();
    let path = |relative| fixture.elsewhere.path(relative);
    assert_eq!(action.intent.needs, [Capability::Write(path("workspace/files")), Capability::Read(path("workspace"))]);
    let text = action.run.await.text;
    assert!(text.starts_with("the soul") && !text.contains("the config") && !text.contains("chmod"), "{text}");
    assert!(path("workspace/files/a").exists() && !path("workspace/b").exists());
}

#[test]
fn no_path_can_be_asked_for_that_exposes_the_assistant() {
    let fixture = Fixture::new();
    fixture.home.link("workspace/files/up", "../..");
    fixture.home.link("scopes", &fixture.fill("{elsewhere}/workspace"));
    for path in ["{home}", "{home}/..", "/", "../SOUL.md", "up/config.toml", "../skills", "{elsewhere}"] {
        let error = fixture.prepare(json!({"command": "true", "write": [path]})).err().unwrap();
        assert!(error.contains("would expose"), "{path}: {error}");
    }
}

#[test]
fn without_a_sandbox_every_command_asks() {
    let mut fixture = Fixture::new();
    fixture.shell.sandbox = None;
    assert_eq!(fixture.prepare(json!({"command": "true"})).unwrap().intent.needs, [Capability::Unsandboxed]);
}

#[tokio::test]
async fn full_autonomy_lifts_the_sandbox_for_the_owner_alone() {
    let mut fixture = Fixture::new();
    fixture.shell.policy.autonomy = Autonomy::Full;
    let arguments = json!({"command": "cat {elsewhere}/config.toml"});
    assert_eq!(fixture.call(arguments.clone()).await.text, "the config");

    let member = fixture.home.member();
    assert!(!fixture.shell.offered_to(&member));
    fixture.shell.policy.member.insert("shell".into(), Level::Free);
    assert!(fixture.shell.offered_to(&member));
    assert!(fixture.shell.prepare(&fixture.fill(&arguments.to_string()), &member).unwrap().run.await.failed);
}
