//! A config and an import file, as people really save them.

use std::fs;

use serde_json::{Value, json};

use crate::cli::assert_fails;
use crate::world::{MEMBER, OWNER, World};

const IMPORT: &str = r#"{"id": "1", "text": "Zoë lives in Köln", "conversation": "7", "at": "2023-11-14T22:13:20Z", "kind": "fact"}
{"id": "2", "text": "李明住在北京, и Аня тоже", "conversation": "7", "at": "2023-11-14T22:13:20Z"}
"#;

/// As Notepad and PowerShell's `>` write it, and the two other ways.
fn in_utf_16(text: &str) -> [Vec<u8>; 3] {
    let encode = |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    let marked = format!("\u{feff}{text}");
    [encode(&marked, u16::to_le_bytes), encode(&marked, u16::to_be_bytes), encode(text, u16::to_le_bytes)]
}

fn from_windows(text: &str) -> String {
    format!("\u{feff}\r\n{}", text.trim_end().replace('\n', " \t\r\n\r\n"))
}

#[tokio::test]
async fn a_config_from_windows_with_ids_in_quotes_works_like_a_clean_one() {
    let mut world = World::new();
    let clean = format!("# 李明的助手\n{}\n[agents.'Тренер']\nserves = ['terminal']\n", world.read("config.toml"));
    world.write("config.toml", &clean);
    let expected = world.json(&["config", "get"]).await;
    world.write("config.toml", &from_windows(&clean));
    assert_eq!(world.json(&["config", "get"]).await, expected);

    let quoted = clean.replace(&format!("[{OWNER}]"), &format!("[' {OWNER} ']"));
    world.write("config.toml", &from_windows(&quoted.replace(&format!("[{MEMBER}]"), &format!("[7, \"{MEMBER}\",]"))));
    world.start().await;
    assert_has!(world.owner().ask("/whoami").await, "You are my owner");
    assert_has!(world.member().ask("hello").await, "echo");
}

#[tokio::test]
async fn a_config_that_cannot_be_read_says_why() {
    let world = World::on_sqlite();
    let clean = world.read("config.toml");
    let with_owner = |id: &str| clean.replace(&OWNER.to_string(), id).into_bytes();
    let others = [
        ([b"# Zo\xeb\n", clean.as_bytes()].concat(), "not UTF-8"),
        (with_owner("'１００００１'"), "outside ASCII"),
        (with_owner("'\u{200e}100001'"), "invisible mark"),
        (with_owner("'100001, 100002'"), "a comma"),
    ];
    for (bytes, cause) in in_utf_16(&clean).map(|bytes| (bytes, "UTF-16")).into_iter().chain(others) {
        fs::write(world.home().join("config.toml"), bytes).unwrap();
        assert_fails(&world.run(&["config", "check"]).await, 78, cause);
    }
}

#[tokio::test]
async fn an_import_file_in_any_usual_form_gives_the_same_entries() {
    let at = "2023-11-14T22:13:20Z";
    let expected = [
        json!({"id": "1", "text": "Zoë lives in Köln", "kind": "fact", "at": at, "conversation": "7"}),
        json!({"id": "2", "text": "李明住在北京, и Аня тоже", "kind": "imported", "at": at, "conversation": "7"}),
    ];
    for text in [
        IMPORT.to_owned(),
        from_windows(IMPORT),
        IMPORT.replace("\"1\"", "1").replace("\"2\"", "2.0").replace("\"7\"", "7"),
        IMPORT.replace(at, "1700000000").replace("\"kind\": \"fact\"", "\"Kind\": \" Fact \", \"outside\": null"),
    ] {
        let world = World::without_config();
        world.write("in.jsonl", &text);
        world.cli(&["memory", "import", ".steadyclaw/in.jsonl"]).await;
        let exported = world.cli(&["memory", "export"]).await;
        let entries = Vec::from_iter(exported.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
        assert_eq!(entries, expected, "{text}");
    }
}

#[tokio::test]
async fn an_import_file_that_cannot_be_read_says_why_and_imports_nothing() {
    let world = World::on_sqlite();
    let others = [
        (IMPORT.replace('\n', "\r"), "bare carriage return"),
        (format!("[\n{IMPORT}]"), "JSON array"),
        (IMPORT.replace("\"2\"", "123456789012345678901234"), "line 2: \"id\" is too long for a number"),
        (IMPORT.replace("2023-11-14T22:13:20Z", "2023"), "\"at\" must be a time"),
    ];
    let others = others.map(|(text, cause)| (text.into_bytes(), cause));
    for (bytes, cause) in in_utf_16(IMPORT).map(|bytes| (bytes, "UTF-16")).into_iter().chain(others) {
        fs::write(world.home().join("in.jsonl"), bytes).unwrap();
        assert_fails(&world.run(&["memory", "import", ".steadyclaw/in.jsonl"]).await, 1, cause);
    }
    assert_eq!(world.cli(&["memory", "export"]).await, "");
}
