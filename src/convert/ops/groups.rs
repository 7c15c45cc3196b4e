//! The op table, regrouped.

use std::collections::BTreeMap;

use super::{OpStats, Time};
use crate::timeline::Side;

/// What [`group_ops`] groups by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupKey {
    /// The HLO category, or the type of a framework op.
    Category,
    /// The HLO module.
    Module,
    /// The source line.
    Source,
}

/// The ops of one side that share a key.
#[derive(Clone, Debug)]
pub struct Group {
    /// Where they ran.
    pub side: Side,
    /// The key, or `None` for the ops that have none.
    pub name: Option<String>,
    /// The module's id, in a group by module.
    pub program_id: Option<u64>,
    /// The number of different ops.
    pub ops: u64,
    /// Their sums.
    pub time: Time,
}

/// Device groups, then host groups, each by falling self time.
pub fn group_ops(stats: &OpStats, key: GroupKey) -> Vec<Group> {
    let mut sums = BTreeMap::<_, (u64, Time)>::new();
    for row in &stats.ops {
        let (name, program_id) = match key {
            GroupKey::Category => (&row.op.category, None),
            GroupKey::Module => (&row.op.module, row.op.program_id),
            GroupKey::Source => (&row.op.source, None),
        };
        let (ops, time) = sums.entry((row.op.side, name, program_id)).or_default();
        *ops += 1;
        time.add_op(&row.op, &row.time);
    }
    let groups = sums.into_iter();
    let mut groups: Vec<Group> = groups
        .map(|((side, name, program_id), (ops, time))| Group { side, name: name.clone(), program_id, ops, time })
        .collect();
    groups.sort_by_key(|group| (group.side, std::cmp::Reverse(group.time.self_ps)));
    groups
}

/// One host's ops.
#[derive(Clone, Debug)]
pub struct HostTime {
    /// Its name.
    pub host: String,
    /// The number of its devices.
    pub devices: usize,
    /// The busy time, summed over its devices.
    pub busy_ps: Option<u128>,
    /// The idle time, likewise.
    pub idle_ps: Option<u128>,
    /// The sum of the ops on its devices.
    pub device_time: Time,
    /// The sum of the ops on its threads.
    pub own_time: Time,
}

/// The sums per host.
pub fn hosts_of(stats: &OpStats) -> Vec<HostTime> {
    let mut devices_by_host = stats.devices.chunk_by(|a, b| a.host == b.host).peekable();
    let hosts = stats.hosts.iter().map(|(host, own_time)| {
        let devices = devices_by_host.next_if(|devices| devices[0].host == *host).unwrap_or_default();
        let mut device_time = Time::default();
        for device in devices {
            device_time.add(&device.time);
        }
        let devices: Vec<_> = devices.iter().filter(|device| !device.is_helper).collect();
        HostTime {
            host: host.clone(),
            devices: devices.len(),
            busy_ps: devices.iter().map(|device| u128::from(device.busy_ps)).reduce(u128::saturating_add),
            idle_ps: devices.iter().filter_map(|device| device.idle_ps().map(u128::from)).reduce(u128::saturating_add),
            device_time,
            own_time: own_time.clone(),
        }
    });
    hosts.collect()
}
