//! What each device did and when, in flat arrays.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use rayon::prelude::*;

use super::clock;
use crate::convert::evidence::has_events;
use crate::convert::lists::{append, sort_nearly_sorted};
use crate::convert::nesting::pick_events;
use crate::convert::ops::{
    Activity, OpReader, Site, SiteCache, cpu_device_name, resolve_instructions, runs_instructions,
};
use crate::run::Host;
use crate::xplane::StatType::*;
use crate::xplane::{Event, Line, Plane, PlaneKind, StatNames, Timespan, Value};

pub(super) use crate::convert::ops::Cause;

/// A device with ops or steps. XLA:CPU's devices have the kind of the host's plane.
pub(super) struct Device {
    pub name: String,
    pub kind: PlaneKind,
    pub sites: Arc<[Site]>,
    /// The class of each site.
    pub activities: Arc<[Activity]>,
    /// The ops of each line, in timeline order.
    pub lines: Vec<Vec<DeviceOp>>,
    /// On a TPU: when collectives were under way in the background.
    pub background_collectives: Vec<Timespan>,
    /// The events of its step line.
    pub steps: Vec<Marked>,
    /// The events of a TPU's module line.
    pub modules: Vec<Marked>,
}

#[derive(Clone, Copy)]
pub(super) struct DeviceOp {
    pub span: Timespan,
    pub site: u32,
    pub cause: Cause,
}

/// An event on a device's line of steps or modules.
#[derive(Clone)]
pub(super) struct Marked {
    pub span: Timespan,
    /// As the event has it. It differs from `span` where the device's own clock corrects that.
    pub recorded_span: Timespan,
    pub name: Arc<str>,
    pub number: Option<i64>,
    pub group: Option<u32>,
    /// The type and id of the context that it consumes.
    pub context: Option<(u64, u64)>,
    pub run_id: Option<u64>,
}

impl Device {
    pub fn ops(&self) -> impl Iterator<Item = &DeviceOp> {
        self.lines.iter().flatten()
    }

    /// For each line, its ops that start within a span.
    pub fn ops_starting_in(&self, span: Timespan) -> impl Iterator<Item = &[DeviceOp]> {
        self.lines.iter().map(move |ops| {
            let place = |at_ps: i64| ops.partition_point(|op| op.span.begin_ps() < at_ps);
            &ops[place(span.begin_ps())..place(span.end_ps())]
        })
    }

    /// A step's part on this device, in the times that its events are recorded with.
    pub fn recorded_span(&self, share: Timespan) -> Timespan {
        let within = [&self.steps, &self.modules].into_iter().flat_map(|marked| {
            let place = |at_ps: i64| marked.partition_point(|one| one.span.begin_ps() < at_ps);
            let started = &marked[place(share.begin_ps())..place(share.end_ps())];
            started.first().into_iter().chain(started.last()).filter(move |one| share.includes(one.span))
        });
        within
            .map(|one| one.recorded_span)
            .reduce(Timespan::hull)
            .filter(|_| self.kind != PlaneKind::Gpu)
            .unwrap_or(share)
    }

    pub fn is_accelerator(&self) -> bool {
        self.kind.is_device()
    }
}

/// The devices of a host that did anything, whether they are selected or not.
pub(super) fn read_devices(host: &Host) -> Result<Vec<Device>> {
    let wanted = |plane: &Plane| has_events(plane) && (plane.kind().is_device() || plane.kind() == PlaneKind::Host);
    let mut planes = host.map_planes(wanted, |plane| Ok((plane, read_plane(plane)?)))?;
    resolve_instructions(&host.space, planes.iter_mut().flat_map(|(_, read)| &mut read.sites), false)?;
    let devices = planes.into_par_iter().flat_map_iter(|(plane, read)| split_devices(plane, read));
    Ok(devices
        .filter(|device| device.ops().next().is_some() || device.steps.len() + device.modules.len() > 0)
        .collect())
}

#[derive(Default)]
struct PlaneWork {
    sites: Vec<Site>,
    /// In the order of the plane's lines.
    lines: Vec<Vec<DeviceOp>>,
    steps: Vec<Marked>,
    modules: Vec<Marked>,
}

pub(super) fn is_background(plane: &Plane, line: &Line) -> bool {
    plane.kind() == PlaneKind::Tpu && line.name == "Async XLA Ops"
}

