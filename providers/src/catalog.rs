//! What we know of models without asking: windows and prices.

use serde::Deserialize;

use crate::Usage;

/// A price in dollars per million tokens, which is also millionths of a dollar per token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    /// It defaults to `input`.
    pub cached: Option<f64>,
    /// It defaults to `input`.
    pub cache_write: Option<f64>,
}

impl Price {
    /// Returns the cost in millionths of a dollar, rounded up so that no paid call looks free.
    pub(crate) fn of(&self, usage: &Usage) -> u64 {
        let fresh = usage.input.saturating_sub(usage.cached).saturating_sub(usage.cache_written);
        let lines = [
            (fresh, self.input),
            (usage.cached, self.cached.unwrap_or(self.input)),
            (usage.cache_written, self.cache_write.unwrap_or(self.input)),
            (usage.output, self.output),
        ];
        // The sum uses integers, so that 10 tokens at 0.3 cost exactly 3.
        let exact = |(tokens, rate): (u64, f64)| u128::from(tokens) * u128::from((rate * 1e6).round() as u64);
        let total = lines.into_iter().map(exact).fold(0, u128::saturating_add);
        u64::try_from(total.div_ceil(1_000_000)).unwrap_or(u64::MAX)
    }

    pub(crate) fn is_valid(&self) -> bool {
        let rates = [Some(self.input), Some(self.output), self.cached, self.cache_write];
        rates.into_iter().flatten().all(|rate| rate.is_finite() && rate >= 0.0)
    }
}

/// The window of an unknown model. The first overflow corrects one that is too large, but too small would go unnoticed.
const DEFAULT_WINDOW: u64 = 128_000;

/// Windows by the prefix of a model's name, whoever hosts it. The first match wins. Where long prompts have a higher
/// price, the window ends before that price begins.
#[rustfmt::skip]
const WINDOWS: &[(&str, u64)] = &[
    ("claude", 200_000), ("gemini", 200_000), ("grok", 200_000),
    ("gpt-5", 272_000), ("gpt-4.1", 1_047_576), ("o3", 200_000), ("o4", 200_000),
    ("deepseek-v4", 1_000_000), ("kimi-k2.", 262_144), ("glm-5", 200_000), ("glm-4.7", 200_000), ("minimax-m", 196_608),
    ("qwen-max", 32_768), ("qwen3.", 256_000), ("qwen3-max", 256_000),
];

