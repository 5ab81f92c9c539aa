//! Models as a person meets them: switching, falling back, small windows, named agents, and what it all costs.

use serde_json::json;

use crate::fakes::model::{DIALECTS, FakeModel, Reply};
use crate::world::{GROUP, OWNER, World};

fn add_provider(world: &World, name: &str, model: &FakeModel) {
    world.write("config.toml", &format!("{}\n{}", world.read("config.toml"), model.config(name)));
}

/// `fake/big` answers at 30 cents a call, and the price of `fake/small` is unknown.
fn priced() -> World {
    let world = World::new();
    world.set("providers.fake.models.big.price", "{ input = 2, output = 100 }");
    world.model.answer_by(|_| Reply::text("Yes").using(100_000, 1_000));
    world
}

/// In each turn one format asks for a tool and then fails, and the next has to finish with its result.
#[tokio::test]
async fn one_conversation_moves_through_every_ordered_pair_of_formats_in_mid_turn() {
    let (mut world, models) = (World::new(), DIALECTS.map(FakeModel::speaking));
    models.iter().enumerate().for_each(|(at, model)| add_provider(&world, &format!("p{at}"), model));
    world.write("workspace/files/note.txt", "a lake");
    let (owner, mut turns) = (world.owner(), 0);
    for (to, second) in models.iter().enumerate() {
        world.set("agent.fallbacks", &format!("['p{to}/big']"));
        world.start().await;
        owner.say("/think high");
        for (from, first) in models.iter().enumerate().filter(|(from, _)| *from != to) {
            let read = |path: &str| json!({ "path": path });
            let calls = Reply::call("read_file", read("note.txt")).and_call("read_file", read("missing.txt"));
            first.script([calls.thinking(&format!("thought of p{from}")), Reply::fail(400, "Not today")]);
            second.script([Reply::text(format!("from {from} to {to}")).thinking(&format!("thought of p{to}"))]);
            owner.say(&format!("/model p{from}/big"));
            owner.say("Read my note");
            while owner.next().await.text != format!("from {from} to {to}") {}

            turns += 1;
            let asked = second.requests().pop().unwrap();
            assert_eq!(asked.results().iter().filter(|result| result.contains("a lake")).count(), turns);
            assert_eq!(asked.results().len(), 2 * turns);
            assert!(!asked.body.to_string().contains(&format!("thought of p{from}")));
            assert!(first.requests().pop().unwrap().body.to_string().contains(&format!("thought of p{from}")));
        }
        world.telegram.wait_until_acknowledged().await;
        world.send_sigterm();
        world.ended().await;
    }
    assert_eq!(turns, 12);
}

#[tokio::test]
async fn reasoning_returns_unchanged_after_a_crash_between_a_call_and_its_result() {
    let mut world = World::new();
    let thought = " I should look.\n看一下 ";
    world.model.script([Reply::call("read_file", json!({ "path": "a.txt" })).thinking(thought), Reply::text("Done")]);
    world.launch(&[("STEADYCLAW_CRASH_AT", "effect.claimed")]);
    world.owner().say("Look");
    world.ended().await;
    world.start().await;
    assert_eq!(world.owner().next().await.text, "Done");
    assert_eq!(world.model.request(2).await.body["messages"][2]["reasoning_content"], thought);
}

#[tokio::test]
async fn a_person_hears_once_that_a_fallback_is_answering() {
    let (mut world, spare) = (World::new(), FakeModel::start());
    add_provider(&world, "spare", &spare);
    world.set("agent.fallbacks", "['spare/small']");
    world.model.go_down().await;
    world.start().await;
    let owner = world.owner();
    assert!(owner.ask("one").await.ends_with("one"));
    let notice = owner.next().await.text;
    assert!(notice.starts_with("spare/small is answering for now. fake/big cannot be reached"), "{notice}");
    assert!(owner.ask("two").await.ends_with("two"));
}

