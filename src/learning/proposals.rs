//! A skill that the model has proposed. It is only a row, which no prompt shows, until the owner keeps it.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use durable::{SessionId, Signal, Store, Tx};
use serde::Deserialize;
use serde_json::{Value, json};

use super::LessonId;
use super::lessons::Kind;
use crate::agents::Agents;
use crate::command::{answer, refusal};

pub const SKILL_ACCEPTED: Signal = Signal::topic("accepted skill", 0);
const MAX_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 400;
const MAX_STEPS_BYTES: usize = 6 << 10;

#[derive(Deserialize)]
pub(super) struct Proposal {
    pub name: String,
    description: String,
    steps: String,
}

/// Such a name is safe as a folder's, and between backticks.
fn is_name(name: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.chars().all(char::is_alphanumeric);
    name.len() <= MAX_NAME_BYTES && name.split('-').all(is_word)
}

impl Proposal {
    pub fn parse(written: Value) -> Option<Self> {
        let Self { name, description, steps } = serde_json::from_value(written).ok()?;
        let name = name.trim().to_lowercase().replace([' ', '_'], "-");
        let description = Vec::from_iter(description.split_whitespace()).join(" ");
        let fits = |text: &str, limit| (1..=limit).contains(&text.trim().len()) && !text.contains('\0');
        let is_sound = is_name(&name) && fits(&description, MAX_DESCRIPTION_BYTES) && fits(&steps, MAX_STEPS_BYTES);
        is_sound.then_some(Self { name, description, steps })
    }

    /// A JSON string is valid YAML, so the description cannot add keys that would give the skill secrets.
    pub fn file(&self) -> String {
        format!("---\nname: {}\ndescription: {}\n---\n\n{}\n", self.name, json!(self.description), self.steps.trim())
    }
}

/// `asked_in` is the chat that hears how it went.
pub(super) fn accept(tx: &mut Tx, lesson: LessonId, asked_in: SessionId) -> Result<()> {
    tx.signal(SKILL_ACCEPTED);
    let accept = "UPDATE learnt SET kind = ?3, session = ?2 WHERE lesson = ?1 AND kind = ?4";
    tx.execute(accept, &[&lesson, &asked_in, &Kind::Accepted, &Kind::Proposed]).map(drop)
}

/// Writes the skills that the owner has kept, each into the workspace of the agent that they asked, and says so.
pub async fn install_accepted(store: &Store, agents: &Agents) -> Result<()> {
    let accepted = "SELECT l.id, agent, key, text FROM learnt l JOIN sessions s ON s.id = l.session
                    WHERE l.scope = 'owner' AND l.kind = ?1 ORDER BY l.id";
    let accepted: Vec<(i64, String, String, String)> =
        store.persist("take up accepted skills", |tx| tx.all(accepted, &[&Kind::Accepted])).await?;
    for (id, agent, name, text) in accepted {
        let (workspace, folder) = (agents.get(&agent).workspace.clone(), name.clone());
        let failure = tokio::task::spawn_blocking(move || install(&workspace, &folder, &text)).await?.err();
        let (end, reply) = match failure {
            None => ("DELETE FROM learnt", answer(format!("The skill `{name}` is saved."))),
            Some(error) => {
                ("UPDATE learnt SET kind = 'proposed'", refusal(format!("The skill is not saved: {error:#}.")))
            }
        };
        let end = format!("{end} WHERE id = ?1 AND kind = ?2 RETURNING session");
        let tell = move |tx: &mut Tx| {
            let chat = tx.maybe::<SessionId>(&end, &[&id, &Kind::Accepted])?;
            chat.into_iter().try_for_each(|chat| tx.deliver(chat, &reply))
        };
        store.persist("tell of a saved skill", tell).await?;
    }
    Ok(())
}

/// After a crash it may find its own file there.
fn install(workspace: &Path, name: &str, text: &str) -> Result<()> {
    ensure!(is_name(name), "its name held something that has been forgotten since");
    let file = workspace.join("skills").join(name).join("SKILL.md");
    let is_another = tools::Skills::of(workspace).named(name).is_some() || file.exists();
    let is_ours = std::fs::read_to_string(&file).is_ok_and(|there| there == text);
    ensure!(is_ours || !is_another, "there is a skill `{name}` already; remove that first");
    tools::write_atomically(&file, |new| new.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", file.display()))
}
