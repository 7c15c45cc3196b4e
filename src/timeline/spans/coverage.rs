//! Sets of instants.

use super::lists::partition_near;
use crate::xplane::{Timespan, coalesce};

/// Adds a span to a list, as part of the last one if it starts within that.
#[inline]
pub(crate) fn push_joined(spans: &mut Vec<Timespan>, span: Timespan) {
    match spans.last_mut() {
        Some(last) if (last.begin_ps()..=last.end_ps()).contains(&span.begin_ps()) => *last = last.hull(span),
        _ => spans.push(span),
    }
}

/// Sorted spans that have length and do not touch.
#[derive(Clone, Debug, Default)]
pub(crate) struct Coverage(Vec<Timespan>);

impl From<Vec<Timespan>> for Coverage {
    fn from(mut spans: Vec<Timespan>) -> Self {
        spans.retain(|span| span.duration_ps() > 0);
        coalesce(&mut spans);
        Self(spans)
    }
}

impl Coverage {
    pub fn spans(&self) -> &[Timespan] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn hull(&self) -> Option<Timespan> {
        self.0.first().zip(self.0.last()).map(|(first, last)| first.hull(*last))
    }

    pub fn total_ps(&self) -> u64 {
        self.0.iter().map(|span| span.duration_ps()).sum()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.0.iter().flat_map(|&span| other.within(span)).collect())
    }

    pub fn difference(&self, other: &Self) -> Self {
        Self(self.0.iter().flat_map(|&span| other.gaps_within(span)).collect())
    }

    /// The parts of `span` that are covered.
    pub fn within(&self, span: Timespan) -> impl Iterator<Item = Timespan> {
        let all = if span.duration_ps() > 0 && self.hull().is_some_and(|hull| hull.overlaps(span)) {
            self.spans()
        } else {
            &[]
        };
        let later = &all[all.partition_point(|ours| ours.end_ps() <= span.begin_ps())..];
        later[..partition_near(later, 0, |ours| ours.begin_ps() < span.end_ps())]
            .iter()
            .map(move |ours| Timespan::between(ours.begin_ps().max(span.begin_ps()), ours.end_ps().min(span.end_ps())))
    }

    /// The parts of `span` that are not covered.
    pub fn gaps_within(&self, span: Timespan) -> impl Iterator<Item = Timespan> {
        let mut from_ps = span.begin_ps();
        let covered = self.within(span).chain([Timespan::new(span.end_ps(), 0)]);
        let gaps =
            covered.map(move |part| Timespan::between(std::mem::replace(&mut from_ps, part.end_ps()), part.begin_ps()));
        gaps.filter(|gap| gap.duration_ps() > 0)
    }

    /// The covered time before each of some rising instants.
    fn covered_before(&self, instants_ps: impl Iterator<Item = i64>) -> impl Iterator<Item = u64> {
        let mut rest = self.spans();
        let mut past_ps = 0;
        instants_ps.map(move |at_ps| {
            while let [first, later @ ..] = rest
                && first.end_ps() <= at_ps
            {
                rest = later;
                past_ps += first.duration_ps();
            }
            past_ps + rest.first().map_or(0, |open| Timespan::between(open.begin_ps(), at_ps).duration_ps())
        })
    }

    /// The covered time within each of `spans`, which may overlap each other to any degree.
    pub fn measure(&self, spans: &[Timespan]) -> Vec<u64> {
        let mut times_ps = vec![0; spans.len()];
        let edges = sorted_edges(if self.is_empty() { &[] } else { spans });
        for (before_ps, (_, span)) in self.covered_before(edges.iter().map(|(at_ps, _)| *at_ps)).zip(&edges) {
            times_ps[*span] = before_ps - times_ps[*span];
        }
        times_ps
    }
}

/// The start and the end of each span, with its index.
fn sorted_edges(spans: &[Timespan]) -> Vec<(i64, usize)> {
    let edges = spans.iter().enumerate().flat_map(|(index, span)| [(span.begin_ps(), index), (span.end_ps(), index)]);
    let mut edges: Vec<_> = edges.collect();
    edges.sort();
    edges
}
