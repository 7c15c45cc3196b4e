//! Collectives: what they send, and what they cost the device.

use super::{Cost, Estimator};
use crate::hlo::proto::Shape;
use crate::hlo::{Collective, Module, NodeId};

/// What one device contributes to a collective, in the terms of NCCL's benchmarks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    /// The size of the whole array: the result of an all-gather, and else the operands.
    pub bytes: f64,
    /// What each device's link has to carry for it, if the number of devices is known.
    pub bus_bytes: Option<f64>,
}

impl Module {
    /// An instruction's result, without the operands and contexts that the start of an asynchronous op returns with it.
    pub fn result_shape(&self, id: NodeId) -> &Shape {
        let has_operands_first = matches!(self[id].opcode(), "all-gather-start" | "collective-permute-start");
        self[id].shape().tuple_shapes.get(1).filter(|_| has_operands_first).unwrap_or(self[id].shape())
    }

    /// What an instruction sends, if it is a collective or starts one.
    pub fn transfer(&self, id: NodeId) -> Option<Transfer> {
        let is_wait = |id: NodeId| self[id].is_wait();
        let id = Some(id).filter(|&id| !is_wait(id)).map(|id| self.innermost(id)).filter(|&id| !is_wait(id))?;
        let operand_bytes = super::operand_bytes(self, id);
        let first_operand_bytes = self[id].operands.first().map_or(0.0, |&operand| self[operand].shape().bytes());
        let kind = self.collective(id)?;
        let bytes = match kind {
            Collective::AllGather => self.result_shape(id).bytes(),
            // Its other operands are the output and the offsets. How much of the input is sent is known only at run time.
            Collective::RaggedAllToAll => first_operand_bytes,
            Collective::SendOrReceive | Collective::Barrier | Collective::Unspecified => return None,
            _ => operand_bytes,
        };
        Some(Transfer { bytes, bus_bytes: kind.bus_passes(self.group_size(id)).map(|passes| passes * bytes) })
    }

    /// The instruction that starts what this one awaits, or else this one.
    pub(crate) fn start_of(&self, id: NodeId) -> NodeId {
        let earlier = |&id: &NodeId| self[id].operands.first().copied().filter(|_| self[id].is_wait());
        std::iter::successors(Some(id), earlier).last().unwrap_or(id)
    }

    /// The names of the mesh axes along which a collective's groups lie, if it states them.
    pub(crate) fn mesh_axes(&self, id: NodeId) -> Option<String> {
        let groups = self[self.innermost(id)].proto.mesh_groups.as_ref()?;
        let axes = &groups.mesh.as_ref()?.axes;
        let names = groups.axes.iter().map(|axis| Some(axes.get(usize::try_from(axis.index).ok()?)?.name.as_str()));
        let names: Vec<&str> = names.collect::<Option<_>>()?;
        // XLA makes such names up where it has only the numbers of the devices.
        let is_made_up = |name: &&str| name.strip_prefix("axis_").is_some_and(|number| number.parse::<u32>().is_ok());
        (!names.is_empty() && !names.iter().any(is_made_up)).then(|| names.join(","))
    }

    /// The number of devices that it is compiled for, if it says.
    pub(crate) fn device_count(&self) -> Option<f64> {
        self.header.device_assignment.map(|all| f64::from(all.replica_count) * f64::from(all.computation_count))
    }

    /// The number of devices in each group of a collective.
    pub(crate) fn group_size(&self, id: NodeId) -> Option<f64> {
        let id = self.innermost(id);
        let proto = &self[id].proto;
        let list = proto.device_list.as_deref();
        let listed = proto.replica_groups.first().or(list.and_then(|list| list.replica_groups.first()));
        let compact = proto.iota_groups.as_deref().or(list.and_then(|list| list.iota_groups.as_ref()));
        let on_mesh = proto.mesh_groups.as_ref().and_then(|groups| {
            let size = |axis: &crate::hlo::proto::AxisRef| {
                let whole = groups.mesh.as_ref()?.axes.get(usize::try_from(axis.index).ok()?)?.size;
                Some(axis.sub_axis.map_or(whole, |part| part.size) as f64)
            };
            groups.axes.iter().map(size).product()
        });
        // No groups at all means every device.
        let all = self.device_count();
        let stated =
            listed.map(|group| group.replica_ids.len() as f64).or(compact.map(|groups| groups.group_size as f64));
        stated.or(on_mesh).or(all).filter(|&devices| devices >= 1.0)
    }
}

pub(super) fn cost(estimator: &mut Estimator, id: NodeId) -> Option<Cost> {
    let module = estimator.module;
    let node = &estimator.module[id];
    module.transfer(id)?;
    let moved = Cost { bytes: super::operand_bytes(module, id) + module.result_shape(id).bytes(), ..Cost::default() };
    Some(if node.callees.is_empty() {
        moved
    } else {
        moved.with_work(estimator.called(id, 0)?, node.shape().elements())
    })
}
