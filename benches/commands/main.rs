//! Times every command, format and input form, and the library's reader.

mod shapes;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use regex::Regex;
use shapes::{EXTREMES, SHAPES};
use wait4::Wait4;
use xprof::xplane::{Source, Space};

/// Run it as `cargo bench -- OPTIONS`.
#[derive(Parser)]
struct Options {
    /// The sizes of the built profiles
    #[arg(long, value_delimiter = ',', default_value = "1,100,1000")]
    megabytes: Vec<usize>,
    /// Time these recorded profiles in place of built ones
    #[arg(long)]
    profile: Vec<PathBuf>,
    /// Only the jobs in whose "SHAPE COMMAND" this is found
    #[arg(long, default_value = "")]
    only: Regex,
    /// The median of this many runs is printed
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// Also print how many times as long one thread takes
    #[arg(long)]
    scaling: bool,
    /// A child inherits its parent's peak of memory, so other processes do all the large work.
    #[arg(long, hide = true, num_args = 3, value_names = ["SHAPE", "MEGABYTES", "FILE"])]
    build: Vec<String>,
    #[arg(long, hide = true)]
    read: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

const MOST_EXTREME_MEGABYTES: usize = 10;
const PROFILE: &str = "run/host.xplane.pb";

/// Each gets the profile as its last argument.
const COMMANDS: &str = "inspect; inspect --diagnose; inspect --lines; inspect --events; inspect --events --format json; \
    inspect --events --format csv; devcaps; op-stats; op-stats --format json; op-stats --format csv; \
    op-stats --format markdown; op-stats --per-step; op-stats --by category; op-stats --by module; op-stats --by scope; \
    op-stats --by source; op-stats --by kernel; op-stats --by event; op-stats --by device; op-stats --by host; \
    op-stats --by iterator; op-stats --by function; op-stats --by gap; op-stats --by stack; op-stats --by layer; \
    op-stats --by phase; op-stats --by collective; op-stats --launch-delay; step-events --steps 3 --timeline; \
    memory --by layer; export --format pgle; diff --force --save-baseline base.json; step-events; step-events --format json; step-events --by device; \
    step-events --by host; step-events --events; hlo-graph --list --timed; hlo-graph --format dot; hlo-graph --all; \
    hlo-graph --format svg; hlo-graph --format html; hlo-graph --format json; hlo-graph --format long-txt; \
    hlo-graph --format short-txt; hlo-graph --format pb; memory; memory --by allocation; memory --by module; \
    memory --by buffer; export --format chrome; export --format perfetto; export --format pprof; \
    export --format folded; export --format html; export --format json; export --format xplane --min-duration 500ps; \
    export --force --format parquet -o table; export --force --logdir logs --run copy";

const INPUT_FORMS: [&str; 6] =
    ["op-stats run", "op-stats -", "op-stats packed.gz", "op-stats packed.zst", "diff run run", "library"];

/// Returns milliseconds and the peak of memory in MB.
fn run(folder: &Path, job: &str, more_args: &[&str]) -> Result<(f64, u64)> {
    let mut command;
    if job == "library" {
        command = Command::new(std::env::current_exe()?);
        command.args(["--read", PROFILE]);
    } else {
        command = Command::new(env!("CARGO_BIN_EXE_xprof"));
        command.args(job.split(' ')).args(more_args);
    }
    let start = Instant::now();
    let mut child =
        command.current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    if let Some(mut pipe) = child.stdin.take().filter(|_| job.ends_with(" -")) {
        std::io::copy(&mut File::open(folder.join(PROFILE))?, &mut pipe)?;
    }
    let outcome = child.wait4()?;
    ensure!(outcome.status.success(), "{}", outcome.status);
    Ok((start.elapsed().as_secs_f64() * 1e3, outcome.rusage.maxrss / 1_000_000))
}

fn measure(folder: &Path, job: &str, options: &Options) -> Result<String> {
    let median = |more_args| {
        let mut laps: Vec<_> = (0..options.runs).map(|_| run(folder, job, more_args)).collect::<Result<_>>()?;
        laps.sort_by(|a, b| a.0.total_cmp(&b.0));
        laps.get(laps.len() / 2).copied().context("no run")
    };
    if let Some(ending) = job.strip_prefix("op-stats packed") {
        run(folder, &format!("export run --format xplane -o packed{ending}"), &[])?;
    }
    let (time_ms, peak_mb) = median(&[])?;
    let one_thread = options.scaling.then(|| median(&["--threads=1"])).transpose()?;
    let scaling = one_thread.map_or(String::new(), |(slow_ms, _)| format!(" {:4.2}x", slow_ms / time_ms));
    Ok(format!("{time_ms:8.1} ms {peak_mb:5} MB{scaling}"))
}

/// `write` puts the profile at a path.
fn time_all(name: &str, options: &Options, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let jobs = COMMANDS.split("; ").map(|args| format!("{args} {PROFILE}")).chain(INPUT_FORMS.map(Into::into));
    let label = |job: &str| format!("{name} {}", job.trim_end_matches(PROFILE).trim_end());
    let jobs: Vec<String> = jobs.filter(|job| options.only.is_match(&label(job))).collect();
    if jobs.is_empty() {
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    let path = folder.path().join(PROFILE);
    std::fs::create_dir(folder.path().join("run"))?;
    write(&path)?;
    let megabytes = path.metadata()?.len() as f64 / 1e6;
    for job in jobs {
        // A command fails if the profile lacks what it needs, such as HLO.
        let figures = measure(folder.path(), &job, options).unwrap_or_else(|error| format!("{error:>20}"));
        println!("{megabytes:6.0} MB {figures}  {}", label(&job));
    }
    Ok(())
}

fn read_with_library(path: &Path) -> Result<()> {
    let space = Space::open(Source::try_from(File::open(path)?)?)?;
    let visit = |_: &_, event: &xprof::xplane::Event| Ok(_ = std::hint::black_box(event.stats().count()));
    space.planes.iter().try_for_each(|plane| plane.for_each_event(visit))
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let [name, megabytes, path] = &options.build[..] {
        let (_, shape) =
            SHAPES.into_iter().chain(EXTREMES).find(|(known, _)| known == name).context("no such shape")?;
        return Ok(std::fs::write(path, shapes::build(shape, megabytes.parse::<usize>()? * 1_000_000))?);
    }
    if let Some(path) = &options.read {
        return read_with_library(path);
    }
    for recorded in &options.profile {
        time_all(&recorded.to_string_lossy(), &options, |path| Ok(std::fs::copy(recorded, path).map(drop)?))?;
    }
    for megabytes in options.megabytes.iter().filter(|_| options.profile.is_empty()) {
        let extremes = EXTREMES.into_iter().filter(|_| *megabytes <= MOST_EXTREME_MEGABYTES);
        for (name, _) in SHAPES.into_iter().chain(extremes) {
            time_all(name, &options, |path| {
                let mut builder = Command::new(std::env::current_exe()?);
                let status = builder.args(["--build", name, &megabytes.to_string()]).arg(path).status()?;
                ensure!(status.success(), "building {name} failed");
                Ok(())
            })?;
        }
    }
    Ok(())
}
