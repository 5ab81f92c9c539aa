//! Made-up text. It differs in each run, so that nothing can be tuned to it. `STEADYCLAW_TEST_SEED` repeats a run.

use std::iter;
use std::sync::LazyLock;

const VOCABULARY: f64 = 200_000.0;
/// The commonest words stand for a language's stop words, which a query drops.
const FILLERS: usize = 100;

pub struct Prose(pub fastrand::Rng);

impl Prose {
    pub fn new() -> Self {
        static SEED: LazyLock<u64> = LazyLock::new(|| {
            let seed = std::env::var("STEADYCLAW_TEST_SEED").map_or(fastrand::u64(..1 << 32), |it| it.parse().unwrap());
            println!("seed {seed}");
            seed
        });
        Self(fastrand::Rng::with_seed(*SEED))
    }

    pub fn sentence(&mut self) -> String {
        Vec::from_iter((0..self.0.usize(8..40)).map(|_| word(self.rank()))).join(" ")
    }

    /// A few words worth searching for.
    pub fn topic(&mut self) -> String {
        let count = self.0.usize(2..7);
        Vec::from_iter(iter::repeat_with(|| self.rank()).filter(|rank| *rank > FILLERS).take(count).map(word)).join(" ")
    }

    /// At least `bytes` of Markdown, of the kind that a model writes.
    pub fn markdown(&mut self, bytes: usize) -> String {
        let mut text = String::new();
        while text.len() < bytes {
            let (topic, sentence) = (self.topic(), self.sentence());
            text += &match self.0.u8(..6) {
                0 => format!("## {topic}\n\n"),
                1 => format!("- **{topic}**: {sentence}\n- `{topic}` & 温度 < 5 🌧\n\n"),
                2 => format!("```sh\n{topic}\n```\n\n"),
                3 => format!("> {sentence}, [{topic}](https://example.com/page)\n\n"),
                _ => format!("{sentence}, *{topic}*.\n\n"),
            };
        }
        text
    }

    /// Picks a word's rank by Zipf's law, as in a natural language.
    fn rank(&mut self) -> usize {
        VOCABULARY.powf(self.0.f64()) as usize
    }
}

/// Spells the rank in base 60, a syllable for each digit. The lowest comes first, so words differ at their start.
fn word(rank: usize) -> String {
    let digits = iter::successors(Some(rank), |rest| (*rest >= 60).then_some(rest / 60)).map(|rest| rest % 60);
    digits.flat_map(|digit| [b"bdfgklmnprtvzjh"[digit / 4], b"aiou"[digit % 4]]).map(char::from).collect()
}
