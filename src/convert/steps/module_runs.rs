//! The runs of each module on a device. A TPU records them. Elsewhere they have to be told from the ops.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::devices::{Cause, Device, DeviceOp};
use super::infer::{Runs, into_runs};
use crate::xplane::{PlaneKind, Timespan};

/// The runs of each module on a device, as `name(id)`.
pub(super) fn module_runs(device: &Device) -> Runs {
    if !device.modules.is_empty() {
        return into_runs(device.modules.iter().map(|module| (&*module.name, module.span)));
    }
    let name = |site: &crate::convert::ops::Site| match (&site.op.module, site.op.program_id) {
        (name, Some(id)) => Some(format!("{}({id})", name.as_deref().unwrap_or("program"))),
        (name, None) => name.clone(),
    };
    let (mut names, mut ops_by_module) = (BTreeMap::<String, usize>::new(), Vec::<Vec<DeviceOp>>::new());
    let module_of = |site| {
        let next = names.len();
        Some(*names.entry(name(site)?).or_insert(next))
    };
    let modules: Vec<Option<usize>> = device.sites.iter().map(module_of).collect();
    ops_by_module.resize_with(names.len(), Vec::new);
    device
        .ops()
        .for_each(|op| modules[op.site as usize].into_iter().for_each(|module| ops_by_module[module].push(*op)));
    let runs =
        names.into_iter().map(|(name, module)| (name, split_runs(device, std::mem::take(&mut ops_by_module[module]))));
    runs.filter(|(_, runs)| !runs.is_empty()).collect()
}

/// Cuts the ops of one module into its runs.
fn split_runs(device: &Device, mut ops: Vec<DeviceOp>) -> Vec<Timespan> {
    let hull = |ops: &[DeviceOp]| ops.iter().map(|op| op.span).reduce(Timespan::hull);
    if device.kind == PlaneKind::Host && ops.iter().all(|op| op.cause != Cause::NONE) {
        ops.sort_by_key(|op| op.cause);
        let mut runs: Vec<Timespan> = ops.chunk_by(|a, b| a.cause == b.cause).filter_map(hull).collect();
        runs.sort();
        return runs;
    }
    ops.sort_by_key(|op| op.span);
    let starts = run_starts(&ops);
    let bounds: Vec<usize> = [0].into_iter().chain(starts).chain([ops.len()]).collect();
    bounds.windows(2).filter_map(|pair| hull(&ops[pair[0]..pair[1]])).collect()
}

#[derive(Clone, Copy)]
struct Kernel {
    site: u32,
    count: usize,
    first_place: usize,
    /// The sum of the pauses before its events.
    idle_ps: u128,
}

/// The places at which runs start on a GPU, in rising order.
fn run_starts(ops: &[DeviceOp]) -> Vec<usize> {
    let Some(mut busy_until_ps) = ops.first().map(|op| op.span.begin_ps()) else { return Vec::new() };
    let (mut kernels, mut pauses) = (HashMap::<u32, Kernel>::default(), Vec::with_capacity(ops.len()));
    for (place, op) in ops.iter().enumerate() {
        let pause_ps = Timespan::between(busy_until_ps, op.span.begin_ps()).duration_ps();
        let kernel =
            kernels.entry(op.site).or_insert(Kernel { site: op.site, count: 0, first_place: place, idle_ps: 0 });
        (kernel.count, kernel.idle_ps) = (kernel.count + 1, kernel.idle_ps + u128::from(pause_ps));
        pauses.push((Reverse(pause_ps), place));
        busy_until_ps = busy_until_ps.max(op.span.end_ps());
    }
    let mut kernels: Vec<Kernel> = kernels.into_values().collect();
    kernels.sort_unstable_by_key(|kernel| (kernel.count, kernel.first_place));
    // Kernels in a loop run more often than the module, and the odd one in a branch or a first run less often.
    let one_offs = kernels.partition_point(|kernel| kernel.count == 1);
    let usual = &kernels[if one_offs * 3 <= kernels.len() { one_offs } else { 0 }..];
    let runs = usual[usual.len() / 20].count;
    by_pauses(ops, &kernels, pauses, runs).unwrap_or_else(|| by_kernel(ops, &kernels, runs))
}

fn places_of(ops: &[DeviceOp], kernel: Kernel) -> impl Iterator<Item = usize> {
    (0..ops.len()).filter(move |&place| ops[place].site == kernel.site)
}

/// The longest pauses, if they stand out and some kernel comes exactly once between each two.
fn by_pauses(
    ops: &[DeviceOp],
    kernels: &[Kernel],
    mut pauses: Vec<(Reverse<u64>, usize)>,
    most_runs: usize,
) -> Option<Vec<usize>> {
    const MOST_TRIES: usize = 8;
    pauses.select_nth_unstable(most_runs - 1);
    pauses[..most_runs].sort_unstable();
    let mut tried = BTreeSet::new();
    let rare = kernels.iter().filter(|kernel| (2..=most_runs).contains(&kernel.count) && tried.insert(kernel.count));
    rare.take(MOST_TRIES).find_map(|&kernel| {
        let [(Reverse(shortest_ps), _), (Reverse(next_ps), _)] = [pauses[kernel.count - 2], pauses[kernel.count - 1]];
        let mut starts: Vec<usize> = pauses[..kernel.count - 1].iter().map(|(_, place)| *place).collect();
        starts.sort_unstable();
        let is_once_each = || {
            places_of(ops, kernel)
                .enumerate()
                .all(|(run, place)| starts.partition_point(|&start| start <= place) == run)
        };
        (shortest_ps / 2 > next_ps && is_once_each()).then_some(starts)
    })
}

/// Goes by a kernel that comes once in each run.
fn by_kernel(ops: &[DeviceOp], kernels: &[Kernel], runs: usize) -> Vec<usize> {
    let once_a_run = || kernels.iter().filter(|kernel| (runs..=runs + usize::from(runs > 1)).contains(&kernel.count));
    // If the counts differ, the capture began or ended within a run, and the pause between runs has to tell.
    let is_cut = once_a_run().any(|kernel| kernel.count != runs);
    let rank = |kernel: &&Kernel| {
        (if is_cut { kernel.idle_ps / kernel.count as u128 } else { 0 }, Reverse(kernel.first_place))
    };
    let Some(&opener) = once_a_run().max_by_key(rank) else { return Vec::new() };
    // A run may open with a loop, whose kernels come before it.
    let is_regular = kernels.iter().all(|kernel| kernel.count % runs == 0);
    let lead = if is_regular { opener.first_place } else { 0 };
    places_of(ops, opener).map(|place| place - lead).collect()
}
