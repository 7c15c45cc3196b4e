//! What a view works on, and where its report goes.

use std::path::PathBuf;

use anyhow::Result;

use super::View;
use crate::convert::Note;
use crate::convert::steps::{Narrowing, StepOptions, narrow_to_steps};
use crate::render::{Options, Per, Profile, Report, worded};
use crate::run::{Note as FileNote, Run};
use crate::store::Writer;

/// An open run, narrowed to the steps that a view is about.
pub(crate) struct Subject {
    pub run: Run,
    pub steps: StepOptions,
    /// The number of steps that sums are divided by.
    pub per: Per,
    /// What a page calls the run.
    pub name: String,
    /// What names the input in suggested commands.
    pub profile: Profile,
}

impl Subject {
    pub fn new(run: Run, view: &View, steps: StepOptions, inputs: &[PathBuf], profile: Profile) -> Result<Self> {
        let name = run_name(inputs, &run);
        let is_per_step = |narrowing| matches!(narrowing, Narrowing::Complete | Narrowing::WholePeriods);
        let Some(narrowing) = view.narrowing().filter(|&narrowing| is_per_step(narrowing) || steps.range.is_some())
        else {
            return Ok(Self { run, steps, per: Per(None), name, profile });
        };
        let (run, count) = narrow_to_steps(run, &steps, narrowing)?;
        Ok(Self { run, steps, per: Per((is_per_step(narrowing) && count > 0).then_some(count)), name, profile })
    }

    pub fn worded(&self, notes: &[Note]) -> Vec<String> {
        notes.iter().map(|note| worded(note, &self.profile)).collect()
    }
}

/// The name of the run's folder or of its only file, or else of its first host.
fn run_name(inputs: &[PathBuf], run: &Run) -> String {
    let only_input = if let [only] = inputs { Some(only) } else { None };
    let path = run.picked.first().or(only_input).filter(|path| path.is_dir() || path.is_file());
    let name = path.and_then(|path| path.file_name()).map(|name| name.to_string_lossy().into_owned());
    name.or(run.host_names().next().map(Into::into)).unwrap_or_default()
}

/// Writes a report, and returns its notes.
pub(crate) type Writing<'w> = Box<dyn FnOnce(&mut Writer) -> Result<Vec<String>> + 'w>;

/// Takes a report once it is worked out, so that a failure before then leaves no output.
pub(crate) struct Printer<'p> {
    pub options: &'p Options,
    pub emit: &'p mut dyn FnMut(Writing) -> Result<()>,
}

impl Printer<'_> {
    pub(super) fn table(self, subject: &Subject, report: Report) -> Result<()> {
        let options = self.options;
        let report = report.arrange(options)?;
        let notes = report.notes.clone();
        self.write(subject, |out| report.write(options, out).map(|()| notes))
    }

    pub(super) fn write(self, subject: &Subject, write: impl FnOnce(&mut Writer) -> Result<Vec<Note>>) -> Result<()> {
        (self.emit)(Box::new(|out| write(out).map(|notes| subject.worded(&notes))))
    }
}

/// Says which run was read, and which files were left out.
pub(crate) fn file_notes(run: &Run) -> Vec<String> {
    let folders: Vec<String> = run.picked.iter().map(|run| run.display().to_string()).collect();
    let picked = (!folders.is_empty()).then(|| format!("read the latest run, {}", folders.join(" and ")));
    picked.into_iter().chain(run.file_notes.iter().map(file_note)).collect()
}

fn file_note(note: &FileNote) -> String {
    match note {
        FileNote::StrayProfile(path) => format!("{} is in no run, and is left out; name it to read it", path.display()),
        FileNote::UnreadableFolder(path) => {
            format!("{} cannot be read, so any runs in it are left out", path.display())
        }
        FileNote::SameCapture { left_out, kept } => {
            format!("{} is from the same capture as {}, and is left out", left_out.display(), kept.display())
        }
        FileNote::EmptyProfile { empty, read } => {
            format!(
                "{} is empty, as after a capture of more than 2 GiB, so {} is read",
                empty.display(),
                read.display()
            )
        }
        FileNote::PossibleRank(folder) => format!(
            "{} is from about the same time, and is left out, because a trace.json does not say when it was \
             recorded; if it is another rank of this run, name both folders",
            folder.display()
        ),
    }
}
