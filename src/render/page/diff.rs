//! The page of a comparison, or of a baseline's history.

use std::io::Write;

use anyhow::Result;

use super::COMMON_SCRIPTS;
use super::markup::{Section, html_of, sentence, short, write_document};
use crate::convert::diff::{Change, Comparison, History, Outcome, PastRun};
use crate::render::views::diff_verdict::{growth, interval, signed_percent};
use crate::render::{Block, Report, units};

/// The rows that a page's table has, unless it is asked for another number.
pub(crate) const DEFAULT_ROWS: usize = 500;
/// The chart has this many of the rows that changed most, and of the latest runs.
const MOST_CHARTED_ROWS: usize = 12;
const MOST_CHARTED_RUNS: usize = 200;
/// An axis of growth reaches one of these factors to each side. With the least, noise looks small.
const AXIS_FACTORS: [f64; 9] = [1.05, 1.1, 1.25, 2.0, 4.0, 10.0, 30.0, 100.0, 1000.0];
/// The axis is this much longer than the largest growth.
const AXIS_MARGIN: f64 = 1.25;

/// A row for each change: its growth as a dot, its interval as a bar, and the threshold as a line. The axis is
/// logarithmic, so that half and double are equally far from no change.
fn intervals<'c>(changes: impl Iterator<Item = &'c Change> + Clone, threshold: Option<f64>) -> String {
    let ends = |change: &Change| {
        change.interval.map_or([change.growth(); 2], |interval| [Some(interval.low), Some(interval.high)])
    };
    // The ends of intervals are left out, since one wide interval would push all dots together.
    let growths = changes.clone().map(|change| change.new.and(change.growth())).chain([threshold]).flatten();
    let farthest =
        growths.map(|growth| growth.ln_1p().abs()).filter(|distance| distance.is_finite()).fold(0.0, f64::max);
    let is_too_short = |factor: &f64| factor.ln() < AXIS_MARGIN * farthest;
    let factor = AXIS_FACTORS[AXIS_FACTORS.partition_point(is_too_short).min(AXIS_FACTORS.len() - 1)];
    let reach = factor.ln();
    let place = |growth: f64| 50.0 + 50.0 * (growth.max(-1.0).ln_1p() / reach).clamp(-1.0, 1.0);
    let first_kind = changes.clone().next().map(|change| &change.kind);
    let has_kinds = changes.clone().any(|change| Some(&change.kind) != first_kind);
    let line =
        threshold.map_or(String::new(), |growth| format!("<i class=threshold style=left:{:.2}%></i>", place(growth)));
    let row = |change: &Change| {
        let marks = change.growth().zip(change.new).map_or(String::new(), |(growth, _)| {
            let [low, high] = ends(change).map(|end| place(end.unwrap_or(growth)));
            format!(
                "<i class=range style=left:{low:.2}%;width:{:.2}%></i><i class=dot style=left:{:.2}%></i>",
                high - low,
                place(growth)
            )
        });
        let name = change
            .kind
            .as_ref()
            .filter(|_| has_kinds)
            .map_or(change.name.clone(), |kind| format!("{} ({kind})", change.name));
        let range = interval(change).map_or(String::new(), |range| format!(" <small>{range}</small>"));
        let outcome = change.outcome.map_or("ungated", Outcome::name);
        format!(
            "<span>{}</span><div class='axis {outcome}'><i class=zero></i>{line}{marks}</div><span>{}{range}</span>",
            short(&name),
            growth(change)
        )
    };
    let scale = format!("<span>÷{factor}</span><span>no change</span><span>×{factor}</span>");
    let rows: String = changes.map(row).collect();
    if rows.is_empty() {
        rows
    } else {
        format!("<div class=intervals>{rows}<span></span><div class=scale>{scale}</div></div>")
    }
}

