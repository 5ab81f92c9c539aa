//! What descriptions and results tell the model.

use super::*;

fn description(world: &World, tool: &str) -> String {
    let tools = world.model.requests().pop().unwrap().body["tools"].take();
    let found = tools.as_array().unwrap().iter().find(|it| it["function"]["name"] == tool);
    found.unwrap().to_string()
}

#[tokio::test]
async fn the_error_for_an_unknown_tool_lists_exactly_those_that_are_offered() {
    let world = World::started().await;
    for chat in [world.owner(), world.member()] {
        let error = call(&world, &chat, "set_reminder", json!({})).await;
        let offered = world.model.requests().pop().unwrap().tools;
        assert!(offered.contains(&"schedule".into()));
        assert_eq!(error, format!("There is no tool named \"set_reminder\". The tools are: {}.", offered.join(", ")));
    }
}

#[tokio::test]
async fn shell_claims_a_sandbox_only_to_those_who_get_one() {
    let world = with_config(&[("policy.autonomy", "'full'"), ("policy.member.shell", "'free'")]).await;
    world.owner().ask("hello").await;
    assert!(!description(&world, "shell").contains("sandbox"));
    world.member().ask("hello").await;
    assert_has!(description(&world, "shell"), "on each call");
}

#[tokio::test]
async fn a_failed_command_blames_the_sandbox_only_if_something_points_to_it() {
    let world = World::started().await;
    let run = async |command: &str| call(&world, &world.owner(), "shell", json!({"command": command})).await;
    for command in ["false", "no-such-program", "cat missing.txt", "python3 -c '1/0'", "echo a | grep b", "if then"] {
        let result = run(command).await;
        assert!(result.contains("exit status") && !result.contains("sandbox"), "{command}: {result}");
    }
    let missing = run("python3 -c 'import no_such_module'").await;
    assert!(missing.contains("pip install") && !missing.contains("sandbox"), "{missing}");
    assert_has!(run("cat ~/Documents/letter.txt").await, &format!("files are in {}:", world.env["HOME"]));
    assert_has!(run("cat ../../config.toml 2>/dev/null").await, "If the sandbox blocked this");
}

#[tokio::test]
async fn no_terminal_code_reaches_the_model_or_a_chat_or_splits_a_secret() {
    let world = with_config(&[("shell.secrets.KEY", "'open-sesame'")]).await;
    let owner = world.owner();
    let paint = r"printf '\033[1;31mred\033[0m\n10%%\r\033[K100%%\nopen-\033[1msesame\n' | tee log";
    assert_eq!(call(&world, &owner, "shell", json!({"command": paint})).await, "red\n100%\n[secret]\n");
    for (tool, arguments) in [("read_file", json!({"path": "log"})), ("search_files", json!({"pattern": "red"}))] {
        let result = call(&world, &owner, tool, arguments).await;
        assert!(result.contains("red") && !result.contains("31m") && !result.contains('\x1b'), "{result:?}");
    }
    world.cli(&["cron", "add", "--at", "now", "--command", r"printf '\033[32mok\033[0m'"]).await;
    assert!(owner.next().await.text.trim_end().ends_with("\nok"));
}
