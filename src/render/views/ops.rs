//! `op-stats`, by op and regrouped.

use super::side_table;
use crate::convert::{
    Bound, DeviceTime, Group, GroupKey, HostTime, LaunchDelays, ModuleRunTimes, Note, OpDetail, OpStats, OpTime, Side,
    Time,
};
use crate::hlo::DataType;
use crate::hlo::cost::Product;
use crate::render::cell::Cell;
use crate::render::table::{Column, Section, Table, column};
use crate::render::units::{self, Unit, counted};
use crate::render::{Block, Per, Report};
use crate::timeline::file_name;

/// Ops whose times add up to more than this many times the busy time need a word on why.
const LEAST_NOTABLE_PARALLELISM: f64 = 1.1;

/// The columns of every table of sums. `side_and_time` finds them in a row.
fn time_columns<'r, R: 'r>(
    stats: &'r OpStats,
    side_and_time: fn(&R) -> (Side, &Time),
) -> impl Iterator<Item = Column<'r, R>> {
    let time = move |row: &'r R| side_and_time(row).1;
    // Text leaves the total out where nothing nests.
    let has_nesting =
        move |side| stats.ops.iter().any(|row| row.op.side == side && row.time.total_ps != row.time.self_ps);
    let has_nesting = [Side::Device, Side::Host].map(has_nesting);
    [
        column("occurrences", move |row| time(row).occurrences)
            .summed()
            .shown("Count", Unit::Count)
            .placed(-1)
            .droppable(1),
        column("total_ps", move |row| time(row).total_ps).summed(),
        column("", move |row| has_nesting[side_and_time(row).0 as usize].then_some(time(row).total_ps))
            .summed()
            .shown("Total", Unit::Time)
            .placed(-2)
            .droppable(3),
        column("self_ps", move |row| time(row).self_ps).summed().shown("Self", Unit::Time).placed(-4),
        column("share", move |row| stats.share(side_and_time(row).0, time(row).self_ps))
            .shown("Share", Unit::Share)
            .placed(-3),
        column("flops", move |row| time(row).cost().flops).summed(),
        column("bytes_accessed", move |row| time(row).cost().bytes_accessed).summed(),
        column("flops_per_s", move |row| time(row).flops_per_s()),
        column("", move |row| time(row).flops_per_s().filter(|rate| *rate > 0.0))
            .shown("FLOP/s", Unit::Si(""))
            .droppable(8),
        column("bytes_per_s", move |row| time(row).bytes_per_s()).shown("Bytes/s", Unit::Si("")).droppable(8),
        column("intensity", move |row| time(row).intensity()),
        column("bound", move |row| -> Option<&str> { time(row).telling_floors()?.bound().map(Bound::name) })
            .shown("Bound", Unit::Plain)
            .droppable(5),
        column("roofline_share", move |row| time(row).telling_floors()?.roofline_share())
            .shown("Roofline", Unit::Percent)
            .droppable(4),
    ]
    .into_iter()
}

pub(super) fn by_side<'r, R: Sync>(
    stats: &OpStats,
    per: Per,
    rows: &'r [R],
    side: fn(&R) -> Side,
    noun: &'static str,
    columns: impl IntoIterator<Item = Column<'r, R>>,
) -> Table<'r> {
    let busy_ps: u128 = stats.active_devices().map(|device| u128::from(device.busy_ps)).sum();
    let section = |side, place, whole_ps: u128| {
        let ops = stats.ops.iter().filter(|row| row.op.side == side);
        let count = counted(ops.clone().count(), "op");
        let self_ps = ops.map(|row| row.time.self_ps).sum::<u128>();
        let of_whole =
            if self_ps == whole_ps { String::new() } else { format!(" of {}", units::time(per.step(whole_ps) as f64)) };
        let is_parallel = side == Side::Device && self_ps as f64 > LEAST_NOTABLE_PARALLELISM * busy_ps as f64;
        let overlap = if is_parallel { ", which overlap and so add up to more than the busy time" } else { "" };
        Section {
            title: format!("{place}: {}{of_whole} in {count}{overlap}", units::time(per.step(self_ps) as f64)),
            noun,
        }
    };
    let sections =
        vec![section(Side::Device, "Device", stats.device_self_ps), section(Side::Host, "Host", stats.host_self_ps)];
    let columns = [column("side", move |row| side(row).name())].into_iter().chain(columns);
    Table::new(rows, columns).in_sections(sections, move |row| side(&rows[row]) as usize)
}

