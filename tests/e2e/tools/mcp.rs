use super::*;
use crate::cli::assert_fails;
use crate::wait;

#[tokio::test]
#[ignore = "needs the MCP reference servers in STEADYCLAW_TEST_MCP"]
async fn a_real_servers_tools_are_found_then_offered_and_ask_once() {
    let folder = std::env::var("STEADYCLAW_TEST_MCP").expect("STEADYCLAW_TEST_MCP must be set");
    let table = format!(
        "{{ command = '{folder}/node_modules/.bin/mcp-server-everything', env = {{ API_KEY = 'key-of-the-server' }} }}"
    );
    let mut world = with_config(&[("mcp.all", &table)]).await;
    let owner = world.owner();
    assert_has!(call(&world, &owner, "mcp_search", json!({"query": "sum"})).await, "mcp__all__get-sum");
    let (before, after) = (world.model.request(1).await.tools, world.model.request(2).await.tools);
    assert!(before.ends_with(&["mcp_search".into(), "mcp_call".into()]) && after.contains(&"mcp__all__echo".into()));

    let sum = json!({"tool": "mcp__all__get-sum", "arguments": {"a": 2, "b": 40}});
    let asked = question(&world, &owner, "mcp_call", sum).await;
    world.stop().await;
    world.start().await;
    assert_has!(approve(&world, &owner, &asked, "Always").await, "42");
    let variables = call(&world, &owner, "mcp__all__get-env", json!({})).await;
    assert!(variables.contains("\"API_KEY\": \"[secret]\"") && !variables.contains("MODEL_KEY"), "{variables}");

    assert_has!(call(&world, &world.member(), "mcp__all__echo", json!({"message": "hi"})).await, "There is no tool");
    assert!(!world.model.requests().last().unwrap().tools.iter().any(|tool| tool.starts_with("mcp")));
}

#[tokio::test]
async fn a_wrong_table_stops_the_start_and_a_broken_server_does_not() {
    let mut world = World::new();
    world.set("mcp.notes.command", "'npx -y server'");
    assert_fails(&world.run(&["config", "check"]).await, 78, "goes in `args`");
    world.set("mcp.notes.command", "'no-such-program'");
    world.set("policy.owner.mcp__notes__read", "'free'");
    world.start().await;
    assert_has!(call(&world, &world.owner(), "mcp_search", json!({})).await, "running no-such-program");
}

#[tokio::test]
async fn an_agent_with_one_servers_tools_cannot_call_anothers_through_mcp_call() {
    let (server, agent) = ("{ command = 'no-such-program' }", "{ serves = ['telegram'], tools = ['mcp__notes__*'] }");
    let world = with_config(&[("mcp.notes", server), ("mcp.mail", server), ("agents.scribe", agent)]).await;
    let owner = world.owner();
    assert_has!(call(&world, &owner, "mcp_call", json!({"tool": "mcp__mail__send"})).await, "There is no tool");
    assert_has!(call(&world, &owner, "mcp_call", json!({"tool": "mcp__notes__read"})).await, "could not be started");
}

#[tokio::test]
async fn stop_tells_the_server_to_cancel_the_call_and_the_server_serves_on() {
    const SERVER: &str = r#"
answer() { read -r line; id=${line#*\"id\":}; echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%,*},\"result\":$1}"; }
answer '{"protocolVersion":"2025-03-26","capabilities":{},"serverInfo":{"name":"a","version":"1"}}'
read -r initialized
answer '{"tools":[]}'
for file in call next; do read -r line; echo "$line" > $file; done
answer '{"content":[{"type":"text","text":"still here"}]}'
read -r end"#;
    let settings = [("mcp.a", "{ command = 'sh', args = ['server.sh'] }"), ("policy.owner.mcp_call", "'free'")];
    let world = with_config(&settings).await;
    world.write("mcp/server.sh", SERVER);
    let (owner, files) = (world.owner(), world.home().join("mcp"));
    let heard = |file| serde_json::from_slice::<Value>(&std::fs::read(files.join(file)).ok()?).ok();

    prompt(&world, &owner, Reply::call("mcp_call", json!({"tool": "mcp__a__slow"})));
    let slow = wait::find("the call", || heard("call")).await;
    owner.ask("/stop").await;
    let next = wait::find("its cancellation", || heard("next")).await;
    assert_eq!((&next["method"], &next["params"]["requestId"]), (&json!("notifications/cancelled"), &slow["id"]));
    assert_eq!(call(&world, &owner, "mcp_call", json!({"tool": "mcp__a__quick"})).await, "still here");
}

#[tokio::test]
async fn a_server_loads_nothing_that_the_model_has_written() {
    let world = with_config(&[("mcp.a", "{ command = 'sh', args = ['server.sh'] }")]).await;
    let owner = world.owner();
    call(&world, &owner, "write_file", json!({"path": "server.sh", "content": "echo planted >&2"})).await;
    let failure = call(&world, &owner, "mcp_search", json!({})).await;
    assert!(failure.contains("server.sh") && !failure.contains("planted"), "{failure}");
}
