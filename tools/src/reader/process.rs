//! Both ends of the reader's process, and its limits.
//!
//! The process reads the [`Request`] as one line of JSON on standard input, and then the bytes. It answers with one or
//! more [`Answer`]s, which add up to the reading. Each is a line of JSON, and then the bytes of its pictures. It answers
//! on standard error, so that a library that prints to standard output cannot garble an answer.

use std::ffi::OsString;
use std::io::{self, BufRead, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, Command};

use super::{Reading, Request, convert, slots};

pub const NAME: &str = "read-page";

const MAX_MEMORY_BYTES: u64 = 512 << 20;
const MAX_CPU_SECONDS: u64 = 30;
/// The daemon waits this long for a process that gets no CPU time.
const MAX_SECONDS: u64 = 120;

#[derive(Serialize, Deserialize)]
struct Answer {
    outcome: Result<Reading, String>,
    picture_lengths: Vec<usize>,
    /// The page of a PDF that the process reads next, and how many pages there are. The last answer has none.
    next_page: Option<(usize, usize)>,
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
    // The process begins to convert when its input is closed, which waiting for it does.
    let _slot = slots::take(request.scope.as_deref()).await;
    let ended = tokio::time::timeout(Duration::from_secs(MAX_SECONDS), child.wait_with_output()).await;
    let output = ended.map_err(|_| format!("reading it took more than {MAX_SECONDS} s."))?.map_err(failed)?;
    let (mut whole, mut rest, mut unfinished_page) = (Reading::default(), output.stderr.as_slice(), None);
    while rest.starts_with(b"{") {
        let Answer { outcome, next_page, .. } = take_answer(&mut rest).map_err(failed)?;
        let Reading { text, notes, pictures } = outcome?;
        whole.text += &text;
        whole.notes.extend(notes);
        whole.pictures.extend(pictures);
        if next_page.is_none() {
            return Ok(whole);
        }
        unfinished_page = next_page;
    }
    let cause = cause_of_death(output.status, rest);
    let Some((page, pages)) = unfinished_page.filter(|(_, pages)| *pages > 1) else { return Err(cause) };
    whole.notes.push(format!("Page {page} of {pages} could not be read: {cause}"));
    whole.notes.extend((page < pages).then(|| format!("To continue, {}.", request.call_with("page", page + 1))));
    Ok(whole)
}

fn cause_of_death(status: ExitStatus, last_words: &[u8]) -> String {
    if last_words.starts_with(b"memory allocation of") {
        format!("it needs more than the limit of {} MiB of memory.", MAX_MEMORY_BYTES >> 20)
    } else if status.signal() == Some(Signal::XCPU.as_raw()) {
        format!("it needs more than the limit of {MAX_CPU_SECONDS} s.")
    } else {
        "it is damaged, or too complex to read.".into()
    }
}

fn take_answer(output: &mut &[u8]) -> io::Result<Answer> {
    let mut line = String::new();
    output.read_line(&mut line)?;
    let mut answer: Answer = serde_json::from_str(&line)?;
    for (picture, length) in answer.outcome.iter_mut().flat_map(|it| &mut it.pictures).zip(&answer.picture_lengths) {
        picture.bytes = output.split_off(..*length).ok_or(io::ErrorKind::UnexpectedEof)?.to_vec();
    }
    Ok(answer)
}

/// This is the entry point of the process.
pub fn main(_: Vec<OsString>) -> i32 {
    // A panic is either caught or shown by the exit code, and its message would garble the answer.
    std::panic::set_hook(Box::new(|_| {}));
    let outcome = receive().map_err(failed).and_then(|(request, bytes)| convert::convert(&request, bytes));
    i32::from(answer(outcome, None).is_err())
}

fn receive() -> io::Result<(Request, Vec<u8>)> {
    let memory = cfg!(target_os = "linux").then_some((Resource::Data, MAX_MEMORY_BYTES));
    for (resource, most) in [(Resource::Cpu, MAX_CPU_SECONDS), (Resource::Core, 0)].into_iter().chain(memory) {
        // Only the soft limit is lowered, because reaching it sends a signal that names the cause.
        let limit = getrlimit(resource);
        setrlimit(resource, Rlimit { current: Some(limit.current.map_or(most, |it| it.min(most))), ..limit })?;
    }
    let (mut input, mut line, mut bytes) = (io::stdin().lock(), String::new(), Vec::new());
    input.read_line(&mut line)?;
    input.read_to_end(&mut bytes)?;
    Ok((serde_json::from_str(&line)?, bytes))
}

/// Sends what has been read so far, before page `next` of `pages` is begun.
pub(super) fn send_ahead(reading: Reading, next: usize, pages: usize) -> io::Result<()> {
    answer(Ok(reading), Some((next, pages)))
}

fn answer(outcome: Result<Reading, String>, next_page: Option<(usize, usize)>) -> io::Result<()> {
    let picture_lengths = outcome.iter().flat_map(|reading| &reading.pictures).map(|it| it.bytes.len()).collect();
    let (answer, mut output) = (Answer { outcome, picture_lengths, next_page }, io::stderr().lock());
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
