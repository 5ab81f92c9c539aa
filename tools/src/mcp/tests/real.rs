//! `STEADYCLAW_TEST_MCP` names a folder in which npm has installed `@modelcontextprotocol/server-everything` and
//! `@modelcontextprotocol/server-filesystem`.

use std::net::{TcpListener, TcpStream};

use rustix::process::{Signal, kill_process};

use super::*;

fn installed(server: &str) -> String {
    let folder = std::env::var("STEADYCLAW_TEST_MCP").expect("STEADYCLAW_TEST_MCP must be set");
    format!("{folder}/node_modules/.bin/mcp-server-{server}")
}

/// A table for a server that first writes its process id to the file `pid`.
fn noting_its_pid(program: &str, argument: &str) -> Value {
    json!({"command": "sh", "args": ["-c", "echo $$ > pid; exec \"$0\" \"$1\"", program, argument]})
}

#[tokio::test]
#[ignore = "needs the MCP reference servers in STEADYCLAW_TEST_MCP"]
async fn a_server_starts_at_first_use_and_its_tools_are_known_from_then_on() {
    let program = installed("filesystem");
    let servers = json!({"files": noting_its_pid(&program, ".")});
    let bench = Bench::new(servers.clone());
    assert_eq!(bench.offered(&bench.home.owner(), ANY_SIZE), [SEARCH, CALL]);
    assert!(!bench.home.path("workspace/files/pid").exists());

    let found = bench.call(SEARCH, json!({"query": "move files"})).await.text;
    assert!(found.starts_with("mcp__files__move_file: ") && found.contains("\"destination\""), "{found}");
    let note = json!({"path": "note.txt", "content": "绿茶"});
    assert!(!bench.call(CALL, json!({"tool": "mcp__files__write_file", "arguments": note})).await.failed);
    assert_eq!(bench.home.read("workspace/files/note.txt"), "绿茶");
    let config = bench.home.path("config.toml");
    assert_fails(bench.call("mcp__files__read_text_file", json!({"path": config})).await, "Access denied");

    let (pid, Bench { home, mcp }) = (bench.pid_in("pid"), bench);
    drop(mcp);
    until_ended(pid).await;
    let restarted = Bench::in_home(home, servers, json!({}));
    assert!(restarted.offered(&restarted.home.owner(), ANY_SIZE).contains(&"mcp__files__read_text_file".into()));
    assert_eq!(restarted.offered(&restarted.home.owner(), 2000), [SEARCH, CALL]);
    assert!(!restarted.prepare("mcp__files__write_file", note).intent.repeatable);
    let read = restarted.prepare("mcp__files__read_text_file", json!({"path": "note.txt"}));
    assert!(read.intent.read_only && restarted.pid_in("pid") == pid);
    assert_eq!(read.run.await.text, "绿茶");

    let repointed = Bench::in_home(restarted.home, json!({"files": {"command": "another"}}), json!({}));
    assert_eq!(repointed.offered(&repointed.home.owner(), ANY_SIZE), [SEARCH, CALL]);
}

#[tokio::test]
#[ignore = "needs the MCP reference servers in STEADYCLAW_TEST_MCP"]
async fn each_kind_of_result_is_text_and_a_crash_costs_one_call() {
    let program = installed("everything");
    let mut table = noting_its_pid(&program, "stdio");
    table["env"] = json!({"GIVEN": "to the server"});
    let bench = Bench::new(json!({"all": table}));
    for (tool, arguments, expected) in [
        ("get-sum", json!({"a": 2, "b": 40}), "42"),
        ("get-tiny-image", json!({}), "[A picture, saved as \"received/picture-"),
        ("get-resource-links", json!({"count": 1}), "[Resource demo://"),
        ("get-resource-reference", json!({}), "plaintext resource"),
        ("get-structured-content", json!({"location": "Chicago"}), "\"temperature\""),
    ] {
        let output = bench.call(&format!("mcp__all__{tool}"), arguments).await;
        assert!(!output.failed && output.text.contains(expected), "{tool}: {output:?}");
    }
    let variables = bench.call("mcp__all__get-env", json!({})).await.text;
    assert!(variables.contains("to the server") && !variables.contains("STEADYCLAW_TEST_MCP"));
    assert_fails(bench.call("mcp__all__get-sum", json!({"a": "two"})).await, "validation");

    let (first, echo) = (bench.pid_in("pid"), || bench.call("mcp__all__echo", json!({"message": "hi"})));
    let slow = bench.call("mcp__all__trigger-long-running-operation", json!({"duration": 600, "steps": 1}));
    let crash = async {
        assert_eq!(echo().await.text, "Echo: hi", "a slow call holds up no other");
        kill_process(first, Signal::KILL).unwrap();
    };
    let (cut_off, ()) = tokio::join!(biased; slow, crash);
    assert_fails(cut_off, "The call may have taken effect. The cause: it ended (signal: 9");
    assert_eq!(echo().await.text, "Echo: hi");

    let second = bench.pid_in("pid");
    kill_process(second, Signal::KILL).unwrap();
    until("it to be reaped", || test_kill_process(second).is_err()).await;
    // The session learns of it in a task of its own.
    tokio::time::sleep(Duration::from_millis(100)).await;
    assert_eq!(echo().await.text, "Echo: hi", "a crash between calls costs none");
}

#[tokio::test]
#[ignore = "needs the MCP reference servers in STEADYCLAW_TEST_MCP"]
async fn streamable_http_works_and_survives_the_servers_restart() {
    let program = installed("everything");
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let home = Home::new();
    // It would listen on every interface.
    let loopback = "const server = require('net').Server.prototype, listen = server.listen;
        server.listen = function (port, then) { return listen.call(this, port, '127.0.0.1', then) }";
    home.write("loopback.cjs", loopback);
    let start = async || {
        let mut node = tokio::process::Command::new("node");
        node.arg("--require").arg(home.path("loopback.cjs")).args([&program, "streamableHttp"]).kill_on_drop(true);
        node.env("PORT", address.port().to_string()).stdout(std::process::Stdio::null());
        let server = node.stderr(std::process::Stdio::null()).spawn().unwrap();
        until("the server to listen", || TcpStream::connect(address).is_ok()).await;
        server
    };
    let bench = Bench::new(json!({"all": {"url": format!("http://{address}/mcp")}}));
    let echo = || bench.call(CALL, json!({"tool": "mcp__all__echo", "arguments": r#"{"message": "hi"}"#}));
    for _ in 0..2 {
        let mut server = start().await;
        assert_eq!(echo().await.text, "Echo: hi");
        assert!(bench.call(SEARCH, json!({"query": "sum"})).await.text.starts_with("mcp__all__get-sum"));
        server.kill().await.unwrap();
    }
    assert_fails(echo().await, "The MCP server all failed");
}
