//! Giving marked steps the device work that they launched. Time decides only where there is no link.

mod dispatches;

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;

use super::rhythm::find_kinds;
use super::schedule::{Part, Schedule};
use super::signals::Signals;
use crate::timeline::spans::Stretches;
use crate::timeline::{Burst, BurstFold, Bursts, Device, DeviceKind, Launches, LineId, ModuleRun, OpEvent};
use crate::xplane::Timespan;

/// A marker with its line and its step.
pub(super) type Mark = (Timespan, LineId, u32);

/// What one device did for each step.
#[derive(Default)]
struct Work {
    parts: Vec<Part>,
    bursts: Vec<Burst>,
    owned_ps: f64,
    unowned_ps: f64,
    is_by_time: bool,
}

struct Assigner<'a> {
    signals: &'a Signals<'a>,
    launches: Launches,
    by_time: Stretches,
}

/// `marks` are in timeline order.
pub(super) fn assign_work(
    signals: &mut Signals,
    schedule: &mut Schedule,
    marks: &[Mark],
    steps_by_group: &HashMap<u32, u32>,
) -> Result<()> {
    let Signals { survey, process, .. } = *signals;
    let grouped: Vec<Option<Work>> =
        process.devices.iter().map(|device| by_groups(&survey.planes[device.plane].groups, steps_by_group)).collect();
    let needs_launches = !marks.is_empty() && process.has_accelerators() && grouped.iter().any(Option::is_none);
    let assigner = Assigner {
        signals,
        launches: if needs_launches { Launches::trace(survey, process, marks)? } else { Launches::default() },
        by_time: Stretches::new(marks.iter().map(|&(span, _, step)| (span, step))),
    };
    let dispatched = dispatches::owners(signals, marks, &assigner.by_time);
    let loose_cpu_ops = assigner.loose_cpu_ops()?;
    let assign = |(place, (grouped, dispatched)): (usize, (Option<Work>, Option<Vec<_>>))| {
        let device = &process.devices[place];
        let runs = &assigner.signals.runs[place];
        Ok(match (grouped, dispatched) {
            (Some(work), _) => work,
            (_, Some(owners)) => by_runs(runs, owners),
            _ if device.id.kind != DeviceKind::Gpu && !runs.is_empty() => assigner.of_runs(runs),
            _ if device.id.kind == DeviceKind::Cpu => {
                by_bursts(loose_cpu_ops.get(&(device.plane, device.ordinal)).cloned().unwrap_or_default())
            }
            _ => assigner.of_ops(device)?,
        })
    };
    let outcomes: Vec<Result<Work>> = grouped.into_par_iter().zip(dispatched).enumerate().map(assign).collect();
    let mut all: Vec<Work> = outcomes.into_iter().collect::<Result<_>>()?;
    for (place, work) in all
        .iter_mut()
        .enumerate()
        .filter(|(_, work)| work.is_by_time && work.unowned_ps > work.owned_ps && !marks.is_empty())
    {
        signals.cut_gpu_runs()?;
        if let Some(queued) = in_order_of_markers(signals, place, schedule) {
            *work = queued;
        }
    }
    let unowned_ps: f64 = all.iter().map(|work| work.unowned_ps).sum();
    schedule.unowned_share = unowned_ps / (unowned_ps + all.iter().map(|work| work.owned_ps).sum::<f64>());
    (schedule.parts, schedule.bursts) = all.into_iter().map(|work| (work.parts, work.bursts)).unzip();
    Ok(())
}

impl Assigner<'_> {
    /// A TPU's programs, or XLA:CPU's where the host recorded no dispatch.
    fn of_runs(&self, runs: &[ModuleRun]) -> Work {
        if runs.iter().any(|run| self.launches.step_of_program(run.link).is_some()) {
            return by_runs(runs, runs.iter().map(|run| self.launches.step_of_program(run.link)));
        }
        let mut place = 0;
        let owners = runs.iter().map(|run| self.by_time.at(run.span.begin_ps(), &mut place));
        Work { is_by_time: true, ..by_runs(runs, owners) }
    }

    fn of_ops(&self, device: &Device) -> Result<Work> {
        let work = |bursts: Bursts, is_by_time| {
            let unowned_ps = bursts.unowned_ps as f64;
            Work { owned_ps: bursts.owned_ps as f64, unowned_ps, is_by_time, ..by_bursts(bursts.into_sorted()) }
        };
        if self.launches.has_kernels() {
            let linked = self.bursts(device.plane, |op, _, place| self.launches.step_of_kernel(op.launch?, place))?;
            if linked.owned_ps > 0 {
                return Ok(work(linked, false));
            }
        }
        Ok(work(self.bursts(device.plane, |_, at_ps, place| self.by_time.at(at_ps, place))?, true))
    }

    fn bursts(
        &self,
        plane: usize,
        owner_of: impl Fn(&OpEvent, i64, &mut usize) -> Option<u32> + Sync,
    ) -> Result<Bursts> {
        let survey = self.signals.survey;
        let named = &survey.timeline.planes[plane];
        named.scan(&BurstFold { plane: named, clock: survey.planes[plane].clock, owner_of })
    }

    /// The work of XLA:CPU devices whose ops name no run, by plane and ordinal.
    fn loose_cpu_ops(&self) -> Result<HashMap<(usize, u32), Vec<Burst>>> {
        let devices = self.signals.process.devices.iter().zip(&self.signals.runs);
        let without_runs = devices.filter(|(device, runs)| device.id.kind == DeviceKind::Cpu && runs.is_empty());
        let mut planes: Vec<usize> = without_runs.map(|(device, _)| device.plane).collect();
        planes.dedup();
        let mut by_device = HashMap::<_, Vec<Burst>>::default();
        for plane in planes {
            for burst in self.bursts(plane, |_, at_ps, place| self.by_time.at(at_ps, place))?.into_sorted() {
                by_device.entry((plane, burst.ordinal)).or_default().push(burst);
            }
        }
        Ok(by_device)
    }
}

