//! Installs a skill from a folder or a git repository into the workspace, either completely or not at all.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::front_matter::FrontMatter;
use super::{FILE, MAX_FRONT_MATTER_BYTES, Skill, name_of, read_start, skill_file, subfolders};

const MAX_FILES: usize = 5000;
const MAX_BYTES: u64 = 100 << 20;
/// Skills are looked for this many folders deep in a source.
const MAX_SEARCH_DEPTH: usize = 4;
const MAX_COPY_DEPTH: usize = 32;
/// How long a clone may take that nobody could interrupt.
const UNATTENDED_CLONE: Duration = Duration::from_secs(300);

/// A checked copy that is not yet in use. Dropping it leaves no trace.
pub struct StagedSkill {
    /// The skill as it will be once it is installed.
    pub skill: Skill,
    staging: TempDir,
}

impl StagedSkill {
    /// `wanted` picks one of a source's several skills.
    pub fn new(source: &str, wanted: Option<&str>, workspace: &Path) -> io::Result<Self> {
        Self::stage(source, wanted, workspace, None)
    }

    /// As [`Self::new`], but git asks for no password, and is given only so long.
    pub fn unattended(source: &str, wanted: Option<&str>, workspace: &Path) -> io::Result<Self> {
        Self::stage(source, wanted, workspace, Some(Instant::now() + UNATTENDED_CLONE))
    }

    /// Whether `source` is a git address, as opposed to a folder.
    pub fn is_remote(source: &str) -> bool {
        source.contains("://") || source.split_once(':').is_some_and(|(host, _)| host.contains('@'))
    }

    fn stage(source: &str, wanted: Option<&str>, workspace: &Path, deadline: Option<Instant>) -> io::Result<Self> {
        let skills = workspace.join("skills");
        fs::create_dir_all(&skills)?;
        let staging = TempDir::with_prefix_in(".adding-", workspace)?;
        let (root, start) = fetch_source(source.trim(), staging.path(), deadline)?;
        let folder = choose(&start, wanted)?;
        let front = FrontMatter::parse(&read_start(&folder, MAX_FRONT_MATTER_BYTES)?)?;
        let name = folder_name(&front.values("name").concat()).or_else(|| folder_name(&name_of(&folder)));
        let name = name.ok_or_else(|| io::Error::other("it has no name with a letter or a digit in it"))?;
        let skill = Skill::new(name.clone(), &skills.join(&name), &front)?;
        if skill.folder.symlink_metadata().is_ok() {
            return Err(io::Error::other(format!("there is a skill {name} already; remove that first")));
        }
        Copier { root, files: 0, bytes: 0 }.copy(&folder, &staging.path().join("copy"), 0)?;
        Ok(Self { skill, staging })
    }

    pub fn install(self) -> io::Result<Skill> {
        fs::rename(self.staging.path().join("copy"), &self.skill.folder)?;
        Ok(self.skill)
    }
}

/// Clones the source if it is remote. Returns the real paths of its root and of the folder that was named in it.
fn fetch_source(source: &str, staging: &Path, deadline: Option<Instant>) -> io::Result<(PathBuf, PathBuf)> {
    if !StagedSkill::is_remote(source) {
        let path = Path::new(source).canonicalize();
        let path =
            path.map_err(|error| io::Error::other(format!("{source} is neither a git address nor a folder: {error}")))?;
        let folder = if name_of(&path).eq_ignore_ascii_case(FILE) { path.parent().unwrap_or(&path) } else { &path };
        return Ok((folder.to_owned(), folder.to_owned()));
    }
    let (repository, branch, within) = split_address(source);
    let name = folder_name(repository.trim_end_matches('/').trim_end_matches(".git").rsplit('/').next().unwrap_or(""));
    let root = staging.canonicalize()?.join("clone").join(name.unwrap_or_default());
    let mut git = Command::new("git");
    git.args(["clone", "--quiet", "--depth=1"]).args(branch.map(|branch| format!("--branch={branch}")));
    git.args(["--", repository]).arg(&root).envs(deadline.map(|_| ("GIT_TERMINAL_PROMPT", "0")));
    run_git(git, &staging.join("errors"), deadline)?;
    let start = root.join(within).canonicalize().ok().filter(|start| start.starts_with(&root));
    Ok((root, start.ok_or_else(|| io::Error::other(format!("the repository has no folder {within}")))?))
}

