//! OpenAI's own clients, and Prometheus's parser, from the folder that `scripts/real-clients` has prepared.

use tokio::process::Command;

use super::paired;
use crate::real_clients;

async fn passes(program: &str, script: &str) {
    let ((world, device), folder) = (paired().await, real_clients::folder());
    let path = format!("{}:{}", folder.join("venv/bin").display(), std::env::var("PATH").unwrap());
    let env = [("PATH", path), ("OPENAI_BASE_URL", device.url + "/v1"), ("OPENAI_API_KEY", device.token.unwrap())];
    let output = Command::new(program).arg(folder.join(script)).env_clear().envs(env).kill_on_drop(true).output();
    let output = output.await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(world.model.requests().len(), 3);
}

#[tokio::test]
#[ignore = "needs OpenAI's client library: run scripts/real-clients"]
async fn a_real_client_in_python_works_unchanged() {
    passes("python", "api.py").await;
}

#[tokio::test]
#[ignore = "needs OpenAI's client library: run scripts/real-clients"]
async fn a_real_client_in_node_works_unchanged() {
    passes("node", "api.mjs").await;
}
