use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::*;
use crate::testing::Home;
use crate::{Capability, Registry};

fn prepare(caller: &Caller, tool: &str, arguments: Value) -> Result<Action, String> {
    Registry::new(file_tools()).prepare(tool, &arguments.to_string(), caller).unwrap()
}

async fn call(caller: &Caller, tool: &str, arguments: Value) -> Result<String, String> {
    let output = prepare(caller, tool, arguments)?.run.await;
    if output.failed { Err(output.text) } else { Ok(output.text) }
}

async fn read(caller: &Caller, path: &str) -> Result<String, String> {
    call(caller, "read_file", json!({"path": path})).await
}

async fn write(caller: &Caller, path: &str, content: &str) -> Result<String, String> {
    call(caller, "write_file", json!({"path": path, "content": content})).await
}

#[tokio::test]
async fn a_new_scope_writes_appends_and_reads() {
    let home = Home::new();
    let ann = home.member();
    write(&ann, "lists/shop.md", "milk\n").await.unwrap();
    let append = prepare(&ann, "write_file", json!({"path": "lists/shop.md", "content": "tea\n", "append": true}));
    let append = append.unwrap();
    assert!(!append.intent.repeatable && append.intent.needs.is_empty());
    append.run.await;
    assert_eq!(read(&ann, "./lists/../lists/shop.md").await.unwrap(), "milk\ntea\n");
    assert_eq!(home.read("scopes/ann/files/lists/shop.md"), "milk\ntea\n");
}

#[tokio::test]
async fn no_path_or_link_leaves_the_scope() {
    let home = Home::new();
    home.write("scopes/ann/files/note", "ann's");
    home.link("scopes/ann/files/up", "../../..");
    home.link("scopes/ann/files/dangling", "../../../new");
    home.link("scopes/ann/files/loop", "loop");
    home.link("workspace/skills/soul", "../SOUL.md");
    let absolute = home.path("config.toml").display().to_string();
    let escapes = ["../../../config.toml", &absolute, "up/config.toml", "dangling", "loop", "../state/x", "~/x"];
    for path in escapes.into_iter().chain(["../SOUL.md", "../skills/../SOUL.md", "../skills/soul", "up/workspace"]) {
        let ann = home.member();
        let search = call(&ann, "search_files", json!({"path": path})).await;
        for result in [read(&ann, path).await, write(&ann, path, "x").await, search] {
            assert!(result.unwrap_err().contains("leads outside"), "{path}");
        }
    }
    for path in ["../../config.toml", "../../scopes/ann/files/note"] {
        assert!(read(&home.owner(), path).await.unwrap_err().contains("leads outside"));
    }
    let search = call(&home.member(), "search_files", json!({"pattern": "the"})).await;
    assert_eq!(search.unwrap(), "Nothing was found.\n");
}

#[tokio::test]
async fn a_link_swapped_in_after_the_check_gains_nothing() {
    let home = Home::new();
    let actions = [
        ("read_file", json!({"path": "d/SOUL.md"})),
        ("write_file", json!({"path": "d/SOUL.md", "content": "x"})),
        ("write_file", json!({"path": "f", "content": "x", "append": true})),
        ("edit_file", json!({"path": "f", "old": "soul", "new": "x"})),
        ("search_files", json!({"path": "d"})),
    ]
    .map(|(tool, arguments)| prepare(&home.owner(), tool, arguments).unwrap());
    home.link("workspace/files/d", "..");
    home.link("workspace/files/f", "../SOUL.md");
    for action in actions {
        assert!(action.run.await.failed, "{}", action.intent.summary);
    }
    assert_eq!(home.read("workspace/SOUL.md"), "the soul");
}

#[tokio::test]
async fn changing_the_persona_needs_the_capability_by_every_spelling() {
    let home = Home::new();
    home.link("workspace/files/soul", "../SOUL.md");
    home.link("workspace/files/up", "..");
    let absolute = home.path("workspace/SOUL.md").display().to_string();
    for path in ["../SOUL.md", "none/../../SOUL.md", "soul", "up/SOUL.md", "../skills/../SOUL.md", &absolute] {
        let action = prepare(&home.owner(), "write_file", json!({"path": path, "content": path})).unwrap();
        assert_eq!(action.intent.needs, [Capability::Persona]);
        assert!(action.intent.summary.starts_with("Write ../SOUL.md:"));
        action.run.await;
        assert_eq!(read(&home.owner(), "../SOUL.md").await.unwrap(), path);
        let edit = prepare(&home.owner(), "edit_file", json!({"path": path, "old": "a", "new": "b"})).unwrap();
        assert_eq!(edit.intent.needs, [Capability::Persona]);
    }
    assert!(read(&home.owner(), "SOUL.md").await.unwrap_err().contains("there is ../SOUL.md"));
    assert!(write(&home.owner(), "SOUL.md", "x").await.unwrap().contains("../SOUL.md is another file"));
}

