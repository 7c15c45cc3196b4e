//! Trace viewers drop or garble slices that overlap without nesting, so those go to further lanes of their line.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;

use crate::xplane::Timespan;

#[derive(Default)]
pub(super) struct Lanes {
    /// Whether the line is not stored in timeline order.
    pub is_unsorted: bool,
    last: Option<Timespan>,
    /// The ends of the slices that are open in lane 0.
    open_ends_ps: Vec<i64>,
    /// When each further lane becomes free. Nothing nests in them, save equal spans.
    free_ps: BinaryHeap<Reverse<(i64, u32)>>,
    moved: HashMap<Timespan, u32>,
}

impl Lanes {
    pub fn of_unsorted(mut spans: Vec<Timespan>) -> Self {
        let mut lanes = Self::default();
        spans.sort_unstable();
        for span in spans {
            lanes.add(span);
        }
        Self { is_unsorted: true, ..lanes }
    }

    pub fn add(&mut self, span: Timespan) {
        // An instant fits anywhere.
        if span.duration_ps() == 0 || self.last == Some(span) {
            return;
        }
        self.is_unsorted |= self.last.replace(span).is_some_and(|last| last > span);
        if self.is_unsorted {
            return;
        }
        while self.open_ends_ps.pop_if(|end_ps| *end_ps <= span.begin_ps()).is_some() {}
        if self.open_ends_ps.last().is_none_or(|&end_ps| span.end_ps() <= end_ps) {
            return self.open_ends_ps.push(span.end_ps());
        }
        let free = self.free_ps.peek().filter(|Reverse((free_ps, _))| *free_ps <= span.begin_ps()).copied();
        let lane = free.and_then(|_| self.free_ps.pop()).map_or(self.count(), |Reverse((_, lane))| lane);
        self.free_ps.push(Reverse((span.end_ps(), lane)));
        self.moved.insert(span, lane);
    }

    /// The number of lanes, the first included.
    pub fn count(&self) -> u32 {
        self.free_ps.len() as u32 + 1
    }

    #[inline]
    pub fn of(&self, span: Timespan) -> u32 {
        if self.moved.is_empty() { 0 } else { self.moved.get(&span).copied().unwrap_or(0) }
    }
}
