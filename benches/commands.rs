//! Times every command on built profiles: `cargo bench -- [MEGABYTES,…] [REGEX]`. The regex picks `shape command` pairs.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use regex::Regex;
use xprof::xplane::StatType::*;
use xprof::xplane::{Source, Space, SpaceBuilder};

const RUNS: usize = 3;
const STEP_EVENTS: i64 = 1000;

/// Adds the nth unit of work to a profile.
type Shape = fn(&mut SpaceBuilder, i64);

const SHAPES: [(&str, Shape); 5] = [
    ("gpu-job", |profile, nth| {
        let (name, mut main) = (format!("fusion.{}", nth % STEP_EVENTS), profile.host().line(1, "main"));
        if nth % STEP_EVENTS == 0 {
            main.event("train", 1000 * nth, 1000 * STEP_EVENTS - 1).stat(StepNum, nth / STEP_EVENTS);
        }
        main.event("cuLaunchKernel", 1000 * nth, 100).stat(CorrelationId, nth);
        let mut stream = profile.gpu(nth as u32 % 4).line(7, "Stream #7");
        stream
            .event(&name, 1000 * nth + 200, 700)
            .stat(CorrelationId, nth)
            .interned(HloOp, &name)
            .interned(HloModule, "jit_step");
    }),
    ("one-line", |profile, nth| {
        _ = profile.host().line(1, "main").event(format!("op{}:MatMul", nth % 50), 1000 * nth, 700)
    }),
    ("10k-lines", |profile, nth| {
        _ = profile.host().line(nth % 10_000, "pool").event(format!("op{}:MatMul", nth % 50), 1000 * nth, 700)
    }),
    ("1m-names", |profile, nth| {
        _ = profile.host().line(1, "main").event(format!("op{}:MatMul", nth % 1_000_000), 1000 * nth, 700)
    }),
    ("deep-stacks", |profile, nth| {
        let depth = nth % 500;
        profile.host().line(1, "python").event(
            format!("$model.py:{depth} call"),
            1000 * (nth - depth) + depth,
            400_000 - 2 * depth,
        );
    }),
];

const COMMANDS: &str = "inspect; inspect --diagnose; inspect --lines; inspect --events --format json; \
    inspect --events --format csv; devcaps; op-stats; op-stats --format json; op-stats --format csv; \
    op-stats --format markdown; op-stats --per-step; op-stats --by category; op-stats --by module; op-stats --by scope; \
    op-stats --by source; op-stats --by kernel; op-stats --by event; op-stats --by device; op-stats --by host; \
    op-stats --by iterator; op-stats --by function; op-stats --threads 1; step-events; step-events --by device; \
    step-events --by host; step-events --events; hlo-graph --list --timed; memory; export --format chrome; \
    export --format perfetto; export --format pprof; export --format folded; export --format html; export --format json; \
    export --format xplane --min-duration 500ps; export --force --format parquet -o table";

/// A small trial tells how many units make the size.
fn build(shape: Shape, size_bytes: usize) -> Vec<u8> {
    let with_units = |units: usize| {
        let mut profile = SpaceBuilder::new();
        (0..units as i64).for_each(|nth| shape(&mut profile, nth));
        profile.to_bytes()
    };
    let trial_units = size_bytes / 100;
    with_units((trial_units as f64 * size_bytes as f64 / with_units(trial_units).len() as f64) as usize)
}

fn median_ms(mut job: impl FnMut() -> Result<()>) -> Result<f64> {
    let lap = |_| {
        let start = Instant::now();
        job().map(|()| start.elapsed().as_secs_f64() * 1e3)
    };
    let mut laps: Vec<f64> = (0..RUNS).map(lap).collect::<Result<_>>()?;
    laps.sort_by(f64::total_cmp);
    Ok(laps[RUNS / 2])
}

fn run(folder: &Path, args: &str) -> Result<()> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xprof"));
    let mut input = File::open(folder.join("run/host.xplane.pb"))?;
    let mut child = command
        .current_dir(folder)
        .args(args.split(' '))
        .arg("-q")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()?;
    if let Some(mut pipe) = child.stdin.take().filter(|_| args.ends_with(" -")) {
        std::io::copy(&mut input, &mut pipe)?;
    }
    ensure!(child.wait()?.success(), "it failed");
    Ok(())
}

fn read_with_library(path: &Path) -> Result<()> {
    let space = Space::open(Source::try_from(File::open(path)?)?)?;
    space
        .planes
        .iter()
        .try_for_each(|plane| plane.for_each_event(|_, event| Ok(_ = std::hint::black_box(event.stats().count()))))
}

fn main() -> Result<()> {
    let mut args = std::env::args().skip(1).filter(|arg| arg != "--bench");
    let (sizes, wanted) = (args.next().unwrap_or("1,100,1000".into()), Regex::new(&args.next().unwrap_or_default())?);
    let forms = ["op-stats run", "op-stats -", "op-stats packed.gz", "op-stats packed.zst", "diff run run", "library"];
    let jobs: Vec<String> =
        COMMANDS.split("; ").map(|args| format!("{args} run/host.xplane.pb")).chain(forms.map(Into::into)).collect();
    for (megabytes, (name, shape)) in sizes.split(',').flat_map(|size| SHAPES.map(|shape| (size, shape))) {
        let jobs: Vec<&String> = jobs.iter().filter(|job| wanted.is_match(&format!("{name} {job}"))).collect();
        if jobs.is_empty() {
            continue;
        }
        let (folder, bytes) = (tempfile::tempdir()?, build(shape, megabytes.parse::<usize>()? * 1_000_000));
        let (folder, path) = (folder.path(), folder.path().join("run/host.xplane.pb"));
        std::fs::create_dir(folder.join("run"))?;
        std::fs::write(&path, bytes)?;
        for job in jobs {
            if let Some(packed) = job.strip_prefix("op-stats packed") {
                run(folder, &format!("export run --format xplane -o packed{packed}"))?;
            }
            let time = median_ms(|| if job == "library" { read_with_library(&path) } else { run(folder, job) });
            let time = time.map_or_else(|error| error.to_string(), |time_ms| format!("{time_ms:.1} ms"));
            println!("{megabytes:>5} MB  {name:12} {time:>11}  {}", job.trim_end_matches(" run/host.xplane.pb"));
        }
    }
    Ok(())
}
