//! Comparing runs, and saying whether the later ones are a regression.

mod baseline;
mod cause;
mod change;
mod comparable;
mod history;
mod keys;
mod kind;
mod pairs;
#[cfg(test)]
mod simulation;
mod snapshot;
mod statistics;
mod tables;
mod times;
mod work;

use std::cmp::Reverse;

use anyhow::{Result, ensure};

use super::notes::{Note, Notes};
use crate::run::Selection;
pub use baseline::{Baseline, MOST_RUNS_WITH_ROWS};
pub use cause::Cause;
pub use change::{Change, Outcome};
pub use history::{History, PastRun, Shift, history};
pub use keys::Grouping;
pub use snapshot::{Measures, Snapshot};
use statistics::Confidence;
pub use statistics::{Interval, Need};
use times::{KindHistory, KindPair};
pub use work::{Amounts, InstructionChange, Measure, Status, WorkChanges};

/// The growth, as a fraction, above which a figure is a regression.
#[derive(Clone, Copy, Debug, Default)]
pub struct Thresholds {
    /// Of the time of any kind of step and of the mean period, or of the busy time where there are no steps.
    pub time: Option<f64>,
    /// Of any op's time.
    pub op: Option<f64>,
    /// Of any peak of memory.
    pub memory: Option<f64>,
    /// Of the FLOPs, bytes, collective bytes or kernels of any step or module.
    pub work: Option<f64>,
}

/// How new runs differ from base runs. Times are picoseconds, per step if there are steps.
#[derive(Clone, Debug, Default)]
pub struct Comparison {
    /// Whether any gate was asked for.
    pub has_thresholds: bool,
    /// The number of runs that count on each side.
    pub runs: [usize; 2],
    /// The number of their complete steps of the main kind.
    pub steps: Option<[usize; 2]>,
    /// The step time, step period, busy time and mean period of the main kind, and then the first two of other kinds.
    pub times: Vec<Change>,
    /// The classes of each kind of step that take any time.
    pub breakdown: Vec<Change>,
    /// Peaks in bytes.
    pub memory: Vec<Change>,
    /// What the compiler made, if it has a threshold or there are no times.
    pub work: WorkChanges,
    /// By falling absolute change.
    pub rows: Vec<Change>,
    /// The ops that are past their threshold, under any grouping of the rows.
    pub failed_ops: Vec<Change>,
    /// What accounts for the first of the `times` with the worst outcome.
    pub cause: Option<Cause>,
    /// What the user should know about these figures.
    pub notes: Vec<Note>,
}

impl Comparison {
    /// Keeps the rows whose name, module or framework op the filter accepts, and says why if there are none.
    pub fn filter_rows(&mut self, selection: &Selection) {
        self.work.instructions.retain(|instruction| selection.wants_name(instruction.names()));
        let examples = Notes::examples(self.rows.iter().map(|row| row.name.as_str()));
        self.rows.retain(|row| {
            let names = [Some(&row.name), row.module.as_ref(), row.framework_op.as_ref()];
            selection.wants_name(names.into_iter().flatten().map(String::as_str))
        });
        if self.rows.is_empty() && !self.times.is_empty() {
            self.notes.push(Note::of_filters(selection, examples).unwrap_or(Note::NoRowsInEitherRun));
        }
    }

    /// Every figure that a gate can apply to.
    pub fn gated(&self) -> impl Iterator<Item = &Change> {
        self.times.iter().chain(&self.work.totals).chain(&self.memory).chain(&self.failed_ops)
    }

    /// The worst that any gate says. Without thresholds, everything passes.
    pub fn outcome(&self) -> Outcome {
        self.gated().filter_map(|change| change.outcome).max().unwrap_or(Outcome::Passed)
    }

    /// The time that a verdict is about: the one with the worst outcome, and among those the first that grew clearly most.
    pub fn leading_time(&self) -> Option<&Change> {
        /// A period follows its step's time, and says something else only if it grew by this factor more.
        const CLEARLY_MORE: f64 = 1.5;
        let worst = self.times.iter().map(|time| time.outcome).max()?;
        let candidates = self.times.iter().filter(|time| time.outcome == worst);
        let growth = |time: &Change| time.growth().filter(|_| worst > Some(Outcome::Passed)).unwrap_or(0.0);
        candidates.reduce(|leader, next| if growth(next) > CLEARLY_MORE * growth(leader) { next } else { leader })
    }
}

/// Fails if the two cannot be compared, so that a broken capture never passes.
pub fn compare(base: &Baseline, new: &Baseline, by: Grouping, thresholds: Thresholds) -> Result<Comparison> {
    let latest = [base.latest(), new.latest()];
    let gates_times = thresholds.time.or(thresholds.op).is_some();
    let has_times = !latest.iter().any(|run| run.is_dump());
    ensure!(
        has_times || !gates_times,
        "HLO modules have no times; --fail-work-above and --fail-memory-above work on them"
    );
    comparable::check_same_job(latest[0], latest[1], gates_times)?;
    let has_thresholds = gates_times || thresholds.memory.or(thresholds.work).is_some();
    let mut comparison = Comparison { has_thresholds, runs: [1, 1], ..Comparison::default() };
    for (run, is_base) in latest.into_iter().zip([true, false]) {
        comparison.notes.extend(run.notes().iter().map(|text| Note::OfRun { is_base, text: text.clone() }));
    }
    if has_times {
        comparison.add_times([base, new], by, thresholds)?;
    }
    comparison.add_memory(latest, thresholds.memory)?;
    if thresholds.work.is_some() || !has_times {
        comparison.work = work::compare(latest, thresholds.work, &mut comparison.notes)?;
    }
    Ok(comparison)
}

