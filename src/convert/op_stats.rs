//! The time of each op, over all devices and hosts.

use std::hash::{Hash, Hasher};

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;

use super::devcaps::{Device, has_capabilities};
use super::evidence::{self, Evidence};
use super::op_time::Time;
use super::ops::{Op, OpKind, PlaneOps, Side, Site, Tally, resolve_instructions, tally_ops};
use super::roofline::{Floors, Peaks, Roof};
use crate::run::{Host, Run};
use crate::xplane::{Plane, PlaneKind};

/// Where the time went.
#[derive(Clone, Debug, Default)]
pub struct OpStats {
    /// Device ops, then host ops, each by falling self time.
    pub ops: Vec<OpTime>,
    /// The selected devices, idle ones too.
    pub devices: Vec<DeviceTime>,
    /// The selected hosts, each with the sum of its own ops that pass the filter.
    pub hosts: Vec<(String, Time)>,
    /// The self time of all device ops, whether they pass the filter or not.
    pub device_self_ps: u128,
    /// Likewise for host ops.
    pub host_self_ps: u128,
    /// The sum over the device ops whose cost and peaks are known, whether they pass the filter or not.
    pub floors: Option<Floors>,
    /// What the user should know about these figures.
    pub notes: Vec<String>,
}

/// An op and its sums.
#[derive(Clone, Debug)]
pub struct OpTime {
    /// What ran.
    pub op: Op,
    /// The sums over its executions.
    pub time: Time,
}

/// How busy one device was.
#[derive(Clone, Debug)]
pub struct DeviceTime {
    /// The name of its host.
    pub host: String,
    /// The name of its plane, or `/device:CPU:n` for XLA:CPU.
    pub device: String,
    /// The time during which any op ran.
    pub busy_ps: u64,
    /// From the start of its first op to the end of its last, if it has any.
    pub span_ps: Option<u64>,
    /// The sum of its ops that pass the filter.
    pub time: Time,
}

impl DeviceTime {
    /// The part of the span in which no op ran.
    pub fn idle_ps(&self) -> Option<u64> {
        self.span_ps.map(|span_ps| span_ps.saturating_sub(self.busy_ps))
    }
}

impl OpStats {
    /// The part of a side's self time that `self_ps` is.
    pub fn share(&self, side: Side, self_ps: u128) -> Option<f64> {
        let whole_ps = if side == Side::Device { self.device_self_ps } else { self.host_self_ps };
        (whole_ps > 0).then(|| self_ps as f64 / whole_ps as f64)
    }
}

/// Adds up the ops of a run.
pub fn op_stats(run: &Run) -> Result<OpStats> {
    op_stats_with_peaks(run, Peaks::default())
}

/// As [`op_stats`], with other peaks for the roofline than the devices' own.
pub fn op_stats_with_peaks(run: &Run, peaks: Peaks) -> Result<OpStats> {
    let (mut stats, mut evidence) = (OpStats::default(), Evidence::default());
    let input_notes = run.map_hosts(
        |host| host_ops(host, peaks),
        |mut host| {
            evidence.merge(host.evidence);
            stats.devices.extend(host.devices);
            stats.hosts.push((host.name, host.own_time));
            if stats.ops.is_empty() {
                stats.ops = host.ops;
            } else {
                stats.ops.append(&mut host.ops);
                merge_rows(&mut stats.ops);
            }
        },
    )?;
    stats.ops.par_sort_unstable_by(|a, b| (a.op.side, b.time.self_ps, &a.op).cmp(&(b.op.side, a.time.self_ps, &b.op)));
    let self_ps = |side| stats.ops.iter().filter(|row| row.op.side == side).map(|row| row.time.self_ps).sum();
    (stats.device_self_ps, stats.host_self_ps) = (self_ps(Side::Device), self_ps(Side::Host));
    stats.floors =
        stats.ops.iter().filter(|row| !row.op.is_container()).filter_map(|row| row.time.floors).reduce(Floors::plus);
    if stats.floors.is_none() && peaks.flops_per_s.is_some() != peaks.bytes_per_s.is_some() {
        evidence
            .note("these devices have no known peaks, so the roofline needs both --peak-flops and --peak-bandwidth");
    }
    evidence.filter_rows(run, evidence::NO_OPS, &mut stats.ops, |row| row.op.names().collect());
    if stats.ops.iter().any(|row| row.op.kind == OpKind::Hlo && row.op.category.is_none()) {
        evidence.note("some ops have no category or source line, because their module's HLO is not in the profile");
    }
    Ok(OpStats { notes: evidence.into_notes(input_notes), ..stats })
}

struct HostOps {
    name: String,
    ops: Vec<OpTime>,
    own_time: Time,
    devices: Vec<DeviceTime>,
    evidence: Evidence,
}

