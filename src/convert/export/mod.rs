//! A run in the formats of other tools. Events are streamed, and none is left out unless it is asked for.
//!
//! ```
//! use xprof::convert::export::{ExportOptions, to_logdir};
//! use xprof::run::Run;
//!
//! let logdir = tempfile::tempdir()?;
//! let run = Run::open(&["tests/fixtures/built-gpu.xplane.pb"])?;
//! let written = to_logdir(&run, logdir.path(), Some("baseline"), &ExportOptions::default())?;
//! assert_eq!(written.paths, [logdir.path().join("plugins/profile/baseline/gpu-host.xplane.pb")]);
//! # anyhow::Ok(())
//! ```

mod chrome;
mod derived;
mod flame;
mod json;
mod lanes;
#[cfg(feature = "parquet")]
mod parquet;
mod perfetto;
mod pgle;
mod planes;
mod stats_json;
mod timeline;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::notes::{Note, Notes};
use super::steps::StepOptions;
use crate::run::{Host, Run, RunDirectory, file_stems};
use crate::store::{FileId, Writer};
use crate::xplane::{Event, write_slice, write_slice_record};
pub use flame::{flame_stacks, write_folded, write_pprof};
pub use json::write_json;
#[cfg(feature = "parquet")]
pub use parquet::write_parquet;
pub use pgle::{InstructionCosts, instruction_costs};
use planes::{EventFilter, is_wanted};

/// What an export needs besides the run's own selection.
#[derive(Clone, Debug, Default)]
pub struct ExportOptions {
    /// Shorter events are left out.
    pub min_duration_ps: u64,
    /// How to find the steps that tracks and rows name.
    pub steps: StepOptions,
    /// Whether other data under a name in the directory is replaced, and not refused.
    pub replaces: bool,
}

/// What an export did.
#[derive(Clone, Debug, Default)]
pub struct Written {
    /// The files, if it wrote a directory.
    pub paths: Vec<PathBuf>,
    /// What the user should know.
    pub notes: Vec<Note>,
}

impl Written {
    /// `events` is their number, if they were counted.
    fn new(run: &Run, paths: Vec<PathBuf>, events: Option<u64>, mut notes: Notes) -> Self {
        notes.extend((events == Some(0)).then_some(Note::NoEventSelected));
        Self { paths, notes: notes.finish(run) }
    }
}

/// Writes `LOGDIR/plugins/profile/NAME/HOST.xplane.pb` for each host, as in [`write_xplane`], for TensorBoard or XProf.
/// The name defaults to the time at which the capture began.
pub fn to_logdir(run: &Run, logdir: &Path, name: Option<&str>, options: &ExportOptions) -> Result<Written> {
    let name = name.map_or_else(|| RunDirectory::name_for(run.start_epoch_ns()), Into::into);
    let directory = RunDirectory::new(logdir, &name, options.replaces)?.sparing(run.inputs());
    let holds_source = run.paths().filter_map(Path::parent).any(|folder| is_same_folder(folder, &directory.path()));
    ensure!(
        !(holds_source && is_slice(run, options)),
        "{} holds the source of this slice, which the slice would replace or hide; choose another name for the run",
        directory.path().display()
    );
    let stems = file_stems(run.host_names());
    let mut paths = Vec::new();
    let mut events = Some(0);
    run.check_devices()?;
    run.for_each_host(|host| {
        let write = |out: &mut Writer| {
            events = write_host(run, host, options, out)?.zip(events).map(|(more, sum)| sum + more);
            Ok(())
        };
        paths.push(directory.add(&stems[paths.len()], write)?);
        Ok(())
    })?;
    Ok(Written::new(run, paths, events, Notes::default()))
}

/// Writes the one host of a run as a profile. Without a selection these are the input's bytes, uncompressed. With one,
/// they are the events that touch it, whole, and only the names and modules that those use.
pub fn write_xplane(run: &Run, options: &ExportOptions, out: &mut (dyn Write + Send)) -> Result<Written> {
    with_only_host(run, |host| write_host(run, host, options, out))
}

/// Writes Chrome's trace JSON.
pub fn write_chrome(run: &Run, options: &ExportOptions, out: &mut (dyn Write + Send)) -> Result<Written> {
    timeline::write::<chrome::Chrome>(run, options, out)
}

/// Writes Perfetto's own protobuf.
pub fn write_perfetto(run: &Run, options: &ExportOptions, out: &mut (dyn Write + Send)) -> Result<Written> {
    timeline::write::<perfetto::Perfetto>(run, options, out)
}

/// `write` returns the number of events, if it counts them.
fn with_only_host(run: &Run, mut write: impl FnMut(&Host) -> Result<Option<u64>>) -> Result<Written> {
    let hosts: Vec<&str> = run.host_names().collect();
    ensure!(hosts.len() == 1, "this format holds one host; choose one with --host: {}", hosts.join(", "));
    run.check_devices()?;
    let mut events = None;
    run.for_each_host(|host| write(host).map(|count| events = count))?;
    Ok(Written::new(run, Vec::new(), events, Notes::default()))
}

fn is_same_folder(first: &Path, second: &Path) -> bool {
    // The parent of a bare file name is empty.
    FileId::of(&first.join(".")).is_some_and(|first| FileId::of(second) == Some(first))
}

fn is_slice(run: &Run, options: &ExportOptions) -> bool {
    let selection = run.selection();
    run.has_window() || !selection.devices.is_empty() || selection.has_filter() || options.min_duration_ps > 0
}

fn write_host(run: &Run, host: &Host, options: &ExportOptions, out: &mut (dyn Write + Send)) -> Result<Option<u64>> {
    let source = host.space.source();
    if !is_slice(run, options) {
        return source.copy(0..source.size_bytes(), out).map(|()| None);
    }
    let choose = |plane| {
        let filter = is_wanted(host, plane)
            .then(|| EventFilter::new(host, plane, host.slice_window(plane), options))
            .transpose()?;
        Ok(filter.map(|filter| move |event: &Event| filter.keeps(event)))
    };
    let events = write_slice(&host.space, choose, out)?;
    write_slice_record(&host.slice_record()?, out)?;
    Ok(Some(events))
}
