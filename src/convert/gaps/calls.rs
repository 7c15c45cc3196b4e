//! Finding the calls of a thread that take much of a gap.

use std::borrow::Cow;

use super::peers::GapPart;
use crate::convert::scopes::MAX_DEPTH;
use crate::timeline::spans::partition_near;
use crate::timeline::{Activity, Frame, LineClasses, LineId, Setting, ThreadEvent};
use crate::xplane::Timespan;

const NO_PARENT: u32 = u32::MAX;

/// The calls of one thread within a slab.
pub(super) struct Thread<'t> {
    pub line: LineId,
    /// In timeline order.
    pub calls: Cow<'t, [ThreadEvent]>,
    /// By name.
    frames: &'t [u32],
    classes: LineClasses<'t>,
    parents: Vec<u32>,
    /// For each call, the place of the first later one that is not within it.
    ends: Vec<u32>,
}

impl<'t> Thread<'t> {
    pub fn new(setting: &'t Setting, line: LineId, calls: Cow<'t, [ThreadEvent]>) -> Self {
        let mut parents = Vec::with_capacity(calls.len());
        let mut ends = vec![calls.len() as u32; calls.len()];
        let mut open = NO_PARENT;
        for (place, call) in (0..).zip(&*calls) {
            while open != NO_PARENT && !calls[open as usize].span.includes(call.span) {
                ends[open as usize] = place;
                open = parents[open as usize];
            }
            parents.push(open);
            open = place;
        }
        Self { line, calls, frames: setting.frames.on(line), classes: setting.classes.of_line(line), parents, ends }
    }

    #[inline]
    fn frame_at(&self, place: u32) -> u32 {
        self.frames[self.calls[place as usize].name as usize]
    }
}

/// The calls of one name under one stack, and their time within a gap.
#[derive(Clone, Copy)]
pub(super) struct Node {
    /// The stacks of a thread have a root without a parent.
    pub parent: Option<usize>,
    pub line: LineId,
    pub frame: u32,
    pub is_wait: bool,
    pub class: Activity,
    pub time_ps: u64,
    pub start_ps: i64,
}

/// The idle time of a gap, and room that one search leaves to the next.
#[derive(Default)]
pub(super) struct CallSearch<'s> {
    /// In order, each with the idle time of those before it.
    parts: Vec<(GapPart<'s>, u64)>,
    idle_ps: u64,
    idle_hull: Option<Timespan>,
    /// Where the last search of a thread's calls led.
    cursor: usize,
    /// By depth, the calls that began last before the gap.
    begun: Vec<u32>,
    /// The calls in the gap with their times, for one depth after another.
    members: Vec<(u32, u64)>,
    /// All 0 between searches.
    by_frame_ps: Vec<u64>,
}

/// What stays the same throughout one search.
struct Target<'t> {
    thread: &'t Thread<'t>,
    frames: &'t [Frame],
    gap: Timespan,
    least_ps: u64,
}

impl<'s> CallSearch<'s> {
    pub fn clear(&mut self) {
        self.parts.clear();
        self.idle_ps = 0;
        self.idle_hull = None;
    }

    /// Adds a later part of the gap.
    #[inline]
    pub fn add(&mut self, part: GapPart<'s>) {
        if let Some(idle) = part.idle_hull() {
            idle.extend(&mut self.idle_hull);
            self.parts.push((part, self.idle_ps));
            self.idle_ps = self.idle_ps.saturating_add(part.idle_before_ps(i64::MAX));
        }
    }

