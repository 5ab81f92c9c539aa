//! Pictures, documents and speech, in and out.

use serde_json::json;

use super::stage::{GROUP, MEMBER, OWNER, Stage};
use crate::fakes::model::{Gate, Reply, png};
use crate::fakes::platform::{File, FileKind, Place, Platform};
use crate::world::contents;

pub fn picture(label: &str) -> File {
    File { kind: FileKind::Picture, name: "cat.png".into(), content: png(8, 8, label) }
}

pub fn document(name: &str, content: impl Into<Vec<u8>>) -> File {
    File { kind: FileKind::Document, name: name.into(), content: content.into() }
}

pub fn voice(words: &str) -> File {
    File { kind: FileKind::Voice, name: "voice.ogg".into(), content: format!("OggS{words}").into() }
}

/// With the daemon down meanwhile, so that the test's own pace cannot pull the album apart.
pub async fn an_album_is_one_turn_and_stays_in_sight<P: Platform>() {
    let (mut stage, thread) = (Stage::<P>::started().await, Place::Thread { group: GROUP, thread: 1 });
    stage.at(thread, MEMBER).exchange("hello", "hello").await;
    stage.world.stop().await;
    stage.at(thread, MEMBER).send("which is best?", ["one", "two", "three"].map(picture).into());
    stage.start().await;
    let asked = stage.world.model.request(2).await;
    assert!(asked.mentions("which is best?"));
    assert_eq!(asked.images(), 3);

    stage.at(thread, MEMBER).sees("A picture").await;
    stage.at(thread, MEMBER).exchange("and the worst?", "and the worst?").await;
    assert_eq!(stage.world.model.request(3).await.images(), 3);
}

pub async fn a_burst_is_one_turn<P: Platform>() {
    let (mut stage, gate) = (Stage::<P>::new(), Gate::default());
    stage.set("join_bursts", "true");
    stage.start().await;
    let held = gate.clone();
    stage.world.model.answer_by(move |asked| match asked.mentions("three") {
        true => Reply::text("All of it."),
        false => Reply::text("Too soon.").held(&held),
    });
    let owner = stage.private(OWNER);
    ["one", "two", "three"].iter().for_each(|words| drop(owner.say(words)));
    owner.sees("All of it.").await;
    gate.open();
    assert_eq!(owner.settled().await, ["All of it."]);
    assert_eq!(stage.world.model.requests().pop().unwrap().turns.len(), 3);
}

pub async fn a_document_lands_in_its_scope_and_is_read<P: Platform>() {
    let stage = Stage::<P>::started().await;
    stage.private(MEMBER).send("", vec![document("../../预算 2027.csv", "rent,950\n")]);
    let answer = stage.private(MEMBER).sees("rent,950").await;
    assert_has!(answer.text, "预算 2027.csv");
    assert_has!(contents(&stage.world.home().join("scopes")), "rent,950");
    assert!(!contents(&stage.world.home().join("workspace")).contains("rent,950"));

    let asked = stage.world.model.request(1).await;
    let path = asked.last_text().split('"').nth(1).unwrap();
    stage.world.model.script([Reply::call("read_file", json!({"path": path}))]);
    stage.private(MEMBER).say("read it again");
    assert_eq!(stage.world.model.request(3).await.results(), ["rent,950\n"]);
}

pub async fn a_voice_message_is_transcribed<P: Platform>() {
    let mut stage = Stage::<P>::new();
    stage.world.set("providers.fake.kind", "'groq'");
    stage.start().await;
    stage.private(OWNER).send("", vec![voice("buy some milk")]);
    assert_has!(stage.private(OWNER).sees("buy some milk").await.text, "A voice message");
}

pub async fn a_file_that_is_too_large_is_named_with_the_limit<P: Platform>() {
    let stage = Stage::<P>::started().await;
    let film = document("film.mkv", vec![1; P::TOO_LARGE_TO_FETCH.unwrap_or(100_000_001)]);
    stage.private(OWNER).send("", vec![film]);
    assert_has!(stage.private(OWNER).sees("I could not take in film.mkv").await.text, " MB");
    assert!(stage.world.model.request(1).await.mentions("you cannot read it"));
    assert_eq!(contents(&stage.world.home().join("workspace/files")), "");
}

pub async fn files_and_pictures_go_out<P: Platform>() {
    let stage = Stage::<P>::started().await;
    let files = [document("预算.csv", "rent,950\n"), picture("pixels")];
    stage.world.write("workspace/files/other", "");
    let mut calls = Reply::default();
    for File { name, content, .. } in &files {
        std::fs::write(stage.world.home().join("workspace/files").join(name), content).unwrap();
        calls = calls.and_call("send_message", json!({"file": name}));
    }
    stage.world.model.script([calls, Reply::text("There.")]);
    stage.private(OWNER).exchange("send them", "There.").await;
    let sent: Vec<_> = stage.private(OWNER).shown().into_iter().filter_map(|shown| shown.file).collect();
    assert_eq!(
        sent.iter().map(|file| (file.kind, &file.content)).collect::<Vec<_>>(),
        files.each_ref().map(|file| (file.kind, &file.content))
    );
    assert_eq!(sent[0].name, files[0].name);
}

pub async fn a_file_goes_back_under_the_name_that_it_came_with<P: Platform>() {
    let stage = Stage::<P>::started().await;
    let names = ["Mom's Q&A #2.txt", "बिजली का बिल.txt"].map(|name| (name, name));
    for (given, expected) in names.into_iter().chain([("Re\u{301}sume\u{301}.txt", "Résumé.txt")]) {
        let calls = stage.world.model.requests().len();
        stage.world.model.script([Reply::text(format!("Got {calls}."))]);
        stage.private(OWNER).send("", vec![document(given, "rent,950\n")]);
        stage.private(OWNER).sees(&format!("Got {calls}.")).await;
        let asked = stage.world.model.request(calls + 1).await;
        let path = asked.last_text().split('"').nth(1).unwrap();
        assert!(path.ends_with(expected), "{path}");

        stage
            .world
            .model
            .script([Reply::call("send_message", json!({"file": path})), Reply::text(format!("Sent {calls}."))]);
        stage.private(OWNER).exchange("send it back", &format!("Sent {calls}.")).await;
        let sent = stage.private(OWNER).shown().into_iter().rev().find_map(|shown| shown.file).unwrap();
        assert_eq!(sent.name, expected);
    }
}
