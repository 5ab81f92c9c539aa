//! What is forgotten or deleted is in no prompt, no search and no file, and what merely shares a word with it stays.

use serde_json::{Value, json};

use super::{call, found, last_request, save};
use crate::compaction::compact;
use crate::contract::files::{document, picture};
use crate::contract::stage::{OWNER, Stage};
use crate::fakes::model::{Asked, Gate, Reply};
use crate::fakes::telegram::Telegram;
use crate::wait;
use crate::world::{GROUP, World, contents};

const SECRET: &str = "zq4711xk";
const WIFI: &str = "the wifi password is zq4711xk";

#[track_caller]
fn assert_in_no_file(world: &World, text: &str) {
    for entry in world.home().read_dir().unwrap() {
        let path = entry.unwrap().path();
        assert!(!contents(&path).to_lowercase().contains(text), "{text} is still in {}", path.display());
    }
    assert!(!world.log().contains(text));
}

/// All that the store holds, on either database.
pub async fn dump(world: &World) -> String {
    let mut archive = flate2::read::GzDecoder::new(std::fs::File::open(world.back_up().await).unwrap());
    let mut bytes = Vec::new();
    std::io::Read::read_to_end(&mut archive, &mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).to_lowercase()
}

async fn add(world: &World, fact: &str) -> String {
    world.json(&["memory", "add", fact]).await["id"].as_str().unwrap().to_owned()
}

async fn summary(world: &World) -> String {
    world.json(&["sessions", "show", "1"]).await["session"]["summary"].as_str().unwrap().to_owned()
}

pub async fn wait_for(world: &World, arguments: &[&str], words: &str) {
    let deadline = std::time::Instant::now() + wait::PATIENCE;
    while !world.json(arguments).await.to_string().contains(words) {
        assert!(std::time::Instant::now() < deadline, "{arguments:?} never showed {words:?}");
    }
}

/// The id of the doubtful place in a report whose line has these words.
#[track_caller]
fn doubt<'a>(report: &'a str, words: &str) -> &'a str {
    let line = report.lines().find(|line| line.starts_with("- (") && line.contains(words));
    line.unwrap_or_else(|| panic!("{words:?} is not listed in {report}"))[3..].split(',').next().unwrap()
}

fn is_summarising(asked: &Asked) -> bool {
    asked.tools.is_empty()
}

#[tokio::test]
async fn a_summary_keeps_what_is_unrelated_while_the_model_is_down_and_is_then_written_anew() {
    let mut world = World::started().await;
    let others = ["Anna is allergic to penicillin.", "Pick Anna up at the airport.", "My passport number is X1234567."];
    let id = save(&world, &world.owner(), "Anna's phone number is 555-0134", "Anna's phone number is 555-0134").await;
    world.model.answer_by(|_| Reply::text("Noted"));
    for message in others {
        world.owner().ask(message).await;
    }
    let first = format!("Anna's phone number is 555-0134. {} Her line ends in thirty-four.", others.join(" "));
    world.model.script([Reply::text(first)]);
    compact(&world.owner(), "Compacted").await;

    world.model.answer_by(|asked| if is_summarising(asked) { Reply::fail(400, "down") } else { Reply::text("Noted") });
    let before = world.model.request_count();
    assert_has!(world.owner().ask(&format!("/memory forget {id}")).await, "written anew");
    world.model.request(before + 1).await;
    world.owner().ask("Hello").await;
    let prompt = world.model.requests().into_iter().rfind(|asked| !is_summarising(asked)).unwrap();
    assert!(others.iter().all(|other| prompt.mentions(other)), "{:#}", prompt.body);
    assert_in_no_file(&world, "555-0134");

    world.kill();
    world.model.answer_by(|asked| Reply::text(format!("Anew. {}", asked.last_text().replace('\n', " "))));
    world.start().await;
    world.owner().ask("/compact").await;
    wait_for(&world, &["sessions", "show", "1"], "Anew.").await;
    let summary = summary(&world).await;
    assert!(others.iter().all(|other| summary.contains(other)) && !summary.contains("thirty-four"), "{summary}");
    assert!(found(&world, "thirty").await.is_empty());
    assert!(world.model.requests()[before..].iter().all(|asked| !asked.body.to_string().contains("555-0134")));
}

