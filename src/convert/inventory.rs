//! What a run holds, and which analyses it supports.

use anyhow::Result;
use rayon::prelude::*;

use super::evidence::{self, Evidence};
use super::findings::{Finding, ranked};
use super::functions::JAX_CALLS;
use super::ops::{OpsPresent, ops_present};
use crate::run::{Host, Run};
use crate::xplane::{EventNames, LineDetails, Order, Plane, PlaneKind, Space, StatNames, StatType, Timespan};

/// The contents of a run.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    /// The selected hosts.
    pub hosts: Vec<HostInfo>,
    /// Their selected planes, in stored order.
    pub planes: Vec<PlaneInfo>,
    /// The embedded HLO modules.
    pub modules: Vec<ModuleInfo>,
    /// The errors that the profiler recorded.
    pub errors: Vec<String>,
    /// The warnings that the profiler recorded.
    pub warnings: Vec<String>,
    /// What the run can and cannot answer.
    pub analyses: Vec<Analysis>,
    /// Problems that show without a deeper analysis.
    pub findings: Vec<Finding>,
    /// What the user should know about this report.
    pub notes: Vec<String>,
}

/// One host's capture.
#[derive(Clone, Debug)]
pub struct HostInfo {
    /// Its name.
    pub host: String,
    /// `JAX`, `TensorFlow` or `XLA`, going by the names of its events. Profiles do not state it.
    pub producer: Option<&'static str>,
    /// When the capture started, in nanoseconds since the epoch.
    pub start_epoch_ns: Option<i64>,
    /// From the recorded start to the recorded stop, or else from the first selected event to the last.
    pub duration_ps: Option<u64>,
    /// The size of the uncompressed profile.
    pub size_bytes: u64,
}

/// A plane, with counts of its selected events.
#[derive(Clone, Debug)]
pub struct PlaneInfo {
    /// The name of its host.
    pub host: String,
    /// Its name.
    pub name: String,
    /// What it describes.
    pub kind: PlaneKind,
    /// Its lines, in stored order.
    pub lines: Vec<LineInfo>,
    /// The events on all of them.
    pub events: u64,
    /// From the first event to the last.
    pub timespan: Option<Timespan>,
}

/// A line, with a count of its selected events.
#[derive(Clone, Debug)]
pub struct LineInfo {
    /// Unique within its plane.
    pub id: i64,
    /// Its name.
    pub name: String,
    /// The fields behind its events, if they were asked for.
    pub details: Option<LineDetails>,
    /// Whether a profiler computed it from other lines.
    pub is_derived: bool,
    /// The number of events.
    pub events: u64,
    /// From the first event to the last.
    pub timespan: Option<Timespan>,
}

/// An embedded HLO module.
#[derive(Clone, Debug)]
pub struct ModuleInfo {
    /// The name of its host.
    pub host: String,
    /// Its name.
    pub module: String,
    /// Its id.
    pub program_id: u64,
    /// The size of its proto.
    pub size_bytes: u64,
}

/// A question that a run may be able to answer.
#[derive(Clone, Debug)]
pub struct Analysis {
    /// What it tells.
    pub name: &'static str,
    /// The command for it.
    pub command: &'static str,
    /// Why the run cannot answer it, and how to record one that can.
    pub obstacle: Option<String>,
}

/// What one plane adds to the picture of its host.
struct PlaneSurvey {
    info: PlaneInfo,
    ops: OpsPresent,
    producer: Option<&'static str>,
    has: Signs,
    example_names: Vec<String>,
}

/// What the names of a plane show that it holds.
#[derive(Clone, Copy, Default)]
struct Signs {
    markers: bool,
    iterators: bool,
    functions: bool,
    allocations: bool,
}

/// Counts what a run holds. `with_line_details` costs one more pass over the events.
pub fn inventory(run: &Run, with_line_details: bool) -> Result<Inventory> {
    let (mut all, mut example_names) = (Inventory::default(), Vec::new());
    let read_host = |host: &Host| {
        let surveys =
            host.map_planes(|plane| host.wants_device(&plane.name), |plane| survey(host, plane, with_line_details))?;
        host_inventory(host, surveys)
    };
    let input_notes = run.map_hosts(read_host, |(host, names)| {
        example_names.extend(names);
        all.merge(host);
    })?;
    let mut evidence = Evidence::default();
    if all.planes.iter().all(|plane| plane.events == 0) {
        evidence.found_events(!example_names.is_empty());
        evidence.explain_no_rows(run, evidence::NO_EVENTS, example_names.iter().map(String::as_str));
    }
    Ok(Inventory { notes: evidence.into_notes(input_notes), findings: ranked(all.findings), ..all })
}

