//! What calls that wait for a RAP server cost in memory.

use std::time::Instant;

use serde_json::json;

use crate::crowd::Crowd;
use crate::fakes::model::{Asked, Reply};
use crate::fakes::rap::FakeRap;
use crate::measure::Process;
use crate::wait;
use crate::world::{OWNER, World};

const CALLS: usize = 100_000;
/// The most that one step may make.
const CALLS_A_CHAT: usize = 32;
/// So many come first, to fill the caches that have a bound.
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
    report(&world, "a fresh start with none waiting").await;

    // Only calls that are known to change nothing are sent together.
    world.model.script([Reply::call("rap_search", json!({})), Reply::text("Answer number 1")]);
    crowd.ask(OWNER).await.unwrap();

    let mut people = 1_000_000..;
    for waiting in [WARM_UP, 4 * WARM_UP, WARM_UP + CALLS] {
        let (began, mut left) = (Instant::now(), (waiting - rap.heard().invocations.len()) / CALLS_A_CHAT);
        // A few chats at a time, since this is about waiting, and not about what a burst leaves with the allocator.
        while left > 0 {
            let (chats, sent) = (left.min(CHATS_AT_ONCE), rap.heard().invocations.len());
            let mut these = people.by_ref().take(chats);
            assert_eq!(crowd.drive(chats, |_| these.next()).await.1, 0);
            rap.invocation(sent + chats * CALLS_A_CHAT).await;
            left -= chats;
        }
        let took = began.elapsed();
        // In each chat the model has called, and has later heard that the calls are still running.
        wait::until("every chat to rest", || world.model.request_count() == 2 + 2 * waiting / CALLS_A_CHAT).await;
        assert_eq!(world.json(&["status"]).await["queue"]["open_calls"], waiting);
        report(&world, &format!("{waiting} waiting, sent in {took:.0?}")).await;
    }
    world.stop().await;
    world.launch(&[]);
    report(&world, "a fresh start with all of them waiting").await;

    let (first, began) = (rap.invocation(1).await, Instant::now());
    assert_eq!(first.result("done").await, Some(200));
    println!("a result is stored and answered in {:.1?}", began.elapsed());
}

fn answer(asked: &Asked) -> Reply {
    let Some((_, question)) = asked.last_text().split_once("Question #") else { return Reply::text("Waiting.") };
    let reply = Reply::text(format!("Answer number {question}"));
    (0..CALLS_A_CHAT).fold(reply, |reply, what| reply.and_call("rap__ci__look", json!({"what": what.to_string()})))
}

async fn report(world: &World, state: &str) {
    println!("{state}: {:.2} MiB of anonymous memory", Process::of(world).at_rest().await.anonymous_mib());
}
