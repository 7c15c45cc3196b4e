//! Reading the hosts of a run into one report.

use anyhow::Result;
use foldhash::HashMap;

use super::breakdown::{Classified, classify};
use super::combine::{Combined, Combiner};
use super::find::find_steps;
use super::markers::threads_of;
use super::members::{Held, Member, flag_stragglers};
use super::outline::{HostOutline, Outline};
use super::summary::{main_kind, summarize};
use super::{Step, StepDetail, StepOptions, StepReport};
use crate::convert::evidence::Evidence;
use crate::run::{Host, Run};

/// The samples of hosts are held up to this number, and those of the first host in any case. A later host is read again
/// if the steps that count turn out not to be its complete ones.
const MOST_HELD_SAMPLES: usize = 1 << 16;

/// Finds the steps of a run, and classifies their time.
pub fn step_events(run: &Run, options: &StepOptions, detail: StepDetail) -> Result<StepReport> {
    read(run, options, detail, false, None).map(|(report, _)| report)
}

/// The report with [`StepDetail::Totals`], and where its steps are. The summary covers `kind` if it can.
pub(in crate::convert) fn outlined_step_events(
    run: &Run,
    options: &StepOptions,
    kind: Option<&str>,
) -> Result<(StepReport, Outline)> {
    read(run, options, StepDetail::Totals, true, kind)
}

struct HostReading {
    name: String,
    classified: Classified,
    basis: Option<String>,
    has_devices: bool,
    outline: Option<HostOutline>,
    evidence: Evidence,
}

fn read_host(host: &Host, options: &StepOptions, detail: StepDetail, with_outline: bool) -> Result<HostReading> {
    let threads = threads_of(host)?;
    let mut found = find_steps(host, &threads, options.marker.as_ref())?;
    let (basis, outline) = (found.basis.take(), with_outline.then(|| HostOutline::of(&found)));
    let (has_devices, mut evidence) = (found.has_device_work(), Evidence::of(host));
    let classified = classify(host, &threads, found, detail)?;
    if classified.outside_share > 0.25 {
        evidence.note(format!(
            "{}: {:.0}% of the devices' busy time is before the first step or after the last",
            host.name,
            100.0 * classified.outside_share
        ));
    }
    Ok(HostReading { name: host.name.into(), classified, basis, has_devices, outline, evidence })
}

fn read(
    run: &Run,
    options: &StepOptions,
    detail: StepDetail,
    with_outline: bool,
    kind: Option<&str>,
) -> Result<(StepReport, Outline)> {
    let (mut combiner, mut evidence) = (Combiner::new(detail != StepDetail::Totals), Evidence::default());
    let (mut hosts, mut outlines, mut held_samples) = (Vec::new(), HashMap::default(), 0);
    let merge = |reading: HostReading| {
        let (name, Classified { steps, totals, samples, .. }) = (reading.name, reading.classified);
        evidence.merge(reading.evidence);
        outlines.extend(reading.outline.map(|outline| (name.clone(), outline)));
        let Some(basis) = reading.basis else { return };
        held_samples += samples.count();

        let held = if hosts.is_empty() || held_samples <= MOST_HELD_SAMPLES {
            Held::Samples(samples)
        } else {
            let kind = main_kind(steps.iter().filter(|step| !step.is_partial).map(|step| step.kind.as_str()));
            let guess: Vec<bool> = steps.iter().map(|step| !step.is_partial && Some(&*step.kind) == kind).collect();
            let members = samples.medians(&name, &guess);
            Held::Guess(guess, members)
        };
        hosts.push((name, basis, held));
        combiner.add(steps, totals, reading.has_devices);
    };
    let input_notes = run.map_hosts(|host| read_host(host, options, detail, with_outline), merge)?;
    let Combined { mut steps, indices } = combiner.finish();
    for (host, ..) in hosts.extract_if(.., |(host, ..)| !indices.contains_key(host)) {
        evidence.note(format!("{host} ran nothing on a device, so its own steps are left out; --host shows them"));
    }
    let (basis, mut counts) = (hosts.first().map(|(_, basis, _)| basis.clone()), vec![false; steps.len()]);
    select(run, options, &mut steps, &mut evidence)?;
    let mut summary = summarize(&mut steps, kind, &mut evidence);
    if let Some(summary) = &mut summary {
        steps.iter().for_each(|step| counts[step.index] = summary.covers(step));
        let counts_on = |host: &str| indices[host].iter().map(|&index| counts[index as usize]).collect();
        let hosts: Vec<(&str, &Held)> = hosts.iter().map(|(host, _, held)| (host.as_str(), held)).collect();
        (summary.devices, summary.hosts) =
            members(run, options, &hosts, counts_on)?.into_iter().partition(|member| member.device.is_some());
        flag_stragglers(&mut summary.devices);
        flag_stragglers(&mut summary.hosts);
    }
    let report = StepReport { steps, basis, summary, notes: evidence.into_notes(input_notes) };
    Ok((report, Outline { hosts: outlines, indices }))
}

fn select(run: &Run, options: &StepOptions, steps: &mut Vec<Step>, evidence: &mut Evidence) -> Result<()> {
    let (selection, first_names) = (run.selection(), steps.iter().take(5).map(|step| step.slowest().name()));
    let first_names: Vec<String> = first_names.collect();
    if let Some(range) = &options.range {
        range.retain(steps)?;
    }
    steps.retain(|step| selection.window.is_none_or(|window| step.extent.overlaps(window)));
    steps.retain(|step| selection.filter.is_none() || selection.wants_name([step.slowest().name().as_str()]));
    if steps.is_empty() {
        evidence.explain_no_rows(run, &options.lack(), first_names.iter().map(String::as_str));
    }
    Ok(())
}

/// `counts_on` says which of a host's steps count.
fn members(
    run: &Run,
    options: &StepOptions,
    hosts: &[(&str, &Held)],
    counts_on: impl Fn(&str) -> Vec<bool> + Sync,
) -> Result<Vec<Member>> {
    let known = hosts.iter().map(|&(host, held)| (host, held.medians(host, &counts_on(host))));
    let (known, mut read_again): (HashMap<&str, Option<Vec<Member>>>, _) = (known.collect(), Vec::new());
    if known.values().any(Option::is_none) {
        let read = |host: &Host| match known.get(host.name) {
            Some(None) => {
                let samples = read_host(host, options, StepDetail::Totals, false)?.classified.samples;
                Ok(Some(samples.medians(host.name, &counts_on(host.name))))
            }
            _ => Ok(None),
        };
        run.survey_hosts(read, |members| read_again.extend(members))?;
    }
    let mut read_again = read_again.into_iter();
    Ok(hosts.iter().filter_map(|(host, _)| known[host].clone().or_else(|| read_again.next())).flatten().collect())
}