/// The part of the device ops' time that the roofline covers.
fn cost_coverage(stats: &OpStats) -> Option<f64> {
    stats.share(Side::Device, stats.floors?.measured_ps)
}

/// Adds the totals that every view of the op table has.
pub(super) fn report<'r>(stats: &'r OpStats, per: Per, table: Table<'r>) -> Report<'r> {
    let sum = |time: fn(&DeviceTime) -> Option<u64>| {
        stats
            .devices
            .iter()
            .filter(|device| !device.is_helper)
            .filter_map(time)
            .map(u128::from)
            .reduce(|a, b| a + b)
            .map(|sum| per.step(sum))
    };
    Report::new(table, &stats.notes)
        .total("device_self_ps", per.step(stats.device_self_ps))
        .total("host_self_ps", per.step(stats.host_self_ps))
        .total("busy_ps", sum(|device| device.span_ps.or((device.busy_ps > 0).then_some(0)).map(|_| device.busy_ps)))
        .total("idle_ps", sum(DeviceTime::idle_ps))
        .total("flop_utilization", stats.floors.and_then(|floors| floors.flop_utilization()))
        .total("cost_coverage", cost_coverage(stats))
        .total("devices", device_table(stats, per).to_cell())
        .per_devices(per, stats.active_devices().count())
}

fn shape_columns<'r>() -> [Column<'r, OpTime>; 7] {
    fn detail(row: &OpTime) -> Option<&OpDetail> {
        row.op.detail.as_deref()
    }
    let product = |row: &OpTime| detail(row)?.product;
    let sizes = |Product { batch, m, n, k }| {
        let batch = if batch > 1 { format!("{batch} of ") } else { String::new() };
        format!("{batch}{m}×{n}×{k}")
    };
    [
        column("shape", |row| detail(row).and_then(|detail| detail.shape.as_deref()))
            .shown("Shape", Unit::Name)
            .placed(3)
            .droppable(7),
        column("operands", |row| detail(row).map(|detail| Cell::list(detail.operands.iter().map(|shape| &**shape)))),
        column("batch", move |row| product(row).map(|product| product.batch)),
        column("m", move |row| product(row).map(|product| product.m)),
        column("n", move |row| product(row).map(|product| product.n)),
        column("k", move |row| product(row).map(|product| product.k)),
        column("", move |row| product(row).map(sizes)).shown("M×N×K", Unit::Remark).placed(3).droppable(10),
    ]
}

/// `delays` are there if they were asked for.
pub(crate) fn by_op<'r>(stats: &'r OpStats, per: Per, delays: Option<&'r LaunchDelays>) -> Report<'r> {
    let names = [
        column("name", |row: &OpTime| &row.op.name).shown("Op", Unit::Name).placed(2),
        column("category", |row: &OpTime| &row.op.category).shown("Category", Unit::Name).placed(1).droppable(2),
        column("module", |row: &OpTime| &row.op.module).shown("Module", Unit::Name).if_varied().placed(3).droppable(5),
        column("program_id", |row: &OpTime| Cell::id(row.op.program_id)),
    ];
    let mean_ps =
        |row: &OpTime| (row.time.occurrences > 0).then(|| row.time.total_ps as f64 / row.time.occurrences as f64);
    let origin = [
        column("", mean_ps).shown("Mean", Unit::Time).droppable(6),
        column("data_type", |row: &OpTime| -> Option<&str> { row.time.cost().product_type.map(DataType::name) }),
        column("collective_bytes", |row: &OpTime| row.time.cost().collective_bytes).summed(),
        column("", |row: &OpTime| Some(row.time.cost().collective_bytes? as f64 / row.time.occurrences.max(1) as f64))
            .shown("Sent", Unit::Bytes)
            .droppable(7),
        column("bus_bytes_per_s", |row: &OpTime| row.time.bus_bytes_per_s()).shown("Bus", Unit::Si("B/s")).droppable(7),
        column("framework_op", |row: &OpTime| &row.op.framework_op),
        column("", |row: &OpTime| row.op.framework_op.as_ref().filter(|name| **name != row.op.name))
            .shown("Framework op", Unit::Path)
            .placed(5)
            .droppable(9),
        column("source", |row: &OpTime| &row.op.source),
        column("", |row: &OpTime| row.op.source.as_deref().map(file_name))
            .shown("Source", Unit::Path)
            .placed(4)
            .droppable(4),
    ];
    let columns = names.into_iter().chain(time_columns(stats, |row: &OpTime| (row.op.side, &row.time))).chain(origin);
    let delay = delays.map(|delays| {
        column("launch_delay_ps", |row: &OpTime| delays.mean_ps(&row.op)).shown("Launch delay", Unit::Time).placed(-1)
    });
    let columns = columns.chain(shape_columns()).chain(delay);
    let mut report = report(stats, per, by_side(stats, per, &stats.ops, |row| row.op.side, "ops", columns));
    let mut devices = device_table(stats, per);
    devices.rows.retain(|&row| stats.devices[row].time.occurrences > 0 || stats.devices[row].busy_ps > 0);
    let unused = stats.devices.len() - devices.rows.len();
    for heading in devices.headings.iter_mut().filter(|heading| heading.drop_order > 2) {
        heading.title = "";
    }
    report.before.extend(side_table(devices, "devices", "--by device"));
    if let Some(Block::Grid(grid)) = report.before.last_mut().filter(|_| unused > 0) {
        let more = grid.footer.take().map_or(String::new(), |more| more + "; ");
        grid.footer = Some(format!("{more}{} ran nothing", counted(unused, "other device")));
    }
    report.before.extend(coverage_sentence(stats));
    report
}

