//! A personal AI assistant that never drops a message.

mod cli;
mod config;
mod home;
mod http;

fn main() -> std::process::ExitCode {
    tools::run_helper_if_asked();
    cli::main()
}
