//! The operations of each step, and what part of the devices' peak they are.

use anyhow::Result;

use super::Step;
use super::combine::Rows;
use super::host_steps::HostSteps;
use super::schedule::Schedule;
use crate::convert::devcaps::{Device, has_capabilities};
use crate::convert::notes::Note;
use crate::convert::ops::{PlaneOps, Weight, site_weights};
use crate::timeline::spans::partition_near;
use crate::timeline::{Activity, DeviceMap, Excerpt, NamedPlane, Process, Slab, Survey};

/// What the user states of a job.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stated {
    /// The peak of each device, in place of its dense 16-bit one.
    pub peak_flops_per_s: Option<f64>,
    /// The operations that the model needs in a step of the main kind on all recorded devices, in place of those counted.
    pub model_flops: Option<f64>,
    /// The tokens or samples in such a step.
    pub tokens: Option<f64>,
}

/// What all devices did in one step, or in several.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Work {
    flops: f64,
    recomputed_flops: f64,
    /// Those of the work between the step and the next, which no step owns.
    later_flops: f64,
    /// The time of the ops that compute, and the part of it whose operations are known.
    compute_ps: f64,
    known_ps: f64,
}

/// A step's place, and some of its work.
pub(super) type StepWork = (u32, Work);

impl Work {
    pub fn add(&mut self, other: &Self) {
        self.flops += other.flops;
        self.recomputed_flops += other.recomputed_flops;
        self.later_flops += other.later_flops;
        self.compute_ps += other.compute_ps;
        self.known_ps += other.known_ps;
    }

    pub fn flops(&self) -> Option<u128> {
        (self.known_ps > 0.0).then_some(self.flops.round() as u128)
    }
}

impl<'w> std::iter::Sum<&'w Self> for Work {
    fn sum<I: Iterator<Item = &'w Self>>(all: I) -> Self {
        let mut sum = Self::default();
        for work in all {
            sum.add(work);
        }
        sum
    }
}

/// How much of the devices' peak the steps of one kind use, over the time from one start to the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Utilization {
    /// The mean operations of a step, on all devices.
    pub flops: Option<u128>,
    /// The part of the devices' compute time whose operations are known, and so are in those.
    pub cost_coverage: Option<f64>,
    /// The peak of all devices that take part.
    pub peak_flops_per_s: Option<f64>,
    /// The part of that which the operations are, with those between the steps.
    pub hardware: Option<f64>,
    /// The same for only the steps' own without recomputation, or for the stated operations.
    pub model: Option<f64>,
    /// The stated tokens, per second.
    pub tokens_per_s: Option<f64>,
}

impl Utilization {
    /// Why it has no figure for the model, or an impossible one.
    pub(super) fn doubt(self) -> Option<Note> {
        match self.model {
            None if self.peak_flops_per_s.is_none() => Some(Note::NoPeakForSteps),
            None => Some(Note::NoFlopsInSteps),
            Some(share) => (share > 1.0).then_some(Note::OverThePeak),
        }
    }

    /// Of some steps, each of which takes `period_ps`.
    pub(super) fn of(
        by_row: &[Work],
        steps: &[&Step],
        period_ps: f64,
        peak_flops_per_s: Option<f64>,
        stated: Stated,
    ) -> Self {
        let work_of = |step: &&Step| by_row.get(step.row as usize);
        let work: Work = steps.iter().filter_map(work_of).sum();
        let in_loop = steps.iter().filter(|step| step.loop_period_ps().is_some());
        let later_flops = in_loop.clone().filter_map(work_of).sum::<Work>().later_flops / in_loop.count().max(1) as f64;
        let per_step = |flops: f64| work.flops().map(|_| flops / steps.len() as f64);
        let per_s = |amount: Option<f64>| amount.filter(|_| period_ps > 0.0).map(|amount| amount * 1e12 / period_ps);
        let of_peak = |flops: Option<f64>| Some(per_s(flops)? / peak_flops_per_s?);
        Self {
            flops: per_step(work.flops).map(|flops| flops.round() as u128),
            cost_coverage: work.flops().map(|_| (work.known_ps / work.compute_ps).min(1.0)),
            peak_flops_per_s,
            hardware: of_peak(per_step(work.flops).map(|flops| (flops + later_flops).round())),
            model: of_peak(stated.model_flops.or(per_step(work.flops - work.recomputed_flops).map(f64::round))),
            tokens_per_s: per_s(stated.tokens),
        }
    }
}

