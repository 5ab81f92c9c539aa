//! Several nodes on PostgreSQL.

mod server;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use self::server::Postgres;
use crate::crash::{UNKNOWN, appended, jobs_answered, work};
use crate::fakes::model::{Gate, Reply};
use crate::fakes::telegram::Chat;
use crate::world::{STRANGER, World};
use crate::{database, wait};

/// Two running nodes, of which the first holds the Telegram account.
async fn two_nodes() -> [World; 2] {
    let mut first = World::on(&database::postgres_url());
    first.start().await;
    let mut second = first.peer();
    second.launch(&[]);
    first.wait_for_nodes(2).await;
    [first, second]
}

/// The name of the node that holds the Telegram account, once it is connected.
async fn holder(world: &World) -> String {
    let status = world.wait_for_status(|status| status["channels"][0]["identity"].is_string()).await;
    status["channels"][0]["node"].as_str().unwrap().to_owned()
}

fn named<'a>(nodes: &'a mut [World], name: &str) -> &'a mut World {
    nodes.iter_mut().find(|node| name.ends_with(node.home().to_str().unwrap())).unwrap()
}

/// People who keep giving jobs.
struct Load {
    chats: Vec<(Chat, Vec<String>)>,
    given: usize,
}

impl Load {
    fn give_jobs(&mut self) {
        for (chat, jobs) in &mut self.chats {
            self.given += 1;
            jobs.push(format!("job{:05}", self.given));
            chat.say(jobs.last().unwrap());
        }
    }

    /// Gives jobs, and strikes while they are being worked on.
    async fn strike_amid_work(&mut self, world: &World) {
        let asked = world.model.requests().len();
        self.give_jobs();
        world.model.request(asked + self.chats.len() / 2).await;
        self.give_jobs();
    }

