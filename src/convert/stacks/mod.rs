//! Time by call stack: the host's as it was recorded, and the devices' as the compiler kept it.

use foldhash::HashMap;

use super::ops::{OpStats, OpTime};
use super::scopes::{Branch, MAX_DEPTH, Tree, divided};
use super::steps::FoundSteps;
use crate::timeline::{EventKind, Frames, Op, Scene, SceneFold, Setting, Side, WantedThreads, Wants, file_name};
use crate::xplane::Timespan;

/// The time of one call path.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallTime {
    /// On the host its calls, and on a device the executions of its ops.
    pub occurrences: u64,
    /// With what it calls.
    pub total_ps: u128,
    /// Without that.
    pub self_ps: u128,
}

impl CallTime {
    fn add(&mut self, other: Self) {
        self.occurrences = self.occurrences.saturating_add(other.occurrences);
        self.total_ps += other.total_ps;
        self.self_ps += other.self_ps;
    }
}

/// The call tree of the threads of some hosts.
#[derive(Default)]
pub(super) struct HostStacks(Tree<CallTime>);

/// The calls within some slabs, by their frames. A node comes after its parent, and the first is the root.
pub(super) struct SlabCalls {
    nodes: Vec<(usize, u32, CallTime)>,
    children: HashMap<(usize, u32), usize>,
    /// For each frame, the node that it last had. Most frames have one caller.
    last_nodes: Vec<usize>,
}

/// Builds the call tree of a process's threads. The survey must keep all calls.
pub(super) struct StackFold {
    /// The selected planes of threads.
    planes: Vec<usize>,
}

impl StackFold {
    /// Nothing, if none of its threads is selected.
    pub fn new(FoundSteps { survey, process, .. }: &FoundSteps) -> Option<Self> {
        let is_selected = |&plane: &usize| survey.timeline.host.wants_device(&survey.timeline.planes[plane].plane.name);
        let planes: Vec<usize> = process.threads.iter().copied().filter(is_selected).collect();
        (!planes.is_empty()).then_some(Self { planes })
    }
}

impl SceneFold for StackFold {
    type Part = SlabCalls;
    type Sums = SlabCalls;
    type Outcome = HostStacks;

    fn wants(&self) -> Wants {
        Wants { threads: WantedThreads::All, ..Wants::default() }
    }

    fn start(&self, setting: &Setting) -> SlabCalls {
        SlabCalls::new(&setting.frames)
    }

    fn read(&self, scene: &Scene) -> SlabCalls {
        let Setting { survey, frames, .. } = scene.setting;
        let slab = scene.slab;
        let mut calls = SlabCalls::new(frames);
        for (&line, events) in &scene.threads {
            let plane = &survey.timeline.planes[line.plane as usize];
            if !self.planes.contains(&plane.index) {
                continue;
            }
            let numbers = frames.on(line);
            let own = events.iter().filter(|event| event.kind != EventKind::Instruction);
            let own = own.map(|event| (event.span, numbers[event.name as usize]));
            let until_stop = frames.until_stop(line);
            let here = |span: Timespan| span.intersection(slab.span);
            // Asking the window about each call would take most of the time, and few slabs are at one of its edges.
            if plane.window.as_ref().is_none_or(|window| window.surrounds(slab.span)) {
                let is_begun_here = |span: Timespan| slab.has(span.begin_ps());
                calls.add_line(own, until_stop, is_begun_here, |span| here(span).map_or(0, Timespan::duration_ps));
            } else {
                let is_begun_here = |span: Timespan| plane.clip(span).is_some_and(|inside| slab.has(inside.begin_ps()));
                calls.add_line(own, until_stop, is_begun_here, |span| {
                    here(span).map_or(0, |here| plane.selected_ps(here))
                });
            }
        }
        calls
    }

    fn merge(&self, all: &mut SlabCalls, calls: SlabCalls) {
        let mut places = vec![0];
        for &(parent, frame, time) in &calls.nodes[1..] {
            let node = all.child(places[parent], frame);
            all.nodes[node].2.add(time);
            places.push(node);
        }
    }

    fn finish(self, all: SlabCalls, setting: &Setting) -> HostStacks {
        let mut tree = Tree::<CallTime>::default();
        let mut places = vec![Tree::<CallTime>::root(Side::Host)];
        for &(parent, frame, time) in &all.nodes[1..] {
            let node = tree.child(places[parent], &setting.frames.frames[frame as usize].label);
            tree.sums(node).add(time);
            places.push(node);
        }
        HostStacks(tree)
    }
}

impl HostStacks {
    pub fn merge(&mut self, other: Self) {
        if self.0.is_empty() {
            *self = other;
        } else {
            self.0.merge(other.0, false, CallTime::add);
        }
    }

