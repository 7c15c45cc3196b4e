//! The second pass: streaming a process's events against its schedule. It keeps a few bytes for each step.

use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;

use super::breakdown::{Class, Mean};
use super::found::host_classes;
use super::lanes::Lane;
use super::packed::{Means, Sample, Samples};
use super::schedule::Schedule;
use super::slab::{Categories, PartTimes, SlabReader};
use super::stretches::StretchWriter;
use super::work::{Work, WorkCounter, mean_peak};
use super::{DeviceStep, StepDetail, Stretches};
use crate::convert::ops::PlaneOps;
use crate::hlo::Collective;
use crate::timeline::{Activity, DeviceKind, Process, SceneFold, Setting, Slab, Survey, Wants};
use crate::xplane::Timespan;

#[derive(Default)]
pub(super) struct Measured {
    pub means: Means,
    pub samples: Samples,
    /// By step, as far as any cost is known.
    pub work: Vec<Work>,
    /// The mean peak of its devices.
    pub peak_flops_per_s: Option<f64>,
    /// Whether its devices communicate only by sends and receives, as the stages of a pipeline do.
    pub is_pipeline: bool,
    /// The names behind the numbers of HLO categories.
    pub categories: Vec<Arc<str>>,
    /// With enough detail, the devices of each step in the order of the process.
    pub devices: Vec<Vec<DeviceStep>>,
    /// With enough detail, the stretches of each step.
    pub stretches: Vec<Stretches>,
}

struct Collector<'c> {
    process: &'c Process,
    schedule: &'c Schedule,
    lanes: &'c [Lane<'c>],
    categories: &'c Categories,
    /// The parts that reach into a later slab, by lane and place.
    open_parts: HashMap<(usize, usize), PartTimes>,
    /// The finished parts of steps that have more to come.
    open_steps: HashMap<u32, Vec<PartTimes>>,
    part_counts: Vec<u32>,
    stretches: Option<StretchWriter>,
    measured: Measured,
}

fn is_pipeline(survey: &Survey, process: &Process) -> bool {
    let mut kinds = Vec::new();
    for device in process.devices.iter().filter(|device| device.id.kind != DeviceKind::Cpu) {
        survey.timeline.planes[device.plane].with_sites(|sites| {
            kinds.extend(
                sites.iter().filter(|site| site.activity() == Activity::Collectives).map(|site| site.collective),
            );
        });
    }
    !kinds.is_empty() && kinds.iter().all(|kind| *kind == Some(Collective::SendOrReceive))
}

/// `ops` are those of each plane. Only a GPU's are needed. `rider` shares the sweep.
pub(super) fn measure<F: SceneFold>(
    survey: &Survey,
    process: &Process,
    schedule: &Schedule,
    ops: &[PlaneOps],
    detail: StepDetail,
    rider: F,
) -> Result<(Measured, F::Outcome)> {
    let selected = survey.selected_devices(process);
    let lanes = Lane::all(schedule, &selected);
    let categories = Categories::new(survey, process);
    let wants = rider.wants().and(Wants { classes: true, ..Wants::default() });
    let setting = Setting::new(survey, process, host_classes(survey, process, Some(schedule)), wants);
    let reader = SlabReader {
        setting: &setting,
        schedule,
        lanes: &lanes,
        categories: &categories,
        counter: WorkCounter::new(survey, schedule, &setting.map, ops, &selected),
        keeps_stretches: detail == StepDetail::Spans,
    };
    let mut part_counts = vec![0; schedule.steps.len()];
    for part in lanes.iter().flat_map(|lane| lane.parts.iter()) {
        part_counts[part.step as usize] += 1;
    }
    let measured = Measured {
        categories: categories.names.clone(),
        peak_flops_per_s: mean_peak(survey, process, &selected)?,
        is_pipeline: is_pipeline(survey, process),
        devices: vec![Vec::new(); if detail >= StepDetail::Devices { schedule.steps.len() } else { 0 }],
        ..Measured::default()
    };
    let mut collector = Collector {
        process,
        schedule,
        lanes: &lanes,
        categories: &categories,
        open_parts: HashMap::default(),
        open_steps: HashMap::default(),
        part_counts,
        stretches: reader.keeps_stretches.then(|| StretchWriter::new(schedule.steps.len())),
        measured,
    };
    let mut rider_sums = rider.start(&setting);
    let read = |slab: &Slab| {
        let (parts, work, scene) = reader.read(slab)?;
        Ok((parts, work, rider.read(&scene)))
    };
    let merge = |(parts, work, rider_part)| {
        collector.add_slab(parts, work);
        rider.merge(&mut rider_sums, rider_part);
    };
    survey.sweep(&setting.map.with_threads(process), |_, _| true, read, merge)?;
    let devices = || process.devices.iter().map(|device| device.id.clone()).collect();
    let stretches = collector.stretches.map(|writer| writer.finish(devices())).transpose()?;
    let measured = Measured { stretches: stretches.unwrap_or_default(), ..collector.measured };
    Ok((measured, rider.finish(rider_sums, &setting)))
}

