//! `import openclaw`

use std::path::PathBuf;

use anyhow::Result;

use super::output::{Output, table};
use crate::home::Home;
use crate::import;
use crate::import::{Entry, Report};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Bring over OpenClaw's settings, persona, skills, memory, conversations and jobs. It is only read
    Openclaw {
        /// Its state folder [default: $OPENCLAW_STATE_DIR, or else ~/.openclaw]
        #[arg(value_name = "FOLDER")]
        folder: Option<PathBuf>,
        /// Show what would be brought over, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

pub async fn run(Command::Openclaw { folder, dry_run }: Command, home: &Home, out: Output) -> Result<()> {
    let report = import::from_openclaw(folder, home, dry_run).await?;
    out.result(&report, in_words(&report))
}

fn in_words(Report { source, dry_run, carried, kept, left, next, .. }: &Report) -> String {
    let mut text = match (dry_run, carried.is_empty()) {
        (_, true) => format!("There is nothing new to bring over from {source}.\n"),
        (true, _) => format!("This is a dry run. It would bring over from {source}:\n{}", rows(carried)),
        (false, _) => format!("Brought over from {source}:\n{}", rows(carried)),
    };
    for (heading, entries) in [("Here already, and not changed", kept), ("Left behind", left)] {
        if !entries.is_empty() {
            text += &format!("\n{heading}:\n{}", rows(entries));
        }
    }
    text += "\nNext:\n";
    text.extend((1..).zip(next).map(|(number, step)| format!("  {number}. {step}\n")));
    text
}

fn rows(entries: &[Entry]) -> String {
    let rows = entries.iter().map(|Entry { what, detail }| [String::new(), what.clone(), detail.clone()]);
    table(&Vec::from_iter(rows)) + "\n"
}
