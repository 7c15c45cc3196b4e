//! A plane's ops as they stream by, each with its total and self time, and the busy time of its devices.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::busy::Busy;
use super::graphs::GraphMatcher;
use super::handoffs::{Completed, HandOffs};
use super::spans::sort_nearly_sorted;
use super::{Aggregate, Batch, DeviceId, Fold, NamedPlane, OpEvent, PieceOps, Side, runs_instructions};
use crate::run::{Host, Window};
use crate::xplane::{Line, PlaneKind, Timespan};

/// A TPU's ops are stored by the host's clock and timed by its own, so this many neighbours can be out of order.
const TPU_DISORDER: usize = 256;

/// One event of an op, as far as it is in the selected time.
#[derive(Clone, Copy)]
pub(crate) struct TimedOp {
    pub site: u32,
    pub line: usize,
    /// As in [`OpEvent`].
    pub offset: u64,
    /// As in [`OpEvent`].
    pub scope: u32,
    pub total_ps: u64,
    /// Without the ops that are nested in it.
    pub self_ps: u64,
    /// What the selected time cut off.
    pub cut_ps: u64,
    /// Whether other events were needed to tell its op or its end.
    pub is_revised: bool,
}

/// Takes the ops of a plane. Those of a GPU's stream come in order.
pub(crate) trait OpSink: Send {
    fn add(&mut self, op: &TimedOp);

    fn add_aggregate(&mut self, aggregate: &Aggregate);
}

/// How busy a device was.
pub(crate) struct DeviceLoad {
    pub id: DeviceId,
    pub cpu_ordinal: Option<u32>,
    pub busy_ps: u64,
    /// The selected time from the first op to the last.
    pub span_ps: Option<u64>,
}

/// Feeds the selected ops of a plane to a sink.
pub(crate) struct OpFold<'t, S> {
    host: &'t Host<'t>,
    plane: &'t NamedPlane<'t>,
    window: Option<&'t Window>,
    new_sink: fn(&'t NamedPlane<'t>) -> S,
    /// Lines are normally sorted. A first pass finds those that are not, and a second one holds and sorts only them.
    unsorted_lines: BTreeSet<usize>,
}

impl<'t, S> OpFold<'t, S> {
    pub fn new(
        host: &'t Host<'t>,
        plane: &'t NamedPlane<'t>,
        window: Option<&'t Window>,
        new_sink: fn(&'t NamedPlane<'t>) -> S,
    ) -> Self {
        Self { host, plane, window, new_sink, unsorted_lines: BTreeSet::new() }
    }

    /// The same without its window.
    pub fn over_all_time(self) -> Self {
        Self { window: None, ..self }
    }
}

pub(crate) struct OpFlow<'t, S> {
    pub sink: S,
    /// The selected devices, once the flow has ended.
    pub devices: Vec<DeviceLoad>,
    /// Whether the window left out events that have no start.
    pub skipped_aggregates: bool,
    host: &'t Host<'t>,
    plane: &'t NamedPlane<'t>,
    window: Option<&'t Window>,
    lines: Vec<LineState>,
    /// By XLA:CPU ordinal, or 0. A device that is not selected has none.
    busy: BTreeMap<u32, Option<Busy>>,
    wants_host_ops: bool,
    runs_instructions: bool,
    handoffs: HandOffs,
    graphs: Option<GraphMatcher<'t>>,
    found_unsorted: BTreeSet<usize>,
}

/// An op that later ones may be nested in.
struct OpenOp {
    op: TimedOp,
    end_ps: i64,
    /// Children can overlap each other, and must not count twice.
    covered_to_ps: i64,
}

#[derive(Default)]
struct LineState {
    /// Host ops and device ops nest apart.
    open_ops: [Vec<OpenOp>; 2],
    last_span: Option<Timespan>,
    /// No later op of a sorted line starts before this. It is `None` until the line is begun.
    reached_ps: Option<i64>,
    /// The last ops so far, which later ones may still come before.
    held: Vec<OpEvent>,
    /// How many of those there may be.
    disorder: usize,
}

