//! Any report of the command line, in any of its formats.
//!
//! A [`Request`] says what to read and how to write, and a [`View`] says which report.
//!
//! ```
//! use xprof::report::{Format, Grouping, Request, View};
//!
//! let mut request = Request::new(["tests/fixtures/built-gpu.xplane.pb"]);
//! request.options.format = Format::Json;
//! let report: serde_json::Value = serde_json::from_str(&request.text(&View::ops_by(Grouping::Gap))?)?;
//! assert_eq!(report["rows"][0]["class"], "input");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub(crate) mod diff;
mod error;
mod export;
mod graph;
mod ops;
mod subject;
mod view;

use std::io::Write;
use std::path::PathBuf;

pub use crate::convert::diff::{Grouping, Outcome, Thresholds};
pub use crate::convert::steps::{Stated, StepOptions, StepRange};
pub use crate::convert::{Activity, ClassRule, Peaks};
use crate::render::Profile;
pub use crate::render::{Format, Options, Sort};
pub use crate::run::{NamePattern, Selection};
use crate::run::{OpenOptions, Run};
use crate::xplane::Source;
pub use diff::{Diff, Verdict};
pub use error::{Error, ErrorKind};
pub use export::{Export, ExportView};
pub use graph::{GraphFormat, GraphView};
pub use ops::OpView;
pub(crate) use subject::{Printer, Subject, Writing, file_notes};
pub use view::{MemoryRows, StepRows, View};

/// What to read, and how to write a report on it. Its fields stand for the flags that all commands share.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Request {
    /// Files, run directories or log directories, in any form that the command line takes.
    pub profiles: Vec<PathBuf>,
    /// The hosts, devices, names and time to report on.
    pub selection: Selection,
    /// How to find steps, and which of them to report on.
    pub steps: StepOptions,
    /// The format, and the rows to write.
    pub options: Options,
    sources: Vec<Source>,
}

impl Request {
    /// For all of some profiles, as text.
    pub fn new(profiles: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { profiles: profiles.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// For plain profiles that have no path, one for each host, such as the bytes of a
    /// [`SpaceBuilder`](crate::xplane::SpaceBuilder).
    pub fn of_sources(hosts: impl IntoIterator<Item = impl Into<Source>>) -> Self {
        Self { sources: hosts.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Writes a report, and returns the notes that the command line shows on standard error.
    pub fn write(&self, view: &View, out: &mut (dyn Write + Send)) -> Result<Vec<String>, Error> {
        let run = self.open(view.accepts_modules())?;
        let mut notes = file_notes(&run);
        let subject = Subject::new(run, view, self.steps.clone(), &self.profiles, self.profile())?;
        let mut emit = |writing: Writing| writing(out).map(|own| notes.extend(own));
        view.print(subject, Printer { options: &self.options, emit: &mut emit })?;
        Ok(notes)
    }

    /// A report as a string, without its notes. JSON has those in a field. A binary format is an error.
    pub fn text(&self, view: &View) -> Result<String, Error> {
        let mut bytes = Vec::new();
        self.write(view, &mut bytes)?;
        String::from_utf8(bytes).map_err(|_| anyhow::anyhow!("this format is binary; use Request::write").into())
    }

    fn open(&self, accepts_modules: bool) -> anyhow::Result<Run> {
        let selection = self.selection.clone();
        if self.sources.is_empty() {
            anyhow::ensure!(!self.profiles.is_empty(), "no profile is given");
            return Run::open_with(&self.profiles, &OpenOptions { accepts_modules, selection, ..Default::default() });
        }
        Run::from_sources(self.sources.iter().cloned())?.select(selection)
    }

    /// What a suggested command needs to read the same hosts and find the same steps.
    pub(crate) fn profile(&self) -> Profile {
        // A signed address is a secret, so it gets a placeholder, as a pipe does.
        if self.profiles.is_empty() || self.profiles.iter().any(|path| crate::store::has_secrets(path)) {
            return Profile::new(&["-"]);
        }
        let hosts = self.selection.hosts.iter().map(|host| ("--host", host.to_string()));
        let marker = self.steps.marker.iter().map(|marker| ("--step-marker", marker.to_string()));
        let classes =
            self.steps.classes.iter().map(|rule| ("--class", format!("{}={}", rule.class.name(), rule.names)));
        let flags = hosts.chain(marker).chain(classes);
        flags.fold(Profile::new(&self.profiles), |profile, (flag, value)| profile.with_flag(flag, &value))
    }
}
