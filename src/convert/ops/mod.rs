//! One shape for the ops of every producer.
//!
//! A [`Producer`] says which events of a plane are ops and describes them. It is asked once per [`Site`], a distinct
//! name and identifying stats; for all further events the [`reader`] only finds the site's number.

mod activity;
mod busy;
mod framework;
mod gpu;
mod host;
mod reader;
mod resolve;
mod tally;
mod tpu;

use anyhow::Result;

use crate::hlo::DataType;
use crate::hlo::cost::Transfer;
use crate::xplane::{Event, EventMetadata, EventNames, Line, Plane, PlaneKind, StatNames, StatType};
pub use activity::Activity;
pub(super) use gpu::detail;
pub(super) use reader::{Cause, OpReader, SiteCache};
pub(super) use resolve::{decode_module, resolve_instructions};
pub(super) use tally::{PlaneOps, Tally, tally_ops};

/// Where an op ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Side {
    /// On an accelerator, or in a program that XLA compiled for the CPU.
    #[default]
    Device,
    /// On a thread of the host.
    Host,
}

impl Side {
    /// `device` or `host`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Device => "device",
            Self::Host => "host",
        }
    }
}

/// The level at which the profile names an op.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum OpKind {
    /// An instruction of a compiled module.
    #[default]
    Hlo,
    /// A TensorFlow or JAX op, or a stage of an input pipeline.
    Framework,
    /// A kernel or a copy that belongs to no known op.
    Kernel,
}

/// What ran.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Op {
    /// Where it ran.
    pub side: Side,
    /// The instruction, the framework op or the kernel.
    pub name: String,
    /// Which of these the name is.
    pub kind: OpKind,
    /// The name of the HLO module.
    pub module: Option<String>,
    /// The id of the HLO module.
    pub program_id: Option<u64>,
    /// The HLO category, or the type of a framework op.
    pub category: Option<String>,
    /// The framework's name for it, with its name scopes.
    pub framework_op: Option<String>,
    /// The line that it came from, as `file:line`.
    pub source: Option<String>,
}

impl Op {
    /// The names that a filter is tried on.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        let others = [&self.category, &self.module, &self.framework_op, &self.source];
        std::iter::once(self.name.as_str()).chain(others.into_iter().flatten().map(String::as_str))
    }

    /// Whether its recorded cost includes that of ops that are listed too.
    pub fn is_container(&self) -> bool {
        let containers = ["while", "call", "conditional", "megacore fusion"];
        self.kind == OpKind::Hlo && self.category.as_deref().is_some_and(|category| containers.contains(&category))
    }
}

/// A kernel or a copy on a GPU stream.
#[derive(Clone, Debug)]
pub(super) struct Kernel {
    pub name: String,
    /// The launch parameters as recorded. Copies have none.
    pub details: Option<String>,
    /// `kernel`, `collective`, `memcpy` or `memset`.
    pub category: &'static str,
    pub einsum_equation: Option<String>,
}

impl Kernel {
    /// ROCm does some copies with kernels, and those count.
    pub fn is_launched(&self) -> bool {
        self.details.is_some() || !matches!(self.category, "memcpy" | "memset")
    }
}

/// What all events with one name and the same identifying stats have in common.
#[derive(Clone, Debug, Default)]
pub(super) struct Site {
    pub op: Op,
    pub kernel: Option<Box<Kernel>>,
    /// The XLA:CPU device, for an op on the host's plane.
    pub cpu_ordinal: Option<u64>,
    /// What one execution costs, if anything is known of that.
    pub work: Option<Box<Work>>,
    /// The direction, if a TPU op moves data to or from the host.
    pub host_transfer: Option<Activity>,
    /// Whether each event is an execution of its own, as for a kernel that was found in a command buffer.
    pub is_whole_op: bool,
}

/// The cost of one execution of an op.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Work {
    pub flops: Option<u64>,
    pub bytes_accessed: Option<u64>,
    /// The size of one copy, of which an execution can make several.
    pub bytes_copied: Option<u64>,
    pub roofline: Option<Load>,
    pub product_type: Option<DataType>,
    pub transfer: Option<Transfer>,
    /// Whether the op only starts or awaits the work, so that its time is not that of the work.
    pub is_in_background: bool,
}

