use crate::*;

#[tokio::test]
async fn a_chat_completion_is_streamed() {
    let events = "data: {\"choices\":[{\"delta\":{\"content\":\"hi\"}}]}\n\ndata: [DONE]\n\n";
    let app = axum::Router::new().route("/v1/chat/completions", axum::routing::post(async move || events));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base_url = Some(format!("http://{}/v1", listener.local_addr().unwrap()));
    tokio::spawn(axum::serve(listener, app).into_future());
    let config = [("a".to_owned(), ProviderConfig { base_url, ..Default::default() })].into();
    let router = Router::new(&config, &|_| Ok(reqwest::Client::builder().no_proxy().build().unwrap())).unwrap();
    let asking = tokio::spawn(async move {
        let request = Request { models: &["a/m".to_owned()], messages: &[Message::user("?")], ..Default::default() };
        router.complete(request, &mut |_| {}).await
    });
    assert_eq!(asking.await.unwrap().unwrap().reply.text, "hi");
}
