//! Writing more rows than fit in memory.

use std::fmt;
use std::io::Write;

use anyhow::Result;

use super::cell::Cell;
use super::grid::Grid;
use super::table::{Heading, Table};
use super::{Format, Note, Options, Report, data, markdown, text};

/// Makes tables on many threads, passes each through `map`, and hands the results to `consume` in order.
pub(crate) trait RowSource {
    /// What its rows are called, in the plural.
    const NOUN: &'static str;

    /// The report without its rows.
    fn frame(&self) -> Report<'_>;

    fn row_count(&self) -> u64;

    fn map_tables<T: Send>(
        &self,
        map: impl Fn(Table) -> Result<T> + Sync,
        consume: impl FnMut(T) -> Result<()> + Send,
    ) -> Result<()>;
}

/// Writes a source's rows as they come. With a limit or an order, it holds the rows that may be among the first.
/// Returns the notes.
pub(crate) fn write_stream<S: RowSource>(
    source: &S,
    options: &Options,
    out: &mut (dyn Write + Send),
) -> Result<Vec<Note>> {
    let frame = source.frame().arrange(options)?;
    if options.sort.is_some() || options.row_limit() < usize::MAX {
        let rows = first_rows(source, &frame.table.headings, options)?;
        let mut table = held_table(&frame.table.headings, &rows).titled("", S::NOUN);
        table.unseen_rows = source.row_count().saturating_sub(rows.len() as u64);
        let report = Report { totals: frame.totals, ..Report::new(table, &frame.notes) }.arrange(options)?;
        let notes = report.notes.clone();
        return report.write(options, out).map(|()| notes);
    }
    if matches!(options.format, Format::Json | Format::Csv) {
        let mut writer = data::Writer::begin(options.format, &frame, out)?;
        source.map_tables(|table| data::encode(options.format, &table, &table.rows), |chunk| writer.rows(&chunk))?;
        writer.end(&frame.notes)?;
        return Ok(frame.notes);
    }
    let mut layout = text::Layout::default();
    let mut has_titles = false;
    let write = |grid: Grid| {
        let needs_titles = !grid.rows.is_empty() && !std::mem::replace(&mut has_titles, true);
        if options.format == Format::Markdown {
            needs_titles.then(|| markdown::write_titles(&grid, out)).transpose()?;
            return markdown::write_rows(&grid, out);
        }
        layout.widen(&grid);
        needs_titles.then(|| layout.write_titles(&grid, options, out)).transpose()?;
        layout.write_rows(&grid, options, out)
    };
    source.map_tables(|table| Ok(Grid::new(&table, &table.rows, |_| true)), write)?;
    Ok(frame.notes)
}

type HeldRow = Vec<Cell<'static>>;

fn held_table<'r>(headings: &[Heading], rows: &'r [HeldRow]) -> Table<'r> {
    Table::from_fn(headings.to_vec(), rows.len(), |row, column| rows[row][column].clone())
}

/// Ends a scan that has all the rows it needs.
#[derive(Debug)]
struct Enough;

impl fmt::Display for Enough {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("enough rows")
    }
}

impl std::error::Error for Enough {}

fn first_rows(source: &impl RowSource, headings: &[Heading], options: &Options) -> Result<Vec<HeldRow>> {
    let limit = options.row_limit();
    let best = |mut table: Table| {
        options.sort.iter().try_for_each(|sort| table.sort(sort))?;
        let hold = |&row: &usize| (0..headings.len()).map(|column| table.cell(row, column).into_owned()).collect();
        Ok(table.rows.iter().take(limit).map(hold).collect::<Vec<HeldRow>>())
    };
    let mut held = Vec::new();
    let outcome = source.map_tables(best, |rows| {
        held.extend(rows);
        if options.sort.is_none() && held.len() >= limit {
            return Err(Enough.into());
        }
        if held.len() / 2 > limit {
            held = best(held_table(headings, &held))?;
        }
        Ok(())
    });
    match outcome {
        Err(error) if !error.is::<Enough>() => Err(error),
        _ => Ok(held),
    }
}
