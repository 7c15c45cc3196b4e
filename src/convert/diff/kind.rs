//! The figures of one kind of step in one run.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::baseline::one_line_per_entry;
use super::keys::{Grouping, Rows};
use super::statistics::Estimate;
use crate::convert::Activity;
use crate::convert::steps::{Breakdown, Step, StepReport, StepSource, Summary};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Statistic {
    /// The geometric mean of the durations.
    StepTime,
    /// The geometric mean of the time from a step's start to that of the next step of any kind.
    StepPeriod,
    /// The mean time from a step's start to that of the next step of its own kind. It leaves nothing out.
    MeanPeriod,
    BusyTime,
    /// The median duration. It and the next two are what a baseline of format 1 has.
    MedianTime,
    /// The median of the periods that lead to a step of the same kind.
    MedianLoopPeriod,
    /// The mean of the periods that lead to a step of the same kind.
    MeanLoopPeriod,
}

/// The complete steps of one kind, or the whole of a capture that has none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Kind {
    pub name: Option<String>,
    pub is_marked: bool,
    pub steps: usize,
    #[serde(serialize_with = "one_line_per_entry")]
    pub times: BTreeMap<Statistic, Estimate>,
    /// The mean of each class that takes any time, with the gap after the step.
    #[serde(serialize_with = "one_line_per_entry")]
    pub breakdown: BTreeMap<String, Estimate>,
    #[serde(skip)]
    pub rows: BTreeMap<Grouping, Rows>,
}

impl Kind {
    /// The kind of each summary, with its steps and as yet without its ops.
    pub fn of_steps<'r>(report: &'r StepReport, summaries: &[&Summary]) -> Vec<(Self, Vec<&'r Step>)> {
        let mut cycles = cycles_ps(&report.steps);
        let mut by_kind = HashMap::<&str, Vec<&Step>>::default();
        for step in report.steps.iter().filter(|step| step.is_counted()) {
            by_kind.entry(&step.kind).or_default().push(step);
        }
        let of_summary = |summary: &&Summary| {
            let steps = by_kind.remove(&*summary.kind).unwrap_or_default();
            (Self::new(&summary.kind, &steps, &cycles.remove(&*summary.kind).unwrap_or_default(), report), steps)
        };
        summaries.iter().map(of_summary).collect()
    }

    fn new(name: &str, steps: &[&Step], cycles_ps: &[u64], report: &StepReport) -> Self {
        let values = |figure: fn(&Step) -> Option<u64>| steps.iter().filter_map(|step| figure(step)).collect();
        let durations_ps: Vec<u64> = values(|step| Some(step.duration_ps));
        let loop_periods_ps: Vec<u64> = values(Step::loop_period_ps);
        let times = [
            (Statistic::StepTime, Estimate::geometric_mean(&durations_ps)),
            (Statistic::StepPeriod, Estimate::geometric_mean(&values(|step| step.period_ps))),
            (Statistic::MeanPeriod, Estimate::mean(cycles_ps)),
            (Statistic::MedianTime, Estimate::median(&durations_ps)),
            (Statistic::MedianLoopPeriod, Estimate::median(&loop_periods_ps)),
            (Statistic::MeanLoopPeriod, Estimate::mean(&loop_periods_ps)),
        ];
        let mut by_class = Activity::ALL.map(|class| (class, Vec::with_capacity(steps.len())));
        // The last step of a capture lacks the gap after it, and gets the mean of the others.
        let followed = Step::with_periods(steps);
        let gaps = followed.iter().fold(Breakdown::default(), |sum, step| sum.plus(&report.times(step).gap));
        let mean_gap = gaps.per(followed.len());
        for step in steps {
            let times = report.times(step);
            let whole = times.breakdown.plus(if step.period_ps.is_some() { &times.gap } else { &mean_gap });
            for (class, values_ps) in &mut by_class {
                values_ps.push(whole.of(*class));
            }
        }
        let means = by_class.iter().filter_map(|(class, values)| Some((class.name().into(), Estimate::mean(values)?)));
        Self {
            name: Some(name.into()),
            is_marked: steps.iter().all(|step| step.source == StepSource::Marker),
            steps: steps.len(),
            times: times.into_iter().filter_map(|(statistic, estimate)| Some((statistic, estimate?))).collect(),
            breakdown: means.filter(|(_, mean)| mean.ps > 0).collect(),
            rows: BTreeMap::new(),
        }
    }
}

/// For each kind, the times from the start of a complete step to that of the next step of the kind.
fn cycles_ps(steps: &[Step]) -> HashMap<&str, Vec<u64>> {
    let mut cycles = HashMap::<&str, Vec<u64>>::default();
    let mut last_starts_ps = HashMap::<&str, u64>::default();
    let mut now_ps = 0_u64;
    for (place, step) in steps.iter().enumerate() {
        if let Some(last_ps) = last_starts_ps.remove(&*step.kind) {
            cycles.entry(&step.kind).or_default().push(now_ps - last_ps);
        }
        let is_next_selected = steps.get(place + 1).is_some_and(|next| next.index == step.index + 1);
        if let Some(period_ps) = step.period_ps.filter(|_| is_next_selected) {
            last_starts_ps.extend(step.is_counted().then_some((&*step.kind, now_ps)));
            now_ps = now_ps.saturating_add(period_ps);
        } else {
            last_starts_ps = HashMap::default();
            cycles.entry(&step.kind).or_default().extend(step.loop_period_ps().filter(|_| step.is_counted()));
        }
    }
    cycles
}
