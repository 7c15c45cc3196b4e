//! A run as processes, threads and slices, for any trace format.

use std::io::Write;

use anyhow::Result;

use super::derived::{nest, op_path, scope_path};
use super::lanes::Lanes;
use super::planes::{Prepared, with_planes};
use super::{ExportOptions, Written};
use crate::convert::Side;
use crate::convert::ops::{SiteCache, is_cpu_device};
use crate::convert::steps::{Outline, Step, outline};
use crate::run::{Host, Run};
use crate::xplane::StatType::{ConsumerId, CorrelationId, ProducerId};
use crate::xplane::{Event, Order, Piece, PlaneKind, Timespan, Value};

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
    let ((steps, outline), mut counts, mut host_number) = (outline(run, &options.steps, true)?, Counts::default(), 0);
    let mut start = F::Format::START;
    run.for_each_host(|host| {
        host_number += 1;
        with_planes(host, options, true, |planes| {
            out.write_all(std::mem::take(&mut start))?;
            let has_tpus = planes.iter().any(|plane| plane.plane.kind() == PlaneKind::Tpu);
            planes.iter().try_for_each(|plane| {
                let writer = PlaneWriter { host, plane, steps: &steps, outline: &outline, host_number, has_tpus };
                writer.write::<F::Format<'_>>(&mut counts, out)
            })
        })
    })?;
    out.write_all(F::Format::END)?;
    let mut written = Written::new(run, Vec::new(), Some(counts.events));
    let count = counts.aggregates;
    written
        .notes
        .extend((count > 0).then(|| format!("{count} pre-aggregated events have no start, so a timeline lacks them")));
    Ok(written)
}

struct PlaneWriter<'p> {
    host: &'p Host<'p>,
    plane: &'p Prepared<'p>,
    steps: &'p [Step],
    outline: &'p Outline,
    host_number: u64,
    has_tpus: bool,
}

/// What one piece of a line becomes.
struct Chunk {
    line: usize,
    is_last: bool,
    events: Vec<u8>,
    /// If the line has to be sorted: each event's span, and where it ends in `events`.
    ends: Vec<(Timespan, usize)>,
    /// The slices of the line's op and scope tracks.
    derived: [Vec<u8>; 2],
    counts: (u64, u64),
}

impl<'p> PlaneWriter<'p> {
    fn has_line(&self, prefixes: &[&str]) -> bool {
        self.plane.plane.lines.iter().any(|line| prefixes.iter().any(|prefix| line.name.starts_with(prefix)))
    }

