//! What a timeline shows of a process: which devices and threads, and which steps in full.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::grain::Region;
use crate::convert::steps::{FoundSteps, percentile};
use crate::timeline::LineId;
use crate::xplane::Timespan;

/// More lanes than these do not fit on a screen.
const MOST_DEVICES: usize = 16;
const MOST_THREADS: usize = 12;
/// Besides the typical step of each of a few kinds, this many of the slowest are in full.
const MOST_KINDS: usize = 3;
const MOST_SLOW_STEPS: usize = 5;
/// A profile of up to this size (8 MiB) may fit whole. A larger one starts at a grain of this part of the run.
const MOST_WHOLE_BYTES: u64 = 8 << 20;
const COARSE_GRAIN_DIVISOR: u64 = 2048;
/// A gap is labelled from this part of its stretch, which zooming in a few times makes readable.
const LABELLED_GAP_DIVISOR: u64 = 1000;

pub(in crate::convert) struct Plan {
    /// Their places in the process.
    pub(super) devices: Vec<usize>,
    pub(super) threads: Vec<LineId>,
    pub(super) devices_left_out: usize,
    pub(super) threads_left_out: usize,
    /// The stretches in full, in order, and last the whole run if that is shown.
    pub(super) regions: Vec<Region>,
    pub(super) has_whole_run: bool,
}

impl Plan {
    /// The whole run at a coarse grain, and its typical and its slowest steps at a fine one.
    pub fn of_run(found: &FoundSteps, most_items: usize) -> Self {
        let mut plan = Self::of_lanes(found);
        let steps = telling_steps(found);
        let in_each = most_items / 2 / steps.len().max(1);
        let in_whole = most_items - in_each * steps.len();
        plan.regions
            .extend(steps.into_iter().map(|span| Region::new(span, 0, in_each, plan.tracks())).collect::<Vec<_>>());
        let whole = found.survey.extent().unwrap_or_default();
        let is_small = found.survey.timeline.host.space.source().size_bytes() <= MOST_WHOLE_BYTES;
        let grain_ps = if is_small { 0 } else { whole.duration_ps() / COARSE_GRAIN_DIVISOR };
        plan.regions.push(Region::new(whole, grain_ps, in_whole, plan.tracks()));
        Self { has_whole_run: true, ..plan }
    }

    /// One stretch of time.
    pub fn of_span(found: &FoundSteps, span: Timespan, most_items: usize) -> Self {
        let plan = Self::of_lanes(found);
        Self { regions: vec![Region::new(span, 0, most_items, plan.tracks())], ..plan }
    }

    /// The threads that drive the steps come first, and then those with the most events.
    fn of_lanes(found: &FoundSteps) -> Self {
        let FoundSteps { survey, process, .. } = *found;
        let mut devices = survey.selected_devices(process);
        let classes = found.host_classes();
        let mut threads = Vec::new();
        for &plane in &process.threads {
            for (line, stored) in
                (0..).zip(&survey.timeline.planes[plane].plane.lines).filter(|(_, line)| line.size_bytes() > 0)
            {
                let id = LineId { plane: plane as u32, line };
                threads.push((!classes.may_drive(id), Reverse(stored.size_bytes()), id));
            }
        }
        threads.sort_unstable();
        Self {
            devices_left_out: devices.drain(devices.len().min(MOST_DEVICES)..).count(),
            threads_left_out: threads.len().saturating_sub(MOST_THREADS),
            devices,
            threads: threads.into_iter().take(MOST_THREADS).map(|(.., id)| id).collect(),
            regions: Vec::new(),
            has_whole_run: false,
        }
    }

    pub(super) fn tracks(&self) -> usize {
        self.devices.len() + self.threads.len()
    }

    /// Gives the region that each of some events in timeline order belongs to, if any.
    #[inline]
    pub(super) fn regions_in_order(&self) -> impl FnMut(Timespan) -> Option<usize> {
        let fine = &self.regions[..self.regions.len() - usize::from(self.has_whole_run)];
        let mut past = 0;
        move |span| {
            while fine.get(past).is_some_and(|region| region.span.end_ps() < span.begin_ps()) {
                past += 1;
            }
            let mut begun = fine[past..].iter().take_while(|region| region.span.begin_ps() <= span.end_ps());
            let place = begun.position(|region| region.span.overlaps(span)).map(|nth| past + nth);
            place.or(self.has_whole_run.then_some(fine.len()))
        }
    }

    /// Whether a gap is long enough for a label.
    pub fn has_label(&self, gap: Timespan) -> bool {
        let least_ps = |region: usize| (self.regions[region].span.duration_ps() / LABELLED_GAP_DIVISOR).max(1);
        self.regions_in_order()(gap).is_some_and(|region| gap.duration_ps() >= least_ps(region))
    }
}

/// A typical step of the commonest kinds, and the slowest steps, in order.
fn telling_steps(found: &FoundSteps) -> Vec<Timespan> {
    let window = found.process.threads.first().and_then(|&plane| found.survey.timeline.planes[plane].window.as_ref());
    let mut by_kind = BTreeMap::<u32, Vec<Timespan>>::new();
    for (span, kind) in
        found.complete_steps().filter(|(span, _)| window.is_none_or(|window| window.clip(*span).is_some()))
    {
        by_kind.entry(kind).or_default().push(span);
    }
    let mut kinds: Vec<Vec<Timespan>> = by_kind.into_values().collect();
    kinds.sort_by_key(|steps| Reverse(steps.len()));
    let mut picked = Vec::new();
    let mut excesses = Vec::new();
    for (nth, steps) in kinds.iter().enumerate() {
        let mut lengths_ps: Vec<u64> = steps.iter().map(|step| step.duration_ps()).collect();
        lengths_ps.sort_unstable();
        let [low_ps, median_ps, high_ps] = [25, 50, 75].map(|percent| percentile(&lengths_ps, percent).unwrap_or(0));
        // The usual step nearest the middle of the run is most likely the same one on every host.
        let usual = steps.iter().enumerate().filter(|(_, step)| (low_ps..=high_ps).contains(&step.duration_ps()));
        let typical = usual.min_by_key(|(place, _)| place.abs_diff(steps.len() / 2));
        picked.extend(typical.filter(|_| nth < MOST_KINDS).map(|(_, step)| *step));
        excesses.extend(steps.iter().map(|step| (Reverse(step.duration_ps().saturating_sub(median_ps)), *step)));
    }
    if excesses.len() > MOST_SLOW_STEPS {
        excesses.select_nth_unstable(MOST_SLOW_STEPS);
    }
    picked.extend(excesses.into_iter().take(MOST_SLOW_STEPS).map(|(_, step)| step));
    picked.sort_unstable();
    picked.dedup();
    picked
}
