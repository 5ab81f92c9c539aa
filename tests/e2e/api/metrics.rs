//! `/metrics`. `clients` has Prometheus's own parser read it.

use std::collections::HashMap;

use reqwest::Method;
use serde_json::json;

use super::paired;
use crate::fakes::model::Reply;

#[tokio::test]
async fn the_metrics_show_what_waits_what_runs_and_what_was_used() {
    let (world, device) = paired().await;
    world.model.script([Reply::text("Hi").using(70, 5), Reply::text("Well").then_stalling()]);
    device.ask("hello", json!({})).await;
    world.owner().say(&"密".repeat(1000));
    world.model.request(2).await;

    let text = device.request(Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
    let samples = text.lines().filter_map(|line| line.strip_prefix("steadyclaw_")?.rsplit_once(' '));
    let samples: HashMap<_, f64> = samples.map(|(name, value)| (name, value.parse().unwrap())).collect();
    for (name, expected) in [
        ("queue_depth{queue=\"messages\"}", 1.0..=1.0),
        ("queue_bytes{queue=\"messages\"}", 3000.0..=3500.0),
        ("queue_depth{queue=\"calls\"}", 0.0..=0.0),
        ("oldest_wait_seconds{queue=\"messages\"}", 0.001..=60.0),
        ("running_slices", 1.0..=1.0),
        ("unknown_effects", 0.0..=0.0),
        ("tokens_total{model=\"fake/big\",kind=\"input\"}", 70.0..=70.0),
        ("commit_seconds_count", 5.0..=1000.0),
    ] {
        assert!(expected.contains(&samples[name]), "{name} in\n{text}");
    }
}
