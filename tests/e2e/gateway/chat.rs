//! The web app's chat, by its routes.

use reqwest::{Method, Response};
use serde_json::{Value, json};

use crate::device::{Device, refusal};
use crate::fakes::model::{Gate, Reply};
use crate::world::World;

const CHAT: &str = "/api/chats/main";

struct Events(Response, Vec<u8>);

impl Device {
    pub async fn say(&self, key: &str, text: &str) {
        self.post(CHAT, json!({ "key": key, "text": text })).await;
    }

    /// Until a post of ours has these words.
    pub async fn hear(&self, words: &str) -> Value {
        let fits = |post: &&Value| post["kind"] == "delivered" && post.to_string().contains(words);
        let find = |update: &Value| update["posts"].as_array().unwrap().iter().find(fits).cloned();
        find(&self.follow().await.until(|update| find(update).is_some()).await).unwrap()
    }

    pub(super) async fn texts(&self) -> Vec<String> {
        let posts = self.get(CHAT).await;
        posts["posts"].as_array().unwrap().iter().map(|post| post["text"].as_str().unwrap().into()).collect()
    }

    async fn follow(&self) -> Events {
        Events(self.request(Method::GET, &format!("{CHAT}/events")).send().await.unwrap(), Vec::new())
    }
}

impl Events {
    async fn until(&mut self, holds: impl Fn(&Value) -> bool) -> Value {
        loop {
            let Some(end) = self.1.iter().position(|byte| *byte == b'\n') else {
                self.1.extend(self.0.chunk().await.unwrap().expect("the stream ended"));
                continue;
            };
            let line = Vec::from_iter(self.1.drain(..=end));
            let event = line.strip_prefix(b"data:").map(|data| serde_json::from_slice(data).unwrap());
            if let Some(event) = event.filter(&holds) {
                return event;
            }
        }
    }
}

#[tokio::test]
async fn a_message_that_is_sent_again_after_a_crash_is_answered_once_with_no_page_open() {
    let mut world = World::started().await;
    let device = world.pair("phone").await;
    world.model.script([Reply::text("Half").then_stalling(), Reply::text("Whole.")]);
    device.say("a", "hello").await;
    world.model.request(1).await;
    world.restart().await;
    let device = device.at(&world).await;
    device.say("a", "hello").await;
    world.wait_for_status(|status| status["queue"]["waiting_messages"] == 0).await;
    assert_eq!(device.texts().await, ["hello", "Whole."]);
    assert_eq!(world.json(&["queue", "list"]).await, json!([]));
}

#[tokio::test]
async fn a_late_stream_gets_the_draft_so_far_and_a_stopped_draft_is_gone() {
    let (world, gate) = (World::started().await, Gate::default());
    let (phone, laptop) = (world.pair("phone").await, world.pair("laptop").await);
    world.model.script([Reply::text("So far so good").unfinished_until(&gate), Reply::text("Never").then_stalling()]);
    let has_draft = |words| move |update: &Value| update["draft"].to_string().contains(words);
    phone.say("a", "hello").await;
    phone.follow().await.until(has_draft("good")).await;
    let mut late = laptop.follow().await;
    assert!(has_draft("So far so good")(&late.until(|_| true).await));
    gate.open();
    let answered = late.until(|update| update["posts"][0]["purpose"] == "answer").await;
    assert_eq!(answered["draft"], Value::Null);

    phone.say("b", "more").await;
    late.until(has_draft("Never")).await;
    laptop.say("c", "/stop").await;
    late.until(|update| update["draft"].is_null() && update["working"] == false).await;
}

#[tokio::test]
async fn revoking_from_the_command_line_cuts_that_devices_streams_only() {
    let world = World::started().await;
    let (phone, laptop) = (world.pair("phone").await, world.pair("laptop").await);
    let (cut, mut kept) = (phone.follow().await, laptop.follow().await);
    let overview = phone.request(Method::GET, "/api/overview").send().await.unwrap();
    world.cli(&["devices", "revoke", "phone"]).await;
    laptop.say("a", "private").await;
    kept.until(|update| update["posts"][0]["text"] == "private").await;
    for mut stream in [cut.0, overview] {
        let broke_off = loop {
            match stream.chunk().await {
                Ok(piece) => assert!(!String::from_utf8_lossy(&piece.unwrap()).contains("private")),
                Err(error) => break error,
            }
        };
        assert!(!broke_off.is_timeout());
    }
}

#[tokio::test]
async fn a_reminder_arrives_there_but_a_chat_that_can_ring_is_the_default() {
    let world = World::started().await;
    let device = world.pair("phone").await;
    world.owner().ask("/whoami").await;
    device.say("a", "/whoami").await;
    assert_has!(world.cli(&["cron", "add", "--every", "1d", "--text", "Eat"]).await, "writes to telegram");
    world.cli(&["cron", "add", "--every", "1d", "--text", "Stretch", "--to", "@browser:main"]).await;
    device.post("/api/tasks/2", json!({ "order": "run" })).await;
    device.hear("Stretch").await;
    assert_eq!(world.json(&["cron", "runs", "2"]).await[0]["delivery"], "sent");
}

#[tokio::test]
async fn a_file_is_served_so_that_it_cannot_run_and_goes_with_its_conversation() {
    let world = World::started().await;
    let device = world.pair("phone").await;
    let upload = device.request(Method::POST, "/api/files?name=../a.png").body("<svg onload=alert(1)>");
    let file: Value = upload.send().await.unwrap().json().await.unwrap();
    world.model.script([Reply::text("Seen.")]);
    device.post(CHAT, json!({ "key": "a", "files": [file] })).await;
    device.hear("Seen.").await;
    let download = || device.request(Method::GET, &format!("/api/files/{}", file["reference"].as_str().unwrap()));
    let served = download().send().await.unwrap();
    assert_eq!(served.headers()["content-type"], "application/octet-stream");
    assert_has!(served.headers()["content-security-policy"].to_str().unwrap(), "sandbox");

    device.post("/api/sessions/1/delete", json!({})).await;
    assert_eq!((refusal(download()).await.0, device.texts().await), (404, vec![]));
}

#[tokio::test]
async fn a_long_chat_is_read_back_by_pages_and_bad_messages_are_refused() {
    let world = World::started().await;
    let device = world.pair("phone").await;
    for number in 0..30 {
        device.say(&number.to_string(), "/whoami").await;
    }
    let latest = device.get(CHAT).await;
    let rest = device.get(&format!("{CHAT}?before={}", latest["posts"][0]["id"])).await;
    let shape = |page: &Value| (page["posts"].as_array().unwrap().len(), page["more"] == true);
    assert_eq!((shape(&latest), shape(&rest), &rest["posts"][0]["key"]), ((50, true), (10, false), &json!("0")));

    for (path, key, text) in [(CHAT, "k", " "), (CHAT, "", "hi"), ("/api/chats/a%2Fb", "k", "hi")] {
        assert_eq!(refusal(device.request(Method::POST, path).json(&json!({"key": key, "text": text}))).await.0, 400);
    }
    world.model.script([Reply::text("Odd.")]);
    device.say("nul", "a\0b").await;
    device.hear("Odd.").await;
}
