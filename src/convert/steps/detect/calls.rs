//! Steps from the calls of TensorFlow's functions.

use anyhow::Result;
use foldhash::HashMap;

use super::Signals;
use super::markers::from_markers;
use crate::convert::steps::names::{Purpose, VARIANT_SIGN};
use crate::convert::steps::rhythm::find_kinds;
use crate::convert::steps::schedule::Schedule;
use crate::convert::steps::{Basis, StepSource};
use crate::timeline::{Launches, Marker, ModuleRun, Role};

pub(super) fn repeated_calls(signals: &mut Signals) -> Result<Option<Schedule>> {
    let calls = signals.with_role(|role| role == Role::Call);
    let (names, runs) = number_functions(&calls);
    let purposes: Vec<Purpose> = names.iter().map(|name| Purpose::of(name)).collect();
    let kinds = find_kinds(&runs, |name| (name, purposes[name as usize]), &names);
    let Some(main) = kinds.first() else { return Ok(None) };
    let mut rounds: Vec<_> = kinds.iter().flat_map(|kind| kind.rounds.iter().map(|round| (round, kind.name))).collect();
    rounds.sort_by_key(|(round, _)| round.span);
    let markers = rounds.iter().map(|&(round, name)| {
        let first = calls[calls.partition_point(|call| call.span.begin_ps() < round.span.begin_ps())];
        Marker { span: round.span, kind: names[name as usize].as_str().into(), number: None, ..first.clone() }
    });
    let basis = Basis::Function(names[main.name as usize].clone());
    let mut schedule = from_markers(signals, &Vec::from_iter(markers), StepSource::Inferred, basis)?;
    if let Some(schedule) = &mut schedule {
        schedule.other_reading = main.other_reading.map(|(other, runs)| (names[other as usize].clone(), runs));
        for (step, (round, _)) in schedule.steps.iter_mut().zip(rounds) {
            step.is_partial = !round.is_whole;
        }
    }
    Ok(schedule)
}

/// Keras gives its functions for training and for validation one name. A function that has been traced once has one
/// graph, so calls of one name with different graphs are calls of different functions. The commonest keeps the name.
fn number_functions(calls: &[&Marker]) -> (Vec<String>, Vec<ModuleRun>) {
    let mut counts = HashMap::<(&str, Option<u32>), usize>::default();
    for call in calls {
        *counts.entry((&call.kind, call.only_graph)).or_default() += 1;
    }
    let mut functions: Vec<_> = counts.into_iter().collect();
    functions.sort_unstable_by_key(|&((name, graph), count)| (name, std::cmp::Reverse(count), graph));
    let mut names = Vec::new();
    let mut numbers = HashMap::default();
    for namesakes in functions.chunk_by(|((first, _), _), ((second, _), _)| first == second) {
        let first = names.len();
        let ((name, commonest_graph), _) = namesakes[0];
        if commonest_graph.is_none() && namesakes.len() > 1 && count_falls(calls, name) {
            names.push(name.to_owned());
        }
        for &(key @ (name, graph), _) in namesakes.iter().filter(|((_, graph), _)| graph.is_some()) {
            numbers.insert(key, names.len() as u32);
            let variant = names.len() - first + 1;
            names.push(if variant == 1 || graph.is_none() {
                name.to_owned()
            } else {
                format!("{name}{VARIANT_SIGN}{variant}")
            });
        }
        names.resize(names.len().max(first + 1), name.to_owned());
        numbers.insert((name, None), first as u32);
    }
    let run = |call: &&Marker| ModuleRun {
        span: call.span,
        module: numbers[&(&*call.kind, call.only_graph)],
        ops: 0,
        link: 0,
    };
    let runs = calls.iter().map(run).collect();
    (names, runs)
}

/// Whether a call of a function with one trace follows that of a namesake with more, which one function never does.
fn count_falls(calls: &[&Marker], name: &str) -> bool {
    let namesakes = calls.iter().filter(|call| call.kind == name);
    namesakes.skip_while(|call| call.only_graph.is_some()).any(|call| call.only_graph.is_some())
}

/// A call that does not repeat, or else each function that TensorFlow ran for anyone but tf.data.
pub(super) fn function_runs(signals: &mut Signals) -> Result<Option<Schedule>> {
    let outer = signals.with_role(|role| matches!(role, Role::Call | Role::FunctionRun | Role::DataFunction));
    let has_calls = outer.iter().any(|marker| marker.role == Role::Call);
    let wanted = if has_calls { Role::Call } else { Role::FunctionRun };
    let mut markers: Vec<Marker> = outer.into_iter().filter(|marker| marker.role == wanted).cloned().collect();
    if !has_calls && !markers.is_empty() {
        // The run goes on in the executor's threads, and starts the functions that it calls there.
        let marks: Vec<_> = (0..).zip(&markers).map(|(step, marker)| (marker.span, marker.line, step)).collect();
        for (step, span) in Launches::trace(signals.survey, signals.process, &marks)?.caused {
            markers[step as usize].span = markers[step as usize].span.hull(span);
        }
        markers.sort();
        markers.dedup_by(|inner, outer| inner.line != outer.line && outer.span.includes(inner.span));
    }
    from_markers(signals, &markers, StepSource::Marker, Basis::FunctionRuns)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namesakes_with_graphs_of_their_own_are_told_apart() {
        let call = |only_graph| Marker {
            span: Default::default(),
            role: Role::Call,
            kind: "step".into(),
            number: None,
            group: None,
            line: Default::default(),
            only_graph,
        };
        let named = |graphs: &[Option<u32>]| {
            let calls = Vec::from_iter(graphs.iter().copied().map(call));
            let (names, runs) = number_functions(&Vec::from_iter(&calls));
            Vec::from_iter(runs.iter().map(|run| names[run.module as usize].clone()))
        };
        assert_eq!(named(&[Some(9), Some(4), Some(9), None]), ["step", "step#2", "step", "step"]);
        assert_eq!(named(&[None, None, Some(4), None]), ["step", "step", "step#2", "step"]);
        assert_eq!(named(&[Some(4), None, None]), ["step"; 3]);
    }
}
