use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{ValueEnum, ValueHint};

use super::flags::{InputFlags, OutputFlag};
use super::output;
use super::session;
use crate::report::{Export, ExportView, View};
use crate::run::{Content, Output, parse_duration_ps};
use crate::store::{Compression, name_without_compression};

/// Write a profile, or a part of it, for TensorBoard, Perfetto, pprof, SQL or a browser
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// Write a run into this TensorBoard log directory
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, conflicts_with_all = ["format", "output"])]
    logdir: Option<PathBuf>,

    /// The name of that run [default: the time of the capture]
    #[arg(long, value_name = "NAME", requires = "logdir")]
    run: Option<String>,

    /// Replace another profile, or other data in the Parquet folder; an input is never replaced
    #[arg(long)]
    force: bool,

    /// The format [default: as the name of -o ends]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,

    /// Only events that last at least this long, as in 10us
    #[arg(long, value_name = "TIME", value_parser = parse_duration_ps)]
    min_duration: Option<u64>,

    /// Start each PGLE name with its module's fingerprint, so that its cost applies to that module alone
    #[arg(long, conflicts_with = "logdir")]
    fingerprints: bool,

    #[command(flatten)]
    input: InputFlags,

    #[command(flatten)]
    output: OutputFlag,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// Perfetto's protobuf (.pftrace)
    Perfetto,
    /// Chrome's trace JSON (trace.json)
    Chrome,
    /// Time by scope, op and source line, for pprof (.pprof)
    Pprof,
    /// The same as folded stacks, for flame graphs (.folded)
    Folded,
    /// A row for each event, in a folder partitioned by host (.parquet)
    Parquet,
    /// One offline page with findings, steps, ops, scopes, the roofline and memory (.html)
    Html,
    /// A profile (.xplane.pb)
    Xplane,
    /// The whole profile as JSON, for golden files (.xplane.json)
    Json,
    /// Each instruction's cost, for XLA's latency-hiding scheduler (.pbtxt; binary under a name in .pb)
    Pgle,
}

const ENDINGS: &[(&str, Format)] = &[
    (".pftrace", Format::Perfetto),
    (".perfetto-trace", Format::Perfetto),
    (".perfetto", Format::Perfetto),
    ("trace.json", Format::Chrome),
    (".pprof", Format::Pprof),
    (".folded", Format::Folded),
    (".collapsed", Format::Folded),
    (".parquet", Format::Parquet),
    (".html", Format::Html),
    (".htm", Format::Html),
    (".xplane.pb", Format::Xplane),
    (".xplane.json", Format::Json),
    (".pbtxt", Format::Pgle),
];

const EXAMPLES: &str = "\
Examples:
  xprof export run.xplane.pb --logdir logs --run baseline
  xprof export huge.xplane.pb --steps 100..103 --logdir logs --run slice
  xprof export logs/ -o run.pftrace
  xprof export logs/ --format parquet -o events/";

pub(super) fn run(args: Args) -> Result<()> {
    let path = args.output.path();
    let format = match args.format {
        _ if args.logdir.is_some() => Format::Xplane,
        Some(format) => format,
        None => output::format_of_name(path, ENDINGS)?.context(
            "say what to write: --logdir DIR, or --format with perfetto, chrome, pprof, folded, parquet, html, xplane, json or pgle",
        )?,
    };
    let output = match format {
        // The paths of the files in the folder are printed.
        _ if args.logdir.is_some() => Output::standard(),
        Format::Parquet => Output::standard(),
        Format::Xplane => Output::new(path, Content::Profile { is_forced: args.force })?,
        _ => Output::new(path, Content::Report)?,
    };
    let is_binary = matches!(format, Format::Perfetto | Format::Pprof | Format::Xplane) && args.logdir.is_none();
    ensure!(!(is_binary && output.is_terminal()), "this format is binary; give -o a file, or redirect standard output");
    let sums_ops = matches!(format, Format::Pprof | Format::Folded | Format::Html | Format::Pgle);
    ensure!(
        format != Format::Html || !args.input.selection.to_selection().has_filter(),
        "the page has no rows of one kind for --filter to narrow"
    );
    ensure!(
        !sums_ops || args.min_duration.is_none(),
        "--min-duration is for formats that hold events, and this one holds sums"
    );
    ensure!(format == Format::Pgle || !args.fingerprints, "--fingerprints is for --format pgle");
    let format = match (format, &args.logdir) {
        (_, Some(logdir)) => Export::LogDirectory { path: logdir.clone(), run_name: args.run },
        (Format::Parquet, _) => {
            let folder = path.filter(|path| *path != "-").context("Parquet is a folder of files; name it with -o")?;
            ensure!(
                Compression::of_name(folder).is_none(),
                "Parquet is a folder, and is compressed within; leave the ending off"
            );
            Export::Parquet(folder.into())
        }
        (Format::Pgle, _) => {
            // XLA goes by the ending of the file's name, so this does too.
            let is_binary = path.is_some_and(|path| name_without_compression(path).ends_with(".pb"));
            Export::Pgle { is_binary, has_fingerprints: args.fingerprints }
        }
        (Format::Perfetto, _) => Export::Perfetto,
        (Format::Chrome, _) => Export::Chrome,
        (Format::Pprof, _) => Export::Pprof,
        (Format::Folded, _) => Export::Folded,
        (Format::Html, _) => Export::Html,
        (Format::Xplane, _) => Export::Xplane,
        (Format::Json, _) => Export::Json,
    };
    let view = ExportView { format, min_duration_ps: args.min_duration.unwrap_or(0), replaces: args.force };
    session::print(&args.input.request(Default::default()), &View::Export(view), args.input.process, output)
}
