//! The confidence interval of a growth, from the steps of each run and from the drift between runs.

use std::cell::RefCell;
use std::collections::BTreeMap;

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::Estimate;

/// The chance that any of a family of intervals misses its true value.
const MISS_RATE: f64 = 0.05;
/// With this many standard errors to spare, a true growth is proven four times in five.
const POWER_ERRORS: f64 = 0.84;
/// One run in this many is left out at each end of a side's value. A busy machine slows whole runs, and one of those in
/// a base must not hide a regression.
const RUNS_PER_TRIMMED_RUN: usize = 5;
/// What is advised where one sample says nothing of how many are needed.
const FIRST_STEPS: usize = 10;
const FIRST_RUNS: usize = 3;
/// Nobody records more runs than this, so the search for a sufficient number ends here.
const MOST_RUNS: usize = 1000;

/// Where the true growth lies, as fractions. The upper end can be infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    /// The least growth that fits the data.
    pub low: f64,
    /// The most.
    pub high: f64,
}

/// What would tell a growth from noise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// About this many steps in each run.
    Steps(usize),
    /// About this many runs on each side.
    Runs(usize),
}

/// One figure of one side of a comparison, over its current runs.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::convert::diff) struct Figure {
    pub value: f64,
    /// Whether it is a geometric mean, whose logarithm is the mean.
    pub is_geometric: bool,
    /// The variance of `value` that the steps cause, unless some run has only one.
    of_steps: Option<Variance>,
    /// The squared distances of the runs' logarithms from the means of their levels.
    drift_squares: f64,
    drift_degrees: usize,
    runs: usize,
    /// The fewest steps that any run has.
    samples: usize,
}

#[derive(Clone, Copy, Debug)]
struct Variance {
    value: f64,
    degrees: f64,
}

impl Variance {
    /// That of a sum of independent figures, with the degrees of freedom of Welch and Satterthwaite.
    fn plus(self, other: Self) -> Self {
        let value = self.value + other.value;
        let degrees = value.powi(2) / (self.value.powi(2) / self.degrees + other.value.powi(2) / other.degrees);
        Self { value, degrees: if value > 0.0 { degrees } else { self.degrees + other.degrees } }
    }
}

impl Figure {
    /// `levels` are stretches of runs between the changes of a history. The last gives the value, and all the drift.
    pub fn of(levels: &[Vec<Estimate>]) -> Option<Self> {
        let current = levels.last().filter(|runs| !runs.is_empty())?;
        let runs = current.len();
        let own_variance = |run: &Estimate| {
            let degrees = run.degrees_of_freedom() as f64;
            (degrees > 0.0).then(|| Variance { value: (run.error_ps as f64 / runs as f64).powi(2), degrees })
        };
        let variances: Option<Vec<Variance>> = current.iter().map(own_variance).collect();
        let mut figure = Self {
            value: current.iter().map(|run| run.ps as f64).sum::<f64>() / runs as f64,
            of_steps: variances.and_then(|variances| variances.into_iter().reduce(Variance::plus)),
            runs,
            samples: current.iter().map(|run| run.samples).min()?,
            ..Self::default()
        };
        for (nth, level) in levels.iter().enumerate().filter(|(_, level)| level.len() > 1) {
            let is_current = nth + 1 == levels.len();
            if level.iter().any(|run| run.ps == 0) {
                // What some runs have and others lack can drift by any factor.
                if is_current && figure.value > 0.0 {
                    figure.drift_squares = f64::INFINITY;
                    figure.drift_degrees += runs - 1;
                }
                continue;
            }
            let logarithms = level.iter().map(|run| (run.ps as f64 / level[0].ps as f64).ln());
            let mean = logarithms.clone().sum::<f64>() / level.len() as f64;
            figure.drift_squares += logarithms.clone().map(|logarithm| (logarithm - mean).powi(2)).sum::<f64>();
            figure.drift_degrees += level.len() - 1;
            if is_current {
                figure.value = level[0].ps as f64 * trimmed_mean(logarithms.collect()).exp();
            }
        }
        Some(figure)
    }
}

fn trimmed_mean(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let trimmed = values.len() / RUNS_PER_TRIMMED_RUN;
    let middle = &values[trimmed..values.len() - trimmed];
    middle.iter().sum::<f64>() / middle.len() as f64
}

/// The confidence that each of a family of intervals has, so that all hold together, by Bonferroni's rule.
pub(in crate::convert::diff) struct Confidence {
    miss_rate: f64,
    /// By degrees of freedom. Thousands of ops share a few of them.
    quantiles: RefCell<BTreeMap<usize, f64>>,
}

impl Confidence {
    pub fn for_family(intervals: usize) -> Self {
        Self::with_miss_rate(MISS_RATE / intervals.max(1) as f64)
    }

    pub(super) fn with_miss_rate(miss_rate: f64) -> Self {
        Self { miss_rate, quantiles: RefCell::default() }
    }

    /// The standard errors from a value to each end of its interval, by Student's t.
    pub(super) fn errors(&self, degrees: usize) -> f64 {
        *self.quantiles.borrow_mut().entry(degrees).or_insert_with(|| {
            StudentsT::new(0.0, 1.0, degrees as f64).map_or(f64::INFINITY, |t| -t.inverse_cdf(self.miss_rate / 2.0))
        })
    }

    /// The wider of what the steps and what the runs allow. It is unknown if neither repeat.
    pub fn interval(&self, base: &Figure, new: &Figure) -> Option<Interval> {
        let both = self.ratio_by_steps(base, new).into_iter().chain(self.ratio_by_runs(base, new));
        let (low, high) = both.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
        Some(Interval { low: low - 1.0, high: high - 1.0 })
    }

