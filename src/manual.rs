//! The manual as a built-in skill. Its pages are those in `docs/`, and stay on disk until one is read.

use std::sync::Arc;

use serde::Deserialize;
use tools::{Action, Caller, Intent, Output, Spec, Tool};

use crate::config::advice;

pub const NAME: &str = "steadyclaw";
/// For `/skills`.
pub const DESCRIPTION: &str = "My own manual: features, commands, set-up and faults";

/// Each page's name and text. `build.rs` writes the list.
const PAGES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/manual.rs"));

const HOW_TO_READ: &str = "This is the manual of steadyclaw, the program that you run in. Read a page with read_skill \
    and the name steadyclaw/PAGE, or one of its sections with steadyclaw/PAGE#SECTION.";
const FOR_THE_OWNER: &str = "[Where this says to edit config.toml or to run a steadyclaw command, use the settings \
    tool, as steadyclaw/settings describes. Have a token or a password sent with its action \"secret\".]";

/// Adds the manual to `read_skill`.
pub fn with_manual(read_skill: Arc<dyn Tool>) -> Arc<dyn Tool> {
    Arc::new(WithManual(read_skill))
}

struct WithManual(Arc<dyn Tool>);

#[derive(Deserialize)]
struct Arguments {
    name: String,
}

impl Tool for WithManual {
    fn spec(&self) -> &Spec {
        self.0.spec()
    }

    fn prepare(&self, arguments: &str, caller: &Caller) -> Result<Action, String> {
        let name = tools::parse_arguments(arguments).map(|Arguments { name }| name.trim().to_lowercase())?;
        let (skill, place) = name.split_once('/').unwrap_or((&name, ""));
        // A skill of the owner's that has this name keeps it, and the pages can still be read.
        if skill != NAME || (name == NAME && caller.workspace.join("skills").join(NAME).is_dir()) {
            return self.0.prepare(arguments, caller);
        }
        let mut text = if place.is_empty() { index() } else { read(place)?.to_owned() };
        if caller.owns_workspace {
            text = format!("{FOR_THE_OWNER}\n{text}");
        }
        let (tool, summary) = (self.spec().name.clone(), format!("Read the skill {name}"));
        let intent = Intent { tool, summary, read_only: true, repeatable: true, ..Intent::default() };
        Ok(Action { intent, run: Box::pin(async { Output::done(text) }) })
    }
}

fn index() -> String {
    let line = |(name, page): &(&str, &str)| {
        let headings = Vec::from_iter(headings(page).filter(|it| it.level <= 2).map(|heading| heading.title));
        let (title, sections) = headings.split_first().unwrap_or((name, &[]));
        format!("\n- {name}: {title}{}{}", if sections.is_empty() { "" } else { ". Sections: " }, sections.join("; "))
    };
    format!("{HOW_TO_READ}{}", PAGES.iter().map(line).collect::<String>())
}

/// `place` is `PAGE` or `PAGE#SECTION`, also as the pages' own links write it.
fn read(place: &str) -> Result<&'static str, String> {
    let (name, section) = place.split_once('#').unwrap_or((place, ""));
    let name = name.trim().trim_end_matches(".md");
    let Some((_, page)) = PAGES.iter().find(|(known, _)| *known == name) else {
        let names = Vec::from_iter(PAGES.iter().map(|(name, _)| *name));
        return Err(format!("The manual has no such page; {}", advice(name, &names)));
    };
    if section.is_empty() {
        return Ok(page);
    }
    let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let mut rest = headings(page).skip_while(|heading| letters(heading.title) != letters(section));
    let Some(first) = rest.next() else {
        let titles = Vec::from_iter(headings(page).skip(1).map(|heading| heading.title));
        return Err(format!("The page {name} has no such section; {}", advice(section, &titles)));
    };
    Ok(&page[first.offset..rest.find(|next| next.level <= first.level).map_or(page.len(), |next| next.offset)])
}

struct Heading<'a> {
    offset: usize,
    level: usize,
    title: &'a str,
}

/// A comment in a block of code is no heading.
fn headings(page: &str) -> impl Iterator<Item = Heading<'_>> {
    let (mut end, mut in_code) = (0, false);
    page.split_inclusive('\n').filter_map(move |line| {
        end += line.len();
        in_code ^= line.trim_start().starts_with("```");
        let (marks, title) = line.split_once(' ').filter(|_| !in_code && line.starts_with('#'))?;
        Some(Heading { offset: end - line.len(), level: marks.len(), title: title.trim() })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_in_code_does_not_end_a_section() {
        let page = "# Page\n## One\n```sh\n# a comment\n```\n### Below\n## Two\n";
        assert_eq!(Vec::from_iter(headings(page).map(|it| it.title)), ["Page", "One", "Below", "Two"]);
    }

    #[test]
    fn every_link_between_pages_can_be_followed() {
        for (name, page) in PAGES {
            let links = page.split("](").skip(1).filter_map(|rest| rest.split(')').next());
            for link in links.filter(|link| !link.contains('/') && (link.contains(".md") || link.starts_with('#'))) {
                let place = if link.starts_with('#') { format!("{name}{link}") } else { link.to_owned() };
                assert!(read(&place).is_ok(), "{name} links to {link}");
            }
        }
    }
}
