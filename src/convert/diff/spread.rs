//! How much the steps of a run vary, and so how much growth chance explains.

use serde::{Deserialize, Serialize};

/// The distance between the quartiles of a normal distribution, in standard deviations.
const QUARTILE_RANGE: f64 = 1.349;
/// Chance exceeds this many standard errors one time in twenty.
const ERRORS_IN_CHANCE: f64 = 1.645;
/// With fewer steps, one stall cannot be told from a habit.
const LEAST_STEPS_FOR_MEAN: usize = 8;

/// The figures of the steps' durations or periods. A baseline may lack the optional ones.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Spread {
    pub median_ps: u64,
    /// The standard deviation that the quartiles imply, so that one stall cannot hide a regression.
    noise_ps: u64,
    first_quartile_ps: Option<u64>,
    mean_ps: Option<u64>,
    pub trimmed: Option<Trimmed>,
}

/// The mean without the slowest step in each hundred. It shows stalls that come regularly, which the median does not.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Trimmed {
    pub mean_ps: u64,
    /// Its standard error.
    error_ps: u64,
}

fn mean(values: &[u64]) -> f64 {
    values.iter().map(|&value| value as f64).sum::<f64>() / values.len() as f64
}

impl Spread {
    pub fn of(values: impl Iterator<Item = u64>) -> Option<Self> {
        let mut sorted: Vec<u64> = values.collect();
        sorted.sort_unstable();
        let last = sorted.len().checked_sub(1)?;
        let quartile = |nth: usize| {
            let (below, above) = (sorted[last * nth / 4], sorted[(last * nth).div_ceil(4)]);
            below as f64 + (above - below) as f64 * (last * nth % 4) as f64 / 4.0
        };
        Some(Self {
            median_ps: sorted[last / 2],
            noise_ps: ((quartile(3) - quartile(1)) / QUARTILE_RANGE) as u64,
            first_quartile_ps: Some(quartile(1) as u64),
            mean_ps: Some(mean(&sorted) as u64),
            trimmed: (sorted.len() >= LEAST_STEPS_FOR_MEAN).then(|| Trimmed::of(&sorted)),
        })
    }

    /// The growth of the median that chance explains. A new run's slow steps are no excuse for it; its quick ones are.
    pub fn median_noise_ps([base, new]: [Self; 2]) -> u64 {
        base.noise_ps.max(new.first_quartile_ps.map_or(new.noise_ps, |quick_ps| new.median_ps.saturating_sub(quick_ps)))
    }

    /// The growth of the trimmed mean that chance explains.
    pub fn trimmed_noise_ps(both: [Self; 2]) -> u64 {
        let [base_ps, new_ps] = both.map(|one| one.trimmed.map_or(0.0, |trimmed| trimmed.error_ps as f64));
        Self::median_noise_ps(both).max((ERRORS_IN_CHANCE * base_ps.hypot(new_ps)) as u64)
    }

    /// The growth of an op's mean that chance explains. If ops vary on their own, their variances add up to the step's.
    /// Any of them may be the one that a stall hit.
    pub fn op_noise_ps(both: [Self; 2], share_of_all_ops: f64) -> u64 {
        let new = both[1];
        let usual_ps = new.trimmed.map_or(new.median_ps, |trimmed| trimmed.mean_ps);
        let stalls_ps = new.mean_ps.map_or(0, |mean_ps| mean_ps.saturating_sub(usual_ps));
        stalls_ps.saturating_add((Self::median_noise_ps(both) as f64 * share_of_all_ops.sqrt()) as u64)
    }
}

impl Trimmed {
    fn of(sorted: &[u64]) -> Self {
        let kept = &sorted[..sorted.len() - sorted.len().div_ceil(100)];
        let (mean_ps, count) = (mean(kept), kept.len() as f64);
        let squares: f64 = kept.iter().map(|&value| (value as f64 - mean_ps).powi(2)).sum();
        Self { mean_ps: mean_ps as u64, error_ps: (squares / (count - 1.0) / count).sqrt() as u64 }
    }
}