fn read_plane(plane: &Plane) -> Result<PlaneWork> {
    let stats = plane.stat_names()?;
    if plane.kind() == PlaneKind::Host && !runs_instructions(&stats) {
        return Ok(PlaneWork::default());
    }
    let events = plane.event_names()?;
    let mut reader =
        OpReader::new(plane, &events, &stats, Box::new(|site| site.op.side == crate::convert::Side::Device));
    let clocks_disagree = AtomicBool::new(false);
    let mut lines = pick_events(
        plane,
        |line| reader.holds_ops(line) || is_background(plane, line),
        SiteCache::default,
        |cache, event, span| {
            // A TPU's own clock drifts from the host's, so only the length is taken from it.
            let on_our_clock = |exact: Timespan| Timespan::new(span.begin_ps(), exact.duration_ps());
            let op = reader.read::<true>(cache, event)?;
            if op.and_then(|op| op.device_span).is_some_and(|exact| clock::disagree(span, exact)) {
                clocks_disagree.store(true, Relaxed);
            }
            Ok(op.map(|op| DeviceOp {
                span: op.device_span.map_or(span, on_our_clock),
                site: op.site,
                cause: op.cause,
            }))
        },
    )?;
    let marked = |line_names: &[&str]| {
        let wanted = |line: &Line| plane.kind().is_device() && line_names.contains(&line.name.as_str());
        let pick = |names: &mut foldhash::HashMap<usize, Arc<str>>, event: &Event, span| {
            let name = names.entry(events.index(event)).or_insert_with(|| events.of(event).name().into());
            read_marked(&stats, event, span, name).map(Some)
        };
        let mut marked = pick_events(plane, wanted, Default::default, pick)?.concat();
        marked.sort_by(|a, b| (a.span, &a.name).cmp(&(b.span, &b.name)));
        anyhow::Ok(marked)
    };
    let module_lines: &[&str] =
        if plane.kind() == PlaneKind::Gpu { &[] } else { &["XLA Modules", "Sparse Core Modules"] };
    let (mut steps, mut modules) = (marked(&["Steps", "Sparse Core Steps"])?, marked(module_lines)?);
    if clocks_disagree.into_inner() {
        clock::use_device_clock(plane, &reader, &mut lines, steps.iter_mut().chain(&mut modules).collect())?;
    }
    Ok(PlaneWork { sites: reader.take_sites(), lines, steps, modules })
}

fn read_marked(stats: &StatNames, event: &Event, span: Timespan, name: &Arc<str>) -> Result<Marked> {
    let wanted = [StepName, StepNum, GroupId, ConsumerType, ConsumerId, RunId, DeviceDurationPs];
    let [step_name, rest @ ..] = stats.pick(event.stats(), wanted)?;
    let [number, group, context_type, context_id, run_id, duration_ps] = rest.map(Value::bits);
    // A step that a profiler has named is "train 41" if the user numbered it, and else just its index.
    let step_name = step_name.text();
    let named = step_name.as_deref().unwrap_or(name).rsplit_once(' ');
    let named = named.and_then(|(kind, number)| Some((kind, number.parse().ok()?)));
    Ok(Marked {
        span: duration_ps.map_or(span, |duration_ps| Timespan::new(span.begin_ps(), duration_ps)),
        recorded_span: span,
        name: named.map_or(name.clone(), |(kind, _)| kind.into()),
        number: number.map(u64::cast_signed).or(named.map(|(_, number)| number)),
        group: group.map(Cause::id),
        context: context_type.zip(context_id),
        run_id,
    })
}

fn split_devices(plane: &Plane, PlaneWork { sites, mut lines, steps, modules }: PlaneWork) -> Vec<Device> {
    let activities: Arc<[Activity]> = sites.iter().map(Site::activity).collect();
    let ordinals: Vec<u64> = sites.iter().map(|site| site.cpu_ordinal.unwrap_or(0)).collect();
    let sites: Arc<[Site]> = sites.into();
    let new_device = |name| Device {
        name,
        kind: plane.kind(),
        sites: sites.clone(),
        activities: activities.clone(),
        lines: Vec::new(),
        background_collectives: Vec::new(),
        steps: Vec::new(),
        modules: Vec::new(),
    };
    let (mut own, mut cpus) = (Device { steps, modules, ..new_device(plane.name.clone()) }, BTreeMap::new());
    // Of two ops with the same span, a loop or a call is the outer one. The rest keeps stored order out of it.
    let rank = |op: &DeviceOp| Some(&sites[op.site as usize].op).map(|what| (!what.is_container(), what, op.cause));
    let order = |a: &DeviceOp, b: &DeviceOp| a.span.cmp(&b.span).then_with(|| rank(a).cmp(&rank(b)));
    lines.par_iter_mut().for_each(|ops| sort_nearly_sorted(ops, order));
    for (line, ops) in plane.lines.iter().zip(lines).filter(|(_, ops)| !ops.is_empty()) {
        if is_background(plane, line) {
            let collectives = ops.iter().filter(|op| activities[op.site as usize] == Activity::Collectives);
            own.background_collectives.extend(collectives.map(|op| op.span));
        } else if plane.kind().is_device() {
            own.lines.push(ops);
        } else {
            for (ordinal, ops) in by_ordinal(ops, &ordinals) {
                cpus.entry(ordinal).or_insert_with(|| new_device(cpu_device_name(ordinal))).lines.push(ops);
            }
        }
    }
    std::iter::once(own).chain(cpus.into_values()).collect()
}

/// Parts a thread's ops by their XLA:CPU devices. `ordinals` are those of the sites.
fn by_ordinal(ops: Vec<DeviceOp>, ordinals: &[u64]) -> BTreeMap<u64, Vec<DeviceOp>> {
    let (ordinal, mut parts, mut done) = (|op: &DeviceOp| ordinals[op.site as usize], BTreeMap::new(), 0);
    if let Some(only) = ops.first().map(ordinal).filter(|&first| ops.iter().all(|op| ordinal(op) == first)) {
        return [(only, ops)].into();
    }
    for run in ops.chunk_by(|a, b| ordinal(a) == ordinal(b)) {
        done += run.len();
        append(parts.entry(ordinal(&run[0])).or_default(), run.iter().copied(), done as f64 / ops.len() as f64);
    }
    parts
}
