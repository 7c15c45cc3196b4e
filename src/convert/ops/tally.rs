//! Adding up a plane's ops as they stream by: counts, total and self time, and busy time.

use std::collections::BTreeSet;

use anyhow::Result;
use foldhash::HashMap;

use super::busy::Busy;
use super::reader::{OpEvent, OpReader, SiteCache};
use super::{Op, OpKind, Side, Site, cpu_device_name};
use crate::run::{Host, Window};
use crate::xplane::{Event, Order, Piece, Plane, PlaneKind, StatNames, StatType, Timespan};

/// The sums over the events of one site.
#[derive(Clone, Copy)]
pub(in crate::convert) struct Tally {
    pub events: u64,
    /// The events with which an execution of the op begins. A GPU op can launch several kernels.
    pub executions: u64,
    pub total_ps: u128,
    /// The part of the total that nested ops cover.
    pub children_ps: u128,
    /// What the selected window cut off the events.
    pub cut_ps: u128,
    pub min_ps: Option<u64>,
    pub max_ps: Option<u64>,
}

impl Tally {
    pub const EMPTY: Self =
        Self { events: 0, executions: 0, total_ps: 0, children_ps: 0, cut_ps: 0, min_ps: None, max_ps: None };

    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.events = self.events.saturating_add(other.events);
        self.executions = self.executions.saturating_add(other.executions);
        self.total_ps += other.total_ps;
        self.children_ps += other.children_ps;
        self.cut_ps += other.cut_ps;
        self.min_ps = self.min_ps.into_iter().chain(other.min_ps).min();
        self.max_ps = self.max_ps.max(other.max_ps);
    }
}

/// The ops of one plane.
#[derive(Default)]
pub(in crate::convert) struct PlaneOps {
    pub sites: Sites,
    pub devices: Vec<DeviceLoad>,
    /// Whether the window left out events that have no start.
    pub skipped_aggregates: bool,
}

/// The sites of a plane and their sums. Those without a selected event are passed over.
#[derive(Default)]
pub(in crate::convert) struct Sites(Vec<Site>, Vec<Tally>);

impl Sites {
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Site> {
        self.0.iter_mut().zip(&self.1).filter(|(_, tally)| tally.events > 0).map(|(site, _)| site)
    }

    pub fn into_tallied(self) -> impl Iterator<Item = (Site, Tally)> {
        self.0.into_iter().zip(self.1).filter(|(_, tally)| tally.events > 0)
    }
}

pub(in crate::convert) struct DeviceLoad {
    pub name: String,
    pub cpu_ordinal: Option<u64>,
    pub busy_ps: u64,
    /// From the first op to the last.
    pub span_ps: Option<u64>,
}

#[derive(Clone, Copy)]
struct Occurrence {
    span: Timespan,
    /// The part within the selected window.
    counted: Timespan,
    site: u32,
    scope: u32,
}

/// What a thread found in one piece of a line.
struct Batch {
    line_index: usize,
    is_last: bool,
    /// No later op of a sorted line starts before this.
    reached_ps: Option<i64>,
    occurrences: Vec<Occurrence>,
    aggregates: Vec<(u32, Tally)>,
}

pub(in crate::convert) fn tally_ops(host: &Host, plane: &Plane) -> Result<PlaneOps> {
    let (events, stats) = (plane.event_names()?, plane.stat_names()?);
    // The host's plane holds several devices: its threads, and those of XLA:CPU.
    let is_selected = |site: &Site| {
        plane.kind() != PlaneKind::Host
            || host.wants_device(&site.cpu_ordinal.map_or(plane.name.clone(), cpu_device_name))
    };
    let (mut reader, window) = (OpReader::new(plane, &events, &stats, Box::new(is_selected)), host.window(plane));
    let (may_find_ops, mut unsorted_lines) = (reader.may_find_ops(), BTreeSet::new());
    // Lines are normally sorted. A first pass finds those that are not, and a second one holds and sorts only them.
    let fold = loop {
        let mut fold = Fold::new(plane, &reader, &unsorted_lines);
        plane.scan(
            |line| may_find_ops && reader.holds_ops(line),
            Order::Interleaved,
            SiteCache::default,
            |cache, piece| read_batch(&reader, cache, &stats, piece, window.as_ref()),
            |batch| {
                fold.add_batch(&reader, batch, window.is_some());
                Ok(())
            },
        )?;
        if fold.found_unsorted.is_empty() {
            break fold;
        }
        unsorted_lines.append(&mut fold.found_unsorted);
    };
    let mut devices = fold.devices;
    devices.sort_by_key(|(ordinal, _)| *ordinal);
    let devices = devices.into_iter().map(|(cpu_ordinal, busy)| {
        let (busy_ps, span_ps) = busy.finish();
        let name = cpu_ordinal.map_or_else(|| plane.name.clone(), cpu_device_name);
        DeviceLoad { name, cpu_ordinal, busy_ps, span_ps }
    });
    let sites = Sites(reader.take_sites(), fold.tallies);
    Ok(PlaneOps { sites, devices: devices.collect(), skipped_aggregates: fold.skipped_aggregates })
}

