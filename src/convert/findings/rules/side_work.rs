//! The rules on what the devices run besides the main steps.

use std::collections::{BTreeMap, BTreeSet};

use super::{Finding, LARGE_SHARE, MOSTLY_SHARE, Problem, Reports, finding, wall_ps};
use crate::convert::scopes::Phase;
use crate::timeline::Side;

pub(super) fn side_work(reports: &Reports) -> Option<Finding> {
    named_evaluation(reports).or_else(|| forward_only(reports))
}

pub(super) fn work_outside_steps(reports: &Reports) -> Option<Finding> {
    let (module, time_ps) = reports.steps.outside_steps.clone()?;
    let busy_ps: u128 = reports.ops.active_devices().map(|device| u128::from(device.busy_ps)).sum();
    let share = Some(time_ps as f64 / busy_ps as f64).filter(|share| (LARGE_SHARE..=1.0).contains(share))?;
    finding(Problem::WorkOutsideSteps { share, module }, time_ps / reports.ops.active_devices().count() as u128)
}

fn named_evaluation(reports: &Reports) -> Option<Finding> {
    let kinds = &reports.steps.kinds;
    let whole_ps: f64 = kinds.iter().map(|kind| kind.time.total_ps() as f64).sum();
    let kind = kinds.iter().skip(1).find(|kind| kind.is_evaluation())?;
    let share = Some(kind.time.total_ps() as f64 / whole_ps).filter(|share| *share >= LARGE_SHARE)?;
    finding(Problem::Evaluation { share, kind: kind.kind.to_string() }, kind.time.total_ps().into())
}

/// What the ops of one module come to.
#[derive(Default)]
struct ModuleOps<'m> {
    time_ps: u128,
    is_differentiated: bool,
    by_source_ps: BTreeMap<&'m str, u128>,
}

/// A module that runs the lines of the model that another one trains, and takes no gradients, whatever its name.
fn forward_only(reports: &Reports) -> Option<Finding> {
    let mut modules = BTreeMap::<&str, ModuleOps>::new();
    for row in reports.ops.ops.iter().filter(|row| row.op.side == Side::Device) {
        let Some(module) = row.op.module.as_deref().map(|name| modules.entry(name).or_default()) else { continue };
        module.time_ps += row.time.self_ps;
        module.is_differentiated |= Phase::of_op(&row.op) != Phase::Other;
        if let Some(source) = &row.op.source {
            *module.by_source_ps.entry(source).or_default() += row.time.self_ps;
        }
    }
    let (training, others): (Vec<_>, Vec<_>) = modules.into_iter().partition(|(_, module)| module.is_differentiated);
    let trained: BTreeSet<&str> = training.iter().flat_map(|(_, module)| module.by_source_ps.keys().copied()).collect();
    let training_ps: u128 = training.iter().map(|(_, module)| module.time_ps).sum();
    let (name, module) = others.into_iter().max_by_key(|(_, module)| module.time_ps)?;
    let in_model = module.by_source_ps.iter().filter(|(source, _)| trained.contains(*source));
    let runs_model = in_model.map(|(_, time_ps)| *time_ps as f64).sum::<f64>() > MOSTLY_SHARE * module.time_ps as f64;
    // The stage of a pipeline has such a module within each step, and that is quicker than its backward pass.
    let is_apart = reports.steps.kinds.iter().skip(1).any(|kind| *kind.kind == *name) || module.time_ps > training_ps;
    let share = reports.ops.share(Side::Device, module.time_ps).filter(|share| *share >= LARGE_SHARE)?;
    let time_ps = wall_ps(reports.ops, module.time_ps);
    finding(Problem::ForwardOnly { share, module: name.into() }, time_ps).filter(|_| runs_model && is_apart)
}
