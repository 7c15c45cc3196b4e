//! The collectives of a run: how long the devices waited for each other, and how fast the data then moved.

mod executions;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::hlo::Collective;
use crate::timeline::{DeviceId, Exchange};
use crate::xplane::Timespan;
pub(super) use executions::{CollectiveFold, Executions};
use executions::{Execution, Member};

/// The collectives of one kind, group and size. Times are sums over the devices.
#[derive(Clone, Debug)]
pub struct CollectiveTime {
    /// What they have in common.
    pub exchange: Exchange,
    /// The names of their ops, with their scopes and source lines.
    pub names: Vec<String>,
    /// The source line of the op that takes the most time.
    pub source: Option<String>,
    /// Executions on all devices.
    pub occurrences: u64,
    /// Their time.
    pub total_ps: u128,
    /// The part of that in which the device did not compute.
    pub exposed_ps: u128,
    /// The part of the total before the last device of the group arrived, if the profile has several.
    pub wait_ps: Option<u128>,
    /// The time of the executions without their waits, whether all of each is selected or not.
    transfer_ps: u128,
    /// The host and the device that caused most of that wait, and their part of it.
    pub last: Option<(Arc<str>, DeviceId, f64)>,
}

impl CollectiveTime {
    /// The bus bandwidth, as NCCL's benchmarks define it, over the time without the wait.
    pub fn bus_bytes_per_s(&self) -> Option<f64> {
        let passes = self.exchange.kind.bus_passes(self.exchange.group_size.map(|devices| devices as f64))?;
        let transfer_ps = Some(self.transfer_ps).filter(|&time_ps| time_ps > 0)?;
        Some(passes * self.exchange.bytes? as f64 * self.occurrences as f64 * 1e12 / transfer_ps as f64)
    }
}

#[derive(Default)]
struct Sums<'e> {
    names: Vec<String>,
    slowest: (u128, Option<String>),
    occurrences: u64,
    total_ps: u128,
    exposed_ps: u128,
    wait_ps: Option<u128>,
    transfer_ps: u128,
    caused_ps: BTreeMap<(&'e Arc<str>, &'e DeviceId), u128>,
}

impl<'e> Sums<'e> {
    /// A collective ends for all its devices together, so the last to arrive is in it only for the transfer.
    fn add_waits(&mut self, group: &[(&'e Member, Execution)]) {
        let Some(&(last, quickest)) = group.iter().min_by_key(|(_, execution)| execution.span.duration_ps()) else {
            return;
        };
        for (span, selected) in group.iter().filter_map(|(_, execution)| Some((execution.span, execution.selected?))) {
            let wait = Timespan::new(span.begin_ps(), span.duration_ps() - quickest.span.duration_ps());
            let wait_ps = u128::from(wait.intersection(selected).map_or(0, Timespan::duration_ps));
            self.transfer_ps = self.transfer_ps.saturating_sub(wait.duration_ps().into());
            *self.wait_ps.get_or_insert(0) += wait_ps;
            *self.caused_ps.entry((&last.host, &last.device)).or_default() += wait_ps;
        }
    }
}

impl Executions {
    /// By falling exposed time.
    pub fn finish(self) -> Vec<CollectiveTime> {
        let mut by_exchange = BTreeMap::<&Exchange, Sums>::new();
        for (key, op) in &self.by_op {
            let selected = op.members.iter().flat_map(|member| member.executions.iter());
            let selected = selected.filter_map(|execution| Some((execution.span, execution.selected?)));
            if selected.clone().next().is_none() {
                continue;
            }
            let sums = by_exchange.entry(&key.exchange).or_default();
            let total_ps = selected.clone().map(|(_, part)| u128::from(part.duration_ps())).sum();
            sums.names.extend(op.op.names().map(String::from));
            sums.slowest = std::mem::take(&mut sums.slowest).max((total_ps, op.op.source.clone()));
            sums.occurrences += selected.clone().count() as u64;
            sums.total_ps += total_ps;
            sums.exposed_ps += op.exposed_ps;
            sums.transfer_ps += selected.map(|(whole, _)| u128::from(whole.duration_ps())).sum::<u128>();
            if key.exchange.kind == Collective::Barrier {
                *sums.wait_ps.get_or_insert(0) += total_ps;
            } else {
                for_each_group(&op.members, key.exchange.group_size, |group| sums.add_waits(group));
            }
        }
        let row = |(exchange, sums): (&Exchange, Sums)| {
            let last = sums.caused_ps.into_iter().min_by_key(|(_, caused_ps)| Reverse(*caused_ps));
            let share = |caused_ps: u128| caused_ps as f64 / sums.wait_ps.unwrap_or(0) as f64;
            CollectiveTime {
                exchange: exchange.clone(),
                last: last
                    .filter(|(_, caused_ps)| *caused_ps > 0)
                    .map(|((host, device), caused_ps)| (host.clone(), device.clone(), share(caused_ps))),
                names: sums.names,
                source: sums.slowest.1,
                occurrences: sums.occurrences,
                total_ps: sums.total_ps,
                exposed_ps: sums.exposed_ps,
                wait_ps: sums.wait_ps,
                transfer_ps: sums.transfer_ps,
            }
        };
        let mut rows: Vec<CollectiveTime> = by_exchange.into_iter().map(row).collect();
        rows.sort_by_key(|row| Reverse((row.exposed_ps, row.total_ps)));
        rows
    }
}

/// Calls `visit` on the executions of one op that were one exchange, if that has several.
fn for_each_group<'m>(
    members: &'m [Member],
    group_size: Option<u64>,
    mut visit: impl FnMut(&[(&'m Member, Execution)]),
) {
    let Some(fewest) = members.iter().min_by_key(|member| member.executions.all().len()).filter(|_| members.len() > 1)
    else {
        return;
    };
    let mut together = Vec::new();
    for (nth, own) in fewest.executions.iter().enumerate() {
        together.clear();
        together.extend(members.iter().filter_map(|member| {
            let theirs = member.executions.all();
            // Equal counts match in order, whatever the hosts' clocks say. A capture that cut some off needs the times.
            if theirs.len() == fewest.executions.all().len() {
                return Some((member, member.executions.get(nth)));
            }
            let place = theirs.partition_point(|other| other.end_ps() < own.span.end_ps());
            let near = (place.saturating_sub(1)..theirs.len()).take(2);
            let nearest = near.min_by_key(|&other| theirs[other].end_ps().abs_diff(own.span.end_ps()))?;
            Some((member, member.executions.get(nearest)))
        }));
        together.sort_by_key(|(_, execution)| execution.span.end_ps());
        let size = group_size.map_or(members.len(), |devices| devices.max(1) as usize);
        for group in together.chunks(size).filter(|group| group.len() > 1) {
            visit(group);
        }
    }
}
