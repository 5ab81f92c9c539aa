//! A turn on each platform and in the terminal, from the message to the last word of the answer.

use std::time::Instant;

use crate::fakes::discord::Discord;
use crate::fakes::feishu::Feishu;
use crate::fakes::model::Reply;
use crate::fakes::platform::{File, FileKind, Platform};
use crate::fakes::slack::Slack;
use crate::fakes::telegram::Telegram;
use crate::measure::{SCALES, Times};
use crate::prose::Prose;
use crate::stage::{OWNER, Seat, Stage};
use crate::wait::PATIENCE;
use crate::world::World;

const TURNS: usize = 21;
const ANSWER_BYTES: usize = 1000;
const FILE_BYTES: usize = 500_000;
const PEOPLE: usize = 20;

pub async fn run() {
    for scale in SCALES {
        on_platform::<Telegram>(scale).await;
        on_platform::<Discord>(scale).await;
        on_platform::<Slack>(scale).await;
        on_platform::<Feishu>(scale).await;
        in_the_terminal(scale).await;
    }
}

/// Has the model answer with so many bytes from now on, and returns the last word.
pub fn set_answer(world: &World, prose: &mut Prose, bytes: usize) -> String {
    let last_word = format!("end{}", prose.0.u64(..));
    let reply = Reply::text(prose.markdown(bytes) + &last_word);
    world.model.answer_by(move |_| reply.clone());
    last_word
}

async fn on_platform<P: Platform>(scale: usize) {
    let (mut stage, mut prose) = (Stage::<P>::new(), Prose::new());
    stage.set("allow_from", "['*']");
    stage.start().await;
    let owner = stage.private(OWNER);

    let bytes = ANSWER_BYTES * scale;
    let times = Times::of(TURNS, async |_| {
        let last_word = set_answer(&stage.world, &mut prose, bytes);
        owner.say(&prose.sentence());
        sees(&stage, &owner, &last_word).await;
    });
    println!("{}: an answer of {bytes} bytes: {}", P::KIND, times.await);

    let content = prose.markdown(FILE_BYTES * scale).into_bytes();
    let times = Times::of(5, async |number| {
        let last_word = set_answer(&stage.world, &mut prose, 0);
        let file = File { kind: FileKind::Document, name: format!("notes{number}.md"), content: content.clone() };
        owner.send("Read this", vec![file]);
        sees(&stage, &owner, &last_word).await;
    });
    println!("{}: a document of {} bytes: {}", P::KIND, FILE_BYTES * scale, times.await);

    let last_word = set_answer(&stage.world, &mut prose, ANSWER_BYTES);
    let (began, people) = (Instant::now(), Vec::from_iter((100..).take(PEOPLE * scale).map(|it| stage.private(it))));
    people.iter().for_each(|person| drop(person.say("hello")));
    for person in &people {
        sees(&stage, person, &last_word).await;
    }
    println!("{}: {} people at once: {:.1?}", P::KIND, people.len(), began.elapsed());
}

/// Waits for `words`. Unlike `Seat::sees` it does not poll, but looks as soon as the platform has been called.
async fn sees<P: Platform>(stage: &Stage<P>, seat: &Seat<'_, P>, words: &str) {
    let mut calls = stage.platform.server().calls();
    while !seat.shown().last().is_some_and(|shown| shown.text.contains(words)) {
        tokio::time::timeout(PATIENCE, calls.changed()).await.expect("an answer").unwrap();
    }
}

async fn in_the_terminal(scale: usize) {
    let (mut world, mut prose, bytes) = (World::on_sqlite(), Prose::new(), ANSWER_BYTES * scale);
    for daemon in ["no daemon", "a daemon"] {
        let times = Times::of(TURNS, async |_| {
            let last_word = set_answer(&world, &mut prose, bytes);
            assert!(world.cli(&["chat", "-m", &prose.sentence()]).await.contains(&last_word));
        });
        println!("`chat -m` with {daemon}: an answer of {bytes} bytes: {}", times.await);
        if daemon == "no daemon" {
            world.start().await;
        }
    }
}
