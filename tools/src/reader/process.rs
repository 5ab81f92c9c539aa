//! Both ends of the reader's process, and its limits.
//!
//! The process reads the [`Request`] as one line of JSON on standard input, and then the bytes. It answers with an
//! [`Answer`] as one line of JSON, and then the bytes of each picture. It answers on standard error, so that a library
//! that prints to standard output cannot garble the answer.

use std::ffi::OsString;
use std::io::{self, BufRead, Read, Write};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, Command};

use super::{Reading, Request, convert};

pub const NAME: &str = "read-page";

const MAX_MEMORY_BYTES: u64 = 512 << 20;
/// The daemon ends the process after this long. As a limit on CPU time, it also holds after the daemon has died.
const MAX_SECONDS: u64 = 60;

#[derive(Serialize, Deserialize)]
struct Answer {
    outcome: Result<Reading, String>,
    picture_lengths: Vec<usize>,
}

/// Runs in the daemon. `feed` writes the bytes that are to be read.
pub(super) async fn run(
    request: &Request,
    feed: impl AsyncFnOnce(&mut ChildStdin) -> Result<(), String>,
) -> Result<Reading, String> {
    let start =
        || command()?.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true).spawn();
    let mut child = start().map_err(failed)?;
    let input = child.stdin.as_mut().ok_or("the reader has no input.")?;
    input.write_all(format!("{}\n", serde_json::json!(request)).as_bytes()).await.map_err(failed)?;
    feed(input).await?;
    let ended = tokio::time::timeout(Duration::from_secs(MAX_SECONDS), child.wait_with_output()).await;
    let output = ended.map_err(|_| format!("reading it took more than {MAX_SECONDS} s."))?.map_err(failed)?;
    if output.status.success() {
        parse_answer(&output.stderr).map_err(failed)?
    } else if output.stderr.starts_with(b"memory allocation of") {
        Err(format!("reading it takes more than the limit of {} MiB of memory.", MAX_MEMORY_BYTES >> 20))
    } else {
        Err("the document is damaged, or too complex to read.".into())
    }
}

fn parse_answer(mut output: &[u8]) -> io::Result<Result<Reading, String>> {
    let mut line = String::new();
    output.read_line(&mut line)?;
    let Answer { mut outcome, picture_lengths } = serde_json::from_str(&line)?;
    for (picture, length) in outcome.iter_mut().flat_map(|reading| &mut reading.pictures).zip(picture_lengths) {
        picture.bytes = output.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof)?.to_vec();
    }
    Ok(outcome)
}

/// This is the entry point of the process.
pub fn main(_: Vec<OsString>) -> i32 {
    // A panic is either caught or shown by the exit code, and its message would garble the answer.
    std::panic::set_hook(Box::new(|_| {}));
    let outcome = receive().map_err(failed).and_then(|(request, bytes)| convert::convert(&request, bytes));
    i32::from(answer(outcome).is_err())
}

fn receive() -> io::Result<(Request, Vec<u8>)> {
    let memory = cfg!(target_os = "linux").then_some((Resource::Data, MAX_MEMORY_BYTES));
    for (resource, most) in [(Resource::Cpu, MAX_SECONDS), (Resource::Core, 0)].into_iter().chain(memory) {
        let most = Some(getrlimit(resource).current.map_or(most, |current| current.min(most)));
        setrlimit(resource, Rlimit { current: most, maximum: most })?;
    }
    let (mut input, mut line, mut bytes) = (io::stdin().lock(), String::new(), Vec::new());
    input.read_line(&mut line)?;
    input.read_to_end(&mut bytes)?;
    Ok((serde_json::from_str(&line)?, bytes))
}

fn answer(outcome: Result<Reading, String>) -> io::Result<()> {
    let picture_lengths = outcome.iter().flat_map(|reading| &reading.pictures).map(|it| it.bytes.len()).collect();
    let (answer, mut output) = (Answer { outcome, picture_lengths }, io::stderr().lock());
    output.write_all((serde_json::to_string(&answer)? + "\n").as_bytes())?;
    answer.outcome.iter().flat_map(|reading| &reading.pictures).try_for_each(|picture| output.write_all(&picture.bytes))
}

pub(super) fn failed(error: io::Error) -> String {
    format!("the process that reads files failed: {error}.")
}

#[cfg(not(test))]
fn command() -> io::Result<Command> {
    crate::helper_command(NAME)
}

#[cfg(test)]
use tests::command;

#[cfg(test)]
mod tests {
    use super::*;

    /// The program that runs unit tests has no helpers, so it is started again with [`as_reader`] as its only test.
    pub fn command() -> io::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["--exact", "reader::process::tests::as_reader", "--ignored", "--nocapture"])
            .env("AS_READER", "1");
        Ok(command)
    }

    #[test]
    #[ignore = "not a test: the other tests run this program again, with this as its main"]
    fn as_reader() {
        if std::env::var_os("AS_READER").is_some() {
            std::process::exit(main(Vec::new()));
        }
    }
}
