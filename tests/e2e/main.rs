//! End-to-end tests: the real executable, over real sockets, against fakes as strict as the real services.

#![allow(clippy::unwrap_used, reason = "in a test's helpers, as in a test, a panic is the report")]

/// Asserts that a text holds some words, and shows the text if not.
macro_rules! assert_has {
    ($text:expr, $words:expr) => {
        match (&$text, $words) {
            (text, words) => assert!(text.contains(words), "{words:?} is not in {text:?}"),
        }
    };
}

mod api;
mod approvals;
mod backup;
mod campaign;
mod chat;
mod cli;
mod cli_chat;
mod cli_init;
mod cluster;
mod commands;
mod compaction;
mod contract;
mod crash;
mod daemon;
mod damage;
mod database;
mod device;
mod doctor;
mod fakes;
mod files;
mod gateway;
mod going_back;
mod groups;
mod import;
mod layout;
mod learning;
mod limits;
mod media;
mod memory;
mod model_trouble;
mod models;
mod owners;
mod pairing;
mod real_clients;
mod reload;
mod router;
mod runaways;
mod saved_files;
mod schedule;
mod service;
mod socket;
mod stopping;
mod system_prompt;
mod telegram;
mod tools;
mod wait;
mod world;
