//! Why the devices were idle.

mod calls;
mod causes;
mod delays;
mod evidence;
mod library;
mod peers;
mod slab;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::ops::OpStats;
use super::scopes::divided;
use super::steps::FoundSteps;
use crate::timeline::{Activity, DeviceId, Scene, SceneFold, Setting, WantedThreads, Wants};
use crate::xplane::Timespan;
pub use causes::Reason;
use causes::{Causes, IsListed};
pub(super) use delays::DelayFold;
pub use delays::LaunchDelays;
pub(super) use library::own_frames;
use slab::{GapReader, Lane, LaneGaps, OpenGap};

/// Findings rest on gaps of at least this length (50 µs). Shorter ones are far more numerous, and are launches.
const LEAST_NOTABLE_GAP_PS: u64 = 50_000_000;

/// The idle time that has one cause.
#[derive(Clone, Debug)]
pub struct Gap {
    /// What the device waited for.
    pub reason: Reason,
    /// If that is the host: its stack then, from the outermost frame.
    pub stack: Vec<Arc<str>>,
    /// How many of the first frames say nothing, since they are around whole steps or only wrap others.
    pub silent_frames: usize,
    /// The class of that time.
    pub class: Activity,
    /// The idle stretches.
    pub occurrences: u64,
    /// Their sum.
    pub total_ps: u128,
    /// The longest of them.
    pub longest: Longest,
}

/// Where one idle stretch is.
#[derive(Clone, Debug, Default)]
pub struct Longest {
    /// Its length.
    pub duration_ps: u64,
    /// Its start.
    pub start_ps: Option<i64>,
    /// The name of its host.
    pub host: Arc<str>,
    /// Its device.
    pub device: Option<DeviceId>,
    /// The last numbered step that the device had worked on. In a run without numbers, the index of the last step.
    pub after_step: Option<i64>,
    /// The op that ended it.
    pub before_op: Option<String>,
}

impl Gap {
    /// Its stack, as in `checkpoint > write_shards`, or else its reason.
    pub fn name(&self) -> String {
        cause_name(self.reason, self.class, self.stack.iter().map(|frame| &**frame).collect())
    }

    /// The same in short, without what goes on within libraries.
    pub fn brief_name(&self) -> String {
        cause_name(self.reason, self.class, own_frames(&self.stack, self.silent_frames))
    }
}

fn cause_name(reason: Reason, class: Activity, stack: Vec<&str>) -> String {
    match reason {
        Reason::Host if stack.is_empty() && class == Activity::Idle => "(nothing recorded)".into(),
        Reason::Host if stack.is_empty() => "(other threads)".into(),
        Reason::Host => stack.join(" > "),
        Reason::Peer => "(wait for another device)".into(),
        Reason::WithinModule => "(between the ops of a module)".into(),
        Reason::Queued => "(next op already launched)".into(),
    }
}

/// The gaps of one device, or of the ops of a host that has no device.
#[derive(Clone, Debug)]
pub(super) struct DeviceGaps {
    pub host: String,
    /// As the reports on steps call its host.
    pub process: Arc<str>,
    pub device: Option<DeviceId>,
    /// Those that a finding can rest on, and the others, which are short or come before the steps.
    pub gaps: Vec<Gap>,
    pub minor_gaps: Vec<Gap>,
    /// The long ones among those others.
    pub warm_up_ps: u128,
    /// Single gaps, each with the short name and the class of its largest cause.
    pub listed: Vec<(Timespan, String, Activity)>,
}

/// What gaps are looked into for.
#[derive(Clone, Copy, Default)]
pub(super) struct GapUse<'u> {
    /// The host's ops stand in for missing devices.
    pub has_findings: bool,
    /// Short gaps count too.
    pub has_totals: bool,
    pub is_listed: Option<IsListed<'u>>,
}

/// Finds the gaps of each selected device of a process.
pub(super) struct GapFold<'f> {
    found: &'f FoundSteps<'f>,
    reader: GapReader<'f>,
}

impl<'f> GapFold<'f> {
    /// Nothing, if there is no device to look at.
    pub fn new(found: &'f FoundSteps<'f>, wanted: GapUse<'f>) -> Option<Self> {
        let FoundSteps { survey, process, .. } = *found;
        let stands_in = wanted.has_findings && process.devices.is_empty() && !process.threads.is_empty();
        let warm_up_end_ps = found.warm_up_end_ps();
        let mut reaches = HashMap::default();
        let mut reach_of = |plane: usize| *reaches.entry(plane).or_insert_with(|| survey.reach(plane));
        let lane = |device: usize| Lane {
            device,
            selected: survey.selected_time(process, (!stands_in).then_some(device)),
            reach: process.devices.get(device).map_or(Some(Timespan::ALL), |device| reach_of(device.plane)),
            warm_up_end_ps: warm_up_end_ps(device),
        };
        let reader = GapReader {
            process,
            runs: found.runs,
            lanes: survey.selected_devices(process).into_iter().chain(stands_in.then_some(0)).map(lane).collect(),
            least_gap_ps: if wanted.has_totals { 1 } else { LEAST_NOTABLE_GAP_PS },
            has_launches: process.threads.iter().any(|&plane| survey.planes[plane].threads.has_launches),
            is_listed: wanted.is_listed,
        };
        (!reader.lanes.is_empty()).then_some(Self { found, reader })
    }
}

