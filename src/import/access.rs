//! Who could speak to one of OpenClaw's accounts. Where its rules are finer than ours, fewer people get in, not more.

use serde_json::Value;

use super::files::{fields, first, is_on, word};
use super::install::Install;
use super::route::{Route, is_chat, is_person};

pub const EVERYONE: &str = "*";

#[derive(Default)]
pub struct Access {
    /// Who could write in private. It may hold [`EVERYONE`].
    pub people: Vec<String>,
    /// Whether others could too, who are not carried.
    pub has_others: bool,
    /// Who could speak in some group, by name.
    pub group_senders: Vec<String>,
    /// Those in which anyone could.
    pub open_groups: Vec<String>,
    /// Those too in which only some could.
    pub named_groups: Vec<String>,
    pub require_mention: bool,
    /// What cannot be said in our terms.
    pub lost: Vec<String>,
}

/// One account's settings, with those of its channel under them.
pub struct Rules<'a> {
    pub from: &'a Install,
    pub channel: &'a str,
    pub table: &'a Value,
}

/// A group that the config names, or [`EVERYONE`] for all others.
struct Group<'a> {
    name: String,
    table: &'a Value,
    /// Whose settings hold where it has none: its Discord server's, or those for all groups.
    parent: &'a Value,
}

impl Group<'_> {
    fn get(&self, key: &str) -> &Value {
        first([&self.table[key], &self.parent[key]])
    }
}

