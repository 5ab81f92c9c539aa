//! Offers a daily cap in money, where the model costs some and we can count it.

use anyhow::Result;
use providers::Router;

use super::Flags;
use super::ask::Asker;
use crate::cli::output::note;
use crate::config::Draft;
use crate::http;

const KEY: &str = "limits.daily_dollars";
const OFFERED: f64 = 5.0;

pub async fn set_up(draft: &mut Draft, model: &str, flags: &Flags, asker: &mut Asker) -> Result<()> {
    let provider = model.split('/').next().unwrap_or_default();
    let is_metered = |draft: &Draft| -> Result<bool> {
        Ok(Router::new(&draft.load_table("providers", provider)?.providers, &http::client)?.is_metered(model))
    };
    let mut cap = flags.daily_dollars;
    while cap.is_none() && asker.asks() && !draft.has(KEY) && is_metered(draft)? {
        let answer =
            asker.text(&format!("The most to spend in a day, in dollars, or 0 for no cap [{OFFERED}]")).await?;
        cap = answer.map_or(Ok(OFFERED), |answer| dollars(&answer)).inspect_err(|advice| note(advice)).ok();
    }
    cap.map_or(Ok(()), |cap| draft.put(KEY, cap))
}

pub fn dollars(typed: &str) -> Result<f64, &'static str> {
    let amount = typed.trim_matches(['$', ' ']).parse().ok().filter(|amount| (0.0..=1e9).contains(amount));
    amount.ok_or("Write an amount such as 2.50.")
}
