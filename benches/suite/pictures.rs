//! Scales a 12-megapixel photo in the reader's process, and with Pillow. It needs a `python3` that has Pillow.

use std::process::Command;
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use crate::measure::Times;
use crate::world::World;

const RUNS: usize = 21;

/// A photo of about 5 MB that is stored on its side, with detail at every scale.
const MAKE: &str = "
import sys
from PIL import Image
def noise(cell): return Image.effect_noise((4032 // cell, 3024 // cell), 60).resize((4032, 3024), Image.BICUBIC)
grain = Image.blend(noise(1), noise(6), 0.6)
photo = Image.merge('RGB', [Image.blend(noise(200), grain, 0.3) for _ in 'RGB'])
exif = Image.Exif(); exif[274] = 6
photo.save(sys.argv[1], quality=95, exif=exif)";

/// Prints the seconds of each run. Python's start is not counted, and the size is the one that we produce.
const SCALE: &str = "
import io, sys, time
from PIL import Image, ImageOps
for _ in range(int(sys.argv[3])):
    start = time.perf_counter()
    photo = Image.open(sys.argv[1])
    if sys.argv[2] == 'draft': photo.draft('RGB', (1512, 1134))
    photo.thumbnail((1512, 1512))
    ImageOps.exif_transpose(photo).save(io.BytesIO(), 'JPEG', quality=85)
    print(time.perf_counter() - start)";

fn python(script: &str, arguments: &[&str]) -> String {
    let output = Command::new("python3").args(["-c", script]).args(arguments).output().unwrap();
    assert!(output.status.success(), "python3 failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub async fn run() {
    let (world, folder) = (World::on_sqlite(), tempfile::tempdir().unwrap());
    let path = folder.path().join("photo.jpg").display().to_string();
    python(MAKE, &[&path]);
    println!(
        "a JPEG of 4032x3024 and {} KB, to an upright JPEG of 1134x1512:",
        std::fs::metadata(&path).unwrap().len() / 1000
    );

    let request = serde_json::to_string(&::tools::reader::Request::default()).unwrap() + "\n";
    let scale = async |_| {
        let mut command = tokio::process::Command::from(world.command(&["--internal-helper", "read-page"]));
        let pipe = std::process::Stdio::piped;
        let mut child = command.stdin(pipe()).stdout(pipe()).stderr(pipe()).spawn().unwrap();
        let input = child.stdin.as_mut().unwrap();
        input.write_all(request.as_bytes()).await.unwrap();
        input.write_all(&std::fs::read(&path).unwrap()).await.unwrap();
        let answer = child.wait_with_output().await.unwrap().stderr;
        assert!(String::from_utf8_lossy(&answer[..answer.len().min(1000)]).contains("shown at 1134x1512"));
    };
    println!("  ours, with the start of the process: {}", Times::of(RUNS, scale).await);
    for (way, label) in [("plain", "`thumbnail`"), ("draft", "`draft` and `thumbnail`")] {
        let seconds = python(SCALE, &[&path, way, &RUNS.to_string()]);
        let times = Vec::from_iter(seconds.lines().map(|line| Duration::from_secs_f64(line.parse().unwrap())));
        println!("  Pillow's {label}: {}", Times(times));
    }
}
