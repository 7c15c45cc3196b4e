//! The steps of one host, from the best evidence that it has.

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;
use regex::Regex;

use super::align::align_devices;
use super::assign::assign_device_work;
use super::devices::{Device, read_devices};
use super::host_ops::busiest_thread;
use super::infer::{self, Pattern, Runs};
use super::links::{Links, Tracer};
use super::markers::{Marker, Role, Threads, outermost, read_markers};
use super::module_runs::module_runs;
use super::partial::flag_partial_steps;
use super::{HostStep, StepSource};
use crate::run::Host;
use crate::xplane::{PlaneKind, Timespan};

/// A host's steps in the order of time, before their time is classified.
pub(super) struct Found {
    pub steps: Vec<FoundStep>,
    /// What marks them, or what they were inferred from.
    pub basis: Option<String>,
    pub devices: Vec<Device>,
    /// The host's links, if they had to be read.
    pub links: Option<Links>,
    /// The lines that the markers are on.
    pub marker_lines: Vec<u32>,
}

impl Found {
    pub fn has_device_work(&self) -> bool {
        self.steps.iter().any(|step| step.shares.iter().any(Option::is_some))
    }
}

#[derive(Clone)]
pub(super) struct FoundStep {
    pub kind: String,
    pub number: Option<i64>,
    pub source: StepSource,
    pub marker: Option<Timespan>,
    /// Its work on each device of [`Found::devices`].
    pub shares: Vec<Option<Timespan>>,
    /// When a device began to compute for it.
    pub first_compute_ps: Option<i64>,
    pub span: Timespan,
    pub is_partial: bool,
}

impl FoundStep {
    pub fn new(kind: &str, source: StepSource, span: Timespan, devices: usize) -> Self {
        let (kind, shares) = (kind.into(), vec![None; devices]);
        Self { kind, number: None, source, marker: None, shares, first_compute_ps: None, span, is_partial: false }
    }

    pub fn add_work(&mut self, device: usize, span: Timespan, is_compute: bool) {
        span.extend(&mut self.shares[device]);
        if is_compute {
            self.first_compute_ps = Some(self.first_compute_ps.unwrap_or(i64::MAX).min(span.begin_ps()));
        }
    }

    /// The step without its devices, and with none of its time classified.
    pub fn on_host(&self, host: &str) -> HostStep {
        let Self { number, source, marker, span, is_partial, .. } = *self;
        let (host, kind, [breakdown, gap]) = (host.into(), self.kind.clone(), Default::default());
        HostStep {
            host,
            kind,
            number,
            source,
            marker,
            span,
            is_partial,
            breakdown,
            gap,
            devices: vec![],
            spans: vec![],
        }
    }
}

struct Search<'s, 'h> {
    threads: &'s [Threads<'h>],
    markers: &'s [Marker<'h>],
    found: Found,
}

pub(super) fn find_steps<'h>(host: &Host, threads: &'h [Threads<'h>], chosen: Option<&Regex>) -> Result<Found> {
    let (devices, markers) = (read_devices(host)?, read_markers(threads, chosen)?);
    let found = Found { steps: Vec::new(), basis: None, devices, links: None, marker_lines: Vec::new() };
    let mut search = Search { threads, markers: &markers, found };
    let _ = match chosen {
        Some(chosen) => search.chosen_markers(chosen)? || search.chosen_device_events(chosen),
        None => {
            search.explicit_markers()?
                || search.step_lines()
                || search.roots()?
                || search.groups()?
                || search.repeated_calls()?
                || search.repeated_on_devices("module", module_runs, infer::PROGRAMS_SHARE)
                || search.function_runs()?
                || search.repeated_on_devices("op", |device| infer::op_runs(device, |_| true), infer::OPS_SHARE)
                || search.repeated_host_ops()?
        }
    };
    let mut found = search.found;
    fill_shares_by_time(&mut found);
    flag_partial_steps(&mut found);
    Ok(found)
}

