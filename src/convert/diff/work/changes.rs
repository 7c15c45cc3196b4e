//! How the work of two runs differs: in the totals of each step and module, and in single instructions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};

use super::{Amounts, Line, MODULE, Measure, Unit};
use crate::convert::Note;
use crate::convert::diff::change::{Change, Outcome, difference};
use crate::convert::diff::snapshot::Snapshot;

/// What a sum over all dumped modules is called.
const ALL_MODULES: &str = "all modules";

/// How the work of a new run differs from that of a base run.
#[derive(Clone, Debug, Default)]
pub struct WorkChanges {
    /// Each [`Measure`] of each kind of step and each module. Those that are past the threshold come first.
    pub totals: Vec<Change>,
    /// By falling part in the growth of the first total.
    pub instructions: Vec<InstructionChange>,
}

/// What became of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Only the new run has it.
    New,
    /// Only the base has it.
    Gone,
    /// Its result has another shape.
    Reshaped,
    /// It runs more or less often, or on other operands.
    Changed,
}

impl Status {
    /// `new`, `gone`, `reshaped` or `changed`.
    pub fn name(self) -> &'static str {
        ["new", "gone", "reshaped", "changed"][self as usize]
    }
}

/// An instruction that differs, or several that are alike. It can also be a whole module, or an op outside all modules.
#[derive(Clone, Debug)]
pub struct InstructionChange {
    /// What became of it.
    pub status: Status,
    /// Its opcode or kind of fusion, or `module`.
    pub category: String,
    /// The framework's name for it.
    pub name: Option<String>,
    /// The module that it is in.
    pub module: Option<String>,
    /// The kind of step that it is counted for, if it is in no module.
    pub kind: Option<String>,
    /// Its shape in the base and in the new run.
    pub shapes: [Option<String>; 2],
    /// As `file:line`.
    pub source: Option<String>,
    /// Its work in the base and in the new run.
    pub amounts: [Amounts; 2],
}

impl InstructionChange {
    /// The new amount less the base one.
    pub fn delta(&self, measure: Measure) -> i128 {
        difference(self.amounts.map(|amounts| amounts.of(measure)))
    }

    /// The names that a filter is tried on.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let others = [&self.name, &self.module, &self.source].into_iter().filter_map(Option::as_deref);
        others.chain([self.category.as_str()])
    }
}

/// Where some work is done: in a kind of step, or in a module.
#[derive(Clone, Copy, Default)]
struct Place<'p> {
    kind: Option<&'p str>,
    module: Option<&'p str>,
}

pub(in crate::convert::diff) fn compare(
    runs: [&Snapshot; 2],
    threshold: Option<f64>,
    notes: &mut Vec<Note>,
) -> Result<WorkChanges> {
    let [base, new] = runs.map(|run| {
        run.work
            .as_ref()
            .context("only one of the two has its work measured; save the baseline again, or give --fail-work-above")
    });
    let base = base?;
    let new = new?;
    let mut changes = WorkChanges::default();
    let are_dumps = runs.iter().all(|run| run.is_dump());
    let (pairs, unpaired) = pair_modules([&base.modules, &new.modules], are_dumps);
    let mut is_unchanged = BTreeMap::<&str, bool>::new();
    for variants in pairs.chunk_by(|[_, a], [_, b]| a.name == b.name) {
        for (nth, [base, new]) in (1..).zip(variants) {
            let name = if variants.len() > 1 { format!("{}#{nth}", new.name) } else { new.name.clone() };
            let place = Place { module: Some(&name), kind: None };
            changes.add_totals(place, [base.total(), new.total()], threshold);
            changes.add_lines(place, [&base.lines, &new.lines].map(Vec::from_iter));
            *is_unchanged.entry(&new.name).or_insert(true) &= base.total() == new.total();
        }
    }
    let open: BTreeSet<&String> =
        pairs.iter().flatten().filter(|unit| unit.has_open_loop).map(|unit| &unit.name).collect();
    notes.extend((!open.is_empty()).then(|| Note::LoopsCountedOnce { modules: open.into_iter().cloned().collect() }));
    if are_dumps && !pairs.is_empty() && unpaired.iter().any(|units| !units.is_empty()) {
        let place = Place { module: Some(ALL_MODULES), kind: None };
        changes.add_totals(place, [base, new].map(|work| work.modules.iter().map(Unit::total).sum()), threshold);
        let as_line = |unit: &&Unit| Line {
            category: MODULE.into(),
            name: unit.name.clone(),
            amounts: Some(unit.total()),
            ..Line::default()
        };
        let [gone, added] = unpaired.map(|units| units.iter().map(as_line).collect::<Vec<Line>>());
        changes.add_lines(place, [&gone, &added].map(Vec::from_iter));
    }
    for (nth, base) in base.steps.iter().enumerate() {
        if let Some(new) = runs[1].place_of_kind_like(runs[0], nth).and_then(|place| new.steps.get(place)) {
            changes.add_steps([base, new], &is_unchanged, threshold, notes);
        }
    }
    ensure!(
        !changes.totals.is_empty(),
        "the two have no module in common, and nothing that runs equally often in every step, so work cannot be checked"
    );
    changes.sort();
    Ok(changes)
}

