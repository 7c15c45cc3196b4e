//! One device's part in each step of its host.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::devices::Device;
use super::layers::{Layer, break_down};
use super::links::Links;
use super::members::Sample;
use super::{Breakdown, DeviceStep, DeviceTotals};
use crate::convert::coverage::{Coverage, push_joined};
use crate::convert::nesting::innermost;
use crate::convert::ops::{Activity, Site};
use crate::xplane::{PlaneKind, Timespan};

/// Each list has an entry for each step.
pub(super) struct DeviceParts {
    pub name: String,
    is_sparse_core: bool,
    shares: Vec<Option<Timespan>>,
    compute_ps: Vec<u64>,
    communication_ps: Vec<u64>,
    overlapped_ps: Vec<u64>,
    categories_ps: Vec<(Arc<str>, Vec<u64>)>,
    breakdowns: Option<Vec<Breakdown>>,
}

impl DeviceParts {
    /// Also returns the device's layers, which take the place of its ops.
    pub fn new(mut device: Device, shares: Vec<Option<Timespan>>, links: Option<&Links>) -> (Self, Vec<Layer>) {
        let spans = or_empty(&shares);
        let (categories_ps, layers) = (category_times(&device, &spans), take_layers(&mut device, links));
        let [compute, collectives] =
            [Activity::DeviceCompute, Activity::Collectives].map(|activity| &layers[activity as usize]);
        let parts = Self {
            name: device.name,
            is_sparse_core: device.kind == PlaneKind::SparseCore,
            shares,
            compute_ps: compute.measure(&spans),
            communication_ps: collectives.measure(&spans),
            overlapped_ps: collectives.intersection(compute).measure(&spans),
            categories_ps,
            breakdowns: None,
        };
        (parts, Activity::ALL.into_iter().zip(layers).collect())
    }

    pub fn break_down(&mut self, own: &[Layer], host: &[Layer]) {
        self.breakdowns = Some(break_down(&Vec::from_iter(own.iter().chain(host)), &or_empty(&self.shares)));
    }

    fn exposed_ps(&self, step: usize) -> u64 {
        self.communication_ps[step] - self.overlapped_ps[step]
    }

    fn categories_in(&self, step: usize) -> impl Iterator<Item = (&Arc<str>, u64)> {
        self.categories_ps.iter().map(move |(name, times)| (name, times[step])).filter(|(_, time_ps)| *time_ps > 0)
    }

    pub fn in_step(&self, step: usize) -> Option<DeviceStep> {
        Some(DeviceStep {
            span: self.shares[step]?,
            device: self.name.clone(),
            compute_ps: self.compute_ps[step],
            exposed_communication_ps: self.exposed_ps(step),
            overlapped_communication_ps: self.overlapped_ps[step],
            categories_ps: self.categories_in(step).map(|(name, time_ps)| (name.to_string(), time_ps)).collect(),
            breakdown: self.breakdowns.as_ref().map(|breakdowns| breakdowns[step]),
        })
    }

    pub fn add_to(&self, totals: &mut DeviceTotals, step: usize) {
        if self.shares[step].is_some() && !self.is_sparse_core {
            totals.add_device(self.exposed_ps(step), self.overlapped_ps[step], self.categories_in(step));
        }
    }

    pub fn samples(&self) -> Vec<Option<Sample>> {
        let sample = |(step, share): (usize, &Option<Timespan>)| {
            Some(Sample { duration_ps: (*share)?.duration_ps(), collectives_ps: self.exposed_ps(step) })
        };
        self.shares.iter().enumerate().map(sample).collect()
    }
}

fn or_empty(shares: &[Option<Timespan>]) -> Vec<Timespan> {
    shares.iter().map(|share| share.unwrap_or_default()).collect()
}

/// ROCm copies with a kernel, and only its launch tells which way.
pub(super) fn has_copies_without_direction(device: &Device) -> bool {
    let is_copy = |site: &Site| site.kernel.as_ref().is_some_and(|kernel| kernel.name.starts_with("__amd_rocclr_copy"));
    device.sites.iter().any(is_copy)
}

fn take_layers(device: &mut Device, links: Option<&Links>) -> [Coverage; Activity::ALL.len()] {
    let mut spans: [Vec<Timespan>; Activity::ALL.len()] = Default::default();
    spans[Activity::Collectives as usize] = std::mem::take(&mut device.background_collectives);
    spans[Activity::DeviceCompute as usize].reserve(device.lines.iter().map(Vec::len).sum());
    let mut find_launch = links.map(Links::launch_finder);
    for ops in std::mem::take(&mut device.lines) {
        let activities = ops.iter().map(|op| match device.activities[op.site as usize] {
            Activity::DeviceToDevice => {
                let launch = find_launch.as_mut().and_then(|find| find(op));
                (op.span, launch.and_then(|launch| launch.direction).unwrap_or(Activity::DeviceToDevice))
            }
            activity => (op.span, activity),
        });
        let mut add = |span, activity: Activity| push_joined(&mut spans[activity as usize], span);
        if device.kind == PlaneKind::Gpu {
            activities.for_each(|(span, activity)| add(span, activity))
        } else {
            innermost(activities, add)
        }
    }
    spans.map(Coverage::from)
}

/// On a TPU, the self time of each HLO category within each span.
fn category_times<'d>(device: &'d Device, spans: &[Timespan]) -> Vec<(Arc<str>, Vec<u64>)> {
    if !device.kind.is_tpu() {
        return Vec::new();
    }
    let mut numbers = BTreeMap::new();
    let number = |site: &'d Site| {
        let next = numbers.len();
        *numbers.entry(site.op.category.as_deref().unwrap_or("unknown")).or_insert(next)
    };
    let categories: Vec<usize> = device.sites.iter().map(number).collect();
    let mut stretches = vec![Vec::new(); numbers.len()];
    for ops in &device.lines {
        innermost(ops.iter().map(|op| (op.span, categories[op.site as usize])), |span, category| {
            push_joined(&mut stretches[category], span)
        });
    }
    let times = |(name, number): (&str, usize)| {
        (name.into(), Coverage::from(std::mem::take(&mut stretches[number])).measure(spans))
    };
    numbers.into_iter().map(times).collect()
}
