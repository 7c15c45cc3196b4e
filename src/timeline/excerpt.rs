//! What a sweep needs of some events. The first pass keeps that in a tenth of the profile's size, so that a sweep need
//! not decode them again. Where that would take too much memory, the sweep does.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;

use super::columns::{Column, finish, pack};
use super::device_activity::is_barrier;
use super::handoffs::PoolSign;
use super::host_activity::{may_be_frame, may_have_class};
use super::links::{ENQUEUE_PROGRAM, enqueued_program};
use super::sites::{Facts, Instructions};
use super::{Activity, Hints, NamedPlane, OpEvent, PieceOps, Side, Timeline, runs_instructions};
use crate::xplane::{Piece, PlaneKind, Row, StatType, Timespan};

/// The excerpts of all hosts that are being read take no more than this.
const MOST_KEPT_BYTES: usize = 72 << 20;
/// Those of a profile of more windows than this (1.3 GB) would not fit, and its steps need the memory.
const MOST_WINDOWS: u64 = 5000;

static KEPT_BYTES: AtomicUsize = AtomicUsize::new(0);

/// What the excerpts of a survey are good for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Keep {
    /// The first pass keeps none, since a sweep is unlikely.
    #[default]
    Nothing,
    /// The class of each instant.
    Classes,
    /// Also the threads' waits, and the launch of each op.
    Launches,
}

/// Consecutive events of one line.
#[derive(Default)]
pub(crate) struct Excerpt {
    /// On a thread, those that can have a class, each with its name. On a TPU, its barriers.
    pub events: Vec<(Timespan, u32)>,
    /// With [`Keep::Launches`], the id and the end of each launch on a thread.
    pub launches: Vec<(u64, i64)>,
    /// The ops of devices, without their groups. With less than [`Keep::Launches`], only copies have their launches.
    pub ops: PieceOps,
}

impl Excerpt {
    pub(super) fn clear_for(&mut self, line: usize) {
        self.events.clear();
        self.launches.clear();
        self.ops.ops.clear();
        self.ops.signs.clear();
        self.ops.line = line;
    }
}

/// Picks the excerpts of one plane.
#[derive(Default)]
pub(super) struct Excerpter {
    /// Whether the plane has the ops of any device.
    pub has_ops: bool,
    /// For each name, whether its events are among [`Excerpt::events`].
    are_kept: Vec<bool>,
    /// Beside accelerators, XLA:CPU's ops are the host's work.
    keeps_instructions: bool,
    /// Whether the launches of a GPU's ops are kept.
    keeps_op_launches: bool,
    /// If the threads' launches are kept: for each name, whether it enqueues a TPU's program.
    enqueues: Option<Vec<bool>>,
}

impl Excerpter {
    pub fn new(timeline: &Timeline, plane: &NamedPlane, hints: Hints) -> Self {
        let is_host = plane.kind == PlaneKind::Host;
        let keeps_launches = hints.keep == Keep::Launches;
        let has_accelerators = timeline.planes.iter().any(|plane| plane.kind.is_device());
        let is_kept = |name: &str| match plane.kind {
            PlaneKind::Host => {
                may_have_class(name) || hints.class_of(name).is_some() || (keeps_launches && may_be_frame(name))
            }
            PlaneKind::Gpu => false,
            _ => is_barrier(name),
        };
        let enqueues = || plane.events.map(|metadata| metadata.name_bytes == ENQUEUE_PROGRAM.as_bytes());
        Self {
            has_ops: !is_host || runs_instructions(&plane.stats),
            are_kept: plane.events.map(|metadata| is_kept(&metadata.name())),
            keeps_instructions: !is_host || has_accelerators,
            keeps_op_launches: keeps_launches && !is_host,
            enqueues: (keeps_launches && is_host && has_accelerators).then(enqueues),
        }
    }

    /// For each name, whether an excerpt can rest on its events.
    pub fn names_of_use(&self, plane: &NamedPlane) -> Vec<bool> {
        (0..)
            .zip(&self.are_kept)
            .map(|(name, &is_kept)| is_kept || (self.has_ops && plane.sites().is_of_use(name)))
            .collect()
    }

    /// `ops` are those among the rows.
    pub fn pick_events(&self, piece: &Piece, rows: &[Row], ops: &[OpEvent], events: &mut Vec<(Timespan, u32)>) {
        let mut instructions = Instructions::new(if self.keeps_instructions || !self.has_ops { &[] } else { ops });
        let mut count = events.len();
        // Every row is written, and only those that are kept move the end on, which spares a branch on each.
        events.resize(count + rows.len(), Default::default());
        for row in rows {
            let span = row.timespan().unwrap_or_default();
            events[count] = (span, row.name() as u32);
            count += usize::from(self.are_kept[row.name()] & (span.duration_ps() > 0) & !instructions.has(piece, row));
        }
        events.truncate(count);
    }

