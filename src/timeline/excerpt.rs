//! What a sweep needs of some events. The first pass [keeps](super::kept) that, so that a sweep need not decode them
//! again. Where that would take too much memory, the sweep does.

use anyhow::Result;

use super::device_activity::is_barrier;
use super::host_activity::{may_be_frame, may_have_class};
use super::links::{ENQUEUE_PROGRAM, enqueued_program};
use super::sites::Instructions;
use super::{Hints, NamedPlane, OpEvent, PieceOps, Side, Timeline, runs_instructions};
use crate::xplane::{Piece, PlaneKind, Row, StatType, Timespan};

/// What the excerpts of a survey are good for. Each level includes those before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Keep {
    /// The first pass keeps none, since a sweep is unlikely.
    #[default]
    Nothing,
    /// The class of each instant.
    Classes,
    /// Also the threads' waits, and the launch of each op.
    Launches,
    /// Also the calls that only wrap others.
    Calls,
}

/// An event on a thread, or a TPU's wait at a barrier. It has a length.
#[derive(Clone, Copy, Default)]
pub(crate) struct ThreadEvent {
    pub span: Timespan,
    /// The index of its name.
    pub name: u32,
    pub kind: EventKind,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum EventKind {
    #[default]
    Call,
    /// It belongs in a tree of calls, and is the cause of nothing.
    Wrapper,
    /// An op of XLA:CPU beside accelerators, or a sign of one that the user gave a class. It is work, and no call.
    Instruction,
}

impl EventKind {
    /// From the lowest two bits.
    #[inline(always)]
    pub(super) fn from_bits(bits: u8) -> Self {
        [Self::Call, Self::Wrapper, Self::Instruction, Self::Instruction][usize::from(bits & 3)]
    }
}

/// Consecutive events of one line.
#[derive(Default)]
pub(crate) struct Excerpt {
    /// On a thread, those that the survey [keeps](Keep). On a TPU, its barriers.
    pub events: Vec<ThreadEvent>,
    /// From [`Keep::Launches`] on, the id and the end of each launch on a thread.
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
    /// For each name, what its events are among [`Excerpt::events`], unless they are left out.
    kinds: Vec<Option<EventKind>>,
    /// Beside accelerators, XLA:CPU's ops are the host's work.
    keeps_instructions: bool,
    /// Whether the launches of a GPU's ops are kept.
    pub keeps_op_launches: bool,
    /// If the threads' launches are kept: for each name, whether it enqueues a TPU's program.
    enqueues: Option<Vec<bool>>,
}

impl Excerpter {
    pub fn new(timeline: &Timeline, plane: &NamedPlane, hints: Hints) -> Self {
        let is_host = plane.kind == PlaneKind::Host;
        let keeps_launches = hints.keep >= Keep::Launches;
        let has_accelerators = timeline.planes.iter().any(|plane| plane.kind.is_device());
        let is_kept = |name: &str| match plane.kind {
            PlaneKind::Host => {
                may_have_class(name) || hints.class_of(name).is_some() || (keeps_launches && may_be_frame(name))
            }
            PlaneKind::Gpu => false,
            _ => is_barrier(name),
        };
        let has_ops = !is_host || runs_instructions(&plane.stats);
        let mut kinds = plane.events.map(|metadata| is_kept(&metadata.name()).then_some(EventKind::Call));
        if is_host && hints.keep == Keep::Calls {
            for (name, kind) in kinds.iter_mut().enumerate() {
                let is_pool_sign = has_ops && plane.sites().is_pool_sign(name);
                *kind = if is_pool_sign {
                    kind.and(Some(EventKind::Instruction))
                } else {
                    kind.or(Some(EventKind::Wrapper))
                };
            }
        }
        let enqueues = || plane.events.map(|metadata| metadata.name_bytes == ENQUEUE_PROGRAM.as_bytes());
        Self {
            has_ops,
            kinds,
            keeps_instructions: has_accelerators,
            keeps_op_launches: keeps_launches && !is_host,
            enqueues: (keeps_launches && is_host && has_accelerators).then(enqueues),
        }
    }

    /// For each name, whether an excerpt can rest on its events.
    pub fn names_of_use(&self, plane: &NamedPlane) -> Vec<bool> {
        (0..)
            .zip(&self.kinds)
            .map(|(name, kind)| kind.is_some() || (self.has_ops && plane.sites().is_of_use(name)))
            .collect()
    }

    /// `ops` are those among the rows. Returns the events, which are at the start of `room`.
    pub fn pick_events<'r>(
        &self,
        piece: &Piece,
        rows: &[Row],
        ops: &[OpEvent],
        room: &'r mut Vec<ThreadEvent>,
    ) -> &'r [ThreadEvent] {
        room.resize(room.len().max(rows.len()), ThreadEvent::default());
        let room = room.as_mut_slice();
        let mut instructions = Instructions::new(ops);
        let mut count = 0;
        // Every row is written, and only those that are kept move the end on, which spares a branch on each.
        for row in rows {
            let span = row.timespan().unwrap_or_default();
            let mut kind = self.kinds[row.name()];
            if !ops.is_empty() && instructions.has(piece, row) {
                kind = kind.and(self.keeps_instructions.then_some(EventKind::Instruction));
            }
            room[count] = ThreadEvent { span, name: row.name() as u32, kind: kind.unwrap_or_default() };
            count += usize::from(kind.is_some() & (span.duration_ps() > 0));
        }
        &room[..count]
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
            let count = self.pick_events(piece, rows, &excerpt.ops.ops, &mut excerpt.events).len();
            excerpt.events.truncate(count);
            excerpt.ops.ops.retain(|op| op.facts.side == Side::Device);
            Ok(())
        })
    }
}
