//! Matching the steps of several hosts.

use foldhash::HashMap;

use super::align::align_by_time;
use super::{HostStep, Step};

/// Matches by the user's step numbers if every host has some, and else by time.
pub(super) fn combine(mut hosts: Vec<Vec<HostStep>>) -> Vec<Step> {
    hosts.retain(|steps| !steps.is_empty());
    let host_count = hosts.len();
    let mut rows: Vec<Vec<HostStep>> = Vec::new();
    if host_count == 1 {
        rows.extend(hosts.into_iter().flatten().map(|step| vec![step]));
    } else {
        if hosts.iter().all(|steps| steps.iter().any(|step| step.number.is_some())) {
            rows = match_by_number(&mut hosts);
        }
        let (places, count) =
            align_by_time(&hosts.iter().map(|steps| steps.iter().map(|step| step.span).collect()).collect::<Vec<_>>());
        let first = rows.len();
        rows.resize_with(first + count, Vec::new);
        hosts.into_iter().flatten().zip(places.concat()).for_each(|(step, place)| rows[first + place].push(step));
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

/// Takes the numbered steps out of `hosts`. Numbers start again in each epoch, so the nth use matches the nth.
fn match_by_number(hosts: &mut [Vec<HostStep>]) -> Vec<Vec<HostStep>> {
    let (mut rows, mut places) = (Vec::<Vec<HostStep>>::new(), HashMap::default());
    for steps in hosts {
        let mut uses = HashMap::<_, usize>::default();
        for step in steps.extract_if(.., |step| step.number.is_some()) {
            let key = (step.kind.clone(), step.number);
            let nth = *uses.entry(key.clone()).and_modify(|count| *count += 1).or_default();
            let place = *places.entry((key, nth)).or_insert(rows.len());
            rows.resize_with(rows.len().max(place + 1), Vec::new);
            rows[place].push(step);
        }
    }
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