impl Inventory {
    fn merge(&mut self, other: Self) {
        self.hosts.extend(other.hosts);
        self.planes.extend(other.planes);
        self.modules.extend(other.modules);
        self.errors.extend(other.errors);
        self.warnings.extend(other.warnings);
        self.findings.extend(other.findings);
        if self.analyses.is_empty() {
            self.analyses = other.analyses;
        } else {
            let pairs = self.analyses.iter_mut().zip(other.analyses);
            pairs.for_each(|(ours, theirs)| ours.obstacle = theirs.obstacle.and(ours.obstacle.take()));
        }
    }
}

fn host_inventory(host: &Host, surveys: Vec<PlaneSurvey>) -> Result<(Inventory, Vec<String>)> {
    let space = &host.space;
    let modules = space.modules()?.into_iter().map(|module| ModuleInfo {
        host: host.name.into(),
        size_bytes: module.range.end - module.range.start,
        module: module.name,
        program_id: module.program_id,
    });
    let modules: Vec<ModuleInfo> = modules.collect();
    let recorded_ns =
        space.stop_epoch_ns.zip(space.start_epoch_ns).and_then(|(stop, start)| u64::try_from(stop - start).ok());
    let events_span = surveys.iter().filter_map(|survey| survey.info.timespan).reduce(Timespan::hull);
    let producer = surveys.iter().filter_map(|survey| survey.producer).min();
    let info = HostInfo {
        host: host.name.into(),
        producer: producer.or((!modules.is_empty()).then_some("XLA")),
        start_epoch_ns: space.start_epoch_ns,
        duration_ps: recorded_ns.map(|ns| ns.saturating_mul(1000)).or(events_span.map(Timespan::duration_ps)),
        size_bytes: space.source().size_bytes(),
    };
    let finding = device_finding(host, &surveys, info.duration_ps);
    let analyses = analyses(space, &surveys, !modules.is_empty());
    let (planes, example_names): (_, Vec<_>) =
        surveys.into_iter().map(|survey| (survey.info, survey.example_names)).unzip();
    let (errors, warnings, findings) = (space.errors.clone(), space.warnings.clone(), finding.into_iter().collect());
    let inventory =
        Inventory { hosts: vec![info], planes, modules, errors, warnings, analyses, findings, notes: vec![] };
    Ok((inventory, example_names.concat()))
}

/// Accelerators that recorded nothing: all of them, or some beside others that did.
fn device_finding(host: &Host, surveys: &[PlaneSurvey], duration_ps: Option<u64>) -> Option<Finding> {
    if let Some(cause) = evidence::empty_devices(&host.space) {
        let evidence = format!("{}: {cause}", host.name);
        return Some(Finding { rule: "no-device-data", evidence, at_stake_ps: None, command: "inspect --lines" });
    }
    let devices = || surveys.iter().filter(|survey| matches!(survey.info.kind, PlaneKind::Gpu | PlaneKind::Tpu));
    let (all, unused) =
        (devices().count() as u64, devices().filter(|survey| survey.example_names.is_empty()).count() as u64);
    (unused > 0).then(|| Finding {
        rule: "idle-devices",
        evidence: format!("{}: {unused} of its {all} devices ran nothing", host.name),
        at_stake_ps: Some(duration_ps.unwrap_or(0) / all * unused),
        command: "op-stats --by device",
    })
}

fn analyses(space: &Space, surveys: &[PlaneSurvey], has_modules: bool) -> Vec<Analysis> {
    let any = |test: fn(&PlaneSurvey) -> bool| surveys.iter().any(test);
    let analysis = |name, command, is_supported: bool, obstacle: &str| {
        let obstacle = if space.planes.iter().any(evidence::has_events) { obstacle } else { evidence::NO_EVENTS };
        Analysis { name, command, obstacle: (!is_supported).then(|| obstacle.into()) }
    };
    let empty_devices = evidence::empty_devices(space);
    let (no_device_ops, no_kernels) = match &empty_devices {
        Some(cause) => (cause.as_str(), cause.as_str()),
        None => (evidence::NO_DEVICE, evidence::NO_GPU),
    };
    let has_kernels = any(|survey| survey.info.kind == PlaneKind::Gpu && survey.ops.on_device);
    vec![
        analysis("device ops", "op-stats", any(|survey| survey.ops.on_device), no_device_ops),
        analysis("host ops", "op-stats", any(|survey| survey.ops.on_host), evidence::NO_HOST_OPS),
        analysis(
            "steps",
            "step-events",
            any(|survey| survey.ops.on_device || survey.ops.on_host || survey.has.markers),
            evidence::NO_STEPS,
        ),
        analysis(
            "input pipelines",
            "op-stats --by iterator",
            any(|survey| survey.has.iterators),
            evidence::NO_ITERATORS,
        ),
        analysis("functions", "op-stats --by function", any(|survey| survey.has.functions), evidence::NO_FUNCTIONS),
        analysis("HLO graphs", "hlo-graph", has_modules, evidence::NO_HLO),
        analysis("memory", "memory", has_modules || any(|survey| survey.has.allocations), evidence::NO_ALLOCATIONS),
        analysis("GPU kernels", "op-stats --by kernel", has_kernels, no_kernels),
        analysis(
            "source lines",
            "op-stats --by source",
            has_modules || any(|survey| survey.ops.has_sources),
            evidence::NO_HLO,
        ),
        analysis(
            "events by name",
            "op-stats --by event",
            any(|survey| !survey.example_names.is_empty()),
            evidence::NO_EVENTS,
        ),
        analysis("device capabilities", "devcaps", any(|survey| survey.info.kind.is_device()), evidence::NO_DEVICE),
    ]
}

