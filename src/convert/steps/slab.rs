//! Where each device's time went within one slab of a sweep.

use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;

use super::breakdown::{Class, Times};
use super::lanes::{Frame, Lane};
use super::painting::{Background, Painting, Walk};
use super::schedule::Schedule;
use super::work::{StepWork, WorkCounter};
use crate::timeline::spans::{Coverage, innermost};
use crate::timeline::{Activity, DeviceLayers, Layers, Process, Scene, Setting, Slab, Survey};
use crate::xplane::Timespan;

/// What a slab adds to one part of a lane.
#[derive(Default)]
pub(super) struct PartTimes {
    pub lane: usize,
    pub place: usize,
    /// Whether the part starts in this slab, and whether it ends there.
    pub is_first: bool,
    pub is_last: bool,
    pub times: Times,
    /// On a TPU, by the numbers of [`Categories`].
    pub categories_ps: Vec<(u32, u64)>,
    /// Each says whether it is in the gap after the step.
    pub stretches: Vec<(Timespan, Activity, bool)>,
}

/// The HLO categories of a process's TPUs.
pub(super) struct Categories {
    /// Sorted.
    pub names: Vec<Arc<str>>,
    /// For each device, the number of each site's category.
    by_site: Vec<Vec<u32>>,
}

impl Categories {
    pub fn new(survey: &Survey, process: &Process) -> Self {
        let of_sites = |plane: usize| {
            let plane = &survey.timeline.planes[plane];
            let name = |site: &crate::timeline::Site| Arc::from(site.op.category.as_deref().unwrap_or("unknown"));
            if plane.kind.is_tpu() { plane.with_sites(|sites| sites.iter().map(name).collect()) } else { Vec::new() }
        };
        let by_site: Vec<Vec<Arc<str>>> = process.devices.iter().map(|device| of_sites(device.plane)).collect();
        let mut names = by_site.concat();
        names.sort_unstable();
        names.dedup();
        let number = |name: &Arc<str>| names.partition_point(|known| known < name) as u32;
        Self { by_site: by_site.iter().map(|sites| sites.iter().map(number).collect()).collect(), names }
    }
}

pub(super) struct SlabReader<'r> {
    pub setting: &'r Setting<'r>,
    pub schedule: &'r Schedule,
    pub lanes: &'r [Lane<'r>],
    pub categories: &'r Categories,
    pub counter: WorkCounter<'r>,
    pub keeps_stretches: bool,
}

/// One device within a slab.
#[derive(Default)]
struct DevicePainting {
    painting: Painting,
    innermost_sites: Vec<(Timespan, u32)>,
}

impl SlabReader<'_> {
    /// Also returns the work that starts in the slab, and its scene.
    pub fn read<'s>(&'s self, slab: &'s Slab) -> Result<(Vec<PartTimes>, Vec<StepWork>, Scene<'s>)> {
        let mut work = Vec::new();
        let mut devices = DeviceLayers::new(self.setting.survey, self.setting.process, &self.setting.map);
        let scene = self.setting.scene(slab, |plane, excerpt, follows| {
            devices.add(plane, excerpt, follows);
            self.counter.add(slab, plane, excerpt, &mut work);
        })?;
        let devices: HashMap<usize, DevicePainting> =
            devices.finish().into_iter().map(|(device, layers)| (device, paint(layers))).collect();
        let mut background = self.peer_waits(&devices);
        for (activity, coverage) in &scene.classes {
            background.fill_with(Class::of(*activity), coverage);
        }
        let background = Background::new(background);
        let idle = DevicePainting::default();
        let mut all = Vec::new();
        for (number, lane) in self.lanes.iter().enumerate() {
            let own = lane.device.and_then(|device| devices.get(&device)).unwrap_or(&idle);
            let first = all.len();
            let mut frames = Vec::new();
            for place in lane.touching(slab.span) {
                let frame = Frame::of(&lane.parts[place], self.schedule);
                if frame.start_ps < slab.span.end_ps() || slab.has(frame.start_ps) {
                    all.push(PartTimes {
                        lane: number,
                        place,
                        is_first: slab.has(frame.start_ps),
                        is_last: slab.has(frame.limit_ps),
                        ..PartTimes::default()
                    });
                    frames.push(frame);
                }
            }
            measure(&frames, slab.span, &own.painting, &background, &mut all[first..]);
            if let Some(device) = lane.device.filter(|_| !own.innermost_sites.is_empty()) {
                add_categories(
                    &frames,
                    slab.span,
                    &own.innermost_sites,
                    &self.categories.by_site[device],
                    &mut all[first..],
                );
            }
            if self.keeps_stretches && !frames.is_empty() {
                let mut whole = own.painting.clone();
                let behind = &background.painting.0;
                let behind = &behind[behind.partition_point(|(span, _)| span.end_ps() <= frames[0].start_ps)..];
                let end_ps = frames.iter().map(|frame| frame.limit_ps).fold(i64::MIN, i64::max);
                whole.fill(behind.iter().copied().take_while(|(span, _)| span.begin_ps() < end_ps));
                let gaps: Vec<Frame> = frames.iter().map(Frame::gap).collect();
                for (frames, is_in_gap) in [(&frames, false), (&gaps, true)] {
                    split_among(frames, slab.span, &whole.0, |nth, span, class| {
                        all[first + nth].stretches.push((span, class.activity(), is_in_gap))
                    });
                }
            }
        }
        Ok((all, work, scene))
    }

    /// A device that runs nothing while another one of the job computes is waiting for that one, not for the host.
    fn peer_waits(&self, devices: &HashMap<usize, DevicePainting>) -> Painting {
        let mut waits = Painting::default();
        let peers = devices.iter().filter(|(device, _)| !self.schedule.parts[**device].is_empty());
        let has_others = self
            .lanes
            .iter()
            .any(|lane| lane.device.is_some_and(|own| peers.clone().any(|(&device, _)| device != own)));
        if has_others {
            let stretches = peers.flat_map(|(_, device)| &device.painting.0);
            let compute =
                stretches.filter(|(_, class)| class.activity() == Activity::DeviceCompute).map(|(span, _)| *span);
            waits.fill_with(Class::PEER_WAIT, &Vec::from_iter(compute).into());
        }
        waits
    }
}

