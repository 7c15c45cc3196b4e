//! A run as processes, threads and slices, for any trace format.

use std::io::Write;

use anyhow::Result;

use super::derived::{nest, op_path, scope_path};
use super::lanes::Lanes;
use super::planes::{Needs, Prepared, with_planes};
use super::{ExportOptions, Written};
use crate::convert::notes::{Note, Notes};
use crate::convert::steps::{ModuleRuns, Step, outline};
use crate::run::{Host, Run};
use crate::timeline::{DeviceKind, ModuleId, Side};
use crate::xplane::StatType::{ConsumerId, CorrelationId, ProducerId};
use crate::xplane::{Event, Order, Piece, PlaneKind, Timespan, Value};

/// Room for one encoded event.
const USUAL_EVENT_BYTES: usize = 192;

/// Viewers keep nanoseconds, and drop a slice that overlaps another once they have rounded its start and its length.
/// Rounding both ends down keeps every slice within its parent and clear of its neighbours.
#[inline]
pub(super) fn whole_ns(span: Timespan) -> [u64; 2] {
    [span.begin_ps(), span.end_ps()].map(|time_ps| time_ps.max(0).cast_unsigned() / 1000)
}

/// A row of the timeline. Threads are numbered through the whole trace.
#[derive(Clone, Copy)]
pub(super) struct Track {
    pub process: u32,
    pub thread: u32,
}

/// An arrow from the host's call to the device's work.
#[derive(Clone, Copy)]
pub(super) struct Flow {
    pub id: u64,
    pub is_source: bool,
}

/// Encodes the slices of one plane, which is a process.
pub(super) trait TraceFormat<'p>: Sized + Sync {
    const START: &'static [u8];
    const END: &'static [u8];
    /// Whether slices that start together have to come in timeline order.
    const NEEDS_ORDER: bool;

    fn process(plane: &'p Prepared, process: u32, name: &str, out: &mut Vec<u8>) -> Result<Self>;
    fn thread(&self, track: Track, name: &str, out: &mut Vec<u8>);
    fn event(&self, track: Track, span: Timespan, event: &Event, flow: Option<Flow>, out: &mut Vec<u8>) -> Result<()>;
    fn derived(&self, track: Track, span: Timespan, name: &str, out: &mut Vec<u8>);
}

/// Names a format apart from the plane that it borrows.
pub(super) trait Family {
    type Format<'p>: TraceFormat<'p>;
}

#[derive(Default)]
struct Counts {
    processes: u32,
    threads: u32,
    events: u64,
    aggregates: u64,
}

pub(super) fn write<F: Family>(run: &Run, options: &ExportOptions, out: &mut (dyn Write + Send)) -> Result<Written> {
    run.check_devices()?;
    let (steps, outline) = outline(run, &options.steps, true)?;
    let shift_ps = outline.earliest_ps.unwrap_or(0).saturating_neg().max(0);
    let mut counts = Counts::default();
    let mut notes = Notes::default();
    let mut host_number = 0;
    let mut start = F::Format::START;
    run.for_each_host(|host| {
        host_number += 1;
        let steps = outline.on_planes(host.name, &steps, false);
        let mut module_runs = foldhash::HashMap::<&str, Vec<&ModuleRuns>>::default();
        for runs in outline.module_runs.iter().filter(|runs| runs.host == host.name) {
            module_runs.entry(&runs.plane).or_default().push(runs);
        }
        with_planes(host, options, Needs::Lanes, |planes| {
            out.write_all(std::mem::take(&mut start))?;
            let has_tpus = planes.iter().any(|plane| plane.named.kind == PlaneKind::Tpu);
            planes.iter().try_for_each(|plane| {
                let name = plane.named.plane.name.as_str();
                let steps = steps.get(name).map_or(&[][..], Vec::as_slice);
                let module_runs = module_runs.get(name).map_or(&[][..], Vec::as_slice);
                let writer = PlaneWriter { host, plane, steps, module_runs, host_number, has_tpus, shift_ps };
                writer.write::<F::Format<'_>>(&mut counts, out)
            })
        })?;
        Notes::of_host(host).map(|own| notes.merge(own))
    })?;
    out.write_all(F::Format::END)?;
    notes.extend((counts.aggregates > 0).then_some(Note::AggregatesWithoutStart { count: counts.aggregates }));
    notes.extend((shift_ps > 0).then_some(Note::TimesShifted { by_ps: shift_ps.unsigned_abs() }));
    Ok(Written::new(run, Vec::new(), Some(counts.events), notes))
}

struct PlaneWriter<'p> {
    host: &'p Host<'p>,
    plane: &'p Prepared<'p>,
    steps: &'p [(Timespan, &'p Step)],
    module_runs: &'p [&'p ModuleRuns],
    host_number: u64,
    has_tpus: bool,
    /// Viewers drop what starts before 0, so everything is this much later.
    shift_ps: i64,
}

