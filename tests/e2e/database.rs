//! The PostgreSQL that `STEADYCLAW_TEST_POSTGRES` names by its URL. Each test gets a schema of its own in it.

#![allow(dead_code, reason = "several test binaries include this file, and each uses a part of it")]

use std::env;

/// The URL of a new, empty schema.
pub fn postgres_url() -> String {
    let url = env::var("STEADYCLAW_TEST_POSTGRES").expect("STEADYCLAW_TEST_POSTGRES must be a database's URL");
    let schema = format!("test_{:016x}", fastrand::u64(..));
    let create = format!("CREATE SCHEMA {schema}");
    let psql = std::process::Command::new("psql").args([&url, "-qc", &create]).status();
    assert!(psql.expect("psql must be installed").success());
    format!("{url}?options=-csearch_path%3D{schema}")
}

/// The `store.url` of a test that works on either database. It is `None`, for SQLite, unless `STEADYCLAW_TEST_STORE`
/// is `postgres`.
pub fn store_url() -> Option<String> {
    match env::var("STEADYCLAW_TEST_STORE").as_deref() {
        Err(_) | Ok("sqlite") => None,
        Ok("postgres") => Some(postgres_url()),
        Ok(other) => panic!("STEADYCLAW_TEST_STORE must be sqlite or postgres, not {other:?}"),
    }
}
