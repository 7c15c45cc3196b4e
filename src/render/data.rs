//! Reports for programs: JSON and CSV. Rows are encoded in chunks, so that many threads can do it.

use std::io::Write;

use anyhow::Result;
use rayon::prelude::*;

use super::cell::Cell;
use super::names::{escape, is_unprintable};
use super::table::Table;
use super::{Format, Note, Report};

const SCHEMA_VERSION: u32 = 1;
const CHUNK_ROWS: usize = 2048;

/// Writes what goes around the rows.
pub(super) struct Writer<'w> {
    format: Format,
    out: &'w mut (dyn Write + Send),
    has_rows: bool,
}

impl<'w> Writer<'w> {
    pub fn begin(format: Format, report: &Report, out: &'w mut (dyn Write + Send)) -> Result<Self> {
        if format == Format::Csv {
            writeln!(out, "{}", report.table.data_columns().map(|(_, key)| key).collect::<Vec<_>>().join(","))?;
        } else {
            writeln!(out, "{{\n  \"schema_version\": {SCHEMA_VERSION},")?;
            for (key, value) in &report.totals {
                write_field(key, value, out)?;
                writeln!(out, ",")?;
            }
            write!(out, "  \"rows\": [")?;
        }
        Ok(Self { format, out, has_rows: false })
    }

    /// Writes a chunk from [`encode`].
    pub fn rows(&mut self, chunk: &[u8]) -> Result<()> {
        let is_first_json = self.format == Format::Json && !self.has_rows;
        self.out.write_all(chunk.strip_prefix(b",").filter(|_| is_first_json).unwrap_or(chunk))?;
        self.has_rows |= !chunk.is_empty();
        Ok(())
    }

    pub fn end(self, notes: &[Note]) -> Result<()> {
        if self.format == Format::Json {
            writeln!(self.out, "{}],", if self.has_rows { "\n  " } else { "" })?;
            write_field("notes", &Cell::list(notes.iter().map(Note::to_string)), self.out)?;
            writeln!(self.out, "\n}}")?;
        }
        Ok(())
    }
}

/// A JSON document that is not a table.
pub(super) fn write_object(fields: &[(&str, Cell)], out: &mut dyn Write) -> Result<()> {
    write!(out, "{{\n  \"schema_version\": {SCHEMA_VERSION}")?;
    for (key, value) in fields {
        writeln!(out, ",")?;
        write_field(key, value, out)?;
    }
    Ok(writeln!(out, "\n}}")?)
}

/// A list has an item on each line, like the rows, which suits `grep` and `diff`.
fn write_field(key: &str, value: &Cell, out: &mut dyn Write) -> Result<()> {
    let json = match value {
        Cell::List(items) if !items.is_empty() => {
            let items: Vec<String> = items.iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
            format!("[\n    {}\n  ]", items.join(",\n    "))
        }
        value => serde_json::to_string(value)?,
    };
    Ok(out.write_all(&escape_for_terminals(format!("  \"{key}\": {json}").into()))?)
}

pub(super) fn encode_in_chunks(
    format: Format,
    table: &Table,
    mut write: impl FnMut(Vec<u8>) -> Result<()>,
) -> Result<()> {
    for rows in table.rows.chunks(4 * CHUNK_ROWS * rayon::current_num_threads()) {
        let chunks: Vec<_> = rows.par_chunks(CHUNK_ROWS).map(|rows| encode(format, table, rows)).collect();
        chunks.into_iter().try_for_each(|chunk| write(chunk?))?;
    }
    Ok(())
}

pub(super) fn encode(format: Format, table: &Table, rows: &[usize]) -> Result<Vec<u8>> {
    let mut chunk = Vec::with_capacity(256 * rows.len());
    if format == Format::Csv {
        let mut writer = csv::Writer::from_writer(chunk);
        let mut field = Vec::new();
        for &row in rows {
            for (column, _) in table.data_columns() {
                field.clear();
                csv_field(&table.cell(row, column), &mut field)?;
                writer.write_field(&field)?;
            }
            writer.write_record(None::<&[u8]>)?;
        }
        return Ok(writer.into_inner()?);
    }
    let keys: Vec<(usize, String)> =
        table.data_columns().map(|(column, key)| (column, format!("\"{key}\":"))).collect();
    for &row in rows {
        chunk.extend_from_slice(b",\n    {");
        for (column, key) in &keys {
            chunk.extend_from_slice(key.as_bytes());
            serde_json::to_writer(&mut chunk, &table.cell(row, *column))?;
            chunk.push(b',');
        }
        chunk.pop();
        chunk.push(b'}');
    }
    Ok(escape_for_terminals(chunk))
}

/// JSON leaves some characters as they are that a terminal acts on.
fn escape_for_terminals(json: Vec<u8>) -> Vec<u8> {
    if json.is_ascii() {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for letter in String::from_utf8_lossy(&json).chars() {
        if is_unprintable(letter) && !letter.is_ascii() {
            escaped.push_str(&format!("\\u{:04x}", u32::from(letter)))
        } else {
            escaped.push(letter)
        }
    }
    escaped.into()
}

fn csv_field(cell: &Cell, field: &mut Vec<u8>) -> Result<()> {
    match cell {
        Cell::Null => {}
        Cell::Id(id) => write!(field, "{id}")?,
        Cell::Text(text) => {
            // A spreadsheet would run such text as a formula.
            if text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with('\t') {
                field.push(b'\'');
            }
            field.extend(escape(text, |letter| is_unprintable(letter) && !matches!(letter, '\n' | '\t')).as_bytes());
        }
        other => *field = escape_for_terminals(serde_json::to_vec(other)?),
    }
    Ok(())
}
