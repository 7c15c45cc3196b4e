use anyhow::Result;

use super::flags::{InputFlags, ReportFlags};
use super::session;
use crate::report::{MemoryRows, View};

/// Show the peak of each allocator and module, and what was live then
///
/// PROFILE may also be a module's own file (*.hlo_proto.pb, *.hlo.pb), as XLA dumps it even if the job runs out of memory.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// What a row is
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    by: MemoryRows,

    #[command(flatten)]
    input: InputFlags,

    #[command(flatten)]
    report: ReportFlags,
}

const EXAMPLES: &str = "\
Examples:
  xprof memory logs/
  xprof memory run.xplane.pb --by allocation --device GPU:0 --steps 10
  xprof memory run.xplane.pb --by buffer --filter train_step";

pub(super) fn run(args: Args) -> Result<()> {
    session::print_table(&args.input, &args.report, &View::Memory(args.by))
}