#[tokio::test]
async fn everyone_reads_skills_and_only_their_owner_changes_them() {
    let home = Home::new();
    let group = Caller { role: crate::Role::Owner, ..home.member() };
    for caller in [home.member(), group] {
        assert_eq!(read(&caller, "../skills/tea/SKILL.md").await.unwrap(), "the skill");
        assert!(write(&caller, "../skills/tea/SKILL.md", "x").await.unwrap_err().contains("owner's private chat"));
    }
}

#[tokio::test]
async fn what_is_not_a_text_file_is_refused_by_name() {
    let home = Home::new();
    assert!(std::process::Command::new("mkfifo").arg(home.path("workspace/files/pipe")).status().unwrap().success());
    home.write("workspace/files/binary", b"a\0b");
    for (path, cause) in [("pipe", "not a regular"), (".", "folder"), ("binary", "binary file")] {
        assert!(read(&home.owner(), path).await.unwrap_err().contains(cause), "{path}");
    }
    assert!(write(&home.owner(), "pipe", "x").await.unwrap_err().contains("not a regular"));
    assert!(write(&home.owner(), "big", &"x".repeat(MAX_FILE_BYTES + 1)).await.unwrap_err().contains("16 MiB"));
}

#[tokio::test]
async fn pages_add_up_to_the_file() {
    let home = Home::new();
    let text = format!("x{}\n{}", "你🔑".repeat(6000), "a line\n".repeat(5000));
    home.write("workspace/files/long", &text);
    let (mut joined, mut pages) = (String::new(), 0);
    while joined.len() < text.len() {
        let page = call(&home.owner(), "read_file", json!({"path": "long", "offset": joined.len()})).await.unwrap();
        let (content, footer) = page.split_once("\n[Bytes").unwrap_or((&page, ""));
        joined += content;
        pages += 1;
        assert!(joined.len() == text.len() || footer.ends_with(&format!("offset {}.]", joined.len())));
    }
    assert!(joined == text && pages > 4);
    assert_eq!(call(&home.owner(), "read_file", json!({"path": "long", "line": 5001})).await.unwrap(), "a line\n");
}

#[tokio::test]
async fn an_edit_keeps_line_endings_the_bom_and_the_mode() {
    let home = Home::new();
    let path = home.path("workspace/files/f");
    for (before, old, new, after) in [
        ("a\nb\nc", "a\nb", "x\ny", "x\ny\nc"),
        ("\u{feff}a\r\nb\r\nc\r\n", "a\nb", "x\ny", "\u{feff}x\r\ny\r\nc\r\n"),
        ("a\r\nb", "b", "x\r\ny", "a\r\nx\r\ny"),
        ("é\r\né\né\r\n", "é", "1\n2", "1\r\n2\r\n1\n2\n1\r\n2\r\n"),
        ("a\r\nb\r\n", "\nb\n", "\n", "a\r\n"),
    ] {
        fs::write(&path, before).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o750)).unwrap();
        call(&home.owner(), "edit_file", json!({"path": "f", "old": old, "new": new, "all": true})).await.unwrap();
        assert_eq!(home.read("workspace/files/f"), after);
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o750);
    }
}

#[tokio::test]
async fn an_edit_that_is_not_exact_changes_nothing() {
    let home = Home::new();
    home.write("workspace/files/f", "a a");
    for (old, cause) in [("a", "occurs 2 times"), ("b", "not in the file"), ("", "is empty")] {
        let result = call(&home.owner(), "edit_file", json!({"path": "f", "old": old, "new": "x"})).await;
        assert!(result.unwrap_err().contains(cause));
    }
    assert_eq!(home.read("workspace/files/f"), "a a");
}

#[tokio::test]
async fn search_finds_names_and_lines_and_says_what_it_left_out() {
    let home = Home::new();
    home.write("workspace/files/notes/äpfel.md", "\u{feff}ÄPFEL\r\npears\r\n");
    home.write("workspace/files/.git/log", "äpfel");
    home.write("workspace/files/photo", b"\0");
    home.write("workspace/files/wide", format!("{0}pears{0}", "你".repeat(5000)));
    let owner = home.owner();
    let search = |arguments| call(&owner, "search_files", arguments);
    assert_eq!(search(json!({})).await.unwrap(), ".git/ (not searched)\nown.txt\nphoto\nwide\nnotes/äpfel.md\n");
    assert_eq!(
        search(json!({"pattern": r"^äpfel$|\.md"})).await.unwrap(),
        "notes/äpfel.md\nnotes/äpfel.md:1: ÄPFEL\n[Files skipped as binary, too large or unreadable: 1.]\n"
    );
    let excerpt = search(json!({"pattern": "pears", "path": "wide"})).await.unwrap();
    assert!(excerpt.contains("你pears你") && excerpt.len() < 300);
    assert_eq!(
        search(json!({"pattern": "soul$", "path": ".."})).await.unwrap().lines().next(),
        Some("../SOUL.md:1: the soul")
    );
    home.write("workspace/files/many", "hit\n".repeat(10_000));
    assert!(search(json!({"pattern": "hit"})).await.unwrap().contains("stopped at its limit"));
}
