//! The actions that are commands of the command line. Each runs as a process, so it says what a terminal would show,
//! and leaves nothing in the daemon's memory.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::process::Command;
use tools::Capability;

use super::{acting, reading};
use crate::home::Home;
use crate::store_tool::Prepared;

/// A report that finds a fault ends with an error code, and has still done its work.
pub fn report(home: &Home, command: &'static str) -> Prepared {
    let home = home.clone();
    reading(format!("Look at my {command}"), async move {
        let Finished { stdout, stderr, .. } = run(&home, &[command]).await?;
        ensure!(!stdout.is_empty(), "{stderr}");
        Ok(stdout + &stderr)
    })
}

pub fn queue(home: &Home) -> Prepared {
    let home = home.clone();
    reading("Look at my queue".into(), async move {
        let listed = run(&home, &["queue", "list", "--json"]).await?.successful()?;
        let mut items: Vec<Value> = serde_json::from_str(&listed.stdout).context("could not read the queue")?;
        // A call's text may be another person's words, or a page's.
        items.iter_mut().filter(|item| item["kind"] == "call").for_each(|call| call["cause"] = Value::Null);
        let lines = items.iter().map(|item| format!("{item}\n")).collect::<String>();
        Ok(format!("What is stuck, then what is waiting. One of the calls is this one.\n{lines}{}", listed.stderr))
    })
}

/// `value` is the code, and then `owner` unless the person is to be a member.
pub fn pair(home: &Home, account: &str, value: &str) -> Result<Prepared, String> {
    let value = value.to_ascii_uppercase();
    let (code, is_owner) = match Vec::from_iter(value.split_whitespace())[..] {
        [code] | [code, "MEMBER"] if !account.is_empty() => (code.to_owned(), false),
        [code, "OWNER" | "--OWNER"] if !account.is_empty() => (code.to_owned(), true),
        _ => {
            return Err("Give the channel as `key`, and as `value` the pairing code that its bot gave out: \"CODE\" \
                for a member, or \"CODE owner\" for the owner's own account."
                .into());
        }
    };
    let role = if is_owner { "an owner, with every right" } else { "a member" };
    let summary = format!("Let in as {role}: whoever was given the code {code} on {account}");
    let (home, account) = (home.clone(), account.to_owned());
    Ok(acting(summary, vec![Capability::Administer], async move {
        let flags: &[&str] = if is_owner { &["--owner"] } else { &[] };
        let arguments = [&["pairing", "approve"], flags, &["--", &account, &code]].concat();
        Ok(run(&home, &arguments).await?.successful()?.stdout)
    }))
}

struct Finished {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

impl Finished {
    fn successful(self) -> Result<Self> {
        ensure!(self.succeeded, "{}", self.stderr);
        Ok(self)
    }
}

/// The process gets the daemon's variables, so it sees the config as the daemon does.
async fn run(home: &Home, arguments: &[&str]) -> Result<Finished> {
    let mut command = Command::new(tools::own_program()?);
    command.args(arguments).env("STEADYCLAW_HOME", home.root()).env("STEADYCLAW_LOG", "off");
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output.with_context(|| format!("could not run `steadyclaw {}`", arguments.join(" ")))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ok(Finished { succeeded: output.status.success(), stdout: text(&output.stdout), stderr: text(&output.stderr) })
}
