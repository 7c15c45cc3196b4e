//! The first pass over a host. It keeps markers, runs and an index, and nothing for each op.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use anyhow::Result;
use foldhash::HashMap;
use regex::Regex;

use super::bursts::{BurstFold, PieceBursts};
use super::chunks::{LineChunks, PieceChunks};
use super::clock::SelectedTime;
use super::clock::{Clock, Sampler, Skews, lead_ps};
use super::excerpt::Excerpter;
use super::handoffs::HandOffs;
use super::kept::Kept;
use super::runs::{Contents, CpuRuns, Enclosed, Recorded};
use super::threads::{ThreadPart, ThreadReader, Threads};
use super::{
    Activity, Batch, Burst, Bursts, ClassRule, Device, Fold, Keep, ModuleRun, NamedPlane, OpEvent, PieceOps, Process,
    StepEvent, Timeline,
};
use crate::run::Window;
use crate::xplane::{Line, PlaneKind, StatType, Timespan};

type GroupFold<'t> = BurstFold<'t, fn(&OpEvent, i64, &mut usize) -> Option<u32>>;

/// What the user says of the host's events, and what the survey is for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hints<'h> {
    /// It picks the events that mark steps, in place of the profile's own markers.
    pub marker: Option<&'h Regex>,
    pub classes: &'h [ClassRule],
    pub keep: Keep,
}

impl Hints<'_> {
    /// The class of the first rule that matches an event's name.
    pub(super) fn class_of(&self, name: &str) -> Option<Activity> {
        self.classes.iter().find(|rule| rule.names.is_match(name)).map(|rule| rule.class)
    }
}

pub(crate) struct SurveyFold<'t> {
    plane: &'t NamedPlane<'t>,
    threads: Option<ThreadReader<'t>>,
    has_ops: bool,
    excerpter: Arc<Excerpter>,
    excerpt_room_bytes: usize,
    recorded: RwLock<Recorded>,
    groups: Option<GroupFold<'t>>,
    sampler: Sampler,
}

#[derive(Default)]
pub(crate) struct SurveyPart<'t> {
    chunks: PieceChunks,
    threads: ThreadPart<'t>,
    enclosed: [Vec<Enclosed>; 2],
    skews: Skews,
    groups: PieceBursts,
    start_samples: Vec<(u64, i64)>,
}

/// What the first pass keeps of one plane.
#[derive(Default)]
pub(crate) struct PlaneSurvey<'t> {
    pub threads: Threads<'t>,
    pub clock: Clock,
    /// The events of an accelerator's line of steps.
    pub steps: Vec<StepEvent>,
    /// The work of each group that a profiler stored on a GPU.
    pub groups: Vec<Burst>,
    /// By XLA:CPU ordinal, or 0. They are taken by whoever turns them into steps, since they can be many.
    runs: Mutex<BTreeMap<u32, Vec<ModuleRun>>>,
    pub(super) chunks: Vec<LineChunks>,
    pub(super) excerpter: Arc<Excerpter>,
    /// The correlation ids and the starts of some kernels.
    start_samples: Vec<(u64, i64)>,
    unfinished: Unfinished,
}

/// What is needed only while a plane is being read.
#[derive(Default)]
struct Unfinished {
    contents: Contents,
    skews: Skews,
    cpu_runs: CpuRuns,
    handoffs: HandOffs,
    groups: Bursts,
}

impl<'t> SurveyFold<'t> {
    pub fn new(timeline: &Timeline, plane: &'t NamedPlane<'t>, hints: Hints) -> Result<Option<Self>> {
        let is_host = plane.kind == PlaneKind::Host;
        if !is_host && !plane.kind.is_device() {
            return Ok(None);
        }
        let sampler = Sampler::for_size(timeline.host.space.source().size_bytes());
        let excerpter = Excerpter::new(timeline, plane, hints);
        let has_ops = excerpter.has_ops;
        let has_groups = plane.kind == PlaneKind::Gpu && plane.stats.defines(StatType::GroupId);
        Ok(Some(Self {
            plane,
            threads: is_host.then(|| ThreadReader::new(plane, hints.marker, sampler, has_ops)),
            has_ops,
            excerpter: excerpter.into(),
            excerpt_room_bytes: if hints.keep == Keep::Nothing { 0 } else { Kept::room_bytes(timeline) },
            recorded: if is_host { Recorded::default() } else { Recorded::read(plane)? }.into(),
            groups: has_groups.then_some(GroupFold { plane, clock: Clock::default(), owner_of: |op, _, _| op.group }),
            sampler,
        }))
    }
}

impl<'t> Fold for SurveyFold<'t> {
    type Part = SurveyPart<'t>;
    type Sums = PlaneSurvey<'t>;

    fn wants(&self, line: &Line) -> bool {
        self.threads.is_some() || self.plane.has_timed_ops(line) || self.plane.has_barriers(line)
    }

