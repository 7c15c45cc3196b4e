//! What the complete steps of each kind have in common, and which steps stand out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::names::{Purpose, VARIANT_SIGN, is_named_training};
use super::packed::Means;
use super::percentiles::{median, percentile, sorted};
use super::{Breakdown, Step, Utilization};
use crate::timeline::Activity;

/// A kind with less of the time than this is not what the job is about, however many steps it has.
const MAIN_KIND_SHARE: f64 = 0.1;
/// An outlier is this many median deviations over the median, which noise hardly ever is,
const OUTLIER_DEVIATIONS: u64 = 5;
/// and at least this part over it, since very even steps have next to no deviation.
const OUTLIER_EXCESS: f64 = 0.25;
/// Of two steps, neither is the odd one.
const LEAST_STEPS_FOR_OUTLIERS: usize = 3;

/// Figures over the complete steps of one kind. Percentiles are nearest-rank.
#[derive(Clone, Debug)]
pub struct Summary {
    /// What those steps are called.
    pub kind: Arc<str>,
    /// How many there are.
    pub steps: usize,
    /// The median duration.
    pub median_ps: u64,
    /// The 90th percentile of the durations.
    pub p90_ps: u64,
    /// The shortest duration.
    pub min_ps: u64,
    /// The longest duration.
    pub max_ps: u64,
    /// The mean duration.
    pub mean_ps: u64,
    /// The sample standard deviation of the durations, if there are several.
    pub stddev_ps: Option<u64>,
    /// The median time from one start to the next.
    pub median_period_ps: Option<u64>,
    /// The throughput, going by the mean period.
    pub steps_per_s: Option<f64>,
    /// The sum of their breakdowns and of the gaps between them.
    pub time: Breakdown,
    /// The sum of their breakdowns alone.
    pub time_in_steps: Breakdown,
    /// Their mean breakdown, with the mean of the gaps that were recorded. The last step of a capture has no gap.
    pub mean_time: Breakdown,
    /// What most limits them.
    pub bound: StepBound,
    /// Their operations, and the part of the peak that those are.
    pub utilization: Utilization,
    /// On a TPU, the mean self time of each HLO category in a step.
    pub categories_ps: Vec<(Arc<str>, u64)>,
}

/// What most limits a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepBound {
    /// One class of time.
    Class(Activity),
    /// The devices are idle while other devices compute.
    Peers,
}

impl StepBound {
    /// The class that its time is in.
    pub fn activity(self) -> Activity {
        if let Self::Class(activity) = self { activity } else { Activity::Idle }
    }

    /// Its time in a breakdown.
    pub fn time_ps(self, time: &Breakdown) -> u64 {
        match self {
            Self::Peers => time.peer_wait_ps(),
            Self::Class(Activity::Idle) => time.of(Activity::Idle) - time.peer_wait_ps(),
            Self::Class(activity) => time.of(activity),
        }
    }

    /// The time of several in a breakdown.
    pub fn sum_ps(bounds: &[Self], time: &Breakdown) -> u128 {
        bounds.iter().map(|bound| u128::from(bound.time_ps(time))).sum()
    }

    /// The largest class in the largest group. A slow host shows as several classes, which together can outweigh a
    /// device that outweighs each.
    fn of(time: &Breakdown) -> Self {
        use Activity::*;
        use StepBound::{Class, Peers};
        let groups: [&[Self]; 7] = [
            &[Class(KernelLaunch), Class(HostCompute), Class(Idle)],
            &[Class(Compile)],
            &[Class(Input)],
            &[Class(DeviceToDevice), Class(HostToDevice), Class(DeviceToHost)],
            &[Peers],
            &[Class(Collectives)],
            &[Class(DeviceCompute)],
        ];
        let largest = groups.into_iter().max_by_key(|group| Self::sum_ps(group, time));
        largest.into_iter().flatten().copied().max_by_key(|bound| bound.time_ps(time)).unwrap_or(Class(Idle))
    }
}

impl Summary {
    /// Whether a step is one of those that it is over.
    pub fn covers(&self, step: &Step) -> bool {
        step.is_counted() && step.kind == self.kind
    }

    /// The part of a mean step and its gap that some classes take.
    pub fn share(&self, bounds: &[StepBound]) -> f64 {
        StepBound::sum_ps(bounds, &self.mean_time) as f64 / self.mean_time.total_ps().max(1) as f64
    }

    /// Whether its name says that it evaluates a model.
    pub fn is_evaluation(&self) -> bool {
        Purpose::of(&self.kind) != Purpose::Work && !self.kind.contains(VARIANT_SIGN)
    }

    /// The wall time of one of its steps. Where kinds take turns, that is its own time and the gap before it.
    pub(super) fn mean_period_ps(&self, steps: &[&Step]) -> f64 {
        let periods = steps.iter().filter_map(|step| step.loop_period_ps());
        match periods.clone().count() {
            0 => self.mean_time.total_ps() as f64,
            count => periods.map(|period_ps| period_ps as f64).sum::<f64>() / count as f64,
        }
    }

