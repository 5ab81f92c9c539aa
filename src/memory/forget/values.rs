//! The values in an entry, such as a phone number or a password, and where else they stand in any spelling.

use std::collections::BTreeSet;
use std::ops::{Bound, Range};

use unicode_normalization::UnicodeNormalization;

use crate::memory::{text, words};

/// A longer one is known by its start.
const MAX_VALUE_BYTES: usize = 512;
/// The digits of a phone number that stay the same with or without its country and area.
const LOCAL_DIGITS: usize = 7;
const AREA_DIGITS: Range<usize> = 3..6;
/// The most characters between two parts of one value, as in `) 555`.
const MAX_GAP_CHARS: usize = 3;
/// What follows one of these is a secret, even if it is made of words.
const PASSWORDS: [&str; 9] =
    ["password", "passphrase", "passwort", "mot de passe", "contraseña", "пароль", "密码", "密碼", "パスワード"];
const QUOTES: [char; 6] = ['"', '\'', '`', '“', '”', '„'];
/// Beside one of these, four digits are a secret and no amount.
const CODES: [&str; 6] = ["pin", "code", "passcode", "combination", "puk", "код"];
const PUBLIC_CODES: [&str; 4] = ["zip code", "post code", "postal code", "area code"];
/// How the name of a street ends, or begins, where the number of the house comes after it.
const STREET_ENDS: [&str; 14] = [
    "strasse", "str", "weg", "gasse", "platz", "allee", "damm", "ufer", "straat", "laan", "gatan", "vej", "gade",
    "veien",
];
const STREET_STARTS: [&str; 10] =
    ["via", "viale", "piazza", "corso", "calle", "avenida", "plaza", "rua", "ulica", "улица"];

/// Each as its letters and digits, in lower case.
#[derive(Clone, Debug, Default)]
pub struct Values(BTreeSet<String>);

/// An entry's values.
#[derive(Clone, Debug, Default)]
pub struct Found {
    /// Nothing else is likely to be spelled so.
    pub distinctive: Values,
    /// A year, an amount or a plain word, which other things have too.
    pub common: Values,
    /// One of those is a password.
    pub has_plain_password: bool,
    /// The skeleton of what the entry gives as a password or a code.
    secrets: String,
}

impl Found {
    pub fn in_text(text: &str) -> Self {
        let (text, mut found) = (String::from_iter(text.nfkc()), Self::default());
        let has_a_secret = names_a_secret(&text);
        // The stop in `Hauptstr. 12` ends no sentence.
        let text = text.replace("str. ", "str ").replace("Str. ", "Str ");
        for part in text::sentences(&text).flat_map(|sentence| sentence.split(" and ")) {
            // As in "and the rent is 1250", whose number is no code.
            let has_own_subject = part.contains(" is ") && !part.to_lowercase().starts_with("it is ");
            let is_secret = has_a_secret && (!has_own_subject || names_a_secret(part));
            if is_secret {
                let given = [" is ", ":", "=", "是"].iter().find_map(|link| part.rsplit_once(link));
                found.secrets += &skeleton(given.map_or(part, |(_, secret)| secret));
            }
            let chunks = part.split(|c: char| c.is_whitespace() || text::is_dense_letter(c) || "。、".contains(c));
            let chunks = Vec::from_iter(chunks.filter(|chunk| !chunk.is_empty()));
            for group in chunks.chunk_by(|left, right| is_one_number(left, right)) {
                found.add(&group.join(" "), is_secret);
                // A part of a number may also be a value of its own that merely stands beside another.
                group.iter().filter(|_| group.len() > 1).for_each(|part| found.add(part, false));
            }
            for street in chunks.windows(3).filter(|words| is_street(words)) {
                found.distinctive.insert(&street.join(" "));
            }
            for street in (2..=chunks.len()).filter_map(|end| street_before_number(&chunks[..end])) {
                let long = street.replace("strasse", "str").replace("str", "strasse");
                [street.replace("strasse", "str"), long, street].iter().for_each(|it| found.distinctive.insert(it));
            }
        }
        text::sentences(&text).for_each(|sentence| found.add_password(sentence));
        found
    }

    /// Makes the values common that another `fact` holds too. A secret stays distinctive, because that fact can only be
    /// repeating it, unless it is so short a number that chance explains it.
    pub fn share_with(&mut self, fact: &str) {
        let held = Vec::from_iter(self.distinctive.own_places(fact).map(|place| skeleton(&fact[place])));
        // A number and its local part go together.
        let is_held = |value: &str| held.iter().any(|it| it.ends_with(value) || value.ends_with(it));
        let is_secret =
            |value: &str| self.secrets.contains(value) && (value.len() >= 6 || !value.chars().all(char::is_numeric));
        self.common.0.extend(self.distinctive.0.extract_if(.., |value| is_held(value) && !is_secret(value)));
    }

