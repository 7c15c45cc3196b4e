//! A plane's two metadata maps, which give names to the ids on events and stats.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;

use super::event::Event;
use super::schema::StatType;
use super::stat::{Stat, Stats, Value, text};
use super::wire::{Damage, Message};
use crate::store::Source;

/// A place in the bytes of a [`Map`].
#[derive(Clone, Default)]
struct Entry {
    id: i64,
    run: usize,
    message: Range<u64>,
    name: Range<u64>,
}

/// A protobuf map of messages that have their name in field 2, with each id given an index. The last index is an
/// empty entry, which stands for every id that the map lacks.
struct Map<'s> {
    runs: Vec<(u64, Cow<'s, [u8]>)>,
    entries: Vec<Entry>,
    /// Ids are normally 1, 2, 3…, which index this table.
    small_ids: Vec<u32>,
    large_ids: HashMap<i64, u32>,
}

impl<'s> Map<'s> {
    fn load(source: &'s Source, ranges: &[Range<u64>]) -> Result<Self> {
        let runs = ranges.iter().map(|range| Ok((range.start, source.load(range.clone())?)));
        let runs: Vec<(u64, Cow<[u8]>)> = runs.collect::<Result<_>>()?;
        let mut entries = Vec::new();
        for (run, (offset, bytes)) in runs.iter().enumerate() {
            let fields = Message { bytes, offset: *offset };
            for field in fields {
                entries.push(Self::read_entry(run, fields.body(&field?)?)?);
            }
        }
        let missing = u32::try_from(entries.len())?;
        let mut small_ids = vec![missing; 2 * entries.len() + 64];
        let mut large_ids = HashMap::default();
        for (index, entry) in (0..).zip(&entries) {
            match usize::try_from(entry.id).ok().and_then(|id| small_ids.get_mut(id)) {
                Some(slot) => *slot = index,
                None => drop(large_ids.insert(entry.id, index)),
            }
        }
        entries.push(Entry::default());
        Ok(Self { runs, entries, small_ids, large_ids })
    }

    fn read_entry(run: usize, pair: Message) -> Result<Entry, Damage> {
        let mut entry = Entry { run, ..Entry::default() };
        for field in pair {
            let field = field?;
            match field.number {
                1 => entry.id = field.int()?,
                2 => {
                    entry.message = field.body()?;
                    entry.name = last_body(pair.body(&field)?, 2)?;
                }
                _ => {}
            }
        }
        Ok(entry)
    }

    #[inline(always)]
    fn index(&self, id: i64) -> usize {
        match usize::try_from(id).ok().and_then(|id| self.small_ids.get(id)) {
            Some(&index) => index as usize,
            None => self.large_ids.get(&id).map_or(self.entries.len() - 1, |&index| index as usize),
        }
    }

    fn slice(&self, run: usize, range: &Range<u64>) -> Message<'_> {
        if range.is_empty() {
            return Message::default();
        }
        let (offset, bytes) = &self.runs[run];
        Message { bytes, offset: *offset }.slice(range.clone())
    }

    fn name(&self, index: usize) -> &[u8] {
        let entry = &self.entries[index];
        self.slice(entry.run, &entry.name).bytes
    }
}

fn last_body(mut message: Message, number: u32) -> Result<Range<u64>, Damage> {
    message.try_fold(0..0, |last, field| if field?.number == number { field?.body() } else { Ok(last) })
}

/// What all events of one name share.
#[derive(Clone, Copy)]
pub struct EventMetadata<'a> {
    /// The id that events refer to.
    pub id: i64,
    /// The name as stored. It is empty if the plane does not define the id.
    pub name_bytes: &'a [u8],
    message: Message<'a>,
}

impl<'a> EventMetadata<'a> {
    /// The name, with invalid UTF-8 replaced.
    pub fn name(&self) -> Cow<'a, str> {
        text(self.name_bytes)
    }

    /// The short name for timelines, if there is one.
    pub fn display_name(&self) -> Result<Option<Cow<'a, str>>, Damage> {
        let range = last_body(self.message, 4)?;
        Ok((!range.is_empty()).then(|| text(self.message.slice(range).bytes)))
    }

    /// The stats that hold for every occurrence.
    pub fn stats(&self) -> Stats<'a> {
        Stats::new(self.message, 5)
    }
}

/// The event metadata of a plane. Each entry has a small index, so that per-name facts can live in a plain array.
pub struct EventNames<'s>(Map<'s>);

