use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, ValueHint};

use super::flags::{ProcessFlags, ReportFlags, SelectionFlags};
use super::output;
use super::session::Session;
use crate::convert::Note;
use crate::convert::diff::{Baseline, Measures};
use crate::report::diff::Input;
use crate::report::{Diff, Error, Format, Grouping, Options, Outcome, Thresholds};
use crate::run::{Content, Origin, Output, Run};
use crate::store::{Compression, FileId, LockedFile, is_address, is_closed_stdout};

const EXIT_REGRESSED: u8 = 1;
const EXIT_INCONCLUSIVE: u8 = 5;

/// Compare runs and fail on a regression, or show a baseline's history
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("gate").multiple(true).requires("new"))]
pub(super) struct Args {
    /// A profile, a run or log directory, a saved baseline, or XLA's dump of HLO modules
    #[arg(value_hint = ValueHint::AnyPath)]
    base: PathBuf,

    /// What to compare with it, in any of those forms; without it, the history of a baseline is shown
    #[arg(value_hint = ValueHint::AnyPath)]
    new: Option<PathBuf>,

    /// Write what a later comparison needs of BASE to this JSON file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["new", "gate", "output", "filter"])]
    save_baseline: Option<PathBuf>,

    /// Add BASE to the runs in that file, so that the gate knows how runs drift
    #[arg(long, requires = "save_baseline")]
    append: bool,

    /// A name for the saved run, such as its commit
    #[arg(long, value_name = "TEXT", requires = "save_baseline")]
    label: Option<String>,

    /// Replace a baseline that holds several runs
    #[arg(long, requires = "save_baseline", conflicts_with = "append")]
    force: bool,

    /// What a row is
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    by: Grouping,

    /// Fail if the time of any kind of step, or the mean period, grew by more than this; without steps, the busy time
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent, group = "gate")]
    fail_above: Option<f64>,

    /// Fail if any op's time grew by more than this
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent, group = "gate")]
    fail_op_above: Option<f64>,

    /// Fail if the peak of an allocator or of the largest module grew by more than this
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent, group = "gate")]
    fail_memory_above: Option<f64>,

    /// Fail if the FLOPs, bytes moved, collective bytes or kernels of a step or a module grew by more than this
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent, group = "gate")]
    fail_work_above: Option<f64>,

    #[command(flatten)]
    selection: SelectionFlags,

    #[command(flatten)]
    process: ProcessFlags,

    #[command(flatten)]
    report: ReportFlags,
}

const EXAMPLES: &str = "\
Exit codes: 0 passed, 1 regressed, 5 past a threshold but it may be noise, 2 cannot be compared.

Examples:
  xprof diff before/ after/
  xprof diff logs/ --save-baseline base.json --append --label v1.2
  xprof diff base.json logs/ --fail-above 5% --format markdown --top 10
  xprof diff base.json logs/ -o change.html
  xprof diff base.json
  xprof diff old-dump/ new-dump/ --fail-work-above 1% --fail-memory-above 1%";

/// A bare number could be a fraction as well.
fn parse_percent(text: &str) -> Result<f64> {
    let number = text.trim().strip_suffix('%').or(Some(text).filter(|text| text.trim() == "0"));
    let percent =
        number.and_then(|number| number.trim().parse::<f64>().ok()).filter(|percent| (0.0..1e9).contains(percent));
    Ok(percent.context("expected a percentage with its sign, as in 5% or 0.5%")? / 100.0)
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    match (&args.save_baseline, &args.new) {
        (Some(path), _) => save(&args, path).map(|()| ExitCode::SUCCESS),
        (None, Some(new)) => gate(&args, new),
        (None, None) => show_history(&args).map(|()| ExitCode::SUCCESS),
    }
}

