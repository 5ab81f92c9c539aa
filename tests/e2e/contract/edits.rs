//! People edit their messages, before and after the answer.

use super::files::document;
use super::stage::{GROUP, MEMBER, OWNER, Stage};
use crate::fakes::model::{Asked, Gate, Reply};
use crate::fakes::platform::{Place, Platform, Said};
use crate::fakes::telegram::Telegram;
use crate::wait;
use crate::world::contents;

fn count(asked: &Asked, words: &str) -> usize {
    asked.turns.iter().map(|turn| turn.text().matches(words).count()).sum()
}

pub async fn an_edit_replaces_a_message_that_is_being_answered<P: Platform>() {
    let stage = Stage::<P>::started().await;
    for place in [Place::Private(OWNER), Place::Thread { group: GROUP, thread: 1 }] {
        let seat = stage.at(place, OWNER);
        stage.world.model.script([Reply::text("At five").then_stalling(), Reply::text("At seven.")]);
        let id = seat.say("remind me at 5pm");
        seat.sees_draft("At five").await;
        stage.platform.edit(&id, "remind me at 7pm");
        seat.sees("At seven.").await;
        assert_eq!(seat.settled().await, ["At seven."]);
        let asked = stage.world.model.requests().pop().unwrap();
        assert!(asked.turns.len() == 1 && asked.mentions("remind me at 7pm") && !asked.mentions("edited"));
    }
}

pub async fn an_edit_of_a_waiting_message_keeps_its_place_through_a_crash<P: Platform>() {
    let mut stage = Stage::<P>::started().await;
    stage.world.model.script([Reply::text("Never").held(&Gate::default())]);
    stage.private(OWNER).say("first");
    stage.world.model.request(1).await;
    let id = stage.private(OWNER).say("at 5pm");
    stage.private(OWNER).say("last");
    stage.platform.edit(&id, "at 7pm");
    // The command's answer shows that all before it is stored.
    stage.private(OWNER).settled().await;
    assert_eq!(stage.world.model.requests().len(), 1);
    stage.restart().await;
    stage.private(OWNER).sees("last").await;
    let asked = stage.world.model.requests().pop().unwrap();
    let place = |words| asked.turns.iter().position(|turn| turn.text().contains(words)).unwrap();
    assert!(place("first") < place("] at 7pm") && place("] at 7pm") < place("last") && !asked.mentions("5pm"));
}

pub async fn an_edit_of_an_answered_message_is_a_correction_once<P: Platform>() {
    let mut stage = Stage::<P>::started().await;
    stage.world.model.answer_by(|asked| Reply::text(format!("Answer {}.", asked.turns.len() / 2)));
    let id = stage.private(OWNER).say("https://a.example/ at 5pm");
    stage.private(OWNER).sees("Answer 0.").await;
    stage.platform.touch(&id);
    // The last edit goes back to the first words.
    for (number, time) in [(1, "7pm"), (2, "5pm")] {
        stage.platform.edit(&id, &format!("https://a.example/ at {time}"));
        stage.private(OWNER).sees(&format!("Answer {number}.")).await;
        let asked = stage.world.model.request(number + 1).await;
        assert_has!(asked.last_text(), "they have edited their message of ");
        assert!(asked.last_text().ends_with(&format!("which now reads)\nhttps://a.example/ at {time}")));
    }
    stage.world.stop().await;
    stage.start().await;
    stage.platform.touch(&id);
    stage.platform.redeliver(&id);
    stage.private(OWNER).exchange("thanks", "Answer 3.").await;
    let asked = stage.world.model.request(4).await;
    assert_eq!((count(&asked, "edited"), count(&asked, "thanks"), count(&asked, "A preview")), (2, 1, 0));
}

pub async fn an_edit_brings_back_a_stopped_message_and_no_file_twice<P: Platform>() {
    let stage = Stage::<P>::started().await;
    let owner = stage.private(OWNER);
    stage.world.model.script([
        Reply::text("Never").held(&Gate::default()),
        Reply::text("It is 950."),
        Reply::text("Yes."),
    ]);
    let file = owner.post(Said { files: vec![document("rent.csv", "rent,950")], ..owner.message("") });
    stage.world.model.request(1).await;
    owner.exchange("/stop", "Stopped").await;
    let id = owner.post(Said { reply_to: Some(file), ..owner.message("how mcuh?") });
    owner.sees("It is 950.").await;
    stage.platform.edit(&id, "how much?");
    owner.sees("Yes.").await;
    assert_eq!(count(&stage.world.model.request(3).await, "rent,950"), 1);

    // On Slack the reply went to a thread, so the file is still stopped here.
    owner.exchange("/new", "fresh").await;
    stage.world.model.script([Reply::text("Never").held(&Gate::default())]);
    let id = owner.say("a tpyo");
    stage.world.model.request(4).await;
    owner.say("/stop");
    owner.settled().await;
    stage.platform.edit(&id, "a typo");
    owner.sees("] a typo").await;
    assert!(!stage.world.model.request(5).await.mentions("tpyo"));
}

