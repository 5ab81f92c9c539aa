//! What memory reads, damaged.

use super::catalogue::MemoryKind;
use super::query::Query;
use super::*;

const NOW: i64 = 1_772_625_600_000;
const TEXTS: &[&str] = &[
    "Ann: Where did İbrahim hike on 31st of February, 2023? Last month!",
    "2023年6月3日 我的猫叫咪咪。ﾗｰﾒﾝ 서울에서 ฉันชอบ 👩‍👧",
    "Вчера купила книги. Crème brûlée, 2023-06-03. كتاب Σίσυφος தமிழ்",
];
const FILE: &str = "# Mine\n\n* Drinks tea\n  daily\n\nA paragraph\ngoes on\n---\n- Drinks tea\n\
    - Rex <!-- {\"id\":\"m1\",\"at\":\"2026-03-04T09:00:00Z\",\"outside\":true} -->\n";

#[test]
fn fuzz_any_text_is_a_query_that_finds_its_own_words() {
    fuzzer::text(TEXTS, |text| {
        let (query, terms) = (Query::parse(text, NOW), text::terms(text));
        assert!(terms.iter().all(|term| !term.is_empty() && !term.contains(|c: char| c.is_ascii_whitespace())));
        assert_eq!(query.shared_with(&query.text), query.telling().count());
        assert!(query.when.is_none_or(|when| (0.0..=1.0).contains(&when.nearness(NOW))));
        assert_eq!(text::sentences(text).collect::<String>(), text);
        assert!(excerpt(text, text, 40).len() <= 40);
        !terms.is_empty()
    });
}

#[test]
fn fuzz_any_fact_comes_back_from_the_end_of_any_file() {
    fuzzer::text(&[FILE], |text| {
        let Ok(text) = clean(text, usize::MAX) else { return false };
        let fact = super::catalogue::MemoryEntry {
            key: "new".into(),
            ..new_entry(MemoryKind::Fact, text.clone(), String::new(), NOW)
        };
        let file = items::edit(&text, MemoryKind::Fact, &["new"].into(), [&fact]);
        assert_eq!(items::parse(&file, MemoryKind::Fact, "").pop().unwrap().entry, fact);
        true
    });
}

#[test]
fn fuzz_an_item_that_is_removed_from_a_file_is_gone_and_the_others_stay() {
    let texts =
        |file: &str| Vec::from_iter(items::parse(file, MemoryKind::Fact, "").into_iter().map(|it| it.entry.text));
    fuzzer::text(&[FILE], |file| {
        let Ok(file) = clean(file, usize::MAX) else { return false };
        let all = items::parse(&file, MemoryKind::Fact, "");
        for gone in all.iter().take(8) {
            let left = items::edit(&file, MemoryKind::Fact, &[gone.entry.key.as_str()].into(), []);
            let others = all.iter().filter(|it| it.entry.key != gone.entry.key).map(|it| it.entry.text.clone());
            assert_eq!(texts(&left), Vec::from_iter(others));
        }
        !all.is_empty()
    });
}
