//! Matching the steps of several hosts.

use std::collections::BTreeMap;

use super::align::align_by_time;
use super::{HostStep, Step};

/// Matches by the user's step numbers if every host has some, and else by time.
pub(super) fn combine(mut hosts: Vec<Vec<HostStep>>) -> Vec<Step> {
    // A coordinator's calls span many steps of the workers, unless it numbers them as they do.
    let has_devices = |steps: &Vec<HostStep>| steps.iter().any(|step| !step.devices.is_empty());
    let any_has_devices = hosts.iter().any(has_devices);
    hosts.retain(|steps| has_devices(steps) || steps.iter().any(|step| !any_has_devices || step.number.is_some()));
    let host_count = hosts.len();
    let mut rows: Vec<Vec<HostStep>> = Vec::new();
    if host_count == 1 {
        rows.extend(hosts.into_iter().flatten().map(|step| vec![step]));
    } else {
        if hosts.iter().all(|steps| steps.iter().any(|step| step.number.is_some())) {
            rows = match_by_number(&mut hosts);
        }
        rows.append(&mut match_by_time(hosts));
        rows.sort_by_key(|hosts| hosts.iter().map(|step| step.span).min());
    }
    // A host that lacks a step at either end was not being captured then.
    let on_all_hosts = |row: &Vec<HostStep>| row.len() == host_count;
    let shared = rows.iter().position(on_all_hosts).zip(rows.iter().rposition(on_all_hosts));
    let step = |(index, hosts): (usize, Vec<HostStep>)| Step {
        index,
        start_ps: hosts.iter().map(|step| step.span.begin_ps()).min().unwrap_or(0),
        period_ps: None,
        is_partial: hosts.iter().any(|step| step.is_partial)
            || shared.is_some_and(|(first, last)| index < first || index > last),
        is_outlier: false,
        slowest: (0..hosts.len()).rev().max_by_key(|&host| hosts[host].span.duration_ps()).unwrap_or(0),
        hosts,
    };
    let mut steps: Vec<Step> = rows.into_iter().enumerate().map(step).collect();
    for next in 1..steps.len() {
        steps[next - 1].period_ps = period_ps(&steps[next - 1], &steps[next]);
    }
    steps
}

/// Takes the numbered steps out of `hosts`. Numbers can start again in each epoch, and then time decides among them.
fn match_by_number(hosts: &mut [Vec<HostStep>]) -> Vec<Vec<HostStep>> {
    let mut uses = BTreeMap::<_, BTreeMap<usize, Vec<HostStep>>>::new();
    for (host, steps) in hosts.iter_mut().enumerate() {
        for step in steps.extract_if(.., |step| step.number.is_some()) {
            uses.entry((step.number, step.kind.clone())).or_default().entry(host).or_default().push(step);
        }
    }
    let rows = |by_host: BTreeMap<usize, Vec<HostStep>>| {
        let hosts: Vec<Vec<HostStep>> = by_host.into_values().collect();
        if hosts.iter().all(|steps| steps.len() == 1) {
            vec![hosts.into_iter().flatten().collect()]
        } else {
            match_by_time(hosts)
        }
    };
    uses.into_values().flat_map(rows).collect()
}

fn match_by_time(hosts: Vec<Vec<HostStep>>) -> Vec<Vec<HostStep>> {
    let spans: Vec<Vec<_>> = hosts.iter().map(|steps| steps.iter().map(|step| step.span).collect()).collect();
    let (places, count) = align_by_time(&spans);
    let mut rows = vec![Vec::new(); count];
    hosts.into_iter().flatten().zip(places.concat()).for_each(|(step, place)| rows[place].push(step));
    rows
}

/// Between the earliest starts of the hosts that have both steps, so that the skew of a host's clock cancels.
fn period_ps(step: &Step, next: &Step) -> Option<u64> {
    let first_start = |of: &Step, also_in: &Step| {
        let others: foldhash::HashSet<&str> = also_in.hosts.iter().map(|step| step.host.as_str()).collect();
        of.hosts.iter().filter(|step| others.contains(step.host.as_str())).map(|step| step.span.begin_ps()).min()
    };
    let is_simple = step.hosts.len() == 1 && next.hosts.len() == 1;
    let starts = (!is_simple).then(|| first_start(step, next).zip(first_start(next, step))).flatten();
    let (start_ps, next_ps) = starts.unwrap_or((step.start_ps, next.start_ps));
    next_ps.checked_sub(start_ps)?.try_into().ok()
}
