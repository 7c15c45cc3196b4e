//! Steps: finding them, and saying where each one's time went.
//!
//! `find` gives each host's steps from its `markers`, or else `infer`s them, and `links` ties device work to
//! them. `breakdown` classifies their time, `combine` matches the steps of several hosts, and `report` puts it all together.

mod align;
mod assign;
mod breakdown;
mod clock;
mod combine;
mod device_parts;
mod device_totals;
mod devices;
mod find;
mod host_activity;
mod host_ops;
mod infer;
mod layers;
mod links;
mod markers;
mod members;
mod module_runs;
mod outline;
mod partial;
mod percentiles;
mod report;
mod select;
mod summary;

use std::ops::Index;

use regex::Regex;

use super::evidence;
use super::ops::Activity;
use crate::xplane::{PlaneKind, Timespan};
pub use device_totals::DeviceTotals;
pub use members::Member;
pub(super) use outline::{Outline, outline};
pub(super) use report::outlined_step_events;
pub use report::step_events;
pub use select::{StepRange, narrow_to_steps};
pub use summary::Summary;

/// How to find steps, and which of them to report.
#[derive(Clone, Debug, Default)]
pub struct StepOptions {
    /// Each event in whose name this is found marks a step, in place of the profile's own markers.
    pub marker: Option<Regex>,
    /// Only these steps.
    pub range: Option<StepRange>,
}

impl StepOptions {
    /// Why no steps were found.
    fn lack(&self) -> String {
        self.marker.as_ref().map_or(evidence::NO_STEPS.into(), evidence::no_marker)
    }
}

/// What [`step_events`] works out and keeps of each step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StepDetail {
    /// Its slowest host and the totals of its devices. Memory then does not grow with the number of hosts.
    Totals,
    /// Each of its hosts and devices.
    #[default]
    Steps,
    /// Those, and the breakdown of each device.
    Devices,
    /// Those, and the classified spans of each host.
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

/// Picoseconds for each [`Activity`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Breakdown([u64; Activity::ALL.len()]);

impl Breakdown {
    /// The classes with their times.
    pub fn iter(&self) -> impl Iterator<Item = (Activity, u64)> + use<> {
        Activity::ALL.into_iter().zip(self.0)
    }

    /// The sum of all classes.
    pub fn total_ps(&self) -> u64 {
        self.0.iter().fold(0, |sum, part| sum.saturating_add(*part))
    }

    /// The sum of two.
    pub fn plus(mut self, other: &Self) -> Self {
        self.0.iter_mut().zip(other.0).for_each(|(ours, theirs)| *ours = ours.saturating_add(theirs));
        self
    }
}

impl Index<Activity> for Breakdown {
    type Output = u64;

    fn index(&self, activity: Activity) -> &u64 {
        &self.0[activity as usize]
    }
}

/// The steps of a run.
#[derive(Clone, Debug, Default)]
pub struct StepReport {
    /// The selected steps, in order.
    pub steps: Vec<Step>,
    /// What marks the steps, or what they were inferred from.
    pub basis: Option<String>,
    /// Figures over the complete ones among them.
    pub summary: Option<Summary>,
    /// What the user should know about these figures.
    pub notes: Vec<String>,
}

/// One step, over all hosts.
#[derive(Clone, Debug)]
pub struct Step {
    /// Its place among all steps of the run, from 0.
    pub index: usize,
    /// The earliest start on any host.
    pub start_ps: i64,
    /// From its start to the next step's.
    pub period_ps: Option<u64>,
    /// Whether an end of the capture cut it off, on any host.
    pub is_partial: bool,
    /// Whether it took far longer than the others.
    pub is_outlier: bool,
    /// Over the devices of all hosts.
    pub devices: DeviceTotals,
    /// The step on each host that has it, or with [`StepDetail::Totals`] on the slowest.
    pub hosts: Vec<HostStep>,
    slowest: usize,
    /// From its earliest start on any host to its latest end.
    extent: Timespan,
    /// The step that its period runs to.
    next_index: Option<usize>,
}

impl Step {
    /// The host on which it took longest, which gives the step its name, duration and breakdown.
    pub fn slowest(&self) -> &HostStep {
        &self.hosts[self.slowest]
    }

    /// The user's number, else its index.
    pub(crate) fn number_or_index(&self) -> i64 {
        self.slowest().number.unwrap_or(self.index as i64)
    }

    /// The time on its slowest host.
    pub fn duration_ps(&self) -> u64 {
        self.slowest().span.duration_ps()
    }
}

/// One step on one host.
#[derive(Clone, Debug)]
pub struct HostStep {
    /// The name of the host.
    pub host: String,
    /// What the steps of its kind are called, such as `train`.
    pub kind: String,
    /// The user's number.
    pub number: Option<i64>,
    /// How it was found.
    pub source: StepSource,
    /// Its marker on the host, if it has one.
    pub marker: Option<Timespan>,
    /// Its marker and its device work, less the time that it queued behind earlier steps.
    pub span: Timespan,
    /// Whether an end of the capture cut it off.
    pub is_partial: bool,
    /// The time in `span`, over all devices.
    pub breakdown: Breakdown,
    /// The time from its end to the start of the next step.
    pub gap: Breakdown,
    /// Its part on each device that took part, unless with [`StepDetail::Totals`].
    pub devices: Vec<DeviceStep>,
    /// With [`StepDetail::Spans`]: the stretches that make up `breakdown`, in order.
    pub spans: Vec<(Timespan, Activity)>,
}

impl HostStep {
    /// Its kind and number, as in `train 41`.
    pub fn name(&self) -> String {
        self.number.map_or(self.kind.clone(), |number| format!("{} {number}", self.kind))
    }
}

/// One step on one device.
#[derive(Clone, Debug, Default)]
pub struct DeviceStep {
    /// The name of the device.
    pub device: String,
    /// From its first op in the step to its last, or its own step marker.
    pub span: Timespan,
    /// The time in `span` during which it computed.
    pub compute_ps: u64,
    /// The time in collectives during which it did not compute.
    pub exposed_communication_ps: u64,
    /// The time in collectives during which it computed too.
    pub overlapped_communication_ps: u64,
    /// On a TPU, the self time of each HLO category, by name.
    pub categories_ps: Vec<(String, u64)>,
    /// With [`StepDetail::Devices`]: the time in `span`, going by this device and its host alone.
    pub breakdown: Option<Breakdown>,
}

impl DeviceStep {
    /// A SparseCore does other work than the TensorCores, and is not averaged with them.
    pub fn is_sparse_core(&self) -> bool {
        PlaneKind::of(&self.device) == PlaneKind::SparseCore
    }
}
