//! Reports as GitHub-flavoured Markdown.

use std::io::Write;

use anyhow::Result;

use super::Block;
use super::grid::Grid;
use super::names::printable;

pub(super) fn write(blocks: &[Block], out: &mut dyn Write) -> Result<()> {
    for (index, block) in blocks.iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        match block {
            Block::Heading(text) => writeln!(out, "### {}", escape(text))?,
            Block::Paragraph(text) => writeln!(out, "{}", escape(text))?,
            Block::Facts(facts) => {
                facts
                    .iter()
                    .try_for_each(|(label, value)| writeln!(out, "- **{}** {}", escape(label), escape(value)))?;
            }
            Block::Grid(grid) => {
                if !grid.rows.is_empty() {
                    write_titles(grid, out)?;
                    write_rows(grid, out)?;
                }
                grid.footer.iter().try_for_each(|footer| writeln!(out, "\n{}", escape(footer)))?;
            }
        }
    }
    Ok(())
}

pub(super) fn write_titles(grid: &Grid, out: &mut dyn Write) -> Result<()> {
    write_row(grid.headings.iter().map(|heading| escape(heading.title)), out)?;
    write_row(grid.headings.iter().map(|heading| if heading.unit.is_text() { "---" } else { "---:" }.into()), out)
}

pub(super) fn write_rows(grid: &Grid, out: &mut dyn Write) -> Result<()> {
    grid.rows.iter().try_for_each(|row| write_row(row.iter().map(|(text, _)| escape(text)), out))
}

fn write_row(cells: impl Iterator<Item = String>, out: &mut dyn Write) -> Result<()> {
    Ok(writeln!(out, "| {} |", cells.collect::<Vec<_>>().join(" | "))?)
}

/// Escapes whatever Markdown, HTML or GitHub would read as markup, and keeps a tree's indentation.
fn escape(text: &str) -> String {
    let text = printable(text);
    let words = text.trim_start_matches(' ');
    let mut escaped = "&nbsp;".repeat(text.len() - words.len());
    let is_in_word = |at: usize| {
        let mut neighbours =
            [words[..at].trim_end_matches('_').chars().next_back(), words[at..].trim_start_matches('_').chars().next()]
                .into_iter();
        neighbours.all(|letter| letter.is_some_and(char::is_alphanumeric))
    };
    let mut is_emphasis = false;
    for (at, letter) in words.char_indices() {
        if letter == '_' && !words[..at].ends_with('_') {
            is_emphasis = !is_in_word(at);
        }
        match letter {
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '&' => escaped.push_str("&amp;"),
            '_' if !is_emphasis => escaped.push(letter),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '#' | '@' => escaped.extend(['\\', letter]),
            _ => escaped.push(letter),
        }
    }
    escaped
}
