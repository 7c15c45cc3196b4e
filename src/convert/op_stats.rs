//! The time of each op, over all devices and hosts.

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;

use super::evidence::{self, Evidence};
use super::ops::{Op, OpKind, PlaneOps, Side, Site, Tally, resolve_instructions, tally_ops};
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

/// Sums over executions of ops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Time {
    /// Executions. One that launches several kernels counts once.
    pub occurrences: u64,
    /// Nested ops included.
    pub total_ps: u128,
    /// Without nested ops.
    pub self_ps: u128,
    /// Floating-point operations, if known.
    pub flops: Option<u128>,
    /// Bytes read and written, or copied, if known.
    pub bytes_accessed: Option<u128>,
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

impl Time {
    pub(super) fn add(&mut self, other: &Self) {
        let sum = |a: Option<u128>, b: Option<u128>| a.into_iter().chain(b).reduce(u128::saturating_add);
        self.occurrences = self.occurrences.saturating_add(other.occurrences);
        self.total_ps += other.total_ps;
        self.self_ps += other.self_ps;
        self.flops = sum(self.flops, other.flops);
        self.bytes_accessed = sum(self.bytes_accessed, other.bytes_accessed);
    }

    /// Adds an op to a sum of different ops, in which a loop's cost is already that of its body.
    pub(super) fn add_op(&mut self, op: &Op, time: &Self) {
        self.add(&if op.is_container() { Self { flops: None, bytes_accessed: None, ..*time } } else { *time });
    }
}

/// Adds up the ops of a run.
pub fn op_stats(run: &Run) -> Result<OpStats> {
    let (mut stats, mut evidence) = (OpStats::default(), Evidence::default());
    let input_notes = run.map_hosts(host_ops, |mut host| {
        evidence.merge(host.evidence);
        stats.devices.extend(host.devices);
        stats.hosts.push((host.name, host.own_time));
        if stats.ops.is_empty() {
            stats.ops = host.ops;
        } else {
            stats.ops.append(&mut host.ops);
            merge_rows(&mut stats.ops);
        }
    })?;
    stats.ops.par_sort_unstable_by(|a, b| (a.op.side, b.time.self_ps, &a.op).cmp(&(b.op.side, a.time.self_ps, &b.op)));
    let self_ps = |side| stats.ops.iter().filter(|row| row.op.side == side).map(|row| row.time.self_ps).sum();
    (stats.device_self_ps, stats.host_self_ps) = (self_ps(Side::Device), self_ps(Side::Host));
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

fn host_ops(host: &Host) -> Result<HostOps> {
    let wanted = |plane: &Plane| {
        let is_host = plane.kind() == PlaneKind::Host;
        // The host's plane is read in any case, because XLA:CPU's devices are in it.
        let is_selected = (is_host || plane.kind().is_device()) && host.wants_device(&plane.name);
        is_selected || is_host
    };
    let mut planes = host.map_planes(wanted, |plane| tally_ops(host, plane))?;
    resolve_instructions(&host.space, planes.iter_mut().flat_map(PlaneOps::sites_mut))?;
    let (mut ops, mut evidence) =
        (Vec::with_capacity(planes.iter().map(|plane| plane.sites.len()).sum()), Evidence::of(host));
    let (mut own_time, mut devices) = (Time::default(), Vec::<DeviceTime>::new());
    for PlaneOps { sites, devices: plane_devices, skipped_aggregates } in planes {
        if skipped_aggregates {
            evidence.note(evidence::SKIPPED_AGGREGATES);
        }
        let mut device_times = HashMap::<Option<u64>, Time>::default();
        join_sites(sites, |cpu_ordinal, row| {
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
fn join_sites(sites: Vec<(Site, Tally)>, mut visit: impl FnMut(Option<u64>, OpTime)) {
    let mut kernels_by_op = HashMap::<Op, Vec<(Site, Tally)>>::default();
    for (mut site, tally) in sites {
        let op = std::mem::take(&mut site.op);
        match site.kernel {
            Some(_) if op.kind != OpKind::Kernel => kernels_by_op.entry(op).or_default().push((site, tally)),
            _ => visit(site.cpu_ordinal, OpTime { op, time: site_time(&site, &tally) }),
        }
    }
    kernels_by_op.into_iter().for_each(|(op, kernels)| visit(None, OpTime { time: gpu_op_time(&op, &kernels), op }));
}

fn site_time(site: &Site, tally: &Tally) -> Time {
    // An event that the window cuts counts with the part of its cost that fits the part of its time.
    let scaled = |each: u64, count: u64| match (u128::from(each) * u128::from(count), tally.cut_ps) {
        (whole, 0) => whole,
        (whole, cut_ps) => (whole as f64 * tally.total_ps as f64 / (tally.total_ps + cut_ps) as f64).round() as u128,
    };
    let executions = if site.is_whole_op { tally.events } else { tally.executions };
    let bytes_accessed = site.bytes_accessed.map(|bytes| scaled(bytes, executions));
    Time {
        occurrences: executions,
        total_ps: tally.total_ps,
        self_ps: tally.total_ps.saturating_sub(tally.children_ps),
        flops: site.flops.map(|flops| scaled(flops, executions)),
        bytes_accessed: bytes_accessed.or(site.bytes_copied.map(|bytes| scaled(bytes, tally.events))),
    }
}

fn gpu_op_time(op: &Op, kernels: &[(Site, Tally)]) -> Time {
    let (mut time, mut launches) = (Time::default(), HashMap::<&str, u64>::default());
    for (site, tally) in kernels {
        time.add(&site_time(site, tally));
        let count = launches.entry(site.kernel.as_ref().map_or("", |kernel| &kernel.name)).or_default();
        *count = count.saturating_add(tally.events);
    }
    // An execution looks like several if it spans streams, or if another thread's kernels come between its own. An op
    // that launches the same kernels each time ran no more often than they did. An instruction always does, a node of
    // a graph does if the counts fit, and an eager op, which is named for its type, stands for many different calls.
    let (least, most) =
        launches.values().fold((u64::MAX, 0), |(least, most), &count| (least.min(count), most.max(count)));
    let is_node = op.category.as_ref() != Some(&op.name);
    let counts_fit = launches.values().all(|count| count % least == 0);
    // A kernel that ran once may belong to the first execution alone.
    let bound = if counts_fit && least > 1 { least } else { most };
    if (op.kind == OpKind::Hlo || (is_node && counts_fit)) && time.occurrences > bound {
        let rescale = |sum: u128| sum / u128::from(time.occurrences) * u128::from(bound);
        time = Time { occurrences: bound, flops: time.flops.map(rescale), ..time };
    }
    time
}

/// Makes one row of the ops that are the same. Their details can differ, as when only one host embeds the HLO.
fn merge_rows(rows: &mut Vec<OpTime>) {
    let mut first_rows = HashMap::with_capacity_and_hasher(rows.len(), Default::default());
    let firsts = rows.iter().enumerate().map(|(index, OpTime { op, .. })| {
        let op_type = op.category.as_deref().filter(|_| op.kind != OpKind::Hlo);
        *first_rows.entry((op.side, op.kind, &*op.name, op.module.as_deref(), op.program_id, op_type)).or_insert(index)
    });
    let firsts: Vec<usize> = firsts.collect();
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
