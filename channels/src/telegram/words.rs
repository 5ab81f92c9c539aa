//! Prepares a message's text for the model, and works out whom it addresses.

use serde::Deserialize;

use super::Me;

/// A marked stretch of a message, measured in UTF-16 units.
#[derive(Deserialize)]
pub(super) struct Entity {
    #[serde(rename = "type")]
    kind: String,
    offset: usize,
    length: usize,
    url: Option<String>,
}

impl Entity {
    fn end(&self) -> usize {
        self.offset.saturating_add(self.length)
    }

    fn is_code_at(&self, unit: usize) -> bool {
        matches!(self.kind.as_str(), "code" | "pre") && (self.offset..self.end()).contains(&unit)
    }
}

pub(super) enum Addressee {
    Us,
    AnotherBot,
    Anyone,
}

/// Removes the bot's mention, and spells out the URLs behind links.
pub(super) fn read(text: &str, entities: &[Entity], me: &Me) -> (String, Addressee) {
    let mut links: Vec<_> = entities.iter().filter_map(|link| Some((link.end(), link.url.as_deref()?))).collect();
    links.sort_unstable();
    let mut links = links.into_iter().peekable();
    let mut words = String::with_capacity(text.len());
    let (mut rest, mut unit, mut mentioned) = (text, 0, false);
    while let Some(c) = rest.chars().next() {
        let starts_word = !text[..text.len() - rest.len()].ends_with(|c| is_name(c) || c == '/');
        let mention = after_handle(rest, me).filter(|_| starts_word && !entities.iter().any(|e| e.is_code_at(unit)));
        let after = match mention {
            Some(after) if words.is_empty() => after.trim_start_matches([',', ':', ' ']),
            Some(after) if words.ends_with(' ') => after.trim_start_matches(' '),
            Some(after) => after,
            None => {
                words.push(c);
                &rest[c.len_utf8()..]
            }
        };
        mentioned |= mention.is_some();
        unit += rest[..rest.len() - after.len()].encode_utf16().count();
        rest = after;
        while let Some((_, url)) = links.next_if(|(end, _)| *end <= unit) {
            words.push_str(&format!(" ({url})"));
        }
    }
    match words.trim() {
        // A message that is only a mention keeps it, because the model needs something to answer.
        "" if mentioned => (text.to_owned(), Addressee::Us),
        words => command(words, me)
            .unwrap_or_else(|| (words.to_owned(), if mentioned { Addressee::Us } else { Addressee::Anyone })),
    }
}

/// Parses `/name` or `/name@bot`. A path such as `/etc/hosts` is not a command.
fn command(words: &str, me: &Me) -> Option<(String, Addressee)> {
    let rest = words.strip_prefix('/').filter(|name| name.starts_with(is_name))?.trim_start_matches(is_name);
    let name = &words[..words.len() - rest.len()];
    match after_handle(rest, me) {
        Some(arguments) => Some((format!("{name}{arguments}"), Addressee::Us)),
        None if rest.starts_with('@') => Some((words.to_owned(), Addressee::AnotherBot)),
        None => rest.chars().next().is_none_or(char::is_whitespace).then(|| (words.to_owned(), Addressee::Us)),
    }
}

/// What follows our handle, if `text` begins with it.
fn after_handle<'a>(text: &'a str, me: &Me) -> Option<&'a str> {
    let (head, rest) = text.split_at_checked(me.handle.len())?;
    (head.eq_ignore_ascii_case(&me.handle) && !rest.starts_with(is_name)).then_some(rest)
}

fn is_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
