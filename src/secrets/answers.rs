//! Tells a secret from what else a person may write when they are asked for one. In doubt, it is neither saved nor read.

const WAYS_TO_CANCEL: [&str; 9] =
    ["cancel", "stop", "no", "no thanks", "not now", "later", "skip", "never mind", "nevermind"];
const QUOTES: [(char, char); 7] =
    [('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('„', '“'), ('‘', '’'), ('«', '»')];
/// A single word of fewer letters is more likely "thanks" than a password.
const SHORTEST_WORD: usize = 8;
/// No ordinary word in a question has this many letters.
const SHORTEST_KEY: usize = 16;

#[derive(Debug, PartialEq)]
pub enum Answer<'a> {
    Secret(&'a str),
    Cancel,
    /// A question in plain words, such as "where do I find it?", which the model may read.
    Question,
    Unclear,
}

impl<'a> Answer<'a> {
    /// `name` is the secret's, since people paste `NAME=value`.
    pub fn read(text: &'a str, name: &str) -> Self {
        let text = text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'));
        let text = text.strip_prefix(name).and_then(|rest| rest.trim_start().strip_prefix('=')).map_or(text, str::trim);
        let bare = text.trim_start_matches('/').trim_end_matches(['.', '!', '?']);
        if let Some(quoted) = unquoted(text) {
            if quoted.is_empty() { Self::Unclear } else { Self::Secret(quoted) }
        } else if WAYS_TO_CANCEL.iter().any(|way| way.eq_ignore_ascii_case(bare)) {
            Self::Cancel
        } else if is_key_file(text) || is_grouped(text) || is_token(text, bare) {
            Self::Secret(text)
        } else if is_plain_question(text) {
            Self::Question
        } else {
            Self::Unclear
        }
    }
}

/// Whether some part of the text has the looks of a key or a password.
pub fn looks_random(text: &str) -> bool {
    let is_random = |word: &str| {
        let has_digit = word.contains(|c: char| c.is_ascii_digit());
        word.len() >= if has_digit { SHORTEST_WORD } else { SHORTEST_KEY }
    };
    is_grouped(text.trim()) || text.split(|c: char| !c.is_ascii_graphic()).any(is_random)
}

/// Whether an unclear answer could be the secret, as a passphrase of plain words could. One short word could not.
pub fn may_hold_secret(text: &str) -> bool {
    text.trim().contains(char::is_whitespace) || text.contains(char::is_numeric) || looks_random(text)
}

fn unquoted(text: &str) -> Option<&str> {
    let within = |mark: &str| text.strip_prefix(mark)?.strip_suffix(mark);
    // Bars make a spoiler on Discord.
    let fenced = within("```").map(without_language).or_else(|| within("||"));
    let quoted = || QUOTES.iter().find_map(|(open, close)| text.strip_prefix(*open)?.strip_suffix(*close));
    fenced.or_else(quoted).map(str::trim)
}

/// A block of code may name its language in its first line, as Feishu's always does.
fn without_language(block: &str) -> &str {
    let is_language = |line: &str| line.chars().all(|c| c.is_ascii_lowercase() || c == '_');
    match block.split_once('\n') {
        Some((first, rest)) if is_language(first) && !rest.trim().is_empty() => rest,
        _ => block,
    }
}

/// Whether it has an emoji, or is one as a platform spells it: `:+1:`, `<:wave:123>` or `[Sticker]`.
fn is_gesture(text: &str) -> bool {
    const SPELLINGS: [(&str, &str); 4] = [(":", ":"), ("<:", ">"), ("<a:", ">"), ("[", "]")];
    // The signs on a keyboard, such as the euro's, come before the arrows in Unicode.
    text.contains(|c: char| c >= '←' && !c.is_alphanumeric())
        || SPELLINGS.iter().any(|&(open, close)| text.starts_with(open) && text.ends_with(close))
}

/// A private key in PEM, or an account's key in JSON.
fn is_key_file(text: &str) -> bool {
    text.starts_with("-----BEGIN ") || (text.starts_with('{') && text.ends_with('}'))
}

/// As mail providers show an app password: "abcd efgh ijkl mnop".
fn is_grouped(text: &str) -> bool {
    let is_group = |group: &str| group.len() == 4 && group.bytes().all(|byte| byte.is_ascii_alphanumeric());
    text.split(' ').count() >= 4 && text.split(' ').all(is_group)
}

/// `bare` is the text without the punctuation of a sentence.
fn is_token(text: &str, bare: &str) -> bool {
    // After a slash, a word of any length is a mistyped command or a skill's name.
    let is_plain_word =
        bare.chars().all(char::is_alphabetic) && (bare.chars().count() < SHORTEST_WORD || text.starts_with('/'));
    // Scripts without letter case, such as Chinese and Thai, write whole sentences without a space.
    let is_caseless = |c: char| c.is_alphabetic() && !c.is_lowercase() && !c.is_uppercase();
    !text.contains(char::is_whitespace)
        && text.contains(char::is_alphanumeric)
        && !is_plain_word
        && !is_gesture(text)
        && !text.contains(is_caseless)
}

fn is_plain_question(text: &str) -> bool {
    let is_plain = |c: char| !c.is_ascii() || c.is_ascii_alphabetic() || " \n,.'-?!".contains(c);
    text.ends_with(['?', '？', '؟']) && text.chars().all(is_plain) && !looks_random(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_told_from_other_answers() {
        for (text, expected) in [
            (" hunter2\n", Answer::Secret("hunter2")),
            ("1234", Answer::Secret("1234")),
            ("/x9+Tq==", Answer::Secret("/x9+Tq==")),
            ("Paßwort1?", Answer::Secret("Paßwort1?")),
            ("abcd efgh ijkl mnop", Answer::Secret("abcd efgh ijkl mnop")),
            ("“correct horse battery”", Answer::Secret("correct horse battery")),
            ("KEY = \"no\"", Answer::Secret("no")),
            ("```\nsk-123\n```", Answer::Secret("sk-123")),
            ("```json\n{\"a\": 1}\n```", Answer::Secret("{\"a\": 1}")),
            ("```letmein\n```", Answer::Secret("letmein")),
            ("||sk-123||", Answer::Secret("sk-123")),
            ("5€uro", Answer::Secret("5€uro")),
            ("-----BEGIN KEY-----\nabc", Answer::Secret("-----BEGIN KEY-----\nabc")),
            ("Never mind.", Answer::Cancel),
            ("/cancel", Answer::Cancel),
            ("Wait, where do I find it?", Answer::Question),
            ("在哪里找？", Answer::Question),
            ("is it hunter2?", Answer::Unclear),
            ("here it is: sk-123456789", Answer::Unclear),
            ("correct horse battery staple", Answer::Unclear),
            ("/calendar", Answer::Unclear),
            ("Thanks!", Answer::Unclear),
            ("密码是abc123", Answer::Unclear),
            ("👍", Answer::Unclear),
            ("ok👍", Answer::Unclear),
            (":+1:", Answer::Unclear),
            ("<:wave:123>", Answer::Unclear),
            ("[Sticker]", Answer::Unclear),
            ("\"\"", Answer::Unclear),
        ] {
            assert_eq!(Answer::read(text, "KEY"), expected, "{text}");
        }
    }

    #[test]
    fn fuzz_a_secret_is_a_part_of_the_message_and_never_empty() {
        fuzzer::text(&["KEY=“a 密 1”", "```a```", "abcd efgh ijkl mnop"], |text| {
            match Answer::read(text, "KEY") {
                Answer::Secret(secret) => {
                    assert!(!secret.is_empty() && text.contains(secret));
                    true
                }
                _ => false,
            }
        });
    }
}
