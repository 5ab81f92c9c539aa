//! What the product asks of a tool.

use std::fmt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The most text that one call returns. A tool that has more keeps the head and the tail, and says so.
pub const MAX_OUTPUT_BYTES: usize = 1 << 20;

pub trait Tool: Send + Sync {
    fn spec(&self) -> &Spec;

    /// The description for one caller, if the tool does not work alike for all.
    fn spec_for(&self, _caller: &Caller) -> &Spec {
        self.spec()
    }

    /// Whether the model is told of this tool, and may call it, in that caller's turn.
    fn offered_to(&self, _caller: &Caller) -> bool {
        true
    }

    /// Reads the arguments and says what the call would do, without doing any of it.
    /// The error is for the model: it says what was wrong.
    fn prepare(&self, arguments: &str, caller: &Caller) -> Result<Action, String>;
}

/// The model sees a tool through this description.
#[derive(Clone, Debug)]
pub struct Spec {
    pub name: String,
    pub description: String,
    /// A JSON Schema.
    pub parameters: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Member,
    Owner,
}

/// The person and the scope that a call runs for. A scope is one person's or one group's data.
#[derive(Clone, Debug)]
pub struct Caller {
    pub role: Role,
    /// The scope's own folder, where relative paths start. It may not exist yet.
    pub files: PathBuf,
    /// Tools keep their data between calls in this folder, which the file tools cannot reach.
    pub state: PathBuf,
    /// The folder of the persona and the skills.
    pub workspace: PathBuf,
    /// Whether this is the first owner's private scope, whose `files` are inside `workspace`. False in a group.
    pub owns_workspace: bool,
    /// Whether the caller is any of the owners, in their private scope.
    pub is_owner_in_private: bool,
    /// steadyclaw's own folder. Paths are remembered relative to it, because a restore may put it elsewhere.
    pub home: PathBuf,
    /// The model had untrusted text in view when it made the call, so what the call writes is untrusted too.
    pub untrusted: bool,
}

impl Caller {
    /// Describes the owner in their private scope, with no untrusted text in view.
    pub fn owner(home: &Path, workspace: &Path) -> Self {
        Self {
            role: Role::Owner,
            files: workspace.join("files"),
            state: home.join("scopes/owner/state"),
            workspace: workspace.to_owned(),
            owns_workspace: true,
            is_owner_in_private: true,
            home: home.to_owned(),
            untrusted: false,
        }
    }
}

/// A call that is ready to run.
pub struct Action<Run = BoxFuture<'static, Output>> {
    pub intent: Intent,
    /// The future does nothing until it is polled. Dropping it stops everything that it started.
    pub run: Run,
}

/// What a call would do, as the policy and the person who approves it see it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Intent {
    pub tool: String,
    /// For `mcp_call` and `rap_call`, the tool that is really called. That tool's policy setting applies.
    pub stands_for: Option<String>,
    /// The exact action, as plain text. An approval holds only while this text stays the same.
    pub summary: String,
    /// The call changes nothing, so it may run at the same time as other read-only calls.
    pub read_only: bool,
    /// The call is idempotent, so it may be run again after a crash.
    pub repeatable: bool,
    /// The permissions that the call needs beyond the caller's own scope.
    pub needs: Vec<Capability>,
    /// The skill that the call is made for.
    pub skill: Option<String>,
    /// The URL that the call would fetch. The policy trusts it if a person or an earlier result supplied it.
    pub url: Option<String>,
}

/// A permission to reach beyond a scope, which an approval can grant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Capability {
    /// Changing the persona or the skills, which shape every later prompt.
    Persona,
    /// Changing settings that give nobody a right and send nothing to a new place.
    Preferences,
    /// Changing any other part of the set-up. It is never granted.
    Administer,
    /// Installing a skill from this address or folder.
    Install(String),
    /// Writing to another chat.
    Chat(String),
    /// Having unattended work write to another chat while its own scope's memory and files are in view.
    Share(String),
    /// Making a job that later runs a prompt or a command.
    Job,
    /// Spending this many tokens unattended.
    Tokens(u64),
    /// Reading from a web host. The policy adds it by itself for an [`Intent::url`].
    Host(String),
    /// Calling the tools of the MCP server of this name.
    Server(String),
    /// Calling the tools of the RAP server of this name.
    RapServer(String),
    /// Using the network in a command.
    Network,
    /// Reading a file or a folder, for a command.
    Read(PathBuf),
    /// Reading and changing a file or a folder, for a command.
    Write(PathBuf),
    /// Giving a command the secret of this name as an environment variable.
    Secret(String),
    /// Running a command outside the sandbox.
    Unsandboxed,
}

impl Capability {
    /// Whether a grant of this also allows `need`.
    pub fn covers(&self, need: &Self) -> bool {
        match (self, need) {
            (Self::Unsandboxed, Self::Network | Self::Read(_) | Self::Write(_)) | (Self::Network, Self::Host(_)) => {
                true
            }
            (Self::Share(granted), Self::Chat(chat)) => granted == chat,
            (Self::Tokens(granted), Self::Tokens(tokens)) => tokens <= granted,
            (Self::Write(granted), Self::Read(path) | Self::Write(path)) | (Self::Read(granted), Self::Read(path)) => {
                path.starts_with(granted)
            }
            _ => self == need,
        }
    }
}

/// A phrase that completes "It wants to ...".
impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Persona => write!(f, "change the persona or the skills"),
            Self::Preferences => write!(f, "change preferences, such as the model and the time zone"),
            Self::Administer => write!(f, "make a change that may bear on rights, keys, costs or where data goes"),
            Self::Install(source) => write!(f, "take instructions for every later conversation from {source}"),
            Self::Chat(chat) => write!(f, "write to the chat {chat}"),
            Self::Share(chat) => {
                write!(f, "have private memory, notes and files in view while it writes to the chat {chat}")
            }
            Self::Job => write!(f, "set up a job that runs later"),
            Self::Tokens(tokens) => write!(f, "spend up to {tokens} tokens on its own"),
            Self::Host(host) => write!(f, "read from {host}"),
            Self::Server(server) => write!(f, "use the MCP server {server}"),
            Self::RapServer(server) => write!(f, "use the RAP server {server}"),
            Self::Network => write!(f, "use the network"),
            Self::Read(path) => write!(f, "read {}", path.display()),
            Self::Write(path) => write!(f, "read and change {}", path.display()),
            Self::Secret(name) => write!(f, "use the secret {name}"),
            Self::Unsandboxed => write!(f, "run outside the sandbox"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Output {
    pub text: String,
    pub failed: bool,
    /// Whether the text is untrusted, which means that someone other than our users may have written it.
    pub untrusted: bool,
    /// The model is shown these with the text. They are untrusted if the text is.
    pub pictures: Vec<Image>,
}

/// A picture that the [reader](crate::reader) has made ready for a model.
#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    /// A JPEG or PNG file.
    pub base64: String,
    /// The path and the size of the received file that it shows. It is shown only as long as that file is there.
    pub file: Option<(String, usize)>,
}

impl Image {
    pub fn new(content: &[u8]) -> Self {
        Self { base64: BASE64_STANDARD.encode(content), file: None }
    }
}

impl Output {
    pub fn done(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn failed(text: impl Into<String>) -> Self {
        Self { failed: true, ..Self::done(text) }
    }
}