    fn add(&mut self, chunk: &str, is_secret: bool) {
        let chunk = chunk.trim_end_matches(['.', ',', ';', ':', '!', '?', ')', '"']).trim_end_matches("'s");
        // As in `pin:4711`.
        let labelled = chunk.split_once([':', '=']).filter(|(label, rest)| is_plain(label) && !rest.starts_with("//"));
        let chunk = labelled.map_or(chunk, |(_, rest)| rest);
        let key = skeleton(chunk);
        // As in `HomeNet/zq4711xk`, whose second half is quoted alone.
        let parts = chunk.split(|c: char| !c.is_alphanumeric()).filter(|part| part.len() < chunk.len());
        parts.filter(|part| part.len() >= LOCAL_DIGITS).for_each(|part| self.add(part, false));
        let link =
            chunk.split_once("://").map(|(_, rest)| rest).filter(|rest| rest.trim_end_matches('/').contains('/'));
        if link.is_some() || (chunk.contains('@') && key.len() >= 5) {
            return self.distinctive.insert(link.unwrap_or(chunk));
        }
        let numbers = Vec::from_iter(chunk.split(|c: char| !c.is_numeric()).filter(|number| !number.is_empty()));
        let (digits, length) = (numbers.concat(), key.chars().count());
        if digits.is_empty() {
            let random = chunk.split(|c: char| !c.is_alphabetic()).filter(|part| is_random(part));
            random.for_each(|part| self.distinctive.insert(part));
            return;
        }
        let is_distinctive = if is_date_or_time(chunk, &numbers) {
            false
        } else if digits == key {
            let is_round = digits.trim_end_matches('0').len() < 4 && length < LOCAL_DIGITS || digits.ends_with("0000");
            let is_amount =
                chunk.contains(['$', '€', '£', '¥']) || (length < LOCAL_DIGITS && chunk.contains(['.', ',']));
            if is_secret { length >= 4 && !is_year(&digits) } else { length >= 5 && !is_round && !is_amount }
        } else {
            let letters = length - digits.chars().count();
            // As in `100kg`, `3-bedroom` and `covid-19`.
            let is_measure = numbers.len() == 1 && key.starts_with(&digits) && letters <= 3 && digits.len() <= 4;
            let is_compound = chunk.split('-').count() == 2 && chunk.split('-').any(is_plain) && digits.len() <= 2;
            (is_secret && length >= 4)
                || (!is_measure && !is_compound && length >= if numbers.len() > 1 { 4 } else { 6 })
        };
        if !is_distinctive {
            self.common.insert(chunk);
            return numbers.iter().filter(|number| is_year(number)).for_each(|year| self.common.insert(year));
        }
        self.distinctive.insert(chunk);
        if digits.len() >= LOCAL_DIGITS && digits.is_ascii() && key.ends_with(&digits) {
            self.distinctive.insert(&digits);
            self.distinctive.insert(&digits[digits.len() - LOCAL_DIGITS..]);
            self.common.insert(&digits[digits.len() - 4..]);
        }
    }

    /// As in `the password is blue heron`.
    fn add_password(&mut self, sentence: &str) {
        let lower = sentence.to_lowercase();
        let Some((_, rest)) = PASSWORDS.iter().find_map(|word| lower.split_once(word)) else { return };
        let links = [" is ", ":", "=", " ist ", " est ", " es ", "是", "为", "は"];
        let Some((_, rest)) = links.iter().find_map(|link| rest.split_once(link)) else { return };
        let quoted = rest.trim_start().strip_prefix(QUOTES).and_then(|it| it.split_once(QUOTES)).map(|(it, _)| it);
        let clause = rest.split([',', ';', '(']).next().unwrap_or(rest);
        let secret = quoted.or(clause.split(" and ").next()).unwrap_or(clause).trim().trim_end_matches(['.', '。']);
        let parts = Vec::from_iter(secret.split_whitespace());
        // One word with a digit has been found as any value is, and "in the drawer" is no password.
        if (parts.len() == 1 && secret.contains(char::is_numeric))
            || (quoted.is_none() && parts.iter().any(|part| words::is_filler(part)))
        {
            return;
        }
        let is_made_up = parts.len() > 1 || !is_plain(secret) || secret.len() >= 10;
        if is_made_up && skeleton(secret).len() >= 6 {
            self.distinctive.insert(secret);
        } else {
            self.common.insert(secret);
            self.has_plain_password = true;
        }
    }
}

pub fn names_a_secret(text: &str) -> bool {
    let lower = text.to_lowercase();
    let lower = PUBLIC_CODES.iter().fold(lower, |text, code| text.replace(code, ""));
    PASSWORDS.iter().any(|word| lower.contains(word))
        || lower.split(|c: char| !c.is_alphabetic() || text::is_dense_letter(c)).any(|word| CODES.contains(&word))
}

