//! One step for each event that the user's regular expression picks.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashMap;

use super::Signals;
use super::markers::from_markers;
use super::rounds::{add_rounds, queue_parts};
use crate::convert::steps::rhythm::Round;
use crate::convert::steps::schedule::Schedule;
use crate::convert::steps::signals::outermost;
use crate::convert::steps::{Basis, StepSource};
use crate::timeline::{JAX_CALLS, Marker, PlacedOp, Role, Site};

/// The rounds of each device, by the kind of step.
type Matches = BTreeMap<String, BTreeMap<usize, Vec<Round>>>;

/// The runtime names its events for a module too: the call that only dispatches it, and the passes that compile it. If
/// the expression matches the module itself, that is what the user means.
pub(super) fn own_host_events(signals: &mut Signals) -> Result<Option<Schedule>> {
    let Some(chosen) = signals.chosen else { return Ok(None) };
    let mut modules = signals.module_names().names;
    modules.retain(|name| chosen.is_match(name));
    modules.dedup();
    let is_about_module = |event: &str| {
        let is_call = JAX_CALLS.iter().any(|start| event.starts_with(start));
        modules.iter().any(|module| is_call || (event != module && event.contains(module)))
    };
    let markers = signals.markers.iter().copied().filter(|marker| !is_about_module(&marker.kind));
    from_host_events(signals, &outermost(markers))
}

pub(super) fn host_events(signals: &mut Signals) -> Result<Option<Schedule>> {
    let markers = signals.with_role(|role| role == Role::Chosen);
    from_host_events(signals, &markers)
}

fn from_host_events(signals: &mut Signals, markers: &[&Marker]) -> Result<Option<Schedule>> {
    let Some(chosen) = signals.chosen else { return Ok(None) };
    from_markers(signals, markers, StepSource::Marker, Basis::ChosenOnHost(chosen.to_string()))
}

pub(super) fn modules(signals: &mut Signals) -> Result<Option<Schedule>> {
    let Some(chosen) = signals.chosen else { return Ok(None) };
    let modules = signals.survey.timeline.programs.numbered();
    let is_chosen: Vec<bool> =
        modules.iter().map(|module| chosen.is_match(&module.name) || chosen.is_match(&module.to_string())).collect();
    if !is_chosen.contains(&true) {
        return Ok(None);
    }
    signals.cut_gpu_runs()?;
    let mut matches = Matches::new();
    for (device, runs) in signals.runs.iter().enumerate() {
        for run in runs.iter().filter(|run| is_chosen[run.module as usize]) {
            let rounds =
                matches.entry(modules[run.module as usize].name.clone()).or_default().entry(device).or_default();
            rounds.push(Round { span: run.span, ops: run.ops.saturating_add(1), is_whole: true });
        }
    }
    Ok(from_matches(signals, matches))
}

pub(super) fn device_ops(signals: &mut Signals) -> Result<Option<Schedule>> {
    let Signals { survey, process, chosen: Some(chosen), .. } = *signals else { return Ok(None) };
    let matching_name = |site: &Site| {
        let mut names = std::iter::once(&site.op.name).chain(site.kernel.as_ref().map(|kernel| &kernel.name));
        names.find(|name| chosen.is_match(name)).cloned()
    };
    let mut names = HashMap::<usize, Vec<Option<String>>>::default();
    for device in &process.devices {
        let plane = &survey.timeline.planes[device.plane];
        names
            .entry(device.plane)
            .or_insert_with(|| plane.with_sites(|sites| sites.iter().map(matching_name).collect()));
    }
    let name_of = |plane: usize, site: u32| names.get(&plane)?.get(site as usize)?.as_ref();
    let mut matches = Matches::new();
    let mut last_ops = vec![None; process.devices.len()];
    let add = |op: &PlacedOp| {
        let Some(name) = name_of(process.devices[op.device].plane, op.site) else { return };
        let rounds = matches.entry(name.clone()).or_default().entry(op.device).or_default();
        // The kernels of one execution share a scope.
        let is_same_execution =
            last_ops[op.device].replace((name, op.scope)) == Some((name, op.scope)) && op.scope != 0;
        match rounds.last_mut().filter(|_| is_same_execution) {
            Some(last) => last.span = last.span.hull(op.span),
            None => rounds.push(Round { span: op.span, ops: 1, is_whole: true }),
        }
    };
    survey.sweep_ops(process, |plane, op| name_of(plane, op.site).is_some(), add)?;
    Ok(from_matches(signals, matches))
}

fn from_matches(signals: &Signals, matches: Matches) -> Option<Schedule> {
    let basis = Basis::ChosenOnDevices(signals.chosen.filter(|_| !matches.is_empty())?.to_string());
    let mut schedule = Schedule::new(basis, StepSource::Marker, signals.process.devices.len());
    for (kind, devices) in matches {
        add_rounds(&mut schedule, &kind, devices.into_iter().collect());
    }
    queue_parts(&mut schedule);
    Some(schedule)
}
