//! `skills list|add|remove`

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, bail, ensure};
use durable::OWNER;
use serde_json::json;
use tools::{Capability, Skill, Skills, StagedSkill};

use super::output::{Output, listing, note};
use crate::approvals;
use crate::approvals::Holder;
use crate::config::Draft;
use crate::control::Admin;
use crate::home::Home;
use crate::quoting::visible;
use crate::skills::LOCK;

const DESCRIPTION_WIDTH: usize = 60;

#[derive(Default, clap::Subcommand)]
pub enum Command {
    /// Show the skills, and what each still lacks
    #[default]
    List,
    /// Copy a skill into the workspace, and ask once for what it needs
    Add {
        /// A folder, a git address, or the address of a folder's page on GitHub or GitLab
        source: String,
        /// Which one, if the source holds several
        name: Option<String>,
        /// Grant what it needs without asking
        #[arg(short, long)]
        yes: bool,
    },
    /// Delete a skill and its grants
    #[command(alias = "rm")]
    Remove {
        /// As `skills list` shows it
        name: String,
    },
}

pub async fn run(command: Command, home: &Home, out: Output) -> Result<()> {
    match command {
        Command::List => list(home, out),
        Command::Add { source, name, yes } => add(&source, name.as_deref(), yes, home, out).await,
        Command::Remove { name } => remove(&name, home, out).await,
    }
}

fn list(home: &Home, out: Output) -> Result<()> {
    let (Skills { skills, problems }, config) = (Skills::of(&home.workspace()), Draft::open(home)?);
    let lacks = |skill: &Skill| skill.needs.lacks(&set_secrets(skill, &config));
    let rows = skills.iter().map(|skill| {
        let description = match skill.description.char_indices().nth(DESCRIPTION_WIDTH) {
            Some((end, _)) => format!("{}…", &skill.description[..end]),
            None => skill.description.clone(),
        };
        [skill.name.clone(), lacks(skill).join(", "), description]
    });
    let table = listing(["NAME", "LACKS", "DESCRIPTION"], rows);
    let table = table.unwrap_or_else(|| "There are no skills. To add one: steadyclaw skills add PATH|GIT_URL".into());
    let entries = skills.iter().map(|skill| {
        let mut entry = json!(skill);
        entry["lacks"] = lacks(skill).into();
        entry
    });
    let text = format!("{}\n\n{}", table.trim_end(), problems.join("\n"));
    out.result(&json!({ "skills": Vec::from_iter(entries), "problems": problems }), text)
}

async fn add(source: &str, name: Option<&str>, yes: bool, home: &Home, out: Output) -> Result<()> {
    let (config, admin) = (Draft::open(home)?, Admin::open(home).await?);
    let staged = StagedSkill::new(source, name, &home.workspace()).context("cannot add the skill")?;
    let lock = home.lock(LOCK)?;
    ensure!(!staged.skill.folder.exists(), "a skill {} was added meanwhile; remove that first", staged.skill.name);
    // A namesake whose folder was deleted by hand must not pass its grants on.
    revoke_grants(&admin, &staged.skill.name).await?;
    let skill = staged.install().context("cannot add the skill")?;
    let installed = File::open(&skill.folder).context("cannot open the skill's folder")?;
    drop(lock);
    note(format_args!("{}: {}", skill.name, skill.description));

    let needs = needs_of(&skill);
    let granted = if !needs.is_empty() && (yes || agrees(&needs)?) { needs } else { Vec::new() };
    // The answer may have taken long, and it was given for this folder and not for a namesake.
    let (_lock, inode) = (home.lock(LOCK)?, installed.metadata()?.ino());
    let is_the_same = skill.folder.metadata().is_ok_and(|now| now.ino() == inode);
    ensure!(is_the_same, "{} was removed or replaced meanwhile, so nothing was granted", skill.name);
    let (holder, grants) = (Holder::Skill(skill.name.clone()), granted.clone());
    admin
        .transact(move |tx| grants.iter().try_for_each(|grant| approvals::add_grant(tx, OWNER, &holder, grant)))
        .await?;

    let mut text = match granted.as_slice() {
        [] => format!("Added {}. It asks in the chat for whatever leaves the sandbox.", skill.name),
        granted => format!("Added {}. In your private chats it may {}.", skill.name, phrase(granted)),
    };
    let set = set_secrets(&skill, &config);
    let (programs, secrets) = (skill.needs.missing_programs(), skill.needs.missing_secrets(&set));
    text.extend(skill.needs.other_system().map(|system| format!("\nIt runs only on {system}.")));
    for program in &programs {
        text += &format!("\nIt needs {program}, which is not on PATH.");
    }
    for secret in &secrets {
        text += &format!("\nIt needs a secret: steadyclaw config set {} VALUE", secret_key(secret));
    }
    out.result(&json!({ "skill": skill, "granted": granted, "lacks": skill.needs.lacks(&set) }), text)
}

/// The format has no word for the network. A skill that needs a program or a key nearly always calls a service.
fn needs_of(skill: &Skill) -> Vec<Capability> {
    let runs_commands = !skill.needs.programs.is_empty() || !skill.needs.secrets.is_empty();
    let secrets = skill.needs.secrets.iter().cloned().map(Capability::Secret);
    runs_commands.then_some(Capability::Network).into_iter().chain(secrets).collect()
}

fn agrees(needs: &[Capability]) -> Result<bool> {
    note(format_args!("May its commands {}, without asking? [y/N]", phrase(needs)));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer).context("the skill is added, but your answer could not be read")?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

fn phrase(capabilities: &[Capability]) -> String {
    visible(&Vec::from_iter(capabilities.iter().map(Capability::to_string)).join(" and "))
}

fn set_secrets(skill: &Skill, config: &Draft) -> Vec<String> {
    skill.needs.secrets.iter().filter(|name| config.get(&secret_key(name)).is_ok()).cloned().collect()
}

fn secret_key(name: &str) -> String {
    format!("shell.secrets.{name}")
}

async fn remove(typed: &str, home: &Home, out: Output) -> Result<()> {
    let Some((name, folder)) = Skills::folder_named(&home.workspace(), typed) else {
        bail!("there is no skill {typed:?}; `steadyclaw skills list` shows those that there are");
    };
    let _lock = home.lock(LOCK)?;
    revoke_grants(&Admin::open(home).await?, &name).await?;
    fs::remove_dir_all(&folder).with_context(|| format!("cannot delete {}", folder.display()))?;
    out.result(&json!({ "removed": name }), format_args!("Removed {name} and its grants."))
}

async fn revoke_grants(admin: &Admin, skill: &str) -> Result<()> {
    let skill = skill.to_owned();
    admin.transact(move |tx| approvals::revoke_skill_grants(tx, &skill)).await
}
