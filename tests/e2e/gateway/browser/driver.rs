//! Headless Chromium, driven through `scripts/clients/browser.mjs`, which defines the actions.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::Mutex;

use crate::real_clients;
use crate::world::World;

/// The pipes to `browser.mjs`. The browser closes when they are dropped.
pub struct Browser(Mutex<(ChildStdin, Lines<BufReader<ChildStdout>>)>);

/// A tab with its own storage, so the gateway sees it as a separate device.
pub struct Tab<'a>(&'a Browser, Value);

impl Browser {
    pub fn start() -> Self {
        let mut node = Command::new("node");
        node.arg(real_clients::folder().join("browser.mjs")).env_clear().env("PATH", std::env::var("PATH").unwrap());
        let node = node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self(Mutex::new((node.stdin.unwrap(), BufReader::new(node.stdout.unwrap()).lines())))
    }

    pub async fn open(&self, url: &str) -> Tab<'_> {
        Tab(self, Tab(self, Value::Null).act("open", json!([url])).await)
    }

    /// Follows the link that `devices pair` prints.
    pub async fn paired(&self, world: &World, name: &str) -> Tab<'_> {
        world.gateway_url().await;
        let tab = self.open(world.json(&["devices", "pair"]).await["url"].as_str().unwrap()).await;
        tab.fill("Device name", name).await;
        tab.click("Pair").await;
        tab.find("textarea").await;
        tab
    }
}

impl Tab<'_> {
    pub async fn act(&self, verb: &str, arguments: Value) -> Value {
        let step = Value::from([&[self.1.clone(), verb.into()], &arguments.as_array().unwrap()[..]].concat());
        let (steps, answers) = &mut *self.0.0.lock().await;
        steps.write_all(format!("{step}\n").as_bytes()).await.unwrap();
        let answer: Value =
            serde_json::from_str(&answers.next_line().await.unwrap().expect("the browser ended")).unwrap();
        assert!(answer["faults"] == json!([]), "at {step}: {:#}", answer["faults"]);
        answer["value"].clone()
    }

    pub async fn go(&self, hash: &str) {
        self.act("go", json!([hash])).await;
    }

    pub async fn reload(&self) {
        self.act("reload", json!([])).await;
    }

    /// Waits until the text shows.
    pub async fn see(&self, text: &str) {
        self.act("see", json!([text])).await;
    }

    /// Waits until the text no longer shows.
    pub async fn miss(&self, text: &str) {
        self.act("miss", json!([text])).await;
    }

    /// Waits until such an element shows.
    pub async fn find(&self, selector: &str) {
        self.act("find", json!([selector])).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.act("evaluate", json!([expression])).await
    }

    pub async fn count(&self, selector: &str) -> Value {
        self.act("count", json!([selector])).await
    }

    /// Clicks the button or the link of this name.
    pub async fn click(&self, name: &str) {
        self.act("click", json!([name])).await;
    }

    pub async fn fill(&self, label: &str, text: &str) {
        self.act("fill", json!([label, text])).await;
    }

    pub async fn press(&self, key: &str) {
        self.act("press", json!([key])).await;
    }

    pub async fn say(&self, text: &str) {
        self.fill("Message", text).await;
        self.press("Enter").await;
    }
}
