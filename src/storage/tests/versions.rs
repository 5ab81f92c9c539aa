use durable::{Exit, Tx};

use super::*;
use crate::queue;
use crate::storage::schema::{self, MIGRATIONS};
use crate::storage::{opening, snapshot};

/// This version's migrations, and one more.
fn followed_by(migration: &'static str) -> &'static [&'static str] {
    [MIGRATIONS, &[migration]].concat().leak()
}

#[tokio::test]
async fn a_migration_takes_a_copy_first_and_its_store_is_then_too_new() {
    let next = followed_by("ALTER TABLE sessions ADD COLUMN mood TEXT; DELETE FROM inbox");
    let failing = followed_by("DELETE FROM inbox; ALTER TABLE nothing ADD COLUMN mood TEXT");
    let url = database::store_url();
    let (fixture, config) = (Fixture::new(url.clone()).await, config(url));
    let (Fixture { store, epoch, .. }, home) = (&fixture, &fixture.home());
    let waiting = |tx: &mut Tx| Ok(queue::queue_counts(tx)?.waiting_messages);
    fixture.run(|tx| say(tx, "a", "hello")).await;

    let daemon = std::os::unix::net::UnixListener::bind(home.root().join("control.sock")).unwrap();
    let refusal = schema::upgrade(store, home, &config, next).await.unwrap_err();
    assert!(refusal.to_string().contains("stop it"), "{refusal}");
    let epoch = *epoch;
    fixture.run(move |tx| tx.deregister_node(epoch, Exit::Orderly)).await;
    drop(daemon);
    std::fs::remove_file(home.root().join("control.sock")).unwrap();

    schema::upgrade(store, home, &config, failing).await.unwrap_err();
    assert_eq!(fixture.run(waiting).await, 1);
    schema::upgrade(store, home, &config, next).await.unwrap();
    assert_eq!(fixture.run(waiting).await, 0);
    let copy = home.root().join(format!("before-migration-{}.db", MIGRATIONS.len()));
    assert_eq!(snapshot::amend(&copy, waiting).unwrap(), 1);

    let refusal = opening::open(home, &config).await.err().unwrap();
    assert!(format!("{refusal:#}").contains("a newer steadyclaw wrote it"), "{refusal:#}");
}
