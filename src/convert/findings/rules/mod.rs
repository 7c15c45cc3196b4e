//! The rules. Each is a pure function of the reports.

mod compiler;
mod devices;
mod host;
mod host_alone;
mod input;
mod peers;
mod side_work;
mod tensorflow;

use super::calls::TellingCalls;
use super::problem::{Finding, Problem};
use crate::convert::functions::FunctionTime;
use crate::convert::gaps::DeviceGaps;
use crate::convert::inventory::Inventory;
use crate::convert::lints::Lint;
use crate::convert::memory::MemoryReport;
use crate::convert::ops::OpStats;
use crate::convert::pipelines::Stage;
use crate::convert::steps::{StepBound, StepReport, Summary};
use crate::timeline::Activity;
use crate::xplane::Timespan;
use compiler::{compilation, recompilation};
use devices::{
    copies, costly_line, host_callbacks, irregular_ops, memory_bound, nearly_full, no_device_data, unused_devices,
};
use host::{host_sync, idle_devices, is_between_ops, launch_bound, op_by_op};
use host_alone::host_without_devices;
use input::{input_bound, rebuilt_input};
use peers::{communication, straggler};
use side_work::{side_work, work_outside_steps};
use tensorflow::{eager_steps, mapped_ops};

/// Nobody acts on more at once.
const MOST_FINDINGS: usize = 5;
/// Waiting, copying or compiling is worth a finding from this part of the time.
const WASTE_SHARE: f64 = 0.1;
/// Idle devices, and ops at the memory's limit, are in every job. They are worth a finding from this part of the time.
const LARGE_SHARE: f64 = 0.3;
/// What "mostly" means.
const MOSTLY_SHARE: f64 = 0.5;

pub(super) struct Reports<'r> {
    pub inventory: &'r Inventory,
    pub steps: &'r StepReport,
    pub ops: &'r OpStats,
    pub memory: &'r MemoryReport,
    pub functions: &'r [FunctionTime],
    pub stages: &'r [Stage],
    pub calls: TellingCalls,
    /// They are left out if the devices are hardly ever idle.
    pub gaps: &'r [DeviceGaps],
    pub lints: &'r [Lint],
}

const RULES: [fn(&Reports) -> Option<Finding>; 19] = [
    |reports| no_device_data(reports.inventory),
    input_bound,
    rebuilt_input,
    host_sync,
    op_by_op,
    eager_steps,
    mapped_ops,
    launch_bound,
    communication,
    straggler,
    copies,
    |reports| recompilation(reports).or_else(|| compilation(reports)),
    work_outside_steps,
    side_work,
    |reports| irregular_ops(reports).or_else(|| costly_line(reports)),
    host_callbacks,
    memory_bound,
    nearly_full,
    host_without_devices,
];

pub(super) fn of_inventory(inventory: &Inventory) -> Vec<Finding> {
    no_device_data(inventory).into_iter().chain(unused_devices(inventory, u64::MAX)).collect()
}

/// The gravest few.
pub(super) fn of_reports(reports: &Reports) -> Vec<Finding> {
    let mut findings: Vec<Finding> = RULES.iter().filter_map(|rule| rule(reports)).collect();
    let idle =
        idle_devices(reports).filter(|idle| !findings.iter().any(|finding| explains(finding, idle, reports.steps)));
    findings.extend(idle);
    findings.extend(reports.lints.iter().map(|lint| Finding {
        at_stake_ps: lint.time_ps.map(|time_ps| wall_ps(reports.ops, time_ps).try_into().unwrap_or(u64::MAX)),
        problem: Problem::Hlo(lint.clone()),
    }));
    // Steps can overlap, and their times then add up to more than the capture has.
    if let Some(captured) = reports.steps.summary().and(captured_span(reports.inventory)) {
        for finding in &mut findings {
            finding.at_stake_ps = finding.at_stake_ps.map(|time_ps| time_ps.min(captured.duration_ps()));
        }
    }
    let all = findings.clone();
    findings.retain(|finding| {
        !all.iter().any(|other| overrules(&other.problem, &finding.problem) || is_its_python(other, finding))
    });
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.rank()));
    // More devices help only once the job makes use of those that it has.
    let steps = reports.steps.steps.iter().map(|step| step.extent).reduce(Timespan::hull);
    let limits_ps = findings.iter().filter_map(|finding| finding.at_stake_ps).chain(steps.map(Timespan::duration_ps));
    findings.extend(unused_devices(reports.inventory, limits_ps.min().unwrap_or(u64::MAX)));
    findings.truncate(MOST_FINDINGS);
    findings
}

