//! A client of the gateway, paired or not.

use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};

use crate::wait;
use crate::world::World;

#[derive(Clone)]
pub struct Device {
    /// Such as `http://127.0.0.1:41234`.
    pub url: String,
    pub token: Option<String>,
    http: reqwest::Client,
}

impl World {
    /// Where the running daemon's gateway listens. It is another port after each start.
    pub async fn gateway_url(&self) -> String {
        let status = self.wait_for_status(|status| status["gateway"]["address"].is_string()).await;
        format!("http://{}", status["gateway"]["address"].as_str().unwrap())
    }

    /// A client with no token.
    pub async fn visitor(&self) -> Device {
        let http = reqwest::Client::builder().no_proxy().timeout(wait::PATIENCE).build().unwrap();
        Device { url: self.gateway_url().await, token: None, http }
    }

    /// Pairs a device, as its owner would.
    pub async fn pair(&self, name: &str) -> Device {
        let visitor = self.visitor().await;
        let code = &self.json(&["devices", "pair"]).await["code"];
        let paired = visitor.post("/pair", json!({ "code": code, "name": name })).await;
        Device { token: Some(paired["token"].as_str().unwrap().into()), ..visitor }
    }
}

impl Device {
    /// The same paired device, pointed at the gateway's new port after a restart.
    pub async fn at(&self, world: &World) -> Self {
        Self { url: world.gateway_url().await, ..self.clone() }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    /// The answer to a request that must succeed.
    pub async fn get(&self, path: &str) -> Value {
        success(self.request(Method::GET, path).send().await.unwrap()).await
    }

    /// The answer to a request that must succeed.
    pub async fn post(&self, path: &str, body: Value) -> Value {
        success(self.request(Method::POST, path).json(&body).send().await.unwrap()).await
    }
}

/// The status and the error message of a request that must fail. It also checks the error's JSON shape.
pub async fn refusal(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    let (status, text) = (response.status(), response.text().await.unwrap());
    let error = &serde_json::from_str::<Value>(&text).unwrap_or_default()["error"];
    assert!(status.as_u16() >= 400 && error["code"].is_string(), "{status}: {text}");
    (status.as_u16(), error["message"].as_str().unwrap().into())
}

async fn success(response: Response) -> Value {
    let (url, status, text) = (response.url().clone(), response.status(), response.text().await.unwrap());
    assert!(status.is_success(), "{url}: {status}: {text}");
    serde_json::from_str(&text).unwrap()
}
