//! Comparing two runs, and the history of a baseline.

use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::{Error, Grouping, Outcome, Request, Thresholds};
use crate::convert::diff::{Baseline, Measures, Snapshot, compare, history};
use crate::render::{Report, views};
use crate::run::{OpenOptions, Run, Selection};
use crate::store::{Progress, is_folder, open_file, open_remote, read_head};

impl Request {
    /// `diff BASE PROFILE`: writes what changed from a run or a saved baseline to this request's one profile, and
    /// returns what the gates say.
    pub fn compare_with(
        &self,
        base: impl AsRef<Path>,
        by: Grouping,
        thresholds: Thresholds,
        out: &mut (dyn Write + Send),
    ) -> Result<Outcome, Error> {
        let load = |path: &Path, measures: Measures| match Input::open(path)? {
            Input::Baseline(baseline) => Ok(baseline),
            input => {
                let run = input.into_run(path, &self.selection, Progress::default())?;
                Snapshot::of(run, &self.steps, measures).map(Baseline::from)
            }
        };
        let [base, new] = load_both([base.as_ref(), self.only_path()?], by, thresholds, load)?;
        let mut comparison = compare(&base, &new, by, thresholds).map_err(Error::incomparable)?;
        comparison.filter_rows(&self.selection);
        self.write_table(views::diff::report(&comparison, &self.options), out)?;
        Ok(comparison.outcome())
    }

    /// `diff BASELINE`: writes the history of the runs in this request's one file.
    pub fn write_history(&self, out: &mut (dyn Write + Send)) -> Result<(), Error> {
        let history = history(&open_baseline(self.only_path()?)?);
        Ok(self.write_table(views::history::report(&history, &self.options), out)?)
    }

    fn only_path(&self) -> Result<&Path> {
        let [only] = &self.profiles[..] else { bail!("each side of a comparison is one path") };
        Ok(only)
    }

    fn write_table(&self, report: Report, out: &mut (dyn Write + Send)) -> Result<()> {
        report.arrange(&self.options)?.write(&self.options, out)
    }
}

/// Has `load` measure what a comparison needs of the base and of the new run.
pub(crate) fn load_both(
    [base, new]: [&Path; 2],
    by: Grouping,
    thresholds: Thresholds,
    mut load: impl FnMut(&Path, Measures) -> Result<Baseline>,
) -> Result<[Baseline; 2]> {
    anyhow::ensure!(base != "-" || new != "-", "only one of the two can be standard input");
    let mut load = |path: &Path, measures: Measures| {
        load(path, measures).with_context(|| format!("cannot compare {}", path.display()))
    };
    let measures = Measures {
        groupings: &[by],
        has_memory: thresholds.memory.is_some(),
        has_work: thresholds.work.is_some(),
        main_kind: None,
    };
    let base = load(base, measures)?;
    let has_work = measures.has_work || base.latest().is_dump();
    let new = load(new, Measures { main_kind: base.latest().main_kind(), has_work, ..measures })?;
    Ok([base, new])
}

pub(crate) fn open_baseline(path: &Path) -> Result<Baseline> {
    match Input::open(path).with_context(|| path.display().to_string())? {
        Input::Baseline(baseline) => Ok(baseline),
        _ => bail!(
            "{} is no baseline, so it has no history. Give a second run to compare it with, or save it with --save-baseline",
            path.display()
        ),
    }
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
