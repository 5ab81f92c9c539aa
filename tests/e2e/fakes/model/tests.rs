//! The fake itself, driven by the router.

use providers::{Completion, Failure, Message, ProviderConfig, Request, Router};
use serde_json::json;

use super::{FakeModel, KEYS, Reply};

async fn ask(model: &FakeModel) -> Result<Completion, Failure> {
    let config = ProviderConfig { base_url: Some(model.base_url()), api_key: KEYS[0].into(), ..Default::default() };
    let http = |_: Option<&str>| Ok(reqwest::Client::builder().no_proxy().build().unwrap());
    let router = Router::new(&[("fake".to_owned(), config)].into(), &http).unwrap();
    let request = Request { models: &["fake/big".to_owned()], messages: &[Message::user("hi")], ..Default::default() };
    router.complete(request, &mut |_| {}).await
}

#[tokio::test]
async fn it_plays_its_script_and_comes_back_from_an_outage() {
    let model = FakeModel::start();
    model.script([Reply::text("half a").then_breaking(), Reply::call("look", json!({ "at": 1 }))]);
    assert!(ask(&model).await.unwrap_err().to_string().contains("broke off"));
    assert_eq!(ask(&model).await.unwrap().reply.calls[0].arguments, r#"{"at":1}"#);
    model.go_down().await;
    assert!(ask(&model).await.unwrap_err().to_string().contains("cannot be reached"));
    model.come_back();
    assert_eq!(ask(&model).await.unwrap().reply.text, "echo: hi");
}

#[tokio::test]
#[should_panic(expected = "answers no open call")]
async fn an_orphaned_result_fails_the_test() {
    let model = FakeModel::start();
    let messages = json!([{ "role": "user", "content": "hi" }, { "role": "tool", "tool_call_id": "a", "content": "" }]);
    let post = reqwest::Client::builder().no_proxy().build().unwrap().post(model.base_url() + "/chat/completions");
    let post = post.bearer_auth(KEYS[0]).json(&json!({ "model": "big", "stream": true, "messages": messages }));
    assert_eq!(post.send().await.unwrap().status(), 400);
}
