use fastrand::Rng;
use serde_json::{Value, json};

use super::*;

const BOT: u64 = 7;
const ANN: u64 = 8;
const BOB: u64 = 9;

fn me() -> Me {
    Me { id: BOT, handle: "@my_bot".into(), name: "Mine".into() }
}

/// A message in a group, with these further fields.
fn message(from: u64, fields: Value) -> Value {
    let from = json!({"id": from, "is_bot": from == BOT, "first_name": "Ann", "last_name": "Lee"});
    let mut message = json!({"message_id": 5, "date": 99, "chat": {"id": -100, "type": "supergroup"}, "from": from});
    message.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    message
}

fn hear(fields: Value) -> Option<Event> {
    read(&json!({"update_id": 1, "message": message(ANN, fields)}).to_string(), &me()).event
}

/// The words, and whether they are for us.
fn words(fields: Value) -> (String, bool) {
    match hear(fields) {
        Some(Event { body: Body::Text { text, .. }, addressed, .. }) => (text, addressed),
        other => panic!("{other:?} has no words"),
    }
}

fn quote(fields: Value) -> Option<(String, bool)> {
    let Body::Text { quoted, .. } = hear(fields).unwrap().body else { panic!("no words") };
    quoted.map(|quote| (quote.text, quote.foreign))
}

#[test]
fn a_private_message_is_always_for_us() {
    let expected = Event {
        key: "7:8:5:99".into(),
        at: Address { chat: "8".into(), thread: String::new() },
        in_group: false,
        addressed: true,
        author: Author { id: "8".into(), name: "Ann Lee".into(), is_bot: false },
        message_id: Some("5".into()),
        sent_at: None,
        edit: None,
        album: None,
        body: Body::text("hi"),
    };
    assert_eq!(hear(json!({"chat": {"id": ANN, "type": "private"}, "text": "hi"})), Some(expected));
}

#[test]
fn mentions_and_commands_address_us() {
    for (text, read, addressed) in [
        ("hello", "hello", false),
        ("@my_bot, hello", "hello", true),
        ("😀 ask @MY_BOT about it", "😀 ask about it", true),
        ("你好@my_bot在吗", "你好在吗", true),
        ("@my_bot", "@my_bot", true),
        ("@my_bot2 hi", "@my_bot2 hi", false),
        ("ann@my_bot.example", "ann@my_bot.example", false),
        ("https://a.example/@my_bot", "https://a.example/@my_bot", false),
        ("/status", "/status", true),
        ("/approve@My_Bot 3", "/approve 3", true),
        ("@my_bot /new", "/new", true),
        ("/etc/hosts is a file", "/etc/hosts is a file", false),
    ] {
        assert_eq!(words(json!({"text": text})), (read.into(), addressed), "{text}");
    }
    assert_eq!(hear(json!({"text": "/status@other_bot"})), None);
}

#[test]
fn a_mention_in_code_or_in_a_forward_is_not_the_senders() {
    let code = json!([{"type": "code", "offset": 3, "length": 7}]);
    assert_eq!(words(json!({"text": "😀 @my_bot", "entities": code})), ("😀 @my_bot".into(), false));
    let forward = hear(json!({"text": "/new@my_bot", "forward_origin": {"type": "hidden_user"}})).unwrap();
    assert!(!forward.addressed && matches!(forward.body, Body::Text { forwarded: true, .. }));
}

#[test]
fn hidden_addresses_are_written_out_at_their_utf16_offsets() {
    let entities = json!([
        {"type": "text_link", "offset": 3, "length": 4, "url": "https://a.example"},
        {"type": "of_the_future", "offset": 0, "length": 2},
    ]);
    assert_eq!(words(json!({"text": "😀 this one", "entities": entities})).0, "😀 this (https://a.example) one");
}

