//! What a comparison needs of one run.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use foldhash::HashMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::keys::{Grouping, Rows, rows_of};
use super::kind::{Kind, Statistic};
use super::statistics::Estimate;
use super::tables::Tables;
use super::work::Work;
use crate::convert::devcaps::{Device, devcaps};
use crate::convert::steps::{Step, StepOptions, Summary, outlined_step_events};
use crate::convert::{MemoryDetail, Note, OpStats, Peaks, explain, memory};
use crate::run::Run;
use crate::timeline::{DeviceKind, Side};

/// The ops of each kind of step take a pass over the profile. No job has more kinds whose ops matter.
pub(super) const MOST_KINDS_WITH_OPS: usize = 8;

/// What to measure of a run, besides its steps, its ops and their source lines.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measures<'m> {
    /// Further groupings that it can be compared by.
    pub groupings: &'m [Grouping],
    /// The peaks of memory.
    pub has_memory: bool,
    /// What the compiler made.
    pub has_work: bool,
    /// The kind of step to take for the main one, even if the run has more of another.
    pub main_kind: Option<&'m str>,
}

impl Measures<'_> {
    /// All that a baseline holds.
    pub const ALL: Self = Self { groupings: &Grouping::ALL, has_memory: true, has_work: true, main_kind: None };
}

/// The figures of one run, or of the modules that XLA dumped for one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// The user's name for it, such as a commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// When the capture started, in UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) captured: Option<String>,
    /// The kinds of accelerator that ran anything.
    pub(super) hardware: BTreeSet<String>,
    /// What a baseline that was saved with a shorter table of models calls them.
    #[serde(skip)]
    pub(super) other_hardware_names: BTreeSet<String>,
    pub(super) devices: usize,
    /// Whether it was recorded with the Python tracer. A baseline does not say.
    #[serde(skip)]
    pub(super) has_python_frames: Option<bool>,
    /// The main kind comes first. Dumped modules have none.
    pub(super) kinds: Vec<Kind>,
    pub(super) peak_bytes: BTreeMap<String, u64>,
    #[serde(skip)]
    pub(super) work: Option<Work>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) notes: Vec<String>,
}

impl Snapshot {
    /// Analyses a run. It fails if nothing ran.
    pub fn of(mut run: Run, options: &StepOptions, measures: Measures) -> Result<Self> {
        let is_dump = run.holds_only_modules();
        let mut snapshot = Self { work: (measures.has_work || is_dump).then(Work::default), ..Self::default() };
        if is_dump {
            snapshot.add_memory(&run, measures)?;
            return snapshot.with_modules(&run);
        }
        let start = run.start_epoch_ns().and_then(|ns| jiff::Timestamp::from_nanosecond(ns.into()).ok());
        snapshot.captured = start.map(|start| format!("{start:.0}"));
        let (report, outline) = outlined_step_events(&run, options)?;
        snapshot.has_python_frames = Some(outline.has_python_frames);
        if options.range.is_some() && !report.steps.is_empty() {
            run = outline.narrow(run, &Vec::from_iter(&report.steps), false, None);
        }
        snapshot.add_memory(&run, measures)?;
        let models = devcaps(&run)?.devices;
        let mut summaries: Vec<&Summary> = report.kinds.iter().collect();
        summaries.sort_by_key(|summary| Some(&*summary.kind) != measures.main_kind);
        snapshot.add_notes(report.notes.iter().filter(|_| !summaries.is_empty()));
        let (swept, of_ops): (Vec<Grouping>, Vec<Grouping>) = measures.groupings.iter().partition(|by| by.is_swept());
        let of_ops = &of_ops;
        let mut main_steps = None;
        for (nth, (kind, steps)) in Kind::of_steps(&report, &summaries).into_iter().enumerate() {
            snapshot.kinds.push(kind);
            if nth < MOST_KINDS_WITH_OPS {
                run = outline.narrow(run, &steps, false, None);
                snapshot.add_ops(&run, &steps, of_ops, &models)?;
            }
            main_steps.get_or_insert(steps);
        }
        if main_steps.is_none() {
            snapshot.kinds.push(Kind::default());
            snapshot.add_ops(&run, &[], of_ops, &models)?;
        }
        if !swept.is_empty() {
            let mut period_count = 1;
            if let Some(periods) = main_steps.map(|steps| Step::with_periods(&steps)) {
                run = outline.narrow(run, &periods, false, None);
                period_count = periods.len();
            }
            // The sweep finds the steps again, and a long capture has no room for two lists of them.
            drop((report, outline));
            snapshot.add_swept_rows(&run, period_count, options, &swept)?;
        }
        snapshot.with_modules(&run)
    }

    /// What the user should know about its figures.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Whether it is of HLO modules that did not run.
    pub fn is_dump(&self) -> bool {
        self.kinds.is_empty()
    }

    /// The name of its main kind of step.
    pub fn main_kind(&self) -> Option<&str> {
        self.kinds.first()?.name.as_deref()
    }

