//! What we know of models without asking: windows and prices.

use serde::Deserialize;

use crate::Usage;

/// Dollars per million tokens, which is also millionths of a dollar per token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    /// Default: as `input`.
    pub cached: Option<f64>,
    /// Default: as `input`.
    pub cache_write: Option<f64>,
}

impl Price {
    /// In millionths of a dollar, rounded up so that no paid call looks free.
    pub(crate) fn of(&self, usage: &Usage) -> u64 {
        let fresh = usage.input.saturating_sub(usage.cached).saturating_sub(usage.cache_written);
        let lines = [
            (fresh, self.input),
            (usage.cached, self.cached.unwrap_or(self.input)),
            (usage.cache_written, self.cache_write.unwrap_or(self.input)),
            (usage.output, self.output),
        ];
        // Summed as whole millionths of the unit, so that 10 tokens at 0.3 cost 3 and not a hair more.
        let exact = |(tokens, rate): (u64, f64)| u128::from(tokens) * u128::from((rate * 1e6).round() as u64);
        let total = lines.into_iter().map(exact).fold(0, u128::saturating_add);
        u64::try_from(total.div_ceil(1_000_000)).unwrap_or(u64::MAX)
    }

    pub(crate) fn is_valid(&self) -> bool {
        let rates = [Some(self.input), Some(self.output), self.cached, self.cache_write];
        rates.into_iter().flatten().all(|rate| rate.is_finite() && rate >= 0.0)
    }
}

/// For a model of no known family. Too large is mended by the first overflow; too small would go unnoticed.
const DEFAULT_WINDOW: u64 = 128_000;

/// By the start of a model's name, whoever hosts it. The first match wins.
const WINDOWS: &[(&str, u64)] = &[("claude", 200_000), ("gemini", 1_048_576), ("gpt-5", 272_000)];

pub(crate) fn window(model: &str) -> u64 {
    let name = model.rsplit('/').next().unwrap_or(model);
    let is_of = |family: &str| name.get(..family.len()).is_some_and(|start| start.eq_ignore_ascii_case(family));
    WINDOWS.iter().find(|(family, _)| is_of(family)).map_or(DEFAULT_WINDOW, |&(_, window)| window)
}