/// Letters that spell no word, as in the booking reference `QXZPLM` or the key `xKqPzrTwmnBv`.
fn is_random(word: &str) -> bool {
    let letters = word.as_bytes();
    let humps = letters.windows(2).filter(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()).count();
    let is_unspeakable = letters.windows(4).any(|run| !run.iter().any(|letter| b"AEIOUY".contains(letter)));
    (letters.len() >= 12 && humps >= 2)
        || (letters.len() >= 6 && letters.iter().all(u8::is_ascii_uppercase) && is_unspeakable)
}

fn is_plain(word: &str) -> bool {
    !word.is_empty() && word.chars().all(char::is_alphabetic)
}

pub fn is_year(number: &str) -> bool {
    number.len() == 4 && (number.starts_with("19") || number.starts_with("20"))
}

fn is_date_or_time(chunk: &str, numbers: &[&str]) -> bool {
    match numbers {
        _ if chunk.contains(' ') => false,
        _ if chunk.contains(':') && numbers.len() > 1 && !chunk.contains(char::is_alphabetic) => {
            numbers.iter().all(|number| number.len() <= 2)
        }
        [from, to] => is_year(from) && is_year(to),
        [year, month, day, ..] if is_year(year) => month.len() <= 2 && day.len() <= 2,
        [day, month, year] => day.len() <= 2 && month.len() <= 2 && (is_year(year) || year.len() == 2),
        _ => false,
    }
}

/// Whether two chunks with a space between them are groups of one number, as in an IBAN.
fn is_one_number(left: &str, right: &str) -> bool {
    let is_group = |chunk: &str| {
        let numbers = Vec::from_iter(chunk.split(|c: char| !c.is_numeric()).filter(|number| !number.is_empty()));
        !numbers.is_empty() && !chunk.contains(char::is_lowercase) && !is_date_or_time(chunk, &numbers)
    };
    is_group(left) && is_group(right) && !left.ends_with([',', ';', ':', '.'])
}

/// As in `12 Elm Street`.
fn is_street(chunks: &[&str]) -> bool {
    let is_name = |word: &str| word.starts_with(char::is_uppercase) && words::month(&skeleton(word)).is_none();
    let is_house = |number: &str| {
        // With one digit before its letter it is rather a `4K` or a `5G`.
        let digits = number.strip_suffix(|c: char| c.is_ascii_alphabetic()).filter(|digits| digits.len() > 1);
        digits.unwrap_or(number).chars().all(char::is_numeric)
    };
    matches!(chunks, [number, first, second]
        if is_house(number) && !is_year(number) && is_plain(first) && is_name(first) && is_name(second))
}

/// The skeleton of the address that the chunks end in, as in `Hauptstraße 12`, `Berliner Allee 3a` and `Via Roma 5`.
fn street_before_number(chunks: &[&str]) -> Option<String> {
    let [earlier @ .., name, number] = chunks else { return None };
    let (is_name, key) = (|word: &str| word.starts_with(char::is_uppercase), skeleton(name));
    let kind = earlier.last().filter(|word| is_name(word) || STREET_STARTS.contains(word)).map(|word| skeleton(word));
    let street = match kind {
        _ if !is_name(name) || !number.starts_with(char::is_numeric) || skeleton(number).len() > 4 => return None,
        Some(first) if STREET_STARTS.contains(&first.as_str()) || STREET_ENDS.contains(&key.as_str()) => first + &key,
        _ if STREET_ENDS.iter().any(|end| key.len() > end.len() && key.ends_with(end)) => key,
        _ => return None,
    };
    Some(street + &skeleton(number))
}

/// Its letters and digits, in their plain form and in lower case.
pub fn skeleton(text: &str) -> String {
    if text.is_ascii() {
        return text.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
    }
    text::fold(&text.nfkc().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect::<String>())
}

/// Where the words and numbers of `text` are. In a script without spaces each character is one.
fn pieces(text: &str) -> Vec<Range<usize>> {
    let (mut pieces, mut is_open) = (Vec::<Range<usize>>::new(), false);
    for (at, character) in text.char_indices().filter(|(_, character)| character.is_alphanumeric()) {
        let (end, is_dense) = (at + character.len_utf8(), text::is_dense_letter(character));
        // The letter of an escape such as `\n` is no part of the word after it.
        let is_escape = text[..at].ends_with('\\') && "nrt".contains(character);
        match pieces.last_mut() {
            Some(piece) if is_open && !is_dense && piece.end == at => piece.end = end,
            _ => pieces.push(at..end),
        }
        is_open = !is_dense && !is_escape;
    }
    pieces
}

