//! Narrowing a run to some of its steps.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};

use super::report::{outline, outlined_step_events};
use super::warm_up::first_steps;
use super::{Step, StepOptions, Summary};
use crate::run::{MissingSteps, NoMatch, Run};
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
    pub(in crate::convert) fn retain(self, steps: &mut Vec<Step>) -> Result<()> {
        let are_numbered = steps.iter().any(|step| step.number.is_some());
        let key = |step: &Step| if are_numbered { step.number } else { Some(step.index as i64) };
        let all = steps.iter().filter_map(key).min().zip(steps.iter().filter_map(key).max());
        let wanted = self.first.unwrap_or(i64::MIN)..=self.last.unwrap_or(i64::MAX);
        steps.retain(|step| key(step).is_some_and(|key| wanted.contains(&key)));
        match all.filter(|_| steps.is_empty()) {
            Some((first, last)) => bail!(NoMatch(format!("no step is in {self}; the run has steps {first}..{last}"))),
            None => Ok(()),
        }
    }
}

/// What a run is narrowed to steps for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Narrowing {
    /// For reports on the steps in the range.
    Range,
    /// For reports on those of them that the main summary covers.
    Complete,
    /// The same for reports on the time between steps, which the last step of a capture lacks.
    WholePeriods,
    /// For a slice, which gives the figures that the whole gives for the steps in the range.
    Slice,
}

/// Narrows every report of a run to the time of some steps: on each device to its own work for them, and on the host
/// from their markers to the next ones. Also returns the number of steps.
pub fn narrow_to_steps(run: Run, options: &StepOptions, narrowing: Narrowing) -> Result<(Run, usize)> {
    let is_per_step = matches!(narrowing, Narrowing::Complete | Narrowing::WholePeriods);
    let (mut steps, mut outline) = outline(&run, options, false)?;
    if steps.is_empty() {
        return Ok((outline.narrow(run, &[], false, Some(options.missing())), 0));
    }
    // Only its breakdown tells whether a step is a warm-up.
    if is_per_step && outline.has_compilation && !first_steps(&steps).is_empty() {
        drop((steps, outline));
        let (report, measured_outline) = outlined_step_events(&run, options)?;
        steps = report.steps;
        outline = measured_outline;
    } else if let Some(range) = options.range {
        range.retain(&mut steps)?;
    }
    let selected: Vec<&Step> = if is_per_step {
        let window = run.selection().window.unwrap_or(Timespan::ALL);
        steps.retain(|step| window.includes(step.extent));
        let main = Summary::sort_by_kind(&steps, &outline.training_modules).into_iter().next().unwrap_or_default();
        main.into_iter().map(|place| &steps[place as usize]).collect()
    } else {
        steps.iter().collect()
    };
    let selected = if narrowing == Narrowing::WholePeriods { Step::with_periods(&selected) } else { selected };
    let missing = selected.is_empty().then_some(MissingSteps::NoneComplete);
    Ok((outline.narrow(run, &selected, narrowing == Narrowing::Slice, missing), selected.len()))
}
