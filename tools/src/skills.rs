//! Skills: folders of instructions, in the agentskills.io format.
//!
//! The prompt holds only their names and descriptions, and `read_skill` brings the rest. The files are read each time,
//! so a skill that the assistant has just written counts from its next step.

mod front_matter;
mod install;
mod needs;
#[cfg(test)]
mod tests;
mod written;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use self::front_matter::FrontMatter;
pub use self::install::StagedSkill;
pub use self::needs::Needs;
pub use self::written::checking_skills;
use crate::text::{clip, one_line};
use crate::{Action, Caller, Intent, MAX_OUTPUT_BYTES, Output, ShellConfig, Spec, Tool, parse_arguments};

const TOOL: &str = "read_skill";
const FILE: &str = "SKILL.md";
const MAX_SKILLS: usize = 500;
const MAX_NAME_BYTES: usize = 64;
/// The format allows 1,024 characters.
const MAX_DESCRIPTION_BYTES: usize = 3072;
const MAX_FRONT_MATTER_BYTES: u64 = 16 << 10;
const MAX_FILE_BYTES: u64 = 512 << 10;

const HOW_TO_USE: &str = "Before a task that one of these fits, call read_skill.";
const HOW_TO_WRITE: &str = "To save a procedure, write ../skills/NAME/SKILL.md with name and description in YAML \
    front matter. edit_file mends one.";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Skill {
    /// The name is the folder's name, so it is unique.
    pub name: String,
    pub description: String,
    pub folder: PathBuf,
    #[serde(flatten)]
    pub needs: Needs,
    /// The variable that holds the skill's API key.
    #[serde(skip)]
    pub primary_secret: Option<String>,
    /// The skill's author wants it used only when someone asks for it by name.
    pub only_by_name: bool,
}

/// The skills of a workspace, by name.
#[derive(Debug, Default, Serialize)]
pub struct Skills {
    pub skills: Vec<Skill>,
    /// One sentence for each skill that could not be loaded.
    pub problems: Vec<String>,
}

impl Skills {
    pub fn of(workspace: &Path) -> Self {
        let mut found = Self::default();
        let mut folders = match subfolders(&workspace.join("skills")) {
            Ok(folders) => folders,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return found,
            Err(error) => return Self { problems: vec![format!("The skills cannot be listed: {error}.")], ..found },
        };
        if folders.len() > MAX_SKILLS {
            found.problems.push(format!("Only the first {MAX_SKILLS} skills are used."));
            folders.truncate(MAX_SKILLS);
        }
        for folder in folders {
            match Skill::at(&folder) {
                Ok(skill) => found.skills.push(skill),
                // The folder is still being written, or is not a skill.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => found.problems.push(format!("The skill {} is left out: {error}.", name_of(&folder))),
            }
        }
        found
    }

    /// Builds the prompt's section on skills. Descriptions are shortened to fit `budget` bytes, but every name stays.
    pub fn prompt(&self, caller: &Caller, budget: usize) -> Option<String> {
        let mut lines = Vec::from_iter(caller.owns_workspace.then(|| HOW_TO_WRITE.to_owned()));
        lines.extend((!self.skills.is_empty()).then(|| HOW_TO_USE.to_owned()));
        let section = |share: usize| {
            let entries = self.skills.iter().map(|skill| match one_line(&skill.description, share) {
                _ if skill.only_by_name => format!("- {}: only if asked for by name", skill.name),
                _ if share == 0 => format!("- {}", skill.name),
                description => format!("- {}: {description}", skill.name),
            });
            Vec::from_iter(lines.iter().cloned().chain(entries)).join("\n")
        };
        let mut shortened = [MAX_DESCRIPTION_BYTES, 400, 200, 100, 50].into_iter().map(section);
        (!lines.is_empty()).then(|| shortened.find(|section| section.len() <= budget).unwrap_or_else(|| section(0)))
    }

    /// Letter case does not count, and neither does what stands between the words.
    pub fn named(&self, name: &str) -> Option<&Skill> {
        let alike = || self.skills.iter().find(|skill| skill.command_name() == as_command(name.trim()));
        self.skills.iter().find(|skill| skill.name == name).or_else(alike)
    }

    /// Finds the name and the folder of a skill, or of a broken one, which goes by its folder's exact name.
    pub fn folder_named(workspace: &Path, typed: &str) -> Option<(String, PathBuf)> {
        let name = Self::of(workspace).named(typed).map_or(typed, |skill| &skill.name).to_owned();
        let folder = workspace.join("skills").join(&name);
        (folder.file_name().is_some_and(|last| *last == *name) && folder.is_dir()).then_some((name, folder))
    }
}

/// Telegram allows only letters, digits and underscores in the name of a command.
fn as_command(name: &str) -> String {
    name.to_lowercase().replace(['-', ' ', '.'], "_")
}

impl Skill {
    fn at(folder: &Path) -> io::Result<Self> {
        let front = FrontMatter::parse(&read_start(folder, MAX_FRONT_MATTER_BYTES)?)?;
        Self::new(name_of(folder), folder, &front)
    }

