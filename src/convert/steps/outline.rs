//! When each step was, without saying where its time went.

use anyhow::Result;
use foldhash::HashMap;

use super::combine::Combiner;
use super::find::{Found, find_steps};
use super::markers::threads_of;
use super::module_runs::module_runs;
use super::{Step, StepOptions};
use crate::convert::ops::is_cpu_device;
use crate::run::{Host, HostWindows, Run};
use crate::xplane::{Plane, PlaneKind, Timespan};

/// A device's name, a module, and the runs of that module there.
pub(in crate::convert) type ModuleRuns = (String, String, Vec<Timespan>);

/// Where the steps of a run are on each host and device.
pub(in crate::convert) struct Outline {
    pub(super) hosts: HashMap<String, HostOutline>,
    /// For each host that takes part, the index of each of its steps.
    pub(super) indices: HashMap<String, Vec<u32>>,
}

/// Each list has an entry for each of the host's steps.
pub(super) struct HostOutline {
    whole: Vec<Timespan>,
    /// A step's marker, unless XLA:CPU does its work on the threads.
    on_threads: Vec<Timespan>,
    /// In the times that the events are recorded with, which a TPU's own clock can correct.
    on_devices: Vec<(String, Vec<Option<Timespan>>)>,
    /// Of the devices that do not record them.
    module_runs: Vec<ModuleRuns>,
}

impl HostOutline {
    pub fn of(found: &Found) -> Self {
        let is_on_cpu = |shares: &[Option<Timespan>]| {
            found.devices.iter().zip(shares).any(|(device, share)| share.is_some() && is_cpu_device(&device.name))
        };
        let steps = || found.steps.iter();
        let on_devices = found.devices.iter().enumerate().map(|(index, device)| {
            (device.name.clone(), steps().map(|step| Some(device.recorded_span(step.shares[index]?))).collect())
        });
        Self {
            whole: steps().map(|step| step.span).collect(),
            on_threads: steps()
                .map(|step| step.marker.filter(|_| !is_on_cpu(&step.shares)).unwrap_or(step.span))
                .collect(),
            on_devices: on_devices.collect(),
            module_runs: Vec::new(),
        }
    }
}

/// The steps have no breakdowns.
pub(in crate::convert) fn outline(
    run: &Run,
    options: &StepOptions,
    with_module_runs: bool,
) -> Result<(Vec<Step>, Outline)> {
    let read_host = |host: &Host| {
        let found = find_steps(host, &threads_of(host)?, options.marker.as_ref())?;
        let unrecorded = found.devices.iter().filter(|device| with_module_runs && device.modules.is_empty());
        let runs = unrecorded.flat_map(|device| {
            module_runs(device).into_iter().map(|(module, runs)| (device.name.clone(), module, runs))
        });
        let outline = HostOutline { module_runs: runs.collect(), ..HostOutline::of(&found) };
        let steps: Vec<_> = found.steps.iter().map(|step| step.on_host(host.name)).collect();
        Ok((host.name.to_owned(), outline, steps, found.has_device_work()))
    };
    let (mut hosts, mut combiner) = (HashMap::default(), Combiner::new(false));
    run.survey_hosts(read_host, |(host, outline, steps, has_devices)| {
        hosts.insert(host, outline);
        combiner.add(steps, std::iter::repeat_with(Default::default), has_devices);
    })?;
    let combined = combiner.finish();
    Ok((combined.steps, Outline { hosts, indices: combined.indices }))
}

impl Outline {
    pub fn module_runs(&self, host: &str) -> &[ModuleRuns] {
        self.hosts.get(host).map_or(&[], |host| &host.module_runs)
    }

    /// The steps on one plane in timeline order, each with its index.
    pub fn on_plane(&self, host: &str, plane: &Plane) -> Vec<(Timespan, usize)> {
        let Some((own, indices)) = self.hosts.get(host).zip(self.indices.get(host)) else { return Vec::new() };
        let on_device = own.on_devices.iter().find(|(name, _)| *name == plane.name);
        let span = |nth: usize| match plane.kind() {
            PlaneKind::Host => Some(own.on_threads[nth]),
            _ => on_device?.1[nth],
        };
        let steps = indices.iter().enumerate().filter_map(|(nth, &index)| Some((span(nth)?, index as usize)));
        let mut steps: Vec<_> = steps.collect();
        steps.sort();
        steps
    }

    /// Narrows every report of a run to the time of some steps.
    pub fn narrow(&self, run: Run, steps: &[&Step], note: Option<String>) -> Run {
        // Consecutive steps make one window, so that what happens between them counts too.
        let (mut stretch_of, mut extents) = (HashMap::default(), Vec::new());
        for stretch in steps.chunk_by(|step, next| step.index + 1 == next.index) {
            stretch_of.extend(stretch.iter().map(|step| (step.index as u32, extents.len())));
            extents.push(stretch.iter().map(|step| step.extent).reduce(Timespan::hull));
        }
        let windows_of = |host: &str| {
            let indices = self.indices.get(host).map_or(&[][..], Vec::as_slice);
            let hulls = |span_of: &dyn Fn(usize) -> Option<Timespan>| {
                let mut hulls = vec![None; extents.len()];
                let chosen = indices.iter().enumerate().filter_map(|(nth, index)| Some((nth, stretch_of.get(index)?)));
                for (nth, &stretch) in chosen {
                    span_of(nth).into_iter().for_each(|span| span.extend(&mut hulls[stretch]));
                }
                hulls
            };
            // A host without these steps, such as a coordinator, counts for the time that they took on the others.
            let or_others = |spans: &[Timespan]| {
                let own = hulls(&|nth| Some(spans[nth]));
                own.into_iter().zip(&extents).filter_map(|(own, others)| own.or(*others)).collect()
            };
            let own = self.hosts.get(host)?;
            let on_device = |(name, spans): &(String, Vec<Option<Timespan>>)| {
                let hulls: Vec<Timespan> = hulls(&|nth| spans[nth]).into_iter().flatten().collect();
                (!hulls.is_empty()).then(|| (name.clone(), hulls))
            };
            let devices = own.on_devices.iter().filter_map(on_device).collect();
            Some(HostWindows { threads: or_others(&own.on_threads), devices, rest: or_others(&own.whole) })
        };
        let windows = run.host_names().filter_map(|host| Some((host.to_owned(), windows_of(host)?))).collect();
        run.within(windows, note)
    }
}
