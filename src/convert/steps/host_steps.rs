//! Reading the steps of one host's file.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;

use super::detect::find_steps;
use super::measure::{Measured, measure};
use super::schedule::Schedule;
use super::signals::Signals;
use super::{Basis, FoundSteps, StepDetail};
use crate::convert::notes::{Note, Notes};
use crate::convert::ops::PlaneOps;
use crate::convert::scopes::Phase;
use crate::timeline::{Clock, DeviceId, ModuleId, Process, SceneFold, Site, Survey};
use crate::xplane::Timespan;

/// With less than this part of the devices' time outside all steps, the steps still tell how the job runs.
const NOTABLE_UNOWNED_SHARE: f64 = 0.25;
/// A clock that leads by less than this (1 µs) changes no figure that is printed.
const NOTABLE_SHIFT_PS: i64 = 1_000_000;

/// What to work out and keep of a host's steps.
#[derive(Clone, Copy, Default)]
pub(in crate::convert) struct Wanted {
    /// Without any, the second pass is skipped.
    pub detail: Option<StepDetail>,
    /// Where each device worked on each step.
    pub outline: bool,
    /// Each run of a module on the devices that do not record them.
    pub module_runs: bool,
}

type StepVisitor<'v> = &'v mut dyn FnMut(&FoundSteps, &mut StepSweep) -> Result<()>;

/// The sweep that is to measure a process's steps.
pub(in crate::convert) struct StepSweep<'s> {
    ops: &'s [PlaneOps],
    /// Until the steps have been measured, the detail that is wanted.
    detail: Option<StepDetail>,
    measured: Measured,
}

impl StepSweep<'_> {
    /// Runs it now, with another analysis in it.
    pub fn share<F: SceneFold>(&mut self, found: &FoundSteps, rider: F) -> Result<F::Outcome> {
        let Some((schedule, detail)) = found.schedule.zip(self.detail.take()) else { return found.sweep(rider) };
        let (measured, outcome) = measure(found.survey, found.process, schedule, self.ops, detail, rider)?;
        self.measured = measured;
        Ok(outcome)
    }
}

/// The steps of one process.
pub(super) struct HostSteps {
    /// The name of its file's host.
    pub host: String,
    pub rank: String,
    /// As reports call it.
    pub label: Arc<str>,
    pub peer_group: usize,
    /// From the run's start to its host's.
    pub shift_ps: i64,
    pub schedule: Schedule,
    pub has_device_work: bool,
    pub thread_planes: Vec<String>,
    pub devices: Vec<DeviceLayout>,
    pub measured: Measured,
}

/// Where a device's events are.
pub(super) struct DeviceLayout {
    pub id: DeviceId,
    pub ordinal: u32,
    /// Its own plane and then those of its helpers, each with its clock.
    pub planes: Vec<(String, Clock)>,
    /// The ids of a GPU's lines.
    pub line_ids: Vec<i64>,
}

/// The runs of modules on a device that does not record them.
pub(in crate::convert) struct ModuleRuns {
    pub host: String,
    pub plane: String,
    pub device: DeviceId,
    /// In the times that the events are recorded with.
    pub runs: Vec<(Timespan, Arc<ModuleId>)>,
}

/// What the hosts that have been read so far come to.
#[derive(Default)]
pub(in crate::convert) struct Readings {
    pub(super) hosts: Vec<HostSteps>,
    pub(super) module_runs: Vec<ModuleRuns>,
    /// For each process that has one, the module with the most time between the steps.
    pub(super) unowned_modules: Vec<(String, u128)>,
    /// The modules that take gradients, if there are several kinds of step to choose from.
    pub(super) training_modules: BTreeSet<String>,
    pub(super) earliest_ps: Option<i64>,
    /// These two are looked for only for an outline.
    pub(super) has_compilation: bool,
    pub(super) has_python_frames: bool,
    pub(super) notes: Notes,
}

impl Readings {
    /// `ops` are those of each plane, if the steps are to be measured.
    pub fn of(survey: &Survey, ops: &[PlaneOps], wanted: Wanted) -> Result<Self> {
        Self::visiting(survey, ops, wanted, None)
    }

