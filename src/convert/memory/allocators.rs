//! Each allocator's peak, what was live then, and its use over time.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashMap;

use super::events::{Extremes, Label, Moment, PlaneAllocations, Record, State};
use crate::timeline::Timeline;
use crate::xplane::Timespan;

const TIMELINE_POINTS: usize = 120;

/// One pool of memory.
#[derive(Clone, Debug)]
pub struct Allocator {
    /// The name of its host.
    pub host: String,
    /// Such as `GPU_0_bfc`.
    pub name: String,
    /// The most that was in use in the selected time.
    pub peak_bytes: u64,
    /// When that last was.
    pub peak_ps: i64,
    /// What was in use or free then, if it records that.
    pub capacity_bytes: Option<u64>,
    /// The part of the free memory that was not in the largest free block then.
    pub fragmentation: Option<f64>,
    /// The most that was in use since the job began.
    pub lifetime_peak_bytes: Option<u64>,
    /// From its first event, or the start of the selected time, to its last.
    pub span: Timespan,
    /// The most in use in each equal part of `span`.
    pub timeline_bytes: Vec<u64>,
    /// What was live at the peak, by falling size. It adds up to the peak.
    pub live: Vec<Allocations>,
}

/// The live allocations of one op and shape.
#[derive(Clone, Debug)]
pub struct Allocations {
    /// The op that asked for them, or in brackets what else they are.
    pub op: String,
    /// As in `float[8,128]`.
    pub shape: Option<String>,
    /// How many there are, if they were seen.
    pub count: Option<u64>,
    /// Their sum.
    pub bytes: u64,
}

/// `planes` are the sums of an [`AllocationFold`](super::AllocationFold) for each plane of the timeline.
pub(super) fn allocators_of(timeline: &Timeline, planes: Vec<Option<PlaneAllocations>>) -> Result<Vec<Allocator>> {
    let host = timeline.host;
    let mut by_name = BTreeMap::<&str, (Extremes, Option<i64>)>::new();
    for plane in planes.iter().flatten() {
        for (name, own) in &plane.allocators {
            let (extremes, opens_ps) = by_name.entry(name).or_default();
            extremes.add(own);
            *opens_ps = opens_ps.or(plane.opens_ps);
        }
    }
    let selected = by_name.into_iter().filter(|(name, _)| host.wants_device(&device_of(name)));
    let mut histories: Vec<History> =
        selected.filter_map(|(name, (extremes, opens_ps))| History::new(name, extremes, opens_ps)).collect();
    for (named, plane) in timeline.planes.iter().zip(&planes) {
        let Some(plane) = plane else { continue };
        let place_of = |label: &Label| histories.binary_search_by_key(&&*label.allocator, |history| history.name).ok();
        let places: Vec<Option<usize>> = plane.labels.iter().map(place_of).collect();
        plane.replay(named, |record| {
            if let Some(place) = places[record.label as usize] {
                histories[place].add(record, &plane.labels[record.label as usize]);
            }
        })?;
    }
    Ok(histories.into_iter().map(|history| history.into_allocator(host.name)).collect())
}

/// One allocator whose peak is known. It takes its records in any order, so that none has to be kept.
struct History<'h> {
    name: &'h str,
    peak: State,
    lifetime_peak_bytes: Option<u64>,
    span: Timespan,
    point_ps: u64,
    /// For each equal part of the span that has events, the most in use then, and its last moment and level.
    points: Vec<Option<(u64, (Moment, u64))>>,
    /// The last event up to the peak at each address.
    by_address: HashMap<u64, (Moment, Allocated<'h>)>,
}

/// The label and the bytes of an allocation, or nothing for a release.
type Allocated<'h> = Option<(&'h Label, u64)>;

impl<'h> History<'h> {
    fn new(name: &'h str, extremes: Extremes, opens_ps: Option<i64>) -> Option<Self> {
        let opening = opens_ps.zip(extremes.carried);
        let peak = extremes.highest.max(opening.map(|(_, state)| state))?;
        let span = opening.map(|(at_ps, _)| Timespan::new(at_ps, 0)).into_iter().chain(extremes.span);
        let span = span.reduce(Timespan::hull)?;
        let mut history = Self {
            name,
            peak,
            lifetime_peak_bytes: extremes.lifetime_peak_bytes,
            span,
            point_ps: span.duration_ps() / TIMELINE_POINTS as u64 + 1,
            points: Vec::new(),
            by_address: HashMap::default(),
        };
        if let Some((at_ps, state)) = opening {
            history.add_level((at_ps, 0), state.in_use_bytes);
        }
        Some(history)
    }

