//! Steps from the sequence of module runs on all devices.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashSet;
use rayon::prelude::*;

use super::Signals;
use super::rounds::{add_rounds, queue_parts};
use crate::convert::steps::names::Purpose;
use crate::convert::steps::rhythm::Round;
use crate::convert::steps::rhythm::{Kind, find_kinds};
use crate::convert::steps::schedule::Schedule;
use crate::convert::steps::{Basis, StepSource};
use crate::timeline::ModuleRun;

/// A stage of a pipeline is tried as part of this many heavier kinds.
const KINDS_TO_JOIN: usize = 8;

/// One kind of step on all its devices.
#[derive(Default)]
struct SharedKind {
    name: u32,
    total_ps: u128,
    devices: Vec<(usize, Vec<Round>)>,
    places: HashSet<usize>,
    other_reading: Option<(u32, usize)>,
}

pub(super) fn repeated_modules(signals: &mut Signals) -> Result<Option<Schedule>> {
    signals.cut_gpu_runs()?;
    let names = signals.module_names();
    let all_ps: f64 = signals.runs.iter().flatten().map(|run| run.span.duration_ps() as f64).sum();
    let keeps_runs = signals.keeps_runs;
    let find = |runs: &mut Vec<ModuleRun>| {
        let kinds = find_kinds(runs, |module| names.describe(module), &names.names);
        if !kinds.is_empty() && !keeps_runs {
            *runs = Vec::new();
        }
        kinds
    };
    let kinds = shared_kinds(signals.runs.par_iter_mut().map(find).collect(), &names.names);
    let Some(main) = kinds.first() else { return Ok(None) };
    let name = |name: u32| names.names[name as usize].clone();
    let mut schedule =
        Schedule::new(Basis::Module(name(main.name)), StepSource::Inferred, signals.process.devices.len());
    schedule.other_reading = main.other_reading.map(|(other, runs)| (name(other), runs));
    let rounds = kinds.iter().flat_map(|kind| &kind.devices).flat_map(|(_, rounds)| rounds);
    schedule.unowned_share = 1.0 - rounds.map(|round| round.span.duration_ps() as f64).sum::<f64>() / all_ps;
    for mut kind in kinds {
        kind.join_rounds();
        add_rounds(&mut schedule, &name(kind.name), kind.devices);
    }
    queue_parts(&mut schedule);
    Ok(Some(schedule))
}

/// Kinds of one name are one. So are those of different devices that run equally often, as a pipeline's stages do.
fn shared_kinds(by_device: Vec<Vec<Kind>>, names: &[String]) -> Vec<SharedKind> {
    let mut by_name = BTreeMap::<u32, SharedKind>::new();
    for (device, kinds) in by_device.into_iter().enumerate() {
        for Kind { name, total_ps, rounds, other_reading } in kinds {
            let own = SharedKind {
                name,
                total_ps,
                devices: vec![(device, rounds)],
                places: [device].into_iter().collect(),
                other_reading,
            };
            by_name.entry(name).or_insert(SharedKind { name, ..SharedKind::default() }).add(own);
        }
    }
    let purpose = |kind: &SharedKind| Purpose::of(&names[kind.name as usize]);
    let mut by_weight: Vec<SharedKind> = by_name.into_values().collect();
    by_weight.sort_by_cached_key(|kind| (purpose(kind), Reverse(kind.total_ps)));
    let mut kinds = Vec::<SharedKind>::new();
    for kind in by_weight {
        let is_other_stage = |heavier: &&mut SharedKind| {
            let fewer = kind.rounds().min(heavier.rounds());
            let more = kind.rounds().max(heavier.rounds());
            let keeps_time = more - fewer <= 1 || more.is_multiple_of(fewer);
            keeps_time
                && purpose(heavier) == purpose(&kind)
                && kind.places.iter().all(|device| !heavier.places.contains(device))
        };
        match kinds.iter_mut().take(KINDS_TO_JOIN).find(is_other_stage) {
            Some(heavier) => heavier.add(kind),
            None => kinds.push(kind),
        }
    }
    kinds
}

impl SharedKind {
    fn add(&mut self, other: Self) {
        self.total_ps += other.total_ps;
        self.devices.extend(other.devices);
        self.places.extend(other.places);
        self.other_reading = self.other_reading.or(other.other_reading);
    }

    fn rounds(&self) -> usize {
        self.devices[0].1.len()
    }

    /// Where one device alone has what ends a step, such as the update, the others have several rounds in each step.
    fn join_rounds(&mut self) {
        let extent = |rounds: &[Round]| rounds[0].span.hull(rounds[rounds.len() - 1].span);
        let Some((_, fewest)) = self.devices.iter().min_by_key(|(_, rounds)| rounds.len()) else { return };
        let steps = fewest.len();
        let steps_ps = extent(fewest).duration_ps();
        // A device that merely joined late has fewer rounds too, but only for a short time.
        let fits =
            |rounds: &[Round]| rounds.len().is_multiple_of(steps) && extent(rounds).duration_ps() / 3 * 2 <= steps_ps;
        if steps < 2 || !self.devices.iter().all(|(_, rounds)| rounds.len() == steps || fits(rounds)) {
            return;
        }
        for (_, rounds) in self.devices.iter_mut().filter(|(_, rounds)| rounds.len() > steps) {
            let joined = |same: &[Round]| Round {
                span: extent(same),
                ops: same.iter().fold(0, |ops, round| ops.saturating_add(round.ops)),
                is_whole: same.iter().all(|round| round.is_whole),
            };
            *rounds = rounds.chunks(rounds.len() / steps).map(joined).collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::xplane::Timespan;

    fn kind(name: u32, rounds: i64) -> Kind {
        let period_ps = 1200 / rounds;
        let round = |nth| Round { span: Timespan::new(nth * period_ps, period_ps as u64), ops: 1, is_whole: true };
        Kind { name, total_ps: 100 - u128::from(name), rounds: (0..rounds).map(round).collect(), other_reading: None }
    }

    /// The number of rounds on each device of each kind.
    fn counts(by_device: Vec<Vec<Kind>>) -> Vec<Vec<usize>> {
        let count = |mut kind: SharedKind| {
            kind.join_rounds();
            kind.devices.iter().map(|(_, rounds)| rounds.len()).collect()
        };
        shared_kinds(by_device, &["first".into(), "second".into()]).into_iter().map(count).collect()
    }

    #[test]
    fn stages_on_different_devices_are_one_step() {
        assert_eq!(counts(vec![vec![kind(0, 12)], vec![kind(1, 3)]]), [[3, 3]]);
    }

    #[test]
    fn devices_that_keep_no_common_time_have_their_own_kinds() {
        assert_eq!(counts(vec![vec![kind(0, 12)], vec![kind(1, 5)]]), [[12], [5]]);
    }
}
