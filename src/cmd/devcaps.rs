use anyhow::{Result, ensure};

use super::flags::{InputFlags, ReportFlags};
use super::output;
use super::session::{self, Session};
use crate::convert::Note;
use crate::convert::devcaps::{Capabilities, write_with_capabilities};
use crate::report::View;
use crate::run::{Content, Output};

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

    /// With --set, replace another profile of that name; the input itself is never replaced
    #[arg(long, requires = "set")]
    force: bool,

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
    if args.set.is_empty() {
        return session::print_table(&args.input, &args.report, &View::Capabilities);
    }
    let mut changes = Capabilities::default();
    for assignment in &args.set {
        changes.set(assignment)?;
    }
    output::check_names_profile(args.report.output.path())?;
    let output = Output::new(args.report.output.path(), Content::Profile { is_forced: args.force })?;
    ensure!(!output.is_terminal(), "a profile is binary; give -o a file, or redirect standard output");
    let request = args.input.request(Default::default());
    let (session, run) = Session::open(&request, false, args.input.process, output)?;
    session.write(|out| {
        let devices = write_with_capabilities(&run, &changes, out)?;
        Ok(vec![Note::DevicesChanged { devices }.to_string()])
    })
}
