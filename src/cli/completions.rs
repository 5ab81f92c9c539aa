//! `completions`: what Tab offers in a shell.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use super::output::print;

pub fn run(shell: Shell) -> Result<()> {
    // The generator panics if it cannot write, as into a pipe that has closed.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "steadyclaw", &mut script);
    print(&String::from_utf8(script)?)
}
