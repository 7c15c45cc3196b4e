//! The ops of a process's devices in the order of time, and the runs of modules that they make up on a GPU.

use std::collections::BTreeMap;
use std::hash::Hash;

use anyhow::Result;
use foldhash::HashMap;

use super::handoffs::{Completed, HandOffs};
use super::sites::Facts;
use super::spans::sort_nearly_sorted;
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
    /// Whether it is a TPU's record of work that goes on beside its ops.
    pub is_in_background: bool,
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
            is_in_background: false,
            module: None,
            is_outside_loops: false,
        }
    }

    #[inline(always)]
    fn new(op: &OpEvent, device: usize, span: Timespan, is_in_background: bool) -> Self {
        let OpEvent { site, scope, launch, facts, .. } = *op;
        let Facts { activity, is_container, module, is_outside_loops, .. } = facts;
        Self { span, device, site, scope, launch, activity, is_container, is_in_background, module, is_outside_loops }
    }

    pub fn as_cut(&self) -> CutOp {
        CutOp { span: self.span, site: self.site, is_outside_loops: self.is_outside_loops }
    }
}

impl Slab<'_> {
    /// The ops that touch the slab in timeline order, by their devices' places. `visit` gets each excerpt of a thread.
    pub fn device_ops(
        &self,
        map: &DeviceMap,
        visit: impl FnMut(&NamedPlane, &Excerpt),
    ) -> Result<BTreeMap<usize, Vec<PlacedOp>>> {
        let mut by_device = Vec::<Vec<PlacedOp>>::new();
        self.place_ops(map, visit, |_, _, op| {
            if op.span.overlaps(self.span) {
                if op.device >= by_device.len() {
                    by_device.resize_with(op.device + 1, Vec::new);
                }
                by_device[op.device].push(op);
            }
        })?;
        for ops in &mut by_device {
            sort_nearly_sorted(ops, |op| op.span);
        }
        Ok(by_device.into_iter().enumerate().filter(|(_, ops)| !ops.is_empty()).collect())
    }

    /// The waits of each TPU at barriers, by its place. The sweep must have their lines.
    pub fn barriers(&self, process: &Process) -> Result<BTreeMap<usize, Vec<Timespan>>> {
        let mut by_device = BTreeMap::<usize, Vec<Timespan>>::new();
        let visit = |plane: &NamedPlane, excerpt: &Excerpt, _| {
            let shift_ps = self.survey.planes[plane.index].clock.shift_ps;
            if let Some(device) = process.devices.iter().position(|device| device.plane == plane.index) {
                let spans = excerpt.events.iter().map(|(span, _)| span.shifted(shift_ps));
                by_device.entry(device).or_default().extend(spans.filter(|span| span.overlaps(self.span)));
            }
        };
        self.for_each_excerpt_of(|plane, line| plane.has_barriers(line), visit)?;
        Ok(by_device)
    }

    /// Calls `emit` on each op of a device with its plane, in any order.
    #[inline(always)]
    fn place_ops(
        &self,
        map: &DeviceMap,
        mut visit_thread: impl FnMut(&NamedPlane, &Excerpt),
        mut emit: impl FnMut(usize, &OpEvent, PlacedOp),
    ) -> Result<()> {
        let mut handoffs = HashMap::<usize, HandOffs>::default();
        let place_completed = |plane: usize, completed: &Completed| {
            Some(PlacedOp::new(&completed.op, map.device_of(plane, &completed.op)?, completed.own(), false))
        };
        self.for_each_excerpt(|plane, excerpt, follows| {
            let found = &excerpt.ops;
            let clock = self.survey.planes[plane.index].clock;
            let is_in_background = plane.kind.is_tpu() && !plane.holds_ops(&plane.plane.lines[found.line]);
            for (device, same) in map.by_device(plane.index, &found.ops) {
                for op in same.iter().filter(|op| op.handoff.is_none()) {
                    emit(plane.index, op, PlacedOp::new(op, device, clock.place(op), is_in_background));
                }
            }
            if plane.kind == PlaneKind::Host {
                let handoffs = handoffs.entry(plane.index).or_default();
                if !follows {
                    handoffs.skip_ahead(found.line);
                }
                handoffs.add(found, |completed| {
                    if let Some(placed) = place_completed(plane.index, &completed) {
                        emit(plane.index, &completed.op, placed);
                    }
                });
                visit_thread(plane, excerpt);
            }
        })?;
        for (plane, mut handoffs) in handoffs {
            for completed in handoffs.finish() {
                if let Some(placed) = place_completed(plane, &completed) {
                    emit(plane, &completed.op, placed);
                }
            }
        }
        Ok(())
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
            let add = |plane: usize, event: &OpEvent, op: PlacedOp| {
                if slab.has(op.span.begin_ps()) && keeps(plane, event) {
                    placed.push(op);
                }
            };
            slab.place_ops(&map, |_, _| {}, add)?;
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
