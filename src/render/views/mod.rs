//! The columns and the wording of each report.

pub(crate) mod collectives;
pub(crate) mod devcaps;
pub(crate) mod diff;
pub(super) mod diff_verdict;
pub(crate) mod events;
pub(crate) mod gaps;
pub(crate) mod history;
pub(crate) mod inspect;
pub(crate) mod kernels;
pub(crate) mod memory;
pub(crate) mod modules;
pub(crate) mod ops;
pub(crate) mod pipelines;
pub(crate) mod step_spans;
pub(crate) mod steps;
pub(crate) mod trees;
pub(crate) mod verdict;

use super::Block;
use super::table::Table;

/// Side tables, which `--top` does not govern, show this many rows to people.
const SIDE_TABLE_ROWS: usize = 8;

/// The first rows of a side table, and the flag that lists all of them.
fn side_table(mut table: Table, noun: &str, how_to_see_all: &str) -> Vec<Block> {
    let left_out = table.rows.len().saturating_sub(SIDE_TABLE_ROWS);
    table.rows.truncate(SIDE_TABLE_ROWS);
    let mut blocks = table.blocks();
    if let Some(Block::Grid(grid)) = blocks.last_mut() {
        grid.footer = (left_out > 0).then(|| format!("… and {left_out} more {noun} ({how_to_see_all} lists them)"));
    }
    blocks
}

/// `GPU:0` for `/device:GPU:0`.
fn short_device(name: &str) -> &str {
    name.strip_prefix("/device:").unwrap_or(name)
}
