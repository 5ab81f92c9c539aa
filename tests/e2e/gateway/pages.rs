//! The routes of the web app's other pages.

use reqwest::Method;
use serde_json::json;

use crate::device::refusal;
use crate::fakes::model::Reply;
use crate::world::World;

#[tokio::test]
async fn every_file_of_the_app_is_served_as_it_is_under_the_policy() {
    let world = World::started().await;
    let visitor = world.visitor().await;
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/gateway/web/app")).unwrap().flatten() {
        let path = match file.file_name().to_str().unwrap() {
            "tsconfig.json" => continue,
            "index.html" => "/".into(),
            name => format!("/app/{name}"),
        };
        let served = visitor.request(Method::GET, &path).send().await.unwrap();
        assert_has!(served.headers()["content-security-policy"].to_str().unwrap(), "script-src 'self';");
        assert!(served.bytes().await.unwrap() == std::fs::read(file.path()).unwrap(), "{path}");
    }
    assert_eq!(refusal(visitor.request(Method::GET, "/app/..%2Fmod.rs")).await.0, 404);
}

#[tokio::test]
async fn what_is_forgotten_leaves_the_apps_chat_too() {
    let world = World::started().await;
    let device = world.pair("phone").await;
    let save = Reply::call("memory_save", json!({"text": "The locker code is 4711 at the rowing club."}));
    world.model.script([save, Reply::text("Kept: 4711. Anything else?")]);
    device.say("a", "Good morning. My locker code is 4711.").await;
    device.hear("Kept").await;
    let fact = &device.get("/api/memory").await["entries"][0];
    device.post("/api/memory/forget", json!({ "id": fact["id"] })).await;
    let chat = device.get("/api/chats/main").await.to_string();
    assert!(!chat.contains("4711") && chat.contains("Good morning") && chat.contains("Anything else?"), "{chat}");
}

#[tokio::test]
async fn a_listing_goes_on_where_its_page_ended() {
    let world = World::started().await;
    let device = world.pair("phone").await;
    for number in 0..52 {
        device.post("/api/memory", json!({ "text": format!("Fact {number}") })).await;
    }
    let first = device.get("/api/memory").await;
    let rest = device.get(&format!("/api/memory?before={}", first["entries"][49]["id"].as_str().unwrap())).await;
    assert_eq!((&first["more"], &first["entries"][0]["text"]), (&json!(true), &json!("Fact 51")));
    assert_eq!((&rest["more"], &rest["entries"][0]["text"]), (&json!(false), &json!("Fact 1")));
}

#[tokio::test]
async fn an_action_on_what_is_not_there_says_so() {
    let world = World::started().await;
    let device = world.pair("phone").await;
    for (path, body, words) in [
        ("/api/approvals/7", json!({"verdict": "once"}), "not waiting"),
        ("/api/queue/m7/discard", json!({}), "not in the queue"),
        ("/api/queue/seven/retry", json!({}), "an id looks like"),
        ("/api/tasks/7", json!({"order": "pause"}), "no task 7"),
        ("/api/sessions/7/delete", json!({}), "no session 7"),
        ("/api/memory/forget", json!({"id": "m7"}), "no memory"),
        ("/api/memory?agent=other", json!({"text": "a"}), "other"),
        ("/api/people/approve", json!({"channel": "telegram", "code": "X", "role": "owner"}), "nobody"),
        ("/api/devices/7/revoke", json!({}), "no device 7"),
    ] {
        let (status, message) = refusal(device.request(Method::POST, path).json(&body)).await;
        assert!(status < 500 && message.contains(words), "{path}: {status} {message}");
    }
}