/// A model's name, and its prices for input, output and cached input.
type Listed = (&'static str, [f64; 3]);

/// Prices by preset, as models.dev listed them in July 2026.
#[rustfmt::skip]
const PRICES: &[(&str, &[Listed])] = &[
    ("anthropic", &[
        ("claude-fable-5", [10.0, 50.0, 1.0]), ("claude-opus-4-8", [5.0, 25.0, 0.5]),
        ("claude-opus-4-7", [5.0, 25.0, 0.5]), ("claude-opus-4-6", [5.0, 25.0, 0.5]),
        ("claude-opus-4-5", [5.0, 25.0, 0.5]), ("claude-sonnet-5", [2.0, 10.0, 0.2]),
        ("claude-sonnet-4-6", [3.0, 15.0, 0.3]), ("claude-sonnet-4-5", [3.0, 15.0, 0.3]),
        ("claude-haiku-4-5", [1.0, 5.0, 0.1]),
    ]),
    ("openai", &[
        ("gpt-5.5", [5.0, 30.0, 0.5]), ("gpt-5.4", [2.5, 15.0, 0.25]), ("gpt-5.4-mini", [0.75, 4.5, 0.075]),
        ("gpt-5.4-nano", [0.2, 1.25, 0.02]), ("gpt-5.2", [1.75, 14.0, 0.175]), ("gpt-5.1", [1.25, 10.0, 0.125]),
        ("gpt-5", [1.25, 10.0, 0.125]), ("gpt-5-mini", [0.25, 2.0, 0.025]), ("gpt-5-nano", [0.05, 0.4, 0.005]),
        ("gpt-4.1", [2.0, 8.0, 0.5]), ("gpt-4.1-mini", [0.4, 1.6, 0.1]), ("gpt-4.1-nano", [0.1, 0.4, 0.025]),
        ("gpt-4o", [2.5, 10.0, 1.25]), ("gpt-4o-mini", [0.15, 0.6, 0.075]), ("o3", [2.0, 8.0, 0.5]),
        ("o4-mini", [1.1, 4.4, 0.275]),
        // This price is from OpenAI's own page.
        ("gpt-4o-mini-transcribe", [1.25, 5.0, 1.25]),
    ]),
    ("gemini", &[
        ("gemini-3.5-flash", [1.5, 9.0, 0.15]), ("gemini-3.1-pro-preview", [2.0, 12.0, 0.2]),
        ("gemini-3.1-flash-lite", [0.25, 1.5, 0.025]), ("gemini-3-flash-preview", [0.5, 3.0, 0.05]),
        ("gemini-2.5-pro", [1.25, 10.0, 0.125]), ("gemini-2.5-flash", [0.3, 2.5, 0.03]),
        ("gemini-2.5-flash-lite", [0.1, 0.4, 0.01]),
    ]),
    ("deepseek", &[
        ("deepseek-v4-pro", [0.435, 0.87, 0.003625]), ("deepseek-v4-flash", [0.14, 0.28, 0.0028]),
        ("deepseek-chat", [0.14, 0.28, 0.0028]), ("deepseek-reasoner", [0.14, 0.28, 0.0028]),
    ]),
    ("moonshot", &[
        ("kimi-k2.7-code", [0.95, 4.0, 0.19]), ("kimi-k2.6", [0.95, 4.0, 0.16]), ("kimi-k2.5", [0.6, 3.0, 0.1]),
        ("kimi-k2-thinking", [0.6, 2.5, 0.15]),
    ]),
    ("zhipu", &[
        ("glm-5.2", [1.4, 4.4, 0.26]), ("glm-5.1", [1.4, 4.4, 0.26]), ("glm-5", [1.0, 3.2, 0.2]),
        ("glm-4.7", [0.6, 2.2, 0.11]), ("glm-4.6", [0.6, 2.2, 0.11]), ("glm-4.5-air", [0.2, 1.1, 0.03]),
    ]),
    ("minimax", &[
        ("MiniMax-M3", [0.3, 1.2, 0.06]), ("MiniMax-M2.7", [0.3, 1.2, 0.06]), ("MiniMax-M2.5", [0.3, 1.2, 0.03]),
    ]),
    ("groq", &[
        ("openai/gpt-oss-120b", [0.15, 0.6, 0.075]), ("openai/gpt-oss-20b", [0.075, 0.3, 0.0375]),
        ("llama-3.3-70b-versatile", [0.59, 0.79, 0.59]), ("llama-3.1-8b-instant", [0.05, 0.08, 0.05]),
    ]),
    ("mistral", &[
        ("mistral-large-2512", [0.5, 1.5, 0.5]), ("mistral-medium-2604", [1.5, 7.5, 1.5]),
        ("mistral-small-2603", [0.15, 0.6, 0.15]),
    ]),
    ("xai", &[
        ("grok-4.3", [1.25, 2.5, 0.2]),
    ]),
];

/// A cache write costs this multiple of the input price, at the services that report cache writes.
const CACHE_WRITE_MARKUP: f64 = 1.25;

pub(crate) fn window(model: &str) -> u64 {
    let name = model.rsplit('/').next().unwrap_or(model);
    let is_of = |family: &str| name.get(..family.len()).is_some_and(|start| start.eq_ignore_ascii_case(family));
    WINDOWS.iter().find(|(family, _)| is_of(family)).map_or(DEFAULT_WINDOW, |&(_, window)| window)
}

/// The whole name must match, apart from a snapshot's date, because a related model may cost twelve times as much.
pub(crate) fn price(preset: &str, model: &str) -> Option<Price> {
    let is_date = |rest: &str| rest.starts_with("-202") && rest.bytes().all(|it| it == b'-' || it.is_ascii_digit());
    let is_named = |name: &str| {
        let parts = model.split_at_checked(name.len());
        parts.is_some_and(|(start, rest)| start.eq_ignore_ascii_case(name) && (rest.is_empty() || is_date(rest)))
    };
    let (_, models) = PRICES.iter().find(|(name, _)| *name == preset)?;
    let &(_, [input, output, cached]) = models.iter().find(|(name, _)| is_named(name))?;
    Some(Price { input, output, cached: Some(cached), cache_write: Some(input * CACHE_WRITE_MARKUP) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_price_is_known_only_for_that_model_at_that_service() {
        assert_eq!(price("anthropic", "claude-haiku-4-5-20251001").unwrap().output, 5.0);
        assert_eq!(price("openai", "gpt-5-2025-08-07").unwrap().input, 1.25);
        for (preset, model) in [("openai", "gpt-5-pro"), ("anthropic", "claude-sonnet-5-6"), ("together", "gpt-5")] {
            assert_eq!(price(preset, model), None, "{model}");
        }
        assert!(PRICES.iter().all(|(preset, _)| crate::PRESETS.iter().any(|known| known.name == *preset)));
    }

    #[test]
    fn each_kind_of_token_has_its_rate_and_no_paid_call_is_free() {
        let sonnet = price("anthropic", "claude-sonnet-4-6").unwrap();
        let usage = Usage { input: 1_110, cached: 1_000, cache_written: 100, output: 2 };
        assert_eq!(sonnet.of(&usage), 10 * 3 + 300 + 375 + 2 * 15);
        assert_eq!(price("deepseek", "deepseek-chat").unwrap().of(&Usage { input: 1, ..Usage::default() }), 1);
    }
}
