//! The core's contract, tested with no feature built on it. The tests run on SQLite, or on PostgreSQL if
//! `STEADYCLAW_TEST_STORE` says so.

mod calls;
#[path = "../../../tests/e2e/database.rs"]
mod database;
mod deliveries;
mod fixture;
mod nodes;
mod sessions;
mod transactions;

use crate as step_core;
use rustls::{ClientConfig, RootCertStore};

use self::fixture::Fixture;
use crate::{FileKeeper, PostgresAddress, Sqlite, Store};

const TABLES: &str = concat!(include_str!("../../tables.sql"), "INSERT INTO migrations VALUES (1, 0)");

/// Keeps nothing beside the SQLite file.
struct NoKeeper;

impl FileKeeper for NoKeeper {}

#[allow(deprecated, reason = "the product uses ring too")]
fn tls_without_roots() -> ClientConfig {
    ClientConfig::builder().with_root_certificates(RootCertStore::empty()).with_no_client_auth()
}

async fn fresh_store() -> Fixture {
    store_at(database::store_url()).await
}

/// With no URL, the store is a SQLite file.
async fn store_at(url: Option<String>) -> Fixture {
    let folder = tempfile::tempdir().unwrap();
    let store = match url {
        Some(url) => Store::on_postgres(
            PostgresAddress::new(url.parse().unwrap(), tls_without_roots(), |_, _| "no database".into()),
            &[],
        ),
        None => Store::on_sqlite(
            Sqlite::from(rusqlite::Connection::open(folder.path().join("store")).unwrap()).for_writing().unwrap(),
            Box::new(NoKeeper),
            &[],
        )
        .map(|(store, _)| store),
    };
    let store = store.unwrap();
    store.transact(|tx| tx.db.define(TABLES).and_then(|()| tx.create_shards())).await.unwrap();
    Fixture::over(store, folder).await
}

impl Fixture {
    /// Lists what is stuck or unsent: `m` is a message, `c` a call and `d` a delivery.
    async fn queue(&self) -> Vec<String> {
        let items = "SELECT 'm' || id || ' parked' FROM inbox WHERE state = 'parked'
                     UNION SELECT 'c' || id || ' unknown' FROM effects WHERE state = 'unknown'
                     UNION SELECT 'd' || id || ' unsent' FROM deliveries ORDER BY 1";
        self.run(|tx| tx.all(items, &[])).await
    }
}
