//! Tests that need no server. The router's are with the fake models, in the end-to-end tests.

mod faults;
mod fuzz;
mod requests;
mod setup;
mod streams;

use std::path::PathBuf;

use serde_json::Value;

use crate::SetupError;
use crate::provider::Provider;

/// A file of other projects' test data, which is not ours to ship.
fn outside_data(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("STEADYCLAW_TEST_DATA").expect("STEADYCLAW_TEST_DATA must be set")).join(path)
}

fn provider(name: &str, table: Value) -> Result<Provider, SetupError> {
    let client = || reqwest::Client::builder().tls_built_in_root_certs(false).build().unwrap();
    Provider::new(name, &serde_json::from_value(table).unwrap(), &|_| Ok(client()))
}
