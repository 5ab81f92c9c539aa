//! Providers, their keys, and which models each agent asks.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use providers::Preset;
use serde_json::Value;
use toml_edit::{Array, InlineTable};

use super::agents::Agent;
use super::files::{fields, first, items, word};
use super::install::is_variable;
use super::report::count;
use super::{Import, database as openclaw, dotted, table};

/// By an agent's id in OpenClaw: those of its own models that can be asked, the usual one first.
pub type Models = BTreeMap<String, Vec<String>>;

/// Our name for one of OpenClaw's providers.
fn provider_name(theirs: &str) -> String {
    match theirs.trim().to_lowercase().as_str() {
        "google" => "gemini".into(),
        "zai" | "z.ai" | "z-ai" => "zhipu".into(),
        name => name.into(),
    }
}

impl Import<'_> {
    pub(super) fn carry_models(&mut self, agents: &[Agent]) -> Models {
        let config = &self.from.config;
        let profiles = self.profiles(agents);
        let wanted = Vec::from_iter(agents.iter().map(|agent| self.models_of(agent)));
        let mut providers = BTreeMap::new();
        let in_use = wanted.iter().flatten().filter_map(|model| Some(model.split_once('/')?.0.to_owned()));
        let with_keys = profiles.iter().filter_map(|profile| word(&profile["provider"]));
        providers.extend(in_use.chain(with_keys).map(|name| (provider_name(&name), &Value::Null)));
        providers.extend(fields(&config["models"]["providers"]).map(|(name, table)| (provider_name(name), table)));

        let own_models =
            Vec::from_iter(self.config.text("agent.model").into_iter().chain(self.config.list("agent.fallbacks")));
        let mut usable = BTreeSet::new();
        for (name, theirs) in &providers {
            let key = dotted("providers", name);
            // A preset that is in use with no table has its key from a variable, and a table would outrank that.
            let variables = Preset::named(name).map_or(&[][..], |preset| preset.key_variables);
            let is_in_use = own_models.iter().any(|model| model.starts_with(&format!("{name}/")))
                && variables.iter().any(|variable| std::env::var_os(variable).is_some());
            if !is_in_use {
                self.set(&key, |import| import.provider(name, theirs, &profiles));
            }
            usable.extend((is_in_use || self.config.has(&key)).then_some(name.as_str()));
        }
        let lacks_only_a_key = |model: &String| {
            let name = model.split('/').next().unwrap_or_default();
            Preset::named(name).is_some() && providers.get(name).is_some_and(|table| table["baseUrl"].is_null())
        };
        let mut models = Models::new();
        for (agent, wanted) in agents.iter().zip(wanted) {
            let is_usable = |model: &String| model.split_once('/').is_some_and(|(name, _)| usable.contains(name));
            let (mut kept, mut lost): (Vec<_>, Vec<_>) = wanted.into_iter().partition(is_usable);
            // Some model there must be, and then the config says which variable it needs.
            if agent.is_main() && kept.is_empty() && lost.first().is_some_and(lacks_only_a_key) {
                kept.push(lost.remove(0));
            }
            lost.iter().for_each(|model| self.report.leave(format!("model {model}"), "its provider is not here"));
            models.extend((!kept.is_empty() || !lost.is_empty()).then(|| (agent.id.clone(), kept)));
        }
        let main = agents.first().and_then(|agent| models.get(&agent.id)?.split_first());
        if let Some((model, fallbacks)) = main
            && self.set("agent.model", |_| Ok((model.into(), model.clone())))
            && !fallbacks.is_empty()
        {
            self.set("agent.fallbacks", |_| Ok((Array::from_iter(fallbacks).into(), fallbacks.join(", "))));
        }
        if let Some(zone) = self.from.text(&config["agents"]["defaults"]["userTimezone"]) {
            self.set("agent.timezone", |_| Ok(((&zone).into(), zone)));
        }
        models
    }

    /// Each as `provider/model`. A further agent that names none has none of its own.
    fn models_of(&self, agent: &Agent) -> Vec<String> {
        let (config, own) = (&self.from.config, &agent.table["model"]);
        let defaults = &config["agents"]["defaults"];
        let written = if agent.is_main() { first([own, &defaults["model"]]) } else { own };
        let names = [written, &written["primary"], &written["fallbacks"]].map(|list| self.from.texts(list)).concat();
        let in_full = |name: String| {
            let has_alias = |model: &Value| word(&model["alias"]).is_some_and(|it| it.eq_ignore_ascii_case(&name));
            let aliased = fields(&defaults["models"]).find(|(_, model)| has_alias(model)).map(|(it, _)| it.clone());
            let lists_it = |provider: &Value| items(&provider["models"]).iter().any(|model| model["id"] == name);
            let listed = fields(&config["models"]["providers"]).find(|(_, it)| !name.contains('/') && lists_it(it));
            let name = aliased.or(listed.map(|(provider, _)| format!("{provider}/{name}"))).unwrap_or(name);
            name.split_once('/').map_or(name.clone(), |(provider, it)| format!("{}/{it}", provider_name(provider)))
        };
        names.into_iter().map(in_full).collect()
    }

    /// The sign-ins and keys that OpenClaw keeps outside its config, the main agent's first.
    fn profiles(&mut self, agents: &[Agent]) -> Vec<Value> {
        let (from, report) = (self.from, &mut self.report);
        let mut stores = Vec::new();
        for agent in agents {
            let file = agent.database_file();
            let own = from.database(&file, report).map(|database| database.list(openclaw::AGENT_KEYS)).transpose();
            let mut rows = report.attempt(from.shown(&file), own).flatten().unwrap_or_default();
            rows.extend(agent.is_main().then(|| from.list(openclaw::SHARED_KEYS, report)).into_iter().flatten());
            for [json] in rows {
                stores.extend(report.attempt("auth profiles", serde_json::from_str(&json).context("they are damaged")));
            }
            stores.push(from.json(&file.with_file_name("auth-profiles.json"), report));
        }
        stores.iter().flat_map(|store: &Value| fields(&store["profiles"])).map(|(_, it)| it.clone()).collect()
    }

    fn provider(&mut self, name: &str, theirs: &Value, profiles: &[Value]) -> Result<(toml_edit::Value, String)> {
        let is_its = |profile: &&Value| word(&profile["provider"]).is_some_and(|it| provider_name(&it) == name);
        let (with_keys, sign_ins): (Vec<_>, Vec<_>) =
            profiles.iter().filter(is_its).partition(|profile| profile["type"] == "api_key");
        let (preset, base_url) = (Preset::named(name), self.from.secret(&theirs["baseUrl"])?);
        let usual_variables = preset.map_or(&[][..], |preset| preset.key_variables);

        // OpenClaw also takes a variable's bare name for its value.
        let named = word(&theirs["apiKey"]).filter(|it| is_variable(it)).and_then(|it| self.from.variable(&it));
        let mut keys = Vec::from_iter(if named.is_some() { named } else { self.secret(&theirs["apiKey"])? });
        for profile in with_keys {
            let key = self.secret(first([&profile["keyRef"], &profile["key"]]));
            let key = self.report.attempt(format!("a key for {name}"), key).flatten();
            keys.extend(key.filter(|key| !keys.contains(key)));
        }
        if keys.is_empty() {
            keys.extend(usual_variables.iter().find_map(|variable| self.from.variable(variable)));
        }
        self.secrets.extend(keys.clone());
        if base_url.is_none() && keys.is_empty() && !preset.is_some_and(|preset| preset.local) {
            let advice = usual_variables.first().map(|it| format!("; set {it} to an API key, and import again"));
            let advice = advice.unwrap_or_else(|| "; `steadyclaw init` sets up another".into());
            ensure!(sign_ins.is_empty(), "a subscription's sign-in cannot be carried{advice}");
            ensure!(preset.is_none(), "no key was found{advice}");
        }
        ensure!(base_url.is_some() || preset.is_some(), "its address is not known; add it as in docs/providers.md");

        let (kind, format) = match theirs["api"].as_str() {
            None | Some("ollama") if preset.is_some() => (None, None),
            Some("ollama") => (Some("ollama"), None),
            api => (preset.is_none().then_some("openai-compatible"), Some(format(api)?)),
        };
        let api_key = match keys.as_slice() {
            [] => None,
            [key] => Some(key.into()),
            keys => Some(Array::from_iter(keys).into()),
        };
        let table = table([
            ("kind", kind.map(Into::into)),
            ("base_url", base_url.map(Into::into)),
            ("format", format.filter(|it| preset.is_some() || *it != "chat-completions").map(Into::into)),
            ("api_key", api_key),
            ("headers", self.secret_table(&theirs["headers"])?),
            ("models", sizes(&theirs["models"])),
        ]);
        Ok((table.into(), format!("with {}", count(keys.len(), "key"))))
    }
}

fn format(api: Option<&str>) -> Result<&'static str> {
    Ok(match api {
        None | Some("openai-completions") => "chat-completions",
        Some("openai-responses") => "responses",
        Some("anthropic-messages") => "anthropic",
        Some("google-generative-ai") => "gemini",
        Some(other) => bail!("steadyclaw does not speak the API {other}"),
    })
}

/// The windows and output limits of those models that state them.
fn sizes(models: &Value) -> Option<toml_edit::Value> {
    let sized = items(models).iter().filter_map(|model| {
        let size = |key: &str| model[key].as_i64().filter(|size| *size > 0).map(Into::into);
        let sizes = table([("window", size("contextWindow")), ("max_output_tokens", size("maxTokens"))]);
        word(&model["id"]).filter(|_| !sizes.is_empty()).map(|id| (id, sizes))
    });
    Some(InlineTable::from_iter(sized)).filter(|models| !models.is_empty()).map(Into::into)
}