fn write_page(title: &str, intro: &str, chart: Section, report: Report, out: &mut dyn Write) -> Result<()> {
    let notes: Vec<Block> = report.notes.iter().map(|note| Block::Paragraph(note.to_string())).collect();
    // The first block is the verdict, which is above the chart.
    let figures = Section { title: "Figures", html: html_of(&report.into_blocks()[1..])? };
    let sections = [chart, figures, Section { title: "Notes", html: html_of(&notes)? }];
    write_document(title, intro, &sections, &serde_json::Value::Null, &COMMON_SCRIPTS, out)
}

fn verdict(report: &Report, class: &str) -> String {
    let Some(Block::Heading(text) | Block::Paragraph(text)) = report.before.first() else { return String::new() };
    format!("<p class='banner {class}'>{}</p>", sentence(text))
}

/// `thresholds` are those of the times and of the ops.
pub(crate) fn write_comparison(
    comparison: &Comparison,
    thresholds: [Option<f64>; 2],
    title: &str,
    report: Report,
    out: &mut dyn Write,
) -> Result<()> {
    let legend = "<p class=aside>A dot is the measured growth, a bar its confidence interval, and a dashed line the threshold.</p>";
    let exact = comparison.work.totals.iter().chain(&comparison.memory).take(MOST_CHARTED_ROWS);
    let charts = [
        ("Times", intervals(comparison.times.iter(), thresholds[0])),
        ("Classes of time", intervals(comparison.breakdown.iter(), None)),
        ("The rows that changed most", intervals(comparison.rows.iter().take(MOST_CHARTED_ROWS), thresholds[1])),
        ("Work and memory, which have no noise", intervals(exact, None)),
    ];
    let charts = charts
        .into_iter()
        .filter(|(_, chart)| !chart.is_empty())
        .map(|(title, chart)| format!("<h3>{title}</h3>{chart}"));
    let intro = verdict(&report, if comparison.has_thresholds { comparison.outcome().name() } else { "" });
    write_page(title, &intro, Section { title: "Intervals", html: charts.collect::<String>() + legend }, report, out)
}

pub(crate) fn write_history(history: &History, title: &str, report: Report, out: &mut dyn Write) -> Result<()> {
    let runs = &history.runs[history.runs.len().saturating_sub(MOST_CHARTED_RUNS)..];
    let time_ps = |run: &PastRun| Some(run.times_ps.first().copied().flatten()? as f64);
    let error_ps = |run: &PastRun| run.margin_ps.unwrap_or(0) as f64;
    let top_ps = 1.05 * runs.iter().filter_map(|run| Some(time_ps(run)? + error_ps(run))).fold(1.0, f64::max);
    let row = |run: &PastRun| {
        let time_ps = time_ps(run)?;
        let [low, middle, high] =
            [-1.0, 0.0, 1.0].map(|sign| 100.0 * (time_ps + sign * error_ps(run)).max(0.0) / top_ps);
        let label = run.label.as_ref().map_or(String::new(), |label| format!(" {}", short(label)));
        let shift = run.shift.as_ref().map(|shift| format!(" <b>{}</b>", signed_percent(shift.growth)));
        Some(format!(
            "<span>{}{label}</span><div class='axis {}'><i class=range style=left:{low:.2}%;width:{:.2}%></i><i class=dot style=left:{middle:.2}%></i></div><span>{}{}</span>",
            run.number,
            if shift.is_some() { "inconclusive" } else { "ungated" },
            high - low,
            units::time(time_ps),
            shift.unwrap_or_default()
        ))
    };
    let scale = [0.0, 0.5, 1.0].map(|part| format!("<span>{}</span>", units::time(part * top_ps))).concat();
    let older = if runs.len() < history.runs.len() {
        format!(" The chart has the latest {}.", runs.len())
    } else {
        String::new()
    };
    let html = format!(
        "<div class=intervals>{}<span></span><div class=scale>{scale}</div></div><p class=aside>A dot is the time of a run, and a bar two standard errors to each side.{older}</p>",
        runs.iter().filter_map(row).collect::<String>()
    );
    write_page(title, &verdict(&report, ""), Section { title: "Runs", html }, report, out)
}
