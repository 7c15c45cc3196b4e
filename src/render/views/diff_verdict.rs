//! What `diff` says before its tables.

use super::diff::unit_of;
use crate::convert::diff::{Cause, Change, Comparison, InstructionChange, Measure, Need, Outcome, Status};
use crate::render::units::{self, counted};

/// An interval that reaches past a change by this factor says no more than one without an end.
const MOST_SHOWN_GROWTH: f64 = 1000.0;

/// The verdict names this many ops that are past their threshold.
const MOST_NAMED_OPS: usize = 3;
/// Two growths that are further apart than this are both worth telling.
const DISTINCT_GROWTH: f64 = 0.1;

pub(super) fn signed(value: f64, format: impl Fn(f64) -> String) -> String {
    let sign = match value.partial_cmp(&0.0) {
        Some(std::cmp::Ordering::Less) => "-",
        Some(std::cmp::Ordering::Greater) => "+",
        _ => "",
    };
    format!("{sign}{}", format(value.abs()))
}

pub(in crate::render) fn signed_percent(growth: f64) -> String {
    signed((growth * 1000.0).round() / 1000.0, units::percent)
}

pub(in crate::render) fn growth(change: &Change) -> String {
    match (change.base, change.new, change.growth()) {
        (Some(_), None, _) => "vanished".into(),
        (_, _, Some(growth)) => signed(growth, units::percent),
        (None, ..) => "new".into(),
        _ if change.delta() > 0 => "up from 0".into(),
        _ => "-".into(),
    }
}

pub(in crate::render) fn interval(change: &Change) -> Option<String> {
    let interval = change.interval.filter(|_| change.growth().is_some() && change.new.is_some())?;
    let low = signed_percent(interval.low);
    Some(match interval.high < MOST_SHOWN_GROWTH {
        true => format!("{low} to {}", signed_percent(interval.high)),
        false if interval.low > 1.0 / MOST_SHOWN_GROWTH - 1.0 => format!("{low} or more"),
        false => "unbounded".into(),
    })
}

/// The module or the step whose work a total is.
pub(super) fn work_place(total: &Change) -> String {
    total.module.clone().unwrap_or_else(|| format!("a step of {}", total.kind.as_deref().unwrap_or_default()))
}

/// A figure with its growth and its interval.
fn measured(change: &Change, comparison: &Comparison) -> String {
    let has_other_kinds = comparison.times.iter().any(|time| time.kind != change.kind);
    let kind = change.kind.as_ref().filter(|_| has_other_kinds);
    let kind =
        kind.map_or(String::new(), |kind| format!(" {} {kind}", if change.side.is_some() { "in" } else { "of" }));
    let interval = interval(change).map_or(String::new(), |interval| format!(" (95% interval {interval})"));
    format!("{}{kind} {}{interval}", change.name, growth(change))
}

fn cause(cause: &Cause, comparison: &Comparison) -> String {
    let source = cause.change.framework_op.as_ref().map_or(String::new(), |name| format!("{name}, "));
    format!(
        ", {} in {}{} ({source}{}{})",
        if cause.is_most { "mostly" } else { "partly" },
        if cause.is_op { "op " } else { "" },
        cause.change.name,
        signed(cause.change.delta() as f64, units::time),
        if comparison.steps.is_some() { " a step" } else { "" }
    )
}

fn work(total: &Change, instructions: &[InstructionChange]) -> String {
    let said = format!("{} of {} {}", total.name, work_place(total), growth(total));
    let is_within = |change: &&InstructionChange| total.module.is_none() || change.module == total.module;
    let largest = instructions.iter().find(is_within).or(instructions.first());
    let measure = Measure::named(&total.name).filter(|_| total.delta() > 0);
    let Some((measure, change)) = measure.zip(largest).filter(|(measure, change)| change.delta(*measure) > 0) else {
        return said;
    };
    let amount = unit_of(measure).format(&(change.delta(measure) as f64).into());
    let amount = if measure == Measure::Kernels { counted(change.delta(measure) as usize, "kernel") } else { amount };
    let name = change.name.as_ref().filter(|_| change.source.is_none());
    let what = format!("{}{}", change.category, name.map_or(String::new(), |name| format!(" {name}")));
    let source = change.source.as_ref().map_or(String::new(), |source| format!(" from {source}"));
    match (change.status, &change.shapes) {
        (Status::New, _) => format!("{said}, with a new {what} of {amount}{source}"),
        (Status::Reshaped, [Some(base), Some(new)]) => {
            format!("{said}, with the {what}{source} now {new} and not {base}")
        }
        _ => format!("{said}, with {amount} more in the {what}{source}"),
    }
}

