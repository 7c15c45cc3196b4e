//! The rows of a run under names that survive a recompile.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::tables::Tables;
use crate::convert::{
    GroupKey, Op, OpKind, OpStats, Questions, Side, group_ops, hosts_of, iterator_stats, layers, phases, scope_tree,
};
use crate::run::Run;
use crate::timeline::file_name;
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
    /// As in [`kernel_stats`](crate::convert::kernel_stats).
    Kernel,
    /// As in [`event_stats`](crate::convert::event_stats).
    Event,
    /// As in [`OpStats::devices`].
    Device,
    /// As in [`hosts_of`].
    Host,
    /// As in [`iterator_stats`].
    Iterator,
    /// As in [`function_stats`](crate::convert::function_stats).
    Function,
    /// As in [`Explanation::gaps`](crate::convert::Explanation::gaps).
    Gap,
    /// As in [`Explanation::stacks`](crate::convert::Explanation::stacks).
    Stack,
    /// As in [`phases`].
    Phase,
    /// As in [`layers`].
    Layer,
    /// As in [`Explanation::collectives`](crate::convert::Explanation::collectives).
    Collective,
}

impl Grouping {
    /// Every one.
    pub const ALL: [Self; 16] = {
        use Grouping::*;
        [
            Op, Gap, Stack, Layer, Phase, Collective, Category, Module, Scope, Source, Kernel, Event, Device, Host,
            Iterator, Function,
        ]
    };

    /// Whether its rows are much about the time between steps, so that a figure per step needs whole periods.
    pub(crate) fn covers_time_between_steps(self) -> bool {
        matches!(self, Self::Gap | Self::Stack)
    }

    /// Whether its rows take a sweep over the time.
    pub(super) fn is_swept(self) -> bool {
        Self::questions(&[self]) != Questions::default()
    }

    /// What has to be worked out for the rows of some groupings, besides the ops.
    pub fn questions(groupings: &[Self]) -> Questions {
        Questions {
            gaps: groupings.contains(&Self::Gap),
            stacks: groupings.contains(&Self::Stack),
            collectives: groupings.contains(&Self::Collective),
            ..Questions::default()
        }
    }
}

/// The Python tracer records tens of thousands of call paths. One with less of the host's time than this is no row.
const LEAST_CALL_SHARE: f64 = 0.0005;

/// By key.
pub(super) type Rows = BTreeMap<String, Row>;

/// All rows of a report that have one key.
#[derive(Clone, Debug)]
pub(super) struct Row {
    /// That of the slowest.
    pub name: String,
    pub ps: u64,
    /// The standard error in thousandths of the time, which is short to store.
    pub error_permille: Option<u32>,
}

impl Row {
    pub fn permille(share: f64) -> u32 {
        (1000.0 * share).ceil() as u32
    }

    pub fn error_ps(&self) -> Option<u64> {
        Some((self.ps as f64 * f64::from(self.error_permille?) / 1000.0) as u64)
    }
}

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
pub(super) fn module_key(name: &str) -> String {
    unnumbered(&unnumbered(name, '.'), '_')
}

pub(super) fn op_name_key(op: &Op) -> String {
    match op.kind {
        OpKind::Hlo => unnumbered(&op.name, '.'),
        OpKind::Kernel => unnumbered(&op.name, '_'),
        OpKind::Framework => op.name.clone(),
    }
}

/// A source line without its folder, which differs from one checkout to the next.
pub(super) fn file_and_line(source: &str) -> String {
    file_name(source).into()
}

/// A stack without the line numbers of its Python functions, which any edit changes.
fn stack_key(path: &str) -> String {
    let without_line = |frame: &str| {
        let numbered = frame.strip_suffix(')').and_then(|frame| frame.rsplit_once(':'));
        numbered.filter(|(_, line)| line.parse::<u32>().is_ok()).map_or(frame.into(), |(rest, _)| format!("{rest})"))
    };
    path.split(" > ").map(without_line).collect::<Vec<String>>().join(" > ")
}

/// The rows of the two sides can have the same names.
fn side_key(side: Side, name: &str) -> String {
    if side == Side::Host { format!("{name} (host)") } else { name.into() }
}

fn op_key(op: &Op) -> String {
    let name = op_name_key(op);
    let framework_op = op.framework_op.as_deref().filter(|_| op.kind == OpKind::Hlo).unwrap_or_default();
    [op.side.name(), &module_key(op.module.as_deref().unwrap_or_default()), &name, framework_op].join(SEPARATOR)
}

/// A TPU names an op's events with its whole text, and a module's with its id.
fn event_key(name: &str) -> String {
    let short = name.strip_prefix('%').and_then(|text| text.split(' ').next());
    unnumbered(short.or(split_module_name(name).map(|(name, _)| name)).unwrap_or(name), '.')
}

#[derive(Default)]
struct Sum {
    /// The time and the name of the slowest row.
    slowest: (u128, String),
    time_ps: u128,
    error_ps: Option<u128>,
}

#[derive(Default)]
struct Sums(BTreeMap<String, Sum>);

impl Sums {
    /// Without a name, the row is called by its key.
    fn add(&mut self, key: String, name: Option<&str>, time_ps: u128, error_ps: Option<u128>) {
        let named = (time_ps, name.unwrap_or(&key).to_owned());
        let sum = self.0.entry(key).or_default();
        sum.slowest = named.max(std::mem::take(&mut sum.slowest));
        sum.time_ps += time_ps;
        sum.error_ps = error_ps.map(|error_ps| error_ps + sum.error_ps.unwrap_or(0));
    }