    fn new(name: String, folder: &Path, front: &FrontMatter) -> io::Result<Self> {
        if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            return Err(io::Error::other(format!("a name is one line of at most {MAX_NAME_BYTES} bytes")));
        }
        let description = one_line(&front.values("description").join(" "), MAX_DESCRIPTION_BYTES);
        if description.is_empty() {
            return Err(io::Error::other(format!("the front matter of its {FILE} has no description")));
        }
        let needs = Needs::read(front)?;
        let only_by_name = front.values("disable-model-invocation").concat().eq_ignore_ascii_case("true");
        let primary_secret = front.openclaw("primaryenv").pop();
        Ok(Self { name, description, folder: folder.to_owned(), needs, primary_secret, only_by_name })
    }

    /// Its name as it is written after a slash.
    pub fn command_name(&self) -> String {
        as_command(&self.name)
    }

    /// Returns the skill's instructions, after a note on its folder, its secrets and what it lacks.
    pub fn instructions(&self, configured_secrets: &[String]) -> io::Result<String> {
        let text = read_start(&self.folder, MAX_FILE_BYTES)?;
        let folder = self.folder.canonicalize()?.display().to_string();
        let mut notes = format!(
            "Its files are in {folder}, or ../skills/{0} for read_file. Call shell with skill {0:?}",
            self.name
        );
        let held = Vec::from_iter(self.needs.secrets.iter().filter(|name| configured_secrets.contains(name)));
        notes += &if held.is_empty() { ".".into() } else { format!(" and secrets {held:?}.") };
        notes += &self.needs.advice(configured_secrets);
        Ok(format!("[{notes}]\n{}", front_matter::split(&text)?.1.trim().replace("{baseDir}", &folder)))
    }
}

/// Lists the subfolders in order, without hidden ones.
fn subfolders(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut folders = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    folders.retain(|folder| !name_of(folder).starts_with('.') && folder.is_dir());
    folders.sort();
    Ok(folders)
}

fn name_of(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().to_string_lossy().into()
}

/// Finds a folder's `SKILL.md`, in any letter case.
fn skill_file(folder: &Path) -> io::Result<PathBuf> {
    let usual = folder.join(FILE);
    if usual.is_file() {
        return Ok(usual);
    }
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if name_of(&path).eq_ignore_ascii_case(FILE) && path.is_file() {
            return Ok(path);
        }
    }
    Err(io::Error::new(io::ErrorKind::NotFound, format!("it has no {FILE}")))
}

fn read_start(folder: &Path, max_bytes: u64) -> io::Result<String> {
    let file = File::open(skill_file(folder)?)?;
    if file.metadata()?.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("its {FILE} is over the limit of {} KiB", MAX_FILE_BYTES >> 10)));
    }
    let mut bytes = Vec::new();
    file.take(max_bytes).read_to_end(&mut bytes)?;
    // The limit may have cut the last character.
    if bytes.contains(&0) || str::from_utf8(&bytes).is_err_and(|error| error.error_len().is_some()) {
        return Err(io::Error::other(format!("its {FILE} is not UTF-8 text; save it as UTF-8")));
    }
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// `read_skill`, which is offered once there is a skill.
pub fn skill_tool(shell: &ShellConfig) -> Arc<dyn Tool> {
    let parameters = json!({"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]});
    let spec = Spec { name: TOOL.into(), description: "Read a skill's instructions.".into(), parameters };
    Arc::new(ReadSkill { spec, configured_secrets: shell.secret_names().into() })
}

struct ReadSkill {
    spec: Spec,
    configured_secrets: Arc<[String]>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    name: String,
}

/// Whether that call shows the model a skill's instructions: by `read_skill`, or by the path of their file.
pub fn opens_skill(tool: &str, arguments: &str, skill: &str) -> bool {
    match tool {
        TOOL => parse_arguments(arguments).is_ok_and(|Arguments { name }| as_command(name.trim()) == as_command(skill)),
        _ => arguments.contains(&format!("skills/{skill}/{FILE}")),
    }
}

impl Tool for ReadSkill {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn offered_to(&self, caller: &Caller) -> bool {
        fs::read_dir(caller.workspace.join("skills")).is_ok_and(|mut entries| entries.next().is_some())
    }

    fn prepare(&self, arguments: &str, caller: &Caller) -> Result<Action, String> {
        let Arguments { name } = parse_arguments(arguments)?;
        let summary = format!("Read the skill {name}");
        let intent = Intent { tool: TOOL.into(), summary, read_only: true, repeatable: true, ..Intent::default() };
        let (workspace, secrets) = (caller.workspace.clone(), self.configured_secrets.clone());
        let read = move || {
            let found = Skills::of(&workspace);
            let unknown = || {
                let names = Vec::from_iter(found.skills.iter().map(|skill| skill.name.as_str())).join(", ");
                let names = if names.is_empty() { names } else { format!(" The skills are: {names}.") };
                io::Error::other(format!("there is no skill with that name.{names} {}", found.problems.join(" ")))
            };
            found.named(&name).ok_or_else(unknown)?.instructions(&secrets)
        };
        let run = async move {
            match tokio::task::spawn_blocking(read).await.unwrap_or_else(|panic| Err(panic.into())) {
                Ok(text) => Output::done(clip(text, MAX_OUTPUT_BYTES)),
                Err(error) => Output::failed(format!("Could not read the skill: {error}").trim_end()),
            }
        };
        Ok(Action { intent, run: Box::pin(run) })
    }
}
