//! The gaps of each device within one slab of a sweep.

use std::borrow::Cow;
use std::cell::OnceCell;

use foldhash::HashMap;

use super::calls::{CallSearch, Thread};
use super::causes::{Causes, Ending, IsListed, LONGEST_QUEUED_GAP_PS, Reason};
use super::evidence::{BLOCKING_CLASSES, Evidence};
use super::peers::{Blocking, Peers, Summed};
use crate::timeline::spans::{Coverage, partition_near, push_joined};
use crate::timeline::{
    Activity, DeviceKind, EventKind, Launch, ModuleRun, PlacedOp, Process, Scene, SelectedTime, ThreadEvent,
};
use crate::xplane::Timespan;

pub(super) struct GapReader<'r> {
    pub process: &'r Process,
    /// For each device, in timeline order.
    pub runs: &'r [Vec<ModuleRun>],
    pub lanes: Vec<Lane<'r>>,
    /// Shorter gaps are not looked into.
    pub least_gap_ps: u64,
    /// Whether the threads record any launch.
    pub has_launches: bool,
    pub is_listed: Option<IsListed<'r>>,
}

/// A selected device. A process without devices has one in its host's ops, if those are asked about.
pub(super) struct Lane<'l> {
    /// Its place in the process.
    pub device: usize,
    pub selected: SelectedTime<'l>,
    /// It runs nothing outside this time, and so has no gap there.
    pub reach: Option<Timespan>,
    pub warm_up_end_ps: Option<i64>,
}

/// The part of a gap that is within one slab.
#[derive(Default)]
pub(in crate::convert) struct OpenGap {
    pub(super) evidence: Evidence,
    /// The time in which other devices computed, and its start.
    pub peer_ps: u64,
    pub peer_start_ps: Option<i64>,
    /// While the gap is short, the launches that ended in it. The op that ends it can start in a later slab.
    launches: Vec<Launch>,
}

impl OpenGap {
    pub fn extend(&mut self, later: &Self) {
        self.evidence.extend(&later.evidence);
        self.peer_ps = self.peer_ps.saturating_add(later.peer_ps);
        self.peer_start_ps = self.peer_start_ps.or(later.peer_start_ps);
        if self.is_short() {
            self.launches.extend(&later.launches);
        } else {
            self.launches = Vec::new();
        }
    }

    fn is_short(&self) -> bool {
        self.evidence.idle_ps.saturating_add(self.peer_ps) < LONGEST_QUEUED_GAP_PS
    }

    /// The ending of a later slab, with its launch if that was within this gap.
    pub(super) fn complete(&self, ending: Ending) -> Ending {
        let launch = self.launches.iter().find(|(id, ..)| Some(*id) == ending.missing_launch);
        launch.map_or(ending, |&(_, end_ps, line)| Ending {
            launch_end_ps: Some(end_ps),
            missing_launch: None,
            line: Some(line),
            ..ending
        })
    }
}

/// What one device did in a slab.
pub(in crate::convert) struct LaneGaps {
    /// Up to its first op, or all of the slab.
    pub leading: OpenGap,
    /// If it ran anything: what ended the leading gap, and the gap after its last op.
    pub(super) rest: Option<(Ending, OpenGap)>,
    pub causes: Causes,
}

/// What the host and all devices did in a slab.
struct Context<'c> {
    scene: &'c Scene<'c>,
    threads: Vec<Thread<'c>>,
    /// The start of each call, and its thread's place.
    starts: OnceCell<Vec<(i64, u32)>>,
    blocking: Blocking,
    compute: Peers,
    /// For a TPU that is at a barrier in the slab, that time and the time in which any device computes.
    with_barriers: HashMap<usize, Peers>,
}

/// A walk along one lane. Its questions come in the order of time, so each starts where the last one led.
struct Walk<'w, 's> {
    reader: &'w GapReader<'w>,
    context: &'w Context<'w>,
    lane: &'w Lane<'w>,
    /// A GPU's are of no use, since a launch can come in the middle of one.
    runs: &'w [ModuleRun],
    is_gpu: bool,
    peers: &'w Peers,
    search: &'s mut CallSearch<'w>,
    run_place: usize,
    peer_place: usize,
    launch_place: usize,
    blocking_places: [usize; BLOCKING_CLASSES.len()],
}

