//! Putting a device's events on the host's clock.
//!
//! A TPU's events have two times: one on the device's clock, and one converted to the host's. The second does not
//! drift from the host's events, and is used with the exact length of the first. But in some captures the conversion is
//! off by as much as 0.2 s for a while, and then the device's clock is the better one. Either can also run ahead of the
//! host's, so that work seems to start before it was launched.

use foldhash::HashMap;

use super::OpEvent;
use crate::run::Window;
use crate::xplane::Timespan;

/// Two lengths of one op disagree if they differ by this (1 µs) plus a hundredth, which drift and rounding stay under.
const ROUNDING_PS: u64 = 1_000_000;
/// Work that seems to start this long (1 s) before its launch has another launch's id, or a broken time.
const MAX_LEAD_PS: i64 = 1_000_000_000_000;
/// A profile has all its launches compared with their work up to this size, and beyond it as many as fit in it.
const FULLY_SAMPLED_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Clock {
    /// How much later everything is moved, so that nothing runs before its launch.
    pub shift_ps: i64,
    /// From the device's own clock to the host's, if the former is followed.
    pub own_offset_ps: Option<i64>,
    /// How far from its recorded time an op can be placed, apart from the shift.
    pub doubt_ps: u64,
}

impl Clock {
    #[inline(always)]
    pub fn place(&self, op: &OpEvent) -> Timespan {
        match self.own_offset_ps {
            Some(offset_ps) if op.exact != op.recorded => op.exact.shifted(offset_ps.saturating_add(self.shift_ps)),
            _ => Timespan::new(op.recorded.begin_ps().saturating_add(self.shift_ps), op.exact.duration_ps()),
        }
    }

    /// The time in which the events of a recorded span can be placed.
    pub(super) fn reach(&self, recorded: Timespan) -> Timespan {
        self.with_doubt(recorded.shifted(self.shift_ps))
    }

    /// The time in which the events that are placed in a span were recorded.
    pub fn recorded(&self, placed: Timespan) -> Timespan {
        let span = placed.shifted(-self.shift_ps);
        if self.own_offset_ps.is_some() { self.with_doubt(span) } else { span }
    }

    fn with_doubt(&self, span: Timespan) -> Timespan {
        let begin_ps = span.begin_ps().saturating_sub_unsigned(self.doubt_ps);
        Timespan::between(begin_ps, span.end_ps().saturating_add_unsigned(self.doubt_ps))
    }
}

/// A window, for spans that are on the host's clock.
#[derive(Clone, Copy)]
pub(crate) struct SelectedTime<'w> {
    pub(super) window: Option<&'w Window>,
    /// From the window's clock to the host's.
    pub(super) shift_ps: i64,
}

impl SelectedTime<'_> {
    #[inline]
    pub fn parts(self, span: Timespan) -> impl Iterator<Item = Timespan> {
        Window::parts(self.window, span.shifted(self.shift_ps.saturating_neg()))
            .map(move |part| part.shifted(self.shift_ps))
    }

    #[inline]
    pub fn has(self, span: Timespan) -> bool {
        self.window.is_none() || self.parts(span).next().is_some()
    }
}

/// How the two times of a TPU's ops compare. A skew is the device's time less the recorded one.
#[derive(Clone, Copy, Default)]
pub(super) struct Skews {
    /// The earliest op's start, and its skew.
    first: Option<(i64, i64)>,
    range_ps: Option<(i64, i64)>,
    most_excess_ps: u64,
    disagree: bool,
}

/// The skews at an op's start and at its end.
#[inline(always)]
pub(super) fn skews_of(op: &OpEvent) -> (i64, i64) {
    (op.exact.begin_ps().saturating_sub(op.recorded.begin_ps()), op.exact.end_ps().saturating_sub(op.recorded.end_ps()))
}

impl Skews {
    pub fn of(ops: &[OpEvent]) -> Self {
        let mut timed = ops.iter().filter(|op| op.exact != op.recorded).peekable();
        if timed.peek().is_none() {
            return Self::default();
        }
        // Plain numbers stay in registers, and options do not.
        let mut first = (i64::MAX, i64::MAX);
        let mut range_ps = (i64::MAX, i64::MIN);
        let mut most_excess_ps = 0;
        let mut disagree = false;
        for op in timed {
            let (at_start_ps, at_end_ps) = skews_of(op);
            let exact_ps = op.exact.duration_ps();
            first = first.min((op.recorded.begin_ps(), at_start_ps));
            range_ps = (range_ps.0.min(at_start_ps).min(at_end_ps), range_ps.1.max(at_start_ps).max(at_end_ps));
            most_excess_ps = most_excess_ps.max(exact_ps.saturating_sub(op.recorded.duration_ps()));
            disagree |= at_start_ps.abs_diff(at_end_ps) > ROUNDING_PS + exact_ps / 100;
        }
        Self { first: Some(first), range_ps: Some(range_ps), most_excess_ps, disagree }
    }

    pub fn merge(&mut self, other: Self) {
        self.first = self.first.into_iter().chain(other.first).min();
        self.range_ps = self.range_ps.into_iter().chain(other.range_ps).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        self.most_excess_ps = self.most_excess_ps.max(other.most_excess_ps);
        self.disagree |= other.disagree;
    }

    /// The device's own clock is set to agree with the host's at the first op.
    pub fn clock(&self) -> Clock {
        match self.first.zip(self.range_ps) {
            Some(((_, first_ps), (least_ps, most_ps))) if self.disagree => Clock {
                shift_ps: 0,
                own_offset_ps: Some(first_ps.saturating_neg()),
                doubt_ps: first_ps.abs_diff(least_ps).max(first_ps.abs_diff(most_ps)),
            },
            _ => Clock { doubt_ps: self.most_excess_ps, ..Clock::default() },
        }
    }
}

/// Picks the same launches on the host and on its devices, by their ids.
#[derive(Clone, Copy)]
pub(super) struct Sampler {
    mask: u64,
}

impl Sampler {
    pub fn for_size(profile_bytes: u64) -> Self {
        Self { mask: (profile_bytes / FULLY_SAMPLED_BYTES + 1).next_power_of_two() - 1 }
    }

    #[inline(always)]
    pub fn takes(self, id: u64) -> bool {
        // Ids count up in step with the job's loop, so they are mixed first.
        (id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) & self.mask == 0
    }
}

/// By how much a device's clock leads the host's. `starts` has the launch id and the start of some of its work.
pub(super) fn lead_ps(launches: &HashMap<u64, i64>, starts: impl Iterator<Item = (u64, i64)>) -> i64 {
    let leads = starts.filter_map(|(id, start_ps)| Some(launches.get(&id)?.saturating_sub(start_ps)));
    leads.filter(|lead_ps| *lead_ps <= MAX_LEAD_PS).fold(0, i64::max)
}