fn paint(layers: Layers) -> DevicePainting {
    let own = layers.own.map(Coverage::from);
    let mut painting = Painting::default();
    painting.fill_with(
        Class::OVERLAP,
        &own[Activity::Collectives as usize].intersection(&own[Activity::DeviceCompute as usize]),
    );
    for (activity, coverage) in Activity::ALL.into_iter().zip(&own) {
        painting.fill_with(Class::of(activity), coverage);
    }
    painting.fill_with(Class::of(Activity::DeviceCompute), &layers.fallback_compute.into());
    DevicePainting { painting, innermost_sites: layers.innermost_sites }
}

/// Frames may overlap to any degree. One walk notes the sums so far at each of their edges.
fn measure(frames: &[Frame], slab: Timespan, own: &Painting, background: &Background, parts: &mut [PartTimes]) {
    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    enum Edge {
        Start,
        End,
        Limit,
    }
    let mut edges = Vec::with_capacity(3 * frames.len());
    for (nth, frame) in frames.iter().enumerate() {
        let own = [(frame.start_ps, Edge::Start), (frame.end_ps, Edge::End), (frame.limit_ps, Edge::Limit)];
        edges.extend(own.map(|(at_ps, edge)| (at_ps.clamp(slab.begin_ps(), slab.end_ps()), nth, edge)));
    }
    edges.sort();
    let Some(&(first_ps, ..)) = edges.first() else { return };
    let mut walk = Walk::new(own, background, first_ps);
    for (at_ps, nth, edge) in edges {
        walk.advance(at_ps);
        let times = &mut parts[nth].times;
        match edge {
            Edge::Start => times.breakdown = walk.sum,
            Edge::End => *times = Times { breakdown: walk.sum.since(&times.breakdown), gap: walk.sum },
            Edge::Limit => times.gap = walk.sum.since(&times.gap),
        }
    }
}

/// Gives each instant of some stretches to the frame that started last, so that steps which overlap share no instant.
fn split_among<T: Copy>(
    frames: &[Frame],
    slab: Timespan,
    mut stretches: &[(Timespan, T)],
    mut emit: impl FnMut(usize, Timespan, T),
) {
    let within_slab =
        |frame: &Frame| Timespan::between(frame.start_ps.max(slab.begin_ps()), frame.end_ps.min(slab.end_ps()));
    innermost(frames.iter().map(within_slab).zip(0..), |own, nth: usize| {
        stretches = &stretches[stretches.partition_point(|(span, _)| span.end_ps() <= own.begin_ps())..];
        for &(span, item) in stretches.iter().take_while(|(span, _)| span.begin_ps() < own.end_ps()) {
            emit(nth, Timespan::between(span.begin_ps().max(own.begin_ps()), span.end_ps().min(own.end_ps())), item);
        }
    });
}

fn add_categories(
    frames: &[Frame],
    slab: Timespan,
    sites: &[(Timespan, u32)],
    categories: &[u32],
    parts: &mut [PartTimes],
) {
    // Where each category last was: in which frame, and at which place of its list.
    let mut places = HashMap::<u32, (usize, usize)>::default();
    split_among(frames, slab, sites, |nth, span, site| {
        let Some(&category) = categories.get(site as usize) else { return };
        let own = &mut parts[nth].categories_ps;
        let (frame, place) = places.entry(category).or_insert((usize::MAX, 0));
        if *frame != nth {
            *frame = nth;
            *place = own.len();
            own.push((category, 0));
        }
        own[*place].1 += span.duration_ps();
    });
}
