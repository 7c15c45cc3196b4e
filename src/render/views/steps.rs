//! `step-events`.

use super::{short_device, side_table};
use crate::convert::Activity;
use crate::convert::steps::{
    Breakdown, DeviceStep, DeviceTotals, HostStep, Member, Step, StepReport, StepSource, Summary,
};
use crate::render::cell::Cell;
use crate::render::stack::{self, STACK_CELLS};
use crate::render::table::{Column, Table, column};
use crate::render::units::{self, Unit, counted};
use crate::render::{Block, Report};
use crate::xplane::Timespan;

fn time(ps: u64) -> String {
    units::time(ps as f64)
}

fn breakdown_cell(breakdown: &Breakdown) -> Cell<'static> {
    Cell::object(breakdown.iter().map(|(activity, time_ps)| (activity.name(), time_ps)))
}

fn label(step: &Step) -> String {
    step.slowest().number.map_or(format!("#{}", step.index), |number| number.to_string())
}

fn categories_cell<'s>(categories: Vec<(&'s str, impl Into<Cell<'s>>)>) -> Option<Cell<'s>> {
    (!categories.is_empty()).then(|| Cell::object(categories))
}

/// The columns that say which step a row is about.
fn step_columns<'r, R: 'r>(step: fn(&R) -> &Step) -> [Column<'r, R>; 5] {
    [
        column("index", move |row| step(row).index),
        column("step", move |row| step(row).slowest().number),
        column("", move |row| label(step(row))).shown("Step", Unit::Number),
        column("name", move |row| step(row).slowest().name()),
        column("", move |row| &step(row).slowest().kind).shown("Kind", Unit::Name).if_varied(),
    ]
}

/// A row's start, duration and breakdown. Bars are drawn to one scale, which outliers do not set.
fn timing_columns<'r, R: 'r>(rows: &[R], parts: fn(&R) -> (&Step, Timespan, Breakdown)) -> [Column<'r, R>; 5] {
    let usual = rows.iter().map(parts).filter(|(step, ..)| !step.is_outlier && !step.is_partial);
    let longest_ps = rows.iter().map(|row| parts(row).1.duration_ps()).max().unwrap_or(0);
    let scale_ps = usual
        .map(|(_, span, _)| span.duration_ps().saturating_mul(2))
        .max()
        .map_or(longest_ps, |limit| limit.min(longest_ps));
    let remark = move |row: &'r R| match parts(row).0 {
        step if step.is_partial => Some("cut off"),
        step => step.is_outlier.then_some("outlier"),
    };
    [
        column("start_ps", move |row| parts(row).1.begin_ps()).shown("Start", Unit::Instant).droppable(2),
        column("duration_ps", move |row| parts(row).1.duration_ps()).shown("Duration", Unit::Time),
        column("breakdown_ps", move |row| breakdown_cell(&parts(row).2)),
        column("", move |row| stack::draw(&parts(row).2, scale_ps, STACK_CELLS))
            .shown("Breakdown", Unit::Stack)
            .placed(1),
        column("", remark).shown(" ", Unit::Remark).placed(2),
    ]
}

pub(crate) fn steps(report: &StepReport) -> Report<'_> {
    let own = [
        column("period_ps", |step: &Step| step.period_ps).shown("Period", Unit::Time).droppable(1),
        column("source", |step: &Step| step.slowest().source.name()),
        column("partial", |step: &Step| step.is_partial),
        column("outlier", |step: &Step| step.is_outlier),
        column("gap_breakdown_ps", |step: &Step| breakdown_cell(&step.slowest().gap)),
        column("exposed_communication_ps", |step: &Step| step.devices.exposed_communication_ps()),
        column("overlapped_communication_ps", |step: &Step| step.devices.overlapped_communication_ps()),
        column("category_ps", |step: &Step| categories_cell(step.devices.categories_ps().collect())),
        column("slowest_host", |step: &Step| &step.slowest().host)
            .shown("Slowest", Unit::Name)
            .if_varied()
            .droppable(3),
    ];
    let timing = timing_columns(&report.steps, |step| {
        (step, Timespan::new(step.start_ps, step.duration_ps()), step.slowest().breakdown)
    });
    let columns = step_columns(|step: &Step| step).into_iter().chain(timing).chain(own);
    with_summary(report, Table::new(&report.steps, columns).titled("", "steps"))
}