/// In a thread, a command that is in no menu is an ordinary message on every platform.
pub async fn an_edited_command_does_not_run_again<P: Platform>() {
    let stage = Stage::<P>::started().await;
    let thread = stage.at(Place::Thread { group: GROUP, thread: 1 }, OWNER);
    let id = thread.say("/start");
    thread.sees("These commands").await;
    stage.platform.edit(&id, "/start now");
    thread.sees("Please send a new one").await;
    stage.platform.redeliver(&id);
    assert_eq!((thread.settled().await.len(), stage.world.model.requests().len()), (2, 0));
}

#[tokio::test]
async fn an_edit_keeps_the_stopped_file_that_its_message_carries() {
    let (stage, gate) = (Stage::<Telegram>::started().await, Gate::default());
    let owner = stage.private(OWNER);
    stage.world.model.script([
        Reply::text("Never").held(&Gate::default()),
        Reply::text("Pardon?").held(&gate),
        Reply::text("It is 950."),
    ]);
    owner.send("", vec![document("rent.csv", "rent,950")]);
    stage.world.model.request(1).await;
    owner.exchange("/stop", "Stopped").await;
    let id = owner.say("how mcuh?");
    stage.world.model.request(2).await;
    stage.platform.edit(&id, "how much?");
    owner.settled().await;
    gate.open();
    let asked = stage.world.model.request(3).await;
    assert_eq!((count(&asked, "rent,950"), count(&asked, "how much?")), (1, 1));
}

/// An edit is refused just when its message has no checksum.
#[tokio::test]
async fn forgetting_and_deleting_drop_the_checksums_of_their_own_chats() {
    let stage = Stage::<Telegram>::started().await;
    let (world, owner, member) = (&stage.world, stage.private(OWNER), stage.private(MEMBER));
    let refusals = || owner.texts().iter().filter(|text| text.contains("Please send a new one")).count();
    let pin = owner.say("my PIN is 4711");
    owner.sees("my PIN is 4711").await;
    let session = world.json(&["sessions", "list"]).await[0]["id"].to_string();
    let tea = member.say("tea at 5pm");
    member.sees("tea at 5pm").await;

    let fact = world.json(&["memory", "add", "my PIN is 4711"]).await;
    world.cli(&["memory", "forget", fact["id"].as_str().unwrap()]).await;
    stage.platform.edit(&pin, "my PIN is 4711!");
    wait::until("the first refusal", || refusals() == 1).await;

    let code = owner.say("the gate opens with 0815");
    owner.sees("opens with 0815").await;
    stage.until_none("waiting_messages").await;
    world.cli(&["sessions", "delete", &session]).await;
    stage.platform.edit(&code, "the gate opens with 0815!");
    wait::until("the second refusal", || refusals() == 2).await;

    stage.platform.edit(&tea, "tea at 7pm");
    member.sees("tea at 7pm").await;
}

#[tokio::test]
async fn an_edit_keeps_the_files_that_have_been_read() {
    let stage = Stage::<Telegram>::started().await;
    let (world, owner) = (&stage.world, stage.private(OWNER));
    world.model.script([Reply::text("Never").held(&Gate::default()), Reply::text("Never").held(&Gate::default())]);
    let id = owner.post(Said { files: vec![document("rent.csv", "rent,950")], ..owner.message("how mcuh?") });
    world.model.request(1).await;
    for (number, caption) in [(2, "how much?"), (3, "how much is it?")] {
        stage.platform.edit(&id, caption);
        let asked = world.model.request(number).await;
        assert_eq!((count(&asked, "rent,950"), count(&asked, caption), count(&asked, "how m")), (1, 1, 1));
    }
    assert_eq!(contents(&world.home().join("workspace/files/received")), "rent,950");
}
