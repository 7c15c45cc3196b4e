//! The time of each op, over all devices and hosts.

mod groups;
mod kernels;
mod roofline;
mod tally;
mod time;
mod weights;

use std::hash::{Hash, Hasher};

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;

use super::devcaps::{Device, has_capabilities};
use super::notes::{Note, Notes};
use super::scopes::selected_ops;
use crate::run::{Host, Run, Selection};
use crate::timeline::{DeviceId, Op, OpKind, Side, Site, Timeline};
use crate::xplane::{Plane, PlaneKind};
pub use groups::{Group, GroupKey, HostTime, group_ops, hosts_of};
pub(super) use kernels::KernelSums;
pub use kernels::{KernelStats, KernelTime, Launch, kernel_stats};
use roofline::Roof;
pub use roofline::{Bound, Floors, Peaks};
use tally::Tally;
pub(super) use tally::{PlaneOps, Tallies};
pub use time::{Cost, Time};
pub(super) use weights::{Weight, site_weights};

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
    /// The self time of all host ops, whether they pass the filter or not.
    pub host_self_ps: u128,
    /// The sum over the device ops whose cost and peaks are known, whether they pass the filter or not.
    pub floors: Option<Floors>,
    /// What the user should know about these figures.
    pub notes: Vec<Note>,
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
    /// Which one it is.
    pub device: DeviceId,
    /// Whether it is a SparseCore whose TensorCore is in the report too. Its time is then part of that core's.
    pub is_helper: bool,
    /// The time during which any op ran.
    pub busy_ps: u64,
    /// The selected time from the start of its first op to the end of its last, if it has any.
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
    /// The devices that ran anything of their own.
    pub fn active_devices(&self) -> impl Iterator<Item = &DeviceTime> + Clone {
        self.devices.iter().filter(|device| device.busy_ps > 0 && !device.is_helper)
    }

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
    Ok(read_ops(run, peaks)?.finish(run, peaks))
}

/// What [`layers`](super::layers) or [`phases`](super::phases) makes of all ops, and the ops that are in those rows.
pub fn op_stats_with_shares<R>(
    run: &Run,
    peaks: Peaks,
    rows_of: fn(&OpStats, &Selection) -> Vec<R>,
) -> Result<(OpStats, Vec<R>)> {
    let selection = run.selection();
    let mut rows = Vec::new();
    let filter = |notes: &mut Notes, stats: &mut OpStats| {
        rows = rows_of(stats, selection);
        if rows.is_empty() {
            notes.explain_no_rows(run, Note::NoOps, Notes::examples(stats.ops.iter().map(|row| &row.op.name)));
        }
        if selection.has_filter() {
            let mut are_selected = selected_ops(stats, selection).into_iter();
            stats.ops.retain(|_| are_selected.next() == Some(true));
        }
    };
    let stats = read_ops(run, peaks)?.finish_with(run, peaks, filter);
    Ok((stats, rows))
}

fn read_ops(run: &Run, peaks: Peaks) -> Result<OpSums> {
    let read_host = |host: &Host| {
        let wanted = |plane: &Plane| {
            (plane.kind().is_device() || plane.kind() == PlaneKind::Host) && host.wants_device(&plane.name)
        };
        let timeline =
            Timeline::of_planes(host, |plane| wanted(plane) || plane.kind() == PlaneKind::Host)?.with_details();
        let planes = timeline.scan(|plane| Ok(Tallies::fold(host, plane)))?.into_iter().map(Tallies::finish).collect();
        OpSums::of_host(timeline, planes, peaks)
    };
    let mut all = OpSums::default();
    run.map_hosts(read_host, |host| all.merge(host))?;
    Ok(all)
}

/// The ops of the hosts that have been read so far.
#[derive(Default)]
pub(super) struct OpSums {
    stats: OpStats,
    notes: Notes,
}

impl OpSums {
    /// `planes` are the sums of [`Tallies`] for the planes of the timeline.
    pub fn of_host(timeline: Timeline, planes: Vec<PlaneOps>, peaks: Peaks) -> Result<Self> {
        let host = timeline.host;
        let read_planes: Vec<&Plane> = timeline.planes.iter().map(|plane| plane.plane).collect();
        let mut read = read_planes.into_iter().zip(planes).zip(timeline.into_sites()).peekable();
        let is_selected = |plane: &&Plane| plane.kind().is_device() && host.wants_device(&plane.name);
        let mut sums = Self { notes: Notes::of_host(host)?, ..Self::default() };
        let mut own_time = Time::default();
        for plane in &host.space.planes {
            let id = DeviceId::of_plane(&plane.name).filter(|_| is_selected(&plane));
            let is_helper = id.as_ref().is_some_and(|id| id.is_helper(host));
            let device_time = |device, busy_ps, span_ps, time| DeviceTime {
                host: host.name.into(),
                device,
                is_helper,
                busy_ps,
                span_ps,
                time,
            };
            let Some(((_, ops), sites)) = read.next_if(|((read, _), _)| std::ptr::eq(*read, plane)) else {
                sums.stats.devices.extend(id.map(|id| device_time(id, 0, None, Time::default())));
                continue;
            };
            sums.notes.extend(ops.skipped_aggregates.then_some(Note::AggregatesOutsideWindow));
            let device = has_capabilities(plane).then(|| Device::read(host.name, plane)).transpose()?;
            sums.stats.ops.reserve(ops.tallies.len());
            let mut device_times = HashMap::<Option<u32>, Time>::default();
            join_sites(
                tallied(sites, ops.tallies),
                &Roof { device: device.as_ref(), overrides: peaks },
                |cpu_ordinal, mut row| {
                    row.time.self_ps = if is_helper { 0 } else { row.time.self_ps };
                    if host.wants_name(row.op.names()) {
                        let sum = if row.op.side == Side::Host {
                            &mut own_time
                        } else {
                            device_times.entry(cpu_ordinal).or_default()
                        };
                        sum.add_op(&row.op, &row.time);
                    }
                    sums.stats.ops.push(row);
                },
            );
            for load in ops.devices {
                let time = device_times.remove(&load.cpu_ordinal).unwrap_or_default();
                sums.stats.devices.push(device_time(load.id, load.busy_ps, load.span_ps, time));
            }
        }
        merge_rows(&mut sums.stats.ops);
        sums.stats.hosts.push((host.name.into(), own_time));
        Ok(sums)
    }

