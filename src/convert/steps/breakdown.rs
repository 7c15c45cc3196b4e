//! Saying where the time of a host's steps went.

use anyhow::Result;
use rayon::prelude::*;

use super::device_parts::{DeviceParts, has_copies_without_direction};
use super::find::{Found, FoundStep};
use super::host_activity::{HostContext, host_layers};
use super::layers::{Layer, break_down, paint};
use super::links::Links;
use super::markers::Threads;
use super::members::{Sample, Samples};
use super::{DeviceTotals, HostStep, StepDetail};
use crate::convert::ops::Activity;
use crate::run::Host;
use crate::xplane::Timespan;

#[derive(Default)]
pub(super) struct Classified {
    pub steps: Vec<HostStep>,
    /// For each step.
    pub totals: Vec<DeviceTotals>,
    pub samples: Samples,
    /// The share of the devices' busy time that is before or after all steps.
    pub outside_share: f64,
}

pub(super) fn classify(host: &Host, threads: &[Threads], found: Found, detail: StepDetail) -> Result<Classified> {
    host.allow_any_plane();
    let is_selected: Vec<bool> = found.devices.iter().map(|device| host.wants_device(&device.name)).collect();
    let spans: Vec<Timespan> = found.steps.iter().map(|step| step.span).collect();
    let Some(all_steps) = spans.iter().copied().reduce(Timespan::hull) else { return Ok(Classified::default()) };
    let context = HostContext::of(&found);
    let Found { steps, devices, mut links, .. } = found;
    if links.is_none() && devices.iter().any(has_copies_without_direction) {
        links = Some(Links::read(threads)?);
    }
    let selected: Vec<_> = devices.into_iter().enumerate().filter(|(index, _)| is_selected[*index]).collect();
    let read = |(index, device): (usize, _)| {
        DeviceParts::new(device, steps.iter().map(|step| step.shares[index]).collect(), links.as_ref())
    };
    let (mut devices, device_layers): (Vec<DeviceParts>, Vec<Vec<Layer>>) = selected.into_par_iter().map(read).unzip();
    drop(links);
    // The host comes last, when the ops and the links have given back their memory.
    let own_layers = host_layers(threads, &context)?;
    if detail == StepDetail::Devices {
        devices.par_iter_mut().zip(&device_layers).for_each(|(device, layers)| device.break_down(layers, &own_layers));
    }
    let layers: Vec<&Layer> = device_layers.iter().flatten().chain(&own_layers).collect();
    let next_starts = spans.iter().skip(1).map(|next| next.begin_ps()).chain([i64::MIN]);
    let with_gaps =
        spans.iter().zip(next_starts).flat_map(|(span, next_ps)| [*span, Timespan::between(span.end_ps(), next_ps)]);
    let breakdowns = break_down(&layers, &Vec::from_iter([Timespan::ALL, all_steps].into_iter().chain(with_gaps)));
    let painted = if detail == StepDetail::Spans { paint(&layers, &spans) } else { vec![Vec::new(); spans.len()] };
    drop((device_layers, own_layers));

    let finish = |(index, (step, spans)): (usize, (FoundStep, _))| {
        let listed = devices.iter().filter(|_| detail != StepDetail::Totals);
        let (parts, mut totals) = (listed.filter_map(|device| device.in_step(index)), DeviceTotals::default());
        devices.iter().for_each(|device| device.add_to(&mut totals, index));
        let (breakdown, gap) = (breakdowns[2 * index + 2], breakdowns[2 * index + 3]);
        (HostStep { breakdown, gap, devices: parts.collect(), spans, ..step.on_host(host.name) }, totals)
    };
    let (steps, totals): (Vec<HostStep>, _) = steps.into_par_iter().zip(painted).enumerate().map(finish).unzip();
    let own_sample = |step: &HostStep| {
        Some(Sample { duration_ps: step.span.duration_ps(), collectives_ps: step.breakdown[Activity::Collectives] })
    };
    let of_devices = devices.into_iter().map(|device| (Some(device.name.clone()), device.samples()));
    let samples = Samples([(None, steps.iter().map(own_sample).collect())].into_iter().chain(of_devices).collect());
    let [busy_ps, inside_ps] = [0, 1].map(|nth| breakdowns[nth][Activity::DeviceCompute]);
    Ok(Classified { steps, totals, samples, outside_share: (busy_ps - inside_ps) as f64 / busy_ps.max(1) as f64 })
}
