//! The tools that a model may call, and the policy that says which calls run.

mod contract;
mod files;
mod helper;
mod paths;
mod policy;
mod registry;
mod shell;
#[cfg(test)]
mod testing;
mod text;

pub use contract::*;
pub use files::file_tools;
pub use helper::{helper_command, run_helper_if_asked};
pub use policy::{Autonomy, Decision, Level, PolicyConfig, Situation};
pub use registry::Registry;
pub use shell::{ShellConfig, has_sandbox, shell_tool};
pub use text::{head_and_tail, parse_arguments};
