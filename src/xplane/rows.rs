//! The events of a piece, decoded once for several readers.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;

use super::wire::Message;
use super::{Event, EventNames, Piece, StatNames, StatType, Stats, Timespan};

/// What most readers need of an event.
#[derive(Clone, Copy)]
pub(crate) struct Row {
    /// A pre-aggregated event has only the length.
    span: Timespan,
    /// As in [`EventNames::index`].
    name: u32,
    /// Its place in the piece.
    place: u32,
    stats_size_bytes: u32,
    is_timed: bool,
    /// If not, it has none of the stats that the [`KeySieve`] was made for.
    pub may_be_notable: bool,
}

impl Row {
    #[inline(always)]
    pub fn timespan(&self) -> Option<Timespan> {
        self.is_timed.then_some(self.span)
    }

    /// From the earliest start of some rows to their latest end.
    pub fn hull(rows: &[Self]) -> Option<Timespan> {
        let mut begin_ps = i64::MAX;
        let mut end_ps = i64::MIN;
        for row in rows.iter().filter(|row| row.is_timed) {
            begin_ps = begin_ps.min(row.span.begin_ps());
            end_ps = end_ps.max(row.span.end_ps());
        }
        (begin_ps <= end_ps).then(|| Timespan::between(begin_ps, end_ps))
    }

    #[inline(always)]
    pub fn name(&self) -> usize {
        self.name as usize
    }
}

/// Tells by the first byte of a stat's key that the stat is not of some types.
pub(crate) struct KeySieve([bool; 256]);

impl KeySieve {
    pub fn new(stats: &StatNames, notable: &[StatType]) -> Self {
        let mut passes = [false; 256];
        for (id, _) in stats.iter().filter(|(id, _)| stats.kind(*id).is_some_and(|kind| notable.contains(&kind))) {
            passes[usize::from(id as u8 & 0x7f | if (0..0x80).contains(&id) { 0 } else { 0x80 })] = true;
            passes[0] = true;
        }
        Self(passes)
    }
}

impl<'a> Piece<'a> {
    /// Decodes all events into `rows`.
    pub(crate) fn read_rows(&self, names: &EventNames, sieve: &KeySieve, rows: &mut Vec<Row>) -> Result<()> {
        self.read_rows_if(names, |_| true, |key| sieve.0[usize::from(key)], rows)
    }

    /// Decodes the events with some names into `rows`. Damage within the others goes unnoticed.
    pub(crate) fn read_named_rows(&self, names: &EventNames, is_wanted: &[bool], rows: &mut Vec<Row>) -> Result<()> {
        let may_be_wanted = |bytes: &[u8]| match *bytes {
            [0x08, id @ ..0x80, ..] => is_wanted[names.index_of_id(id.into())],
            [0x08, low, high @ ..0x80, ..] => {
                is_wanted[names.index_of_id(i64::from(low & 0x7f) | i64::from(high) << 7)]
            }
            _ => true,
        };
        self.read_rows_if(names, may_be_wanted, |_| false, rows)
    }

    #[inline(always)]
    fn read_rows_if(
        &self,
        names: &EventNames,
        is_wanted: impl Fn(&[u8]) -> bool,
        is_notable: impl Fn(u8) -> bool,
        rows: &mut Vec<Row>,
    ) -> Result<()> {
        let window = self.window;
        let origin_ps = self.line.origin_ps;
        let mut signs = 0;
        rows.clear();
        rows.reserve(self.bounds.len());
        for (place, &(start, end)) in
            (0..).zip(self.bounds).filter(|(_, (start, end))| is_wanted(&window.bytes[*start..*end]))
        {
            let mut may_be_notable = false;
            let event = Event::read(window, start, end, origin_ps, |key| may_be_notable |= is_notable(key))?;
            signs |= event.duration_ps;
            rows.push(Row {
                span: Timespan::new(origin_ps.saturating_add(event.offset_ps), event.length_ps()),
                name: names.index(&event) as u32,
                place,
                stats_size_bytes: event.stats_size_bytes().try_into()?,
                is_timed: event.num_occurrences.is_none(),
                may_be_notable,
            });
        }
        if signs < 0 {
            self.saw_negative_duration.store(true, Relaxed);
        }
        Ok(())
    }

    /// All of a row's event.
    pub(crate) fn event_of(&self, row: &Row) -> Result<Event<'a>> {
        let (start, end) = self.bounds[row.place as usize];
        Ok(Event::read(self.window, start, end, self.line.origin_ps, drop)?)
    }

    /// As in [`Event::end_offset`].
    #[inline(always)]
    pub(crate) fn end_offset(&self, row: &Row) -> u64 {
        self.window.offset + self.bounds[row.place as usize].1 as u64
    }

    #[inline(always)]
    pub(crate) fn stats_of(&self, row: &Row) -> Stats<'a> {
        let (bytes, size_bytes) = self.stats_onwards(row);
        Stats::new(Message { bytes: &bytes[..size_bytes], offset: self.end_offset(row) - size_bytes as u64 }, 4)
    }

    /// The bytes from a row's stats to the end of the piece, and how many of them are its own.
    #[inline(always)]
    pub(super) fn stats_onwards(&self, row: &Row) -> (&'a [u8], usize) {
        let size_bytes = row.stats_size_bytes as usize;
        (&self.window.bytes[self.bounds[row.place as usize].1 - size_bytes..], size_bytes)
    }
}
