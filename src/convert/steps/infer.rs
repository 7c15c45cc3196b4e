//! Finding the loop in a capture without markers.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::devices::Device;
use crate::convert::lists::partition_near;
use crate::xplane::{Timespan, split_module_name};

/// The runs of each thing that may repeat, in timeline order, by its name.
pub(super) type Runs = BTreeMap<String, Vec<Timespan>>;

/// Most of the time is in what runs at least once a step. The rest allows for evaluation or logging now and then.
pub(super) const PROGRAMS_SHARE: f64 = 0.8;
/// Single ops repeat within a step too, as in each layer, so nearly all their time has to be covered.
pub(super) const OPS_SHARE: f64 = 0.97;

/// Two runs of an op are as likely two layers as two steps.
pub(super) const LEAST_OP_RUNS: usize = 3;

/// Light work after each few rounds, such as an update after some layers, ends a step. Rarer work is taken for logging.
const MOST_ROUNDS_IN_STEP: usize = 8;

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

/// How many of `inner` start between each two of `outer`, if that is always the same.
fn even_ratio(outer: &[Timespan], inner: &[Timespan]) -> Option<usize> {
    let mut place = 0;
    let advance = |run: &Timespan| {
        let next = partition_near(inner, place, |one| one.begin_ps() < run.begin_ps());
        next - std::mem::replace(&mut place, next)
    };
    let mut counts = outer.iter().map(advance).skip(1);
    counts.next().filter(|&first| first > 0 && outer.len() >= 3 && counts.all(|count| count == first))
}

fn is_evaluation(name: &str) -> bool {
    ["eval", "valid", "test", "metric"].iter().any(|word| name.contains(word))
}

/// Drops what interrupts a weighty loop now and then. `repeated` is sorted by falling count.
fn drop_interludes(repeated: &mut Vec<(&String, &[Timespan])>) {
    let weighty_ps = 0.3 * repeated.iter().map(|(_, runs)| total_ps(runs)).sum::<f64>();
    let Some(&(_, main)) = repeated.iter().find(|(_, runs)| total_ps(runs) >= weighty_ps) else { return };
    // Work in each layer or microbatch is far more frequent than a step too, but keeps time with it.
    let keeps_time = |runs: &[Timespan]| even_ratio(runs, main).is_some();
    repeated.retain(|(name, runs)| runs.len() + 1 >= main.len() || (keeps_time(runs) && !is_evaluation(name)));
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
        drop_interludes(&mut repeated);
        let mut missing_ps = share * repeated.iter().map(|(_, runs)| total_ps(runs)).sum::<f64>();
        let (_, frequent) = *repeated.iter().find(|(_, runs)| {
            missing_ps -= total_ps(runs);
            missing_ps <= 0.0
        })?;
        let closes_round = |(name, runs): &&(&String, &[Timespan])| {
            let ratio = frequent.len() / runs.len();
            let fits = (2..=MOST_ROUNDS_IN_STEP).contains(&ratio) && ratio * runs.len() == frequent.len();
            fits && even_ratio(runs, frequent) == Some(ratio) && !is_evaluation(name)
        };
        let once_a_step = repeated.iter().find(closes_round).map_or(frequent, |(_, runs)| runs);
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
        let mut opened = 0;
        for run in self.members.iter().filter_map(|name| all.get(name)).flatten() {
            opened = partition_near(&openings, opened, |&opening_ps| opening_ps <= run.begin_ps());
            // What runs long after the last opening is not part of the loop.
            if let Some(step) =
                opened.checked_sub(1).filter(|&step| run.begin_ps().abs_diff(openings[step]) <= longest_ps)
            {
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
