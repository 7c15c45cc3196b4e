//! Which part of the model the time went to, going by the names of ops.

mod layers;
mod names;
mod tree;

use super::ops::{OpStats, Time};
pub(super) use layers::selected_ops;
pub(super) use layers::{Model, NO_LAYER, divided};
pub use layers::{Share, layers, phases};
pub(super) use names::MAX_DEPTH;
pub use names::Phase;
pub(crate) use names::scope_names;
pub use tree::Branch;
pub(super) use tree::Tree;

/// The tree of name scopes as they are recorded, whose leaves are framework ops. A node's `total_ps` is the self time
/// of all ops within it, and its `self_ps` that of the ops with exactly its path.
pub fn scope_tree(stats: &OpStats) -> Vec<Branch<Time>> {
    let mut tree = Tree::<Time>::default();
    for row in &stats.ops {
        tree.add_path(row.op.side, scope_names(&row.op), |sum, is_own| {
            let self_ps = if is_own { row.time.self_ps } else { 0 };
            let mut share = row.time.clone();
            share.total_ps = row.time.self_ps;
            share.self_ps = self_ps;
            sum.add_op(&row.op, &share);
        });
    }
    tree.into_branches(|time| time.total_ps)
}
