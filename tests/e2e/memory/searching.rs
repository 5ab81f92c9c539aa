//! What a hit tells the model, and reading around it.

use serde_json::json;

use super::{call, last_request, search};
use crate::fakes::model::Reply;
use crate::world::World;

fn first_id(result: &str) -> &str {
    result.split_once("- (").unwrap().1.split_once(',').unwrap().0
}

fn texts(result: &str) -> Vec<&str> {
    result.lines().skip(1).map(|line| line.split_once(") ").unwrap().1).collect()
}

#[tokio::test]
async fn a_hit_says_who_when_and_where_and_the_turns_around_it_are_read_in_order_within_the_scope() {
    let mut world = World::new();
    world.set_clock("2031-03-04T12:00:00Z");
    world.start().await;
    let owner = world.owner();
    for number in 0..8 {
        world.model.script([Reply::text(format!("Answer {number}"))]);
        owner.ask(&if number == 4 { "Which plumber?".into() } else { format!("Question {number}") }).await;
        world.model.script([Reply::text("Elsewhere")]);
        world.cli(&["chat", "-m", "Meanwhile"]).await;
    }
    owner.ask("/new").await;

    let hit = search(&world, &owner, "plumber").await;
    assert_has!(hit, ", Tue 2031-03-04 12:0");
    assert_has!(hit, ", user, conversation 1 on telegram) Which plumber?");
    let read = json!({ "around": first_id(&hit) });
    let passage = call(&world, &owner, "Read on", "memory_search", read.clone()).await;
    let expected = "Answer 1|Question 2|Answer 2|Question 3|Answer 3|Which plumber?|Answer 4|Question 5|Answer 5|Question 6|Answer 6";
    assert_eq!(texts(&passage).join("|"), expected);
    assert_has!(passage, "assistant, conversation 1 on telegram) Answer 4");
    let earlier = call(&world, &owner, "Go back", "memory_search", json!({ "around": first_id(&passage) })).await;
    assert_eq!(texts(&earlier)[..4], ["Question 0", "Answer 0", "Question 1", "Answer 1"]);

    assert_has!(call(&world, &world.member(), "Read on", "memory_search", read).await, "no memory with the id");
    assert_has!(call(&world, &owner, "Look", "memory_search", json!({})).await, "Give `query`");
    assert_eq!(world.json(&["memory", "search", "plumber"]).await[0]["speaker"], "user");
}

#[tokio::test]
async fn an_imported_conversation_is_read_in_order_too() {
    let world = World::started().await;
    let lines =
        [("may", "Ann: Any news?"), ("june", "Cy: Hello"), ("may", "Bob: I joined a choir."), ("may", "Ann: Where?")];
    let line = |(id, (conversation, text))| {
        json!({"id": id, "conversation": conversation, "text": text, "at": "2023-05-08T13:56:00Z"}).to_string() + "\n"
    };
    world.write("in.jsonl", &(0..).zip(lines).map(line).collect::<String>());
    world.cli(&["memory", "import", ".steadyclaw/in.jsonl"]).await;
    assert_has!(search(&world, &world.owner(), "choir").await, "- (2, Mon 2023-05-08 13:56, in may) Bob:");
    let passage = call(&world, &world.owner(), "Read on", "memory_search", json!({"around": 2})).await;
    assert_eq!(texts(&passage), ["Ann: Any news?", "Bob: I joined a choir.", "Ann: Where?"]);
}

#[tokio::test]
async fn a_long_question_recalls_a_fact_with_which_it_shares_one_rare_word() {
    let world = World::new();
    let boiler = "The boiler is a Vaillant ecoTEC from 2019, and Huber in Graz services it each October under contract";
    let others = (0..300).map(|number| format!("Locker {number} at the club belongs to member {}", number * 7));
    let facts = others.chain([boiler.into(), "Guests arriving on Friday evening want the radiators warm".into()]);
    world.write(
        "in.jsonl",
        &facts.map(|text| json!({"kind": "fact", "text": text}).to_string() + "\n").collect::<String>(),
    );
    world.cli(&["memory", "import", ".steadyclaw/in.jsonl"]).await;
    let world = world.running().await;
    world.model.answer_by(|_| Reply::text("Well."));
    let short = "We have guests arriving on Friday evening, the radiators upstairs stay cold and never get warm, and \
                 something keeps knocking at night, so whom should I ring about the boiler before the weekend?";
    let rambling: String = (0..150).map(|number| format!("word{number}x ")).collect();
    for question in [short.to_owned(), format!("{rambling} {short} {rambling}")] {
        world.owner().ask(&question).await;
        let asked = last_request(&world);
        assert!(asked.mentions(boiler) && !asked.mentions("Locker"), "{}", asked.last_text());
        world.owner().ask("/new").await;
    }
}
