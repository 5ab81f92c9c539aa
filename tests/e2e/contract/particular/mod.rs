//! What holds on only some platforms.

mod discord;
mod feishu;
mod slack;

use super::files::document;
use super::stage::{ACCOUNT, GROUP, MEMBER, OWNER, STRANGER, Stage};
use crate::cli::Console;
use crate::fakes::model::Reply;
use crate::fakes::platform::{Place, Platform, Said, Trouble};
use crate::fakes::service::{Fake, Protocol};
use crate::wait;
use crate::world::World;

/// Runs tests of this file on one platform.
macro_rules! also {
    ($protocol:ty: $($test:ident),*) => {$(
        #[tokio::test]
        async fn $test() {
            super::$test::<$protocol>().await;
        }
    )*};
}
use also;

/// Ends the daemon, lets `meanwhile` happen, and starts another once only history has it.
async fn sleep_through<P: Protocol>(stage: &mut Stage<Fake<P>>, meanwhile: impl FnOnce(&Stage<Fake<P>>)) {
    stage.world.stop().await;
    meanwhile(stage);
    stage.platform.let_hours_pass();
    stage.start().await;
}

async fn a_group_that_first_calls_during_downtime_is_answered<P: Protocol>() {
    let mut stage = Stage::<Fake<P>>::started().await;
    sleep_through(&mut stage, |stage| drop(stage.at(Place::Group(GROUP), MEMBER).say("anyone there?"))).await;
    stage.at(Place::Group(GROUP), MEMBER).sees("anyone there?").await;
}

async fn a_message_that_was_edited_during_downtime_counts_as_it_now_reads<P: Protocol>() {
    let mut stage = Stage::<Fake<P>>::started().await;
    let answered = stage.private(OWNER).say("tea at 5pm");
    stage.private(OWNER).sees("tea at 5pm").await;
    sleep_through(&mut stage, |stage| {
        stage.platform.edit(&answered, "tea at 7pm");
        stage.platform.edit(&stage.private(OWNER).say("with Ann"), "with Bob");
    })
    .await;
    stage.private(OWNER).sees("] with Bob").await;
    let asked = stage.world.model.requests().pop().unwrap();
    assert!(asked.mentions("which now reads)\ntea at 7pm") && !asked.mentions("Ann"));
}

async fn a_threads_first_file_comes_once_and_reactions_are_optional<P: Protocol>(without_scope: fn(&mut P)) {
    let (stage, place) = (Stage::<Fake<P>>::started().await, Place::Thread { group: GROUP, thread: 1 });
    without_scope(&mut stage.platform.state().own);
    {
        let chats = &mut stage.platform.state().chats;
        chats.root_of(place);
        chats.messages[0].said =
            Said { from: STRANGER, files: vec![document("rent.csv", "rent,950")], ..Said::default() };
    }
    // The answer waits for a moment for more files, which is long enough for a reaction to be tried.
    stage.at(place, MEMBER).exchange("how much?", "rent,950").await;
    assert!(!stage.at(place, MEMBER).exchange("sure?", "sure?").await.text.contains("rent,950"));
    assert!(stage.platform.state().count("reactions") > 0);
}

/// The other chat goes on meanwhile, hours later, and that must not move the cursor past the unread message.
async fn history_that_fails_holds_nobody_up_and_is_read_after_a_crash<P: Protocol>(history: &str) {
    let mut stage = Stage::<Fake<P>>::started().await;
    stage.private(MEMBER).exchange("first", "first").await;
    stage.platform.state().broken = Some(history.into());
    sleep_through(&mut stage, |stage| drop(stage.private(MEMBER).say("missed"))).await;
    stage.private(OWNER).exchange("later", "later").await;
    stage.world.kill();
    stage.platform.state().broken = None;
    stage.start().await;
    stage.private(MEMBER).sees("missed").await;
    assert_eq!(stage.private(MEMBER).settled().await.len(), 2);
}

async fn what_a_stranger_said_is_not_read_back_once_they_are_paired<P: Protocol>() {
    let mut stage = Stage::<Fake<P>>::started().await;
    let offer = stage.private(STRANGER).exchange("let me in", "pairing code").await.text;
    let code = offer.split_whitespace().skip_while(|word| *word != ACCOUNT).nth(1).unwrap();
    stage.world.cli(&["pairing", "approve", ACCOUNT, code]).await;
    sleep_through(&mut stage, |_| {}).await;
    stage.private(STRANGER).exchange("hello", "] hello").await;
    assert!(!stage.world.model.requests().iter().any(|asked| asked.mentions("let me in")));
}

