//! Narrowing a run to some of its steps.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};

use super::outline::outline;
use super::summary::main_kind;
use super::{Step, StepOptions};
use crate::run::Run;
use crate::xplane::Timespan;

/// Steps from the first to the last, both included: by the user's numbers if the run has any, else by index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepRange {
    /// The first, or all before the last.
    pub first: Option<i64>,
    /// The last, or all after the first.
    pub last: Option<i64>,
}

/// Parses `10..20`, `10..`, `..20` or `10`.
impl FromStr for StepRange {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (first, last) = text.split_once("..").unwrap_or((text, text));
        let number = |text: &str| Some(text.trim()).filter(|text| !text.is_empty()).map(str::parse).transpose();
        let range =
            number(first).ok().zip(number(last.trim_start_matches('=')).ok()).filter(|_| !text.trim().is_empty());
        let (first, last) = range.context("expected FIRST..LAST in whole numbers, as in 10..20, 10.., ..20 or 10")?;
        ensure!(first.zip(last).is_none_or(|(first, last)| first <= last), "the last step is before the first");
        Ok(Self { first, last })
    }
}

impl fmt::Display for StepRange {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [first, last] = [self.first, self.last].map(|end| end.map_or(String::new(), |number| number.to_string()));
        write!(out, "{first}..{last}")
    }
}

impl StepRange {
    /// Keeps the steps in the range. It fails if there are steps and none is in it.
    pub(super) fn retain(self, steps: &mut Vec<Step>) -> Result<()> {
        let are_numbered = steps.iter().any(|step| step.slowest().number.is_some());
        let key = |step: &Step| if are_numbered { step.slowest().number } else { Some(step.index as i64) };
        let all = steps.iter().filter_map(key).min().zip(steps.iter().filter_map(key).max());
        let wanted = self.first.unwrap_or(i64::MIN)..=self.last.unwrap_or(i64::MAX);
        steps.retain(|step| key(step).is_some_and(|key| wanted.contains(&key)));
        match all.filter(|_| steps.is_empty()) {
            Some((first, last)) => bail!("no step is in {self}; the run has steps {first}..{last}"),
            None => Ok(()),
        }
    }
}

/// Narrows every report of a run to the time of some steps: on each device to its own work for them, and on the host
/// to their markers. With `only_complete`, they are those that a summary would cover.
///
/// Also returns the number of steps.
pub fn narrow_to_steps(run: Run, options: &StepOptions, only_complete: bool) -> Result<(Run, usize)> {
    let (mut steps, outline) = outline(&run, options, false)?;
    if steps.is_empty() {
        return Ok((outline.narrow(run, &[], Some(options.lack())), 0));
    }
    if let Some(range) = options.range {
        range.retain(&mut steps)?;
    }
    if only_complete {
        let window = run.selection().window.unwrap_or(Timespan::ALL);
        steps.retain(|step| !step.is_partial && window.includes(step.extent));
        let kind = main_kind(steps.iter().map(|step| step.slowest().kind.as_str())).map(str::to_owned);
        steps.retain(|step| Some(&step.slowest().kind) == kind.as_ref());
    }
    let lack = steps.is_empty().then(|| "no selected step is complete; 'xprof step-events' lists them".into());
    Ok((outline.narrow(run, &Vec::from_iter(&steps), lack), steps.len()))
}