/// Modules match by name and parameters. If the parameters of all with a name changed, they match by their sizes.
fn pair_modules(both: [&[Unit]; 2], are_dumps: bool) -> (Vec<[&Unit; 2]>, [Vec<&Unit>; 2]) {
    if let ([base], [new], true) = (both[0], both[1], are_dumps) {
        return (vec![[base, new]], Default::default());
    }
    let mut by_name = BTreeMap::<&str, [Vec<&Unit>; 2]>::new();
    for (side, units) in both.into_iter().enumerate() {
        for unit in units {
            by_name.entry(&unit.name).or_default()[side].push(unit);
        }
    }
    let mut pairs = Vec::new();
    let mut unpaired: [Vec<&Unit>; 2] = Default::default();
    for [base, new] in by_name.into_values() {
        let base_signatures: BTreeSet<Option<u32>> = base.iter().map(|unit| unit.signature).collect();
        let has_same_signature = new.iter().any(|unit| base_signatures.contains(&unit.signature));
        let mut variants = BTreeMap::<Option<u32>, [Vec<&Unit>; 2]>::new();
        for (side, mut units) in [base, new].into_iter().enumerate() {
            units.sort_by_cached_key(|unit| Reverse(unit.total()));
            for unit in units {
                variants.entry(unit.signature.filter(|_| has_same_signature)).or_default()[side].push(unit);
            }
        }
        for [base, new] in variants.into_values() {
            pairs.extend(base.iter().zip(&new).map(|(base, new)| [*base, *new]));
            unpaired[0].extend(base.iter().skip(new.len()));
            unpaired[1].extend(new.iter().skip(base.len()));
        }
    }
    pairs.sort_by_cached_key(|[_, new]| (&new.name, Reverse(new.total())));
    (pairs, unpaired)
}

impl WorkChanges {
    fn add_totals(&mut self, place: Place, amounts: [Amounts; 2], threshold: Option<f64>) {
        for measure in Measure::ALL.into_iter().filter(|&measure| amounts.iter().any(|side| side.of(measure) > 0)) {
            self.totals.push(Change {
                kind: place.kind.map(Into::into),
                module: place.module.map(Into::into),
                ..Change::exact(measure.name(), amounts.map(|side| Some(side.of(measure))), threshold)
            });
        }
    }

    /// What does not run equally often in every step of both runs depends on which steps were captured, and stays out.
    /// `is_unchanged` has the modules that were compared by their instructions.
    fn add_steps(
        &mut self,
        both: [&Unit; 2],
        is_unchanged: &BTreeMap<&str, bool>,
        threshold: Option<f64>,
        notes: &mut Vec<Note>,
    ) {
        let lines = both.iter().flat_map(|unit| &unit.lines);
        let uneven: BTreeSet<&String> = lines.filter(|line| line.amounts.is_none()).map(|line| &line.name).collect();
        let even = both.map(|unit| unit.lines.iter().filter(|line| !uneven.contains(&line.name)).collect::<Vec<_>>());
        let place = Place { kind: Some(&both[1].name), module: None };
        self.add_totals(
            place,
            even.each_ref().map(|lines| lines.iter().filter_map(|line| line.amounts).sum()),
            threshold,
        );
        // A module whose instructions are listed needs no line of its own.
        let is_news = |line: &&Line| line.category != MODULE || is_unchanged.get(&*line.name) != Some(&false);
        self.add_lines(place, even.map(|lines| lines.into_iter().filter(is_news).collect()));
        let names: Vec<String> =
            uneven.into_iter().filter(|name| !is_unchanged.contains_key(name.as_str())).cloned().collect();
        notes.extend((!names.is_empty()).then(|| Note::UnevenWork { kind: both[1].name.clone(), names }));
    }

