//! The time during which a device ran anything: the union of spans from several lines.

use crate::convert::coverage::push_joined;
use crate::xplane::{Timespan, coalesce};

/// Below this many spans, sorting them early saves no memory worth the time.
const MIN_SPANS_TO_SETTLE: usize = 8192;

#[derive(Default)]
pub(super) struct Busy {
    /// Spans that later ones may still overlap.
    pending: Vec<Timespan>,
    pending_after_settling: usize,
    settled_ps: u64,
    hull: Option<Timespan>,
}

impl Busy {
    #[inline]
    pub fn add(&mut self, span: Timespan) {
        push_joined(&mut self.pending, span);
    }

    /// Adds time that has no place on the timeline.
    pub fn add_unplaced(&mut self, duration_ps: u64) {
        self.settled_ps = self.settled_ps.saturating_add(duration_ps);
    }

    pub fn is_worth_settling(&self) -> bool {
        self.pending.len() > MIN_SPANS_TO_SETTLE.max(2 * self.pending_after_settling)
    }

    /// Sums up and forgets the spans that end by `horizon_ps`, before which no later span starts.
    pub fn settle(&mut self, horizon_ps: i64) {
        coalesce(&mut self.pending);
        let past = self.pending.partition_point(|span| span.end_ps() <= horizon_ps);
        for span in self.pending.drain(..past) {
            self.settled_ps = self.settled_ps.saturating_add(span.duration_ps());
            span.extend(&mut self.hull);
        }
        self.pending_after_settling = self.pending.len();
    }

    /// The busy time, and the time from the first span's start to the last one's end.
    pub fn finish(mut self) -> (u64, Option<u64>) {
        self.settle(i64::MAX);
        (self.settled_ps, self.hull.map(Timespan::duration_ps))
    }
}
