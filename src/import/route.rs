//! The ways in which OpenClaw writes down people and chats.

/// The account of a channel that names none.
pub const DEFAULT_ACCOUNT: &str = "default";
pub const PLATFORMS: [&str; 4] = ["telegram", "discord", "slack", "feishu"];

/// Where something was said, or is to go.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Route {
    /// Each of these is empty if it is not known.
    pub channel: String,
    pub account: String,
    /// A person's id, or else a chat's.
    pub id: String,
    pub thread: String,
    pub is_person: bool,
}

/// What a session's key tells of it.
#[derive(Debug, PartialEq)]
pub enum Audience {
    One(Route),
    /// By default, everyone's private chats share one session.
    Shared,
    /// Its key is gone, as after `/new`, so it may have been a group's.
    Unknown,
    /// A job's or a sub-agent's.
    Nobody,
}

impl Route {
    /// Such as `telegram:-100123:topic:5`, `channel:C123`, `user:42` or `<@42>`. A prefix outranks `channel`.
    pub fn parse(channel: &str, account: &str, written: &str) -> Self {
        let written = written.trim();
        let mut route = Self { channel: channel.to_lowercase(), account: account.to_lowercase(), ..Self::default() };
        route.is_person = written.starts_with("<@");
        let mut parts = written.trim_matches(['<', '@', '!', '#', '>']).split(':').map(str::trim).peekable();
        while let Some(part) = parts.next() {
            let is_prefix = route.id.is_empty() && parts.peek().is_some();
            match part.to_lowercase().as_str() {
                "topic" | "thread" | "sender" if !route.id.is_empty() => {}
                _ if !route.id.is_empty() && route.thread.is_empty() => route.thread = part.into(),
                _ if !route.id.is_empty() => {}
                "user" | "direct" | "dm" if is_prefix => route.is_person = true,
                "group" | "channel" | "chat" if is_prefix => {}
                "team" if is_prefix => drop(parts.next()),
                "tg" if is_prefix => route.channel = "telegram".into(),
                "lark" if is_prefix => route.channel = "feishu".into(),
                name if is_prefix && name.chars().all(char::is_alphabetic) => route.channel = name.into(),
                _ => route.id = part.into(),
            }
        }
        if route.channel.is_empty() {
            let fits = |platform: &&str| is_person(platform, &route.id) || is_chat(platform, &route.id);
            route.channel = PLATFORMS.into_iter().find(fits).unwrap_or_default().into();
        }
        // Session keys are in small letters.
        if route.channel == "slack" && route.id.contains(|c: char| c.is_ascii_digit()) {
            route.id.make_ascii_uppercase();
        }
        // On Discord nothing in an id tells a person from a chat.
        route.is_person |= route.channel != "discord" && is_person(&route.channel, &route.id);
        route
    }
}

impl Audience {
    pub fn of(key: &str, channel: &str, account: &str) -> Self {
        let parts = Vec::from_iter(key.split(':').skip(if key.starts_with("agent:") { 2 } else { 0 }));
        let kind = parts.iter().position(|part| ["direct", "dm", "group", "channel"].contains(part));
        match (parts.as_slice(), kind) {
            (["cron" | "subagent" | "hook" | "acp", ..] | [.., "heartbeat"], _) => Self::Nobody,
            (_, Some(kind)) => {
                let (before, rest) = parts.split_at(kind);
                let named = |place: usize, usual| before.get(place).copied().unwrap_or(usual);
                let route = Route::parse(named(0, channel), named(1, account), &rest.join(":"));
                // The key may hold a name that links one person's handles, in place of an id.
                let is_linked = route.is_person && !is_person(&route.channel, &route.id);
                if is_linked { Self::Shared } else { Self::One(route) }
            }
            _ => Self::Shared,
        }
    }
}

fn is_number(id: &str, digits: std::ops::RangeInclusive<usize>) -> bool {
    digits.contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_slack_id(id: &str, initials: &[char]) -> bool {
    let id = id.to_ascii_uppercase();
    id.starts_with(initials) && id.bytes().all(|it| it.is_ascii_alphanumeric()) && id.contains(char::is_numeric)
}

/// Whether it has the shape of a person's id there. A name has not, and could pass to someone else.
pub fn is_person(channel: &str, id: &str) -> bool {
    match channel {
        "telegram" => is_number(id, 1..=16),
        "discord" => is_number(id, 17..=20),
        "slack" => is_slack_id(id, &['U', 'W']),
        "feishu" => id.starts_with("ou_"),
        _ => !id.is_empty() && id != "*",
    }
}

pub fn is_chat(channel: &str, id: &str) -> bool {
    match channel {
        "telegram" => id.strip_prefix('-').is_some_and(|id| is_number(id, 1..=16)),
        "discord" => is_number(id, 17..=20),
        "slack" => is_slack_id(id, &['C', 'G']),
        _ => id.starts_with("oc_"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn brief(Route { channel, account, id, thread, is_person }: Route) -> String {
        format!("{channel} {account} {}{id} {thread}", if is_person { "@" } else { "" })
    }

    #[test]
    fn a_target_is_read_in_each_of_its_forms() {
        for (channel, written, expected) in [
            ("telegram", "-100123:topic:5", "telegram  -100123 5"),
            ("telegram", "-100123:5", "telegram  -100123 5"),
            ("", " TG:42 ", "telegram  @42 "),
            ("", "telegram:group:-7", "telegram  -7 "),
            ("discord", "<@!123456789012345678>", "discord  @123456789012345678 "),
            ("", "channel:123456789012345678", "discord  123456789012345678 "),
            ("slack", "team:T1:channel:c12ab", "slack  C12AB "),
            ("telegram", "whatsapp:+1555", "whatsapp  @+1555 "),
        ] {
            assert_eq!(brief(Route::parse(channel, "", written)), expected);
        }
    }

    #[test]
    fn a_session_key_names_its_chat_or_admits_that_it_does_not() {
        let audience = |key| match Audience::of(key, "", "") {
            Audience::One(route) => brief(route),
            other => format!("{other:?}"),
        };
        assert_eq!(audience("agent:main:slack:channel:c12:thread:17.5"), "slack  C12 17.5");
        assert_eq!(audience("agent:main:telegram:work:direct:42"), "telegram work @42 ");
        assert_eq!(audience("agent:main:dm:42"), "telegram  @42 ");
        assert_eq!(audience("agent:main:telegram:direct:ann"), "Shared");
        assert_eq!(audience("agent:main:main:thread:4"), "Shared");
        assert_eq!(audience("agent:main:cron:1:run:2"), "Nobody");
    }
}