impl GapReader<'_> {
    /// Each lane comes with its place.
    pub fn read<'r>(&'r self, scene: &Scene) -> Vec<(usize, LaneGaps)> {
        let slab = scene.slab.span;
        let context = self.context(scene);
        let host_ops = if self.stands_in() { host_ops(scene) } else { Vec::new() };
        let mut search = CallSearch::default();
        let read_lane = |(place, lane): (usize, &'r Lane)| {
            let is_gpu = self.process.devices.get(lane.device).is_some_and(|device| device.id.kind == DeviceKind::Gpu);
            let walk = Walk {
                reader: self,
                context: &context,
                lane,
                runs: self.runs.get(lane.device).filter(|_| !is_gpu).map_or(&[], Vec::as_slice),
                is_gpu,
                peers: context.with_barriers.get(&lane.device).unwrap_or(&context.compute),
                search: &mut search,
                run_place: 0,
                peer_place: 0,
                launch_place: 0,
                blocking_places: Default::default(),
            };
            let ops = if self.stands_in() { &host_ops } else { scene.ops_of(lane.device) };
            (place, walk.read(slab, ops))
        };
        let touches = |reach: Timespan| reach.begin_ps() <= slab.end_ps() && slab.begin_ps() <= reach.end_ps();
        self.lanes.iter().enumerate().filter(|(_, lane)| lane.reach.is_some_and(touches)).map(read_lane).collect()
    }

    /// Whether the ops on the threads stand in for a device.
    pub fn stands_in(&self) -> bool {
        self.process.devices.is_empty()
    }

    fn context<'c>(&self, scene: &'c Scene<'c>) -> Context<'c> {
        let setting = scene.setting;
        let thread = |(&line, events): (_, &'c Vec<ThreadEvent>)| {
            let classes = setting.classes.of_line(line);
            let is_call = |event: &ThreadEvent| {
                event.kind != EventKind::Wrapper && !(self.stands_in() && classes.is_computing_op(event.name))
            };
            let mut calls = Cow::from(events);
            if !events.iter().all(is_call) {
                calls.to_mut().retain(is_call);
            }
            Thread::new(setting, line, calls)
        };
        let blocking = BLOCKING_CLASSES.map(|wanted| {
            let found = scene.classes.iter().find(|(class, _)| *class == wanted);
            found.map(|(_, coverage)| Summed::new(coverage)).unwrap_or_default()
        });
        let mut compute = Vec::new();
        let is_alone = |lane: &Lane| scene.ops.keys().all(|&device| device == lane.device);
        if !self.lanes.iter().all(is_alone) {
            for op in scene.ops.values().flatten().filter(|op| op.activity == Activity::DeviceCompute) {
                push_joined(&mut compute, op.span);
            }
        }
        let compute = Coverage::from(compute);
        let barriers = scene.barriers.iter().filter(|(_, spans)| !spans.is_empty());
        Context {
            scene,
            threads: scene.threads.iter().filter(|(line, _)| setting.classes.may_drive(**line)).map(thread).collect(),
            starts: OnceCell::new(),
            blocking,
            with_barriers: barriers
                .map(|(&device, spans)| (device, Peers::new(&[spans, compute.spans()].concat().into())))
                .collect(),
            compute: Peers::new(&compute),
        }
    }
}

/// The framework ops that do their work on the threads, in timeline order.
fn host_ops(scene: &Scene) -> Vec<PlacedOp> {
    let mut spans = Vec::new();
    for (&line, events) in &scene.threads {
        let classes = scene.setting.classes.of_line(line);
        let ops = events.iter().filter(|event| classes.is_computing_op(event.name));
        spans.extend(ops.map(|event| event.span).filter(|span| span.overlaps(scene.slab.span)));
    }
    spans.sort();
    spans.into_iter().map(PlacedOp::on_host).collect()
}

