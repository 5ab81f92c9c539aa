//! Which calls run: a pure function of the call, its sender, the grants and the context.
//!
//! Each rule that matches gives a level, and the strictest wins. Confining a command is the sandbox's job, not this one's.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use reqwest::Url;
use serde::{Deserialize, Serialize};

use crate::{Capability, Intent, Role};

/// The `[policy]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyConfig {
    pub autonomy: Autonomy,
    /// Levels by tool name. A name that ends in `*` stands for all that start like it.
    pub owner: BTreeMap<String, Level>,
    pub member: BTreeMap<String, Level>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Autonomy {
    /// Nothing is changed.
    ReadOnly,
    /// What leaves the scope asks.
    #[default]
    Supervised,
    /// The owner's calls do not ask, and the owner's commands run outside the sandbox.
    Full,
}

/// From the most lenient to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Free,
    Notify,
    Approve,
    Forbidden,
}

/// What is known about a call besides what it would do.
#[derive(Clone, Copy, Debug)]
pub struct Situation<'a> {
    pub role: Role,
    /// The context holds outside content.
    pub outside: bool,
    /// A person or an earlier result supplied [`Intent::url`].
    pub url_supplied: bool,
    /// The same call earlier ended with nobody knowing whether it had acted.
    pub repeats_unknown: bool,
    /// The grants that hold for this conversation, for the intent's skill, or always.
    pub grants: &'a [Capability],
}

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub level: Level,
    /// The name of the rule that decided.
    pub rule: String,
    /// Why, for people.
    pub reason: String,
    /// What a lasting approval would grant, so that the call does not ask again. Empty if only "once" makes sense.
    pub grantable: Vec<Capability>,
    /// The least role that may approve.
    pub approver: Role,
}

impl Decision {
    fn new(level: Level, rule: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { level, rule: rule.into(), reason: reason.into(), grantable: Vec::new(), approver: Role::Owner }
    }

    /// The stricter of two. Two questions become one, so that a person is asked once and sees all that they allow.
    fn and(mut self, other: Self) -> Self {
        if (self.level, other.level) != (Level::Approve, Level::Approve) {
            return if other.level >= self.level { other } else { self };
        }
        self.reason = format!("{} {}", self.reason, other.reason);
        self.approver = self.approver.max(other.approver);
        if self.grantable.is_empty() || other.grantable.is_empty() {
            self.grantable.clear();
        } else {
            self.grantable.extend(other.grantable);
        }
        self
    }
}

impl PolicyConfig {
    pub fn decide(&self, intent: &Intent, situation: &Situation) -> Decision {
        if self.autonomy == Autonomy::ReadOnly && !intent.read_only {
            return Decision::new(Level::Forbidden, "read-only", "policy.autonomy is \"read-only\".");
        }
        let configured =
            intent.stands_for.iter().chain([&intent.tool]).find_map(|it| self.configured(situation.role, it));
        let level = configured.as_ref().map(|decision| decision.level);
        let start = configured.unwrap_or_else(|| Decision::new(Level::Free, "own-scope", "It stays in its scope."));
        let mut decision =
            needs(intent, situation).iter().map(|need| decide_need(need, level, situation)).fold(start, Decision::and);

        if self.trusts_fully(situation.role) && decision.level == Level::Approve {
            let tells = intent.needs.contains(&Capability::Persona);
            let level = if tells { Level::Notify } else { Level::Free };
            decision = Decision::new(level, "full-autonomy", "policy.autonomy is \"full\".");
        }
        // Last, because no setting and no grant may let an outside action repeat by itself.
        if situation.repeats_unknown && !intent.repeatable {
            let reason = "The same call was cut off earlier, and may have taken effect.";
            let repeat = Decision::new(Level::Approve, "unknown-outcome", reason);
            decision = Decision { approver: situation.role, ..repeat }.and(decision);
        }
        decision
    }

    /// Each table's keys, to be checked: a mistyped one would leave its tool unguarded.
    pub fn named_tools(&self) -> impl Iterator<Item = (&str, &str)> {
        let tables = [("owner", &self.owner), ("member", &self.member)];
        tables.into_iter().flat_map(|(table, levels)| levels.keys().map(move |key| (table, &**key)))
    }

