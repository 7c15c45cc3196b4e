//! What a user should know about a report: why it lacks data, and what distorts it.

mod collect;
mod missing_hlo;

use crate::run::{MissingSteps, Selection};
pub(super) use collect::{Notes, empty_devices};
pub(super) use missing_hlo::missing_hlo;

/// A remark on a report. Its `Display` words it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Note {
    // Why a report has no rows.
    NoEvents,
    ModulesWithoutEvents,
    NoOps,
    NoHostOps,
    NoKernels,
    NoHlo,
    NoAccelerator,
    NoCapabilities,
    NoIterators,
    NoAllocations,
    NoBuffers,
    NoFunctions,
    /// The input is a module's own file, which records no run.
    OnlyModules,
    MissingSteps(MissingSteps),
    NothingInWindow,
    NothingOnDevices,
    NoMatch {
        filter: String,
        examples: Vec<String>,
    },
    AllExcluded {
        exclude: String,
    },
    NeverIdle,
    NoGapsWithoutDevices,
    NoCollectives,
    NoDeviceOps,
    NoDeviceInSteps,
    NoEventSelected,
    NoRowsInEitherRun,

    // What is wrong with the capture.
    EmptyGpus {
        error: Option<String>,
    },
    EmptyTpus,
    /// An error or a warning of the profiler's own.
    Recorded(String),
    DroppedEvents {
        host: String,
        count: u64,
    },
    NegativeDurations {
        host: String,
    },
    ClocksApart,
    ClockCorrected {
        shift_ps: u64,
    },
    /// The modules that ran and are not embedded, the slowest first.
    MissingHlo {
        modules: Vec<String>,
    },
    /// The kernels of CUDA graphs whose instructions are unknown, the slowest first.
    UnattributedKernels {
        kernels: Vec<String>,
    },

    // What a report leaves out.
    AggregatesOutsideWindow,
    AggregatesWithoutStart {
        count: u64,
    },
    RowsLeftOut {
        count: u64,
        all: u64,
    },
    TimesShifted {
        by_ps: u64,
    },

    // Steps.
    WorkOutsideSteps {
        percent: u32,
        host: String,
    },
    /// A module or function whose runs could each be a step.
    OtherReading {
        name: String,
        runs_in_step: usize,
    },
    CoordinatorLeftOut {
        host: String,
    },

    // Peaks.
    OnePeakGiven,
    NoPeakForSteps,
    NoFlopsInSteps,
    OverThePeak,
    UnknownPeak,
    HalfBandwidthRecorded {
        model: String,
    },
    DevicesChanged {
        devices: Vec<String>,
    },

    // Graphs.
    ModuleChosen {
        module: String,
        is_timed: bool,
        among: usize,
    },
    NodeChosen {
        node: String,
        module: String,
        among: usize,
    },
    /// The user named a kernel whose instruction is unknown.
    KernelWithoutInstruction {
        kernel: String,
        module: String,
    },
    NodesLeftOut {
        drawn: usize,
        all: usize,
        is_timed: bool,
    },
    FusionsClosed {
        count: usize,
    },
    UnknownAttributes,

    // Comparisons.
    /// A note on one of two runs, as its baseline stores it.
    OfRun {
        is_base: bool,
        text: String,
    },
    ComparedWithoutSteps,
    KindsDiffer {
        base: String,
        new: String,
    },
    KindsOnOneSide {
        is_base: bool,
        kinds: Vec<String>,
    },
    KindsWithoutOps {
        count: usize,
    },
    /// Each side has one run.
    DriftUnknown,
    /// The runs of a history before this one, counted from 1, are of another level.
    EarlierLevel {
        is_base: bool,
        first_run: usize,
    },
    LastRunOdd {
        is_base: bool,
    },
    OldRowsDropped,
    LoopsCountedOnce {
        modules: Vec<String>,
    },
    UnevenWork {
        kind: String,
        names: Vec<String>,
    },
    DeviceCountsDiffer {
        base: usize,
        new: usize,
    },
    TracerOnOneSide {
        is_base: bool,
    },
    SelectionNotForBaseline,
}

impl std::error::Error for Note {}

impl Note {
    /// Why the filters left no row. `examples` name some that they took away.
    pub(in crate::convert) fn of_filters(selection: &Selection, examples: Vec<String>) -> Option<Self> {
        match (&selection.filter, &selection.exclude) {
            _ if examples.is_empty() => None,
            (Some(filter), None) => Some(Self::NoMatch { filter: filter.to_string(), examples }),
            (_, exclude) => exclude.as_ref().map(|exclude| Self::AllExcluded { exclude: exclude.to_string() }),
        }
    }

    /// Whether it is about lost events or missing HLO, and so belongs to any report that has times or modules.
    pub fn distorts_times(&self) -> bool {
        matches!(
            self,
            Self::Recorded(_) | Self::DroppedEvents { .. } | Self::MissingHlo { .. } | Self::UnattributedKernels { .. }
        )
    }
}
