//! What a process did within one slab, read once for all analyses that share a sweep.

use std::collections::BTreeMap;

use anyhow::Result;

use super::excerpt::ThreadEvent;
use super::host_activity::HostLayers;
use super::op_sweep::OpPlacer;
use super::spans::{Coverage, sort_nearly_sorted};
use super::{
    Activity, DeviceMap, Excerpt, Frames, HostClasses, LineId, NamedPlane, OpEvent, PlacedOp, Process, SceneFold, Slab,
    Survey, WantedThreads, Wants,
};
use crate::xplane::{PlaneKind, Timespan};

/// What all scenes of one sweep have in common.
pub(crate) struct Setting<'s> {
    pub survey: &'s Survey<'s>,
    pub process: &'s Process,
    pub map: DeviceMap,
    pub classes: HostClasses,
    /// There are none unless the events of some threads are wanted.
    pub frames: Frames,
    wants: Wants,
}

/// A launch's id, its end and its thread.
pub(crate) type Launch = (u64, i64, LineId);

/// It has all that touches its slab, and some events of threads that do not. Devices go by their places.
pub(crate) struct Scene<'s> {
    pub setting: &'s Setting<'s>,
    pub slab: &'s Slab<'s>,
    /// In timeline order.
    pub threads: BTreeMap<LineId, Vec<ThreadEvent>>,
    /// Sorted by id.
    pub launches: Vec<Launch>,
    /// The classes that have any time on the threads, the one that counts first.
    pub classes: Vec<(Activity, Coverage)>,
    /// In timeline order.
    pub ops: BTreeMap<usize, Vec<PlacedOp>>,
    /// A TPU's collectives that go on beside its ops.
    pub background_ops: BTreeMap<usize, Vec<PlacedOp>>,
    /// The waits of each TPU at barriers.
    pub barriers: BTreeMap<usize, Vec<Timespan>>,
}

impl<'s> Setting<'s> {
    pub fn new(survey: &'s Survey<'s>, process: &'s Process, classes: HostClasses, wants: Wants) -> Self {
        let has_frames = wants.threads != WantedThreads::None;
        let frames = if has_frames { Frames::new(survey, process) } else { Frames::default() };
        Self { survey, process, map: DeviceMap::new(process), classes, frames, wants }
    }

    /// Runs an analysis whose wants it was made for.
    pub fn sweep<F: SceneFold>(&self, fold: F) -> Result<F::Outcome> {
        let planes = match (self.wants.has_threads(), self.wants.ops) {
            (true, true) => self.map.with_threads(self.process),
            (true, false) => self.process.threads.clone(),
            (false, true) => self.map.planes.clone(),
            (false, false) => Vec::new(),
        };
        let mut sums = fold.start(self);
        let read = |slab: &Slab| Ok(fold.read(&self.scene(slab, |_, _, _| {})?));
        self.survey.sweep(&planes, |_, _| true, read, |part| fold.merge(&mut sums, part))?;
        Ok(fold.finish(sums, self))
    }

    /// `visit` gets each excerpt, as in [`Slab::for_each_excerpt`].
    pub fn scene(&'s self, slab: &'s Slab, mut visit: impl FnMut(&NamedPlane, &Excerpt, bool)) -> Result<Scene<'s>> {
        let mut scene = Scene {
            setting: self,
            slab,
            threads: BTreeMap::new(),
            launches: Vec::new(),
            classes: Vec::new(),
            ops: BTreeMap::new(),
            background_ops: BTreeMap::new(),
            barriers: BTreeMap::new(),
        };
        let mut layers = HostLayers::default();
        let mut placer = OpPlacer::new(self.survey, &self.map);
        let mut by_device = Vec::new();
        by_device.resize_with(if self.wants.ops { self.process.devices.len() } else { 0 }, Vec::new);
        let mut add_op = |_, _: &OpEvent, op: PlacedOp| {
            if op.span.overlaps(slab.span) {
                by_device[op.device].push(op);
            }
        };
        slab.for_each_excerpt(|plane, excerpt, follows| {
            visit(plane, excerpt, follows);
            if self.wants.classes {
                layers.add(&self.classes, plane, excerpt);
            }
            let is_host = plane.kind == PlaneKind::Host;
            if is_host {
                scene.add_thread(plane, excerpt);
            }
            if self.wants.ops && (is_host || plane.holds_ops(&plane.plane.lines[excerpt.ops.line])) {
                placer.add(plane, excerpt, follows, &mut add_op);
            } else if self.wants.ops {
                scene.add_beside_ops(plane, excerpt);
            }
        })?;
        placer.finish(add_op);
        scene.ops = by_device.into_iter().enumerate().filter(|(_, ops)| !ops.is_empty()).collect();
        for ops in scene.ops.values_mut() {
            sort_nearly_sorted(ops, |op| op.span);
        }
        for events in scene.threads.values_mut() {
            sort_nearly_sorted(events, |event| event.span);
        }
        scene.launches.sort_by_key(|(id, ..)| *id);
        scene.classes = layers.finish(&self.classes);
        Ok(scene)
    }
}

impl Scene<'_> {
    /// The ops of a device.
    pub fn ops_of(&self, device: usize) -> &[PlacedOp] {
        self.ops.get(&device).map_or(&[], Vec::as_slice)
    }

    fn add_thread(&mut self, plane: &NamedPlane, excerpt: &Excerpt) {
        let Setting { wants, classes, .. } = self.setting;
        let line = LineId { plane: plane.index as u32, line: excerpt.ops.line as u32 };
        if wants.launches {
            self.launches.extend(excerpt.launches.iter().map(|&(id, end_ps)| (id, end_ps, line)));
        }
        let is_wanted = match wants.threads {
            WantedThreads::None => false,
            WantedThreads::Driving => classes.may_drive(line),
            WantedThreads::All => true,
        };
        if is_wanted {
            self.threads.entry(line).or_default().extend_from_slice(&excerpt.events);
        }
    }

    /// Adds from a TPU's line of barriers, or of the work in its background.
    fn add_beside_ops(&mut self, plane: &NamedPlane, excerpt: &Excerpt) {
        let Some(device) = self.setting.map.device_at(plane.index, 0) else { return };
        let clock = self.setting.survey.planes[plane.index].clock;
        let slab = self.slab.span;
        if plane.has_barriers(&plane.plane.lines[excerpt.ops.line]) {
            let spans = excerpt.events.iter().map(|event| event.span.shifted(clock.shift_ps));
            self.barriers.entry(device).or_default().extend(spans.filter(|span| span.overlaps(slab)));
        }
        for op in excerpt.ops.ops.iter().filter(|op| op.facts.activity == Activity::Collectives) {
            let placed = PlacedOp::new(op, device, clock.place(op));
            self.background_ops.entry(device).or_default().extend(placed.span.overlaps(slab).then_some(placed));
        }
    }
}