pub(in crate::render) fn coverage_sentence(stats: &OpStats) -> Option<Block> {
    let floors = stats.floors?;
    let shares = [floors.flop_utilization()?, floors.roofline_share()?, cost_coverage(stats)?];
    let [utilization, roofline, coverage] = shares.map(units::percent);
    Some(Block::Paragraph(format!(
        "Ops of known cost ({coverage} of the time) reach {utilization} of the peak FLOP/s and {roofline} of the roofline."
    )))
}

fn run_columns<'r>(all: &'r ModuleRunTimes) -> [Column<'r, Group>; 4] {
    let runs = |row: &Group| all.of(row.name.as_deref()?, row.program_id).filter(|_| row.side == Side::Device);
    let signature = move |row: &Group| Some(format!("({})", runs(row)?.arguments.as_ref()?.join(", ")));
    [
        column("runs", move |row| runs(row).map(|runs| runs.count)).summed().shown("Runs", Unit::Count).placed(-1),
        column("p50_ps", move |row| runs(row)?.percentile_ps(50)).shown("Median run", Unit::Time).placed(-1),
        column("p99_ps", move |row| runs(row)?.percentile_ps(99)).shown("p99", Unit::Time).placed(-1).droppable(3),
        column("signature", signature),
    ]
}

/// The arguments in which a module differs from the others of its name, which tell a server's buckets apart.
fn own_arguments(row: &Group, groups: &[Group], all: &ModuleRunTimes) -> Option<String> {
    let arguments = |row: &Group| all.of(row.name.as_deref()?, row.program_id)?.arguments.as_ref();
    let own = arguments(row)?;
    let namesakes: Vec<_> = groups.iter().filter(|other| other.name == row.name).filter_map(arguments).collect();
    let differs = |(place, shape): &(usize, &String)| namesakes.iter().any(|other| other.get(*place) != Some(shape));
    let differing: Vec<&str> = own.iter().enumerate().filter(differs).map(|(_, shape)| shape.as_str()).collect();
    (!differing.is_empty()).then(|| differing.join(", "))
}

/// `runs` are there for modules.
pub(crate) fn by_group<'r>(
    stats: &'r OpStats,
    per: Per,
    groups: &'r [Group],
    key: GroupKey,
    runs: Option<&'r ModuleRunTimes>,
) -> Report<'r> {
    let (field, title, noun, unit) = match key {
        GroupKey::Category => ("category", "Category", "categories", Unit::Name),
        GroupKey::Module => ("module", "Module", "modules", Unit::Name),
        GroupKey::Source => ("source", "Source", "lines", Unit::Path),
    };
    let mut columns = vec![
        column("name", |row: &Group| &row.name),
        column(field, |row: &Group| &row.name),
        column("", |row: &Group| row.name.as_deref().unwrap_or("(none)")).shown(title, unit).placed(1),
    ];
    if let Some(runs) = runs {
        columns.extend(run_columns(runs));
        columns.push(
            column("", |row| own_arguments(row, groups, runs)).shown("Differs in", Unit::Remark).placed(3).droppable(1),
        );
        columns.push(
            column("program_id", |row: &Group| Cell::id(row.program_id))
                .shown("Program id", Unit::Plain)
                .placed(2)
                .droppable(4),
        );
    }
    columns.push(column("ops", |row: &Group| row.ops).shown("Ops", Unit::Count).droppable(2));
    columns.extend(time_columns(stats, |row: &Group| (row.side, &row.time)));
    report(stats, per, by_side(stats, per, groups, |row| row.side, noun, columns))
}

