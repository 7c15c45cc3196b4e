//! A module, with what every rule needs to know of its instructions.

use super::{Culprit, Fault};
use crate::hlo::cost::{Cost, Estimator};
use crate::hlo::text::shape_text;
use crate::hlo::{Module, NodeId};
use crate::timeline::{DeviceKind, launches_anything};

/// Opcodes that give the values of their first operand another place, order or shape.
pub(super) const MOVES: [&str; 7] =
    ["bitcast", "copy", "transpose", "reshape", "copy-start", "copy-done", "opt-barrier"];

pub(super) struct Subject<'m> {
    pub module: &'m Module,
    pub kind: DeviceKind,
    /// The instructions that are work for the device, each with its cost if that is known.
    pub launched: Vec<(NodeId, Option<Cost>)>,
    by_computation: Vec<f64>,
}

impl<'m> Subject<'m> {
    /// Without a kind of device, the module's own traces of its compiler tell one.
    pub fn new(module: &'m Module, kind: Option<DeviceKind>) -> Self {
        let by_computation = module.executions().by_computation;
        let mut estimator = Estimator::new(module);
        let ids = (0..module.nodes.len())
            .filter(|&id| by_computation[module[id].computation] > 0.0 && launches_anything(module, id));
        let launched = ids.map(|id| (id, estimator.cost(id))).collect();
        Self { module, kind: kind.unwrap_or_else(|| compiled_for(module)), launched, by_computation }
    }

    /// How often an instruction runs in one run of the module.
    pub fn executions(&self, id: NodeId) -> f64 {
        self.by_computation[self.module[id].computation]
    }

    /// What an instruction moves in one run of the module. That of an argument is its size.
    pub fn bytes_in_run(&self, id: NodeId) -> f64 {
        let place = self.launched.binary_search_by_key(&id, |(id, _)| *id).ok();
        let cost = place.and_then(|place| self.launched[place].1);
        self.executions(id) * cost.map_or_else(|| self.module[id].shape().bytes(), |cost| cost.bytes)
    }

    pub fn moved_bytes(&self) -> f64 {
        self.launched.iter().map(|&(id, _)| self.bytes_in_run(id)).sum::<f64>().max(1.0)
    }

    pub fn launches(&self) -> f64 {
        self.launched.iter().map(|&(id, _)| self.executions(id)).sum::<f64>().max(1.0)
    }

    /// Where a value comes from, one step back: into a fusion, out of one, or out of a tuple.
    pub fn step_back(&self, id: NodeId) -> Option<NodeId> {
        let module = self.module;
        let node = &module[id];
        match node.opcode() {
            "fusion" => Some(module.computations[node.fused()?].root),
            "parameter" => {
                let caller =
                    module.computations[node.computation].caller.filter(|&caller| module[caller].fused().is_some())?;
                module[caller].operands.get(usize::try_from(node.proto.parameter_number).ok()?).copied()
            }
            "get-tuple-element" => {
                let tuple = *node.operands.first()?;
                let tuple = &module[module[tuple].fused().map_or(tuple, |fused| module.computations[fused].root)];
                tuple
                    .operands
                    .get(usize::try_from(node.proto.tuple_index).ok()?)
                    .copied()
                    .filter(|_| tuple.opcode() == "tuple")
            }
            _ => None,
        }
    }

    /// The instruction that makes a value, behind fusions, tuples and the opcodes that are passed through.
    pub fn maker(&self, id: NodeId, passed: &[&str]) -> NodeId {
        let back = |&id: &NodeId| {
            let first =
                self.module[id].operands.first().copied().filter(|_| passed.contains(&self.module[id].opcode()));
            first.or_else(|| self.step_back(id))
        };
        // A computation with several callers can lead back into itself.
        std::iter::successors(Some(id), back).take(self.module.nodes.len()).last().unwrap_or(id)
    }

    pub fn culprit(&self, id: NodeId, fault: &Fault) -> Culprit {
        let module = self.module;
        let own_name = module.framework_op(id).filter(|_| *fault == Fault::NotDonated);
        let product = module.product(id).filter(|_| {
            matches!(fault, Fault::WideProducts | Fault::UnalignedProducts | Fault::Replicated | Fault::OneHotProducts)
        });
        let shape = || shape_text(module.result_shape(id).first(), false).to_string();
        // What the compiler adds has no line of its own, and works for its neighbours.
        let neighbours = module.users(id).iter().chain(&module[id].operands);
        Culprit {
            name: own_name.map_or(module[id].name().into(), |name| name.replace("\\'", "'")),
            shape: product.map_or_else(shape, |product| format!("{}×{}×{}", product.m, product.n, product.k)),
            source: [&id].into_iter().chain(neighbours).find_map(|&id| module.source(id)),
        }
    }
}

fn compiled_for(module: &Module) -> DeviceKind {
    let is_for_gpu = |id: NodeId| {
        let config = module.backend_config(id);
        let has = |key: &str| memchr::memmem::find(config, key.as_bytes()).is_some();
        module[id].proto.custom_call_target.starts_with("__cu")
            || has("operation_queue_id")
            || has("fusion_backend_config")
    };
    if module.nodes.iter().any(|node| node.shape().is_tiled()) {
        DeviceKind::Tpu
    } else if (0..module.nodes.len()).any(is_for_gpu) {
        DeviceKind::Gpu
    } else {
        DeviceKind::Cpu
    }
}
