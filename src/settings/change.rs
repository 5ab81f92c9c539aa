//! A change to the config: its diff is what the person approves, and it is saved only if that diff still holds.

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use toml_edit::Key;
use tools::Capability;

use super::{Settings, acting, harmless, trials};
use crate::config::{ChangedKey, Config, Draft, Edit};
use crate::store_tool::Prepared;

const MAX_EDITS: usize = 64;
const MAX_VALUE_BYTES: usize = 16 << 10;

const HOW_TO_MEND: &str = "Keys that need each other go in one call: the table as `key`, and a JSON object as `value`, \
    in which null removes a key. For a key or a token that is missing, use the action secret first.";

/// What some edits would make of the file as it is now.
pub struct Proposal {
    pub changed: Vec<ChangedKey>,
    /// Each is `None` if the file does not load in that state.
    pub before: Option<Config>,
    pub after: Option<Config>,
}

/// An object changes the keys that it names, and leaves the table's other keys alone.
pub fn edits(key: &str, value: Value) -> Result<Vec<Edit>, String> {
    let as_table = |text: &str| {
        let toml = || toml_edit::de::from_str::<Value>(&format!("it = {text}")).ok().map(|mut it| it["it"].take());
        serde_json::from_str(text).ok().or_else(toml).filter(Value::is_object)
    };
    let mut edits = Vec::new();
    flatten(key.to_owned(), value.as_str().and_then(as_table).unwrap_or(value), &mut edits);
    if edits.len() > MAX_EDITS || edits.iter().flat_map(|(_, it)| it).any(|typed| typed.len() > MAX_VALUE_BYTES) {
        return Err(format!("A change has at most {MAX_EDITS} keys, with {MAX_VALUE_BYTES} bytes for each value."));
    }
    Ok(edits)
}

fn flatten(key: String, value: Value, edits: &mut Vec<Edit>) {
    match value {
        Value::Object(table) if !table.is_empty() => {
            for (name, value) in table {
                flatten(format!("{key}.{}", Key::new(name)), value, edits);
            }
        }
        Value::Null => edits.push((key, None)),
        Value::String(text) => edits.push((key, Some(text))),
        other => edits.push((key, Some(other.to_string()))),
    }
}

impl Proposal {
    /// Unlike the command line, it leaves no work half done. From a phone, nobody could mend a daemon that will not start.
    fn new(draft: &mut Draft, edits: &[Edit]) -> Result<Self> {
        let before = draft.load().ok();
        let remaining = draft.apply(edits)?;
        if let Some(fault) = remaining.filter(|_| before.is_some()) {
            bail!("nothing was changed: {fault}");
        }
        Ok(Self { changed: draft.changed_keys()?, before, after: draft.load().ok() })
    }

    fn diff(&self) -> String {
        Vec::from_iter(self.changed.iter().map(ChangedKey::to_string)).join("\n")
    }
}

impl Settings {
    /// A fault is reported when the call runs, not when it is planned: an earlier call of the same step may mend it.
    pub(super) fn change(&self, edits: Vec<Edit>) -> Prepared {
        let unchanged = || "Leave the config as it is".to_owned();
        match Draft::open(&self.home).and_then(|mut draft| Proposal::new(&mut draft, &edits)) {
            Err(error) => acting(unchanged(), Vec::new(), async move { bail!("{error:#}\n{HOW_TO_MEND}") }),
            Ok(proposal) if proposal.changed.is_empty() => {
                acting(unchanged(), Vec::new(), async { Ok("The config says that already.".into()) })
            }
            Ok(proposal) => {
                let need =
                    if harmless::is_harmless(&proposal) { Capability::Preferences } else { Capability::Administer };
                acting(
                    format!("Change my config:\n{}", proposal.diff()),
                    vec![need],
                    self.clone().save(proposal, edits),
                )
            }
        }
    }

    async fn save(self, approved: Proposal, edits: Vec<Edit>) -> Result<String> {
        let remarks = trials::try_changes(&approved).await?;
        let (home, diff) = (self.home.clone(), approved.diff());
        let apply = move |draft: &mut Draft| {
            let is_same = Proposal::new(draft, &edits)?.changed == approved.changed;
            ensure!(
                is_same,
                "nothing was changed, because someone has edited those keys meanwhile; look at them again"
            );
            Ok(())
        };
        tokio::task::spawn_blocking(move || Draft::change(&home, apply)).await??;
        Ok([vec![diff, self.take_up().await], remarks].concat().join("\n"))
    }
}
