//! Looking rows up by multiplying a table with a one-hot array.

use super::subject::{MOVES, Subject};
use super::{Fault, Suspects};
use crate::hlo::NodeId;
use crate::timeline::DeviceKind;

/// The scope of the instructions of `jax.nn.one_hot`.
const ONE_HOT_SCOPE: &str = "jit(_one_hot)";

/// A TPU gathers slowly, and there such a product can be the better way.
pub(super) fn suspects(subject: &Subject) -> Suspects {
    let module = subject.module;
    let is_one_hot = |id: NodeId| module.framework_op(id).is_some_and(|name| name.contains(ONE_HOT_SCOPE));
    let takes_one_hot = |&id: &NodeId| {
        let operands = module.largest_product(id).map_or(&[][..], |(product, _)| &module[product].operands[..]);
        operands.iter().any(|&operand| is_one_hot(subject.maker(operand, &MOVES)))
    };
    let launched = subject.launched.iter().map(|(id, _)| *id).filter(|_| subject.kind != DeviceKind::Tpu);
    let (ids, others): (Vec<NodeId>, Vec<NodeId>) = launched.partition(takes_one_hot);
    Suspects {
        fault: Fault::OneHotProducts,
        ids,
        also_timed: others.into_iter().filter(|&id| is_one_hot(id)).collect(),
    }
}
