//! The analyses. Each takes a [`Run`](crate::run::Run) and returns a plain report. None of them prints.

mod coverage;
pub mod devcaps;
mod event_stats;
mod evidence;
pub mod export;
mod functions;
mod graph;
mod inventory;
mod iterators;
mod kernel_stats;
mod modules;
mod nesting;
mod op_groups;
mod op_stats;
mod op_time;
mod ops;
mod raw_events;
mod roofline;
pub mod steps;

pub use event_stats::{EventStats, EventTime, event_stats};
pub use functions::{CallMode, Calls, FunctionStats, FunctionTime, function_stats};
pub use graph::{Edge, EdgeKind, Graph, GraphNode, GraphOptions, focused, graph};
pub use inventory::{Analysis, Finding, HostInfo, Inventory, LineInfo, ModuleInfo, PlaneInfo, inventory};
pub use iterators::{IteratorStats, Stage, iterator_stats};
pub use kernel_stats::{KernelStats, KernelTime, Launch, kernel_stats};
pub use modules::{Chosen, Focus, ModuleEntry, ModuleList, choose_module, list_modules};
pub use op_groups::{Group, GroupKey, HostTime, Scope, group_ops, hosts_of, scope_tree};
pub use op_stats::{DeviceTime, OpStats, OpTime, op_stats, op_stats_with_peaks};
pub use op_time::Time;
pub use ops::{Activity, Op, OpKind, Side};
pub use raw_events::{RawEvent, check_events, map_events};
pub use roofline::{Bound, Floors, Peaks};
