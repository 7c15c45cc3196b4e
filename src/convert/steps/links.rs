//! Which step caused a piece of device work.
//!
//! A kernel leads to its launch, and a TPU program to where it was enqueued. That is a point on a host thread. If no
//! marker on that thread covers it, the innermost consumer around it leads to its producer, and so on back. Where the
//! chain breaks, the marker that covers the time decides.

use std::cell::Cell;

use anyhow::Result;
use rayon::prelude::*;

use super::devices::DeviceOp;
use super::markers::{Marker, Threads};
use crate::convert::lists::{append, partition_near};
use crate::convert::nesting::innermost;
use crate::convert::ops::{Activity, Cause};
use crate::xplane::StatType::*;
use crate::xplane::{Event, Order, Piece, Timespan, Value};

/// Context types of our own, beside those that profiles store.
const TPU_RUN: u64 = u64::MAX;

/// The host keeps only the low bits of a TPU's run id.
const RUN_ID_MASK: u64 = (1 << 27) - 1;

type Context = (u64, u64);

pub(super) fn tpu_run(device_ordinal: u64, run_id: u64) -> Context {
    (TPU_RUN, device_ordinal << 27 | run_id & RUN_ID_MASK)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Point {
    at_ps: i64,
    line: u32,
}

/// The host's call that starts a kernel or a copy.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Launch {
    correlation: u32,
    pub point: Point,
    /// What the call's name says of a copy's direction.
    pub direction: Option<Activity>,
}

/// What some events of one line have to do with others.
#[derive(Default)]
struct Ties {
    launches: Vec<Launch>,
    producers: Vec<(Context, Point)>,
    consumers: Vec<(Timespan, Context)>,
    /// A thread pool's task starts with a context, and lasts until the next event without one.
    region_edges: Vec<(Timespan, Option<Context>)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Named {
    Other,
    Copy(Activity),
    EnqueueProgram,
    StartRegion,
    StopRegion,
}

#[derive(Default)]
pub(super) struct Links {
    launches: Vec<Launch>,
    producers: Vec<(Context, Point)>,
    /// For each line, its consumers in timeline order.
    consumers: Vec<Vec<(Timespan, Context)>>,
}

impl Links {
    pub fn read(threads: &[Threads]) -> Result<Self> {
        let mut links = Self::default();
        for plane in threads {
            let named = plane.events.map(|metadata| named(&metadata.name()));
            let read = |_: &mut (), piece: &Piece| {
                let (mut ties, line) = (Ties::default(), plane.first_line + piece.line_index as u32);
                piece.for_each(|event| ties.add(plane, line, event, named[plane.events.index(event)]))?;
                Ok((piece.line_index, piece.share_read, ties))
            };
            let mut lines = vec![(Vec::new(), Vec::new()); plane.plane.lines.len()];
            let keep = |(line, share_read, ties): (usize, f64, Ties)| {
                append(&mut links.launches, ties.launches, share_read);
                append(&mut links.producers, ties.producers, share_read);
                append(&mut lines[line].0, ties.consumers, share_read);
                append(&mut lines[line].1, ties.region_edges, share_read);
                Ok(())
            };
            plane.plane.scan(|_| true, Order::Interleaved, || (), read, keep)?;
            links.consumers.par_extend(lines.into_par_iter().map(|(consumers, edges)| with_regions(consumers, edges)));
        }
        rayon::join(|| links.launches.par_sort_unstable(), || links.producers.par_sort_unstable());
        Ok(links)
    }

