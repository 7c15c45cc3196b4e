//! Narrowing a run to some hosts, devices, names and time.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, anyhow, bail, ensure};
use regex::{Regex, RegexBuilder};

use crate::xplane::Timespan;

/// What a report covers. The default is everything.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Hosts that match one of these, or all if there is none.
    pub hosts: Vec<NamePattern>,
    /// Devices and planes that match one of these, or all if there is none.
    pub devices: Vec<NamePattern>,
    /// Rows with a name in which this is found.
    pub filter: Option<Regex>,
    /// No rows with a name in which this is found.
    pub exclude: Option<Regex>,
    /// The time, counted from the capture's start.
    pub window: Option<Timespan>,
}

impl Selection {
    /// Whether it leaves out any rows by their names.
    pub fn has_filter(&self) -> bool {
        self.filter.is_some() || self.exclude.is_some()
    }

    /// Whether a row with these names is selected: the filter accepts one of them, and none is excluded.
    pub fn wants_name<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> bool {
        let mut is_accepted = self.filter.is_none();
        for name in names.into_iter().take_while(|_| self.has_filter()) {
            if self.exclude.as_ref().is_some_and(|exclude| exclude.is_match(name)) {
                return false;
            }
            is_accepted = is_accepted || self.filter.as_ref().is_some_and(|filter| filter.is_match(name));
        }
        is_accepted
    }
}

/// A host's or a device's name, or a regular expression that is found in it, in any letter case. A match does not
/// start or end inside a number, so `GPU:1` is not found in `GPU:10`.
#[derive(Clone, Debug)]
pub struct NamePattern {
    text: String,
    regex: Regex,
}

impl FromStr for NamePattern {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        ensure!(!text.is_empty(), "the name is empty");
        // A match that ends a word comes first, so that "1|10" takes all of "10".
        let build = |pattern: &str| {
            RegexBuilder::new(&format!(r"(?:{pattern})(?-u:\b)|(?:{pattern})")).case_insensitive(true).build()
        };
        // A name such as "[::1" is no regular expression, and stands for itself.
        Ok(Self { text: text.into(), regex: build(text).or_else(|_| build(&regex::escape(text)))? })
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.text)
    }
}

impl NamePattern {
    fn is_found_in(&self, name: &str) -> bool {
        let is_digit = |at: usize| name.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
        let splits_number = |at: usize| at > 0 && is_digit(at - 1) && is_digit(at);
        name == self.text || self.regex.find_iter(name).any(|at| !splits_number(at.start()) && !splits_number(at.end()))
    }

    /// A bare number is the ordinal that follows the device's kind, not that of a SparseCore within it.
    fn matches_device(&self, name: &str) -> bool {
        let is_ordinal = self.text.parse::<u32>().is_ok();
        self.is_found_in(if is_ordinal { name.split(' ').next().unwrap_or(name) } else { name })
    }

    /// The indices of the candidates that have exactly this name, else of those in whose names it is found.
    pub(super) fn pick(&self, candidates: &[Vec<String>]) -> Vec<usize> {
        let matching = |test: &dyn Fn(&[String]) -> bool| {
            let indices: Vec<usize> = (0..candidates.len()).filter(|&index| test(&candidates[index])).collect();
            (!indices.is_empty()).then_some(indices)
        };
        matching(&|names| names.first() == Some(&self.text))
            .or_else(|| matching(&|names| names.contains(&self.text)))
            .or_else(|| matching(&|names| names.first().is_some_and(|name| self.is_found_in(name))))
            .unwrap_or_default()
    }
}

/// The error of a name or a range that matches nothing. Its message says what there is.
#[derive(Debug)]
pub(crate) struct NoMatch(pub String);

impl fmt::Display for NoMatch {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for NoMatch {}

/// A selection that remembers the devices it was asked about, to say what exists when a pattern matches none.
pub(super) struct Matcher {
    pub selection: Selection,
    seen_devices: Mutex<BTreeSet<String>>,
}

impl From<Selection> for Matcher {
    fn from(selection: Selection) -> Self {
        Self { selection, seen_devices: Mutex::default() }
    }
}

impl Matcher {
    pub fn wants_device(&self, name: &str) -> bool {
        let patterns = &self.selection.devices;
        if !patterns.is_empty() {
            self.seen_devices.lock().unwrap_or_else(PoisonError::into_inner).insert(name.into());
        }
        patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches_device(name))
    }

    pub fn check_devices(&self) -> Result<()> {
        let seen = self.seen_devices.lock().unwrap_or_else(PoisonError::into_inner);
        let is_unmatched = |pattern: &&NamePattern| !seen.iter().any(|name| pattern.matches_device(name));
        let Some(pattern) = self.selection.devices.iter().find(is_unmatched) else { return Ok(()) };
        let names: Vec<&str> = seen.iter().map(String::as_str).collect();
        let existing = if names.is_empty() {
            "this report has no devices".into()
        } else {
            format!("there are: {}", names.join(", "))
        };
        bail!(NoMatch(format!("no device matches '{pattern}'; {existing}")))
    }
}

/// Parses a window such as `1.5s..2s`, `..300ms` or `10..20ms`, where a bare number takes the other end's unit.
pub fn parse_time_window(text: &str) -> Result<Timespan> {
    let (begin, end) = text.split_once("..").context("expected START..END, as in 1.5s..2s, 500ms.. or ..2s")?;
    ensure!(!end.starts_with('.'), "three dots are ambiguous; write a fraction as 0.5s");
    let [begin, end] = [begin, end].map(split_unit);
    let instant =
        |time: (&str, &str), other_unit, open| if time == ("", "") { Ok(open) } else { to_ps(time, other_unit) };
    let begin_ps = instant(begin, end.1, i64::MIN)?;
    let end_ps = instant(end, begin.1, i64::MAX)?;
    ensure!(begin_ps < end_ps, "the window must end after it starts");
    Ok(Timespan::between(begin_ps, end_ps))
}

/// Parses a length of time such as `1.5s` or `20us`.
pub fn parse_duration_ps(text: &str) -> Result<u64> {
    to_ps(split_unit(text), "").map(i64::unsigned_abs)
}

fn split_unit(time: &str) -> (&str, &str) {
    let number = time.trim().trim_end_matches(char::is_alphabetic);
    (number.trim(), &time.trim()[number.len()..])
}

fn to_ps((number, unit): (&str, &str), default_unit: &str) -> Result<i64> {
    let value = number.parse::<f64>().ok().filter(|value| *value >= 0.0);
    let value = value.ok_or_else(|| anyhow!("'{number}{unit}' is not a time; write it as in 1.5s, with a point"))?;
    let unit_ps = match if unit.is_empty() { default_unit } else { unit }.to_lowercase().as_str() {
        "" if value == 0.0 => 1.0,
        "ps" => 1.0,
        "ns" => 1e3,
        "us" | "µs" | "μs" => 1e6,
        "ms" => 1e9,
        "s" | "sec" => 1e12,
        "m" | "min" => 60e12,
        "h" => 3600e12,
        _ => bail!("'{number}{unit}' needs a unit: ps, ns, us, ms, s, min or h"),
    };
    Ok((value * unit_ps).round() as i64)
}
