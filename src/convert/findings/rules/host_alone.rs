//! The rules on a host that runs the ops itself: what it does between them.

use super::host::{is_own_work, warm_up_time};
use super::{Finding, LARGE_SHARE, Problem, Reports, captured_span, finding};
use crate::convert::findings::idle::{main_cause, unrecorded_ps};
use crate::convert::steps::{LEAST_STEPS_OF_JOB, StepReport};
use crate::timeline::Activity;
use crate::xplane::Timespan;

/// Under the Python tracer, a framework's own Python between the ops of a healthy job stays below this part of the time.
const STALL_SHARE: f64 = 0.2;

pub(super) fn host_without_devices(reports: &Reports) -> Option<Finding> {
    reports.ops.active_devices().next().is_none().then_some(())?;
    let captured = captured_span(reports.inventory)?;
    let job = job_span(reports.steps).unwrap_or(captured);
    let unrecorded = unrecorded_time(reports, Timespan::between(job.begin_ps(), captured.end_ps()));
    let stall = stall(reports, job);
    unrecorded.into_iter().chain(stall).max_by_key(|finding| finding.at_stake_ps)
}

/// From the first step of the main kind to the end of the last step, if the steps are enough to be the job.
fn job_span(steps: &StepReport) -> Option<Timespan> {
    let summary = steps.summary().filter(|summary| summary.steps >= LEAST_STEPS_OF_JOB)?;
    let from_first = steps.steps.iter().skip_while(|step| step.kind != summary.kind);
    from_first.map(|step| step.extent).reduce(Timespan::hull)
}

/// The part that some time is of a span without its warm-up steps.
fn share_of(time_ps: u128, span: Timespan, steps: &StepReport) -> f64 {
    let whole_ps = span.duration_ps().saturating_sub(warm_up_time(steps).total_ps());
    (time_ps as f64 / whole_ps.max(1) as f64).min(1.0)
}

fn stall(reports: &Reports, job: Timespan) -> Option<Finding> {
    let mut hosts = reports.gaps.to_vec();
    // The end of a job, which frees its memory and saves it, holds up no step.
    for host in &mut hosts {
        host.gaps.retain(|gap| gap.longest.start_ps < Some(job.end_ps()));
    }
    let cause = main_cause(hosts.iter(), is_own_work)?;
    let time_ps = cause.time_ps;
    let share = Some(share_of(time_ps, job, reports.steps)).filter(|share| *share >= STALL_SHARE)?;
    finding(Problem::HostStall { share, cause }, time_ps)
}

fn unrecorded_time(reports: &Reports, span: Timespan) -> Option<Finding> {
    let in_warm_up_ps = warm_up_time(reports.steps).of(Activity::Idle);
    let between_ops_ps = unrecorded_ps(reports.gaps).saturating_sub(in_warm_up_ps.into());
    // Without any op there is no gap between ops, and only the steps tell what time is missing.
    let without_ops = reports.steps.summary().filter(|_| reports.ops.ops.is_empty());
    let time_ps = between_ops_ps.max(without_ops.map_or(0, |summary| summary.time.of(Activity::Idle).into()));
    let share = Some(share_of(time_ps, span, reports.steps)).filter(|share| *share >= LARGE_SHARE)?;
    finding(Problem::UnrecordedTime { share }, time_ps)
}
