//! The calls on the host that tell of a mistake by how often they come.

use crate::timeline::{Fold, NamedPlane, Pick, Picked};
use crate::xplane::{Line, Piece, Row, Timespan};

/// The event in which JAX brings a result to the host.
const FETCH: &str = "np.asarray(jax.Array)";
/// The event in which TensorFlow starts a whole pipeline.
const MAKE_ITERATOR: &str = "MakeIterator::RootDataset";

#[derive(Clone, Copy, Default)]
pub(super) struct Calls {
    pub count: usize,
    pub total_ps: u128,
}

#[derive(Clone, Copy, Default)]
pub(super) struct TellingCalls {
    /// The host's waits for results.
    pub fetches: Calls,
    /// The iterators of tf.data that it makes.
    pub iterators: Calls,
}

/// Whether a call is a fetch, and its duration.
pub(super) type Call = (bool, u64);

impl TellingCalls {
    /// The fold over those of a plane, if it has any.
    pub fn fold<'t>(plane: &'t NamedPlane<'t>) -> Option<impl Fold<Sums = Picked<Call>> + 't> {
        let place = |name: &[u8]| [FETCH, MAKE_ITERATOR].iter().position(|known| known.as_bytes() == name);
        let is_fetch = plane
            .has_name(&[FETCH, MAKE_ITERATOR])
            .then(|| plane.events.map(|metadata| place(metadata.name_bytes).map(|place| place == 0)))?;
        let pick = move |_: &Piece, row: &Row, span| {
            Ok(is_fetch[row.name()].and_then(|is_fetch| Some((is_fetch, plane.clip(span).map(Timespan::duration_ps)?))))
        };
        Some(Pick { lines: plane.plane.lines.len(), wanted: |_: &Line| true, pick })
    }

    pub fn of_planes(planes: Vec<Option<Picked<Call>>>) -> Self {
        let mut all = Self::default();
        for (is_fetch, duration_ps) in planes.into_iter().flatten().flat_map(Picked::into_all) {
            let calls = if is_fetch { &mut all.fetches } else { &mut all.iterators };
            calls.add(Calls { count: 1, total_ps: duration_ps.into() });
        }
        all
    }

    pub fn merge(&mut self, other: Self) {
        self.fetches.add(other.fetches);
        self.iterators.add(other.iterators);
    }
}

impl Calls {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.total_ps += other.total_ps;
    }
}