fn by_groups(groups: &[Burst], steps_by_group: &HashMap<u32, u32>) -> Option<Work> {
    let owned = groups.iter().filter_map(|burst| Some(Burst { owner: *steps_by_group.get(&burst.owner)?, ..*burst }));
    let mut bursts: Vec<Burst> = owned.collect();
    bursts.sort_by_key(|burst| burst.owner);
    (!bursts.is_empty()).then(|| by_bursts(bursts))
}

/// `bursts` are those of one device, by their steps.
fn by_bursts(bursts: Vec<Burst>) -> Work {
    let part = |same: &[Burst]| {
        let work = same.iter().map(|burst| burst.span).fold(same[0].span, Timespan::hull);
        let ops = same.iter().fold(0_u32, |ops, burst| ops.saturating_add(burst.ops));
        let first_compute =
            same.iter().filter_map(|burst| Some((burst.first_compute_ps?, burst.queued_until_ps))).min();
        (first_compute.unwrap_or((work.begin_ps(), i64::MIN)), Part::new(same[0].owner, ops, work, i64::MIN))
    };
    let mut parts: Vec<_> = bursts.chunk_by(|a, b| a.owner == b.owner).map(part).collect();
    parts.sort_by_key(|((first_compute_ps, _), _)| *first_compute_ps);
    let mut busy_until_ps = i64::MIN;
    let queue = |((first_compute_ps, queued_until_ps), part): ((i64, i64), Part)| {
        // A copy that ran ahead is part of the time of an earlier step.
        let start_ps = busy_until_ps.max(queued_until_ps).min(first_compute_ps);
        busy_until_ps = busy_until_ps.max(part.work.end_ps());
        Part { start_ps, ..part }
    };
    Work { parts: parts.into_iter().map(queue).collect(), bursts, ..Work::default() }
}

fn by_runs(runs: &[ModuleRun], owners: impl IntoIterator<Item = Option<u32>>) -> Work {
    let mut work = Work::default();
    let mut busy_until_ps = i64::MIN;
    for (run, owner) in runs.iter().zip(owners) {
        *if owner.is_some() { &mut work.owned_ps } else { &mut work.unowned_ps } += run.span.duration_ps() as f64;
        let part = owner
            .map(|step| Part::new(step, run.ops.saturating_add(1), run.span, busy_until_ps.min(run.span.begin_ps())));
        match (work.parts.last_mut(), part) {
            (Some(last), Some(part)) if last.step == part.step => last.join(&part),
            _ => work.parts.extend(part),
        }
        busy_until_ps = busy_until_ps.max(run.span.end_ps());
    }
    if !work.parts.is_sorted_by(|a, b| a.step < b.step) {
        work.parts.sort_by_key(|part| part.step);
        work.parts.dedup_by(|later, first| {
            let is_same_step = later.step == first.step;
            if is_same_step {
                first.join(later);
            }
            is_same_step
        });
    }
    work
}

impl Part {
    fn join(&mut self, later: &Self) {
        self.work = self.work.hull(later.work);
        self.ops = self.ops.saturating_add(later.ops);
    }
}

/// Where nothing links a device to the host and most of its work runs outside the markers, dispatch is asynchronous,
/// and the rounds of its loop go to the markers in order.
fn in_order_of_markers(signals: &Signals, device: usize, schedule: &Schedule) -> Option<Work> {
    let names = signals.module_names();
    let first_ps = schedule.steps.first()?.span.begin_ps();
    let mut rounds =
        find_kinds(&signals.runs[device], |module| names.describe(module), &names.names).into_iter().next()?.rounds;
    rounds.retain(|round| round.span.begin_ps() >= first_ps);
    let are_caused =
        schedule.steps.iter().zip(&rounds).all(|(step, round)| step.span.begin_ps() <= round.span.begin_ps());
    let runs: Vec<ModuleRun> =
        rounds.iter().map(|round| ModuleRun { span: round.span, module: 0, ops: round.ops, link: 0 }).collect();
    (are_caused && rounds.len() <= schedule.steps.len()).then(|| by_runs(&runs, (0..).map(Some)))
}
