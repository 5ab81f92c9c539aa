//! OpenClaw's own SQLite databases, which `import` reads and must leave exactly as they are.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, OptionalExtension};

/// A list to be read. Its version of OpenClaw may lack the table, and then it is empty.
pub struct Query<const COLUMNS: usize> {
    table: &'static str,
    sql: &'static str,
}

macro_rules! queries {
    ($($name:ident[$width:literal] = $columns:literal from $table:literal $rest:literal;)*) => {$(
        pub const $name: Query<$width> =
            Query { table: $table, sql: concat!("SELECT ", $columns, " FROM ", $table, " ", $rest) };
    )*};
}

queries! {
    JOBS[2] = "job_id, job_json" from "cron_jobs" "ORDER BY rowid";
    JOB_NOTES[2] = "job_id, content" from "cron_job_scratch" "";
    PAIRED[3] = "channel_key, account_id, entry" from "channel_pairing_allow_entries" "ORDER BY sort_order";
    SECRETS[2] = "name, value" from "secret_store_entries" "WHERE scope_kind = 'team' AND deleted_at_ms IS NULL";
    SHARED_KEYS[1] = "value_json" from "config_machine_state" "WHERE state_key = 'authProfiles.store'";
    AGENT_KEYS[1] = "store_json" from "auth_profile_store" "";
    SESSIONS[4] = "session_id, session_key, channel, account_id" from "session_windows" "ORDER BY created_at";
    CONVERSATIONS[5] = "conversation_id, channel, account_id, kind, peer_id" from "conversations" "";
    COLD_SESSIONS[1] = "session_id" from "session_transcript_cold_archives" "";
}

/// A line of a transcript.
pub struct StoredEvent {
    pub seq: i64,
    pub is_compressed: bool,
    pub bytes: Vec<u8>,
}

pub struct Database(Connection);

impl Database {
    /// Even a read-only connection makes a missing `-wal` file and writes to `-shm`, unless it is told not to.
    pub fn open(file: &Path) -> Result<Self> {
        let file = file.canonicalize()?;
        let has = |ending: &str| PathBuf::from(format!("{}{ending}", file.display())).exists();
        let (manner, locking) = match (has("-wal"), has("-shm")) {
            (false, _) => ("immutable=1", "NORMAL"),
            (true, true) => ("readonly_shm=1", "NORMAL"),
            // In a copy that lacks the log's index, SQLite builds one in memory only if it believes that it is alone.
            (true, false) => ("vfs=unix-none", "EXCLUSIVE"),
        };
        let address = format!("file:{}?{manner}", percent_encode(file.as_os_str().as_bytes(), NON_ALPHANUMERIC));
        let db = Connection::open_with_flags(address, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        db.execute_batch(&format!("PRAGMA locking_mode = {locking}; SELECT 1 FROM sqlite_schema"))?;
        Ok(Self(db))
    }

    /// NULL is read as an empty text.
    pub fn list<const COLUMNS: usize>(&self, Query { table, sql }: Query<COLUMNS>) -> Result<Vec<[String; COLUMNS]>> {
        if !self.0.table_exists(None, table)? {
            return Ok(Vec::new());
        }
        let mut statement = self.0.prepare(sql)?;
        let rows = statement.query_map([], |row| {
            let mut cells = [const { String::new() }; COLUMNS];
            for (column, cell) in cells.iter_mut().enumerate() {
                *cell = row.get::<_, Option<String>>(column)?.unwrap_or_default();
            }
            Ok(cells)
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// One at a time, so that a running OpenClaw is never kept from trimming its log.
    pub fn events<'a>(&'a self, session: &'a str) -> Result<impl Iterator<Item = Result<StoredEvent>> + 'a> {
        let packed = if self.0.column_exists(None, "transcript_events", "event_zstd")? { "event_zstd" } else { "NULL" };
        let sql = format!(
            "SELECT seq, event_json IS NULL, COALESCE(CAST(event_json AS BLOB), {packed}, x'') FROM transcript_events
             WHERE session_id = ?1 AND seq > ?2 ORDER BY seq LIMIT 1"
        );
        let mut after = -1;
        let mut next = move || {
            let event = self.0.prepare_cached(&sql)?.query_row((session, after), |row| {
                Ok(StoredEvent { seq: row.get(0)?, is_compressed: row.get(1)?, bytes: row.get(2)? })
            });
            Ok(event.optional()?.inspect(|event| after = event.seq))
        };
        Ok(std::iter::from_fn(move || next().transpose()))
    }
}
