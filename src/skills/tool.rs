//! `skills`: installs and deletes skills, and says what each lacks. The file tools write and mend them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use durable::Store;
use serde::Deserialize;
use serde_json::json;
use tokio::task::spawn_blocking;
use tools::{Caller, Capability, Intent, Output, Skills, Spec, StagedSkill};

use super::LOCK;
use crate::approvals;
use crate::config::Config;
use crate::home::Home;
use crate::store_tool::{Prepared, StoreTool, Work};

const NAME: &str = "skills";
const DESCRIPTION: &str = "install a skill from `source` (a git URL or a folder; `name` picks one of several), \
    delete one by `name`, or list what each lacks.";
const MAX_SOURCE_BYTES: usize = 2048;

pub struct SkillsTool {
    spec: Spec,
    manager: Manager,
}

#[derive(Clone)]
struct Manager {
    home: Home,
    store: Store,
    configured_secrets: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    List,
    #[serde(alias = "add")]
    Install,
    #[serde(alias = "remove")]
    Delete,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    action: Action,
    #[serde(alias = "url", alias = "path")]
    source: Option<String>,
    name: Option<String>,
}

impl SkillsTool {
    pub fn new(home: &Home, config: &Config, store: Store) -> Self {
        let (text, action) =
            (json!({"type": "string"}), json!({"type": "string", "enum": ["list", "install", "delete"]}));
        let properties = json!({"action": action, "source": text, "name": text});
        let parameters = json!({"type": "object", "properties": properties, "required": ["action"]});
        let manager = Manager { home: home.clone(), store, configured_secrets: config.shell.secret_names() };
        Self { spec: Spec { name: NAME.into(), description: DESCRIPTION.into(), parameters }, manager }
    }
}

impl StoreTool for SkillsTool {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn is_offered_to(&self, caller: &Caller) -> bool {
        caller.owns_workspace
    }

    fn prepare(&self, arguments: &str, caller: &Caller) -> Result<Prepared, String> {
        let Arguments { action, source, name } = tools::parse_arguments(arguments)?;
        // Models fill in fields that they do not need with "".
        let [source, name] = [source, name].map(|text| Some(text?.trim().to_owned()).filter(|text| !text.is_empty()));
        let (manager, workspace) = (self.manager.clone(), caller.workspace.clone());
        let intent = |summary, needs| Intent { tool: NAME.into(), summary, needs, ..Intent::default() };
        Ok(match action {
            Action::List => {
                let intent =
                    Intent { read_only: true, repeatable: true, ..intent("List the skills".into(), Vec::new()) };
                Prepared { intent, work: outside("list the skills", false, manager.list(workspace)) }
            }
            Action::Install => {
                let source = resolve(&source.ok_or("Give the `source`: a git URL or a folder.")?, caller)?;
                let which = name.as_ref().map_or("a skill".into(), |name| format!("the skill {name}"));
                let needs = vec![Capability::Persona, Capability::Install(source.clone())];
                let intent = intent(format!("Install {which} from {source}"), needs);
                // An error may quote the server, or the files of a skill that is not installed.
                Prepared { intent, work: outside("install the skill", true, manager.install(source, name, workspace)) }
            }
            Action::Delete => {
                let name = name.ok_or("Give the skill's `name`.")?;
                let missing = || format!("There is no skill {name:?} to delete. The action list shows them.");
                let (name, folder) = Skills::folder_named(&workspace, &name).ok_or_else(missing)?;
                let intent = intent(format!("Delete the skill {name}, with its files"), vec![Capability::Persona]);
                Prepared { intent, work: outside("delete the skill", false, manager.delete(name, folder)) }
            }
        })
    }
}

/// `attempt` completes the error "Could not ...".
fn outside(
    attempt: &'static str,
    is_error_untrusted: bool,
    work: impl Future<Output = Result<String>> + Send + 'static,
) -> Work {
    let failed = move |error| Output {
        untrusted: is_error_untrusted,
        ..Output::failed(format!("Could not {attempt}: {error:#}."))
    };
    Work::Outside(Box::pin(async move { work.await.map_or_else(failed, Output::done) }))
}

/// Makes a folder's path real, so that the person is shown what will be copied to where everyone can read it.
fn resolve(source: &str, caller: &Caller) -> Result<String, String> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(format!("A source has at most {MAX_SOURCE_BYTES} bytes."));
    } else if StagedSkill::is_remote(source) {
        return Ok(source.to_owned());
    }
    let in_home = Path::new(source).strip_prefix("~").ok().zip(std::env::home_dir());
    let path = in_home.map_or_else(|| caller.files.join(source), |(rest, home)| home.join(rest)).canonicalize();
    let path =
        path.map_err(|error| format!("{source:?} is neither a git URL, with https://, nor a folder: {error}."))?;
    let holds = |folder: &Path| folder.canonicalize().is_ok_and(|folder| path.starts_with(folder));
    let is_above_home = caller.home.canonicalize().is_ok_and(|home| home.starts_with(&path));
    if is_above_home || (holds(&caller.home) && !holds(&caller.files)) {
        return Err(format!(
            "{source:?} would expose the assistant's own config or data. Name the skill's own folder."
        ));
    }
    Ok(path.display().to_string())
}

impl Manager {
    async fn list(self, workspace: PathBuf) -> Result<String> {
        let list = move || {
            let Skills { skills, problems } = Skills::of(&workspace);
            let lines = skills.iter().map(|skill| match skill.needs.advice(&self.configured_secrets) {
                advice if advice.is_empty() => format!("{}: ready.", skill.name),
                advice => format!("{}:{advice}", skill.name),
            });
            let lines = Vec::from_iter(lines.chain(problems));
            if lines.is_empty() { "No skills are installed.".into() } else { lines.join("\n") }
        };
        Ok(spawn_blocking(list).await?)
    }

    async fn install(self, source: String, wanted: Option<String>, workspace: PathBuf) -> Result<String> {
        let staged = spawn_blocking(move || StagedSkill::unattended(&source, wanted.as_deref(), &workspace)).await??;
        let (_lock, name) = (self.lock().await?, staged.skill.name.clone());
        ensure!(!staged.skill.folder.exists(), "a skill {name} was added meanwhile");
        // A namesake whose folder was deleted by hand must not pass its grants on.
        self.revoke_grants(&name).await?;
        let skill = staged.install()?;
        Ok(format!("Installed {name}, in ../skills/{name}.{}", skill.needs.advice(&self.configured_secrets)))
    }

    async fn delete(self, name: String, folder: PathBuf) -> Result<String> {
        let _lock = self.lock().await?;
        self.revoke_grants(&name).await?;
        spawn_blocking(move || fs::remove_dir_all(folder)).await?.context("deleting its folder")?;
        Ok(format!("Deleted {name} and its grants."))
    }

    async fn lock(&self) -> Result<fs::File> {
        let home = self.home.clone();
        spawn_blocking(move || home.lock(LOCK)).await?
    }

    async fn revoke_grants(&self, skill: &str) -> Result<()> {
        let skill = skill.to_owned();
        self.store.transact(move |tx| approvals::revoke_skill_grants(tx, &skill)).await
    }
}
