//! Reading a host once for several analyses.

use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use rayon::prelude::*;

use super::{NamedPlane, PieceOps, Timeline};
use crate::xplane::{Line, Order, Piece, Row, Timespan};

/// Consecutive events of one line, with the ops among them if a fold asked for those.
pub(crate) struct Batch<'b> {
    pub piece: &'b Piece<'b>,
    /// Those that may have a stat that marks a step, a call, a launch or an input stage are notable.
    pub rows: &'b [Row],
    pub ops: &'b PieceOps,
}

/// An analysis of one plane. Pieces are read on any thread, and merged one at a time in a fixed order, which is the
/// stored one within each line and roughly that of time across lines.
pub(crate) trait Fold: Sync {
    /// What one piece comes to.
    type Part: Send;
    type Sums: Send;

    fn wants(&self, line: &Line) -> bool;

    fn needs_ops(&self) -> bool {
        false
    }

    /// For each name, whether it looks at its events, if it looks at few. Alone in a scan, it gets no others.
    fn names_of_use(&self) -> Option<&[bool]> {
        None
    }

    fn start(&self) -> Self::Sums;

    /// It must not use rayon.
    fn read(&self, batch: &Batch) -> Result<Self::Part>;

    fn merge(&self, sums: &mut Self::Sums, part: Self::Part, ops: &PieceOps);

    /// Runs once all pieces are merged.
    fn finish(&self, _sums: &mut Self::Sums) -> Result<()> {
        Ok(())
    }
}

impl<A: Fold, B: Fold> Fold for (A, B) {
    type Part = (Option<A::Part>, Option<B::Part>);
    type Sums = (A::Sums, B::Sums);

    fn wants(&self, line: &Line) -> bool {
        self.0.wants(line) || self.1.wants(line)
    }

    fn needs_ops(&self) -> bool {
        self.0.needs_ops() || self.1.needs_ops()
    }

    fn start(&self) -> Self::Sums {
        (self.0.start(), self.1.start())
    }

    fn read(&self, batch: &Batch) -> Result<Self::Part> {
        let first = self.0.wants(batch.piece.line).then(|| self.0.read(batch)).transpose()?;
        let second = self.1.wants(batch.piece.line).then(|| self.1.read(batch)).transpose()?;
        Ok((first, second))
    }

    fn merge(&self, sums: &mut Self::Sums, (first, second): Self::Part, ops: &PieceOps) {
        if let Some(part) = first {
            self.0.merge(&mut sums.0, part, ops);
        }
        if let Some(part) = second {
            self.1.merge(&mut sums.1, part, ops);
        }
    }

    fn finish(&self, sums: &mut Self::Sums) -> Result<()> {
        self.0.finish(&mut sums.0)?;
        self.1.finish(&mut sums.1)
    }
}

/// A fold that does not apply to every plane.
impl<F: Fold> Fold for Option<F> {
    type Part = Option<F::Part>;
    type Sums = Option<F::Sums>;

    fn wants(&self, line: &Line) -> bool {
        self.as_ref().is_some_and(|fold| fold.wants(line))
    }

    fn needs_ops(&self) -> bool {
        self.as_ref().is_some_and(F::needs_ops)
    }

    fn names_of_use(&self) -> Option<&[bool]> {
        self.as_ref()?.names_of_use()
    }

    fn start(&self) -> Self::Sums {
        self.as_ref().map(F::start)
    }

    fn read(&self, batch: &Batch) -> Result<Self::Part> {
        self.as_ref().map(|fold| fold.read(batch)).transpose()
    }

    fn merge(&self, sums: &mut Self::Sums, part: Self::Part, ops: &PieceOps) {
        if let (Some(fold), Some(sums), Some(part)) = (self, sums, part) {
            fold.merge(sums, part, ops);
        }
    }

    fn finish(&self, sums: &mut Self::Sums) -> Result<()> {
        self.as_ref().zip(sums.as_mut()).map_or(Ok(()), |(fold, sums)| fold.finish(sums))
    }
}

