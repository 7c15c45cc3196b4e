//! What a process did within one slab, read once for all analyses that share a sweep.

use std::collections::BTreeMap;

use anyhow::Result;

use super::excerpt::ThreadEvent;
use super::host_activity::HostLayers;
use super::op_sweep::OpPlacer;
use super::spans::{Coverage, sort_nearly_sorted};
use super::{
    Activity, DeviceMap, Excerpt, Frames, HostClasses, LineId, NamedPlane, OpEvent, PlacedOp, Process, Slab, Survey,
};
use crate::xplane::{PlaneKind, Timespan};

/// The parts of a [`Scene`] that an analysis looks at. The others are empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wants {
    /// Also the barriers, and the collectives in the background.
    pub ops: bool,
    pub classes: bool,
    pub launches: bool,
    pub threads: WantedThreads,
}

/// Each level includes those before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WantedThreads {
    #[default]
    None,
    /// Those that the devices can wait for.
    Driving,
    All,
}

impl Wants {
    pub fn and(self, other: Self) -> Self {
        Self {
            ops: self.ops || other.ops,
            classes: self.classes || other.classes,
            launches: self.launches || other.launches,
            threads: self.threads.max(other.threads),
        }
    }

    pub fn has_threads(self) -> bool {
        self.classes || self.launches || self.threads != WantedThreads::None
    }
}

/// An analysis of a process's scenes. They are read on any thread, and merged one at a time in the order of time.
pub(crate) trait SceneFold: Sync {
    /// What one scene comes to.
    type Part: Send;
    type Sums;
    type Outcome;

    fn wants(&self) -> Wants;

    fn start(&self, setting: &Setting) -> Self::Sums;

    /// It must not use rayon.
    fn read(&self, scene: &Scene) -> Self::Part;

    fn merge(&self, sums: &mut Self::Sums, part: Self::Part);

    fn finish(self, sums: Self::Sums, setting: &Setting) -> Self::Outcome;
}

impl<A: SceneFold, B: SceneFold> SceneFold for (A, B) {
    type Part = (A::Part, B::Part);
    type Sums = (A::Sums, B::Sums);
    type Outcome = (A::Outcome, B::Outcome);

    fn wants(&self) -> Wants {
        self.0.wants().and(self.1.wants())
    }

    fn start(&self, setting: &Setting) -> Self::Sums {
        (self.0.start(setting), self.1.start(setting))
    }

    fn read(&self, scene: &Scene) -> Self::Part {
        (self.0.read(scene), self.1.read(scene))
    }

    fn merge(&self, sums: &mut Self::Sums, (first, second): Self::Part) {
        self.0.merge(&mut sums.0, first);
        self.1.merge(&mut sums.1, second);
    }

    fn finish(self, (first, second): Self::Sums, setting: &Setting) -> Self::Outcome {
        (self.0.finish(first, setting), self.1.finish(second, setting))
    }
}

/// An analysis that is not always asked for, or does not apply to every process.
impl<F: SceneFold<Outcome: Default>> SceneFold for Option<F> {
    type Part = Option<F::Part>;
    type Sums = Option<F::Sums>;
    type Outcome = F::Outcome;

    fn wants(&self) -> Wants {
        self.as_ref().map(F::wants).unwrap_or_default()
    }

    fn start(&self, setting: &Setting) -> Self::Sums {
        self.as_ref().map(|fold| fold.start(setting))
    }

    fn read(&self, scene: &Scene) -> Self::Part {
        self.as_ref().map(|fold| fold.read(scene))
    }

    fn merge(&self, sums: &mut Self::Sums, part: Self::Part) {
        if let (Some(fold), Some(sums), Some(part)) = (self, sums, part) {
            fold.merge(sums, part);
        }
    }

    fn finish(self, sums: Self::Sums, setting: &Setting) -> F::Outcome {
        self.zip(sums).map(|(fold, sums)| fold.finish(sums, setting)).unwrap_or_default()
    }
}

/// No analysis.
impl SceneFold for () {
    type Part = ();
    type Sums = ();
    type Outcome = ();

    fn wants(&self) -> Wants {
        Wants::default()
    }

    fn start(&self, _setting: &Setting) {}

    fn read(&self, _scene: &Scene) {}

    fn merge(&self, _sums: &mut (), _part: ()) {}

    fn finish(self, _sums: (), _setting: &Setting) {}
}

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
        let mut planes = Vec::new();
        planes.extend(self.process.threads.iter().filter(|_| self.wants.has_threads()));
        planes.extend(self.map.planes.iter().filter(|_| self.wants.ops));
        planes.sort_unstable();
        planes.dedup();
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