/// What an execution asks of a device's peaks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Load {
    pub flops: u64,
    pub memory_bytes: u64,
    /// `None` stands for the 16-bit peak.
    pub peak_type: Option<DataType>,
}

impl Work {
    /// From a profile's own figures, which are counted against the 16-bit peak.
    fn recorded(flops: Option<u64>, bytes_accessed: Option<u64>) -> Self {
        let roofline =
            flops.zip(bytes_accessed).map(|(flops, memory_bytes)| Load { flops, memory_bytes, peak_type: None });
        Self { flops, bytes_accessed, roofline, ..Self::default() }
    }

    fn if_any(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| self.into())
    }
}

/// What an event's name alone tells.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rule {
    NotAnOp,
    /// All events of the name are the same op.
    ByName,
    ByStats,
}

/// How one kind of plane records ops.
trait Producer: Sync {
    fn holds_ops(&self, line: &Line) -> bool;

    fn rule(&self, name: &[u8]) -> Rule;

    /// Every event stat that [`describe`](Self::describe) reads.
    fn identifying_stats(&self) -> &'static [StatType];

    /// A stat whose presence means that the event is not an op.
    fn excluding_stat(&self) -> Option<StatType> {
        None
    }

    fn describe(&self, metadata: EventMetadata, event: &Event) -> Result<Option<Site>>;
}

fn producer<'p>(plane: &Plane, events: &EventNames, stats: &'p StatNames<'p>) -> Box<dyn Producer + 'p> {
    match plane.kind() {
        PlaneKind::Gpu => Box::new(gpu::Gpu { stats }),
        PlaneKind::Tpu | PlaneKind::SparseCore => Box::new(tpu::Tpu::new(events, stats)),
        _ => Box::new(host::HostThreads::new(stats)),
    }
}

pub(super) fn cpu_device_name(ordinal: u64) -> String {
    format!("/device:CPU:{ordinal}")
}

pub(super) fn is_cpu_device(name: &str) -> bool {
    name.starts_with("/device:CPU")
}

/// Which ops a plane holds, going by its names alone.
#[derive(Clone, Copy, Default)]
pub(super) struct OpsPresent {
    pub on_device: bool,
    pub on_host: bool,
    pub has_sources: bool,
}

pub(super) fn ops_present(plane: &Plane, events: &EventNames, stats: &StatNames) -> OpsPresent {
    let producer = producer(plane, events, stats);
    let has_op_lines = plane.lines.iter().any(|line| line.size_bytes() > 0 && producer.holds_ops(line));
    let is_host = plane.kind() == PlaneKind::Host;
    let has_host_op = || events.iter().any(|metadata| framework_op_name(&metadata.name()).is_some());

    OpsPresent {
        on_device: has_op_lines && (plane.kind().is_device() || (is_host && runs_instructions(stats))),
        on_host: is_host && (stats.defines(StatType::InputStageCategory) || has_host_op()),
        has_sources: plane.kind().is_device() && stats.defines(StatType::Source),
    }
}

/// Whether XLA:CPU ran on a host's plane. Launches on a GPU name their instructions too, but have no device ordinal.
pub(super) fn runs_instructions(stats: &StatNames) -> bool {
    stats.defines(StatType::HloOp)
        && (!stats.defines(StatType::CorrelationId) || stats.defines(StatType::DeviceOrdinal))
}

/// The op's name, if a host event with this name is a framework op.
pub(super) fn framework_op_name(event_name: &str) -> Option<&str> {
    framework::parse(event_name).map(|(name, _)| name)
}

/// The type of the op that TensorFlow runs eagerly in an event, unless it is a whole function.
pub(super) fn eager_op_name(event_name: &str) -> Option<&str> {
    event_name.strip_prefix("EagerLocalExecute: ").filter(|op| !op.starts_with("__"))
}
