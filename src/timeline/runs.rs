//! The runs of modules that a TPU records or that XLA:CPU's ops name, and the steps that a device marks itself.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use foldhash::HashMap;

use super::clock::{Clock, skews_of};
use super::handoffs::Completed;
use super::links::program_link;
use super::spans::partition_near;
use super::{ModuleId, NamedPlane, OpEvent, Pick, Side};
use crate::xplane::StatType::*;
use crate::xplane::{Event, Line, Piece, PlaneKind, Row, Timespan, Value, split_module_name};

/// One run of a module on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ModuleRun {
    pub span: Timespan,
    /// Its number in [`Programs`](super::Programs).
    pub module: u32,
    /// How many op events it has.
    pub ops: u32,
    /// What ties it to its launch, or 0: the run id on XLA:CPU, and a [`program_link`] on a TPU.
    pub link: u64,
}

/// An event on a device's line of steps.
#[derive(Clone, Debug)]
pub(crate) struct StepEvent {
    pub span: Timespan,
    /// What the user called it, with its number.
    pub label: Option<(Arc<str>, i64)>,
    pub ops: u32,
}

/// The ops of a piece that start within one event of a line of modules or steps.
pub(super) struct Enclosed {
    place: usize,
    ops: u32,
    skews_ps: (i64, i64),
}

/// The events of an accelerator's lines of modules and of steps, in timeline order and as recorded.
#[derive(Default)]
pub(super) struct Recorded {
    pub runs: Vec<ModuleRun>,
    pub steps: Vec<StepEvent>,
}

/// For each of those events, how many ops it has and the skews of the clocks at its start and its end.
#[derive(Default)]
pub(super) struct Contents {
    runs: Vec<(u32, (i64, i64))>,
    steps: Vec<(u32, (i64, i64))>,
}

impl Recorded {
    /// A GPU's module line is derived from its kernels, and is not read.
    pub fn read(plane: &NamedPlane) -> Result<Self> {
        let lines = plane.plane.lines.len();
        let ordinal = plane.plane.name.rsplit(':').next().and_then(|ordinal| ordinal.parse().ok()).unwrap_or(0);
        let modules: Vec<OnceLock<u32>> = plane.events.iter().map(|_| OnceLock::new()).collect();
        let run = |piece: &Piece, row: &Row, span| {
            let module = modules[row.name()].get_or_init(|| {
                let full_name = plane.events.at(row.name()).name();
                let (name, program_id) =
                    split_module_name(&full_name).map_or((&*full_name, None), |(name, id)| (name, Some(id)));
                plane.programs.number_of(ModuleId { name: name.into(), program_id })
            });
            let [context, run_id] = plane.stats.pick(piece.stats_of(row), [ConsumerId, RunId])?.map(Value::bits);
            Ok(Some(ModuleRun {
                span,
                module: *module,
                ops: 0,
                link: program_link(context, ordinal, run_id).unwrap_or(0),
            }))
        };
        let is_module_line =
            |line: &Line| plane.kind != PlaneKind::Gpu && matches!(&*line.name, "XLA Modules" | "Sparse Core Modules");
        let mut runs = plane.scan(&Pick { lines, wanted: is_module_line, pick: run })?.into_all();
        if !runs.is_sorted_by_key(|run| run.span) {
            runs.sort_by_key(|run| run.span);
        }

        let step = |piece: &Piece, row: &Row, span| {
            Ok(Some(StepEvent { span, label: label_of(plane, &piece.event_of(row)?)?, ops: 0 }))
        };
        let is_step_line = |line: &Line| matches!(&*line.name, "Steps" | "Sparse Core Steps");
        let mut steps = plane.scan(&Pick { lines, wanted: is_step_line, pick: step })?.into_all();
        steps.sort_by_key(|step| step.span);
        Ok(Self { runs, steps })
    }

    pub fn no_contents(&self) -> Contents {
        Contents { runs: vec![Default::default(); self.runs.len()], steps: vec![Default::default(); self.steps.len()] }
    }

    pub fn enclose(&self, ops: &[OpEvent]) -> [Vec<Enclosed>; 2] {
        [enclose(&self.runs, |run| run.span, ops), enclose(&self.steps, |step| step.span, ops)]
    }

    /// Gives each event its count of ops, and moves it with them if the device's own clock is followed.
    pub fn complete(&mut self, contents: Contents, clock: &Clock) {
        let runs = self.runs.iter_mut().map(|run| (&mut run.span, &mut run.ops)).zip(contents.runs);
        let steps = self.steps.iter_mut().map(|step| (&mut step.span, &mut step.ops)).zip(contents.steps);
        let mut last_skew_ps = None;
        for ((span, ops), (count, skews_ps)) in runs.chain(steps) {
            *ops = count;
            let Some(offset_ps) = clock.own_offset_ps else { continue };
            let inherited_ps = last_skew_ps.unwrap_or(offset_ps.saturating_neg());
            let (at_start_ps, at_end_ps) = if count > 0 { skews_ps } else { (inherited_ps, inherited_ps) };
            *span =
                Timespan::between(span.begin_ps().saturating_add(at_start_ps), span.end_ps().saturating_add(at_end_ps))
                    .shifted(offset_ps);
            last_skew_ps = Some(at_end_ps);
        }
    }
}

