//! Decoding one event.

use super::stat::Stats;
use super::timespan::Timespan;
use super::wire::{Damage, Message, varint_in_word, varint_past_word};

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
    /// Decodes the event at `start..end` of `window`, on a line that starts at `origin_ps`. `see_key` gets the first byte
    /// of each stat's key, or 0 for keys that are not stored in the usual way.
    #[inline(always)]
    pub(super) fn read(
        window: Message<'a>,
        start: usize,
        end: usize,
        origin_ps: i64,
        mut see_key: impl FnMut(u8),
    ) -> Result<Self, Damage> {
        // The two paths meet in plain numbers. Meeting in a struct sends both through memory, at a third of the time.
        let (metadata_id, offset_or_count, duration_ps, is_aggregated, stats_start) =
            match read_in_order::<false>(&window.bytes[start..], end - start, &mut see_key) {
                Some((id, offset_ps, duration_ps, head_bytes)) => {
                    (id, offset_ps, duration_ps, false, start + head_bytes)
                }
                None if let Some((id, offset_ps, duration_ps, head_bytes)) =
                    read_long_in_order(&window.bytes[start..], end - start) =>
                {
                    see_key(0);
                    (id, offset_ps, duration_ps, false, start + head_bytes)
                }
                None => {
                    see_key(0);
                    let message = Message { bytes: &window.bytes[start..end], offset: window.offset + start as u64 };
                    let (id, offset_or_count, duration_ps, is_aggregated) = read_any(message)?;
                    (id, offset_or_count, duration_ps, is_aggregated, start)
                }
            };
        Ok(Self {
            metadata_id,
            offset_ps: if is_aggregated { 0 } else { offset_or_count },
            duration_ps,
            num_occurrences: is_aggregated.then_some(offset_or_count),
            origin_ps,
            stats: Message { bytes: &window.bytes[stats_start..end], offset: window.offset + stats_start as u64 },
        })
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

    /// Where the event ends in its file, which tells it from every other event there.
    #[inline(always)]
    pub fn end_offset(&self) -> u64 {
        self.stats.end()
    }

    /// How many of its last bytes hold its stats. If its fields are not in the usual order, that is all of them.
    #[inline(always)]
    pub(super) fn stats_size_bytes(&self) -> usize {
        self.stats.bytes.len()
    }

    /// The stats of this occurrence. Those common to all occurrences are on its [metadata](super::EventMetadata).
    #[inline(always)]
    pub fn stats(&self) -> Stats<'a> {
        Stats::new(self.stats, 4)
    }
}

/// The layout that every producer writes: id, offset, duration, stats. Returns the three numbers and their size.
/// `bytes` runs on past the event's `length`, so that numbers can be read as whole words.
#[inline(always)]
fn read_in_order<const ANY_SIZE: bool>(
    bytes: &[u8],
    length: usize,
    mut see_key: impl FnMut(u8),
) -> Option<(i64, i64, i64, usize)> {
    let head: &[u8; 32] = bytes.first_chunk()?;
    let number = |tag: u8, at: usize| {
        if at >= length || head[at] != tag {
            return Some((0, at));
        }
        let word = u64::from_le_bytes(*head[at + 1..].first_chunk()?);
        let (value, size) = match varint_in_word(word) {
            None if ANY_SIZE => varint_past_word(word, head.get(at + 9..)?)?,
            short => short?,
        };
        Some((value.cast_signed(), at + 1 + size))
    };
    let (metadata_id, at) = match *head {
        [0x08, id @ ..0x80, ..] => (i64::from(id), 2),
        [0x08, low, high @ ..0x80, ..] => (i64::from(low & 0x7f) | i64::from(high) << 7, 3),
        _ => number(0x08, 0)?,
    };
    let (offset_ps, at) = number(0x10, at)?;
    let (duration_ps, head_bytes) = number(0x18, at)?;
    let mut at = head_bytes;
    while at < length {
        let (size, key) = match *bytes[at..].first_chunk()? {
            [0x22, size @ ..0x80, tag, key, _] => (2 + usize::from(size), if tag == 0x08 { key } else { 0 }),
            [0x22, low, high @ ..0x80, tag, key] => {
                (3 + (usize::from(low & 0x7f) | usize::from(high) << 7), if tag == 0x08 { key } else { 0 })
            }
            _ => return None,
        };
        see_key(key);
        at += size;
    }
    (at == length).then_some((metadata_id, offset_ps, duration_ps, head_bytes))
}

/// A time that is negative or past 20 hours is longer than a word. Trying for that in line slows all others by a tenth.
#[cold]
#[inline(never)]
fn read_long_in_order(bytes: &[u8], length: usize) -> Option<(i64, i64, i64, usize)> {
    read_in_order::<true>(bytes, length, drop)
}

/// Returns the id, the offset or the count, the duration, and whether it is a count.
#[cold]
#[inline(never)]
fn read_any(message: Message) -> Result<(i64, i64, i64, bool), Damage> {
    let mut metadata_id = 0;
    let mut offset_or_count = 0;
    let mut duration_ps = 0;
    let mut is_aggregated = false;
    for field in message {
        let field = field?;
        match field.number {
            1 => metadata_id = field.int()?,
            2 | 5 => (offset_or_count, is_aggregated) = (field.int()?, field.number == 5),
            3 => duration_ps = field.int()?,
            4 => _ = field.body()?,
            _ => {}
        }
    }
    Ok((metadata_id, offset_or_count, duration_ps, is_aggregated))
}
