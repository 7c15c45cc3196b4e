//! What each device was doing within one slab.

use foldhash::HashMap;

use super::handoffs::{Completed, HandOffs};
use super::spans::{innermost, push_joined, sort_nearly_sorted};
use super::{Activity, Clock, Excerpt, NamedPlane, OpEvent, PieceOps, Process, Side, Survey};
use crate::hlo::Collective;
use crate::xplane::{Line, PlaneKind, Timespan};

const BACKGROUND_LINE: &str = "Async XLA Ops";
const RUNTIME_LINE: &str = "XLA TraceMe";
/// The classes from compute to input, which are those that a device's own ops can have.
const OWN_CLASSES: usize = Activity::Input as usize + 1;

impl NamedPlane<'_> {
    /// Whether a line has ops that tell when a device was busy: its own, or a TPU's collectives in the background.
    pub fn has_timed_ops(&self, line: &Line) -> bool {
        self.holds_ops(line) || (self.kind == PlaneKind::Tpu && line.name == BACKGROUND_LINE)
    }

    /// Whether a TPU records its collectives in the background from their starts to their ends.
    pub fn has_background_ops(&self) -> bool {
        self.plane.lines.iter().any(|line| line.size_bytes() > 0 && self.has_timed_ops(line) && !self.holds_ops(line))
    }

    /// Whether a line can show that a TPU waits at a barrier.
    pub fn has_barriers(&self, line: &Line) -> bool {
        self.kind == PlaneKind::Tpu && line.name == RUNTIME_LINE
    }
}

pub(super) fn is_barrier(event_name: &str) -> bool {
    Collective::of_name(event_name) == Some(Collective::Barrier)
}

/// The spans of one device, in any order.
#[derive(Default)]
pub(crate) struct Layers {
    /// By [`Activity`].
    pub own: [Vec<Timespan>; OWN_CLASSES],
    /// What counts as compute only where nothing else is under way: XLA:CPU's loops, and the work of SparseCores.
    pub fallback_compute: Vec<Timespan>,
    /// On a TPU, the site of the innermost op at each time, in order.
    pub innermost_sites: Vec<(Timespan, u32)>,
}

/// Where a plane's ops go.
#[derive(Clone, Copy)]
struct Destination {
    /// The place among the process's devices.
    device: usize,
    is_helper: bool,
}

/// Which device each plane and XLA:CPU ordinal stands for.
pub(crate) struct DeviceMap {
    destinations: HashMap<(usize, u32), Destination>,
    /// The planes that have ops of these devices.
    pub planes: Vec<usize>,
}

impl DeviceMap {
    pub fn new(process: &Process) -> Self {
        let mut destinations = HashMap::default();
        for (place, device) in process.devices.iter().enumerate() {
            destinations.insert((device.plane, device.ordinal), Destination { device: place, is_helper: false });
            destinations.extend(
                device.helpers.iter().map(|&plane| ((plane, 0), Destination { device: place, is_helper: true })),
            );
        }
        let mut planes: Vec<usize> = destinations.keys().map(|(plane, _)| *plane).collect();
        planes.sort_unstable();
        planes.dedup();
        Self { destinations, planes }
    }

    /// Those planes, and the planes of the process's threads.
    pub fn with_threads(&self, process: &Process) -> Vec<usize> {
        let mut planes = [process.threads.as_slice(), &self.planes].concat();
        planes.sort_unstable();
        planes.dedup();
        planes
    }

    /// Whether any of these devices has its ops on a plane.
    pub fn has(&self, plane: &NamedPlane) -> bool {
        self.planes.binary_search(&plane.index).is_ok()
    }

    /// The stretches of consecutive ops of one device, each with that device's place.
    pub fn by_device<'o>(&self, plane: usize, ops: &'o [OpEvent]) -> impl Iterator<Item = (usize, &'o [OpEvent])> {
        let stretches = ops.chunk_by(|a, b| (a.facts.ordinal, a.facts.side) == (b.facts.ordinal, b.facts.side));
        stretches.filter_map(move |same| Some((self.device_of(plane, &same[0])?, same)))
    }

    /// The place among the process's devices of the one that ran an op. A SparseCore's ops have none.
    pub fn device_of(&self, plane: usize, op: &OpEvent) -> Option<usize> {
        self.device_at(plane, op.facts.ordinal).filter(|_| op.facts.side == Side::Device)
    }

    /// The same by a plane, and an XLA:CPU ordinal or 0.
    pub fn device_at(&self, plane: usize, ordinal: u32) -> Option<usize> {
        let destination = self.destinations.get(&(plane, ordinal))?;
        (!destination.is_helper).then_some(destination.device)
    }
}

/// A TPU's events, which are classified once they are all there.
#[derive(Default)]
struct TpuEvents {
    ops: Vec<TpuOp>,
    /// These have only a recorded time.
    collectives: Vec<Timespan>,
}

struct TpuOp {
    /// On the host's clock.
    span: Timespan,
    recorded: Timespan,
    site: u32,
    activity: Activity,
    is_container: bool,
}

pub(crate) struct DeviceLayers<'s> {
    survey: &'s Survey<'s>,
    process: &'s Process,
    map: &'s DeviceMap,
    devices: HashMap<usize, Layers>,
    handoffs: HashMap<usize, HandOffs>,
    tpus: HashMap<usize, TpuEvents>,
}

impl<'s> DeviceLayers<'s> {
    pub fn new(survey: &'s Survey<'s>, process: &'s Process, map: &'s DeviceMap) -> Self {
        Self {
            survey,
            process,
            map,
            devices: HashMap::default(),
            handoffs: HashMap::default(),
            tpus: HashMap::default(),
        }
    }