pub(crate) type HostRow<'r> = (&'r Step, &'r HostStep);
pub(crate) type DeviceRow<'r> = (HostRow<'r>, &'r DeviceStep);

/// There can be hundreds of millions, so a row is only a place among a step's markers and spans.
pub(crate) struct SpanRow<'r>(HostRow<'r>, usize);

impl<'r> SpanRow<'r> {
    fn markers(own: &HostStep) -> usize {
        usize::from(own.marker.is_some()) + own.devices.len()
    }

    /// Its span, class and device.
    fn parts(&self) -> (Timespan, &'static str, Option<&'r str>) {
        let Self((_, own), place) = *self;
        if let Some((span, activity)) = place.checked_sub(Self::markers(own)).map(|nth| own.spans[nth]) {
            return (span, activity.name(), None);
        }
        match place.checked_sub(own.marker.is_some().into()).map(|nth| &own.devices[nth]) {
            Some(device) => (device.span, "marker", Some(&device.device)),
            None => (own.marker.unwrap_or_default(), "marker", None),
        }
    }
}

pub(crate) fn host_rows(report: &StepReport) -> Vec<HostRow<'_>> {
    report.steps.iter().flat_map(|step| step.hosts.iter().map(move |host| (step, host))).collect()
}

pub(crate) fn device_rows(report: &StepReport) -> Vec<DeviceRow<'_>> {
    host_rows(report).into_iter().flat_map(|row| row.1.devices.iter().map(move |device| (row, device))).collect()
}

/// Each step's markers, then its classified spans.
pub(crate) fn span_rows(report: &StepReport) -> Vec<SpanRow<'_>> {
    let (hosts, count) = (host_rows(report), |own: &HostStep| SpanRow::markers(own) + own.spans.len());
    let mut rows = Vec::with_capacity(hosts.iter().map(|row| count(row.1)).sum());
    hosts.into_iter().for_each(|row| rows.extend((0..count(row.1)).map(|place| SpanRow(row, place))));
    rows
}

fn is_straggler(members: Option<&Vec<Member>>) -> impl Fn(&str, Option<&str>) -> bool {
    let stragglers = members.into_iter().flatten().filter(|member| member.is_straggler);
    let stragglers: foldhash::HashSet<_> =
        stragglers.map(|member| (member.host.as_str(), member.device.as_deref())).collect();
    move |host, device| stragglers.contains(&(host, device))
}

pub(crate) fn by_host<'r>(report: &'r StepReport, rows: &'r [HostRow<'r>]) -> Report<'r> {
    let members = report.summary.as_ref().map(|summary| &summary.hosts);
    let is_straggler = is_straggler(members);
    let host = [
        column("host", |row: &HostRow| &row.1.host).shown("Host", Unit::Name),
        column("straggler", move |row: &HostRow| is_straggler(&row.1.host, None)),
    ];
    let timing = timing_columns(rows, |row| (row.0, row.1.span, row.1.breakdown));
    let columns = step_columns(|row: &HostRow| row.0).into_iter().chain(host).chain(timing);
    let mut page = with_summary(report, Table::new(rows, columns));
    page.before.extend(members.map(|members| ranked_members(members, "hosts")).unwrap_or_default());
    page
}

pub(crate) fn by_device<'r>(report: &'r StepReport, rows: &'r [DeviceRow<'r>]) -> Report<'r> {
    let members = report.summary.as_ref().map(|summary| &summary.devices);
    let is_straggler = is_straggler(members);
    let device = [
        column("host", |row: &DeviceRow| &row.0.1.host).shown("Host", Unit::Name).if_varied(),
        column("device", |row: &DeviceRow| &row.1.device),
        column("", |row: &DeviceRow| short_device(&row.1.device)).shown("Device", Unit::Plain),
        column("straggler", move |row: &DeviceRow| is_straggler(&row.0.1.host, Some(&row.1.device))),
    ];
    let own_categories =
        |row: &'r DeviceRow| row.1.categories_ps.iter().map(|(name, time_ps)| (name.as_str(), *time_ps)).collect();
    let more = [
        column("exposed_communication_ps", |row: &DeviceRow| row.1.exposed_communication_ps),
        column("overlapped_communication_ps", |row: &DeviceRow| row.1.overlapped_communication_ps),
        column("category_ps", move |row| categories_cell(own_categories(row))),
    ];
    let timing = timing_columns(rows, |row| (row.0.0, row.1.span, row.1.breakdown.unwrap_or_default()));
    let columns = step_columns(|row: &DeviceRow| row.0.0).into_iter().chain(device).chain(timing).chain(more);
    let mut page = with_summary(report, Table::new(rows, columns));
    page.before.extend(members.map(|members| ranked_members(members, "devices")).unwrap_or_default());
    if rows.is_empty() && !report.steps.is_empty() {
        page.notes.push("no device takes part in these steps; '--by host' has the host's part".into());
    }
    page
}