#[tokio::test]
async fn a_long_conversation_is_summarised_anew_by_itself_from_the_last_episode_before_the_fact() {
    let world = World::started().await;
    let (owner, said) = (world.owner(), |asked: &Asked| asked.last_text().replace('\n', " "));
    world.model.answer_by(move |asked| Reply::text(if is_summarising(asked) { said(asked) } else { "Noted".into() }));
    for message in ["I row on Sundays.", WIFI, "The boiler is serviced in May."] {
        owner.ask(message).await;
        compact(&owner, "Compacted").await;
    }
    let (id, before) = (add(&world, WIFI).await, world.model.request_count());
    world.model.script([Reply::text("Rows on Sundays. Boiler in May.")]);
    world.cli(&["memory", "forget", &id]).await;
    let asked = world.model.request(before + 1).await;
    let (so_far, new_part) = asked.last_text().rsplit_once("# The new part").unwrap();
    assert!(
        so_far.contains("I row") && !new_part.contains("I row") && new_part.contains("boiler"),
        "{so_far}{new_part}"
    );
    wait_for(&world, &["sessions", "show", "1"], "Boiler in May.").await;
    assert_eq!(world.json(&["memory", "list", "--kind", "episode"]).await.as_array().unwrap().len(), 2);
    assert_in_no_file(&world, SECRET);
}

#[tokio::test]
async fn a_message_that_shares_a_word_stays_until_the_person_picks_it() {
    let world = World::started().await;
    let owner = world.owner();
    let id = save(&world, &owner, "I am vegetarian", "I am vegetarian").await;
    world.model.answer_by(|_| Reply::text("Noted"));
    for message in ["/new", "My sister is vegetarian, order for her", "Book a table. A vegetarian menu suits me."] {
        owner.ask(message).await;
    }
    let report = owner.ask(&format!("/memory forget {id}")).await;
    assert!(report.contains("struck from") && !report.contains("I am vegetarian"), "{report}");
    doubt(&report, "My sister is vegetarian");
    owner.ask("Hello").await;
    let prompt = last_request(&world);
    assert!(prompt.mentions("My sister is vegetarian, order for her") && !prompt.mentions("I am vegetarian"));
    assert_in_no_file(&world, "i am vegetarian");

    let picked = call(&world, &owner, "Yes", "memory_forget", json!({"id": doubt(&report, "menu suits me")})).await;
    assert_has!(picked, "Forgotten");
    let prompt = last_request(&world);
    assert!(prompt.mentions("Book a table. [forgotten]") && prompt.mentions("My sister is vegetarian, order for her"));
    assert_in_no_file(&world, "menu suits me");
}

#[tokio::test]
async fn a_value_that_another_fact_holds_is_left_to_the_person_and_not_repeated_in_the_report() {
    let world = World::started().await;
    let anna = add(&world, "Anna's phone number is 555-0134").await;
    let clinic = add(&world, "The clinic's front desk is 555 0134").await;
    world.model.answer_by(|_| Reply::text("Noted"));
    world.owner().ask("Ring the doctor on 555-0134 tomorrow").await;
    let report = world.json(&["memory", "forget", &anna]).await;
    let doubts = report["doubtful"].as_array().unwrap();
    assert!(doubts.iter().any(|it| it["id"] == clinic) && !report.to_string().contains("0134"), "{report:#}");
    assert_has!(world.cli(&["sessions", "export", "1"]).await, "Ring the doctor on 555-0134 tomorrow");

    let report = world.pair("phone").await.post("/api/memory/forget", json!({ "id": clinic })).await;
    assert_eq!(report["changed"]["messages"], 1, "{report:#}");
    assert_has!(world.cli(&["sessions", "export", "1"]).await, "Ring the doctor on [forgotten] tomorrow");
    assert_in_no_file(&world, "555-0134");
}

