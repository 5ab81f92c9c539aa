//! The benchmark. It drives the release binary through fake platforms and models, and reads `/proc`, so it needs Linux.
//! docs/performance.md says what each part does, and has the figures.
//!
//! `cargo bench --bench suite [-- PART...]`

#![allow(clippy::unwrap_used, reason = "in a benchmark a panic is the report")]
#![allow(dead_code, unused_imports, unused_macros, reason = "it borrows the tests' harness whole")]

#[path = "../../tests/e2e/database.rs"]
mod database;
#[path = "../../tests/e2e/device.rs"]
mod device;
#[path = "../../tests/e2e/fakes/mod.rs"]
mod fakes;
#[path = "../../tests/e2e/import/openclaw.rs"]
mod openclaw;
#[path = "../../tests/e2e/contract/stage.rs"]
mod stage;
#[path = "../../tests/e2e/wait.rs"]
mod wait;
#[path = "../../tests/e2e/world.rs"]
mod world;

mod api;
mod chats;
mod cluster;
mod crowd;
mod documents;
mod fallback;
mod idle;
mod import;
mod listings;
mod load;
mod measure;
mod memory;
mod pages;
mod pictures;
mod prose;
mod rap;
mod schedule;
mod soak;
mod tools;
mod upkeep;

use std::pin::Pin;
use std::process::ExitCode;

type Part = (&'static str, fn() -> Pin<Box<dyn Future<Output = ()>>>);

const PARTS: &[Part] = &[
    ("load", || Box::pin(load::run())),
    ("idle", || Box::pin(idle::run())),
    ("chats", || Box::pin(chats::run())),
    ("api", || Box::pin(api::run())),
    ("fallback", || Box::pin(fallback::run())),
    ("tools", || Box::pin(tools::run())),
    ("pictures", || Box::pin(pictures::run())),
    ("documents", || Box::pin(documents::run())),
    ("search", || Box::pin(memory::search())),
    ("wake", || Box::pin(memory::wake())),
    ("recall", || Box::pin(memory::recall())),
    ("schedule", || Box::pin(schedule::run())),
    ("rap", || Box::pin(rap::run())),
    ("listings", || Box::pin(listings::run())),
    ("import", || Box::pin(import::run())),
    ("reload", || Box::pin(upkeep::reload())),
    ("backup", || Box::pin(upkeep::backup())),
    ("pages", || Box::pin(pages::run())),
    ("cluster", || Box::pin(cluster::run())),
    ("soak", || Box::pin(soak::run())),
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let chosen = Vec::from_iter(std::env::args().skip(1).filter(|argument| !argument.starts_with('-')));
    let names = Vec::from_iter(PARTS.iter().map(|(name, _)| *name));
    if let Some(unknown) = chosen.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("There is no part called {unknown:?}. The parts are: {}.", names.join(", "));
        return ExitCode::FAILURE;
    }
    for (name, run) in PARTS.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|it| it == name)) {
        println!("\n## {name}");
        run().await;
    }
    ExitCode::SUCCESS
}
