//! End-to-end tests: the real executable, over real sockets, against fakes as strict as the real services.

#![allow(clippy::unwrap_used, reason = "in a test's helpers, as in a test, a panic is the report")]
#![allow(dead_code, unused_imports, reason = "the fakes model their services, not only what the tests ask of them")]

mod cli;
mod cli_chat;
mod cli_init;
mod fakes;
mod router;
mod wait;
mod world;