    /// Fieller's interval for a ratio of means. It leaves out 1 exactly if Welch's test finds a difference. For
    /// geometric means it is Welch's interval of the logarithms.
    fn ratio_by_steps(&self, base: &Figure, new: &Figure) -> Option<(f64, f64)> {
        let (of_base, of_new) = base.of_steps.zip(new.of_steps)?;
        if base.is_geometric {
            let relative = |of: Variance, value: f64| Variance { value: of.value / value.max(1.0).powi(2), ..of };
            let sum = relative(of_base, base.value).plus(relative(of_new, new.value));
            return Some(ratio_within(base, new, self.errors(sum.degrees.round() as usize) * sum.value.sqrt()));
        }
        let errors_squared = self.errors(of_base.plus(of_new).degrees.round() as usize).powi(2);
        let base_term = base.value.powi(2) - errors_squared * of_base.value;
        let new_term = new.value.powi(2) - errors_squared * of_new.value;
        let discriminant = errors_squared * (of_base.value * new_term + of_new.value * base.value.powi(2));
        let sum = base.value * new.value + discriminant.max(0.0).sqrt();
        Some((
            if new_term > 0.0 { new_term / sum } else { 0.0 },
            if base_term > 0.0 { sum / base_term } else { f64::INFINITY },
        ))
    }

    /// The two-sample t interval of the runs' logarithms. For one new run it is the base's prediction interval.
    fn ratio_by_runs(&self, base: &Figure, new: &Figure) -> Option<(f64, f64)> {
        let (deviation, degrees) = drift(base, new)?;
        let error = deviation * (1.0 / base.runs as f64 + 1.0 / new.runs as f64).sqrt();
        Some(ratio_within(base, new, self.errors(degrees) * error))
    }

    /// What would prove a growth of the size that was seen.
    pub fn need(&self, base: &Figure, new: &Figure, has_steps: bool) -> Need {
        let is_drift = self.ratio_by_runs(base, new).is_some_and(|(low, _)| low <= 1.0);
        if let Some((deviation, _)) = drift(base, new).filter(|_| is_drift) {
            let growth = (new.value / base.value).ln();
            let suffice = |runs: &usize| {
                (self.errors(2 * runs - 2) + POWER_ERRORS) * deviation * (2.0 / *runs as f64).sqrt() < growth
            };
            return Need::Runs((base.runs.min(new.runs) + 1..MOST_RUNS).find(suffice).unwrap_or(MOST_RUNS));
        }
        let Some((of_base, of_new)) = base.of_steps.zip(new.of_steps) else {
            return if has_steps { Need::Steps(FIRST_STEPS) } else { Need::Runs(FIRST_RUNS) };
        };
        let variance_of_one_step = of_base.value * base.samples as f64 + of_new.value * new.samples as f64;
        let errors = self.errors(2 * (FIRST_STEPS - 1)) + POWER_ERRORS;
        let steps = variance_of_one_step * (errors / (new.value - base.value)).powi(2);
        Need::Steps((steps.ceil() as usize).max(base.samples.min(new.samples) + 1).max(FIRST_STEPS))
    }
}

/// The ratios whose logarithms are within a margin of that of the observed ratio.
fn ratio_within(base: &Figure, new: &Figure, margin: f64) -> (f64, f64) {
    let ratio = new.value / base.value;
    let factor = margin.exp();
    if factor.is_finite() && !ratio.is_nan() { (ratio / factor, ratio * factor) } else { (0.0, f64::INFINITY) }
}

/// The standard deviation of a run's logarithm, pooled over both sides, and its degrees of freedom.
fn drift(base: &Figure, new: &Figure) -> Option<(f64, usize)> {
    let degrees = Some(base.drift_degrees + new.drift_degrees).filter(|&degrees| degrees > 0)?;
    Some((((base.drift_squares + new.drift_squares) / degrees as f64).sqrt(), degrees))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figure(runs: &[(u64, u64, usize)]) -> Figure {
        Figure::of(&[runs.iter().map(|&(ps, error_ps, samples)| Estimate { ps, error_ps, samples }).collect()]).unwrap()
    }

    fn percents(base: &[(u64, u64, usize)], new: &[(u64, u64, usize)]) -> Option<[f64; 2]> {
        let interval = Confidence::for_family(1).interval(&figure(base), &figure(new))?;
        Some([interval.low, interval.high].map(|end| (end * 1000.0).round() / 10.0))
    }

    #[test]
    fn quantiles_are_those_of_the_tables() {
        let errors = |family, degrees| (Confidence::for_family(family).errors(degrees) * 1000.0).round();
        assert_eq!([errors(1, 1), errors(1, 18), errors(5, 7), errors(500, 10)], [12_706.0, 2101.0, 3499.0, 6211.0]);
    }

    #[test]
    fn against_an_exact_base_the_interval_is_that_of_the_new_mean() {
        // 1100 ± 2.262 × 10.
        assert_eq!(percents(&[(1000, 0, 50)], &[(1100, 10, 50)]), Some([7.7, 12.3]));
        assert_eq!(percents(&[(1000, 0, 1)], &[(1100, 0, 1)]), None);
    }

    #[test]
    fn one_slow_run_of_five_does_not_raise_the_base() {
        let runs = [1000, 1500, 1000, 990, 1000].map(|ps| (ps, 1, 50));
        assert_eq!(figure(&runs).value.round(), 1000.0);
    }

    #[test]
    fn several_runs_give_their_prediction_interval() {
        // The logarithms are 0 and ±0.0953, so the factor is exp(4.303 × 0.0953 × 1.155) = 1.606.
        let base = [(10_000, 1, 50), (11_000, 1, 50), (12_100, 1, 50)];
        assert_eq!(percents(&base, &[(22_000, 1, 50)]), Some([24.6, 221.1]));
    }
}
