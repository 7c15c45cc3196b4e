use anyhow::{Result, ensure};

use super::flags::{InputFlags, ReportFlags};
use super::output;
use super::session::{Session, StepUse};
use crate::convert::devcaps::{Capabilities, devcaps, write_with_capabilities};
use crate::render::views;

/// Show each device's capabilities and peaks, or correct them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// Write a copy of the profile to -o, with this capability on the selected devices; may be repeated
    ///
    /// The keys are vendor, model, cores, clock_ghz, memory_bytes, memory_bytes_per_s, compute_capability and
    /// peak_flops.
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', requires = "output")]
    #[arg(conflicts_with_all = ["format", "top", "sort", "filter", "time", "steps"])]
    set: Vec<String>,

    #[command(flatten)]
    input: InputFlags,

    #[command(flatten)]
    report: ReportFlags,
}

const EXAMPLES: &str = "\
Examples:
  xprof devcaps logs/
  xprof devcaps run.xplane.pb --device GPU:0 --format json
  xprof devcaps run.xplane.pb --set cores=132 --set memory_bytes_per_s=3.35TB/s -o fixed.xplane.pb";

pub(super) fn run(args: Args) -> Result<()> {
    let mut changes = Capabilities::default();
    args.set.iter().try_for_each(|assignment| changes.set(assignment))?;
    let session = Session::open(&args.input, StepUse::Window)?;
    if args.set.is_empty() {
        return session.print(views::devcaps::report(&devcaps(&session.run)?), &args.report);
    }
    let output = args.report.output.path();
    ensure!(!output::is_terminal(output), "a profile is binary; give -o a file, or redirect standard output");
    session.write(output, |out| {
        let devices = write_with_capabilities(&session.run, &changes, out)?;
        Ok(vec![format!("changed {}", devices.join(", "))])
    })
}