fn read_batch(
    reader: &OpReader,
    cache: &mut SiteCache,
    stats: &StatNames,
    piece: &Piece,
    window: Option<&Window>,
) -> Result<Batch> {
    let (mut occurrences, mut aggregates) = (Vec::with_capacity(piece.event_count()), Vec::new());
    let mut last_begin_ps = None;
    piece.for_each(|event| {
        let op = reader.read::<false>(cache, event)?;
        let Some(own_span) = event.timespan() else {
            if let Some(op) = op {
                aggregates.push((op.site, aggregate(stats, *event)?));
            }
            return Ok(());
        };
        let span = op.and_then(|op| op.device_span).unwrap_or(own_span);
        last_begin_ps = Some(span.begin_ps());
        if let Some(OpEvent { site, scope, .. }) = op
            && let Some(counted) = window.map_or(Some(span), |window| clip(span, own_span, window))
        {
            occurrences.push(Occurrence { span, counted, site, scope });
        }
        Ok(())
    })?;
    sort(&mut occurrences);
    let reached_ps = occurrences.last().map(|last| last.span.begin_ps()).or(last_begin_ps);
    Ok(Batch { line_index: piece.line_index, is_last: piece.is_last, reached_ps, occurrences, aggregates })
}

/// Cuts from `span` what the window cuts from `own_span`, the same event on the capture's clock.
fn clip(span: Timespan, own_span: Timespan, window: &Window) -> Option<Timespan> {
    let inside = window.clip(own_span)?;
    let place =
        |at_ps: i64| span.begin_ps().saturating_add_unsigned(at_ps.abs_diff(own_span.begin_ps())).min(span.end_ps());
    let end_ps = if inside.end_ps() == own_span.end_ps() { span.end_ps() } else { place(inside.end_ps()) };
    Some(Timespan::between(place(inside.begin_ps()), end_ps))
}

fn sort(occurrences: &mut [Occurrence]) {
    if !occurrences.is_sorted_by_key(|occurrence| occurrence.span) {
        occurrences.sort_by_key(|occurrence| occurrence.span);
    }
}

#[cold]
fn aggregate(stats: &StatNames, event: Event) -> Result<Tally> {
    let [self_ps, min_ps] = stats.pick(event.stats(), [StatType::SelfDurationPs, StatType::MinDurationPs])?;
    let (total_ps, count) = (event.length_ps(), event.occurrences());
    let children_ps = total_ps.saturating_sub(self_ps.amount().unwrap_or(total_ps)).into();
    let (events, executions, min_ps) = (count, count, min_ps.amount());
    Ok(Tally { events, executions, total_ps: total_ps.into(), children_ps, min_ps, ..Tally::EMPTY })
}

/// What the fold needs to know of a site.
#[derive(Clone, Copy)]
struct SiteFacts {
    /// The same for the kernels of one op, if it can have several.
    op: Option<u32>,
    /// An index into [`Fold::devices`], unless the op is the host's own.
    device: Option<u32>,
}

/// An op that later ones may be nested in.
struct OpenOp {
    site: u32,
    end_ps: i64,
    /// Children can overlap each other, and must not count twice.
    covered_to_ps: i64,
}

#[derive(Default)]
struct LineState {
    /// Host ops and device ops nest apart.
    open_ops: [Vec<OpenOp>; 2],
    last_span: Option<Timespan>,
    /// As in [`Batch`]; `None` until the line is begun.
    reached_ps: Option<i64>,
    /// The first event of the execution that is under way.
    execution: Option<Occurrence>,
    /// All ops so far of a line that is known to be unsorted.
    held: Option<Vec<Occurrence>>,
    /// The last ops so far, which later ones may still come before.
    waiting: Vec<Occurrence>,
}

struct Fold {
    ops_nest: bool,
    /// A TPU's ops are stored by the host's clock and timed by its own, so neighbours can be out of order.
    waiting_ops: usize,
    lines: Vec<LineState>,
    facts: Vec<SiteFacts>,
    tallies: Vec<Tally>,
    op_numbers: HashMap<Op, u32>,
    /// By XLA:CPU ordinal, or `None` for the plane's own device.
    devices: Vec<(Option<u64>, Busy)>,
    found_unsorted: BTreeSet<usize>,
    skipped_aggregates: bool,
}

impl Fold {
    fn new(plane: &Plane, reader: &OpReader, unsorted_lines: &BTreeSet<usize>) -> Self {
        let lines = plane.lines.iter().enumerate().map(|(index, line)| LineState {
            reached_ps: (!reader.holds_ops(line) || line.size_bytes() == 0).then_some(i64::MAX),
            held: unsorted_lines.contains(&index).then(Vec::new),
            ..LineState::default()
        });
        Self {
            ops_nest: plane.kind() != PlaneKind::Gpu,
            waiting_ops: if plane.kind().is_tpu() { 256 } else { 0 },
            lines: lines.collect(),
            facts: Vec::new(),
            tallies: Vec::new(),
            op_numbers: HashMap::default(),
            devices: plane.kind().is_device().then(|| (None, Busy::default())).into_iter().collect(),
            found_unsorted: BTreeSet::new(),
            skipped_aggregates: false,
        }
    }

