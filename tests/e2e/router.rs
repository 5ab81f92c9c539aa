//! The provider router's reactions, over real sockets, with no daemon around it.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use providers::{
    Completion, Failure, Image, Message, Progress, Request, Router, Thinking, ToolResult, ToolSpec, UserMessage,
};
use serde::Deserialize;
use serde_json::json;

use crate::fakes::Server;
use crate::fakes::model::{Anthropic, DIALECTS, FakeModel, Gate, KEYS, Reply, Turn, png};

/// A router, and one conversation with it.
struct Talk {
    router: Router,
    messages: Vec<Message>,
    thinking: Option<Thinking>,
    /// What a person watching the last reply would see.
    shown: String,
}

impl Talk {
    fn new(config: &str) -> Self {
        #[derive(Deserialize)]
        struct Config {
            providers: BTreeMap<String, providers::ProviderConfig>,
        }
        let config: Config = toml_edit::de::from_str(config).unwrap();
        let http = |proxy: Option<&str>| {
            let proxies = proxy.into_iter().map(|proxy| reqwest::Proxy::all(proxy).unwrap());
            Ok(proxies.fold(reqwest::Client::builder().no_proxy(), reqwest::ClientBuilder::proxy).build().unwrap())
        };
        let router = Router::new(&config.providers, &http).unwrap();
        Self { router, messages: vec![Message::user("hi")], thinking: None, shown: String::new() }
    }

    async fn try_models(&self, models: &str, shown: &mut String) -> Result<Completion, Failure> {
        let schema = json!({ "anyOf": [{ "properties": { "at": { "type": "integer" } } }] });
        let request = Request {
            models: &Vec::from_iter(models.split(' ').map(str::to_owned)),
            system: "Be brief.",
            tools: &[ToolSpec { name: "maps.look", description: "Looks.", parameters: &schema }],
            messages: &self.messages,
            cache_key: "telegram:100001",
            thinking: self.thinking,
            max_output_tokens: None,
        };
        let mut show = |progress: Progress| match progress {
            Progress::Text(text) => shown.push_str(text),
            Progress::Restart => shown.clear(),
            Progress::Unfinished(_) => {}
        };
        self.router.complete(request, &mut show).await
    }

    async fn failure(&self, models: &str) -> Failure {
        self.try_models(models, &mut String::new()).await.unwrap_err()
    }

    /// Takes one step, and adds the calls' results, or else the person's next message.
    async fn ask(&mut self, models: &str) -> Completion {
        let mut shown = String::new();
        let completion = self.try_models(models, &mut shown).await.unwrap();
        self.shown = shown;
        // As after a restart.
        self.messages.push(Message::Assistant(serde_json::from_value(json!(completion.reply)).unwrap()));
        let results = completion.reply.calls.iter().map(|call| {
            Message::Result(ToolResult { call_id: call.id.clone(), text: "a lake".into(), ..ToolResult::default() })
        });
        self.messages.extend(results.chain(completion.reply.calls.is_empty().then(|| Message::user("go on"))));
        completion
    }

    async fn author(&mut self, models: &str) -> String {
        self.ask(models).await.reply.author
    }
}

fn pair(settings_of_a: &str) -> (FakeModel, FakeModel, Talk) {
    let (a, b) = (FakeModel::start(), FakeModel::start());
    let talk = Talk::new(&format!("{}{settings_of_a}\n{}", a.config("a"), b.config("b")));
    (a, b, talk)
}

fn with_keys(model: &FakeModel, keys: &[&str]) -> Talk {
    Talk::new(&model.config("a").replace(&format!("{:?}", KEYS[0]), &format!("{keys:?}")))
}

fn picture() -> Message {
    let image = Image { media_type: "image/png".into(), base64: BASE64_STANDARD.encode(png(1, 1, "")) };
    Message::User(UserMessage { text: "What is this?".into(), images: vec![image], ..UserMessage::default() })
}

fn thoughts(turns: &[Turn]) -> Vec<&str> {
    turns
        .iter()
        .filter_map(|turn| if let Turn::Assistant { thought, .. } = turn { thought.as_deref() } else { None })
        .collect()
}