impl<'t, S: OpSink> Fold for OpFold<'t, S> {
    type Part = ();
    type Sums = OpFlow<'t, S>;

    fn wants(&self, line: &Line) -> bool {
        self.plane.holds_ops(line)
    }

    fn needs_ops(&self) -> bool {
        true
    }

    fn start(&self) -> Self::Sums {
        let plane = self.plane;
        let usual_disorder = if plane.kind.is_tpu() { TPU_DISORDER } else { 0 };
        let lines = plane.plane.lines.iter().enumerate().map(|(index, line)| LineState {
            reached_ps: (!plane.holds_ops(line) || line.size_bytes() == 0).then_some(i64::MAX),
            disorder: if self.unsorted_lines.contains(&index) { usize::MAX } else { usual_disorder },
            ..LineState::default()
        });
        OpFlow {
            sink: (self.new_sink)(plane),
            devices: Vec::new(),
            skipped_aggregates: false,
            host: self.host,
            plane,
            window: self.window,
            lines: lines.collect(),
            busy: plane.kind.is_device().then(|| (0, Some(Busy::default()))).into_iter().collect(),
            wants_host_ops: self.host.wants_device(&plane.plane.name),
            runs_instructions: plane.kind == PlaneKind::Host && runs_instructions(&plane.stats),
            handoffs: HandOffs::default(),
            graphs: None,
            found_unsorted: BTreeSet::new(),
        }
    }

    fn read(&self, _batch: &Batch) -> Result<()> {
        Ok(())
    }

    fn merge(&self, flow: &mut Self::Sums, (): (), piece: &PieceOps) {
        flow.add_piece(piece);
    }

    fn finish(&self, flow: &mut Self::Sums) -> Result<()> {
        if flow.found_unsorted.is_empty() {
            flow.finish();
        } else {
            let unsorted_lines = self.unsorted_lines.union(&flow.found_unsorted).copied().collect();
            *flow = self.plane.scan(&Self { unsorted_lines, ..*self })?;
        }
        Ok(())
    }
}