fn gate(args: &Args, new: &Path) -> Result<ExitCode> {
    let thresholds = Thresholds {
        time: args.fail_above,
        op: args.fail_op_above,
        memory: args.fail_memory_above,
        work: args.fail_work_above,
    };
    let diff = Diff { base: args.base.clone(), by: args.by, thresholds, is_page: is_page(args) };
    let (mut output, options) = prepare(args)?;
    let request = args.selection.request(&[new.into()], options);
    let files = [&args.base, new].map(FileId::of).into_iter().flatten().map(Origin::File);
    output.spare(&Vec::from_iter(files))?;
    let sides = request.load_both(&diff, |input, path| open_run(args, input, path, &mut output))?;
    // A reader that stops early, such as head, must not turn a regression into a pass.
    let unless_closed = |error| if is_closed_stdout(&error) { Ok(()) } else { Err(error) };
    let verdict = request.print_comparison(&diff, sides, &mut |write| output.write(write).or_else(unless_closed));
    let verdict = verdict.map_err(Error::into_cause)?;
    args.process.tell_notes(verdict.notes);
    Ok(match verdict.outcome {
        Outcome::Passed => ExitCode::SUCCESS,
        Outcome::Inconclusive => EXIT_INCONCLUSIVE.into(),
        Outcome::Regressed => EXIT_REGRESSED.into(),
    })
}

fn show_history(args: &Args) -> Result<()> {
    let (mut output, options) = prepare(args)?;
    output.spare(FileId::of(&args.base).map(Origin::File).as_slice())?;
    let request = args.selection.request(std::slice::from_ref(&args.base), options);
    args.process.tell_notes(request.print_history(is_page(args), &mut |write| output.write(write))?);
    Ok(())
}

fn is_page(args: &Args) -> bool {
    args.report.format.is_none()
        && matches!(output::format_of_name(args.report.output.path(), &[(".html", ())]), Ok(Some(())))
}

fn prepare(args: &Args) -> Result<(Output, Options)> {
    if is_page(args) { args.report.prepare_as(Some(Format::default())) } else { args.report.prepare() }
}

fn save(args: &Args, path: &Path) -> Result<()> {
    ensure!(
        Compression::of_name(path).is_none(),
        "a baseline is plain JSON, to be committed; leave the compression's ending off its name"
    );
    let mut output = Output::new(Some(path), Content::Report)?;
    ensure!(
        !args.append || output.file().is_some() || is_address(path),
        "--append needs a regular file or an object, which it reads and then replaces"
    );
    let cannot_append = || format!("cannot add to {}", path.display());
    let read = |bytes: &[u8]| (!bytes.is_empty()).then(|| Baseline::from_json(bytes)).transpose();
    let earlier = read(&output.read_existing()?);
    let earlier = if args.append { earlier.with_context(cannot_append)? } else { earlier.unwrap_or_default() };
    let earlier_runs = earlier.as_ref().map_or(0, |earlier| earlier.runs().len());
    ensure!(
        args.append || args.force || earlier_runs < 2,
        "{} holds the history of {earlier_runs} runs. Add to it with --append, or replace it with --force",
        path.display()
    );
    let main_kind = earlier.as_ref().filter(|_| args.append).and_then(|earlier| earlier.latest().main_kind());
    // Saving a baseline over itself brings it to the latest format.
    output.spare(FileId::of(&args.base).filter(|_| args.append).map(Origin::File).as_slice())?;
    let request = args.selection.request(&[], Options::default());
    let open = |input, path: &Path| open_run(args, input, path, &mut output);
    let (mut baseline, note) = request.load(&args.base, Measures { main_kind, ..Measures::ALL }, open)?;
    let mut notes = Vec::from_iter(note);
    if let Some(label) = &args.label {
        baseline.label_latest(label);
    }
    // Another process may have added a run since the file was read.
    let locked = output.file().filter(|_| args.append).map(LockedFile::open).transpose().with_context(cannot_append)?;
    let earlier = match &locked {
        Some(file) => read(&file.bytes).with_context(cannot_append)?,
        // A bucket has no locks, and refuses the write if the object has changed.
        None => earlier.filter(|_| args.append),
    };
    if let Some(mut earlier) = earlier {
        notes.extend(earlier.append(baseline).with_context(cannot_append)?.then_some(Note::OldRowsDropped));
        baseline = earlier;
    }
    output.write(|out| baseline.write_json(out))?;
    args.process.tell_notes(notes.iter().map(Note::to_string).chain(baseline.latest().notes().iter().cloned()));
    Ok(())
}

fn open_run(args: &Args, input: Input, path: &Path, output: &mut Output) -> Result<Run> {
    let open = |progress| input.into_run(path, &args.selection.to_selection(), progress);
    let (session, run) = Session::start(open, args.process, Output::standard())?;
    output.spare(run.inputs())?;
    session.tell_of_files();
    Ok(run)
}
