//! A personal AI assistant that never drops a message.

mod cli;
mod clock;
mod config;
mod control;
mod daemon;
mod engine;
mod faults;
mod gateway;
mod home;
mod http;
mod ingress;
mod memory;
mod schedule;
mod store;

fn main() -> std::process::ExitCode {
    tools::run_helper_if_asked();
    cli::main()
}
