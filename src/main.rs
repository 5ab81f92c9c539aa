//! A personal AI assistant that never drops a message.

mod access;
mod agents;
mod api;
mod approvals;
mod assistant;
mod backup;
mod chat_name;
mod cli;
mod clock;
mod codes;
mod command;
mod config;
mod context;
mod control;
mod conversations;
mod daemon;
mod damaged;
mod devices;
mod features;
mod gateway;
mod groups;
mod health;
mod heap;
mod home;
mod housekeeping;
mod http;
mod import;
mod ingress;
mod learning;
mod manual;
mod mask;
mod memory;
mod nodes;
mod queue;
mod quoting;
mod rap;
mod reload;
mod resume;
mod secrets;
mod send_message;
mod settings;
mod skills;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod static_glibc;
mod storage;
mod store_tool;
mod stored_files;
mod stored_pictures;
mod tasks;
mod text_file;
mod threads;
mod undo;
mod usage;
mod web_chat;
mod webhooks;

fn main() -> std::process::ExitCode {
    tools::run_helper_if_asked();
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    static_glibc::use_built_in_name_services();
    cli::main()
}