#[tokio::test]
async fn the_model_and_the_thinking_level_belong_to_one_chat_and_outlast_a_restart() {
    let mut world = World::started().await;
    let (owner, member) = (world.owner(), world.member());
    assert_eq!(owner.ask("/model small").await, "This chat now uses fake/small.");
    assert_eq!(owner.ask("/think HIGH").await, "Thinking is now set to high.");
    assert!(owner.ask("/model nobody/big").await.contains("there is no provider"));
    assert!(owner.ask("/think hard").await.contains("off, low, medium"));
    assert_eq!(member.ask("/model small").await, "You can choose among fake/big.");
    world.send_sigterm();
    world.ended().await;
    world.start().await;
    for (chat, text) in
        [(&owner, "a"), (&member, "b"), (&owner, "/model default"), (&owner, "/think default"), (&owner, "c")]
    {
        chat.ask(text).await;
    }
    let asked = world.model.requests().into_iter().map(|it| json!([it.model, it.body["reasoning_effort"]]));
    assert_eq!(json!(Vec::from_iter(asked)), json!([["small", "high"], ["big", null], ["big", null]]));
}

#[tokio::test]
async fn the_command_model_lists_what_is_offered_and_names_a_slip() {
    let world = World::started().await;
    let (owner, member) = (world.owner(), world.member());
    owner.exchange("/model", "fake: fake/big, fake/small").await;
    assert!(owner.ask("/model list SMA").await.ends_with("fake: fake/small"));
    assert!(!member.ask("/model").await.contains("small"));
    member.exchange("/model bigg", "Did you mean fake/big?").await;
    owner.exchange("/model faek/small", "Did you mean fake/small?").await;
    for slip in ["/model smal", "/model fake/smalll"] {
        owner.say(slip);
    }
    for _ in 0..2 {
        owner.expect("not switched. Did you mean fake/small?").await;
    }
    owner.ask("hello").await;
    assert_eq!(world.model.request(1).await.model, "big");
    owner.exchange("/model zebra", "is not offered").await;
    owner.exchange("/model zebra anyway", "now uses fake/zebra").await;
    world.model.go_down().await;
    owner.exchange("/model other", "could not check").await;
    owner.exchange("/model", "fake: unknown").await;
    world.model.come_back();
    assert_has!(world.cli(&["chat", "-m", "/model"]).await, "fake/small");
}

#[tokio::test]
async fn switching_the_model_answers_a_message_that_was_waiting_for_the_old_one() {
    let world = World::started().await;
    world.model.script([Reply::fail(429, "Wait").retry_after(3000)]);
    assert!(world.owner().ask("hello").await.contains("rate limited"));
    world.owner().ask("/model small").await;
    assert!(world.owner().next().await.text.ends_with("hello"));
}

#[tokio::test]
async fn usage_is_shown_to_its_own_person_and_an_unknown_price_is_never_zero() {
    let mut world = priced();
    world.start().await;
    let (owner, member) = (world.owner(), world.member());
    member.ask("one").await;
    owner.ask("/model small").await;
    owner.ask("two").await;

    let own = member.ask("/usage").await;
    assert!(own.contains("Today: 1 call, 100000 tokens in (0 cached), 1000 out, $0.3000\n"), "{own}");
    let all = owner.ask("/usage").await;
    assert!(all.contains("$0.3000 + 1 call of unknown price") && all.ends_with("1000 out, price unknown"), "{all}");
    let in_group = world.telegram.group(GROUP, OWNER).ask("/usage@steady_test_bot").await;
    assert!(in_group.contains("fake/small") && !in_group.contains("fake/big"), "{in_group}");

    let report = world.json(&["usage", "--days", "2"]).await;
    assert_eq!((&report["total"]["calls"], &report["total"]["dollars"]), (&json!(2), &json!(0.3)));
    assert_eq!(report["by_person"]["telegram:100002"], report["by_model"]["fake/big"]);
    assert_eq!(report["by_job"]["chat"], report["total"]);
    assert_eq!(report["by_person"]["owner"]["dollars"], json!(null));
    assert!(world.cli(&["usage"]).await.contains("price unknown"));
}

