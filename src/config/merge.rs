//! Carries a draft's changes over to a config that someone else has saved since the draft was opened.

use anyhow::{Result, bail};
use serde::Deserialize;
use serde::de::IntoDeserializer;
use toml_edit::{Item, Key, Table, TableLike};

/// Changes in `saved` what `draft` has changed in `opened`. It is an error if both have changed one key differently.
/// `path` is the dotted key of these tables with a dot at its end, or empty for the whole file.
pub fn merge(opened: &dyn TableLike, draft: &dyn TableLike, saved: &mut dyn TableLike, path: &str) -> Result<()> {
    let removed = opened.iter().filter(|(name, _)| !draft.contains_key(name));
    for (name, _) in draft.iter().chain(removed) {
        let (before, ours, key) = (opened.get(name), draft.get(name), format!("{path}{}", Key::new(name)));
        if meaning(ours)? == meaning(before)? || meaning(ours)? == meaning(saved.get(name))? {
            continue;
        }
        let tables = ours.and_then(Item::as_table_like).zip(saved.get_mut(name).and_then(Item::as_table_like_mut));
        if let Some((ours, theirs)) = tables {
            let empty = Table::new();
            merge(before.and_then(Item::as_table_like).unwrap_or(&empty), ours, theirs, &format!("{key}."))?;
        } else if meaning(saved.get(name))? != meaning(before)? {
            bail!("`{key}` was changed by someone else meanwhile; look at it, and run this again");
        } else if let Some(ours) = ours {
            saved.insert(name, ours.clone());
        } else {
            saved.remove(name);
        }
    }
    Ok(())
}

/// The value, without its spacing and comments.
fn meaning(item: Option<&Item>) -> Result<Option<serde_json::Value>> {
    let value = item.and_then(|item| item.clone().into_value().ok());
    Ok(value.map(|value| Deserialize::deserialize(value.into_deserializer())).transpose()?)
}

#[cfg(test)]
mod tests {
    use toml_edit::DocumentMut;

    use super::*;

    fn merged(opened: &str, draft: &str, saved: &str) -> Result<String> {
        let [opened, draft, mut saved] = [opened, draft, saved].map(|text| text.parse::<DocumentMut>().unwrap());
        merge(opened.as_table(), draft.as_table(), saved.as_table_mut(), "").map(|()| saved.to_string())
    }

    #[test]
    fn additions_changes_and_removals_of_both_sides_hold() {
        let (opened, draft) = ("[a]\nb = 1\nc = 1\nd = 1\ne = 1\n", "[a]\nb = 2\nd = 1\ne = 1\n[f]\ng = 1\n");
        let saved = "[a]\nb = 1\nc = 1\nd = 3 # mine\n[f]\nh = 1\n";
        assert_eq!(merged(opened, draft, saved).unwrap(), "[a]\nb = 2\nd = 3 # mine\n[f]\nh = 1\ng = 1\n");
    }

    #[test]
    fn two_changes_of_one_key_must_agree() {
        assert!(merged("a.b = 1", "a.b = 2", "a = { b = 2 }").is_ok());
        assert!(merged("a.b = 1", "a.b = 2", "a.b = 3").unwrap_err().to_string().contains("`a.b`"));
        assert!(merged("a.b = 1", "a.b = 2", "").is_err());
    }
}
