//! What every sandboxed command may read: the system's programs, the toolchains on `PATH`, and what those need to run.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::environment::Environment;

const SYSTEM: &str = if cfg!(target_os = "macos") {
    "/usr /bin /sbin /System/Library /System/Cryptexes /System/Volumes/Preboot/Cryptexes /Library/Apple \
     /Library/Developer /Library/Frameworks /Applications/Xcode.app /var/db/timezone /var/db/dyld /var/select /nix/store"
} else {
    "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /gnu/store /var/cache/fontconfig /var/cache/man /var/lib/dpkg /proc \
     /sys/devices/system/cpu /sys/fs/cgroup /sys/kernel/mm/transparent_hugepage"
};

/// `/etc` also holds keys, which a daemon running as root could read. So only these entries are readable.
const IN_ETC: &str = "alternatives ca-certificates crypto-policies debian_version fonts gai.conf gitattributes gitconfig \
    gnutls group host.conf hostname hosts ld.so.cache ld.so.conf ld.so.conf.d ld.so.preload locale.alias localtime magic \
    manpath.config mime.types nsswitch.conf os-release papersize passwd pki/ca-trust pki/tls/certs pki/tls/openssl.cnf \
    protocols resolv.conf services ssl/cert.pem ssl/certs ssl/openssl.cnf terminfo timezone wgetrc";

/// These prefixes match interpreters' folders in `/etc`, whose names end in a version.
const VERSIONED_IN_ETC: [&str; 7] = ["ImageMagick", "java", "ld-musl", "perl", "php", "python", "texmf"];

/// A toolchain keeps these beside its `bin`. The rest of its folder stays closed: `~/.cargo` also holds a token.
const BESIDE_BIN: &str = "lib lib64 libexec include share conf ssl pyvenv.cfg versions version plugins pyenv.d rbenv.d \
    installs Cellar opt";
/// In `~/.local`, most of `share` stays closed, because every program keeps its data there.
const BESIDE_LOCAL_BIN: &str = "lib pipx share/pipx share/uv/python share/uv/tools";
/// A folder that contains one of these is a Go or conda installation, and all of it is readable.
const TOOLCHAIN_FILES: [&str; 2] = ["go.env", "conda-meta"];

/// Returns the readable real paths. None of them contains the owner's home folder or overlaps a folder in `private`.
pub fn programs(environment: &Environment, network: bool, private: &[PathBuf]) -> Vec<PathBuf> {
    let home = environment.path("HOME").and_then(|home| home.canonicalize().ok());
    let mut wanted: Vec<_> = each_in("/".as_ref(), SYSTEM).chain(each_in("/etc".as_ref(), IN_ETC)).collect();
    wanted.extend(children("/etc".as_ref()).filter(|path| {
        path.file_name().is_some_and(|name| VERSIONED_IN_ETC.iter().any(|it| name.to_string_lossy().starts_with(it)))
    }));
    wanted.extend(["RUSTUP_HOME", "JAVA_HOME"].iter().filter_map(|name| environment.path(name)).map(Path::to_owned));
    for entry in environment.path("PATH").into_iter().flat_map(env::split_paths) {
        wanted.extend(toolchain(&entry, home.as_deref()));
    }
    if network {
        wanted.extend(environment.certificates().chain([Path::new("/etc/pip.conf")]).map(Path::to_owned));
    }

    let mut real: Vec<_> =
        wanted.iter().filter(|it| it.is_absolute()).filter_map(|it| it.canonicalize().ok()).collect();
    real.sort();
    let hidden: Vec<_> = private.iter().chain(&home).collect();
    real.retain(|path| !private.iter().any(|private| path.starts_with(private)));
    let mut readable: Vec<_> = real.into_iter().flat_map(|path| without(path, &hidden)).collect();
    readable.dedup_by(|path, previous| path.starts_with(previous));
    readable
}

/// Returns the folders that the programs in one entry of `PATH` need.
fn toolchain(entry: &Path, home: Option<&Path>) -> Vec<PathBuf> {
    let holds_home = |folder: &Path| folder.parent().is_none() || home.is_some_and(|home| home.starts_with(folder));
    let Some(bin) = entry.canonicalize().ok().filter(|bin| entry.is_absolute() && !holds_home(bin)) else {
        return Vec::new();
    };
    let is_bin = ["bin", "sbin", "shims"].iter().any(|name| bin.ends_with(name));
    match bin.parent().filter(|prefix| is_bin && !holds_home(prefix) && !prefix.starts_with("/usr")) {
        Some(prefix) if TOOLCHAIN_FILES.iter().any(|mark| prefix.join(mark).exists()) => vec![prefix.to_owned()],
        Some(prefix) => {
            let parts = if prefix.ends_with(".local") { BESIDE_LOCAL_BIN } else { BESIDE_BIN };
            each_in(prefix, parts).chain([prefix.join("bin"), bin.clone()]).collect()
        }
        None => vec![bin],
    }
}

/// Landlock can only allow. So a folder that holds something hidden is replaced by everything else in it.
fn without(path: PathBuf, hidden: &[&PathBuf]) -> Vec<PathBuf> {
    if hidden.contains(&&path) {
        Vec::new()
    } else if hidden.iter().any(|hidden| hidden.starts_with(&path)) {
        children(&path).filter(|child| !child.is_symlink()).flat_map(|child| without(child, hidden)).collect()
    } else {
        vec![path]
    }
}

fn each_in(folder: &Path, names: &str) -> impl Iterator<Item = PathBuf> {
    names.split_whitespace().map(|name| folder.join(name))
}

/// Lists a folder's entries. A folder that cannot be listed yields none, so nothing in it is allowed.
pub fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
