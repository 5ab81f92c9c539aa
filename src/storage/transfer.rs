//! Copies a store from SQLite to PostgreSQL, or back, in one transaction. The source is only read.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use durable::Tx;
use durable::sql::{Connection, Value};

use super::sqlite_file;
use crate::features::FEATURES;
use crate::nodes;

/// One statement takes up to this many rows, or this many bytes.
const BATCH: (usize, usize) = (200, 4 << 20);

/// Each with its columns, and after the tables that it refers to. `sessions` comes first, since others refer to it.
const TABLES: &str = "SELECT name, (SELECT group_concat(name, ', ') FROM pragma_table_info(t.name))
    FROM sqlite_schema t WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY name <> 'sessions', rowid";
/// The tables that give out ids, each with the column for them.
const NUMBERED: &str = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c
    WHERE t.type = 'table' AND sql LIKE '%AUTOINCREMENT%' AND pk = 1";

/// Whether anyone has talked to this store's assistant.
pub fn is_used(tx: &mut Tx) -> Result<bool> {
    tx.one(
        "SELECT EXISTS (SELECT 1 FROM sessions) OR EXISTS (SELECT 1 FROM people)
        OR EXISTS (SELECT 1 FROM memories)",
        &[],
    )
}

/// From a SQLite store of the same version. Returns the number of rows in each table, which is the same on both sides.
pub fn copy_from(tx: &mut Tx, file: &Path) -> Result<BTreeMap<String, usize>> {
    let mut source = sqlite_file::open_to_read(file)?;
    ensure!(!is_used(tx)?, "the database holds conversations already; name an empty one in store.url");
    ensure!(!nodes::is_leased(tx)?, "a node is running on the database; stop it first");

    let mut counts = BTreeMap::new();
    for (table, columns) in Tx::over(&mut source, FEATURES).all::<(String, String)>(TABLES, &[])? {
        copy_table(tx, &mut source, &table, &columns).with_context(|| format!("could not copy the table {table}"))?;
        let count = format!("SELECT COUNT(*) FROM {table}");
        let (theirs, ours): (usize, usize) = (Tx::over(&mut source, FEATURES).one(&count, &[])?, tx.one(&count, &[])?);
        ensure!(theirs == ours, "the table {table} has {theirs} rows, but {ours} arrived; nothing was kept");
        counts.insert(table, ours);
    }
    // Ids go on from where they were, so that none is given out twice.
    let sequences = "SELECT s.name, c.name, seq FROM sqlite_sequence s, pragma_table_info(s.name) c WHERE pk = 1";
    for (table, column, last) in Tx::over(&mut source, FEATURES).all::<(String, String, i64)>(sequences, &[])? {
        tx.one::<i64>("SELECT setval(pg_get_serial_sequence(?1, ?2), ?3)", &[&table, &column, &last.max(1)])?;
    }
    Ok(counts)
}

/// Into a SQLite store of the same version.
pub fn copy_from_postgres(tx: &mut Tx, source: &mut dyn Connection) -> Result<()> {
    for (table, columns) in tx.all::<(String, String)>(TABLES, &[])? {
        copy_table(tx, source, &table, &columns).with_context(|| format!("could not copy the table {table}"))?;
    }
    for (table, column) in tx.all::<(String, String)>(NUMBERED, &[])? {
        let last = "SELECT COALESCE(pg_sequence_last_value(pg_get_serial_sequence(?1, ?2)::regclass), 0)";
        set_last_id(tx, &table, Tx::over(source, FEATURES).one(last, &[&table, &column])?)?;
    }
    Ok(())
}

/// On SQLite.
pub fn set_last_id(tx: &mut Tx, table: &str, id: i64) -> Result<()> {
    tx.execute("DELETE FROM sqlite_sequence WHERE name = ?1", &[&table])?;
    tx.execute("INSERT INTO sqlite_sequence (name, seq) VALUES (?1, ?2)", &[&table, &id]).map(drop)
}

fn copy_table(tx: &mut Tx, source: &mut dyn Connection, table: &str, names: &str) -> Result<()> {
    let width = names.split(',').count();
    tx.execute(&format!("DELETE FROM {table}"), &[])?;
    let mut insert = |cells: &[Value]| {
        let places: Vec<_> = (1..=cells.len()).map(|place| format!("?{place}")).collect();
        let rows: Vec<_> = places.chunks(width).map(|row| format!("({})", row.join(", "))).collect();
        tx.db.execute(&format!("INSERT INTO {table} ({names}) VALUES {}", rows.join(", ")), cells).map(drop)
    };
    let (mut batch, mut bytes) = (Vec::new(), 0);
    source.scan(&format!("SELECT {names} FROM {table}"), &[], &mut |cell| {
        bytes += if let Value::Text(text) = &cell { text.len() } else { 0 };
        batch.push(cell);
        if batch.len().is_multiple_of(width) && (batch.len() / width == BATCH.0 || bytes >= BATCH.1) {
            bytes = 0;
            insert(&std::mem::take(&mut batch))?;
        }
        Ok(())
    })?;
    if batch.is_empty() { Ok(()) } else { insert(&batch) }
}
