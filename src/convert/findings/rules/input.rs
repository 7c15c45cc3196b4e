//! The rules on steps that wait for their input.

use super::{Finding, MOSTLY_SHARE, Problem, Reports, WASTE_SHARE, finding, waste_in};
use crate::convert::findings::InputFault;
use crate::convert::findings::idle::main_cause;
use crate::convert::ops::{GroupKey, OpStats, OpTime, group_ops};
use crate::convert::pipelines::Stage;
use crate::convert::steps::LEAST_STEPS_OF_JOB;
use crate::timeline::Activity;

/// How the types start of the ops that turn stored records into tensors.
const DECODING_OPS: [&str; 3] = ["Decode", "Parse", "ReadFile"];

/// A pipeline that is built anew for each step. Its buffers are filled anew, and its functions can be traced anew.
pub(super) fn rebuilt_input(reports: &Reports) -> Option<Finding> {
    let summary = reports.steps.summary().filter(|summary| summary.steps >= LEAST_STEPS_OF_JOB)?;
    let made = Some(reports.calls.iterators).filter(|made| made.count >= reports.steps.steps.len())?;
    let whole_ps = u128::from(summary.time.total_ps());
    let starting_ps = made.total_ps + u128::from(summary.time.of(Activity::Input));
    let time_ps = (starting_ps + u128::from(summary.time.of(Activity::Compile))).min(whole_ps);
    let share = time_ps as f64 / whole_ps as f64;
    let problem = Problem::RebuiltInput { share, iterators: made.count, steps: reports.steps.steps.len() };
    finding(problem, time_ps).filter(|_| starting_ps as f64 >= WASTE_SHARE * whole_ps as f64)
}

pub(super) fn input_bound(reports: &Reports) -> Option<Finding> {
    let (time_ps, share) = waste_in(reports.steps, Activity::Input)?;
    let bottleneck = reports.stages.iter().find(|stage| stage.is_bottleneck);
    if bottleneck.is_some_and(|bottleneck| only_fills_cache(reports.stages, bottleneck)) {
        return None;
    }
    let stage = bottleneck.map(|stage| stage.name.clone());
    let python = || (python_ps(reports.ops) as f64 > MOSTLY_SHARE * time_ps as f64).then_some(InputFault::Python);
    let fault = bottleneck.and_then(|bottleneck| {
        late_filter(reports.stages, bottleneck).or_else(python).or_else(|| decoding(reports.ops, time_ps))
    });
    let cause =
        main_cause(reports.gaps.iter(), |class| class == Activity::Input).filter(|cause| cause.is_much_of(time_ps));
    finding(Problem::InputBound { share, stage, fault, cause }, time_ps)
}

/// Whether a cache gives out far more elements than the stages behind it make, which they then do in one epoch only.
fn only_fills_cache(stages: &[Stage], bottleneck: &Stage) -> bool {
    stages.array_windows().any(|[cache, input]| {
        let is_pair = cache.name.ends_with("CacheImpl") && input.depth == cache.depth + 1;
        is_pair && bottleneck.name.starts_with(&input.name) && (input.calls as f64) < MOSTLY_SHARE * cache.calls as f64
    })
}

/// The job can wait for either of the two stages, since the filter's own time can be a wait for the threads that the map
/// keeps busy.
fn late_filter(stages: &[Stage], bottleneck: &Stage) -> Option<InputFault> {
    let kind = |stage: &Stage| stage.name.rsplit("::").next().unwrap_or_default().to_owned();
    stages.array_windows().find_map(|[filter, map]| {
        let is_pair = map.depth == filter.depth + 1 && kind(filter).contains("Filter") && kind(map).contains("Map");
        let is_waited_for = [filter, map].iter().any(|stage| std::ptr::eq(*stage, bottleneck));
        let dropped_share = 1.0 - filter.calls as f64 / map.calls as f64;
        let is_late = is_pair && is_waited_for && dropped_share > MOSTLY_SHARE;
        is_late.then(|| InputFault::LateFilter { map: kind(map), dropped_share })
    })
}

fn decoding(stats: &OpStats, wait_ps: u128) -> Option<InputFault> {
    let is_decoding = |name: &String| DECODING_OPS.iter().any(|start| name.starts_with(start));
    let costly = group_ops(stats, GroupKey::Category)
        .into_iter()
        .filter(|group| group.time.self_ps as f64 > MOSTLY_SHARE * wait_ps as f64);
    costly.filter_map(|group| group.name).find(is_decoding).map(|op| InputFault::Decoding { op })
}

/// The time of the ops that call Python.
fn python_ps(stats: &OpStats) -> u128 {
    let calls_python = |row: &&OpTime| row.op.category.as_deref().is_some_and(|kind| kind.contains("PyFunc"));
    stats.ops.iter().filter(calls_python).map(|row| row.time.self_ps).sum()
}