impl<'s> EventNames<'s> {
    pub(super) fn load(source: &'s Source, ranges: &[Range<u64>]) -> Result<Self> {
        Map::load(source, ranges).map(Self)
    }

    /// The index of an event's metadata in [`iter`](Self::iter).
    #[inline(always)]
    pub fn index(&self, event: &Event) -> usize {
        self.0.index(event.metadata_id)
    }

    /// The index of the metadata with this id.
    #[inline(always)]
    pub(super) fn index_of_id(&self, id: i64) -> usize {
        self.0.index(id)
    }

    /// The metadata at an index.
    pub fn at(&self, index: usize) -> EventMetadata<'_> {
        let entry = &self.0.entries[index];
        EventMetadata { id: entry.id, name_bytes: self.0.name(index), message: self.0.slice(entry.run, &entry.message) }
    }

    /// The metadata of an event.
    pub fn of(&self, event: &Event) -> EventMetadata<'_> {
        self.at(self.index(event))
    }

    /// Works out something for each entry of [`iter`](Self::iter), on all threads if there are many.
    pub(crate) fn map<'n, T: Send>(&'n self, of: impl Fn(EventMetadata<'n>) -> T + Sync) -> Vec<T> {
        (0..self.0.entries.len()).into_par_iter().with_min_len(4096).map(|index| of(self.at(index))).collect()
    }

    /// Every entry in stored order, then an empty one for the events whose id is not defined.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = EventMetadata<'_>> {
        (0..self.0.entries.len()).map(|index| self.at(index))
    }
}

/// The stat metadata of a plane: the names of keys, and interned text values.
pub struct StatNames<'s> {
    map: Map<'s>,
    kinds: Vec<Option<StatType>>,
}

impl<'s> StatNames<'s> {
    pub(super) fn load(source: &'s Source, ranges: &[Range<u64>]) -> Result<Self> {
        let map = Map::load(source, ranges)?;
        let kind = |index| match map.name(index) {
            // One libtpu release spells it so.
            b"HLO Proto" => Some(StatType::HloProto),
            name => StatType::from_name(name),
        };
        Ok(Self { kinds: (0..map.entries.len()).map(kind).collect(), map })
    }

    /// The name with this id, as stored. It is empty if the plane does not define the id.
    pub fn name(&self, id: i64) -> &[u8] {
        self.map.name(self.map.index(id))
    }

    /// The ids and names, in stored order.
    pub fn iter(&self) -> impl Iterator<Item = (i64, &[u8])> {
        (0..self.map.entries.len() - 1).map(|index| (self.map.entries[index].id, self.map.name(index)))
    }

    /// The place of an id in [`iter`](Self::iter). One that the plane does not define comes after the last.
    #[inline(always)]
    pub(crate) fn index(&self, id: i64) -> usize {
        self.map.index(id)
    }

    /// The meaning of a key, if it is a known one.
    #[inline(always)]
    pub fn kind(&self, key: i64) -> Option<StatType> {
        self.kinds[self.map.index(key)]
    }

    /// Whether any stat of the plane can be of this type.
    pub fn defines(&self, kind: StatType) -> bool {
        self.kinds.contains(&Some(kind))
    }

    /// The value of a stat, with interned text looked up.
    #[inline(always)]
    pub fn value<'a>(&'a self, stat: &Stat<'a>) -> Result<Value<'a>, Damage> {
        Ok(match stat.value()? {
            Value::Ref(id) => Value::Text(self.name(id.cast_signed())),
            value => value,
        })
    }

    /// Whether any of some stats is of one of these types.
    #[inline(always)]
    pub fn has_any<const N: usize>(&self, stats: Stats, wanted: [StatType; N]) -> Result<bool, Damage> {
        for stat in stats {
            if self.kind(stat?.key).is_some_and(|kind| wanted.contains(&kind)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The values of several known stats, in the order asked for. A missing one is [`Value::Empty`].
    #[inline(always)]
    pub fn pick<'a, const N: usize>(
        &'a self,
        stats: impl Iterator<Item = Result<Stat<'a>, Damage>>,
        wanted: [StatType; N],
    ) -> Result<[Value<'a>; N], Damage> {
        let mut values = [Value::Empty; N];
        for stat in stats {
            let stat = stat?;
            if let Some(kind) = self.kind(stat.key)
                && let Some(slot) = wanted.iter().position(|&wanted| wanted == kind)
            {
                values[slot] = self.value(&stat)?;
            }
        }
        Ok(values)
    }
}
