//! The instructions around one.

use std::collections::VecDeque;

use super::module::{Module, NodeId};

/// The users of an instruction that has more than this many would swamp its neighbourhood.
const MOST_USERS_TO_FOLLOW: usize = 16;

impl Module {
    /// The outermost fusion that an instruction is in, or the instruction itself.
    pub fn outside_fusions(&self, id: NodeId) -> NodeId {
        let fusion = |&id: &NodeId| {
            self.computations[self[id].computation].caller.filter(|&caller| self[caller].fused().is_some())
        };
        std::iter::successors(Some(id), fusion).last().unwrap_or(id)
    }

    /// For each instruction, whether it is at most `radius` operands, users or calls from `centre`. A fusion counts as
    /// one instruction, and what is within it is not marked.
    pub fn neighbourhood(&self, centre: NodeId, radius: usize) -> Vec<bool> {
        let centre = self.outside_fusions(centre);
        let mut is_near = vec![false; self.nodes.len()];
        let mut queue = VecDeque::from([(centre, 0)]);
        is_near[centre] = true;
        while let Some((id, distance)) = queue.pop_front().filter(|(_, distance)| *distance < radius) {
            let node = &self[id];
            let is_centre = id == centre;
            // A tuple gathers unrelated values, and a constant feeds unrelated users.
            let operands = node.operands.iter().filter(|_| is_centre || node.opcode() != "tuple");
            let follows_users =
                is_centre || (node.opcode() != "constant" && self.users(id).len() <= MOST_USERS_TO_FOLLOW);
            let roots =
                node.callees.iter().filter(|_| node.fused().is_none()).map(|&callee| &self.computations[callee].root);
            for &next in operands.chain(self.users(id).iter().filter(|_| follows_users)).chain(roots) {
                if !std::mem::replace(&mut is_near[next], true) {
                    queue.push_back((next, distance + 1));
                }
            }
        }
        is_near
    }
}