fn survey(host: &Host, plane: &Plane, with_line_details: bool) -> Result<PlaneSurvey> {
    let details = |line| with_line_details.then(|| plane.details(line)).transpose();
    let details: Vec<_> = plane.lines.par_iter().map(details).collect();
    let lines = plane.lines.iter().zip(details).map(|(line, details)| {
        let (name, is_derived) = (line.name.clone(), plane.kind().is_device() && line.is_derived());
        Ok(LineInfo { id: line.id, name, details: details?, is_derived, events: 0, timespan: None })
    });
    let mut lines: Vec<LineInfo> = lines.collect::<Result<_>>()?;
    let (mut ops, mut has, mut producer, mut example_names) =
        (OpsPresent::default(), Signs::default(), None, Vec::new());
    if evidence::has_events(plane) {
        let (names, stats) = (plane.event_names()?, plane.stat_names()?);
        count_events(host, plane, &names, &mut lines)?;
        (ops, producer) = (ops_present(plane, &names, &stats), guess_producer(&names, &stats));
        has = Signs {
            markers: stats.defines(StatType::StepNum)
                || stats.defines(StatType::IsRoot)
                || plane.lines.iter().any(|line| line.name.ends_with("Steps")),
            allocations: has_name(&names, &["MemoryAllocation"]),
            iterators: has_name(&names, &["Iterator::"]),
            functions: stats.defines(StatType::TfFunctionCall) || has_name(&names, &JAX_CALLS),
        };
        example_names.extend(names.iter().take(5).map(|metadata| metadata.name().into_owned()));
    }
    let events = lines.iter().map(|line| line.events).sum();
    let timespan = lines.iter().filter_map(|line| line.timespan).reduce(Timespan::hull);
    let info =
        PlaneInfo { host: host.name.into(), name: plane.name.clone(), kind: plane.kind(), lines, events, timespan };
    Ok(PlaneSurvey { info, ops, producer, has, example_names })
}

fn count_events(host: &Host, plane: &Plane, names: &EventNames, lines: &mut [LineInfo]) -> Result<()> {
    let is_wanted = names.map(|metadata| host.wants_name([&*metadata.name()]));
    let (window, wants_all_names) = (host.window(plane), !is_wanted.contains(&false));
    let read = |_: &mut (), piece: &crate::xplane::Piece| {
        let (mut count, mut first_ps, mut last_ps) = (0, i64::MAX, i64::MIN);
        piece.for_each(|event| {
            let span = event.timespan();
            if (wants_all_names || is_wanted[names.index(event)])
                && window.as_ref().is_none_or(|window| span.and_then(|span| window.clip(span)).is_some())
            {
                count += 1;
                if let Some(span) = span {
                    (first_ps, last_ps) = (first_ps.min(span.begin_ps()), last_ps.max(span.end_ps()));
                }
            }
            Ok(())
        })?;
        Ok((piece.line_index, count, (first_ps <= last_ps).then(|| Timespan::between(first_ps, last_ps))))
    };
    let consume = |(line_index, count, span): (usize, u64, Option<Timespan>)| {
        let line = &mut lines[line_index];
        line.events += count;
        line.timespan = line.timespan.into_iter().chain(span).reduce(Timespan::hull);
        Ok(())
    };
    plane.scan(|_| true, Order::Interleaved, || (), read, consume).map(drop)
}

/// JAX comes first, because its programs often read their input with TensorFlow.
fn guess_producer(names: &EventNames, stats: &StatNames) -> Option<&'static str> {
    let has = |prefixes| has_name(names, prefixes);
    if has(&JAX_CALLS[..]) || has(&["jit_", "pjit_", "pmap_"]) {
        Some("JAX")
    } else if has(&["ExecutorState::", "EagerExecute", "EagerKernelExecute", "TFE_", "SessionRun"])
        || stats.defines(StatType::TfFunctionCall)
    {
        Some("TensorFlow")
    } else {
        None
    }
}

fn has_name(names: &EventNames, prefixes: &[&str]) -> bool {
    names.iter().any(|one| prefixes.iter().any(|prefix| one.name_bytes.starts_with(prefix.as_bytes())))
}
