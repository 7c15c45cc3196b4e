//! The gaps of each device within one slab of a sweep.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashMap;

use super::calls::{Call, CallSearch, Thread};
use super::causes::{Causes, Ending, IsListed, LONGEST_QUEUED_GAP_PS, Reason};
use super::evidence::{BLOCKING_CLASSES, Evidence};
use crate::timeline::spans::{Coverage, partition_near, push_joined};
use crate::timeline::{
    Activity, DeviceKind, DeviceMap, Frames, HostClasses, LineId, ModuleRun, PlacedOp, Process, SelectedTime, Slab,
};
use crate::xplane::Timespan;

pub(super) struct GapReader<'r> {
    pub process: &'r Process,
    pub map: DeviceMap,
    pub classes: HostClasses,
    pub frames: &'r Frames,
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
    pub warm_up_end_ps: Option<i64>,
}

/// The part of a gap that is within one slab.
#[derive(Default)]
pub(super) struct OpenGap {
    pub evidence: Evidence,
    /// The time in which other devices computed, and its start.
    pub peer_ps: u64,
    pub peer_start_ps: Option<i64>,
    /// While the gap is short, the launches that ended in it. The op that ends it can start in a later slab.
    launches: Vec<Launch>,
}

/// A launch's id, its end and its line.
type Launch = (u64, i64, LineId);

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
    pub fn complete(&self, ending: Ending) -> Ending {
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
pub(super) struct LaneGaps {
    /// Up to its first op, or all of the slab.
    pub leading: OpenGap,
    /// If it ran anything: what ended the leading gap, and the gap after its last op.
    pub rest: Option<(Ending, OpenGap)>,
    pub causes: Causes,
}

/// What the host and all devices did in a slab.
#[derive(Default)]
struct Context {
    threads: Vec<Thread>,
    /// The start of each call, and its thread's place.
    starts: OnceCell<Vec<(i64, u32)>>,
    /// Sorted by id.
    launches: Vec<Launch>,
    /// Each with its sums so far.
    blocking: [Vec<(Timespan, u64)>; BLOCKING_CLASSES.len()],
    compute: Coverage,
    /// For a TPU that is at a barrier in the slab, that time and the time in which any device computes.
    with_barriers: HashMap<usize, Coverage>,
}

/// A walk along one lane. Its questions come in the order of time, so each starts where the last one led.
struct Walk<'w> {
    reader: &'w GapReader<'w>,
    context: &'w Context,
    lane: &'w Lane<'w>,
    /// A GPU's are of no use, since a launch can come in the middle of one.
    runs: &'w [ModuleRun],
    is_gpu: bool,
    for_peers: &'w [Timespan],
    search: &'w mut CallSearch,
    run_place: usize,
    peer_place: usize,
    launch_place: usize,
    blocking_places: [usize; BLOCKING_CLASSES.len()],
}

impl GapReader<'_> {
    pub fn read(&self, slab: &Slab) -> Result<Vec<LaneGaps>> {
        let (context, by_device) = self.context(slab)?;
        let mut search = CallSearch::default();
        let read_lane = |lane: &Lane| {
            let is_gpu = self.process.devices.get(lane.device).is_some_and(|device| device.id.kind == DeviceKind::Gpu);
            let walk = Walk {
                reader: self,
                context: &context,
                lane,
                runs: self.runs.get(lane.device).filter(|_| !is_gpu).map_or(&[], Vec::as_slice),
                is_gpu,
                for_peers: context.with_barriers.get(&lane.device).unwrap_or(&context.compute).spans(),
                search: &mut search,
                run_place: 0,
                peer_place: 0,
                launch_place: 0,
                blocking_places: Default::default(),
            };
            walk.read(slab.span, by_device.get(&lane.device).map_or(&[], Vec::as_slice))
        };
        Ok(self.lanes.iter().map(read_lane).collect())
    }

    /// Also returns the ops of each device.
    fn context(&self, slab: &Slab) -> Result<(Context, BTreeMap<usize, Vec<PlacedOp>>)> {
        let mut context = Context::default();
        let mut calls = BTreeMap::<LineId, Vec<Call>>::new();
        let mut by_class: [Vec<Timespan>; Activity::ALL.len()] = Default::default();
        let mut host_ops = Vec::new();
        let stands_in = self.process.devices.is_empty();
        let mut by_device = slab.device_ops(&self.map, |plane, excerpt| {
            let Some(frames) = self.frames.of_plane(plane.index) else { return };
            let line = LineId { plane: plane.index as u32, line: excerpt.ops.line as u32 };
            let classes = self.classes.of_line(line);
            context.launches.extend(excerpt.launches.iter().map(|&(id, end_ps)| (id, end_ps, line)));
            let mut own = self.classes.may_drive(line).then(|| calls.entry(line).or_default());
            for &(span, name) in &excerpt.events {
                let class = classes.of(span, name);
                push_joined(&mut by_class[class as usize], span);
                if stands_in && classes.is_computing_op(name) {
                    host_ops.extend(span.overlaps(slab.span).then(|| PlacedOp::on_host(span)));
                } else if let Some(own) = &mut own {
                    own.push(Call { span, frame: frames[name as usize], class });
                }
            }
        })?;
        if stands_in {
            host_ops.sort_by_key(|op| op.span);
            by_device.insert(0, host_ops);
        }
        context.launches.sort_by_key(|(id, ..)| *id);
        context.threads = calls.into_iter().map(|(line, calls)| Thread::new(line, calls)).collect();
        context.blocking =
            BLOCKING_CLASSES.map(|class| with_sums(&std::mem::take(&mut by_class[class as usize]).into()));
        if by_device.len() > 1 || self.lanes.iter().any(|lane| !by_device.contains_key(&lane.device)) {
            let mut compute = Vec::new();
            for op in by_device.values().flatten().filter(|op| op.activity == Activity::DeviceCompute) {
                push_joined(&mut compute, op.span);
            }
            context.compute = compute.into();
        }
        for (device, mut spans) in slab.barriers(self.process)?.into_iter().filter(|(_, spans)| !spans.is_empty()) {
            spans.extend(context.compute.spans());
            context.with_barriers.insert(device, spans.into());
        }
        Ok((context, by_device))
    }
}