impl Comparison {
    fn add_times(&mut self, both: [&Baseline; 2], by: Grouping, thresholds: Thresholds) -> Result<()> {
        let kinds = self.pair_kinds(both);
        let confidence = Confidence::for_family(kinds.len());
        let with_ops = kinds.iter().filter_map(|kind| Some((kind, kind.latest_rows(Grouping::Op)?)));
        let of_ops = Confidence::for_family(with_ops.clone().map(|(_, [_, new])| new.len()).sum());
        let mut ops = Vec::new();
        for (kind, _) in with_ops.clone() {
            ops.extend(kind.rows(Grouping::Op, &of_ops, thresholds.op)?);
        }
        ensure!(thresholds.op.is_none() || !ops.is_empty(), "neither has any ops, so they cannot be checked");
        let without_ops = kinds.len() - with_ops.count();
        self.notes.extend((without_ops > 0).then_some(Note::KindsWithoutOps { count: without_ops }));
        for kind in &kinds {
            self.times.extend(kind.times(&confidence, thresholds.time));
            self.breakdown.extend(kind.breakdown());
        }
        ensure!(!self.times.is_empty(), "the two have no time in common, so they cannot be compared");
        let [base_devices, devices] = both.map(|side| side.latest().devices);
        self.cause = self.leading_time().and_then(|time| cause::cause_of(time, &ops, &self.breakdown, devices));
        ops.sort_by_key(|op| Reverse(op.delta().abs()));
        self.failed_ops = ops.iter().filter(|op| op.outcome > Some(Outcome::Passed)).cloned().collect();
        self.rows = if by == Grouping::Op { ops } else { kinds[0].rows(by, &Confidence::for_family(1), None)? };
        self.rows.sort_by_key(|row| Reverse(row.delta().abs()));
        self.steps = kinds[0].name().map(|_| [kinds[0].base.steps(), kinds[0].new.steps()]);
        self.notes.extend(self.steps.is_none().then_some(Note::ComparedWithoutSteps));
        self.notes
            .extend((base_devices != devices).then_some(Note::DeviceCountsDiffer { base: base_devices, new: devices }));
        if let [Some(is_base), Some(is_new)] = both.map(|side| side.latest().has_python_frames) {
            self.notes.extend((is_base != is_new).then_some(Note::TracerOnOneSide { is_base }));
        }
        let is_noise_in_question =
            self.times.iter().chain(&self.failed_ops).any(|one| one.outcome == Some(Outcome::Regressed));
        self.notes.extend(
            (is_noise_in_question && both.iter().all(|side| side.runs().len() == 1)).then_some(Note::DriftUnknown),
        );
        Ok(())
    }

    /// The kinds of step that both sides have, from the base's main one.
    fn pair_kinds<'b>(&mut self, [base, new]: [&'b Baseline; 2]) -> Vec<KindPair<'b>> {
        let levels = [base.levels(), new.levels()];
        for ((side, levels), is_base) in [base, new].into_iter().zip(&levels).zip([true, false]) {
            let current = &levels[levels.len() - 1];
            self.runs[usize::from(!is_base)] = current.len();
            self.notes
                .extend((current.start > 0).then_some(Note::EarlierLevel { is_base, first_run: current.start + 1 }));
            let is_last_odd = side.changes().contains(&(current.end - 1));
            self.notes.extend(is_last_odd.then_some(Note::LastRunOdd { is_base }));
        }
        let mut pairs = Vec::new();
        let mut is_paired = vec![false; new.latest().kinds.len()];
        let mut only_in_base = Vec::new();
        for (nth, kind) in base.latest().kinds.iter().enumerate() {
            let place = new.latest().place_of_kind_like(base.latest(), nth).filter(|&place| !is_paired[place]);
            let pair = place.and_then(|place| {
                is_paired[place] = true;
                Some(KindPair {
                    base: KindHistory::new(&base.kinds_like(nth), &levels[0])?,
                    new: KindHistory::new(&new.kinds_like(place), &levels[1])?,
                    is_main: nth == 0,
                })
            });
            let Some(pair) = pair else {
                only_in_base.extend(kind.name.clone());
                continue;
            };
            if let Some((base, new)) = kind.name.as_deref().zip(pair.name()).filter(|(base, new)| base != new) {
                self.notes.push(Note::KindsDiffer { base: base.into(), new: new.into() });
            }
            pairs.push(pair);
        }
        let unpaired = new.latest().kinds.iter().zip(is_paired).filter(|(_, is_paired)| !is_paired);
        let only_in_new = unpaired.filter_map(|(kind, _)| kind.name.clone()).collect();
        for (kinds, is_base) in [(only_in_base, true), (only_in_new, false)] {
            self.notes.extend((!kinds.is_empty()).then_some(Note::KindsOnOneSide { is_base, kinds }));
        }
        pairs
    }

    fn add_memory(&mut self, [base, new]: [&Snapshot; 2], threshold: Option<f64>) -> Result<()> {
        let change = |(name, base_bytes): (&String, &u64)| {
            let both = [base_bytes, new.peak_bytes.get(name)?].map(|&bytes| Some(bytes.into()));
            Some(Change::exact(name, both, threshold))
        };
        self.memory = base.peak_bytes.iter().filter_map(change).collect();
        ensure!(
            threshold.is_none() || !self.memory.is_empty(),
            "the two have no allocator and no module with buffers in common, so memory cannot be checked"
        );
        Ok(())
    }
}