    pub(crate) fn trusts_fully(&self, role: Role) -> bool {
        self.autonomy == Autonomy::Full && role == Role::Owner
    }

    /// Whether the config gives members a tool that is otherwise the owner's.
    pub(crate) fn opens_to_members(&self, tool: &str) -> bool {
        self.member.get(tool).is_some_and(|level| *level != Level::Forbidden)
    }

    /// Whether the config gives members a tool of a server. Only a key that names the server does, not `"*"`.
    pub(crate) fn opens_server_tool(&self, prefix: &str, tool: &str) -> bool {
        let level = self.configured(Role::Member, tool).map(|decision| decision.level);
        self.member.keys().any(|key| key.starts_with(prefix) && fits(key, tool)) && level != Some(Level::Forbidden)
    }

    /// Whether it gives them any.
    pub(crate) fn opens_server(&self, prefix: &str) -> bool {
        self.member.iter().any(|(key, level)| key.starts_with(prefix) && *level != Level::Forbidden)
    }

    /// What the config says of a tool: by its own name, or else by the longest pattern that fits.
    fn configured(&self, role: Role, tool: &str) -> Option<Decision> {
        let (table, levels) = match role {
            Role::Owner => ("owner", &self.owner),
            Role::Member => ("member", &self.member),
        };
        let patterns = levels.iter().filter(|(key, _)| fits(key, tool));
        let (key, level) = levels.get_key_value(tool).or_else(|| patterns.max_by_key(|(key, _)| key.len()))?;
        let rule = format!("policy.{table}.{key}");
        Some(Decision::new(*level, &rule, format!("The config says so, in {rule}.")))
    }
}

/// Whether `key`, which may end in `*`, names `tool`.
pub fn fits(key: &str, tool: &str) -> bool {
    key.strip_suffix('*').map_or(key == tool, |start| tool.starts_with(start))
}

/// Whether some tool fits both, if each may end in `*`.
pub fn overlap(a: &str, b: &str) -> bool {
    fits(a, b) || fits(b, a)
}

/// What the call needs, with the host of an address that the model made up: such an address can carry data out.
fn needs(intent: &Intent, situation: &Situation) -> Vec<Capability> {
    let mut needs = intent.needs.clone();
    if let Some(url) = &intent.url {
        needs.retain(|need| !matches!(need, Capability::Host(_)));
        if !situation.url_supplied {
            let host = Url::parse(url).ok().and_then(|url| url.host_str().map(str::to_owned));
            needs.push(Capability::Host(host.unwrap_or_else(|| url.clone())));
        }
    }
    needs
}

/// The rule for one capability. `configured` is the level that the config gives the tool.
fn decide_need(need: &Capability, configured: Option<Level>, situation: &Situation) -> Decision {
    use Capability::*;
    let (members_may, always_asks_as, usual) = match need {
        Host(_) | Job => (true, None, Level::Free),
        Server(_) | RapServer(_) => (configured.is_some(), None, Level::Free),
        Chat(_) | Share(_) => (false, None, Level::Free),
        Persona => (false, None, Level::Notify),
        Network | Read(_) | Write(_) | Secret(_) | Unsandboxed => (false, Some("leaves-sandbox"), Level::Free),
        Tokens(_) => (false, Some("spends-unattended"), Level::Free),
    };
    let ask = |rule, reason| Decision {
        grantable: vec![need.clone()],
        approver: situation.role,
        ..Decision::new(Level::Approve, rule, reason)
    };
    if situation.role == Role::Member && !members_may {
        Decision::new(Level::Forbidden, "owner-only", format!("Only the owner may {need}."))
    } else if let Share(_) = need {
        // It is decided for each task, so no grant answers it and none is offered.
        Decision::new(
            Level::Approve,
            "shares-private",
            format!("It wants to {need}. People there may learn any of that."),
        )
    } else if situation.grants.iter().any(|grant| grant.covers(need)) {
        Decision::new(usual, "grant", format!("A grant allows it to {need}."))
    } else if let Some(rule) = always_asks_as {
        ask(rule, format!("It wants to {need}."))
    } else if situation.outside && configured != Some(Level::Free) {
        ask("outside-content", format!("It wants to {need}, and outside content in this chat may have suggested that."))
    } else {
        Decision::new(usual, "own-right", format!("The sender may {need}."))
    }
}
