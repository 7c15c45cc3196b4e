//! The time in which other devices work, which is no fault of the host's. Its sums are kept, so that a gap takes the
//! same time to look into however much goes on within it.

use std::cell::OnceCell;

use super::evidence::BLOCKING_CLASSES;
use crate::timeline::spans::{Coverage, partition_near};
use crate::xplane::Timespan;

/// The time of each of [`BLOCKING_CLASSES`] on the threads.
pub(super) type Blocking = [Summed; BLOCKING_CLASSES.len()];

/// Sorted spans that do not touch, each with the length of those before it.
#[derive(Default)]
pub(super) struct Summed(Vec<(Timespan, u64)>);

impl Summed {
    pub fn new(coverage: &Coverage) -> Self {
        let mut sum_ps = 0_u64;
        let with_sum = |span: &Timespan| {
            let before_ps = sum_ps;
            sum_ps += span.duration_ps();
            (*span, before_ps)
        };
        Self(coverage.spans().iter().map(with_sum).collect())
    }

    /// The covered time within a span. `place` remembers where the last question led.
    #[inline]
    pub fn within_ps(&self, span: Timespan, place: &mut usize) -> u64 {
        let mut before_ps = |at_ps: i64| {
            *place = partition_near(&self.0, *place, |(own, _)| own.begin_ps() <= at_ps);
            self.0[..*place].last().map_or(0, |last| sum_up_to_ps(last, at_ps))
        };
        let earlier_ps = before_ps(span.begin_ps());
        before_ps(span.end_ps()) - earlier_ps
    }
}

/// `at_ps` is no earlier than the span's start.
#[inline]
fn sum_up_to_ps((span, before_ps): &(Timespan, u64), at_ps: i64) -> u64 {
    before_ps + at_ps.min(span.end_ps()).abs_diff(span.begin_ps())
}

/// When a device's peers work.
#[derive(Default)]
pub(super) struct Peers {
    work: Summed,
    /// For each span of that, the time of each blocking class within those before it.
    class_sums_ps: OnceCell<Vec<[u64; BLOCKING_CLASSES.len()]>>,
}

impl Peers {
    pub fn new(work: &Coverage) -> Self {
        Self { work: Summed::new(work), class_sums_ps: OnceCell::new() }
    }

    /// `place` remembers where the last question led.
    #[inline]
    pub fn during(&self, span: Timespan, place: &mut usize) -> GapPart<'_> {
        let all = &self.work.0;
        *place = partition_near(all, *place, |(work, _)| work.end_ps() <= span.begin_ps());
        let count = partition_near(&all[*place..], 0, |(work, _)| work.begin_ps() < span.end_ps());
        GapPart { span, peers: self, first: *place, work: &all[*place..][..count] }
    }

    fn class_sums_ps(&self, blocking: &Blocking) -> &[[u64; BLOCKING_CLASSES.len()]] {
        self.class_sums_ps.get_or_init(|| {
            let mut all = vec![[0; _]; self.work.0.len()];
            for (class, covered) in blocking.iter().enumerate().filter(|(_, covered)| !covered.0.is_empty()) {
                let mut sum_ps = 0;
                let mut place = 0;
                for ((work, _), sums_ps) in self.work.0.iter().zip(&mut all) {
                    sums_ps[class] = sum_ps;
                    sum_ps += covered.within_ps(*work, &mut place);
                }
            }
            all
        })
    }
}

/// A selected part of a gap. It has a length, and is idle wherever no peer works.
#[derive(Clone, Copy)]
pub(super) struct GapPart<'p> {
    pub span: Timespan,
    peers: &'p Peers,
    /// The spans of the peers that reach into it, and the place of the first.
    work: &'p [(Timespan, u64)],
    first: usize,
}

