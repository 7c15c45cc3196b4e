//! Steps: finding them, and saying where each one's time went.
//!
//! The first pass gives each process a `schedule`: the detectors in `detect` find its steps, and `assign` gives them
//! their device work. The second pass, `measure`, streams the events against that. Then `combine` matches the steps of
//! several hosts, and `report` sums them up.

mod align;
mod assign;
mod breakdown;
mod combine;
mod detect;
mod found;
mod host_steps;
mod interludes;
mod lanes;
mod means;
mod measure;
mod members;
mod names;
mod outline;
mod packed;
mod painting;
mod partial;
mod percentiles;
mod report;
mod rhythm;
mod schedule;
mod select;
mod signals;
mod slab;
mod stored;
mod stretches;
mod summary;
mod warm_up;
mod work;

use std::sync::Arc;

use regex::Regex;

use crate::run::MissingSteps;
use crate::timeline::{ClassRule, DeviceId, Hints, Keep};
use crate::xplane::Timespan;
pub use breakdown::{Breakdown, Times};
pub(super) use found::{FoundSteps, LEAST_STEPS_OF_JOB};
pub(super) use host_steps::{ModuleRuns, Readings, StepSweep, Wanted};
pub use members::Member;
use packed::PackedTimes;
pub(super) use percentiles::{median, percentile};
pub use report::{StepReport, step_events};
pub(super) use report::{has_steps, outline, outlined_step_events};
pub use select::{Narrowing, StepRange, narrow_to_steps};
pub use stretches::{Stretch, Stretches};
pub use summary::{StepBound, Summary};
pub use work::{Stated, Utilization};

/// How to find steps, and which of them to report.
#[derive(Clone, Debug, Default)]
pub struct StepOptions {
    /// Each event in whose name this is found marks a step, in place of the profile's own markers.
    pub marker: Option<Regex>,
    /// Only these steps.
    pub range: Option<StepRange>,
    /// The classes of some of the host's events. The first rule that matches counts.
    pub classes: Vec<ClassRule>,
    /// What the utilisation is measured with.
    pub stated: Stated,
}

impl StepOptions {
    pub(super) fn hints(&self, keep: Keep) -> Hints<'_> {
        Hints { marker: self.marker.as_ref(), classes: &self.classes, keep }
    }

    /// Why no steps were found.
    pub(super) fn missing(&self) -> MissingSteps {
        self.marker.as_ref().map_or(MissingSteps::NoneFound, |marker| MissingSteps::NoMatch(marker.to_string()))
    }
}

/// What [`step_events`] keeps of each step. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum StepDetail {
    /// The mean over its devices, which takes a few bytes.
    Totals,
    /// Each of its hosts.
    #[default]
    Steps,
    /// Each of its devices.
    Devices,
    /// The classified stretches of each device.
    Spans,
}

/// How a step was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepSource {
    /// The profile marks it.
    Marker,
    /// It is one round of what repeats.
    Inferred,
}

impl StepSource {
    /// `marker` or `inferred`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Marker => "marker",
            Self::Inferred => "inferred",
        }
    }
}

/// What marks the steps, or what they were inferred from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Basis {
    /// The events on the host that match this regular expression.
    ChosenOnHost(String),
    /// The modules or ops that match this regular expression.
    ChosenOnDevices(String),
    /// A slice stores the steps that the whole had.
    Slice,
    /// The program's own markers.
    HostMarkers,
    /// The devices' lines of steps.
    StepLines,
    /// Root events, of which this is the first.
    Roots(String),
    /// The groups that a profiler stored.
    Groups,
    /// The calls of this function, and of those that keep time with it.
    Function(String),
    /// The runs of this module, and of those that keep time with it.
    Module(String),
    /// Each function that TensorFlow ran.
    FunctionRuns,
    /// A loop of single ops, of which this one takes the most time.
    Op(String),
}

/// One step, over all hosts.
#[derive(Clone, Debug)]
pub struct Step {
    /// Its place among all steps of the run, from 0.
    pub index: usize,
    /// What the steps of its kind are called, such as `train`.
    pub kind: Arc<str>,
    /// The user's number.
    pub number: Option<i64>,
    /// How it was found.
    pub source: StepSource,
    /// From its earliest start on any host to its latest end.
    pub extent: Timespan,
    /// The time on its slowest host.
    pub duration_ps: u64,
    /// From its start to the next step's.
    pub period_ps: Option<u64>,
    /// Whether an end of the capture cut it off, on any host.
    pub is_partial: bool,
    /// Whether it is one of the first of its kind, which compile what the later ones only run.
    pub is_warm_up: bool,
    /// Whether it took far longer than the others of its kind.
    pub is_outlier: bool,
    /// Whether the next step is of another kind.
    pub is_before_other_kind: bool,
    slowest_host: u32,
    /// Its place in the tables of the report.
    row: u32,
}

impl Step {
    /// Its kind and number, as in `train 41`.
    pub fn name(&self) -> String {
        self.number.map_or(self.kind.to_string(), |number| format!("{} {number}", self.kind))
    }

    /// Whether it counts in summaries and comparisons.
    pub fn is_counted(&self) -> bool {
        !self.is_partial && !self.is_warm_up
    }

    /// The period, unless it leads to a step of another kind, such as an evaluation.
    pub fn loop_period_ps(&self) -> Option<u64> {
        self.period_ps.filter(|_| !self.is_before_other_kind)
    }

    /// Those that lead to another step, unless none does. The last step of a capture lacks the time after it.
    pub(super) fn with_periods<'s>(steps: &[&'s Self]) -> Vec<&'s Self> {
        let has_periods = steps.iter().any(|step| step.period_ps.is_some());
        steps.iter().copied().filter(|step| step.period_ps.is_some() || !has_periods).collect()
    }

    /// The user's number, else its index.
    pub(crate) fn number_or_index(&self) -> i64 {
        self.number.unwrap_or(self.index as i64)
    }
}

/// One step on one host.
#[derive(Clone, Debug)]
pub struct HostStep {
    /// The name of the host.
    pub host: Arc<str>,
    /// Its marker on the host, if it has one.
    pub marker: Option<Timespan>,
    /// Its marker and its device work, less the time that it queued behind earlier steps.
    pub span: Timespan,
    times: PackedTimes,
    /// With [`StepDetail::Devices`]: each device that takes part.
    pub devices: Vec<DeviceStep>,
    /// With [`StepDetail::Spans`]: the stretches of one device after another.
    pub stretches: Stretches,
}

impl HostStep {
    /// The mean over the host's devices of the time in `span`, and of the gap after it.
    pub fn times(&self) -> Times {
        self.times.unpack()
    }
}

/// One step on one device.
#[derive(Clone, Debug)]
pub struct DeviceStep {
    /// The device.
    pub device: DeviceId,
    /// When it turned to the step.
    pub start_ps: i64,
    /// From its first op in the step to its last.
    pub work: Timespan,
    /// Where its time went, over the whole step.
    pub times: Times,
    /// On a TPU, the self time of each HLO category.
    pub categories_ps: Vec<(Arc<str>, u64)>,
}
