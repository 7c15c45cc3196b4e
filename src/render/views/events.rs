//! `op-stats --by event` and `inspect --events`.

use std::borrow::Cow;

use anyhow::Result;

use crate::convert::{EventStats, EventTime, RawEvent, check_events, map_events};
use crate::render::cell::Cell;
use crate::render::stream::RowSource;
use crate::render::table::{Table, column};
use crate::render::units::{Unit, counted};
use crate::render::{Per, Report};
use crate::run::Run;
use crate::xplane::{Timespan, Value, text};

pub(crate) fn by_name(stats: &EventStats, per: Per) -> Report<'_> {
    let columns = [
        column("name", |row: &EventTime| &row.name).shown("Event", Unit::Name).placed(1),
        column("occurrences", |row: &EventTime| row.occurrences).summed().shown("Count", Unit::Count),
        column("total_ps", |row: &EventTime| row.total_ps).summed().shown("Total", Unit::Time).placed(-1),
        column("min_ps", |row: &EventTime| row.min_ps).shown("Min", Unit::Time).droppable(5),
        column("p50_ps", |row: &EventTime| row.p50_ps).shown("Median", Unit::Time).droppable(1),
        column("p90_ps", |row: &EventTime| row.p90_ps).shown("p90", Unit::Time).droppable(3),
        column("p99_ps", |row: &EventTime| row.p99_ps).shown("p99", Unit::Time).droppable(4),
        column("max_ps", |row: &EventTime| row.max_ps).shown("Max", Unit::Time).droppable(2),
    ];
    let events = stats.events.iter().fold(0_u64, |sum, row| sum.saturating_add(row.occurrences));
    let title =
        format!("{} with {}", counted(per.step(events.into()) as usize, "event"), counted(stats.events.len(), "name"));
    Report::new(Table::new(&stats.events, columns).titled(title, "names"), &stats.notes).per(per)
}

/// The selected events of a run that is known to be sound.
pub(crate) struct EventStream<'r> {
    run: &'r Run,
    count: u64,
    notes: Vec<crate::convert::Note>,
}

impl<'r> EventStream<'r> {
    pub fn new(run: &'r Run) -> Result<Self> {
        check_events(run).map(|(count, notes)| Self { run, count, notes })
    }

    fn table<'e>(&self, events: &'e [RawEvent<'e>]) -> Table<'e> {
        let host_title = if self.run.host_names().len() > 1 { "Host" } else { "" };
        let columns = [
            column("host", |row: &RawEvent| row.host).shown(host_title, Unit::Name),
            column("plane", |row: &RawEvent| row.plane).shown("Plane", Unit::Plain).droppable(2),
            column("line", |row: &RawEvent| &row.line.name).shown("Line", Unit::Name).droppable(3),
            column("line_id", |row: &RawEvent| Cell::Id(row.line.id.into())),
            column("name", |row: &RawEvent| row.name).shown("Event", Unit::Name),
            column("start_ps", |row: &RawEvent| row.timespan.map(Timespan::begin_ps))
                .shown("Start", Unit::Instant)
                .placed(-1),
            column("duration_ps", |row: &RawEvent| row.duration_ps).shown("Duration", Unit::Time).placed(-1),
            column("occurrences", |row: &RawEvent| row.occurrences),
            column("stats", stats_cell).shown("Stats", Unit::Trailing),
        ];
        Table::new(events, columns)
    }
}

impl RowSource for EventStream<'_> {
    const NOUN: &'static str = "events";

    fn frame(&self) -> Report<'_> {
        Report::new(self.table(&[]), &self.notes)
    }

    fn row_count(&self) -> u64 {
        self.count
    }

    fn map_tables<T: Send>(
        &self,
        map: impl Fn(Table) -> Result<T> + Sync,
        consume: impl FnMut(T) -> Result<()> + Send,
    ) -> Result<()> {
        map_events(self.run, |events| map(self.table(events)), consume)
    }
}

/// JSON readers keep one value for a key, so a key that repeats gets a list.
fn stats_cell<'e>(event: &'e RawEvent<'e>) -> Cell<'e> {
    let mut fields = Vec::<(Cow<str>, Cell)>::with_capacity(event.stats.len());
    let mut places = foldhash::HashMap::with_capacity_and_hasher(event.stats.len(), Default::default());
    for &(key, value) in &event.stats {
        let integer = |value: i128| if value.abs() > 1 << 53 { Cell::Id(value) } else { Cell::Int(value) };
        let value = match value {
            Value::Empty | Value::Ref(_) => Cell::Null,
            Value::Double(value) => value.into(),
            Value::Uint(value) => integer(value.into()),
            Value::Int(value) => integer(value.into()),
            Value::Text(bytes) => Cell::Text(text(bytes)),
            Value::Bytes(bytes) => format!("0x{}", hex::encode(bytes)).into(),
        };
        let place = *places.entry(key).or_insert(fields.len());
        match fields.get_mut(place) {
            Some((_, Cell::List(values))) => values.push(value),
            Some((_, first)) => *first = Cell::List(vec![std::mem::take(first), value]),
            None => fields.push((key.into(), value)),
        }
    }
    Cell::Object(fields)
}
