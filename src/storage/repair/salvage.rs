//! Fills an empty store with every row that can still be read from a damaged file's pages.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use durable::sql::Value;
use durable::{Tx, row};
use rusqlite::ErrorCode;

use super::pages::{Pages, Row};
use crate::storage::schema::MIGRATIONS;
use crate::storage::{migrating, transfer};

const SCHEMA_ROOT: u32 = 1;

/// A table or an index, as the damaged file lists it.
struct Tree {
    root: u32,
    sql: Option<String>,
}

/// One of the fresh store's.
struct Table {
    name: String,
    has_rowids: bool,
    /// In the order in which a page has them.
    columns: Vec<Column>,
}

row! {
    struct Column {
        name: String,
        is_text: bool,
        is_required: bool,
        /// A row that is older than the column lacks it.
        has_default: bool,
        is_rowid: bool,
    }
}

impl Table {
    fn fits(&self, Row { rowid, cells }: &Row) -> bool {
        let fits = |(place, column): (usize, &Column)| match cells.get(place) {
            None => column.has_default && place > 0,
            Some(Value::Null) => column.is_rowid || !column.is_required,
            Some(Value::Int(_)) => !column.is_rowid && !column.is_text,
            Some(Value::Text(_)) => column.is_text,
        };
        rowid.is_some() == self.has_rowids
            && cells.len() <= self.columns.len()
            && self.columns.iter().enumerate().all(fits)
    }
}

/// Gives this store the damaged one's version and rows. Returns the tables that may have lost some.
pub fn salvage(tx: &mut Tx, pages: &mut Pages) -> Result<BTreeSet<String>> {
    let knows_free_pages = pages.pass_over_free_pages().is_some();
    let mut trees = trees(pages)?;
    take_on_version(tx, pages, &mut trees)?;
    let mut damaged = Vec::new();
    for table in list_tables(tx)?.into_iter().filter(|table| table.name != "migrations") {
        let (mut all_fit, root) = (true, trees.remove(&table.name).map_or(0, |tree| tree.root));
        let is_whole = pages.walk(root, &mut |row| {
            all_fit &= table.fits(&row) && insert(tx, &table, row, "REPLACE")?;
            Ok(())
        })?;
        damaged.extend((!is_whole || !all_fit).then_some(table));
    }
    // Indexes are made anew. Their pages are only walked so as not to be taken for a table's.
    trees.values().try_for_each(|index| pages.walk(index.root, &mut |_| Ok(())).map(drop))?;
    for row in pages.strays().take_while(|_| knows_free_pages && !damaged.is_empty()) {
        if let [table] = Vec::from_iter(damaged.iter().filter(|table| table.fits(&row)))[..] {
            insert(tx, table, row, "IGNORE")?;
        }
    }
    Ok(damaged.into_iter().map(|table| table.name).collect())
}

fn take_on_version(tx: &mut Tx, pages: &mut Pages, trees: &mut BTreeMap<String, Tree>) -> Result<()> {
    let mut version = None;
    pages.walk(trees.remove("migrations").map_or(0, |tree| tree.root), &mut |row| {
        version = version.max(row.rowid.and_then(|id| usize::try_from(id).ok()));
        Ok(())
    })?;
    ensure!(version <= Some(MIGRATIONS.len()), "a newer steadyclaw wrote it; upgrade to repair it");
    if let Some(version) = version {
        return migrating::migrate(tx, &MIGRATIONS[..version]);
    }
    // Without its ledger, it is at the first version that has all that it is known to have.
    for version in 1..=MIGRATIONS.len() {
        migrating::migrate(tx, &MIGRATIONS[..version])?;
        let ours: Vec<Option<String>> = tx.all("SELECT sql FROM sqlite_schema", &[])?;
        if trees.values().all(|tree| ours.contains(&tree.sql)) {
            break;
        }
    }
    Ok(())
}

/// `sqlite_sequence` is last, since every other insert writes to it.
fn list_tables(tx: &mut Tx) -> Result<Vec<Table>> {
    let tables = "SELECT name, NOT wr FROM pragma_table_list
        WHERE schema = 'main' AND name <> 'sqlite_schema' ORDER BY name = 'sqlite_sequence'";
    let columns = "SELECT name, type = 'TEXT' OR (type = '' AND name = 'name'), \"notnull\",
            NOT \"notnull\" OR dflt_value IS NOT NULL,
            ?2 AND pk = 1 AND type = 'INTEGER' AND (SELECT MAX(pk) FROM pragma_table_info(?1)) = 1
        FROM pragma_table_info(?1) ORDER BY IIF(?2 OR pk = 0, 1000 + cid, pk)";
    let tables: Vec<(String, bool)> = tx.all(tables, &[])?;
    let describe =
        |(name, has_rowids)| Ok(Table { columns: tx.all(columns, &[&name, &has_rowids])?, name, has_rowids });
    tables.into_iter().map(describe).collect()
}

/// False if the table's constraints refuse the row.
fn insert(tx: &mut Tx, table: &Table, Row { rowid, mut cells }: Row, on_conflict: &str) -> Result<bool> {
    if let ("sqlite_sequence", [Value::Text(name), Value::Int(last)]) = (&*table.name, &cells[..]) {
        return transfer::set_last_id(tx, name, *last).map(|()| true);
    }
    let columns = &table.columns[..cells.len()];
    if let Some((place, rowid)) = columns.iter().position(|column| column.is_rowid).zip(rowid) {
        cells[place] = Value::Int(rowid);
    }
    let names = Vec::from_iter(columns.iter().map(|column| &*column.name)).join(", ");
    let places = vec!["?"; cells.len()].join(", ");
    let insert = format!("INSERT OR {on_conflict} INTO {} ({names}) VALUES ({places})", table.name);
    match tx.db.execute(&insert, &cells) {
        Err(error) if durable::sqlite_error_code(&error) == Some(ErrorCode::ConstraintViolation) => Ok(false),
        inserted => inserted.map(|_| true),
    }
}

/// By name.
fn trees(pages: &mut Pages) -> Result<BTreeMap<String, Tree>> {
    let mut rows = Vec::new();
    let is_whole = pages.walk(SCHEMA_ROOT, &mut |row| {
        rows.push(row);
        Ok(())
    })?;
    let strays = (!is_whole).then(|| pages.strays()).into_iter().flatten();
    let trees = strays.chain(rows).filter_map(|row| match &row.cells[..] {
        [Value::Text(kind), Value::Text(name), Value::Text(_), Value::Int(root), sql]
            if kind == "table" || kind == "index" =>
        {
            let sql = if let Value::Text(sql) = sql { Some(sql.to_string()) } else { None };
            Some((name.to_string(), Tree { root: (*root).try_into().ok()?, sql }))
        }
        _ => None,
    });
    Ok(trees.collect())
}
