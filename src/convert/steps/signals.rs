//! What every detector of steps looks at.

use anyhow::Result;
use foldhash::HashMap;
use regex::Regex;

use super::names::Purpose;
use crate::timeline::{LineId, Marker, ModuleId, ModuleRun, Process, Role, Survey, is_anonymous};
use crate::xplane::Timespan;

pub(super) struct Signals<'s> {
    pub survey: &'s Survey<'s>,
    pub process: &'s Process,
    /// The user's choice of what marks a step.
    pub chosen: Option<&'s Regex>,
    /// In timeline order.
    pub markers: Vec<&'s Marker<'s>>,
    /// For each device, in timeline order. A GPU has none until they are [cut](Self::cut_gpu_runs).
    pub runs: Vec<Vec<ModuleRun>>,
    /// Whether the runs are needed after the steps are found. If not, a detector frees them as soon as it can.
    pub keeps_runs: bool,
    has_gpu_runs: bool,
}

impl<'s> Signals<'s> {
    pub fn new(survey: &'s Survey<'s>, process: &'s Process, keeps_runs: bool) -> Self {
        let mut markers: Vec<&Marker> =
            process.threads.iter().flat_map(|&plane| &survey.planes[plane].threads.markers).collect();
        if process.threads.len() > 1 {
            markers.sort();
        }
        let runs = process.devices.iter().map(|device| survey.take_runs(device)).collect();
        Self { survey, process, chosen: survey.hints.marker, markers, runs, keeps_runs, has_gpu_runs: false }
    }

    /// The outermost markers among those with some roles.
    pub fn with_role(&self, wanted: impl Fn(Role) -> bool) -> Vec<&'s Marker<'s>> {
        outermost(self.markers.iter().copied().filter(|marker| wanted(marker.role)))
    }

    /// Finds the runs of modules on the GPUs, which takes a pass over their kernels.
    pub fn cut_gpu_runs(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.has_gpu_runs, true) {
            for (device, runs) in self.survey.gpu_runs(self.process)? {
                self.runs[device] = runs;
            }
        }
        Ok(())
    }

    /// Frees what only the detectors need.
    pub fn release(&mut self) {
        self.markers = Vec::new();
        if !self.keeps_runs {
            self.runs = Vec::new();
        }
    }

    pub fn module_names(&self) -> ModuleNames {
        ModuleNames::new(&self.survey.timeline.programs.numbered())
    }
}

/// Drops the markers that lie within another on their line.
pub(super) fn outermost<'m, 't: 'm>(markers: impl Iterator<Item = &'m Marker<'t>>) -> Vec<&'m Marker<'t>> {
    let mut reach = HashMap::<LineId, Timespan>::default();
    let is_outer = |marker: &&Marker| {
        let is_inner = reach.get(&marker.line).is_some_and(|outer| outer.includes(marker.span));
        if !is_inner {
            reach.insert(marker.line, marker.span);
        }
        !is_inner
    };
    markers.filter(is_outer).collect()
}

/// The names of modules without their ids, since a program is compiled anew for each shape of its input. Anonymous
/// functions share a name by accident, so it is listed once for each of them.
pub(super) struct ModuleNames {
    /// Sorted.
    pub names: Vec<String>,
    /// For each module, the place of its name and its purpose.
    by_module: Vec<(u32, Purpose)>,
}

impl ModuleNames {
    pub fn new(modules: &[ModuleId]) -> Self {
        let key = |module: &ModuleId| (module.name.clone(), module.program_id.filter(|_| is_anonymous(&module.name)));
        let mut keys: Vec<(String, Option<u64>)> = modules.iter().map(key).collect();
        keys.sort_unstable();
        keys.dedup();
        let entry =
            |module: &ModuleId| (keys.binary_search(&key(module)).unwrap_or(0) as u32, Purpose::of(&module.name));
        Self { by_module: modules.iter().map(entry).collect(), names: keys.into_iter().map(|(name, _)| name).collect() }
    }

    pub fn of(&self, run: &ModuleRun) -> u32 {
        self.by_module[run.module as usize].0
    }

    /// The place of a module's name, and its purpose.
    pub fn describe(&self, module: u32) -> (u32, Purpose) {
        self.by_module[module as usize]
    }
}
