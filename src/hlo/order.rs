//! The orders in which XLA prints instructions and computations. Finding them also finds cycles.

use anyhow::{Result, bail, ensure};

use super::module::{Module, Node, NodeId};

/// Real programs nest calls a few dozen deep. Below this limit, walking them by recursion is safe.
const MAX_CALL_DEPTH: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    New,
    Open,
    Done,
}

/// Depth first from each of `roots`, without recursion. `finish` gets each item after all its children. Returns an item
/// that is part of a cycle, if there is one.
fn depth_first<C: Iterator<Item = usize>>(
    count: usize,
    roots: impl Iterator<Item = usize>,
    children: impl Fn(usize) -> C,
    mut finish: impl FnMut(usize),
) -> Option<usize> {
    let mut marks = vec![Mark::New; count];
    let mut path = Vec::new();
    for root in roots {
        let mut next = Some(root);
        loop {
            match next.map(|item| (item, marks[item])) {
                Some((item, Mark::Open)) => return Some(item),
                Some((item, Mark::New)) => {
                    marks[item] = Mark::Open;
                    path.push((item, children(item)));
                }
                Some((_, Mark::Done)) => {}
                None => {
                    if let Some((item, _)) = path.pop() {
                        marks[item] = Mark::Done;
                        finish(item);
                    }
                }
            }
            let Some((_, rest)) = path.last_mut() else { break };
            next = rest.next();
        }
    }
    None
}

/// The instructions of one computation, the first of which has the id `start`, each after those that it depends on.
pub(super) fn post_order(nodes: &[Node], start: NodeId) -> Result<Vec<NodeId>> {
    let mut is_used = vec![false; nodes.len()];
    for operand in nodes.iter().flat_map(|node| &node.operands) {
        is_used[operand - start] = true;
    }
    // The second part adds nothing, save the instructions of a cycle that nothing else uses.
    let roots = (0..nodes.len()).filter(|&place| !is_used[place]).chain(0..nodes.len());
    let inputs = |place: usize| {
        nodes[place].control_predecessors.iter().rev().chain(&nodes[place].operands).map(|id| id - start)
    };
    let mut order = Vec::with_capacity(nodes.len());
    if let Some(place) = depth_first(nodes.len(), roots, inputs, |place| order.push(start + place)) {
        bail!("instruction {} is part of a cycle: it depends on itself", nodes[place].name());
    }
    Ok(order)
}

fn callees(module: &Module, computation: usize) -> impl Iterator<Item = usize> {
    module.nodes[module.computations[computation].nodes.clone()].iter().flat_map(|node| node.callees.iter().copied())
}

pub(super) fn check_calls(module: &Module) -> Result<()> {
    let count = module.computations.len();
    let mut depths = vec![0; count];
    let finish = |index| depths[index] = 1 + callees(module, index).map(|callee| depths[callee]).max().unwrap_or(0);
    if let Some(index) = depth_first(count, 0..count, |index| callees(module, index), finish) {
        bail!("computation {} is part of a cycle: it calls itself", module.computations[index].name);
    }
    ensure!(
        depths.into_iter().all(|depth| depth <= MAX_CALL_DEPTH),
        "its calls are nested more than {MAX_CALL_DEPTH} deep"
    );
    Ok(())
}

impl Module {
    /// The indices of the computations, each after those that it calls.
    pub fn computation_order(&self) -> Vec<usize> {
        let mut uncalled: Vec<usize> =
            (0..self.computations.len()).filter(|&index| self.computations[index].caller.is_none()).collect();
        uncalled.sort_by_key(|&index| self.computations[index].id);
        let mut order = Vec::new();
        depth_first(
            self.computations.len(),
            uncalled.into_iter(),
            |index| callees(self, index),
            |index| order.push(index),
        );
        order
    }
}
