//! The ops of the page: the rows of their table, and what the details and the roofline add.

use rayon::prelude::*;
use serde_json::{Value, json};

use super::markup::name_column;
use super::strings::Strings;
use crate::convert::{OpStats, OpTime, Overview, Side};
use crate::render::grid::Grid;
use crate::render::names::{cut, printable};
use crate::render::table::Heading;
use crate::render::units::{self, Unit};
use crate::render::{Per, views};

/// On each side, this many of the slowest ops can be searched and opened.
const MOST_OPS: usize = 5000;
const MOST_OPS_IN_ALL: usize = 6000;
/// The details of an op have this many of its operands and scopes, and this many lines of HLO.
const MOST_LISTED: usize = 12;
const MOST_HLO_LINES: usize = 40;
const MOST_HLO_LINE_CHARACTERS: usize = 600;

/// Each op has its place among all ops, by which the charts refer to it.
pub(super) fn ops(overview: &Overview, strings: &mut Strings) -> Vec<Value> {
    let stats = &overview.diagnosis.ops;
    let table = views::ops::by_op(stats, Per(None), None).table;
    let places = |side| Vec::from_iter((0..stats.ops.len()).filter(|&place| stats.ops[place].op.side == side));
    let sides = [Side::Device, Side::Host].map(|side| (side, places(side)));
    let counts = sides.each_ref().map(|(_, places)| places.len().min(MOST_OPS));
    let room = |count: usize| count * MOST_OPS_IN_ALL / (counts[0] + counts[1]).max(MOST_OPS_IN_ALL);
    let grids: Vec<Grid> =
        sides.par_iter().zip(counts).map(|((_, places), count)| table.grid(&places[..room(count)], &[])).collect();
    // The sides take turns, so that neither spends all the room for names.
    let mut rows = [Vec::new(), Vec::new()];
    for nth in 0..MOST_OPS {
        for ((rows, grid), (_, places)) in rows.iter_mut().zip(&grids).zip(&sides) {
            if let Some((cells, &place)) = grid.rows.get(nth).zip(places.get(nth)).filter(|_| !strings.is_full()) {
                rows.push(row(overview, place, grid, cells, strings));
            }
        }
    }
    let self_ps = |places: &[usize]| places.iter().map(|&place| stats.ops[place].time.self_ps as f64).sum::<f64>();
    let column = |heading: &Heading| json!({ "title": heading.title, "isNumber": !heading.unit.is_text(), "hasBar": heading.unit == Unit::Share });
    let mut all = Vec::new();
    for (((side, places), grid), rows) in
        sides.iter().zip(&grids).zip(rows).filter(|(((_, places), _), _)| !places.is_empty())
    {
        let mut of_side = json!({
            "side": side.name(),
            "whole": self_ps(places),
            "columns": Vec::from_iter(grid.headings.iter().map(column)),
            "nameColumn": name_column(grid),
            "leftOut": places.len() - rows.len(),
            "leftOutTime": self_ps(&places[rows.len()..]),
        });
        of_side["rows"] = rows.into();
        all.push(of_side);
    }
    all
}

/// `[place, name, program id, self time, cells, details]`. A cell is a text, or a text with its value.
fn row(
    overview: &Overview,
    place: usize,
    grid: &Grid,
    cells: &[(String, Option<f64>)],
    strings: &mut Strings,
) -> Value {
    let row = &overview.diagnosis.ops.ops[place];
    let cell = |((text, value), heading): (&(String, Option<f64>), &Heading)| match value {
        // Four digits tell the order.
        Some(value) if !heading.unit.is_text() => {
            json!([strings.name(text), format!("{value:.3e}").parse::<f64>().unwrap_or(0.0)])
        }
        _ => strings.name(text).into(),
    };
    let cells: Vec<Value> = cells.iter().zip(&grid.headings).map(cell).collect();
    let program = row.op.program_id.map(|id| strings.name(&id.to_string()));
    let name = strings.name(&row.op.name);
    let self_ps = row.time.self_ps as f64;
    Value::Array(vec![
        place.into(),
        name.into(),
        program.into(),
        self_ps.into(),
        cells.into(),
        details(row, strings).into(),
    ])
}

