//! `/skills`, and calling a skill as `/NAME` or `/skill NAME`.

use std::path::Path;

use durable::Delivery;
use tools::{ShellConfig, Skill, Skills};

use crate::command::{answer, refusal};
use crate::manual;
use crate::quoting::visible;

const DESCRIPTION_CHARS: usize = 100;

/// A skill that a message calls by name.
pub enum Called {
    Installed(Box<Skill>),
    /// The built-in one.
    Manual,
}

fn first_word(text: &str) -> &str {
    text.split_whitespace().next().unwrap_or_default()
}

/// The skill that a message calls. `is_command` says that it starts with a chat command, which no skill can displace.
pub fn find_called(text: &str, is_command: bool, workspace: &Path) -> Option<Called> {
    let text = text.trim_start().strip_prefix('/')?;
    let name = match first_word(text) {
        word if ["skill", "skills"].contains(&&*word.to_ascii_lowercase()) => {
            first_word(&text.trim_start()[word.len()..])
        }
        word if is_command || word.contains('/') => return None,
        word => word,
    };
    let name = Some(name.trim_matches(['/', ':', ','])).filter(|name| !name.is_empty())?;
    let installed = Skills::of(workspace).named(name).map(|skill| Called::Installed(skill.clone().into()));
    installed.or(name.eq_ignore_ascii_case(manual::NAME).then_some(Called::Manual))
}

impl Called {
    pub fn name(&self) -> &str {
        match self {
            Self::Installed(skill) => &skill.name,
            Self::Manual => manual::NAME,
        }
    }

    /// What the model reads before the message.
    pub fn instructions(&self, shell: &ShellConfig) -> String {
        let opening = format!("[The next message calls the skill {} by name", self.name());
        let Self::Installed(skill) = self else { return format!("{opening}, so read that with read_skill first.]") };
        match skill.instructions(&shell.secret_names()) {
            Ok(instructions) => format!(
                "{opening}, so follow these instructions for it. In a later turn, call read_skill before you run its \
                 commands.]\n{instructions}"
            ),
            Err(error) => format!("{opening}, but that could not be read: {error}.]"),
        }
    }
}

/// The answer to `/skill` or `/skills` with words after it that name no skill.
pub fn unknown_skill(arguments: &str) -> Delivery {
    let name = visible(&first_word(arguments).replace('`', ""));
    refusal(format!("There is no skill `{name:.64}`. /skills lists them."))
}

/// Only an owner is shown what is wrong with a skill, since only they can mend it.
pub fn skills_command(workspace: &Path, shell: &ShellConfig, is_owner: bool) -> Delivery {
    let (Skills { skills, problems }, secrets) = (Skills::of(workspace), shell.secret_names());
    let line = |skill: &Skill| {
        let cut = if skill.description.chars().count() > DESCRIPTION_CHARS { "…" } else { "" };
        let lacks = Some(skill.needs.lacks(&secrets).join(", ")).filter(|lacks| is_owner && !lacks.is_empty());
        let lacks = lacks.map(|lacks| format!(" (lacks {lacks})")).unwrap_or_default();
        visible(&format!("/{} – {:.DESCRIPTION_CHARS$}{cut}{lacks}", skill.command_name(), skill.description))
    };
    let opening = "I use a skill when it fits. To call one, send `/NAME` or `/skill NAME`, and what you want.\n";
    let mut lines = Vec::from_iter([opening.to_owned()].into_iter().chain(skills.iter().map(line)));
    let has_own_manual = skills.iter().any(|skill| skill.name == manual::NAME);
    lines.extend((!has_own_manual).then(|| format!("/{} – {}", manual::NAME, manual::DESCRIPTION)));
    let invitation = "\nAsk me to write a skill, or to install one from its address.";
    lines.extend((is_owner && skills.is_empty()).then(|| invitation.into()));
    lines.extend(problems.iter().filter(|_| is_owner).map(|problem| format!("\n{}", visible(problem))));
    answer(lines.join("\n"))
}
