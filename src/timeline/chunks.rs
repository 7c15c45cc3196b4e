//! An index from time to the events of a line.

use std::ops::{Range, RangeInclusive};

use anyhow::Result;

use super::excerpt::Excerpter;
use super::kept::{Kept, Picked};
use super::{Batch, NamedPlane, Side};
use crate::xplane::{Row, Timespan};

/// A sweep reads a chunk again for each slab that it reaches into, so a sparse line gets short ones. A dense line gets
/// long ones, which keeps the index small.
const EVENTS_IN_CHUNK: RangeInclusive<u64> = 32..=1024;
/// A line of this many bytes more has one more event in each chunk.
const LINE_BYTES_PER_EVENT: u64 = 32 << 10;

/// Room for the excerpt of an op.
const USUAL_EXCERPT_BYTES: usize = 24;

/// Consecutive events of a line. It starts where the chunk before it ends.
#[derive(Clone, Copy)]
struct Chunk {
    end_offset: u64,
    span: Timespan,
    /// Its piece's place in the line, and where its excerpt starts among that piece's.
    piece: u32,
    excerpt_start: u32,
}

/// The chunks of one piece.
#[derive(Default)]
pub(super) struct PieceChunks {
    start_offset: u64,
    chunks: Vec<Chunk>,
    kept: Option<Kept>,
}

impl PieceChunks {
    /// With an excerpter, the excerpts are kept.
    pub fn of(plane: &NamedPlane, batch: &Batch, excerpter: Option<&Excerpter>) -> Result<Self> {
        let piece = batch.piece;
        let events =
            (piece.line.size_bytes() / LINE_BYTES_PER_EVENT).clamp(*EVENTS_IN_CHUNK.start(), *EVENTS_IN_CHUNK.end());
        let mut chunks = Vec::new();
        let mut bytes =
            Vec::with_capacity(if excerpter.is_some() { USUAL_EXCERPT_BYTES * batch.rows.len() } else { 0 });
        let mut room = Vec::new();
        let mut launches = Vec::new();
        let mut device_ops = Vec::new();
        let has_only_ops = plane.kind.is_device() && plane.has_timed_ops(piece.line);
        let has_ops = excerpter.is_some_and(|excerpter| excerpter.has_ops);
        let mut later_ops = if has_ops { batch.ops.ops.as_slice() } else { &[] };
        let mut later_signs = batch.ops.signs.as_slice();
        for rows in batch.rows.chunks(events as usize) {
            let Some(span) = Row::hull(rows) else { continue };
            let end_offset = piece.end_offset(&rows[rows.len() - 1]);
            chunks.push(Chunk { end_offset, span, piece: 0, excerpt_start: bytes.len() as u32 });
            let Some(excerpter) = excerpter else { continue };
            let ops =
                later_ops.split_off(..later_ops.partition_point(|op| op.offset <= end_offset)).unwrap_or_default();
            let signs = later_signs.split_off(..later_signs.partition_point(|sign| sign.offset() <= end_offset));
            launches.clear();
            excerpter.pick_launches(plane, piece, rows, &mut launches)?;
            device_ops.clear();
            device_ops.extend(ops.iter().filter(|op| op.facts.side == Side::Device));
            let picked = Picked {
                origin_ps: span.begin_ps(),
                events: if has_only_ops { &[] } else { excerpter.pick_events(piece, rows, ops, &mut room) },
                launches: &launches,
                ops: &device_ops,
                signs: signs.unwrap_or_default(),
                keeps_op_launches: excerpter.keeps_op_launches,
            };
            picked.pack(&mut bytes);
        }
        Ok(Self { start_offset: piece.start_offset, chunks, kept: excerpter.map(|_| Kept::new(bytes)) })
    }
}

#[derive(Default)]
pub(super) struct LineChunks {
    start_offset: u64,
    chunks: Vec<Chunk>,
    /// For each piece.
    kept: Vec<Option<Kept>>,
}

impl LineChunks {
    pub fn extend(&mut self, piece: PieceChunks) {
        if self.chunks.is_empty() {
            self.start_offset = piece.start_offset;
        }
        self.chunks.extend(piece.chunks.into_iter().map(|chunk| Chunk { piece: self.kept.len() as u32, ..chunk }));
        self.kept.push(piece.kept);
    }

    /// Has the events that end at some offsets read for all of `span`. Several are read with what comes before them.
    pub fn widen(&mut self, end_offsets: RangeInclusive<u64>, span: Timespan) {
        let place = |offset: &u64| self.chunks.partition_point(|chunk| chunk.end_offset < *offset);
        let first = place(end_offsets.start()).saturating_sub(usize::from(end_offsets.start() < end_offsets.end()));
        let last = place(end_offsets.end());
        for chunk in self.chunks.iter_mut().take(last + 1).skip(first) {
            chunk.span = chunk.span.hull(span);
        }
    }

    /// The bytes and the time of each chunk.
    pub fn iter(&self) -> impl Iterator<Item = (Range<u64>, Timespan)> {
        (0..self.chunks.len()).map(|place| (self.bytes(place..place + 1), self.chunks[place].span))
    }

    /// Where some chunks are in the file.
    pub fn bytes(&self, places: Range<usize>) -> Range<u64> {
        let start = places.start.checked_sub(1).map_or(self.start_offset, |before| self.chunks[before].end_offset);
        start..self.chunks[places.end - 1].end_offset
    }

    /// The excerpts of some chunks and where each starts, if all of them were kept.
    pub fn excerpts(&self, places: Range<usize>) -> Option<impl Iterator<Item = (&Kept, usize)>> {
        let excerpt = |chunk: &Chunk| Some((self.kept[chunk.piece as usize].as_ref()?, chunk.excerpt_start as usize));
        let excerpts = self.chunks[places].iter().map(excerpt);
        excerpts.clone().all(|excerpt| excerpt.is_some()).then(|| excerpts.flatten())
    }
}
