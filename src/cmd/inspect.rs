use anyhow::Result;

use super::flags::{InputFlags, ReportFlags};
use super::session;
use crate::report::View;

/// Show what a profile holds, and which analyses it supports
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// List the lines (threads and streams) of each plane
    #[arg(long, conflicts_with = "events")]
    lines: bool,

    /// List the events, with all their stats
    #[arg(long)]
    events: bool,

    /// Also run the rules that need steps, ops, HLO and memory, which takes longer; PROFILE may then be an XLA dump
    #[arg(long, conflicts_with_all = ["lines", "events", "filter", "exclude"])]
    diagnose: bool,

    #[command(flatten)]
    input: InputFlags,

    #[command(flatten)]
    report: ReportFlags,
}

const EXAMPLES: &str = "\
Examples:
  xprof inspect logs/
  xprof inspect logs/ --diagnose
  xprof inspect run.xplane.pb --lines --device GPU:0
  xprof inspect run.xplane.pb --events --filter gemm --time 1s..1.1s --format json
  xprof inspect run.xplane.pb --events --sort duration --top 10";

pub(super) fn run(args: Args) -> Result<()> {
    let flagged = [(args.events, View::Events), (args.lines, View::Lines), (args.diagnose, View::Diagnosis)];
    let view = flagged.into_iter().find_map(|(is_set, view)| is_set.then_some(view));
    session::print_table(&args.input, &args.report, &view.unwrap_or(View::Planes))
}
