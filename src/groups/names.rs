//! The name that a persona gives itself, and whether a message has it as a word.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::text_file;

/// How much of IDENTITY.md is searched for the name.
const IDENTITY_BYTES: usize = 4096;
const MAX_NAME_WORDS: usize = 3;
/// Of a name in a script without spaces, where nothing else shows that it is no sentence.
const MAX_UNSPACED_CHARS: usize = 5;
const LABELS: [&str; 7] = ["name", "your name", "my name", "名字", "名称", "姓名", "昵称"];
const INTRODUCTIONS: [&str; 15] = [
    "your name is ",
    "my name is ",
    "you are called ",
    "i am called ",
    "call me ",
    "you are ",
    "you're ",
    "i am ",
    "i'm ",
    "你的名字是",
    "我的名字是",
    "你叫",
    "我叫",
    "你是",
    "我是",
];
/// After a Chinese name these make another noun of it, as 子 makes 小爪 a little paw.
const NOUN_SUFFIXES: [char; 3] = ['子', '儿', '们'];

/// Reads the workspace's IDENTITY.md, in any letter case.
pub fn name_in_identity(workspace: &Path) -> io::Result<Option<String>> {
    let entries = match fs::read_dir(workspace) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        if entry.file_name().eq_ignore_ascii_case("IDENTITY.md") && entry.path().is_file() {
            return Ok(name_in(&text_file::read_start(File::open(entry.path())?, IDENTITY_BYTES)?));
        }
    }
    Ok(None)
}

/// From a line such as `Name: Nova`, or else a sentence such as `You are Nova`, or else a first line that is only a name.
fn name_in(identity: &str) -> Option<String> {
    let labelled = identity.lines().find_map(|line| {
        let (label, value) = line.split_once([':', '：'])?;
        let name = bare(value.split(['(', '（', ',', '，', '。', ';', '—', '|']).next()?);
        (LABELS.contains(&&*bare(label).to_lowercase()) && !name.is_empty()).then(|| name.to_owned())
    });
    let lowercase = identity.to_ascii_lowercase();
    let after = |words: &&str| leading_name(&identity[lowercase.find(words)? + words.len()..]);
    let is_title = |line: &str| ["identity", "who ", "身份"].iter().any(|it| line.to_lowercase().contains(it));
    let first_line = identity.lines().find(|line| !bare(line).is_empty() && !is_title(line));
    let first_line = first_line.filter(|line| !line.contains([':', '：'])).map(bare);
    labelled
        .or_else(|| INTRODUCTIONS.iter().find_map(after))
        .or_else(|| leading_name(first_line?).filter(|name| Some(name.as_str()) == first_line))
}

/// The capitalised words that `text` begins with, or its first few characters of a script without spaces.
fn leading_name(text: &str) -> Option<String> {
    let text = text.trim_start_matches([' ', '*', '_', '`', '"', '“', '「']);
    let phrase = text.split(|c: char| !c.is_alphanumeric() && !" -".contains(c)).next()?;
    let is_name = |word: &&str| {
        word.starts_with(char::is_uppercase)
            || (word.starts_with(is_unspaced) && word.chars().count() <= MAX_UNSPACED_CHARS)
    };
    let words = Vec::from_iter(phrase.split_whitespace().take_while(is_name));
    // In "You are Ann's assistant" the name is someone else's.
    let is_possessive =
        text[phrase.len()..].starts_with(['\'', '’']) && words.len() == phrase.split_whitespace().count();
    ((1..=MAX_NAME_WORDS).contains(&words.len()) && !is_possessive).then(|| words.join(" "))
}

/// Without the Markdown, the emoji and the punctuation around it.
fn bare(text: &str) -> &str {
    text.trim_matches(|c: char| !c.is_alphanumeric())
}

/// Whether `text` has `name`, in any letter case, and not as a part of another word, an address or a path.
pub fn has_name(text: &str, name: &str) -> bool {
    let (text, name) = (text.to_lowercase(), bare(name).to_lowercase());
    let Some((first, last)) = name.chars().next().zip(name.chars().next_back()) else { return false };
    // A single character is a part of too many words.
    let is_single = name.len() == first.len_utf8();
    text.match_indices(&name).any(|(at, _)| {
        let (before, after) = (&text[..at], &text[at + name.len()..]);
        let is_joined = match is_single {
            true => !is_unspaced(first) || before.ends_with(is_unspaced) || after.starts_with(is_unspaced),
            false => goes_on(first, before.chars().rev()) || goes_on(last, after.chars()),
        };
        !(is_joined || (is_unspaced(last) && after.starts_with(NOUN_SUFFIXES)))
    })
}

/// Whether the word that ends in `edge` goes on in the characters beyond it. That cannot be told where words have no spaces.
fn goes_on(edge: char, mut beyond: impl Iterator<Item = char>) -> bool {
    let is_in_word = |c: char| (c.is_alphanumeric() && !is_unspaced(c)) || ('\u{300}'..='\u{36f}').contains(&c);
    let next = match beyond.next() {
        Some('/') => return true,
        Some('.' | '-' | '_' | '@') => beyond.next(),
        next => next,
    };
    !is_unspaced(edge) && next.is_some_and(is_in_word)
}

/// Chinese, Japanese and Thai have no spaces between words, and Korean has none before its particles.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{e00}'..='\u{e7f}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_is_found_as_people_and_models_write_it() {
        for (identity, name) in [
            ("# IDENTITY.md - Who Am I?\n\n- **Name:** Nova 🦉\n- **Vibe:** dry", Some("Nova")),
            ("name: nova (she)", Some("nova")),
            ("Your name is Mister Pickles. Be kind.", Some("Mister Pickles")),
            ("You are **Émile**, a butler.", Some("Émile")),
            ("# Identity\n\nNova\n", Some("Nova")),
            ("# Nova\nA dry wit.", Some("Nova")),
            ("- 名字：小爪", Some("小爪")),
            ("你叫小爪，是家里的助手。", Some("小爪")),
            ("你是一个乐于助人的家庭助手。", None),
            ("You are Ann's assistant.", None),
            ("You are a helpful assistant.", None),
            ("- **Name:**\n  _(pick something you like)_", None),
            ("", None),
        ] {
            assert_eq!(name_in(identity).as_deref(), name, "{identity}");
        }
    }

    #[test]
    fn a_name_counts_only_as_a_word() {
        for text in ["nova?", "Ask NOVA.", "@Nova hi", "Nova's turn", "_nova_", "请问Nova在吗", "supernova, Nova"] {
            assert!(has_name(text, "Nova"), "{text}");
        }
        for text in ["supernova", "novalis", "nova2", "@nova_bot", "a@nova.org", "/home/nova", "bossa-nova", "ánova"] {
            assert!(!has_name(text, "Nova"), "{text}");
        }
        assert!(has_name("小爪帮我查天气", "小爪") && has_name("问问小爪吧", "小爪") && has_name("爪，你好", "爪"));
        assert!(!has_name("猫的小爪子", "小爪") && !has_name("鸡爪好吃", "爪") && !has_name("a cat", "A"));
        assert!(!has_name("anything", ""));
    }

    #[test]
    fn fuzz_any_text_can_be_an_identity_and_a_message() {
        fuzzer::text(&["- **Name:** İNova\n你叫小爪。You are Ann's"], |text| {
            if let Some(name) = name_in(text) {
                assert!(!name.is_empty() && !has_name("", &name) && !has_name("", text));
                has_name(text, &name);
            }
        });
    }
}
