//! What most holds a job back, as rules over the other reports.

use anyhow::Result;

use super::evidence::has_events;
use super::ops::is_cpu_device;
use super::steps::{Member, StepDetail, StepOptions, StepReport, Summary, step_events};
use super::{Activity, Bound, CallMode, FunctionStats, Inventory, IteratorStats, MemoryReport, OpStats, Side};
use super::{EventStats, Group, GroupKey, event_stats, group_ops};
use super::{function_stats, iterator_stats, memory, op_stats};
use crate::run::Run;
use crate::xplane::Plane;

const MOST_FINDINGS: usize = 5;
/// The part of the time from which waiting, copying or compiling is worth a finding.
const WASTE_SHARE: f64 = 0.1;
/// Likewise for what is never zero: idle devices, and ops at the memory's limit.
const LARGE_SHARE: f64 = 0.3;
/// Every job on an accelerator spends some time on launches.
const LAUNCH_PERCENT: f64 = 20.0;
/// A jitted step has a few small modules beside it, as for random keys and metrics.
const MANY_MODULES: usize = 10;
/// The classes in which the devices wait for the host, other than for its input and its compiler.
const HOST_CLASSES: [Activity; 3] = [Activity::KernelLaunch, Activity::HostCompute, Activity::Idle];
/// The event in which JAX brings a result to the host.
const FETCH: &str = "np.asarray(jax.Array)";
const NEARLY_FULL_SHARE: f64 = 0.9;

/// A problem with the job or its capture.
#[derive(Clone, Debug)]
pub struct Finding {
    /// A fixed name for the kind of problem.
    pub rule: &'static str,
    /// What was seen.
    pub evidence: String,
    /// The time in the capture that a cure could save. Problems that are not about time have none, and come first.
    pub at_stake_ps: Option<u64>,
    /// The subcommand and flags that dig deeper.
    pub command: &'static str,
}

/// The reports that findings are drawn from.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    /// At most five, by falling time at stake.
    pub findings: Vec<Finding>,
    /// The steps.
    pub steps: StepReport,
    /// The ops of the selected time.
    pub ops: OpStats,
    /// The memory.
    pub memory: MemoryReport,
}

/// Runs every rule. `inventory` is that of the same run, and a range in `options` is the one that it is narrowed to.
pub fn diagnose(run: &Run, inventory: &Inventory, options: &StepOptions, with_modules: bool) -> Result<Diagnosis> {
    let steps = step_events(run, options, StepDetail::Totals)?;

    let (ops, memory, mut findings) = (op_stats(run)?, memory(run, with_modules)?, inventory.findings.clone());
    if let Some(summary) = &steps.summary {
        let has_accelerator = ops.devices.iter().any(|device| device.busy_ps > 0 && !is_cpu_device(&device.device));
        if share(summary, &[Activity::Input]).is_some() {
            findings.extend(input_bound(summary, &iterator_stats(run)?));
        }
        if share(summary, &HOST_CLASSES).is_some() && has_fetches(run)? {
            findings.extend(host_sync(summary, &event_stats(run)?));
        }
        findings.extend(
            [
                op_by_op(summary, &ops),
                launch_bound(summary).filter(|_| has_accelerator),
                communication(summary),
                straggler(summary),
                copies(summary),
            ]
            .into_iter()
            .flatten(),
        );
    }
    findings.extend(copies_without_steps(&ops).filter(|_| steps.summary.is_none()));
    findings
        .extend([recompilation(&function_stats(run)?), memory_bound(&ops), nearly_full(&memory)].into_iter().flatten());
    let idle = idle_devices(&ops, steps.summary.as_ref());
    let explains = |finding: &Finding| match finding.rule {
        "recompilation" => idle.as_ref().is_some_and(|idle| finding.at_stake_ps >= idle.at_stake_ps.map(|ps| ps / 2)),
        rule => ["input-bound", "launch-bound", "op-by-op"].contains(&rule),
    };
    let is_explained = findings.iter().any(explains);
    findings.extend(idle.filter(|_| !is_explained));
    Ok(Diagnosis { findings: ranked(findings), steps, ops, memory })
}

/// The gravest finding of each rule, for the gravest few rules.
pub(super) fn ranked(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.at_stake_ps.unwrap_or(u64::MAX)));
    let mut seen = foldhash::HashSet::default();
    findings.into_iter().filter(|finding| seen.insert(finding.rule)).take(MOST_FINDINGS).collect()
}

fn finding(rule: &'static str, command: &'static str, at_stake_ps: u128, evidence: String) -> Option<Finding> {
    Some(Finding { rule, evidence, at_stake_ps: Some(at_stake_ps.try_into().unwrap_or(u64::MAX)), command })
}