    fn write<F: TraceFormat<'p>>(&self, counts: &mut Counts, out: &mut (dyn Write + Send)) -> Result<()> {
        let (plane, mut head) = (self.plane.plane, Vec::new());
        counts.processes += 1;
        let process = counts.processes;
        let format = F::process(self.plane, process, &format!("{} {}", self.host.name, plane.name), &mut head)?;
        let mut reserve = |threads: u32| {
            counts.threads += threads;
            Track { process, thread: counts.threads - threads + 1 }
        };
        for (name, mut slices) in self.whole_tracks() {
            slices.retain(|(span, _)| {
                self.plane.filter.window.as_ref().is_none_or(|window| window.clip(*span).is_some())
            });
            slices.sort();
            let lanes = Lanes::of_unsorted(slices.iter().map(|(span, _)| *span).collect());
            let first = reserve(lanes.count());
            (0..lanes.count())
                .filter(|_| !slices.is_empty())
                .for_each(|lane| format.thread(first.plus(lane), &name, &mut head));
            slices.iter().for_each(|(span, name)| format.derived(first.plus(lanes.of(*span)), *span, name, &mut head));
        }
        out.write_all(&head)?;
        // Each line has its lanes, and then its op and scope tracks.
        let tracks: Vec<Track> = self.plane.lanes.iter().map(|lanes| reserve(lanes.count() + 2)).collect();
        let (mut is_named, mut held) = (vec![[false; 3]; tracks.len()], Vec::<Chunk>::new());
        let write = |chunk: Chunk| {
            let (line, lanes, mut names) = (&plane.lines[chunk.line], self.plane.lanes[chunk.line].count(), Vec::new());
            let parts = [
                (&chunk.events, 0..lanes, ""),
                (&chunk.derived[0], lanes..lanes + 1, " ops"),
                (&chunk.derived[1], lanes + 1..lanes + 2, " scopes"),
            ];
            for (is_named, (bytes, lanes, suffix)) in is_named[chunk.line].iter_mut().zip(parts) {
                if !bytes.is_empty() && !std::mem::replace(is_named, true) {
                    let name = if line.name.is_empty() {
                        format!("{}{suffix}", line.id)
                    } else {
                        format!("{}{suffix}", line.name)
                    };
                    lanes.for_each(|lane| format.thread(tracks[chunk.line].plus(lane), &name, &mut names));
                }
            }
            [&names, &chunk.derived[0], &chunk.derived[1]].into_iter().try_for_each(|bytes| out.write_all(bytes))?;
            (counts.events, counts.aggregates) = (counts.events + chunk.counts.0, counts.aggregates + chunk.counts.1);
            let is_last = chunk.is_last;
            if chunk.ends.is_empty() {
                out.write_all(&chunk.events)?
            } else {
                held.push(chunk)
            }
            if is_last { write_sorted(&std::mem::take(&mut held), out) } else { Ok(()) }
        };
        let derives = [
            plane.kind() == PlaneKind::Gpu && !self.has_line(&["XLA Ops", "TensorFlow Ops", "Framework Ops"]),
            !self.has_line(&["TensorFlow Name Scope", "Framework Name Scope"]),
        ];
        let read = |cache: &mut SiteCache, piece: &Piece| {
            self.encode(&format, tracks[piece.line_index], derives, cache, piece)
        };
        plane.scan(|_| true, Order::Stored, SiteCache::default, read, write).map(drop)
    }

    /// The tracks of steps and modules, unless the plane stores them.
    fn whole_tracks(&self) -> Vec<(String, Vec<(Timespan, String)>)> {
        let (plane, mut tracks) = (self.plane.plane, Vec::new());
        if !self.has_line(&["Steps", "Sparse Core Steps"]) {
            let name = |step: &Step| format!("{} {}", step.slowest().kind, step.number_or_index());
            let steps = self.outline.on_plane(self.host.name, plane);
            let steps = steps.into_iter().map(|(span, index)| (span, name(&self.steps[index])));
            tracks.push(("Steps".into(), steps.collect()));
        }
        let all = if self.has_line(&["XLA Modules"]) { &[] } else { self.outline.module_runs(self.host.name) };
        for runs in all.chunk_by(|a, b| a.0 == b.0) {
            let cpu = runs[0]
                .0
                .strip_prefix("/device:")
                .filter(|_| is_cpu_device(&runs[0].0) && plane.kind() == PlaneKind::Host);
            if cpu.is_some() || runs[0].0 == plane.name {
                let slices =
                    runs.iter().flat_map(|(_, module, spans)| spans.iter().map(|span| (*span, module.clone())));
                tracks
                    .push((cpu.map_or("XLA Modules".into(), |cpu| format!("XLA Modules on {cpu}")), slices.collect()));
            }
        }
        tracks
    }

    fn encode<F: TraceFormat<'p>>(
        &self,
        format: &F,
        track: Track,
        derives: [bool; 2],
        cache: &mut SiteCache,
        piece: &Piece,
    ) -> Result<Chunk> {
        let (plane, line) = (self.plane, piece.line_index);
        let (lanes, events) = (&plane.lanes[line], Vec::with_capacity(192 * piece.event_count()));
        let mut chunk = Chunk {
            line,
            is_last: piece.is_last,
            events,
            ends: Vec::new(),
            derived: Default::default(),
            counts: (0, 0),
        };
        let (mut ops, finds_ops) = (Vec::new(), derives.contains(&true) && plane.holds_ops(piece.line));
        let has_flows = !piece.line.is_derived() && (self.has_tpus || plane.stats.defines(CorrelationId));
        piece.for_each(|event| {
            let Some(span) = event.timespan().filter(|_| plane.filter.keeps(event)) else {
                chunk.counts.1 += u64::from(plane.filter.keeps(event));
                return Ok(());
            };
            let flow = if has_flows { self.flow(event)? } else { None };
            format.event(track.plus(lanes.of(span)), span, event, flow, &mut chunk.events)?;
            chunk.counts.0 += 1;
            if F::NEEDS_ORDER && lanes.is_unsorted {
                chunk.ends.push((span, chunk.events.len()));
            }
            if finds_ops && let Some((site, _)) = plane.op_of(cache, event)? {
                ops.extend((site.op.side == Side::Device && !site.op.is_container()).then_some((span, site)));
            }
            Ok(())
        })?;
        ops.sort_by_key(|(span, _)| *span);
        for (nth, path_of) in [op_path, scope_path].into_iter().enumerate().filter(|(nth, _)| derives[*nth]) {
            let track = track.plus(lanes.count() + nth as u32);
            nest(&ops, path_of)
                .into_iter()
                .for_each(|(span, name)| format.derived(track, span, name, &mut chunk.derived[nth]));
        }
        Ok(chunk)
    }

    fn flow(&self, event: &Event) -> Result<Option<Flow>> {
        let is_source = !self.plane.plane.kind().is_device();
        let context = if is_source { ProducerId } else { ConsumerId };
        let [launch, context] = self.plane.stats.pick(event.stats(), [CorrelationId, context])?.map(Value::bits);
        // The host's number keeps the ids of hosts apart, and the whole stays exact in JSON.
        let id = launch
            .or(context.filter(|_| self.has_tpus))
            .map(|id| (self.host_number << 40 ^ id ^ id >> 40) & ((1 << 53) - 1));
        Ok(id.map(|id| Flow { id, is_source }))
    }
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
