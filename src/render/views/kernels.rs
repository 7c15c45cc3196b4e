//! `op-stats --by kernel`.

use crate::convert::{KernelStats, KernelTime};
use crate::render::cell::Cell;
use crate::render::table::{Table, column};
use crate::render::units::{self, Unit, counted};
use crate::render::{Per, Report};

pub(crate) fn report(stats: &KernelStats, per: Per) -> Report<'_> {
    let share = |total_ps: u128| (stats.total_ps > 0).then(|| total_ps as f64 / stats.total_ps as f64);
    let first_op = |row: &KernelTime| match row.ops.as_slice() {
        [first, others @ ..] if !others.is_empty() => Some(format!("{} +{}", first.name, others.len())),
        ops => ops.first().map(|op| op.name.clone()),
    };
    let columns = [
        column("name", |row: &KernelTime| &row.name).shown("Kernel", Unit::Name).placed(1),
        column("occurrences", |row: &KernelTime| row.occurrences)
            .summed()
            .shown("Count", Unit::Count)
            .placed(-1)
            .droppable(1),
        column("total_ps", |row: &KernelTime| row.total_ps).summed().shown("Total", Unit::Time).placed(-3),
        column("share", move |row: &KernelTime| share(row.total_ps)).shown("Share", Unit::Share).placed(-2),
        column("min_ps", |row: &KernelTime| row.min_ps).shown("Min", Unit::Time).droppable(9),
        column("max_ps", |row: &KernelTime| row.max_ps).shown("Max", Unit::Time).droppable(8),
        column("grid", |row: &KernelTime| row.launch.grid.map(Cell::list)).shown("Grid", Unit::Shape).droppable(3),
        column("block", |row: &KernelTime| row.launch.block.map(Cell::list)).shown("Block", Unit::Shape).droppable(4),
        column("registers", |row: &KernelTime| row.launch.registers).shown("Regs", Unit::Count).droppable(6),
        column("shared_memory_bytes", |row: &KernelTime| row.launch.shared_memory_bytes)
            .shown("Shared", Unit::Bytes)
            .droppable(7),
        column("occupancy", |row: &KernelTime| row.occupancy_percent.map(|percent| percent / 100.0))
            .shown("Occupancy", Unit::Percent)
            .droppable(5),
        column("uses_tensor_cores", |row: &KernelTime| row.uses_tensor_cores).shown("TC", Unit::Plain).droppable(2),
        column("tensor_core_eligible", |row: &KernelTime| row.tensor_core_eligible),
        column("ops", |row: &KernelTime| Cell::list(row.ops.iter().map(|op| &op.name))),
        column("", first_op).shown("Op", Unit::Path).placed(2).droppable(10),
    ];
    let time_ps =
        |wanted: fn(&&KernelTime) -> bool| stats.kernels.iter().filter(wanted).map(|row| row.total_ps).sum::<u128>();
    let listed_ps = time_ps(|_| true);
    let tensor_core_ps = time_ps(|row| row.uses_tensor_cores == Some(true));
    let title = format!(
        "{} in {}, {} of it known to use tensor cores (TC)",
        units::time(per.step(listed_ps) as f64),
        counted(stats.kernels.len(), "kernel shape"),
        units::percent(tensor_core_ps as f64 / listed_ps.max(1) as f64),
    );
    let table = Table::new(&stats.kernels, columns).titled(title, "kernel shapes");
    Report::new(table, &stats.notes).total("total_ps", per.step(stats.total_ps)).per(per)
}