impl<'h> Timeline<'h> {
    /// Runs the fold that `fold_of` makes on each plane, in parallel, and returns the sums in the order of the planes.
    pub fn scan<'t, F: Fold>(
        &'t self,
        fold_of: impl Fn(&'t NamedPlane<'h>) -> Result<F> + Sync,
    ) -> Result<Vec<F::Sums>> {
        self.map_planes(|plane| plane.scan(&fold_of(plane)?))
    }

    /// Runs `job` on each plane in parallel, and returns the results in the order of the planes.
    pub fn map_planes<'t, T: Send>(&'t self, job: impl Fn(&'t NamedPlane<'h>) -> Result<T> + Sync) -> Result<Vec<T>> {
        let outcomes = self.planes.par_iter().with_max_len(1).map(&job);
        // Collected first, so that the error is the first plane's and not the quickest one's.
        outcomes.collect::<Vec<_>>().into_iter().collect()
    }
}

impl NamedPlane<'_> {
    pub fn scan<F: Fold>(&self, fold: &F) -> Result<F::Sums> {
        let mut sums = fold.start();
        let sites = fold.needs_ops().then(|| self.sites());
        let read = |_: &mut (), piece: &Piece| {
            self.with_named_rows(piece, fold.names_of_use(), |rows| {
                let ops = match sites {
                    Some(sites) if sites.holds_ops(piece.line) => sites.read(self, piece, rows)?,
                    _ => PieceOps::none_in(piece),
                };
                Ok((fold.read(&Batch { piece, rows, ops: &ops })?, ops))
            })
        };
        let merge = |(part, ops): (F::Part, PieceOps)| {
            fold.merge(&mut sums, part, &ops);
            Ok(())
        };
        self.plane.scan(|line| fold.wants(line), Order::Interleaved, || (), read, merge)?;
        fold.finish(&mut sums)?;
        Ok(sums)
    }
}

/// The fold that keeps what `pick` makes of each event, by line and in stored order. Pre-aggregated events have no
/// time, and stay out.
pub(crate) struct Pick<W, P> {
    pub lines: usize,
    pub wanted: W,
    pub pick: P,
}

impl<T: Send, W: Fn(&Line) -> bool + Sync, P: Fn(&Piece, &Row, Timespan) -> Result<Option<T>> + Sync> Fold
    for Pick<W, P>
{
    type Part = Vec<T>;
    type Sums = Picked<T>;

    fn wants(&self, line: &Line) -> bool {
        (self.wanted)(line)
    }

    fn start(&self) -> Self::Sums {
        Picked((0..self.lines).map(|_| Vec::new()).collect())
    }

    fn read(&self, batch: &Batch) -> Result<Vec<T>> {
        let mut picked = Vec::new();
        for row in batch.rows {
            if let Some(span) = row.timespan()
                && let Some(item) = (self.pick)(batch.piece, row, span)?
            {
                picked.push(item);
            }
        }
        Ok(picked)
    }

    fn merge(&self, lines: &mut Self::Sums, mut picked: Vec<T>, ops: &PieceOps) {
        picked.shrink_to_fit();
        lines.0[ops.line].push(picked);
    }
}

/// What a [`Pick`] kept of each piece of each line. One list that grew by doubling would take three times the memory.
pub(crate) struct Picked<T>(Vec<Vec<Vec<T>>>);

impl<T> Picked<T> {
    pub fn into_lines(self) -> impl Iterator<Item = Vec<T>> {
        self.0.into_iter().map(joined)
    }

    /// One line after another.
    pub fn into_all(self) -> Vec<T> {
        joined(self.0.into_iter().flatten().collect())
    }
}

fn joined<T>(pieces: Vec<Vec<T>>) -> Vec<T> {
    let mut all = Vec::with_capacity(pieces.iter().map(Vec::len).sum());
    for piece in pieces {
        all.extend(piece);
    }
    all
}

/// Caches and buffers that threads borrow for a piece at a time.
pub(crate) struct Pool<T>(Mutex<Vec<T>>);

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Default> Pool<T> {
    pub fn with<R>(&self, job: impl FnOnce(&mut T) -> R) -> R {
        let mut item = self.0.lock().unwrap_or_else(PoisonError::into_inner).pop().unwrap_or_default();
        let result = job(&mut item);
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(item);
        result
    }

    pub fn take_all(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
