//! Rows and columns, whatever the type of the rows.

use std::str::FromStr;

use anyhow::{Result, bail};

use super::cell::Cell;
use super::grid::Grid;
use super::units::{self, Unit};
use super::{Block, Note};
use crate::run::NoMatch;

/// What is known of a column besides its values.
#[derive(Clone, Copy)]
pub(crate) struct Heading {
    /// Its name in JSON and CSV. It is empty for a column that only people see.
    pub key: &'static str,
    /// Its name in text and Markdown. It is empty for a column that only programs see.
    pub title: &'static str,
    pub unit: Unit,
    /// A narrow terminal drops the columns with the highest number first, and never one with 0.
    pub drop_order: u8,
    /// Whether people see it only if its values differ.
    pub only_if_varied: bool,
    /// People see the columns by this number, then in declared order. It lets long names go last.
    pub place: i8,
    /// Whether it is a sum over time, which a report per step divides.
    pub is_sum: bool,
}

type Getter<'r, R> = Box<dyn Fn(&'r R) -> Cell<'r> + Sync + 'r>;

pub(crate) struct Column<'r, R> {
    heading: Heading,
    get: Getter<'r, R>,
}

/// A column that only programs see, until it is [`shown`](Column::shown).
pub(crate) fn column<'r, R, T: Into<Cell<'r>>>(
    key: &'static str,
    get: impl Fn(&'r R) -> T + Sync + 'r,
) -> Column<'r, R> {
    let heading =
        Heading { key, title: "", unit: Unit::Plain, drop_order: 0, only_if_varied: false, place: 0, is_sum: false };
    Column { heading, get: Box::new(move |row| get(row).into()) }
}

impl<R> Column<'_, R> {
    pub fn shown(mut self, title: &'static str, unit: Unit) -> Self {
        self.heading.title = title;
        self.heading.unit = unit;
        self
    }

    pub fn droppable(mut self, drop_order: u8) -> Self {
        self.heading.drop_order = drop_order;
        self
    }

    pub fn summed(mut self) -> Self {
        self.heading.is_sum = true;
        self
    }

    pub fn if_varied(mut self) -> Self {
        self.heading.only_if_varied = true;
        self
    }

    pub fn placed(mut self, place: i8) -> Self {
        self.heading.place = place;
        self
    }
}

/// The number of steps that sums are divided by, if any.
#[derive(Clone, Copy, Default)]
pub(crate) struct Per(pub Option<usize>);

impl Per {
    /// To the nearest whole number.
    pub fn step(self, sum: u128) -> u128 {
        self.0.map_or(sum, |steps| sum.saturating_add(steps as u128 / 2) / steps as u128)
    }
}

/// A column to sort by. Numbers fall and text rises, unless `:asc` or `:desc` follows.
#[derive(Clone, Debug)]
pub struct Sort {
    column: String,
    is_descending: Option<bool>,
}

impl FromStr for Sort {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_lowercase().replace(['-', ' '], "_");
        let (column, is_descending) = match text.split_once(':') {
            None => (&*text, None),
            Some((column, "asc")) => (column, Some(false)),
            Some((column, "desc")) => (column, Some(true)),
            Some(_) => bail!("expected COLUMN, COLUMN:asc or COLUMN:desc"),
        };
        Ok(Self { column: column.into(), is_descending })
    }
}

/// Rows that people see under a heading of their own.
pub(crate) struct Section {
    pub title: String,
    /// What its rows are called, in the plural.
    pub noun: &'static str,
}

pub(crate) struct Table<'r> {
    pub headings: Vec<Heading>,
    /// The indices of the rows to write, in order.
    pub rows: Vec<usize>,
    row_count: usize,
    get: Box<dyn Fn(usize, usize) -> Cell<'r> + Sync + 'r>,
    sections: Vec<Section>,
    section_of: Box<dyn Fn(usize) -> usize + Sync + 'r>,
    /// The rows of each section that [`keep`](Self::keep) took away.
    left_out: Vec<Vec<usize>>,
    /// Rows that were taken away before the table was made.
    pub unseen_rows: u64,
    /// If the order is that of a tree: the column by which a cut keeps the greatest, and so their parents.
    tree_weight: Option<&'static str>,
    /// The rows that each section keeps before the first one takes the rest.
    pub rows_for_each_section: usize,
    pub per: Per,
    /// The flag or the command that shows the rows which were taken away.
    pub how_to_see_all: &'static str,
}

