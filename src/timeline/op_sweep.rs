//! The ops of a process's devices in the order of time, and the runs of modules that they make up on a GPU.

use std::collections::BTreeMap;
use std::hash::Hash;

use anyhow::Result;
use foldhash::HashMap;

use super::handoffs::{Completed, HandOffs};
use super::sites::Facts;
use super::{
    Activity, Cut, CutOp, DeviceKind, DeviceMap, Excerpt, ModuleRun, NamedPlane, OpEvent, Process, Repeating,
    RunCutter, Slab, Survey,
};
use crate::xplane::{PlaneKind, Timespan};

/// All cutters together hold this many ops to decide on, which is 24 MB.
const SAMPLE_OPS_IN_ALL: usize = 1 << 20;

/// An op on the host's clock.
#[derive(Clone, Copy)]
pub(crate) struct PlacedOp {
    pub span: Timespan,
    /// Its place among the process's devices.
    pub device: usize,
    pub site: u32,
    /// As in [`OpEvent`].
    pub scope: u32,
    /// As in [`OpEvent`], if the survey keeps launches.
    pub launch: Option<u64>,
    pub activity: Activity,
    pub is_container: bool,
    module: Option<u32>,
    is_outside_loops: bool,
}

impl PlacedOp {
    /// An op on a thread, where the threads stand in for a device.
    pub fn on_host(span: Timespan) -> Self {
        Self {
            span,
            device: 0,
            site: 0,
            scope: 0,
            launch: None,
            activity: Activity::HostCompute,
            is_container: false,
            module: None,
            is_outside_loops: false,
        }
    }

    #[inline(always)]
    pub(super) fn new(op: &OpEvent, device: usize, span: Timespan) -> Self {
        let OpEvent { site, scope, launch, facts, .. } = *op;
        let Facts { activity, is_container, module, is_outside_loops, .. } = facts;
        Self { span, device, site, scope, launch, activity, is_container, module, is_outside_loops }
    }

    pub fn as_cut(&self) -> CutOp {
        CutOp { span: self.span, site: self.site, is_outside_loops: self.is_outside_loops }
    }
}

/// Puts the ops of one slab on the host's clock. It calls `emit` on each with its plane, in any order.
pub(super) struct OpPlacer<'p> {
    survey: &'p Survey<'p>,
    map: &'p DeviceMap,
    /// By plane.
    handoffs: HashMap<usize, HandOffs>,
}

impl<'p> OpPlacer<'p> {
    pub fn new(survey: &'p Survey<'p>, map: &'p DeviceMap) -> Self {
        Self { survey, map, handoffs: HashMap::default() }
    }

    /// `follows` says whether the excerpt follows straight on the last one of its line.
    #[inline(always)]
    pub fn add(
        &mut self,
        plane: &NamedPlane,
        excerpt: &Excerpt,
        follows: bool,
        mut emit: impl FnMut(usize, &OpEvent, PlacedOp),
    ) {
        let found = &excerpt.ops;
        let clock = self.survey.planes[plane.index].clock;
        for (device, same) in self.map.by_device(plane.index, &found.ops) {
            for op in same.iter().filter(|op| op.handoff.is_none()) {
                emit(plane.index, op, PlacedOp::new(op, device, clock.place(op)));
            }
        }
        if plane.kind == PlaneKind::Host {
            let handoffs = self.handoffs.entry(plane.index).or_default();
            if !follows {
                handoffs.skip_ahead(found.line);
            }
            handoffs.add(found, |completed| place_completed(self.map, plane.index, &completed, &mut emit));
        }
    }

    /// Emits the ops whose ends did not come.
    pub fn finish(self, mut emit: impl FnMut(usize, &OpEvent, PlacedOp)) {
        for (plane, mut handoffs) in self.handoffs {
            for completed in handoffs.finish() {
                place_completed(self.map, plane, &completed, &mut emit);
            }
        }
    }
}

#[inline(always)]
fn place_completed(map: &DeviceMap, plane: usize, completed: &Completed, emit: impl FnOnce(usize, &OpEvent, PlacedOp)) {
    if let Some(device) = map.device_of(plane, &completed.op) {
        emit(plane, &completed.op, PlacedOp::new(&completed.op, device, completed.own()));
    }
}