    fn needs_ops(&self) -> bool {
        self.has_ops
    }

    fn start(&self) -> PlaneSurvey<'t> {
        let contents = self.recorded.read().unwrap_or_else(PoisonError::into_inner).no_contents();
        PlaneSurvey {
            threads: self.threads.as_ref().map(ThreadReader::start).unwrap_or_default(),
            chunks: self.plane.plane.lines.iter().map(|_| LineChunks::default()).collect(),
            excerpter: self.excerpter.clone(),
            unfinished: Unfinished { contents, ..Unfinished::default() },
            ..PlaneSurvey::default()
        }
    }

    fn read(&self, batch: &Batch) -> Result<SurveyPart<'t>> {
        let excerpter = Kept::fits_in(self.excerpt_room_bytes).then_some(&*self.excerpter);
        let is_in_background =
            self.has_ops && !self.plane.holds_ops(batch.piece.line) && self.plane.has_timed_ops(batch.piece.line);
        let background_ops = (is_in_background && excerpter.is_some())
            .then(|| self.plane.ops_among(batch.piece, batch.rows))
            .transpose()?;
        let chunks = PieceChunks::of(
            self.plane,
            &Batch { ops: background_ops.as_ref().unwrap_or(batch.ops), ..*batch },
            excerpter,
        )?;
        let mut part = SurveyPart { chunks, ..SurveyPart::default() };
        if let Some(reader) = &self.threads {
            part.threads = reader.read(batch)?;
        } else {
            let ops = &batch.ops.ops;
            part.enclosed = self.recorded.read().unwrap_or_else(PoisonError::into_inner).enclose(ops);
            part.skews = Skews::of(ops);
            let starts = ops.iter().filter_map(|op| Some((op.launch?, op.recorded.begin_ps())));
            part.start_samples = starts.filter(|(id, _)| self.sampler.takes(*id)).collect();
            part.groups = self.groups.read(batch)?.unwrap_or_default();
        }
        Ok(part)
    }

    fn merge(&self, survey: &mut PlaneSurvey<'t>, part: SurveyPart<'t>, piece: &PieceOps) {
        let Unfinished { contents, skews, cpu_runs, handoffs, groups } = &mut survey.unfinished;
        survey.chunks[piece.line].extend(part.chunks);
        if let Some(reader) = &self.threads {
            reader.merge(&mut survey.threads, piece.line, part.threads);
            if self.has_ops {
                cpu_runs.add(&piece.ops);
                handoffs.add(piece, |completed| {
                    cpu_runs.add_completed(&completed);
                    // A sweep then meets both events wherever the op is under way.
                    if let Some((end, offsets)) = completed.end.zip(completed.telling_offsets()) {
                        survey.chunks[completed.line]
                            .widen(completed.op.offset..=completed.op.offset, completed.whole());
                        survey.chunks[end.line].widen(offsets, completed.whole());
                    }
                });
            }
            return;
        }
        contents.merge(part.enclosed);
        skews.merge(part.skews);
        survey.start_samples.extend(part.start_samples);
        if let Some(fold) = &self.groups {
            fold.merge(groups, part.groups, piece);
        }
    }

    fn finish(&self, survey: &mut PlaneSurvey<'t>) -> Result<()> {
        let mut unfinished = std::mem::take(&mut survey.unfinished);
        if let Some(reader) = &self.threads {
            reader.finish(&mut survey.threads);
            survey.runs = unfinished.cpu_runs.finish().into();
            return Ok(());
        }
        let mut recorded = std::mem::take(&mut *self.recorded.write().unwrap_or_else(PoisonError::into_inner));
        survey.clock = unfinished.skews.clock();
        recorded.complete(unfinished.contents, &survey.clock);
        survey.steps = recorded.steps;
        survey.runs = BTreeMap::from([(0, recorded.runs)]).into();
        if let Some(fold) = &self.groups {
            fold.finish(&mut unfinished.groups)?;
        }
        survey.groups = unfinished.groups.into_sorted();
        Ok(())
    }
}

/// A host after the first pass. All its times are on the host's clock.
pub(crate) struct Survey<'t> {
    pub timeline: &'t Timeline<'t>,
    /// In the order of the timeline's planes.
    pub planes: Vec<PlaneSurvey<'t>>,
    pub processes: Vec<Process>,
    pub hints: Hints<'t>,
}

impl<'t> Survey<'t> {
    pub fn read(timeline: &'t Timeline<'t>, hints: Hints<'t>) -> Result<Self> {
        Ok(Self::of(timeline, timeline.scan(|plane| SurveyFold::new(timeline, plane, hints))?, hints))
    }