    /// The parts that have any idle time.
    pub fn parts(&self) -> impl Iterator<Item = &GapPart<'s>> {
        self.parts.iter().map(|(part, _)| part)
    }

    /// The start of the idle time, and its length.
    pub fn idle(&self) -> (Option<i64>, u64) {
        (self.idle_hull.map(Timespan::begin_ps), self.idle_ps)
    }

    /// The idle time up to an instant.
    #[inline(always)]
    fn time_before_ps(&self, at_ps: i64) -> u64 {
        if let [(only, _)] = &self.parts[..] {
            return only.idle_before_ps(at_ps.max(only.span.begin_ps()));
        }
        let begun = &self.parts[..self.parts.partition_point(|(part, _)| part.span.begin_ps() <= at_ps)];
        begun.last().map_or(0, |(last, before_ps)| before_ps.saturating_add(last.idle_before_ps(at_ps)))
    }

    /// Appends a root for the thread, and a node for each stack that has more than `least_ps` of the idle time.
    pub fn find(&mut self, thread: &Thread, frames: &[Frame], least_ps: u64, nodes: &mut Vec<Node>) {
        let Some(gap) = self.idle_hull else { return };
        self.by_frame_ps.resize(frames.len(), 0);
        self.cursor = partition_near(&thread.calls, self.cursor, |call| call.span.begin_ps() <= gap.begin_ps());
        self.begun.clear();
        let parent_of = |&call: &u32| Some(thread.parents[call as usize]).filter(|&parent| parent != NO_PARENT);
        self.begun.extend(std::iter::successors((self.cursor as u32).checked_sub(1), parent_of));
        self.begun.reverse();
        let target = Target { thread, frames, gap, least_ps };
        self.members.clear();
        self.add_members(&target, 0..thread.calls.len() as u32, 0);
        let time_ps = self.members.iter().fold(0, |sum_ps: u64, (_, time_ps)| sum_ps.saturating_add(*time_ps));
        let start_ps = gap.begin_ps();
        nodes.push(Node {
            parent: None,
            line: thread.line,
            frame: 0,
            is_wait: false,
            class: Activity::Idle,
            time_ps,
            start_ps,
        });
        self.descend(&target, nodes.len() - 1, 0, 0, nodes);
    }

    /// Adds the outermost calls in the gap among those at some places.
    #[inline]
    fn add_members(&mut self, target: &Target, places: std::ops::Range<u32>, depth: usize) {
        let mut place = self.begun.get(depth).copied().filter(|begun| places.contains(begun)).unwrap_or(places.start);
        while place < places.end {
            let span = target.thread.calls[place as usize].span;
            if span.begin_ps() >= target.gap.end_ps() {
                break;
            }
            let time_ps = self.time_before_ps(span.end_ps()) - self.time_before_ps(span.begin_ps());
            self.members.extend((time_ps > 0).then_some((place, time_ps)));
            place = target.thread.ends[place as usize];
        }
    }

    /// The members from `first` on are the calls directly under a node. It recurses as deep as a stack may be.
    fn descend(&mut self, target: &Target, parent: usize, first: usize, depth: usize, nodes: &mut Vec<Node>) {
        let Target { thread, frames, gap, least_ps } = *target;
        let end = self.members.len();
        for &(place, time_ps) in &self.members[first..] {
            let sum_ps = &mut self.by_frame_ps[thread.frame_at(place) as usize];
            *sum_ps = sum_ps.saturating_add(time_ps);
        }
        let first_node = nodes.len();
        for &(place, _) in &self.members[first..] {
            let frame = thread.frame_at(place);
            let time_ps = std::mem::take(&mut self.by_frame_ps[frame as usize]);
            if time_ps > least_ps {
                let ThreadEvent { span, name, .. } = thread.calls[place as usize];
                let class = thread.classes.of(span, name);
                let is_wait = frames[frame as usize].is_wait;
                let start_ps = span.begin_ps().max(gap.begin_ps());
                nodes.push(Node { parent: Some(parent), line: thread.line, frame, is_wait, class, time_ps, start_ps });
            }
        }
        for node in first_node..nodes.len() {
            let frame = nodes[node].frame;
            if frames[frame as usize].is_leaf || depth + 1 >= MAX_DEPTH {
                continue;
            }
            for member in first..end {
                let place = self.members[member].0;
                if thread.frame_at(place) == frame {
                    self.add_members(target, place + 1..thread.ends[place as usize], depth + 1);
                }
            }
            self.descend(target, node, end, depth + 1, nodes);
            self.members.truncate(end);
        }
    }
}