#[test]
fn a_reply_carries_what_it_answers_and_whose_that_was() {
    let reply = |earlier: Value| json!({"text": "why?", "reply_to_message": earlier});
    let said = |from| message(from, json!({"text": "because"}));
    assert!(words(reply(said(BOT))).1 && !words(reply(said(BOB))).1);
    for (from, foreign) in [(BOT, false), (ANN, false), (BOB, true)] {
        assert_eq!(quote(reply(said(from))), Some(("because".into(), foreign)));
    }
    assert_eq!(quote(reply(message(ANN, json!({"text": "x", "forward_origin": {}})))), Some(("x".into(), true)));
    assert_eq!(quote(reply(message(ANN, json!({"photo": [{"file_id": "f"}]})))), Some(("[a photo]".into(), false)));
    assert_eq!(quote(json!({"text": "why?", "external_reply": {}, "quote": {"text": "x"}})), Some(("x".into(), true)));
}

#[test]
fn only_a_topic_is_a_thread() {
    assert_eq!(hear(json!({"text": "hi", "message_thread_id": 3})).unwrap().at.thread, "");
    let opening = message(BOT, json!({"message_id": 3, "forum_topic_created": {}}));
    let fields = json!({"text": "hi", "message_thread_id": 3, "is_topic_message": true, "reply_to_message": opening});
    let event = hear(fields).unwrap();
    assert_eq!((event.at.thread.as_str(), event.addressed, event.body), ("3", false, Body::text("hi")));
}

#[test]
fn what_cannot_be_read_is_named() {
    for (fields, name) in [
        (json!({"story": {}}), "a story"),
        (json!({"document": {}, "animation": {}}), "an animation"),
        (json!({"hologram": {}, "reply_markup": {}}), "content of the kind `hologram`"),
        (json!({"rich_message": {"blocks": [{"type": "scent"}]}}), "content of the kind `scent`"),
        (json!({"novelty": 1}), UNKNOWN_KIND),
        (json!({"text": 5}), UNKNOWN_KIND),
    ] {
        assert_eq!(hear(fields).unwrap().body, Body::unreadable(name));
    }
    for (fields, named) in [
        (json!({"photo": [], "caption": "@my_bot look"}), 1),
        (json!({"text": "@my_bot look", "hologram": {"file_id": "f"}}), 1),
        (json!({"text": "@my_bot look", "mood": {"color": 1}}), 0),
    ] {
        let event = hear(fields).unwrap();
        let Body::Text { text, unreadable, .. } = event.body else { panic!("no words") };
        assert_eq!((&*text, event.addressed, unreadable.len()), ("look", true, named));
    }
}

#[test]
fn places_dice_and_lists_become_words() {
    let location = json!({"latitude": 52.5, "longitude": -13.25});
    let card = "BEGIN:VCARD\nitem1.EMAIL;type=HOME:a@b.example\nPHOTO;ENCODING=b:AAAA\n ATEL\nEND:VCARD";
    for (fields, read) in [
        (
            json!({"venue": {"title": "Zoo", "address": "Main St", "location": location}, "location": location}),
            "[Place: Zoo; Main St; latitude 52.5, longitude -13.25]",
        ),
        (json!({"dice": {"emoji": "🎲", "value": 4}}), "[Dice: 🎲; it shows 4]"),
        (
            json!({"checklist": {"title": "Shop", "tasks": [{"text": "tea", "completion_date": 9}, {"text": "jam"}]}}),
            "[Checklist: Shop]\n- [x] tea\n- [ ] jam",
        ),
        (
            json!({"contact": {"first_name": "Bo", "phone_number": "+1", "vcard": card}}),
            "[Contact: Bo; +1; item1.EMAIL;type=HOME:a@b.example]",
        ),
    ] {
        assert_eq!(words(fields).0, read);
    }
}

