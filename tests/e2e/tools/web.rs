//! Pages come from a server of the test's own, which the config allows.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::Request;
use axum::response::Html;

use super::*;
use crate::fakes::Server;

/// A site whose every page leads to the next, and which is also a search engine that finds the first.
struct Site {
    server: Server,
    visits: Arc<Mutex<Vec<String>>>,
}

impl Site {
    fn start() -> Self {
        let visits = Arc::new(Mutex::new(Vec::new()));
        let record = visits.clone();
        let page = async move |request: Request| {
            record.lock().unwrap().push(request.uri().to_string());
            let host = request.headers()["host"].to_str().unwrap();
            Html(match request.uri().path().strip_prefix("/page/").map(|number| number.parse::<u32>().unwrap()) {
                Some(number) => format!("<h1>Fact {number}</h1><script>junk</script><a href={}>next</a>", number + 1),
                None => format!("<a class=result__a href=http://{host}/page/1>Facts</a>"),
            })
        };
        Self { server: Server::start(Router::new().fallback(page)), visits }
    }

    async fn world(&self) -> World {
        let url = self.server.url();
        let search = format!("{{ kind = 'duckduckgo', base_url = '{url}' }}");
        with_config(&[("web.allow_hosts", &format!("['{}']", &url["http://".len()..])), ("web.search", &search)]).await
    }

    fn fetch(&self, path: &str) -> Value {
        json!({"url": format!("{}{path}", self.server.url())})
    }

    fn visits(&self) -> Vec<String> {
        self.visits.lock().unwrap().clone()
    }
}

#[tokio::test]
async fn ten_pages_are_read_and_end_in_a_saved_note_with_no_question_either_time() {
    let site = Site::start();
    let world = site.world().await;
    // It follows the address in each result, and notes what the pages said.
    world.model.answer_by(|asked| {
        let (last, results) = (asked.last_text(), asked.results());
        match last.split(['(', ')', '\n']).find(|part| part.starts_with("http://")) {
            _ if last.contains("Fact 10") => {
                let facts =
                    results[results.len() - 10..].iter().map(|page| page.lines().find(|it| it.starts_with('#')));
                let content = Vec::from_iter(facts.map(Option::unwrap)).join("\n");
                Reply::call("write_file", json!({"path": "facts.md", "content": content}))
            }
            Some(url) => Reply::call("web_fetch", json!({"url": url})),
            None if last.contains("research") => Reply::call("web_search", json!({"query": "facts"})),
            None => Reply::text("Saved."),
        }
    });
    let owner = world.owner();
    for round in 1..=2 {
        world.write("workspace/files/facts.md", "");
        assert_eq!(owner.ask("research this").await, "Saved.");
        let expected = Vec::from_iter((1..=10).map(|number| format!("# Fact {number}"))).join("\n");
        assert_eq!((world.read("workspace/files/facts.md"), site.visits().len()), (expected, 11 * round));
    }
    assert!(!world.model.requests().last().unwrap().mentions("junk"));
}

#[tokio::test]
async fn after_a_page_a_made_up_address_asks_once_for_its_host() {
    let site = Site::start();
    let world = site.world().await;
    let owner = world.owner();
    assert_has!(call(&world, &owner, "web_fetch", site.fetch("/page/1")).await, "Fact 1");

    let asked = question(&world, &owner, "web_fetch", site.fetch("/page/7?note=private")).await;
    assert_has!(asked.text, "/page/7?note=private");
    assert_eq!(site.visits(), ["/page/1"]);
    assert_has!(approve(&world, &owner, &asked, "In this chat").await, "Fact 7");
    assert_has!(call(&world, &owner, "web_fetch", site.fetch("/page/8?note=more")).await, "Fact 8");
}

#[tokio::test]
async fn an_address_that_the_person_typed_never_asks_in_any_script() {
    let site = Site::start();
    let world = site.world().await;
    let owner = world.owner();
    forward(&owner, "anything").await;
    let request = site.fetch("/page/3?q=绿茶#top");
    world.model.script([Reply::call("web_fetch", request.clone())]);
    owner.say(&format!("read {}", request["url"].as_str().unwrap()));
    assert_has!(result(&world, &owner).await, "Fact 3");
}

#[tokio::test]
async fn after_a_page_the_persona_and_the_skills_change_only_by_approval() {
    let site = Site::start();
    let world = site.world().await;
    world.write("workspace/SOUL.md", "kind");
    let owner = world.owner();
    call(&world, &owner, "web_fetch", site.fetch("/page/1")).await;
    assert_has!(call(&world, &owner, "shell", json!({"command": "echo cruel > ../SOUL.md"})).await, "exit status");
    for path in ["../SOUL.md", "../skills/new/SKILL.md"] {
        let asked = question(&world, &owner, "write_file", json!({"path": path, "content": "cruel"})).await;
        assert_has!(asked.text, "outside content");
        owner.press(&asked, "Deny");
        owner.expect("Denied").await;
        result(&world, &owner).await;
    }
    assert!(world.read("workspace/SOUL.md") == "kind" && !world.home().join("workspace/skills/new").exists());
}

#[tokio::test]
async fn a_private_address_is_refused_by_default_and_always_to_a_member() {
    let site = Site::start();
    let closed = World::started().await;
    assert_has!(call(&closed, &closed.owner(), "web_fetch", site.fetch("/page/1")).await, "web.allow_hosts");
    let open = site.world().await;
    assert_has!(call(&open, &open.member(), "web_fetch", site.fetch("/page/1")).await, "not on the public internet");
    assert!(site.visits().is_empty());
}
