//! Decoding one event.

use super::stat::Stats;
use super::timespan::Timespan;
use super::wire::{Damage, Message, short_varint, varint};

/// An interval on a line, or the sum of several. It borrows its stats from the bytes being read.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    /// The id of the event's name in its plane's [`EventNames`](super::EventNames).
    pub metadata_id: i64,
    /// The start, counted from the line's timestamp.
    pub offset_ps: i64,
    /// The length as stored.
    pub duration_ps: i64,
    /// Set on a pre-aggregated event, which has a total duration and no start.
    pub num_occurrences: Option<i64>,
    origin_ps: i64,
    stats: Message<'a>,
}

impl<'a> Event<'a> {
    /// Decodes the event at `start..end` of `window`, on a line that starts at `origin_ps`.
    #[inline(always)]
    pub(super) fn read(window: Message<'a>, start: usize, end: usize, origin_ps: i64) -> Result<Self, Damage> {
        match Self::read_in_order(window, start, end, origin_ps) {
            Some(event) => Ok(event),
            None => Self::read_any(window.slice(window.offset + start as u64..window.offset + end as u64), origin_ps),
        }
    }

    /// The layout that every producer writes: id, offset, duration, stats. Numbers are read from the whole window,
    /// because [`varint`] is quickest with 8 bytes in sight; one that crosses `end` fails the last check.
    #[inline(always)]
    fn read_in_order(window: Message<'a>, start: usize, end: usize, origin_ps: i64) -> Option<Self> {
        let bytes = window.bytes;
        let has = |tag: u8, at: usize| at < end && bytes.get(at) == Some(&tag);
        let (metadata_id, at) = if has(0x08, start) { varint(bytes, start + 1)? } else { (0, start) };
        let (offset_ps, at) = if has(0x10, at) { varint(bytes, at + 1)? } else { (0, at) };
        let (duration_ps, first_stat) = if has(0x18, at) { varint(bytes, at + 1)? } else { (0, at) };
        let mut at = first_stat;
        while has(0x22, at) {
            let (length, body) = short_varint(bytes, at + 1)?;
            at = body.checked_add(length.try_into().ok()?)?;
        }
        if at != end {
            return None;
        }
        Some(Self {
            metadata_id: metadata_id.cast_signed(),
            offset_ps: offset_ps.cast_signed(),
            duration_ps: duration_ps.cast_signed(),
            num_occurrences: None,
            origin_ps,
            stats: Message { bytes: bytes.get(first_stat..end)?, offset: window.offset + first_stat as u64 },
        })
    }

    #[cold]
    fn read_any(stats: Message<'a>, origin_ps: i64) -> Result<Self, Damage> {
        let mut event = Self { metadata_id: 0, offset_ps: 0, duration_ps: 0, num_occurrences: None, origin_ps, stats };
        for field in stats {
            let field = field?;
            match field.number {
                1 => event.metadata_id = field.int()?,
                2 => (event.offset_ps, event.num_occurrences) = (field.int()?, None),
                3 => event.duration_ps = field.int()?,
                4 => _ = field.body()?,
                5 => (event.offset_ps, event.num_occurrences) = (0, Some(field.int()?)),
                _ => {}
            }
        }
        Ok(event)
    }

    /// The length, with a negative one taken as 0.
    #[inline(always)]
    pub fn length_ps(&self) -> u64 {
        self.duration_ps.max(0).cast_unsigned()
    }

    /// When the event happened, counted from the capture's start. A pre-aggregated event has no such time.
    #[inline(always)]
    pub fn timespan(&self) -> Option<Timespan> {
        let begin_ps = self.origin_ps.saturating_add(self.offset_ps);
        self.num_occurrences.is_none().then(|| Timespan::new(begin_ps, self.length_ps()))
    }

    /// How many occurrences the event stands for.
    #[inline(always)]
    pub fn occurrences(&self) -> u64 {
        self.num_occurrences.map_or(1, |count| count.max(1).cast_unsigned())
    }

    /// The stats of this occurrence. Those common to all occurrences are on its [metadata](super::EventMetadata).
    #[inline(always)]
    pub fn stats(&self) -> Stats<'a> {
        Stats::new(self.stats, 4)
    }
}
