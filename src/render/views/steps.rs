//! `step-events`.

use super::side_table;
use super::verdict::{self, label};
use crate::convert::steps::{Breakdown, DeviceStep, HostStep, Member, Step, StepBound, StepReport, Summary, Times};
use crate::convert::{Activity, DeviceId, Note};
use crate::render::cell::Cell;
use crate::render::stack::{self, STACK_CELLS};
use crate::render::table::{Column, Table, column};
use crate::render::units::Unit;
use crate::render::{Block, Report};
use crate::xplane::Timespan;

fn breakdown_cell(breakdown: &Breakdown) -> Cell<'static> {
    Cell::object(breakdown.iter().map(|(activity, time_ps)| (activity.name(), time_ps)))
}

fn categories_cell<'s>(categories: impl Iterator<Item = (&'s str, u64)>) -> Option<Cell<'s>> {
    let mut categories = categories.peekable();
    categories.peek().is_some().then(|| Cell::object(categories))
}

/// The columns that say which step a row is about.
pub(super) fn step_columns<'r, R: 'r>(step: fn(&R) -> &Step) -> [Column<'r, R>; 5] {
    [
        column("index", move |row| step(row).index),
        column("step", move |row| step(row).number),
        column("", move |row| label(step(row))).shown("Step", Unit::Number),
        column("name", move |row| step(row).name()),
        column("kind", move |row| &*step(row).kind).shown("Kind", Unit::Name).if_varied(),
    ]
}

/// What sets a step apart, if anything does.
pub(in crate::render) fn remark(step: &Step) -> Option<&'static str> {
    let remarks = [(step.is_partial, "cut off"), (step.is_warm_up, "warm-up"), (step.is_outlier, "outlier")];
    remarks.into_iter().find_map(|(applies, remark)| applies.then_some(remark))
}

/// A row's start, duration and breakdown. Bars include the gap after it, and have one scale, which outliers do not set.
fn timing_columns<'r, R: Sync + 'r>(
    rows: &'r [R],
    timing: fn(&R) -> (&Step, Timespan),
    times: impl Fn(&R) -> Times + Copy + Send + Sync + 'r,
) -> [Column<'r, R>; 6] {
    let breakdown = move |row: &R| times(row).breakdown;
    let with_gap = move |row: &R| times(row).breakdown.plus(&times(row).gap);
    // Only text has bars.
    let scale_ps = std::sync::LazyLock::new(move || {
        let usual = rows.iter().filter(|row| !timing(row).0.is_outlier && timing(row).0.is_counted());
        let longest_ps = rows.iter().map(|row| with_gap(row).total_ps()).max().unwrap_or(0);
        usual
            .map(|row| with_gap(row).total_ps().saturating_mul(2))
            .max()
            .map_or(longest_ps, |limit| limit.min(longest_ps))
    });
    let remark = move |row: &'r R| remark(timing(row).0);
    [
        column("start_ps", move |row| timing(row).1.begin_ps()).shown("Start", Unit::Instant).droppable(2),
        column("duration_ps", move |row| timing(row).1.duration_ps()).shown("Duration", Unit::Time),
        column("breakdown_ps", move |row| breakdown_cell(&breakdown(row))),
        column("peer_wait_ps", move |row| breakdown(row).peer_wait_ps()),
        column("", move |row| stack::draw(&with_gap(row), *scale_ps, STACK_CELLS))
            .shown("With the gap after it", Unit::Stack)
            .placed(1),
        column("", remark).shown(" ", Unit::Remark).placed(2),
    ]
}

