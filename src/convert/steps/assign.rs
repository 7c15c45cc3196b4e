//! Giving marked steps their device work, which settles when each starts and ends.

use anyhow::Result;
use foldhash::HashMap;

use super::StepSource;
use super::devices::{Device, Marked};
use super::find::{Found, FoundStep};
use super::infer::{PROGRAMS_SHARE, Pattern};
use super::links::{Links, Tracer, tpu_run};
use super::markers::{Marker, Threads};
use super::module_runs::module_runs;
use crate::convert::ops::Activity;
use crate::xplane::{PlaneKind, Timespan};

/// `markers` are those of `found.steps`, each with its step's index. `candidates` are all that the host has.
pub(super) fn assign_device_work(
    found: &mut Found,
    threads: &[Threads],
    markers: &[(&Marker, u32)],
    candidates: &[Marker],
) -> Result<()> {
    let mut steps_by_group: HashMap<u32, u32> =
        markers.iter().filter_map(|(marker, step)| Some((marker.group?, *step))).collect();
    if markers.is_empty() || !steps_by_group.is_empty() {
        add_unmarked_groups(found, &mut steps_by_group, candidates);
    }
    let is_grouped = |device: &Device| {
        let mut groups = device.ops().map(|op| op.cause.group()).chain(device.steps.iter().map(|step| step.group));
        groups.any(|group| group.is_some_and(|group| steps_by_group.contains_key(&group)))
    };
    // A marker of the user's choice can be part of a group, or span several.
    let trusts_groups = markers.iter().all(|(marker, _)| marker.role != super::markers::Role::Chosen);
    let grouped: Vec<bool> = found.devices.iter().map(|device| trusts_groups && is_grouped(device)).collect();
    let needs_links =
        found.devices.iter().zip(&grouped).any(|(device, is_grouped)| device.is_accelerator() && !is_grouped);
    if needs_links && !markers.is_empty() && found.links.is_none() {
        found.links = Some(Links::read(threads)?);
    }
    let no_links = Links::default();
    let mut tracer = Tracer::new(found.links.as_ref().unwrap_or(&no_links), markers);
    for (index, device) in found.devices.iter().enumerate().filter(|(_, device)| device.is_accelerator()) {
        let groups = Some(&steps_by_group).filter(|_| grouped[index]);
        let mut add = |step: u32, span, is_compute| found.steps[step as usize].add_work(index, span, is_compute);
        if device.kind == PlaneKind::Gpu && device.ops().next().is_some() {
            assign_kernels(device, groups, &mut tracer, &mut add);
        } else {
            let marked_steps = markers.last().map_or(0, |(_, last)| last + 1);
            assign_programs(device, groups, &mut tracer, marked_steps, &mut add);
        }
    }
    assign_queued_cpu_runs(found);
    settle_spans(&mut found.steps);
    Ok(())
}

/// XLA:CPU has no links. If most of its ops run outside the markers, dispatch is asynchronous, and the rounds of its
/// loop go to the markers in order.
fn assign_queued_cpu_runs(found: &mut Found) {
    let mut markers: Vec<Timespan> = found.steps.iter().filter_map(|step| step.marker).collect();
    crate::xplane::coalesce(&mut markers);
    let Some(first_ps) = markers.first().map(|first| first.begin_ps()) else { return };
    for (index, device) in found.devices.iter().enumerate().filter(|(_, device)| !device.is_accelerator()) {
        let count = |span| device.ops_starting_in(span).map(<[_]>::len).sum::<usize>();
        if 2 * markers.iter().copied().map(count).sum::<usize>() >= count(Timespan::between(first_ps, i64::MAX)) {
            continue;
        }
        let runs = module_runs(device);
        let mut rounds = Pattern::find(&runs, PROGRAMS_SHARE, 2).map_or(Vec::new(), |pattern| pattern.steps(&runs));
        rounds.retain(|round| round.begin_ps() >= first_ps);
        let is_caused = |(step, round): (&FoundStep, &Timespan)| step.span.begin_ps() <= round.begin_ps();
        if rounds.len() <= found.steps.len() && found.steps.iter().zip(&rounds).all(is_caused) {
            found.steps.iter_mut().zip(rounds).for_each(|(step, round)| step.add_work(index, round, true));
        }
    }
}

/// A stored group in which a GPU computed is a step, marker or not. Beside marked steps, one at an end of the capture
/// is a step whose marker was cut off, and any other is work between steps.
fn add_unmarked_groups(found: &mut Found, steps_by_group: &mut HashMap<u32, u32>, candidates: &[Marker]) {
    let mut groups = HashMap::<u32, Option<Timespan>>::default();
    for device in &found.devices {
        let compute = device.ops().filter(|op| device.activities[op.site as usize] == Activity::DeviceCompute);
        for (group, span) in compute.filter_map(|op| Some((op.cause.group()?, op.span))) {
            span.extend(groups.entry(group).or_default());
        }
    }
    let mut roots = HashMap::<u32, Timespan>::default();
    for (group, span) in candidates.iter().filter_map(|marker| Some((marker.group?, marker.span))) {
        roots.entry(group).or_insert(span);
    }
    let marked = found.steps.iter().map(|step| step.span).reduce(Timespan::hull);
    let kind = found.steps.first().map_or("step".into(), |step| step.kind.clone());
    let unmarked = groups.into_iter().filter(|(group, _)| !steps_by_group.contains_key(group));
    let mut unmarked: Vec<(Timespan, u32)> =
        unmarked.filter_map(|(group, span)| Some((roots.get(&group).copied().or(span)?, group))).collect();
    unmarked.sort();
    for (span, group) in unmarked {
        if marked.is_none_or(|marked| !(marked.begin_ps()..marked.end_ps()).contains(&span.begin_ps())) {
            steps_by_group.insert(group, found.steps.len() as u32);
            let step = FoundStep::new(&kind, StepSource::Marker, span, found.devices.len());
            found.steps.push(FoundStep { marker: roots.get(&group).copied(), is_partial: marked.is_some(), ..step });
        }
    }
}

