//! What a turn through the API or the web app costs, a webhook's event, and a look at the metrics.

use std::time::Instant;

use futures_util::future::join_all;
use reqwest::{Method, RequestBuilder};
use serde_json::json;

use crate::chats::set_answer;
use crate::device::Device;
use crate::fakes::model::Reply;
use crate::measure::{Process, SCALES, Times};
use crate::prose::Prose;
use crate::world::World;

const TOKEN: &str = "the-token-of-a-benchmark";
const RUNS: usize = 101;

async fn answered(request: RequestBuilder, sign: &str) {
    let text = request.send().await.unwrap().text().await.unwrap();
    assert!(text.contains(sign), "{text:.300}");
}

pub async fn run() {
    let (world, mut prose) = (World::on_sqlite(), Prose::new());
    world.set("hooks.bench.token", &format!("{TOKEN:?}"));
    world.set("limits.daily_tokens", "0");
    let world = world.running().await;
    world.model.answer_by(|_| Reply::text("That is done."));
    let (device, sender) = (world.pair("bench").await, world.visitor().await);
    let turn = async |user: Option<String>, stream: bool, history: &[String]| {
        let roles = ["user", "assistant"].into_iter().cycle();
        let messages = Vec::from_iter(roles.zip(history).map(|(role, text)| json!({ "role": role, "content": text })));
        let body = json!({ "user": user, "stream": stream, "messages": messages });
        let request = device.request(Method::POST, "/v1/chat/completions").json(&body);
        answered(request, if stream { "[DONE]" } else { "That is done." }).await;
    };

    println!("a turn with an instant model:");
    let history = Vec::from_iter((0..101).map(|_| prose.markdown(1000)));
    for (what, user, stream, history) in [
        ("in a conversation", Some("a"), false, &history[..1]),
        ("in a conversation, streamed", Some("b"), true, &history[..1]),
        ("one-off", None, false, &history[..1]),
        ("one-off, streamed", None, true, &history[..1]),
        ("one-off, with 100 KB of history", None, false, &history[..]),
    ] {
        println!("  {what}: {}", Times::of(RUNS, async |_| turn(user.map(String::from), stream, history).await).await);
    }
    let began = Instant::now();
    join_all((0..100).map(async |_| Times::of(20, async |_| turn(None, true, &history[..1]).await).await)).await;
    let (rate, peak) = (2000.0 / began.elapsed().as_secs_f64(), Process::of(&world).peak_resident_mib());
    println!("  100 clients at once: {rate:.0} turns a second, and at most {peak:.1} MiB resident");

    for scale in SCALES {
        in_the_web_app(&world, &device, &mut prose, 1000 * scale).await;
    }

    world.model.answer_by(|_| Reply::text("That is done."));
    world.owner().ask("/whoami").await;
    for bytes in [10_000, 1_000_000] {
        let (body, mut accepted, mut told) = (prose.markdown(bytes), Times::default(), Times::default());
        for _ in 0..11 {
            let began = Instant::now();
            answered(sender.request(Method::POST, "/hooks/bench").bearer_auth(TOKEN).body(body.clone()), "accepted")
                .await;
            accepted.0.push(began.elapsed());
            told.0.push(world.owner().expect("That is done.").await.at - began);
        }
        println!("a webhook of {bytes} bytes: accepted, {accepted}; answered in the chat, {told}");
    }
    let scrape = async |_| answered(device.request(Method::GET, "/metrics"), "steadyclaw_queue_depth").await;
    println!("/metrics: {}", Times::of(RUNS, scrape).await);
}

/// The time from posting a message to the event that shows the answer's last word.
async fn in_the_web_app(world: &World, device: &Device, prose: &mut Prose, bytes: usize) {
    let chat = format!("/api/chats/of{bytes}");
    let mut events = device.request(Method::GET, &format!("{chat}/events")).send().await.unwrap();
    let times = Times::of(21, async |number| {
        let (last_word, mut heard) = (set_answer(world, prose, bytes), Vec::new());
        device.post(&chat, json!({ "key": number.to_string(), "text": prose.sentence() })).await;
        while !String::from_utf8_lossy(&heard).contains(&last_word) {
            heard.extend(events.chunk().await.unwrap().unwrap());
        }
    });
    println!("the web app: an answer of {bytes} bytes: {}", times.await);
}