impl GapPart<'_> {
    pub fn peer_start_ps(&self) -> Option<i64> {
        self.work.first().map(|(work, _)| work.begin_ps().max(self.span.begin_ps()))
    }

    /// From its first idle instant to its last.
    #[inline]
    pub fn idle_hull(&self) -> Option<Timespan> {
        let Some(((first, _), (last, _))) = self.work.first().zip(self.work.last()) else { return Some(self.span) };
        let begin_ps = if first.begin_ps() <= self.span.begin_ps() { first.end_ps() } else { self.span.begin_ps() };
        let end_ps = if last.end_ps() >= self.span.end_ps() { last.begin_ps() } else { self.span.end_ps() };
        (begin_ps < end_ps).then(|| Timespan::between(begin_ps, end_ps))
    }

    /// Its idle time up to an instant that is no earlier than its start.
    #[inline(always)]
    pub fn idle_before_ps(&self, at_ps: i64) -> u64 {
        let at_ps = at_ps.min(self.span.end_ps());
        let whole_ps = at_ps.abs_diff(self.span.begin_ps());
        let begun = &self.work[..self.work.partition_point(|(work, _)| work.begin_ps() <= at_ps)];
        let Some((first, last)) = begun.first().zip(begun.last()) else { return whole_ps };
        let earlier_ps = sum_up_to_ps(first, first.0.begin_ps().max(self.span.begin_ps()));
        whole_ps - (sum_up_to_ps(last, at_ps) - earlier_ps)
    }

    /// The time of a blocking class within its idle time. `place` remembers where the last question on that class led.
    #[inline]
    pub fn class_ps(&self, blocking: &Blocking, class: usize, place: &mut usize) -> u64 {
        let mut between_ps = |begin_ps, end_ps| blocking[class].within_ps(Timespan::between(begin_ps, end_ps), place);
        match self.work {
            _ if blocking[class].0.is_empty() => 0,
            [] => between_ps(self.span.begin_ps(), self.span.end_ps()),
            [(first, _), ..] => {
                let (last, _) = self.work[self.work.len() - 1];
                let mut time_ps = between_ps(self.span.begin_ps(), first.begin_ps());
                if self.work.len() > 1 {
                    let sums_ps = &self.peers.class_sums_ps(blocking)[self.first..];
                    let at_work_ps = sums_ps[self.work.len() - 1][class] - sums_ps[0][class];
                    time_ps += between_ps(first.begin_ps(), last.begin_ps()) - at_work_ps;
                }
                time_ps + between_ps(last.end_ps(), self.span.end_ps())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sums_equal_a_count_of_instants() {
        let spans = |edges: &[(i64, i64)]| {
            Coverage::from(Vec::from_iter(edges.iter().map(|&(begin_ps, end_ps)| Timespan::between(begin_ps, end_ps))))
        };
        let work = spans(&[(2, 5), (7, 8), (10, 14), (16, 17)]);
        let input = spans(&[(0, 3), (6, 11), (15, 19)]);
        let has = |coverage: &Coverage, at_ps: i64| coverage.within(Timespan::new(at_ps, 1)).next().is_some();
        let peers = Peers::new(&work);
        let mut blocking = Blocking::default();
        blocking[1] = Summed::new(&input);
        for (begin_ps, end_ps) in (0..20).flat_map(|begin_ps| (begin_ps + 1..=20).map(move |end_ps| (begin_ps, end_ps)))
        {
            let part = peers.during(Timespan::between(begin_ps, end_ps), &mut 0);
            let idle: Vec<i64> = (begin_ps..end_ps).filter(|&at_ps| !has(&work, at_ps)).collect();
            assert_eq!(part.peer_start_ps(), (begin_ps..end_ps).find(|&at_ps| has(&work, at_ps)));
            let hull = idle.first().zip(idle.last()).map(|(first, last)| Timespan::between(*first, last + 1));
            assert_eq!(part.idle_hull(), hull);
            for at_ps in begin_ps..22 {
                assert_eq!(part.idle_before_ps(at_ps), idle.iter().filter(|&&own| own < at_ps).count() as u64);
            }
            let of_input = idle.iter().filter(|&&at_ps| has(&input, at_ps)).count() as u64;
            assert_eq!(part.class_ps(&blocking, 1, &mut 0), of_input);
        }
    }
}