/// What git says goes to the file `errors`, since a pipe that nobody reads could fill and hold it up.
fn run_git(mut git: Command, errors: &Path, deadline: Option<Instant>) -> io::Result<()> {
    let started = git.stdin(Stdio::null()).stdout(Stdio::null()).stderr(fs::File::create(errors)?).spawn();
    let mut child = started.map_err(|error| io::Error::other(format!("git could not be run: {error}")))?;
    while let Some(deadline) = deadline
        && child.try_wait()?.is_none()
    {
        if Instant::now() > deadline {
            child.kill().and_then(|()| child.wait())?;
            return Err(io::Error::other(format!("git took over {} seconds", UNATTENDED_CLONE.as_secs())));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    if child.wait()?.success() {
        return Ok(());
    }
    Err(io::Error::other(format!("git says: {}", String::from_utf8_lossy(&fs::read(errors)?).trim())))
}

/// Splits a URL into repository, branch and folder. It may be the web page of a folder or of a `SKILL.md`.
pub(super) fn split_address(address: &str) -> (&str, Option<&str>, &str) {
    let page = ["/tree/", "/blob/"].iter().find_map(|mark| address.split_once(mark));
    let Some((repository, rest)) = page.filter(|(repository, _)| repository.matches('/').count() >= 4) else {
        return (address, None, "");
    };
    let (branch, within) = rest.split_once('/').unwrap_or((rest, ""));
    (repository.trim_end_matches("/-"), Some(branch), within.trim_end_matches(FILE))
}

fn choose(start: &Path, wanted: Option<&str>) -> io::Result<PathBuf> {
    let mut found = Vec::new();
    search(start, MAX_SEARCH_DEPTH, &mut found)?;
    let is_wanted = |folder: &&PathBuf| wanted.is_none_or(|name| name_of(folder).eq_ignore_ascii_case(name.trim()));
    let names = || Vec::from_iter(found.iter().map(|folder| name_of(folder))).join(", ");
    match Vec::from_iter(found.iter().filter(is_wanted)).as_slice() {
        [only] => Ok(only.to_path_buf()),
        _ if found.is_empty() => Err(io::Error::other(format!("it holds no {FILE}"))),
        [first, ..] if wanted.is_some() => Ok(first.to_path_buf()),
        _ => Err(io::Error::other(format!("after the source, name one of its skills: {}", names()))),
    }
}

fn search(folder: &Path, depth_left: usize, found: &mut Vec<PathBuf>) -> io::Result<()> {
    match skill_file(folder) {
        Ok(_) => found.push(folder.to_owned()),
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        Err(_) if depth_left == 0 => {}
        Err(_) => {
            let agents = [".agents/skills", ".claude/skills"].map(|usual| folder.join(usual));
            for inner in subfolders(folder)?.iter().chain(&agents).filter(|it| it.is_dir() && !it.is_symlink()) {
                search(inner, depth_left - 1, found)?;
            }
        }
    }
    Ok(())
}

/// Normalizes a name as the format requires: lower-case words joined by hyphens.
fn folder_name(name: &str) -> Option<String> {
    let words = name.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|word| !word.is_empty());
    Some(Vec::from_iter(words).join("-").to_lowercase()).filter(|name| !name.is_empty())
}

/// These may hold secrets, such as a token in a remote's URL, so they are never copied.
fn may_hold_secrets(name: &OsStr) -> bool {
    name == ".git" || name == ".env"
}

struct Copier {
    root: PathBuf,
    files: usize,
    bytes: u64,
}

impl Copier {
    /// A link is copied as its target, which must be inside the source, because everyone can read a skill's files.
    fn copy(&mut self, from: &Path, to: &Path, depth: usize) -> io::Result<()> {
        let shown = from.strip_prefix(&self.root).unwrap_or(from).display();
        let is_in_source =
            |real: &PathBuf| real.strip_prefix(&self.root).is_ok_and(|it| !it.iter().any(may_hold_secrets));
        let real = from.canonicalize().ok().filter(is_in_source);
        let real = real.ok_or_else(|| io::Error::other(format!("the link {shown} leads out of the source")))?;
        let metadata = real.metadata()?;
        (self.files, self.bytes) = (self.files + 1, self.bytes + metadata.len());
        if self.files > MAX_FILES || self.bytes > MAX_BYTES || depth > MAX_COPY_DEPTH {
            let limit = format!("{MAX_FILES} files and {} MiB, {MAX_COPY_DEPTH} folders deep", MAX_BYTES >> 20);
            Err(io::Error::other(format!("the limit for a skill is {limit}")))
        } else if metadata.is_file() {
            fs::copy(real, to)?;
            let is_program = metadata.permissions().mode() & 0o100 != 0;
            fs::set_permissions(to, Permissions::from_mode(if is_program { 0o755 } else { 0o644 }))
        } else {
            fs::create_dir(to)?;
            for entry in fs::read_dir(real)? {
                let entry = entry?;
                if !may_hold_secrets(&entry.file_name()) {
                    self.copy(&entry.path(), &to.join(entry.file_name()), depth + 1)?;
                }
            }
            Ok(())
        }
    }
}
