//! What a check found, and how that is shown.

use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::mask::Mask;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    /// It works, but not all of it, or not for long.
    Warning,
    Failure,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: String,
    pub level: Level,
    detail: String,
    /// All but what is ok has one.
    fix: Option<String>,
}

impl Finding {
    pub fn ok(detail: impl Into<String>) -> Self {
        Self { check: String::new(), level: Level::Ok, detail: detail.into(), fix: None }
    }

    pub fn warning(detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::fault(false, detail, fix)
    }

    pub fn failure(detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::fault(true, detail, fix)
    }

    pub fn fault(is_fatal: bool, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            level: if is_fatal { Level::Failure } else { Level::Warning },
            fix: Some(fix.into()),
            ..Self::ok(detail)
        }
    }

    /// From one of our errors, whose first line ends in "; what to do" where that is known.
    pub fn explained(level: Level, error: &str, usual_fix: &str) -> Self {
        let (first, rest) = error.split_at(error.find('\n').unwrap_or(error.len()));
        let (what, fix) = first.split_once("; ").unwrap_or((first, usual_fix));
        Self { level, ..Self::failure(format!("{what}{rest}"), fix) }
    }

    /// `faults`, or else that all is well.
    pub fn or_ok(faults: impl IntoIterator<Item = Self>, detail: impl Into<String>) -> Vec<Self> {
        let faults = Vec::from_iter(faults);
        if faults.is_empty() { vec![Self::ok(detail)] } else { faults }
    }

    pub fn masked(self, mask: &Mask) -> Self {
        Self { detail: mask.apply(self.detail), fix: self.fix.map(|fix| mask.apply(fix)), ..self }
    }
}

pub fn report(findings: &[Finding]) -> String {
    let width = findings.iter().map(|finding| finding.check.width()).max().unwrap_or(0);
    let mut text = String::new();
    for Finding { check, level, detail, fix } in findings {
        let mark = match level {
            Level::Ok => "ok  ",
            Level::Warning => "WARN",
            Level::Failure => "FAIL",
        };
        let detail = detail.replace('\n', "\n      ");
        text += &format!("{mark}  {check}{}  {detail}\n", " ".repeat(width - check.width()));
        text.extend(fix.iter().map(|fix| format!("      Fix: {fix}\n")));
    }
    let count = |level, noun| match findings.iter().filter(|finding| finding.level == level).count() {
        0 => None,
        1 => Some(format!("1 {noun}")),
        count => Some(format!("{count} {noun}s")),
    };
    let counts = Vec::from_iter(count(Level::Failure, "failure").into_iter().chain(count(Level::Warning, "warning")));
    format!("{text}\n{}.", if counts.is_empty() { "All is well".into() } else { counts.join(" and ") })
}
