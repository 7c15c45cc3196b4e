//! `op-stats --by collective`.

use super::ops::report;
use super::side_table;
use crate::convert::{CollectiveTime, OpStats, OpTime, Side};
use crate::render::table::{Table, column};
use crate::render::units::{self, Unit};
use crate::render::{Per, Report};
use crate::timeline::file_name;

type Row = CollectiveTime;

/// The copies whose size and time are both known.
fn copy_table(stats: &OpStats, per: Per) -> Table<'_> {
    let columns = [
        column("name", |row: &OpTime| &row.op.name).shown("Copy", Unit::Name).placed(1),
        column("total_ps", |row: &OpTime| row.time.total_ps).summed().shown("Total", Unit::Time),
        column("occurrences", |row: &OpTime| row.time.occurrences).summed().shown("Count", Unit::Count),
        column("bytes_accessed", |row: &OpTime| row.time.cost().bytes_accessed).summed().shown("Bytes", Unit::Bytes),
        column("bytes_per_s", |row: &OpTime| row.time.bytes_per_s()).shown("Bandwidth", Unit::Si("B/s")),
    ];
    let mut table = Table::new(&stats.ops, columns).titled("Copies", "copies");
    table.per = per;
    table.rows.retain(|&row| {
        let OpTime { op, time } = &stats.ops[row];
        op.side == Side::Device
            && matches!(op.category.as_deref(), Some("memcpy" | "copy"))
            && time.bytes_per_s().is_some()
    });
    table
}

pub(crate) fn by_collective<'r>(stats: &'r OpStats, collectives: &'r [Row], per: Per) -> Report<'r> {
    let has_other_hosts = stats.hosts.len() > 1;
    let last = move |row: &Row| {
        let (host, device, share) = row.last.as_ref()?;
        let place = if has_other_hosts { format!(" on {host}") } else { String::new() };
        Some(format!("{}{place} ({})", device.short_name(), units::percent(*share)))
    };
    let columns = [
        column("name", |row: &Row| row.exchange.kind.name()).shown("Collective", Unit::Plain).placed(1),
        column("group_size", |row: &Row| row.exchange.group_size).shown("Group", Unit::Count).placed(1),
        column("mesh_axes", |row: &Row| &row.exchange.axes).shown("Axes", Unit::Name).placed(1).droppable(2),
        column("collective_bytes", |row: &Row| row.exchange.bytes).shown("Size", Unit::Bytes).placed(1),
        column("occurrences", |row: &Row| row.occurrences).summed().shown("Count", Unit::Count).droppable(3),
        column("total_ps", |row: &Row| row.total_ps).summed().shown("Total", Unit::Time).placed(-1).droppable(1),
        column("exposed_ps", |row: &Row| row.exposed_ps).summed().shown("Exposed", Unit::Time).placed(-2),
        column("wait_ps", |row: &Row| row.wait_ps).summed().shown("Wait", Unit::Time).placed(-1),
        column("bus_bytes_per_s", Row::bus_bytes_per_s).shown("Bus", Unit::Si("B/s")),
        column("last_host", |row: &Row| row.last.as_ref().map(|(host, ..)| &**host)),
        column("last_device", |row: &Row| row.last.as_ref().map(|(_, device, _)| device.name())),
        column("last_share", |row: &Row| row.last.as_ref().map(|(.., share)| *share)),
        column("", last).shown("Most waited for", Unit::Name).placed(2).droppable(4),
        column("source", |row: &Row| &row.source),
        column("", |row: &Row| row.source.as_deref().map(file_name)).shown("Source", Unit::Path).placed(3).droppable(5),
    ];
    let exposed_ps = collectives.iter().map(|row| row.exposed_ps).sum();
    let title = format!("Collectives: {} with no compute beside them", units::time(per.step(exposed_ps) as f64));
    let copies = copy_table(stats, per);
    let mut report = report(stats, per, Table::new(collectives, columns).titled(title, "collectives"))
        .total("copies", copies.to_cell());
    report.after.extend(side_table(copies, "copies", "--format json"));
    report
}