#[tokio::test]
async fn each_attempt_that_breaks_off_or_is_stopped_is_charged_to_its_own_model() {
    let mut world = priced();
    world.set("agent.fallbacks", "['fake/small']");
    let thought = Reply::text("").thinking(&"hmm ".repeat(1000));
    world.model.script([thought.clone().then_breaking(), Reply::text("Yes"), thought.then_stalling()]);
    world.start().await;
    world.owner().exchange("one", "Yes").await;
    world.owner().expect("is answering for now").await;
    world.owner().say("two");
    world.model.request(3).await;
    world.owner().exchange("/stop", "Stopped").await;
    world.stop().await;
    let by_model = &world.json(&["usage"]).await["by_model"];
    assert_eq!([&by_model["fake/big"]["calls"], &by_model["fake/small"]["calls"]], [1, 2]);
    assert_eq!(by_model["fake/big"]["output_tokens"], 1000);
}

#[tokio::test]
async fn a_model_that_keeps_breaking_off_before_any_text_runs_into_the_cap() {
    let mut world = priced();
    world.set("limits.daily_dollars", "0.05");
    let long = json!({ "path": "a.txt", "content": "word".repeat(1000) });
    world.model.answer_by(move |_| Reply::call("write_file", long.clone()).then_breaking());
    world.start().await;
    world.owner().exchange("Write", "I cannot reach the model").await;
    world.owner().expect("limits.daily_dollars").await;
    assert_eq!(world.model.requests().len(), 1);
}

#[tokio::test]
async fn models_lists_what_it_can_and_names_the_provider_that_is_down() {
    let (world, down) = (priced(), FakeModel::start());
    world.model.set_window(8192);
    let big =
        json!({ "id": "fake/big", "window": 8192, "input_price": 2.0, "output_price": 100.0, "used_as": "model" });
    assert_eq!(world.json(&["models"]).await[0], big);
    add_provider(&world, "down", &down);
    down.go_down().await;
    let outcome = world.run(&["models"]).await;
    assert!(outcome.code == Some(1) && outcome.stderr.contains("down cannot be reached"), "{outcome:?}");
    assert!(outcome.stdout.contains("fake/small  8192    unknown"), "{}", outcome.stdout);
}

#[tokio::test]
async fn init_offers_a_cap_for_a_model_that_costs_money() {
    let mut world = World::without_config();
    world.env.insert("DEEPSEEK_API_KEY", "sk-never-sent".into());
    world.write("answers", "y\nlots\n$2.50\n");
    world.cli(&["init", "--model", "deepseek/deepseek-chat", "--no-check"]).await;
    assert!(!world.read("config.toml").contains("daily_dollars"));
    let answers = std::fs::File::open(world.home().join("answers")).unwrap();
    assert!(world.command(&["init"]).stdin(answers).output().unwrap().status.success());
    assert!(world.read("config.toml").contains("daily_dollars = 2.5"));
}

#[tokio::test]
async fn a_cap_in_dollars_stops_spending_says_so_once_and_spares_a_free_model() {
    let mut world = priced();
    world.set("providers.fake.models.small.price", "{ input = 0, output = 0 }");
    world.set("limits.daily_dollars", "0.5");
    world.set("limits.member_daily_dollars", "0.25");
    world.start().await;
    let (owner, member) = (world.owner(), world.member());
    assert_eq!(member.ask("one").await, "Yes");
    assert!(member.ask("two").await.contains("limits.member_daily_dollars"));
    assert_eq!(owner.ask("three").await, "Yes");
    assert!(owner.ask("four").await.contains("limits.daily_dollars"));
    owner.say("five");
    assert_eq!(owner.ask("/model small").await, "This chat now uses fake/small.");
    assert_eq!(owner.next().await.text, "Yes");
    let asked = world.model.requests();
    assert!(asked.len() == 3 && asked[2].model == "small" && asked[2].mentions("four") && asked[2].mentions("five"));
}

#[tokio::test]
async fn the_owner_hears_when_a_cap_in_dollars_cannot_see_a_model() {
    let mut world = World::new();
    world.set("limits.daily_dollars", "1");
    world.start().await;
    world.owner().ask("one").await;
    assert!(world.owner().next().await.text.starts_with("I do not know the price of fake/big"));
    assert!(world.owner().ask("two").await.ends_with("two"));
}

