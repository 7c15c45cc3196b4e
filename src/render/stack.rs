//! A breakdown as a stacked bar. Each class has its own character, so that the bar reads without colour too.

use anstyle::{AnsiColor, Style};

use crate::convert::Activity;
use crate::convert::steps::Breakdown;

pub(super) const STACK_CELLS: usize = 50;

/// In the order of [`Activity::ALL`].
const LOOKS: [(char, AnsiColor); 10] = [
    ('█', AnsiColor::Green),
    ('▓', AnsiColor::Magenta),
    ('=', AnsiColor::Cyan),
    ('>', AnsiColor::Cyan),
    ('<', AnsiColor::Cyan),
    ('i', AnsiColor::Red),
    ('c', AnsiColor::BrightMagenta),
    ('▒', AnsiColor::Yellow),
    ('░', AnsiColor::Blue),
    ('·', AnsiColor::BrightBlack),
];

pub(super) fn glyph(activity: Activity) -> char {
    LOOKS[activity as usize].0
}

pub(super) fn style(glyph: char) -> Style {
    LOOKS.iter().find(|(known, _)| *known == glyph).map_or(Style::new(), |(_, color)| color.on_default())
}

/// `cells` stand for `scale_ps`. A longer breakdown is squeezed, and ends in `»`.
pub(super) fn draw(breakdown: &Breakdown, scale_ps: u64, cells: usize) -> String {
    let is_too_long = breakdown.total_ps() > scale_ps;
    let (whole_ps, cells) = if is_too_long { (breakdown.total_ps(), cells - 1) } else { (scale_ps.max(1), cells) };
    let mut bar = String::new();
    let mut drawn = 0;
    let mut so_far_ps = 0.0;
    for (activity, time_ps) in breakdown.iter() {
        so_far_ps += time_ps as f64;
        let edge = (so_far_ps / whole_ps as f64 * cells as f64).round() as usize;
        bar.extend(std::iter::repeat_n(glyph(activity), edge - drawn));
        drawn = edge;
    }
    bar.extend(is_too_long.then_some('»'));
    bar
}

/// Redraws a bar from a column that is `from` cells wide for one of `to` cells.
pub(super) fn resize(bar: &str, from: usize, to: usize) -> String {
    let cells: Vec<char> = bar.chars().collect();
    if cells.len() <= 1 || from <= to {
        return bar.into();
    }
    (1..=(cells.len() * to).div_ceil(from)).map(|cell| cells[(cell * from / to).min(cells.len()) - 1]).collect()
}
