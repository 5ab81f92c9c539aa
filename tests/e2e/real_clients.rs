//! The folder in which `scripts/real-clients` installs the platforms' own client libraries and the browser's driver.

use std::path::PathBuf;

pub fn folder() -> PathBuf {
    std::env::var_os("STEADYCLAW_TEST_CLIENTS").expect("run this test with scripts/real-clients").into()
}
