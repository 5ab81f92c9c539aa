//! A personal AI assistant that never drops a message.

mod backup;
mod cli;
mod clock;
mod config;
mod control;
mod daemon;
mod engine;
mod faults;
mod gateway;
mod hash;
mod heap;
mod home;
mod http;
mod import;
mod ingress;
mod memory;
mod reload;
mod reserve;
mod schedule;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod static_glibc;
mod store;
mod sync;
mod text_file;
mod threads;

fn main() -> std::process::ExitCode {
    tools::run_helper_if_asked();
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    static_glibc::use_built_in_name_services();
    cli::main()
}
