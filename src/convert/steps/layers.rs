//! Giving each instant to one class.
//!
//! The time of a class is what the union of it and all classes before it covers, less what those before it cover. So
//! the parts add up exactly, whatever the order of the events and however they overlap.

use rayon::prelude::*;

use super::Breakdown;
use crate::convert::coverage::{Coverage, sorted_edges};
use crate::convert::ops::Activity;
use crate::xplane::Timespan;

/// The time during which each class applies, on a device or a host. Classes overlap.
pub(super) type Layers = [Coverage; Activity::ALL.len()];

/// Time is cut into slabs with at most this many spans of any layer, which threads share and a cache holds.
const SLAB_SPANS: usize = 4096;

/// The time of each class within each of `spans`, which may overlap each other to any degree.
pub(super) fn break_down(layers: &[&Layers], spans: &[Timespan]) -> Vec<Breakdown> {
    let edges = sorted_edges(spans);
    let starts = layers.iter().copied().flatten().flat_map(|layer| layer.spans().iter().step_by(SLAB_SPANS));
    let mut cuts: Vec<i64> = starts.map(|span| span.begin_ps()).chain([i64::MIN, i64::MAX]).collect();
    cuts.sort_unstable();
    cuts.dedup();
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
fn times_before(layers: &[&Layers], slab: Timespan, instants_ps: impl Iterator<Item = i64> + Clone) -> Vec<Breakdown> {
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

fn within(layers: &[&Layers], activity: Activity, span: Timespan) -> Coverage {
    let mut spans = Vec::new();
    layers.iter().for_each(|layers| spans.extend(layers[activity as usize].within(span)));
    spans.into()
}

/// The stretches of each of `spans` with their classes, in order.
pub(super) fn paint(layers: &[&Layers], spans: &[Timespan]) -> Vec<Vec<(Timespan, Activity)>> {
    let (mut left, mut painted) = (Coverage::from(spans.to_vec()), Vec::new());
    for activity in Activity::ALL {
        let ours = match activity {
            Activity::Idle => left.clone(),
            _ => left.intersection(&within(layers, activity, Timespan::ALL)),
        };
        painted.extend(ours.spans().iter().map(|span| (*span, activity)));
        left = left.difference(&ours);
    }
    painted.sort();
    let of_span = |span: &Timespan| {
        let later = &painted[painted.partition_point(|(stretch, _)| stretch.end_ps() <= span.begin_ps())..];
        let inside = |&(stretch, activity): &(Timespan, Activity)| {
            Some((stretch.intersection(*span).filter(|part| part.duration_ps() > 0)?, activity))
        };
        later.iter().map_while(inside).collect()
    };
    spans.par_iter().map(of_span).collect()
}
