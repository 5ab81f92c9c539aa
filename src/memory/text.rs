//! From text in any language to the terms that it is found by.
//!
//! A word gives its stem, by the stemmer of its script, and the stem's first letters, which tie together the forms
//! that this stemmer does not know. A script without spaces gives each character and each pair of them.

use frostem::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::words;

const ROOT_CHARS: usize = 4;
const MAX_WORD_BYTES: usize = 64;
const MAX_SPEAKER_BYTES: usize = 40;

#[derive(Debug, PartialEq)]
pub enum Token {
    /// In lower case.
    Word(String),
    /// Characters of a script without spaces.
    Run(Vec<char>),
}

pub fn tokens(text: &str) -> Vec<Token> {
    let text = if text.is_ascii() { text.to_ascii_lowercase() } else { text.nfkc().collect::<String>().to_lowercase() };
    let (mut tokens, mut is_open) = (Vec::new(), false);
    for character in text.chars() {
        let is_letter = character.is_alphanumeric() || (is_combining_mark(character) && character != '\u{fe0f}');
        let (is_dense, open) = (is_dense(character, is_letter), tokens.last_mut().filter(|_| is_open));
        match open {
            Some(Token::Run(run)) if is_dense => run.push(character),
            _ if is_dense => tokens.push(Token::Run(vec![character])),
            Some(Token::Word(word)) if is_letter => word.extend((word.len() < MAX_WORD_BYTES).then_some(character)),
            _ if is_letter => tokens.push(Token::Word(character.into())),
            _ => {}
        }
        is_open = is_letter || is_dense;
    }
    tokens
}

pub fn is_dense_letter(character: char) -> bool {
    is_dense(character, character.is_alphanumeric())
}

/// Thai, Lao, Burmese, Khmer, kana, Han, Hangul (whose particles cling to their words), and emoji.
fn is_dense(character: char, is_letter: bool) -> bool {
    match character as u32 {
        0xe00..=0xeff | 0x1000..=0x109f | 0x1780..=0x17ff | 0x3005..=0x30ff => is_letter,
        0x3400..=0x9fff | 0xac00..=0xd7a3 | 0xf900..=0xfaff | 0x1f300..=0x1faff | 0x20000..=0x323af => true,
        _ => false,
    }
}

/// Without accents, and without the vowel points that Hebrew and Arabic mostly leave out.
pub fn fold(word: &str) -> String {
    if word.is_ascii() {
        return word.to_owned();
    }
    let mut folded = String::new();
    for character in word.nfd() {
        match character {
            '\u{300}'..='\u{36f}' | '\u{591}'..='\u{5c7}' | '\u{64b}'..='\u{65f}' => {}
            'ß' => folded += "ss",
            'æ' => folded += "ae",
            'œ' => folded += "oe",
            'ø' => folded += "o",
            'ł' => folded += "l",
            'đ' => folded += "d",
            'ı' => folded += "i",
            _ => folded.push(character),
        }
    }
    folded
}

pub fn stem(word: &str) -> String {
    let algorithm = match word.chars().next().map_or(0, u32::from) {
        0x370..=0x3ff => Algorithm::Greek,
        0x400..=0x4ff => Algorithm::Russian,
        0x600..=0x6ff => Algorithm::Arabic,
        0xb80..=0xbff => Algorithm::Tamil,
        _ => return Stemmer::new(Algorithm::English).stem(words::base_form(&fold(word))).into_owned(),
    };
    fold(&Stemmer::new(algorithm).stem(word))
}

/// The term that all stems with these first letters share.
pub fn root(stem: &str) -> Option<String> {
    let (at, last) = stem.char_indices().nth(ROOT_CHARS - 1)?;
    let root = &stem[..at + last.len_utf8()];
    (!root.contains(char::is_numeric)).then(|| format!("{root}*"))
}

/// The term for lines that begin with this name and a colon, as in a group's transcript.
pub fn spoken_by(name: &str) -> String {
    format!("@{name}")
}

/// None is empty or holds a space.
pub fn terms(text: &str) -> Vec<String> {
    let mut terms = Vec::new();
    for token in tokens(text) {
        match token {
            Token::Word(word) => {
                let stem = stem(&word);
                let root = root(&stem);
                terms.extend([stem].into_iter().chain(root).filter(|term| !term.is_empty()));
            }
            Token::Run(run) => {
                terms.extend(run.windows(2).map(String::from_iter));
                terms.extend(run.into_iter().map(String::from));
            }
        }
    }
    let head = &text[..text.floor_char_boundary(MAX_SPEAKER_BYTES)];
    if head.split_once(": ").is_some_and(|(name, _)| name.split(' ').count() <= 3) {
        terms.extend(terms.first().map(|name| spoken_by(name)));
    }
    terms
}

/// Each keeps its closing mark and the space after it, so that together they are the text.
pub fn sentences(text: &str) -> impl Iterator<Item = &str> {
    let mut previous = ' ';
    text.split_inclusive(move |character| {
        let follows_a_stop = matches!(std::mem::replace(&mut previous, character), '.' | '!' | '?');
        matches!(character, '\n' | '。' | '！' | '？') || (follows_a_stop && character == ' ')
    })
}
