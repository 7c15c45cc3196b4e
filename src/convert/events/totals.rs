//! The time of each event name without its percentiles, which is quicker and can share a scan.

use anyhow::Result;

use crate::run::Host;
use crate::timeline::{Batch, Fold, NamedPlane, PieceOps, Pool};
use crate::xplane::Line;

/// Adds up the selected events of a plane, as [`event_stats`](super::event_stats) counts them.
pub(in crate::convert) struct EventFold<'t> {
    plane: &'t NamedPlane<'t>,
    /// Events without a start belong to no window.
    counts_aggregates: bool,
    /// Each thread's sums, by name.
    totals_ps: Pool<Vec<Option<u128>>>,
}

impl<'t> EventFold<'t> {
    /// Nothing, if the plane is not selected.
    pub fn new(host: &Host, plane: &'t NamedPlane<'t>, counts_aggregates: bool) -> Option<Self> {
        host.wants_device(&plane.plane.name).then(|| Self { plane, counts_aggregates, totals_ps: Pool::default() })
    }
}

impl Fold for EventFold<'_> {
    type Part = ();
    /// Each name that has a selected event, with its time.
    type Sums = Vec<(String, u128)>;

    fn wants(&self, _line: &Line) -> bool {
        true
    }

    fn start(&self) -> Self::Sums {
        Vec::new()
    }

    fn read(&self, batch: &Batch) -> Result<()> {
        self.totals_ps.with(|totals_ps| {
            totals_ps.resize(self.plane.events.iter().len(), None);
            for row in batch.rows {
                let time_ps = match row.timespan() {
                    Some(span) => self.plane.clip(span).map(|inside| inside.duration_ps()),
                    None if self.counts_aggregates => Some(batch.piece.event_of(row)?.length_ps()),
                    None => None,
                };
                if let Some(time_ps) = time_ps {
                    *totals_ps[row.name()].get_or_insert(0) += u128::from(time_ps);
                }
            }
            Ok(())
        })
    }

    fn merge(&self, _sums: &mut Self::Sums, (): (), _piece: &PieceOps) {}

    fn finish(&self, sums: &mut Self::Sums) -> Result<()> {
        let of_threads = self.totals_ps.take_all();
        for (name, metadata) in self.plane.events.iter().enumerate() {
            let total_ps = of_threads.iter().filter_map(|totals_ps| totals_ps[name]).reduce(|a, b| a + b);
            sums.extend(total_ps.map(|total_ps| (metadata.name().into_owned(), total_ps)));
        }
        Ok(())
    }
}