    /// The rows must have been read with their stats.
    pub fn pick_launches(
        &self,
        plane: &NamedPlane,
        piece: &Piece,
        rows: &[Row],
        launches: &mut Vec<(u64, i64)>,
    ) -> Result<()> {
        let Some(enqueues) = &self.enqueues else { return Ok(()) };
        for row in rows.iter().filter(|row| row.may_be_notable || enqueues[row.name()]) {
            let id = if enqueues[row.name()] {
                enqueued_program(&plane.stats, &piece.event_of(row)?)?
            } else {
                plane.stats.pick(piece.stats_of(row), [StatType::CorrelationId])?[0].bits()
            };
            launches.extend(id.zip(row.timespan().map(Timespan::end_ps)));
        }
        Ok(())
    }

    /// Decodes an excerpt from the profile.
    pub fn read(&self, plane: &NamedPlane, piece: &Piece, names_of_use: &[bool], excerpt: &mut Excerpt) -> Result<()> {
        plane.with_named_rows(piece, self.enqueues.is_none().then_some(names_of_use), |rows| {
            excerpt.launches.clear();
            self.pick_launches(plane, piece, rows, &mut excerpt.launches)?;
            let reads_ops = self.has_ops && plane.has_timed_ops(piece.line);
            excerpt.ops = if reads_ops { plane.ops_among(piece, rows)? } else { PieceOps::none_in(piece) };
            excerpt.events.clear();
            self.pick_events(piece, rows, &excerpt.ops.ops, &mut excerpt.events);
            excerpt.ops.ops.retain(|op| op.facts.side == Side::Device);
            Ok(())
        })
    }
}

/// The excerpts of the chunks of one piece, one after another. They count against the limit until they are dropped.
pub(super) struct Kept(Box<[u8]>);

impl Kept {
    pub fn is_worth_trying(timeline: &Timeline) -> bool {
        let source = timeline.host.space.source();
        source.size_bytes() / source.window_bytes as u64 <= MOST_WINDOWS
    }

    /// Nothing, if there is no more room.
    pub fn new(mut bytes: Vec<u8>) -> Option<Self> {
        finish(&mut bytes);
        let kept = Self(bytes.as_slice().into());
        (KEPT_BYTES.fetch_add(kept.0.len(), Relaxed) < MOST_KEPT_BYTES).then_some(kept)
    }

    /// Adds to an excerpt the chunk that starts at `start`. `facts` are those of the plane's sites.
    pub fn unpack(&self, start: usize, facts: &[Facts], excerpt: &mut Excerpt) {
        let rest = &mut &self.0[start..];
        let counts = Column::take(rest, 4);
        let [events, ops, signs, launches] = [0, 1, 2, 3].map(|nth| counts.get(nth) as usize);
        let spans = Spans::take(rest, events);
        let names = Column::take(rest, events);
        excerpt.events.extend((0..events).map(|nth| (spans.get(nth), names.get(nth) as u32)));
        if launches > 0 {
            let [ids, ends] = [(); 2].map(|()| Column::take(rest, launches));
            let end_ps = |nth| spans.earliest_ps.wrapping_add_unsigned(ends.get(nth));
            excerpt.launches.extend((0..launches).map(|nth| (ids.get(nth), end_ps(nth))));
        }
        if ops + signs == 0 {
            return;
        }
        // The order among ops and signs is all that their offsets are needed for.
        let first_offset = (excerpt.ops.ops.len() + excerpt.ops.signs.len()) as u64;
        let recorded = Spans::take(rest, ops);
        let [sites, exact_count] = [ops, 1].map(|count| Column::take(rest, count));
        let exact = (exact_count.get(0) > 0).then(|| Spans::take(rest, ops));
        let [scopes, launches, handoffs, signs_before] = [(); 4].map(|()| Column::take(rest, ops));
        let first_op = excerpt.ops.ops.len();
        excerpt.ops.ops.extend((0..ops).map(|nth| {
            let site = sites.get(nth) as u32;
            let recorded = recorded.get(nth);
            let exact = exact.map_or(recorded, |exact| exact.get(nth));
            let offset = first_offset + nth as u64;
            OpEvent {
                recorded,
                exact,
                site,
                facts: facts[site as usize],
                scope: 0,
                group: None,
                launch: None,
                handoff: None,
                offset,
            }
        }));
        if [scopes, launches, handoffs, signs_before].iter().any(|column| !column.is_all_zero()) {
            for (nth, op) in excerpt.ops.ops[first_op..].iter_mut().enumerate() {
                op.scope = scopes.get(nth) as u32;
                op.launch = launches.get(nth).checked_sub(1);
                op.handoff = handoffs.get(nth).checked_sub(1);
                op.offset += signs_before.get(nth);
            }
        }
        let [ids, times, ops_before] = [(); 3].map(|()| Column::take(rest, signs));
        excerpt.ops.signs.extend((0..signs).map(|nth| {
            let offset = first_offset + nth as u64 + ops_before.get(nth);
            ids.get(nth).checked_sub(1).map_or(PoolSign::TaskStart { offset }, |id| PoolSign::End {
                id,
                at_ps: times.get(nth).cast_signed(),
                offset,
            })
        }));
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        KEPT_BYTES.fetch_sub(self.0.len(), Relaxed);
    }
}

