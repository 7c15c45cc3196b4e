//! The selected time on a plane.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::xplane::proto::slice_record;
use crate::xplane::{Timespan, coalesce};

/// One or more stretches of time, in order.
#[derive(Clone, Debug, Default)]
pub struct Window {
    spans: Vec<Timespan>,
    /// Ops that have a time of their own for the selected steps: those of a GPU's stream by its id, those of an XLA:CPU
    /// device by its ordinal, and those of a TPU by [`Self::OWN_CLOCK_LANE`].
    lanes: BTreeMap<i64, Window>,
}

impl Window {
    /// The lane whose times are those of a TPU's own clock.
    pub(crate) const OWN_CLOCK_LANE: i64 = i64::MIN;

    pub(crate) fn new(mut spans: Vec<Timespan>) -> Self {
        coalesce(&mut spans);
        Self { spans, lanes: BTreeMap::new() }
    }

    pub(crate) fn add_lane(&mut self, lane: i64, spans: Vec<Timespan>) {
        self.lanes.insert(lane, Self::new(spans));
    }

    #[inline]
    pub(crate) fn lane(&self, lane: i64) -> Option<&Self> {
        self.lanes.get(&lane)
    }

    /// The part of an event that is in the window, from its first instant there to its last.
    #[inline]
    pub fn clip(&self, span: Timespan) -> Option<Timespan> {
        if let [only] = self.spans[..] {
            return only.intersection(span);
        }
        let near = self.near(span);
        let inside = |ours: &Timespan| ours.intersection(span);
        Some(near.iter().find_map(inside)?.hull(near.iter().rev().find_map(inside)?))
    }

    /// Whether it selects all of a span, and the instants on either side.
    pub(crate) fn surrounds(&self, span: Timespan) -> bool {
        self.near(span).first().is_some_and(|ours| ours.begin_ps() < span.begin_ps() && span.end_ps() < ours.end_ps())
    }

    /// The parts of a span that a window selects. Without a window, that is all of it.
    pub(crate) fn parts(window: Option<&Self>, span: Timespan) -> impl Iterator<Item = Timespan> {
        let near = window.map_or(&[Timespan::ALL][..], |window| window.near(span));
        near.iter().filter_map(move |ours| ours.intersection(span))
    }

    #[inline]
    fn near(&self, span: Timespan) -> &[Timespan] {
        let later = &self.spans[self.spans.partition_point(|ours| ours.end_ps() < span.begin_ps())..];
        &later[..later.partition_point(|ours| ours.begin_ps() <= span.end_ps())]
    }

    /// The time that both select.
    pub(super) fn intersection(&self, other: &Self) -> Self {
        let shared = |ours: &Self, theirs: &Self| {
            let parts = |&span: &Timespan| theirs.near(span).iter().filter_map(move |near| near.intersection(span));
            ours.spans.iter().flat_map(parts).collect()
        };
        let mut both = Self::new(shared(self, other));
        for &lane in self.lanes.keys().chain(other.lanes.keys()) {
            match (self.lane(lane), other.lane(lane)) {
                // A window on the capture's clock is applied to a TPU's ops besides.
                (Some(only), None) | (None, Some(only)) if lane == Self::OWN_CLOCK_LANE => {
                    both.add_lane(lane, only.spans.clone())
                }
                (ours, theirs) => both.add_lane(lane, shared(ours.unwrap_or(self), theirs.unwrap_or(other))),
            }
        }
        both
    }

    /// The same with more time, and with that of its lanes.
    pub(super) fn widened(&self, more: &[Timespan]) -> Self {
        let lanes = self.lanes.iter().filter(|(lane, _)| **lane != Self::OWN_CLOCK_LANE);
        Self::new(self.spans.iter().chain(more).chain(lanes.flat_map(|(_, lane)| &lane.spans)).copied().collect())
    }

    /// As a slice stores it. `shift_ps` is from the run's start to the host's.
    pub(crate) fn to_record(&self, plane: &str, shift_ps: i64) -> slice_record::Window {
        let edges = |window: &Self, shift_ps: i64| {
            window
                .spans
                .iter()
                .flat_map(|span| [span.begin_ps(), span.end_ps()])
                .map(|at_ps| at_ps.saturating_sub(shift_ps))
                .collect()
        };
        let lanes = self.lanes.iter().map(|(&lane, window)| {
            (
                lane,
                slice_record::Edges {
                    edges_ps: edges(window, if lane == Self::OWN_CLOCK_LANE { 0 } else { shift_ps }),
                },
            )
        });
        slice_record::Window { plane: plane.into(), edges_ps: edges(self, shift_ps), lanes: lanes.collect() }
    }

    pub(super) fn from_record(record: &slice_record::Window, shift_ps: i64) -> Self {
        let spans = |edges_ps: &[i64], shift_ps| {
            edges_ps
                .as_chunks()
                .0
                .iter()
                .map(|&[begin_ps, end_ps]| Timespan::between(begin_ps, end_ps).shifted(shift_ps))
                .collect()
        };
        let mut window = Self::new(spans(&record.edges_ps, shift_ps));
        for (&lane, edges) in &record.lanes {
            window.add_lane(lane, spans(&edges.edges_ps, if lane == Self::OWN_CLOCK_LANE { 0 } else { shift_ps }));
        }
        window
    }
}

/// The selected steps on one host. Each device works on a step at its own time.
#[derive(Default)]
pub(crate) struct StepWindows {
    pub by_plane: HashMap<String, Window>,
    /// For every other plane.
    pub rest: Window,
    /// By plane, the further time whose events the steps' breakdowns rest on.
    pub context: HashMap<String, Vec<Timespan>>,
    /// The steps as a slice stores them.
    pub records: Vec<slice_record::Process>,
}
