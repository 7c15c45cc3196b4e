//! Counting the work of steps from their ops, and that of modules from their instructions.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rayon::prelude::*;

use super::{Amounts, Line, MODULE, Unit, Work};
use crate::convert::diff::keys::{file_and_line, module_key, op_name_key};
use crate::convert::{OpStats, Side};
use crate::hlo::cost::Estimator;
use crate::hlo::text::shape_text;
use crate::hlo::{Module, NodeId};
use crate::run::{Host, Run};
use crate::timeline::{decode_module, launches_anything};
use crate::xplane::EmbeddedModule;

impl Work {
    /// `stats` are those of some steps of one kind, or of a whole capture without steps.
    pub fn add_steps(&mut self, kind: Option<&str>, steps: usize, stats: &OpStats) {
        let ids = stats.ops.iter().filter_map(|row| Some((row.op.module.clone()?, row.op.program_id)));
        self.modules_that_ran.extend(ids);
        let Some(kind) = kind else { return };
        let side = if stats.active_devices().next().is_some() { Side::Device } else { Side::Host };
        // Input pipelines run ahead by themselves.
        let ops = stats.ops.iter().filter(|row| row.op.side == side && row.op.category.as_deref() != Some("Dataset"));
        let lines = ops.filter(|row| !row.op.is_container()).map(|row| {
            let time = &row.time;
            let sums = [
                time.cost().flops,
                time.cost().bytes_accessed,
                time.cost().collective_bytes,
                Some(time.occurrences.into()),
            ];
            let is_regular = time.occurrences % steps as u64 == 0;
            let amounts = is_regular.then(|| Amounts(sums.map(|sum| sum.unwrap_or(0) / steps as u128)));
            match &row.op.module {
                Some(module) => Line { category: MODULE.into(), name: module_key(module), amounts, ..Line::default() },
                None => Line {
                    category: row.op.category.clone().unwrap_or_default(),
                    name: op_name_key(&row.op),
                    source: row.op.source.as_deref().map(file_and_line).unwrap_or_default(),
                    amounts,
                    ..Line::default()
                },
            }
        });
        self.steps.push(Unit { name: kind.into(), lines: merged(lines), ..Unit::default() });
    }

    /// Of a profile, only the modules that ran count. Those that several hosts have count once.
    pub fn add_modules(&mut self, run: &Run) -> Result<()> {
        let read_host = |host: &Host| {
            let has_run = |module: &&EmbeddedModule| {
                let ids = [Some(module.program_id), None];
                host.is_module_file || ids.iter().any(|id| self.modules_that_ran.contains(&(module.name.clone(), *id)))
            };
            let modules = host.space.modules()?;
            let units = modules.par_iter().filter(has_run).map(|one| Ok(unit_of(&one.name, &decode_module(one)?)));
            units.collect::<Vec<Result<Unit>>>().into_iter().collect::<Result<Vec<Unit>>>()
        };
        let mut units = BTreeSet::new();
        run.survey_hosts(read_host, |own| units.extend(own))?;
        self.modules = units.into_iter().collect();
        Ok(())
    }
}

fn unit_of(name: &str, module: &Module) -> Unit {
    let executions = module.executions();
    let mut estimator = Estimator::new(module);
    let mut lines = Vec::new();
    for (computation, &times) in module.computations.iter().zip(&executions.by_computation) {
        for id in computation.nodes.clone().filter(|&id| times > 0.0 && launches_anything(module, id)) {
            let cost = estimator.cost(id).unwrap_or_default();
            let each = [cost.flops, cost.bytes, module.transfer(id).map_or(0.0, |transfer| transfer.bytes), 1.0];
            lines.push(Line {
                category: module.category(id).trim_end_matches("-start").into(),
                name: module.framework_op(id).map_or_else(String::new, |name| name.replace("jit(main)/", "")),
                shape: shape_text(module.result_shape(id), false).to_string(),
                source: module.source(id).as_deref().map(file_and_line).unwrap_or_default(),
                amounts: Some(Amounts(each.map(|amount| (amount * times).round() as u128))),
            });
        }
    }
    let parameters = module.entry.map(|entry| module.parameters(entry)).unwrap_or_default();
    let shape_of = |id: NodeId| shape_text(module[id].shape(), false).to_string();
    Unit {
        name: module_key(name),
        signature: Some(crc32c::crc32c(parameters.into_iter().map(shape_of).collect::<String>().as_bytes())),
        has_open_loop: executions.has_open_loop,
        lines: merged(lines.into_iter()),
    }
}

/// Adds up the lines that differ only in their amounts.
fn merged(lines: impl Iterator<Item = Line>) -> Vec<Line> {
    let mut sums = BTreeMap::<Line, Option<Amounts>>::new();
    for mut line in lines {
        let amounts = line.amounts.take();
        let sum = sums.entry(line).or_insert(Some(Amounts::default()));
        *sum = sum.zip(amounts).map(|(sum, amounts)| sum.plus(amounts));
    }
    sums.into_iter().map(|(line, amounts)| Line { amounts, ..line }).collect()
}