    async fn wait_for_answers(&self) {
        for (chat, jobs) in &self.chats {
            wait::until("the last answer", || jobs_answered(chat).last() == jobs.last()).await;
            assert_eq!(jobs_answered(chat), *jobs);
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL's server programs"]
async fn three_nodes_outlive_a_kill_a_freeze_and_a_crash_of_the_database() {
    let postgres = Postgres::start();
    let world = World::on(&postgres.url());
    // They are all the owner, so that they append to one log, in the workspace that the nodes share.
    let people: Vec<i64> = (1..=24).collect();
    world.set("channels.telegram.owners", &format!("{people:?}"));
    world.set("channels.telegram.same_person", &format!("{people:?}"));
    world.model.answer_by(|asked| work(asked).slowly(Duration::from_millis(5)));
    let mut load =
        Load { chats: people.iter().map(|id| (world.telegram.private(*id), Vec::new())).collect(), given: 0 };
    let mut nodes = [world.peer(), world.peer(), world.peer()];
    nodes.iter_mut().for_each(|node| node.launch(&[]));
    world.wait_for_nodes(3).await;

    let killed = named(&mut nodes, &holder(&world).await);
    load.strike_amid_work(&world).await;
    killed.kill();
    load.wait_for_answers().await;
    killed.launch(&[]);
    world.wait_for_nodes(3).await;

    let frozen = named(&mut nodes, &holder(&world).await);
    load.strike_amid_work(&world).await;
    kill_process(frozen.pid(), Signal::STOP).unwrap();
    load.wait_for_answers().await;
    load.strike_amid_work(&world).await;
    kill_process(frozen.pid(), Signal::CONT).unwrap();
    frozen.wait_for_log("its lease ran out").await;
    world.wait_for_nodes(3).await;

    load.strike_amid_work(&world).await;
    postgres.control("restart -m immediate");
    load.give_jobs();
    load.wait_for_answers().await;

    let lines = appended(&world);
    assert_eq!(lines.iter().collect::<BTreeSet<_>>().len(), lines.len(), "an action was repeated");
    for (chat, jobs) in &load.chats {
        let was_told = chat.texts().concat().contains(UNKNOWN);
        assert!(was_told || jobs.iter().all(|job| lines.contains(job)), "an action was dropped");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL at STEADYCLAW_TEST_POSTGRES"]
async fn pairing_stopping_and_the_terminal_work_from_any_node() {
    let [first, second] = two_nodes().await;
    let stranger = first.telegram.private(STRANGER);
    stranger.exchange("hello", "pairing code").await;
    let code = second.json(&["pairing", "list"]).await["requests"][0]["code"].as_str().unwrap().to_owned();
    second.cli(&["pairing", "approve", "telegram", &code]).await;
    stranger.expect("You are paired").await;
    for node in [&first, &second] {
        assert_has!(node.cli(&["chat", "-m", "over here"]).await, "over here");
    }

    // With so many chats, some are on each node; /stop reaches them all.
    let gate = Gate::default();
    let topics: Vec<_> = (2..20).map(|topic| first.group(STRANGER).topic(topic)).collect();
    first.model.answer_by(move |_| Reply::text("late").held(&gate));
    topics.iter().for_each(|topic| drop(topic.say("@steady_test_bot think")));
    let running = |status: &Value| {
        status["nodes"].as_array().unwrap().iter().map(|node| node["slices"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    let status = second.wait_for_status(|status| running(status).iter().sum::<u64>() == 18).await;
    assert!(!running(&status).contains(&0), "{status}");
    for topic in &topics {
        topic.exchange("/stop", "Stopped").await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL at STEADYCLAW_TEST_POSTGRES"]
async fn a_node_that_stops_in_good_order_hands_over_without_a_lease_running_out() {
    let [mut first, second] = two_nodes().await;
    first.stop().await;
    let status = second.wait_for_nodes(1).await;
    assert_eq!(status["nodes"][0]["shards"], 64);
    first.owner().exchange("hello", "hello").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL's server programs"]
async fn an_absent_database_is_an_error_at_the_start_and_later_stops_acknowledgements() {
    let postgres = Postgres::start();
    let mut world = World::on(&postgres.url().replace("postgres@", "postgres:hunter2hunter2@"));
    world.start().await;
    postgres.control("stop");
    let outcome = world.peer().run(&["run"]).await;
    assert_eq!(outcome.code, Some(1));
    assert_has!(outcome.stderr, &format!("could not connect to PostgreSQL at 127.0.0.1:{}", postgres.port));

    world.owner().say("hello");
    world.wait_for_log("could not store new input").await;
    assert_eq!(world.telegram.unacknowledged(), 1);
    postgres.control("start");
    world.owner().expect("hello").await;
    assert!(!(outcome.stderr + &world.log()).contains("hunter2"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL's server programs, and openssl"]
async fn tls_checks_the_certificate_and_its_name() {
    let postgres = Postgres::start();
    let trusted = format!("{}?sslmode=verify-full&sslrootcert={}", postgres.url(), postgres.encrypt().display());
    World::on(&trusted).cli(&["status"]).await;
    for url in [postgres.url() + "?sslmode=require", trusted.replace("127.0.0.1", "localhost")] {
        assert_has!(World::on(&url).run(&["status"]).await.stderr, "invalid peer certificate");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL's server programs"]
async fn a_commit_whose_answer_is_lost_is_neither_dropped_nor_applied_twice() {
    let postgres = Postgres::start();
    let (listener, is_cutting) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(AtomicBool::new(false)));
    let url = postgres.url().replace(&postgres.port.to_string(), &listener.local_addr().unwrap().port().to_string());
    tokio::spawn(cut_commits(listener, postgres.port, is_cutting.clone()));
    let mut world = World::on(&url);
    world.model.answer_by(work);
    world.start().await;
    is_cutting.store(true, Ordering::Relaxed);
    for job in ["job1", "job2", "job3"] {
        assert_eq!(world.owner().ask(job).await, job);
    }
    assert_eq!(appended(&world), ["job1", "job2", "job3"]);
    assert_eq!(world.model.requests().len(), 6);
}

/// A proxy that hangs up at two commits in three: once before the server has it, and once after.
async fn cut_commits(listener: TcpListener, port: u16, is_cutting: Arc<AtomicBool>) {
    let fates = Arc::new(std::sync::Mutex::new(fastrand::Rng::with_seed(1)));
    while let Ok((node, _)) = listener.accept().await {
        let (is_cutting, fates) = (is_cutting.clone(), fates.clone());
        tokio::spawn(async move {
            let server = TcpStream::connect(("127.0.0.1", port)).await?;
            [&node, &server].into_iter().try_for_each(|stream| stream.set_nodelay(true))?;
            let ((mut from_node, mut to_node), (mut from_server, mut to_server)) =
                (node.into_split(), server.into_split());
            let answers = tokio::spawn(async move { tokio::io::copy(&mut from_server, &mut to_node).await });
            let mut buffer = vec![0; 1 << 16];
            while let length @ 1.. = from_node.read(&mut buffer).await? {
                let is_commit = is_cutting.load(Ordering::Relaxed) && buffer[..length].ends_with(b"COMMIT\0");
                let fate = if is_commit { fates.lock().unwrap().u8(..3) } else { 0 };
                if fate > 0 {
                    answers.abort();
                }
                if fate < 2 {
                    to_server.write_all(&buffer[..length]).await?;
                }
            }
            std::io::Result::Ok(())
        });
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL at STEADYCLAW_TEST_POSTGRES"]
async fn store_migrate_carries_a_conversation_and_its_waiting_message_over() {
    let url = database::postgres_url();
    let mut world = World::on_sqlite().running().await;
    world.owner().exchange("my pin is 4711", "4711").await;
    world.model.script([Reply::text("").then_stalling()]);
    world.owner().say("what is it?");
    world.model.request(2).await;
    world.cli(&["config", "set", "store.url", &url]).await;
    assert_has!(world.run(&["store", "migrate"]).await.stderr, "stop it first");
    world.kill();
    assert_has!(world.run(&["run"]).await.stderr, "steadyclaw store migrate");

    let moved = world.json(&["store", "migrate"]).await;
    assert_eq!([&moved["rows"]["transcript"], &moved["rows"]["inbox"]], [&json!(2), &json!(1)]);
    world.start().await;
    wait::until("the answer", || world.owner().texts().concat().contains("what is it?")).await;
    assert!(world.model.request(3).await.mentions("4711"));
}
