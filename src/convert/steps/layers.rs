//! Giving each instant to one class.
//!
//! The time of a class is what the union of it and all classes before it covers, less what those before it cover. So
//! the parts add up exactly, whatever the order of the events and however they overlap.

use rayon::prelude::*;

use super::Breakdown;
use crate::convert::coverage::{Coverage, sorted_edges};
use crate::convert::ops::Activity;
use crate::xplane::Timespan;

/// Time during which a class applies. Layers overlap, those of one class too.
pub(super) type Layer = (Activity, Coverage);

/// Time is cut into slabs of about this many spans, which threads share and a cache holds.
const SLAB_SPANS: usize = 1 << 14;
/// Every layer is tried on every slab, so their number must not grow with the layers'.
const MOST_SLABS: usize = 512;
/// A layer that lasts through most of the time is searched for each slab, which has to be worth it.
const SPANS_PER_SEARCH: usize = 32;
const SAMPLES_IN_SLAB: usize = 32;

/// The time of each class within each of `spans`, which may overlap each other to any degree.
pub(super) fn break_down(layers: &[&Layer], spans: &[Timespan]) -> Vec<Breakdown> {
    let (edges, cuts) = (sorted_edges(spans), cuts(layers));
    let edges_before = |at_ps: i64| edges.partition_point(|(edge_ps, _)| *edge_ps <= at_ps && at_ps > i64::MIN);
    let measure = |cut: &[i64]| {
        let ours = edges[edges_before(cut[0])..edges_before(cut[1])].iter().map(|(edge_ps, _)| *edge_ps);
        times_before(layers, Timespan::between(cut[0], cut[1]), ours.chain([cut[1]]))
    };
    let (mut breakdowns, mut past) = (vec![Breakdown::default(); spans.len()], Breakdown::default());
    let mut owners = edges.iter().map(|(_, span)| *span);
    for mut slab in cuts.par_windows(2).map(measure).collect::<Vec<_>>() {
        let whole = slab.pop().unwrap_or_default();
        for (within, span) in slab.into_iter().zip(&mut owners) {
            // A span's start comes before its end.
            let (before, times) = (past.plus(&within), &mut breakdowns[span].0);
            *times = std::array::from_fn(|class| before.0[class] - times[class]);
        }
        past = past.plus(&whole);
    }
    for (breakdown, span) in breakdowns.iter_mut().zip(spans) {
        breakdown.0[Activity::Idle as usize] = span.duration_ps() - breakdown.total_ps();
    }
    breakdowns
}

/// The time of each class but idle from the start of a slab to each of some rising instants in it.
fn times_before(layers: &[&Layer], slab: Timespan, instants_ps: impl Iterator<Item = i64> + Clone) -> Vec<Breakdown> {
    let (mut times, mut so_far) = (vec![Breakdown::default(); instants_ps.clone().count()], Coverage::default());
    for activity in Activity::ALL {
        let class = within(layers, activity, slab);
        if !class.is_empty() {
            so_far = so_far.union(&class);
            for (time, covered_ps) in times.iter_mut().zip(so_far.covered_before(instants_ps.clone())) {
                time.0[activity as usize] = covered_ps - time.total_ps();
            }
        }
    }
    times
}

/// Where slabs start and end.
fn cuts(layers: &[&Layer]) -> Vec<i64> {
    let all = layers.iter().filter_map(|(_, layer)| layer.hull()).reduce(Timespan::hull).unwrap_or_default();
    let is_long = |layer: &Coverage| layer.hull().is_some_and(|hull| hull.duration_ps() > all.duration_ps() / 2);
    let count: usize = layers.iter().map(|(_, layer)| layer.spans().len()).sum();
    let long_layers = layers.iter().filter(|(_, layer)| is_long(layer)).count();
    let stride = SLAB_SPANS.max(count / MOST_SLABS).max(SPANS_PER_SEARCH * long_layers) / SAMPLES_IN_SLAB;
    let samples = layers.iter().flat_map(|(_, layer)| layer.spans()).step_by(stride);
    let mut starts: Vec<i64> = samples.map(|span| span.begin_ps()).collect();
    starts.sort_unstable();
    let inner = starts.into_iter().step_by(SAMPLES_IN_SLAB).skip(1);
    let mut cuts: Vec<i64> = [i64::MIN].into_iter().chain(inner).chain([i64::MAX]).collect();
    cuts.dedup();
    cuts
}

fn within(layers: &[&Layer], activity: Activity, span: Timespan) -> Coverage {
    let of_class = layers.iter().filter(|(class, _)| *class == activity);
    Coverage::joined(of_class.map(|(_, layer)| layer), span)
}

/// The stretches of each of `spans` with their classes, in order.
pub(super) fn paint(layers: &[&Layer], spans: &[Timespan]) -> Vec<Vec<(Timespan, Activity)>> {
    let (wanted, cuts) = (Coverage::from(spans.to_vec()), cuts(layers));
    let slabs = cuts.par_windows(2).map(|cut| paint_slab(layers, &wanted, Timespan::between(cut[0], cut[1])));
    let slabs: Vec<_> = slabs.collect();
    let of_span = |span: &Timespan| {
        let first = cuts[1..].partition_point(|&cut_ps| cut_ps <= span.begin_ps());
        let slabs = slabs.iter().zip(&cuts).skip(first).take_while(|(_, start_ps)| **start_ps < span.end_ps());
        let mut stretches = Vec::<(Timespan, Activity)>::new();
        for (slab, _) in slabs {
            let later = &slab[slab.partition_point(|(stretch, _)| stretch.end_ps() <= span.begin_ps())..];
            stretches.extend(later.iter().map_while(|&(stretch, activity)| {
                Some((stretch.intersection(*span).filter(|part| part.duration_ps() > 0)?, activity))
            }));
        }
        // A cut between slabs does not end a stretch.
        stretches.dedup_by(|(next, class), (last, last_class)| {
            *last = if class == last_class { last.hull(*next) } else { *last };
            class == last_class
        });
        stretches.shrink_to_fit();
        stretches
    };
    spans.par_iter().map(of_span).collect()
}

fn paint_slab(layers: &[&Layer], wanted: &Coverage, slab: Timespan) -> Vec<(Timespan, Activity)> {
    let (mut left, mut painted) = (Coverage::joined([wanted], slab), Vec::new());
    for activity in Activity::ALL {
        let class = if activity == Activity::Idle { left.clone() } else { within(layers, activity, slab) };
        if !class.is_empty() {
            painted.extend(left.intersection(&class).spans().iter().map(|span| (*span, activity)));
            left = left.difference(&class);
        }
    }
    painted.sort();
    painted.shrink_to_fit();
    painted
}
