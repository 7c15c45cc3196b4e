//! How often each module ran, how long a run took, and on what arguments.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashMap;

use super::steps::{FoundSteps, percentile};
use crate::timeline::{DeviceKind, ModuleId, ModuleRun};
use crate::xplane::Timespan;

/// The runs of one module.
#[derive(Clone, Debug, Default)]
pub struct Runs {
    /// One run counts once for all the devices that share it.
    pub count: u64,
    /// The shapes of its arguments, if the profile has its HLO.
    pub arguments: Option<Vec<String>>,
    /// The time of each run on its slowest device. It is sorted in the end.
    durations_ps: Vec<u64>,
    /// Whether a run can reach over several hosts.
    spans_hosts: bool,
}

impl Runs {
    /// The nearest-rank percentile of the time of a run.
    pub fn percentile_ps(&self, percent: usize) -> Option<u64> {
        percentile(&self.durations_ps, percent)
    }
}

/// The runs of each module.
#[derive(Clone, Debug, Default)]
pub struct ModuleRunTimes(BTreeMap<ModuleId, Runs>);

impl ModuleRunTimes {
    /// Those of one module.
    pub fn of(&self, name: &str, program_id: Option<u64>) -> Option<&Runs> {
        self.0.get(&ModuleId { name: name.into(), program_id })
    }

    pub(super) fn of_process(found: &FoundSteps) -> Result<Self> {
        let FoundSteps { survey, process, .. } = *found;
        let programs = &survey.timeline.programs;
        let mut by_module = HashMap::<u32, Vec<(&ModuleRun, usize)>>::default();
        for (place, (device, runs)) in process.devices.iter().zip(found.runs).enumerate() {
            let time = survey.selected_time(process, Some(place));
            // A run can start a little before its first op, so its middle says whether it is in the selected time.
            let selected =
                runs.iter().filter(|run| time.has(Timespan::new(run.span.begin_ps().midpoint(run.span.end_ps()), 1)));
            for run in selected.filter(|_| survey.timeline.host.wants_device(device.id.name())) {
                by_module.entry(run.module).or_default().push((run, place));
            }
        }
        let has_run_ids = process.devices.iter().all(|device| device.id.kind == DeviceKind::Cpu);
        let mut all = Self::default();
        for (number, id) in (0..).zip(programs.numbered()) {
            let head = programs.head_of(&id)?;
            let devices = head.and_then(|head| head.devices);
            let runs = by_module.remove(&number).unwrap_or_default();
            let durations_ps = if has_run_ids { by_run_id(runs) } else { by_overlap(runs, devices) };
            let runs = Runs {
                // A GPU's kernels are cut into runs only if something in them repeats.
                count: durations_ps.len().max(1) as u64,
                arguments: head.map(|head| head.arguments.clone()),
                durations_ps,
                spans_hosts: devices.is_none_or(|devices| devices > process.devices.len()),
            };
            all.0.insert(id, runs);
        }
        Ok(all)
    }

    pub(super) fn merge(&mut self, other: Self) {
        for (id, theirs) in other.0 {
            let ours = self.0.entry(id).or_default();
            ours.count = if theirs.spans_hosts { ours.count.max(theirs.count) } else { ours.count + theirs.count };
            ours.arguments = ours.arguments.take().or(theirs.arguments);
            ours.spans_hosts |= theirs.spans_hosts;
            ours.durations_ps.extend(theirs.durations_ps);
        }
    }

    pub(super) fn finish(mut self) -> Self {
        for runs in self.0.values_mut() {
            runs.durations_ps.sort_unstable();
        }
        self
    }
}

fn by_run_id(mut runs: Vec<(&ModuleRun, usize)>) -> Vec<u64> {
    runs.sort_unstable_by_key(|(run, _)| run.link);
    let shared = runs.chunk_by(|a, b| a.0.link == b.0.link);
    shared.filter_map(|same| same.iter().map(|(run, _)| run.span.duration_ps()).max()).collect()
}

/// Runs on different devices are one if they overlap, up to the number of devices that the module is compiled for.
fn by_overlap(mut runs: Vec<(&ModuleRun, usize)>, devices_in_run: Option<usize>) -> Vec<u64> {
    runs.sort_unstable_by_key(|(run, device)| (run.span, *device));
    let mut durations_ps = Vec::<u64>::new();
    let mut devices = foldhash::HashSet::default();
    let mut end_ps = i64::MIN;
    for (run, device) in runs {
        // With a known number of devices, it makes no difference if some start only after others have ended.
        let has_room = devices_in_run.map_or(run.span.begin_ps() < end_ps, |all| devices.len() < all);
        match durations_ps.last_mut().filter(|_| has_room && !devices.contains(&device)) {
            Some(duration_ps) => *duration_ps = run.span.duration_ps().max(*duration_ps),
            None => {
                devices.clear();
                durations_ps.push(run.span.duration_ps());
            }
        }
        devices.insert(device);
        end_ps = end_ps.max(run.span.end_ps());
    }
    durations_ps
}