    #[inline]
    fn add(&mut self, record: &Record, label: &'h Label) {
        if record.is_selected {
            self.add_level(record.moment, record.in_use_bytes);
        }
        if record.moment <= self.peak.moment {
            let event = (record.moment, (!record.is_release).then_some((label, record.bytes)));
            let last = self.by_address.entry(record.address).or_insert(event);
            if last.0 < record.moment {
                *last = event;
            }
        }
    }

    #[inline]
    fn add_level(&mut self, moment: Moment, bytes: u64) {
        let point = (moment.0.abs_diff(self.span.begin_ps()) / self.point_ps) as usize;
        if point >= self.points.len() {
            self.points.resize(point + 1, None);
        }
        let (most_bytes, last) = self.points[point].get_or_insert((bytes, (moment, bytes)));
        *most_bytes = bytes.max(*most_bytes);
        *last = (moment, bytes).max(*last);
    }

    fn into_allocator(self, host: &str) -> Allocator {
        let peak = self.peak;
        let mut level_bytes = 0;
        let most_in_use = |point: &Option<(u64, (Moment, u64))>| match *point {
            Some((most_bytes, (_, last_bytes))) => most_bytes.max(std::mem::replace(&mut level_bytes, last_bytes)),
            None => level_bytes,
        };
        Allocator {
            host: host.into(),
            name: self.name.into(),
            peak_bytes: peak.in_use_bytes,
            peak_ps: peak.moment.0.max(self.span.begin_ps()),
            capacity_bytes: peak.free_bytes.map(|free_bytes| peak.in_use_bytes.saturating_add(free_bytes)),
            fragmentation: peak.fragmentation.map(f64::from_bits),
            lifetime_peak_bytes: self.lifetime_peak_bytes.map(|bytes| bytes.max(peak.in_use_bytes)),
            span: self.span,
            timeline_bytes: self.points.iter().map(most_in_use).collect(),
            live: grouped(self.by_address.into_values().filter_map(|(_, allocation)| allocation), peak),
        }
    }
}

/// The plane whose memory an allocator such as `GPU_0_bfc` manages. A TPU's goes by its number alone.
fn device_of(allocator: &str) -> String {
    match allocator.strip_prefix("GPU_").and_then(|rest| rest.split('_').find_map(|part| part.parse::<u32>().ok())) {
        Some(ordinal) => format!("/device:GPU:{ordinal}"),
        None if allocator.parse::<u32>().is_ok() => format!("/device:TPU:{allocator}"),
        None => "/host:CPU".into(),
    }
}

/// The allocations that are live at a peak by their labels, and the rest of that peak.
fn grouped<'l>(live: impl Iterator<Item = (&'l Label, u64)>, peak: State) -> Vec<Allocations> {
    let mut sums = BTreeMap::<&Label, (u64, u64)>::new();
    let mut unseen_bytes = peak.in_use_bytes - peak.reserved_bytes;
    for (label, own_bytes) in live {
        let (count, bytes) = sums.entry(label).or_default();
        *count += 1;
        *bytes = bytes.saturating_add(own_bytes);
        unseen_bytes = unseen_bytes.saturating_sub(own_bytes);
    }
    let seen = sums.into_iter().map(|(label, (count, bytes))| Allocations {
        op: label.op.clone().unwrap_or("(no op)".into()),
        shape: label.shape.clone(),
        count: Some(count),
        bytes,
    });
    let others = [("(allocated before the capture)", unseen_bytes), ("(reserved)", peak.reserved_bytes)];
    let others = others.into_iter().filter(|(_, bytes)| *bytes > 0).map(|(op, bytes)| Allocations {
        op: op.into(),
        shape: None,
        count: None,
        bytes,
    });
    let mut all: Vec<Allocations> = seen.chain(others).collect();
    all.sort_by_key(|allocations| std::cmp::Reverse(allocations.bytes));
    all
}
