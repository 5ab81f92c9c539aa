//! Skills in a chat: listing them, calling one by name, and the tool that installs and deletes them. The crate `tools`
//! reads their folders.

mod commands;
mod tool;

pub use self::commands::{find_called, skills_command, unknown_skill};
pub use self::tool::SkillsTool;

/// Held while a skill's folder and its grants change, so that the two stay in step.
pub const LOCK: &str = "skills";
