//! Reading an event's stats without walking over them.
//!
//! The events of a plane have few layouts: the same keys in the same order, with values of the same sizes. Once a
//! layout is known, a few operations on whole words show that an event has it, and its values are at known places.

use std::hash::Hasher;

use anyhow::Result;

use super::wire::{varint, varint_in_word};
use super::{Piece, Row, Stats};

/// Longer stats hold text, whose sizes vary too much.
const MOST_BYTES: usize = 512;
/// Trying more layouts of one size takes as long as walking over the stats.
const MOST_LAYOUTS_OF_ONE_SIZE: usize = 8;

/// What a reader does with a stat.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StatRole {
    Ignore,
    /// Its bytes go into a hash.
    Identify,
    /// It is an integer, which goes to this place among the values.
    Value(u8),
}

/// It describes the stats as words of eight bytes.
struct Layout {
    /// The bits that all events with the layout have in common, and their values. Lists of their own vectorise.
    fixed_masks: Vec<u64>,
    fixed: Vec<u64>,
    /// The place of each word that has identifying bytes, and those bytes.
    identity_masks: Vec<(usize, u64)>,
    /// Where each value starts, and its place among the values.
    values: Vec<(u16, u8)>,
}

/// The layouts that one thread has met, by their size.
#[derive(Default)]
pub(crate) struct Layouts(Vec<Vec<Layout>>);

impl Layouts {
    /// Fills in a row's values, and feeds `identity` with what tells its identifying stats from others. Equal stats in
    /// different layouts feed it differently.
    #[inline(always)]
    pub fn read(
        &mut self,
        piece: &Piece,
        row: &Row,
        role_of: impl Fn(i64) -> StatRole,
        identity: &mut impl Hasher,
        values: &mut [Option<u64>],
    ) -> Result<()> {
        let (bytes, size_bytes) = piece.stats_onwards(row);
        // A value is read as a whole word, which can reach past the stats.
        let padded = bytes.get(..size_bytes + 8).filter(|_| size_bytes <= MOST_BYTES).unwrap_or_default();
        let words = padded.as_chunks::<8>().0;
        let known = || self.0.get(size_bytes)?.iter().position(|layout| layout.fits(words));
        let nth = if padded.is_empty() { None } else { known().or_else(|| self.learn(&bytes[..size_bytes], &role_of)) };
        let Some(nth) = nth else { return Self::walk(piece.stats_of(row), role_of, identity, values).map(drop) };
        let layout = &self.0[size_bytes][nth];
        identity.write_usize(size_bytes * MOST_LAYOUTS_OF_ONE_SIZE + nth);
        for &(place, mask) in &layout.identity_masks {
            identity.write_u64(u64::from_le_bytes(words[place]) & mask);
        }
        for &(at, place) in &layout.values {
            let short = padded[at.into()..].first_chunk().and_then(|word| varint_in_word(u64::from_le_bytes(*word)));
            values[usize::from(place)] = short.or_else(|| varint(padded, at.into())).map(|(value, _)| value);
        }
        Ok(())
    }

    /// As [`read`](Self::read) for stats in any layout, and more slowly. Equal identifying stats feed `identity` alike.
    /// Returns whether there were any.
    #[inline(never)]
    pub fn walk(
        stats: Stats,
        role_of: impl Fn(i64) -> StatRole,
        identity: &mut impl Hasher,
        values: &mut [Option<u64>],
    ) -> Result<bool> {
        let mut has_identity = false;
        for stat in stats {
            let stat = stat?;
            match role_of(stat.key) {
                StatRole::Ignore => {}
                StatRole::Identify => {
                    identity.write(stat.encoded());
                    has_identity = true;
                }
                StatRole::Value(place) => {
                    values[usize::from(place)] = stat.value().map(|value| value.bits().or(value.amount()))?
                }
            }
        }
        Ok(has_identity)
    }

    #[cold]
    fn learn(&mut self, stats: &[u8], role_of: impl Fn(i64) -> StatRole) -> Option<usize> {
        self.0.resize_with(self.0.len().max(stats.len() + 1), Vec::new);
        let layouts = Some(&mut self.0[stats.len()]).filter(|layouts| layouts.len() < MOST_LAYOUTS_OF_ONE_SIZE)?;
        layouts.push(Layout::of(stats, role_of)?);
        Some(layouts.len() - 1)
    }
}

impl Layout {
    #[inline(always)]
    fn fits(&self, words: &[[u8; 8]]) -> bool {
        let masked = words.iter().zip(&self.fixed_masks).map(|(bytes, mask)| u64::from_le_bytes(*bytes) & mask);
        let differences = masked.zip(&self.fixed).map(|(bits, fixed)| bits ^ fixed);
        differences.fold(0, |all, difference| all | difference) == 0
    }

    /// Nothing, unless each stat is a key and then a value, and each wanted value is one integer.
    fn of(stats: &[u8], role_of: impl Fn(i64) -> StatRole) -> Option<Self> {
        let mut fixed_mask = vec![0xff_u8; stats.len()];
        let mut identity_mask = vec![0_u8; stats.len()];
        let mut values = Vec::new();
        let mut at = 0;
        while at < stats.len() {
            let (size, body) = varint(stats, at + 1).filter(|_| stats[at] == 0x22)?;
            let end = body.checked_add(size.try_into().ok()?).filter(|&end| end <= stats.len())?;
            let (key, tag_at) = varint(&stats[..end], body + 1).filter(|_| stats[body] == 0x08)?;
            match role_of(key.cast_signed()) {
                StatRole::Value(place) => {
                    let (_, value_end) = varint(stats, tag_at + 1).filter(|_| matches!(stats[tag_at], 0x18 | 0x20))?;
                    values.push(((value_end == end).then_some(tag_at as u16 + 1)?, place));
                    fixed_mask[tag_at + 1..end].fill(0x80);
                }
                role => {
                    fixed_mask[tag_at..end].fill(0);
                    identity_mask[tag_at..end].fill(if role == StatRole::Identify { 0xff } else { 0 });
                }
            }
            at = end;
        }
        let fixed_masks: Vec<u64> = words_of(&fixed_mask).collect();
        let fixed = words_of(stats).zip(&fixed_masks).map(|(word, mask)| word & mask).collect();
        let identity_masks = words_of(&identity_mask).enumerate().filter(|(_, mask)| *mask != 0).collect();
        Some(Self { fixed_masks, fixed, identity_masks, values })
    }
}

/// The last one is padded with zeros.
fn words_of(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.chunks(8).map(|word| word.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
}
