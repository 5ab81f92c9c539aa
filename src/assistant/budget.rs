//! How a model's window is shared out. Sizes are in bytes, which the store knows without reading what it sizes.

use crate::memory::FactBudget;

/// Few enough for code and CJK, which have the fewest.
pub const BYTES_PER_TOKEN: usize = 3;
/// Each running step holds its context in memory, and each step pays for it again.
const MAX_CONTEXT: usize = 192 << 10;
const MAX_PERSONA: usize = 64 << 10;
const MAX_LISTING: usize = 16 << 10;
const MAX_SUMMARY: usize = 8 << 10;
const MAX_RECALL: usize = 2_000;
const MAX_FACTS: FactBudget = FactBudget { all: 4_000, pinned: 16 << 10 };
/// A window below this gets a lean prompt, whose instructions, persona and tools stay under 1,500 tokens.
const SMALL_WINDOW: u64 = 20_000;
const LEAN_PERSONA: usize = 1_000;
const LEAN_TOOL_TOKENS: u64 = 1_000;
const OUTPUT_RANGE: (usize, usize) = (512, 24 << 10);

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// History and new input. The rest of the window is for the tools, the persona and the answer.
    pub context: usize,
    pub persona: usize,
    /// Only a small window limits its tools.
    pub tool_tokens: Option<u64>,
}

impl Budget {
    pub fn of_window(tokens: u64) -> Self {
        let bytes = usize::try_from(tokens).unwrap_or(usize::MAX).saturating_mul(BYTES_PER_TOKEN);
        let is_small = tokens < SMALL_WINDOW;
        Self {
            context: (bytes / 2).min(MAX_CONTEXT),
            persona: (bytes / 8).min(if is_small { LEAN_PERSONA } else { MAX_PERSONA }),
            tool_tokens: is_small.then_some(LEAN_TOOL_TOKENS.min(tokens / 4)),
        }
    }

    /// For the list of skills, and again for servers' tools.
    pub fn listing(self) -> usize {
        (self.persona / 3).min(MAX_LISTING)
    }

    /// For the new input of one step. What is longer goes to a blob.
    pub fn input(self) -> usize {
        self.context / 4
    }

    pub fn summary(self) -> usize {
        (self.context / 6).min(MAX_SUMMARY)
    }

    /// For the memories that ride with one message.
    pub fn recall(self) -> usize {
        (self.context / 8).min(MAX_RECALL)
    }

    /// For the facts that are in every prompt.
    pub fn facts(self) -> FactBudget {
        FactBudget { all: (self.context / 8).min(MAX_FACTS.all), pinned: (self.context / 4).min(MAX_FACTS.pinned) }
    }

    /// For the output of each of a step's `calls`.
    pub fn output(self, calls: usize) -> usize {
        (self.input() / calls.max(1)).clamp(OUTPUT_RANGE.0, OUTPUT_RANGE.1)
    }
}