/// The parts of one chunk's excerpt.
#[derive(Default)]
pub(super) struct Picked<'p> {
    pub events: Vec<(Timespan, u32)>,
    pub launches: Vec<(u64, i64)>,
    pub ops: Vec<&'p OpEvent>,
    pub signs: &'p [PoolSign],
}

/// Appends the excerpt of one chunk, as [`Kept::unpack`] reads it.
pub(super) fn pack_chunk(excerpter: &Excerpter, picked: &Picked, out: &mut Vec<u8>) {
    let Picked { events, launches, ops, signs } = picked;
    let optional = |number: Option<u64>| number.map_or(0, |number| number.wrapping_add(1));
    pack([events.len(), ops.len(), signs.len(), launches.len()].map(|count| count as u64).into_iter(), out);
    let earliest_ps = Spans::pack(events.iter().map(|(span, _)| *span), out);
    pack(events.iter().map(|(_, name)| u64::from(*name)), out);
    if !launches.is_empty() {
        pack(launches.iter().map(|(id, _)| *id), out);
        pack(launches.iter().map(|(_, end_ps)| end_ps.wrapping_sub(earliest_ps).cast_unsigned()), out);
    }
    if ops.is_empty() && signs.is_empty() {
        return;
    }
    Spans::pack(ops.iter().map(|op| op.recorded), out);
    pack(ops.iter().map(|op| op.site.into()), out);
    let launch_of = |op: &OpEvent| {
        op.launch.filter(|_| excerpter.keeps_op_launches || op.facts.activity == Activity::DeviceToDevice)
    };
    let has_exact = ops.iter().any(|op| op.exact != op.recorded);
    let has_links = !signs.is_empty() || ops.iter().any(|op| op.scope != 0 || op.handoff.or(launch_of(op)).is_some());
    pack([has_exact.into()].into_iter(), out);
    if has_exact {
        Spans::pack(ops.iter().map(|op| op.exact), out);
    }
    // Empty lists read as zeros.
    let ops = if has_links { &ops[..] } else { &[] };
    pack(ops.iter().map(|op| op.scope.into()), out);
    pack(ops.iter().map(|op| optional(launch_of(op))), out);
    pack(ops.iter().map(|op| optional(op.handoff)), out);
    let op_offsets = ops.iter().map(|op| op.offset);
    let sign_offsets = signs.iter().map(PoolSign::offset);
    pack(counts_below(sign_offsets.clone(), op_offsets.clone()).iter().copied(), out);
    let end_of = |sign: &PoolSign| if let PoolSign::End { id, at_ps, .. } = *sign { Some((id, at_ps)) } else { None };
    pack(signs.iter().map(|sign| optional(end_of(sign).map(|(id, _)| id))), out);
    pack(signs.iter().map(|sign| end_of(sign).map_or(0, |(_, at_ps)| at_ps.cast_unsigned())), out);
    pack(counts_below(op_offsets, sign_offsets).iter().copied(), out);
}

/// How many of some rising numbers are below each of some rising limits.
#[inline(always)]
fn counts_below(numbers: impl Iterator<Item = u64>, limits: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut numbers = numbers.peekable();
    let mut count = 0;
    let count_below = |limit| {
        while numbers.next_if(|&number| number < limit).is_some() {
            count += 1;
        }
        count
    };
    limits.map(count_below).collect()
}

/// Spans as their starts from the earliest one, and their lengths.
#[derive(Clone, Copy)]
struct Spans<'s> {
    earliest_ps: i64,
    starts: Column<'s>,
    lengths: Column<'s>,
}

impl<'s> Spans<'s> {
    /// Returns the earliest start.
    #[inline(always)]
    fn pack(spans: impl ExactSizeIterator<Item = Timespan> + Clone, out: &mut Vec<u8>) -> i64 {
        let earliest_ps = spans.clone().map(Timespan::begin_ps).min().unwrap_or(0);
        pack([earliest_ps.cast_unsigned()].into_iter(), out);
        pack(spans.clone().map(|span| span.begin_ps().abs_diff(earliest_ps)), out);
        pack(spans.map(Timespan::duration_ps), out);
        earliest_ps
    }

    fn take(rest: &mut &'s [u8], count: usize) -> Self {
        Self {
            earliest_ps: Column::take(rest, 1).get(0).cast_signed(),
            starts: Column::take(rest, count),
            lengths: Column::take(rest, count),
        }
    }

    #[inline(always)]
    fn get(&self, nth: usize) -> Timespan {
        Timespan::new(self.earliest_ps.wrapping_add_unsigned(self.starts.get(nth)), self.lengths.get(nth))
    }
}