/// What one piece of a line becomes.
#[derive(Default)]
struct Chunk {
    line: usize,
    is_last: bool,
    events: Vec<u8>,
    /// If the line has to be sorted: each event's span, and where it ends in `events`.
    ends: Vec<(Timespan, usize)>,
    /// The slices of the line's op and scope tracks.
    derived: [Vec<u8>; 2],
    event_count: u64,
    aggregate_count: u64,
}

/// What the op track and the scope track show of each site.
struct Paths<'p> {
    /// There are none for a track that is not derived.
    by_track: [Vec<Vec<&'p str>>; 2],
    are_shown: Vec<bool>,
}

/// The names of a line's op and scope tracks end in these.
const DERIVED_SUFFIXES: [&str; 2] = [" ops", " scopes"];

impl Counts {
    /// Numbers some tracks of the latest process, and returns the first.
    fn reserve(&mut self, threads: u32) -> Track {
        self.threads += threads;
        Track { process: self.processes, thread: self.threads - threads + 1 }
    }
}

impl<'p> PlaneWriter<'p> {
    fn has_line(&self, prefixes: &[&str]) -> bool {
        self.plane.named.plane.lines.iter().any(|line| prefixes.iter().any(|prefix| line.name.starts_with(prefix)))
    }

    fn write<F: TraceFormat<'p>>(&self, counts: &mut Counts, out: &mut (dyn Write + Send)) -> Result<()> {
        let plane = self.plane.named.plane;
        let mut head = Vec::new();
        counts.processes += 1;
        let format =
            F::process(self.plane, counts.processes, &format!("{} {}", self.host.name, plane.name), &mut head)?;
        out.write_all(&head)?;
        for (name, slices) in self.whole_tracks() {
            self.write_whole_track(&format, &name, slices, counts, out)?;
        }
        // Each line has its lanes, and then its op and scope tracks.
        let tracks: Vec<Track> = self.plane.lanes.iter().map(|lanes| counts.reserve(lanes.count() + 2)).collect();
        let mut are_named = vec![[false; 3]; tracks.len()];
        let mut unsorted = Vec::<Chunk>::new();
        let write = |chunk: Chunk| {
            out.write_all(&self.new_track_names(&format, tracks[chunk.line], &chunk, &mut are_named[chunk.line]))?;
            for slices in &chunk.derived {
                out.write_all(slices)?;
            }
            counts.events += chunk.event_count;
            counts.aggregates += chunk.aggregate_count;
            let is_last = chunk.is_last;
            if chunk.ends.is_empty() {
                out.write_all(&chunk.events)?;
            } else {
                unsorted.push(chunk);
            }
            if is_last { write_sorted(&std::mem::take(&mut unsorted), out) } else { Ok(()) }
        };
        let paths = self.paths();
        let read = |_: &mut (), piece: &Piece| self.encode(&format, tracks[piece.line_index], &paths, piece);
        plane.scan(|_| true, Order::Stored, || (), read, write).map(drop)
    }

    fn paths(&self) -> Paths<'p> {
        let sites = &self.plane.sites;
        let has_device_ops = sites.iter().any(|site| site.op.side == Side::Device);
        let derives_ops =
            self.plane.named.kind == PlaneKind::Gpu && !self.has_line(&["XLA Ops", "TensorFlow Ops", "Framework Ops"]);
        let derives_scopes = has_device_ops && !self.has_line(&["TensorFlow Name Scope", "Framework Name Scope"]);
        let by_track = [
            if derives_ops { sites.iter().map(op_path).collect() } else { Vec::new() },
            if derives_scopes { sites.iter().map(scope_path).collect() } else { Vec::new() },
        ];
        let are_shown = sites.iter().map(|site| site.op.side == Side::Device && !site.op.is_container()).collect();
        Paths { by_track, are_shown }
    }

    /// Names those of a line's tracks that get their first slices in a chunk.
    fn new_track_names(
        &self,
        format: &impl TraceFormat<'p>,
        first: Track,
        chunk: &Chunk,
        are_named: &mut [bool; 3],
    ) -> Vec<u8> {
        let line = &self.plane.named.plane.lines[chunk.line];
        let lanes = self.plane.lanes[chunk.line].count();
        let derived = (lanes..).zip(&chunk.derived).zip(DERIVED_SUFFIXES);
        let derived = derived.map(|((lane, slices), suffix)| (slices, lane..lane + 1, suffix));
        let mut names = Vec::new();
        for ((slices, lanes, suffix), is_named) in
            [(&chunk.events, 0..lanes, "")].into_iter().chain(derived).zip(are_named)
        {
            if !slices.is_empty() && !std::mem::replace(is_named, true) {
                let name = if line.name.is_empty() { line.id.to_string() } else { line.name.clone() } + suffix;
                for lane in lanes {
                    format.thread(first.plus(lane), &name, &mut names);
                }
            }
        }
        names
    }

    /// The tracks of steps and modules, unless the plane stores them.
    fn whole_tracks(&self) -> Vec<(String, Vec<(Timespan, SliceName<'p>)>)> {
        let mut tracks = Vec::new();
        if !self.has_line(&["Steps", "Sparse Core Steps"]) {
            tracks
                .push(("Steps".into(), self.steps.iter().map(|&(span, step)| (span, SliceName::Step(step))).collect()));
        }
        for ModuleRuns { device, runs, .. } in self.module_runs.iter().filter(|_| !self.has_line(&["XLA Modules"])) {
            let name = if device.kind == DeviceKind::Cpu {
                format!("XLA Modules on {}", device.short_name())
            } else {
                "XLA Modules".into()
            };
            tracks.push((name, runs.iter().map(|(span, module)| (*span, SliceName::Module(module))).collect()));
        }
        tracks
    }

    fn write_whole_track(
        &self,
        format: &impl TraceFormat<'p>,
        name: &str,
        mut slices: Vec<(Timespan, SliceName)>,
        counts: &mut Counts,
        out: &mut dyn Write,
    ) -> Result<()> {
        slices.retain(|(span, _)| self.plane.filter.window.as_ref().is_none_or(|window| window.clip(*span).is_some()));
        slices.sort_by_key(|(span, _)| *span);
        let lanes = Lanes::of_unsorted(slices.iter().map(|(span, _)| *span).collect());
        let first = counts.reserve(lanes.count());
        let mut bytes = Vec::new();
        for lane in (0..lanes.count()).filter(|_| !slices.is_empty()) {
            format.thread(first.plus(lane), name, &mut bytes);
        }
        for (span, name) in slices {
            let name = match name {
                SliceName::Step(step) => format!("{} {}", step.kind, step.number_or_index()),
                SliceName::Module(module) => module.to_string(),
            };
            format.derived(first.plus(lanes.of(span)), span.shifted(self.shift_ps), &name, &mut bytes);
            out.write_all(&bytes)?;
            bytes.clear();
        }
        Ok(())
    }

    fn encode<F: TraceFormat<'p>>(&self, format: &F, track: Track, paths: &Paths, piece: &Piece) -> Result<Chunk> {
        let plane = self.plane;
        let lanes = &plane.lanes[piece.line_index];
        let events = Vec::with_capacity(USUAL_EVENT_BYTES * piece.event_count());
        let mut chunk = Chunk { line: piece.line_index, is_last: piece.is_last, events, ..Chunk::default() };
        let mut ops = Vec::new();
        let mut own_ops = plane.ops_of(piece, paths.by_track.iter().any(|paths| !paths.is_empty()))?;
        let has_flows = !piece.line.is_derived() && (self.has_tpus || plane.named.stats.defines(CorrelationId));
        piece.for_each(|event| {
            let Some(span) = event.timespan().filter(|_| plane.filter.keeps(event)) else {
                chunk.aggregate_count += u64::from(plane.filter.keeps(event));
                return Ok(());
            };
            let flow = if has_flows { self.flow(event)? } else { None };
            format.event(track.plus(lanes.of(span)), span.shifted(self.shift_ps), event, flow, &mut chunk.events)?;
            chunk.event_count += 1;
            if F::NEEDS_ORDER && lanes.is_unsorted {
                chunk.ends.push((span, chunk.events.len()));
            }
            if let Some((_, op)) = own_ops.of(event) {
                ops.extend(paths.are_shown[op.site as usize].then_some((span, op.site)));
            }
            Ok(())
        })?;
        ops.sort_by_key(|(span, _)| *span);
        let derived = (lanes.count()..).zip(&paths.by_track).zip(&mut chunk.derived);
        for ((lane, paths), slices) in derived.filter(|((_, paths), _)| !paths.is_empty()) {
            for (span, name) in nest(&ops, paths) {
                format.derived(track.plus(lane), span.shifted(self.shift_ps), name, slices);
            }
        }
        Ok(chunk)
    }

    #[inline]
    fn flow(&self, event: &Event) -> Result<Option<Flow>> {
        let is_source = !self.plane.named.kind.is_device();
        let context = if is_source { ProducerId } else { ConsumerId };
        let [launch, context] = self.plane.named.stats.pick(event.stats(), [CorrelationId, context])?.map(Value::bits);
        // The host's number keeps the ids of hosts apart, and the whole stays exact in JSON.
        let id = launch
            .or(context.filter(|_| self.has_tpus))
            .map(|id| (self.host_number << 40 ^ id ^ id >> 40) & ((1 << 53) - 1));
        Ok(id.map(|id| Flow { id, is_source }))
    }
}

/// What a slice of a whole track stands for.
enum SliceName<'p> {
    Step(&'p Step),
    Module(&'p ModuleId),
}

impl Track {
    fn plus(self, lanes: u32) -> Self {
        Self { thread: self.thread + lanes, ..self }
    }
}

fn write_sorted(chunks: &[Chunk], out: &mut dyn Write) -> Result<()> {
    let mut events = Vec::new();
    for chunk in chunks {
        let starts = [0].into_iter().chain(chunk.ends.iter().map(|(_, end)| *end));
        events.extend(starts.zip(&chunk.ends).map(|(start, &(span, end))| (span, &chunk.events[start..end])));
    }
    events.sort_by_key(|(span, _)| *span);
    Ok(events.into_iter().try_for_each(|(_, bytes)| out.write_all(bytes))?)
}
