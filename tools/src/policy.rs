//! The policy decides whether a call runs. It is a pure function of the call, its sender, the grants and the context.
//!
//! Each rule that matches gives a level, and the strictest wins. Confining a command is left to the sandbox.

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
    /// Levels by tool name. A name that ends in `*` matches every tool with that prefix.
    pub owner: BTreeMap<String, Level>,
    pub member: BTreeMap<String, Level>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Autonomy {
    /// Only read-only calls run.
    ReadOnly,
    /// A call that reaches beyond its scope may need approval.
    #[default]
    Supervised,
    /// The owner's calls need no approval, and the owner's commands run outside the sandbox.
    Full,
}

/// The levels are ordered from the most lenient to the strictest.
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
    /// The model has untrusted text in view.
    pub untrusted: bool,
    /// A person or an earlier result supplied [`Intent::url`].
    pub url_supplied: bool,
    /// An identical earlier call was interrupted, and nobody knows whether it took effect.
    pub repeats_unknown: bool,
    /// The grants that hold for this conversation, for the intent's skill, or always.
    pub grants: &'a [Capability],
}

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub level: Level,
    /// The name of the rule that decided.
    pub rule: String,
    /// The explanation that people are shown.
    pub reason: String,
    /// A lasting approval would grant these capabilities. If there are none, the call can only be approved once.
    pub grantable: Vec<Capability>,
    /// The lowest role that may approve the call.
    pub approver: Role,
}

impl Decision {
    fn new(level: Level, rule: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { level, rule: rule.into(), reason: reason.into(), grantable: Vec::new(), approver: Role::Owner }
    }

    /// Returns the stricter decision. Two approvals are merged, so that a person is asked once and sees all they allow.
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
        let start =
            configured.unwrap_or_else(|| Decision::new(Level::Free, "own-scope", "It only uses this chat's own data."));
        let mut decision =
            needs(intent, situation).iter().map(|need| decide_need(need, level, situation)).fold(start, Decision::and);

        if self.trusts_fully(situation.role) && decision.level == Level::Approve {
            let notifies = [Capability::Persona, Capability::Preferences, Capability::Administer]
                .iter()
                .any(|it| intent.needs.contains(it));
            let level = if notifies { Level::Notify } else { Level::Free };
            decision = Decision::new(level, "full-autonomy", "policy.autonomy is \"full\".");
        }
        // This comes last, because no setting or grant may let a side effect be repeated without approval.
        if situation.repeats_unknown && !intent.repeatable {
            let reason = "The same call was cut off earlier, and may have taken effect.";
            let repeat = Decision::new(Level::Approve, "unknown-outcome", reason);
            decision = Decision { approver: situation.role, ..repeat }.and(decision);
        }
        decision
    }

    /// Lists each table's keys so that they can be validated. A mistyped key would leave its tool unguarded.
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

    /// Whether the config gives members any tool of a server.
    pub(crate) fn opens_server(&self, prefix: &str) -> bool {
        self.member.iter().any(|(key, level)| key.starts_with(prefix) && *level != Level::Forbidden)
    }

    /// Finds a tool's configured level by its exact name, or else by the longest matching pattern.
    fn configured(&self, role: Role, tool: &str) -> Option<Decision> {
        let (table, levels) = match role {
            Role::Owner => ("owner", &self.owner),
            Role::Member => ("member", &self.member),
        };
        let patterns = levels.iter().filter(|(key, _)| fits(key, tool));
        let (key, level) = levels.get_key_value(tool).or_else(|| patterns.max_by_key(|(key, _)| key.len()))?;
        let rule = format!("policy.{table}.{key}");
        Some(Decision::new(*level, &rule, format!("This is set by {rule} in the config.")))
    }
}

/// Whether the pattern `key`, which may end in `*`, matches `tool`.
pub fn fits(key: &str, tool: &str) -> bool {
    key.strip_suffix('*').map_or(key == tool, |start| tool.starts_with(start))
}

/// Whether any tool name matches both patterns.
pub fn overlap(a: &str, b: &str) -> bool {
    fits(a, b) || fits(b, a)
}

/// Lists what the call needs. A URL that the model made up adds its host, because such a URL can leak data.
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

/// Decides about one capability. `configured` is the level that the config gives the tool.
fn decide_need(need: &Capability, configured: Option<Level>, situation: &Situation) -> Decision {
    use Capability::*;
    let (members_may, approval_rule, usual) = match need {
        Host(_) | Job => (true, None, Level::Free),
        Server(_) | RapServer(_) => (configured.is_some(), None, Level::Free),
        Chat(_) | Share(_) => (false, None, Level::Free),
        Persona => (false, None, Level::Notify),
        Network | Read(_) | Write(_) | Secret(_) | Unsandboxed => (false, Some("leaves-sandbox"), Level::Free),
        Preferences | Administer => (false, Some("changes-settings"), Level::Notify),
        Install(_) => (false, Some("installs-skill"), Level::Free),
        Tokens(_) => (false, Some("spends-unattended"), Level::Free),
    };
    let ask = |rule, reason| Decision {
        grantable: vec![need.clone()],
        approver: situation.role,
        ..Decision::new(Level::Approve, rule, reason)
    };
    if situation.role == Role::Member && !members_may {
        Decision::new(Level::Forbidden, "owner-only", format!("Only the owner may {need}."))
    } else if *need == Administer {
        Decision::new(Level::Approve, "widens-rights", format!("It wants to {need}."))
    } else if let Share(_) = need {
        // Each task is approved separately, so grants neither apply nor are offered.
        Decision::new(
            Level::Approve,
            "shares-private",
            format!("It wants to {need}. People there may learn any of that."),
        )
    } else if situation.grants.iter().any(|grant| grant.covers(need)) {
        Decision::new(usual, "grant", format!("A grant allows it to {need}."))
    } else if let Some(rule) = approval_rule {
        ask(rule, format!("It wants to {need}."))
    } else if situation.untrusted && configured != Some(Level::Free) {
        ask("outside-content", format!("It wants to {need}, and outside content in this chat may have suggested that."))
    } else {
        Decision::new(usual, "own-right", format!("The sender may {need}."))
    }
}
