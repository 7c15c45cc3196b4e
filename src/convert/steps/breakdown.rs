//! Giving each instant of a step to one class.
//!
//! The time of a class is what the union of it and all classes before it covers, less what those before it cover. So
//! the parts add up exactly, whatever the order of the events and however they overlap.

use std::collections::BTreeMap;

use anyhow::Result;
use rayon::prelude::*;

use super::devices::Device;
use super::find::Found;
use super::host_activity::host_activity;
use super::links::Links;
use super::markers::Threads;
use super::{Breakdown, DeviceStep, HostStep, StepDetail};
use crate::convert::coverage::{Coverage, push_joined};
use crate::convert::nesting::innermost;
use crate::convert::ops::Activity;
use crate::run::Host;
use crate::xplane::{PlaneKind, Timespan};

/// The time during which each class applies. Classes overlap.
type Layers = [Coverage; Activity::ALL.len()];

/// Returns the host's steps, and the share of the devices' busy time that is before or after all of them.
pub(super) fn classify(
    host: &Host,
    threads: &[Threads],
    found: &Found,
    detail: StepDetail,
) -> Result<(Vec<HostStep>, f64)> {
    let selected: Vec<usize> =
        (0..found.devices.len()).filter(|&index| host.wants_device(&found.devices[index].name)).collect();
    let Some(all_steps) = found.steps.iter().map(|step| step.span).reduce(Timespan::hull) else {
        return Ok((vec![], 0.0));
    };
    let mut host_layers = Layers::default();
    host_activity(threads, found)?
        .into_iter()
        .for_each(|(activity, coverage)| host_layers[activity as usize] = coverage);
    let needs_links = found.links.is_none() && found.devices.iter().any(has_copies_without_direction);
    let own_links = needs_links.then(|| Links::read(threads)).transpose()?;
    let links = found.links.as_ref().or(own_links.as_ref());

    let (mut device_layers, mut device_steps) = (Layers::default(), Vec::new());
    for indices in selected.chunks(rayon::current_num_threads()) {
        let read = |&index: &usize| {
            let layers = layers_of(&found.devices[index], links);
            (
                steps_on_device(found, index, &layers, Some(&host_layers).filter(|_| detail == StepDetail::Devices)),
                layers,
            )
        };
        for (steps, layers) in indices.par_iter().map(read).collect::<Vec<_>>() {
            device_steps.push(steps);
            device_layers
                .par_iter_mut()
                .zip(layers)
                .for_each(|(all, one)| *all = if all.is_empty() { one } else { all.union(&one) });
        }
    }
    let (busy_ps, inside_ps) = (device_layers[0].total_ps(), device_layers[0].measure(&[all_steps])[0]);

    let spans = found.steps.iter().map(|step| step.span);
    let next_starts = spans.clone().skip(1).map(Timespan::begin_ps).chain([i64::MIN]);
    let with_gaps =
        spans.zip(next_starts).flat_map(|(span, next_ps)| [span, Timespan::between(span.end_ps(), next_ps)]);
    let with_gaps: Vec<Timespan> = with_gaps.collect();
    let breakdowns = break_down([&device_layers, &host_layers], &with_gaps);
    let steps = found.steps.iter().enumerate().map(|(index, step)| HostStep {
        breakdown: breakdowns[2 * index],
        gap: breakdowns[2 * index + 1],
        devices: device_steps.iter_mut().filter_map(|steps| steps[index].take()).collect(),
        spans: if detail == StepDetail::Spans { paint([&device_layers, &host_layers], step.span) } else { Vec::new() },
        ..step.on_host(host.name)
    });
    Ok((steps.collect(), (busy_ps - inside_ps) as f64 / busy_ps.max(1) as f64))
}

/// ROCm copies with a kernel, and only its launch tells which way.
fn has_copies_without_direction(device: &Device) -> bool {
    device
        .sites
        .iter()
        .any(|site| site.kernel.as_ref().is_some_and(|kernel| kernel.name.starts_with("__amd_rocclr_copy")))
}

