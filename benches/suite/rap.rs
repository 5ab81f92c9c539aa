//! What calls that wait for a RAP server cost in memory.

use std::time::Instant;

use serde_json::json;

use crate::crowd::Crowd;
use crate::fakes::model::{Asked, Reply};
use crate::fakes::rap::FakeRap;
use crate::measure::Process;
use crate::world::OWNER;

const CALLS: usize = 100_000;
/// The most calls that one step may make.
const CALLS_A_CHAT: usize = 32;
/// These calls come before the measurement, to fill the bounded caches.
const WARM_UP: usize = 100 * CALLS_A_CHAT;
const CHATS_AT_ONCE: usize = 4;

pub async fn run() {
    let (crowd, rap) = (Crowd::start(), FakeRap::start());
    let mut world = crowd.world();
    world.set("providers.fake.base_url", &format!("{:?}", world.model.base_url()));
    world.set("policy.member", "{ 'rap__ci__*' = 'free' }");
    rap.serve(&world, "ci");
    world.set("rap.ci.timeout_seconds", "86400");
    world.model.answer_by(answer);
    world.launch(&[]);

    // Only calls that are known to change nothing are sent together.
    world.model.script([Reply::call("rap_search", json!({})), Reply::text("Answer number 1")]);
    crowd.ask(OWNER).await.unwrap();

    let (mut next_person, mut readings) = (1_000_000, Vec::new());
    for calls in [WARM_UP, CALLS] {
        let (began, people) = (Instant::now(), next_person..next_person + (calls / CALLS_A_CHAT) as i64);
        next_person = people.end;
        // A few chats go at a time, so that we measure waiting calls and not the memory that a burst leaves behind.
        for chats in Vec::from_iter(people.clone()).chunks(CHATS_AT_ONCE) {
            let (sent, mut these) = (rap.heard().invocations.len(), chats.iter().copied());
            assert_eq!(crowd.drive(CHATS_AT_ONCE, |_| these.next()).await.1, 0);
            rap.invocation(sent + chats.len() * CALLS_A_CHAT).await;
        }
        // A chat goes idle once its model is told that the calls are still running. A second message brings that about.
        let mut again = people;
        assert_eq!(crowd.drive(CHATS_AT_ONCE, |_| again.next()).await.1, 0);
        let (took, waiting) = (began.elapsed(), rap.heard().invocations.len());
        assert_eq!(world.json(&["status"]).await["queue"]["open_calls"], waiting);
        let mib = Process::of(&world).at_rest().await.anonymous_mib();
        println!("{waiting} waiting, after {took:.0?}: {mib:.2} MiB of anonymous memory at rest");
        readings.push(mib);
    }
    println!("{CALLS} waiting calls add {:.2} MiB", readings[1] - readings[0]);

    let (first, began) = (rap.invocation(1).await, Instant::now());
    assert_eq!(first.result("done").await, Some(200));
    println!("a result is stored and answered in {:.1?}", began.elapsed());
}

fn answer(asked: &Asked) -> Reply {
    let Some((_, question)) = asked.last_text().split_once("Question #") else { return Reply::text("Waiting.") };
    let reply = Reply::text(format!("Answer number {question}"));
    let calls = if asked.results().is_empty() { CALLS_A_CHAT } else { 0 };
    (0..calls).fold(reply, |reply, what| reply.and_call("rap__ci__look", json!({"what": what.to_string()})))
}