#[tokio::test]
async fn a_secret_leaves_every_copy_in_its_scope_and_every_file() {
    let mut world = World::new();
    world.set("agents.scout", "{ model = 'fake/small' }");
    world.set("memory.backend", "'markdown'");
    world.start().await;
    let owner = world.owner();
    let id = save(&world, &owner, "Note that the wifi password is zq4711xk", WIFI).await;
    world.model.script([Reply::text("Sure, it is zq4711xk.").thinking("They mean ZQ4711XK")]);
    owner.ask("What was it again?").await;
    let long = format!("seq 9000; echo {SECRET}; seq 9000");
    assert_has!(call(&world, &owner, "Count", "shell", json!({ "command": long })).await, "read_more");

    let notes = json!({"action": "update", "learnings": "Log in with zq4711xk. The router is slow.", "next": "event"});
    world.model.answer_by(move |asked| match asked.last_text() {
        text if text.contains("of a mission") => Reply::call("mission", notes.clone()),
        text if text.ends_with("delegate") => {
            Reply::call("spawn", json!({"task": "Try zq4711xk", "context": true, "agent": "scout"}))
        }
        _ => Reply::text("It took zq4711xk."),
    });
    world.cli(&["missions", "start", "Keep the router in the attic online, with zq4711xk as its key"]).await;
    world.cli(&["cron", "add", "--at", "now", "--prompt", "Check the router", "--context"]).await;
    world.cli(&["cron", "add", "--every", "1d", "--command", "true zq4711xk"]).await;
    owner.say("delegate");
    wait_for(&world, &["missions", "report", "1"], "It took").await;
    wait_for(&world, &["cron", "runs", "2"], "sent").await;
    wait_for(&world, &["sessions", "show", "1"], "reported").await;
    let device = world.pair("phone").await;
    device.say("a", "Is it zq-4711-xk?").await;
    device.hear("It took").await;
    world.wait_for_status(|status| status["queue"].as_object().unwrap().values().all(|count| count == 0)).await;
    world.cli(&["memory", "reindex"]).await;

    let report = device.post("/api/memory/forget", json!({ "id": id })).await;
    assert_has!(report["outcome"].as_str().unwrap(), "Job 3 is paused");
    assert_in_no_file(&world, SECRET);
    let all = dump(&world).await;
    assert!(!all.contains("4711xk") && !all.contains("zq47") && !all.contains("4711-xk"));
    assert!(all.contains("the router is slow") && all.contains("sure, it is [forgotten]"));
    assert!(found(&world, SECRET).await.is_empty());
}

#[tokio::test]
async fn forgetting_in_one_scope_leaves_anothers_alone() {
    let world = World::started().await;
    world.member().ask("My locker opens with zq4711xk").await;
    world.owner().ask(&format!("/memory forget {}", add(&world, WIFI).await)).await;
    world.member().ask("Hello").await;
    assert!(last_request(&world).mentions("My locker opens with zq4711xk"));
}

#[tokio::test]
async fn a_call_that_waits_with_the_value_is_not_run_with_other_arguments() {
    let mut world = World::new();
    world.set("policy.owner.shell", "'approve'");
    world.start().await;
    let id = add(&world, WIFI).await;
    world.model.script([Reply::call("shell", json!({"command": "echo zq4711xk > key"}))]);
    world.owner().exchange("Write it down", "May I").await;
    world.cli(&["memory", "forget", &id]).await;
    world.owner().expect("Not run").await;
    assert_in_no_file(&world, SECRET);
}

