//! Checks that the fake model refuses invalid requests.

use serde_json::json;

use super::{FakeModel, KEYS};

#[tokio::test]
#[should_panic(expected = "answers no open call")]
async fn an_orphaned_result_fails_the_test() {
    let model = FakeModel::start();
    let messages = json!([{ "role": "user", "content": "hi" }, { "role": "tool", "tool_call_id": "a", "content": "" }]);
    let post = reqwest::Client::builder().no_proxy().build().unwrap().post(model.base_url() + "/chat/completions");
    let post = post.bearer_auth(KEYS[0]).json(&json!({ "model": "big", "stream": true, "messages": messages }));
    assert_eq!(post.send().await.unwrap().status(), 400);
}