impl Values {
    pub fn insert(&mut self, value: &str) {
        let key = skeleton(value);
        self.0.extend((!key.is_empty()).then(|| key[..key.floor_char_boundary(MAX_VALUE_BYTES)].to_owned()));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn occur_in(&self, text: &str) -> bool {
        !self.places(text).is_empty()
    }

    pub fn replace(&self, text: &str, with: &str) -> String {
        self.replace_if(text, with, |_, _| true)
    }

    /// `fits` is given the text before a value and the text after it.
    pub fn replace_if(&self, text: &str, with: &str, fits: impl Fn(&str, &str) -> bool) -> String {
        let places = self.places(text).into_iter();
        replace_at(text, places.filter(|place| fits(&text[..place.start], &text[place.end..])), with)
    }

    /// As [`Self::replace`], but a phone number stays where it follows an area code that is not known to be its own.
    pub fn replace_own(&self, text: &str, with: &str) -> String {
        replace_at(text, self.own_places(text), with)
    }

    fn own_places(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        self.places(text).into_iter().filter(move |place| {
            let (before, number) = (&text[..place.start], skeleton(&text[place.clone()]));
            let before = [") ", ")", "-", ".", "/", " "].iter().find_map(|gap| before.strip_suffix(gap)).unwrap_or("");
            let area = &before[before.trim_end_matches(|c: char| c.is_ascii_digit()).len()..];
            let is_local = number.len() == LOCAL_DIGITS && number.chars().all(char::is_numeric);
            let whole = format!("{}{number}", area.trim_start_matches('0'));
            !is_local || !AREA_DIGITS.contains(&area.len()) || self.iter().any(|value| value.ends_with(&whole))
        })
    }

    fn places(&self, text: &str) -> Vec<Range<usize>> {
        let pieces = if self.is_empty() { Vec::new() } else { pieces(text) };
        let (mut places, mut first) = (Vec::new(), 0);
        while first < pieces.len() {
            let count = self.longest_from(text, &pieces[first..]);
            let place = pieces[first..first + count].last().map(|last| pieces[first].start..last.end);
            let place = place.filter(|place| !is_part_of_another(text, place));
            first += if place.is_some() { count } else { 1 };
            places.extend(place);
        }
        places
    }

    /// How many of the first pieces spell a value.
    fn longest_from(&self, text: &str, pieces: &[Range<usize>]) -> usize {
        let (mut key, mut longest, mut end) = (String::new(), 0, pieces[0].start);
        for (count, piece) in (1..).zip(pieces) {
            let gap = &text[end..piece.start];
            let parts_numbers = key.ends_with(char::is_numeric) && (gap.contains(", ") || gap.contains(". "));
            if gap.chars().count() > MAX_GAP_CHARS || parts_numbers {
                break;
            }
            key += &skeleton(&text[piece.clone()]);
            end = piece.end;
            // A phone number that is dialled in one piece, with its country or its area.
            let is_dialled = count == 1 && (text[..piece.start].ends_with('+') || key.starts_with('0'));
            let local = key.get(key.len().saturating_sub(LOCAL_DIGITS)..).filter(|_| is_dialled && key.is_ascii());
            if self.0.contains(&key[..key.floor_char_boundary(MAX_VALUE_BYTES)])
                || local.is_some_and(|local| local.chars().all(char::is_numeric) && self.0.contains(local))
            {
                longest = count;
            }
            let next = self.0.range::<str, _>((Bound::Excluded(key.as_str()), Bound::Unbounded)).next();
            if !next.is_some_and(|value| value.starts_with(&key)) {
                break;
            }
        }
        longest
    }
}

fn replace_at(text: &str, places: impl Iterator<Item = Range<usize>>, with: &str) -> String {
    let (mut replaced, mut copied) = (String::new(), 0);
    for place in places {
        replaced.extend([&text[copied..place.start], with]);
        copied = place.end;
    }
    replaced + &text[copied..]
}

/// As `4711` is of `555-4711` or is spelled by `47.11`, and as `anna@example.com` is of `jo.anna@example.com`.
fn is_part_of_another(text: &str, place: &Range<usize>) -> bool {
    let value = &text[place.clone()];
    let is_short_number = !value.contains(char::is_alphabetic) && skeleton(value).len() < LOCAL_DIGITS - 1;
    let joins = |side: &mut dyn Iterator<Item = char>| match (side.next(), side.next()) {
        (Some('.' | '-' | ',' | ':'), Some(next)) if is_short_number => next.is_numeric(),
        (Some('.' | '-' | '_' | '+'), Some(next)) => value.contains('@') && next.is_ascii_alphanumeric(),
        _ => false,
    };
    let is_decimal = is_short_number && value.rsplit_once(['.', ',', ':']).is_some_and(|(_, end)| end.len() < 3);
    is_decimal || joins(&mut text[..place.start].chars().rev()) || joins(&mut text[place.end..].chars())
}
