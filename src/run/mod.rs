//! A run: the profiles of one or more hosts, found, opened and narrowed.
//!
//! ```
//! use xprof::convert::op_stats;
//! use xprof::run::Run;
//!
//! let run = Run::open(&["tests/fixtures/jax-cpu.xplane.pb"])?;
//! let slowest = &op_stats(&run)?.ops[0];
//! println!("{} took {} ps", slowest.op.name, slowest.time.self_ps);
//! # anyhow::Ok(())
//! ```

mod diagnose;
mod dumps;
mod find;
mod folders;
mod forms;
mod host;
mod host_file;
mod input;
mod latest;
mod logdir;
mod note;
mod output;
mod peers;
mod select;
mod stream;
mod trace_copies;
mod window;

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use foldhash::HashMap;
use rayon::prelude::*;

use crate::store::FileId;
pub(crate) use crate::store::{is_text, without_bom};
use crate::xplane::{Progress, Source, Space};
pub(crate) use diagnose::Unusable;
pub use host::Host;
use host_file::{HostFile, Opener, name_hosts};
use input::Input;
pub use logdir::RunDirectory;
pub(crate) use logdir::file_stems;
pub use note::MissingSteps;
pub(crate) use note::Note;
pub(crate) use output::{Content, Origin, Output, Protected};
pub(crate) use select::NoMatch;
pub use select::{NamePattern, Selection, parse_duration_ps, parse_time_window};
pub(crate) use window::StepWindows;
pub use window::Window;

/// Decompressed hosts stay in memory up to this total. The others move to temporary files.
const KEPT_BYTES: u64 = 256 << 20;

/// How to open a run.
#[derive(Clone, Debug, Default)]
pub struct OpenOptions {
    /// Counts the bytes that are read, now and by later analyses.
    pub progress: Progress,
    /// Takes an HLO module's own file as a host that holds just that module.
    pub accepts_modules: bool,
    /// What the run is narrowed to. A file that cannot be read is no error if its host is left out.
    pub selection: Selection,
}

/// Marks the error of one host's file, in a run whose other hosts could be read without it.
#[derive(Debug)]
pub(crate) struct OneHostFailed {
    /// Another host of the run.
    pub other_host: String,
}

impl fmt::Display for OneHostFailed {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("one host of the run cannot be read")
    }
}

/// The hosts of one capture.
pub struct Run {
    files: Vec<HostFile>,
    selection: select::Matcher,
    /// The time of the selected steps, by host.
    step_windows: Option<HashMap<String, StepWindows>>,
    progress: Progress,
    /// Whether the hosts started close enough together to count their times from the earliest.
    shares_one_clock: bool,
    /// Why no step is selected, if the run was narrowed to steps and has none.
    missing_steps: Option<MissingSteps>,
    /// Every file that was given or found, whether its host is selected or not.
    inputs: Vec<Origin>,
    /// The run directories that were picked out of log directories.
    pub(crate) picked: Vec<PathBuf>,
    /// What was left out when the files were found.
    pub(crate) file_notes: Vec<Note>,
}

impl Run {
    /// Opens files, run directories and log directories. A file is an XSpace or another [`Form`](crate::xplane::Form),
    /// plain, gzip or zstd, and `-` is standard input. Each can be at a `gs://`, `s3://` or `az://` address, and a
    /// file at an `https://` one too.
    pub fn open(paths: &[impl AsRef<Path>]) -> Result<Self> {
        Self::open_with(paths, &OpenOptions::default())
    }

    /// As [`open`](Self::open), with options.
    pub fn open_with(paths: &[impl AsRef<Path>], options: &OpenOptions) -> Result<Self> {
        let mut opener = Opener::new(options);
        let mut found = find::find_profiles(paths, options.accepts_modules, &mut opener)?;
        let mut files = Vec::new();
        let mut spare_bytes = KEPT_BYTES;
        for paths in found.files.chunks(rayon::current_num_threads()) {
            for mut file in opener.open(paths) {
                if found.files.len() > 1 {
                    file.input.set_aside(&mut spare_bytes).with_context(|| file.input.to_string())?;
                }
                files.push(file);
            }
        }
        let inputs = found.files.iter().zip(&files).flat_map(|(path, file)| origins(path, file)).collect();
        let files = peers::drop_copies(files, &mut found.notes)?;
        let run = Self::new(files, options.progress.clone());
        Self { inputs, picked: found.picked, file_notes: found.notes, ..run }.select(options.selection.clone())
    }

