//! An agent's persona, notes and skills, and the skills' secrets.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tools::{Skill, Skills, StagedSkill};

use super::agents::Agent;
use super::files::fields;
use super::install::without_tilde;
use super::report::count;
use super::{Import, dotted, files};
use crate::config::filled_in;

const PERSONA: [&str; 5] = ["AGENTS.md", "SOUL.md", "IDENTITY.md", "USER.md", "MEMORY.md"];
/// What is carried in other ways, or served only OpenClaw's first start.
const DEALT_WITH: [&str; 4] = ["memory", "skills", "HEARTBEAT.md", "BOOTSTRAP.md"];
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_NOTE_DEPTH: usize = 8;

impl Import<'_> {
    pub(super) fn carry_workspace(&mut self, agent: &Agent) {
        let (target, mut others) = (agent.new_workspace(), Vec::new());
        // OpenClaw makes its own at the first message.
        if !agent.workspace.is_dir() && !agent.workspace.starts_with(&self.from.root) {
            self.report.leave(self.from.shown(&agent.workspace), "there is no such workspace");
        }
        let present = files::listing(&self.home.root().join(&target));
        let present = self.report.attempt(&target, present).unwrap_or_default();
        for (name, path) in self.from.listing(&agent.workspace, &mut self.report) {
            let is = |other: &str| other.eq_ignore_ascii_case(&name);
            if let Some(usual) = PERSONA.into_iter().find(|it| is(it)) {
                let ours = present.iter().map(|(name, _)| name.as_str()).find(|it| is(it)).unwrap_or(usual);
                let ours = format!("{target}/{ours}");
                if self.carry_file(&path, &ours) {
                    self.report.carry(ours, if usual == "MEMORY.md" { "notes" } else { "persona" });
                }
            } else if is("memory") {
                let notes = self.carry_notes(&path, &format!("{target}/memory"), MAX_NOTE_DEPTH);
                if notes > 0 {
                    self.report.carry(format!("{target}/memory"), count(notes, "file"));
                }
            } else if is("TOOLS.md") {
                self.report.leave(self.from.shown(&path), "it is in no prompt here; add what matters to AGENTS.md");
            } else if !name.starts_with('.') && !DEALT_WITH.into_iter().any(is) {
                others.push(name);
            }
        }
        if let Some(one) = others.first() {
            let what = format!("{} such as {one}", count(others.len(), "other item"));
            let why = format!("{what}; copy those that it should work on to {target}/files");
            self.report.leave(self.from.shown(&agent.workspace), why);
        }
        self.carry_skills(agent);
    }

    /// Returns how many files it copied.
    fn carry_notes(&mut self, folder: &Path, target: &str, depth_left: usize) -> usize {
        let mut copied = 0;
        for (name, path) in self.from.listing(folder, &mut self.report) {
            let target = format!("{target}/{name}");
            copied += match path.is_dir() {
                _ if name.starts_with('.') => 0,
                true if depth_left == 0 || path.is_symlink() => 0,
                true => self.carry_notes(&path, &target, depth_left - 1),
                false => self.carry_file(&path, &target).into(),
            };
        }
        copied
    }

    /// Says whether it copied it. A copy has its source's time, so one that still has it is unedited and can follow.
    fn carry_file(&mut self, source: &Path, target: &str) -> bool {
        let stamp = |path: &Path| path.metadata().ok().map(|it| it.mtime() * 1000 + it.mtime_nsec() / 1_000_000);
        let (entry, path) = (format!("file:{target}"), self.home.root().join(target));
        let (before, theirs, ours) = (self.ledger.get(&entry).copied(), stamp(source), stamp(&path));
        if before.is_some() && (before == theirs || ours.is_none()) {
            return false;
        }
        // Another profile's file of the same name is no newer version of it.
        let origin = format!("{entry}:{}", self.from.root.display());
        if ours.is_some() && (ours != before || !self.ledger.contains_key(&origin)) {
            self.report.keep(target, format!("OpenClaw's is {}", source.display()));
            return false;
        }
        let copied = readable(source).and_then(|file| if self.report.dry_run { Ok(()) } else { copy(file, &path) });
        let is_copied = self.report.attempt(self.from.shown(source), copied).is_some();
        if is_copied {
            self.note(entry, theirs.unwrap_or_default());
            self.note(origin, 0);
        }
        is_copied
    }

    fn carry_skills(&mut self, agent: &Agent) {
        let (from, settings) = (self.from, &self.from.config["skills"]);
        let shared = without_tilde("~/.agents".as_ref());
        let mut skills = Vec::<Skill>::new();
        // Of two with one name, OpenClaw uses the first of these.
        for root in [&agent.workspace, &agent.workspace.join(".agents"), &shared, &from.root] {
            let found = Skills::of(root);
            found.problems.iter().for_each(|why| self.report.leave(from.shown(&root.join("skills")), why));
            for (name, folder) in from.listing(&root.join("skills"), &mut self.report) {
                let is_told = found.problems.iter().any(|problem| problem.contains(&name));
                if folder.is_dir() && !name.starts_with('.') && !is_told && found.named(&name).is_none() {
                    self.report.leave(from.shown(&folder), "it is no skill; `steadyclaw skills add` finds any in it");
                }
            }
            let is_new = |skill: &Skill| skills.iter().all(|other| other.name != skill.name);
            skills.extend(Vec::from_iter(found.skills.into_iter().filter(is_new)));
        }
        for folder in from.texts(&settings["load"]["extraDirs"]) {
            self.report.leave(folder, "add the skills that you want from it with `steadyclaw skills add`");
        }
        for (name, entry) in fields(&settings["entries"]).filter(|_| agent.is_main()) {
            if entry["enabled"] != false && skills.iter().all(|skill| skill.name != *name) {
                let why = "it came with OpenClaw or a plugin; copy its folder to OpenClaw's skills, and import again";
                self.report.leave(format!("skill {name}"), why);
            }
        }
        for skill in &skills {
            let carried = self.carry_skill(skill, &agent.new_workspace(), &settings["entries"][&skill.name]);
            self.report.attempt(format!("skill {}", skill.name), carried);
        }
    }

    fn carry_skill(&mut self, skill: &Skill, workspace: &str, settings: &serde_json::Value) -> Result<()> {
        ensure!(settings["enabled"] != false, "it is switched off in OpenClaw");
        let target = format!("{workspace}/skills/{}", skill.name);
        let entry = format!("file:{target}");
        if self.ledger.contains_key(&entry) {
            // The person may have removed it.
        } else if self.home.root().join(&target).exists() {
            self.report.keep(target, format!("OpenClaw's is {}", skill.folder.display()));
        } else {
            let scratch = self.report.dry_run.then(tempfile::tempdir).transpose()?;
            let into = scratch.as_ref().map_or_else(|| self.home.root().join(workspace), |it| PathBuf::from(it.path()));
            StagedSkill::new(&skill.folder.to_string_lossy(), None, &into)?.install()?;
            self.report.carry(target, "skill");
            self.note(entry, 0);
        }
        self.carry_secrets(skill, settings);
        Ok(())
    }

    fn carry_secrets(&mut self, skill: &Skill, settings: &serde_json::Value) {
        let required = skill.needs.secrets.iter().map(|name| (name, &serde_json::Value::Null));
        let key = skill.primary_secret.iter().map(|name| (name, &settings["apiKey"]));
        // Of two with one name, the later counts.
        let written = key.chain(fields(&settings["env"])).filter(|(_, it)| !it.is_null());
        for (name, written) in BTreeMap::from_iter(required.chain(written)) {
            let key = dotted("shell.secrets", name);
            let found = self.secret(written).map(|found| found.or_else(|| self.from.variable(name)));
            let found =
                found.and_then(|it| it.with_context(|| format!("{} needs it, and it was not found", skill.name)));
            if let Ok(secret) = &found {
                self.secrets.push(secret.clone());
                if self.config.text(&key).is_some_and(|held| filled_in(&held) != filled_in(secret)) {
                    let why = format!("{key} has another value, which this skill would be given");
                    self.report.leave(format!("skill {}'s {name}", skill.name), why);
                }
            }
            self.set(&key, |_| Ok((found?.into(), format!("for {}", skill.name))));
        }
    }
}

fn readable(source: &Path) -> Result<File> {
    let file = files::open(source)?.context("it is a link to nothing")?;
    ensure!(file.metadata()?.len() <= MAX_FILE_BYTES, "it is larger than 16 MiB");
    Ok(file)
}

/// The copy is atomic, because a running daemon may read the target at any moment.
fn copy(mut source: File, target: &Path) -> Result<()> {
    Ok(tools::write_atomically(target, |new| {
        io::copy(&mut source, new)?;
        new.set_modified(source.metadata()?.modified()?)
    })?)
}
