//! The items of a timeline within one slab of a sweep.

use foldhash::HashMap;

use super::Tracks;
use super::grain::{Item, Region};
use super::plan::Plan;
use crate::convert::steps::FoundSteps;
use crate::timeline::{Activity, EventKind, Scene, SceneFold, Setting, ThreadEvent, WantedThreads, Wants};
use crate::xplane::Timespan;

/// Deeper calls are left to the call around them.
pub const MOST_DEPTH: usize = 24;
/// A host runs ahead of its devices by no more than this many steps, so a launch is no earlier before its stretch.
const MOST_STEPS_AHEAD: u64 = 32;

/// Draws the tracks of one process, without their gaps.
pub(in crate::convert) struct TrackFold<'f> {
    pub found: &'f FoundSteps<'f>,
    pub plan: &'f Plan,
}

/// The items of some slabs.
pub(in crate::convert) struct Items {
    pub(super) regions: Vec<Region>,
    /// By the id of each launch, its thread's track and its end.
    pub(super) launches: HashMap<u64, (usize, i64)>,
}

impl SceneFold for TrackFold<'_> {
    type Part = Items;
    type Sums = Items;
    type Outcome = Tracks;

    fn wants(&self) -> Wants {
        Wants { ops: true, launches: true, threads: WantedThreads::All, ..Wants::default() }
    }

    fn start(&self, _setting: &Setting) -> Items {
        Items { regions: self.plan.regions.clone(), launches: HashMap::default() }
    }

    fn read(&self, scene: &Scene) -> Items {
        let plan = self.plan;
        let mut items = self.start(scene.setting);
        for &(id, end_ps, line) in scene.launches.iter().filter(|(_, end_ps, _)| self.may_launch_shown_op(*end_ps)) {
            let thread = plan.threads.iter().position(|&own| own == line);
            items.launches.extend(thread.map(|thread| (id, (plan.devices.len() + thread, end_ps))));
        }
        self.add_ops(scene, &mut items.regions);
        for (thread, line) in plan.threads.iter().enumerate() {
            self.add_calls(scene, thread, scene.threads.get(line).map_or(&[], Vec::as_slice), &mut items.regions);
        }
        items
    }

    fn merge(&self, all: &mut Items, part: Items) {
        for (region, part) in all.regions.iter_mut().zip(part.regions) {
            region.extend(part);
        }
        all.launches.extend(part.launches);
    }

    fn finish(self, items: Items, setting: &Setting) -> Tracks {
        Tracks::of(items, self.plan, setting, self.found.label())
    }
}

impl TrackFold<'_> {
    fn add_ops(&self, scene: &Scene, regions: &mut [Region]) {
        let plan = self.plan;
        let FoundSteps { survey, process, .. } = *self.found;
        for (track, device) in plan.devices.iter().enumerate() {
            let time = survey.selected_time(process, Some(*device));
            let mut cursor = 0;
            let mut region_of = plan.regions_in_order();
            for op in scene.ops_of(*device).iter().filter(|op| scene.slab.has(op.span.begin_ps())) {
                let Some(region) = region_of(op.span).filter(|_| time.has(op.span)) else { continue };
                let level = if op.is_container { Activity::Idle } else { op.activity } as u16;
                let launch = self.found.launch_of(op, &mut cursor);
                let busy_ps = op.span.duration_ps();
                regions[region].push(
                    track,
                    Item { span: op.span, level, class: op.activity, name: op.site, count: 1, busy_ps, launch },
                );
            }
        }
    }

    fn may_launch_shown_op(&self, at_ps: i64) -> bool {
        self.plan.regions.iter().filter(|region| region.grain_ps == 0).any(|region| {
            let lead_ps = region.span.duration_ps().saturating_mul(MOST_STEPS_AHEAD);
            (region.span.begin_ps().saturating_sub_unsigned(lead_ps)..=region.span.end_ps()).contains(&at_ps)
        })
    }

    fn add_calls(&self, scene: &Scene, thread: usize, events: &[ThreadEvent], regions: &mut [Region]) {
        let line = self.plan.threads[thread];
        let plane = &self.found.survey.timeline.planes[line.plane as usize];
        let frames = scene.setting.frames.on(line);
        let classes = scene.setting.classes.of_line(line);
        let mut region_of = self.plan.regions_in_order();
        // The calls that are under way, each with its frame and whether it is too short to show what is within it.
        let mut open = Vec::<(Timespan, u32, bool)>::new();
        for &ThreadEvent { span, name, .. } in events.iter().filter(|event| event.kind != EventKind::Wrapper) {
            while open.pop_if(|(outer, ..)| !outer.includes(span)).is_some() {}
            let frame = frames[name as usize];
            let is_hidden = open.last().is_some_and(|&(_, outer, is_small)| is_small || outer == frame);
            if is_hidden || open.len() >= MOST_DEPTH {
                continue;
            }
            let Some(region) = region_of(span) else { continue };
            let region = &mut regions[region];
            if scene.slab.has(span.begin_ps()) && plane.clip(span).is_some() {
                let level = open.len() as u16;
                let item = Item {
                    span,
                    level,
                    class: classes.of(span, name),
                    name: frame,
                    count: 1,
                    busy_ps: span.duration_ps(),
                    launch: None,
                };
                region.push(self.plan.devices.len() + thread, item);
            }
            open.push((span, frame, span.duration_ps() < region.grain_ps));
        }
    }
}