/// Each span with the length of those before it.
fn with_sums(coverage: &Coverage) -> Vec<(Timespan, u64)> {
    let mut sum_ps = 0_u64;
    let with_sum = |span: &Timespan| {
        let before_ps = sum_ps;
        sum_ps += span.duration_ps();
        (*span, before_ps)
    };
    coverage.spans().iter().map(with_sum).collect()
}

impl<'w> Walk<'w> {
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
                open.launches.extend(self.context.launches.iter().filter(|(_, end_ps, _)| *end_ps >= gap.begin_ps()));
            }
        }
        open
    }

    /// Divides the selected time of a gap into waits for other devices, and stretches for the search.
    #[inline(always)]
    fn split(&mut self, gap: Timespan, open: &mut OpenGap) {
        self.search.clear();
        for part in self.lane.selected.parts(gap) {
            self.peer_place = partition_near(self.for_peers, self.peer_place, |span| span.end_ps() <= part.begin_ps());
            let mut now_ps = part.begin_ps();
            let mut add_stretch = |stretch: Timespan| {
                if stretch.duration_ps() > 0 {
                    open.evidence.idle_ps = open.evidence.idle_ps.saturating_add(stretch.duration_ps());
                    open.evidence.start_ps.get_or_insert(stretch.begin_ps());
                    self.search.add_stretch(stretch);
                }
            };
            for busy in self.for_peers[self.peer_place..].iter().take_while(|span| span.begin_ps() < part.end_ps()) {
                add_stretch(Timespan::between(now_ps, busy.begin_ps()));
                let wait = Timespan::between(now_ps.max(busy.begin_ps()), busy.end_ps().min(part.end_ps()));
                if wait.duration_ps() > 0 {
                    open.peer_ps += wait.duration_ps();
                    open.peer_start_ps.get_or_insert(wait.begin_ps());
                }
                now_ps = wait.end_ps();
            }
            add_stretch(Timespan::between(now_ps, part.end_ps()));
        }
    }

    /// Adds what the host did within the stretches of the search.
    fn gather<'t>(&mut self, threads: impl Iterator<Item = &'t Thread>, is_whole_gap: bool, evidence: &mut Evidence) {
        let classes = evidence.class_ps.iter_mut().zip(&self.context.blocking).zip(&mut self.blocking_places);
        for ((time_ps, spans), place) in classes.filter(|((_, spans), _)| !spans.is_empty()) {
            let mut time_before_ps = |at_ps: i64| {
                *place = partition_near(spans, *place, |(span, _)| span.begin_ps() <= at_ps);
                spans[..*place]
                    .last()
                    .map_or(0, |(span, sum_ps)| sum_ps + at_ps.min(span.end_ps()).abs_diff(span.begin_ps()))
            };
            for stretch in self.search.stretches() {
                let before_ps = time_before_ps(stretch.begin_ps());
                *time_ps += time_before_ps(stretch.end_ps()) - before_ps;
            }
        }
        for thread in threads {
            evidence.add_calls(self.search, thread, &self.reader.frames.frames, is_whole_gap);
        }
    }

    /// Its line is that of the launch.
    #[inline(always)]
    fn ending(&mut self, op: &PlacedOp) -> Ending {
        let start_ps = op.span.begin_ps();
        self.run_place = partition_near(self.runs, self.run_place, |run| run.span.begin_ps() <= start_ps);
        let run = self.runs[..self.run_place].last().filter(|run| start_ps <= run.span.end_ps());
        let launches = &self.context.launches;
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
    fn thread_of(&self, ending: &Ending) -> Option<&'w Thread> {
        let threads = &self.context.threads;
        let launcher = ending.line.and_then(|line| threads.binary_search_by_key(&line, |thread| thread.line).ok());
        let latest = || {
            let starts = self.context.starts.get_or_init(|| {
                let of_thread = |(place, thread): (u32, &'w Thread)| {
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
