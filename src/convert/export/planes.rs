//! The planes of a host as the exporters need them: which events are selected, and which op each one is.

use anyhow::Result;
use foldhash::HashSet;

use super::ExportOptions;
use super::lanes::Lanes;
use crate::run::{Host, Window};
use crate::timeline::{
    Aggregate, Batch, Fold, NamedPlane, OpFold, OpSink, Pick, PieceOps, Site, TimedOp, Timeline, runs_instructions,
};
use crate::xplane::{Event, Line, Piece, Plane, PlaneKind, Row, Timespan};

/// The planes that only describe the capture go with any device.
pub(super) fn is_wanted(host: &Host, plane: &Plane) -> bool {
    matches!(plane.kind(), PlaneKind::Metadata | PlaneKind::Environment) || host.wants_device(&plane.name)
}

pub(super) struct EventFilter {
    pub window: Option<Window>,
    min_duration_ps: u64,
    /// The ids of the names that pass, unless all do.
    names: Option<HashSet<i64>>,
}

impl EventFilter {
    pub fn new(host: &Host, plane: &Plane, window: Option<Window>, options: &ExportOptions) -> Result<Self> {
        let mut names = None;
        if plane.has_events() && host.has_filter() {
            let all = plane.event_names()?;
            names = Some(all.iter().filter(|one| host.wants_name([&*one.name()])).map(|one| one.id).collect());
        }
        Ok(Self { window, min_duration_ps: options.min_duration_ps, names })
    }

    #[inline]
    fn keeps_row(&self, piece: &Piece, row: &Row) -> Result<bool> {
        let keeps_all = self.min_duration_ps == 0 && self.names.is_none() && self.window.is_none();
        Ok(keeps_all || self.keeps(&piece.event_of(row)?))
    }

    #[inline]
    pub fn keeps(&self, event: &Event) -> bool {
        event.length_ps() >= self.min_duration_ps
            && self.names.as_ref().is_none_or(|names| names.contains(&event.metadata_id))
            && self.window.as_ref().is_none_or(|window| event.timespan().and_then(|span| window.clip(span)).is_some())
    }
}

/// An event's op, and the time that counts for it.
#[derive(Clone, Copy)]
pub(super) struct EventOp {
    /// As in [`Event::end_offset`].
    offset: u64,
    pub site: u32,
    pub total_ps: u64,
    pub self_ps: u64,
}

/// A selected plane that has events.
pub(super) struct Prepared<'p> {
    pub named: &'p NamedPlane<'p>,
    pub filter: EventFilter,
    pub lanes: Vec<Lanes>,
    pub sites: Vec<Site>,
    /// The ops that their own events do not tell all of, by their offsets.
    revised: Vec<EventOp>,
}

/// The ops of one piece, which are asked for in stored order.
pub(super) struct OpsOfPiece<'p> {
    sites: &'p [Site],
    ops: std::iter::Peekable<std::vec::IntoIter<EventOp>>,
}

impl<'p> OpsOfPiece<'p> {
    #[inline]
    pub fn of(&mut self, event: &Event) -> Option<(&'p Site, EventOp)> {
        while self.ops.next_if(|op| op.offset < event.end_offset()).is_some() {}
        let op = self.ops.next_if(|op| op.offset == event.end_offset())?;
        Some((self.sites.get(op.site as usize)?, op))
    }
}

impl Prepared<'_> {
    /// There are none unless `are_wanted`.
    pub fn ops_of(&self, piece: &Piece, are_wanted: bool) -> Result<OpsOfPiece<'_>> {
        let found = if are_wanted && self.named.holds_ops(piece.line) {
            self.named.read_ops(piece)?
        } else {
            PieceOps::default()
        };
        let mut revised =
            self.revised[self.revised.partition_point(|op| op.offset <= piece.start_offset)..].iter().peekable();
        let timed = found.ops.iter().map(|op| {
            let total_ps = op.exact.duration_ps();
            let own = EventOp { offset: op.offset, site: op.site, total_ps, self_ps: total_ps };
            revised.next_if(|other| other.offset == op.offset).copied().unwrap_or(own)
        });
        let aggregated = found.aggregates.iter().map(|one| EventOp {
            offset: one.offset,
            site: one.site,
            total_ps: one.total_ps,
            self_ps: one.self_ps,
        });
        let mut ops: Vec<EventOp> = timed.chain(aggregated).collect();
        ops.sort_by_key(|op| op.offset);
        Ok(OpsOfPiece { sites: &self.sites, ops: ops.into_iter().peekable() })
    }
}

