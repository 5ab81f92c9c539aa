//! Against the protocol's reference servers, and against scripted ones for what those never do.

mod real;
mod scripted;

use std::time::Duration;

use rustix::process::{Pid, test_kill_process};
use serde::Deserialize;
use serde_json::json;

use super::*;
use crate::testing::{Home, direct_http};
use crate::{Action, Caller, Level, Role, Situation};

const SEARCH: &str = McpServer::SEARCH;
const CALL: &str = McpServer::CALL;
const ANY_SIZE: usize = usize::MAX;

struct Bench {
    home: Home,
    mcp: Mcp,
}

impl Bench {
    fn new(servers: Value) -> Self {
        Self::in_home(Home::new(), servers, json!({}))
    }

    fn in_home(home: Home, servers: Value, policy: Value) -> Self {
        let (servers, policy) = (serde_json::from_value(servers).unwrap(), serde_json::from_value(policy).unwrap());
        let mcp = Mcp::new(&servers, &policy, &home.path("cache"), &home.path("workspace/files"), direct_http);
        Self { home, mcp }
    }

    fn prepare(&self, tool: &str, arguments: Value) -> Action {
        self.mcp.prepare(tool, &arguments.to_string(), &self.home.owner()).unwrap().unwrap()
    }

    async fn call(&self, tool: &str, arguments: Value) -> Output {
        let output = self.prepare(tool, arguments).run.await;
        assert!(output.untrusted);
        output
    }

    fn offered(&self, caller: &Caller, mut budget: usize) -> Vec<String> {
        self.mcp.specs(caller, &mut budget).into_iter().map(|spec| spec.name).collect()
    }

    /// A process id that a server wrote to a file.
    fn pid_in(&self, file: &str) -> Pid {
        Pid::from_raw(self.home.read(&format!("workspace/files/{file}")).trim().parse().unwrap()).unwrap()
    }
}

#[track_caller]
fn assert_fails(output: Output, cause: &str) {
    assert!(output.failed && output.text.contains(cause), "{output:?}");
}

async fn until(what: &str, holds: impl Fn() -> bool) {
    for _ in 0..3000 {
        if holds() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("gave up waiting for {what}");
}

async fn until_ended(process: Pid) {
    // An orphan stays a zombie where the first process reaps none, as in many containers.
    let state = || std::fs::read_to_string(format!("/proc/{}/stat", process.as_raw_pid())).unwrap_or_default();
    until("a process to end", || test_kill_process(process).is_err() || state().contains(") Z ")).await;
}

#[test]
fn a_table_that_cannot_work_says_why() {
    for (name, table, problem) in [
        ("a__b", json!({"command": "x"}), "a server's name"),
        ("a_", json!({"command": "x"}), "a server's name"),
        ("../a", json!({"command": "x"}), "a server's name"),
        ("a", json!({}), "either"),
        ("a", json!({"command": "npx -y server"}), "goes in `args`"),
        ("a", json!({"url": "localhost:3000/mcp"}), "must start with https://"),
        ("a", json!({"url": "https://example.com", "env": {"KEY": "k"}}), "takes `headers`"),
        ("a", json!({"url": "https://example.com", "headers": {"Key": "a\nb"}}), "the header \"Key\""),
    ] {
        assert!(McpConfig::deserialize(&table).unwrap().problem(name).unwrap().contains(problem), "{table}");
    }
    assert_eq!(McpConfig::deserialize(json!({"command": "/opt/My App/x"})).unwrap().problem("my_app-2"), None);
}

#[test]
fn keys_are_masked_and_paths_are_not() {
    let env = json!({"API_KEY": "key", "DATABASE": "postgres://ann:word@db/x", "ROOT": "/srv/notes"});
    let config = McpConfig::deserialize(json!({"env": env, "headers": {"Authorization": "Bearer token"}})).unwrap();
    let secrets = config.secrets().map(|secret| secrecy::ExposeSecret::expose_secret(&secret).to_owned());
    assert_eq!(Vec::from_iter(secrets), ["key", "word", "token"]);
}

#[test]
fn a_tools_setting_holds_when_it_is_called_through_mcp_call() {
    let policy = json!({"owner": {"mcp*": "free", "mcp__mail__send": "forbidden"}});
    let bench = Bench::in_home(Home::new(), json!({"mail": {"command": "never-run"}}), policy);
    let situation =
        Situation { role: Role::Owner, untrusted: true, url_supplied: false, repeats_unknown: false, grants: &[] };
    let level = |tool, arguments| bench.mcp.policy.decide(&bench.prepare(tool, arguments).intent, &situation).level;
    assert_eq!(level("mcp__mail__send", json!({})), Level::Forbidden);
    assert_eq!(level(CALL, json!({"tool": "mcp__mail__send"})), Level::Forbidden);
    assert_eq!(level(CALL, json!({"tool": "mcp__mail__read"})), Level::Free);
    let settings: PolicyConfig =
        serde_json::from_value(json!({"owner": {"mcp__mail__a": "free", "mcp__mial__*": "free"}})).unwrap();
    let idle = settings.named_tools().filter(|(_, key)| !bench.mcp.names().any(|name| crate::overlap(key, name)));
    assert_eq!(Vec::from_iter(idle), [("owner", "mcp__mial__*")]);
}

#[test]
fn fuzz_any_result_says_something() {
    let content =
        json!([{"type": "text", "text": "a"}, {"resource": {"uri": "b"}}, {"type": "image", "mimeType": "image/png"}]);
    let samples = [json!({"content": content}), json!({"content": [], "structuredContent": {"a": 1}})];
    let (home, runtime) =
        (tempfile::tempdir().unwrap(), tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());
    let caller = Caller::owner(home.path(), home.path());
    fuzzer::json(&samples, |it| assert_ne!(runtime.block_on(result::output_of(it, &caller)).text, ""));
}
