//! Finding the loop in a capture without markers.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::devices::{Cause, Device, DeviceOp};
use crate::xplane::{PlaneKind, Timespan, split_module_name};

/// The runs of each thing that may repeat, in timeline order, by its name.
pub(super) type Runs = BTreeMap<String, Vec<Timespan>>;

/// Most of the time is in what runs at least once a step. The rest allows for evaluation or logging now and then.
pub(super) const PROGRAMS_SHARE: f64 = 0.8;
/// Single ops repeat within a step too, as in each layer, so nearly all their time has to be covered.
pub(super) const OPS_SHARE: f64 = 0.97;

/// What the steps of a loop consist of.
pub(super) struct Pattern {
    /// What takes the most time in a step.
    pub heaviest: String,
    /// What a step starts with, and how often that runs in a step.
    opener: (String, usize),
    /// All that runs in every step.
    members: Vec<String>,
}

fn total_ps(runs: &[Timespan]) -> f64 {
    runs.iter().map(|run| run.duration_ps() as f64).sum()
}

pub(super) fn busy_ps(runs: &Runs) -> f64 {
    runs.values().map(|runs| total_ps(runs)).sum()
}

impl Pattern {
    /// The number of steps is the highest count such that what runs that often takes `share` of the repeated time.
    pub fn find(all: &Runs, share: f64, least_runs: usize) -> Option<Self> {
        let mut repeated: Vec<(&String, &[Timespan])> = all
            .iter()
            .map(|(name, runs)| (name, runs.as_slice()))
            .filter(|(_, runs)| runs.len() >= least_runs)
            .collect();
        repeated.sort_by_key(|(_, runs)| std::cmp::Reverse(runs.len()));
        let mut missing_ps = share * repeated.iter().map(|(_, runs)| total_ps(runs)).sum::<f64>();
        let (_, once_a_step) = *repeated.iter().find(|(_, runs)| {
            missing_ps -= total_ps(runs);
            missing_ps <= 0.0
        })?;
        let steps = once_a_step.len();
        // A capture that starts or stops within a step has one run fewer of some things.
        repeated.retain(|(_, runs)| runs.len() >= if steps > 3 { steps - 1 } else { steps });
        let alternates = |runs: &[Timespan]| {
            let openings = runs.iter().step_by(runs.len() / steps).map(|run| run.begin_ps());
            let merged = openings.zip(once_a_step).flat_map(|(opening_ps, run)| [opening_ps, run.begin_ps()]);
            merged.is_sorted()
        };
        let openers = repeated.iter().filter(|(_, runs)| runs.len() % steps == 0 && alternates(runs));
        let (opener, runs) = openers.min_by_key(|(_, runs)| runs[0])?;
        let (heaviest, _) = repeated.iter().max_by(|(_, a), (_, b)| total_ps(a).total_cmp(&total_ps(b)))?;
        let members = repeated.iter().map(|(name, _)| (*name).clone()).collect();
        Some(Self { heaviest: (*heaviest).clone(), opener: ((*opener).clone(), runs.len() / steps), members })
    }

    /// The steps in some runs: from each opening to the last member that starts before the next.
    pub fn steps(&self, all: &Runs) -> Vec<Timespan> {
        let (opener, stride) = &self.opener;
        let mut steps: Vec<Timespan> = all.get(opener).into_iter().flatten().step_by(*stride).copied().collect();
        let openings: Vec<i64> = steps.iter().map(|step| step.begin_ps()).collect();
        let longest_ps = openings.windows(2).map(|pair| pair[1].abs_diff(pair[0])).max().unwrap_or(u64::MAX);
        for run in self.members.iter().filter_map(|name| all.get(name)).flatten() {
            let step = openings.partition_point(|&opening_ps| opening_ps <= run.begin_ps()).checked_sub(1);
            // What runs long after the last opening is not part of the loop.
            if let Some(step) = step.filter(|&step| run.begin_ps().abs_diff(openings[step]) <= longest_ps) {
                steps[step] = steps[step].hull(*run);
            }
        }
        steps
    }
}

pub(super) fn into_runs<'n>(named: impl IntoIterator<Item = (&'n str, Timespan)>) -> Runs {
    let mut runs = HashMap::<&str, Vec<Timespan>>::default();
    named.into_iter().for_each(|(name, span)| runs.entry(name).or_default().push(span));
    runs.values_mut().for_each(|runs| runs.sort());
    runs.into_iter().map(|(name, runs)| (name.to_owned(), runs)).collect()
}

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
    let first = first_kernel(&ops);
    ops.chunk_by(|_, next| Some(next.site) != first).filter_map(hull).collect()
}

/// A GPU records no runs, so they are told by a kernel that opens each one.
fn first_kernel(ops: &[DeviceOp]) -> Option<u32> {
    // For each site: its count, its first place, and the idle time before its events.
    let (mut sites, mut busy_until_ps) = (HashMap::<u32, (u64, usize, u128)>::default(), ops.first()?.span.begin_ps());
    for (place, op) in ops.iter().enumerate() {
        let (count, _, idle_ps) = sites.entry(op.site).or_insert((0, place, 0));
        *count += 1;
        *idle_ps += u128::from(Timespan::between(busy_until_ps, op.span.begin_ps()).duration_ps());
        busy_until_ps = busy_until_ps.max(op.span.end_ps());
    }
    // Kernels in a loop run more often than the module, and the odd one in a branch or a first run less often.
    let mut counts: Vec<u64> = sites.values().map(|(count, ..)| *count).collect();
    counts.sort_unstable();
    let is_one_off = counts.iter().filter(|&&count| count == 1).count() * 3 <= counts.len();
    let counts = &counts[if is_one_off { counts.partition_point(|&count| count == 1) } else { 0 }..];
    let runs = counts[counts.len() / 20];
    let once_a_run =
        || sites.iter().filter(move |(_, (count, ..))| (runs..=runs + u64::from(runs > 1)).contains(count));
    // If the counts differ, the capture began or ended within a run, and the pause between runs has to tell.
    let is_cut = once_a_run().any(|(_, (count, ..))| *count != runs);
    let rank = |&(count, place, idle_ps): &(u64, usize, u128)| {
        (if is_cut { idle_ps / u128::from(count) } else { 0 }, std::cmp::Reverse(place))
    };
    once_a_run().max_by_key(|(_, facts)| rank(facts)).map(|(site, _)| *site)
}

/// The runs of each op or kernel on a device.
pub(super) fn op_runs(device: &Device, wanted: impl Fn(&str) -> bool) -> Runs {
    let name = |site: &'_ crate::convert::ops::Site| {
        let kernel = site.kernel.as_ref().map(|kernel| kernel.name.as_str()).filter(|kernel| *kernel != site.op.name);
        let is_wanted = wanted(&site.op.name) || kernel.is_some_and(&wanted);
        is_wanted.then(|| kernel.map_or(site.op.name.clone(), |kernel| format!("{} ({kernel})", site.op.name)))
    };
    let names: Vec<Option<String>> = device.sites.iter().map(name).collect();
    into_runs(device.ops().filter_map(|op| Some((names[op.site as usize].as_deref()?, op.span))))
}

/// `jit_f` for `jit_f(12)`.
pub(super) fn short_name(name: &str) -> &str {
    split_module_name(name).map_or(name, |(name, _)| name)
}
