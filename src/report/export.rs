//! A run in the formats of other tools.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Printer, Subject, View};
use crate::convert::export::{self, ExportOptions, Written};
use crate::convert::overview;
use crate::render::{how_to_open, page, printable, units};

/// The formats of `export`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Export {
    /// Perfetto's protobuf.
    Perfetto,
    /// Chrome's trace JSON.
    Chrome,
    /// Time by scope, op and source line, for pprof.
    Pprof,
    /// Time by scope, op and source line as folded stacks, for flame graphs.
    Folded,
    /// One offline page.
    Html,
    /// A profile.
    Xplane,
    /// The whole profile as JSON.
    Json,
    /// Each instruction's cost, for XLA's latency-hiding scheduler.
    Pgle {
        /// Whether it is binary protobuf, and not text.
        is_binary: bool,
        /// Whether each name starts with its module's fingerprint.
        has_fingerprints: bool,
    },
    /// A row for each event, in this folder. The report lists the files.
    #[cfg(feature = "parquet")]
    Parquet(PathBuf),
    /// A run in a TensorBoard log directory. The report lists the files.
    LogDirectory {
        /// The log directory.
        path: PathBuf,
        /// The name of the run. Without one, it is the time of the capture.
        run_name: Option<String>,
    },
}

/// The flags of `export`.
#[derive(Clone, Debug)]
pub struct ExportView {
    /// What to write.
    pub format: Export,
    /// Formats that hold events leave out shorter ones.
    pub min_duration_ps: u64,
    /// Whether other data in a folder is replaced, and not refused.
    pub replaces: bool,
}

impl From<Export> for View {
    fn from(format: Export) -> Self {
        Self::Export(ExportView { format, min_duration_ps: 0, replaces: false })
    }
}

impl Export {
    pub(super) fn is_profile(&self) -> bool {
        matches!(self, Self::Xplane | Self::LogDirectory { .. })
    }
}

impl ExportView {
    pub(super) fn print(&self, subject: &Subject, printer: Printer) -> Result<()> {
        let run = &subject.run;
        let options = &ExportOptions {
            min_duration_ps: self.min_duration_ps,
            steps: subject.steps.clone(),
            replaces: self.replaces,
        };
        match &self.format {
            Export::Perfetto => printer.write(subject, |out| Ok(export::write_perfetto(run, options, out)?.notes)),
            Export::Chrome => printer.write(subject, |out| Ok(export::write_chrome(run, options, out)?.notes)),
            Export::Json => printer.write(subject, |out| Ok(export::write_json(run, options, out)?.notes)),
            Export::Xplane => printer.write(subject, |out| Ok(export::write_xplane(run, options, out)?.notes)),
            Export::Pprof | Export::Folded => {
                let all = export::flame_stacks(run, &subject.steps)?;
                let write = if self.format == Export::Pprof { export::write_pprof } else { export::write_folded };
                printer.write(subject, |out| write(&all, out).map(|()| all.ops.notes.clone()))
            }
            Export::Html => {
                let all = overview(run, &subject.steps)?;
                let notes = all.diagnosis.inventory.notes.clone();
                printer.write(subject, |out| page::write(&all, &subject.name, &subject.profile, out).map(|()| notes))
            }
            &Export::Pgle { is_binary, has_fingerprints } => {
                let costs = export::instruction_costs(run, options, has_fingerprints)?;
                let notes = pgle_note(&costs).into_iter().chain(subject.worded(&costs.notes)).collect();
                (printer.emit)(Box::new(|out| {
                    if is_binary { costs.write_binary(out) } else { costs.write_text(out) }?;
                    Ok(notes)
                }))
            }
            #[cfg(feature = "parquet")]
            Export::Parquet(folder) => list_files(subject, printer, export::write_parquet(run, options, folder)?, None),
            Export::LogDirectory { path, run_name } => {
                list_files(subject, printer, export::to_logdir(run, path, run_name.as_deref(), options)?, Some(path))
            }
        }
    }
}

fn pgle_note(costs: &export::InstructionCosts) -> Option<String> {
    let lack =
        "there are no costs: no selected event of a device names its HLO instruction, as XLA's kernels on a GPU do";
    let shared = units::some_of(&costs.shared_names).map(|names| {
        format!("several modules have instructions named {names}, and share one mean; --fingerprints keeps them apart")
    });
    costs.costs_us.is_empty().then(|| lack.into()).or(shared)
}

fn list_files(subject: &Subject, printer: Printer, written: Written, logdir: Option<&Path>) -> Result<()> {
    printer.write(subject, |out| {
        let paths = written.paths.iter().map(|path| printable(&path.to_string_lossy()).into_owned());
        for line in paths.chain(logdir.map(how_to_open)) {
            writeln!(out, "{line}")?;
        }
        Ok(written.notes)
    })
}