/// The mean dense 16-bit peak of some of a process's devices, if each has one.
pub(super) fn mean_peak(survey: &Survey, process: &Process, devices: &[usize]) -> Result<Option<f64>> {
    let mut sum = 0.0;
    for &device in devices {
        let plane = survey.timeline.planes[process.devices[device].plane].plane;
        let device = has_capabilities(plane).then(|| Device::read(survey.timeline.host.name, plane)).transpose()?;
        let Some(peak) = device.and_then(|device| device.peak_for(None)) else { return Ok(None) };
        sum += peak;
    }
    Ok((!devices.is_empty()).then(|| sum / devices.len() as f64))
}

/// Adds up the operations of the selected devices.
pub(super) struct WorkCounter<'c> {
    survey: &'c Survey<'c>,
    schedule: &'c Schedule,
    map: &'c DeviceMap,
    /// By plane and site.
    weights: Vec<Vec<Weight>>,
    are_selected: Vec<bool>,
}

impl<'c> WorkCounter<'c> {
    /// `ops` are those of each plane, and `selected` the places of devices in the process.
    pub fn new(
        survey: &'c Survey<'c>,
        schedule: &'c Schedule,
        map: &'c DeviceMap,
        ops: &[PlaneOps],
        selected: &[usize],
    ) -> Self {
        let weights = |(plane, ops)| if map.has(plane) { site_weights(plane, ops) } else { Vec::new() };
        let are_selected = (0..schedule.parts.len()).map(|device| selected.binary_search(&device).is_ok()).collect();
        Self {
            survey,
            schedule,
            map,
            weights: survey.timeline.planes.iter().zip(ops).map(weights).collect(),
            are_selected,
        }
    }

    /// Appends the work of the ops that start in a slab.
    pub fn add(&self, slab: &Slab, plane: &NamedPlane, excerpt: &Excerpt, sums: &mut Vec<StepWork>) {
        let weights = &self.weights[plane.index];
        if weights.is_empty() || !plane.holds_ops(&plane.plane.lines[excerpt.ops.line]) {
            return;
        }
        let clock = self.survey.planes[plane.index].clock;
        for same in excerpt.ops.ops.chunk_by(|a, b| a.facts.ordinal == b.facts.ordinal) {
            let device = self.map.device_of(plane.index, &same[0]).filter(|&device| self.are_selected[device]);
            let parts = device.map_or(&[][..], |device| &self.schedule.parts[device]);
            let mut begun = parts.partition_point(|part| part.start_ps <= clock.place(&same[0]).begin_ps());
            for op in same.iter().filter(|op| op.facts.activity == Activity::DeviceCompute && !op.facts.is_container) {
                let span = clock.place(op);
                begun = partition_near(parts, begun, |part| part.start_ps <= span.begin_ps());
                let Some(part) = parts[..begun].last().filter(|_| slab.has(span.begin_ps())) else { continue };
                let Weight { flops, recomputed_flops, known_share } =
                    weights.get(op.site as usize).copied().unwrap_or_default();
                let compute_ps = span.duration_ps() as f64;
                let work = if span.begin_ps() <= part.work.end_ps() {
                    Work { flops, recomputed_flops, later_flops: 0.0, compute_ps, known_ps: known_share * compute_ps }
                } else {
                    Work { later_flops: flops, ..Work::default() }
                };
                match sums.last_mut().filter(|(step, _)| *step == part.step) {
                    Some((_, sum)) => sum.add(&work),
                    None => sums.push((part.step, work)),
                }
            }
        }
    }
}

/// The work of each row on all hosts, if any cost is known.
pub(super) fn combine_work(hosts: &mut [HostSteps], rows: &Rows) -> Vec<Work> {
    if let [only] = hosts {
        return std::mem::take(&mut only.measured.work);
    }
    let has_work = hosts.iter().any(|host| !host.measured.work.is_empty());
    let of_row = |row: usize| {
        let entries = rows.entries(row).iter();
        entries.filter_map(|entry| hosts[entry.host as usize].measured.work.get(entry.step as usize)).sum()
    };
    (0..rows.count()).take_while(|_| has_work).map(of_row).collect()
}

/// The mean peak of a device, if that of each host's devices is known.
pub(super) fn common_peak(hosts: &[HostSteps]) -> Option<f64> {
    let working = hosts.iter().filter(|host| host.has_device_work);
    let sum: f64 = working.clone().map(|host| host.measured.peak_flops_per_s).sum::<Option<f64>>()?;
    (sum > 0.0).then(|| sum / working.count() as f64)
}
