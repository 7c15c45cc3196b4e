//! Which instructions have which fault.

use super::subject::{MOVES, Subject};
use super::{Fault, Suspects, donation, gathers, one_hot, precision, replication};
use crate::hlo::cost::Cost;
use crate::hlo::{DataType, NodeId};
use crate::timeline::DeviceKind;

/// From this size (1 MiB), an array takes longer to move than an op takes to launch.
pub(super) const LARGE_BYTES: f64 = 1_048_576.0;
/// An op that moves less than this (64 KiB) and computes less than this takes about as long as its launch.
const SMALL_BYTES: f64 = 65_536.0;
const SMALL_FLOPS: f64 = 1e6;
/// Every step has some hundred small ops, for its counters, its norms and its random keys.
const MANY_SMALL_OPS: f64 = 500.0;
/// A result with this many times its own size in tiles wastes at least half of them.
const WASTEFUL_GROWTH: f64 = 2.0;
/// Tensor cores load rows in pieces of this many bytes.
const TENSOR_CORE_ALIGNMENT_BYTES: u64 = 16;
/// A smaller product is over too soon for its kernel to matter.
const LARGE_PRODUCT_FLOPS: f64 = 1e9;

pub(super) fn suspects(subject: &Subject) -> Vec<Suspects> {
    let launched_if = |fault, has_fault: &dyn Fn(NodeId, Cost) -> bool| {
        let ids = subject.launched.iter().filter(|(id, cost)| cost.is_some_and(|cost| has_fault(*id, cost)));
        Suspects { fault, ids: ids.map(|(id, _)| *id).collect(), also_timed: Vec::new() }
    };
    let not_donated = donation::suspects(subject);
    vec![
        launched_if(Fault::DataMovement, &|id, _| {
            only_moves(subject, id) && not_donated.also_timed.binary_search(&id).is_err()
        }),
        launched_if(Fault::TilePadding, &|id, _| wastes_tiles(subject, id)),
        launched_if(Fault::UnalignedProducts, &|id, cost| misses_tensor_cores(subject, id, cost)),
        launched_if(Fault::GatherInLoop, &|id, _| gathers::is_needless(subject, id)).with_waits(subject),
        launched_if(Fault::SmallOps, &|id, cost| is_small(subject, id, cost)).if_many(subject),
        Suspects { fault: Fault::WideProducts, ids: precision::wide_products(subject), also_timed: Vec::new() },
        one_hot::suspects(subject),
        replication::suspects(subject),
        not_donated,
    ]
}

impl Suspects {
    /// The time of an asynchronous op shows where it is awaited.
    fn with_waits(self, subject: &Subject) -> Self {
        let users = self.ids.iter().flat_map(|&id| subject.module.users(id));
        Self { also_timed: users.copied().filter(|&user| subject.module[user].is_wait()).collect(), ..self }
    }

    /// The loops around small ops have the time between them.
    fn if_many(mut self, subject: &Subject) -> Self {
        let module = subject.module;
        if self.ids.iter().map(|&id| subject.executions(id)).sum::<f64>() < MANY_SMALL_OPS {
            self.ids.clear();
        }
        let mut loops: Vec<NodeId> =
            self.ids.iter().filter_map(|&id| module.computations[module[id].computation].caller).collect();
        loops.sort_unstable();
        loops.dedup();
        Self { also_timed: loops, ..self }
    }
}

fn is_small(subject: &Subject, id: NodeId, cost: Cost) -> bool {
    cost.bytes < SMALL_BYTES && cost.flops < SMALL_FLOPS && subject.module.collective(id).is_none()
}

/// The compilers for GPUs and CPUs wrap each such instruction in a fusion of its own.
pub(super) fn only_moves(subject: &Subject, id: NodeId) -> bool {
    let module = subject.module;
    let inner = module[id].fused().map_or(id..id + 1, |fused| module.computations[fused].nodes.clone());
    let moves = |id: NodeId| {
        let opcode = module[id].opcode();
        // XLA:CPU widens 16-bit operands by itself, and nothing that the user writes avoids that.
        let is_own_convert = opcode == "convert" && (subject.kind != DeviceKind::Cpu || module.metadata(id).is_some());
        is_own_convert || MOVES.contains(&opcode) || ["parameter", "tuple"].contains(&opcode)
    };
    // An asynchronous copy is a prefetch, which runs beside other ops.
    module[id].opcode() != "copy-start" && module[id].shape().bytes() >= LARGE_BYTES && inner.into_iter().all(moves)
}

fn wastes_tiles(subject: &Subject, id: NodeId) -> bool {
    let module = subject.module;
    let shapes = [&id].into_iter().chain(&module[id].operands).map(|&id| module[id].shape());
    let tiled_bytes: f64 = shapes.clone().map(|shape| shape.tiled_bytes()).sum();
    let own_bytes: f64 = shapes.map(|shape| shape.bytes()).sum();
    tiled_bytes >= LARGE_BYTES && tiled_bytes >= WASTEFUL_GROWTH * own_bytes
}

fn misses_tensor_cores(subject: &Subject, id: NodeId, cost: Cost) -> bool {
    let element_bytes = match cost.product_type {
        Some(DataType::Bf16 | DataType::Fp16) => 2,
        Some(DataType::Fp8 | DataType::Int8) => 1,
        _ => return false,
    };
    let is_unaligned = |size: u64| !size.is_multiple_of(TENSOR_CORE_ALIGNMENT_BYTES / element_bytes);
    // The sizes of a convolution's product leave its padding out, and are not those of its arrays.
    let product = subject
        .module
        .largest_product(id)
        .filter(|(own, _)| subject.module[*own].proto.convolution_dimensions.is_none());
    subject.kind == DeviceKind::Gpu
        && cost.flops >= LARGE_PRODUCT_FLOPS
        && product.is_some_and(|(_, product)| is_unaligned(product.n) || is_unaligned(product.k))
}
