//! Keeping a timeline small: what is shorter than a grain is merged with its neighbours.

use crate::timeline::Activity;
use crate::xplane::Timespan;

/// A first grain is this part of its stretch, which is far less than a pixel.
const FIRST_GRAIN_DIVISOR: u64 = 1 << 16;

/// An op or a call, or several that were merged.
#[derive(Clone, Copy)]
pub(super) struct Item {
    pub span: Timespan,
    /// Only items of one level are merged: a call's depth, or an op's class.
    pub level: u16,
    /// Its class, and its site or frame. A merged item has those of one of its longer parts.
    pub class: Activity,
    pub name: u32,
    pub count: u32,
    pub busy_ps: u64,
    pub launch: Option<u64>,
}

/// The items of one device or thread.
#[derive(Clone, Default)]
struct Strip {
    items: Vec<Item>,
    /// For each level, the place of its last item and the end of that one's grain, if more may join it.
    open: Vec<Option<(usize, i64)>>,
}

/// The items of all tracks that belong to one stretch of time.
#[derive(Clone)]
pub(super) struct Region {
    pub span: Timespan,
    pub grain_ps: u64,
    most_items: usize,
    strips: Vec<Strip>,
}

impl Region {
    pub fn new(span: Timespan, grain_ps: u64, most_items: usize, tracks: usize) -> Self {
        Self { span, grain_ps, most_items, strips: vec![Strip::default(); tracks] }
    }

    /// The items of a track come in timeline order.
    #[inline(always)]
    pub fn push(&mut self, track: usize, item: Item) {
        let Strip { items, open } = &mut self.strips[track];
        let level = usize::from(item.level);
        if level >= open.len() {
            open.resize(level + 1, None);
        }
        let is_small = item.span.duration_ps() < self.grain_ps || item.count > 1;
        match open[level].filter(|(_, end_ps)| is_small && item.span.begin_ps() < *end_ps) {
            Some((place, _)) => items[place].absorb(&item),
            None => {
                open[level] =
                    is_small.then(|| (items.len(), item.span.begin_ps().saturating_add_unsigned(self.grain_ps)));
                items.push(item);
            }
        }
    }

    /// Adds the items of a later slab, and doubles the grain until all fit.
    pub fn extend(&mut self, later: Self) {
        self.push_all(later.strips);
        while self.strips.iter().map(|strip| strip.items.len()).sum::<usize>() > self.most_items
            && self.grain_ps <= self.span.duration_ps() / 2
        {
            self.grain_ps = (2 * self.grain_ps).max(self.span.duration_ps() / FIRST_GRAIN_DIVISOR).max(1);
            let empty = vec![Strip::default(); self.strips.len()];
            let strips = std::mem::replace(&mut self.strips, empty);
            self.push_all(strips);
        }
    }

    fn push_all(&mut self, strips: Vec<Strip>) {
        for (track, strip) in strips.into_iter().enumerate() {
            for item in strip.items {
                self.push(track, item);
            }
        }
    }

    pub fn items(&self, track: usize) -> &[Item] {
        &self.strips[track].items
    }
}

impl Item {
    #[inline]
    fn absorb(&mut self, later: &Self) {
        if u128::from(later.busy_ps) * u128::from(self.count) > u128::from(self.busy_ps) * u128::from(later.count) {
            self.class = later.class;
            self.name = later.name;
        }
        self.span = self.span.hull(later.span);
        self.count = self.count.saturating_add(later.count);
        self.busy_ps = self.busy_ps.saturating_add(later.busy_ps);
        self.launch = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_keeps_the_count_and_the_time_and_leaves_long_items_whole() {
        let new = || Region::new(Timespan::between(0, 200_000), 0, 100, 1);
        let item = |span: Timespan| Item {
            span,
            level: 0,
            class: Activity::Idle,
            name: 0,
            count: 1,
            busy_ps: span.duration_ps(),
            launch: None,
        };
        let mut slab = new();
        for start_ps in (0..100_000).step_by(10) {
            slab.push(0, item(Timespan::new(start_ps, 3)));
        }
        slab.push(0, item(Timespan::new(100_000, 50_000)));
        let mut all = new();
        all.extend(slab);
        let items = all.items(0);
        assert!((25..=100).contains(&items.len()), "{}", items.len());
        assert_eq!(items.iter().map(|item| item.count).sum::<u32>(), 10_001);
        assert_eq!(items.iter().map(|item| item.busy_ps).sum::<u64>(), 80_000);
        assert_eq!(items.last().map(|last| (last.count, last.busy_ps)), Some((1, 50_000)));
    }
}
