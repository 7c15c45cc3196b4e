//! The planes of a host as the exporters need them: which events are selected, and which op each one is.

use anyhow::Result;
use foldhash::HashSet;

use super::ExportOptions;
use super::lanes::Lanes;
use crate::convert::evidence::has_events;
use crate::convert::ops::{OpReader, Site, SiteCache, resolve_instructions};
use crate::run::{Host, Window};
use crate::xplane::{Event, EventNames, Line, Order, Piece, Plane, PlaneKind, StatNames, Timespan};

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
    pub fn new(host: &Host, plane: &Plane, options: &ExportOptions) -> Result<Self> {
        let mut names = None;
        if has_events(plane) && host.has_filter() {
            let all = plane.event_names()?;
            names = Some(all.iter().filter(|one| host.wants_name([&*one.name()])).map(|one| one.id).collect());
        }
        Ok(Self { window: host.window(plane), min_duration_ps: options.min_duration_ps, names })
    }

    #[inline]
    pub fn keeps(&self, event: &Event) -> bool {
        event.length_ps() >= self.min_duration_ps
            && self.names.as_ref().is_none_or(|names| names.contains(&event.metadata_id))
            && self.window.as_ref().is_none_or(|window| event.timespan().and_then(|span| window.clip(span)).is_some())
    }
}

/// A selected plane that has events.
pub(super) struct Prepared<'p> {
    pub plane: &'p Plane,
    pub events: &'p EventNames<'p>,
    pub stats: &'p StatNames<'p>,
    pub filter: EventFilter,
    pub lanes: Vec<Lanes>,
    reader: OpReader<'p>,
    sites: Vec<Site>,
}

impl Prepared<'_> {
    pub fn holds_ops(&self, line: &Line) -> bool {
        self.reader.may_find_ops() && self.reader.holds_ops(line)
    }

    /// The op of an event on a line that holds ops, and the time that counts for it.
    #[inline]
    pub fn op_of(&self, cache: &mut SiteCache, event: &Event) -> Result<Option<(&Site, u64)>> {
        let op = self.reader.read::<false>(cache, event)?;
        Ok(op.and_then(|op| {
            Some((self.sites.get(op.site as usize)?, op.device_span.map_or(event.length_ps(), Timespan::duration_ps)))
        }))
    }
}

/// Reads all events once, to know the ops and, if asked, the overlaps, and then calls `job`.
pub(super) fn with_planes<T>(
    host: &Host,
    options: &ExportOptions,
    with_lanes: bool,
    job: impl FnOnce(&[Prepared]) -> Result<T>,
) -> Result<T> {
    let wanted = |plane: &Plane| host.wants_device(&plane.name) && has_events(plane);
    let named = host.map_planes(wanted, |plane| Ok((plane, plane.event_names()?, plane.stat_names()?)))?;
    let mut planes = Vec::new();
    for (plane, events, stats) in &named {
        let (reader, filter) =
            (OpReader::new(plane, events, stats, Box::new(|_| true)), EventFilter::new(host, plane, options)?);
        let mut prepared = Prepared { plane, events, stats, filter, lanes: Vec::new(), reader, sites: Vec::new() };
        prepared.lanes = survey(&prepared, with_lanes)?;
        prepared.sites = prepared.reader.take_sites();
        planes.push(prepared);
    }
    resolve_instructions(&host.space, planes.iter_mut().flat_map(|plane| &mut plane.sites), false)?;
    job(&planes)
}

fn survey(prepared: &Prepared, with_lanes: bool) -> Result<Vec<Lanes>> {
    let plane = prepared.plane;
    let read = |cache: &mut SiteCache, piece: &Piece| {
        let (mut spans, holds_ops) = (Vec::with_capacity(piece.event_count()), prepared.holds_ops(piece.line));
        piece.for_each(|event| {
            if prepared.filter.keeps(event) {
                spans.extend(event.timespan().filter(|_| with_lanes));
                if holds_ops {
                    prepared.reader.read::<false>(cache, event)?;
                }
            }
            Ok(())
        })?;
        Ok((piece.line_index, spans))
    };
    let mut lanes: Vec<Lanes> = plane.lines.iter().map(|_| Lanes::default()).collect();
    plane.scan(
        |_| true,
        Order::Stored,
        SiteCache::default,
        read,
        |(line, spans): (usize, Vec<Timespan>)| {
            spans.into_iter().for_each(|span| lanes[line].add(span));
            Ok(())
        },
    )?;
    let unsorted: HashSet<*const Line> =
        plane.lines.iter().zip(&lanes).filter(|(_, lanes)| lanes.is_unsorted).map(|(line, _)| line as _).collect();
    let pick = |_: &mut (), event: &Event, span| Ok(prepared.filter.keeps(event).then_some(span));
    let lines = crate::convert::nesting::pick_events(plane, |line| unsorted.contains(&(line as _)), || (), pick)?;
    for (lanes, spans) in lanes.iter_mut().zip(lines).filter(|(lanes, _)| lanes.is_unsorted) {
        *lanes = Lanes::of_unsorted(spans);
    }
    Ok(lanes)
}
