//! Checks each fake platform against that platform's best-known client library, in case we misread its documentation.

use tokio::process::Command;
use toml_edit::DocumentMut;

use super::stage::{OWNER, Seat};
use crate::fakes::platform::{Place, Platform};
use crate::{real_clients, wait};

/// Runs `KIND.mjs` or `KIND.py` in the folder that `scripts/real-clients` has prepared. It gets the account's keys as
/// variables, such as `TOKEN` and `API_URL`, and answers each message with `echo: ` and its text.
pub async fn a_real_client_makes_a_round_trip<P: Platform>() {
    let (platform, folder) = (P::start(), real_clients::folder());
    let python = folder.join(P::KIND).with_extension("py");
    let (program, script) = match python.exists() {
        true => (folder.join("venv/bin/python"), python),
        false => ("node".into(), python.with_extension("mjs")),
    };
    let keys: DocumentMut = platform.config().parse().unwrap();
    let keys = keys.iter().map(|(key, value)| (key.to_uppercase(), value.as_str().unwrap()));
    let mut command = Command::new(program);
    command.arg(script).env_clear().env("PATH", std::env::var("PATH").unwrap()).envs(keys).kill_on_drop(true);
    let mut client = command.spawn().unwrap();
    wait::until("the client to connect", || {
        assert_eq!(client.try_wait().unwrap(), None, "the client ended");
        platform.connections() > 0
    })
    .await;
    Seat::new(&platform, Place::Private(OWNER), OWNER).exchange("hello", "echo: hello").await;
    assert_eq!(platform.breaches(), [""; 0]);
}
