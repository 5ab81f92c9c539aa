//! The system prompt: our instructions, the skills, the persona files and the facts. It holds nothing that changes from
//! turn to turn.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::Result;
use channels::{Platform, Purpose};
use durable::{Delivery, OWNER, Session, SessionKind, Tx};
use tools::{Caller, Skills, Spec};

use super::instructions::Situation;
use super::{Budget, Engine};
use crate::memory::PromptFacts;
use crate::text_file;

const FACTS: &str = "# What you know\nFacts that you have saved, each with its id and date. Act on them without being \
    reminded. Where they disagree, the newer holds.";

const FOR_EVERYONE: [&str; 3] = ["IDENTITY.md", "SOUL.md", "AGENTS.md"];
const FOR_THE_OWNER: [&str; 2] = ["USER.md", "MEMORY.md"];

pub struct Prompt {
    pub system: String,
    /// About files and facts that were left out or cut.
    pub notices: Vec<Delivery>,
    has_persona: bool,
}

impl Engine {
    /// `is_first` is what [`is_first_conversation`] says.
    pub(super) fn prompt(
        &self,
        session: &Session,
        caller: &Caller,
        tools: &[Cow<Spec>],
        facts: &PromptFacts,
        is_first: bool,
    ) -> Prompt {
        let (budget, table) = (self.budget(session), self.config.channels.get(&session.account));
        let platform = table.and_then(|table| Platform::named(table.kind.as_deref().unwrap_or(&session.account)));
        let situation = Situation {
            models: &self.models(session),
            kind: session.kind,
            platform: platform.map(|platform| platform.title),
            in_group: session.in_group,
            require_mention: table.is_none_or(|table| table.require_mention),
            is_with_an_owner: caller.is_owner_in_private,
            owns_workspace: caller.owns_workspace,
            zone: self.zone.iana_name().unwrap_or("this machine's"),
            is_zone_chosen: self.config.agent.timezone.is_some(),
            tools: tools.iter().map(|tool| tool.name.as_str()).collect(),
            is_lean: budget.tool_tokens.is_some(),
        };
        let mut prompt = compose(situation.instructions(), caller, budget);
        // The facts come last, since they are what differs most from one conversation to the next.
        let last = match facts.for_system(&self.zone) {
            Some(lines) => Some(format!("{FACTS}\n{lines}")),
            None => situation.offer_to_set_up().filter(|_| is_first && !prompt.has_persona),
        };
        prompt.system.extend(last.iter().flat_map(|text| ["\n\n", text]));
        if facts.pins_left_out > 0 && !session.is_worker() && !session.kind.answers_requests() {
            let text = format!(
                "My pinned facts are too long for this model's prompt, so I only recall the longest when they come up \
                 ({} of them). `/memory pinned` lists them all, and `/memory unpin ID` makes room.",
                facts.pins_left_out
            );
            prompt.notices.push(Delivery::new(Purpose::Notice, &text).once(text));
        }
        prompt
    }
}

/// Whether this is the first chat in which the owner has talked to its agent, and its window still has all of it.
pub fn is_first_conversation(tx: &mut Tx, session: &Session) -> Result<bool> {
    if session.scope != OWNER
        || !matches!(session.kind, SessionKind::Chat | SessionKind::Terminal | SessionKind::Hosted)
    {
        return Ok(false);
    }
    tx.one(
        "SELECT context_start = 0 AND NOT EXISTS (
             SELECT 1 FROM sessions other JOIN transcript t ON t.session = other.id AND t.seq = 0
             WHERE other.scope = this.scope AND other.agent = this.agent AND other.kind IN ('chat', 'terminal', 'hosted')
                AND t.at < COALESCE((SELECT at FROM transcript WHERE session = ?1 AND seq = 0), ?2))
         FROM sessions this WHERE id = ?1",
        &[&session.id, &i64::MAX],
    )
}

