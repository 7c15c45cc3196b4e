//! The rules on what the devices run and hold.

use std::collections::BTreeMap;

use super::{Finding, LARGE_SHARE, MOSTLY_SHARE, Problem, Reports, finding, wall_ps, waste};
use crate::convert::inventory::Inventory;
use crate::convert::ops::{Bound, OpStats, OpTime};
use crate::convert::steps::StepBound;
use crate::timeline::{Activity, Op, Side};
use crate::xplane::{PlaneKind, Timespan};

/// An op further below the memory's roof than this is limited by something else, such as its launch.
const NEAR_ROOF_SHARE: f64 = 0.5;
/// Fragmentation makes allocations fail before the last tenth is used.
const NEARLY_FULL_SHARE: f64 = 0.9;
/// How the names start of ops that cannot use wide vectors or matrix units.
const IRREGULAR_OPS: [&str; 4] = ["sort", "scatter", "cumsum", "cumprod"];
/// JAX's primitives that call Python.
const CALLBACKS: [&str; 4] = ["pure_callback", "io_callback", "debug_callback", "debug_print"];

pub(super) fn no_device_data(inventory: &Inventory) -> Option<Finding> {
    let (host, cause) =
        inventory.hosts.iter().find_map(|host| Some((host.host.clone(), host.empty_devices.clone()?)))?;
    Some(Finding { problem: Problem::NoDeviceData { host, cause }, at_stake_ps: None })
}

/// Accelerators that recorded nothing, beside others that did.
pub(super) fn unused_devices(inventory: &Inventory, most_at_stake_ps: u64) -> Option<Finding> {
    let of_hosts = inventory.planes.chunk_by(|a, b| a.host == b.host).filter_map(|planes| {
        let devices = planes.iter().filter(|plane| matches!(plane.kind, PlaneKind::Gpu | PlaneKind::Tpu));
        let all = devices.clone().count();
        let unused = Some(devices.clone().filter(|device| !device.is_used).count())
            .filter(|unused| (1..all).contains(unused))?;
        let work_ps =
            devices.filter_map(|device| device.timespan).reduce(Timespan::hull).map_or(0, Timespan::duration_ps);
        let at_stake_ps = (work_ps / all as u64 * unused as u64).min(most_at_stake_ps);
        finding(Problem::UnusedDevices { host: planes[0].host.clone(), unused, all }, at_stake_ps.into())
    });
    of_hosts.min_by_key(|finding| std::cmp::Reverse(finding.at_stake_ps))
}

pub(super) fn copies(reports: &Reports) -> Option<Finding> {
    let Some(summary) = reports.steps.summary() else {
        let (time_ps, share, slowest) =
            large_ops(reports.ops, |row| matches!(row.op.category.as_deref(), Some("memcpy" | "copy-done")))?;
        return finding(Problem::CopyOps { share, slowest: slowest.name.clone() }, time_ps);
    };
    let classes = [Activity::HostToDevice, Activity::DeviceToHost, Activity::DeviceToDevice];
    let (time_ps, share) = waste(Some(summary), &classes.map(StepBound::Class))?;
    let largest = classes.into_iter().max_by_key(|&class| summary.time.of(class))?;
    finding(Problem::CopiesInSteps { share, largest }, time_ps)
}

/// The time of some device ops on the mean device, their part of all, and the slowest, if that part is large.
fn large_ops(ops: &OpStats, is_counted: impl Fn(&OpTime) -> bool) -> Option<(u128, f64, &Op)> {
    let mut counted = ops.ops.iter().filter(|row| row.op.side == Side::Device && is_counted(row));
    let slowest = counted.next()?;
    let self_ps = slowest.time.self_ps + counted.map(|row| row.time.self_ps).sum::<u128>();
    let share = ops.share(Side::Device, self_ps).filter(|share| *share >= LARGE_SHARE)?;
    Some((wall_ps(ops, self_ps), share, &slowest.op))
}