pub(crate) fn steps(report: &StepReport) -> Report<'_> {
    let on_devices = |step: &Step| report.has_devices(step).then(|| report.times(step).breakdown);
    let own = [
        column("period_ps", |step: &Step| step.period_ps).shown("Period", Unit::Time).droppable(1),
        column("source", |step: &Step| step.source.name()),
        column("partial", |step: &Step| step.is_partial),
        column("outlier", |step: &Step| step.is_outlier),
        column("gap_breakdown_ps", |step: &Step| breakdown_cell(&report.times(step).gap)),
        column("exposed_communication_ps", move |step| on_devices(step).map(|time| time.of(Activity::Collectives))),
        column("overlapped_communication_ps", move |step| {
            on_devices(step).map(|time| time.overlapped_communication_ps())
        }),
        column("flops", |step: &Step| report.flops(step)),
        column("category_ps", |step: &Step| categories_cell(report.categories_ps(step))),
        column("slowest_host", |step: &Step| report.slowest_host(step))
            .shown("Slowest", Unit::Name)
            .if_varied()
            .droppable(3),
        column("warm_up", |step: &Step| step.is_warm_up),
    ];
    let timing = timing_columns(
        &report.steps,
        |step| (step, Timespan::new(step.extent.begin_ps(), step.duration_ps)),
        |step| report.times(step),
    );
    let columns = step_columns(|step: &Step| step).into_iter().chain(timing).chain(own);
    with_summary(report, Table::new(&report.steps, columns).titled("", "steps"))
}

#[derive(Clone, Copy)]
pub(crate) struct HostRow<'r> {
    pub(super) step: &'r Step,
    pub(super) own: &'r HostStep,
}

pub(crate) struct DeviceRow<'r> {
    step: &'r Step,
    host: &'r str,
    own: &'r DeviceStep,
}

pub(crate) fn host_rows(report: &StepReport) -> Vec<HostRow<'_>> {
    report.steps.iter().flat_map(|step| report.on_hosts(step).iter().map(move |own| HostRow { step, own })).collect()
}

pub(crate) fn device_rows(report: &StepReport) -> Vec<DeviceRow<'_>> {
    let hosts = host_rows(report).into_iter();
    hosts
        .flat_map(|HostRow { step, own: host }| {
            host.devices.iter().map(move |own| DeviceRow { step, host: &host.host, own })
        })
        .collect()
}

fn is_straggler(members: &[Member]) -> impl Fn(&str, Option<&DeviceId>) -> bool {
    let stragglers = members.iter().filter(|member| member.is_straggler);
    let stragglers: foldhash::HashSet<_> = stragglers.map(|member| (&*member.host, member.device.as_ref())).collect();
    move |host, device| stragglers.contains(&(host, device))
}

pub(crate) fn by_host<'r>(report: &'r StepReport, rows: &'r [HostRow<'r>]) -> Report<'r> {
    let is_straggler = is_straggler(&report.hosts);
    let host = [
        column("host", |row: &HostRow| &*row.own.host).shown("Host", Unit::Name),
        column("straggler", move |row: &HostRow| is_straggler(&row.own.host, None)),
    ];
    let timing = timing_columns(rows, |row| (row.step, row.own.span), |row| row.own.times());
    let columns = step_columns(|row: &HostRow| row.step).into_iter().chain(host).chain(timing);
    let mut page = with_summary(report, Table::new(rows, columns));
    page.before.extend(ranked_members(&report.hosts, "hosts"));
    page
}

pub(crate) fn by_device<'r>(report: &'r StepReport, rows: &'r [DeviceRow<'r>]) -> Report<'r> {
    let is_straggler = is_straggler(&report.devices);
    let device = [
        column("host", |row: &DeviceRow| row.host).shown("Host", Unit::Name).if_varied(),
        column("device", |row: &DeviceRow| row.own.device.name()),
        column("", |row: &DeviceRow| row.own.device.short_name()).shown("Device", Unit::Plain),
        column("straggler", move |row: &DeviceRow| is_straggler(row.host, Some(&row.own.device))),
    ];
    let more = [
        column("exposed_communication_ps", |row: &DeviceRow| row.own.times.breakdown.of(Activity::Collectives)),
        column("overlapped_communication_ps", |row: &DeviceRow| row.own.times.breakdown.overlapped_communication_ps()),
        column("category_ps", |row: &'r DeviceRow| {
            categories_cell(row.own.categories_ps.iter().map(|(name, time_ps)| (&**name, *time_ps)))
        }),
    ];
    let timing = timing_columns(
        rows,
        |row| (row.step, Timespan::new(row.own.start_ps, row.step.duration_ps)),
        |row| row.own.times,
    );
    let columns = step_columns(|row: &DeviceRow| row.step).into_iter().chain(device).chain(timing).chain(more);
    let mut page = with_summary(report, Table::new(rows, columns));
    page.before.extend(ranked_members(&report.devices, "devices"));
    page.notes.extend((rows.is_empty() && !report.steps.is_empty()).then_some(Note::NoDeviceInSteps));
    page
}

