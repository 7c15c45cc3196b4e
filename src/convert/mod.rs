//! The analyses, in a folder for each question. Each takes a [`Run`](crate::run::Run) and returns a plain report.
//! None of them prints.

mod collectives;
pub mod devcaps;
pub mod diff;
mod events;
mod explain;
pub mod export;
mod findings;
mod functions;
mod gaps;
mod graph;
mod inventory;
mod lints;
mod memory;
mod notes;
mod ops;
mod overview;
mod pipelines;
mod runs;
mod scopes;
mod stacks;
pub mod steps;
mod tracks;

pub use crate::timeline::{
    Activity, ClassRule, DeviceId, DeviceKind, Exchange, ModuleId, Op, OpDetail, OpKind, Origin, Side,
};
pub use collectives::CollectiveTime;
pub use events::{EventStats, EventTime, RawEvent, check_events, event_stats, map_events};
pub use explain::{Explanation, Questions, explain};
pub use findings::{Diagnosis, Finding, IdleCause, InputFault, Problem, RepeatedReduction, diagnose, inspect};
pub use functions::{CallMode, Calls, FunctionStats, FunctionTime, function_stats};
pub use gaps::{Gap, LaunchDelays, Longest, Reason};
pub use graph::{
    Chosen, Edge, EdgeKind, Focus, Graph, GraphNode, GraphOptions, ModuleEntry, ModuleList, NoSuchName, choose_module,
    focused, graph, list_modules,
};
pub use inventory::{Analysis, HostInfo, Inventory, LineInfo, ModuleInfo, PlaneInfo, Question};
pub use lints::{Culprit, Fault, Lint};
pub use memory::{
    Allocations, Allocator, Holding, LayerBytes, LiveBuffer, MemoryDetail, MemoryReport, ModuleMemory, memory,
    memory_by_layer,
};
pub use notes::Note;
pub use ops::{
    Bound, Cost, DeviceTime, Floors, Group, GroupKey, HostTime, KernelStats, KernelTime, Launch, OpStats, OpTime,
    Peaks, Time, group_ops, hosts_of, kernel_stats, op_stats, op_stats_with_peaks, op_stats_with_shares,
};
pub use overview::{Overview, overview};
pub use pipelines::{IteratorStats, Stage, iterator_stats};
pub use runs::{ModuleRunTimes, Runs};
pub(crate) use scopes::scope_names;
pub use scopes::{Branch, Phase, Share, layers, phases, scope_tree};
pub use stacks::CallTime;
pub use tracks::{MOST_DEPTH, Mark, StepTimeline, Track, Tracks, step_timeline};
