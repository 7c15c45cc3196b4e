//! Counting the selected events of each line.

use anyhow::Result;

use crate::run::Host;
use crate::timeline::{Batch, Fold, NamedPlane, PieceOps};
use crate::xplane::{Line, Order, Piece, Timespan};

/// For each line, its events and the time from the first to the last.
pub(in crate::convert) type LineCounts = Vec<(u64, Option<Timespan>)>;

pub(in crate::convert) struct CountFold<'t> {
    plane: &'t NamedPlane<'t>,
    /// For each name, whether the filter accepts it, if there is a filter.
    is_wanted: Option<Vec<bool>>,
}

impl<'t> CountFold<'t> {
    /// Nothing, unless the plane is selected.
    pub fn new(host: &Host, plane: &'t NamedPlane<'t>) -> Option<Self> {
        let is_wanted = || host.has_filter().then(|| plane.events.map(|metadata| host.wants_name([&*metadata.name()])));
        host.wants_device(&plane.plane.name).then(|| Self { plane, is_wanted: is_wanted() })
    }

    /// Counts a plane when nothing else is read of it. It does without rows, which take a fifth of the time.
    pub fn count_alone(&self) -> Result<LineCounts> {
        let mut lines = self.start();
        let read = |_: &mut (), piece: &Piece| {
            let mut count = Count::NONE;
            piece.for_each(|event| {
                self.add(&mut count, || self.plane.events.index(event), event.timespan());
                Ok(())
            })?;
            Ok((piece.line_index, count))
        };
        let merge = |(line, count): (usize, Count)| {
            count.add_to(&mut lines[line]);
            Ok(())
        };
        self.plane.plane.scan(|_| true, Order::Interleaved, || (), read, merge)?;
        Ok(lines)
    }

    /// `name` gives the index of the event's name.
    #[inline(always)]
    fn add(&self, count: &mut Count, name: impl FnOnce() -> usize, span: Option<Timespan>) {
        let is_selected = self.is_wanted.as_ref().is_none_or(|is_wanted| is_wanted[name()])
            && self.plane.window.as_ref().is_none_or(|window| span.and_then(|span| window.clip(span)).is_some());
        count.events += u64::from(is_selected);
        if let Some(span) = span.filter(|_| is_selected) {
            count.first_ps = count.first_ps.min(span.begin_ps());
            count.last_ps = count.last_ps.max(span.end_ps());
        }
    }
}

/// The selected events of one piece.
pub(in crate::convert) struct Count {
    events: u64,
    first_ps: i64,
    last_ps: i64,
}

impl Count {
    const NONE: Self = Self { events: 0, first_ps: i64::MAX, last_ps: i64::MIN };

    fn add_to(self, (events, hull): &mut (u64, Option<Timespan>)) {
        *events += self.events;
        if self.first_ps <= self.last_ps {
            Timespan::between(self.first_ps, self.last_ps).extend(hull);
        }
    }
}

impl Fold for CountFold<'_> {
    type Part = Count;
    type Sums = LineCounts;

    fn wants(&self, _line: &Line) -> bool {
        true
    }

    fn start(&self) -> LineCounts {
        vec![(0, None); self.plane.plane.lines.len()]
    }

    fn read(&self, batch: &Batch) -> Result<Count> {
        let mut count = Count::NONE;
        for row in batch.rows {
            self.add(&mut count, || row.name(), row.timespan());
        }
        Ok(count)
    }

    fn merge(&self, lines: &mut LineCounts, count: Count, piece: &PieceOps) {
        count.add_to(&mut lines[piece.line]);
    }
}