/// Labels and their texts, one after the other.
fn details(OpTime { op, time }: &OpTime, strings: &mut Strings) -> Vec<usize> {
    let detail = op.detail.as_deref();
    let listed = |mut texts: Vec<String>, separator: &str| {
        let more = texts.drain(texts.len().min(MOST_LISTED)..).count();
        texts.extend((more > 0).then(|| format!("and {more} more")));
        let lines: Vec<String> = texts
            .iter()
            .map(|text| cut(&printable(text), MOST_HLO_LINE_CHARACTERS, MOST_HLO_LINE_CHARACTERS / 3))
            .collect();
        (!lines.is_empty()).then(|| lines.join(separator))
    };
    let origins = detail.map_or(&[][..], |detail| &detail.origins);
    let whole: f64 = origins.iter().map(|(_, weight)| f64::from(*weight)).sum();
    let scopes = origins
        .iter()
        .map(|(origin, weight)| format!("{} {}", units::percent(f64::from(*weight) / whole), origin.name));
    let each = |amount: Option<u128>| {
        amount.filter(|_| time.occurrences > 0).map(|amount| amount as f64 / time.occurrences as f64)
    };
    let facts = [
        (
            "Operands",
            listed(detail.iter().flat_map(|detail| &detail.operands).map(ToString::to_string).collect(), ", "),
        ),
        ("FLOPs of one", each(time.cost().flops).map(|flops| units::si(flops, ""))),
        ("Bytes of one", each(time.cost().bytes_accessed).map(units::bytes)),
        ("Source file", listed(op.source.iter().cloned().collect(), "")),
        ("Fused scopes", listed(scopes.collect(), "\n").filter(|_| origins.len() > 1)),
        (
            "Called from",
            listed(
                origins
                    .iter()
                    .take(1)
                    .flat_map(|(origin, _)| origin.stack.iter().rev().map(ToString::to_string))
                    .collect(),
                "\n",
            ),
        ),
    ];
    facts.into_iter().filter_map(|(label, text)| Some([strings.text(label), strings.text(&text?)])).flatten().collect()
}

/// The HLO of the slowest ops as far as it fits, each with the place of its op.
pub(super) fn hlo(overview: &Overview, strings: &mut Strings) -> Vec<[usize; 2]> {
    let mut texts = Vec::from_iter(&overview.hlo);
    texts.sort_unstable();
    let bounded = |text: &str| {
        let lines = text
            .lines()
            .take(MOST_HLO_LINES)
            .map(|line| cut(&printable(line), MOST_HLO_LINE_CHARACTERS, MOST_HLO_LINE_CHARACTERS / 2));
        let more =
            text.lines().count().checked_sub(MOST_HLO_LINES + 1).map(|more| format!("… and {} more lines", more + 1));
        lines.chain(more).collect::<Vec<_>>().join("\n")
    };
    texts
        .into_iter()
        .map_while(|(&place, text)| (!strings.is_full()).then(|| [place, strings.text(&bounded(text))]))
        .collect()
}

/// Both axes are relative to each op's own peaks, so that all data types share one roof. A dot is
/// `[place, intensity over the ridge point, FLOP/s over the peak, part of the roofline]`, and has no intensity without FLOPs.
pub(super) fn roofline(stats: &OpStats) -> Value {
    const MOST_DOTS: usize = 200;
    let dot = |(place, row): (usize, &OpTime)| {
        let floors = row.time.cost().floors.filter(|floors| floors.memory_ps > 0 && !row.op.is_container())?;
        let dot = json!([
            place,
            floors.compute_ps as f64 / floors.memory_ps as f64,
            floors.flop_utilization()?,
            floors.roofline_share()?
        ]);
        Some((dot, row.time.self_ps))
    };
    let (mut dots, times_ps): (Vec<Value>, Vec<u128>) = stats.ops.iter().enumerate().filter_map(dot).unzip();
    dots.truncate(MOST_DOTS);
    let share = |times_ps: &[u128]| stats.share(Side::Device, times_ps.iter().sum()).unwrap_or(0.0);
    json!({
        "leftOut": times_ps.len() - dots.len(),
        "leftOutShare": share(&times_ps[dots.len()..]),
        "unknownShare": 1.0 - share(&times_ps),
        "dots": dots,
    })
}
