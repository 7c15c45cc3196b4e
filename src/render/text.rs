//! Reports for a terminal.

use std::io::Write;

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use unicode_width::UnicodeWidthStr;

use super::grid::Grid;
use super::names::{cut, printable, shorten, shorten_calls};
use super::table::Heading;
use super::units::Unit;
use super::{Block, Options, stack};

const GAP: usize = 2;
const BAR_CELLS: usize = 10;
/// Other columns are dropped before a name that must stay gets less than this, or one that can go less than half.
const GOOD_NAME_WIDTH: usize = 36;
const LEAST_NAME_WIDTH: usize = 12;
/// In a pipe or a file there is no width to fit, but kernel names run to thousands of characters.
const NAME_WIDTH_WITHOUT_TERMINAL: usize = 120;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const BAR: Style = AnsiColor::Cyan.on_default();

pub(super) fn write(blocks: &[Block], options: &Options, out: &mut dyn Write) -> Result<()> {
    for (index, block) in blocks.iter().enumerate() {
        if index > 0 && !matches!(blocks[index - 1], Block::Heading(_)) {
            writeln!(out)?;
        }
        match block {
            Block::Heading(text) => {
                wrap(text, 0, options).iter().try_for_each(|line| writeln!(out, "{}", paint(line, BOLD, options)))?
            }
            Block::Paragraph(text) => wrap(text, 0, options).iter().try_for_each(|line| writeln!(out, "{line}"))?,
            Block::Facts(facts) => write_facts(facts, options, out)?,
            Block::Grid(grid) => {
                let layout = Layout::fit(grid, options.width);
                if !grid.rows.is_empty() {
                    layout.write_titles(grid, options, out)?;
                    layout.write_rows(grid, options, out)?;
                }
                for line in grid.footer.iter().flat_map(|footer| wrap(footer, 0, options)) {
                    writeln!(out, "{}", paint(&line, DIM, options))?;
                }
            }
        }
    }
    Ok(())
}

fn paint(text: &str, style: Style, options: &Options) -> String {
    if options.color { format!("{style}{text}{style:#}") } else { text.into() }
}

fn wrap(text: &str, indent: usize, options: &Options) -> Vec<String> {
    let width = options.width.map_or(usize::MAX, |width| width.saturating_sub(indent).max(20));
    textwrap::wrap(&printable(text), textwrap::Options::new(width).word_splitter(textwrap::WordSplitter::NoHyphenation))
        .into_iter()
        .map(Into::into)
        .collect()
}

fn write_facts(facts: &[(String, String)], options: &Options, out: &mut dyn Write) -> Result<()> {
    let indent = facts.iter().map(|(label, _)| printable(label).width() + GAP).max().unwrap_or(0);
    for (label, value) in facts {
        for (index, line) in wrap(value, indent, options).iter().enumerate() {
            let label = printable(if index == 0 { label } else { "" });
            writeln!(out, "{}{}{line}", paint(&label, DIM, options), " ".repeat(indent - label.width()))?;
        }
    }
    Ok(())
}

#[derive(Default)]
pub(super) struct Layout {
    /// The width of each column's text, or `None` if it is dropped.
    widths: Vec<Option<usize>>,
    /// What each column needs to show all.
    natural: Vec<usize>,
}

fn has_bar(heading: &Heading) -> bool {
    matches!(heading.unit, Unit::Share | Unit::Gauge)
}

fn can_shrink(heading: &Heading) -> bool {
    matches!(heading.unit, Unit::Name | Unit::Path | Unit::Calls | Unit::Stack)
}

impl Layout {
    /// Makes room for all of `grid`, and no column narrower than it was.
    pub fn widen(&mut self, grid: &Grid) {
        self.natural.resize(grid.headings.len(), 0);
        for (column, heading) in grid.headings.iter().enumerate() {
            let width = |text: &str| match heading.unit {
                Unit::Name => shorten(&printable(text), NAME_WIDTH_WITHOUT_TERMINAL).width(),
                Unit::Path | Unit::Calls => printable(text).width().min(NAME_WIDTH_WITHOUT_TERMINAL),
                Unit::Trailing => 0,
                _ => printable(text).width(),
            };
            let widest = grid.rows.iter().map(|row| width(&row[column].0)).chain([heading.title.width()]).max();
            self.natural[column] = self.natural[column].max(widest.unwrap_or(0));
        }
        self.widths = self.natural.iter().copied().map(Some).collect();
    }