    fn add_groups(&mut self, stats: &OpStats, by: GroupKey, key_of: fn(&str) -> String) {
        for group in group_ops(stats, by) {
            let key = key_of(group.name.as_deref().unwrap_or(NO_NAME));
            self.add(key, None, group.time.self_ps, Some(group.time.self_error_ps));
        }
    }
}

/// `tables` are those of the run, which covers `steps`. The errors of ops are widened by `design_effect`.
pub(super) fn rows_of(
    grouping: Grouping,
    run: &Run,
    tables: &Tables,
    steps: usize,
    design_effect: f64,
) -> Result<Rows> {
    let explanation = &tables.explanation;
    let stats = &explanation.ops;
    let mut sums = Sums::default();
    match grouping {
        Grouping::Category => sums.add_groups(stats, GroupKey::Category, str::to_owned),
        Grouping::Module => sums.add_groups(stats, GroupKey::Module, module_key),
        Grouping::Source => sums.add_groups(stats, GroupKey::Source, file_and_line),
        Grouping::Op => {
            for row in &stats.ops {
                sums.add(op_key(&row.op), Some(&row.op.name), row.time.self_ps, Some(row.time.self_error_ps));
            }
        }
        Grouping::Scope => {
            let scopes = scope_tree(stats);
            for row in &scopes {
                let key = unnumbered(&row.names(&scopes).join("/"), '.');
                sums.add(key, None, row.sums.total_ps, Some(row.sums.self_error_ps));
            }
        }
        Grouping::Layer => {
            let layers = layers(stats, run.selection());
            for row in &layers {
                sums.add(
                    side_key(row.side, &row.names(&layers).join("/")),
                    None,
                    row.sums.total_ps(),
                    Some(row.sums.error_ps),
                );
            }
        }
        Grouping::Phase => {
            for (side, phase, share) in phases(stats, run.selection()) {
                sums.add(side_key(side, phase.name()), None, share.total_ps(), Some(share.error_ps));
            }
        }
        Grouping::Stack => {
            let calls = &explanation.stacks;
            let on_host = calls.iter().filter(|row| row.side == Side::Host);
            let least_ps = LEAST_CALL_SHARE * on_host.map(|row| row.sums.self_ps as f64).sum::<f64>();
            // A small call's time stays with the nearest caller that is not small.
            let mut own_ps: Vec<u128> = calls.iter().map(|row| row.sums.self_ps).collect();
            for (place, row) in calls.iter().enumerate().rev() {
                match row.parent.filter(|_| row.side == Side::Host && (row.sums.total_ps as f64) < least_ps) {
                    Some(parent) => own_ps[parent] += own_ps[place],
                    None => sums.add(
                        side_key(row.side, &stack_key(&row.names(calls).join(" > "))),
                        None,
                        own_ps[place],
                        None,
                    ),
                }
            }
        }
        Grouping::Gap => {
            for gap in &explanation.gaps {
                sums.add(stack_key(&gap.name()), None, gap.total_ps, None);
            }
        }
        Grouping::Collective => {
            for row in &explanation.collectives {
                let group = row.exchange.group_size.map_or(String::new(), |devices| format!(" among {devices}"));
                let size = row.exchange.bytes.map_or(String::new(), |bytes| format!(" of {bytes} B"));
                sums.add(format!("{}{size}{group}", row.exchange.kind.name()), None, row.exposed_ps, None);
            }
        }
        Grouping::Kernel => {
            for row in &tables.kernels {
                sums.add(unnumbered(&row.name, '_'), Some(&row.name), row.total_ps, None);
            }
        }
        Grouping::Event => {
            for (name, time_ps) in &tables.events_ps {
                sums.add(event_key(name), None, *time_ps, None);
            }
        }
        Grouping::Iterator => {
            for row in iterator_stats(run)?.stages {
                sums.add(row.name, None, row.self_ps, None);
            }
        }
        Grouping::Function => {
            for row in &tables.functions {
                sums.add(row.name.clone(), None, row.calls().self_ps, None);
            }
        }
        // Machines in CI have new names each time, so hosts go by their order.
        Grouping::Host => {
            for (nth, row) in hosts_of(stats).into_iter().enumerate() {
                let error_ps = row.device_time.self_error_ps + row.own_time.self_error_ps;
                let time_ps = row.device_time.self_ps + row.own_time.self_ps;
                sums.add(format!("host {nth}"), Some(&row.host), time_ps, Some(error_ps));
            }
        }
        Grouping::Device => {
            for (nth, devices) in stats.devices.chunk_by(|a, b| a.host == b.host).enumerate() {
                for row in devices {
                    sums.add(
                        format!("host {nth} {}", row.device),
                        None,
                        row.busy_ps.into(),
                        Some(row.time.self_error_ps),
                    );
                }
            }
        }
    }
    let row = |sum: Sum| Row {
        name: sum.slowest.1,
        ps: ((sum.time_ps + steps as u128 / 2) / steps as u128).try_into().unwrap_or(u64::MAX),
        error_permille: sum
            .error_ps
            .map(|error_ps| Row::permille(design_effect * error_ps as f64 / sum.time_ps.max(1) as f64)),
    };
    Ok(sums.0.into_iter().map(|(key, sum)| (key, row(sum))).collect())
}
