//! What the complete steps have in common, and which steps stand out.

use std::collections::BTreeMap;

use super::percentiles::{median, percentile, sorted};
use super::{Breakdown, Member, Step};
use crate::convert::evidence::Evidence;
use crate::convert::ops::Activity;

/// Figures over the complete steps of the commonest kind. Percentiles are nearest-rank.
#[derive(Clone, Debug)]
pub struct Summary {
    /// What those steps are called.
    pub kind: String,
    /// How many there are.
    pub steps: usize,
    /// Of their durations.
    pub median_ps: u64,
    /// Likewise.
    pub p90_ps: u64,
    /// Likewise.
    pub min_ps: u64,
    /// Likewise.
    pub max_ps: u64,
    /// Likewise.
    pub mean_ps: u64,
    /// Their sample standard deviation, if there are several.
    pub stddev_ps: Option<u64>,
    /// The median time from one start to the next.
    pub median_period_ps: Option<u64>,
    /// The throughput, going by the mean period.
    pub steps_per_s: Option<f64>,
    /// The sum of their breakdowns and of the gaps between them.
    pub time: Breakdown,
    /// The class that most limits the job.
    pub bound: Activity,
    /// Each device's usual part in a step.
    pub devices: Vec<Member>,
    /// Each host's.
    pub hosts: Vec<Member>,
}

impl Summary {
    /// Whether a step is one of those that it is over.
    pub fn covers(&self, step: &Step) -> bool {
        counts(step, &self.kind)
    }

    /// The periods that it is over. `all` are the report's steps.
    pub(in crate::convert) fn periods_ps(&self, all: &[Step]) -> impl Iterator<Item = u64> {
        periods_ps(all, &self.kind)
    }
}

fn counts(step: &Step, kind: &str) -> bool {
    !step.is_partial && step.slowest().kind == kind
}

fn periods_ps(all: &[Step], kind: &str) -> impl Iterator<Item = u64> {
    all.iter().filter(move |step| counts(step, kind) && leads_on(step, all)).filter_map(|step| step.period_ps)
}

/// The time up to a step of another kind, such as an evaluation, is not that of the loop.
fn leads_on(step: &Step, all: &[Step]) -> bool {
    let next = step.next_index.and_then(|index| all.binary_search_by_key(&index, |step| step.index).ok());
    next.is_none_or(|next| all[next].slowest().kind == step.slowest().kind)
}

/// The kind with the most complete steps.
pub(super) fn main_kind<'s>(complete_kinds: impl Iterator<Item = &'s str>) -> Option<&'s str> {
    let mut counts = BTreeMap::<&str, usize>::new();
    complete_kinds.for_each(|kind| *counts.entry(kind).or_default() += 1);
    // Training comes before evaluation that has as many steps.
    counts.into_iter().rev().max_by_key(|(kind, count)| (*count, kind.starts_with("train"))).map(|(kind, _)| kind)
}

/// Covers the steps of `wanted_kind` if any is complete, and flags the outliers. The hosts and devices are left to the
/// caller.
pub(super) fn summarize(steps: &mut [Step], wanted_kind: Option<&str>, evidence: &mut Evidence) -> Option<Summary> {
    let complete = || steps.iter().filter(|step| !step.is_partial);
    let kinds = || complete().map(|step| step.slowest().kind.as_str());
    let kind = wanted_kind.filter(|&wanted| kinds().any(|kind| kind == wanted)).or_else(|| main_kind(kinds()));
    let Some(kind) = kind.map(str::to_owned) else {
        if !steps.is_empty() {
            evidence.note("the capture's ends cut off every selected step, so there is no summary; record for longer");
        }
        return None;
    };
    let counts = |step: &Step| counts(step, &kind);
    let counted: Vec<&Step> = steps.iter().filter(|step| counts(step)).collect();
    if counted.len() < complete().count() {
        evidence.note(format!("the summary covers the steps called '{kind}'; --filter selects others"));
    }
    let durations = sorted(counted.iter().map(|step| step.duration_ps()));
    let leads_on = |step: &&&Step| leads_on(step, steps);
    let periods = sorted(periods_ps(steps, &kind));
    let sum = |values: &[u64]| values.iter().map(|&value| u128::from(value)).sum::<u128>();
    let mean_ps = (sum(&durations) / durations.len() as u128) as u64;
    let squares: f64 = durations.iter().map(|&duration_ps| (duration_ps.abs_diff(mean_ps) as f64).powi(2)).sum();
    let gaps = counted.iter().filter(leads_on).map(|step| &step.slowest().gap);
    let time =
        counted.iter().map(|step| &step.slowest().breakdown).chain(gaps).fold(Breakdown::default(), Breakdown::plus);
    let median_ps = percentile(&durations, 50)?;
    let summary = Summary {
        steps: counted.len(),
        median_ps,
        p90_ps: percentile(&durations, 90)?,
        min_ps: *durations.first()?,
        max_ps: *durations.last()?,
        mean_ps,
        stddev_ps: (durations.len() > 1).then(|| (squares / (durations.len() - 1) as f64).sqrt().round() as u64),
        median_period_ps: percentile(&periods, 50),
        steps_per_s: (sum(&periods) > 0).then(|| periods.len() as f64 * 1e12 / sum(&periods) as f64),
        bound: bound(&time),
        time,
        devices: Vec::new(),
        hosts: Vec::new(),
        kind: kind.clone(),
    };
    let (duration_limit, period_limit) = (outlier_limit(&durations), outlier_limit(&periods));
    let is_late = |step: &Step| step.period_ps > Some(period_limit) && leads_on(&&step);
    let outliers: Vec<bool> =
        steps.iter().map(|step| counts(step) && (step.duration_ps() > duration_limit || is_late(step))).collect();
    steps.iter_mut().zip(outliers).for_each(|(step, is_outlier)| step.is_outlier = is_outlier);
    Some(summary)
}

/// Well beyond the noise, going by the median deviation, and at least a quarter over the median.
fn outlier_limit(sorted: &[u64]) -> u64 {
    let Some(middle) = percentile(sorted, 50).filter(|_| sorted.len() >= 3) else { return u64::MAX };
    let deviation = median(sorted.iter().map(|value| value.abs_diff(middle))).unwrap_or(0);
    middle.saturating_add(deviation.saturating_mul(5).max(middle / 4))
}

/// The largest class in the largest group. A slow host shows as several classes, which together can outweigh a
/// device that outweighs each.
fn bound(time: &Breakdown) -> Activity {
    use Activity::*;
    let groups: [&[Activity]; 6] = [
        &[KernelLaunch, HostCompute, Idle],
        &[Compile],
        &[Input],
        &[DeviceToDevice, HostToDevice, DeviceToHost],
        &[Collectives],
        &[DeviceCompute],
    ];
    let largest =
        groups.into_iter().max_by_key(|group| group.iter().map(|&class| u128::from(time[class])).sum::<u128>());
    largest.into_iter().flatten().copied().max_by_key(|&class| time[class]).unwrap_or(Idle)
}
