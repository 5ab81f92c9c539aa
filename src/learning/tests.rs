//! The bounds of a prompt, and what of an answer counts.

use jiff::tz::TimeZone;
use serde_json::json;

use super::talk::Line;
use super::{Answer, Prompt, Talk};
use crate::memory::{MemoryKind, new_entry};

fn prompt(budget: u64, message: &str, count: i64) -> Option<Prompt> {
    let lines = (0..count).map(|seq| Line { seq, is_the_persons: seq % 2 == 0, text: format!("{seq} {message}") });
    let facts = (0..count).map(|at| new_entry(MemoryKind::Fact, format!("Fact {at}: {message}"), String::new(), 0));
    let talk = Talk { lines: lines.collect(), facts: facts.collect(), ..Talk::default() };
    Prompt::within(budget, talk, &TimeZone::UTC, &|text| text)
}

#[test]
fn a_prompt_and_its_longest_answer_fit_the_budget_and_keep_the_last_message() {
    for message in ["We moved to Linz.", "我们搬到了林茨。", "0134-5550,", "a"] {
        for (budget, repeats, count) in [(800, 1, 7), (800, 9, 301), (2000, 100, 41), (50_000, 100, 301)] {
            let prompt = prompt(budget, &message.repeat(repeats), count).unwrap();
            assert!(prompt.tokens() <= budget, "{} of {budget}", prompt.tokens());
            assert!(prompt.text.contains(&format!("Person: {} ", count - 1)), "{}", prompt.text);
        }
    }
    assert!(prompt(500, "We moved to Linz.", 7).is_none() && prompt(5000, "", 0).is_none());
}

#[test]
fn fuzz_a_change_counts_only_with_a_quote_and_with_facts_that_were_shown() {
    let prompt = prompt(5000, "We moved to Linz.", 4).unwrap();
    let changes = |change| Answer::parse(&format!("```json\n{}\n```", json!({"changes": [change]})), &prompt);
    let sound = json!({"quote": "moved to linz", "fact": "Lives in Linz", "replaces": [1], "pin": null});
    assert_eq!(changes(sound.clone()).unwrap().changes[0].retires, prompt.facts[..1]);
    for (field, value) in [
        ("quote", json!("moved to Wels")),
        ("quote", json!("to")),
        ("fact", json!("…")),
        ("replaces", json!([0])),
        ("replaces", json!([5])),
    ] {
        let mut change = sound.clone();
        change[field] = value;
        assert!(changes(change).unwrap().changes.is_empty(), "{field}");
    }
    fuzzer::text(&[&json!({"changes": [sound]}).to_string()], |text| {
        let Some(answer) = Answer::parse(text, &prompt) else { return false };
        assert!(
            answer.skill.is_none()
                && answer.changes.iter().all(|it| "02wemovedtolinz".contains(it.quote.trim_start_matches('0')))
        );
        !answer.changes.is_empty()
    });
}
