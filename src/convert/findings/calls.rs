//! The calls on the host that tell of a mistake by how often they come.

use anyhow::Result;

use crate::timeline::{Batch, Fold, NamedPlane, PieceOps};
use crate::xplane::{Line, Timespan};

/// A longer pause (5 ms) between two eager ops is other work than the Python that leads from one to the next.
const LONGEST_PAUSE_BETWEEN_OPS_PS: u64 = 5_000_000_000;

#[derive(Clone, Copy)]
enum Call {
    Fetch,
    MakeIterator,
    EagerOp,
}

impl Call {
    fn named(name: &[u8]) -> Option<Self> {
        match name {
            b"np.asarray(jax.Array)" => Some(Self::Fetch),
            b"MakeIterator::RootDataset" => Some(Self::MakeIterator),
            _ => name.starts_with(b"EagerExecute").then_some(Self::EagerOp),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Calls {
    pub count: usize,
    pub total_ps: u128,
}

impl Calls {
    fn add(&mut self, count: usize, time_ps: u128) {
        self.count += count;
        self.total_ps += time_ps;
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct TellingCalls {
    /// The host's waits for JAX's results.
    pub fetches: Calls,
    /// The starts of whole tf.data pipelines.
    pub iterators: Calls,
    /// The ops that TensorFlow runs one by one, with the time of the short pauses between them.
    pub eager_ops: Calls,
}

impl TellingCalls {
    pub fn merge(&mut self, other: Self) {
        self.fetches.add(other.fetches.count, other.fetches.total_ps);
        self.iterators.add(other.iterators.count, other.iterators.total_ps);
        self.eager_ops.add(other.eager_ops.count, other.eager_ops.total_ps);
    }

    /// `earlier` is the hull of the eager ops before `later` on their thread.
    fn add_pause(&mut self, earlier: &mut Option<Timespan>, later: Timespan) {
        let pause_ps = earlier.map_or(0, |earlier| Timespan::between(earlier.end_ps(), later.begin_ps()).duration_ps());
        if pause_ps <= LONGEST_PAUSE_BETWEEN_OPS_PS {
            self.eager_ops.add(0, pause_ps.into());
        }
        later.extend(earlier);
    }
}

pub(super) struct TellingFold<'t> {
    plane: &'t NamedPlane<'t>,
    by_name: Vec<Option<Call>>,
}

impl<'t> TellingFold<'t> {
    /// Nothing, unless the plane has any such call.
    pub fn new(plane: &'t NamedPlane<'t>) -> Option<Self> {
        let by_name = plane.events.map(|metadata| Call::named(metadata.name_bytes));
        by_name.iter().any(Option::is_some).then_some(Self { plane, by_name })
    }
}

impl Fold for TellingFold<'_> {
    /// With the hull of the piece's eager ops.
    type Part = (TellingCalls, Option<Timespan>);
    /// With that of each line's so far.
    type Sums = (TellingCalls, Vec<Option<Timespan>>);

    fn wants(&self, _line: &Line) -> bool {
        true
    }

    fn start(&self) -> Self::Sums {
        (TellingCalls::default(), vec![None; self.plane.plane.lines.len()])
    }

    fn read(&self, batch: &Batch) -> Result<Self::Part> {
        let mut calls = TellingCalls::default();
        let mut eager_ops = None;
        for row in batch.rows {
            let Some(call) = self.by_name[row.name()] else { continue };
            let Some(span) = row.timespan().and_then(|span| self.plane.clip(span)) else { continue };
            match call {
                Call::Fetch => calls.fetches.add(1, span.duration_ps().into()),
                Call::MakeIterator => calls.iterators.add(1, span.duration_ps().into()),
                Call::EagerOp => {
                    calls.eager_ops.add(1, 0);
                    calls.add_pause(&mut eager_ops, span);
                }
            }
        }
        Ok((calls, eager_ops))
    }

    fn merge(&self, (all, by_line): &mut Self::Sums, (calls, eager_ops): Self::Part, piece: &PieceOps) {
        all.merge(calls);
        if let Some(eager_ops) = eager_ops {
            all.add_pause(&mut by_line[piece.line], eager_ops);
        }
    }
}