/// The time of some classes and its percentage of the steps, if that is worth a finding.
fn share(summary: &Summary, classes: &[Activity]) -> Option<(u128, f64)> {
    let time_ps: u128 = classes.iter().map(|&class| u128::from(summary.time[class])).sum();
    let share = time_ps as f64 / summary.time.total_ps() as f64;
    (share >= WASTE_SHARE).then_some((time_ps, 100.0 * share))
}

fn input_bound(summary: &Summary, pipelines: &IteratorStats) -> Option<Finding> {
    let (time_ps, percent) = share(summary, &[Activity::Input])?;
    let stage = pipelines.stages.iter().find(|stage| stage.is_bottleneck);
    let (cause, command) = stage.map_or((String::new(), "step-events"), |stage| {
        (format!(", mostly for {}", stage.name), "op-stats --by iterator")
    });
    finding("input-bound", command, time_ps, format!("steps wait for input {percent:.0}% of the time{cause}"))
}

fn launch_bound(summary: &Summary) -> Option<Finding> {
    let (time_ps, percent) =
        share(summary, &[Activity::KernelLaunch]).filter(|(_, percent)| *percent >= LAUNCH_PERCENT)?;
    let evidence = format!(
        "the devices wait for the host's launches {percent:.0}% of the time; fuse small ops with jit, or raise the batch size"
    );
    finding("launch-bound", "op-stats --by kernel --sort occurrences", time_ps, evidence)
}

/// JAX compiles each op that is not under `jit` as a module of its own.
fn op_by_op(summary: &Summary, ops: &OpStats) -> Option<Finding> {
    let is_one_op =
        |module: &&Group| module.name.is_some() && module.ops <= 2 && module.time.occurrences >= summary.steps as u64;
    let modules = group_ops(ops, GroupKey::Module).iter().filter(is_one_op).count();
    let (time_ps, percent) = share(summary, &HOST_CLASSES).filter(|_| modules >= MANY_MODULES)?;
    let evidence = format!(
        "each step runs {modules} modules of one or two ops, and the devices wait for the host {percent:.0}% of the time; put the step under jit"
    );
    finding("op-by-op", "op-stats --by module --per-step", time_ps, evidence)
}

/// Goes by the names alone, which spares most profiles a pass over all their events.
fn has_fetches(run: &Run) -> Result<bool> {
    let has_name = |plane: &Plane| Ok(plane.event_names()?.iter().any(|one| one.name_bytes == FETCH.as_bytes()));
    let mut has_any = false;
    run.survey_hosts(|host| host.map_planes(has_events, has_name), |planes| has_any |= planes.contains(&true))?;
    Ok(has_any)
}

/// The time at stake is the host's own, which could overlap the wait.
fn host_sync(summary: &Summary, events: &EventStats) -> Option<Finding> {
    let fetches = events.events.iter().find(|event| event.name == FETCH)?;
    let (host_ps, _) = share(summary, &HOST_CLASSES).filter(|_| fetches.occurrences >= summary.steps as u64)?;
    let time_ps = Some(host_ps.min(fetches.total_ps))
        .filter(|&time_ps| time_ps as f64 >= WASTE_SHARE * summary.time.total_ps() as f64)?;
    let evidence = "the host waits for a result in every step, as for float(loss) or print, and so cannot prepare the next; fetch it less often";
    finding("host-sync", "op-stats --by event --filter asarray", time_ps, evidence.into())
}

fn communication(summary: &Summary) -> Option<Finding> {
    let (time_ps, percent) = share(summary, &[Activity::Collectives])?;
    let evidence = format!("collectives run with no compute beside them {percent:.0}% of the time");
    finding("exposed-communication", "step-events --by device", time_ps, evidence)
}

fn copies(summary: &Summary) -> Option<Finding> {
    let classes = [Activity::HostToDevice, Activity::DeviceToHost, Activity::DeviceToDevice];
    let ((time_ps, percent), largest) =
        (share(summary, &classes)?, classes.into_iter().max_by_key(|&class| summary.time[class])?);
    let evidence = format!(
        "copies take {percent:.0}% of the time with no compute beside them, mostly {}",
        largest.name().replace('_', " ")
    );
    finding("large-copies", "op-stats --filter '(?i)copy|memcpy'", time_ps, evidence)
}

/// The time of some device ops on an average device, and their share of all.
fn op_share(ops: &OpStats, is_counted: impl Fn(&super::OpTime) -> bool) -> Option<(u128, f64, &str)> {
    let counted = || ops.ops.iter().filter(|row| row.op.side == Side::Device && is_counted(row));
    let (self_ps, devices) =
        (counted().map(|row| row.time.self_ps).sum(), ops.devices.iter().filter(|device| device.busy_ps > 0).count());
    Some((self_ps / devices.max(1) as u128, ops.share(Side::Device, self_ps)?, &counted().next()?.op.name))
}

