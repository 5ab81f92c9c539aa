//! The process dies at each named point, and at random. What was accepted is answered, and no action repeats itself.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use fastrand::Rng;
use serde_json::json;

use crate::fakes::model::{Asked, Gate, Reply, Turn};
use crate::fakes::telegram::{Chat, Mishap, Sent};
use crate::wait;
use crate::world::{OWNER, World, contents};

const CRASH_AT: &str = "STEADYCLAW_CRASH_AT";
pub const A_DAY_FAST: (&str, &str) = ("STEADYCLAW_CLOCK_SHIFT_MS", "86400000");
pub const UNKNOWN: &str = "its outcome is unknown";

/// Each point, and how often the turn in [`survives`] passes it.
const POINTS: [(&str, usize); 12] = [
    ("accept.received", 1),
    ("accept.committed", 1),
    ("slice.claimed", 2),
    ("slice.decided", 2),
    ("slice.committed", 2),
    ("effect.claimed", 1),
    ("effect.started", 1),
    ("effect.acted", 1),
    ("effect.settled", 1),
    ("delivery.claimed", 1),
    ("delivery.sent", 3),
    ("delivery.settled", 1),
];

fn append(reply: Reply, line: &str) -> Reply {
    reply.and_call("write_file", json!({"path": "log", "content": format!("{line}\n"), "append": true}))
}

pub fn appended(world: &World) -> Vec<String> {
    let log = fs::read_to_string(world.home().join("workspace/files/log")).unwrap_or_default();
    log.lines().map(str::to_owned).collect()
}

/// What the person read, less the messages that say they may repeat the one before, and do.
fn without_repeats(chat: &Chat) -> Vec<String> {
    let mut all = chat.all();
    all.dedup_by(|later, earlier| later.is_marked_as_repeat() && later.words() == earlier.words());
    all.iter().map(Sent::words).map(str::to_owned).collect()
}

/// Runs a daemon until it dies at `point`.
async fn crash_at(world: &mut World, point: &str) {
    world.launch(&[(CRASH_AT, point)]);
    assert_eq!(world.ended().await, Some(137), "{point}");
}

/// One turn, with an action that must not repeat and an answer in three parts.
async fn survives(point: &str, pass: usize) {
    let mut world = World::new();
    let parts = ["a", "b", "c"].map(|letter| letter.repeat(3000));
    let answer = Reply::text(parts.join("\n\n"));
    world.model.answer_by(move |asked| match asked.results().len() {
        0 => append(Reply::default(), "line"),
        _ => answer.clone(),
    });
    let owner = world.owner();
    owner.say("go");
    crash_at(&mut world, &format!("{point}:{pass}")).await;
    world.start().await;
    wait::until("the last part", || owner.texts().iter().any(|text| text.starts_with("ccc"))).await;
    // Messages leave in order, so none of the turn's can come after this one.
    owner.say("/whoami");
    wait::until("the last message", || owner.texts().iter().any(|text| text.contains("my owner"))).await;

    let mut read = without_repeats(&owner);
    read.pop();
    // The commit that plans a call also claims it, so the call races with the crash that follows that commit.
    let was_overtaken = (point, pass) == ("slice.committed", 1) && read[0].contains(UNKNOWN);
    if was_overtaken || matches!(point, "effect.started" | "effect.acted") {
        assert_has!(read.remove(0), UNKNOWN);
    }
    assert!(read == parts, "{point}:{pass}");
    let acts = appended(&world).len();
    assert!(acts == usize::from(point != "effect.started") || (was_overtaken && acts == 0), "{point}:{pass}: {acts}");
    assert!(world.model.requests().iter().all(|asked| asked.turns.len() <= 3), "{point}:{pass}");
}

#[tokio::test]
async fn a_crash_at_any_named_point_loses_nothing() {
    for (point, passes) in POINTS {
        for pass in 1..=passes {
            survives(point, pass).await;
        }
    }
}

