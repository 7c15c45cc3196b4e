//! Allocators and buffers, worked out by hand.

use prost::Message;
use serde_json::json;
use xprof::hlo::proto::buffer_assignment::{
    Allocation, HeapTrace, LogicalBuffer, allocation, heap_trace, logical_buffer,
};
use xprof::hlo::proto::{BufferAssignment, HloProto};
use xprof::xplane::SpaceBuilder;
use xprof::xplane::StatType::*;

use crate::module_builder::gpu_module;
use crate::support::{columns, json_of};

/// 100 bytes are in use from the start, and 5 reserved. Two threads then allocate and release.
pub fn allocating(profile: &mut SpaceBuilder, capacity: i64) {
    let mut in_use = 100;
    for (at, (op, address, bytes)) in
        (0..).zip([("a", 1, 10), ("b", 2, 40), ("", 1, -10), ("b", 3, 40), ("", 2, -40), ("c", 4, 20_i64)])
    {
        in_use += bytes;
        let mut line = profile.host().line(20 + at % 2, "worker");
        let event = line.event(if bytes > 0 { "MemoryAllocation" } else { "MemoryDeallocation" }, 10 * at, 0);
        let event = event.stat(AllocatorName, "GPU_1_bfc").stat(BytesReserved, 5).stat(BytesAllocated, in_use);
        let event =
            event.stat(BytesAvailable, capacity - 5 - in_use).stat(AllocationBytes, bytes.abs()).stat(Address, address);
        event.stat(TfOp, op).stat(TensorShape, "[10]").stat(TensorType, 1).stat(Fragmentation, at as f64 / 4.0);
    }
}

#[test]
fn what_is_live_adds_up_to_the_peak() {
    let mut profile = SpaceBuilder::new();
    allocating(&mut profile, 1000);
    let keys = ["allocator", "peak_bytes", "capacity_bytes", "peak_ps", "fragmentation"];
    assert_eq!(
        columns(&json_of(&profile, &["memory", "--device=GPU:1"]), &keys),
        json!([["GPU_1_bfc", 185, 1000, 30, 0.75]])
    );
    let live =
        |time| columns(&json_of(&profile, &["memory", "--by=allocation", time]), &["op", "shape", "count", "bytes"]);
    let (before, reserved) =
        (json!(["(allocated before the capture)", null, null, 100]), json!(["(reserved)", null, null, 5]));
    assert_eq!(live("--time=0.."), json!([before, ["b", "float[10]", 2, 80], reserved]));
    // What is in use when a window opens counts, whether the allocator has an event in it or not.
    assert_eq!(live("--time=35ps.."), live("--time=0.."));
    assert_eq!(
        columns(&json_of(&profile, &["memory", "--time=32ps..38ps"]), &["peak_bytes", "peak_ps"]),
        json!([[185, 32]])
    );
    assert_eq!(live("--time=1s.."), json!([]));
    assert_eq!(live("--filter=^b$"), json!([["b", "float[10]", 2, 80]]));
    assert_eq!(live("--time=45ps.."), json!([before, ["b", "float[10]", 1, 40], ["c", "float[10]", 1, 20], reserved]));
}

#[test]
fn a_module_needs_its_parameters_and_its_fullest_moment() {
    let buffer = |(id, size, instruction_id)| {
        let defined_at = Some(logical_buffer::Location { instruction_id, ..Default::default() });
        LogicalBuffer { id, size, defined_at, color: 0 }
    };
    let allocation = |size, ids: &[i64]| {
        let assigned = ids
            .iter()
            .map(|&logical_buffer_id| allocation::Assigned { logical_buffer_id, ..Default::default() })
            .collect();
        Allocation { size, assigned, ..Allocation::default() }
    };
    let event =
        |(kind, buffer_id, share_with_id)| heap_trace::Event { kind, buffer_id, share_with_id, ..Default::default() };
    // Buffer 3 takes over the place of 2, which thus stays live after 2 is freed.
    let events = [(0, 2, 0), (2, 3, 2), (1, 2, 0), (0, 4, 0), (1, 3, 0), (0, 5, 0)].map(event).into();
    let assignment = BufferAssignment {
        logical_buffers: [(1, 1000, 6), (2, 300, 8), (3, 300, 9), (4, 50, 10), (5, 200, 11)].map(buffer).into(),
        allocations: vec![
            Allocation { is_entry_parameter: true, ..allocation(1000, &[1]) },
            allocation(384, &[2, 3, 4, 5]),
            Allocation { color: 1, ..allocation(7777, &[]) },
        ],
        heap_traces: vec![HeapTrace { events, allocation_index: 1 }],
    };
    let (mut profile, module) = (SpaceBuilder::new(), HloProto::decode(&*gpu_module().to_bytes("jit_step")).unwrap());
    profile.module("jit_step", 7, &HloProto { buffer_assignment: Some(assignment), ..module }.encode_to_vec());
    assert_eq!(
        columns(&json_of(&profile, &["memory", "--by=module"]), &["peak_bytes", "allocated_bytes"]),
        json!([[1350, 1384]])
    );
    let expected = json!([
        [1000, "x", null],
        [300, "custom-call.1", "model/train.py:12"],
        [50, "all-reduce-start", "model/train.py:20"]
    ]);
    assert_eq!(columns(&json_of(&profile, &["memory", "--by=buffer"]), &["bytes", "op", "source"]), expected);
}
