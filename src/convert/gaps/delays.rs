//! How long after its launch each op on an accelerator started.

use foldhash::HashMap;

use crate::convert::steps::FoundSteps;
use crate::timeline::{Op, Scene, SceneFold, Setting, Wants};

/// Launches are forgotten once between one and two times this many later ones have come. No queue is that long.
const REMEMBERED_LAUNCHES: usize = 1 << 19;

/// An op's name, module and program id.
type Key = (String, Option<String>, Option<u64>);

/// For each op, the sum of the times from the end of a launch to the start of its work, and their number.
#[derive(Clone, Debug, Default)]
pub struct LaunchDelays(HashMap<Key, (u128, u64)>);

fn key_of(op: &Op) -> Key {
    (op.name.clone(), op.module.clone(), op.program_id)
}

impl LaunchDelays {
    /// The mean delay of an op's events, if their launches were recorded.
    pub fn mean_ps(&self, op: &Op) -> Option<u128> {
        self.0.get(&key_of(op)).map(|(sum_ps, count)| sum_ps / u128::from(*count))
    }

    pub(in crate::convert) fn merge(&mut self, other: Self) {
        for (key, sums) in other.0 {
            self.add(key, sums);
        }
    }

    fn add(&mut self, key: Key, (sum_ps, count): (u128, u64)) {
        let sums = self.0.entry(key).or_default();
        *sums = (sums.0 + sum_ps, sums.1 + count);
    }
}

/// An op's plane and site.
type SiteKey = (usize, u32);

/// Finds the delays of one process.
pub(in crate::convert) struct DelayFold<'f>(&'f FoundSteps<'f>);

#[derive(Default)]
pub(in crate::convert) struct DelaySums {
    /// The ends of launches by their ids, the later ones first.
    recent: [HashMap<u64, i64>; 2],
    by_site: HashMap<SiteKey, (u128, u64)>,
}

impl<'f> DelayFold<'f> {
    /// Nothing, if the process has no accelerator.
    pub fn new(found: &'f FoundSteps<'f>) -> Option<Self> {
        found.process.has_accelerators().then_some(Self(found))
    }
}

impl SceneFold for DelayFold<'_> {
    /// The launches, and the start of each op with the id of its launch.
    type Part = (Vec<(u64, i64)>, Vec<(u64, i64, SiteKey)>);
    type Sums = DelaySums;
    type Outcome = LaunchDelays;

    fn wants(&self) -> Wants {
        Wants { ops: true, launches: true, ..Wants::default() }
    }

    fn start(&self, _setting: &Setting) -> DelaySums {
        DelaySums::default()
    }

    fn read(&self, scene: &Scene) -> Self::Part {
        let FoundSteps { survey, process, .. } = *self.0;
        let mut starts = Vec::new();
        for (&place, ops) in &scene.ops {
            let device = &process.devices[place];
            if !survey.timeline.host.wants_device(device.id.name()) {
                continue;
            }
            let time = survey.selected_time(process, Some(place));
            let mut begun = 0;
            for op in ops.iter().filter(|op| scene.slab.has(op.span.begin_ps()) && time.has(op.span)) {
                let id = self.0.launch_of(op, &mut begun);
                starts.extend(id.map(|id| (id, op.span.begin_ps(), (device.plane, op.site))));
            }
        }
        (scene.launches.iter().map(|&(id, end_ps, _)| (id, end_ps)).collect(), starts)
    }

    fn merge(&self, DelaySums { recent, by_site }: &mut DelaySums, (launches, starts): Self::Part) {
        if recent[0].len() >= REMEMBERED_LAUNCHES {
            recent.swap(0, 1);
            recent[0].clear();
        }
        recent[0].extend(launches);
        for (id, start_ps, site) in starts {
            if let Some(end_ps) = recent.iter().find_map(|launches| launches.get(&id)) {
                let (sum_ps, count) = by_site.entry(site).or_default();
                *sum_ps += u128::from(start_ps.saturating_sub(*end_ps).max(0).unsigned_abs());
                *count += 1;
            }
        }
    }

    fn finish(self, sums: DelaySums, setting: &Setting) -> LaunchDelays {
        let mut delays = LaunchDelays::default();
        for ((plane, site), sums) in sums.by_site {
            let plane = &setting.survey.timeline.planes[plane];
            delays.add(plane.with_sites(|sites| key_of(&sites[site as usize].op)), sums);
        }
        delays
    }
}
