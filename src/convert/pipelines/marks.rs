//! The events of tf.data in a plane. A long run has tens of millions, so they are packed and spooled, and read again one
//! slab of time after another.

use std::io::{self, Write};
use std::ops::Range;

use anyhow::{Context, Result};
use rayon::prelude::*;

use crate::store::{Source, Spool};
use crate::timeline::{Batch, Fold, NamedPlane, PieceOps};
use crate::xplane::StatType::{ElementId, Id, ParentId};
use crate::xplane::wire::{push_varint, varint};
use crate::xplane::{Line, Timespan, Value};

const IN_MEMORY_BYTES: usize = 16 << 20;
/// A chunk has one mark for so many bytes of a window, which comes to 128.
const WINDOW_BYTES_PER_MARK: usize = 2048;
/// A slab has one chunk for so many bytes of a window, which comes to 256.
const WINDOW_BYTES_PER_CHUNK: usize = 1024;
/// A chunk at the edge of a slab is read twice, and each line has one there.
const LEAST_CHUNKS_PER_LINE: usize = 4;
const SLABS_PER_THREAD: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum What {
    /// A background thread makes the element with this id, and calls the stage before it to do so.
    Produce(u64),
    /// A call of an iterator: its stage, its id and its consumer's id.
    Call(u32, u64, Option<u64>),
    /// The call that this is in hands out the element with this id.
    Consume(u64),
}

pub(super) type Mark = (Timespan, What);

/// Consecutive marks of a line.
struct Chunk {
    line: usize,
    hull: Timespan,
    bytes: Range<u64>,
}

pub(super) struct Marks {
    source: Source,
    /// One line's after another.
    chunks: Vec<Chunk>,
    /// The time of each slab, and the places of the chunks that touch it.
    slabs: Vec<(Timespan, Vec<usize>)>,
}

impl Marks {
    /// `stages` has the stage that each name of the plane stands for.
    pub fn read(plane: &NamedPlane, stages: impl Iterator<Item = Option<u32>>, window_bytes: usize) -> Result<Self> {
        let by_name = plane.events.iter().zip(stages).map(|(metadata, stage)| match stage {
            Some(stage) => Some(What::Call(stage, 0, None)),
            None if metadata.name_bytes.ends_with(b"Produce") => Some(What::Produce(0)),
            None => metadata.name_bytes.ends_with(b"Consume").then_some(What::Consume(0)),
        });
        let marks_in_chunk = window_bytes.div_ceil(WINDOW_BYTES_PER_MARK);
        let Packed { spool, failure, mut chunks } =
            plane.scan(&Packer { plane, by_name: by_name.collect(), marks_in_chunk })?;
        failure.map_or(Ok(()), Err)?;
        chunks.sort_by_key(|chunk| chunk.line);
        let lines = chunks.chunk_by(|a, b| a.line == b.line).count();
        let chunks_in_slab = window_bytes.div_ceil(WINDOW_BYTES_PER_CHUNK).max(LEAST_CHUNKS_PER_LINE * lines);
        Ok(Self { source: spool.finish()?, slabs: slabs_of(&chunks, chunks_in_slab), chunks })
    }

    /// Runs `read` in parallel on each slab with the sorted marks that touch it, by line, and `merge` on its results.
    pub fn sweep<T: Send>(
        &self,
        read: impl Fn(Timespan, Vec<Vec<Mark>>) -> T + Sync,
        mut merge: impl FnMut(T),
    ) -> Result<()> {
        let read_slab = |(slab, places): &(Timespan, Vec<usize>)| {
            let mut lines = Vec::new();
            for places in places.chunk_by(|&a, &b| self.chunks[a].line == self.chunks[b].line) {
                let mut marks = Vec::new();
                for &place in places {
                    let bytes = self.source.load(self.chunks[place].bytes.clone())?;
                    unpack(&bytes, &mut marks).context("a temporary file was changed")?;
                }
                marks.retain(|(span, _)| span.begin_ps() <= slab.end_ps() && slab.begin_ps() <= span.end_ps());
                marks.sort();
                lines.push(marks);
            }
            Ok(read(*slab, lines))
        };
        for some in self.slabs.chunks(SLABS_PER_THREAD * rayon::current_num_threads()) {
            for outcome in some.par_iter().with_max_len(1).map(read_slab).collect::<Vec<Result<T>>>() {
                merge(outcome?);
            }
        }
        Ok(())
    }
}

