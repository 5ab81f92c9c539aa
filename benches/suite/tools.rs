//! What a turn with each tool costs, and waiting approvals, a flood of output and a sandboxed command.
//!
//! The MCP reference server is called if `STEADYCLAW_TEST_MCP` names the folder in which npm has installed it.

use std::time::{Duration, Instant};

use axum::response::Html;
use serde_json::{Value, json};

use crate::fakes::Server;
use crate::fakes::model::Reply;
use crate::fakes::telegram::USERNAME;
use crate::measure::{Process, SCALES, Times};
use crate::prose::Prose;
use crate::wait;
use crate::world::{GROUP, OWNER, World};

pub async fn run() {
    for scale in SCALES {
        each_tool(scale).await;
    }
    a_sub_agent().await;
    a_sandboxed_true().await;
    a_gigabyte_of_output().await;
    pending_approvals().await;
}

async fn each_tool(scale: usize) {
    let (mut world, mut prose, bytes) = (World::on_sqlite(), Prose::new(), 5000 * scale);
    let (text, mut page) = (prose.markdown(bytes), "<nav><a href=/>Home</a></nav><h1>温度</h1>".to_owned());
    while page.len() < 20 * bytes {
        page += &format!("<div class=row><p>{} <a href=/more><b>{}</b></a></div>", prose.sentence(), prose.topic());
    }
    // The same page also serves as the search engine's answer.
    page += "<a class=result__a href=https://example.org/>Found</a>";
    let site = Server::start(axum::Router::new().fallback(Html(page)));
    world.set("web.search", &format!("{{ kind = 'duckduckgo', base_url = '{}' }}", site.url()));
    let mcp_servers = std::env::var("STEADYCLAW_TEST_MCP");
    if let Ok(folder) = &mcp_servers {
        world.set("mcp.all.command", &format!("'{folder}/node_modules/.bin/mcp-server-everything'"));
        world.set("policy.owner.mcp__all__echo", "'free'");
    }
    world.set("web.allow_hosts", &format!("[{:?}]", site.url().trim_start_matches("http://")));
    (0..100 * scale).for_each(|number| world.write(&format!("workspace/files/{number}.md"), &prose.markdown(5000)));
    world.start().await;

    println!("a turn with a file of {bytes} bytes, among {} files, or a page 20 times its size:", 100 * scale);
    let path = |run| format!("new/{run}.md");
    let time = async |tool, arguments: &mut dyn FnMut(usize) -> Value, sign| {
        let mut times = Times::default();
        for run in 0..11 {
            world.owner().ask("/new").await;
            world.model.script([Reply::call(tool, arguments(run)), Reply::text("Done")]);
            let began = Instant::now();
            world.owner().say("Go on");
            times.0.push(arrival_of("Done", &world).await - began);
            let result = world.model.requests().pop().unwrap().last_text().to_owned();
            assert!(result.contains(sign), "{tool} failed: {result:.300}");
        }
        println!("  {tool}: {times}");
    };
    time("write_file", &mut |run| json!({"path": path(run), "content": format!("FIRST\n{text}")}), "new/").await;
    time("edit_file", &mut |run| json!({"path": path(run), "old": "FIRST", "new": "SECOND"}), "new/").await;
    time("read_file", &mut |run| json!({"path": path(run)}), "SECOND").await;
    time("search_files", &mut |_| json!({"pattern": "^SECOND"}), "new/").await;
    time("shell", &mut |run| json!({"command": format!("cat {}", path(run))}), "SECOND").await;
    time("web_fetch", &mut |run| json!({"url": format!("{}/{run}", site.url())}), "温度").await;
    time("web_search", &mut |run| json!({"query": format!("query {run}")}), "Found").await;
    time("send_message", &mut |run| json!({"file": path(run)}), "").await;
    time("memory_save", &mut |run| json!({"text": format!("Fact{run}: {}", prose.sentence())}), "Saved").await;
    time("memory_search", &mut |run| json!({"query": format!("fact{run}")}), "Fact").await;
    time("schedule", &mut |_| json!({"at": "1d", "text": prose.sentence()}), "Job").await;
    if mcp_servers.is_ok() {
        let echo = &mut |_| json!({"tool": "mcp__all__echo", "arguments": {"message": text}});
        time("mcp_call", echo, "Echo").await;
    }
}

