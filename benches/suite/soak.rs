//! Memory at rest as sessions pile up, while a few conversations grow very long.
//!
//! `STEADYCLAW_TEST_SESSIONS` is where it ends, by default 1,000,000. It draws `sessions.svg` in `target/tmp`.

use std::fmt::Write;
use std::path::Path;
use std::time::Instant;

use crate::crowd::Crowd;
use crate::measure::Process;
use crate::world::OWNER;

/// People who keep talking. Each has a slot of `Crowd::drive`, so none has two questions open.
const REGULARS: usize = 64;
/// One turn in so many is a regular's; the others each open a session.
const REGULARS_SHARE: usize = 10;
const FIRST_NEWCOMER: i64 = 1_000_000;

struct Reading {
    sessions: usize,
    mib: f64,
    anonymous_mib: f64,
}

pub async fn run() {
    let last = std::env::var("STEADYCLAW_TEST_SESSIONS").map_or(1_000_000, |count| count.parse().unwrap());
    let stops = [100, 1000, 10_000, 100_000, 250_000, 500_000, 750_000].into_iter().filter(|stop| *stop < last);
    let crowd = Crowd::start();
    let mut world = crowd.world();
    world.launch(&[]);
    let (mut readings, mut turns, mut sessions, mut lost) = (Vec::new(), 0, 0, 0);
    for stop in stops.chain([last]) {
        let began = Instant::now();
        let next = |slot| {
            (sessions < stop).then(|| {
                turns += 1;
                if turns % REGULARS_SHARE == 0 {
                    return OWNER + slot as i64;
                }
                sessions += 1;
                FIRST_NEWCOMER + sessions as i64
            })
        };
        let (waits, unanswered) = crowd.drive(REGULARS, next).await;
        let rate = waits.0.len() as f64 / began.elapsed().as_secs_f64();
        let process = Process::of(&world).at_rest().await;
        let (mib, anonymous_mib) = (process.mib(), process.anonymous_mib());
        println!("{sessions} sessions, {turns} turns, {rate:.0} a second: {mib:.1} MiB, {anonymous_mib:.1} anonymous");
        readings.push(Reading { sessions, mib, anonymous_mib });
        lost += unanswered;
    }
    let stored = std::fs::metadata(world.home().join("steadyclaw.db")).unwrap().len();
    println!("{lost} lost, {} doubled; the store has {} bytes a turn", crowd.ledger().doubled, stored / turns as u64);
    std::fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join("sessions.svg"), plot(&readings)).unwrap();
}

fn plot(readings: &[Reading]) -> String {
    let decades = (readings.last().unwrap().sessions as f64).log10().max(3.0);
    let top = (readings.iter().map(|reading| reading.mib).fold(0.0, f64::max) / 5.0).ceil() * 5.0;
    let x = |sessions: usize| 60.0 + ((sessions as f64).log10() - 2.0) / (decades - 2.0) * 460.0;
    let y = |mib: f64| 250.0 - mib / top * 200.0;
    let mut svg =
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 305" font-family="sans-serif" font-size="13">
<rect width="640" height="305" fill="#fff"/><text x="60" y="28" font-size="15">The daemon's memory at rest, MiB</text>
<text x="290" y="294" text-anchor="middle">sessions</text>
"##
        .to_owned();
    for mib in (0..=top as usize).step_by(5) {
        let y = y(mib as f64);
        write!(svg, r##"<path d="M60 {y:.0}H520" stroke="#ddd"/>"##).unwrap();
        writeln!(svg, r#"<text x="50" y="{y:.0}" dy="4" text-anchor="end">{mib}</text>"#).unwrap();
    }
    for sessions in (2..=decades as u32).map(|decade| 10_usize.pow(decade)) {
        writeln!(svg, r#"<text x="{:.0}" y="272" text-anchor="middle">{sessions}</text>"#, x(sessions)).unwrap();
    }
    let mut line = |name: &str, colour: &str, mib: fn(&Reading) -> f64| {
        let points = Vec::from_iter(readings.iter().map(|it| format!("{:.1},{:.1}", x(it.sessions), y(mib(it)))));
        let (points, end) = (points.join(" "), y(mib(readings.last().unwrap())));
        writeln!(svg, r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2.5"/>"#).unwrap();
        writeln!(svg, r#"<text x="530" y="{end:.0}" dy="4" fill="{colour}">{name}</text>"#).unwrap();
    };
    line("all (PSS)", "#1d4ed8", |reading| reading.mib);
    line("anonymous", "#b45309", |reading| reading.anonymous_mib);
    svg + "</svg>\n"
}
