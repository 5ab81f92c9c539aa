//! Makes config text fit to show.

use toml_edit::visit_mut::{VisitMut, visit_table_like_kv_mut, visit_table_mut, visit_value_mut};
use toml_edit::{Array, DocumentMut, Formatted, Item, KeyMut, Table, Value};

pub const HIDDEN: &str = "<hidden>";

/// Without secrets, and without comments, where people keep their old keys. `${VAR}` references stay.
pub fn hide(root: Table) -> DocumentMut {
    let mut document = DocumentMut::from(root);
    Hider { under_secret_key: false }.visit_document_mut(&mut document);
    document
}

/// A mistyped name counts too. Our own keys are in lower case, so a capital marks a header or a variable.
pub fn names_secret(key: &str) -> bool {
    const WORDS: [&str; 8] = ["token", "key", "apikey", "secret", "password", "authorization", "cookie", "headers"];
    let is_secret = |word: &str| WORDS.iter().any(|secret| strsim::osa_distance(word, secret) <= 1);
    let counts_tokens = key.ends_with("_tokens");
    key == "env" || key.contains(char::is_uppercase) || (!counts_tokens && key.split(['_', '-']).any(is_secret))
}

/// Takes out of a message every value that it quotes, in whole or in part.
pub fn without_traces<'a>(message: String, values: impl IntoIterator<Item = &'a str>) -> String {
    /// Shorter parts are prefixes such as "xoxb", which advice needs to name.
    const SHORTEST_PART: usize = 5;
    let parts = |value: &'a str| value.split(|c: char| !c.is_alphanumeric()).filter(|it| it.len() >= SHORTEST_PART);
    let traces = values.into_iter().flat_map(|value| [value.trim()].into_iter().chain(parts(value)));
    traces.filter(|trace| !trace.is_empty()).fold(message, |message, trace| message.replace(trace, "…"))
}

/// Hides what follows a flag such as `--api-key`, and the value in `API_KEY=value`.
fn hide_in_arguments(arguments: &mut Array) {
    let mut follows_secret_flag = false;
    for argument in arguments.iter_mut() {
        let text = argument.as_str().unwrap_or_default().to_owned();
        let (name, value) = text.split_once(['=', ':']).map_or((&*text, None), |(name, value)| (name, Some(value)));
        let is_secret_name = names_secret(&name.to_lowercase());
        if follows_secret_flag && !is_reference(&text) {
            *argument = HIDDEN.into();
        } else if is_secret_name && value.is_some_and(|value| !is_reference(value)) {
            *argument = format!("{}{HIDDEN}", &text[..=name.len()]).into();
        }
        follows_secret_flag = is_secret_name && value.is_none() && name.starts_with('-');
    }
}

/// Some servers have their key in the path of their address, where only its length gives it away.
fn hide_in_path(address: &str) -> String {
    const SHORTEST_KEY: usize = 24;
    let is_key = |at: usize, part: &str| at > 2 && part.len() >= SHORTEST_KEY && !is_reference(part);
    Vec::from_iter(address.split('/').enumerate().map(|(at, part)| if is_key(at, part) { HIDDEN } else { part }))
        .join("/")
}

fn is_reference(text: &str) -> bool {
    text.strip_prefix("${").and_then(|rest| rest.split_once('}')).is_some_and(|(_, after)| after.is_empty())
}

/// Drops what may be a password from an address: all before an `@`, and the query.
fn hide_in_address(text: &str) -> Option<String> {
    if text.contains("password=") && !text.contains('?') {
        return Some(HIDDEN.into());
    }
    let (scheme, rest) = match text.split_once("://") {
        Some((scheme, rest)) => (format!("{scheme}://"), rest),
        None => (String::new(), text.split_once('@').filter(|(user, _)| user.contains(':')).and(Some(text))?),
    };
    let (user, rest) = rest.rsplit_once('@').map_or((String::new(), rest), |(_, rest)| (format!("{HIDDEN}@"), rest));
    let (place, query) = rest.split_once('?').map_or((rest, String::new()), |(place, _)| (place, format!("?{HIDDEN}")));
    Some(format!("{scheme}{user}{place}{query}"))
}

struct Hider {
    under_secret_key: bool,
}

impl VisitMut for Hider {
    fn visit_table_mut(&mut self, table: &mut Table) {
        table.decor_mut().clear();
        visit_table_mut(self, table);
    }

    fn visit_table_like_kv_mut(&mut self, mut key: KeyMut<'_>, item: &mut Item) {
        key.fmt();
        // The names of accounts and providers are the user's own, and say nothing about what is in them.
        let is_table = item.is_table_like() && !matches!(key.get(), "env" | "headers" | "secrets");
        let under_secret_key = self.under_secret_key || (!is_table && names_secret(key.get()));
        match (key.get(), item.as_value_mut()) {
            ("args", Some(Value::Array(arguments))) => hide_in_arguments(arguments),
            ("url", Some(Value::String(url))) if url.value().starts_with("http") => {
                *url = Formatted::new(hide_in_path(url.value()));
            }
            _ => {}
        }
        visit_table_like_kv_mut(&mut Self { under_secret_key }, key, item);
    }

    fn visit_value_mut(&mut self, value: &mut Value) {
        match value {
            Value::Array(array) => array.fmt(),
            Value::InlineTable(table) => {
                table.fmt();
                table.set_trailing("");
            }
            Value::String(text) if is_reference(text.value()) => {}
            _ if self.under_secret_key => *value = HIDDEN.into(),
            Value::String(text) => *value = hide_in_address(text.value()).as_ref().unwrap_or(text.value()).into(),
            _ => {}
        }
        value.decor_mut().clear();
        visit_value_mut(self, value);
    }
}
