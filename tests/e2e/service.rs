//! `service` and `completions`. PATH holds only stand-ins, so this machine's own service manager is never reached.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use serde_json::Value;

use crate::cli::{Console, assert_fails};
use crate::fakes::model::KEYS;
use crate::fakes::telegram::TOKEN;
use crate::wait;
use crate::world::{GROUP, Outcome, World};

const SYSTEMD: &[&str] = &["systemctl", "loginctl", "journalctl"];
const LAUNCHD: &[&str] = &["launchctl"];
/// Root's service would go into the system's folders, so a test that runs as root becomes this user.
const NOBODY: u32 = 65534;

/// A user whose program and home folder have names that a unit or XML would misread.
struct Machine {
    world: World,
    user_home: PathBuf,
    home: PathBuf,
    program: PathBuf,
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:#?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

impl Machine {
    fn with(manager: &[&str]) -> Self {
        let mut world = World::on_sqlite();
        world.telegram.add_bot_to(GROUP);
        let user_home = world.home().parent().unwrap().to_owned();
        let (home, folder) = (user_home.join(r#"my "claw's" %h $HOME \n <&> 家"#), user_home.join("opt %n ${X} <&>"));
        fs::rename(world.home(), &home).unwrap();
        fs::write(user_home.join("manager.py"), include_str!("fakes/service_manager.py")).unwrap();
        // A shell writes the programs: a file that we had open for writing would be busy in another test's child.
        let set_up = r#"mkdir bin manager "$2" && { ln "$1" "$2/steadyclaw" || cp "$1" "$2/steadyclaw"; } && shift 2 &&
            ln -s "$(command -v tail)" "$(command -v bash)" bin && for name; do
                printf '#!/bin/sh\nexec /usr/bin/python3 -I "%s/manager.py" %s "$@"\n' "$PWD" "$name" > "bin/$name"
                chmod +x "bin/$name"
            done"#;
        let program = world.command(&[]).get_program().to_owned();
        succeed(
            Command::new("sh")
                .args(["-c", set_up, "sh"])
                .arg(program)
                .arg(&folder)
                .args(manager)
                .current_dir(&user_home),
        );
        if geteuid().is_root() {
            let chown = ["!", "-name", "steadyclaw", "-exec", "chown", "-h", &NOBODY.to_string(), "{}", "+"];
            succeed(Command::new("find").arg(&user_home).args(chown));
        }
        world.hide_programs();
        world.env.insert("STEADYCLAW_HOME", home.display().to_string());
        world.env.insert("UNRELATED_PASSWORD", "not-for-the-service".into());
        Self { world, user_home, home, program: folder.join("steadyclaw") }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.as_the_user(&self.program);
        command.args(arguments);
        command
    }

    fn as_the_user(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.stdin(Stdio::null()).env_clear().envs(&self.world.env).current_dir(&self.user_home);
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    async fn run(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(self.command(arguments)).await
    }

    async fn json(&self, arguments: &[&str], code: i32) -> Value {
        let outcome = self.run(&[arguments, &["--json"]].concat()).await;
        assert_eq!(outcome.code, Some(code), "{outcome:#?}");
        serde_json::from_str(&outcome.stdout).unwrap()
    }

    fn manager(&self, fact: &str) -> Option<String> {
        fs::read_to_string(self.user_home.join("manager").join(fact)).ok()
    }

    fn add_to_config(&self, table: &str) {
        let file = self.home.join("config.toml");
        fs::write(&file, fs::read_to_string(&file).unwrap() + table).unwrap();
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if let Some(pid) = self.manager("pid").filter(|_| self.manager("phase").as_deref() == Some("running")) {
            kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
        }
    }
}

async fn a_service_from_install_to_uninstall(manager: &[&str]) {
    let mut machine = Machine::with(manager);
    assert_eq!(machine.json(&["service", "status"], 3).await["state"], "not_installed");
    assert_has!(machine.run(&["service", "logs"]).await.stderr, "No service is installed");
    let key = machine.world.env.remove("MODEL_KEY").unwrap();
    assert_fails(&machine.run(&["service", "install"]).await, 78, "MODEL_KEY is not set");
    assert_eq!(machine.manager("enabled"), None);

    let awkward = "a \"b\" 'c' \\ $d %e\n<f>";
    machine.world.env.extend([("MODEL_KEY", key), ("AWKWARD", awkward.into()), ("GROQ_API_KEY", "gsk-unnamed".into())]);
    machine.add_to_config("[shell.secrets]\nAWKWARD = 'x${AWKWARD}'\n");
    machine.add_to_config(&format!("[providers.groq]\nbase_url = '{}'\n", machine.world.model.base_url()));
    let report = machine.json(&["service", "install"], 0).await;
    assert_eq!((&report["state"], &report["to_outlive_logout"]), (&"running".into(), &Value::Null));
    assert!(machine.manager("enabled").is_some() && (manager == LAUNCHD || machine.manager("lingers").is_some()));
    assert_has!(machine.world.owner().ask("hello").await, "hello");
    assert_has!(machine.run(&["service", "logs"]).await.stdout, "running");

    let (file, variables) = (Path::new(report["file"].as_str().unwrap()), machine.home.join("service-variables.toml"));
    let definition = fs::read_to_string(file).unwrap();
    assert!(!definition.contains(TOKEN) && !definition.contains(KEYS[0]), "{definition}");
    assert_eq!(variables.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let carried: Value = toml_edit::de::from_str(&fs::read_to_string(variables).unwrap()).unwrap();
    let names = Vec::from_iter(carried.as_object().unwrap().keys().map(String::as_str)).join(" ");
    assert_eq!(names, "AWKWARD GROQ_API_KEY HOME MODEL_KEY PATH TELEGRAM_BOT_TOKEN TZ");
    assert_eq!(carried["AWKWARD"], awkward);

    // A later shell has none of the variables, and a new one.
    machine.world.env.retain(|name, _| !["MODEL_KEY", "TELEGRAM_BOT_TOKEN", "AWKWARD"].contains(name));
    machine.world.env.insert("GROQ_API_KEY", KEYS[1].into());
    assert_eq!(machine.json(&["status"], 0).await["config_error"], Value::Null);
    assert_eq!(machine.json(&["service", "install"], 0).await["state"], "running");
    let doctor = machine.run(&["doctor"]).await;
    assert!(doctor.stdout.contains("it is running under") && doctor.stdout.contains("All is well"), "{doctor:#?}");

    machine.add_to_config("[providers.new]\nkind = 'vllm'\napi_key = '${NEW_KEY}'\n");
    machine.add_to_config(&format!("base_url = '{}'\n", machine.world.model.base_url()));
    machine.world.env.insert("NEW_KEY", KEYS[0].into());
    let restart = match manager == SYSTEMD {
        true => r#"XDG_RUNTIME_DIR=/ systemctl --user restart "${0##*/}""#,
        false => r#"n=${0##*/}; launchctl bootout "user/$UID/${n%.plist}"; launchctl bootstrap "user/$UID" "$0""#,
    };
    succeed(machine.as_the_user("bash".as_ref()).args(["-c", restart]).arg(file));
    wait::until("the service to give up", || machine.manager("phase").as_deref() != Some("running")).await;
    assert_eq!(machine.json(&["service", "status"], 3).await["state"], "stopped");
    assert_has!(machine.run(&["service", "logs"]).await.stdout, "NEW_KEY is not set");
    assert_has!(machine.run(&["doctor"]).await.stdout, "it lacks NEW_KEY\n      Fix: `steadyclaw service install`");
    assert_eq!(machine.json(&["service", "install"], 0).await["state"], "running");

    assert_eq!(machine.json(&["service", "uninstall"], 0).await["removed"], true);
    assert!(!file.exists() && machine.manager("enabled").is_none());
    assert_eq!(machine.json(&["status"], 0).await["running"], false);
    assert_eq!(machine.json(&["service", "uninstall"], 0).await["removed"], false);
}

#[tokio::test]
async fn a_systemd_service_works_from_install_to_uninstall() {
    a_service_from_install_to_uninstall(SYSTEMD).await;
}

#[tokio::test]
async fn a_launchd_service_works_from_install_to_uninstall() {
    a_service_from_install_to_uninstall(LAUNCHD).await;
}

#[tokio::test]
async fn init_offers_a_service_and_says_what_to_run_if_lingering_is_refused() {
    let machine = Machine::with(SYSTEMD);
    fs::write(machine.user_home.join("manager/no-polkit"), "").unwrap();
    let mut console = Console::of(machine.command(&["init", "telegram"]));
    console.at("in the config? [Y/n]: ", "\r").await;
    console.at("after you log out? [Y/n]: ", "\r").await;
    console.see("it ends when you log out; run `sudo loginctl enable-linger").await;
    assert_eq!(console.ended().await, Some(0));
    assert_has!(machine.world.owner().ask("hello").await, "hello");
}

#[tokio::test]
async fn no_service_is_installed_beside_a_running_daemon() {
    let machine = Machine::with(SYSTEMD);
    let _daemon = Console::of(machine.command(&["run"]));
    machine.world.owner().ask("hello").await;
    assert_fails(&machine.run(&["service", "install"]).await, 1, "already running");
    assert_eq!(machine.manager("enabled"), None);
}

/// As root, this is the system's unit.
#[tokio::test]
#[ignore = "needs systemd-analyze"]
async fn systemd_itself_reads_the_unit_as_it_is_meant() {
    let machine = Machine::with(SYSTEMD);
    let mut print = Command::new(&machine.program);
    print.args(["service", "install", "--dry-run"]).env_clear().envs(&machine.world.env);
    for command in [print, machine.command(&["service", "install", "--dry-run"])] {
        let file = machine.user_home.join("printed.service");
        fs::write(&file, Outcome::of(command).await.stdout).unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
        let verify =
            |level| succeed(Command::new("systemd-analyze").env("SYSTEMD_LOG_LEVEL", level).arg("verify").arg(&file));
        assert!(!verify("info").contains("printed.service"), "{}", verify("info"));
        assert_has!(verify("debug"), &format!("Environment: STEADYCLAW_HOME={}\n", machine.home.display()));
    }
    assert_eq!(machine.manager("enabled"), None);
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let script = World::without_config().cli(&["completions", "bash"]).await;
    for (typed, expected) in [("doc", "doctor"), ("service uni", "uninstall"), ("service logs --f", "--follow")] {
        let ask = r#"COMP_WORDS=(steadyclaw "$@"); COMP_CWORD=$#
            _steadyclaw steadyclaw "${COMP_WORDS[$#]}" "${COMP_WORDS[$#-1]}"; echo "${COMPREPLY[@]}""#;
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("ask"), format!("{script}\n{ask}")).unwrap();
        assert_eq!(
            succeed(Command::new("bash").arg(folder.path().join("ask")).args(typed.split(' '))).trim(),
            expected
        );
    }
}

#[tokio::test]
async fn a_backup_has_the_services_variables() {
    let mut machine = Machine::with(SYSTEMD);
    machine.add_to_config("[agents.coach]\nworkspace = '${GYM}'\n");
    machine.world.env.insert("GYM", machine.user_home.join("gym").display().to_string());
    machine.json(&["service", "install"], 0).await;
    machine.world.env.remove("GYM");
    assert_has!(machine.json(&["backup"], 0).await["left_out"].to_string(), "gym: it is outside");
}