impl Collector<'_> {
    fn add_slab(&mut self, parts: Vec<PartTimes>, work: Vec<(u32, Work)>) {
        for part in parts {
            self.add(part);
        }
        for (step, work) in work {
            self.measured.work.resize(self.schedule.steps.len(), Work::default());
            self.measured.work[step as usize].add(&work);
        }
    }

    fn add(&mut self, mut part: PartTimes) {
        let key = (part.lane, part.place);
        if !part.is_first
            && let Some(mut earlier) = self.open_parts.remove(&key)
        {
            earlier.extend(part);
            part = earlier;
        }
        if !part.is_last {
            self.open_parts.insert(key, part);
            return;
        }
        let step = self.lanes[part.lane].parts[part.place].step;
        let count = self.part_counts[step as usize] as usize;
        let parts = self.open_steps.entry(step).or_insert_with(|| Vec::with_capacity(count));
        parts.push(part);
        if parts.len() == count
            && let Some(parts) = self.open_steps.remove(&step)
        {
            self.finish_step(step as usize, parts);
        }
    }

    fn finish_step(&mut self, step: usize, mut parts: Vec<PartTimes>) {
        parts.sort_unstable_by_key(|part| part.lane);
        let mut mean = Mean::default();
        let mut samples = Vec::with_capacity(parts.len());
        for mut own in parts {
            let lane = &self.lanes[own.lane];
            let part = &lane.parts[own.place];
            let breakdown = &mut own.times.breakdown;
            breakdown.add(
                Class::PEER_WAIT,
                self.schedule.steps[step].span.duration_ps().saturating_sub(breakdown.total_ps()),
            );
            if self.measured.is_pipeline {
                // A stage that has passed its work on waits for the later ones, which can be on other hosts.
                let rest = Timespan::between(part.work.end_ps(), self.schedule.steps[step].span.end_ps());
                breakdown.make_peer_wait(rest.duration_ps());
            }
            mean.add(&own.times, own.categories_ps.iter().copied(), 1);
            let id = lane.device.map(|device| &self.process.devices[device].id);
            if let Some(writer) = &mut self.stretches {
                // A cut between slabs does not end a stretch, and neither does one between the parts of a class.
                for same in own.stretches.chunk_by(|a, b| (a.1, a.2) == (b.1, b.2) && a.0.end_ps() == b.0.begin_ps()) {
                    let (first, activity, is_in_gap) = same[0];
                    writer.push(lane.device, first.hull(same[same.len() - 1].0), activity, is_in_gap);
                }
            }
            let Some((device, id)) = lane.device.zip(id) else { continue };
            let exposed_ps = own.times.breakdown.of(Activity::Collectives);
            // The TPU core that comes last to a barrier records no wait at all.
            let communicates =
                exposed_ps > 0 || own.times.breakdown.overlapped_communication_ps() > 0 || id.kind == DeviceKind::Tpu;
            // XLA:CPU's devices share the host's cores, so one that has not had its turn yet is not late.
            let wait_ps = exposed_ps.saturating_add(if id.kind == DeviceKind::Cpu {
                own.times.breakdown.peer_wait_ps()
            } else {
                0
            });
            samples.push(Sample {
                device: device as u32,
                work_ps: part.work.duration_ps(),
                wait_ps: communicates.then_some(wait_ps),
            });
            if let Some(devices) = self.measured.devices.get_mut(step) {
                own.join_categories();
                let named = own
                    .categories_ps
                    .iter()
                    .map(|&(category, time_ps)| (self.categories.names[category as usize].clone(), time_ps));
                devices.push(DeviceStep {
                    device: id.clone(),
                    start_ps: part.start_ps,
                    work: part.work,
                    times: own.times,
                    categories_ps: named.collect(),
                });
            }
        }
        if let Some(writer) = &mut self.stretches {
            writer.end_step(step);
        }
        let (times, categories) = mean.finish();
        self.measured.means.set(step, samples.len() as u64, &times, &categories);
        self.measured.samples.set(step, &samples);
    }
}

impl PartTimes {
    fn extend(&mut self, later: Self) {
        self.is_last = later.is_last;
        self.times = self.times.plus(&later.times);
        self.stretches.extend(later.stretches);
        if !later.categories_ps.is_empty() {
            self.categories_ps.extend(later.categories_ps);
            self.join_categories();
        }
    }

    /// Leaves one entry for each category, in the order of their numbers.
    fn join_categories(&mut self) {
        self.categories_ps.sort();
        self.categories_ps.dedup_by(|(category, time_ps), (first, sum_ps)| {
            *sum_ps += if category == first { *time_ps } else { 0 };
            category == first
        });
    }
}