    /// The run in a pipe, of which `head` has been read.
    pub(crate) fn from_pipe(path: &Path, head: Vec<u8>, rest: File, options: &OpenOptions) -> Result<Self> {
        let file = HostFile::new(Input::of_pipe(path, head, rest, &options.progress)?)?;
        let inputs = origins(path, &file).collect();
        Self { inputs, ..Self::new(vec![file], options.progress.clone()) }.select(options.selection.clone())
    }

    /// A run of profiles that are already open, such as the bytes of a [`SpaceBuilder`](crate::xplane::SpaceBuilder).
    pub fn from_sources(sources: impl IntoIterator<Item = Source>) -> Result<Self> {
        let files = sources.into_iter().map(|source| HostFile::new(Input::from(source)));
        Ok(Self::new(files.collect::<Result<_>>()?, Progress::default()))
    }

    fn new(mut files: Vec<HostFile>, progress: Progress) -> Self {
        name_hosts(&mut files);
        peers::group_peers(&mut files);
        let shares_one_clock = peers::align_clocks(&mut files);
        progress.expect(files.iter().map(|file| file.size_bytes).sum());
        Self {
            files,
            selection: Selection::default().into(),
            step_windows: None,
            progress,
            shares_one_clock,
            missing_steps: None,
            inputs: Vec::new(),
            picked: Vec::new(),
            file_notes: Vec::new(),
        }
    }

    /// Narrows every report of this run. It fails if a host pattern matches no host.
    pub fn select(mut self, selection: Selection) -> Result<Self> {
        let mut wanted = vec![selection.hosts.is_empty(); self.files.len()];
        for pattern in &selection.hosts {
            let aliases: Vec<_> = self.files.iter().map(HostFile::aliases).collect();
            let matching = pattern.pick(&aliases);
            // A file that cannot be read may be that of the missing host.
            if matching.is_empty() {
                self.check_readable()?;
                let names = self.host_names().collect::<Vec<_>>().join(", ");
                bail!(NoMatch(format!("no host matches '{pattern}'; the hosts are: {names}")));
            }
            for index in matching {
                wanted[index] = true;
            }
        }
        self.files = self.files.into_iter().zip(wanted).filter_map(|(file, wanted)| wanted.then_some(file)).collect();
        self.check_readable()?;
        self.selection = selection.into();
        Ok(self)
    }

    fn check_readable(&mut self) -> Result<()> {
        let failure = self.files.iter_mut().find_map(|file| Some((file.failure.take()?, file.name.clone())));
        failure.map_or(Ok(()), |(failure, name)| Err(self.offer_other_hosts(failure, &name)))
    }

    fn offer_other_hosts(&self, failure: anyhow::Error, failed_host: &str) -> anyhow::Error {
        match self.files.iter().find(|other| other.name != failed_host && other.failure.is_none()) {
            Some(other) => failure.context(OneHostFailed { other_host: other.name.clone() }),
            None => failure,
        }
    }

    /// Narrows every report to the time of some steps.
    pub(crate) fn within(
        self,
        mut step_windows: HashMap<String, StepWindows>,
        missing_steps: Option<MissingSteps>,
    ) -> Self {
        for name in self.host_names() {
            step_windows.entry(name.into()).or_default();
        }
        Self { step_windows: Some(step_windows), missing_steps, ..self }
    }

    /// Whether it was opened from the files of HLO modules, and from no profile.
    pub(crate) fn holds_only_modules(&self) -> bool {
        self.files.iter().all(|file| file.input.is_module())
    }

    pub(crate) fn shares_one_clock(&self) -> bool {
        self.shares_one_clock
    }

    pub(crate) fn missing_steps(&self) -> Option<&MissingSteps> {
        self.missing_steps.as_ref()
    }