#[tokio::test]
async fn a_small_window_gets_a_lean_prompt_from_the_first_message_and_never_overflows() {
    let mut world = World::new();
    world.write("workspace/SOUL.md", &"Be kind. ".repeat(2000));
    world.model.set_window(4096);
    world.model.answer_by(|_| Reply::text("Noted. ".repeat(60)));
    world.start().await;
    let owner = world.owner();
    assert!(owner.ask("hello").await.starts_with("SOUL.md is too long"));
    owner.next().await;
    let first = world.model.request(1).await;
    assert!(first.tokens() < 1500 && first.tools.contains(&"read_file".into()), "{}", first.tokens());
    for _ in 0..20 {
        assert!(owner.ask(&"word ".repeat(100)).await.starts_with("Noted."));
    }
    let context = owner.ask("/context").await;
    assert!(
        context.contains("of 4096 tokens") && context.contains("read_file") && context.contains("lean"),
        "{context}"
    );
}

#[tokio::test]
async fn a_window_that_only_an_error_reveals_gets_a_lean_prompt_too() {
    let mut world = World::new();
    world.write("workspace/SOUL.md", &"Be kind. ".repeat(2000));
    world.model.script([Reply::fail(400, "This model's maximum context length is 4096 tokens.")]);
    world.start().await;
    assert!(world.member().ask("hello").await.ends_with("hello"));
    assert!(world.model.request(1).await.tokens() > 4096 && world.model.request(2).await.tokens() < 1500);
}

#[tokio::test]
async fn a_long_first_message_is_fitted_to_a_window_that_was_not_yet_known() {
    let mut world = World::new();
    world.model.set_window(4096);
    world.model.script([Reply::text("Read")]);
    world.start().await;
    assert!(world.owner().ask("/context").await.contains("a guess"));
    let text = format!("head {} tail", "word ".repeat(6000));
    assert_eq!(world.cli(&["chat", "-m", &text]).await.trim(), "Read");
    let asked = world.model.request(1).await;
    assert!(["head", "tail", "read_more with name"].iter().all(|words| asked.last_text().contains(words)));
}

#[tokio::test]
async fn a_named_agent_has_its_own_model_persona_and_tools() {
    let mut world = World::new();
    let coach =
        format!("{{ serves = ['telegram:{OWNER}'], model = 'fake/small', workspace = 'coach', tools = ['read_f*'] }}");
    world.set("agents.coach", &coach);
    world.set("agents.desk", "{ serves = ['telegram'], tools = [] }");
    world.write("workspace/SOUL.md", "You are a clerk.");
    world.write("coach/SOUL.md", "You are a coach.");
    world.write("coach/files/plan.txt", "Run.");
    let write = json!({ "path": "new.txt", "content": "x" });
    world.model.script([Reply::call("read_file", json!({ "path": "plan.txt" })).and_call("write_file", write)]);
    world.start().await;
    world.owner().ask("What is the plan?").await;
    world.member().ask("Hello").await;

    let (coach, desk) = (world.model.request(2).await, world.model.request(3).await);
    assert!(
        coach.model == "small" && coach.tools == ["read_file"] && coach.mentions("a coach") && !coach.mentions("clerk")
    );
    assert!(coach.results()[0].contains("Run.") && coach.results()[1].contains("no tool"), "{:?}", coach.results());
    assert!(!world.home().join("coach/files/new.txt").exists());
    assert!(desk.model == "big" && desk.tools.is_empty() && desk.mentions("clerk"));
}

#[tokio::test]
async fn a_mistake_in_an_agent_stops_the_start() {
    let cases = [
        ("{ serves = ['telegam'] }", "did you mean `telegram`"),
        ("{ model = 'nobody/big' }", "there is no [providers.nobody]"),
        ("{ workspace = '.' }", "a folder of its own"),
        ("{ workspace = 'scopes/x' }", "a folder of its own"),
    ];
    for (table, complaint) in cases {
        let world = World::new();
        world.set("agents.coach", table);
        let outcome = world.run(&["run"]).await;
        assert!(outcome.code != Some(0) && outcome.stderr.contains(complaint), "{outcome:?}");
    }
}