fn member_table(members: &[Member]) -> Table<'_> {
    let columns = [
        column("host", |member: &Member| &*member.host).shown("Host", Unit::Name).if_varied(),
        column("device", |member: &Member| member.device.as_ref().map(DeviceId::name)),
        column("", |member: &Member| member.device.as_ref().map(DeviceId::short_name)).shown("Device", Unit::Plain),
        column("median_duration_ps", |member: &Member| member.duration_ps).shown("Median", Unit::Time),
        column("median_own_work_ps", |member: &Member| member.own_work_ps).shown("Without collectives", Unit::Time),
        column("late_ps", |member: &Member| member.late_ps).shown("Late by", Unit::Time),
        column("straggler", |member: &Member| member.is_straggler),
        column("", |member: &Member| member.is_straggler.then_some("straggler")).shown(" ", Unit::Remark),
    ];
    Table::new(members, columns)
}

pub(in crate::render) fn ranked_members(members: &[Member], noun: &str) -> Vec<Block> {
    let mut table = member_table(members);
    table.rows.sort_by_key(|&row| std::cmp::Reverse((members[row].late_ps, members[row].own_work_ps)));
    if members.len() > 1 { side_table(table, noun, "--format json") } else { Vec::new() }
}

/// The kinds of step side by side, if there are several.
pub(in crate::render) fn kinds(report: &StepReport) -> Vec<Block> {
    let columns = [
        column("", |kind: &Summary| &*kind.kind).shown("Kind", Unit::Name),
        column("", |kind: &Summary| kind.steps).shown("Steps", Unit::Count),
        column("", |kind: &Summary| kind.median_ps).shown("Median", Unit::Time),
        column("", |kind: &Summary| kind.p90_ps).shown("p90", Unit::Time),
        column("", |kind: &Summary| kind.max_ps).shown("Longest", Unit::Time),
        column("", |kind: &Summary| kind.utilization.hardware).shown("FLOP utilisation", Unit::Percent),
        column("", |kind: &Summary| verdict::bound_words(kind.bound)).shown("Bound by", Unit::Plain),
    ];
    let table = Table::new(&report.kinds, columns).titled("Kinds of step", "kinds");
    if report.kinds.len() > 1 { side_table(table, "kinds", "xprof step-events --format json") } else { Vec::new() }
}

fn summary_cell(summary: &Summary) -> Cell<'_> {
    Cell::object([
        ("kind", Cell::from(&*summary.kind)),
        ("steps", summary.steps.into()),
        ("median_ps", summary.median_ps.into()),
        ("p90_ps", summary.p90_ps.into()),
        ("min_ps", summary.min_ps.into()),
        ("max_ps", summary.max_ps.into()),
        ("mean_ps", summary.mean_ps.into()),
        ("stddev_ps", summary.stddev_ps.into()),
        ("median_period_ps", summary.median_period_ps.into()),
        ("steps_per_s", summary.steps_per_s.into()),
        ("bound", summary.bound.activity().name().into()),
        ("bound_by_peers", (summary.bound == StepBound::Peers).into()),
        ("breakdown_ps", breakdown_cell(&summary.time)),
        ("peer_wait_ps", summary.time.peer_wait_ps().into()),
        ("flops", summary.utilization.flops.into()),
        ("cost_coverage", summary.utilization.cost_coverage.into()),
        ("peak_flops", summary.utilization.peak_flops_per_s.into()),
        ("hardware_flops_utilization", summary.utilization.hardware.into()),
        ("model_flops_utilization", summary.utilization.model.into()),
        ("tokens_per_s", summary.utilization.tokens_per_s.into()),
    ])
}

fn with_summary<'r>(report: &'r StepReport, table: Table<'r>) -> Report<'r> {
    let mut page = Report::new(table, &report.notes)
        .total("basis", report.basis.as_ref().map(verdict::basis_words))
        .total("summary", report.summary().map(summary_cell))
        .total("kinds", Cell::list(report.kinds.iter().map(summary_cell)))
        .total("hosts", member_table(&report.hosts).to_cell())
        .total("devices", member_table(&report.devices).to_cell());
    page.before = verdict::headline(report);
    page.before.extend(report.summary().map(verdict::classes).unwrap_or_default());
    page
}
