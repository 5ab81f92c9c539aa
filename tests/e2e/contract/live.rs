//! What a chat shows while its turn is at work, and that none of it stays.

use serde_json::json;

use super::stage::{GROUP, OWNER, REPEAT_MARK, Stage};
use crate::fakes::model::{Gate, Reply};
use crate::fakes::platform::{Place, Platform};
use crate::wait;

/// A platform may have a different kind of draft in each.
const PLACES: [Place; 2] = [Place::Private(OWNER), THREAD];
const THREAD: Place = Place::Thread { group: GROUP, thread: 1 };

pub async fn there_is_a_sign_of_life_and_it_leaves_no_trace<P: Platform>() {
    let stage = Stage::<P>::started().await;
    for place in PLACES {
        let (seat, gate) = (stage.at(place, OWNER), Gate::default());
        stage.world.model.script([Reply::text("Done.").held(&gate)]);
        seat.say("think");
        wait::until("a sign of life", || stage.platform.has_sign_of_life(place)).await;
        gate.open();
        seat.sees("Done.").await;
        assert_eq!(seat.settled().await, ["Done."]);
    }
}

pub async fn a_streamed_reply_ends_as_the_text_once<P: Platform>() {
    let stage = Stage::<P>::started().await;
    let words: Vec<_> = (0..1500).map(|number| format!("w{number:04}")).collect();
    for place in PLACES {
        let (seat, gate) = (stage.at(place, OWNER), Gate::default());
        stage.world.model.script([Reply::text(words.join(" ")).unfinished_until(&gate)]);
        seat.say("talk");
        seat.sees_draft("w0000 w0001").await;
        gate.open();
        stage.until_none("waiting_messages").await;
        assert!(seat.settled().await.join(" ").split_whitespace().eq(&words), "{place:?}");
    }
}

pub async fn a_running_call_is_shown_and_then_gone<P: Platform>() {
    let stage = Stage::<P>::started().await;
    let (owner, command) = (stage.private(OWNER), "until [ -e go ]; do sleep 0.05; done");
    stage.world.model.script([Reply::call("shell", json!({"command": command})), Reply::text("Done.")]);
    owner.say("wait");
    owner.sees_draft("until [ -e go ]").await;
    stage.world.write("workspace/files/go", "");
    owner.sees("Done.").await;
    assert_eq!(owner.settled().await, ["Done."]);
}

pub async fn a_stopped_draft_is_taken_away<P: Platform>() {
    let stage = Stage::<P>::started().await;
    for place in PLACES {
        let seat = stage.at(place, OWNER);
        stage.world.model.script([Reply::text("Half a thought").then_stalling()]);
        seat.say("talk");
        seat.sees_draft("Half a thought").await;
        seat.exchange("/stop", "Stopped").await;
        assert_eq!(seat.settled().await.len(), 1, "{place:?}");
    }
}

pub async fn a_draft_is_finished_after_a_crash<P: Platform>() {
    let mut stage = Stage::<P>::started().await;
    stage.world.model.script([Reply::text("First try").then_stalling(), Reply::text("Second try")]);
    stage.at(THREAD, OWNER).say("talk");
    stage.at(THREAD, OWNER).sees_draft("First try").await;
    stage.until_none("waiting_deliveries").await;
    stage.restart().await;
    stage.at(THREAD, OWNER).sees("Second try").await;
    assert_eq!(stage.at(THREAD, OWNER).settled().await, ["Second try"]);

    // The draft is in the chat, and its id was not stored.
    stage.world.stop().await;
    stage.start_with(&[("STEADYCLAW_CRASH_AT", "draft.posted")]).await;
    stage.world.model.script([Reply::text("Third try").then_stalling(), Reply::text("Fourth try")]);
    stage.at(THREAD, OWNER).say("again");
    stage.world.model.request(3).await;
    assert_eq!(stage.world.ended().await, Some(137));
    stage.start().await;
    stage.at(THREAD, OWNER).sees("Fourth try").await;
    if P::NEVER_REPEATS {
        assert_eq!(stage.at(THREAD, OWNER).settled().await, ["Second try", "Fourth try"]);
    } else {
        assert_has!(stage.at(THREAD, OWNER).sees("Fourth try").await.text, REPEAT_MARK);
    }
}