fn host_ops(host: &Host, peaks: Peaks) -> Result<HostOps> {
    let wanted = |plane: &Plane| {
        let is_host = plane.kind() == PlaneKind::Host;
        // The host's plane is read in any case, because XLA:CPU's devices are in it.
        let is_selected = (is_host || plane.kind().is_device()) && host.wants_device(&plane.name);
        is_selected || is_host
    };
    let read = |plane: &Plane| {
        Ok((tally_ops(host, plane)?, has_capabilities(plane).then(|| Device::read(host.name, plane)).transpose()?))
    };
    let (mut planes, hardware): (Vec<_>, Vec<_>) = host.map_planes(wanted, read)?.into_iter().unzip();
    resolve_instructions(&host.space, planes.iter_mut().flat_map(|plane| plane.sites.iter_mut()), true)?;
    let (mut ops, mut evidence) =
        (Vec::with_capacity(planes.iter_mut().map(|plane| plane.sites.iter_mut().count()).sum()), Evidence::of(host));
    let (mut own_time, mut devices) = (Time::default(), Vec::<DeviceTime>::new());
    for (PlaneOps { sites, devices: plane_devices, skipped_aggregates }, device) in planes.into_iter().zip(&hardware) {
        if skipped_aggregates {
            evidence.note(evidence::SKIPPED_AGGREGATES);
        }
        let mut device_times = HashMap::<Option<u64>, Time>::default();
        join_sites(sites.into_tallied(), &Roof { device: device.as_ref(), overrides: peaks }, |cpu_ordinal, row| {
            if host.wants_name(row.op.names()) {
                let is_own = row.op.side == Side::Host;
                let sum = if is_own { &mut own_time } else { device_times.entry(cpu_ordinal).or_default() };
                sum.add_op(&row.op, &row.time);
            }
            ops.push(row);
        });
        devices.extend(plane_devices.into_iter().map(|device| DeviceTime {
            host: host.name.into(),
            time: device_times.remove(&device.cpu_ordinal).unwrap_or_default(),
            device: device.name,
            busy_ps: device.busy_ps,
            span_ps: device.span_ps,
        }));
    }
    merge_rows(&mut ops);
    Ok(HostOps { name: host.name.into(), ops, own_time, devices, evidence })
}

/// Joins the sites of a plane into ops, and calls `visit` on each with its XLA:CPU device, if it has one.
fn join_sites(sites: impl Iterator<Item = (Site, Tally)>, roof: &Roof, mut visit: impl FnMut(Option<u64>, OpTime)) {
    let mut kernels_by_op = HashMap::<Op, Vec<(Site, Tally)>>::default();
    for (mut site, tally) in sites {
        let op = std::mem::take(&mut site.op);
        match site.kernel {
            Some(_) if op.kind != OpKind::Kernel => kernels_by_op.entry(op).or_default().push((site, tally)),
            _ => visit(site.cpu_ordinal, OpTime { op, time: Time::of_site(&site, &tally, (1, 1), roof) }),
        }
    }
    kernels_by_op
        .into_iter()
        .for_each(|(op, kernels)| visit(None, OpTime { time: Time::of_kernels(&op, &kernels, roof), op }));
}

/// Compares and hashes what makes two ops the same.
struct Identity<'o>(&'o Op);

impl<'o> Identity<'o> {
    fn parts(&self) -> impl Eq + Hash + use<'o> {
        let Op { side, kind, name, module, program_id, category, .. } = self.0;
        (side, kind, name, module, program_id, category.as_ref().filter(|_| *kind != OpKind::Hlo))
    }
}

impl PartialEq for Identity<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Eq for Identity<'_> {}

impl Hash for Identity<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.parts().hash(hasher);
    }
}

/// Makes one row of the ops that are the same. Their details can differ, as when only one host embeds the HLO.
fn merge_rows(rows: &mut Vec<OpTime>) {
    let mut first_rows = HashMap::with_capacity_and_hasher(rows.len(), Default::default());
    let firsts = rows.iter().enumerate().map(|(index, row)| *first_rows.entry(Identity(&row.op)).or_insert(index));
    let firsts: Vec<usize> = firsts.collect();
    drop(first_rows);
    for (index, &first) in firsts.iter().enumerate() {
        if let Ok([kept, other]) = rows.get_disjoint_mut([first, index]) {
            // The greater of two is the same in any order, and is known if either is.
            kept.op.category = kept.op.category.take().max(other.op.category.take());
            kept.op.framework_op = kept.op.framework_op.take().max(other.op.framework_op.take());
            kept.op.source = kept.op.source.take().max(other.op.source.take());
            kept.time.add(&other.time);
        }
    }
    let mut is_first = firsts.into_iter().enumerate().map(|(index, first)| index == first);
    rows.retain(|_| is_first.next() == Some(true));
}