impl<'w> Walk<'w, '_> {
    fn read(mut self, slab: Timespan, ops: &[PlacedOp]) -> LaneGaps {
        let mut causes = Causes::default();
        let Some((first, later)) = ops.split_first() else {
            return LaneGaps { leading: self.open(slab, slab), rest: None, causes };
        };
        let leading = self.open(Timespan::between(slab.begin_ps(), first.span.begin_ps()), slab);
        let mut first_ending = self.ending(first);
        first_ending.line = self.thread_of(&first_ending).map(|thread| thread.line);
        let mut busy_until_ps = first.span.end_ps();
        let mut inner = OpenGap::default();
        for op in later {
            let gap = Timespan::between(busy_until_ps, op.span.begin_ps());
            busy_until_ps = busy_until_ps.max(op.span.end_ps());
            if gap.duration_ps() < self.reader.least_gap_ps {
                continue;
            }
            let ending = self.ending(op);
            self.split(gap, &mut inner);
            let evidence = &mut inner.evidence;
            if evidence.start_ps.is_some_and(|start_ps| ending.reason(start_ps, evidence.idle_ps) == Reason::Host) {
                self.gather(self.thread_of(&ending).into_iter(), true, evidence);
            }
            causes.add(&mut inner, &ending, self.reader.is_listed);
        }
        let trailing = self.open(Timespan::between(busy_until_ps, slab.end_ps()), slab);
        LaneGaps { leading, rest: Some((first_ending, trailing)), causes }
    }

    /// A gap that reaches an end of the slab. It is not known yet which thread ends it.
    fn open(&mut self, gap: Timespan, slab: Timespan) -> OpenGap {
        let mut open = OpenGap::default();
        // Before the first slab's first op and after the last slab's last op, there is no gap.
        if gap.begin_ps() > i64::MIN && gap.end_ps() < i64::MAX && gap.duration_ps() > 0 {
            self.split(gap, &mut open);
            self.gather(self.context.threads.iter(), false, &mut open.evidence);
            if open.is_short() && gap.end_ps() == slab.end_ps() {
                open.launches
                    .extend(self.context.scene.launches.iter().filter(|(_, end_ps, _)| *end_ps >= gap.begin_ps()));
            }
        }
        open
    }

    /// Divides the selected time of a gap into waits for other devices, and idle time for the search.
    #[inline(always)]
    fn split(&mut self, gap: Timespan, open: &mut OpenGap) {
        self.search.clear();
        let mut selected_ps = 0_u64;
        for span in self.lane.selected.parts(gap).filter(|span| span.duration_ps() > 0) {
            let part = self.peers.during(span, &mut self.peer_place);
            selected_ps = selected_ps.saturating_add(span.duration_ps());
            open.peer_start_ps = open.peer_start_ps.or(part.peer_start_ps());
            self.search.add(part);
        }
        (open.evidence.start_ps, open.evidence.idle_ps) = self.search.idle();
        open.peer_ps = selected_ps - open.evidence.idle_ps;
    }

    /// Adds what the host did within the idle time of the search.
    fn gather<'t>(
        &mut self,
        threads: impl Iterator<Item = &'t Thread<'t>>,
        is_whole_gap: bool,
        evidence: &mut Evidence,
    ) {
        for part in self.search.parts() {
            for (class, (time_ps, place)) in evidence.class_ps.iter_mut().zip(&mut self.blocking_places).enumerate() {
                *time_ps += part.class_ps(&self.context.blocking, class, place);
            }
        }
        for thread in threads {
            evidence.add_calls(self.search, thread, &self.context.scene.setting.frames.frames, is_whole_gap);
        }
    }

    /// Its line is that of the launch.
    #[inline(always)]
    fn ending(&mut self, op: &PlacedOp) -> Ending {
        let start_ps = op.span.begin_ps();
        self.run_place = partition_near(self.runs, self.run_place, |run| run.span.begin_ps() <= start_ps);
        let run = self.runs[..self.run_place].last().filter(|run| start_ps <= run.span.end_ps());
        let launches = &self.context.scene.launches;
        let id = if self.is_gpu { op.launch } else { run.map(|run| run.link) };
        let launch = id.and_then(|id| {
            self.launch_place = partition_near(launches, self.launch_place, |(other, ..)| *other < id);
            launches.get(self.launch_place).filter(|(other, ..)| *other == id)
        });
        Ending {
            site: op.site,
            start_ps,
            is_in_warm_up: Some(start_ps) <= self.lane.warm_up_end_ps,
            run_start_ps: run.map(|run| run.span.begin_ps()),
            launch_end_ps: launch.map(|(_, end_ps, _)| *end_ps),
            missing_launch: id.filter(|_| launch.is_none() && self.reader.has_launches),
            line: launch.map(|(.., line)| *line),
        }
    }

    /// The thread that launched an op if that can drive the steps, and else the one of those that began a call last.
    fn thread_of(&self, ending: &Ending) -> Option<&'w Thread<'w>> {
        let threads = &self.context.threads;
        let launcher = ending.line.and_then(|line| threads.binary_search_by_key(&line, |thread| thread.line).ok());
        let latest = || {
            let starts = self.context.starts.get_or_init(|| {
                let of_thread = |(place, thread): (u32, &'w Thread<'w>)| {
                    thread.calls.iter().map(move |call| (call.span.begin_ps(), place))
                };
                let mut starts: Vec<(i64, u32)> = (0..).zip(threads).flat_map(of_thread).collect();
                starts.sort_by_key(|(at_ps, _)| *at_ps);
                starts
            });
            starts[..starts.partition_point(|(at_ps, _)| *at_ps <= ending.start_ps)]
                .last()
                .map_or(0, |(_, place)| *place as usize)
        };
        threads.get(launcher.unwrap_or_else(|| if threads.len() > 1 { latest() } else { 0 }))
    }
}
