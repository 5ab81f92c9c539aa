//! What the migrations make of a store.

use durable::sql::Json;
use durable::{InputKind, ResultOf, SessionKind, Sqlite};
use providers::Message;
use serde_json::json;

use super::*;
use crate::api::Pending;
use crate::storage::migrating;
use crate::storage::schema::MIGRATIONS;

fn in_memory(migrations: &[&str]) -> Sqlite {
    let mut db = Sqlite::from(rusqlite::Connection::open_in_memory().unwrap());
    migrating::migrate(&mut Tx::over(&mut db, &[]), migrations).unwrap();
    db
}

/// One line for each of a table's columns, foreign keys and indexes.
fn describe(db: &mut Sqlite, table: &str) -> Vec<String> {
    let parts = r#"SELECT concat_ws(' ', name, type, "notnull", dflt_value, pk) FROM pragma_table_info(?1)
        UNION SELECT "from" || ' references ' || "table" FROM pragma_foreign_key_list(?1)
        UNION SELECT COALESCE(sql, 'unique ' || (SELECT group_concat(name) FROM pragma_index_info(s.name)))
            FROM sqlite_schema s WHERE type = 'index' AND tbl_name = ?1
        ORDER BY 1"#;
    Tx::over(db, &[]).all(parts, &[&table]).unwrap()
}

#[test]
fn the_cores_tables_sql_is_what_the_migrations_give() {
    let (mut core, mut migrated) = (in_memory(&[include_str!("../../../durable/tables.sql")]), in_memory(MIGRATIONS));
    let tables: Vec<String> =
        Tx::over(&mut core, &[]).all("SELECT name FROM sqlite_schema WHERE type = 'table'", &[]).unwrap();
    assert!(tables.contains(&"sessions".into()));
    for table in tables {
        assert_eq!(describe(&mut core, &table), describe(&mut migrated, &table), "durable/tables.sql is outdated");
    }
}

/// An input as the first release stored it, with the fields in that order.
fn released_input(text: &str, result_of: &str) -> String {
    format!(r#"{{"turn":{},"text":{},"outside":false,"result_of":{result_of}}}"#, json!(fixture::turn()), json!(text))
}

#[tokio::test]
async fn sessions_and_inputs_of_the_first_release_get_their_kinds() {
    const TEXT: &str = r#"It looks like JSON: "result_of":null, "result_of":{"effect":1,"seq":-1,"position":0}"#;
    const EVENT: &str = r#"{"effect":7,"seq":-1,"position":0,"tool":"","failed":false}"#;
    const RESULT: &str = r#"{"effect":3,"seq":2,"position":1,"tool":"shell","failed":true}"#;
    let folder = tempfile::tempdir().unwrap();
    let store = opening::connect(&Home::at(folder.path()).unwrap(), &config(database::store_url())).unwrap();
    let released = store.transact(|tx| {
        migrating::migrate(tx, &MIGRATIONS[..1])?;
        for account in ["telegram", "terminal-1", "@browser", "@api", "@api-once", "task"] {
            let add = "INSERT INTO sessions (agent, account, chat, thread, scope, shard, active_at) VALUES ('main', ?1, '1', '', 'owner', 1, 0)";
            tx.execute(add, &[&account])?;
        }
        for (state, cause, result_of) in [("ready", None, "null"), ("ready", None, RESULT), ("ready", None, EVENT), ("quiet", Some("task 7"), EVENT)] {
            let add = "INSERT INTO inbox (session, state, since, person, is_result, cause, body) VALUES (1, ?1, 0, 'owner', ?2, ?3, ?4)";
            tx.execute(add, &[&state, &(result_of != "null"), &cause, &released_input(TEXT, result_of)])?;
        }
        let pending = format!(r#"{{"input":{},"pictures":[],"instructions":null}}"#, released_input(TEXT, "null"));
        let add = "INSERT INTO requests (session, device, fingerprint, state, at, pending) VALUES (4, 1, '', 'waiting', 0, ?1)";
        tx.execute(add, &[&pending])
    });
    released.await.unwrap();
    store.transact(|tx| migrating::migrate(tx, MIGRATIONS)).await.unwrap();
    let store = Fixture::over(store, folder).await;

    let kinds: Vec<SessionKind> = store.run(|tx| tx.all("SELECT kind FROM sessions ORDER BY id", &[])).await;
    use SessionKind::{Chat, Hosted, OneOff, Request, Terminal, Worker};
    assert_eq!(kinds, [Chat, Terminal, Hosted, Request, OneOff, Worker]);

    let result =
        InputKind::Result(ResultOf { call: CallId(3), seq: 2, position: 1, tool: "shell".into(), failed: true });
    for (id, kind) in (1..).zip([InputKind::Message, result, InputKind::Event, InputKind::Event]) {
        let input = store.run(move |tx| tx.input(InputId(id))).await.input;
        assert_eq!((input.kind, input.text.as_str()), (kind, TEXT));
    }
    let notes = "SELECT id, subject FROM inbox WHERE subject IS NOT NULL AND cause IS NULL";
    assert_eq!(store.run(|tx| tx.all::<(i64, i64)>(notes, &[])).await, [(4, 7)]);
    let Json::<Pending>(Pending { input, .. }) = store.run(|tx| tx.one("SELECT pending FROM requests", &[])).await;
    assert_eq!((input.kind, input.text.as_str()), (InputKind::Message, TEXT));
}

#[test]
fn messages_of_the_first_release_say_who_wrote_them() {
    use providers::Origin::{Person, Program, Relayed};
    let mut db = in_memory(&MIGRATIONS[..1]);
    let tx = &mut Tx::over(&mut db, &[]);
    let add = "INSERT INTO sessions (agent, account, chat, thread, scope, shard, active_at) VALUES ('main', 'task', '1', '', 'owner', 1, 0)";
    tx.execute(add, &[]).unwrap();
    let texts = [("said", "[Task 1, go]"), ("event", "[Call 1 has ended]"), ("said", r#"[9:00] "text":"[Task 1"#)];
    for (seq, (kind, text)) in (0_i64..).zip(texts) {
        let add = "INSERT INTO transcript (session, seq, kind, person, outside, start, at, body) VALUES (1, ?1, ?2, 'owner', 0, 0, 0, ?3)";
        tx.execute(add, &[&seq, &kind, &Json(Message::user(text))]).unwrap();
    }
    let add =
        "INSERT INTO inbox (session, state, since, person, is_result, body) VALUES (1, 'ready', 0, 'owner', 0, ?1)";
    tx.execute(add, &[&released_input("[Task 1, go]", "null")]).unwrap();
    migrating::migrate(tx, MIGRATIONS).unwrap();

    let origin = |Json(message)| if let Message::User(user) = message { Some(user.origin) } else { None };
    let messages = tx.all("SELECT body FROM transcript ORDER BY seq", &[]).unwrap();
    assert_eq!(Vec::from_iter(messages.into_iter().filter_map(origin)), [Relayed, Program, Person]);
    assert_eq!(tx.input(InputId(1)).unwrap().input.kind, InputKind::RelayedMessage);
}