fn layers_of(device: &Device, links: Option<&Links>) -> Layers {
    let mut spans: [Vec<Timespan>; Activity::ALL.len()] = Default::default();
    spans[Activity::Collectives as usize].clone_from(&device.background_collectives);
    for ops in &device.lines {
        let activities = ops.iter().map(|op| match device.activities[op.site as usize] {
            Activity::DeviceToDevice => {
                let launch =
                    op.cause.correlation().and_then(|correlation| links?.launch(correlation, op.span.begin_ps()));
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

fn break_down(layers: [&Layers; 2], spans: &[Timespan]) -> Vec<Breakdown> {
    let (mut breakdowns, mut so_far) = (vec![Breakdown::default(); spans.len()], Coverage::default());
    for activity in Activity::ALL {
        for layer in layers.map(|layers| &layers[activity as usize]).into_iter().filter(|layer| !layer.is_empty()) {
            so_far = so_far.union(layer);
            for (breakdown, covered_ps) in breakdowns.iter_mut().zip(so_far.measure(spans)) {
                breakdown.0[activity as usize] += covered_ps - breakdown.total_ps();
            }
        }
    }
    for (breakdown, span) in breakdowns.iter_mut().zip(spans) {
        breakdown.0[Activity::Idle as usize] = span.duration_ps() - breakdown.total_ps();
    }
    breakdowns
}

/// The stretches of a span with their classes, in order.
fn paint(layers: [&Layers; 2], span: Timespan) -> Vec<(Timespan, Activity)> {
    let (mut left, mut painted) = (Coverage::from(vec![span]), Vec::new());
    for activity in Activity::ALL {
        let [devices, host] = layers.map(|layers| left.intersection(&layers[activity as usize]));
        let ours = if activity == Activity::Idle { left.clone() } else { devices.union(&host) };
        painted.extend(ours.spans().iter().map(|span| (*span, activity)));
        left = left.difference(&ours);
    }
    painted.sort();
    painted
}

/// The device's part in each step.
fn steps_on_device(
    found: &Found,
    index: usize,
    layers: &Layers,
    host_layers: Option<&Layers>,
) -> Vec<Option<DeviceStep>> {
    let device = &found.devices[index];
    let spans: Vec<Timespan> = found.steps.iter().map(|step| step.shares[index].unwrap_or_default()).collect();
    let [compute, collectives] =
        [Activity::DeviceCompute, Activity::Collectives].map(|activity| &layers[activity as usize]);
    let (compute_ps, communication_ps) = (compute.measure(&spans), collectives.measure(&spans));
    let overlapped_ps = collectives.intersection(compute).measure(&spans);
    let breakdowns = host_layers.map(|host_layers| break_down([layers, host_layers], &spans));
    let categories = category_times(device, &spans);
    let part = |(step, found): (usize, &super::find::FoundStep)| {
        let used = categories.iter().filter(|(_, times)| times[step] > 0);
        Some(DeviceStep {
            device: device.name.clone(),
            span: found.shares[index]?,
            recorded_span: device.recorded_span(found.shares[index]?),
            compute_ps: compute_ps[step],
            exposed_communication_ps: communication_ps[step] - overlapped_ps[step],
            overlapped_communication_ps: overlapped_ps[step],
            categories_ps: used.map(|(name, times)| ((*name).to_owned(), times[step])).collect(),
            breakdown: breakdowns.as_ref().map(|breakdowns| breakdowns[step]),
        })
    };
    found.steps.iter().enumerate().map(part).collect()
}

/// On a TPU, the self time of each HLO category within each span.
fn category_times<'d>(device: &'d Device, spans: &[Timespan]) -> Vec<(&'d str, Vec<u64>)> {
    if !device.kind.is_tpu() {
        return Vec::new();
    }
    let mut numbers = BTreeMap::new();
    let number = |site: &'d crate::convert::ops::Site| {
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
    numbers
        .into_iter()
        .map(|(name, number)| (name, Coverage::from(std::mem::take(&mut stretches[number])).measure(spans)))
        .collect()
}