/// Adds the skills and the persona to `system`. The files are read each time, so an edit counts from the next message.
fn compose(mut system: String, caller: &Caller, budget: Budget) -> Prompt {
    let skills = Skills::of(&caller.workspace);
    if let Some(section) = skills.prompt(caller, budget.listing()) {
        system += &format!("\n\n# Skills\n{section}");
    }
    let mut problems = skills.problems;
    let files = persona_files(caller).unwrap_or_else(|error| {
        problems.push(format!("I cannot read my workspace, so my persona is left out: {error}."));
        Vec::new()
    });
    let has_persona = files.iter().any(|file| file.bytes > 0);
    let share = fair_share(files.iter().map(|file| file.bytes).collect(), budget.persona);
    for PersonaFile { name, path, bytes } in files {
        match read_text(&path, share) {
            Ok(text) if text.is_empty() => {}
            Ok(text) => system += &format!("\n\n# {name}\n{text}"),
            Err(error) => problems.push(format!("{name} is left out of my prompt: {error}.")),
        }
        if bytes > share {
            problems.push(format!("{name} is too long for this model's prompt, so I read only its start."));
        }
    }
    problems.retain(|_| caller.owns_workspace);
    let notices = problems.into_iter().map(|text| Delivery::new(Purpose::Notice, &text).once(text)).collect();
    Prompt { system, notices, has_persona }
}

struct PersonaFile {
    name: &'static str,
    path: PathBuf,
    bytes: usize,
}

/// Those that exist, in any letter case.
fn persona_files(caller: &Caller) -> io::Result<Vec<PersonaFile>> {
    let mut present = match fs::read_dir(&caller.workspace) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?,
    };
    present.sort();
    let wanted = FOR_EVERYONE.into_iter().chain(FOR_THE_OWNER.into_iter().filter(|_| caller.owns_workspace));
    let find = |name: &'static str| {
        let path = caller.workspace.join(present.iter().find(|file| file.eq_ignore_ascii_case(name))?);
        // If it cannot be sized it cannot be read either, and that is reported.
        Some(PersonaFile { name, bytes: path.metadata().map_or(0, |metadata| metadata.len() as usize), path })
    };
    Ok(wanted.filter_map(find).collect())
}

/// The most that each text may have, so that short ones stay whole and the long ones share the rest.
pub fn fair_share(mut sizes: Vec<usize>, mut budget: usize) -> usize {
    sizes.sort_unstable();
    for (index, size) in sizes.iter().enumerate() {
        let share = budget / (sizes.len() - index);
        if *size > share {
            return share;
        }
        budget -= size;
    }
    sizes.last().copied().unwrap_or(0)
}

fn read_text(path: &Path, limit: usize) -> io::Result<String> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    Ok(text_file::read_start(File::open(path)?, limit)?.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn composed(files: &[(&str, &[u8])], owns_workspace: bool, persona: usize) -> Prompt {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
        let caller = Caller { owns_workspace, ..Caller::owner(folder.path(), folder.path()) };
        compose("Hello.".into(), &caller, Budget { context: 0, persona, tool_tokens: None })
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let clean = composed(&[("SOUL.md", b"Be kind.\nBe quick.")], true, 100);
        let saved = composed(&[("soul.MD", "\u{feff}Be kind.\r\nBe quick. \r\n".as_bytes())], true, 100);
        assert!(clean.system.ends_with("# SOUL.md\nBe kind.\nBe quick."));
        assert_eq!(saved.system, clean.system);
    }

    #[test]
    fn another_encoding_is_named_to_the_owner_only() {
        let files: &[(&str, &[u8])] = &[("SOUL.md", b"\xff\xfeh\0i\0")];
        assert!(composed(files, true, 100).notices[0].text.contains("save it as UTF-8"));
        assert!(composed(files, false, 100).notices.is_empty());
    }

    #[test]
    fn the_owners_notes_stay_out_of_other_prompts() {
        let files: &[(&str, &[u8])] = &[("USER.md", b"lives in Graz"), ("MEMORY.md", b"pin 1234")];
        assert!(composed(files, true, 100).system.contains("pin 1234"));
        assert_eq!(composed(files, false, 100).system, "Hello.");
    }

    #[test]
    fn a_long_file_is_cut_between_characters_and_a_short_one_stays_whole() {
        let long = "密码🔑".repeat(20);
        for budget in 20..40 {
            let prompt = composed(&[("SOUL.md", long.as_bytes()), ("USER.md", b"Graz")], true, budget);
            assert!(prompt.system.contains("密码🔑") && prompt.system.ends_with("Graz"));
            assert_eq!(prompt.notices.len(), 1);
        }
    }
}