impl Contents {
    pub fn merge(&mut self, [runs, steps]: [Vec<Enclosed>; 2]) {
        for (all, parts) in [(&mut self.runs, runs), (&mut self.steps, steps)] {
            for part in parts {
                let (ops, (at_start_ps, at_end_ps)) = &mut all[part.place];
                *at_start_ps = if *ops == 0 { part.skews_ps.0 } else { *at_start_ps };
                *at_end_ps = part.skews_ps.1;
                *ops = ops.saturating_add(part.ops);
            }
        }
    }
}

/// A step that a profiler has named is "train 41" if the user numbered it, and else just its index.
fn label_of(plane: &NamedPlane, event: &Event) -> Result<Option<(Arc<str>, i64)>> {
    let [step_name, number] = plane.stats.pick(event.stats(), [StepName, StepNum])?;
    let name = step_name.text().unwrap_or_else(|| plane.events.of(event).name());
    let numbered = name.rsplit_once(' ').and_then(|(kind, number)| Some((kind, number.parse::<i64>().ok()?)));
    let kind = numbered.map_or(if name.parse::<i64>().is_ok() { "step" } else { &name }, |(kind, _)| kind);
    let number = number.bits().map(u64::cast_signed).or(numbered.map(|(_, number)| number));
    Ok(number.map(|number| (kind.into(), number)))
}

fn enclose<T>(events: &[T], span_of: impl Fn(&T) -> Timespan, ops: &[OpEvent]) -> Vec<Enclosed> {
    let mut parts = Vec::<Enclosed>::new();
    let mut begun = 0;
    for op in ops.iter().filter(|_| !events.is_empty()) {
        let begin_ps = op.recorded.begin_ps();
        begun = partition_near(events, begun, |event| span_of(event).begin_ps() <= begin_ps);
        let Some(place) = begun.checked_sub(1).filter(|&place| begin_ps <= span_of(&events[place]).end_ps()) else {
            continue;
        };
        match parts.last_mut() {
            Some(last) if last.place == place => {
                last.ops += 1;
                last.skews_ps.1 = skews_of(op).1;
            }
            _ => parts.push(Enclosed { place, ops: 1, skews_ps: skews_of(op) }),
        }
    }
    parts
}

/// Gathers XLA:CPU's ops into runs by their run ids.
#[derive(Default)]
pub(super) struct CpuRuns {
    /// By device, run id and module.
    runs: HashMap<(u32, u64, u32), ModuleRun>,
    /// The devices that have ops without a run id or a module.
    with_loose_ops: Vec<u32>,
}

impl CpuRuns {
    pub fn add(&mut self, ops: &[OpEvent]) {
        let key = |op: &OpEvent| (op.facts.side, op.facts.ordinal, op.launch, op.facts.module);
        for same in ops.chunk_by(|a, b| key(a) == key(b)).filter(|same| same[0].facts.side == Side::Device) {
            let span = same.iter().map(|op| op.recorded).fold(same[0].recorded, Timespan::hull);
            self.extend(&same[0], span, same.len() as u32);
        }
    }

    pub fn add_completed(&mut self, completed: &Completed) {
        // A loop's end is recorded after everything that follows it.
        if !completed.op.facts.is_container {
            self.extend(&completed.op, completed.own(), 0);
        }
    }

    fn extend(&mut self, op: &OpEvent, span: Timespan, ops: u32) {
        let Some((link, module)) = op.launch.zip(op.facts.module) else {
            if self.with_loose_ops.last() != Some(&op.facts.ordinal) {
                self.with_loose_ops.push(op.facts.ordinal);
            }
            return;
        };
        let run = self.runs.entry((op.facts.ordinal, link, module)).or_insert(ModuleRun { span, module, ops: 0, link });
        run.span = run.span.hull(span);
        run.ops = run.ops.saturating_add(ops);
    }

    /// The runs of each device in timeline order. A device whose ops do not all name theirs has none.
    pub fn finish(self) -> BTreeMap<u32, Vec<ModuleRun>> {
        let mut by_device = BTreeMap::<u32, Vec<ModuleRun>>::new();
        for ((ordinal, ..), run) in self.runs {
            by_device.entry(ordinal).or_default().push(run);
        }
        for runs in by_device.values_mut() {
            runs.sort_unstable_by_key(|run| (run.span, run.link, run.ops));
        }
        by_device.extend(self.with_loose_ops.into_iter().map(|ordinal| (ordinal, Vec::new())));
        by_device
    }
}