fn copies_without_steps(ops: &OpStats) -> Option<Finding> {
    let is_copy = |row: &super::OpTime| matches!(row.op.category.as_deref(), Some("memcpy" | "copy-done"));
    let (time_ps, share, slowest) = op_share(ops, is_copy).filter(|(_, share, _)| *share >= LARGE_SHARE)?;
    finding(
        "large-copies",
        "op-stats --filter '(?i)copy|memcpy'",
        time_ps,
        format!("copies such as {slowest} are {:.0}% of the device time", 100.0 * share),
    )
}

fn memory_bound(ops: &OpStats) -> Option<Finding> {
    let is_bound = |row: &super::OpTime| row.time.floors.and_then(|floors| floors.bound()) == Some(Bound::Memory);
    let (time_ps, share, slowest) = op_share(ops, is_bound).filter(|(_, share, _)| *share >= LARGE_SHARE)?;
    let evidence = format!(
        "ops that memory bandwidth limits, such as {slowest}, are {:.0}% of the device time; fuse them, or use a narrower type",
        100.0 * share
    );
    finding("memory-bound", "op-stats", time_ps, evidence)
}

fn straggler(summary: &Summary) -> Option<Finding> {
    let worst = |members: &[Member]| {
        let slowest = members.iter().filter(|member| member.is_straggler).max_by_key(|member| member.own_work_ps)?;
        let mut peers: Vec<u64> =
            members.iter().filter(|member| !member.is_straggler).map(|member| member.own_work_ps).collect();
        peers.sort_unstable();
        Some((slowest.clone(), *peers.get(peers.len() / 2)?))
    };
    let (slowest, usual_ps) = worst(&summary.devices).or_else(|| worst(&summary.hosts))?;
    let (late_ps, command) = (
        slowest.own_work_ps.saturating_sub(usual_ps),
        if slowest.device.is_some() { "step-events --by device" } else { "step-events --by host" },
    );
    let name = slowest.device.map_or(slowest.host.clone(), |device| format!("{device} on {}", slowest.host));
    let evidence = format!(
        "{name} works {:.0}% longer on each step than its peers",
        100.0 * late_ps as f64 / usual_ps.max(1) as f64
    );
    finding("straggler", command, u128::from(late_ps) * summary.steps as u128, evidence)
}

fn idle_devices(ops: &OpStats, summary: Option<&Summary>) -> Option<Finding> {
    let active = || ops.devices.iter().filter(|device| device.busy_ps > 0);
    let (idle_ps, span_ps) = active()
        .filter_map(|device| device.idle_ps().zip(device.span_ps))
        .fold((0, 0), |sum, (idle_ps, span_ps)| (sum.0 + u128::from(idle_ps), sum.1 + u128::from(span_ps)));
    let share = Some(idle_ps as f64 / span_ps as f64).filter(|share| *share >= LARGE_SHARE)?;
    let (cause, command) = match summary.map(|summary| summary.bound) {
        Some(Activity::HostCompute) => (", while the host computes", "op-stats --by event"),
        Some(Activity::Idle) => (
            ", and the host's work then is not recorded. A capture with --python-tracer-level 1 shows Python's, such as a data loader's",
            "step-events",
        ),
        _ => ("", "step-events"),
    };
    let evidence = format!("the devices in use run nothing {:.0}% of the time{cause}", 100.0 * share);
    finding("idle-devices", command, idle_ps / active().count() as u128, evidence)
}

fn recompilation(stats: &FunctionStats) -> Option<Finding> {
    let repeats = stats.functions.iter().filter_map(|function| {
        let (traced, (compilations, compile_ps)) =
            (&function.modes[CallMode::Traced as usize], function.compilations.unwrap_or_default());
        let times = traced.count.max(compilations);
        // One compilation may be the first, unless the function counts more.
        let is_again = times > 1 || (times == 1 && function.tracing_count > Some(1));
        is_again.then_some((traced.self_ps.max(compile_ps), times, &function.name))
    });
    let (time_ps, times, name) = repeats.max()?;
    let evidence = format!(
        "{name} was traced or compiled anew in {times} of its calls; keep its shapes and static arguments the same"
    );
    finding("recompilation", "op-stats --by function", time_ps, evidence)
}

fn nearly_full(memory: &MemoryReport) -> Option<Finding> {
    let shares =
        memory.allocators.iter().filter_map(|one| Some((one.peak_bytes as f64 / one.capacity_bytes? as f64, one)));
    let (share, fullest) =
        shares.filter(|(share, _)| *share >= NEARLY_FULL_SHARE).max_by(|a, b| a.0.total_cmp(&b.0))?;
    let evidence = format!("{} on {} peaks at {:.0}% of its capacity", fullest.name, fullest.host, 100.0 * share);
    Some(Finding { rule: "memory-nearly-full", evidence, at_stake_ps: None, command: "memory" })
}