/// Slabs cover all of time.
fn slabs_of(chunks: &[Chunk], chunks_in_slab: usize) -> Vec<(Timespan, Vec<usize>)> {
    let mut begins_ps: Vec<i64> = chunks.iter().map(|chunk| chunk.hull.begin_ps()).collect();
    begins_ps.sort_unstable();
    let mut cuts_ps: Vec<i64> = begins_ps.into_iter().step_by(chunks_in_slab).skip(1).collect();
    cuts_ps.retain(|&cut_ps| cut_ps < i64::MAX);
    cuts_ps.dedup();
    let edges_ps = [&[i64::MIN], cuts_ps.as_slice(), &[i64::MAX]].concat();
    let mut slabs: Vec<_> = edges_ps.windows(2).map(|ends| (Timespan::between(ends[0], ends[1]), Vec::new())).collect();
    for (place, chunk) in chunks.iter().enumerate() {
        let first = cuts_ps.partition_point(|&cut_ps| cut_ps < chunk.hull.begin_ps());
        let last = cuts_ps.partition_point(|&cut_ps| cut_ps <= chunk.hull.end_ps());
        for (_, places) in &mut slabs[first..=last] {
            places.push(place);
        }
    }
    slabs
}

const PRODUCE: u64 = 0;
const CONSUME: u64 = 1;
/// Each stage has two codes from here on: for a call that names no consumer, and for one that does.
const FIRST_CALL: u64 = 2;

fn pack(marks: &[Mark]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut last_begin_ps = 0;
    for &(span, what) in marks {
        let (code, id, consumer) = match what {
            What::Produce(element) => (PRODUCE, element, None),
            What::Consume(element) => (CONSUME, element, None),
            What::Call(stage, id, consumer) => {
                (FIRST_CALL + 2 * u64::from(stage) + u64::from(consumer.is_some()), id, consumer)
            }
        };
        push_varint(span.begin_ps().wrapping_sub(last_begin_ps).cast_unsigned(), &mut bytes);
        push_varint(span.duration_ps(), &mut bytes);
        push_varint(code, &mut bytes);
        // Ids are hashes, which a varint would only lengthen.
        bytes.extend(id.to_le_bytes());
        if let Some(consumer) = consumer {
            bytes.extend(consumer.to_le_bytes());
        }
        last_begin_ps = span.begin_ps();
    }
    bytes
}

fn unpack(mut bytes: &[u8], marks: &mut Vec<Mark>) -> Option<()> {
    let take_number = |bytes: &mut &[u8]| {
        let (number, end) = varint(bytes, 0)?;
        *bytes = &bytes[end..];
        Some(number)
    };
    let take_id = |bytes: &mut &[u8]| Some(u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?));
    let mut begin_ps = 0_i64;
    while !bytes.is_empty() {
        begin_ps = begin_ps.wrapping_add_unsigned(take_number(&mut bytes)?);
        let span = Timespan::new(begin_ps, take_number(&mut bytes)?);
        let code = take_number(&mut bytes)?;
        let id = take_id(&mut bytes)?;
        let what = match code {
            PRODUCE => What::Produce(id),
            CONSUME => What::Consume(id),
            _ => {
                let consumer = if code % 2 == 1 { Some(take_id(&mut bytes)?) } else { None };
                What::Call(((code - FIRST_CALL) / 2) as u32, id, consumer)
            }
        };
        marks.push((span, what));
    }
    Some(())
}

struct Packer<'p> {
    plane: &'p NamedPlane<'p>,
    by_name: Vec<Option<What>>,
    marks_in_chunk: usize,
}

struct Packed {
    spool: Spool,
    failure: Option<io::Error>,
    chunks: Vec<Chunk>,
}

impl Fold for Packer<'_> {
    type Part = Vec<(Timespan, Vec<u8>)>;
    type Sums = Packed;

    fn wants(&self, _: &Line) -> bool {
        true
    }

    fn start(&self) -> Packed {
        Packed { spool: Spool::new(IN_MEMORY_BYTES), failure: None, chunks: Vec::new() }
    }

    fn read(&self, batch: &Batch) -> Result<Self::Part> {
        let mut marks = Vec::new();
        for row in batch.rows {
            let Some(what) = self.by_name[row.name()] else { continue };
            let Some(span) = row.timespan().and_then(|span| self.plane.clip(span)) else { continue };
            let stats = batch.piece.stats_of(row);
            let [id, consumer, element] = self.plane.stats.pick(stats, [Id, ParentId, ElementId])?.map(Value::bits);
            let what = match what {
                // Without ids, all calls of a stage are those of one iterator.
                What::Call(stage, ..) => Some(What::Call(stage, id.unwrap_or(stage.into()), consumer)),
                What::Produce(_) => element.map(What::Produce),
                What::Consume(_) => element.map(What::Consume),
            };
            marks.extend(what.map(|what| (span, what)));
        }
        let chunk = |marks: &[Mark]| Some((marks.iter().map(|(span, _)| *span).reduce(Timespan::hull)?, pack(marks)));
        Ok(marks.chunks(self.marks_in_chunk).filter_map(chunk).collect())
    }

    fn merge(&self, packed: &mut Packed, chunks: Self::Part, ops: &PieceOps) {
        for (hull, bytes) in chunks {
            let start = packed.spool.size_bytes();
            if packed.failure.is_none() {
                packed.failure = packed.spool.write_all(&bytes).err();
            }
            packed.chunks.push(Chunk { line: ops.line, hull, bytes: start..packed.spool.size_bytes() });
        }
    }
}
