//! What the page's charts are drawn from. Names are places in [`Strings`], and times are picoseconds.

use foldhash::HashMap;
use serde_json::{Value, json};

use super::strings::Strings;
use crate::convert::steps::{Step, StepReport};
use crate::convert::{Branch, CallTime, MemoryReport, Op, OpStats, Side, Time, scope_tree};

const MOST_BARS: usize = 240;
const MOST_FRAMES: usize = 600;
const MOST_ALLOCATORS: usize = 8;

pub(super) fn steps(report: &StepReport, strings: &mut Strings) -> Value {
    let with_gap = |step: &Step| {
        let times = report.times(step);
        times.breakdown.plus(&times.gap)
    };
    let per_bar = report.steps.len().div_ceil(MOST_BARS).max(1);
    let slowest =
        report.steps.chunks(per_bar).filter_map(|steps| steps.iter().max_by_key(|step| with_gap(step).total_ps()));
    // Steps of several kinds count by themselves, and only their indices make one axis.
    let are_numbered =
        report.steps.iter().all(|step| step.number.is_some()) && report.steps.is_sorted_by_key(|step| step.number);
    let bar = |step: &Step| {
        json!({
            "label": if are_numbered { step.number_or_index() } else { step.index as i64 },
            "name": strings.name(&step.name()),
            "start": step.extent.begin_ps(),
            "duration": step.duration_ps,
            "parts": Vec::from_iter(with_gap(step).iter().map(|(_, time_ps)| time_ps)),
            "remark": crate::render::views::steps::remark(step),
            "isLeftOut": !step.is_counted(),
        })
    };
    json!({ "areNumbered": are_numbered, "perBar": per_bar, "bars": Vec::from_iter(slowest.map(bar)) })
}

/// One flame graph. `figures` gives a node's total time, its self time and its count, and `op_of` the op that it is.
fn flame<T>(
    title: &str,
    side: Side,
    all: &[Branch<T>],
    figures: impl Fn(&T) -> (u128, u128, u64),
    op_of: impl Fn(&Branch<T>) -> Option<usize>,
    strings: &mut Strings,
) -> Option<Value> {
    let own = || all.iter().filter(|branch| branch.side == side && figures(&branch.sums).0 > 0);
    let mut times_ps: Vec<u128> = own().map(|branch| figures(&branch.sums).0).collect();
    times_ps.sort_unstable_by(|a, b| b.cmp(a));
    let too_small_ps = times_ps.get(MOST_FRAMES).copied().unwrap_or(0);
    let frame = |branch: &Branch<T>| {
        let (total_ps, self_ps, count) = figures(&branch.sums);
        json!([strings.name(&branch.name), branch.depth, total_ps as f64, self_ps as f64, count, op_of(branch)])
    };
    let frames: Vec<Value> = own().filter(|branch| figures(&branch.sums).0 > too_small_ps).map(frame).collect();
    let whole_ps: u128 = own().filter(|branch| branch.depth == 0).map(|branch| figures(&branch.sums).0).sum();
    (!times_ps.is_empty()).then(|| json!({ "title": title, "whole": whole_ps as f64, "leftOut": times_ps.len() - frames.len(), "frames": frames }))
}

/// A scope that is one framework op leads to its slowest instruction, by its place among the ops.
pub(super) fn flames(stats: &OpStats, calls: &[Branch<CallTime>], strings: &mut Strings) -> Vec<Value> {
    let paths = stats.ops.iter().enumerate().rev().map(|(place, row)| ((row.op.side, path_of(&row.op)), place));
    let (scopes, by_path) = rayon::join(|| scope_tree(stats), || HashMap::from_iter(paths));
    let op_of = |scope: &Branch<Time>| by_path.get(&(scope.side, scope.names(&scopes).join("/"))).copied();
    let of_scope = |time: &Time| (time.total_ps, time.self_ps, time.occurrences);
    let of_call = |time: &CallTime| (time.total_ps, time.self_ps, time.occurrences);
    let has_stacks = calls.iter().any(|call| call.side == Side::Device && call.depth > 0);
    let all = [
        flame("Device ops by scope", Side::Device, &scopes, of_scope, op_of, strings),
        flame(
            "Device ops by Python function",
            Side::Device,
            if has_stacks { calls } else { &[] },
            of_call,
            |_| None,
            strings,
        ),
        flame("Host ops by scope", Side::Host, &scopes, of_scope, op_of, strings),
        flame("Host calls", Side::Host, calls, of_call, |_| None, strings),
    ];
    all.into_iter().flatten().collect()
}

fn path_of(op: &Op) -> String {
    crate::convert::scope_names(op).join("/")
}

pub(super) fn memory(report: &MemoryReport, strings: &mut Strings) -> Value {
    let has_other_hosts = report.allocators.iter().any(|one| one.host != report.allocators[0].host);
    let shown = report.allocators.iter().take(MOST_ALLOCATORS).map(|one| {
        json!({
            "name": strings.name(&if has_other_hosts { format!("{} on {}", one.name, one.host) } else { one.name.clone() }),
            "start": one.span.begin_ps(),
            "duration": one.span.duration_ps(),
            "levels": one.timeline_bytes,
            "peak": one.peak_bytes,
            "peakAt": one.peak_ps,
            "capacity": one.capacity_bytes,
        })
    });
    json!({ "allocators": Vec::from_iter(shown), "leftOut": report.allocators.len().saturating_sub(MOST_ALLOCATORS) })
}
