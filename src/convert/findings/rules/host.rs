//! The rules on devices that wait for the host.

use super::{Finding, LARGE_SHARE, MOSTLY_SHARE, Problem, Reports, WASTE_SHARE, finding, waste_in};
use crate::convert::findings::idle::{IdleCause, main_cause, unrecorded_ps};
use crate::convert::gaps::Reason;
use crate::convert::ops::{Group, GroupKey, group_ops};
use crate::convert::steps::{Breakdown, StepBound, StepReport, Summary, median};
use crate::timeline::{Activity, DeviceKind};

/// Every job on an accelerator spends some time on launches.
const LAUNCH_SHARE: f64 = 0.2;
/// A jitted step has a few small modules beside it, as for random keys and metrics.
const MANY_MODULES: usize = 10;
/// One op that JAX runs by itself becomes a module of this many instructions at most.
const OPS_IN_ONE_OP_MODULE: u64 = 2;
/// A wait for the host that is longer than this many steps is a stall, and no jitter.
const STEPS_IN_STALL: u128 = 3;
/// What the devices wait for the host in, other than its input and its compiler.
const HOST_BOUNDS: [StepBound; 3] = [
    StepBound::Class(Activity::KernelLaunch),
    StepBound::Class(Activity::HostCompute),
    StepBound::Class(Activity::Idle),
];

pub(super) fn launch_bound(reports: &Reports) -> Option<Finding> {
    let (time_ps, share) =
        waste_in(reports.steps, Activity::KernelLaunch).filter(|(_, share)| *share >= LAUNCH_SHARE)?;
    let accelerator = reports.ops.active_devices().find(|device| device.device.kind != DeviceKind::Cpu)?;
    finding(Problem::LaunchBound { share, has_kernels: accelerator.device.kind == DeviceKind::Gpu }, time_ps)
}

/// JAX compiles each op that is not under `jit` as a module of its own.
pub(super) fn op_by_op(reports: &Reports) -> Option<Finding> {
    let summary = reports.steps.summary()?;
    let (usual_ps, share) = usual_waits_for_host(reports.steps, summary)?;
    let other_cause = main_cause(reports.gaps.iter(), is_own_work).filter(|cause| !is_between_ops(cause, summary));
    let host_ps =
        StepBound::sum_ps(&HOST_BOUNDS, &summary.time).saturating_sub(other_cause.map_or(0, |cause| cause.time_ps));
    let time_ps = usual_ps.min(host_ps);
    let is_one_op = |module: &Group| {
        module.name.is_some() && module.ops <= OPS_IN_ONE_OP_MODULE && module.time.occurrences >= summary.steps as u64
    };
    let mut modules = group_ops(reports.ops, GroupKey::Module);
    modules.retain(is_one_op);
    let runs: u64 = modules.iter().map(|module| module.time.occurrences / module.ops.max(1)).sum();
    let runs_in_step = runs / (reports.steps.steps.len() * reports.ops.active_devices().count()).max(1) as u64;
    finding(Problem::OpByOp { share, runs_in_step }, time_ps).filter(|_| modules.len() >= MANY_MODULES)
}

/// Whether a cause is made of many short waits in each step, as the Python around single ops is and a loader is not.
pub(super) fn is_between_ops(cause: &IdleCause, summary: &Summary) -> bool {
    cause.usual_wait_ps * (MANY_MODULES * summary.steps) as f64 <= cause.time_ps as f64
}

/// For each step of a summary with its gap, how long the devices wait for the host, and how long it takes.
fn waits_for_host(steps: &StepReport, summary: &Summary) -> Vec<(u128, u64)> {
    let wait = |step| {
        let times = steps.times(step);
        let whole = times.breakdown.plus(&times.gap);
        (StepBound::sum_ps(&HOST_BOUNDS, &whole), whole.total_ps())
    };
    steps.steps.iter().filter(|step| summary.covers(step)).map(wait).collect()
}

/// How long the devices would wait for the host if all steps were like the median one, and what part of that one it
/// is, if that is worth a finding. A stall in some steps has another cause than what all steps have in common.
fn usual_waits_for_host(steps: &StepReport, summary: &Summary) -> Option<(u128, f64)> {
    let waits = waits_for_host(steps, summary);
    let wait_ps = u128::from(median(waits.iter().map(|&(wait_ps, _)| wait_ps.try_into().unwrap_or(u64::MAX)))?);
    let whole_ps = median(waits.iter().map(|&(_, whole_ps)| whole_ps))?;
    let all_ps = (wait_ps * summary.steps as u128).min(StepBound::sum_ps(&HOST_BOUNDS, &summary.time));
    Some((all_ps, wait_ps as f64 / whole_ps.max(1) as f64)).filter(|(_, share)| *share >= WASTE_SHARE)
}

