//! What most holds a job back. The reports that say so share one scan of each host.

mod calls;
mod idle;
mod problem;
mod rules;

use anyhow::Result;

use super::functions::{CallFold, FunctionSums};
use super::gaps::{DeviceGaps, GapFold, GapUse};
use super::inventory::{Contents, CountFold, Inventory};
use super::lints::Lints;
use super::memory::{AllocationFold, MemoryDetail, MemoryReport, MemorySums};
use super::ops::{OpStats, OpSums, Peaks, PlaneOps, Tallies};
use super::pipelines::iterator_stats;
use super::steps::{FoundSteps, Readings, StepDetail, StepOptions, StepReport, StepSweep, Wanted};
use crate::run::{Host, Run};
use crate::timeline::{Keep, Survey, SurveyFold, Timeline};
use calls::{TellingCalls, TellingFold};
pub use idle::IdleCause;
pub use problem::{Finding, InputFault, Problem, RepeatedReduction};
use rules::Reports;

/// Devices that are idle for less of the time than this have no gap that is worth a finding, or a pass to find it.
const NOTABLE_IDLE_SHARE: f64 = 0.05;

/// The reports that findings are drawn from.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    /// At most five, by falling time at stake.
    pub findings: Vec<Finding>,
    /// What the run holds.
    pub inventory: Inventory,
    /// The steps.
    pub steps: StepReport,
    /// The ops of the selected time.
    pub ops: OpStats,
    /// The memory.
    pub memory: MemoryReport,
}

/// Counts what a run holds, and finds the problems that show without a deeper analysis. `with_line_details` costs one
/// more pass over the events.
pub fn inspect(run: &Run, with_line_details: bool) -> Result<(Inventory, Vec<Finding>)> {
    let read_host = |host: &Host| {
        let timeline = Timeline::of_planes(host, |plane| host.wants_device(&plane.name))?;
        let counts =
            timeline.map_planes(|plane| CountFold::new(host, plane).map(|fold| fold.count_alone()).transpose())?;
        Contents::of_host(&timeline, counts, None, with_line_details)
    };
    let mut contents = Contents::default();
    run.map_hosts(read_host, |host| contents.merge(host))?;
    let inventory = contents.finish(run);
    let findings = rules::of_inventory(&inventory);
    Ok((inventory, findings))
}

#[derive(Default)]
struct Sums {
    contents: Contents,
    steps: Readings,
    ops: OpSums,
    memory: MemorySums,
    functions: FunctionSums,
    calls: TellingCalls,
    gaps: Vec<DeviceGaps>,
    lints: Lints,
}

/// Runs every rule. A range in `options` is the one that the run is narrowed to.
pub fn diagnose(run: &Run, options: &StepOptions, memory: MemoryDetail) -> Result<Diagnosis> {
    let find_gaps = |found: &FoundSteps, sweep: &mut StepSweep, is_idle: bool| {
        let gaps = GapFold::new(found, GapUse { has_findings: true, ..GapUse::default() });
        Ok((sweep.share(found, gaps.filter(|_| is_idle))?, ()))
    };
    Ok(diagnose_and(run, options, memory, Keep::Launches, find_gaps, drop)?.0)
}