    /// Also calls `visit` on each process, whether it has steps or not.
    pub fn visiting(survey: &Survey, ops: &[PlaneOps], wanted: Wanted, mut visit: Option<StepVisitor>) -> Result<Self> {
        let host = survey.timeline.host;
        host.allow_any_plane();
        let mut readings = Self {
            earliest_ps: wanted.outline.then(|| survey.extent()).flatten().map(Timespan::begin_ps),
            has_compilation: wanted.outline && survey.timeline.has_compilation(),
            has_python_frames: wanted.outline && survey.timeline.has_python_frames(),
            ..Self::default()
        };
        for process in &survey.processes {
            let mut signals = Signals::new(survey, process, visit.is_some());
            if wanted.module_runs {
                signals.cut_gpu_runs()?;
                readings.module_runs.extend(module_runs(&signals));
            }
            // A pattern may name a device although there are no steps.
            for device in &process.devices {
                host.wants_device(device.id.name());
            }
            let schedule = find_steps(&mut signals)?;
            let mut sweep = StepSweep { ops, detail: wanted.detail, measured: Measured::default() };
            if let Some(visit) = &mut visit {
                let found = FoundSteps { survey, process, runs: &signals.runs, schedule: schedule.as_ref() };
                visit(&found, &mut sweep)?;
                if schedule.as_ref().is_some_and(|schedule| schedule.unowned_share > NOTABLE_UNOWNED_SHARE) {
                    readings.unowned_modules.extend(found.heaviest_unowned_module()?);
                }
            }
            drop(signals);
            let Some(mut schedule) = schedule else { continue };
            sweep.share(&FoundSteps { survey, process, runs: &[], schedule: Some(&schedule) }, ())?;
            let has_device_work = schedule.parts.iter().any(|parts| !parts.is_empty());
            if !wanted.outline {
                schedule.parts = Vec::new();
                schedule.bursts = Vec::new();
            }
            let steps = HostSteps {
                host: host.name.into(),
                rank: process.rank.clone(),
                label: process.label(host.name),
                peer_group: host.peer_group,
                shift_ps: host.shift_ps,
                schedule,
                has_device_work,
                thread_planes: process
                    .threads
                    .iter()
                    .map(|&plane| survey.timeline.planes[plane].plane.name.clone())
                    .collect(),
                devices: layout(survey, process),
                measured: sweep.measured,
            };
            readings.notes.extend(steps.notes());
            readings.hosts.push(steps);
        }
        if readings.hosts.iter().any(|own| own.schedule.kinds.len() > 1) {
            readings.training_modules = training_modules(survey);
        }
        readings.notes.merge(Notes::of_host(host)?);
        Ok(readings)
    }

    pub fn has_steps(&self) -> bool {
        !self.hosts.is_empty()
    }

    pub fn merge(&mut self, other: Self) {
        self.hosts.extend(other.hosts);
        self.unowned_modules.extend(other.unowned_modules);
        self.training_modules.extend(other.training_modules);
        self.module_runs.extend(other.module_runs);
        self.earliest_ps = self.earliest_ps.into_iter().chain(other.earliest_ps).min();
        self.has_compilation |= other.has_compilation;
        self.has_python_frames |= other.has_python_frames;
        self.notes.merge(other.notes);
    }
}

fn training_modules(survey: &Survey) -> BTreeSet<String> {
    let of_sites = |sites: &[Site]| -> BTreeSet<String> {
        let backward = sites.iter().filter(|site| Phase::of_op(&site.op) == Phase::Backward);
        backward.filter_map(|site| site.op.module.clone()).collect()
    };
    let devices = survey.processes.iter().flat_map(|process| &process.devices);
    let planes: BTreeSet<usize> = devices.map(|device| device.plane).collect();
    planes.into_iter().flat_map(|plane| survey.timeline.planes[plane].with_sites(of_sites)).collect()
}

fn layout(survey: &Survey, process: &Process) -> Vec<DeviceLayout> {
    let with_clock = |&plane: &usize| (survey.timeline.planes[plane].plane.name.clone(), survey.planes[plane].clock);
    let layouts = process.devices.iter().map(|device| {
        let plane = &survey.timeline.planes[device.plane];
        DeviceLayout {
            id: device.id.clone(),
            ordinal: device.ordinal,
            planes: std::iter::once(&device.plane).chain(&device.helpers).map(with_clock).collect(),
            line_ids: plane.plane.lines.iter().take_while(|_| plane.kind.is_device()).map(|line| line.id).collect(),
        }
    });
    layouts.collect()
}

fn module_runs(signals: &Signals) -> Vec<ModuleRuns> {
    let timeline = signals.survey.timeline;
    let modules: Vec<Arc<ModuleId>> = timeline.programs.numbered().into_iter().map(Arc::new).collect();
    let unrecorded = signals
        .process
        .devices
        .iter()
        .zip(&signals.runs)
        .filter(|(device, _)| !timeline.planes[device.plane].kind.is_tpu());
    let all = unrecorded.map(|(device, runs)| {
        let clock = signals.survey.planes[device.plane].clock;
        ModuleRuns {
            host: timeline.host.name.into(),
            plane: timeline.planes[device.plane].plane.name.clone(),
            device: device.id.clone(),
            runs: runs.iter().map(|run| (clock.recorded(run.span), modules[run.module as usize].clone())).collect(),
        }
    });
    all.collect()
}

impl HostSteps {
    fn notes(&self) -> impl Iterator<Item = Note> {
        let schedule = &self.schedule;
        let is_chosen = matches!(schedule.basis, Basis::ChosenOnHost(_) | Basis::ChosenOnDevices(_));
        let unowned = (schedule.unowned_share > NOTABLE_UNOWNED_SHARE && !is_chosen).then(|| Note::WorkOutsideSteps {
            host: self.label.to_string(),
            percent: (100.0 * schedule.unowned_share).round() as u32,
        });
        let other_reading =
            schedule.other_reading.clone().map(|(name, runs_in_step)| Note::OtherReading { name, runs_in_step });
        let shift_ps = self
            .devices
            .iter()
            .map(|device| device.planes[0].1.shift_ps)
            .max()
            .filter(|&shift_ps| shift_ps >= NOTABLE_SHIFT_PS);
        let shifted = shift_ps.map(|shift_ps| Note::ClockCorrected { shift_ps: shift_ps.unsigned_abs() });
        [unowned, other_reading, shifted].into_iter().flatten()
    }
}