#[tokio::test]
async fn every_format_carries_text_calls_images_thinking_and_usage() {
    for dialect in DIALECTS {
        let model = FakeModel::speaking(dialect);
        let mut talk = Talk::new(&model.config("a"));
        (talk.messages, talk.thinking) = (vec![picture()], Some(Thinking::High));
        model.answer_by(|asked| match &asked.tools[0] {
            name if asked.turns.len() == 1 => {
                Reply::text("Let me look.").thinking("hm").and_call(name, json!({ "at": 1 })).and_call(name, json!({}))
            }
            name if asked.turns.len() == 4 => Reply::call(name, json!({ "at": 3 })).thinking("aha").using(70, 5),
            _ => Reply::text("It is a").cut_off(),
        });

        let first = talk.ask("a/big").await;
        let calls = Vec::from_iter(first.reply.calls.iter().map(|call| (&*call.name, &*call.arguments)));
        assert_eq!(calls, [("maps.look", r#"{"at":1}"#), ("maps.look", "{}")]);
        assert_eq!((&*talk.shown, first.cut_off), ("Let me look.", false));
        let second = talk.ask("a/big").await;
        assert_eq!((second.usage.input, second.usage.output, second.cost), (70, 5, None));
        assert!(talk.ask("a/big").await.cut_off);

        let last = model.request(3).await;
        assert_eq!(
            (&*last.system, last.results(), thoughts(&last.turns)),
            ("Be brief.", vec!["a lake"; 3], vec!["hm", "aha"])
        );
        assert_eq!(last.turns[0], Turn::User { text: "What is this?".into(), images: 1 });
        assert!(!last.body.to_string().contains("100001"), "the cache key names a person");
        let listed = talk.router.list_models("a").await.unwrap();
        assert_eq!(Vec::from_iter(listed.iter().map(|model| &model.id)), ["big", "small"]);
    }
}

#[tokio::test]
async fn in_every_format_a_stream_that_breaks_is_replaced() {
    for dialect in DIALECTS {
        let model = FakeModel::speaking(dialect);
        let mut talk = Talk::new(&model.config("a"));
        model.script([Reply::text("Half an").then_breaking(), Reply::text("All of it")]);
        let completion = talk.ask("a/big a/small").await;
        assert_eq!((&*talk.shown, &*completion.reply.text), ("All of it", "All of it"));
        assert!(completion.fallback.unwrap().starts_with("a/big broke off"));
    }
}

#[tokio::test]
async fn thinking_goes_back_to_its_author_only() {
    for dialect in DIALECTS {
        let model = FakeModel::speaking(dialect);
        let mut talk = Talk::new(&model.config("a"));
        talk.thinking = Some(Thinking::Low);
        model.answer_by(|asked| Reply::call(&asked.tools[0], json!({})).thinking(&format!("by {}", asked.model)));
        for name in ["a/big", "a/small", "a/big"] {
            talk.ask(name).await;
        }
        assert!(!model.request(2).await.body.to_string().contains("by big"));
        assert_eq!(thoughts(&model.request(3).await.turns), ["by big"]);
    }
}

#[tokio::test]
async fn a_refused_signature_is_stripped_and_retried_once() {
    let model = FakeModel::speaking(&Anthropic);
    let mut talk = Talk::new(&model.config("a"));
    let refusal = Reply::fail(400, "messages.1.content.0: Invalid `signature` in `thinking` block");
    model.script([Reply::text("Yes").thinking("hm"), refusal.clone(), Reply::text("No"), refusal.clone(), refusal]);
    talk.ask("a/big").await;
    talk.thinking = Some(Thinking::Low);
    assert_eq!(talk.ask("a/big").await.reply.text, "No");
    let (refused, stripped) = (model.request(2).await, model.request(3).await);
    assert_eq!((thoughts(&refused.turns), thoughts(&stripped.turns)), (vec!["hm"], vec![]));
    assert_eq!(stripped.body["thinking"]["type"], "enabled");
    talk.thinking = None;
    assert!(matches!(talk.failure("a/big").await, Failure::Permanent(_)));
    assert_eq!(model.requests().len(), 5);
}

#[tokio::test]
async fn a_model_that_cannot_see_or_follow_a_level_answers_without() {
    let (a, _, mut talk) = pair("");
    (talk.messages, talk.thinking) = (vec![picture()], Some(Thinking::High));
    a.script([Reply::fail(400, "Unknown parameter: reasoning_effort"), Reply::fail(400, "content must be a string")]);
    assert!(talk.ask("a/big").await.reply.text.contains("this model cannot see"));
    assert_eq!(a.request(3).await.body.get("reasoning_effort"), None);
}

#[tokio::test]
async fn a_fallback_is_asked_for_its_own_model_until_the_retry_after_has_passed() {
    let (a, b, mut talk) = pair("");
    a.script([Reply::fail(429, "Slow down").retry_after(2)]);
    assert_eq!(talk.ask("a/big b/small").await.fallback.unwrap(), "a/big is rate limited (HTTP 429: Slow down).");
    assert_eq!(b.request(1).await.model, "small");
    let Failure::Unavailable { retry_after: Some(wait), .. } = talk.failure("a/big").await else { panic!() };
    assert!(wait <= Duration::from_secs(2) && a.requests().len() == 1);
    tokio::time::sleep(wait).await;
    let completion = talk.ask("a/big b/small").await;
    assert_eq!((&*completion.reply.author, completion.fallback), ("a/big", None));
}

#[tokio::test]
async fn an_overloaded_model_does_not_take_its_provider_with_it() {
    let (a, _b, mut talk) = pair("");
    a.script([Reply::fail(529, "Overloaded")]);
    assert_eq!(talk.author("a/big a/small b/big").await, "a/small");
}

#[tokio::test]
async fn one_rejected_history_does_not_rest_the_model() {
    let (a, _b, mut talk) = pair("");
    a.script([Reply::fail(400, "Invalid messages")]);
    assert_eq!([talk.author("a/big b/big").await, talk.author("a/big b/big").await], ["b/big", "a/big"]);
}

#[tokio::test]
async fn a_stalled_model_rests_but_is_still_the_last_resort() {
    let (a, b, mut talk) = pair("stall_seconds = 1");
    a.script([Reply::text("Well").then_stalling()]);
    assert!(talk.ask("a/big b/big").await.fallback.unwrap().contains("stopped responding"));
    assert_eq!((&*talk.author("a/big b/big").await, a.requests().len()), ("b/big", 1));
    b.go_down().await;
    assert_eq!(talk.author("a/big b/big").await, "a/big");
}

#[tokio::test]
async fn trouble_with_one_key_moves_to_the_next_and_stays_there() {
    for (status, message) in [(429, "Slow down"), (402, "Insufficient Balance"), (401, "Revoked")] {
        let model = FakeModel::start();
        let mut talk = with_keys(&model, &KEYS);
        model.script([Reply::fail(status, message)]);
        assert_eq!([talk.ask("a/big").await.fallback, talk.ask("a/big").await.fallback], [None, None]);
        assert_eq!(Vec::from_iter(model.requests().iter().map(|asked| &*asked.key)), [KEYS[0], KEYS[1], KEYS[1]]);
    }
}

#[tokio::test]
async fn what_waiting_cannot_mend_is_named_without_the_key() {
    for dialect in DIALECTS {
        let model = FakeModel::speaking(dialect);
        let Failure::Permanent(why) = with_keys(&model, &["sk-mistyped"]).failure("a/big").await else { panic!() };
        assert!(why.contains("Check api_key in [providers.a]") && !why.contains("mistyped"), "{why}");
        let Failure::Permanent(why) = with_keys(&model, &KEYS).failure("a/../huge?").await else { panic!() };
        assert!(why.contains("does not exist") && why.contains("Check the model's name"), "{why}");
    }
}

#[tokio::test]
async fn a_lone_model_is_asked_again_as_soon_as_it_is_back() {
    let (a, _, mut talk) = pair("");
    a.go_down().await;
    assert!(matches!(talk.failure("a/big").await, Failure::Unavailable { retry_after: None, .. }));
    a.come_back();
    assert_eq!(talk.author("a/big").await, "a/big");
}

#[tokio::test]
async fn an_overflow_corrects_the_window_and_spares_the_fallback() {
    let (a, b, talk) = pair("window = 64000");
    a.script([Reply::fail(400, "This model's maximum context length is 8192 tokens. However, you requested 9000.")]);
    assert_eq!(talk.router.window(&["a/big".into()]), 64_000);
    assert!(matches!(talk.failure("a/big b/big").await, Failure::Overflow(_)));
    assert_eq!((talk.router.window(&["a/big".into()]), b.requests().len()), (8_192, 0));
}

#[tokio::test]
async fn a_small_fallback_costs_history_only_while_it_is_the_first_to_be_asked() {
    let (a, b, mut talk) = pair("");
    let overflow = Reply::fail(400, "This model's maximum context length is 512 tokens.");
    a.script([Reply::fail(400, "Invalid messages"), Reply::fail(503, "Overloaded")]);
    b.script([overflow.clone(), Reply::text("Yes"), overflow]);
    assert_eq!(talk.author("a/big b/small b/big").await, "b/big");
    assert!(matches!(talk.failure("a/big b/small b/big").await, Failure::Overflow(_)));
}

#[tokio::test]
async fn a_prompt_that_ollama_would_cut_short_is_never_sent() {
    let loaded = json!({ "models": [{ "name": "qwen3:latest", "context_length": 2048 }] });
    let ollama = Server::start(axum::Router::new().route("/api/ps", axum::routing::get(axum::Json(loaded))));
    let mut talk = Talk::new(&format!("[providers.ollama]\nbase_url = \"{}\"", ollama.url()));
    talk.messages = vec![Message::user("word ".repeat(2000))];
    assert!(matches!(talk.failure("ollama/qwen3").await, Failure::Overflow(_)));
    assert_eq!(talk.router.window(&["ollama/qwen3".into()]), 2048);
}

#[tokio::test]
async fn a_provider_at_its_cap_is_busy_until_a_request_ends() {
    let (a, _, mut talk) = pair("max_concurrent_requests = 1");
    let (gate, mut shown) = (Gate::default(), String::new());
    a.script([Reply::text("At last").held(&gate)]);
    let (first, ()) = tokio::join!(talk.try_models("a/big", &mut shown), async {
        a.request(1).await;
        assert_eq!(talk.failure("a/small").await, Failure::Busy { provider: "a".into() });
        gate.open();
        talk.router.vacancy("a").await;
    });
    assert_eq!((&*first.unwrap().reply.text, &*talk.author("a/small").await), ("At last", "a/small"));
}

#[tokio::test]
async fn headers_body_fields_and_prices_come_from_the_table() {
    let settings = "headers = { X-Title = 'mine' }\nbody = { temperature = 0.5, max_tokens = 7 }\nmax_output_tokens = 9\n\
        models.big.price = { input = 2, output = 10 }";
    let (a, _, mut talk) = pair(settings);
    a.answer_by(|_| Reply::text("Yes").using(100, 3));
    assert_eq!([talk.ask("a/big").await.cost, talk.ask("a/small").await.cost], [Some(230), None]);
    let asked = a.request(1).await;
    assert!(asked.headers["x-title"] == "mine" && asked.body["temperature"] == 0.5 && asked.body["max_tokens"] == 7);
}

#[tokio::test]
async fn a_provider_is_reached_through_its_proxy() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let (model, dead) = (FakeModel::start(), FakeModel::start());
    dead.go_down().await;
    let socks = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = model.base_url().split('/').nth(2).unwrap().to_owned();
    let config = format!("{}proxy = 'socks5h://{}'", dead.config("a"), socks.local_addr().unwrap());
    // Wherever it is asked to connect, this proxy connects to the living model.
    tokio::spawn(async move {
        loop {
            let (mut client, _) = socks.accept().await.unwrap();
            for answer in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
                assert!(client.read(&mut [0; 64]).await.unwrap() > 0);
                client.write_all(answer).await.unwrap();
            }
            let mut server = tokio::net::TcpStream::connect(&address).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });
    assert_eq!(Talk::new(&config).ask("a/big").await.reply.text, "echo: hi");
}

#[tokio::test]
async fn a_results_image_goes_in_the_result_where_the_format_allows_it() {
    let Message::User(UserMessage { images, .. }) = picture() else { unreachable!() };
    for (dialect, failed) in DIALECTS.into_iter().flat_map(|dialect| [(dialect, false), (dialect, true)]) {
        let model = FakeModel::speaking(dialect);
        let mut talk = Talk::new(&model.config("a"));
        model.answer_by(|asked| Reply::call(&asked.tools[0], json!({})));
        talk.ask("a/big").await;
        let Some(Message::Result(result)) = talk.messages.last_mut() else { unreachable!() };
        (result.images, result.failed) = (images.clone(), failed);
        talk.ask("a/big").await;
        let asked = model.request(2).await;
        let has_a_place = asked.body["input"].is_array() || asked.headers.contains_key("anthropic-version");
        assert_eq!(asked.images(), 1);
        assert_eq!(matches!(asked.turns.last(), Some(Turn::Result { .. })), has_a_place && !failed);
    }
}
