//! How spans nest. Nothing here recurses, so any depth is safe.

use super::partition_near;
use crate::xplane::Timespan;

/// For spans in timeline order, the index of the innermost earlier one that includes each.
pub(crate) fn parents(spans: impl IntoIterator<Item = Timespan>) -> Vec<Option<usize>> {
    let mut open = Vec::<(usize, Timespan)>::new();
    let parent = |(index, span): (usize, Timespan)| {
        while open.pop_if(|(_, outer)| !outer.includes(span)).is_some() {}
        let parent = open.last().map(|(parent, _)| *parent);
        open.push((index, span));
        parent
    };
    spans.into_iter().enumerate().map(parent).collect()
}

/// Gives each instant of some spans in timeline order to the one that started last, and emits the stretches in order.
pub(crate) fn innermost<T: Copy>(spans: impl IntoIterator<Item = (Timespan, T)>, mut emit: impl FnMut(Timespan, T)) {
    let mut open = Vec::<(i64, T)>::new();
    let mut now_ps = i64::MIN;
    let mut advance = |open: &mut Vec<(i64, T)>, to_ps: i64| {
        while let Some(&(end_ps, item)) = open.last() {
            if now_ps < end_ps.min(to_ps) {
                emit(Timespan::between(now_ps, end_ps.min(to_ps)), item);
            }
            if end_ps > to_ps {
                break;
            }
            now_ps = now_ps.max(end_ps);
            open.pop();
        }
        now_ps = to_ps;
    };
    for (span, item) in spans {
        advance(&mut open, span.begin_ps());
        open.push((span.end_ps(), item));
    }
    advance(&mut open, i64::MAX);
}

/// Stretches of time that do not overlap, each with the number of the span that started last there.
#[derive(Default)]
pub(crate) struct Stretches(Vec<(Timespan, u32)>);

impl Stretches {
    pub fn new(spans_in_order: impl IntoIterator<Item = (Timespan, u32)>) -> Self {
        let mut stretches = Vec::new();
        innermost(spans_in_order, |span, number| stretches.push((span, number)));
        Self(stretches)
    }

    /// A stretch includes its end, unless the next one starts there. `place` remembers where the last question led.
    #[inline]
    pub fn at(&self, at_ps: i64, place: &mut usize) -> Option<u32> {
        *place = partition_near(&self.0, *place, |(span, _)| span.begin_ps() <= at_ps);
        self.0[..*place].last().filter(|(span, _)| at_ps <= span.end_ps()).map(|(_, number)| *number)
    }
}
