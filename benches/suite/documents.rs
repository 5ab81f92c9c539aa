//! Compares the reader with pypdf, pdftotext and markitdown, on the files in `STEADYCLAW_TEST_DOCUMENTS`.
//!
//! It needs `pdftotext`, and a `python3` that has pypdf and markitdown. Our time includes starting a process for each
//! file and drawing scanned pages. markitdown's does not include starting Python or importing it.

use std::collections::HashMap;
use std::io::{BufRead, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use serde::Deserialize;
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

/// Prints a line of JSON for each file. A tool that fails finds nothing. markitdown's own markup is not a file's words.
const OTHERS: &str = r#"
import contextlib, json, re, subprocess, sys, time
import markitdown, pypdf
converter = markitdown.MarkItDown()
converter.convert(sys.argv[1])
markup = r"\(cid:\d+\)|<!--.*?-->|(?<=\])\((?!http)[^)\s]*\)|\bNaN\b|Unnamed: \d+|(?m:^\*\*\w+:\*\*)"
for path in sys.argv[1:]:
    texts, began = {}, time.perf_counter()
    with contextlib.suppress(Exception):
        texts["markitdown"] = converter.convert(path).markdown
    seconds = time.perf_counter() - began
    # It has no reader for RTF, and returns the source.
    texts = {name: re.sub(markup, " ", text) for name, text in texts.items() if not text.startswith("{\\rtf")}
    if path.endswith(".pdf"):
        texts["pdftotext"] = subprocess.run(["pdftotext", path, "-"], capture_output=True, text=True).stdout
        with contextlib.suppress(Exception):
            texts["pypdf"] = "\n".join(page.extract_text() for page in pypdf.PdfReader(path).pages)
    print(json.dumps({"texts": texts, "seconds": seconds}))
"#;

const WANTED_SHARE: f64 = 0.98;

#[derive(Deserialize)]
struct Others {
    texts: HashMap<String, String>,
    seconds: f64,
}

pub async fn run() {
    let Some(folder) = std::env::var_os("STEADYCLAW_TEST_DOCUMENTS") else {
        return println!("skipped: STEADYCLAW_TEST_DOCUMENTS names no folder");
    };
    let mut paths: Vec<PathBuf> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let others = Command::new("python3").args(["-c", OTHERS]).args(&paths).output().unwrap();
    assert!(others.status.success(), "{}", String::from_utf8_lossy(&others.stderr));
    let (mut times, mut short) = (Vec::new(), 0);
    for (path, line) in paths.iter().zip(others.stdout.lines()) {
        let Others { texts, seconds } = serde_json::from_str(&line.unwrap()).unwrap();
        let began = Instant::now();
        let outcome = read(path);
        let ours = began.elapsed().as_secs_f64();
        times.push((ours, seconds, outcome.as_ref().is_ok_and(|(_, has_pictures)| *has_pictures)));
        let result = outcome.map_or_else(
            |cause| format!("refused: {cause}"),
            |(text, _)| {
                let (share, report) = compare(&text, &texts);
                short += usize::from(share < WANTED_SHARE);
                report
            },
        );
        println!(
            "  {}: {:.0} ms against {:.0} ms; {result}",
            path.file_name().unwrap().display(),
            ours * 1e3,
            seconds * 1e3
        );
    }
    println!("{} files, of which {short} have under {:.0}% of the words", paths.len(), 100.0 * WANTED_SHARE);
    for (label, counts_pictures) in [("all files", true), ("files of which we show no picture", false)] {
        let times = Vec::from_iter(times.iter().filter(|(.., has_pictures)| counts_pictures || !has_pictures));
        let (ours, theirs) = times.iter().fold((0.0, 0.0), |sum, time| (sum.0 + time.0, sum.1 + time.1));
        let mut ratios = Vec::from_iter(times.iter().map(|(ours, theirs, _)| theirs / ours));
        ratios.sort_by(f64::total_cmp);
        let (ratio, median) = (theirs / ours, ratios.get(ratios.len() / 2).unwrap_or(&f64::NAN));
        println!(
            "{label}: {ours:.2} s against {theirs:.2} s, {ratio:.1} times as fast; the median file {median:.1} times"
        );
    }
}

/// Speaks to the reader's process as the daemon does. `tools/src/reader/process.rs` describes how. Returns the
/// text, and whether pictures came with it.
fn read(path: &Path) -> Result<(String, bool), String> {
    let program = std::env::var("STEADYCLAW_BINARY").unwrap_or(env!("CARGO_BIN_EXE_steadyclaw").into());
    let mut command = Command::new(program);
    command.args(["--internal-helper", "read-page"]).stdin(Stdio::piped()).stderr(Stdio::piped());
    let (mut child, request) = (command.spawn().unwrap(), serde_json::json!(::tools::reader::Request::default()));
    let input = [format!("{request}\n").into_bytes(), std::fs::read(path).unwrap()].concat();
    child.stdin.take().unwrap().write_all(&input).unwrap();
    let output = child.wait_with_output().unwrap();
    let (mut rest, mut text, mut line) = (output.stderr.as_slice(), String::new(), String::new());
    let mut has_pictures = false;
    while rest.read_line(&mut line).unwrap() > 0 {
        let answer: Value = serde_json::from_str(&std::mem::take(&mut line)).map_err(|_| "its process died")?;
        text += answer["outcome"]["Ok"]["text"].as_str().ok_or_else(|| answer["outcome"]["Err"].to_string())?;
        for length in answer["picture_lengths"].as_array().unwrap() {
            rest.consume(length.as_u64().unwrap() as usize);
            has_pictures = true;
        }
    }
    Ok((text, has_pictures))
}

/// Returns the share that `text` has of the words of the tool that found the most, and a report.
fn compare(text: &str, others: &HashMap<String, String>) -> (f64, String) {
    let total = |words: &HashMap<String, usize>| words.values().sum::<usize>();
    let found = others.iter().map(|(name, text)| (name, words_in(text))).filter(|(_, words)| !words.is_empty());
    let Some((name, best)) = found.max_by_key(|(name, words)| (total(words), *name)) else {
        return (1.0, "the others find no words".into());
    };
    let ours = words_in(text);
    let lacking = best.iter().map(|(word, count)| (count.saturating_sub(*ours.get(word).unwrap_or(&0)), word));
    let mut missed = Vec::from_iter(lacking.filter(|(count, _)| *count > 0));
    let share = 1.0 - missed.iter().map(|(count, _)| count).sum::<usize>() as f64 / total(&best) as f64;
    let mut report = format!("{:.1}% of the {} words of {name}", 100.0 * share, total(&best));
    if share < WANTED_SHARE {
        missed.sort_by(|a, b| b.cmp(a));
        report += &format!("; most missed: {:?}", &missed[..missed.len().min(8)]);
    }
    (share, report)
}

/// A word is two or more letters, two or more digits, or one Chinese or Japanese character. Single letters and digits
/// are not counted, because the other tools turn many mathematical symbols into them.
fn words_in(text: &str) -> HashMap<String, usize> {
    let is_ideograph = |it: char| matches!(it, '\u{3040}'..='\u{9fff}');
    let kind = |it: char| (it.is_alphabetic() && !is_ideograph(it), it.is_numeric());
    let (characters, mut words) = (Vec::from_iter(text.nfkc().flat_map(char::to_lowercase)), HashMap::new());
    for word in characters.chunk_by(|a, b| kind(*a) == kind(*b) && kind(*a) != (false, false)) {
        if word.len() > 1 || is_ideograph(word[0]) {
            *words.entry(String::from_iter(word)).or_default() += 1;
        }
    }
    words
}