#[tokio::test]
async fn without_a_daemon_the_bytes_leave_old_free_pages_the_log_and_the_copies() {
    let mut world = World::new();
    world.set("memory.backend", "'markdown'");
    let id = add(&world, WIFI).await;
    add(&world, "Rex is the dog").await;
    world.set("memory.backend", "'store'");
    world.cli(&["memory", "migrate"]).await;
    // A replaced entry is deleted as any version deletes, which leaves its bytes in free pages.
    for text in [format!("{SECRET} ").repeat(9000), "Nothing".into()] {
        world.write("in.jsonl", &json!({"id": "a", "text": text}).to_string());
        world.cli(&["memory", "import", ".steadyclaw/in.jsonl"]).await;
    }
    world.write("before-migration-1.db", WIFI);
    world.write("before-repair-1/steadyclaw.db", "");
    world.start().await;
    world.owner().ask(&format!("Is it {SECRET}?")).await;
    world.kill();

    let report = world.cli(&["memory", "forget", &id]).await;
    assert_has!(report, "before-migration-1.db, is deleted");
    assert_has!(report, "before-repair-1 in the home folder may still have it");
    assert_in_no_file(&world, SECRET);
    assert_eq!(found(&world, "Rex").await.len(), 1);
}

#[tokio::test]
async fn a_deleted_session_leaves_its_sub_agents_jobs_files_and_other_chats_searches() {
    let stage = Stage::<Telegram>::started().await;
    let (world, chat) = (&stage.world, stage.private(OWNER));
    world.model.answer_by(|asked| match asked.last_text() {
        text if text.ends_with("delegate") => Reply::call("spawn", json!({"task": "Feed the okapi", "context": true})),
        text if text.contains("reported") => Reply::text("The okapi is fed."),
        _ => Reply::text("An okapi, then."),
    });
    chat.send("I keep an okapi", vec![document("vet.txt", "The okapi is well"), picture("okapi pixels")]);
    chat.sees("An okapi").await;
    chat.exchange("delegate", "is fed").await;
    world.cli(&["cron", "add", "--every", "1d", "--prompt", "How is my pet?", "--context"]).await;
    world.cli(&["cron", "run", "2"]).await;
    wait_for(world, &["cron", "runs", "2"], "sent").await;
    world.model.script([Reply::call("memory_search", json!({"query": "keep"})), Reply::text("Done.")]);
    world.owner().exchange("What do I keep?", "Done.").await;
    assert_has!(last_request(world).last_text(), "okapi");
    world.write("workspace/files/received/mine.txt", "My own");

    world.cli(&["sessions", "delete", "1"]).await;
    assert_in_no_file(world, "okapi");
    assert!(!dump(world).await.contains("okapi"));
    assert_eq!(contents(&world.home().join("workspace/files/received")), "My own");
    let jobs: Value = world.json(&["cron", "list"]).await;
    assert_eq!(jobs[0]["state"], "active");
}

#[tokio::test]
async fn a_forgotten_message_leaves_the_apps_chat_and_the_answer_before_it_stays() {
    let world = World::started().await;
    let device = world.pair("phone").await;
    world.model.script([Reply::text("Good morning."), Reply::text("Noted")]);
    for (key, message, answer) in [("a", "Hello", "Good morning"), ("b", "I dislike my boss", "Noted")] {
        device.say(key, message).await;
        device.hear(answer).await;
    }
    world.cli(&["memory", "forget", &found(&world, "boss").await[0]]).await;
    let chat = device.get("/api/chats/main").await.to_string();
    assert!(chat.contains("Good morning.") && !chat.contains("boss"), "{chat}");
}

#[tokio::test]
async fn a_wipe_that_a_crash_cut_off_is_done_at_the_next_start() {
    let mut world = World::on_sqlite();
    add(&world, &format!("{SECRET} ").repeat(900)).await;
    let store = rusqlite::Connection::open(world.home().join("steadyclaw.db")).unwrap();
    store.execute_batch("DELETE FROM memories; INSERT INTO wipes (id) VALUES (0)").unwrap();
    drop(store);
    assert!(contents(&world.home()).contains(SECRET));
    world.start().await;
    wait::until("the wipe", || !contents(&world.home()).contains(SECRET)).await;
}