    fn fit(grid: &Grid, terminal_width: Option<usize>) -> Self {
        let mut natural = Self::default();
        natural.widen(grid);
        let Some(room) = terminal_width else { return natural };
        let columns = || grid.headings.iter().enumerate();
        let least = |(column, heading): (usize, &Heading)| match (can_shrink(heading), heading.drop_order) {
            (false, _) => natural.widths[column],
            (true, 0) => natural.widths[column].min(Some(GOOD_NAME_WIDTH)),
            (true, _) => natural.widths[column].min(Some(GOOD_NAME_WIDTH / 2)),
        };
        let mut widths: Vec<Option<usize>> = columns().map(least).collect();
        let used = |widths: &[Option<usize>]| {
            let cells = columns().filter_map(|(column, heading)| {
                Some(widths[column]? + GAP + usize::from(has_bar(heading)) * (BAR_CELLS + 1))
            });
            cells.sum::<usize>().saturating_sub(GAP)
        };
        while used(&widths) > room {
            let droppable = columns().filter(|(column, heading)| heading.drop_order > 0 && widths[*column].is_some());
            let shrinkable =
                columns().filter(|(column, heading)| can_shrink(heading) && widths[*column] > Some(LEAST_NAME_WIDTH));
            match (
                droppable.max_by_key(|(_, heading)| heading.drop_order),
                shrinkable.max_by_key(|(column, _)| widths[*column]),
            ) {
                (Some((column, _)), _) => widths[column] = None,
                (None, Some((column, _))) => widths[column] = widths[column].map(|width| width - 1),
                (None, None) => break,
            }
        }
        while used(&widths) < room {
            let cramped =
                columns().filter(|(column, _)| widths[*column].is_some() && widths[*column] < natural.widths[*column]);
            let weight = |(column, heading): &(usize, &Heading)| {
                widths[*column].map(|width| width * if heading.drop_order == 0 { 1 } else { 2 })
            };
            let Some((column, _)) = cramped.min_by_key(weight) else { break };
            widths[column] = widths[column].map(|width| width + 1);
        }
        Self { widths, ..natural }
    }

    pub fn write_titles(&self, grid: &Grid, options: &Options, out: &mut dyn Write) -> Result<()> {
        let titles: Vec<_> = grid.headings.iter().map(|heading| (heading.title.to_owned(), None)).collect();
        Ok(writeln!(out, "{}", paint(&self.line(grid, &titles, options), DIM, options))?)
    }

    pub fn write_rows(&self, grid: &Grid, options: &Options, out: &mut dyn Write) -> Result<()> {
        Ok(grid.rows.iter().try_for_each(|row| writeln!(out, "{}", self.line(grid, row, options)))?)
    }

    fn line(&self, grid: &Grid, row: &[(String, Option<f64>)], options: &Options) -> String {
        let mut line = String::new();
        let pad = |line: &mut String, cells: usize| line.extend(std::iter::repeat_n(' ', cells));
        for (((heading, (text, value)), width), natural) in
            grid.headings.iter().zip(row).zip(&self.widths).zip(&self.natural)
        {
            let Some(width) = *width else { continue };
            let text = printable(text);
            let text = match heading.unit {
                Unit::Name => shorten(&text, width),
                Unit::Path => cut(&text, width, 0).into(),
                Unit::Calls => shorten_calls(&text, width).into(),
                Unit::Stack if value.is_none() && heading.title != text => stack::resize(&text, *natural, width).into(),
                _ => text,
            };
            let spare = width.saturating_sub(text.width());
            let (before, after) = if heading.unit.is_text() { (0, spare) } else { (spare, 0) };
            pad(&mut line, before);
            if heading.unit == Unit::Stack && options.color && heading.title != text {
                let glyphs: Vec<char> = text.chars().collect();
                line.extend(
                    glyphs
                        .chunk_by(PartialEq::eq)
                        .map(|run| paint(&String::from_iter(run), stack::style(run[0]), options)),
                );
            } else {
                line.push_str(&text);
            }
            pad(&mut line, after);
            if has_bar(heading) {
                let bar = bar(value.unwrap_or(0.0));
                line.push(' ');
                line.extend((!bar.is_empty()).then(|| paint(&bar, BAR, options)));
                pad(&mut line, BAR_CELLS - bar.width());
            }
            pad(&mut line, GAP);
        }
        line.truncate(line.trim_end().len());
        line
    }
}

fn bar(share: f64) -> String {
    let eighths = (share.clamp(0.0, 1.0) * (8 * BAR_CELLS) as f64).round() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}
