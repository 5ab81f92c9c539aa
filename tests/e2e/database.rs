//! The PostgreSQL that `STEADYCLAW_TEST_POSTGRES` names by its URL. Each test gets a schema of its own in it.

/// `None`, and a line that says so, if there is no such database.
pub fn server_url() -> Option<String> {
    let url = std::env::var("STEADYCLAW_TEST_POSTGRES");
    url.inspect_err(|_| eprintln!("skipped on PostgreSQL: STEADYCLAW_TEST_POSTGRES is not set")).ok()
}

pub fn fresh_url() -> Option<String> {
    let url = server_url()?;
    let schema = format!("test_{:016x}", fastrand::u64(..));
    let create = format!("CREATE SCHEMA {schema}");
    assert!(std::process::Command::new("psql").args([&url, "-qc", &create]).status().unwrap().success());
    Some(format!("{url}?options=-csearch_path%3D{schema}"))
}
