//! A table whose values have been put into words.

use super::table::{Heading, Table};

pub(crate) struct Grid {
    pub headings: Vec<Heading>,
    /// Each cell's text, and its value if it is a number.
    pub rows: Vec<Vec<(String, Option<f64>)>>,
    /// What was left out.
    pub footer: Option<String>,
}

impl Grid {
    pub fn new(table: &Table, rows: &[usize], wanted: impl Fn(usize) -> bool) -> Self {
        let is_shown = |&column: &usize| !table.headings[column].title.is_empty() && wanted(column);
        let mut columns: Vec<usize> = (0..table.headings.len()).filter(is_shown).collect();
        columns.sort_by_key(|&column| table.headings[column].place);
        let cell = |row, column: usize| {
            let cell = table.cell(row, column);
            (table.headings[column].unit.format(&cell), cell.number())
        };
        Self {
            headings: columns.iter().map(|&column| table.headings[column]).collect(),
            rows: rows.iter().map(|&row| columns.iter().map(|&column| cell(row, column)).collect()).collect(),
            footer: None,
        }
    }
}