fn utilization(busy_ps: Option<u128>, idle_ps: Option<u128>) -> Option<f64> {
    let span_ps = busy_ps? + idle_ps?;
    (span_ps > 0).then_some(busy_ps? as f64 / span_ps as f64)
}

fn device_table(stats: &OpStats, per: Per) -> Table<'_> {
    let used = |row: &DeviceTime| utilization(Some(row.busy_ps.into()), row.idle_ps().map(Into::into));
    let columns = [
        column("host", |row: &DeviceTime| &row.host).shown("Host", Unit::Name).if_varied(),
        column("device", |row: &DeviceTime| row.device.name()),
        column("", |row: &DeviceTime| row.device.short_name()).shown("Device", Unit::Plain),
        column("busy_ps", |row: &DeviceTime| row.busy_ps).summed().shown("Busy", Unit::Time),
        column("idle_ps", DeviceTime::idle_ps).summed().shown("Idle", Unit::Time),
        column("span_ps", |row: &DeviceTime| row.span_ps).summed().shown("Span", Unit::Time).droppable(2),
        column("utilization", used).shown("Used", Unit::Gauge),
        column("occurrences", |row: &DeviceTime| row.time.occurrences)
            .summed()
            .shown("Count", Unit::Count)
            .droppable(4),
        column("total_ps", |row: &DeviceTime| row.time.total_ps).summed(),
        column("self_ps", |row: &DeviceTime| row.time.self_ps).summed().shown("Op time", Unit::Time).droppable(3),
        column("flops", |row: &DeviceTime| row.time.cost().flops).summed(),
        column("bytes_accessed", |row: &DeviceTime| row.time.cost().bytes_accessed).summed(),
    ];
    let mut table = Table::new(&stats.devices, columns).titled("", "devices");
    table.per = per;
    table
}

pub(crate) fn by_device(stats: &OpStats, per: Per) -> Report<'_> {
    let mut report = report(stats, per, device_table(stats, per));
    report.totals.retain(|(key, _)| *key != "devices");
    if stats.devices.is_empty() && !stats.ops.is_empty() {
        report.notes.push(Note::NoDeviceOps);
    }
    report
}

pub(crate) fn by_host<'r>(stats: &'r OpStats, per: Per, hosts: &'r [HostTime]) -> Report<'r> {
    let both = |row: &HostTime, part: fn(&Time) -> u128| part(&row.device_time) + part(&row.own_time);
    let columns = [
        column("host", |row: &HostTime| &row.host).shown("Host", Unit::Name),
        column("devices", |row: &HostTime| row.devices).shown("Devices", Unit::Count).droppable(2),
        column("busy_ps", |row: &HostTime| row.busy_ps).summed().shown("Busy", Unit::Time),
        column("idle_ps", |row: &HostTime| row.idle_ps).summed().shown("Idle", Unit::Time).droppable(1),
        column("utilization", |row: &HostTime| utilization(row.busy_ps, row.idle_ps)).shown("Used", Unit::Gauge),
        column("occurrences", move |row| both(row, |time| time.occurrences.into())).summed(),
        column("total_ps", move |row| both(row, |time| time.total_ps)).summed(),
        column("self_ps", move |row| both(row, |time| time.self_ps)).summed(),
        column("device_self_ps", |row: &HostTime| row.device_time.self_ps)
            .summed()
            .shown("Device ops", Unit::Time)
            .droppable(3),
        column("host_self_ps", |row: &HostTime| row.own_time.self_ps).summed().shown("Host ops", Unit::Time),
    ];
    report(stats, per, Table::new(hosts, columns).titled("", "hosts"))
}