impl<'r> Table<'r> {
    pub fn new<R: Sync>(rows: &'r [R], columns: impl IntoIterator<Item = Column<'r, R>>) -> Self {
        let (headings, getters): (_, Vec<_>) = columns.into_iter().map(|column| (column.heading, column.get)).unzip();
        Self::from_fn(headings, rows.len(), move |row, column| getters[column](&rows[row]))
    }

    pub fn from_fn(
        headings: Vec<Heading>,
        row_count: usize,
        get: impl Fn(usize, usize) -> Cell<'r> + Sync + 'r,
    ) -> Self {
        Self {
            headings,
            rows: (0..row_count).collect(),
            row_count,
            get: Box::new(get),
            sections: vec![Section { title: String::new(), noun: "rows" }],
            section_of: Box::new(|_| 0),
            left_out: Vec::new(),
            unseen_rows: 0,
            tree_weight: None,
            rows_for_each_section: 5,
            per: Per::default(),
            how_to_see_all: "--top all",
        }
    }

    pub fn titled(self, title: impl Into<String>, noun: &'static str) -> Self {
        self.in_sections(vec![Section { title: title.into(), noun }], |_| 0)
    }

    pub fn in_sections(self, sections: Vec<Section>, section_of: impl Fn(usize) -> usize + Sync + 'r) -> Self {
        Self { sections, section_of: Box::new(section_of), ..self }
    }

    pub fn into_tree(self, weight_key: &'static str) -> Self {
        Self { tree_weight: Some(weight_key), ..self }
    }