/// When the message with `words` arrived. Messages that a tool sent before it are passed over.
async fn arrival_of(words: &str, world: &World) -> Instant {
    loop {
        let sent = world.owner().next().await;
        if sent.text.contains(words) {
            return sent.at;
        }
    }
}

async fn a_sub_agent() {
    let world = World::started().await;
    world.model.answer_by(|asked| match asked.last_text() {
        text if text.ends_with("delegate") => Reply::call("spawn", json!({"task": "Count the sheep"})),
        text if text.contains("There are 12") => Reply::text("It found twelve."),
        text if text.contains("is at work") => Reply::text("Asked."),
        _ => Reply::text("There are 12."),
    });
    let mut times = Times::default();
    for _ in 0..11 {
        let began = Instant::now();
        world.owner().say("delegate");
        times.0.push(arrival_of("twelve", &world).await - began);
    }
    println!("from a message to the answer that a sub-agent has found: {times}");
}

async fn pending_approvals() {
    const BATCH: usize = 10;
    let mut world = World::started().await;
    world.model.answer_by(|asked| match asked.results().last() {
        Some(result) => Reply::text(format!("echo: {result}")),
        None => Reply::call("shell", json!({"command": "echo approved", "network": true})),
    });
    let chat = |world: &World, number: usize| world.telegram.group(GROUP - number as i64, OWNER);
    let mut before = 0.0;
    // The first hundred warm the caches.
    for first in (0..10_100).step_by(BATCH) {
        if first == 100 {
            before = Process::of(&world).anonymous_mib();
        }
        for number in first..first + BATCH {
            chat(&world, number).say(&format!("@{USERNAME} go online"));
        }
        chat(&world, first + BATCH - 1).next().await;
    }
    wait::until("every question", || world.telegram.sent().len() == 10_100).await;
    let after = Process::of(&world).anonymous_mib();
    println!("anonymous memory with 100 approvals pending: {before:.2} MiB; with 10,100: {after:.2} MiB");

    world.send_sigterm();
    world.ended().await;
    world.start().await;
    println!("after a restart: {:.2} MiB", Process::of(&world).anonymous_mib());
    let one = chat(&world, 5000);
    let asked = one.next().await;
    one.press(&asked, "Once");
    one.expect("Approved.").await;
    one.expect("echo: approved").await;
}

async fn a_gigabyte_of_output() {
    let world = World::started().await;
    world.model.script([Reply::call("shell", json!({"command": "yes | head -c 1000000000"})), Reply::text("done")]);
    let (idle, start) = (Process::of(&world).resident_mib(), Instant::now());
    assert_eq!(world.owner().ask("print").await, "done");
    let peak = Process::of(&world).peak_resident_mib();
    println!("1 GB of output: {idle:.1} MiB before, {peak:.1} MiB at the peak, in {:.1?}", start.elapsed());
    assert!(world.model.request(2).await.last_text().ends_with("y\ny\n"));
}

async fn a_sandboxed_true() {
    const CALLS: u32 = 32;
    let world = World::started().await;
    let (mut times, before) = (Vec::new(), Process::of(&world).processor_time());
    for turn in 0..11 {
        let arguments = |call| json!({"command": format!("true # {turn} {call}")});
        let calls = (0..CALLS).fold(Reply::default(), |reply, call| reply.and_call("shell", arguments(call)));
        world.model.script([calls]);
        let start = Instant::now();
        assert_eq!(world.owner().ask("go").await, "echo: [Done, with no output.]");
        times.push(start.elapsed() / CALLS);
    }
    times.sort();
    let used = (Process::of(&world).processor_time() - before) / CALLS / 11;
    println!("a sandboxed `true`, with its share of the turn: {:?} (median), {used:?} of processor time", times[5]);
}
