//! Comparing two runs, and the history of a baseline.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{Error, Grouping, Outcome, Request, Thresholds};
use crate::convert::Note;
use crate::convert::diff::{Baseline, Measures, Snapshot, compare, history};
use crate::render::{Format, Options, Report, page, views};
use crate::run::{OpenOptions, Run, Selection};
use crate::store::{Progress, Writer, is_folder, open_file, open_remote, read_head};

/// The flags of `diff`.
#[derive(Clone, Debug, Default)]
pub struct Diff {
    /// A profile, a run or log directory, a saved baseline, or XLA's dump of HLO modules.
    pub base: PathBuf,
    /// What a row is.
    pub by: Grouping,
    /// The gates.
    pub thresholds: Thresholds,
    /// Whether it is written as an HTML page, and not in the request's format.
    pub is_page: bool,
}

/// What a comparison came to.
#[derive(Clone, Debug)]
pub struct Verdict {
    /// What the gates say.
    pub outcome: Outcome,
    /// What the command line shows on standard error.
    pub notes: Vec<String>,
}

/// Runs the writing of a table or a page on an output.
pub(crate) type Emit<'e> = &'e mut dyn FnMut(Box<dyn FnOnce(&mut Writer) -> Result<()> + '_>) -> Result<()>;

impl Request {
    /// `diff BASE PROFILE`: writes what changed from a base to this request's one profile.
    pub fn compare(&self, diff: &Diff, out: &mut (dyn Write + Send)) -> Result<Verdict, Error> {
        let read_run = |input: Input, path: &Path| input.into_run(path, &self.selection, Progress::default());
        let sides = self.load_both(diff, read_run)?;
        self.print_comparison(diff, sides, &mut |write| write(out))
    }

    /// `diff BASELINE`: writes the history of the runs in this request's one file, and returns its notes.
    pub fn write_history(&self, is_page: bool, out: &mut (dyn Write + Send)) -> Result<Vec<String>, Error> {
        Ok(self.print_history(is_page, &mut |write| write(out))?)
    }

    /// The base and the new run, and the notes on reading them. `open_run` opens what is no baseline.
    pub(crate) fn load_both(
        &self,
        diff: &Diff,
        mut open_run: impl FnMut(Input, &Path) -> Result<Run>,
    ) -> Result<([Baseline; 2], Vec<Note>)> {
        let new = self.only_path()?;
        anyhow::ensure!(diff.base != Path::new("-") || new != "-", "only one of the two can be standard input");
        let measures = Measures {
            groupings: &[diff.by],
            has_memory: diff.thresholds.memory.is_some(),
            has_work: diff.thresholds.work.is_some(),
            main_kind: None,
        };
        let (base, base_note) = self.load(&diff.base, measures, &mut open_run)?;
        let has_work = measures.has_work || base.latest().is_dump();
        let measures = Measures { main_kind: base.latest().main_kind(), has_work, ..measures };
        let (new, new_note) = self.load(new, measures, open_run)?;
        Ok(([base, new], Vec::from_iter(base_note.or(new_note))))
    }

    /// A saved baseline, or the measures of a run. There is a note if the selection could not be applied.
    pub(crate) fn load(
        &self,
        path: &Path,
        measures: Measures,
        open_run: impl FnOnce(Input, &Path) -> Result<Run>,
    ) -> Result<(Baseline, Option<Note>)> {
        let load = || match Input::open(path)? {
            Input::Baseline(baseline) => Ok((baseline, self.narrows_run().then_some(Note::SelectionNotForBaseline))),
            input => anyhow::Ok((Snapshot::of(open_run(input, path)?, &self.steps, measures)?.into(), None)),
        };
        load().with_context(|| format!("cannot compare {}", path.display()))
    }

    /// Whether anything but the filter is selected.
    fn narrows_run(&self) -> bool {
        let Selection { hosts, devices, window, .. } = &self.selection;
        let has_steps = self.steps.range.is_some() || self.steps.marker.is_some();
        !hosts.is_empty() || !devices.is_empty() || window.is_some() || has_steps
    }

    pub(crate) fn print_comparison(
        &self,
        diff: &Diff,
        ([base, new], mut notes): ([Baseline; 2], Vec<Note>),
        emit: Emit,
    ) -> Result<Verdict, Error> {
        let mut comparison = compare(&base, &new, diff.by, diff.thresholds).map_err(Error::incomparable)?;
        comparison.notes.append(&mut notes);
        comparison.filter_rows(&self.selection);
        let title = format!("{} against {}", last_name(self.only_path()?), last_name(&diff.base));
        let thresholds = [diff.thresholds.time, diff.thresholds.op];
        let as_page = |report: Report, out: &mut Writer| {
            page::diff::write_comparison(&comparison, thresholds, &title, report, out)
        };
        let options = self.options_for(diff.is_page);
        let notes = print(views::diff::report(&comparison, &options), diff.is_page.then_some(as_page), &options, emit)?;
        Ok(Verdict { outcome: comparison.outcome(), notes })
    }

    pub(crate) fn print_history(&self, is_page: bool, emit: Emit) -> Result<Vec<String>> {
        let path = self.only_path()?;
        let Input::Baseline(baseline) = Input::open(path).with_context(|| path.display().to_string())? else {
            bail!(
                "{} is no baseline, so it has no history. Give a second run to compare it with, or save it with --save-baseline",
                path.display()
            );
        };
        let history = history(&baseline);
        let title = format!("The history of {}", last_name(path));
        let as_page = |report: Report, out: &mut Writer| page::diff::write_history(&history, &title, report, out);
        let options = self.options_for(is_page);
        print(views::history::report(&history, &options), is_page.then_some(as_page), &options, emit)
    }

    /// A page has the tables of Markdown.
    fn options_for(&self, is_page: bool) -> Options {
        let options = self.options.clone();
        let top = options.top.or(Some(page::diff::DEFAULT_ROWS));
        if is_page { Options { format: Format::Markdown, top, ..options } } else { options }
    }

    fn only_path(&self) -> Result<&Path> {
        let [only] = &self.profiles[..] else { bail!("each side of a comparison is one path") };
        Ok(only)
    }
}

fn last_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into()
}

