//! Which step caused a piece of device work.
//!
//! A kernel leads to its launch, and a TPU program to where it was enqueued. That is a point on a host thread. If no
//! marker on that thread covers it, the innermost consumer around it leads to its producer, and so on back. Where the
//! chain breaks, the marker that covers the time decides.

use anyhow::Result;
use rayon::prelude::*;

use super::markers::{Marker, Threads};
use crate::convert::nesting::{innermost, pick_events};
use crate::convert::ops::{Activity, Cause};
use crate::xplane::StatType::*;
use crate::xplane::{Event, Timespan, Value};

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

/// What one host event has to do with others.
#[derive(Clone, Copy)]
enum Tie {
    Launches(u32, Option<Activity>),
    /// The contexts that it produces and consumes.
    Contexts(Option<Context>, Option<Context>),
    /// A thread pool's task starts, and lasts until the next `RegionStops`.
    RegionStarts(Context),
    RegionStops,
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
            let named: Vec<Named> = plane.events.iter().map(|metadata| named(&metadata.name())).collect();
            let pick = |_: &mut (), event: &Event, span| {
                Ok(read_tie(plane, event, named[plane.events.index(event)])?.map(|tie| (span, tie)))
            };
            for (line, ties) in (plane.first_line..).zip(pick_events(plane.plane, |_| true, || (), pick)?) {
                links.add_line(line, ties);
            }
        }
        links.launches.par_sort_unstable();
        links.producers.par_sort_unstable();
        Ok(links)
    }

    fn add_line(&mut self, line: u32, mut ties: Vec<(Timespan, Tie)>) {
        // A region that stops as the next one starts comes first.
        ties.sort_by_key(|(span, tie)| (span.begin_ps(), !matches!(tie, Tie::RegionStops)));
        let (mut consumers, mut open_regions) = (Vec::new(), Vec::new());
        for (span, tie) in ties {
            let point = Point { at_ps: span.begin_ps(), line };
            match tie {
                Tie::Launches(correlation, direction) => self.launches.push(Launch { correlation, point, direction }),
                Tie::Contexts(produced, consumed) => {
                    self.producers.extend(produced.map(|context| (context, point)));
                    consumers.extend(consumed.map(|context| (span, context)));
                }
                Tie::RegionStarts(context) => open_regions.push((span, context)),
                Tie::RegionStops => {
                    consumers.extend(open_regions.pop().map(|(start, context)| (start.hull(span), context)))
                }
            }
        }
        consumers.sort();
        self.consumers.push(consumers);
    }

    pub fn launch(&self, correlation: u32, kernel_begin_ps: i64) -> Option<&Launch> {
        latest_before(&self.launches, correlation, kernel_begin_ps, |launch| (launch.correlation, launch.point))
    }

    pub fn producer(&self, context: Context, consumer_begin_ps: i64) -> Option<Point> {
        latest_before(&self.producers, context, consumer_begin_ps, |entry| *entry).map(|(_, point)| *point)
    }
}

/// Ids can be used again, so the cause is the last one before its effect. Clocks differ a little, so if there is none
/// before, it is the first.
fn latest_before<T, K: Ord>(sorted: &[T], key: K, at_ps: i64, parts: impl Fn(&T) -> (K, Point)) -> Option<&T> {
    let after = sorted.partition_point(|entry| {
        let (ours, point) = parts(entry);
        (&ours, point.at_ps) <= (&key, at_ps)
    });
    sorted[after.saturating_sub(1)..].iter().take(2).find(|entry| parts(entry).0 == key)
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

#[inline(always)]
fn read_tie(plane: &Threads, event: &Event, named: Named) -> Result<Option<Tie>> {
    if named == Named::StopRegion {
        return Ok(Some(Tie::RegionStops));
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
    Ok(match (correlation, named) {
        (Some(correlation), Named::Copy(direction)) => Some(Tie::Launches(Cause::id(correlation), Some(direction))),
        (Some(correlation), _) => Some(Tie::Launches(Cause::id(correlation), None)),
        (None, Named::StartRegion) => consumed.map(Tie::RegionStarts),
        (None, _) => produced.or(consumed).map(|_| Tie::Contexts(produced, consumed)),
    })
}

/// Stretches of time that do not overlap, each with a number.
#[derive(Default)]
pub(super) struct Stretches(Vec<(Timespan, u32)>);

impl Stretches {
    /// Each instant goes to the span that started last.
    pub fn new(spans_in_order: impl IntoIterator<Item = (Timespan, u32)>) -> Self {
        let mut stretches = Vec::new();
        innermost(spans_in_order, |span, number| stretches.push((span, number)));
        Self(stretches)
    }

    /// A stretch includes its end, unless the next one starts there.
    pub fn at(&self, at_ps: i64) -> Option<u32> {
        let before = &self.0[..self.0.partition_point(|(span, _)| span.begin_ps() <= at_ps)];
        before.last().filter(|(span, _)| at_ps <= span.end_ps()).map(|(_, number)| *number)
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
