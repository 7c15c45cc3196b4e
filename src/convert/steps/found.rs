//! What other analyses need of one process's steps.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use super::detect::find_steps;
use super::schedule::Schedule;
use super::signals::Signals;
use crate::timeline::spans::partition_near;
use crate::timeline::{DeviceKind, HostClasses, ModuleRun, PlacedOp, Process, SceneFold, Setting, Survey};
use crate::xplane::Timespan;

/// With this many steps of a kind, what comes before them is only the start of the job.
pub(in crate::convert) const LEAST_STEPS_OF_JOB: usize = 5;

/// A surveyed process with its runs of modules, and its steps if it has any.
#[derive(Clone, Copy)]
pub(in crate::convert) struct FoundSteps<'f> {
    pub survey: &'f Survey<'f>,
    pub process: &'f Process,
    /// For each device, in timeline order.
    pub runs: &'f [Vec<ModuleRun>],
    pub(super) schedule: Option<&'f Schedule>,
}

impl FoundSteps<'_> {
    /// Without `finds_steps` there are none, and without `cuts_gpu_runs` a GPU has no runs.
    pub fn with(
        survey: &Survey,
        process: &Process,
        finds_steps: bool,
        cuts_gpu_runs: bool,
        visit: impl FnOnce(&FoundSteps) -> Result<()>,
    ) -> Result<()> {
        let mut signals = Signals::new(survey, process, true);
        if cuts_gpu_runs {
            signals.cut_gpu_runs()?;
        }
        let schedule = if finds_steps { find_steps(&mut signals)? } else { None };
        visit(&FoundSteps { survey, process, runs: &signals.runs, schedule: schedule.as_ref() })
    }

    /// What reports on steps call the process.
    pub fn label(&self) -> Arc<str> {
        self.process.label(self.survey.timeline.host.name)
    }

    pub fn host_classes(&self) -> HostClasses {
        host_classes(self.survey, self.process, self.schedule)
    }

    /// Runs an analysis of the process's scenes.
    pub fn sweep<F: SceneFold>(&self, fold: F) -> Result<F::Outcome> {
        let wants = fold.wants();
        let classes = if wants.has_threads() { self.host_classes() } else { HostClasses::default() };
        Setting::new(self.survey, self.process, classes, wants).sweep(fold)
    }

    /// The id that an op shares with its launch. `cursor` remembers where the last search of its device's runs led.
    pub fn launch_of(&self, op: &PlacedOp, cursor: &mut usize) -> Option<u64> {
        let runs = &self.runs[op.device];
        match self.process.devices[op.device].id.kind {
            DeviceKind::Gpu => op.launch,
            DeviceKind::Cpu => None,
            // A TPU's ops are all launched with their program.
            _ => {
                *cursor = partition_near(runs, *cursor, |run| run.span.begin_ps() <= op.span.begin_ps());
                runs[..*cursor].last().map(|run| run.link)
            }
        }
    }

    /// The module with the most time between the first step and the last that no step owns, and that time on all devices.
    pub(super) fn heaviest_unowned_module(&self) -> Result<Option<(String, u128)>> {
        let Some(schedule) = self.schedule else { return Ok(None) };
        let gpu_runs = self.survey.gpu_runs(self.process)?;
        let modules = self.survey.timeline.programs.numbered();
        let mut times_ps = BTreeMap::<&str, u128>::new();
        for (device, parts) in schedule.parts.iter().enumerate() {
            for run in gpu_runs.get(&device).unwrap_or(&self.runs[device]) {
                let middle_ps = run.span.begin_ps().midpoint(run.span.end_ps());
                let next = parts.partition_point(|part| part.work.begin_ps() <= middle_ps);
                if next < parts.len() && parts[..next].last().is_some_and(|part| part.work.end_ps() < middle_ps) {
                    *times_ps.entry(&modules[run.module as usize].name).or_default() +=
                        u128::from(run.span.duration_ps());
                }
            }
        }
        Ok(times_ps.into_iter().max_by_key(|(_, time_ps)| *time_ps).map(|(name, time_ps)| (name.into(), time_ps)))
    }

    /// Gives the time at which a device, or the host without one, began to work on the first step of the commonest kind.
    /// What comes before that is the job's start, if the steps are enough to be the job.
    pub fn warm_up_end_ps(&self) -> impl Fn(usize) -> Option<i64> {
        let mut counts = vec![0; self.schedule.map_or(0, |schedule| schedule.kinds.len())];
        for step in self.schedule.iter().flat_map(|schedule| &schedule.steps) {
            counts[step.kind as usize] += 1;
        }
        let commonest = (0..counts.len()).rev().max_by_key(|&kind| counts[kind]);
        let commonest = commonest.filter(|&kind| counts[kind] >= LEAST_STEPS_OF_JOB);
        move |device| {
            let (schedule, kind) = self.schedule.zip(commonest)?;
            let is_common = |step: usize| schedule.steps[step].kind as usize == kind;
            match schedule.parts.get(device) {
                Some(parts) => parts.iter().find(|part| is_common(part.step as usize)).map(|part| part.work.begin_ps()),
                None => (0..schedule.steps.len())
                    .find(|&step| is_common(step))
                    .map(|step| schedule.steps[step].span.begin_ps()),
            }
        }
    }

    /// Each step up to the next one's start, with the number of its kind, unless the capture cut it off.
    pub fn complete_steps(&self) -> impl Iterator<Item = (Timespan, u32)> {
        self.schedule.into_iter().flat_map(|schedule| {
            let complete = schedule.steps.iter().enumerate().filter(|(_, step)| !step.is_partial && !step.is_context);
            complete.map(|(place, step)| {
                let period = Timespan::new(step.span.begin_ps(), schedule.sequel(place).period_ps.unwrap_or(0));
                (step.span.hull(period), step.kind)
            })
        })
    }

    /// Gives the last step on which a device had begun to work before an instant, as `--steps` counts: by the user's
    /// numbers if any step has one, and else by place.
    pub fn step_before(&self) -> impl Fn(usize, i64) -> Option<i64> {
        let steps = self.schedule.map_or(&[][..], |schedule| &schedule.steps);
        let numbered: Vec<u32> = (0..).zip(steps).filter_map(|(place, step)| step.number.and(Some(place))).collect();
        move |device, at_ps| {
            let place = match self.schedule?.parts.get(device) {
                Some(parts) => parts[..parts.partition_point(|part| part.work.begin_ps() < at_ps)].last()?.step,
                None => steps.partition_point(|step| step.span.begin_ps() < at_ps).checked_sub(1)? as u32,
            };
            if numbered.is_empty() {
                return Some(place.into());
            }
            steps[*numbered[..numbered.partition_point(|&own| own <= place)].last()? as usize].number
        }
    }
}

pub(super) fn host_classes(survey: &Survey, process: &Process, schedule: Option<&Schedule>) -> HostClasses {
    let steps = schedule.iter().flat_map(|schedule| &schedule.steps);
    let marker_lines = schedule.map_or(&[][..], |schedule| &schedule.marker_lines);
    let dispatches = process.threads.iter().flat_map(|&plane| &survey.planes[plane].threads.dispatches);
    let mut dispatches_ps: Vec<i64> = dispatches.map(|dispatch| dispatch.at_ps).collect();
    dispatches_ps.sort_unstable();
    // A call that begins after a step's dispatch only waits for that step, and what else it does is its own work.
    let from_dispatch = |span: Timespan| {
        let earlier = &dispatches_ps[..dispatches_ps.partition_point(|&at_ps| at_ps <= span.begin_ps())];
        earlier.last().map_or(span, |&at_ps| Timespan::between(at_ps, span.end_ps()))
    };
    let wholes = steps.map(|step| step.marker.unwrap_or_else(|| from_dispatch(step.span)));
    HostClasses::new(survey, process, wholes.collect(), marker_lines)
}
