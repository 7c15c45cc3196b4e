//! One host of a run, open and narrowed.

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;

use super::host_file::HostFile;
use super::select::Matcher;
use super::window::{StepWindows, Window};
use crate::xplane::proto::SliceRecord;
use crate::xplane::{Plane, PlaneKind, Space};

/// One host's open profile, with its events on the run's clock.
pub struct Host<'r> {
    /// Unique within the run.
    pub name: &'r str,
    /// The profile.
    pub space: Space,
    /// Whether it stands for an HLO module's own file.
    pub is_module_file: bool,
    /// The same for hosts that were recorded together. Successive captures of one process have different ones.
    pub peer_group: usize,
    /// From the run's start to this host's.
    pub(crate) shift_ps: i64,
    /// Whether its time of capture tells it from all other captures.
    is_dated: bool,
    selection: &'r Matcher,
    step_windows: Option<&'r StepWindows>,
    stored_windows: HashMap<String, Window>,
}

impl<'r> Host<'r> {
    pub(super) fn new(
        file: &'r HostFile,
        mut space: Space,
        selection: &'r Matcher,
        step_windows: Option<&'r StepWindows>,
    ) -> Self {
        space.shift(file.shift_ps);
        let records = space.slice.iter().flat_map(|slice| &slice.windows);
        let stored_windows =
            records.map(|record| (record.plane.clone(), Window::from_record(record, file.shift_ps))).collect();
        Self {
            name: &file.name,
            space,
            is_module_file: file.input.is_module(),
            peer_group: file.peer_group,
            shift_ps: file.shift_ps,
            is_dated: file.capture.is_dated(),
            selection,
            step_windows,
            stored_windows,
        }
    }

    /// Whether the selection takes in the device or plane with this name.
    pub fn wants_device(&self, name: &str) -> bool {
        self.selection.wants_device(name)
    }

    /// Lets the selection name any of the host's planes, although the report may have nothing on it.
    pub(crate) fn allow_any_plane(&self) {
        let planes =
            self.space.planes.iter().filter(|plane| plane.kind().is_device() || plane.kind() == PlaneKind::Host);
        for plane in planes {
            self.wants_device(&plane.name);
        }
    }

    /// Whether the selection has a filter of names.
    pub fn has_filter(&self) -> bool {
        self.selection.selection.has_filter()
    }

    /// Whether the selection's filter accepts one of these names.
    pub fn wants_name<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> bool {
        self.selection.selection.wants_name(names)
    }

    /// The selected time on a plane, if it is not all of it.
    pub fn window(&self, plane: &Plane) -> Option<Window> {
        let time = self.selection.selection.window.map(|time| Window::new(vec![time]));
        let steps = self.step_windows.map(|steps| steps.by_plane.get(&plane.name).unwrap_or(&steps.rest).clone());
        let stored = self.stored_windows.get(&plane.name).cloned();
        [time, steps, stored].into_iter().flatten().reduce(|all, one| all.intersection(&one))
    }

    /// The time whose events a slice needs, to give the figures that the whole gives for the selection.
    pub(crate) fn slice_window(&self, plane: &Plane) -> Option<Window> {
        let context = self.step_windows.and_then(|steps| steps.context.get(&plane.name));
        Some(self.window(plane)?.widened(context.map_or(&[], Vec::as_slice)))
    }

    /// What a slice of the selection has to say of itself.
    pub(crate) fn slice_record(&self) -> Result<SliceRecord> {
        let planes = self.space.planes.iter().filter(|plane| plane.has_events());
        let windows = planes.filter_map(|plane| Some(self.window(plane)?.to_record(&plane.name, self.shift_ps)));
        let processes = self.step_windows.map(|steps| steps.records.clone()).unwrap_or_default();
        let whole_checksum = (!self.is_dated).then(|| self.space.recording_checksum()).transpose()?;
        Ok(SliceRecord {
            start_epoch_ns: self.space.start_epoch_ns,
            windows: windows.collect(),
            processes,
            whole_checksum,
        })
    }

    /// Runs `job` in parallel on the planes that `wanted` accepts, and returns the results in stored order.
    pub fn map_planes<'h, T: Send>(
        &'h self,
        wanted: impl Fn(&Plane) -> bool,
        job: impl Fn(&'h Plane) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let planes: Vec<&Plane> = self.space.planes.iter().filter(|plane| wanted(plane)).collect();
        // Collected first, so that the error is the first plane's and not the quickest one's.
        planes.into_par_iter().with_max_len(1).map(&job).collect::<Vec<_>>().into_iter().collect()
    }
}
