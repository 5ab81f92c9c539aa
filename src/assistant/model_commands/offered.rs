//! The models that the providers say they have, and what a name that someone typed is among them.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use crate::assistant::Engine;
use crate::config::nearest;

/// Someone is waiting, and a provider that is down must not keep them long.
const LIST_WITHIN: Duration = Duration::from_secs(5);
const MAX_LISTED: usize = 20;

/// Each provider's name, with its models as `provider/model` or with why they are not known.
pub struct Offered(Vec<(String, Result<Vec<String>, String>)>);

#[derive(Debug, PartialEq)]
pub enum Lookup<'a> {
    Found(&'a str),
    /// Its provider gave no list, for this reason.
    Unchecked(&'a str),
    Missing {
        nearest: Option<&'a str>,
    },
}

impl Offered {
    pub async fn ask(engine: &Engine) -> Self {
        let ask = async |provider: &String| {
            let models = match timeout(LIST_WITHIN, engine.router.list_models(provider)).await {
                Ok(Ok(models)) if models.is_empty() => Err("It lists no models.".into()),
                Ok(Ok(models)) => Ok(models),
                Ok(Err(failure)) => Err(engine.mask(failure.to_string())),
                Err(_) => Err("It did not answer in time.".into()),
            };
            let named = models.map(|models| {
                let mut names = Vec::from_iter(models.iter().map(|model| format!("{provider}/{}", model.id)));
                names.retain(|name| is_model_name(name));
                names.sort();
                names
            });
            (provider.clone(), named)
        };
        Self(join_all(engine.config.providers.keys().map(ask)).await)
    }

    /// A line for each provider, with the models that have `words` in their names.
    pub fn listing(&self, words: &str) -> String {
        let words = words.to_lowercase();
        let line = |(provider, models): &(String, Result<Vec<String>, String>)| {
            let fits = |model: &&String| words.split_whitespace().all(|word| model.to_lowercase().contains(word));
            let models = match models {
                Ok(models) => Vec::from_iter(models.iter().filter(fits)),
                Err(why) => return format!("- {provider}: unknown. {why}"),
            };
            let shown = Vec::from_iter(models.iter().take(MAX_LISTED).map(|model| format!("`{model}`"))).join(", ");
            match models.len() {
                0 => format!("- {provider}: none by that name"),
                1..=MAX_LISTED => format!("- {provider}: {shown}"),
                all => format!("- {provider}: {shown}, and {} more; `/model list WORD` narrows them", all - MAX_LISTED),
            }
        };
        Vec::from_iter(self.0.iter().map(line)).join("\n")
    }

    /// `chosen` is `typed` with its provider, or with the chat's. A name without one may be any provider's.
    pub fn look_up<'a>(&'a self, typed: &str, chosen: &'a str) -> Lookup<'a> {
        let all = Vec::from_iter(self.0.iter().flat_map(|(_, models)| models.iter().flatten()).map(String::as_str));
        if let Some(listed) = all.iter().find(|listed| listed.eq_ignore_ascii_case(chosen)) {
            return Lookup::Found(listed);
        } else if all.iter().any(|listed| is_alias(chosen, listed)) {
            return Lookup::Found(chosen);
        }
        let provider = chosen.split_once('/').unwrap_or_default().0;
        if let Some((_, Err(why))) = self.0.iter().find(|(name, _)| name == provider) {
            return Lookup::Unchecked(why);
        }
        let is_typed = |listed: &&&str| !typed.contains('/') && without_provider(listed).eq_ignore_ascii_case(typed);
        if let Some(listed) = all.iter().find(is_typed) {
            return Lookup::Found(listed);
        }
        let own = Vec::from_iter(all.iter().copied().filter(|it| it.split('/').next() == Some(provider)));
        Lookup::Missing { nearest: nearest_model(chosen, &own).or_else(|| nearest_model(chosen, &all)) }
    }
}

pub fn is_model_name(name: &str) -> bool {
    const MAX_BYTES: usize = 200;
    name.len() <= MAX_BYTES && name.chars().all(|c| c.is_ascii_graphic() && c != '`')
}

pub fn without_provider(model: &str) -> &str {
    model.split_once('/').map_or(model, |(_, name)| name)
}

/// The providers are left out of the comparison, where they would make any two short names alike.
pub fn nearest_model<'a>(wrong: &str, models: &[&'a str]) -> Option<&'a str> {
    let meant = nearest(without_provider(wrong), &Vec::from_iter(models.iter().map(|it| without_provider(it))))?;
    models.iter().copied().find(|model| without_provider(model) == meant)
}

/// Providers answer to names that they do not list: one without its date or its `:latest`, or with `-latest` for the date.
fn is_alias(name: &str, listed: &str) -> bool {
    const LEAST_DATE_DIGITS: usize = 4;
    let is_date = |rest: &str| rest.len() >= LEAST_DATE_DIGITS && rest.chars().all(|c| c.is_ascii_digit() || c == '-');
    let rest = listed.strip_prefix(name.trim_end_matches("-latest"));
    rest.is_some_and(|rest| rest == ":latest" || rest.strip_prefix('-').is_some_and(is_date))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_as_listed_or_as_an_alias_and_a_slip_gets_the_nearest() {
        let listed = |names: &[&str]| Ok(Vec::from_iter(names.iter().map(|name| name.to_string())));
        let offered = Offered(vec![
            ("a".into(), listed(&["a/sonnet-4-5-20250929", "a/Mini"])),
            ("b".into(), listed(&["b/llama3:latest", "b/qwen"])),
            ("c".into(), Err("Down.".into())),
        ]);
        for (typed, chosen, expected) in [
            ("mini", "a/mini", Lookup::Found("a/Mini")),
            ("sonnet-4-5", "a/sonnet-4-5", Lookup::Found("a/sonnet-4-5")),
            ("b/llama3", "b/llama3", Lookup::Found("b/llama3")),
            ("qwen", "a/qwen", Lookup::Found("b/qwen")),
            ("a/qwen", "a/qwen", Lookup::Missing { nearest: Some("b/qwen") }),
            ("mnii", "a/mnii", Lookup::Missing { nearest: Some("a/Mini") }),
            ("zebra", "a/zebra", Lookup::Missing { nearest: None }),
            ("c/any", "c/any", Lookup::Unchecked("Down.")),
        ] {
            assert_eq!(offered.look_up(typed, chosen), expected);
        }
    }

    #[test]
    fn a_long_list_is_cut_and_can_be_narrowed() {
        let offered = Offered(vec![("a".into(), Ok(Vec::from_iter((100..400).map(|it| format!("a/m{it}")))))]);
        assert!(offered.listing("").contains("`a/m119`, and 280 more"));
        assert_eq!(offered.listing("M399"), "- a: `a/m399`");
    }
}