pub(crate) fn spans<'r>(report: &'r StepReport, rows: &'r [SpanRow<'r>]) -> Report<'r> {
    let own = [
        column("host", |row: &SpanRow| &row.0.1.host).shown("Host", Unit::Name).if_varied(),
        column("start_ps", |row: &SpanRow| row.parts().0.begin_ps()).shown("Start", Unit::Instant),
        column("duration_ps", |row: &SpanRow| row.parts().0.duration_ps()).shown("Duration", Unit::Time),
        column("class", |row: &SpanRow| row.parts().1).shown("Class", Unit::Plain),
        column("device", |row: &'r SpanRow<'r>| row.parts().2).shown("Device", Unit::Remark),
    ];
    let columns = step_columns(|row: &SpanRow| row.0.0).into_iter().chain(own);
    Report::new(Table::new(rows, columns).titled("", "spans"), &report.notes).total("basis", &report.basis)
}

fn member_table(members: &[Member]) -> Table<'_> {
    let columns = [
        column("host", |member: &Member| &member.host).shown("Host", Unit::Name).if_varied(),
        column("device", |member: &Member| &member.device),
        column("", |member: &Member| member.device.as_deref().map(short_device)).shown("Device", Unit::Plain),
        column("median_duration_ps", |member: &Member| member.duration_ps).shown("Median", Unit::Time),
        column("median_own_work_ps", |member: &Member| member.own_work_ps).shown("Without collectives", Unit::Time),
        column("straggler", |member: &Member| member.is_straggler),
        column("", |member: &Member| member.is_straggler.then_some("straggler")).shown(" ", Unit::Remark),
    ];
    Table::new(members, columns)
}

fn ranked_members(members: &[Member], noun: &str) -> Vec<Block> {
    let mut table = member_table(members);
    table.rows.sort_by_key(|&row| std::cmp::Reverse(members[row].own_work_ps));
    if members.len() > 1 { side_table(table, noun, "--format json") } else { Vec::new() }
}

fn with_summary<'r>(report: &'r StepReport, table: Table<'r>) -> Report<'r> {
    let summary_cell = |summary: &'r Summary| {
        Cell::object([
            ("kind", Cell::from(&summary.kind)),
            ("steps", summary.steps.into()),
            ("median_ps", summary.median_ps.into()),
            ("p90_ps", summary.p90_ps.into()),
            ("min_ps", summary.min_ps.into()),
            ("max_ps", summary.max_ps.into()),
            ("mean_ps", summary.mean_ps.into()),
            ("stddev_ps", summary.stddev_ps.into()),
            ("median_period_ps", summary.median_period_ps.into()),
            ("steps_per_s", summary.steps_per_s.into()),
            ("bound", summary.bound.name().into()),
            ("breakdown_ps", breakdown_cell(&summary.time)),
        ])
    };
    let members = |pick: fn(&Summary) -> &[Member]| member_table(report.summary.as_ref().map_or(&[], pick)).to_cell();
    let mut page = Report::new(table, &report.notes)
        .total("basis", &report.basis)
        .total("summary", report.summary.as_ref().map(summary_cell))
        .total("hosts", members(|summary| &summary.hosts))
        .total("devices", members(|summary| &summary.devices));
    page.before = report.summary.as_ref().map(|summary| verdict(report, summary)).unwrap_or_default();
    page
}

fn bound_words(activity: Activity) -> &'static str {
    match activity {
        Activity::DeviceCompute => "device compute",
        Activity::Collectives => "communication",
        Activity::DeviceToDevice => "copies on the devices",
        Activity::HostToDevice => "copies to the devices",
        Activity::DeviceToHost => "copies to the host",
        Activity::Input => "input",
        Activity::Compile => "compilation",
        Activity::KernelLaunch => "kernel launches",
        Activity::HostCompute => "host compute",
        Activity::Idle => "unrecorded host time",
    }
}

