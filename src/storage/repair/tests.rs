use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;
use durable::{Sqlite, Tx};

use super::pages::{PAGE_SIZE, Pages};
use super::salvage;
use crate::features::FEATURES;
use crate::storage::schema::MIGRATIONS;
use crate::storage::{migrating, sqlite_file};

pub const ROWS: usize = 120;

/// A store with rows of many sizes, in a table with rowids and one without, and with free pages that held others.
fn filled(file: &Path) -> Vec<u8> {
    let fill = |db: &mut Sqlite| {
        let tx = &mut Tx::over(db, FEATURES);
        migrating::migrate(tx, MIGRATIONS)?;
        for number in 0..ROWS + 40 {
            let (key, text) = (format!("k{number:03}"), "é".repeat(if number % 30 == 0 { 4000 } else { 90 }));
            let at = (1_i64 << (number % 63)) * if number % 2 == 0 { 1 } else { -1 };
            tx.execute("INSERT INTO blobs VALUES (?1, 'owner', 0, ?2, ?3)", &[&key, &at, &text])?;
            tx.execute("INSERT INTO moves VALUES ('telegram', ?1, ?2)", &[&key, &text])?;
        }
        tx.execute("DELETE FROM blobs WHERE name >= ?1", &[&format!("k{ROWS}")])?;
        tx.execute("DELETE FROM moves WHERE chat >= ?1", &[&format!("k{ROWS}")])
    };
    sqlite_file::open(file).unwrap().commit(&sqlite_file::Counter, fill).unwrap();
    fs::read(file).unwrap()
}

fn rows(tx: &mut Tx) -> BTreeSet<String> {
    let rows = "SELECT name || at || text FROM blobs UNION ALL SELECT chat || origin FROM moves";
    tx.all(rows, &[]).unwrap().into_iter().collect()
}

/// The tables that are said to have lost rows, and the rows that are left.
fn salvaged(file: &Path) -> Result<(BTreeSet<String>, BTreeSet<String>)> {
    let mut fresh = Sqlite::from(rusqlite::Connection::open_in_memory()?);
    let tx = &mut Tx::over(&mut fresh, FEATURES);
    let tables = salvage::salvage(tx, &mut Pages::new(File::open(file)?)?)?;
    migrating::migrate(tx, MIGRATIONS)?;
    Ok((tables, rows(tx)))
}

#[test]
fn whichever_page_is_zeroed_only_its_own_rows_are_lost_and_that_is_said() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("store.db");
    let sound = filled(&file);
    let all = rows(&mut Tx::over(&mut sqlite_file::open(&file).unwrap(), FEATURES));
    assert_eq!((salvaged(&file).unwrap(), all.len()), ((BTreeSet::new(), all.clone()), 2 * ROWS));

    let damaged = File::options().write(true).open(&file).unwrap();
    for (number, page) in sound.chunks(PAGE_SIZE).enumerate() {
        let at = (number * PAGE_SIZE) as u64;
        damaged.write_all_at(&[0; PAGE_SIZE], at).unwrap();
        let (tables, left) = salvaged(&file).unwrap();
        assert!(left.is_subset(&all), "page {number} brought up rows that the store did not have");
        assert!(all.len() - left.len() <= 22, "page {number} cost {} rows", all.len() - left.len());
        assert!(left == all || tables.contains("blobs") || tables.contains("moves"), "page {number}");
        damaged.write_all_at(page, at).unwrap();
    }
}

#[test]
fn fuzz_any_bytes_in_any_page_are_read_without_a_panic() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("store.db");
    let (sound, mut rng) = (filled(&file), fastrand::Rng::with_seed(1));
    for _ in 0..40 {
        let mut bytes = sound.clone();
        for page in bytes.chunks_mut(PAGE_SIZE) {
            // A page's header and its pointers are at its start.
            let reach = if rng.bool() { 24 } else { PAGE_SIZE };
            page[rng.usize(..reach)] = rng.u8(..);
        }
        fs::write(&file, bytes).unwrap();
        assert!(salvaged(&file).is_ok_and(|(tables, _)| !tables.is_empty()));
    }
}