fn assign_kernels(
    device: &Device,
    groups: Option<&HashMap<u32, u32>>,
    tracer: &mut Tracer,
    add: &mut impl FnMut(u32, Timespan, bool),
) {
    let mut launch = tracer.links().launch_finder();
    // Without any launch, as when the host was not traced, only the time can tell.
    let has_launches = groups.is_some() || device.ops().any(|op| launch(op).is_some());
    for op in device.ops() {
        let step = match groups {
            Some(groups) => op.cause.group().and_then(|group| groups.get(&group).copied()),
            None if has_launches => launch(op).and_then(|launch| tracer.step_of(launch.point)),
            None => tracer.step_at(op.span.begin_ps()),
        };
        if let Some(step) = step {
            add(step, op.span, device.activities[op.site as usize] <= Activity::Collectives);
        }
    }
}

/// A TPU's part in a step is its programs, and the step events around them.
fn assign_programs(
    device: &Device,
    groups: Option<&HashMap<u32, u32>>,
    tracer: &mut Tracer,
    marked_steps: u32,
    add: &mut impl FnMut(u32, Timespan, bool),
) {
    let ordinal = device.name.split([':', ' ']).nth(2).and_then(|ordinal| ordinal.parse().ok()).unwrap_or(0);
    let links = tracer.links();
    let mut has_links = groups.is_some();
    let mut step_of = |marked: &Marked| {
        if let Some(groups) = groups {
            return groups.get(&marked.group?).copied();
        }
        let contexts = marked.context.into_iter().chain(marked.run_id.map(|run_id| tpu_run(ordinal, run_id)));
        let point = contexts.filter_map(|context| links.producer(context, marked.span.begin_ps())).next()?;
        has_links = true;
        tracer.step_of(point)
    };
    let module_steps: Vec<Option<u32>> = device.modules.iter().map(&mut step_of).collect();
    let mut assigned: Vec<(Timespan, Option<u32>)> =
        device.steps.iter().map(|step| (step.span, step_of(step))).collect();
    for (span, step) in &mut assigned {
        let place = |at_ps: i64| device.modules.partition_point(|module| module.span.begin_ps() < at_ps);
        let mut within = module_steps[place(span.begin_ps())..place(span.end_ps())].iter().flatten();
        // A step event around the programs of several steps belongs to none of them.
        *step = step.or(within.next().copied().filter(|first| within.all(|other| other == first)));
    }
    if !has_links {
        let units = if device.steps.is_empty() { &device.modules } else { &device.steps };
        // If the host ran ahead, the capture can end before the device gets to the last steps.
        let uncovered = units.iter().filter(|unit| tracer.step_at(unit.span.begin_ps()).is_none()).count();
        let is_one_each = units.len() == marked_steps as usize
            || (units.len() < marked_steps as usize && 2 * uncovered > units.len());
        let step = |(unit, place): (&Marked, u32)| {
            (unit.span, if is_one_each { Some(place) } else { tracer.step_at(unit.span.begin_ps()) })
        };
        assigned = units.iter().zip(0..).map(step).collect();
    }
    let modules = device.modules.iter().map(|module| module.span).zip(module_steps);
    assigned
        .into_iter()
        .chain(modules)
        .for_each(|(span, step)| step.into_iter().for_each(|step| add(step, span, true)));
}

/// A step runs from its marker's start to the end of its marker or its device work. When the host runs ahead, it
/// starts only when the devices turn to it: the wait until then is the time of the steps before it.
fn settle_spans(steps: &mut [FoundStep]) {
    steps.sort_by_key(|step| step.span);
    let (mut devices_free_ps, mut marker_end_ps) = (i64::MIN, i64::MIN);
    for step in steps {
        let (own, work) = (step.span, step.shares.iter().flatten().copied().reduce(Timespan::hull));
        // Markers that overlap are concurrent requests, and their wait is part of their latency.
        let queued_until_ps = if own.begin_ps() >= marker_end_ps { devices_free_ps } else { i64::MIN };
        let begin_ps = match (step.marker, work) {
            (None, Some(work)) => work.begin_ps(),
            _ => own.begin_ps().max(queued_until_ps.min(step.first_compute_ps.unwrap_or(i64::MAX))),
        };
        let work_end_ps = work.map_or(i64::MIN, Timespan::end_ps);
        step.span = Timespan::between(begin_ps, own.end_ps().max(work_end_ps));
        // A copy that ran ahead is part of the time of an earlier step.
        for share in step.shares.iter_mut().flatten().filter(|_| begin_ps > own.begin_ps()) {
            *share = share.intersection(step.span).unwrap_or(*share);
        }
        devices_free_ps = devices_free_ps.max(work_end_ps);
        marker_end_ps = step.marker.map_or(marker_end_ps, Timespan::end_ps);
    }
}
