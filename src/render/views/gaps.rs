//! `op-stats --by gap`.

use super::ops::report;
use crate::convert::{DeviceId, DeviceTime, Gap, OpStats};
use crate::render::table::{Table, column};
use crate::render::units::{self, Unit, counted};
use crate::render::{Per, Report};

pub(crate) fn by_gap<'r>(stats: &'r OpStats, gaps: &'r [Gap], per: Per) -> Report<'r> {
    let devices = stats.devices.iter().filter(|device| !device.is_helper && device.span_ps.is_some());
    let sum = |time: fn(&DeviceTime) -> Option<u64>| devices.clone().filter_map(time).map(u128::from).sum::<u128>();
    let idle_ps = sum(DeviceTime::idle_ps);
    let columns = [
        column("name", Gap::name),
        column("", Gap::brief_name).shown("Cause", Unit::Calls).placed(2),
        column("class", |gap: &Gap| gap.class.name()).shown("Class", Unit::Plain).placed(1).droppable(2),
        column("occurrences", |gap: &Gap| gap.occurrences).summed().shown("Count", Unit::Count).droppable(1),
        column("total_ps", |gap: &Gap| gap.total_ps).summed().shown("Idle", Unit::Time).placed(-2),
        column("share", move |gap: &Gap| gap.total_ps as f64 / idle_ps.max(1) as f64)
            .shown("Share", Unit::Share)
            .placed(-1),
        column("max_ps", |gap: &Gap| gap.longest.start_ps.map(|_| gap.longest.duration_ps))
            .shown("Longest", Unit::Time),
        column("start_ps", |gap: &Gap| gap.longest.start_ps).shown("At", Unit::Instant).droppable(3),
        column("after_step", |gap: &Gap| gap.longest.after_step).shown("After step", Unit::Plain).droppable(1),
        column("before_op", |gap: &Gap| &gap.longest.before_op).shown("Before op", Unit::Name).placed(3).droppable(4),
        column("host", |gap: &Gap| &*gap.longest.host),
        column("device", |gap: &Gap| gap.longest.device.as_ref().map(DeviceId::name)),
    ];
    let title = format!(
        "Idle: {} on {}, which is {} of the time",
        units::time(per.step(idle_ps) as f64),
        counted(devices.clone().count(), "device"),
        units::percent(idle_ps as f64 / sum(|device| device.span_ps).max(1) as f64)
    );
    report(stats, per, Table::new(gaps, columns).titled(title, "causes"))
}