    /// The places of the complete steps of each kind. The main kind comes first, and the others by falling time.
    pub(super) fn sort_by_kind(steps: &[Step], training_modules: &BTreeSet<String>) -> Vec<Vec<u32>> {
        let mut by_kind = BTreeMap::<&str, Vec<u32>>::new();
        for (place, step) in (0..).zip(steps).filter(|(_, step)| step.is_counted()) {
            by_kind.entry(&step.kind).or_default().push(place);
        }
        let time_ps =
            |places: &[u32]| places.iter().map(|&place| u128::from(steps[place as usize].duration_ps)).sum::<u128>();
        let mut kinds: Vec<(&str, u128, Vec<u32>)> =
            by_kind.into_iter().map(|(kind, places)| (kind, time_ps(&places), places)).collect();
        kinds.sort_by_key(|(_, time_ps, _)| Reverse(*time_ps));
        let least_ps = MAIN_KIND_SHARE * kinds.iter().map(|(_, time_ps, _)| *time_ps as f64).sum::<f64>();
        let rank = |(kind, time_ps, places): &(&str, u128, Vec<u32>)| {
            let is_training = is_named_training(kind) || training_modules.contains(*kind);
            ((*time_ps as f64) < least_ps, Purpose::of(kind), !is_training, Reverse(places.len()))
        };
        if let Some(main) = (0..kinds.len()).min_by_key(|&nth| rank(&kinds[nth])) {
            kinds[..=main].rotate_right(1);
        }
        kinds.into_iter().map(|(.., places)| places).collect()
    }

    /// Sums up the steps at some places, and flags the outliers among them.
    pub(super) fn of(steps: &mut [Step], places: &[u32], means: &Means, category_names: &[Arc<str>]) -> Option<Self> {
        let own = || places.iter().map(|&place| &steps[place as usize]);
        let durations = sorted(own().map(|step| step.duration_ps));
        let mut periods = sorted(own().filter_map(Step::loop_period_ps));
        let period_limit_ps = outlier_limit(&periods);
        if periods.is_empty() {
            // Kinds take turns, and each round has one step of this one.
            let starts_ps =
                own().zip(own().skip(1)).map(|(step, next)| (step.extent.begin_ps(), next.extent.begin_ps()));
            periods = sorted(starts_ps.map(|(start_ps, next_ps)| next_ps.abs_diff(start_ps)));
        }
        let mut time_in_steps = Breakdown::default();
        let mut gaps = Breakdown::default();
        let mut gap_count = own().filter(|step| step.loop_period_ps().is_some()).count();
        // What the host does between two kinds of step prepares the later one.
        for pair in places.iter().skip(1).map(|&place| &steps[place as usize - 1..=place as usize]) {
            if pair[0].is_before_other_kind && pair[0].index + 1 == pair[1].index {
                gaps = gaps.plus(&means.get(pair[0].row as usize).0.gap);
                gap_count += 1;
            }
        }
        let mut categories = BTreeMap::<u32, u128>::new();
        for step in own() {
            let (times, categories_ps) = means.get(step.row as usize);
            time_in_steps = time_in_steps.plus(&times.breakdown);
            gaps = if step.is_before_other_kind { gaps } else { gaps.plus(&times.gap) };
            for (category, time_ps) in categories_ps {
                *categories.entry(category).or_default() += u128::from(time_ps);
            }
        }
        let sum = |values: &[u64]| values.iter().map(|&value| u128::from(value)).sum::<u128>();
        let per_step = |sum_ps: u128| (sum_ps / places.len() as u128) as u64;
        let kind = own().next()?.kind.clone();
        let mean_ps = per_step(sum(&durations));
        let squares: f64 = durations.iter().map(|&duration_ps| (duration_ps.abs_diff(mean_ps) as f64).powi(2)).sum();
        let time = time_in_steps.plus(&gaps);
        let mean_time = time_in_steps.per(places.len()).plus(&gaps.per(gap_count.min(places.len())));
        let duration_limit_ps = outlier_limit(&durations);
        for &place in places {
            let step = &mut steps[place as usize];
            step.is_outlier = step.duration_ps > duration_limit_ps || step.loop_period_ps() > Some(period_limit_ps);
        }
        Some(Self {
            kind,
            steps: places.len(),
            median_ps: percentile(&durations, 50)?,
            p90_ps: percentile(&durations, 90)?,
            min_ps: *durations.first()?,
            max_ps: *durations.last()?,
            mean_ps,
            stddev_ps: (durations.len() > 1).then(|| (squares / (durations.len() - 1) as f64).sqrt().round() as u64),
            median_period_ps: percentile(&periods, 50),
            steps_per_s: (sum(&periods) > 0).then(|| periods.len() as f64 * 1e12 / sum(&periods) as f64),
            bound: StepBound::of(&mean_time),
            time,
            mean_time,
            time_in_steps,
            utilization: Utilization::default(),
            categories_ps: categories
                .into_iter()
                .map(|(category, sum_ps)| (category_names[category as usize].clone(), per_step(sum_ps)))
                .collect(),
        })
    }
}

fn outlier_limit(sorted: &[u64]) -> u64 {
    let Some(middle) = percentile(sorted, 50).filter(|_| sorted.len() >= LEAST_STEPS_FOR_OUTLIERS) else {
        return u64::MAX;
    };
    let deviation = median(sorted.iter().map(|value| value.abs_diff(middle))).unwrap_or(0);
    middle.saturating_add(deviation.saturating_mul(OUTLIER_DEVIATIONS).max((OUTLIER_EXCESS * middle as f64) as u64))
}
