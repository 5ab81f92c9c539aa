//! What model calls have used, by day, person and model.

use anyhow::Result;
use providers::Usage;

use super::Tx;
use super::sql::row;

/// The person under whom all calls are counted together.
const EVERYONE: &str = "";

/// One model call.
#[derive(Clone, Debug, PartialEq)]
pub struct Charge {
    /// `YYYY-MM-DD` in the agent's time zone.
    pub day: String,
    pub person: String,
    pub model: String,
    pub usage: Usage,
}

row! {
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Spent {
        pub tokens: u64,
    }
}

impl Tx<'_> {
    pub fn charge(&mut self, Charge { day, person, model, usage }: &Charge) -> Result<()> {
        // Providers report what they like, and a sum that overflowed would stop every later commit.
        let [input, cached, output] = [usage.input, usage.cached, usage.output].map(|tokens| tokens.min(1 << 32));
        for person in [person, EVERYONE] {
            self.execute(
                "INSERT INTO usage (day, person, model, calls, input, cached, output) VALUES (?1, ?2, ?3, 1, ?4, ?5, ?6)
                 ON CONFLICT (day, person, model) DO UPDATE SET calls = usage.calls + 1,
                    input = usage.input + ?4, cached = usage.cached + ?5, output = usage.output + ?6",
                &[day, &person, model, &input, &cached, &output],
            )?;
        }
        Ok(())
    }

    /// By `person`, or by everyone.
    pub fn spent(&mut self, day: &str, person: Option<&str>) -> Result<Spent> {
        self.one(
            "SELECT CAST(COALESCE(SUM(input + output), 0) AS BIGINT) FROM usage WHERE day = ?1 AND person = ?2",
            &[&day, &person.unwrap_or(EVERYONE)],
        )
    }
}
