//! steadyclaw's own command line, when the model runs it.

use std::path::Path;

use super::*;

/// With the program on `PATH`, and a home folder that is not in the usual place.
async fn installed() -> World {
    let mut world = World::new();
    let program = world.command(&[]).get_program().to_owned();
    let path = format!("{}:{}", Path::new(&program).parent().unwrap().display(), world.env["PATH"]);
    let elsewhere = world.home().with_file_name("user");
    std::fs::create_dir(&elsewhere).unwrap();
    let home = world.home().display().to_string();
    world.env.extend([("PATH", path), ("STEADYCLAW_HOME", home), ("HOME", elsewhere.display().to_string())]);
    world.running().await
}

#[tokio::test]
async fn in_the_sandbox_our_own_program_refuses_and_says_what_to_do() {
    let world = installed().await;
    world.write("workspace/files/tides/SKILL.md", "---\nname: tides\ndescription: Tides\n---\nLook at the sea.");
    for command in [
        "steadyclaw config set agent.timezone Asia/Tokyo",
        "steadyclaw skills add ./tides",
        "steadyclaw status",
        "steadyclaw cron list",
        "STEADYCLAW_HOME=$TMPDIR steadyclaw pairing list",
    ] {
        let refusal = call(&world, &world.owner(), "shell", json!({"command": command})).await;
        assert_has!(refusal, "nothing was read or changed");
        assert_has!(refusal, "\"unsandboxed\": true");
        assert_has!(refusal, "[exit status: 1]");
    }
    assert_eq!(call(&world, &world.owner(), "shell", json!({"command": "ls -A ~"})).await, ".gitconfig\n");
}

#[tokio::test]
async fn outside_the_sandbox_our_own_program_works_on_the_real_home() {
    let (world, command) = (installed().await, "steadyclaw config set agent.timezone Asia/Tokyo; steadyclaw cron list");
    world.cli(&["cron", "add", "--every", "1d", "--prompt", "Water the fern"]).await;
    let asked = question(&world, &world.owner(), "shell", json!({"command": command, "unsandboxed": true})).await;
    let output = approve(&world, &world.owner(), &asked, "Once").await;
    assert_has!(output, "Water the fern");
    assert_has!(output, "commands do not get the daemon's keys");
    assert_has!(world.read("config.toml"), "Asia/Tokyo");
}