    /// From the sums of a scan that had a [`SurveyFold`] among others.
    pub fn of(timeline: &'t Timeline<'t>, planes: Vec<Option<PlaneSurvey<'t>>>, hints: Hints<'t>) -> Self {
        let mut planes: Vec<PlaneSurvey> = planes.into_iter().map(Option::unwrap_or_default).collect();
        let cpu_ordinals = |plane: usize| planes[plane].runs().keys().copied().collect();
        let processes = Process::find_all(&timeline.planes, cpu_ordinals);
        let stored_devices =
            timeline.host.space.slice.iter().flat_map(|slice| &slice.processes).flat_map(|process| &process.devices);
        let stored_devices: HashMap<&str, _> = stored_devices.map(|device| (device.name.as_str(), device)).collect();
        for process in &processes {
            let mut launches = HashMap::<u64, i64>::default();
            for (id, at_ps) in
                process.threads.iter().flat_map(|&plane| std::mem::take(&mut planes[plane].threads.launch_samples))
            {
                launches.entry(id).and_modify(|earliest_ps| *earliest_ps = at_ps.min(*earliest_ps)).or_insert(at_ps);
            }
            for device in process.devices.iter().filter(|device| timeline.planes[device.plane].kind.is_device()) {
                let plane = &mut planes[device.plane];
                let mut shift_ps = plane.lead_ps(&launches);
                if let Some(stored) = stored_devices.get(device.id.name()) {
                    let own_offset_ps =
                        stored.own_clock_offset_ps.map(|offset_ps| offset_ps.saturating_add(timeline.host.shift_ps));
                    plane.clock = Clock { shift_ps: 0, own_offset_ps, doubt_ps: stored.clock_doubt_ps };
                    shift_ps = stored.clock_shift_ps.max(0);
                }
                for &plane in device.helpers.iter().chain([&device.plane]) {
                    planes[plane].shift(shift_ps);
                }
            }
        }
        Self { timeline, planes, processes, hints }
    }

    /// From the start of the host's first event to the end of its last, as recorded.
    pub fn extent(&self) -> Option<Timespan> {
        self.planes.iter().filter_map(PlaneSurvey::extent).reduce(Timespan::hull)
    }

    /// The time in which the events of a plane can be placed.
    pub fn reach(&self, plane: usize) -> Option<Timespan> {
        self.planes[plane].extent().map(|recorded| self.planes[plane].clock.reach(recorded))
    }

    /// The places of a process's selected devices, in order.
    pub fn selected_devices(&self, process: &Process) -> Vec<usize> {
        let is_selected = |&device: &usize| self.timeline.host.wants_device(process.devices[device].id.name());
        (0..process.devices.len()).filter(is_selected).collect()
    }

    /// The selected time of a device, or else of a process's threads.
    pub fn selected_time(&self, process: &Process, device: Option<usize>) -> SelectedTime<'_> {
        let device = device.map(|place| &process.devices[place]);
        let Some(plane) = device.map(|device| device.plane).or(process.threads.first().copied()) else {
            return SelectedTime { window: None, shift_ps: 0 };
        };
        let Clock { shift_ps, own_offset_ps, .. } = self.planes[plane].clock;
        let window = self.timeline.planes[plane].window_of_device(device.map(|device| device.ordinal));
        match window.and_then(|window| window.lane(Window::OWN_CLOCK_LANE)).zip(own_offset_ps) {
            Some((lane, offset_ps)) => {
                SelectedTime { window: Some(lane), shift_ps: shift_ps.saturating_add(offset_ps) }
            }
            None => SelectedTime { window, shift_ps },
        }
    }

    /// The runs that a device records, in timeline order. A second call finds none.
    pub fn take_runs(&self, device: &Device) -> Vec<ModuleRun> {
        self.planes[device.plane].runs().get_mut(&device.ordinal).map(std::mem::take).unwrap_or_default()
    }
}

impl PlaneSurvey<'_> {
    fn extent(&self) -> Option<Timespan> {
        self.chunks.iter().flat_map(LineChunks::iter).map(|(_, span)| span).reduce(Timespan::hull)
    }

    fn runs(&self) -> std::sync::MutexGuard<'_, BTreeMap<u32, Vec<ModuleRun>>> {
        self.runs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lead_ps(&mut self, launches: &HashMap<u64, i64>) -> i64 {
        let kernels = std::mem::take(&mut self.start_samples);
        let runs = self.runs();
        let programs = runs.values().flatten().filter(|run| run.link != 0).map(|run| (run.link, run.span.begin_ps()));
        lead_ps(launches, kernels.into_iter().chain(programs))
    }

    fn shift(&mut self, by_ps: i64) {
        self.clock.shift_ps = by_ps;
        for run in self.runs().values_mut().flatten() {
            run.span = run.span.shifted(by_ps);
        }
        for step in &mut self.steps {
            step.span = step.span.shifted(by_ps);
        }
        for burst in &mut self.groups {
            burst.span = burst.span.shifted(by_ps);
            burst.first_compute_ps = burst.first_compute_ps.map(|at_ps| at_ps.saturating_add(by_ps));
            burst.queued_until_ps = burst.queued_until_ps.saturating_add(by_ps);
        }
    }
}
