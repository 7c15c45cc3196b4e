//! The rules on devices that wait for each other.

use super::{Finding, MOSTLY_SHARE, Problem, Reports, WASTE_SHARE, finding, waste_in};
use crate::convert::findings::RepeatedReduction;
use crate::convert::findings::idle::{IdleCause, main_cause};
use crate::convert::gaps::DeviceGaps;
use crate::convert::ops::OpTime;
use crate::convert::steps::Member;
use crate::hlo::Collective;
use crate::timeline::Activity;

/// The wait for a straggler is that finding's.
pub(super) fn communication(reports: &Reports) -> Option<Finding> {
    let (time_ps, share) = waste_in(reports.steps, Activity::Collectives)?;
    let summary = reports.steps.summary()?;
    let devices = &reports.steps.devices;
    let waiting = devices.iter().filter(|device| !device.is_straggler).count() as u128;
    let late_ps = straggler(reports).and_then(|finding| finding.at_stake_ps).map_or(0, u128::from);
    let own_ps = time_ps.saturating_sub(late_ps * waiting / devices.len().max(1) as u128);
    let share = share * own_ps as f64 / time_ps as f64;
    let exchanges = reports.ops.ops.iter().filter_map(|row| row.op.detail.as_ref()?.exchange.as_ref());
    let group_size = exchanges.filter_map(|exchange| exchange.group_size).max().unwrap_or(0);
    let active_devices = reports.ops.active_devices().count() as u64;
    finding(
        Problem::ExposedCommunication {
            share,
            devices: active_devices,
            group_size,
            repeated: repeated_reduction(reports),
        },
        own_ps,
    )
    .filter(|_| own_ps as f64 >= WASTE_SHARE * summary.time.total_ps() as f64)
}

fn repeated_reduction(reports: &Reports) -> Option<RepeatedReduction> {
    let kind_of = |row: &OpTime| Some(row.op.detail.as_ref()?.exchange.as_ref()?.kind);
    let collectives = reports.ops.ops.iter().filter(|row| kind_of(row).is_some());
    let slowest = collectives.clone().next().filter(|row| kind_of(row) == Some(Collective::AllReduce))?;
    let all_ps: u128 = collectives.map(|row| row.time.self_ps).sum();
    let parts = reports.steps.steps.len() * reports.ops.active_devices().count();
    let runs_in_step = (slowest.time.occurrences as f64 / parts.max(1) as f64).round() as u64;
    let origin = slowest.op.source.as_ref().unwrap_or(&slowest.op.name).clone();
    let is_main = slowest.time.self_ps as f64 > MOSTLY_SHARE * all_ps as f64;
    (is_main && runs_in_step > 1).then_some(RepeatedReduction { origin, runs_in_step })
}

/// A host is named if all its devices are late, and else the latest device.
pub(super) fn straggler(reports: &Reports) -> Option<Finding> {
    let steps = reports.steps;
    let latest = |members: &[Member]| {
        members.iter().rev().filter(|member| member.is_straggler).max_by_key(|member| member.late_ps).cloned()
    };
    let is_wholly_late =
        |host: &Member| steps.devices.iter().all(|device| device.host != host.host || device.is_straggler);
    let member = latest(&steps.hosts)
        .filter(is_wholly_late)
        .or_else(|| latest(&steps.devices))
        .or_else(|| latest(&steps.hosts))?;
    let time_ps = u128::from(member.late_ps?) * steps.summary()?.steps as u128;
    let is_own =
        |gaps: &&DeviceGaps| gaps.process == member.host && (member.device.is_none() || gaps.device == member.device);
    let cause = main_cause(reports.gaps.iter().filter(is_own), |_| true);
    // What its peers wait for too makes it no later than them.
    let shared_ps = main_cause(reports.gaps.iter().filter(|gaps| !is_own(gaps)), |_| true)
        .filter(|theirs| cause.as_ref().is_some_and(|own| own.name == theirs.name))
        .map_or(0, |theirs| theirs.time_ps);
    let cause = cause.map(|own| IdleCause { time_ps: own.time_ps.saturating_sub(shared_ps), ..own });
    let cause = cause.filter(|cause| cause.is_much_of(time_ps));
    finding(Problem::Straggler { member, has_other_hosts: steps.hosts.len() > 1, cause }, time_ps)
}
