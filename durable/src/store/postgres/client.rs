//! One connection, behind the store's seam: it reads our SQL and our two kinds of value.

use std::borrow::Cow;
use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::BytesMut;
use futures_util::TryStreamExt;
use tokio::runtime::Runtime;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Row, Statement};

use super::address::Address;
use super::dialect::{translate_definitions, translate_statement};
use crate::sql::{Connection, Take, Value, statements_for};
use crate::store::faults::Outage;

const ANSWER_WITHIN: Duration = Duration::from_secs(30);
const MAX_PREPARED: usize = 256;

/// A frozen node loses its locks after two seconds, and the locks that it was queueing for after one. Queue tables
/// swing between empty and long faster than their statistics, so the planner is told to trust the indexes.
const SETTINGS: &str = "
    SET idle_in_transaction_session_timeout = '2s'; SET lock_timeout = '1s'; SET tcp_user_timeout = '5s';
    SET enable_seqscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// The lock's number is arbitrary. Receipts are the driver's own table; those of long-gone processes are dropped.
const BEFORE_DEFINING: &str = "
    SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock(7878, hashtext(current_schema()));
    CREATE TABLE IF NOT EXISTS receipts (worker TEXT PRIMARY KEY, serial BIGINT NOT NULL, at TIMESTAMPTZ NOT NULL);
    DELETE FROM receipts WHERE at < now() - interval '30 days'";

/// PostgreSQL's text cannot hold NUL, so this character and a digit stand for it, and for this character itself.
const ESCAPE: char = '\u{1}';

pub struct Client {
    client: tokio_postgres::Client,
    prepared: HashMap<String, Statement>,
    /// Transactions are plain functions, so each connection has a runtime to block on.
    runtime: Runtime,
    /// A statement went unanswered, so whatever follows it would too.
    is_stuck: bool,
}

impl Client {
    pub fn connect(address: &Address) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (client, connection) = runtime.block_on(address.connect())?;
        let encoding = connection.parameter("server_encoding").unwrap_or("UTF8");
        ensure!(matches!(encoding, "UTF8" | "SQL_ASCII"), "the database's encoding is {encoding}; create it as UTF8");
        runtime.spawn(async {
            connection.await.unwrap_or_else(|error| tracing::debug!("a connection to PostgreSQL ended: {error}"));
        });
        let mut connected = Self { client, prepared: HashMap::new(), runtime, is_stuck: false };
        connected.batch(SETTINGS).map(|()| connected)
    }

    pub fn batch(&mut self, sql: &str) -> Result<()> {
        self.ask(async |client| client.batch_execute(sql).await)
    }

    fn ask<T>(
        &mut self,
        ask: impl AsyncFnOnce(&tokio_postgres::Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        if self.is_stuck {
            return Err(anyhow!("PostgreSQL has stopped answering").context(Outage));
        }
        let answer = self.runtime.block_on(async { tokio::time::timeout(ANSWER_WITHIN, ask(&self.client)).await });
        self.is_stuck = answer.is_err();
        Ok(answer.context("PostgreSQL did not answer").context(Outage)??)
    }

    fn prepare(&mut self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.prepared.get(sql) {
            return Ok(statement.clone());
        }
        let translated = translate_statement(sql);
        let statement = self.ask(async |client| client.prepare(&translated).await)?;
        if self.prepared.len() == MAX_PREPARED {
            self.prepared.clear();
        }
        self.prepared.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

impl Connection for Client {
    fn scan(&mut self, sql: &str, params: &[Value], take: &mut Take) -> Result<()> {
        let statement = self.prepare(sql)?;
        let mut rows = pin!(self.ask(async |client| client.query_raw(&statement, params).await)?);
        while let Some(row) = self.ask(async |_| rows.try_next().await)? {
            (0..row.len()).try_for_each(|column| take(cell(&row, column)?))?;
        }
        Ok(())
    }

    fn execute(&mut self, sql: &str, params: &[Value]) -> Result<usize> {
        let statement = self.prepare(sql)?;
        Ok(self.ask(async |client| client.execute_raw(&statement, params).await)?.try_into()?)
    }

    fn define(&mut self, schema: &str) -> Result<()> {
        let schema = translate_definitions(&statements_for("PostgreSQL", schema));
        self.batch(&format!("{BEFORE_DEFINING}; {schema}"))
    }

    fn clock(&self) -> &'static str {
        "SELECT CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)"
    }
}

/// As text, which the server reads as whichever type the statement needs.
impl ToSql for Value<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self {
            Value::Null => return Ok(IsNull::Yes),
            Value::Int(number) => out.extend_from_slice(number.to_string().as_bytes()),
            Value::Text(text) => out.extend_from_slice(escape(text).as_bytes()),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

fn cell(row: &Row, column: usize) -> Result<Value<'static>> {
    let value = match *row.columns()[column].type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(column)?.map(Value::Int),
        Type::INT4 => row.try_get::<_, Option<i32>>(column)?.map(|number| Value::Int(number.into())),
        Type::BOOL => row.try_get::<_, Option<bool>>(column)?.map(|flag| Value::Int(flag.into())),
        _ => row.try_get::<_, Option<String>>(column)?.map(|text| Value::Text(unescape(text).into())),
    };
    Ok(value.unwrap_or(Value::Null))
}

fn escape(text: &str) -> Cow<'_, str> {
    let needs_it = text.contains('\0') || text.contains(ESCAPE);
    if needs_it { text.replace(ESCAPE, "\u{1}1").replace('\0', "\u{1}0").into() } else { text.into() }
}

fn unescape(text: String) -> String {
    if text.contains(ESCAPE) { text.replace("\u{1}0", "\0").replace("\u{1}1", "\u{1}") } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_any_text_is_stored_without_nul_and_comes_back() {
        fuzzer::text(&["\0\u{1}0 \u{1}\u{1}1\0"], |text| {
            let stored = escape(text).into_owned();
            assert!(!stored.contains('\0'));
            assert_eq!(unescape(stored), text);
        });
    }
}
