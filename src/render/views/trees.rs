//! `op-stats` by scope, stack, layer and phase.

use super::ops::{by_side, report};
use crate::convert::{Branch, CallTime, OpStats, Phase, Share, Side, Time};
use crate::render::cell::Cell;
use crate::render::table::{Column, Section, Table, column};
use crate::render::units::{self, Unit};
use crate::render::{Block, DEFAULT_TEXT_ROWS, Per, Report};

/// A layer is marked as an estimate if more of its time than this is.
const NOTABLE_ESTIMATE_SHARE: f64 = 0.1;
const ESTIMATE_MARK: &str = "≈";

/// How a tree is shown.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub per: Per,
    /// A tree that is to be sorted shows whole paths, because it loses its shape.
    pub will_be_sorted: bool,
}

fn path_columns<'r, T: Sync>(
    all: &'r [Branch<T>],
    layout: Layout,
    title: &'static str,
    separator: &'static str,
) -> [Column<'r, Branch<T>>; 3] {
    let path = move |row: &Branch<T>| row.names(all).join(separator);
    let label =
        move |row: &Branch<T>| if layout.will_be_sorted { path(row) } else { "  ".repeat(row.depth) + &row.name };
    [
        column("name", path),
        column("", label).shown(title, Unit::Name).placed(1),
        column("depth", |row: &Branch<T>| row.depth),
    ]
}

pub(crate) fn by_scope<'r>(stats: &'r OpStats, scopes: &'r [Branch<Time>], layout: Layout) -> Report<'r> {
    type Row = Branch<Time>;
    let sums = [
        column("occurrences", |row: &Row| row.sums.occurrences).summed().shown("Count", Unit::Count).droppable(1),
        column("total_ps", |row: &Row| row.sums.total_ps).summed().shown("Total", Unit::Time).placed(-2),
        column("self_ps", |row: &Row| row.sums.self_ps).summed(),
        column("share", |row: &Row| stats.share(row.side, row.sums.total_ps)).shown("Share", Unit::Gauge).placed(-1),
        column("flops", |row: &Row| row.sums.cost().flops).summed(),
        column("bytes_accessed", |row: &Row| row.sums.cost().bytes_accessed).summed(),
    ];
    let columns = path_columns(scopes, layout, "Scope", "/").into_iter().chain(sums);
    report(
        stats,
        layout.per,
        by_side(stats, layout.per, scopes, |row| row.side, "scopes", columns).into_tree("total_ps"),
    )
}

pub(crate) fn by_stack<'r>(stats: &'r OpStats, calls: &'r [Branch<CallTime>], layout: Layout) -> Report<'r> {
    type Row = Branch<CallTime>;
    let tops = |side| calls.iter().filter(move |row| row.side == side && row.depth == 0);
    let wholes_ps = [stats.device_self_ps, tops(Side::Host).map(|row| row.sums.total_ps).sum()];
    let share = move |row: &Row| {
        Some(wholes_ps[row.side as usize])
            .filter(|&whole_ps| whole_ps > 0)
            .map(|whole_ps| row.sums.total_ps as f64 / whole_ps as f64)
    };
    let sums = [
        column("occurrences", |row: &Row| row.sums.occurrences).summed().shown("Count", Unit::Count).droppable(1),
        column("total_ps", |row: &Row| row.sums.total_ps).summed().shown("Total", Unit::Time).placed(-3),
        column("self_ps", |row: &Row| row.sums.self_ps).summed().shown("Self", Unit::Time).placed(-1),
        column("share", share).shown("Share", Unit::Gauge).placed(-2),
    ];
    let section = |title: &str, whole_ps| Section {
        title: format!("{title}: {}", units::time(layout.per.step(whole_ps) as f64)),
        noun: "calls",
    };
    let sections = vec![
        section("Device ops, by the functions that made them", wholes_ps[0]),
        section("Host, over all threads", wholes_ps[1]),
    ];
    let side = column("side", |row: &Row| row.side.name());
    let columns = [side].into_iter().chain(path_columns(calls, layout, "Call", " > ")).chain(sums);
    let mut table = Table::new(calls, columns).in_sections(sections, |row| calls[row].side as usize);
    table.rows_for_each_section = DEFAULT_TEXT_ROWS / 2;
    report(stats, layout.per, table.into_tree("total_ps"))
}

