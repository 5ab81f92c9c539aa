//! The tools that a model may call, and the policy that says which calls run.

mod atomic_file;
mod contract;
mod disk;
mod encoding;
mod files;
mod helper;
mod http;
mod mcp;
mod paths;
mod policy;
mod rap;
pub mod reader;
mod registry;
mod servers;
mod shell;
mod skills;
mod terminal_codes;
#[cfg(test)]
mod testing;
mod text;
mod web;

pub use atomic_file::{rename_durably, write_atomically};
pub use contract::{Action, Caller, Capability, Image, Intent, MAX_OUTPUT_BYTES, Output, Role, Spec, Tool};
pub use disk::{Disk, Supply};
pub use files::untrusted::drop_untrusted_mark;
pub use files::{Export, Import, MAX_RECEIVED_BYTES, file_tools};
pub use helper::{helper_command, own_program, run_helper_if_asked};
pub use http::HttpBuilder;
pub use mcp::{Mcp, McpConfig};
pub use policy::{Autonomy, Decision, Level, PolicyConfig, Situation, fits, overlap};
pub use rap::{CallName, Callback, Choice, Dispatch, Invocation, Notification, Rap, RapConfig, RapRun};
pub use registry::Registry;
pub use shell::environment::{IN_SANDBOX, OUTSIDE_SANDBOX, RUN_BY_MODEL, lasting_variables};
pub use shell::{NO_OUTPUT, ShellConfig, has_sandbox, shell_tool};
pub use skills::{Skill, Skills, StagedSkill, checking_skills, opens_skill, skill_tool};
pub use terminal_codes::without_terminal_codes;
pub use text::{head_and_tail, parse_arguments};
pub use web::{WebConfig, web_tools};