    pub fn cell(&self, row: usize, column: usize) -> Cell<'r> {
        let heading = &self.headings[column];
        match ((self.get)(row, column), self.per.0) {
            (Cell::Int(sum), Some(steps))
                if heading.is_sum && ["occurrences", "runs"].contains(&heading.key) && sum % steps as i128 != 0 =>
            {
                (sum as f64 / steps as f64).into()
            }
            (Cell::Int(sum), Some(_)) if heading.is_sum => self.per.step(sum.unsigned_abs()).into(),
            (cell, _) => cell,
        }
    }

    /// The columns that programs see.
    pub fn data_columns(&self) -> impl Iterator<Item = (usize, &'static str)> {
        self.headings.iter().map(|heading| heading.key).enumerate().filter(|(_, key)| !key.is_empty())
    }

    /// The rows as a JSON array.
    pub fn to_cell(&self) -> Cell<'r> {
        let object =
            |&row: &usize| Cell::object(self.data_columns().map(|(column, key)| (key, self.cell(row, column))));
        Cell::list(self.rows.iter().map(object))
    }

    pub fn sort(&mut self, sort: &Sort) -> Result<()> {
        let name = sort.column.as_str();
        let tests: [&dyn Fn(&Heading) -> bool; 3] = [
            &|heading| heading.key == name,
            &|heading| heading.title.to_lowercase().replace(['-', ' '], "_") == name,
            &|heading| heading.key.rsplit_once('_').is_some_and(|(without_unit, _)| without_unit == name),
        ];
        let column = tests.iter().find_map(|test| self.headings.iter().position(test)).filter(|_| !name.is_empty());
        let column = column.ok_or_else(|| {
            let keys: Vec<&str> = self.data_columns().map(|(_, key)| key).collect();
            NoMatch(format!("cannot sort by '{name}'; the columns are: {}", keys.join(", ")))
        })?;
        let is_descending = sort.is_descending.or((self.headings[column].unit == Unit::Instant).then_some(false));
        self.rows = self.sorted_rows(column, is_descending);
        self.tree_weight = None;
        Ok(())
    }

    /// Stable, with unknown values last.
    fn sorted_rows(&self, column: usize, is_descending: Option<bool>) -> Vec<usize> {
        let mut keyed: Vec<(Cell, usize)> = self.rows.iter().map(|&row| (self.cell(row, column), row)).collect();
        let is_text = keyed.iter().any(|(cell, _)| matches!(cell, Cell::Text(_) | Cell::Id(_)));
        let is_descending = is_descending.unwrap_or(!is_text);
        keyed.sort_by(|(a, _), (b, _)| {
            let order = if is_descending { b.compare(a) } else { a.compare(b) };
            (*a == Cell::Null).cmp(&(*b == Cell::Null)).then(order)
        });
        keyed.into_iter().map(|(_, row)| row).collect()
    }

    /// Keeps the first `limit` rows. With `from_every_section`, a few of them go to each section.
    pub fn keep(&mut self, limit: usize, from_every_section: bool) {
        if self.rows.len() <= limit {
            return;
        }
        let mut ranked = match self.headings.iter().position(|heading| Some(heading.key) == self.tree_weight) {
            Some(column) => self.sorted_rows(column, Some(true)),
            None => self.rows.clone(),
        };
        if self.tree_weight.is_some() {
            ranked.sort_by_key(|&row| (self.section_of)(row));
        }
        let mut seen = vec![0; self.sections.len()];
        let mut is_kept = vec![false; self.row_count];
        let is_among_first = |&row: &usize| {
            let seen = &mut seen[(self.section_of)(row)];
            *seen += 1;
            *seen <= self.rows_for_each_section
        };
        let firsts = ranked.iter().copied().take_while(|_| from_every_section).filter(is_among_first);
        let new = firsts.chain(ranked.iter().copied()).filter(|&row| !std::mem::replace(&mut is_kept[row], true));
        new.take(limit).for_each(drop);
        drop(ranked);
        self.left_out = vec![Vec::new(); self.sections.len()];
        for row in self.rows.extract_if(.., |row| !is_kept[*row]) {
            self.left_out[(self.section_of)(row)].push(row);
        }
    }

    pub fn left_out_note(&self) -> Option<Note> {
        let count = self.left_out.iter().map(|rows| rows.len() as u64).sum::<u64>() + self.unseen_rows;
        (count > 0).then(|| Note::RowsLeftOut { count, all: count + self.rows.len() as u64 })
    }

    /// The table for people: each section's heading and rows, and what was left out of it.
    pub fn blocks(&self) -> Vec<Block> {
        let mut blocks = Vec::new();
        for (index, section) in self.sections.iter().enumerate() {
            let rows: Vec<usize> = self.rows.iter().copied().filter(|&row| (self.section_of)(row) == index).collect();
            let left_out = self.left_out.get(index).map_or(&[][..], Vec::as_slice);
            let count = left_out.len() as u64 + self.unseen_rows;
            if rows.is_empty() && count == 0 {
                continue;
            }
            blocks.extend((!section.title.is_empty()).then(|| Block::Heading(section.title.clone())));
            let mut grid = self.grid(&rows, left_out);
            if count > 0 {
                let share = self.headings.iter().position(|heading| heading.unit == Unit::Share);
                let share = share.filter(|_| self.tree_weight.is_none()).and_then(|column| {
                    let share =
                        left_out.iter().filter_map(|&row| self.cell(row, column).number()).reduce(|a, b| a + b)?;
                    Some(format!(" with {} of the time", units::percent(share)))
                });
                let count = units::count(count.into());
                let share = share.unwrap_or_default();
                grid.footer =
                    Some(format!("… and {count} more {}{share} ({} shows them)", section.noun, self.how_to_see_all));
            }
            blocks.push(Block::Grid(grid));
        }
        blocks
    }

    /// Some rows in words, with the columns that say anything about them.
    pub fn grid(&self, rows: &[usize], left_out: &[usize]) -> Grid {
        Grid::new(self, rows, |column| self.is_worth_showing(column, rows, left_out))
    }

    fn is_worth_showing(&self, column: usize, rows: &[usize], left_out: &[usize]) -> bool {
        let mut cells = rows.iter().map(|&row| self.cell(row, column));
        if self.headings[column].only_if_varied {
            let first = cells.next();
            cells.chain(left_out.iter().map(|&row| self.cell(row, column))).any(|cell| Some(cell) != first)
        } else {
            cells.any(|cell| cell != Cell::Null && cell != Cell::List(Vec::new()))
        }
    }
}
