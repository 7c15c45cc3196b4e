//! A fusion touches memory only at its edges. Within it, an instruction is computed as often as its value is read:
//! less than once behind a slice, and again for each user that reads it in another order.

use std::collections::BTreeSet;

use super::{Cost, Estimator, elementwise};
use crate::hlo::{Module, NodeId};

/// A constant of up to this many elements is part of the code.
const IMMEDIATE_ELEMENTS: f64 = 8.0;

pub(super) fn cost(estimator: &mut Estimator, fusion: NodeId) -> Option<Cost> {
    let (module, index) = (estimator.module, estimator.module[fusion].fused()?);
    if let Some(&known) = estimator.computations.get(&index) {
        return known;
    }
    let body = &module.computations[index];
    let mut reads = body.nodes.clone().zip(read_counts(module, index));
    let inside = reads.try_fold(Cost::default(), |sum, (id, reads)| {
        let node = &module[id];
        let comes_from_memory = match node.opcode() {
            "parameter" => !node.shape().is_tuple(),
            "get-tuple-element" => node.operands.iter().all(|&tuple| module[tuple].opcode() == "parameter"),
            opcode => opcode == "constant" && node.shape().elements() > IMMEDIATE_ELEMENTS,
        };
        let bytes = sum.bytes + if comes_from_memory { (node.shape().bytes() * reads.min(1.0)).round() } else { 0.0 };
        Some(Cost { bytes, ..sum }.with_work(estimator.cost(id)?, reads))
    });
    let root = &module[body.root];
    let outputs = if root.opcode() == "tuple" { root.operands.as_slice() } else { std::slice::from_ref(&body.root) };
    // An update in place writes only the update.
    let written = |&id: &NodeId| {
        module[id].operands.get(1).copied().filter(|_| module[id].opcode() == "dynamic-update-slice").unwrap_or(id)
    };
    let written_bytes: f64 = outputs.iter().map(|id| module[written(id)].shape().bytes()).sum();
    *estimator
        .computations
        .entry(index)
        .or_insert(inside.map(|inside| Cost { bytes: inside.bytes + written_bytes, ..inside }))
}

/// For each instruction of a fused computation, how many times its value is read, as a multiple of its size.
fn read_counts(module: &Module, computation: usize) -> Vec<f64> {
    let body = &module.computations[computation];
    let place = |id: NodeId| id - body.nodes.start;
    // Elementwise users that read in step with one another share a read. Each such chain starts at a leader: the root,
    // or the operand of an instruction that is not elementwise.
    let mut leaders = vec![BTreeSet::<usize>::new(); body.nodes.len()];
    let (mut leader_reads, mut reads) = (vec![0.0; body.nodes.len()], vec![0.0; body.nodes.len()]);
    leaders[place(body.root)].insert(place(body.root));
    leader_reads[place(body.root)] = 1.0;
    for &id in body.post_order.iter().rev() {
        let own_leaders = std::mem::take(&mut leaders[place(id)]);
        reads[place(id)] = own_leaders.iter().map(|&leader| leader_reads[leader]).sum();
        for (nth, &operand) in module[id].operands.iter().enumerate() {
            if reads_in_step(module, id) {
                leaders[place(operand)].extend(&own_leaders);
            } else {
                let elements = module[operand].shape().elements();
                leaders[place(operand)].insert(place(operand));
                leader_reads[place(operand)] +=
                    (reads[place(id)] * elements_read(module, id, nth)).ceil() / elements.max(1.0);
            }
        }
    }
    reads
}

fn reads_in_step(module: &Module, id: NodeId) -> bool {
    let node = &module[id];
    let keeps_shape = || {
        node.operands
            .iter()
            .map(|&operand| module[operand].shape())
            .all(|from| (&from.dimensions, &from.layout) == (&node.shape().dimensions, &node.shape().layout))
    };
    match node.opcode() {
        "tuple" | "get-tuple-element" | "copy" | "map" => true,
        "bitcast" | "bitcast-convert" => keeps_shape(),
        opcode => elementwise::is_elementwise(opcode),
    }
}

/// How many elements of its nth operand one execution of an instruction reads.
fn elements_read(module: &Module, id: NodeId, nth: usize) -> f64 {
    let node = &module[id];
    let elements = |nth: usize| node.operands.get(nth).map_or(0.0, |&operand| module[operand].shape().elements());
    match (node.opcode(), nth) {
        ("slice" | "dynamic-slice" | "gather", 0) => node.shape().elements(),
        ("dynamic-update-slice", 0) => (elements(0) - elements(1)).max(0.0),
        ("reduce", _) if nth >= node.operands.len() / 2 => node.shape().first().elements(),
        _ => elements(nth),
    }
}
