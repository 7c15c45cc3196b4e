//! `hlo-graph --list`.

use crate::convert::{ModuleEntry, ModuleList};
use crate::render::Report;
use crate::render::cell::Cell;
use crate::render::table::{Table, column};
use crate::render::units::Unit;

pub(crate) fn list(list: &ModuleList) -> Report<'_> {
    let whole_ps: u128 = list.modules.iter().filter_map(|entry| entry.total_ps).sum();
    let share = move |entry: &ModuleEntry| {
        entry.total_ps.filter(|_| whole_ps > 0).map(|total_ps| total_ps as f64 / whole_ps as f64)
    };
    let columns = [
        column("module", |entry: &ModuleEntry| &entry.module).shown("Module", Unit::Name),
        column("program_id", |entry: &ModuleEntry| Cell::Id(entry.program_id.into())).shown("Program id", Unit::Number),
        column("instructions", |entry: &ModuleEntry| entry.instructions).shown("Instructions", Unit::Count),
        column("size_bytes", |entry: &ModuleEntry| entry.size_bytes).shown("Size", Unit::Bytes).droppable(1),
        column("total_ps", |entry: &ModuleEntry| entry.total_ps).shown("Time", Unit::Time),
        column("share", share).shown("Share", Unit::Share),
        column("host", |entry: &ModuleEntry| &entry.host).shown("Host", Unit::Name).if_varied(),
    ];
    Report::new(Table::new(&list.modules, columns).titled("", "modules"), &list.notes)
}
