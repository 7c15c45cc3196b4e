//! The host events that can mark steps, and those that link work across threads and devices.

use std::borrow::Cow;

use anyhow::Result;
use regex::Regex;

use crate::convert::evidence::has_events;
use crate::convert::nesting::pick_events;
use crate::convert::ops::Cause;
use crate::run::Host;
use crate::xplane::StatType::*;
use crate::xplane::{Event, EventNames, EventType, Plane, PlaneKind, StatNames, Timespan, Value};

/// A plane of host threads, with its names.
pub(super) struct Threads<'h> {
    pub plane: &'h Plane,
    pub events: EventNames<'h>,
    pub stats: StatNames<'h>,
    /// The number of its first line among those of all such planes.
    pub first_line: u32,
}

pub(super) fn threads_of<'h>(host: &'h Host) -> Result<Vec<Threads<'h>>> {
    let mut next_line = 0;
    let planes = host.space.planes.iter().filter(|plane| plane.kind() == PlaneKind::Host && has_events(plane));
    let load = |plane: &'h Plane| {
        let first_line = next_line;
        next_line += plane.lines.len() as u32;
        Ok(Threads { plane, events: plane.event_names()?, stats: plane.stat_names()?, first_line })
    };
    planes.map(load).collect()
}

/// Why an event may mark a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// The user's regular expression picks it.
    Chosen,
    /// The program marked it as a step.
    Explicit,
    /// It has a step's number and a scope in its name, as ops within a marked step can have too.
    Scoped,
    /// A runtime marked it as the root of a request. A higher level is further out.
    Root(u64),
    /// A profiler found it to be the root of a group.
    GroupRoot,
    /// A call of a `tf.function`.
    Call,
    /// TensorFlow starts a function, and may return before that has run.
    FunctionRun,
    /// tf.data calls a function, which is therefore no step.
    DataFunction,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Marker<'h> {
    pub span: Timespan,
    pub role: Role,
    pub kind: Cow<'h, str>,
    pub number: Option<i64>,
    pub group: Option<u32>,
    pub line: u32,
}

/// Finds the events that may mark steps, in timeline order. If the program marked its steps, the far more numerous
/// calls and roots are left out, save those of stored groups.
pub(super) fn read_markers<'h>(threads: &'h [Threads], chosen: Option<&Regex>) -> Result<Vec<Marker<'h>>> {
    if chosen.is_none() && threads.iter().any(|plane| plane.stats.defines(StepNum)) {
        let markers = scan_markers(threads, None, |marker| marker.role == Role::Explicit || marker.group.is_some())?;
        if markers.iter().any(|marker| marker.role == Role::Explicit) {
            return Ok(markers);
        }
    }
    scan_markers(threads, chosen, |_| true)
}

fn scan_markers<'h>(
    threads: &'h [Threads],
    chosen: Option<&Regex>,
    wanted: impl Fn(&Marker) -> bool + Sync,
) -> Result<Vec<Marker<'h>>> {
    let mut markers = Vec::new();
    for plane in threads {
        let role = |name: &str| match chosen {
            Some(chosen) => chosen.is_match(name).then_some(Role::Chosen),
            None => role_by_name(name),
        };
        let roles = plane.events.map(|metadata| role(&metadata.name()));
        let marking_stats = [StepNum, IsRoot, StepName, TfFunctionCall];
        let reads_stats = chosen.is_none() && marking_stats.into_iter().any(|kind| plane.stats.defines(kind));
        let pick = |_: &mut (), event: &Event, span| {
            let role = roles[plane.events.index(event)];
            let is_candidate = role.is_some() || (reads_stats && plane.stats.has_any(event.stats(), marking_stats)?);
            if is_candidate { Ok(read_marker(plane, *event, span, role)?.filter(&wanted)) } else { Ok(None) }
        };
        let may_have_markers = reads_stats || roles.iter().any(Option::is_some);
        for (line, found) in (plane.first_line..).zip(pick_events(plane.plane, |_| may_have_markers, || (), pick)?) {
            markers.extend(found.into_iter().map(|marker| Marker { line, ..marker }));
        }
    }
    markers.sort();
    Ok(markers)
}

fn role_by_name(name: &str) -> Option<Role> {
    match EventType::from_name(name.as_bytes()) {
        Some(EventType::TraceContext) => Some(Role::Explicit),
        Some(EventType::SessionRun | EventType::RunGraph) => Some(Role::Root(1)),
        Some(EventType::FunctionRun) => Some(Role::FunctionRun),
        _ if name.starts_with("InstantiatedCapturedFunction::") => Some(Role::DataFunction),
        _ if matches!(name, "ProcessBatch" | "OrbaxServing::ProcessBatch") => Some(Role::Root(2)),
        _ => (name == "BatchingSessionRun").then_some(Role::Root(1)),
    }
}

#[inline(never)]
fn read_marker<'h>(plane: &'h Threads, event: Event, span: Timespan, role: Option<Role>) -> Result<Option<Marker<'h>>> {
    let wanted = [StepNum, IsRoot, GroupId, StepName, TfFunctionCall, GraphType];
    let [number, level, group, step_name, call, graph_type] = plane.stats.pick(event.stats(), wanted)?;
    let (number, level) = (number.bits().map(u64::cast_signed), level.amount().filter(|&level| level > 0));
    let name = plane.events.of(&event).name();
    let role = match role {
        Some(Role::Chosen) => role,
        _ if number.is_some() && (level.is_some() || !name.contains('/')) => Some(Role::Explicit),
        None if number.is_some() && !name.contains(':') => Some(Role::Scoped),
        Some(_) => role,
        None if call != Value::Empty => Some(Role::Call),
        None => level.map(Role::Root).or((step_name != Value::Empty).then_some(Role::GroupRoot)),
    };
    let kind = graph_type.text().map_or(name, |kind| kind.into_owned().into());
    Ok(role.map(|role| Marker { span, role, kind, number, group: group.bits().map(Cause::id), line: 0 }))
}

/// Drops the markers that lie within another on their line.
pub(super) fn outermost<'h>(markers: impl IntoIterator<Item = Marker<'h>>) -> Vec<Marker<'h>> {
    let mut reach = foldhash::HashMap::<u32, Timespan>::default();
    let is_outer = |marker: &Marker| {
        let is_inner = reach.get(&marker.line).is_some_and(|outer| outer.includes(marker.span));
        if !is_inner {
            reach.insert(marker.line, marker.span);
        }
        !is_inner
    };
    markers.into_iter().filter(is_outer).collect()
}