fn is_estimate(share: &Share) -> bool {
    share.estimated_ps as f64 > NOTABLE_ESTIMATE_SHARE * share.total_ps() as f64
}

/// The columns that layers and phases share. `side_and_share` finds them in a row.
fn share_columns<'r, R: 'r>(stats: &'r OpStats, side_and_share: fn(&R) -> (Side, &Share)) -> [Column<'r, R>; 6] {
    let sums = move |row: &'r R| side_and_share(row).1;
    [
        column("total_ps", move |row| sums(row).total_ps()).summed().shown("Total", Unit::Time).placed(-4),
        column("", move |row| is_estimate(sums(row)).then_some(ESTIMATE_MARK)).shown(" ", Unit::Remark).placed(-3),
        column("self_ps", move |row| sums(row).self_ps).summed(),
        column("estimated_ps", move |row| sums(row).estimated_ps).summed(),
        column("share", move |row| stats.share(side_and_share(row).0, sums(row).total_ps()))
            .shown("Share", Unit::Gauge)
            .placed(-2),
        column("flops", move |row| sums(row).flops).summed().shown("FLOPs", Unit::Si("")).droppable(2),
    ]
}

fn estimate_legend<'s>(mut shares: impl Iterator<Item = &'s Share>) -> Option<Block> {
    let legend = format!(
        "{ESTIMATE_MARK} A fusion that works for several rows is shared among them by the cost of its instructions."
    );
    shares.any(is_estimate).then_some(Block::Paragraph(legend))
}

pub(crate) fn by_layer<'r>(stats: &'r OpStats, layers: &'r [Branch<Share>], layout: Layout) -> Report<'r> {
    type Row = Branch<Share>;
    let per = layout.per;
    let by_phase = move |row: &Row| {
        Cell::object(Phase::ALL.map(|phase| (phase.name(), per.step(row.sums.phase_ps[phase as usize]))))
    };
    // A job that only infers has one phase.
    let has_phases = layers.iter().any(|row| row.sums.phase_ps[Phase::Other as usize] < row.sums.total_ps());
    let phases = Phase::ALL.into_iter().zip(["Forward", "Backward", "Recompute", "Other"]).map(|(phase, title)| {
        let time_ps =
            move |row: &Row| Some(row.sums.phase_ps[phase as usize]).filter(|&time_ps| time_ps > 0 && has_phases);
        column("", time_ps).summed().shown(title, Unit::Time).placed(-1).droppable(1)
    });
    let columns = path_columns(layers, layout, "Layer", "/").into_iter();
    let columns = columns.chain(share_columns(stats, |row: &Row| (row.side, &row.sums)));
    let columns = columns.chain([column("phase_ps", by_phase)]).chain(phases);
    let mut report =
        report(stats, per, by_side(stats, per, layers, |row| row.side, "layers", columns).into_tree("total_ps"));
    report.after.extend(estimate_legend(layers.iter().map(|row| &row.sums)));
    report
}

pub(crate) fn by_phase<'r>(stats: &'r OpStats, phases: &'r [(Side, Phase, Share)], per: Per) -> Report<'r> {
    type Row = (Side, Phase, Share);
    let name = column("name", |row: &Row| row.1.name()).shown("Phase", Unit::Plain).placed(1);
    let columns = [name].into_iter().chain(share_columns(stats, |row: &Row| (row.0, &row.2)));
    let mut report = report(stats, per, by_side(stats, per, phases, |row| row.0, "phases", columns));
    report.after.extend(estimate_legend(phases.iter().map(|row| &row.2)));
    report
}
