//! The blocks of a report as HTML, and the document around them.

use std::fmt::Write as _;
use std::io::Write;

use anyhow::Result;

use crate::render::grid::Grid;
use crate::render::html::escape;
use crate::render::names::cut;
use crate::render::table::Heading;
use crate::render::units::Unit;
use crate::render::{Block, Report};

/// A name keeps this many characters, and a sentence six times as many.
pub(super) const MOST_CHARACTERS: usize = 160;

/// Profile text, cut in the middle to a length that bounds the page.
pub(super) fn short(text: &str) -> String {
    escape(&cut(text, MOST_CHARACTERS, MOST_CHARACTERS / 3))
}

pub(super) fn sentence(text: &str) -> String {
    escape(&cut(text, 6 * MOST_CHARACTERS, 3 * MOST_CHARACTERS))
}

/// A sentence in which what stands between two backticks is code.
pub(super) fn with_code(text: &str) -> String {
    let text = sentence(text);
    match text.split_once('`').and_then(|(before, rest)| Some((before, rest.rsplit_once('`')?))) {
        Some((before, (code, after))) => format!("{before}<code>{code}</code>{after}"),
        None => text,
    }
}

/// A heading of the page with what is under it.
pub(super) struct Section {
    pub title: &'static str,
    pub html: String,
}

/// The column that the rows fall by, if they do by any.
pub(super) fn falling_column(grid: &Grid) -> Option<usize> {
    let falls = |&column: &usize| {
        let values = grid.rows.iter().map(|row| row[column].1);
        let is_amount = matches!(grid.headings[column].unit, Unit::Time | Unit::Bytes);
        is_amount && values.clone().all(|value| value.is_some()) && values.is_sorted_by(|a, b| a >= b)
    };
    (0..grid.headings.len()).find(falls).filter(|_| grid.rows.len() > 1)
}

/// The column that says what a row is. Unless it is the first, it is pinned on a narrow screen.
pub(super) fn name_column(grid: &Grid) -> Option<usize> {
    let is_name = |heading: &Heading| matches!(heading.unit, Unit::Name | Unit::Calls) && heading.drop_order == 0;
    grid.headings.iter().rposition(is_name).filter(|&column| column > 0)
}

fn write_grid(grid: &Grid, out: &mut String) -> std::fmt::Result {
    let name = name_column(grid);
    let class = |column: usize| match grid.headings[column].unit.is_text() {
        true if name == Some(column) => " class=name",
        true => "",
        false => " class=n",
    };
    let is_tree = grid.rows.iter().flatten().any(|(text, _)| text.starts_with("  "));
    let sorted = falling_column(grid).filter(|_| !is_tree);
    // A tree would lose its shape.
    write!(out, "<div class=scroll tabindex=0><table class={}><thead><tr>", if is_tree { "tree" } else { "sortable" })?;
    for (column, heading) in grid.headings.iter().enumerate() {
        let order = if sorted == Some(column) { " aria-sort=descending" } else { "" };
        write!(out, "<th{}{order}>{}", class(column), heading.title)?;
    }
    out.push_str("<tbody>");
    for row in &grid.rows {
        out.push_str("<tr>");
        for (column, ((text, value), heading)) in row.iter().zip(&grid.headings).enumerate() {
            write!(out, "<td{}", class(column))?;
            if let Some(value) = value {
                write!(out, " data-value={value:e}")?;
            }
            match (heading.unit, value) {
                (Unit::Share | Unit::Gauge, Some(share)) => write!(out, " style=--bar:{:.1}%", 100.0 * share)?,
                (Unit::Instant, Some(_)) => out.push_str(" data-instant"),
                _ => {}
            }
            write!(out, ">{}", short(text))?;
        }
    }
    out.push_str("</table></div>");
    grid.footer.iter().try_for_each(|footer| write!(out, "<p class=aside>{}</p>", short(footer)))
}

pub(super) fn html_of(blocks: &[Block]) -> Result<String> {
    let mut out = String::new();
    for block in blocks {
        match block {
            Block::Heading(text) => write!(out, "<h3>{}</h3>", short(text))?,
            Block::Paragraph(text) => write!(out, "<p>{}</p>", sentence(text))?,
            Block::Facts(facts) if facts.is_empty() => {}
            Block::Facts(facts) => {
                let facts = facts.iter().map(|(label, value)| format!("<dt>{}<dd>{}", short(label), sentence(value)));
                write!(out, "<dl>{}</dl>", facts.collect::<String>())?
            }
            Block::Grid(grid) => write_grid(grid, &mut out)?,
        }
    }
    Ok(out)
}

/// The first rows of a report with what goes around them, or nothing if it has none.
pub(super) fn top_of(mut report: Report, rows: usize, how_to_see_all: &'static str) -> Result<String> {
    report.table.rows_for_each_section = rows / 2;
    report.table.keep(rows, true);
    report.table.how_to_see_all = how_to_see_all;
    if report.table.rows.is_empty() && report.after.is_empty() {
        Ok(String::new())
    } else {
        html_of(&report.into_blocks())
    }
}

/// `title` is plain text. `data` is for the scripts, which are parts of one program.
pub(super) fn write_document(
    title: &str,
    intro: &str,
    sections: &[Section],
    data: &serde_json::Value,
    scripts: &[&str],
    out: &mut dyn Write,
) -> Result<()> {
    let shown = || sections.iter().filter(|section| !section.html.is_empty());
    let link = |Section { title, .. }: &Section| format!("<a href=#{title}>{title}</a>");
    let whole = |Section { title, html }: &Section| format!("<section id={title}><h2>{title}</h2>{html}</section>\n");
    Ok(write!(
        out,
        include_str!("page.html"),
        title = short(title),
        style = include_str!("page.css"),
        links = shown().map(link).collect::<String>(),
        intro = intro,
        sections = shown().map(whole).collect::<String>(),
        data = crate::render::html::embedded_json(data),
        script = scripts.join("\n"),
    )?)
}
