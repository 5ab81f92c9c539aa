//! Connections, platforms and the process fail. Nothing is lost, and nothing is doubled where that can be avoided.

use fastrand::Rng;

use super::stage::{ACCOUNT, GROUP, MEMBER, OWNER, Seat, Stage};
use crate::crash::{A_DAY_FAST, open_jobs};
use crate::fakes::model::Reply;
use crate::fakes::platform::{Place, Platform, Trouble};
use crate::fakes::proxy::Proxy;
use crate::wait;

/// Its model answers with the names of the jobs that it has not answered yet.
fn workshop<P: Platform>() -> Stage<P> {
    let stage = Stage::<P>::new();
    stage.world.model.answer_by(|asked| Reply::text(open_jobs(asked).join(" ")));
    stage
}

/// Waits for the last of `jobs`, and checks that each was answered once, in order.
async fn assert_answered<P: Platform>(seat: &Seat<'_, P>, jobs: &[impl AsRef<str>]) {
    let jobs: Vec<_> = jobs.iter().map(AsRef::as_ref).collect();
    seat.sees(jobs.last().unwrap()).await;
    assert_eq!(seat.settled().await.join(" "), jobs.join(" "));
}

pub async fn a_dropped_connection_loses_nothing<P: Platform>() {
    let mut stage = workshop::<P>();
    stage.start().await;
    let owner = stage.private(OWNER);
    owner.exchange("job1", "job1").await;
    stage.platform.server().go_down();
    owner.say("job2");
    stage.platform.server().come_up();
    owner.say("job3");
    assert_answered(&owner, &["job1", "job2", "job3"]).await;
}

pub async fn a_repeated_message_is_answered_once<P: Platform>() {
    let (mut stage, thread) = (workshop::<P>(), Place::Thread { group: GROUP, thread: 1 });
    stage.start().await;
    let id = stage.at(thread, OWNER).say("job1");
    stage.platform.redeliver(&id);
    stage.at(thread, OWNER).sees("job1").await;
    stage.world.stop().await;
    stage.start().await;
    stage.platform.redeliver(&id);
    stage.at(thread, OWNER).say("job2");
    assert_answered(&stage.at(thread, OWNER), &["job1", "job2"]).await;
}

pub async fn a_rate_limit_and_an_outage_keep_the_order<P: Platform>() {
    let mut stage = workshop::<P>();
    stage.start().await;
    let owner = stage.private(OWNER);
    stage.platform.spoil_next_send(Trouble::RateLimit);
    stage.platform.spoil_next_send(Trouble::Outage);
    owner.say("job1");
    stage.world.model.request(1).await;
    owner.say("job2");
    assert_answered(&owner, &["job1", "job2"]).await;
}

pub async fn what_was_sent_during_downtime_is_answered<P: Platform>() {
    let places = [Place::Private(OWNER), Place::Thread { group: GROUP, thread: 1 }];
    let mut stage = workshop::<P>();
    stage.start().await;
    for place in places {
        stage.at(place, OWNER).exchange("job000", "job000").await;
    }
    stage.world.stop().await;
    // More than a page of any platform's history.
    let jobs: Vec<_> = (0..=120).map(|number| format!("job{number:03}")).collect();
    for place in places {
        jobs[1..].iter().for_each(|job| drop(stage.at(place, OWNER).say(job)));
    }
    stage.platform.let_hours_pass();
    stage.start().await;
    for place in places {
        assert_answered(&stage.at(place, OWNER), &jobs).await;
    }
}

pub async fn what_was_answered_since_a_backup_is_not_answered_again<P: Platform>() {
    // The store that comes back has not heard of the second.
    let places = [Place::Private(OWNER), Place::Thread { group: GROUP, thread: 1 }];
    let mut stage = workshop::<P>();
    stage.start().await;
    stage.private(OWNER).exchange("job1", "job1").await;
    stage.until_none("waiting_deliveries").await;
    let file = stage.world.back_up().await;
    for place in places {
        stage.at(place, OWNER).say("/new");
        stage.at(place, OWNER).exchange("job2", "job2").await;
    }
    stage.world.stop().await;
    stage.world.cli(&["restore", &file, "--sqlite"]).await;
    stage.start().await;
    for place in places {
        stage.at(place, OWNER).exchange("job3", "job3").await;
        assert_eq!(stage.at(place, OWNER).settled().await.concat().matches("job2").count(), 1);
    }
    let requests = stage.world.model.requests();
    assert!(requests.len() == 5 && requests[3].mentions("job1") && !requests[3].mentions("job2"));
    let is_told = stage.private(OWNER).texts().concat().contains("please send it again");
    assert_eq!(is_told, P::KIND != "telegram", "only Telegram has no history to read back");
}