fn rich_message() -> Value {
    let paragraph = |text: Value| json!({"type": "paragraph", "text": text});
    let link = json!({"type": "url", "text": {"type": "bold", "text": "this"}, "url": "https://a.example"});
    json!({"rich_message": {"blocks": [
        {"type": "heading", "text": "Title", "size": 2},
        paragraph(json!(["See ", link, " ", {"type": "mention", "text": "@my_bot", "username": "my_bot"}])),
        {"type": "list", "items": [{"label": "1.", "value": 1, "blocks": [paragraph(json!("one"))]}]},
        {"type": "table", "cells": [[{"text": "a", "colspan": 2}], [{"text": "b|c"}, {}]], "caption": "Sums"},
        {"type": "details", "summary": "More", "blocks": [{"type": "pre", "text": "x", "language": "c"}]},
        {"type": "blockquote", "blocks": [paragraph(json!("said"))], "credit": "Ann"},
        {"type": "photo", "photo": [{"file_id": "f"}], "caption": {"text": "A cat"}},
    ]}})
}

#[test]
fn a_rich_message_becomes_markdown_and_files() {
    let event = hear(rich_message()).unwrap();
    let Body::Text { text, attachments, unreadable, .. } = event.body else { panic!("no words") };
    let expected = "## Title\n\nSee **this** (https://a.example) \n\n1. one\n\n| a |  |\n| --- | --- |\n| b\\|c |  |\n\nSums\n\n\
                    More\n\n```c\nx\n```\n\n> said\n\nAnn\n\nA cat";
    assert_eq!((&*text, event.addressed, attachments.len(), unreadable.len()), (expected, true, 1, 0));
}

#[test]
fn a_cell_that_spans_rows_leaves_the_others_under_their_headings() {
    let cells =
        json!([[{"text": "Ann", "rowspan": 2}, {"text": "1"}], [{"text": "2"}], [{"text": "Bo"}, {"text": "3"}]]);
    let table = json!({"rich_message": {"blocks": [{"type": "table", "cells": cells}]}});
    assert_eq!(words(table).0, "| Ann | 1 |\n| --- | --- |\n|  | 2 |\n| Bo | 3 |");
}

#[test]
fn what_a_polls_options_show_is_read_or_named() {
    let options = json!([
        {"text": "a", "media": {"sticker": {"emoji": "🍕"}}},
        {"text": "b", "media": {"photo": [{"file_id": "f"}]}},
        {"text": "c", "media": {"live_photo": {"file_id": "g"}}},
    ]);
    let event = hear(json!({"poll": {"question": "Which?", "options": options}})).unwrap();
    let Body::Text { text, attachments, unreadable, .. } = event.body else { panic!("no words") };
    assert_eq!(text, "[Poll: Which?]\n- a\n- b\n- c\n[Sticker: 🍕]");
    assert_eq!((attachments.len(), unreadable), (1, vec!["a live photo".to_owned()]));
}

#[test]
fn an_edit_names_its_message_and_other_changes_are_none() {
    let edit = |fields| read(&json!({"update_id": 1, "edited_message": message(ANN, fields)}).to_string(), &me()).event;
    let (original, edited) =
        (hear(json!({"text": "5pm"})).unwrap(), edit(json!({"text": "7pm", "edit_date": 100})).unwrap());
    assert!(edited.key != original.key && edited.edit.unwrap().original == original.key);
    assert_eq!(edit(json!({"text": "hi"})), None);
    assert_eq!(edit(json!({"text": "hi", "edit_date": 100 + EDITABLE_FOR})), None);
    assert_eq!(edit(json!({"location": {"live_period": 60}, "edit_date": 100})), None);
}

#[test]
fn words_survive_whatever_is_wrong_around_them() {
    for field in ["entities", "reply_to_message", "quote"] {
        for value in [json!(7), json!({}), json!([{"type": "bold"}])] {
            assert_eq!(words(json!({"text": "@my_bot hi", field: value})), ("hi".into(), true), "{field}");
        }
    }
}

#[test]
fn reports_await_no_answer() {
    for field in ["new_chat_members", "pinned_message", "forum_topic_created", "migrate_from_chat_id"] {
        assert_eq!(hear(json!({field: {}})), None, "{field}");
    }
    assert_eq!(hear(json!({"migrate_to_chat_id": -200})).unwrap().body, Body::Moved { chat: "-200".into() });
}

