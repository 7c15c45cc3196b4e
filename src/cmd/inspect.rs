use anyhow::Result;

use super::flags::{InputFlags, ReportFlags};
use super::session::{Session, StepUse, options};
use crate::convert::inventory;
use crate::render::views::events::EventStream;
use crate::render::views::inspect as view;
use crate::render::write_stream;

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

    #[command(flatten)]
    input: InputFlags,

    #[command(flatten)]
    report: ReportFlags,
}

const EXAMPLES: &str = "\
Examples:
  xprof inspect logs/
  xprof inspect run.xplane.pb --lines --device GPU:0
  xprof inspect run.xplane.pb --events --filter gemm --time 1s..1.1s --format json
  xprof inspect run.xplane.pb --events --sort duration --top 10";

pub(super) fn run(args: Args) -> Result<()> {
    let session = Session::open(&args.input, StepUse::Window)?;
    if args.events {
        let (events, options) = (EventStream::new(&session.run)?, options(&args.report));
        return session.write_report(args.report.output.path(), |out| write_stream(&events, &options, out));
    }
    let inventory = inventory(&session.run, args.lines)?;
    if args.lines {
        session.print(view::lines(&inventory, &view::line_rows(&inventory)), &args.report)
    } else {
        session.print(view::planes(&inventory), &args.report)
    }
}