/// Whether a problem makes another one say nothing more, or mislead.
fn overrules(problem: &Problem, other: &Problem) -> bool {
    match (problem, other) {
        // That ops are limited by memory says less than why they move so much.
        (Problem::Hlo(lint), Problem::MemoryBound { .. }) => lint.time_share >= Some(LARGE_SHARE),
        (Problem::Hlo(lint), Problem::CostlyLine { .. }) => lint.time_share >= Some(LARGE_SHARE),
        (Problem::CostlyLine { .. }, Problem::MemoryBound { .. }) => true,
        (Problem::ForwardOnly { module, .. }, Problem::WorkOutsideSteps { module: same, .. }) => module == same,
        // The wait for a pipeline that has only just been made is no fault of its stages.
        (Problem::RebuiltInput { .. }, Problem::InputBound { .. }) => true,
        (Problem::RebuiltInput { .. }, Problem::HostStall { cause, .. }) => {
            ["Iterator", "TFE_DeleteTensorHandle"].iter().any(|part| cause.name.contains(part))
        }
        // The hosts that wait for a result wait for the straggler.
        (Problem::Straggler { .. }, Problem::HostSync) => true,
        // What the host does not record is likely its wait for the devices that were not recorded.
        (Problem::NoDeviceData { .. }, Problem::UnrecordedTime { .. }) => true,
        _ => false,
    }
}

/// Whether most of what another finding has at stake is the Python between a finding's eager ops.
fn is_its_python(eager: &Finding, other: &Finding) -> bool {
    matches!(eager.problem, Problem::EagerSteps { .. })
        && matches!(
            other.problem,
            Problem::UnrecordedTime { .. }
                | Problem::HostStall { .. }
                | Problem::IdleDevices { .. }
                | Problem::LaunchBound { .. }
        )
        && eager.at_stake_ps >= other.at_stake_ps.map(|time_ps| time_ps / 2)
}

/// Whether a finding says why the devices are idle.
fn explains(finding: &Finding, idle: &Finding, steps: &StepReport) -> bool {
    match (&finding.problem, &idle.problem) {
        (_, Problem::IdleDevices { bound: Some(StepBound::Peers), .. }) => false,
        // A TPU runs no op while it waits at a barrier.
        (
            Problem::ExposedCommunication { .. },
            Problem::IdleDevices { bound: Some(StepBound::Class(Activity::Collectives)), .. },
        ) => true,
        (Problem::Recompilation { .. } | Problem::Compilation { .. } | Problem::Straggler { .. }, _) => {
            finding.at_stake_ps >= idle.at_stake_ps.map(|idle_ps| idle_ps / 2)
        }
        (Problem::OpByOp { .. }, Problem::IdleDevices { cause: Some(cause), .. }) => {
            steps.summary().is_some_and(|summary| is_between_ops(cause, summary))
        }
        (Problem::InputBound { .. } | Problem::LaunchBound { .. } | Problem::OpByOp { .. }, idle) => {
            let own_cause = if let Problem::IdleDevices { cause, .. } = idle { cause.as_ref() } else { None };
            own_cause.is_none_or(|cause| cause.time_ps <= finding.at_stake_ps.unwrap_or(0).into())
        }
        _ => false,
    }
}

fn finding(problem: Problem, at_stake_ps: u128) -> Option<Finding> {
    Some(Finding { problem, at_stake_ps: Some(at_stake_ps.try_into().unwrap_or(u64::MAX)) })
}

/// From the first event of the run to its last.
fn captured_span(inventory: &Inventory) -> Option<Timespan> {
    inventory.planes.iter().filter_map(|plane| plane.timespan).reduce(Timespan::hull)
}

/// How long some ops keep the mean device busy. Ops can run side by side, and their self times then add up to more.
fn wall_ps(ops: &OpStats, self_ps: u128) -> u128 {
    let busy_ps: u128 = ops.active_devices().map(|device| u128::from(device.busy_ps)).sum();
    let is_overlapped = (1..ops.device_self_ps).contains(&busy_ps);
    let all_ps =
        if is_overlapped { (self_ps as f64 * busy_ps as f64 / ops.device_self_ps as f64) as u128 } else { self_ps };
    all_ps / ops.active_devices().count().max(1) as u128
}

/// The time of some classes and its part of the steps, if that is worth a finding.
fn waste(summary: Option<&Summary>, bounds: &[StepBound]) -> Option<(u128, f64)> {
    let summary = summary?;
    let share = summary.share(bounds);
    (share >= WASTE_SHARE).then_some((StepBound::sum_ps(bounds, &summary.time), share))
}

fn waste_in(steps: &StepReport, activity: Activity) -> Option<(u128, f64)> {
    waste(steps.summary(), &[StepBound::Class(activity)])
}

pub(super) fn waits_for_input(steps: &StepReport) -> bool {
    waste_in(steps, Activity::Input).is_some()
}