    /// Finds the launches of ops, quickest if they are asked for in order.
    pub fn launch_finder<'l>(&'l self) -> impl FnMut(&DeviceOp) -> Option<&'l Launch> {
        let mut place = 0;
        move |op| {
            let key = (op.cause.correlation()?, op.span.begin_ps());
            place = partition_near(&self.launches, place, |launch| (launch.correlation, launch.point.at_ps) <= key);
            cause_at(&self.launches, place).find(|launch| launch.correlation == key.0)
        }
    }

    pub fn producer(&self, context: Context, consumer_begin_ps: i64) -> Option<Point> {
        let place =
            self.producers.partition_point(|(ours, point)| (*ours, point.at_ps) <= (context, consumer_begin_ps));
        cause_at(&self.producers, place).find(|(ours, _)| *ours == context).map(|(_, point)| *point)
    }
}

/// Ids can be used again, so the cause is the last one before its effect. Clocks differ a little, so if there is none
/// before, it is the first.
fn cause_at<T>(sorted: &[T], effect_place: usize) -> impl Iterator<Item = &T> {
    sorted[effect_place.saturating_sub(1)..].iter().take(2)
}

fn named(name: &str) -> Named {
    match name {
        "DoEnqueueProgram" => Named::EnqueueProgram,
        "ThreadpoolListener::StartRegion" => Named::StartRegion,
        "ThreadpoolListener::StopRegion" => Named::StopRegion,
        _ if name.len() < 40 && name.contains("emcpy") => Activity::of_copy(name).map_or(Named::Other, Named::Copy),
        _ => Named::Other,
    }
}

impl Ties {
    #[inline(always)]
    fn add(&mut self, plane: &Threads, line: u32, event: &Event, named: Named) -> Result<()> {
        let Some(span) = event.timespan() else { return Ok(()) };
        if named == Named::StopRegion {
            self.region_edges.push((span, None));
            return Ok(());
        }
        let wanted = [CorrelationId, ProducerType, ProducerId, ConsumerType, ConsumerId];
        let [correlation, producer_type, producer, consumer_type, consumer] =
            plane.stats.pick(event.stats(), wanted)?.map(Value::bits);
        let (mut produced, consumed) = (producer_type.zip(producer), consumer_type.zip(consumer));
        // Older TPU runtimes store no context here, and neither do their programs.
        if named == Named::EnqueueProgram && produced.is_none() {
            let [ordinal, run_id] = plane.stats.pick(event.stats(), [DeviceOrdinal, RunId])?.map(Value::bits);
            produced = run_id.map(|run_id| tpu_run(ordinal.unwrap_or(0), run_id));
        }
        let point = Point { at_ps: span.begin_ps(), line };
        match (correlation.map(Cause::id), named) {
            (Some(correlation), Named::Copy(direction)) => {
                self.launches.push(Launch { correlation, point, direction: Some(direction) })
            }
            (Some(correlation), _) => self.launches.push(Launch { correlation, point, direction: None }),
            (None, Named::StartRegion) => self.region_edges.extend(consumed.map(|context| (span, Some(context)))),
            (None, _) => {
                self.producers.extend(produced.map(|context| (context, point)));
                self.consumers.extend(consumed.map(|context| (span, context)));
            }
        }
        Ok(())
    }
}

/// A line's consumers and regions, in timeline order.
fn with_regions(
    mut consumers: Vec<(Timespan, Context)>,
    mut edges: Vec<(Timespan, Option<Context>)>,
) -> Vec<(Timespan, Context)> {
    // A region that stops as the next one starts comes first.
    edges.sort_by_key(|(span, context)| (span.begin_ps(), context.is_some()));
    let mut open = Vec::new();
    consumers.reserve_exact(edges.len() / 2);
    for (span, context) in edges {
        match context {
            Some(context) => open.push((span, context)),
            None => consumers.extend(open.pop().map(|(start, context)| (start.hull(span), context))),
        }
    }
    consumers.sort();
    consumers
}

/// Stretches of time that do not overlap, each with a number.
struct Stretches {
    spans: Vec<(Timespan, u32)>,
    /// Where the last question led.
    place: Cell<usize>,
}

impl Stretches {
    /// Each instant goes to the span that started last.
    pub fn new(spans_in_order: impl IntoIterator<Item = (Timespan, u32)>) -> Self {
        let mut stretches = Vec::new();
        innermost(spans_in_order, |span, number| stretches.push((span, number)));
        Self { spans: stretches, place: 0.into() }
    }