/// Each way of finding steps returns whether it found any.
impl<'h> Search<'_, 'h> {
    fn with_role(&self, wanted: impl Fn(Role) -> bool) -> Vec<Marker<'h>> {
        outermost(self.markers.iter().filter(|marker| wanted(marker.role)).cloned())
    }

    fn chosen_markers(&mut self, chosen: &Regex) -> Result<bool> {
        self.use_markers(
            &self.with_role(|role| role == Role::Chosen),
            StepSource::Marker,
            format!("events that match '{chosen}'"),
        )
    }

    fn explicit_markers(&mut self) -> Result<bool> {
        let explicit = || self.markers.iter().filter(|marker| matches!(marker.role, Role::Explicit | Role::Scoped));
        let is_epoch = |marker: &Marker| marker.kind.contains("epoch") || marker.kind.contains("Epoch");
        let doubts = |marker: &Marker| (marker.role, marker.number.is_none(), is_epoch(marker));
        let fewest = explicit().map(doubts).min();
        let markers = outermost(explicit().filter(|marker| Some(doubts(marker)) == fewest).cloned());
        self.use_markers(&markers, StepSource::Marker, "step markers on the host".into())
    }

    fn roots(&mut self) -> Result<bool> {
        let top = self.markers.iter().map(|marker| marker.role).filter(|role| matches!(role, Role::Root(_))).max();
        let markers = self.with_role(|role| Some(role) == top);
        let basis = markers.first().map_or(String::new(), |first| format!("root events such as {}", first.kind));
        self.use_markers(&markers, StepSource::Marker, basis)
    }

    /// The groups that a profiler stored, as far as a GPU computed in them.
    fn groups(&mut self) -> Result<bool> {
        let has_groups = self.found.devices.iter().any(|device| device.ops().any(|op| op.cause.group().is_some()));
        Ok(has_groups && self.add_markers(&[], StepSource::Marker, "the groups stored in the profile".into())?)
    }

    fn repeated_calls(&mut self) -> Result<bool> {
        let calls = self.with_role(|role| role == Role::Call);
        let runs = infer::into_runs(calls.iter().map(|call| (&*call.kind, call.span)));
        let Some(pattern) = Pattern::find(&runs, infer::PROGRAMS_SHARE, 2) else { return Ok(false) };
        let marker = |span: Timespan| {
            let first = &calls[calls.partition_point(|call| call.span.begin_ps() < span.begin_ps())];
            Marker { span, kind: pattern.heaviest.clone().into(), ..first.clone() }
        };
        let markers: Vec<Marker> = pattern.steps(&runs).into_iter().map(marker).collect();
        self.use_markers(&markers, StepSource::Inferred, format!("the calls of function {}", pattern.heaviest))
    }

    /// A call that does not repeat, or else each function that TensorFlow ran for anyone but tf.data.
    fn function_runs(&mut self) -> Result<bool> {
        let mut markers = self.with_role(|role| matches!(role, Role::Call | Role::FunctionRun | Role::DataFunction));
        let has_calls = markers.iter().any(|marker| marker.role == Role::Call);
        markers.retain(|marker| marker.role == if has_calls { Role::Call } else { Role::FunctionRun });
        if !has_calls && !markers.is_empty() {
            // The run goes on in the executor's threads, and starts the functions that it calls there.
            let links = self.found.links.insert(Links::read(self.threads)?);
            let numbered: Vec<(&Marker, u32)> = markers.iter().zip(0..).collect();
            for (span, step) in Tracer::new(links, &numbered).caused_spans() {
                markers[step as usize].span = markers[step as usize].span.hull(span);
            }
            markers.sort();
            markers.dedup_by(|inner, outer| inner.line != outer.line && outer.span.includes(inner.span));
        }
        self.use_markers(&markers, StepSource::Marker, "the runs of TensorFlow functions".into())
    }

    /// An eager loop on the host.
    fn repeated_host_ops(&mut self) -> Result<bool> {
        let Some((line, runs)) = busiest_thread(self.threads)? else { return Ok(false) };
        let Some(pattern) = Pattern::find(&runs, infer::OPS_SHARE, infer::LEAST_OP_RUNS) else { return Ok(false) };
        let marker = |span| Marker { span, role: Role::Call, kind: "step".into(), number: None, group: None, line };
        let markers: Vec<Marker> = pattern.steps(&runs).into_iter().map(marker).collect();
        self.use_markers(&markers, StepSource::Inferred, format!("the runs of op {}", pattern.heaviest))
    }

    fn use_markers(&mut self, markers: &[Marker], source: StepSource, basis: String) -> Result<bool> {
        Ok(!markers.is_empty() && self.add_markers(markers, source, basis)?)
    }

    fn add_markers(&mut self, markers: &[Marker], source: StepSource, basis: String) -> Result<bool> {
        let (found, mut numbered) = (&mut self.found, Vec::new());
        // Each replica's thread can mark the same step. Requests that merely overlap stay apart.
        let mut latest = HashMap::<(&str, Option<i64>), usize>::default();
        for marker in markers {
            let can_merge = marker.number.is_some() || marker.role == Role::Chosen;
            let key = (if marker.role == Role::Chosen { "" } else { &*marker.kind }, marker.number);
            let same =
                latest.get(&key).copied().filter(|&step| can_merge && found.steps[step].span.overlaps(marker.span));
            let index = same.unwrap_or_else(|| {
                let step = FoundStep::new(&marker.kind, source, marker.span, found.devices.len());
                found.steps.push(FoundStep { number: marker.number, ..step });
                found.steps.len() - 1
            });
            let step = &mut found.steps[index];
            step.span = step.span.hull(marker.span);
            step.marker = Some(step.span);
            latest.insert(key, index);
            numbered.push((marker, index as u32));
        }
        found.marker_lines = markers.iter().map(|marker| marker.line).collect();
        assign_device_work(found, self.threads, &numbered, self.markers)?;
        found.basis = Some(basis).filter(|_| !found.steps.is_empty());
        Ok(found.basis.is_some())
    }

    /// A GPU's step line is derived from groups, which say more if its ops have them.
    fn step_lines(&mut self) -> bool {
        let has_groups =
            |device: &Device| device.kind == PlaneKind::Gpu && device.ops().any(|op| op.cause.group().is_some());
        if self.found.devices.iter().any(has_groups) {
            return false;
        }
        let spans = |device: &Device| device.steps.iter().map(|step| step.span).collect();
        let spans: Vec<Vec<Timespan>> = self.found.devices.iter().map(spans).collect();
        let rows = self.use_device_steps(&spans, "step", StepSource::Marker, "the devices' step lines".into());
        for (device, rows) in self.found.devices.iter().zip(rows) {
            for (marked, row) in device.steps.iter().zip(rows).filter(|(marked, _)| marked.number.is_some()) {
                let step = &mut self.found.steps[row];
                step.number = marked.number;
                if marked.name.parse::<i64>().is_err() {
                    step.kind = marked.name.to_string();
                }
            }
        }
        self.follow_slowest_device();
        !self.found.steps.is_empty()
    }

    /// TPU cores run the same step, each by its own clock, so it lasts as long as on the slowest.
    fn follow_slowest_device(&mut self) {
        for step in &mut self.found.steps {
            step.span =
                step.shares.iter().flatten().copied().max_by_key(|share| share.duration_ps()).unwrap_or(step.span);
        }
    }

    fn chosen_device_events(&mut self, chosen: &Regex) -> bool {
        let modules = |device: &Device| {
            let mut runs = module_runs(device);
            runs.retain(|name, _| chosen.is_match(name) || chosen.is_match(infer::short_name(name)));
            runs
        };
        let mut all: Vec<Runs> = self.found.devices.par_iter().map(modules).collect();
        if all.iter().all(Runs::is_empty) {
            all = self
                .found
                .devices
                .par_iter()
                .map(|device| infer::op_runs(device, |name| chosen.is_match(name)))
                .collect();
        }
        let kind = all.iter().flat_map(Runs::keys).next().map_or("", |name| infer::short_name(name)).to_owned();
        let mut spans: Vec<Vec<Timespan>> =
            all.into_iter().map(|runs| runs.into_values().flatten().collect()).collect();
        spans.iter_mut().for_each(|spans| spans.sort());
        self.use_device_steps(&spans, &kind, StepSource::Marker, format!("device events that match '{chosen}'"));
        !self.found.steps.is_empty()
    }

    /// Finds the loop on the busiest device, and then its steps on all.
    fn repeated_on_devices(&mut self, noun: &str, runs: impl Fn(&Device) -> Runs + Sync, share: f64) -> bool {
        let all: Vec<Runs> = self.found.devices.par_iter().map(&runs).collect();
        let busiest = all.iter().rev().max_by(|a, b| infer::busy_ps(a).total_cmp(&infer::busy_ps(b)));
        let least_runs = if noun == "module" { 2 } else { infer::LEAST_OP_RUNS };
        let Some(pattern) = busiest.and_then(|runs| Pattern::find(runs, share, least_runs)) else { return false };
        let spans: Vec<Vec<Timespan>> = all.iter().map(|runs| pattern.steps(runs)).collect();
        let kind = if noun == "module" { infer::short_name(&pattern.heaviest) } else { "step" };
        self.use_device_steps(&spans, kind, StepSource::Inferred, format!("the runs of {noun} {}", pattern.heaviest));
        true
    }

    /// Makes steps of each device's spans, and returns the step of each span.
    fn use_device_steps(
        &mut self,
        spans: &[Vec<Timespan>],
        kind: &str,
        source: StepSource,
        basis: String,
    ) -> Vec<Vec<usize>> {
        let (rows, count) = align_devices(spans);
        self.found.steps = vec![FoundStep::new(kind, source, Timespan::default(), spans.len()); count];
        for (device, (spans, rows)) in spans.iter().zip(&rows).enumerate() {
            spans.iter().zip(rows).for_each(|(span, &row)| self.found.steps[row].shares[device] = Some(*span));
        }
        for step in &mut self.found.steps {
            step.span = step.shares.iter().flatten().copied().reduce(Timespan::hull).unwrap_or_default();
        }
        if self.found.devices.iter().all(|device| device.kind.is_tpu()) {
            self.follow_slowest_device();
        }
        self.found.basis = Some(basis).filter(|_| count > 0);
        rows
    }
}

/// A device that nothing ties to the steps takes part in each with what it did meanwhile.
fn fill_shares_by_time(found: &mut Found) {
    for (index, device) in found.devices.iter().enumerate() {
        if found.steps.iter().all(|step| step.shares[index].is_none()) {
            for step in &mut found.steps {
                let ends = device.ops_starting_in(step.span).flat_map(|ops| ops.first().into_iter().chain(ops.last()));
                step.shares[index] =
                    ends.map(|op| op.span).reduce(Timespan::hull).and_then(|share| share.intersection(step.span));
            }
        }
    }
}
