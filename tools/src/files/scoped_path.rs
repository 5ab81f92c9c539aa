//! Confines the file tools to the caller's scope, in two steps.
//!
//! [`ScopedPath::find`] resolves a path and finds the root folder that holds it, which decides the permissions that it
//! needs. Every later access goes through an open handle of that root and cannot leave it, so swapping in a link after
//! the check has no effect.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::{Dir, File, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;

use super::{MAX_FILE_BYTES, too_large};
use crate::paths::real_path;
use crate::{Caller, Capability};

/// Every caller reaches the skills by this path, wherever their own files are.
const SKILLS: &str = "../skills";

#[derive(Clone, Copy, PartialEq)]
enum Area {
    Files,
    /// The persona and the skills, for the scope that owns them.
    Workspace,
    /// The skills, for any other scope.
    Skills,
}

pub(super) struct ScopedPath {
    area: Area,
    pub root: PathBuf,
    /// The path below the root, which is empty for the root itself.
    pub relative: PathBuf,
}

impl ScopedPath {
    pub fn find(path: &str, caller: &Caller) -> Result<Self, String> {
        let skills = caller.workspace.join("skills");
        let wanted = match Path::new(path).strip_prefix(SKILLS) {
            Ok(rest) => skills.join(rest),
            Err(_) => caller.files.join(path),
        };
        let shared = if caller.owns_workspace { (Area::Workspace, &caller.workspace) } else { (Area::Skills, &skills) };
        let real = real_path(&wanted).filter(|_| !path.starts_with("~/"));
        let within = |(area, root): (Area, &PathBuf)| {
            let root = real_path(root)?;
            let relative = real.as_ref()?.strip_prefix(&root).ok()?.to_owned();
            Some(Self { area, root, relative })
        };
        [(Area::Files, &caller.files), shared].into_iter().find_map(within).ok_or_else(|| {
            let also = if caller.owns_workspace { "the workspace, such as ../SOUL.md" } else { SKILLS };
            format!("{path:?} leads outside this chat's files. Use a relative path, or one in {also}.")
        })
    }

    /// Returns the capabilities that writing to this path needs.
    pub fn capabilities_to_write(&self) -> Result<Vec<Capability>, String> {
        match self.area {
            Area::Files => Ok(Vec::new()),
            Area::Workspace => Ok(vec![Capability::Persona]),
            Area::Skills => Err("Skills can be changed only in the owner's private chat.".into()),
        }
    }

    /// Returns the normalized path that the model and people see.
    pub fn name(&self) -> String {
        self.name_of(&self.relative)
    }

    /// Does the same as [`Self::name`] for another path below the same root.
    pub fn name_of(&self, relative: &Path) -> String {
        let root = match self.area {
            Area::Files if relative.as_os_str().is_empty() => ".",
            Area::Files => "",
            Area::Workspace => "..",
            Area::Skills => SKILLS,
        };
        Path::new(root).join(relative).display().to_string()
    }

    /// Finds a workspace file of the same name. Models often write `MEMORY.md` when they mean `../MEMORY.md`.
    pub fn same_name_in_workspace(&self, caller: &Caller) -> Option<String> {
        let is_file = || caller.workspace.join(&self.relative).is_file();
        (self.area == Area::Files && caller.owns_workspace && is_file()).then(|| format!("../{}", self.name()))
    }

    /// Returns the absolute path on this machine, with every link resolved.
    pub fn location(&self) -> PathBuf {
        self.root.join(&self.relative)
    }

    pub fn open_root(&self) -> io::Result<Dir> {
        Dir::create_ambient_dir_all(&self.root, ambient_authority())?;
        Dir::open_ambient_dir(&self.root, ambient_authority())
    }
}

/// Opens a regular file. A pipe or a device is refused, and not waited for.
pub(super) fn open_regular(folder: &Dir, path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
    let file = folder.open_with(Path::new(".").join(path), options.custom_flags(flags))?;
    ensure_regular(&file.metadata()?)?;
    Ok(file)
}

pub(super) fn ensure_regular(metadata: &cap_std::fs::Metadata) -> io::Result<()> {
    if metadata.is_file() {
        Ok(())
    } else if metadata.is_dir() {
        Err(io::Error::other("it is a folder; use search_files to list it"))
    } else {
        Err(io::Error::other("it is not a regular file"))
    }
}

pub(super) fn read_whole(folder: &Dir, path: &Path) -> io::Result<Vec<u8>> {
    let file = open_regular(folder, path, OpenOptions::new().read(true))?;
    let size = file.metadata()?.len();
    if size > MAX_FILE_BYTES as u64 {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes)?;
    Ok(bytes)
}
