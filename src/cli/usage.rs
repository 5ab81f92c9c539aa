//! `usage`: what the model calls have used and cost.

use anyhow::Result;
use jiff::tz::TimeZone;
use serde_json::{Map, json};

use super::output::{Output, table};
use crate::config::Config;
use crate::control::Admin;
use crate::home::Home;
use crate::usage::{By, Used};
use crate::{clock, usage};

const BREAKDOWNS: [By; 4] = [By::Day, By::Person, By::Model, By::Job];

#[derive(clap::Args)]
pub struct Flags {
    /// How many days to count, today included
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..=400))]
    days: u16,
}

pub async fn run(&Flags { days }: &Flags, home: &Home, out: Output) -> Result<()> {
    let zone = Config::load(home).map_or_else(|_| TimeZone::system(), |config| config.agent.zone());
    let since = clock::first_of_days(days, clock::now(), &zone);
    let (admin, first_day) = (Admin::visit(home).await?, since.clone());
    let (total, breakdowns) = admin
        .transact(move |tx| {
            let breakdowns = BREAKDOWNS.iter().map(|&by| usage::usage_by(tx, by, &first_day, None));
            let breakdowns = breakdowns.collect::<Result<Vec<_>>>()?;
            Ok((usage::usage_since(tx, &first_day, None)?, breakdowns))
        })
        .await?;

    let mut report = json!({ "since": since, "total": total.fields() });
    let mut rows = Vec::new();
    for (by, lines) in BREAKDOWNS.map(By::column).into_iter().zip(breakdowns) {
        report[format!("by_{by}")] =
            Map::from_iter(lines.iter().map(|(name, used)| (name.clone(), used.fields()))).into();
        rows.push([&by.to_uppercase(), "CALLS", "IN", "CACHED", "OUT", "COST"].map(str::to_owned));
        rows.extend(lines.iter().map(|(name, used)| row(name, used)).chain([Default::default()]));
    }
    rows.push(row(&format!("Since {since}"), &total));
    out.result(&report, if total.calls == 0 { format!("No model was called since {since}.") } else { table(&rows) })
}

fn row(name: &str, used: &Used) -> [String; 6] {
    let [calls, input, cached, output] = [used.calls, used.input, used.cached, used.output].map(|it| it.to_string());
    [name.to_owned(), calls, input, cached, output, used.price()]
}
