//! A helper process is this same program, started again with a hidden first argument.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, io, process};

use tokio::process::Command;

const FLAG: &str = "--internal-helper";

/// A helper's entry point takes the arguments after the helper's name, and returns the exit code.
type Main = fn(Vec<OsString>) -> i32;

const HELPERS: &[(&str, Main)] = &[
    (crate::shell::supervisor::NAME, crate::shell::supervisor::main),
    (crate::reader::process::NAME, crate::reader::process::main),
];

/// Call this first in `main`. In a helper process it does the helper's work and never returns.
pub fn run_helper_if_asked() {
    let mut arguments = env::args_os().skip(1);
    if arguments.next().is_some_and(|flag| flag == FLAG)
        && let Some(asked) = arguments.next()
        && let Some((_, main)) = HELPERS.iter().find(|(name, _)| asked == *name)
    {
        process::exit(main(arguments.collect()));
    }
}

/// Builds the command that starts the helper `name` with an empty environment.
pub fn helper_command(name: &str) -> io::Result<Command> {
    let mut command = Command::new(own_program()?);
    command.args([FLAG, name]).env_clear();
    Ok(command)
}

/// On Linux this names the running program even after an upgrade has replaced its file.
pub fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { env::current_exe() }
}