/// What has the outcome of the whole comparison.
fn failures(comparison: &Comparison) -> Vec<String> {
    let has_failed = |change: &&Change| change.outcome == Some(comparison.outcome());
    let time = comparison.leading_time().filter(has_failed).map(|time| {
        measured(time, comparison) + &comparison.cause.as_ref().map_or(String::new(), |one| cause(one, comparison))
    });
    let total = comparison.work.totals.iter().find(has_failed).map(|total| work(total, &comparison.work.instructions));
    let peaks =
        comparison.memory.iter().filter(has_failed).map(|peak| format!("peak of {} {}", peak.name, growth(peak)));
    let ops = comparison.failed_ops.iter().filter(has_failed);
    let more_ops = ops.clone().count().saturating_sub(MOST_NAMED_OPS);
    let named_ops = ops.take(MOST_NAMED_OPS).map(|op| format!("op {}", measured(op, comparison)));
    let more_ops = (more_ops > 0).then(|| format!("and {}", counted(more_ops, "more op")));
    time.into_iter().chain(total).chain(peaks).chain(named_ops).chain(more_ops).collect()
}

/// What a comparison without a failure is about. Under gates, it is only what they checked.
fn changes(comparison: &Comparison) -> Vec<String> {
    let is_told = |change: &&Change| !comparison.has_thresholds || change.outcome.is_some();
    let most_grown =
        |a: &&Change, b: &&Change| a.growth().partial_cmp(&b.growth()).unwrap_or(std::cmp::Ordering::Equal);
    let first = comparison.times.first().filter(is_told);
    // Where the time between steps changed, or that of another kind, the first time alone would mislead.
    let distance = |time: &Change| Some((time.growth()? - first?.growth()?).abs());
    let others =
        comparison.times.iter().filter(|time| time.name != "busy time" && distance(time) > Some(DISTINCT_GROWTH));
    let other = others.max_by(|a, b| distance(a).partial_cmp(&distance(b)).unwrap_or(std::cmp::Ordering::Equal));
    let times = first.into_iter().chain(other).map(|time| measured(time, comparison));
    let total = comparison.work.totals.first().filter(is_told).map(|total| match total.delta() {
        0 => "the same work".into(),
        _ => work(total, &comparison.work.instructions),
    });
    let peak = comparison.memory.iter().filter(|peak| peak.outcome.is_some()).max_by(most_grown);
    let peak = peak.map(|peak| format!("peak of {} {}", peak.name, growth(peak)));
    let said: Vec<String> = times.chain(total).chain(peak).collect();
    if said.is_empty() { vec!["no op grew past the threshold".into()] } else { said }
}

fn need(comparison: &Comparison) -> Option<String> {
    let leader = comparison.leading_time().into_iter().chain(comparison.gated());
    Some(match leader.filter_map(|change| change.need).next()? {
        Need::Steps(steps) => format!("That may be noise; about {} in each run would tell.", counted(steps, "step")),
        Need::Runs(runs) => {
            format!("That may be the drift between runs; about {} on each side would tell.", counted(runs, "run"))
        }
    })
}

fn basis(comparison: &Comparison) -> Option<String> {
    let [base, new] = comparison.steps?.map(|steps| units::count(steps as i128));
    let runs = Some(comparison.runs).filter(|runs| *runs != [1, 1]);
    let runs = runs.map_or(String::new(), |[base, new]| format!(" of {base} and {new} runs"));
    Some(format!("Figures are per step, over {base} and {new} complete steps{runs}."))
}

/// Its sentences.
pub(super) fn verdict(comparison: &Comparison) -> Vec<String> {
    let (word, parts) = match comparison.outcome() {
        Outcome::Regressed => ("Regressed", failures(comparison)),
        Outcome::Inconclusive => ("Inconclusive", failures(comparison)),
        Outcome::Passed => (if comparison.has_thresholds { "Passed" } else { "Change" }, changes(comparison)),
    };
    let need = need(comparison).filter(|_| comparison.outcome() == Outcome::Inconclusive);
    [format!("{word}: {}.", parts.join("; "))].into_iter().chain(need).chain(basis(comparison)).collect()
}
