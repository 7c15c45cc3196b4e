//! The rows of a run under names that survive a recompile.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::convert::{
    GroupKey, Op, OpKind, OpStats, event_stats, function_stats, group_ops, hosts_of, iterator_stats, kernel_stats,
    scope_tree,
};
use crate::run::Run;
use crate::xplane::split_module_name;

/// What a row of an op table is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    /// As in [`op_stats`](crate::convert::op_stats).
    #[default]
    Op,
    /// As with [`GroupKey::Category`].
    Category,
    /// As with [`GroupKey::Module`].
    Module,
    /// As in [`scope_tree`].
    Scope,
    /// As with [`GroupKey::Source`].
    Source,
    /// As in [`kernel_stats`].
    Kernel,
    /// As in [`event_stats`].
    Event,
    /// As in [`OpStats::devices`].
    Device,
    /// As in [`hosts_of`].
    Host,
    /// As in [`iterator_stats`].
    Iterator,
    /// As in [`function_stats`].
    Function,
}

impl Grouping {
    /// Every one.
    pub const ALL: [Self; 11] = {
        use Grouping::*;
        [Op, Category, Module, Scope, Source, Kernel, Event, Device, Host, Iterator, Function]
    };
}

/// By key: the name of the slowest row that has the key, and the time of all of them.
pub(super) type Rows = BTreeMap<String, Row>;

/// It is saved as `[name, time_ps]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Row(pub String, pub u64);

/// Parts the fields of an op's key: side, module, name and framework op.
pub(super) const SEPARATOR: &str = " | ";

/// The key of the ops without a category, a module or a source line.
pub(super) const NO_NAME: &str = "(none)";

/// `fusion` for `fusion.123.clone`, and for the kernel `fusion_123`.
fn unnumbered(name: &str, separator: char) -> String {
    let is_added =
        |part: &&str| ["clone", "remat", ""].contains(&part.trim_end_matches(|letter: char| letter.is_ascii_digit()));
    let mut parts = name.split(separator);
    parts
        .next()
        .into_iter()
        .chain(parts.filter(|part| !is_added(part)))
        .collect::<Vec<_>>()
        .join(&separator.to_string())
}

/// TensorFlow numbers the functions that it compiles, as in `a_inference_step_123__.45`.
fn module_key(name: &str) -> String {
    unnumbered(&unnumbered(name, '.'), '_')
}

fn op_key(op: &Op) -> String {
    let name = match op.kind {
        OpKind::Hlo => unnumbered(&op.name, '.'),
        OpKind::Kernel => unnumbered(&op.name, '_'),
        OpKind::Framework => op.name.clone(),
    };
    let framework_op = op.framework_op.as_deref().filter(|_| op.kind == OpKind::Hlo).unwrap_or_default();
    [op.side.name(), &module_key(op.module.as_deref().unwrap_or_default()), &name, framework_op].join(SEPARATOR)
}

/// A TPU names an op's events with its whole text, and a module's with its id.
fn event_key(name: &str) -> String {
    let short = name.strip_prefix('%').and_then(|text| text.split(' ').next());
    unnumbered(short.or(split_module_name(name).map(|(name, _)| name)).unwrap_or(name), '.')
}

pub(super) fn rows_of(grouping: Grouping, run: &Run, stats: &OpStats, steps: u128) -> Result<Rows> {
    let mut sums = BTreeMap::<String, ((u128, String), u128)>::new();
    let mut add = |key: String, name: Option<&str>, time_ps: u128| {
        let named = (time_ps, name.unwrap_or(&key).to_owned());
        let (slowest, sum_ps) = sums.entry(key).or_default();
        (*slowest, *sum_ps) = (named.max(std::mem::take(slowest)), *sum_ps + time_ps);
    };
    let mut add_groups = |key, stable: fn(&str) -> String| {
        group_ops(stats, key)
            .iter()
            .for_each(|group| add(stable(group.name.as_deref().unwrap_or(NO_NAME)), None, group.time.self_ps));
    };
    match grouping {
        Grouping::Category => add_groups(GroupKey::Category, str::to_owned),
        Grouping::Module => add_groups(GroupKey::Module, module_key),
        Grouping::Source => add_groups(GroupKey::Source, |path| path.rsplit(['/', '\\']).next().unwrap_or(path).into()),
        Grouping::Op => stats.ops.iter().for_each(|row| add(op_key(&row.op), Some(&row.op.name), row.time.self_ps)),
        Grouping::Scope => {
            scope_tree(stats).iter().for_each(|row| add(unnumbered(&row.path, '.'), None, row.time.total_ps))
        }
        Grouping::Kernel => kernel_stats(run)?
            .kernels
            .iter()
            .for_each(|row| add(unnumbered(&row.name, '_'), Some(&row.name), row.total_ps)),
        Grouping::Event => {
            event_stats(run)?.events.iter().for_each(|row| add(event_key(&row.name), None, row.total_ps))
        }
        Grouping::Iterator => iterator_stats(run)?.stages.into_iter().for_each(|row| add(row.name, None, row.self_ps)),
        Grouping::Function => {
            function_stats(run)?.functions.iter().for_each(|row| add(row.name.clone(), None, row.calls().self_ps))
        }
        // Machines in CI have new names each time, so hosts go by their order.
        Grouping::Host => (0..).zip(hosts_of(stats)).for_each(|(nth, row)| {
            add(format!("host {nth}"), Some(&row.host), row.device_time.self_ps + row.own_time.self_ps)
        }),
        Grouping::Device => (0..).zip(stats.devices.chunk_by(|a, b| a.host == b.host)).for_each(|(nth, devices)| {
            devices.iter().for_each(|row| add(format!("host {nth} {}", row.device), None, row.busy_ps.into()))
        }),
    }
    let row = |((_, name), sum_ps): ((u128, String), u128)| {
        Row(name, ((sum_ps + steps / 2) / steps).try_into().unwrap_or(u64::MAX))
    };
    Ok(sums.into_iter().map(|(key, sums)| (key, row(sums))).collect())
}
