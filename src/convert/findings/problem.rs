//! What a rule can find.

use super::IdleCause;
use crate::convert::lints::Lint;
use crate::convert::notes::Note;
use crate::convert::steps::{Member, StepBound};
use crate::timeline::Activity;

/// A problem with the job or its capture, and what it costs.
#[derive(Clone, Debug)]
pub struct Finding {
    /// What was seen.
    pub problem: Problem,
    /// The time in the capture that a cure could save. Problems that were not timed have none.
    pub at_stake_ps: Option<u64>,
}

impl Finding {
    /// Problems with the capture or with memory come first, and faults of the HLO that were not timed last.
    pub(super) fn rank(&self) -> (u64, u64) {
        match &self.problem {
            Problem::Hlo(lint) => (self.at_stake_ps.unwrap_or(0), lint.bytes),
            _ => (self.at_stake_ps.unwrap_or(u64::MAX), 0),
        }
    }
}

/// A known way in which a tf.data pipeline is slow.
#[derive(Clone, Debug)]
pub enum InputFault {
    /// A filter drops most of what a map has made.
    LateFilter {
        /// The kind of that stage.
        map: String,
        /// The part of its elements that is dropped.
        dropped_share: f64,
    },
    /// It runs Python.
    Python,
    /// It reads or decodes its records.
    Decoding {
        /// The type of the costliest such op.
        op: String,
    },
}

/// An all-reduce that has most of the collectives' time, and runs several times in each step.
#[derive(Clone, Debug)]
pub struct RepeatedReduction {
    /// Its line as `file:line`, or else its name.
    pub origin: String,
    /// How often a device runs it in one step.
    pub runs_in_step: u64,
}

/// What a rule saw. Each `share` is a part of the time, or of the capacity.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Problem {
    NoDeviceData { host: String, cause: Note },
    UnusedDevices { host: String, unused: usize, all: usize },
    InputBound { share: f64, stage: Option<String>, fault: Option<InputFault>, cause: Option<IdleCause> },
    RebuiltInput { share: f64, iterators: usize, steps: usize },
    LaunchBound { share: f64, has_kernels: bool },
    OpByOp { share: f64, runs_in_step: u64 },
    EagerSteps { share: f64, ops_in_step: usize },
    MappedOps { share: f64, slowest: String },
    HostSync,
    ExposedCommunication { share: f64, devices: u64, group_size: u64, repeated: Option<RepeatedReduction> },
    CopiesInSteps { share: f64, largest: Activity },
    CopyOps { share: f64, slowest: String },
    MemoryBound { share: f64, slowest: String },
    IrregularOps { share: f64, slowest: String, source: Option<String> },
    HostCallbacks { share: f64, slowest: String, source: Option<String> },
    CostlyLine { share: f64, source: String, slowest: String, shape: Option<String> },
    Straggler { member: Member, has_other_hosts: bool, cause: Option<IdleCause> },
    IdleDevices { share: f64, bound: Option<StepBound>, cause: Option<IdleCause> },
    HostStall { share: f64, cause: IdleCause },
    UnrecordedTime { share: f64 },
    WorkOutsideSteps { share: f64, module: String },
    Evaluation { share: f64, kind: String },
    ForwardOnly { share: f64, module: String },
    Compilation { share: f64, function: String },
    Hlo(Lint),
    Recompilation { function: String, calls: u64 },
    MemoryNearlyFull { share: f64, allocator: String, host: String },
}
