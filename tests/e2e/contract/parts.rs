//! What a message holds besides its own text and files, and the sign that it has arrived.

use serde_json::json;

use super::files::document;
use super::stage::{GROUP, MEMBER, OWNER, STRANGER, Stage};
use crate::fakes::model::{Gate, Reply};
use crate::fakes::platform::{Part, Place, Platform, Said};
use crate::wait;

pub async fn a_reply_brings_the_file<P: Platform>() {
    let stage = Stage::<P>::started().await;
    let (other, member) = (stage.at(Place::Group(GROUP), STRANGER), stage.at(Place::Group(GROUP), MEMBER));
    let id =
        other.post(Said { mentions_the_bot: false, files: vec![document("a.csv", "rent,950")], ..other.message("") });
    member.post(Said { reply_to: Some(id), ..member.message("how much?") });
    assert_has!(member.sees("rent,950").await.text, "how much?");

    // The bot's own file, in a private chat.
    let owner = stage.private(OWNER);
    stage.world.write("workspace/files/b.csv", "food,300");
    stage.world.model.script([Reply::call("send_message", json!({"file": "b.csv"})), Reply::text("There.")]);
    owner.exchange("send it", "There.").await;
    let sent = owner.shown().into_iter().find(|shown| shown.file.is_some()).unwrap();
    owner.post(Said { reply_to: Some(sent.id), ..owner.message("and this?") });
    assert_has!(owner.sees("food,300").await.text, "and this?");
}

pub async fn locations_contacts_stickers_and_polls_become_words<P: Platform>() {
    let stage = Stage::<P>::started().await;
    let owner = stage.private(OWNER);
    stage.world.model.answer_by(|asked| Reply::text(format!("Answer {}.", asked.turns.len() / 2)));
    for (number, part) in P::PARTS.iter().enumerate() {
        owner.post(Said { part: Some(*part), ..owner.message("") });
        owner.sees(&format!("Answer {number}.")).await;
        let words = match part {
            Part::Location => "latitude 52.52, longitude 13.405]",
            Part::Contact => "[Contact: Person7",
            Part::Sticker => "[Sticker",
            Part::Poll => "[Poll: Lunch?]\n- pizza\n- soup",
            Part::Unknown => unreachable!(),
        };
        assert_has!(stage.world.model.request(number + 1).await.last_text(), words);
    }
    assert_eq!(owner.settled().await.len(), P::PARTS.len());
}

pub async fn a_part_that_cannot_be_read_is_named_to_both<P: Platform>() {
    let stage = Stage::<P>::started().await;
    stage.world.model.answer_by(|_| Reply::text("Sorry."));
    for (number, person, text) in [(1, OWNER, ""), (2, MEMBER, "look at this")] {
        let seat = stage.private(person);
        seat.post(Said { part: Some(Part::Unknown), ..seat.message(text) });
        let notice = seat.sees("I cannot read content of the kind ").await.text;
        let kind = notice.split_once("kind ").unwrap().1.split_once(',').unwrap().0;
        let asked = stage.world.model.request(number).await;
        assert!(asked.mentions(text) && asked.mentions(&format!("has been told: content of the kind `{kind}`")));
        seat.sees("Sorry.").await;
    }
}

pub async fn a_reaction_shows_arrival_where_typing_cannot<P: Platform>() {
    let (mut stage, gate) = (Stage::<P>::started().await, Gate::default());
    stage.world.model.script([Reply::text("Never").held(&Gate::default()), Reply::text("One.").held(&gate)]);
    let strangers = stage.private(STRANGER).say("let me in");
    let first = stage.private(OWNER).say("one");
    stage.world.model.request(1).await;
    if P::HAS_TYPING {
        wait::until("typing", || stage.platform.has_sign_of_life(Place::Private(OWNER))).await;
        return assert!(!stage.platform.has_reaction(&first));
    }
    // This one waits behind the first.
    let ids = [first, stage.private(OWNER).say("two")];
    wait::until("the reactions", || ids.iter().all(|id| stage.platform.has_reaction(id))).await;
    assert!(!stage.platform.has_reaction(&strangers));

    stage.restart().await;
    let third = stage.private(OWNER).say("three");
    wait::until("a reaction from the new process", || stage.platform.has_reaction(&third)).await;
    gate.open();
    stage.private(OWNER).sees("three").await;
    wait::until("the reactions to go", || !ids.iter().chain([&third]).any(|id| stage.platform.has_reaction(id))).await;
}