#[test]
fn whoever_writes_in_a_chats_name_is_that_chat() {
    let author = |automatic| {
        let fields =
            json!({"text": "x", "sender_chat": {"id": -5, "title": "News"}, "is_automatic_forward": automatic});
        hear(fields).unwrap().author
    };
    assert_eq!(author(false), Author { id: "-5".into(), name: "News".into(), is_bot: false });
    assert!(author(true).is_bot);
}

#[test]
fn a_press_is_its_command_from_whoever_pressed() {
    let from = &message(BOB, json!({}))["from"];
    let press = json!({"id": "p1", "from": from, "message": message(BOT, json!({})), "data": "/approve 3"});
    let ParsedUpdate { event, press, .. } = read(&json!({"update_id": 1, "callback_query": press}).to_string(), &me());
    let event = event.unwrap();
    assert_eq!((event.author.id.as_str(), event.addressed, event.body), ("9", true, Body::text("/approve 3")));
    assert_eq!(press.unwrap().0, "p1");
}

#[test]
fn random_damage_to_a_message_never_silences_its_sender() {
    const PIECES: [&str; 10] = ["@my_bot", "@", "/", "/new", " ", "\n", "😀", "你", "ı", ","];
    const FIELDS: [&str; 8] =
        ["text", "caption", "entities", "caption_entities", "reply_to_message", "quote", "photo", "novelty"];
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let text: String = (0..rng.usize(..12)).map(|_| rng.choice(PIECES).unwrap()).collect();
        let mut number = || json!(rng.choice([0, 1, 2, 3, 8, u64::MAX]));
        let entity = json!({"type": "code", "offset": number(), "length": number(), "url": "u"});
        let values = [json!(null), json!(-1), json!(text), json!([entity]), json!({"text": text}), json!([[]])];
        let mut fields = json!({"chat": {"id": ANN}, "text": text, "entities": [entity]});
        for _ in 0..rng.usize(..3) {
            fields[rng.choice(FIELDS).unwrap()] = rng.choice(&values).unwrap().clone();
        }
        assert_eq!(hear(fields.clone()).map(|event| event.author.id), Some("8".into()), "seed {seed}: {fields}");
    }
}

#[test]
fn half_an_emoji_costs_neither_the_words_nor_the_sender() {
    let update = json!({"update_id": 1, "message": message(ANN, json!({"text": "hi HALF"}))}).to_string();
    let event = read(&update.replace("HALF", r"\ud83d").replace("Lee", r"\ude00"), &me()).event.unwrap();
    assert_eq!((event.body, event.author.name), (Body::text("hi \u{fffd}"), "Ann \u{fffd}".into()));
}

#[test]
fn fuzz_an_update_is_for_us_in_private_and_has_ids_that_can_be_answered() {
    let entities = json!([{"type": "text_link", "offset": 3, "length": 4, "url": "u"}, {"type": "code", "offset": 0, "length": 2}]);
    let photo = json!({"photo": [{"file_id": "f", "width": 9}], "caption": "/new@my_bot 3", "media_group_id": "7"});
    let reply =
        json!({"text": "😀 this @my_bot, 你好", "entities": entities, "reply_to_message": message(BOB, photo.clone())});
    let topic = json!({"chat": {"id": ANN}, "is_topic_message": true, "message_thread_id": 3, "sticker": {}});
    let press =
        json!({"id": "p", "from": message(BOB, json!({}))["from"], "message": message(BOT, json!({})), "data": "/a"});
    let mut samples =
        Vec::from_iter([photo, reply, topic, rich_message()].map(|fields| json!({"message": message(ANN, fields)})));
    samples.push(json!({"edited_message": message(ANN, json!({"text": "a", "edit_date": 100}))}));
    samples.push(json!({"callback_query": press}));
    let check = |json: &str| {
        let Some(event) = read(json, &me()).event else { return false };
        assert!(event.key.starts_with("7:") && (event.addressed || event.in_group));
        assert_eq!(event.in_group, event.at.chat.parse::<i64>().unwrap() < 0);
        true
    };
    fuzzer::json(&samples, |update| check(&update.to_string()));
    fuzzer::text(&[&samples[0].to_string(), &samples[1].to_string()], check);
}
