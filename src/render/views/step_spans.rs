//! `step-events --events`. There can be hundreds of millions of rows, so they are a stream.

use anyhow::Result;
use rayon::prelude::*;

use super::steps::{HostRow, host_rows, step_columns};
use super::verdict;
use crate::convert::DeviceId;
use crate::convert::steps::StepReport;
use crate::render::Report;
use crate::render::stream::RowSource;
use crate::render::table::{Table, column};
use crate::render::units::Unit;
use crate::xplane::Timespan;

/// Steps are put together until a table has this many rows.
const LEAST_TABLE_ROWS: usize = 4096;

/// Each step's markers, and then its classified stretches.
pub(crate) struct SpanStream<'r> {
    report: &'r StepReport,
    steps: Vec<HostRow<'r>>,
    has_kinds: bool,
    has_hosts: bool,
}

struct Span<'r> {
    host: HostRow<'r>,
    span: Timespan,
    class: &'static str,
    is_in_gap: bool,
    device: Option<DeviceId>,
}

fn span_count(step: &HostRow) -> usize {
    usize::from(step.own.marker.is_some()) + step.own.devices.len() + step.own.stretches.count()
}

fn spans<'r>(steps: &[HostRow<'r>]) -> Result<Vec<Span<'r>>> {
    let mut all = Vec::new();
    for &host in steps {
        let marker = |span, device| Span { host, span, class: "marker", is_in_gap: false, device };
        all.extend(host.own.marker.map(|span| marker(span, None)));
        all.extend(host.own.devices.iter().map(|own| marker(own.work, Some(own.device.clone()))));
        all.extend(host.own.stretches.read()?.into_iter().map(|stretch| Span {
            host,
            span: stretch.span,
            class: stretch.activity.name(),
            is_in_gap: stretch.is_in_gap,
            device: stretch.device,
        }));
    }
    Ok(all)
}

impl<'r> SpanStream<'r> {
    pub fn new(report: &'r StepReport) -> Self {
        let steps = host_rows(report);
        let has_kinds = steps.iter().any(|one| one.step.kind != steps[0].step.kind);
        let has_hosts = steps.iter().any(|one| one.own.host != steps[0].own.host);
        Self { report, steps, has_kinds, has_hosts }
    }

    fn table<'s>(&self, spans: &'s [Span<'s>]) -> Table<'s> {
        let own = [
            column("host", |row: &Span| &*row.host.own.host)
                .shown(if self.has_hosts { "Host" } else { "" }, Unit::Name),
            column("start_ps", |row: &Span| row.span.begin_ps()).shown("Start", Unit::Instant),
            column("duration_ps", |row: &Span| row.span.duration_ps()).shown("Duration", Unit::Time),
            column("class", |row: &Span| row.class).shown("Class", Unit::Plain),
            column("device", |row: &'s Span<'s>| row.device.as_ref().map(DeviceId::name)).shown("Device", Unit::Remark),
            column("in_gap", |row: &Span| row.is_in_gap),
            column("", |row: &Span| row.is_in_gap.then_some("after the step")).shown(" ", Unit::Remark).droppable(1),
        ];
        let mut table = Table::new(spans, step_columns(|row: &Span| row.host.step).into_iter().chain(own));
        // One table of a stream cannot tell whether the others have other kinds.
        for kind in table.headings.iter_mut().filter(|heading| heading.only_if_varied) {
            kind.only_if_varied = false;
            kind.title = if self.has_kinds { kind.title } else { "" };
        }
        table
    }
}

impl RowSource for SpanStream<'_> {
    const NOUN: &'static str = "spans";

    fn frame(&self) -> Report<'_> {
        Report::new(self.table(&[]), &self.report.notes)
            .total("basis", self.report.basis.as_ref().map(verdict::basis_words))
    }

    fn row_count(&self) -> u64 {
        self.steps.iter().map(|step| span_count(step) as u64).sum()
    }

    fn map_tables<T: Send>(
        &self,
        map: impl Fn(Table) -> Result<T> + Sync,
        mut consume: impl FnMut(T) -> Result<()> + Send,
    ) -> Result<()> {
        let mut rows = 0;
        let is_last_of_table = |step: &HostRow| {
            rows += span_count(step);
            let is_full = rows >= LEAST_TABLE_ROWS;
            rows = if is_full { 0 } else { rows };
            is_full
        };
        let tables: Vec<&[HostRow]> = self.steps.split_inclusive(is_last_of_table).collect();
        for some in tables.chunks(4 * rayon::current_num_threads()) {
            for outcome in some.par_iter().map(|steps| map(self.table(&spans(steps)?))).collect::<Vec<_>>() {
                consume(outcome?)?;
            }
        }
        Ok(())
    }
}
