//! The time of each op, over all devices and hosts.

use anyhow::Result;
use foldhash::HashMap;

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
    let (mut stats, mut evidence, mut rows) = (OpStats::default(), Evidence::default(), Rows::default());
    let input_notes = run.map_hosts(host_ops, |host| {
        evidence.merge(host.evidence);
        stats.devices.extend(host.devices);
        stats.hosts.push((host.name, host.own_time));
        host.ops.into_iter().for_each(|row| rows.add(row));
    })?;
    stats.ops = rows.into_sorted();
    let self_ps = |side| stats.ops.iter().filter(|row| row.op.side == side).map(|row| row.time.self_ps).sum();
    (stats.device_self_ps, stats.host_self_ps) = (self_ps(Side::Device), self_ps(Side::Host));
    if !stats.ops.iter().any(|row| run.selection().wants_name(row.op.names())) {
        evidence.explain_no_rows(run, evidence::NO_OPS, stats.ops.iter().map(|row| row.op.name.as_str()));
    }
    stats.ops.retain(|row| run.selection().wants_name(row.op.names()));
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
    resolve_instructions(&host.space, &mut planes)?;
    let (mut rows, mut evidence) = (Rows::default(), Evidence::of(host));
    let (mut own_time, mut devices) = (Time::default(), Vec::<DeviceTime>::new());
    for PlaneOps { sites, devices: plane_devices, skipped_aggregates } in planes {
        if skipped_aggregates {
            evidence.note(evidence::SKIPPED_AGGREGATES);
        }
        let mut device_times = HashMap::<Option<u64>, Time>::default();
        for (cpu_ordinal, row) in merge_sites(sites) {
            if host.wants_name(row.op.names()) {
                let is_own = row.op.side == Side::Host;
                let sum = if is_own { &mut own_time } else { device_times.entry(cpu_ordinal).or_default() };
                sum.add_op(&row.op, &row.time);
            }
            rows.add(row);
        }
        devices.extend(plane_devices.into_iter().map(|device| DeviceTime {
            host: host.name.into(),
            time: device_times.remove(&device.cpu_ordinal).unwrap_or_default(),
            device: device.name,
            busy_ps: device.busy_ps,
            span_ps: device.span_ps,
        }));
    }
    Ok(HostOps { name: host.name.into(), ops: rows.into_ops().collect(), own_time, devices, evidence })
}

/// Joins the sites of a plane into ops, each with its XLA:CPU device if it has one.
fn merge_sites(sites: Vec<(Site, Tally)>) -> Vec<(Option<u64>, OpTime)> {
    let (mut ops, mut kernels_by_op) = (Vec::new(), HashMap::<Op, Vec<(Site, Tally)>>::default());
    for (mut site, tally) in sites {
        let op = std::mem::take(&mut site.op);
        match site.kernel {
            Some(_) => kernels_by_op.entry(op).or_default().push((site, tally)),
            None => ops.push((site.cpu_ordinal, OpTime { op, time: site_time(&site, &tally) })),
        }
    }
    let gpu_ops =
        kernels_by_op.into_iter().map(|(op, kernels)| (None, OpTime { time: gpu_op_time(&op, &kernels), op }));
    ops.extend(gpu_ops);
    ops
}

fn site_time(site: &Site, tally: &Tally) -> Time {
    // An event that the window cuts counts with the part of its cost that fits the part of its time.
    let scaled = |each: u64, count: u64| match (u128::from(each) * u128::from(count), tally.cut_ps) {
        (whole, 0) => whole,
        (whole, cut_ps) => (whole as f64 * tally.total_ps as f64 / (tally.total_ps + cut_ps) as f64).round() as u128,
    };
    let bytes_accessed = site.bytes_accessed.map(|bytes| scaled(bytes, tally.executions));
    Time {
        occurrences: tally.executions,
        total_ps: tally.total_ps,
        self_ps: tally.total_ps.saturating_sub(tally.children_ps),
        flops: site.flops.map(|flops| scaled(flops, tally.executions)),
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
    // An instruction launches the same kernels each time, so it ran no more often than any of them. More executions
    // than that are one that spans several streams.
    let most = launches.into_values().max().unwrap_or(0);
    if op.kind == OpKind::Hlo && time.occurrences > most {
        let rescale = |sum: u128| sum / u128::from(time.occurrences) * u128::from(most);
        time = Time { occurrences: most, flops: time.flops.map(rescale), ..time };
    }
    time
}

/// What makes two ops the same row.
#[derive(PartialEq, Eq, Hash)]
struct RowKey(Op);

#[derive(Default)]
struct Details {
    category: Option<String>,
    framework_op: Option<String>,
    source: Option<String>,
}

/// Ops merged by identity. Their details can differ, as when only one host embeds the HLO.
#[derive(Default)]
struct Rows(HashMap<RowKey, (Details, Time)>);

impl Rows {
    fn add(&mut self, OpTime { mut op, time }: OpTime) {
        let category = op.category.take_if(|_| op.kind == OpKind::Hlo);
        let (framework_op, source) = (op.framework_op.take(), op.source.take());
        let (details, sum) = self.0.entry(RowKey(op)).or_default();
        // The greater of two is the same in any order, and is known if either is.
        details.category = details.category.take().max(category);
        details.framework_op = details.framework_op.take().max(framework_op);
        details.source = details.source.take().max(source);
        sum.add(&time);
    }

    fn into_ops(self) -> impl Iterator<Item = OpTime> {
        self.0.into_iter().map(|(RowKey(op), (Details { category, framework_op, source }, time))| OpTime {
            op: Op { category: category.or(op.category), framework_op, source, ..op },
            time,
        })
    }

    fn into_sorted(self) -> Vec<OpTime> {
        let mut ops: Vec<OpTime> = self.into_ops().collect();
        ops.sort_unstable_by(|a, b| (a.op.side, b.time.self_ps, &a.op).cmp(&(b.op.side, a.time.self_ps, &b.op)));
        ops
    }
}