impl SceneFold for GapFold<'_> {
    /// With the place of each lane.
    type Part = Vec<(usize, LaneGaps)>;
    /// For each lane, its causes so far and the gap since its last op.
    type Sums = Vec<(Causes, Option<OpenGap>)>;
    type Outcome = Vec<DeviceGaps>;

    fn wants(&self) -> Wants {
        let threads = if self.reader.stands_in() { WantedThreads::All } else { WantedThreads::Driving };
        Wants { ops: true, classes: true, launches: true, threads }
    }

    fn start(&self, _setting: &Setting) -> Self::Sums {
        self.reader.lanes.iter().map(|_| Default::default()).collect()
    }

    fn read(&self, scene: &Scene) -> Self::Part {
        self.reader.read(scene)
    }

    fn merge(&self, lanes: &mut Self::Sums, parts: Self::Part) {
        for (lane, part) in parts {
            let (causes, open) = &mut lanes[lane];
            if let Some(open) = open {
                open.extend(&part.leading);
            }
            if let Some((ending, trailing)) = part.rest
                && let Some(mut ended) = open.replace(trailing)
            {
                let ending = ended.complete(ending);
                causes.add(&mut ended, &ending, self.reader.is_listed);
            }
            causes.extend(part.causes);
        }
    }

    fn finish(self, lanes: Self::Sums, setting: &Setting) -> Vec<DeviceGaps> {
        let Self { found, reader } = self;
        let Setting { survey, process, frames, .. } = setting;
        let host = survey.timeline.host;
        let step_before = found.step_before();
        let of_lane = |(&Lane { device: lane, .. }, (mut causes, _)): (&Lane, (Causes, _))| {
            let device = process.devices.get(lane);
            let stack = |cause: &causes::Cause| {
                cause.frames.iter().map(|&frame| frames.frames[frame as usize].label.clone()).collect::<Vec<_>>()
            };
            let gap = |(cause, tally): (causes::Cause, causes::Tally)| {
                let (duration_ps, start_ps, site) = tally.longest;
                let name_of = |plane: usize| {
                    survey.timeline.planes[plane].with_sites(|sites| sites[site as usize].op.name.clone())
                };
                Gap {
                    reason: cause.reason,
                    stack: stack(&cause),
                    silent_frames: cause.silent_frames,
                    class: cause.class,
                    occurrences: tally.occurrences,
                    total_ps: tally.total_ps,
                    longest: Longest {
                        duration_ps,
                        start_ps: Some(start_ps),
                        host: host.name.into(),
                        device: device.map(|device| device.id.clone()),
                        after_step: step_before(lane, start_ps),
                        before_op: device.map(|device| name_of(device.plane)),
                    },
                }
            };
            let (minor, notable): (Vec<_>, Vec<_>) = causes.take_tallies().partition(|(cause, _)| cause.is_minor);
            let listed = |(span, cause): (Timespan, causes::Cause)| {
                (
                    span,
                    cause_name(cause.reason, cause.class, own_frames(&stack(&cause), cause.silent_frames)),
                    cause.class,
                )
            };
            DeviceGaps {
                host: host.name.into(),
                process: found.label(),
                device: device.map(|device| device.id.clone()),
                gaps: joined(notable.into_iter().map(gap)),
                minor_gaps: joined(minor.into_iter().map(gap)),
                warm_up_ps: causes.warm_up_ps,
                listed: causes.listed.into_iter().map(listed).collect(),
            }
        };
        reader.lanes.iter().zip(lanes).map(of_lane).collect()
    }
}

/// Makes one row of each cause, by falling time.
pub(super) fn joined(gaps: impl Iterator<Item = Gap>) -> Vec<Gap> {
    let mut by_cause = BTreeMap::<_, Gap>::new();
    for gap in gaps {
        let sum = by_cause.entry((gap.reason, gap.stack.clone(), gap.class)).or_insert_with(|| Gap {
            occurrences: 0,
            total_ps: 0,
            ..gap.clone()
        });
        sum.occurrences += gap.occurrences;
        sum.total_ps += gap.total_ps;
        sum.silent_frames = sum.silent_frames.min(gap.silent_frames);
        if gap.longest.duration_ps > sum.longest.duration_ps {
            sum.longest = gap.longest;
        }
    }
    let mut all: Vec<Gap> = by_cause.into_values().collect();
    all.sort_by_key(|gap| Reverse(gap.total_ps));
    all
}

/// The rows of all devices. A TPU measures its idle time with its own clock, so each device's rows are scaled to that.
pub(super) fn fitted(all: Vec<DeviceGaps>, stats: &OpStats) -> Vec<Gap> {
    let mut by_device: HashMap<_, _> = all
        .into_iter()
        .map(|own| ((own.host, own.device), joined(own.gaps.into_iter().chain(own.minor_gaps))))
        .collect();
    let mut rows = Vec::new();
    for device in stats.devices.iter().filter(|device| !device.is_helper) {
        let Some(idle_ps) = device.idle_ps().filter(|&idle_ps| idle_ps > 0) else { continue };
        let mut gaps = by_device.remove(&(device.host.clone(), Some(device.device.clone()))).unwrap_or_default();
        if gaps.is_empty() {
            let longest = Longest {
                host: device.host.as_str().into(),
                device: Some(device.device.clone()),
                ..Longest::default()
            };
            gaps.push(Gap {
                reason: Reason::Host,
                stack: Vec::new(),
                silent_frames: 0,
                class: Activity::Idle,
                occurrences: 1,
                total_ps: 1,
                longest,
            });
        }
        let scaled = |(gap, total_ps): (Gap, u128)| {
            let duration_ps = gap.longest.duration_ps.min(total_ps as u64);
            Gap { total_ps, longest: Longest { duration_ps, ..gap.longest }, ..gap }
        };
        let weights: Vec<u128> = gaps.iter().map(|gap| gap.total_ps).collect();
        rows.extend(gaps.into_iter().zip(divided(idle_ps.into(), &weights)).map(scaled));
    }
    joined(rows.into_iter())
}