    /// Whether reports cover only a part of the time.
    pub fn has_window(&self) -> bool {
        self.step_windows.is_some() || self.selection().window.is_some()
    }

    /// What the run is narrowed to.
    pub fn selection(&self) -> &Selection {
        &self.selection.selection
    }

    /// The names of the selected hosts, in the order in which they are read.
    pub fn host_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.files.iter().map(|file| file.name.as_str())
    }

    /// When the first selected host began to record, in nanoseconds since the epoch.
    pub fn start_epoch_ns(&self) -> Option<i64> {
        self.files.iter().filter_map(|file| Some(file.capture.period?.start_epoch_ns)).min()
    }

    /// Every file that was given or found, which no output may replace.
    pub(crate) fn inputs(&self) -> &[Origin] {
        &self.inputs
    }

    /// The files of the selected hosts.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().filter_map(|file| file.input.path())
    }

    /// Runs `job` on each host in parallel, and hands the results to `merge` in a fixed order. Only a few hosts are
    /// open at a time. `job` may run twice on a host, as in [`Space::read`].
    pub fn map_hosts<T: Send>(&self, job: impl Fn(&Host) -> Result<T> + Sync, merge: impl FnMut(T)) -> Result<()> {
        self.survey_hosts(job, merge)?;
        self.selection.check_devices()
    }

    /// As [`map_hosts`](Self::map_hosts), for a job that does not look at the selected devices.
    pub(crate) fn survey_hosts<T: Send>(
        &self,
        job: impl Fn(&Host) -> Result<T> + Sync,
        mut merge: impl FnMut(T),
    ) -> Result<()> {
        for files in self.files.chunks(rayon::current_num_threads()) {
            for outcome in files.par_iter().map(|file| self.read(file, &job)).collect::<Vec<_>>() {
                merge(outcome?);
            }
        }
        Ok(())
    }

    /// Fails if a device pattern matches no plane, for work that must know before it writes.
    pub(crate) fn check_devices(&self) -> Result<()> {
        let see_planes =
            |host: &Host| Ok(host.space.planes.iter().filter(|plane| host.wants_device(&plane.name)).count());
        if self.selection().devices.is_empty() { Ok(()) } else { self.map_hosts(see_planes, drop) }
    }

    /// Runs `job` exactly once on each host in turn, for work that writes as it goes.
    pub fn for_each_host(&self, mut job: impl FnMut(&Host) -> Result<()>) -> Result<()> {
        for file in &self.files {
            let space = file.input.read(&self.progress, |source| Space::open(source.clone()));
            let space = space.map_err(|failure| self.offer_other_hosts(failure, &file.name))?;
            let host = self.host(file, space);
            let check = || file.check_unchanged(host.space.source());
            check().and_then(|()| job(&host)).and_then(|()| check()).with_context(|| file.input.to_string())?;
        }
        self.selection.check_devices()
    }

    /// Runs `job` on the host with this name, perhaps twice, as in [`Space::read`].
    pub fn read_host<T>(&self, name: &str, job: impl Fn(&Host) -> Result<T>) -> Result<T> {
        self.read(
            self.files.iter().find(|file| file.name == name).with_context(|| format!("there is no host {name}"))?,
            job,
        )
    }

    fn read<T>(&self, file: &HostFile, job: impl Fn(&Host) -> Result<T>) -> Result<T> {
        let outcome = file.input.read(&self.progress, |source| {
            let result = Space::read(source, |space| job(&self.host(file, space)))?;
            file.check_unchanged(source).map(|()| result)
        });
        outcome.map_err(|failure| self.offer_other_hosts(failure, &file.name))
    }

    fn host<'r>(&'r self, file: &'r HostFile, space: Space) -> Host<'r> {
        Host::new(file, space, &self.selection, self.step_windows.as_ref().and_then(|hosts| hosts.get(&file.name)))
    }
}

fn origins(path: &Path, file: &HostFile) -> impl Iterator<Item = Origin> + use<> {
    let pipe = file.input.is_pipe().then_some(Origin::Pipe { size_bytes: file.size_bytes });
    FileId::of(path).map(Origin::File).into_iter().chain(pipe)
}