/// The same text each time, so that reading the chat back must tell one message from the next.
pub async fn a_send_that_was_cut_short_arrives_once<P: Platform>() {
    let mut stage = Stage::<P>::started().await;
    stage.world.model.answer_by(|_| Reply::text("Done."));
    stage.platform.spoil_next_send(Trouble::LostAnswer);
    stage.private(OWNER).exchange("one", "Done.").await;
    assert_eq!(stage.private(OWNER).settled().await, ["Done."]);

    stage.platform.spoil_next_send(Trouble::Silence);
    let before = stage.private(OWNER).shown().len();
    stage.private(OWNER).say("two");
    wait::until("the second answer", || stage.private(OWNER).shown().len() > before).await;
    stage.world.kill();
    stage.platform.let_hours_pass();
    stage.start().await;
    stage.until_none("waiting_messages").await;
    assert_eq!(stage.private(OWNER).settled().await, ["Done."; 2]);

    // This one never left, though for all that the store knows it may have.
    stage.world.stop().await;
    stage.start_with(&[("STEADYCLAW_CRASH_AT", "delivery.claimed")]).await;
    stage.private(OWNER).say("three");
    assert_eq!(stage.world.ended().await, Some(137));
    stage.platform.let_hours_pass();
    stage.start().await;
    stage.until_none("waiting_messages").await;
    assert_eq!(stage.private(OWNER).settled().await, ["Done."; 3]);
}

pub async fn a_fast_clock_doubles_no_message<P: Platform>() {
    let mut stage = workshop::<P>();
    stage.start_with(&[A_DAY_FAST, ("STEADYCLAW_CRASH_AT", "delivery.sent:2")]).await;
    stage.private(OWNER).exchange("job1", "job1").await;
    stage.private(OWNER).say("job2");
    assert_eq!(stage.world.ended().await, Some(137));
    stage.platform.let_hours_pass();
    stage.start_with(&[A_DAY_FAST]).await;
    assert_answered(&stage.private(OWNER), &["job1", "job2"]).await;
}

/// `STEADYCLAW_TEST_SEED` picks another run.
pub async fn kills_under_load_lose_nothing<P: Platform>() {
    let mut rng = Rng::with_seed(std::env::var("STEADYCLAW_TEST_SEED").map_or(1, |seed| seed.parse().unwrap()));
    let mut stage = workshop::<P>();
    stage.set("allow_from", "['*']");
    stage.start().await;
    let mut people: Vec<_> = (1..=8).map(|person| (person, vec!["job".to_owned()])).collect();
    for (person, _) in &people {
        stage.private(*person).exchange("job", "job").await;
    }
    for round in 0..10 {
        for number in 0..20 {
            let (person, jobs) = &mut people[rng.usize(..8)];
            stage.private(*person).say(jobs.push_mut(format!("job{round}{number:02}")));
        }
        let shown = || people.iter().map(|(person, _)| stage.private(*person).shown().len()).sum::<usize>();
        let progress = || stage.world.model.requests().len() + shown();
        let is_done = |(person, jobs): &(u32, Vec<String>)| {
            stage.private(*person).texts().concat().contains(jobs.last().unwrap())
        };
        let goal = progress() + rng.usize(1..16);
        wait::until("some progress", || progress() >= goal || people.iter().all(is_done)).await;
        stage.restart().await;
    }
    for (person, jobs) in &people {
        assert_answered(&stage.private(*person), jobs).await;
    }
}

pub async fn revoked_credentials_stop_that_account_only<P: Platform>() {
    let stage = Stage::<P>::started().await;
    stage.platform.revoke();
    let advice = format!("channels.{ACCOUNT}.");
    stage.world.wait_for_log(&advice).await;
    assert_has!(stage.trouble().await, &advice);
    stage.world.owner().exchange("hello", "hello").await;
}

pub async fn everything_goes_through_the_proxy<P: Platform>() {
    let (mut stage, proxy) = (Stage::<P>::new(), Proxy::start().await);
    stage.set("proxy", &format!("{:?}", proxy.url));
    stage.start().await;
    stage.world.model.script([Reply::text("Pong.")]);
    stage.private(MEMBER).exchange("by way of the proxy", "Pong.").await;
    assert!(proxy.has_carried("by way of the proxy"));
}