#[tokio::test]
async fn what_the_released_version_stored_leaves_its_file_and_the_migrations_copy() {
    let world = World::released();
    let fact = &world.json(&["memory", "list", "--kind", "fact"]).await[0];
    let text = fact["text"].as_str().unwrap().to_lowercase();
    assert!(contents(&world.home().join("before-migration-1.db")).to_lowercase().contains(&text));
    world.cli(&["memory", "forget", fact["id"].as_str().unwrap()]).await;
    assert_in_no_file(&world, &text);
}

#[tokio::test]
async fn a_parked_event_is_reached_by_a_forget_and_by_a_delete() {
    let mut world = World::on_sqlite().running().await;
    world.owner().ask("Hello").await;
    world.stop().await;
    let event = json!({"event": {"body": {"text": {"text": "Tell the okapi zq4711xk"}}}}).to_string();
    let park = "INSERT INTO parked (kind, key, session, since, cause, body) VALUES ('event', 'a', 1, 0, '', ?1)";
    rusqlite::Connection::open(world.home().join("steadyclaw.db")).unwrap().execute(park, [event]).unwrap();
    world.cli(&["memory", "forget", &add(&world, WIFI).await]).await;
    assert_in_no_file(&world, SECRET);
    assert!(contents(&world.home()).contains("okapi"));
    world.cli(&["sessions", "delete", "1"]).await;
    assert_in_no_file(&world, "okapi");
}

#[tokio::test]
async fn a_pin_that_looks_like_a_year_leaves_the_turns_that_told_and_repeated_it() {
    let world = World::started().await;
    let talk = [
        ("my PIN is 1984", "Sure, 1984."),
        ("What was it again?", "Type 1984 at the machine."),
        ("Which novel has Big Brother?", "1984."),
        ("My sister was born in 1984", "So she was born in 1984."),
    ];
    for (message, answer) in talk {
        world.model.script([Reply::text(answer)]);
        world.owner().ask(message).await;
    }
    let report = world.cli(&["memory", "forget", &add(&world, "My PIN is 1984").await]).await;
    doubt(&report, "My sister was born");
    world.owner().ask("Hello").await;
    let prompt = last_request(&world);
    let texts = Vec::from_iter(prompt.turns.iter().map(|turn| turn.text()).filter(|text| text.contains("1984")));
    assert!(
        matches!(texts[..], ["1984.", sister, "So she was born in 1984."] if sister.contains("sister")),
        "{texts:?}"
    );
}

#[tokio::test]
async fn a_brief_leaves_the_workers_of_a_job_that_writes_to_a_group() {
    let (world, gate) = (World::started().await, Gate::default());
    world.group(crate::world::OWNER).exchange("@steady_test_bot hello", "echo").await;
    let id = add(&world, WIFI).await;
    let (before, group) = (world.model.request_count(), format!("telegram:{GROUP}"));
    let held = gate.clone();
    world.model.answer_by(move |asked| match asked.turns[0].text() {
        brief if brief.contains("sub-agent") => Reply::text("Tried.").held(&held),
        _ if asked.results().is_empty() => Reply::call("spawn", json!({"task": "Try zq4711xk on the router"})),
        _ => Reply::text("Waiting."),
    });
    world.cli(&["cron", "add", "--at", "now", "--prompt", "Test the key zq4711xk", "--to", &group]).await;
    world.model.request(before + 3).await;
    world.cli(&["memory", "forget", &id]).await;
    assert_in_no_file(&world, SECRET);
    let all = dump(&world).await;
    assert!(!all.contains(SECRET) && all.contains("try [forgotten] on the router"));
    gate.open();
    wait::until("the sub-agent's report", || last_request(&world).mentions("Tried.")).await;
    assert!(!last_request(&world).body.to_string().contains(SECRET));
}

