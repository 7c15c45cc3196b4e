//! A model that runs whole on each of several devices, on the same data.

use super::subject::Subject;
use super::{Fault, Suspects};
use crate::hlo::proto::Sharding;
use crate::hlo::{Module, NodeId};

/// The kind of a sharding that gives every device the whole array.
const REPLICATED: i32 = 0;

/// The products, if any. An optimiser's update has none, and data parallelism repeats it on purpose.
pub(super) fn suspects(subject: &Subject) -> Suspects {
    let is_repeated = is_same_on_all_devices(subject.module);
    let launched = subject.launched.iter().filter(|_| is_repeated);
    let (products, others): (Vec<_>, Vec<_>) =
        launched.partition(|(_, cost)| cost.is_some_and(|cost| cost.product_type.is_some()));
    let ids = |launched: Vec<&(NodeId, _)>| launched.into_iter().map(|(id, _)| *id).collect();
    Suspects { fault: Fault::Replicated, ids: ids(products), also_timed: ids(others) }
}

/// Whether all devices get the same arguments, and none learns which one it is or hears from another.
fn is_same_on_all_devices(module: &Module) -> bool {
    let parameters = module.entry.map_or(Vec::new(), |entry| module.parameters(entry));
    let has_whole = |&id: &NodeId| module[id].proto.sharding.as_deref().is_some_and(is_replicated);
    let tells_devices_apart = |id: NodeId| {
        ["partition-id", "replica-id", "infeed"].contains(&module[id].opcode()) || module.collective(id).is_some()
    };
    module.header.device_assignment.is_some_and(|devices| devices.replica_count == 1 && devices.computation_count > 1)
        && !parameters.is_empty()
        && parameters.iter().all(has_whole)
        && !(0..module.nodes.len()).any(tells_devices_apart)
}

fn is_replicated(sharding: &Sharding) -> bool {
    let has_no_axes = |named: &crate::hlo::proto::sharding::Named| {
        named.manual_axes.is_empty() && named.dimensions.iter().all(|dimension| dimension.axes.is_empty())
    };
    sharding.kind == REPLICATED && sharding.named.iter().all(has_no_axes)
}