/// With the history out of reach, the platform's key is all that there is.
async fn the_key_alone_keeps_a_message_from_arriving_twice<P: Protocol>(hide_history: fn(&mut P)) {
    let stage = Stage::<Fake<P>>::started().await;
    hide_history(&mut stage.platform.state().own);
    stage.platform.spoil_next_send(Trouble::LostAnswer);
    stage.at(Place::Group(GROUP), OWNER).exchange("/status", "").await;
    assert_eq!(stage.at(Place::Group(GROUP), OWNER).settled().await.len(), 1);
}

async fn a_file_whose_sending_was_cut_short_arrives_once<P: Protocol>() {
    let mut stage = Stage::<Fake<P>>::started().await;
    stage.world.write("workspace/files/a.txt", "words");
    let files = |stage: &Stage<Fake<P>>| stage.private(OWNER).shown().iter().filter(|it| it.file.is_some()).count();
    let to = format!("{ACCOUNT}:{}", P::private_chat_id(OWNER));
    stage.private(OWNER).exchange("/whoami", "You are").await;
    for count in 1..=2 {
        // Asked for elsewhere, so that no draft takes the trouble that is meant for the file.
        let call = Reply::call("send_message", serde_json::json!({"to": to, "file": "a.txt"}));
        stage.world.model.script([call]);
        stage.platform.spoil_next_send(Trouble::Silence);
        stage.world.owner().say("send it");
        wait::until("the file", || files(&stage) == count).await;
        stage.until_none("waiting_messages").await;
        stage.world.kill();
        stage.platform.let_hours_pass();
        stage.start().await;
        stage.private(OWNER).settled().await;
        assert_eq!(files(&stage), count);
    }
}

async fn a_thread_that_began_with_a_call_needs_no_more_mentions<P: Protocol>() {
    let stage = Stage::<Fake<P>>::started().await;
    let (place, gossip) = (Place::Thread { group: GROUP, thread: 1 }, Place::Thread { group: GROUP, thread: 2 });
    {
        let chats = &mut stage.platform.state().chats;
        chats.root_of(place);
        chats.messages[0].said.mentions_the_bot = true;
    }
    for (place, words) in [(gossip, "gossip"), (place, "go on")] {
        stage.platform.say(place, &Said { from: MEMBER, text: words.into(), ..Said::default() });
    }
    stage.at(place, MEMBER).sees("go on").await;
    assert!(!stage.world.model.requests().iter().any(|asked| asked.mentions("gossip")));
}

async fn nothing_is_acknowledged_before_it_is_stored<P: Protocol>(unacknowledged: fn(&P) -> usize) {
    let (mut stage, gate) = (Stage::<Fake<P>>::new(), crate::fakes::model::Gate::default());
    stage.start().await;
    stage.world.stop().await;
    stage.start_with(&[("STEADYCLAW_CRASH_AT", "accept.received")]).await;
    stage.private(OWNER).say("hello");
    assert_eq!(stage.world.ended().await, Some(137));
    assert_eq!(unacknowledged(&stage.platform.state().own), 1);

    stage.world.model.script([Reply::text("Slowly.").held(&gate)]);
    stage.start().await;
    stage.world.model.request(1).await;
    wait::until("the acknowledgement", || unacknowledged(&stage.platform.state().own) == 0).await;
    gate.open();
    stage.private(OWNER).sees("Slowly.").await;
    assert_eq!(stage.private(OWNER).settled().await, ["Slowly."]);
}

/// `answers` are what is typed at each question, after `guide` has been shown.
async fn init_leads_to_a_paired_owner<P: Protocol>(guide: &str, answers: &[(&str, &str)], way_in: &str) {
    let (mut world, platform) = (World::new(), Fake::<P>::start());
    let config: toml_edit::DocumentMut = platform.config().parse().unwrap();
    let variable = format!("{}_API_URL", P::KIND.to_uppercase()).leak();
    world.env.insert(variable, config["api_url"].as_str().unwrap().into());
    world.hide_programs();
    let mut console = Console::open(&world, &["init", P::KIND]);
    console.see(guide).await;
    for (question, answer) in answers {
        console.at(&format!("{question}, or Enter to skip: "), &format!("{answer}\r")).await;
    }
    console.see(way_in).await;
    wait::until("the bot to connect", || platform.connections() > 0).await;
    let owner = super::stage::Seat::new(&platform, Place::Private(OWNER), OWNER);
    let offer = owner.exchange("hello", "pairing code").await.text;
    console.at("pair later: ", &format!("{}\r", offer.lines().find(|line| line.contains("approve")).unwrap())).await;
    assert_eq!(console.ended().await, Some(0));
    assert!(answers.iter().all(|(_, answer)| !console.screen().contains(answer)));

    let connections = platform.connections();
    world.start().await;
    wait::until("the bot to connect again", || platform.connections() > connections).await;
    owner.exchange("/whoami", "You are my owner").await;
}
