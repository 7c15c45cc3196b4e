//! What one execution of an instruction costs, worked out from shapes.

mod collective;
mod elementwise;
mod fusion;
mod products;

use super::element::{DataType, Element};
use super::module::{Module, NodeId};
pub use collective::Transfer;
pub use products::Product;

/// The cost of one execution.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    /// Operations, with one for each element of an elementwise op and two for a multiply-add.
    pub flops: f64,
    /// Bytes read and written.
    pub bytes: f64,
    /// The type of its matrix products, if it has any.
    pub product_type: Option<DataType>,
    /// The operations that the hardware does on top of `flops`, where it makes one precise product of several.
    pub repeated_flops: f64,
}

impl Cost {
    /// The operations of `other` that many times, on top of these.
    fn with_work(self, other: Self, times: f64) -> Self {
        Self {
            flops: self.flops + times * other.flops,
            repeated_flops: self.repeated_flops + times * other.repeated_flops,
            product_type: self.product_type.or(other.product_type),
            ..self
        }
    }

    fn counted(flops: f64) -> Self {
        Self { flops, ..Self::default() }
    }
}

/// Works out costs, and remembers those of the computations that reductions and fusions call.
pub struct Estimator<'m> {
    module: &'m Module,
    computations: foldhash::HashMap<usize, Option<Cost>>,
}

const FREE: &[&str] = &[
    "parameter",
    "constant",
    "bitcast",
    "tuple",
    "get-tuple-element",
    "after-all",
    "add-dependency",
    "opt-barrier",
    "domain",
];
const MOVES: &[&str] = &[
    "concatenate",
    "copy",
    "copy-start",
    "broadcast",
    "reshape",
    "dynamic-reshape",
    "transpose",
    "reverse",
    "pad",
    "iota",
    "partition-id",
    "replica-id",
    "rng",
    "rng-bit-generator",
];

impl<'m> Estimator<'m> {
    /// An estimator for one module's instructions.
    pub fn new(module: &'m Module) -> Self {
        Self { module, computations: Default::default() }
    }

    /// The cost of an instruction, unless it cannot be told: that of a loop, a branch, a call, an opaque custom call
    /// or an unknown opcode.
    pub fn cost(&mut self, id: NodeId) -> Option<Cost> {
        let module = self.module;
        let node = &self.module[id];
        let operand = |index: usize| node.operands.get(index).map(|&operand| module[operand].shape());
        let result = node.shape();
        let operand_bytes = operand_bytes(module, id);
        Element::of(result.first().first().element_type)?;
        let moved = |bytes: f64| Cost { bytes, ..Cost::default() };
        let plain = moved(operand_bytes + result.bytes());
        let window_elements = || {
            node.proto.window.iter().flat_map(|window| &window.dimensions).map(|one| one.size as f64).product::<f64>()
        };
        Some(match node.opcode() {
            opcode if FREE.contains(&opcode) => Cost::default(),
            opcode if MOVES.contains(&opcode) => plain,
            opcode if elementwise::is_elementwise(opcode) => plain.with_work(Cost::counted(1.0), result.elements()),
            "fusion" => return fusion::cost(self, id),
            "dot" | "scaled-dot" | "ragged-dot" | "convolution" | "custom-call" => return products::cost(module, id),
            "async-start" => return self.cost(module.wrapped(id)?),
            "slice" => moved(2.0 * result.bytes()),
            "dynamic-slice" | "gather" => {
                moved(2.0 * result.bytes() + operand(1).map_or(0.0, |indices| indices.bytes()))
            }
            "dynamic-update-slice" => moved(2.0 * operand(1)?.bytes() + operand(2).map_or(0.0, |index| index.bytes())),
            "map" => plain.with_work(self.called(id, 0)?, result.elements()),
            "reduce" => {
                let inputs = node.operands.len() / 2;
                let outputs = result.first().elements();
                // Each output starts from the initial value anew.
                let initial_bytes: f64 = (inputs..2 * inputs).filter_map(operand).map(|initial| initial.bytes()).sum();
                moved(plain.bytes + (outputs - 1.0) * initial_bytes)
                    .with_work(self.called(id, 0)?, (operand(0)?.elements() - outputs).max(0.0))
            }
            "reduce-window" => {
                plain.with_work(self.called(id, 0)?, (window_elements() - 1.0).max(0.0) * result.first().elements())
            }
            "select-and-scatter" => {
                let sources = operand(1)?.elements();
                plain
                    .with_work(self.called(id, 0)?, sources * (window_elements() - 1.0).max(0.0))
                    .with_work(self.called(id, 1)?, sources)
            }
            "scatter" => {
                let arrays = node.operands.len() / 2;
                let update_bytes: f64 =
                    (arrays + 1..=2 * arrays).filter_map(operand).map(|update| update.bytes()).sum();
                moved(3.0 * update_bytes + operand(arrays)?.bytes())
                    .with_work(self.called(id, 0)?, operand(arrays + 1)?.elements())
            }
            "sort" => {
                plain.with_work(Cost::counted(operand(0)?.elements().max(1.0).log2().ceil()), operand(0)?.elements())
            }
            "fft" => {
                let stages: f64 =
                    node.proto.fft_length.iter().map(|&length| f64::from(length.max(1).ilog2())).product();
                plain.with_work(Cost::counted(8.0 * stages), operand(0)?.elements())
            }
            "triangular-solve" => {
                let triangle = operand(0)?;
                let order = *operand(0)?.dimensions.last()? as f64;
                moved(plain.bytes - triangle.bytes() / 2.0)
                    .with_work(Cost::counted(2.0 * order), operand(1)?.elements())
            }
            "cholesky" => moved(result.bytes())
                .with_work(Cost::counted(*result.dimensions.last()? as f64 / 3.0), result.elements()),
            _ => return collective::cost(self, id),
        })
    }

    /// The operations of one call of an instruction's nth computation.
    fn called(&mut self, id: NodeId, nth: usize) -> Option<Cost> {
        let index = *self.module[id].callees.get(nth)?;
        if let Some(&known) = self.computations.get(&index) {
            return known;
        }
        let mut nodes = self.module.computations[index].nodes.clone();
        let cost = nodes.try_fold(Cost::default(), |sum, id| Some(sum.with_work(self.cost(id)?, 1.0)));
        *self.computations.entry(index).or_insert(cost)
    }
}

fn operand_bytes(module: &Module, id: NodeId) -> f64 {
    module[id].operands.iter().map(|&operand| module[operand].shape().bytes()).sum()
}
