use anyhow::{Context, Result};

use super::flags::{InputFlags, ReportFlags, parse_peak_flops};
use super::session;
use crate::convert::devcaps::parse_quantity;
use crate::report::{Stated, StepRows, View};

/// Find the steps, and show where each one's time went
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// What a row is
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    by: StepRows,

    /// List each step's markers and classified spans
    #[arg(long, conflicts_with = "by")]
    events: bool,

    /// Draw a lane for each device and thread, over the selected steps or time
    #[arg(long, conflicts_with_all = ["by", "events", "filter", "exclude"])]
    timeline: bool,

    /// The peak FLOP/s of each device, in place of its dense 16-bit one, as in 989T
    #[arg(long, value_name = "RATE", value_parser = parse_peak_flops)]
    peak_flops: Option<f64>,

    /// The FLOPs that the model needs in a step on all recorded devices, in place of those counted, as in 1.2P
    #[arg(long, value_name = "FLOPS", value_parser = parse_amount)]
    model_flops: Option<f64>,

    /// The tokens or samples in a step, to have their rate stated
    #[arg(long, value_name = "N", value_parser = parse_amount)]
    tokens_per_step: Option<f64>,

    #[command(flatten)]
    input: InputFlags,

    #[command(flatten)]
    report: ReportFlags,
}

const EXAMPLES: &str = "\
Examples:
  xprof step-events logs/
  xprof step-events run.xplane.pb --by device --steps 10..20
  xprof step-events run.xplane.pb --step-marker '^jit_decode' --sort duration --top 5
  xprof step-events run.xplane.pb --tokens-per-step 524288 --class input=load_batch
  xprof step-events run.xplane.pb --steps 12 --timeline
  xprof step-events run.xplane.pb --events --steps 12 --format csv";

pub(super) fn run(args: Args) -> Result<()> {
    let (output, options) = args.report.prepare()?;
    let view = match args.by {
        _ if args.timeline => View::Timeline,
        _ if args.events => View::StepSpans,
        rows => View::Steps(rows),
    };
    let mut request = args.input.request(options);
    request.steps.stated =
        Stated { peak_flops_per_s: args.peak_flops, model_flops: args.model_flops, tokens: args.tokens_per_step };
    session::print(&request, &view, args.input.process, output)
}

fn parse_amount(text: &str) -> Result<f64> {
    let amount = parse_quantity(text.trim(), &["FLOP", "FLOPs"]).filter(|amount| (1.0..1e30).contains(amount));
    amount.context("expected a number of 1 or more, as in 4096, 1.2e15 or 1.2P")
}