    /// With the stacks of the device ops, whose fusions are shared among their origins.
    pub fn with_ops(mut self, stats: &OpStats) -> Vec<Branch<CallTime>> {
        for OpTime { op, time } in stats.ops.iter().filter(|row| row.op.side == Side::Device) {
            let (stacks, weights) = weighted_stacks(op);
            let mut counted = Vec::<&[&str]>::new();
            for (stack, self_ps) in stacks.iter().zip(divided(time.self_ps, &weights)) {
                // An execution counts once in each function, however many of its origins are in that.
                let shared = |other: &&[&str]| stack.iter().zip(*other).take_while(|(a, b)| a == b).count();
                let mut depths_counted = counted.iter().map(shared).max().unwrap_or(0);
                self.0.add_path(Side::Device, stack.iter().copied(), |sum, is_own| {
                    let occurrences = if depths_counted > 0 { 0 } else { time.occurrences };
                    depths_counted = depths_counted.saturating_sub(1);
                    sum.add(CallTime { occurrences, total_ps: self_ps, self_ps: if is_own { self_ps } else { 0 } });
                });
                counted.push(stack);
            }
        }
        self.0.into_branches(|time| time.total_ps)
    }
}

/// Without a stack, an op's source line stands for one.
fn weighted_stacks(op: &Op) -> (Vec<Vec<&str>>, Vec<u128>) {
    let fallback = op.source.as_deref().map_or("(no stack)", file_name);
    let origins = op.detail.iter().flat_map(|detail| &detail.origins).map(|(origin, weight)| {
        let stack: Vec<&str> = origin.stack.iter().take(MAX_DEPTH).map(|function| &**function).collect();
        (if stack.is_empty() { vec![fallback] } else { stack }, u128::from(*weight))
    });
    let both: (Vec<_>, Vec<_>) = origins.unzip();
    if both.0.is_empty() { (vec![vec![fallback]], vec![1]) } else { both }
}

impl SlabCalls {
    fn new(frames: &Frames) -> Self {
        Self {
            nodes: vec![(usize::MAX, 0, CallTime::default())],
            children: HashMap::default(),
            last_nodes: vec![0; frames.frames.len()],
        }
    }

    /// The node of a frame under another node, which is made if it is missing.
    #[inline(always)]
    fn child(&mut self, parent: usize, frame: u32) -> usize {
        let node = self.last_nodes[frame as usize];
        if self.nodes[node].0 == parent { node } else { self.look_up(parent, frame) }
    }

    #[inline(never)]
    fn look_up(&mut self, parent: usize, frame: u32) -> usize {
        let node = *self.children.entry((parent, frame)).or_insert_with(|| {
            self.nodes.push((parent, frame, CallTime::default()));
            self.nodes.len() - 1
        });
        self.last_nodes[frame as usize] = node;
        node
    }

    /// `events` are in timeline order, each with its frame. `measure` gives the time of a span that counts here.
    fn add_line(
        &mut self,
        events: impl Iterator<Item = (Timespan, u32)>,
        until_stop: impl Fn(Timespan, u32) -> Timespan,
        is_begun_here: impl Fn(Timespan) -> bool,
        measure: impl Fn(Timespan) -> u64,
    ) {
        // The calls that are under way, each with its node and with the time up to which its callees reach.
        let mut open = Vec::<(Timespan, usize, i64)>::new();
        for (span, frame) in events {
            while open.pop_if(|(outer, ..)| !outer.includes(span)).is_some() {}
            let parent = open.last().map_or(0, |(_, node, _)| *node);
            let counted = until_stop(span, frame);
            let time_ps = measure(counted);
            // JAX records each call of a function twice, one within the other.
            let is_repeat = parent > 0 && self.nodes[parent].1 == frame;
            if is_repeat || open.len() >= MAX_DEPTH || (time_ps == 0 && !is_begun_here(span)) {
                continue;
            }
            if let Some((_, _, covered_to_ps)) = open.last_mut() {
                let uncovered = Timespan::between(span.begin_ps().max(*covered_to_ps), counted.end_ps());
                let own_ps = &mut self.nodes[parent].2.self_ps;
                *own_ps = own_ps.saturating_sub(measure(uncovered).into());
                *covered_to_ps = uncovered.end_ps();
            }
            let node = self.child(parent, frame);
            let occurrences = is_begun_here(span).into();
            self.nodes[node].2.add(CallTime { occurrences, total_ps: time_ps.into(), self_ps: time_ps.into() });
            open.push((span, node, span.begin_ps()));
        }
    }
}
