use anyhow::Result;

use super::flags::{InputFlags, ReportFlags, parse_peak_flops, parse_rate};
use super::session;
use crate::convert::Peaks;
use crate::convert::diff::Grouping;
use crate::report::{OpView, View};

/// Show where the time went, by op or regrouped
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// What a row is
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    by: Grouping,

    /// Count only complete steps, and divide every sum by their number
    #[arg(long)]
    per_step: bool,

    /// Add the mean time from each op's launch to its start, which takes a second pass
    #[arg(long, conflicts_with = "by")]
    launch_delay: bool,

    /// The peak FLOP/s for the roofline, in place of the devices' own, as in 989T
    #[arg(long, value_name = "RATE", value_parser = parse_peak_flops)]
    peak_flops: Option<f64>,

    /// The peak memory bandwidth for the roofline, in place of the devices' own, as in 3.35TB/s
    #[arg(long, value_name = "RATE", value_parser = |text: &str| parse_rate(text, &["B/s"]))]
    peak_bandwidth: Option<f64>,

    #[command(flatten)]
    input: InputFlags,

    #[command(flatten)]
    report: ReportFlags,
}

const EXAMPLES: &str = "\
Examples:
  xprof op-stats logs/
  xprof op-stats run.xplane.pb --by gap
  xprof op-stats run.xplane.pb --by layer --per-step --top 40
  xprof op-stats run.xplane.pb --by kernel --device GPU:0 --time 1.5s..2s
  xprof op-stats run.xplane.pb --filter attention --sort occurrences --format csv -o ops.csv";

pub(super) fn run(args: Args) -> Result<()> {
    let peaks = Peaks { flops_per_s: args.peak_flops, bytes_per_s: args.peak_bandwidth };
    let view = OpView { by: args.by, is_per_step: args.per_step, has_launch_delay: args.launch_delay, peaks };
    session::print_table(&args.input, &args.report, &View::Ops(view))
}