pub(super) fn memory_bound(reports: &Reports) -> Option<Finding> {
    let is_bound = |row: &OpTime| {
        row.time.cost().floors.is_some_and(|floors| {
            floors.bound() == Some(Bound::Memory) && floors.roofline_share() >= Some(NEAR_ROOF_SHARE)
        })
    };
    let (time_ps, share, slowest) = large_ops(reports.ops, is_bound)?;
    finding(Problem::MemoryBound { share, slowest: slowest.name.clone() }, time_ps)
}

pub(super) fn irregular_ops(reports: &Reports) -> Option<Finding> {
    let is_irregular = |row: &OpTime| {
        let is_named_so = |name: &str| IRREGULAR_OPS.iter().any(|start| name.starts_with(start));
        // A collective can be a reduce-scatter, and a fusion can end in a scatter of its products.
        row.time.cost().product_type.is_none()
            && row.time.cost().collective_bytes.is_none()
            && row.op.category.as_deref().into_iter().chain(primitive(&row.op)).any(is_named_so)
    };
    let (time_ps, share, slowest) = large_ops(reports.ops, is_irregular)?;
    finding(Problem::IrregularOps { share, slowest: slowest.name.clone(), source: slowest.source.clone() }, time_ps)
}

/// Python that a compiled program calls and waits for.
pub(super) fn host_callbacks(reports: &Reports) -> Option<Finding> {
    let is_callback = |row: &OpTime| primitive(&row.op).is_some_and(|name| CALLBACKS.contains(&name));
    let (time_ps, share, slowest) = large_ops(reports.ops, is_callback)?;
    finding(Problem::HostCallbacks { share, slowest: slowest.name.clone(), source: slowest.source.clone() }, time_ps)
}

/// What JAX calls an op, without its scopes.
fn primitive(op: &Op) -> Option<&str> {
    op.framework_op.as_deref()?.rsplit('/').next()
}

/// One line of a model that multiplies no matrices, and takes longer than all the rest.
pub(super) fn costly_line(reports: &Reports) -> Option<Finding> {
    let is_product = |row: &OpTime| row.time.cost().product_type.is_some();
    reports.ops.ops.iter().any(is_product).then_some(())?;
    let is_plain = |row: &OpTime| {
        // A library's kernel, or the user's own, can multiply matrices without saying so.
        let is_opaque = row.op.category.as_deref().is_none_or(|category| category.starts_with("custom"));
        !is_product(row) && !is_opaque && row.time.cost().collective_bytes.is_none() && !row.op.is_container()
    };
    let mut times_ps = BTreeMap::<&str, u128>::new();
    for row in reports.ops.ops.iter().filter(|row| row.op.side == Side::Device && is_plain(row)) {
        if let Some(source) = &row.op.source {
            *times_ps.entry(source).or_default() += row.time.self_ps;
        }
    }
    let (source, _) = times_ps.into_iter().max_by_key(|(_, time_ps)| *time_ps)?;
    let (time_ps, share, slowest) =
        large_ops(reports.ops, |row| is_plain(row) && row.op.source.as_deref() == Some(source))?;
    let shape = slowest.detail.as_ref().and_then(|detail| detail.shape.as_deref()).map(Into::into);
    finding(Problem::CostlyLine { share, source: source.into(), slowest: slowest.name.clone(), shape }, time_ps)
        .filter(|_| share >= MOSTLY_SHARE)
}

pub(super) fn nearly_full(reports: &Reports) -> Option<Finding> {
    let shares = reports
        .memory
        .allocators
        .iter()
        .filter_map(|one| Some((one.peak_bytes as f64 / one.capacity_bytes? as f64, one)));
    let (share, fullest) =
        shares.filter(|(share, _)| *share >= NEARLY_FULL_SHARE).max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(Finding {
        problem: Problem::MemoryNearlyFull { share, allocator: fullest.name.clone(), host: fullest.host.clone() },
        at_stake_ps: None,
    })
}
