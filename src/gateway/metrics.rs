//! `/metrics`, in Prometheus's text format. It is all worked out when asked for.

use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use durable::Tx;

use super::Answer;
use crate::assistant::Node;
use crate::queue::Depth;
use crate::usage::By;
use crate::{clock, health, queue, usage};

/// One line's labels and value.
type Sample = (String, f64);

pub async fn report(State(node): State<Node>) -> Answer {
    let day = clock::day(clock::now(), &node.engine().zone);
    let read = move |tx: &mut Tx| {
        Ok((
            tx.now,
            queue::queue_depths(tx)?,
            queue::running_and_stuck(tx)?,
            usage::usage_by(tx, By::Model, &day, None)?,
        ))
    };
    let (now, depths, (running, unknown, parked_messages, parked_deliveries), usage) =
        node.store.transact(read).await?;

    let by_queue =
        |value: &dyn Fn(&Depth) -> f64| Vec::from_iter(depths.iter().map(|it| (queue(&it.queue), value(it))));
    let waited = |depth: &Depth| depth.oldest.map_or(0.0, |since| (now - since).max(0) as f64 / 1e3);
    let parked = vec![(queue("messages"), parked_messages as f64), (queue("deliveries"), parked_deliveries as f64)];
    let tokens = usage.iter().flat_map(|(model, used)| {
        let kinds = [("input", used.input), ("cached", used.cached), ("output", used.output)];
        kinds.map(|(kind, count)| (format!("{{model={},kind=\"{kind}\"}}", quoted(model)), count as f64))
    });
    let families = [
        ("queue_depth", "gauge", "Rows that wait or are being worked on.", by_queue(&|it| it.rows as f64)),
        ("queue_bytes", "gauge", "The size of those rows.", by_queue(&|it| it.bytes as f64)),
        ("oldest_wait_seconds", "gauge", "The age of the oldest of those rows.", by_queue(&waited)),
        ("parked", "gauge", "Rows that were set aside, for the owner to retry or discard.", parked),
        ("running_slices", "gauge", "Steps that are waiting for a model.", vec![(String::new(), running as f64)]),
        (
            "unknown_effects",
            "gauge",
            "Tool calls whose outcome nobody has checked.",
            vec![(String::new(), unknown as f64)],
        ),
        ("tokens_total", "counter", "Tokens since midnight. Input includes what was cached.", tokens.collect()),
        ("commit_seconds", "histogram", "This node's transactions, until on disk.", histogram()),
    ];
    let mut text = String::new();
    for (name, kind, help, samples) in families {
        text += &format!("# HELP steadyclaw_{name} {help}\n# TYPE steadyclaw_{name} {kind}\n");
        text.extend(samples.iter().map(|(labels, value)| format!("steadyclaw_{name}{labels} {value}\n")));
    }
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}

fn histogram() -> Vec<Sample> {
    let bounds = health::COMMIT_BOUNDS.map(|micros| (micros as f64 / 1e6).to_string());
    let (mut samples, mut count) = (Vec::new(), 0.0);
    for (bound, within) in bounds.into_iter().chain(["+Inf".into()]).zip(&health::COMMITS) {
        count += within.load(Relaxed) as f64;
        samples.push((format!("_bucket{{le=\"{bound}\"}}"), count));
    }
    samples.extend([("_sum".into(), health::COMMIT_MICROS.load(Relaxed) as f64 / 1e6), ("_count".into(), count)]);
    samples
}

fn queue(name: &str) -> String {
    format!("{{queue=\"{name}\"}}")
}

fn quoted(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
