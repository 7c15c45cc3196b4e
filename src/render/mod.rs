//! Any report as text, JSON, CSV or Markdown. A view in [`views`] declares a report's columns once for all of them.

mod advice;
mod cell;
mod data;
pub(crate) mod findings;
pub(crate) mod graph;
mod grid;
mod html;
mod markdown;
mod names;
mod notes;
pub(crate) mod page;
mod stack;
mod stream;
mod table;
mod text;
pub(crate) mod timeline;
pub(crate) mod units;
pub(crate) mod views;

use std::io::Write;

use anyhow::Result;

use crate::convert::Note;
pub(crate) use advice::{Profile, how_to_open, shell_word};
use cell::Cell;
use grid::Grid;
pub(crate) use names::printable;
pub(crate) use notes::worded;
pub(crate) use stream::write_stream;
pub(crate) use table::Per;
pub use table::Sort;
use table::Table;

/// The rows that text shows unless it is asked for another number.
const DEFAULT_TEXT_ROWS: usize = 20;

/// The formats of a table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Format {
    /// For a terminal
    #[default]
    Text,
    /// One object, with totals, rows and notes
    Json,
    /// The rows alone
    Csv,
    /// For a pull request or a wiki
    #[cfg_attr(feature = "cli", value(alias = "md"))]
    Markdown,
}

/// How to write a report.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The format of a table.
    pub format: Format,
    /// Only this many rows. Without it, text has 20 and the other formats have all.
    pub top: Option<usize>,
    /// The column to sort by, as in `"duration:asc".parse()`.
    pub sort: Option<Sort>,
    /// The width that text has to fit.
    pub width: Option<usize>,
    /// Whether text has a terminal's colours.
    pub color: bool,
}

impl Options {
    fn row_limit(&self) -> usize {
        self.top.unwrap_or(if self.format == Format::Text { DEFAULT_TEXT_ROWS } else { usize::MAX })
    }
}

/// A part of a page for people to read.
pub(crate) enum Block {
    Heading(String),
    Paragraph(String),
    /// Labels and their values.
    Facts(Vec<(String, String)>),
    Grid(Grid),
}

/// A table with what goes around it.
pub(crate) struct Report<'r> {
    table: Table<'r>,
    /// Top-level fields of the JSON.
    totals: Vec<(&'static str, Cell<'r>)>,
    /// What text and Markdown show before and after the table.
    before: Vec<Block>,
    after: Vec<Block>,
    pub notes: Vec<Note>,
}

impl<'r> Report<'r> {
    fn new(table: Table<'r>, notes: &[Note]) -> Self {
        Self { table, totals: Vec::new(), before: Vec::new(), after: Vec::new(), notes: notes.to_vec() }
    }

    fn total(mut self, key: &'static str, value: impl Into<Cell<'r>>) -> Self {
        self.totals.push((key, value.into()));
        self
    }

    /// Divides the summed columns, and says so.
    fn per(self, per: Per) -> Self {
        self.per_devices(per, 0)
    }

    /// The same for sums over some devices.
    fn per_devices(mut self, per: Per, devices: usize) -> Self {
        self.table.per = per;
        let Some(steps) = per.0 else { return self };
        let whose = match devices {
            0 => String::new(),
            1 => ", on one device".into(),
            _ => format!(", summed over all {devices} devices"),
        };
        let sentence = format!("Per step, over {}{whose}", units::counted(steps, "complete step"));
        self.before.insert(0, Block::Paragraph(sentence));
        self.total("steps", steps)
    }

    /// Sorts and cuts the rows. This comes before [`write`](Self::write), so that a bad column leaves no output.
    pub fn arrange(mut self, options: &Options) -> Result<Self> {
        if let Some(sort) = &options.sort {
            self.table.sort(sort)?;
        }
        self.table.keep(options.row_limit(), options.top.is_none());
        if matches!(options.format, Format::Json | Format::Csv) {
            self.notes.extend(self.table.left_out_note());
        }
        Ok(self)
    }

    pub fn write(self, options: &Options, out: &mut (dyn Write + Send)) -> Result<()> {
        match options.format {
            Format::Json | Format::Csv => {
                let mut writer = data::Writer::begin(options.format, &self, out)?;
                data::encode_in_chunks(options.format, &self.table, |rows| writer.rows(&rows))?;
                writer.end(&self.notes)
            }
            Format::Text => text::write(&self.into_blocks(), options, out),
            Format::Markdown => markdown::write(&self.into_blocks(), out),
        }
    }

    fn into_blocks(self) -> Vec<Block> {
        let mut blocks = self.before;
        blocks.extend(self.table.blocks());
        blocks.extend(self.after);
        blocks
    }
}
