//! What model calls have used and cost, by day, person, model and job.

use std::fmt;

use anyhow::Result;
use durable::{Tx, row};
use providers::Usage;
use serde_json::{Value, json};

/// The person under whom all calls are counted together.
const EVERYONE: &str = "";
pub const MICROS_PER_DOLLAR: f64 = 1e6;

/// The columns of a [`Used`].
const SUMS: &str = "CAST(COALESCE(SUM(calls), 0) AS BIGINT), CAST(COALESCE(SUM(input), 0) AS BIGINT),
    CAST(COALESCE(SUM(cached), 0) AS BIGINT), CAST(COALESCE(SUM(output), 0) AS BIGINT),
    CAST(COALESCE(SUM(cost), 0) AS BIGINT), CAST(COALESCE(SUM(unpriced), 0) AS BIGINT)";

/// One model call.
#[derive(Clone, Debug, PartialEq)]
pub struct Charge {
    /// `YYYY-MM-DD` in the agent's time zone.
    pub day: String,
    pub person: String,
    pub model: String,
    /// What the call was for, such as `chat`.
    pub job: String,
    pub usage: Usage,
    /// In millionths of a dollar, if the price is known.
    pub cost: Option<u64>,
}

row! {
    #[derive(Clone, Copy, Debug)]
    pub struct Used {
        pub calls: u64,
        /// Cached tokens included.
        pub input: u64,
        pub cached: u64,
        pub output: u64,
        /// In millionths of a dollar, of the calls whose price is known.
        cost: u64,
        pub unpriced_calls: u64,
    }
}

#[derive(Clone, Copy, Debug)]
pub enum By {
    Day,
    Person,
    Model,
    Job,
}

impl By {
    pub fn column(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Person => "person",
            Self::Model => "model",
            Self::Job => "job",
        }
    }
}

impl Used {
    /// Of the calls whose price is known; `None` if there were calls, and no price for any.
    pub fn dollars(&self) -> Option<f64> {
        (self.calls == 0 || self.unpriced_calls < self.calls).then_some(self.cost as f64 / MICROS_PER_DOLLAR)
    }

    /// For programs.
    pub fn fields(&self) -> Value {
        json!({
            "calls": self.calls,
            "input_tokens": self.input,
            "cached_tokens": self.cached,
            "output_tokens": self.output,
            "dollars": self.dollars(),
            "unpriced_calls": self.unpriced_calls,
        })
    }

    /// What is unknown never reads as zero, and neither does what is tiny.
    pub fn price(&self) -> String {
        let known = match self.dollars() {
            None => return "price unknown".into(),
            Some(dollars) if self.cost == 0 || dollars >= 1.0 => format!("${dollars:.2}"),
            Some(dollars) => format!("${:.4}", dollars.max(0.0001)),
        };
        if self.unpriced_calls == 0 {
            known
        } else {
            format!("{known} + {} of unknown price", calls(self.unpriced_calls))
        }
    }
}

impl fmt::Display for Used {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { input, cached, output, .. } = self;
        write!(formatter, "{}, {input} tokens in ({cached} cached), {output} out, {}", calls(self.calls), self.price())
    }
}

pub fn record_charge(tx: &mut Tx, Charge { day, person, model, job, usage, cost }: &Charge) -> Result<()> {
    // Providers report what they like, and a sum that overflowed would stop every later commit.
    let counts = [usage.input, usage.cached, usage.output, cost.unwrap_or(0)];
    let ([input, cached, output, cost], unpriced) = (counts.map(|count| count.min(1 << 32)), cost.is_none());
    for person in [person, EVERYONE] {
        tx.execute(
            "INSERT INTO usage (person, day, model, job, calls, input, cached, output, cost, unpriced)
             VALUES (?1, ?2, ?3, ?4, 1, ?5, ?6, ?7, ?8, ?9)
             ON CONFLICT (person, day, model, job) DO UPDATE SET calls = usage.calls + 1, input = usage.input + ?5,
                cached = usage.cached + ?6, output = usage.output + ?7, cost = usage.cost + ?8,
                unpriced = usage.unpriced + ?9",
            &[&person, day, model, job, &input, &cached, &output, &cost, &unpriced],
        )?;
    }
    Ok(())
}

row! {
    /// What the daily caps count.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Spent {
        pub tokens: u64,
        /// In millionths of a dollar.
        pub cost: u64,
    }
}

/// By `person`, or by everyone.
pub fn spent_on(tx: &mut Tx, day: &str, person: Option<&str>) -> Result<Spent> {
    tx.one(
        "SELECT CAST(COALESCE(SUM(input + output), 0) AS BIGINT), CAST(COALESCE(SUM(cost), 0) AS BIGINT)
         FROM usage WHERE day = ?1 AND person = ?2",
        &[&day, &person.unwrap_or(EVERYONE)],
    )
}

/// From `day` on, by `person` or by everyone.
pub fn usage_since(tx: &mut Tx, day: &str, person: Option<&str>) -> Result<Used> {
    let sql = format!("SELECT {SUMS} FROM usage WHERE day >= ?1 AND person = ?2");
    tx.one(&sql, &[&day, &person.unwrap_or(EVERYONE)])
}

/// The same, broken down.
pub fn usage_by(tx: &mut Tx, by: By, day: &str, person: Option<&str>) -> Result<Vec<(String, Used)>> {
    let (column, is) = (by.column(), if matches!((by, person), (By::Person, None)) { "<>" } else { "=" });
    let sql = format!("SELECT {column}, {SUMS} FROM usage WHERE day >= ?1 AND person {is} ?2 GROUP BY 1 ORDER BY 1");
    tx.all(&sql, &[&day, &person.unwrap_or(EVERYONE)])
}

fn calls(count: u64) -> String {
    format!("{count} call{}", if count == 1 { "" } else { "s" })
}

/// Deletes the days before this one.
pub fn expire_usage(tx: &mut Tx, oldest_day: &str) -> Result<()> {
    tx.execute("DELETE FROM usage WHERE day < ?1", &[&oldest_day]).map(drop)
}