    /// Lines match by category and name, since an edit moves source lines. Among those, equal shapes match first.
    fn add_lines(&mut self, place: Place, both: [Vec<&Line>; 2]) {
        let mut groups = BTreeMap::<(&str, &str), BTreeMap<&str, [Option<Line>; 2]>>::new();
        for (side, lines) in both.into_iter().enumerate() {
            for line in lines {
                let sum =
                    &mut groups.entry((&line.category, &line.name)).or_default().entry(&line.shape).or_default()[side];
                let amounts = sum.iter().chain([line]).filter_map(|line| line.amounts).sum();
                sum.get_or_insert_with(|| line.clone()).amounts = Some(amounts);
            }
        }
        for by_shape in groups.into_values() {
            let mut left: [Vec<Line>; 2] = Default::default();
            for pair in by_shape.into_values() {
                match pair {
                    [Some(base), Some(new)] if base.amounts == new.amounts => {}
                    [Some(base), None] => left[0].push(base),
                    [None, Some(new)] => left[1].push(new),
                    both => self.instructions.extend(change_of(place, both)),
                }
            }
            for lines in &mut left {
                lines.sort_by_key(|line| line.amounts);
            }
            while let Some(change) = change_of(place, left.each_mut().map(Vec::pop)) {
                self.instructions.push(change);
            }
        }
    }

    fn sort(&mut self) {
        let growth = |total: &Change| total.growth().unwrap_or(f64::INFINITY).abs();
        let has_failed = |total: &Change| total.outcome == Some(Outcome::Regressed);
        // A step, or the largest module, says more than a helper module that grew by a larger factor.
        let mut sizes = BTreeMap::<(Option<String>, Option<String>), u128>::new();
        for total in self.totals.iter().filter(|total| total.name == Measure::BytesMoved.name()) {
            *sizes.entry((total.kind.clone(), total.module.clone())).or_default() += total.delta().unsigned_abs();
        }
        let size = |total: &Change| sizes.get(&(total.kind.clone(), total.module.clone())).copied();
        self.totals.sort_by(|a, b| {
            let rank = |total: &Change| (has_failed(total), total.delta() != 0, size(total));
            rank(b).cmp(&rank(a)).then(growth(b).total_cmp(&growth(a)))
        });
        let leading = Measure::named(&self.totals[0].name);
        let sign = if self.totals[0].delta() < 0 { -1 } else { 1 };
        self.instructions.sort_by_key(|change| {
            Reverse((leading.map(|measure| sign * change.delta(measure)), change.delta(Measure::BytesMoved).abs()))
        });
    }
}

fn change_of(place: Place, both: [Option<Line>; 2]) -> Option<InstructionChange> {
    let known = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    let (status, line) = match &both {
        [None, None] => return None,
        [None, Some(new)] => (Status::New, new),
        [Some(base), None] => (Status::Gone, base),
        [Some(base), Some(new)] => (if base.shape == new.shape { Status::Changed } else { Status::Reshaped }, new),
    };
    Some(InstructionChange {
        status,
        category: line.category.clone(),
        name: known(&line.name),
        module: place.module.map(Into::into),
        kind: place.kind.map(Into::into),
        shapes: both.each_ref().map(|line| known(&line.as_ref()?.shape)),
        source: known(&line.source),
        amounts: both.each_ref().map(|line| line.as_ref().and_then(|line| line.amounts).unwrap_or_default()),
    })
}