#[tokio::test]
async fn files_that_a_kill_kept_from_being_erased_go_at_the_next_start() {
    let mut stage = Stage::<Telegram>::started().await;
    let chat = stage.private(OWNER);
    chat.send("Read this", vec![document("okapi.txt", "The okapi is well")]);
    chat.sees("echo").await;
    let world = &mut stage.world;
    world.stop().await;
    let id = add(world, WIFI).await;
    world.write("memory.migrated-1/main/owner/facts.md", &format!("- {WIFI}\n"));
    world.write("before-migration-1.db", WIFI);

    world.env.insert("STEADYCLAW_CRASH_AT", "erase.before_files".into());
    for command in [["memory", "forget", &id], ["sessions", "delete", "1"]] {
        assert_eq!(world.run(&command).await.code, Some(137));
    }
    world.env.remove("STEADYCLAW_CRASH_AT");
    assert_eq!(contents(&world.home()).matches(SECRET).count(), 2);
    assert_has!(contents(&world.home().join("workspace/files")), "The okapi is well");
    world.start().await;
    // The received file's name must leave the store too.
    let store = || ["steadyclaw.db", "steadyclaw.db-wal"].map(|file| contents(&world.home().join(file))).concat();
    let is_left = || [SECRET, "okapi is well"].iter().any(|it| contents(&world.home()).contains(it));
    wait::until("the files to go", || !is_left() && !store().contains("okapi")).await;
}

#[tokio::test]
async fn the_owner_hears_of_a_memory_file_that_cannot_be_written_and_nothing_is_lost() {
    let mut world = World::new();
    world.set("memory.backend", "'markdown'");
    world.write("memory/main/owner/facts.md/in the way", "");
    world.start().await;
    world.owner().exchange("/memory add Rex is the dog", "Saved").await;
    assert_has!(world.owner().expect("My memory has a problem").await.text, "facts.md");
    std::fs::remove_dir_all(world.home().join("memory/main/owner/facts.md")).unwrap();
    world.restart().await;
    wait::until("the file", || contents(&world.home().join("memory")).contains("Rex is the dog")).await;
}

#[tokio::test]
async fn a_restore_drops_a_queued_command_and_says_so() {
    let mut world = World::on_sqlite().running().await;
    world.owner().ask("Hello").await;
    world.stop().await;
    let queue = "INSERT INTO memory_commands (session, scope, arguments) VALUES (1, 'owner', 'add Keeps an okapi')";
    rusqlite::Connection::open(world.home().join("steadyclaw.db")).unwrap().execute(queue, []).unwrap();
    let file = world.back_up().await;
    world.cli(&["restore", &file]).await;
    world.start().await;
    world.owner().expect("dropped a /memory command").await;
    world.owner().exchange("/memory", "no facts").await;
}

#[tokio::test]
async fn a_deleted_session_takes_its_undone_files_and_a_deleted_copy_leaves_the_originals() {
    let stage = Stage::<Telegram>::started().await;
    let (world, chat) = (&stage.world, stage.private(OWNER));
    let received = || contents(&world.home().join("workspace/files/received"));
    for (caption, words) in [("one", "The okapi is well"), ("two", "The tapir is ill")] {
        chat.send(caption, vec![document("vet.txt", words)]);
        chat.sees(words).await;
    }
    chat.exchange("/undo", "Undone").await;
    assert_has!(world.cli(&["chat", "-m", "/resume 1"]).await, "Resumed");

    world.cli(&["sessions", "delete", "2"]).await;
    assert!(received().contains("okapi") && received().contains("tapir"), "{}", received());
    world.cli(&["sessions", "delete", "1"]).await;
    assert_eq!(received(), "");
    let left = dump(world).await;
    assert_eq!(left.find("vet.txt").map(|at| &left[left.floor_char_boundary(at.saturating_sub(200))..at]), None);
}
