//! When XLA:CPU's ops are really done.
//!
//! An op that hands its work to the thread pool returns early. The thread that finishes the work first runs whatever
//! was waiting for the op, and only then records the op's `end:` event. So the op is done at that event, or when the
//! first of those successors starts.

use std::ops::RangeInclusive;

use foldhash::HashMap;

use super::{OpEvent, PieceOps};
use crate::xplane::Timespan;

/// Where a profile does not record the pool's tasks, ops that are further apart than this (50 µs) are not in one.
const MAX_PAUSE_IN_TASK_PS: i64 = 50_000_000;

/// An event on a thread that tells about the ops around it. Offsets are those of [`OpEvent::offset`].
#[derive(Clone, Copy)]
pub(super) enum PoolSign {
    TaskStart { offset: u64 },
    End { id: u64, at_ps: i64, offset: u64 },
}

impl PoolSign {
    pub fn offset(&self) -> u64 {
        let (Self::TaskStart { offset } | Self::End { offset, .. }) = *self;
        offset
    }
}

/// An `end:` event that came after its op had returned.
#[derive(Clone, Copy)]
pub(super) struct LateEnd {
    pub at_ps: i64,
    /// When the first op of the same task began.
    first_successor_ps: Option<i64>,
    /// The offset of that op.
    task_offset: u64,
    pub line: usize,
    pub offset: u64,
}

/// An op with its end.
#[derive(Clone, Copy)]
pub(super) struct Completed {
    pub op: OpEvent,
    pub line: usize,
    pub end: Option<LateEnd>,
}

impl Completed {
    /// From its start to its `end:` event.
    pub fn whole(&self) -> Timespan {
        self.until(self.end.map(|end| end.at_ps))
    }

    /// From its start to the end of its own work. For a loop, the ops before its end are its body.
    pub fn own(&self) -> Timespan {
        self.successor_ps().map_or_else(|| self.whole(), |successor_ps| self.until(Some(successor_ps)))
    }

    /// The offsets of the events on the line of its end that tell when it was done.
    pub fn telling_offsets(&self) -> Option<RangeInclusive<u64>> {
        let end = self.end?;
        Some(if self.successor_ps().is_some() { end.task_offset } else { end.offset }..=end.offset)
    }

    fn successor_ps(&self) -> Option<i64> {
        self.end?.first_successor_ps.filter(|&at_ps| !self.op.facts.is_container && at_ps >= self.op.recorded.end_ps())
    }

    fn until(&self, end_ps: Option<i64>) -> Timespan {
        Timespan::between(self.op.recorded.begin_ps(), end_ps.unwrap_or(i64::MIN).max(self.op.recorded.end_ps()))
    }
}

/// The ops that a thread has run since it took its task.
#[derive(Clone, Copy, Default)]
struct Task {
    ops: Option<Timespan>,
    first_offset: u64,
    is_recorded: bool,
    /// Whether it may have begun with events that were skipped.
    is_cut: bool,
}

/// Joins ops and ends, which come from different lines in any order.
#[derive(Default)]
pub(super) struct HandOffs {
    tasks: HashMap<usize, Task>,
    ops: HashMap<u64, (OpEvent, usize)>,
    ends: HashMap<u64, LateEnd>,
}

impl HandOffs {
    /// Takes the next piece of a line, and calls `complete` on each op that handed off work and has found its end.
    pub fn add(&mut self, piece: &PieceOps, mut complete: impl FnMut(Completed)) {
        let line = piece.line;
        let mut task = self.tasks.get(&line).copied().unwrap_or_default();
        let mut signs = piece.signs.iter().peekable();
        let mut ops = piece.ops.iter();
        loop {
            let op = ops.next();
            let comes_first = |sign: &&PoolSign| op.is_none_or(|op| sign.offset() < op.offset);
            while let Some(sign) = signs.next_if(comes_first) {
                let PoolSign::End { id, at_ps, offset } = *sign else {
                    task = Task { is_recorded: true, ..Task::default() };
                    continue;
                };
                let first_successor_ps = task.ops_before(at_ps).filter(|_| !task.is_cut).map(Timespan::begin_ps);
                let end = LateEnd { at_ps, first_successor_ps, task_offset: task.first_offset, line, offset };
                match self.ops.remove(&id) {
                    Some((op, line)) => complete(Completed { op, line, end: Some(end) }),
                    None => _ = self.ends.insert(id, end),
                }
            }
            let Some(op) = op else { break };
            task.add(op);
            let Some(id) = op.handoff else { continue };
            if let Some(end) = self.ends.remove(&id) {
                complete(Completed { op: *op, line, end: Some(end) });
            } else if let Some((op, line)) = self.ops.insert(id, (*op, line)) {
                complete(Completed { op, line, end: None });
            }
        }
        self.tasks.insert(line, task);
    }

    /// Says that the next piece of a line does not follow the last one.
    pub fn skip_ahead(&mut self, line: usize) {
        let task = self.tasks.entry(line).or_default();
        task.ops = None;
        task.is_cut = true;
    }

    /// The earliest start of an op that is still waiting for its end.
    pub fn earliest_waiting_ps(&self) -> Option<i64> {
        self.ops.values().map(|(op, _)| op.recorded.begin_ps()).min()
    }

    /// The ops whose ends never came, in stored order.
    pub fn finish(&mut self) -> Vec<Completed> {
        let mut rest: Vec<Completed> =
            self.ops.drain().map(|(_, (op, line))| Completed { op, line, end: None }).collect();
        rest.sort_unstable_by_key(|one| one.op.offset);
        rest
    }
}

impl Task {
    #[inline(always)]
    fn add(&mut self, op: &OpEvent) {
        if let Some(ops) = self.ops_before(op.recorded.begin_ps()) {
            self.ops = Some(ops.hull(op.recorded));
        } else {
            // After a pause, the task is seen from its start.
            self.is_cut &= self.ops.is_none();
            self.ops = Some(op.recorded);
            self.first_offset = op.offset;
        }
    }

    fn ops_before(self, at_ps: i64) -> Option<Timespan> {
        self.ops.filter(|ops| self.is_recorded || at_ps.saturating_sub(ops.end_ps()) <= MAX_PAUSE_IN_TASK_PS)
    }
}