impl Rules<'_> {
    pub fn access(&self, paired: &[String]) -> Access {
        let mut access = Access::default();
        self.admit_people(paired, &mut access);
        self.admit_groups(&mut access);
        access.group_senders.retain(|id| id != EVERYONE);
        let only_there = access.group_senders.iter().filter(|id| !access.people.contains(id));
        let only_there = Vec::from_iter(only_there.map(String::as_str)).join(", ");
        if !only_there.is_empty() && !access.people.iter().any(|id| id == EVERYONE) {
            access
                .lost
                .push(format!("{only_there} could speak in groups only; in allow_from they could in private too"));
        }
        access
    }

    /// A list's entries, with those of the access groups that it names.
    pub fn entries(&self, list: &Value) -> Vec<String> {
        let expand = |entry: String| {
            let group = entry.strip_prefix("accessGroup:").map(|name| &self.from.config["accessGroups"][name]);
            let Some(group) = group.filter(|group| group["type"] == "message.senders") else { return vec![entry] };
            let mut members = [EVERYONE, self.channel].map(|key| self.from.texts(&group["members"][key])).concat();
            members.retain(|member| member != EVERYONE);
            members
        };
        self.from.texts(list).into_iter().flat_map(expand).collect()
    }

    /// The id in an entry, if it is that of a person on this channel.
    pub fn person(&self, entry: &str) -> Option<String> {
        let route = Route::parse(self.channel, "", entry);
        let is_id = route.channel == self.channel && is_person(self.channel, &route.id) && !entry.starts_with('@');
        is_id.then_some(route.id)
    }

    fn people(&self, entries: Vec<String>, lost: &mut Vec<String>) -> Vec<String> {
        let mut people = Vec::new();
        for entry in entries {
            match self.person(&entry).or((entry == EVERYONE).then(|| entry.clone())) {
                Some(id) if people.contains(&id) => {}
                Some(id) => people.push(id),
                None => lost.push(format!("{entry} is not a person's id; they can write to the bot and be paired")),
            }
        }
        people
    }

    fn admit_people(&self, paired: &[String], access: &mut Access) {
        let (table, root) = (self.table, &self.from.config["channels"][self.channel]);
        let policy = word(first([&table["dmPolicy"], &table["dm"]["policy"]])).unwrap_or_else(|| "pairing".into());
        let mut entries = self.entries(first([&table["allowFrom"], &table["dm"]["allowFrom"]]));
        match policy.to_lowercase().as_str() {
            _ if table["dm"]["enabled"] == false => entries.clear(),
            "pairing" => entries.extend_from_slice(paired),
            "allowlist" | "open" => {}
            _ => entries.clear(),
        }
        // An account cannot open what its channel restricts.
        let above = self.entries(&root["allowFrom"]);
        let is_open = policy.eq_ignore_ascii_case("open") && (above.is_empty() || above.contains(&EVERYONE.into()));
        if !is_open && entries.contains(&EVERYONE.into()) {
            access.lost.push("\"*\" is carried only where the channel's dmPolicy is open".into());
            entries.retain(|entry| entry != EVERYONE);
        }
        access.people = self.people(entries, &mut access.lost);
        access.has_others = !access.lost.is_empty();
    }

    fn groups(&self) -> Vec<Group<'_>> {
        let table = self.table;
        let maps = match self.channel {
            "discord" => Vec::from_iter(fields(&table["guilds"]).map(|(_, it)| (&it["channels"], Some(it)))),
            "slack" => vec![(&table["channels"], None)],
            _ => vec![(&table["groups"], None)],
        };
        let mut groups = Vec::new();
        for (map, server) in maps.into_iter().filter(|(_, server)| server.is_none_or(is_on)) {
            let parent = server.unwrap_or(&map[EVERYONE]);
            groups.extend(fields(map).map(|(name, table)| Group { name: name.clone(), table, parent }));
            groups.extend(server.filter(|_| map.is_null()).map(|table| Group { name: EVERYONE.into(), table, parent }));
        }
        // On Feishu alone this lists groups, and not people.
        if self.channel == "feishu" {
            let listed = self.from.texts(&table["groupAllowFrom"]).into_iter();
            let listed = listed.filter(|name| table["groups"][name].is_null());
            groups.extend(listed.map(|name| Group { name, table: &Value::Null, parent: &table["groups"][EVERYONE] }));
        }
        groups.retain(|group| group.table.is_null() || is_on(group.table));
        groups
    }

    fn admit_groups(&self, access: &mut Access) {
        let table = self.table;
        let usual_policy = first([&table["groupPolicy"], &self.from.config["channels"]["defaults"]["groupPolicy"]]);
        let (mut mentions, mut is_unbounded) = (Vec::new(), *usual_policy == "open" && self.groups().is_empty());
        for group in self.groups() {
            let policy = first([group.get("groupPolicy"), usual_policy]);
            if !policy.is_null() && *policy != "open" && *policy != "allowlist" {
                continue;
            }
            let senders = match self.channel {
                "telegram" if *policy == "open" => group.get("allowFrom"),
                "telegram" => {
                    first([group.get("allowFrom"), &table["groupAllowFrom"], &table["allowFrom"], &Value::Bool(false)])
                }
                "feishu" => first([group.get("allowFrom"), &table["groupSenderAllowFrom"]]),
                _ => group.get("users"),
            };
            let listed = self.people(self.entries(senders), &mut access.lost);
            let limits =
                |topic: &Value| !is_on(topic) || !first([&topic["allowFrom"], &topic["groupPolicy"]]).is_null();
            let is_open = (senders.is_null() || listed.contains(&EVERYONE.into()))
                && group.get("roles").is_null()
                && !fields(group.get("topics")).any(|(_, topic)| limits(topic));
            access
                .group_senders
                .extend(Vec::from_iter(listed.into_iter().filter(|it| !access.group_senders.contains(it))));
            mentions.push(*first([group.get("requireMention"), &table["requireMention"]]) != false);

            let id = Route::parse(self.channel, "", &group.name).id;
            if is_chat(self.channel, &id) {
                access.open_groups.extend(is_open.then(|| id.clone()));
                access.named_groups.push(id);
            } else if group.name == EVERYONE {
                is_unbounded |= is_open;
            } else {
                access.lost.push(format!("the group {} is not named by its id, which /whoami shows there", group.name));
            }
            if !group.get("roles").is_null() {
                access.lost.push("roles admit nobody here; pair those who have them".into());
            }
        }
        if is_unbounded {
            access
                .lost
                .push("anyone could speak in groups that are not named; list each such group in `groups`".into());
        }
        // Ours is one switch for all of an account's groups.
        access.require_mention = mentions.is_empty() || mentions.contains(&true);
        if access.require_mention && mentions.contains(&false) {
            access.lost.push("only some groups needed a mention; now all do, unless require_mention is false".into());
        }
    }
}