    fn add_notes<'n>(&mut self, notes: impl Iterator<Item = &'n Note>) {
        for text in notes.map(Note::to_string) {
            if !self.notes.contains(&text) {
                self.notes.push(text);
            }
        }
    }

    fn add_memory(&mut self, run: &Run, measures: Measures) -> Result<()> {
        if measures.has_memory {
            let report = memory(run, MemoryDetail { has_allocations: false, has_modules: true })?;
            // Rising order, so that the host with the highest peak comes last and stays.
            let allocators = report.allocators.iter().rev();
            self.peak_bytes.extend(allocators.map(|one| (format!("allocator {}", one.name), one.peak_bytes)));
            self.peak_bytes.extend(report.modules.first().map(|one| ("largest module".into(), one.peak_bytes)));
        }
        Ok(())
    }

    /// Adds the ops of the last kind. The run is narrowed to its steps.
    fn add_ops(&mut self, run: &Run, steps: &[&Step], more_groupings: &[Grouping], models: &[Device]) -> Result<()> {
        let is_main = self.kinds.len() == 1;
        let mut groupings = BTreeSet::from([Grouping::Op]);
        groupings.extend(more_groupings.iter().chain(&[Grouping::Source]).filter(|_| is_main));
        let groupings = Vec::from_iter(groupings);
        let tables = Tables::read(run, &groupings)?;
        let stats = &tables.explanation.ops;
        ensure!(
            !steps.is_empty() || stats.device_self_ps + stats.host_self_ps > 0,
            "there is nothing to compare: {}",
            stats.notes.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
        );
        self.add_notes(stats.notes.iter().filter(|note| steps.is_empty() || note.distorts_times()));
        self.add_hardware(stats, models);
        let Some(kind) = self.kinds.last_mut() else { return Ok(()) };
        let design_effect = Estimate::design_effect(&steps.iter().map(|step| step.duration_ps).collect::<Vec<_>>());
        kind.rows.extend(rows_by(&groupings, run, &tables, steps.len(), design_effect)?);
        kind.times.insert(Statistic::BusyTime, busy_time(stats, steps.len().max(1), design_effect));
        if let Some(work) = &mut self.work {
            work.add_steps(kind.name.as_deref(), steps.len(), stats);
        }
        Ok(())
    }

    /// Adds the rows of the main kind that take a sweep. The run is narrowed to the periods of some steps.
    fn add_swept_rows(&mut self, run: &Run, steps: usize, options: &StepOptions, groupings: &[Grouping]) -> Result<()> {
        let explanation = explain(run, options, Grouping::questions(groupings), Peaks::default())?;
        let tables = Tables { explanation, ..Tables::default() };
        self.kinds[0].rows.extend(rows_by(groupings, run, &tables, steps, 1.0)?);
        Ok(())
    }

    fn add_hardware(&mut self, stats: &OpStats, models: &[Device]) {
        self.devices = self.devices.max(stats.active_devices().count());
        let models: HashMap<(&str, &str), &Device> =
            models.iter().map(|one| ((&*one.host, &*one.device), one)).collect();
        for active in stats.active_devices().filter(|device| device.device.kind != DeviceKind::Cpu) {
            let known = models.get(&(active.host.as_str(), active.device.name()));
            let model = known.and_then(|device| Some(device.model.as_ref()?.0.as_str()));
            let kind = if active.device.kind == DeviceKind::Gpu { "GPU" } else { "TPU" };
            self.hardware.insert(model.unwrap_or(kind).to_owned());
            let vendor = model.and_then(|model| model.split(' ').next());
            let others = known.map(|device| [device.architecture, device.recorded.model.as_deref(), vendor]);
            self.other_hardware_names.extend(others.into_iter().flatten().flatten().map(str::to_owned));
        }
    }

    fn with_modules(mut self, run: &Run) -> Result<Self> {
        if let Some(work) = &mut self.work {
            work.add_modules(run)?;
        }
        Ok(self)
    }
}

fn rows_by(
    groupings: &[Grouping],
    run: &Run,
    tables: &Tables,
    steps: usize,
    design_effect: f64,
) -> Result<Vec<(Grouping, Rows)>> {
    let rows = |&by: &Grouping| Ok((by, rows_of(by, run, tables, steps.max(1), design_effect)?));
    groupings.par_iter().with_max_len(1).map(rows).collect::<Vec<_>>().into_iter().collect()
}

/// The devices' busy time in a step, or without devices the self time of the host's ops.
fn busy_time(stats: &OpStats, steps: usize, design_effect: f64) -> Estimate {
    let on_devices_ps = stats.active_devices().map(|device| u128::from(device.busy_ps)).reduce(u128::saturating_add);
    let side = if on_devices_ps.is_some() { Side::Device } else { Side::Host };
    let errors_ps = stats.ops.iter().filter(|row| row.op.side == side).map(|row| row.time.self_error_ps as f64);
    Estimate {
        ps: (on_devices_ps.unwrap_or(stats.host_self_ps) / steps as u128).try_into().unwrap_or(u64::MAX),
        error_ps: (errors_ps.sum::<f64>() * design_effect / steps as f64) as u64,
        samples: steps,
    }
}