/// Returns the report's notes.
fn print(
    report: Report,
    as_page: Option<impl FnOnce(Report, &mut Writer) -> Result<()>>,
    options: &Options,
    emit: Emit,
) -> Result<Vec<String>> {
    let report = report.arrange(options)?;
    let notes = report.notes.iter().map(Note::to_string).collect();
    emit(Box::new(|out| match as_page {
        Some(as_page) => as_page(report, out),
        None => report.write(options, out),
    }))?;
    Ok(notes)
}

/// What a path turns out to be.
pub(crate) enum Input {
    Baseline(Baseline),
    /// A profile in a pipe, with the bytes that have been taken from it.
    Pipe(Vec<u8>, std::fs::File),
    Run,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        if is_folder(path)? {
            return Ok(Self::Run);
        }
        if let Some(object) = open_remote(path, &Progress::default())? {
            if !Baseline::starts_like_one(&read_head(&mut object.reader(0..object.size_bytes()))?) {
                return Ok(Self::Run);
            }
            return Baseline::from_json(&object.load(0..object.size_bytes())?).map(Self::Baseline);
        }
        let mut file = open_file(path)?;
        let mut head = read_head(&mut file)?;
        if Baseline::starts_like_one(&head) {
            file.read_to_end(&mut head)?;
            return Baseline::from_json(&head).map(Self::Baseline);
        }
        Ok(if path != "-" && path.is_file() { Self::Run } else { Self::Pipe(head, file) })
    }

    /// The run that it is, whole: a filter narrows the rows of a comparison, and not its gate.
    pub fn into_run(self, path: &Path, selection: &Selection, progress: Progress) -> Result<Run> {
        let selection = Selection { filter: None, exclude: None, ..selection.clone() };
        let options = OpenOptions { progress, selection, accepts_modules: true };
        match self {
            Self::Pipe(head, rest) => Run::from_pipe(path, head, rest, &options),
            _ => Run::open_with(&[path], &options),
        }
    }
}
