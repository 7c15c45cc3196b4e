//! The rules on TensorFlow programs that run many small ops.

use super::{Finding, LARGE_SHARE, Problem, Reports, finding, wall_ps};
use crate::convert::ops::OpTime;
use crate::convert::scopes::scope_names;
use crate::timeline::OpKind;

/// Around a `tf.function`, a few ops run eagerly in each step, as for its input and its metrics.
const MANY_EAGER_OPS: usize = 50;
/// An op that is over in less than this (50 µs) takes about as long as it takes to schedule.
const SMALL_OP_PS: u128 = 50_000_000;

pub(super) fn eager_steps(reports: &Reports) -> Option<Finding> {
    let eager_ops = reports.calls.eager_ops;
    let hosts = reports.inventory.hosts.len().max(1);
    let ops_in_step = eager_ops.count.checked_div(hosts * reports.steps.steps.len())?;
    let whole_ps: u128 = reports.steps.kinds.iter().map(|kind| u128::from(kind.time.total_ps())).sum();
    // Python that runs while a device works holds nothing up.
    let busy_ps = reports.ops.active_devices().map(|device| u128::from(device.busy_ps)).max().unwrap_or(0);
    let time_ps = (eager_ops.total_ps / hosts as u128).min(whole_ps.saturating_sub(busy_ps));
    let share = Some(time_ps as f64 / whole_ps as f64).filter(|share| *share >= LARGE_SHARE)?;
    finding(Problem::EagerSteps { share, ops_in_step }, time_ps).filter(|_| ops_in_step >= MANY_EAGER_OPS)
}

/// `tf.map_fn` is a loop in a scope named `map`.
pub(super) fn mapped_ops(reports: &Reports) -> Option<Finding> {
    let is_mapped = |row: &&OpTime| {
        let is_map_loop = |[outer, inner]: &[&str; 2]| outer.split('_').next() == Some("map") && *inner == "while";
        row.op.kind == OpKind::Framework
            && row.op.name.contains("/while/")
            && scope_names(&row.op).array_windows().any(is_map_loop)
    };
    let mapped: Vec<&OpTime> = reports.ops.ops.iter().filter(is_mapped).collect();
    let slowest = &mapped.first()?.op;
    let on_same_side = mapped.iter().filter(|row| row.op.side == slowest.side);
    let self_ps: u128 = on_same_side.clone().map(|row| row.time.self_ps).sum();
    let executions: u128 = on_same_side.map(|row| u128::from(row.time.occurrences)).sum();
    let share = reports.ops.share(slowest.side, self_ps).filter(|share| *share >= LARGE_SHARE)?;
    finding(Problem::MappedOps { share, slowest: slowest.name.clone() }, wall_ps(reports.ops, self_ps))
        .filter(|_| self_ps < SMALL_OP_PS * executions)
}