/// What an export needs to know before it writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Needs {
    /// Which events overlap, and which ops they are.
    Lanes,
    /// Which ops they are, and how long those take.
    OpTimes,
}

/// Reads all events once, and then calls `job`.
pub(super) fn with_planes<T>(
    host: &Host,
    options: &ExportOptions,
    needs: Needs,
    job: impl FnOnce(&[Prepared]) -> Result<T>,
) -> Result<T> {
    let timeline = Timeline::of_planes(host, |plane| host.wants_device(&plane.name))?;
    let mut planes = Vec::new();
    for named in &timeline.planes {
        let filter = EventFilter::new(host, named.plane, named.window.clone(), options)?;
        let lane_fold = (needs == Needs::Lanes).then_some(LaneFold { plane: named, filter: &filter });
        // A timeline names ops, and only a GPU's can depend on other events.
        let has_revisions = needs == Needs::OpTimes || named.kind == PlaneKind::Gpu;
        let op_fold = has_revisions.then(|| OpFold::new(host, named, None, |_| Revisions(Vec::new())));
        let (lanes, flow) = named.scan(&(lane_fold, op_fold))?;
        let mut revised = flow.map_or(Vec::new(), |flow| flow.sink.0);
        revised.sort_unstable_by_key(|op| op.offset);
        planes.push(Prepared {
            named,
            lanes: lanes.unwrap_or_default(),
            filter,
            sites: named.with_sites(<[Site]>::to_vec),
            revised,
        });
    }
    job(&planes)
}

/// Each op whose self time or whose instruction other events decide.
struct Revisions(Vec<EventOp>);

impl OpSink for Revisions {
    fn add(&mut self, op: &TimedOp) {
        if op.is_revised || op.self_ps != op.total_ps {
            self.0.push(EventOp { offset: op.offset, site: op.site, total_ps: op.total_ps, self_ps: op.self_ps });
        }
    }

    fn add_aggregate(&mut self, _aggregate: &Aggregate) {}
}

struct LaneFold<'f> {
    plane: &'f NamedPlane<'f>,
    filter: &'f EventFilter,
}

impl Fold for LaneFold<'_> {
    type Part = Vec<Timespan>;
    type Sums = Vec<Lanes>;

    fn wants(&self, _line: &Line) -> bool {
        true
    }

    /// That makes the sites of devices known before any is written.
    fn needs_ops(&self) -> bool {
        self.plane.kind != PlaneKind::Host || runs_instructions(&self.plane.stats)
    }

    fn start(&self) -> Vec<Lanes> {
        self.plane.plane.lines.iter().map(|_| Lanes::default()).collect()
    }

    fn read(&self, batch: &Batch) -> Result<Vec<Timespan>> {
        let mut spans = Vec::with_capacity(batch.piece.event_count());
        for row in batch.rows {
            if self.filter.keeps_row(batch.piece, row)? {
                spans.extend(row.timespan());
            }
        }
        Ok(spans)
    }

    fn merge(&self, lanes: &mut Vec<Lanes>, spans: Vec<Timespan>, piece: &PieceOps) {
        for span in spans {
            lanes[piece.line].add(span);
        }
    }

    fn finish(&self, lanes: &mut Vec<Lanes>) -> Result<()> {
        let lines = &self.plane.plane.lines;
        let unsorted: HashSet<usize> = lines
            .iter()
            .zip(&*lanes)
            .filter(|(_, lanes)| lanes.is_unsorted)
            .map(|(line, _)| std::ptr::from_ref(line).addr())
            .collect();
        let wanted = |line: &Line| unsorted.contains(&std::ptr::from_ref(line).addr());
        let spans = self.plane.scan(&Pick {
            lines: lines.len(),
            wanted,
            pick: |piece: &Piece, row: &Row, span| Ok(self.filter.keeps_row(piece, row)?.then_some(span)),
        })?;
        for (lanes, spans) in lanes.iter_mut().zip(spans.into_lines()).filter(|(lanes, _)| lanes.is_unsorted) {
            *lanes = Lanes::of_unsorted(spans);
        }
        Ok(())
    }
}
