//! The file of each host, and what it is called and when it started within its run.

use anyhow::{Result, ensure};
use foldhash::HashMap;

use super::input::Input;
use super::{diagnose, find};
use crate::xplane::{Progress, Source, Space};

/// Hosts that started further apart than this (a day) are not one capture, and keep their own clocks.
const MAX_START_SPREAD_NS: u64 = 86_400_000_000_000;

pub(super) struct HostFile {
    pub name: String,
    recorded_name: Option<String>,
    pub start_epoch_ns: Option<i64>,
    /// From the run's start to this host's.
    pub shift_ps: i64,
    pub size_bytes: u64,
    pub input: Input,
}

impl HostFile {
    pub fn new(input: Input) -> Result<Self> {
        let (recorded_name, start_epoch_ns, size_bytes) = input.read(&Progress::default(), |source| {
            Space::read(source, |space| {
                diagnose::check_is_profile(&space)?;
                let name = space.hostnames.into_iter().find(|name| !name.is_empty());
                Ok((name, space.start_epoch_ns, source.size_bytes()))
            })
        })?;
        Ok(Self { name: String::new(), recorded_name, start_epoch_ns, shift_ps: 0, size_bytes, input })
    }

    fn file_stem(&self) -> Option<String> {
        self.input.path().and_then(find::host_of_file)
    }

    /// A file that ends after a whole plane reads well, even if more is to come.
    pub fn check_unchanged(&self, source: &Source) -> Result<()> {
        let is_same = source.current_size_bytes()? == self.size_bytes;
        ensure!(is_same, "the file changed its size while it was being read; try again when it is complete");
        Ok(())
    }

    pub fn aliases(&self) -> Vec<String> {
        [Some(self.name.clone()), self.recorded_name.clone(), self.file_stem()].into_iter().flatten().collect()
    }
}

/// A host goes by its recorded name, else by its file's. Hosts that would share a name take their files' names if those
/// differ, and then a number.
pub(super) fn name_hosts(files: &mut [HostFile]) {
    for file in files.iter_mut() {
        file.name = file.recorded_name.clone().or_else(|| file.file_stem()).unwrap_or_else(|| "host".into());
    }
    let mut stems = HashMap::<String, foldhash::HashSet<_>>::default();
    files.iter().for_each(|file| _ = stems.entry(file.name.clone()).or_default().insert(file.file_stem()));
    let mut taken = foldhash::HashSet::default();
    for file in files {
        let stem = file.file_stem().filter(|_| stems[&file.name].len() > 1).unwrap_or_else(|| file.name.clone());
        let mut candidates = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}#{number}")));
        file.name = candidates.find(|name| taken.insert(name.clone())).unwrap_or(stem);
    }
}

/// Counts every host's times from the earliest start, or returns a note on why not.
pub(super) fn align_clocks(files: &mut [HostFile]) -> Option<String> {
    let starts = || files.iter().filter_map(|file| file.start_epoch_ns);
    let (first_ns, last_ns) = (starts().min()?, starts().max()?);
    if last_ns.abs_diff(first_ns) > MAX_START_SPREAD_NS {
        return Some(
            "the hosts were captured more than a day apart, so each one's times count from its own start".into(),
        );
    }
    for file in files {
        file.shift_ps = file.start_epoch_ns.map_or(0, |start_ns| (start_ns - first_ns) * 1000);
    }
    None
}
