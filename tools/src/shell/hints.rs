//! What a sandboxed command's result adds about why it went wrong. The sandbox is named only if something points to it.

use std::path::Path;

use super::sandbox;

/// Programs print these when the sandbox stops them. A pipeline can print one and still succeed.
const SIGNS_OF_A_BLOCK: [&str; 3] = ["ermission denied", "not permitted", sandbox::NO_NETWORK];
/// These have other causes too, so they count only if the command has failed.
const WEAKER_SIGNS: [&str; 6] =
    ["EACCES", "EPERM", "cross-device link", "Bad file descriptor", "unable to open database", "readonly database"];
const SIGNS_OF_NO_NETWORK: [&str; 2] = ["resolve host", "etwork is unreachable"];
const HIDES_ERRORS: [&str; 4] = ["2>/dev/null", "2> /dev/null", "&>", ">/dev/null 2>&1"];

const HOW_TO_ASK: &str = "[If the sandbox blocked this, write in the current folder, $HOME or $TMPDIR instead (pip: in a \
    venv), or call again with what it needs: network, read or write paths, or unsandboxed. Name that on every call \
    that needs it. The owner is asked, unless it has been granted.]";
const HOW_TO_INSTALL: &str = "[That Python module is not installed. To get it, call with network: python3 -m venv \
    ~/venv && ~/venv/bin/pip install PACKAGE. Then run ~/venv/bin/python, which later calls can use too.]";

/// A sandboxed command that has ended.
pub struct Ended<'a> {
    pub command: &'a str,
    pub output: &'a str,
    /// It failed, and not at one of our limits, which explain themselves.
    pub has_failed: bool,
    pub has_network: bool,
    /// The owner's real home folder, if the caller may know it.
    pub real_home: Option<&'a Path>,
}

impl Ended<'_> {
    pub fn hint(&self) -> Option<String> {
        let says = |signs: &[&str]| signs.iter().any(|sign| self.output.contains(sign));
        let names = |words: &[&str]| words.iter().any(|word| self.command.contains(word));
        let is_suspect = says(&WEAKER_SIGNS)
            || (!self.has_network && says(&SIGNS_OF_NO_NETWORK))
            || (self.output.is_empty() && names(&HIDES_ERRORS));
        if says(&SIGNS_OF_A_BLOCK) || (self.has_failed && is_suspect) {
            Some(HOW_TO_ASK.into())
        } else if !self.has_failed {
            None
        } else if says(&["No module named"]) {
            Some(HOW_TO_INSTALL.into())
        } else {
            let home = self.real_home.filter(|_| says(&["No such file"]) && names(&["~/", "$HOME", "${HOME}"]))?;
            Some(format!(
                "[Here ~ is a private folder. The owner's own files are in {}: write that path out in the command, and \
                 name it in read or write.]",
                home.display()
            ))
        }
    }
}
