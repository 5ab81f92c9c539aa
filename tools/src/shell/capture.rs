//! The daemon's side of a running command holds the supervisor's lifeline, and keeps the start and end of the output.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use super::supervisor::Plan;
use crate::MAX_OUTPUT_BYTES;

/// This leaves room for the notes that are added to the output.
const KEPT_BYTES: usize = MAX_OUTPUT_BYTES - 1024;
const HEAD_BYTES: usize = KEPT_BYTES / 2;
/// This much is dropped from the middle whenever the buffer is full. A large step keeps the copying linear.
const STEP_BYTES: usize = KEPT_BYTES / 4;
/// A cut moves up to this far to fall between lines, so that it does not split a secret that must be masked.
const LINE_BYTES: usize = 4096;

/// Output is read for only this long after the supervisor exits. An unsandboxed command can pass its pipe to a process
/// that we must not kill, as ssh does with a shared master connection.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

/// Runs `plan` in `supervisor`. Dropping this future closes the lifeline, which kills the command.
pub async fn run(mut supervisor: Command, plan: &Plan) -> io::Result<(String, ExitStatus)> {
    let mut line = serde_json::to_vec(plan)?;
    line.push(b'\n');
    let mut child = supervisor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let (mut lifeline, mut output) = child.stdin.take().zip(child.stderr.take()).expect("both are piped");
    lifeline.write_all(&line).await?;

    let mut capture = Capture::new();
    let gone = async {
        let status = child.wait().await;
        tokio::time::sleep(DRAIN_TIMEOUT).await;
        status
    };
    tokio::select! {
        biased;
        read = capture.read_to_end(&mut output) => read?,
        status = gone => status.map(drop)?,
    }
    Ok((capture.into_text(), child.wait().await?))
}

pub fn add_line(text: &mut String, line: &str) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text.push_str(line);
}

/// The output is collected, cut and turned into text in one buffer, without a copy.
struct Capture {
    bytes: Vec<u8>,
    dropped: usize,
}

impl Capture {
    fn new() -> Self {
        Self { bytes: Vec::with_capacity(MAX_OUTPUT_BYTES), dropped: 0 }
    }

    async fn read_to_end(&mut self, mut output: impl AsyncRead + Unpin) -> io::Result<()> {
        // One byte more than is kept shows that there is more.
        while (&mut output).take((KEPT_BYTES + 1 - self.bytes.len()) as u64).read_buf(&mut self.bytes).await? > 0 {
            if self.bytes.len() > KEPT_BYTES {
                self.bytes.drain(HEAD_BYTES..HEAD_BYTES + STEP_BYTES);
                self.dropped += STEP_BYTES;
            }
        }
        Ok(())
    }

    fn into_text(mut self) -> String {
        if self.dropped > 0 {
            let (head, tail) = self.bytes.split_at(HEAD_BYTES);
            let is_newline = |byte: &u8| *byte == b'\n';
            let before = head.iter().rev().take(LINE_BYTES).position(is_newline).map_or(0, |at| at + 1);
            let after = tail.iter().take(LINE_BYTES).position(is_newline).map_or(0, |at| at + 1);
            let note = format!("\n[{} bytes are left out here.]\n", self.dropped + before + after);
            self.bytes.splice(HEAD_BYTES - before..HEAD_BYTES + after, note.bytes());
        }
        // Each invalid byte becomes one `?`. U+FFFD would make binary output three times as large.
        let mut checked = 0;
        while let Err(error) = str::from_utf8(&self.bytes[checked..]) {
            checked += error.valid_up_to();
            self.bytes[checked] = b'?';
        }
        self.bytes.iter_mut().filter(|byte| **byte == 0).for_each(|byte| *byte = b'?');
        String::from_utf8(self.bytes).expect("every invalid byte was replaced")
    }
}

#[test]
fn fuzz_output_keeps_its_text_and_stays_within_the_limit() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let mut round = 0;
    fuzzer::bytes(&["a line\n密码 👩‍👧\r\nno end".as_bytes(), b"\x7fELF\0\0\xff\xe5\xaf"], |piece| {
        round += 1;
        let output = piece.repeat(if round % 100 == 0 { 2 * MAX_OUTPUT_BYTES / (piece.len() + 1) } else { 1 });
        let mut capture = Capture::new();
        runtime.block_on(capture.read_to_end(&*output)).unwrap();
        let text = capture.into_text();
        let is_kept = |(shown, printed): (u8, &u8)| shown == *printed || shown == b'?' && !(1..0x80).contains(printed);
        assert!(text.bytes().zip(&output).take(HEAD_BYTES - LINE_BYTES).all(is_kept));
        assert!(text.bytes().rev().zip(output.iter().rev()).take(STEP_BYTES - LINE_BYTES).all(is_kept));
        assert!(text.len() <= MAX_OUTPUT_BYTES && !text.contains('\0'));
        assert_eq!(text.len() == output.len(), output.len() <= KEPT_BYTES);
    });
}
