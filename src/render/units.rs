//! Numbers as people say them.

use super::cell::Cell;

/// How a column's values are put into words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Plain,
    /// Text that may be shortened in the middle.
    Name,
    /// Text that may be shortened at its start.
    Path,
    /// A stack of calls, which may lose its files and its middle.
    Calls,
    /// Text in the last column that runs on past the terminal's edge, because all of it was asked for.
    Trailing,
    /// Text that most rows lack.
    Remark,
    /// A stacked bar.
    Stack,
    Count,
    /// A length in picoseconds.
    Time,
    /// Picoseconds since the capture's start.
    Instant,
    Bytes,
    /// A number with a decimal prefix before this unit.
    Si(&'static str),
    /// A number with three significant digits.
    Number,
    /// A part of a whole that the rows add up to, with a bar.
    Share,
    /// A fraction with a bar.
    Gauge,
    /// A fraction.
    Percent,
    /// The sizes of a launch.
    Shape,
}

impl Unit {
    pub fn is_text(self) -> bool {
        matches!(
            self,
            Self::Plain | Self::Name | Self::Path | Self::Calls | Self::Trailing | Self::Remark | Self::Stack
        )
    }

    pub fn format(self, cell: &Cell) -> String {
        match (self, cell, cell.number()) {
            (Self::Remark, Cell::Null, _) => String::new(),
            (Self::Count, &Cell::Int(value), _) => count(value),
            (Self::Instant, &Cell::Int(ps), _) => instant(ps),
            (Self::Time, _, Some(ps)) => time(ps),
            (Self::Bytes, _, Some(value)) => bytes(value),
            (Self::Si(unit), _, Some(value)) => si(value, unit),
            (Self::Number | Self::Count, _, Some(value)) => significant(value),
            (Self::Share | Self::Gauge | Self::Percent, _, Some(share)) => percent(share),
            (Self::Shape, Cell::List(sizes), _) => {
                let ones = sizes.iter().skip(1).rev().take_while(|size| **size == Cell::Int(1)).count();
                sizes[..sizes.len() - ones].iter().map(plain).collect::<Vec<_>>().join("×")
            }
            _ => plain(cell),
        }
    }
}

fn plain(cell: &Cell) -> String {
    match cell {
        Cell::Null => "-".into(),
        Cell::Bool(value) => if *value { "yes" } else { "no" }.into(),
        Cell::Int(value) | Cell::Id(value) => value.to_string(),
        Cell::Float(value) => value.to_string(),
        Cell::Text(text) => text.to_string(),
        Cell::List(items) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
        Cell::Object(fields) => {
            fields.iter().map(|(key, value)| format!("{key}={}", plain(value))).collect::<Vec<_>>().join(" ")
        }
    }
}

pub(crate) fn count(value: i128) -> String {
    let digits = value.unsigned_abs().to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{}{}", if value < 0 { "-" } else { "" }, groups.join(","))
}

/// A count and its noun, as in `1 op` or `1,200 ops`.
pub(crate) fn counted(value: usize, noun: &str) -> String {
    format!("{} {noun}{}", count(value as i128), if value == 1 { "" } else { "s" })
}

fn significant(value: f64) -> String {
    let decimals = [99.95, 9.995].into_iter().position(|least| value.abs() >= least).unwrap_or(2);
    format!("{value:.decimals$}")
}

/// Divides by `base` until the number has at most three digits. The first unit has no fractions.
fn scaled(mut value: f64, base: f64, units: &[&str], suffix: &str) -> String {
    let mut unit = 0;
    while value.abs() >= 999.5 && unit + 1 < units.len() {
        value /= base;
        unit += 1;
    }
    let number = if unit == 0 { format!("{value:.0}") } else { significant(value) };
    format!("{number} {}{suffix}", units[unit]).trim_end().into()
}

pub(crate) fn time(ps: f64) -> String {
    if ps == 0.0 { "0".into() } else { scaled(ps, 1000.0, &["ps", "ns", "µs", "ms", "s"], "") }
}

pub(crate) fn bytes(bytes: f64) -> String {
    scaled(bytes, 1024.0, &["", "Ki", "Mi", "Gi", "Ti", "Pi"], "B")
}

pub(crate) fn si(value: f64, unit: &str) -> String {
    scaled(value, 1000.0, &["", "k", "M", "G", "T", "P", "E"], unit)
}

/// Seconds to the nanosecond, which `--time` takes back.
fn instant(ps: i128) -> String {
    let ns = ps.unsigned_abs() / 1000;
    format!("{}{}.{:09}s", if ps < 0 { "-" } else { "" }, ns / 1_000_000_000, ns % 1_000_000_000)
}

pub(crate) fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.0005 { "<0.1%".into() } else { format!("{:.1}%", 100.0 * share + 0.0) }
}

/// The first few of some names, and how many more there are.
pub(crate) fn some_of(names: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    const NAMED: usize = 5;
    let mut names = names.into_iter();
    let mut words: Vec<String> = names.by_ref().take(NAMED).map(|name| name.as_ref().into()).collect();
    let more = names.count();
    words.extend((more > 0).then(|| format!("and {more} more")));
    (!words.is_empty()).then(|| words.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_moves_to_the_next_unit() {
        let times = [0.0, 999.0, 1000.0, 999_499.0, 999_500.0, 9_996_000.0, 99_960_000_000.0, 7.2e15].map(time);
        assert_eq!(times, ["0", "999 ps", "1.00 ns", "999 ns", "1.00 µs", "10.0 µs", "100 ms", "7200 s"]);
        assert_eq!([bytes(512.0), bytes(1536.0), si(2.5e12, "B/s")], ["512 B", "1.50 KiB", "2.50 TB/s"]);
        assert_eq!([count(-1234567), instant(1_500_000_001_999)], ["-1,234,567", "1.500000001s"]);
    }
}