    fn learn_site(&mut self, site: &Site) {
        let next_number = self.op_numbers.len() as u32;
        let has_kernels = site.kernel.is_some() && site.op.kind != OpKind::Kernel;
        let op = has_kernels.then(|| *self.op_numbers.entry(site.op.clone()).or_insert(next_number));
        let device = (site.op.side == Side::Device).then(|| {
            self.devices.iter().position(|(ordinal, _)| *ordinal == site.cpu_ordinal).unwrap_or_else(|| {
                self.devices.push((site.cpu_ordinal, Busy::default()));
                self.devices.len() - 1
            }) as u32
        });
        self.facts.push(SiteFacts { op, device });
        self.tallies.push(Tally::EMPTY);
    }

    fn add_batch(&mut self, reader: &OpReader, mut batch: Batch, has_window: bool) {
        reader.sites_from(self.facts.len(), |site| self.learn_site(site));
        self.skipped_aggregates |= has_window && !batch.aggregates.is_empty();
        for (site, tally) in batch.aggregates.iter().filter(|_| !has_window) {
            self.tallies[*site as usize].add(tally);
            if let Some(device) = self.facts[*site as usize].device {
                self.devices[device as usize].1.add_unplaced((tally.total_ps - tally.children_ps) as u64);
            }
        }
        let mut line = std::mem::take(&mut self.lines[batch.line_index]);
        if let Some(held) = &mut line.held {
            held.append(&mut batch.occurrences);
            if batch.is_last {
                batch.occurrences = std::mem::take(held);
                sort(&mut batch.occurrences);
            }
            batch.reached_ps = None;
        } else if self.waiting_ops > 0 {
            batch.occurrences.splice(..0, line.waiting.drain(..));
            sort(&mut batch.occurrences);
            let waiting = if batch.is_last { 0 } else { self.waiting_ops };
            line.waiting.extend(batch.occurrences.drain(batch.occurrences.len().saturating_sub(waiting)..));
            batch.reached_ps = batch.occurrences.last().map(|last| last.span.begin_ps());
        }
        if let Some(first) = batch.occurrences.first()
            && (Some(first.span) < line.last_span || Some(first.span.begin_ps()) < line.reached_ps)
        {
            self.found_unsorted.insert(batch.line_index);
        }
        batch.occurrences.iter().for_each(|occurrence| self.add(&mut line, occurrence));
        line.last_span = batch.occurrences.last().map(|last| last.span).or(line.last_span);
        line.reached_ps = if batch.is_last { Some(i64::MAX) } else { line.reached_ps.max(batch.reached_ps) };
        self.lines[batch.line_index] = line;
        for (_, busy) in self.devices.iter_mut().filter(|(_, busy)| busy.is_worth_settling()) {
            busy.settle(self.lines.iter().map(|line| line.reached_ps).min().flatten().unwrap_or(i64::MIN));
        }
    }

    #[inline(always)]
    fn add(&mut self, line: &mut LineState, occurrence: &Occurrence) {
        let Occurrence { span, counted, site, scope } = *occurrence;
        let (facts, duration_ps) = (self.facts[site as usize], counted.duration_ps());
        // Without a scope id, an execution lasts until another op runs or its own first kernel comes again.
        let continues = facts.op.is_some()
            && line.execution.is_some_and(|first| {
                self.facts[first.site as usize].op == facts.op
                    && first.scope == scope
                    && (scope != 0 || first.site != site)
            });
        if !continues {
            line.execution = Some(*occurrence);
        }
        self.tallies[site as usize].add(&Tally {
            events: 1,
            executions: u64::from(!continues),
            total_ps: duration_ps.into(),
            children_ps: 0,
            cut_ps: (span.duration_ps() - duration_ps).into(),
            min_ps: Some(duration_ps),
            max_ps: Some(duration_ps),
        });
        if let Some(device) = facts.device {
            self.devices[device as usize].1.add(counted);
        }
        if self.ops_nest {
            let open_ops = &mut line.open_ops[usize::from(facts.device.is_some())];
            while open_ops.pop_if(|open| open.end_ps < span.end_ps()).is_some() {}
            if let Some(parent) = open_ops.last_mut() {
                let uncovered = Timespan::between(counted.begin_ps().max(parent.covered_to_ps), counted.end_ps());
                self.tallies[parent.site as usize].children_ps += u128::from(uncovered.duration_ps());
                parent.covered_to_ps = uncovered.end_ps();
            }
            open_ops.push(OpenOp { site, end_ps: span.end_ps(), covered_to_ps: counted.begin_ps() });
        }
    }
}