/// The part of the steps' time in which the devices wait for the host for as long as several steps take.
fn stalled_share(steps: &StepReport, summary: &Summary) -> f64 {
    let least_ps = STEPS_IN_STALL * u128::from(summary.median_period_ps.unwrap_or(0).max(summary.median_ps));
    let waits_ps = waits_for_host(steps, summary).into_iter().map(|(wait_ps, _)| wait_ps);
    waits_ps.filter(|&wait_ps| wait_ps > least_ps).sum::<u128>() as f64 / summary.time.total_ps().max(1) as f64
}

/// The time at stake is the host's own, which could overlap the wait.
pub(super) fn host_sync(reports: &Reports) -> Option<Finding> {
    let summary = reports.steps.summary().filter(|summary| reports.calls.fetches.count >= summary.steps)?;
    let (host_ps, _) = usual_waits_for_host(reports.steps, summary)?;
    let time_ps = host_ps.min(reports.calls.fetches.total_ps);
    finding(Problem::HostSync, time_ps).filter(|_| time_ps as f64 >= WASTE_SHARE * summary.time.total_ps() as f64)
}

pub(super) fn idle_devices(reports: &Reports) -> Option<Finding> {
    let active = reports.ops.active_devices();
    let idle_ps: u128 = active.clone().filter_map(|device| device.idle_ps()).map(u128::from).sum();
    let span_ps: u128 = active.clone().filter_map(|device| device.span_ps).map(u128::from).sum();
    let devices = Some(active.count() as u128).filter(|&devices| devices > 0)?;
    // A job's start is over once its steps run without compiling.
    let before_steps_ps: u128 = reports.gaps.iter().map(|device| device.warm_up_ps).sum();
    let warm_up = warm_up_time(reports.steps);
    let warm_up_waits_ps = StepBound::sum_ps(&HOST_BOUNDS, &warm_up) + u128::from(warm_up.of(Activity::Compile));
    let warm_up_ps = before_steps_ps + devices * warm_up_waits_ps;
    let [idle_ps, span_ps] = [idle_ps, span_ps].map(|time_ps| time_ps.saturating_sub(warm_up_ps));
    let cause = main_cause(reports.gaps.iter(), is_own_work).filter(|cause| cause.is_much_of(idle_ps / devices));
    let is_costly =
        cause.as_ref().is_some_and(|cause| (cause.time_ps * devices) as f64 >= WASTE_SHARE * span_ps as f64);
    let has_stalls =
        reports.steps.summary().is_some_and(|summary| stalled_share(reports.steps, summary) >= WASTE_SHARE);
    let share =
        Some(idle_ps as f64 / span_ps as f64).filter(|share| *share >= LARGE_SHARE || is_costly || has_stalls)?;
    let causes = HOST_BOUNDS.into_iter().chain([
        StepBound::Peers,
        StepBound::Class(Activity::Input),
        StepBound::Class(Activity::Compile),
    ]);
    let bound =
        reports.steps.summary().and_then(|summary| causes.max_by_key(|bound| bound.time_ps(&summary.mean_time)));
    let for_peers = reports.gaps.iter().flat_map(|device| &device.gaps).filter(|gap| gap.reason == Reason::Peer);
    let is_at_barriers = bound != Some(StepBound::Peers)
        && for_peers.map(|gap| gap.total_ps).sum::<u128>() as f64 > MOSTLY_SHARE * idle_ps as f64;
    let bound = if is_at_barriers { Some(StepBound::Class(Activity::Collectives)) } else { bound };
    let is_unrecorded = (unrecorded_ps(reports.gaps) * devices) as f64 > MOSTLY_SHARE * idle_ps as f64;
    let bound = if is_unrecorded { Some(StepBound::Class(Activity::Idle)) } else { bound };
    finding(Problem::IdleDevices { share, bound, cause }, idle_ps / devices)
}

/// The time of the mean device in the steps that warm up, and in the gaps after them.
pub(super) fn warm_up_time(steps: &StepReport) -> Breakdown {
    let times = steps.steps.iter().filter(|step| step.is_warm_up).map(|step| steps.times(step));
    times.fold(Breakdown::default(), |sum, times| sum.plus(&times.breakdown).plus(&times.gap))
}

/// Input, compilation and launches have findings of their own.
pub(super) fn is_own_work(class: Activity) -> bool {
    !matches!(class, Activity::Input | Activity::Compile | Activity::KernelLaunch)
}