/// `visit` gets each process with its sweep, and whether its host has a device that is notably idle, or none at all. It
/// returns the gaps, and something more that goes to `merge_more` in the order of the hosts.
pub(super) fn diagnose_and<T: Send>(
    run: &Run,
    options: &StepOptions,
    memory: MemoryDetail,
    keep: Keep,
    visit: impl Fn(&FoundSteps, &mut StepSweep, bool) -> Result<(Vec<DeviceGaps>, T)> + Sync,
    mut merge_more: impl FnMut(T),
) -> Result<(Diagnosis, Vec<DeviceGaps>)> {
    let mut all = Sums::default();
    let merge = |(host, more): (Sums, Vec<T>)| {
        more.into_iter().for_each(&mut merge_more);
        all.contents.merge(host.contents);
        all.steps.merge(host.steps);
        all.ops.merge(host.ops);
        all.memory.merge(host.memory);
        all.functions.merge(host.functions);
        all.gaps.extend(host.gaps);
        all.lints.extend(host.lints.finish());
        all.calls.merge(host.calls);
    };
    run.map_hosts(|host| read_host(host, options, memory, keep, &visit), merge)?;
    let inventory = all.contents.finish(run);
    let (steps, _) = all.steps.into_report(run, options, StepDetail::Totals)?;
    let ops = all.ops.finish(run, Peaks::default());
    let memory = all.memory.finish(run);
    let pipelines = rules::waits_for_input(&steps).then(|| iterator_stats(run)).transpose()?;
    let findings = rules::of_reports(&Reports {
        inventory: &inventory,
        steps: &steps,
        ops: &ops,
        memory: &memory,
        functions: &all.functions.finish(),
        stages: pipelines.as_ref().map_or(&[], |pipelines| &pipelines.stages),
        calls: all.calls,
        gaps: &all.gaps,
        lints: &all.lints.finish(),
    });
    Ok((Diagnosis { findings, inventory, steps, ops, memory }, all.gaps))
}

fn read_host<T>(
    host: &Host,
    options: &StepOptions,
    memory: MemoryDetail,
    keep: Keep,
    visit: impl Fn(&FoundSteps, &mut StepSweep, bool) -> Result<(Vec<DeviceGaps>, T)>,
) -> Result<(Sums, Vec<T>)> {
    let timeline = Timeline::of_planes(host, |_| true)?.with_details();
    let hints = options.hints(keep);
    let sums = timeline.scan(|plane| {
        let on_threads = (AllocationFold::new(plane, memory), (CallFold::new(plane), TellingFold::new(plane)));
        Ok((
            (SurveyFold::new(&timeline, plane, hints)?, Tallies::fold(host, plane)),
            (CountFold::new(host, plane), on_threads),
        ))
    })?;
    let (of_devices, rest): (Vec<_>, Vec<_>) = sums.into_iter().unzip();
    let (surveys, flows): (Vec<_>, Vec<_>) = of_devices.into_iter().unzip();
    let (counts, on_threads): (Vec<_>, Vec<_>) = rest.into_iter().unzip();
    let (allocations, (calls, telling_calls)): (Vec<_>, (Vec<_>, Vec<_>)) = on_threads.into_iter().unzip();
    let ops: Vec<_> = flows.into_iter().map(Tallies::finish).collect();
    let functions = FunctionSums::of_host(&timeline, calls);
    let memory = MemorySums::of_host(&timeline, allocations, memory)?;
    let mut calls = TellingCalls::default();
    for (own, _) in telling_calls.into_iter().flatten() {
        calls.merge(own);
    }
    let wanted = Wanted { detail: Some(StepDetail::Totals), ..Wanted::default() };
    let mut loads = ops
        .iter()
        .flat_map(|plane: &PlaneOps| &plane.devices)
        .filter_map(|load| Some((load.busy_ps, load.span_ps?)))
        .peekable();
    let is_idle = |(busy_ps, span_ps): (u64, u64)| (busy_ps as f64) < (1.0 - NOTABLE_IDLE_SHARE) * span_ps as f64;
    let has_gaps = loads.peek().is_none() || loads.any(is_idle);
    let mut gaps = Vec::new();
    let mut more = Vec::new();
    let mut visitor = |found: &FoundSteps, sweep: &mut StepSweep| {
        let (own_gaps, own_more) = visit(found, sweep, has_gaps)?;
        gaps.extend(own_gaps);
        more.push(own_more);
        Ok(())
    };
    let steps = Readings::visiting(&Survey::of(&timeline, surveys, hints), &ops, wanted, Some(&mut visitor))?;
    let contents = Contents::of_host(&timeline, counts, Some(steps.has_steps()), false)?;
    let programs = timeline.programs.clone();
    let ops = OpSums::of_host(timeline, ops, Peaks::default())?;
    let lints = Lints::of_host(programs.embedded(), ops.unfinished(), host.is_module_file)?;
    Ok((Sums { contents, steps, memory, functions, calls, gaps, lints, ops }, more))
}