    /// A stretch includes its end, unless the next one starts there.
    pub fn at(&self, at_ps: i64) -> Option<u32> {
        self.place.set(partition_near(&self.spans, self.place.get(), |(span, _)| span.begin_ps() <= at_ps));
        self.spans[..self.place.get()].last().filter(|(span, _)| at_ps <= span.end_ps()).map(|(_, number)| *number)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Unknown,
    /// Meeting this again means that the links form a cycle.
    BeingFollowed,
    Step(Option<u32>),
}

/// Follows links back to markers, and remembers the answer for each consumer on the way.
pub(super) struct Tracer<'l> {
    links: &'l Links,
    all_markers: Stretches,
    /// For each line: its markers, and its consumers that have a producer.
    lines: Vec<(Stretches, Stretches)>,
    /// For each such consumer: its span, its producer, and its step.
    consumers: Vec<(Timespan, Point, Answer)>,
}

impl<'l> Tracer<'l> {
    /// `markers` are in timeline order, each with the index of its step.
    pub fn new(links: &'l Links, markers: &[(&Marker, u32)]) -> Self {
        let mut by_line = vec![Vec::new(); links.consumers.len()];
        for (marker, step) in markers {
            by_line.get_mut(marker.line as usize).into_iter().for_each(|line| line.push((marker.span, *step)));
        }
        let resolve = |line: &Vec<(Timespan, Context)>| {
            let resolved = line.iter().filter_map(|&(span, context)| {
                Some((span, links.producer(context, span.begin_ps())?, Answer::Unknown))
            });
            resolved.collect::<Vec<_>>()
        };
        let (mut lines, mut consumers) = (Vec::new(), Vec::new());
        for (markers, resolved) in by_line.into_iter().zip(links.consumers.par_iter().map(resolve).collect::<Vec<_>>())
        {
            let spans = resolved.iter().map(|(span, ..)| *span).zip(consumers.len() as u32..);
            lines.push((Stretches::new(markers), Stretches::new(spans)));
            consumers.extend(resolved);
        }
        Self {
            links,
            all_markers: Stretches::new(markers.iter().map(|(marker, step)| (marker.span, *step))),
            lines,
            consumers,
        }
    }

    pub fn links(&self) -> &'l Links {
        self.links
    }

    /// The step whose marker covers a time, on any thread.
    pub fn step_at(&self, at_ps: i64) -> Option<u32> {
        self.all_markers.at(at_ps)
    }

    /// The step that caused what happened at a point.
    pub fn step_of(&mut self, start: Point) -> Option<u32> {
        let (mut point, mut path) = (start, Vec::new());
        let mut step = loop {
            let (markers, consumers) = &self.lines[point.line as usize];
            let (None, Some(consumer)) = (markers.at(point.at_ps), consumers.at(point.at_ps)) else {
                break markers.at(point.at_ps);
            };
            let (_, producer, answer) = &mut self.consumers[consumer as usize];
            match *answer {
                Answer::Step(step) => break step,
                Answer::BeingFollowed => break None,
                Answer::Unknown => (*answer, point) = (Answer::BeingFollowed, *producer),
            }
            path.push(consumer as usize);
        };
        for consumer in path.into_iter().rev() {
            step = step.or_else(|| self.step_at(self.consumers[consumer].1.at_ps));
            self.consumers[consumer].2 = Answer::Step(step);
        }
        step.or_else(|| self.step_at(start.at_ps))
    }

    /// Each consumer on the host that a step caused.
    pub fn caused_spans(&mut self) -> Vec<(Timespan, u32)> {
        let consumers = 0..self.consumers.len();
        consumers.filter_map(|index| Some((self.consumers[index].0, self.step_of(self.consumers[index].1)?))).collect()
    }
}