#[test]
fn every_point_in_the_source_is_listed() {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let source = contents(&sources);
    let names = source.split("crash_point(\"").skip(1).map(|rest| rest.split('"').next().unwrap());
    let is_of_a_turn = |name: &&str| POINTS.iter().any(|(point, _)| point.split('.').next() == name.split('.').next());
    assert_eq!(names.filter(is_of_a_turn).collect::<BTreeSet<_>>(), POINTS.map(|(point, _)| point).into());
}

#[tokio::test]
async fn a_kill_just_after_an_update_is_confirmed_loses_nothing() {
    let mut world = World::started().await;
    world.model.answer_by(|_| Reply::text("").then_stalling());
    let jobs: Vec<_> = (0..20).map(|number| format!("job{number}")).collect();
    jobs.iter().for_each(|job| drop(world.member().say(job)));
    world.telegram.wait_until_acknowledged().await;
    world.kill();
    world.model.answer_by(|asked| Reply::text(open_jobs(asked).join(" ")));
    world.start().await;
    wait::until("every answer, in order", || jobs_answered(&world.member()) == jobs).await;
}

#[tokio::test]
async fn a_kill_during_a_send_that_arrived_marks_the_repeat() {
    let mut world = World::started().await;
    world.telegram.fail_next("sendMessage", Mishap::Silence);
    world.owner().exchange("hello", "hello").await;
    world.restart().await;
    assert!(world.owner().expect("hello").await.is_marked_as_repeat());
    assert_eq!(world.model.requests().len(), 1);
}

#[tokio::test]
async fn five_kills_while_telegram_is_down_lose_nothing() {
    let (mut world, gate) = (World::started().await, Gate::default());
    let topic = world.group(OWNER).topic(2);
    world.model.script([Reply::text("Here it is.").held(&gate)]);
    topic.say("@steady_test_bot hello");
    world.model.request(1).await;
    world.telegram.server.go_down();
    gate.open();
    world.wait_for_log("could not send").await;
    for starts in 1..=5 {
        world.kill();
        world.launch(&[]);
        wait::until("another start", || world.log().matches("running").count() > starts).await;
    }
    world.telegram.server.come_up();
    topic.expect("Here it is.").await;
    topic.exchange("/whoami", "my owner").await;
    assert_eq!(world.telegram.sent().len(), 2);
}

#[tokio::test]
async fn after_a_kill_during_an_append_the_same_call_asks_first() {
    let mut world = World::new();
    let three_calls = ["one", "two", "three"].into_iter().fold(Reply::default(), append);
    world.model.script([three_calls, append(Reply::default(), "one"), Reply::text("Left alone.")]);
    world.owner().say("go");
    crash_at(&mut world, "effect.acted").await;
    world.start().await;
    world.owner().expect(UNKNOWN).await;
    world.owner().expect("may have taken effect").await;
    world.owner().exchange("/deny", "Denied.").await;
    world.owner().expect("Left alone.").await;
    world.owner().exchange("hi", "] hi").await;

    assert_eq!(appended(&world), ["one"]);
    let asked = world.model.request(2).await;
    assert!(matches!(asked.results()[..], [first, _, _] if first.contains("unknown")), "{:?}", asked.results());
}

#[tokio::test]
async fn a_call_that_is_safe_to_repeat_is_repeated_without_a_word() {
    let mut world = World::new();
    world.model.script([Reply::call("write_file", json!({"path": "log", "content": "line"})), Reply::text("Done.")]);
    world.owner().say("go");
    crash_at(&mut world, "effect.started").await;
    world.start().await;
    world.owner().expect("Done.").await;
    assert_eq!(appended(&world), ["line"]);
}

#[tokio::test]
async fn a_message_that_always_kills_backs_off_and_is_parked() {
    let mut world = World::new();
    world.owner().say("poison");
    for minute in 1..=5 {
        world.set_clock(&format!("2031-03-04T12:0{minute}:00Z"));
        crash_at(&mut world, "slice.decided").await;
    }
    world.start().await;
    world.member().exchange("hello", "hello").await;
    assert!(world.owner().all().is_empty(), "it did not back off");
    world.stop().await;

    world.set_clock("2031-03-04T12:06:00Z");
    crash_at(&mut world, "slice.decided").await;
    world.start().await;
    world.owner().expect("I have set your message aside").await;
    world.owner().exchange("/retry", "Trying again").await;
    world.owner().expect("poison").await;
}

