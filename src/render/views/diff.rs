//! `diff`.

use crate::convert::diff::{Change, Comparison};
use crate::render::cell::Cell;
use crate::render::table::{Column, Table, column};
use crate::render::units::{self, Unit};
use crate::render::{Block, Report};

const TIME_KEYS: [&str; 3] = ["base_ps", "new_ps", "delta_ps"];
const SIZE_KEYS: [&str; 3] = ["base_bytes", "new_bytes", "delta_bytes"];
const MOST_NAMED_OPS: usize = 3;

fn signed(value: f64, format: impl Fn(f64) -> String) -> String {
    format!(
        "{}{}",
        if value < 0.0 {
            "-"
        } else if value > 0.0 {
            "+"
        } else {
            ""
        },
        format(value.abs())
    )
}

fn status(change: &Change) -> Option<&'static str> {
    change.base.map_or(Some("new"), |_| change.new.is_none().then_some("vanished"))
}

fn growth(change: &Change) -> String {
    status(change)
        .map(Into::into)
        .or(change.growth().map(|growth| signed(growth, units::percent)))
        .unwrap_or("-".into())
}

fn columns<'r>(title: &'static str, unit: Unit) -> Vec<Column<'r, Change>> {
    let [base, new, delta] = if unit == Unit::Bytes { SIZE_KEYS } else { TIME_KEYS };
    vec![
        column("name", |row: &Change| &row.name).shown(title, Unit::Name),
        column(base, |row: &Change| row.base.unwrap_or(0)).shown("Base", unit),
        column(new, |row: &Change| row.new.unwrap_or(0)).shown("New", unit),
        column(delta, |row: &Change| Cell::Int(row.delta())),
        column("", move |row: &Change| signed(row.delta() as f64, |value| unit.format(&value.into())))
            .shown("Change", Unit::Number),
        column("growth", Change::growth),
        column("", growth).shown("Growth", Unit::Number),
        column("regressed", |row: &Change| row.is_regression),
        column("", |row: &Change| row.is_regression.then_some("regressed")).shown("Verdict", Unit::Remark),
    ]
}

fn verdict(comparison: &Comparison, has_thresholds: bool) -> String {
    let said = |change: &Change| format!("{} {}", change.name, growth(change));
    let figures = comparison.times.iter().chain(&comparison.memory).filter(|change| change.is_regression);
    let mut causes: Vec<String> =
        figures.chain(comparison.regressed_ops.iter().take(MOST_NAMED_OPS)).map(said).collect();
    causes.extend(
        comparison
            .regressed_ops
            .len()
            .checked_sub(MOST_NAMED_OPS + 1)
            .map(|more| format!("and {}", units::counted(more + 1, "more op"))),
    );
    let basis = comparison
        .steps
        .map_or(String::new(), |[base, new]| format!(" Figures are per step, over {base} and {new} complete steps."));
    // Where the time between steps changed, the step time alone would mislead.
    let first = &comparison.times[0];
    let differs = |change: &&Change| change.growth().zip(first.growth()).is_some_and(|(a, b)| (a - b).abs() > 0.1);
    let period = comparison.times.iter().filter(|change| change.name.ends_with("period")).find(differs);
    let changes = [first].into_iter().chain(period).map(said).collect::<Vec<_>>().join(", ");
    match (causes.is_empty(), has_thresholds) {
        (false, _) => format!("Regressed: {}.{basis}", causes.join(", ")),
        (true, true) => format!("Passed: {changes}.{basis}"),
        (true, false) => format!("Change: {changes}.{basis}"),
    }
}

pub(crate) fn report(comparison: &Comparison, has_thresholds: bool) -> Report<'_> {
    let noise = [
        column("noise_ps", |row: &Change| row.noise),
        column("", |row: &Change| Some(row.noise).filter(|&noise| noise > 0)).shown("Noise", Unit::Time),
    ];
    let mut times = columns("Time", Unit::Time);
    times.splice(7..7, noise);
    let sides = [
        ("times", Table::new(&comparison.times, times)),
        ("breakdown", Table::new(&comparison.breakdown, columns("Class", Unit::Time))),
        ("memory", Table::new(&comparison.memory, columns("Peak memory", Unit::Bytes))),
    ];
    let origin = [
        column("status", |row: &Change| -> Option<&str> { status(row) }),
        column("module", |row: &Change| &row.module).shown("Module", Unit::Name).if_varied().droppable(2),
        column("framework_op", |row: &Change| &row.framework_op).shown("Framework op", Unit::Path).droppable(1),
        column("side", |row: &Change| &row.side),
    ];
    let rows = Table::new(&comparison.rows, columns("Name", Unit::Time).into_iter().chain(origin))
        .titled("By absolute change", "rows");
    let steps = |nth: usize| comparison.steps.map(|counts| counts[nth]);
    let mut report = Report::new(rows, &comparison.notes)
        .total("regressed", comparison.has_regressed())
        .total("base_steps", steps(0))
        .total("new_steps", steps(1));
    report.before.push(Block::Paragraph(verdict(comparison, has_thresholds)));
    for (key, table) in sides {
        report.before.extend(table.blocks());
        report = report.total(key, table.to_cell());
    }
    report
}