impl<S: OpSink> OpFlow<'_, S> {
    fn add_piece(&mut self, piece: &PieceOps) {
        self.add_aggregates(piece);
        if self.runs_instructions {
            let mut handoffs = std::mem::take(&mut self.handoffs);
            handoffs.add(piece, |completed| self.add_completed(&completed));
            self.handoffs = handoffs;
        }
        let mut line = std::mem::take(&mut self.lines[piece.line]);
        let mut held = std::mem::take(&mut line.held);
        let mut ops = piece.ops.as_slice();
        if line.disorder > 0 || !ops.is_sorted_by_key(|op| op.exact) {
            held.extend_from_slice(ops);
            let ready = if piece.is_last { held.len() } else { held.len().saturating_sub(line.disorder) };
            if ready > 0 {
                sort_nearly_sorted(&mut held, |op| op.exact);
            }
            ops = &held[..ready];
        }
        if let Some(first) = ops.first()
            && (Some(first.exact) < line.last_span || Some(first.exact.begin_ps()) < line.reached_ps)
        {
            self.found_unsorted.insert(piece.line);
        }
        self.add_sorted(piece, &mut line, ops);
        line.last_span = ops.last().map(|last| last.exact).or(line.last_span);
        let reached_ps =
            ops.last().map(|last| last.exact.begin_ps()).or(piece.last_begin_ps.filter(|_| line.disorder == 0));
        line.reached_ps = if piece.is_last { Some(i64::MAX) } else { line.reached_ps.max(reached_ps) };
        let passed = ops.len().min(held.len());
        held.drain(..passed);
        self.lines[piece.line] = if piece.is_last {
            LineState { reached_ps: line.reached_ps, ..LineState::default() }
        } else {
            LineState { held, ..line }
        };
        self.settle();
    }

    fn add_aggregates(&mut self, piece: &PieceOps) {
        self.skipped_aggregates |= self.window.is_some() && !piece.aggregates.is_empty();
        for aggregate in piece.aggregates.iter().filter(|_| !self.skipped_aggregates) {
            if aggregate.facts.side == Side::Device {
                let Some(busy) = busy_of(&mut self.busy, self.host, self.plane, aggregate.facts.ordinal) else {
                    continue;
                };
                busy.add_unplaced(aggregate.self_ps);
            } else if !self.wants_host_ops {
                continue;
            }
            self.sink.add_aggregate(aggregate);
        }
    }

    fn add_sorted(&mut self, piece: &PieceOps, line: &mut LineState, ops: &[OpEvent]) {
        let mut placed = Vec::new();
        if self.graphs.is_some() || ops.iter().any(|op| op.facts.is_in_graph) {
            let graphs = self.graphs.get_or_insert_with(|| GraphMatcher::new(self.plane));
            for &op in ops {
                graphs.push(piece.line, op, &mut placed);
            }
            if piece.is_last {
                graphs.end_line(piece.line, &mut placed);
            }
        }
        for op in if self.graphs.is_some() { &placed } else { ops } {
            if op.handoff.is_none() {
                self.add_op(piece.line, line, op);
            }
        }
        if piece.is_last {
            for open in line.open_ops.iter().flatten() {
                self.sink.add(&open.op);
            }
        }
    }

    #[inline(always)]
    fn add_op(&mut self, line_index: usize, line: &mut LineState, op: &OpEvent) {
        if op.facts.is_container && self.plane.kind == PlaneKind::Host {
            return self.add_completed(&Completed { op: *op, line: line_index, end: None });
        }
        self.extend_reach(op, op.recorded);
        let Some(counted) = self.clip(line_index, op, op.recorded) else { return };
        if op.facts.side == Side::Device {
            let Some(busy) = busy_of(&mut self.busy, self.host, self.plane, op.facts.ordinal) else { return };
            busy.add(counted);
        } else if !self.wants_host_ops {
            return;
        }
        let timed = timed(line_index, op, op.exact, counted);
        if self.plane.kind == PlaneKind::Gpu {
            return self.sink.add(&timed);
        }
        let open_ops = &mut line.open_ops[op.facts.side as usize];
        while let Some(closed) = open_ops.last().filter(|open| open.end_ps < op.exact.end_ps()) {
            self.sink.add(&closed.op);
            open_ops.truncate(open_ops.len() - 1);
        }
        if let Some(parent) = open_ops.last_mut() {
            let uncovered = Timespan::between(counted.begin_ps().max(parent.covered_to_ps), counted.end_ps());
            parent.op.self_ps = parent.op.self_ps.saturating_sub(uncovered.duration_ps());
            parent.covered_to_ps = uncovered.end_ps();
        }
        open_ops.push(OpenOp { op: timed, end_ps: op.exact.end_ps(), covered_to_ps: counted.begin_ps() });
    }

    /// An XLA:CPU op that is not confined to its thread.
    fn add_completed(&mut self, completed: &Completed) {
        let op = &completed.op;
        let span = completed.own();
        self.extend_reach(op, span);
        let Some(counted) = self.clip(completed.line, op, span) else { return };
        let Some(busy) = busy_of(&mut self.busy, self.host, self.plane, op.facts.ordinal) else { return };
        let timed = timed(completed.line, op, span, counted);
        if op.facts.is_container {
            return busy.add_container(counted, TimedOp { self_ps: 0, ..timed });
        }
        busy.add(counted);
        self.sink.add(&timed);
    }

    /// A device is idle between ops that a window leaves out, too.
    #[inline(always)]
    fn extend_reach(&mut self, op: &OpEvent, span: Timespan) {
        if self.window.is_some()
            && op.facts.side == Side::Device
            && let Some(busy) = busy_of(&mut self.busy, self.host, self.plane, op.facts.ordinal)
        {
            span.extend(&mut busy.reach[0]);
            op.exact.extend(&mut busy.reach[1]);
        }
    }

    /// The selected time between a device's first op and its last, if there is a window and it has any of that.
    fn selected_span_ps(&self, ordinal: u32, [recorded, exact]: [Option<Timespan>; 2]) -> Option<u64> {
        let window = self.plane.window_of_device(Some(ordinal)).filter(|_| self.window.is_some())?;
        let measure = |window: &Window, reach: Option<Timespan>| {
            Window::parts(Some(window), reach?).map(Timespan::duration_ps).reduce(u64::saturating_add)
        };
        let on_own_clock = window.lane(Window::OWN_CLOCK_LANE).and_then(|lane| measure(lane, exact));
        measure(window, recorded).map(|span_ps| span_ps.min(on_own_clock.unwrap_or(span_ps)))
    }

    /// The selected part of an op that lasts for `span` on the capture's clock, on the op's own clock.
    #[inline(always)]
    fn clip(&self, line: usize, op: &OpEvent, span: Timespan) -> Option<Timespan> {
        let exact = if span == op.recorded { op.exact } else { span };
        let Some(window) = self.window else { return Some(exact) };
        let lane = match self.plane.kind {
            PlaneKind::Gpu => window.lane(self.plane.plane.lines[line].id),
            PlaneKind::Host if op.facts.side == Side::Device => window.lane(op.facts.ordinal.into()),
            _ => None,
        };
        if let Some(own_clock) = window.lane(Window::OWN_CLOCK_LANE) {
            return window.clip(span).and_then(|_| own_clock.clip(exact));
        }
        let inside = lane.unwrap_or(window).clip(span)?;
        let on_own_clock =
            |at_ps: i64| exact.begin_ps().saturating_add_unsigned(at_ps.abs_diff(span.begin_ps())).min(exact.end_ps());
        let end_ps = if inside.end_ps() == span.end_ps() { exact.end_ps() } else { on_own_clock(inside.end_ps()) };
        Some(Timespan::between(on_own_clock(inside.begin_ps()), end_ps))
    }

    fn settle(&mut self) {
        if !self.busy.values().flatten().any(Busy::is_worth_settling) {
            return;
        }
        let reached_ps = self.lines.iter().map(|line| line.reached_ps).min().flatten().unwrap_or(i64::MIN);
        let waiting_ps = self
            .handoffs
            .earliest_waiting_ps()
            .into_iter()
            .chain(self.graphs.as_ref().and_then(GraphMatcher::earliest_waiting_ps));
        let horizon_ps = waiting_ps.fold(reached_ps, i64::min);
        for busy in self.busy.values_mut().flatten().filter(|busy| busy.is_worth_settling()) {
            busy.settle(horizon_ps, |op| self.sink.add(op));
        }
    }

    fn finish(&mut self) {
        for completed in self.handoffs.finish() {
            self.add_completed(&completed);
        }
        for (ordinal, busy) in std::mem::take(&mut self.busy) {
            let Some(busy) = busy else { continue };
            let selected_ps = self.selected_span_ps(ordinal, busy.reach);
            let (busy_ps, hull_ps) = busy.finish(|op| self.sink.add(op));
            let span_ps = selected_ps.map(|span_ps| span_ps.max(busy_ps)).or(hull_ps);
            let name = &self.plane.plane.name;
            let id = DeviceId::of_plane(name).unwrap_or_else(|| DeviceId::cpu(name, ordinal));
            let cpu_ordinal = (self.plane.kind == PlaneKind::Host).then_some(ordinal);
            self.devices.push(DeviceLoad { id, cpu_ordinal, busy_ps, span_ps });
        }
    }
}

#[inline(always)]
fn busy_of<'b>(
    all: &'b mut BTreeMap<u32, Option<Busy>>,
    host: &Host,
    plane: &NamedPlane,
    ordinal: u32,
) -> Option<&'b mut Busy> {
    let if_selected = || host.wants_device(DeviceId::cpu(&plane.plane.name, ordinal).name()).then(Busy::default);
    all.entry(ordinal).or_insert_with(if_selected).as_mut()
}

#[inline(always)]
fn timed(line: usize, op: &OpEvent, whole: Timespan, counted: Timespan) -> TimedOp {
    let total_ps = counted.duration_ps();
    let cut_ps = whole.duration_ps() - total_ps;
    let is_revised = op.facts.is_in_graph || whole != op.exact;
    TimedOp { site: op.site, line, offset: op.offset, scope: op.scope, total_ps, self_ps: total_ps, cut_ps, is_revised }
}