impl Survey<'_> {
    /// Calls `visit` on the ops that `keeps` accepts, given their plane. Those of each device come in timeline order.
    pub fn sweep_ops(
        &self,
        process: &Process,
        keeps: impl Fn(usize, &OpEvent) -> bool + Sync,
        mut visit: impl FnMut(&PlacedOp),
    ) -> Result<()> {
        let map = DeviceMap::new(process);
        let read = |slab: &Slab| {
            let mut placed = Vec::new();
            let mut add = |plane: usize, event: &OpEvent, op: PlacedOp| {
                if slab.has(op.span.begin_ps()) && keeps(plane, event) {
                    placed.push(op);
                }
            };
            let mut placer = OpPlacer::new(self, &map);
            slab.for_each_excerpt(|plane, excerpt, follows| placer.add(plane, excerpt, follows, &mut add))?;
            placer.finish(add);
            placed.sort_by_key(|op| (op.device, op.span));
            Ok(placed)
        };
        self.sweep(&map.planes, |plane, line| plane.holds_ops(line), read, |ops| ops.iter().for_each(&mut visit))
    }

    /// A GPU records no runs of modules, so its kernels are cut into them. Returns those of each GPU in timeline order.
    pub fn gpu_runs(&self, process: &Process) -> Result<BTreeMap<usize, Vec<ModuleRun>>> {
        let mut by_device = BTreeMap::<usize, Vec<ModuleRun>>::new();
        let has_gpus = process.devices.iter().any(|device| device.id.kind == DeviceKind::Gpu);
        if !has_gpus || self.timeline.programs.numbered().is_empty() {
            return Ok(by_device);
        }
        let mut cutters = Cutters::new(Repeating::Module);
        let is_in_module = |plane: usize, op: &OpEvent| {
            op.facts.module.is_some() && self.timeline.planes[plane].kind == PlaneKind::Gpu
        };
        self.sweep_ops(process, is_in_module, |op| cutters.push((op.device, op.module.unwrap_or(0)), op.as_cut()))?;
        for ((device, module), cuts, _) in cutters.finish() {
            by_device.entry(device).or_default().extend(cuts.into_iter().map(|cut| ModuleRun {
                span: cut.span,
                module,
                ops: cut.ops,
                link: 0,
            }));
        }
        let modules = self.timeline.programs.numbered();
        for runs in by_device.values_mut() {
            runs.sort_by(|a, b| {
                a.span.cmp(&b.span).then_with(|| modules[a.module as usize].cmp(&modules[b.module as usize]))
            });
        }
        Ok(by_device)
    }
}

/// A [`RunCutter`] for each of many sequences, within one budget of memory.
pub(crate) struct Cutters<K> {
    repeating: Repeating,
    /// In the order of their first ops.
    cutters: Vec<(K, RunCutter)>,
    places: HashMap<K, usize>,
    ops_until_check: usize,
}

impl<K: Copy + Eq + Hash> Cutters<K> {
    pub fn new(repeating: Repeating) -> Self {
        Self { repeating, cutters: Vec::new(), places: HashMap::default(), ops_until_check: SAMPLE_OPS_IN_ALL }
    }

    #[inline]
    pub fn push(&mut self, key: K, op: CutOp) {
        let place = *self.places.entry(key).or_insert_with(|| {
            self.cutters.push((key, RunCutter::new(self.repeating)));
            self.cutters.len() - 1
        });
        self.cutters[place].1.push(op);
        self.ops_until_check -= 1;
        if self.ops_until_check == 0 {
            let fair_share = SAMPLE_OPS_IN_ALL / self.cutters.len();
            for (_, cutter) in self.cutters.iter_mut().filter(|(_, cutter)| cutter.sample_size() >= fair_share) {
                cutter.decide();
            }
            self.ops_until_check = SAMPLE_OPS_IN_ALL / 2;
        }
    }

    /// The rounds of each sequence in which something repeats, and the site that takes the most time in them.
    pub fn finish(self) -> impl Iterator<Item = (K, Vec<Cut>, u32)> {
        self.cutters
            .into_iter()
            .filter_map(|(key, cutter)| cutter.finish().map(|(cuts, heaviest)| (key, cuts, heaviest)))
    }
}
