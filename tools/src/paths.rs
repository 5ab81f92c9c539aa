//! Resolves symbolic links in paths.

use std::fs;
use std::path::{Component, Path, PathBuf};

/// Linux follows no more links than this in one path.
const MAX_LINKS: usize = 40;
const MAX_PATH_BYTES: usize = 4096;

/// Makes `path` absolute and resolves every `..` and symbolic link. Unlike `canonicalize`, it works for a file that
/// does not exist yet. Returns `None` for a loop of links or a path that is too long.
pub(crate) fn real_path(path: &Path) -> Option<PathBuf> {
    let mut real = PathBuf::new();
    let mut links_left = MAX_LINKS;
    if path.as_os_str().len() > MAX_PATH_BYTES {
        return None;
    }
    follow(&mut real, &std::path::absolute(path).ok()?, &mut links_left)?;
    Some(real)
}

fn follow(real: &mut PathBuf, path: &Path, links_left: &mut usize) -> Option<()> {
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = real.pop(),
            _ => {
                real.push(component);
                if let Ok(target) = fs::read_link(&real) {
                    *links_left = links_left.checked_sub(1)?;
                    real.pop();
                    follow(real, &target, links_left)?;
                }
            }
        }
    }
    Some(())
}

#[test]
fn fuzz_a_real_path_is_plain_and_agrees_with_the_system() {
    let home = crate::testing::Home::new();
    home.link("workspace/up", "..");
    home.link("workspace/loop", "loop");
    fuzzer::text(&["workspace/up/./workspace/files/../SOUL.md", "workspace/loop/a", "new/../workspace/up"], |path| {
        let path = home.path(&format!("./{path}"));
        // For a loop of links, `None` is the right answer.
        let Some(real) = real_path(&path) else { return path.starts_with(home.path("workspace/loop")) };
        assert!(real.components().all(|it| it != Component::ParentDir));
        assert!(path.canonicalize().ok().is_none_or(|canonical| real == canonical));
        true
    });
}
