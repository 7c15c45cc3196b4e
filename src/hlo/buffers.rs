//! The memory that a module needs, from the buffers that the compiler assigned.

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use prost::Message;

use super::module::{Module, NodeId};
use super::proto::buffer_assignment::{Allocation, HeapTrace, LogicalBuffer};
use super::proto::{BufferAssignment, Shape};

/// Other colours are on-chip or host memory.
const MAIN_MEMORY: i64 = 0;
const ALLOCATE: i32 = 0;
const FREE: i32 = 1;

/// A module's use of its device's main memory.
pub struct Footprint<'m> {
    /// All that is reserved for it, with the gaps between temporaries.
    pub allocated_bytes: u64,
    /// What is live when the most is.
    pub live: Vec<Buffer<'m>>,
}

/// A value in memory.
pub struct Buffer<'m> {
    /// `parameter`, `output`, `constant` or `temporary`.
    pub kind: &'static str,
    /// Its size, with padding.
    pub bytes: u64,
    /// The instruction that makes it, and its part of that one's result.
    pub origin: Option<(NodeId, &'m Shape)>,
}

fn lasting_kind(allocation: &Allocation) -> Option<&'static str> {
    let Allocation { is_entry_parameter, maybe_live_out, is_constant, .. } = *allocation;
    let kinds = [(is_entry_parameter, "parameter"), (maybe_live_out, "output"), (is_constant, "constant")];
    kinds.into_iter().find_map(|(is, kind)| is.then_some(kind))
}

impl Module {
    pub(crate) fn has_buffer_assignment(&self) -> bool {
        !self.buffer_assignment.is_empty()
    }

    /// Nothing, if the module was stored without its buffers.
    pub fn footprint(&self) -> Result<Option<Footprint<'_>>> {
        let assignment = BufferAssignment::decode(self.buffer_assignment.clone()).context("its buffer assignment")?;
        let buffers: HashMap<i64, &LogicalBuffer> =
            assignment.logical_buffers.iter().map(|one| (one.id, one)).collect();
        let nodes: HashMap<i64, NodeId> = self.nodes.iter().map(|node| node.id).zip(0..).collect();
        let buffer = |kind, size: i64, id: Option<i64>| {
            let origin = || {
                let location = buffers.get(&id?)?.defined_at.as_ref()?;
                let node = *nodes.get(&location.instruction_id)?;
                let part = |shape, index: &i64| Shape::part(shape, *index);
                Some((node, location.shape_index.iter().try_fold(self[node].shape(), part)?))
            };
            Buffer { kind, bytes: size.max(0).cast_unsigned(), origin: origin() }
        };
        let mut live = Vec::new();
        let mut temporaries = HashSet::default();
        let mut allocated_bytes = 0_u64;
        let traced: HashSet<i64> =
            assignment.heap_traces.iter().flat_map(|trace| &trace.events).map(|event| event.buffer_id).collect();
        // What is local to a thread is in registers or on its stack.
        for allocation in assignment.allocations.iter().filter(|one| one.color == MAIN_MEMORY && !one.is_thread_local) {
            allocated_bytes = allocated_bytes.saturating_add(allocation.size.max(0).cast_unsigned());
            let ids = || allocation.assigned.iter().map(|assigned| assigned.logical_buffer_id);
            let largest = allocation.assigned.iter().rev().max_by_key(|assigned| assigned.size);
            match lasting_kind(allocation) {
                None if ids().any(|id| traced.contains(&id)) => temporaries.extend(ids()),
                kind => live.push(buffer(
                    kind.unwrap_or("temporary"),
                    allocation.size,
                    largest.map(|one| one.logical_buffer_id),
                )),
            }
        }
        let size =
            |id: i64| buffers.get(&id).filter(|_| temporaries.contains(&id)).map_or(0, |buffer| buffer.size.max(0));
        for trace in &assignment.heap_traces {
            let (peak, _) = replay(trace, trace.events.len(), size);
            let (_, at_peak) = replay(trace, peak, size);
            live.extend(at_peak.into_iter().map(|id| buffer("temporary", size(id), Some(id))));
        }
        live.retain(|buffer| buffer.bytes > 0);
        live.sort_by_key(|buffer| (std::cmp::Reverse(buffer.bytes), buffer.origin.map(|(node, _)| node)));
        Ok((!assignment.allocations.is_empty()).then_some(Footprint { allocated_bytes, live }))
    }
}

/// Plays the first events of a trace. Returns the number after which the most was live, and what is live in the end.
fn replay(trace: &HeapTrace, events: usize, size: impl Fn(i64) -> i64) -> (usize, Vec<i64>) {
    // Buffers that share a place count once, under the first of them.
    let mut firsts = HashMap::<i64, i64>::default();
    let mut users = HashMap::<i64, u64>::default();
    let mut bytes = 0_i128;
    let mut peak = (0, 0);
    for (played, event) in (1..).zip(&trace.events[..events]) {
        let named = if matches!(event.kind, ALLOCATE | FREE) { event.buffer_id } else { event.share_with_id };
        let first = firsts.get(&named).copied().unwrap_or(named);
        firsts.insert(event.buffer_id, first);
        let count = users.entry(first).or_default();
        let was_live = *count > 0;
        *count = if event.kind == FREE { count.saturating_sub(1) } else { *count + 1 };
        bytes += (i128::from(*count > 0) - i128::from(was_live)) * i128::from(size(first));
        peak = if bytes > peak.0 { (bytes, played) } else { peak };
    }
    let mut live: Vec<i64> = users.into_iter().filter_map(|(id, count)| (count > 0).then_some(id)).collect();
    live.sort_unstable();
    (peak.1, live)
}