    /// The rows so far, in any order and without their totals.
    pub fn unfinished(&self) -> &OpStats {
        &self.stats
    }

    pub fn merge(&mut self, mut other: Self) {
        self.notes.merge(other.notes);
        self.stats.devices.extend(other.stats.devices);
        self.stats.hosts.extend(other.stats.hosts);
        if self.stats.ops.is_empty() {
            self.stats.ops = other.stats.ops;
        } else {
            self.stats.ops.append(&mut other.stats.ops);
            merge_rows(&mut self.stats.ops);
        }
    }

    pub fn finish(self, run: &Run, peaks: Peaks) -> OpStats {
        self.finish_with(run, peaks, |notes, stats| {
            notes.filter_rows(run, Note::NoOps, &mut stats.ops, |row| row.op.names().collect())
        })
    }

    /// For a report whose rows are not ops, and to which the filter applies.
    pub fn finish_unfiltered(self, run: &Run, peaks: Peaks) -> OpStats {
        self.finish_with(run, peaks, |_, _| {})
    }

    fn finish_with(self, run: &Run, peaks: Peaks, filter: impl FnOnce(&mut Notes, &mut OpStats)) -> OpStats {
        let Self { mut stats, mut notes } = self;
        let times = |row: &OpTime| (row.time.self_ps, if row.time.self_ps == 0 { row.time.total_ps } else { 0 });
        stats.ops.par_sort_unstable_by(|a, b| (a.op.side, times(b), &a.op).cmp(&(b.op.side, times(a), &b.op)));
        let self_ps =
            |ops: &[OpTime], side| ops.iter().filter(|row| row.op.side == side).map(|row| row.time.self_ps).sum();
        stats.device_self_ps = self_ps(&stats.ops, Side::Device);
        stats.host_self_ps = self_ps(&stats.ops, Side::Host);
        stats.floors = stats
            .ops
            .iter()
            .filter(|row| !row.op.is_container())
            .filter_map(|row| row.time.cost().floors)
            .reduce(Floors::plus);
        if stats.floors.is_none() && peaks.flops_per_s.is_some() != peaks.bytes_per_s.is_some() {
            notes.add(Note::OnePeakGiven);
        }
        filter(&mut notes, &mut stats);
        let ops = stats.ops.iter().map(|row| &row.op);
        let undescribed = ops.clone().filter(|op| op.kind == OpKind::Hlo && op.category.is_none());
        notes
            .extend(Note::missing_hlo(undescribed.map(|op| op.module.as_deref().unwrap_or("a module without a name"))));
        let in_graphs = ops.filter(|op| op.is_unattributed_kernel());
        let kernels: Vec<String> = in_graphs.flat_map(|op| Notes::examples([&op.name].into_iter())).collect();
        notes.extend((!kernels.is_empty()).then_some(Note::UnattributedKernels { kernels }));
        OpStats { notes: notes.finish(run), ..stats }
    }
}

/// The sites that have a selected event, with their sums.
fn tallied(sites: Vec<Site>, tallies: Vec<Tally>) -> impl Iterator<Item = (Site, Tally)> {
    sites.into_iter().zip(tallies).filter(|(_, tally)| tally.events > 0)
}

/// Joins the sites of a plane into ops, and calls `visit` on each with its XLA:CPU device, if it has one.
fn join_sites(sites: impl Iterator<Item = (Site, Tally)>, roof: &Roof, mut visit: impl FnMut(Option<u32>, OpTime)) {
    let mut kernels_by_op = HashMap::<Op, Vec<(Site, Tally)>>::default();
    for (mut site, tally) in sites {
        let op = std::mem::take(&mut site.op);
        match site.kernel {
            Some(_) if op.kind != OpKind::Kernel => kernels_by_op.entry(op).or_default().push((site, tally)),
            _ => visit(site.cpu_ordinal, OpTime { op, time: Time::of_site(&site, &tally, (1, 1), roof) }),
        }
    }
    for (op, kernels) in kernels_by_op {
        visit(None, OpTime { time: Time::of_kernels(&op, &kernels, roof), op });
    }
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
            kept.op.detail = kept.op.detail.take().max(other.op.detail.take());
            kept.time.add(&other.time);
        }
    }
    let mut is_first = firsts.into_iter().enumerate().map(|(index, first)| index == first);
    rows.retain(|_| is_first.next() == Some(true));
}