#[tokio::test]
async fn waiting_work_goes_on_when_the_clock_is_set_back() {
    let mut world = World::new();
    // So that the second message is held as part of a burst, and the chat rests after a send.
    world.set("channels.telegram.join_bursts", "true");
    world.set("channels.telegram.pacing", "true");
    world.model.answer_by(work);
    world.launch(&[A_DAY_FAST]);
    world.owner().exchange("job1", "job1").await;
    world.model.go_down().await;
    for job in ["job2", "job3"] {
        world.owner().say(job);
    }
    world.telegram.wait_until_acknowledged().await;
    world.kill();
    world.model.come_back();
    world.start().await;
    wait::until("the answers", || jobs_answered(&world.owner()) == ["job1", "job2", "job3"]).await;
}

/// The jobs that people have named since the model last wrote words.
pub fn open_jobs(asked: &Asked) -> Vec<&str> {
    let is_answer = |turn: &Turn| matches!(turn, Turn::Assistant { text, .. } if !text.is_empty());
    let open = asked.turns.rsplit(is_answer).next().unwrap().iter().filter(|turn| matches!(turn, Turn::User { .. }));
    open.flat_map(|turn| turn.text().split_whitespace()).filter(|word| word.starts_with("job")).collect()
}

pub fn jobs_answered(chat: &Chat) -> Vec<String> {
    let answers = without_repeats(chat).into_iter().filter(|text| text.starts_with("job"));
    answers.collect::<Vec<_>>().join(" ").split_whitespace().map(str::to_owned).collect()
}

/// Appends each job's name to the log, once, and then answers with the names.
pub fn work(asked: &Asked) -> Reply {
    let (jobs, history) = (open_jobs(asked), asked.body.to_string());
    let to_do: Vec<_> = jobs.iter().copied().filter(|job| !history.contains(&format!("{job}\\\\n"))).collect();
    match (&to_do[..], &jobs[..]) {
        ([], []) => Reply::text("Noted."),
        ([], jobs) => Reply::text(jobs.join(" ")),
        _ => to_do.into_iter().fold(Reply::default(), append),
    }
}

/// `STEADYCLAW_TEST_SEED` picks another run.
#[tokio::test]
async fn random_kills_under_load_lose_nothing() {
    let seed = std::env::var("STEADYCLAW_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut rng, mut world) = (Rng::with_seed(seed), World::new());
    // They are all the owner, so that they append to one log.
    let people: Vec<i64> = (1..=12).collect();
    world.set("channels.telegram.owners", &format!("{people:?}"));
    world.set("channels.telegram.same_person", &format!("{people:?}"));
    world.model.answer_by(work);
    let mut chats: Vec<_> = people.iter().map(|id| (world.telegram.private(*id), Vec::new())).collect();

    for round in 0..15 {
        world.launch(&[]);
        for number in 0..20 {
            let (chat, jobs) = &mut chats[rng.usize(..people.len())];
            jobs.push(format!("job{round:02}{number:02}"));
            chat.say(jobs.last().unwrap());
        }
        let progress = |world: &World| world.model.requests().len() + world.telegram.sent().len();
        let goal = progress(&world) + rng.usize(1..30);
        let is_done = || chats.iter().all(|(chat, jobs)| jobs_answered(chat).len() >= jobs.len());
        wait::until("some progress", || progress(&world) >= goal || is_done()).await;
        world.kill();
    }
    world.start().await;
    for (chat, jobs) in &chats {
        wait::until("the last answer", || jobs_answered(chat).last() == jobs.last()).await;
        assert_eq!(jobs_answered(chat), *jobs, "seed {seed}");
    }

    let lines = appended(&world);
    assert_eq!(lines.iter().collect::<BTreeSet<_>>().len(), lines.len(), "an action was repeated; seed {seed}");
    for (chat, jobs) in &chats {
        let was_told = chat.texts().concat().contains(UNKNOWN);
        assert!(was_told || jobs.iter().all(|job| lines.contains(job)), "an action was dropped; seed {seed}");
    }
}
