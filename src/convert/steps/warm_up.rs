//! The first steps of a job, which compile it and so say nothing about the others.

use foldhash::HashMap;

use super::packed::Means;
use super::{LEAST_STEPS_OF_JOB, Step};
use crate::timeline::Activity;

/// A function is often compiled a second time, once its own results are its arguments.
const MOST_WARM_UP_STEPS: usize = 2;
/// Tracing and the first touch of memory can take the rest of such a step.
const LEAST_COMPILE_SHARE: f64 = 0.3;
/// A program that starts its capture less than this (10 ms) before a step has itself chosen the steps that count.
const LEAST_START_UP_PS: i64 = 10_000_000_000;

/// The indices of the first few complete steps of each kind, if the capture can hold the start of the job.
pub(super) fn first_steps(steps: &[Step]) -> Vec<Vec<usize>> {
    if steps.first().is_none_or(|first| first.extent.begin_ps() < LEAST_START_UP_PS) {
        return Vec::new();
    }
    let mut by_kind = HashMap::<&str, Vec<usize>>::default();
    for step in steps.iter().filter(|step| !step.is_partial) {
        let first = by_kind.entry(&step.kind).or_default();
        first.extend((first.len() < MOST_WARM_UP_STEPS + LEAST_STEPS_OF_JOB).then_some(step.index));
    }
    by_kind.into_values().collect()
}

/// Flags those of the [`first_steps`] that compile, if several selected ones follow that hardly do.
pub(super) fn flag_warm_up(selected: &mut [Step], first_steps: &[Vec<usize>], means: &Means) {
    for indices in first_steps {
        let place_of = |index: &usize| selected.binary_search_by_key(index, |step| step.index).ok();
        let places: Vec<usize> = indices.iter().map_while(place_of).collect();
        let compiles = |place: &&usize| {
            let (times, _) = means.get(selected[**place].row as usize);
            let whole = times.breakdown.plus(&times.gap);
            whole.of(Activity::Compile) as f64 > LEAST_COMPILE_SHARE * whole.total_ps() as f64
        };
        let (cold, warm) = places.split_at(places.iter().take_while(compiles).count());
        // One may still compile something else, such as the first evaluation.
        if warm.len() >= LEAST_STEPS_OF_JOB && warm.iter().filter(compiles).count() <= 1 {
            for &place in cold {
                selected[place].is_warm_up = true;
            }
        }
    }
}
