//! Giving each instant to one class, and adding the classes up.

use super::breakdown::{Breakdown, Class};
use crate::timeline::Activity;
use crate::timeline::spans::{Coverage, partition_near};
use crate::xplane::Timespan;

/// A long walk over the background goes by sums of this many stretches, so that many devices can share a busy host.
const STRETCHES_IN_BLOCK: usize = 64;

/// Stretches of time in order, each with its class. They do not overlap.
#[derive(Clone, Default)]
pub(super) struct Painting(pub Vec<(Timespan, Class)>);

impl Painting {
    /// Paints those parts of some spans in order that have no class yet.
    pub fn fill(&mut self, spans: impl IntoIterator<Item = (Timespan, Class)>) {
        if self.0.is_empty() {
            return self.0.extend(spans);
        }
        let mut spans = spans.into_iter().peekable();
        if spans.peek().is_none() {
            return;
        }
        let mut painted = std::mem::take(&mut self.0).into_iter().peekable();
        self.0.reserve(painted.len() + 2 * spans.size_hint().0);
        let mut now_ps = i64::MIN;
        for (span, class) in spans {
            now_ps = now_ps.max(span.begin_ps());
            while let Some(above) = painted.next_if(|(above, _)| above.begin_ps() < span.end_ps()) {
                if now_ps < above.0.begin_ps() {
                    self.0.push((Timespan::between(now_ps, above.0.begin_ps()), class));
                }
                now_ps = now_ps.max(above.0.end_ps());
                self.0.push(above);
            }
            if now_ps < span.end_ps() {
                self.0.push((Timespan::between(now_ps, span.end_ps()), class));
            }
        }
        self.0.extend(painted);
    }

    pub fn fill_with(&mut self, class: Class, coverage: &Coverage) {
        self.fill(coverage.spans().iter().map(|&span| (span, class)));
    }
}

/// What counts for a device while it runs nothing. It covers all of time.
pub(super) struct Background {
    pub painting: Painting,
    blocks: Vec<Breakdown>,
}

impl Background {
    pub fn new(mut painting: Painting) -> Self {
        painting.fill([(Timespan::ALL, Class::of(Activity::Idle))]);
        let sum = |block: &[(Timespan, Class); STRETCHES_IN_BLOCK]| {
            let mut sum = Breakdown::default();
            for &(span, class) in block {
                sum.add(class, span.duration_ps());
            }
            sum
        };
        Self { blocks: painting.0.as_chunks().0.iter().map(sum).collect(), painting }
    }

    /// `place` remembers where the last question led.
    #[inline]
    fn add_to(&self, sum: &mut Breakdown, span: Timespan, place: &mut usize) {
        let stretches = &self.painting.0;
        let mut now_ps = span.begin_ps();
        *place = partition_near(stretches, *place, |(stretch, _)| stretch.end_ps() <= now_ps);
        while now_ps < span.end_ps() {
            let (stretch, class) = stretches[*place];
            let starts_block = place.is_multiple_of(STRETCHES_IN_BLOCK) && stretch.begin_ps() == now_ps;
            let block_end_ps = || Some(stretches.get(*place + STRETCHES_IN_BLOCK - 1)?.0.end_ps());
            if starts_block && let Some(end_ps) = block_end_ps().filter(|&end_ps| end_ps <= span.end_ps()) {
                *sum = sum.plus(&self.blocks[*place / STRETCHES_IN_BLOCK]);
                now_ps = end_ps;
                *place += STRETCHES_IN_BLOCK;
            } else {
                let end_ps = stretch.end_ps().min(span.end_ps());
                sum.add(class, end_ps.abs_diff(now_ps));
                now_ps = end_ps;
                *place += 1;
            }
        }
    }
}

/// Adds up a device's time, from one instant to ever later ones.
pub(super) struct Walk<'w> {
    own: &'w [(Timespan, Class)],
    background: &'w Background,
    background_place: usize,
    now_ps: i64,
    pub sum: Breakdown,
}

impl<'w> Walk<'w> {
    pub fn new(own: &'w Painting, background: &'w Background, from_ps: i64) -> Self {
        let own = &own.0[own.0.partition_point(|(stretch, _)| stretch.end_ps() <= from_ps)..];
        Self { own, background, background_place: 0, now_ps: from_ps, sum: Breakdown::default() }
    }

    pub fn advance(&mut self, to_ps: i64) {
        while self.now_ps < to_ps {
            let from_ps = self.now_ps;
            match self.own.split_first() {
                Some((&(stretch, class), later)) if stretch.begin_ps() <= from_ps => {
                    self.now_ps = stretch.end_ps().min(to_ps);
                    self.sum.add(class, self.now_ps.abs_diff(from_ps));
                    self.own = if stretch.end_ps() <= to_ps { later } else { self.own };
                }
                next => {
                    self.now_ps = next.map_or(to_ps, |((stretch, _), _)| stretch.begin_ps().min(to_ps));
                    let span = Timespan::between(from_ps, self.now_ps);
                    self.background.add_to(&mut self.sum, span, &mut self.background_place);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_over_whole_blocks_equals_a_count_of_instants() {
        let mut host = Painting::default();
        host.fill((0..500).map(|nth| (Timespan::new(4 * nth, 1), Class::of(Activity::Input))));
        host.fill([(Timespan::between(0, 1000), Class::of(Activity::Compile))]);
        let own = Painting(vec![(Timespan::between(900, 1100), Class::of(Activity::DeviceCompute))]);
        let background = Background::new(host);
        let mut walk = Walk::new(&own, &background, 2);
        walk.advance(2002);
        let times = [Activity::DeviceCompute, Activity::Input, Activity::Compile, Activity::Idle]
            .map(|class| walk.sum.of(class));
        assert_eq!(times, [200, 449, 674, 677]);
    }
}