    /// `follows` says whether the piece follows straight on the last one of its line.
    pub fn add(&mut self, plane: &NamedPlane, excerpt: &Excerpt, follows: bool) {
        match plane.kind {
            PlaneKind::Host if !self.map.has(plane) => {}
            PlaneKind::Host => self.add_cpu(plane, &excerpt.ops, follows),
            PlaneKind::Gpu => self.add_gpu(plane, &excerpt.ops),
            _ => self.add_tpu(plane, excerpt),
        }
    }

    fn add_gpu(&mut self, plane: &NamedPlane, found: &PieceOps) {
        let Some(destination) = self.map.destinations.get(&(plane.index, 0)) else { return };
        let layers = self.devices.entry(destination.device).or_default();
        let clock = self.survey.planes[plane.index].clock;
        for op in &found.ops {
            let mut activity = op.facts.activity;
            // ROCm copies with a kernel, and only the name of its launch tells where to.
            if let Some(id) = op.launch.filter(|_| activity == Activity::DeviceToDevice) {
                let mut copies = self.process.threads.iter().map(|&plane| &self.survey.planes[plane].threads.copies);
                let direction =
                    copies.find_map(|copies| Some(copies[copies.binary_search_by_key(&id, |(id, _)| *id).ok()?].1));
                activity = direction.unwrap_or(activity);
            }
            push_joined(&mut layers.own[activity as usize], clock.place(op));
        }
    }

    fn add_cpu(&mut self, plane: &NamedPlane, found: &PieceOps, follows: bool) {
        for (device, same) in self.map.by_device(plane.index, &found.ops) {
            let layers = self.devices.entry(device).or_default();
            for op in same {
                layers.add_cpu_op(op, op.recorded);
            }
        }
        let handoffs = self.handoffs.entry(plane.index).or_default();
        if !follows {
            handoffs.skip_ahead(found.line);
        }
        handoffs.add(found, |completed: Completed| {
            if let Some(device) = self.map.device_of(plane.index, &completed.op) {
                self.devices.entry(device).or_default().add_cpu_op(&completed.op, completed.own());
            }
        });
    }

    fn add_tpu(&mut self, plane: &NamedPlane, excerpt: &Excerpt) {
        let events = self.tpus.entry(plane.index).or_default();
        let line = &plane.plane.lines[excerpt.ops.line];
        let ops = excerpt.ops.ops.iter();
        if plane.has_barriers(line) {
            events.collectives.extend(excerpt.events.iter().map(|event| event.span));
        } else if line.name == BACKGROUND_LINE {
            events
                .collectives
                .extend(ops.filter(|op| op.facts.activity == Activity::Collectives).map(|op| op.recorded));
        } else {
            let clock = self.survey.planes[plane.index].clock;
            events.ops.extend(ops.map(|op| TpuOp {
                span: clock.place(op),
                recorded: op.recorded,
                site: op.site,
                activity: op.facts.activity,
                is_container: op.facts.is_container,
            }));
        }
    }

    /// The layers of each device that did anything, by its place in the process.
    pub fn finish(mut self) -> HashMap<usize, Layers> {
        for (plane, events) in self.tpus {
            let Some(destination) = self.map.destinations.get(&(plane, 0)) else { continue };
            let layers = self.devices.entry(destination.device).or_default();
            layers.add_tpu(events, &self.survey.planes[plane].clock, destination.is_helper);
        }
        self.devices
    }
}

impl Layers {
    #[inline(always)]
    fn add_cpu_op(&mut self, op: &OpEvent, span: Timespan) {
        let layer =
            if op.facts.is_container { &mut self.fallback_compute } else { &mut self.own[op.facts.activity as usize] };
        push_joined(layer, span);
    }

    fn add_tpu(&mut self, mut events: TpuEvents, clock: &Clock, is_helper: bool) {
        let ops = &mut events.ops;
        // Of two ops with the same span, a loop or a call is the outer one.
        sort_nearly_sorted(ops, |op| (op.span, !op.is_container));
        innermost(ops.iter().map(|op| (op.span, op)), |span, op| match op.activity {
            Activity::Collectives if is_helper => push_joined(&mut self.own[Activity::Collectives as usize], span),
            _ if is_helper => push_joined(&mut self.fallback_compute, span),
            activity => {
                push_joined(&mut self.own[activity as usize], span);
                self.innermost_sites.push((span, op.site));
            }
        });
        if events.collectives.is_empty() {
            return;
        }
        // An event without a time on the device's clock keeps its distance from the nearest edge of an op.
        let timed = if clock.own_offset_ps.is_some() { &ops[..] } else { &[] };
        let edges_of =
            |op: &TpuOp| [(op.recorded.begin_ps(), op.span.begin_ps()), (op.recorded.end_ps(), op.span.end_ps())];
        let mut edges = Vec::from_iter(timed.iter().map(edges_of)).into_flattened();
        edges.sort();
        let place = |at_ps: i64| {
            let around = edges[edges.partition_point(|(recorded_ps, _)| *recorded_ps < at_ps).saturating_sub(1)..]
                .iter()
                .take(2);
            let nearest = around.min_by_key(|(recorded_ps, _)| recorded_ps.abs_diff(at_ps));
            at_ps.saturating_add(
                nearest.map_or(clock.shift_ps, |(recorded_ps, placed_ps)| placed_ps.saturating_sub(*recorded_ps)),
            )
        };
        let placed =
            events.collectives.iter().map(|span| Timespan::between(place(span.begin_ps()), place(span.end_ps())));
        self.own[Activity::Collectives as usize].extend(placed);
    }
}