/// At most a few of some names, and how many more there are.
fn some_of(names: impl Iterator<Item = String>) -> Option<String> {
    let mut names: Vec<String> = names.collect();
    let more = names.split_off(names.len().min(5)).len();
    names.extend((more > 0).then(|| format!("and {more} more")));
    (!names.is_empty()).then(|| names.join(", "))
}

fn verdict(report: &StepReport, summary: &Summary) -> Vec<Block> {
    let whole_ps = summary.time.total_ps().max(1) as f64;
    let spread = summary.stddev_ps.map_or(String::new(), |stddev_ps| {
        format!(", spread ±{}", units::percent(stddev_ps as f64 / summary.mean_ps.max(1) as f64))
    });
    let headline = format!(
        "{}: median {}, p90 {}{spread}. Bound by {} ({}).",
        counted(summary.steps, "step"),
        time(summary.median_ps),
        time(summary.p90_ps),
        bound_words(summary.bound),
        units::percent(summary.time[summary.bound] as f64 / whole_ps),
    );
    let is_inferred = report.steps.iter().any(|step| step.slowest().source == StepSource::Inferred);
    let throughput = summary.steps_per_s.zip(summary.median_period_ps);
    let outliers = report.steps.iter().filter(|step| step.is_outlier).map(|step| {
        let with_gap = step.slowest().breakdown.plus(&step.slowest().gap);
        let excess = |(activity, time_ps): &(Activity, u64)| {
            time_ps.saturating_sub(summary.time[*activity] / summary.steps as u64)
        };
        let cause = with_gap.iter().max_by_key(excess).map_or("", |(activity, _)| activity.name());
        format!("{} ({}, {cause})", label(step), time(with_gap.total_ps()))
    });
    let stragglers = summary.hosts.iter().chain(&summary.devices).filter(|member| member.is_straggler);
    let straggler = |member: &Member| match (&member.device, summary.hosts.len()) {
        (Some(device), 1) => short_device(device).to_owned(),
        (device, _) => format!("{} {}", member.host, device.as_deref().map_or("", short_device)).trim_end().to_owned(),
    };
    let mut devices = DeviceTotals::default();
    report.steps.iter().filter(|step| summary.covers(step)).for_each(|step| devices.add(&step.devices));
    let [exposed_ps, overlapped_ps] = [devices.exposed_communication_ps(), devices.overlapped_communication_ps()]
        .map(|mean_ps| mean_ps.unwrap_or(0) as f64);
    let communication = format!(
        "{} exposed and {} overlapped, per step and device",
        units::time(exposed_ps),
        units::time(overlapped_ps)
    );
    let mut by_category: Vec<_> = devices.categories_ps().collect();
    by_category.sort_by_key(|(_, time_ps)| std::cmp::Reverse(*time_ps));
    let facts = [
        (if is_inferred { "Inferred from" } else { "Marked by" }, report.basis.clone()),
        (
            "Throughput",
            throughput.map(|(rate, period_ps)| {
                format!("{} steps/s; median period {}", Unit::Number.format(&rate.into()), time(period_ps))
            }),
        ),
        ("Communication", (exposed_ps + overlapped_ps > 0.0).then_some(communication)),
        (
            "HLO categories",
            some_of(by_category.iter().map(|(name, time_ps)| format!("{name} {}", units::time(*time_ps as f64)))),
        ),
        ("Outliers", some_of(outliers)),
        ("Stragglers", some_of(stragglers.map(straggler))),
        (
            "Cut off",
            some_of(report.steps.iter().filter(|step| step.is_partial).map(label))
                .map(|steps| steps + "; not in the summary"),
        ),
    ];
    let facts = facts.into_iter().filter_map(|(label, value)| Some((label.to_owned(), value?))).collect();
    let classes: Vec<(Activity, u64)> = summary.time.iter().filter(|(_, time_ps)| *time_ps > 0).collect();
    let columns = [
        column("", |(activity, _): &(Activity, u64)| stack::glyph(*activity).to_string()).shown(" ", Unit::Stack),
        column("", |(activity, _): &(Activity, u64)| activity.name()).shown("Steps and gaps", Unit::Plain),
        column("", |(_, time_ps): &(Activity, u64)| time_ps / summary.steps as u64).shown("Per step", Unit::Time),
        column("", |(_, time_ps): &(Activity, u64)| *time_ps as f64 / whole_ps).shown("Share", Unit::Share),
    ];
    [Block::Heading(headline), Block::Facts(facts)].into_iter().chain(Table::new(&classes, columns).blocks()).collect()
}
