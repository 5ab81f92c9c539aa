//! Feeds a parser damaged copies of valid input, and names the one that made it or the test's assertions panic.
//!
//! If the parser can refuse its input, the closure returns whether it was accepted. Every sample must then be
//! accepted, and so must some damaged copy. Otherwise a parser that refuses everything would pass.
//!
//! A test that uses this has `fuzz` in its name. It is quick and always the same, unless `STEADYCLAW_TEST_ROUNDS` and
//! `STEADYCLAW_TEST_SEED` say otherwise.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use serde_json::{Value, json};

const ROUNDS: u64 = 300;
/// A strict parser gets this many more damaged copies, until it has accepted one.
const EXTRA_ROUNDS: u64 = 10_000;
/// What breaks offsets, case mapping, numbers, nesting and escapes.
#[rustfmt::skip]
const TROUBLE: &[&str] = &[
    "", " ", "\n", "\r\n", "\r", "\t", "\0", "\u{feff}", "\u{a0}", "\u{200d}", "\u{202e}", "\u{301}", "é", "İ", "ß", "密",
    "👩‍👧", "٣", "-", "-1", "0", "1e999", "2147483648", "9223372036854775807", "18446744073709551616", "\\", "\\ud83d", "\"",
    "'", "`", "```", "*", "_", "<", ">", "&", "&#", "[", "]", "(", ")", "{", "}", "${", "%", ":", ",", "/", "..", "|", "@",
];

/// What a closure returns: `bool` if its parser can refuse input, and `()` if the parser takes anything.
pub trait Verdict {
    fn is_accepted(&self) -> bool;
}

impl Verdict for bool {
    fn is_accepted(&self) -> bool {
        *self
    }
}

impl Verdict for () {
    fn is_accepted(&self) -> bool {
        true
    }
}

pub fn bytes<V: Verdict>(samples: &[&[u8]], mut parse: impl FnMut(&[u8]) -> V) {
    let owned = Vec::from_iter(samples.iter().map(|sample| sample.to_vec()));
    run(&owned, |random| damaged(samples, random), |input| parse(input));
}

pub fn text<V: Verdict>(samples: &[&str], mut parse: impl FnMut(&str) -> V) {
    let owned = Vec::from_iter(samples.iter().map(|sample| sample.to_string()));
    let bytes = Vec::from_iter(samples.iter().map(|sample| sample.as_bytes()));
    run(&owned, |random| String::from_utf8_lossy(&damaged(&bytes, random)).into_owned(), |input| parse(input));
}

/// The input stays JSON, with fields that are missing, of another type or extreme.
pub fn json<V: Verdict>(samples: &[Value], parse: impl FnMut(&Value) -> V) {
    let make = |random: &mut Rng| {
        let mut value = pick(samples, random).clone();
        (0..random.u8(1..4)).for_each(|_| damage_field(&mut value, random));
        value
    };
    run(samples, make, parse);
}

fn run<T: Debug + PartialEq, V: Verdict>(samples: &[T], make: impl Fn(&mut Rng) -> T, mut parse: impl FnMut(&T) -> V) {
    let mut accepts = |input: &T| {
        let verdict = catch_unwind(AssertUnwindSafe(|| parse(input)));
        verdict.unwrap_or_else(|_| panic!("the input was {input:?}")).is_accepted()
    };
    samples.iter().for_each(|sample| assert!(accepts(sample), "a valid sample was refused: {sample:?}"));

    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().expect("a whole number"));
    let mut random = Rng::with_seed(setting("STEADYCLAW_TEST_SEED", 1));
    let mut accepts_next_copy = || {
        let input = make(&mut random);
        accepts(&input) && !samples.contains(&input)
    };
    let accepted = (0..setting("STEADYCLAW_TEST_ROUNDS", ROUNDS)).filter(|_| accepts_next_copy()).count();
    assert!(accepted > 0 || (0..EXTRA_ROUNDS).any(|_| accepts_next_copy()), "every damaged copy was refused");
}

fn pick<'a, T>(all: &'a [T], random: &mut Rng) -> &'a T {
    &all[random.usize(..all.len())]
}

fn stretch(of: &[u8], random: &mut Rng) -> std::ops::Range<usize> {
    let start = random.usize(..=of.len());
    let longest = *pick(&[0, 1, 8, 64], random);
    start..of.len().min(start + random.usize(..=longest))
}

fn damaged(samples: &[&[u8]], random: &mut Rng) -> Vec<u8> {
    let mut input = pick(samples, random).to_vec();
    for _ in 0..random.u8(1..6) {
        let (mut place, other) = (stretch(&input, random), pick(samples, random));
        let patch = match random.u8(..12) {
            0 => {
                place.end = input.len();
                Vec::new()
            }
            1 => input[place.clone()].repeat(random.usize(2..300)),
            2 | 3 => vec![random.u8(..)],
            4..=6 => other[stretch(other, random)].to_vec(),
            _ => pick(TROUBLE, random).as_bytes().to_vec(),
        };
        input.splice(place, patch);
    }
    input
}

fn damage_field(value: &mut Value, random: &mut Rng) {
    let goes_deeper = random.u8(..12) > 0;
    match value {
        Value::Object(fields) if goes_deeper && !fields.is_empty() => {
            let name = pick(&Vec::from_iter(fields.keys().cloned()), random).clone();
            if random.u8(..6) == 0 { drop(fields.remove(&name)) } else { damage_field(&mut fields[&name], random) }
        }
        Value::Array(items) if goes_deeper && !items.is_empty() => {
            let index = random.usize(..items.len());
            damage_field(&mut items[index], random);
        }
        Value::String(text) if random.bool() => {
            *text = String::from_utf8_lossy(&damaged(&[text.as_bytes()], random)).into_owned();
        }
        _ => {
            let others = json!([null, true, "", [], {}, -1, 0, 3, 0.5, 1e300, u32::MAX, i64::MAX, i64::MIN, u64::MAX]);
            *value = others.get(random.usize(..16)).cloned().unwrap_or_else(|| json!([value, value]));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "the input was")]
    fn a_cut_within_a_character_is_found() {
        text(&["a plain sentence"], |input| assert!(input.is_char_boundary(input.len() / 2)));
    }

    #[test]
    #[should_panic(expected = "the input was")]
    fn a_nested_field_that_is_trusted_is_found() {
        json(&[json!({"usage": [{"tokens": 5}]})], |input| assert_ne!(input["usage"][0]["tokens"], u64::MAX));
    }

    #[test]
    #[should_panic(expected = "a valid sample was refused")]
    fn a_parser_that_refuses_a_sample_fails() {
        text(&["1", "one"], |input| input.parse::<u8>().is_ok());
    }

    #[test]
    #[should_panic(expected = "every damaged copy was refused")]
    fn a_parser_that_accepts_only_the_samples_fails() {
        text(&["one"], |input| input == "one");
    }
}
