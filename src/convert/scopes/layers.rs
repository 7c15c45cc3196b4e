//! Time by phase and by layer of the model.

use foldhash::HashSet;

use super::names::{Phase, differentiated_scope, merged_names, own_scopes, starred, without_number};
use super::tree::{Branch, Tree};
use crate::convert::ops::{OpStats, OpTime};
use crate::run::Selection;
use crate::timeline::{Op, Side};

/// The layer of what has no scope of the user's.
pub(in crate::convert) const NO_LAYER: &str = "(no scope)";

/// The time of a layer or a phase.
#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    /// Its own ops.
    pub self_ps: u128,
    /// Those and the ops of all that is within it, by [`Phase`].
    pub phase_ps: [u128; 4],
    /// The part of the total that is an estimate, since it is a share of a fusion that also works for others.
    pub estimated_ps: u128,
    /// The standard error of the total.
    pub error_ps: u128,
    /// The operations of the total, if any are known.
    pub flops: Option<u128>,
}

impl Share {
    /// The time of its ops and of all that is within it.
    pub fn total_ps(&self) -> u128 {
        self.phase_ps.iter().sum()
    }

    fn add(&mut self, other: Self) {
        self.self_ps += other.self_ps;
        self.phase_ps = std::array::from_fn(|phase| self.phase_ps[phase] + other.phase_ps[phase]);
        self.estimated_ps += other.estimated_ps;
        self.error_ps += other.error_ps;
        self.flops = self.flops.into_iter().chain(other.flops).reduce(u128::saturating_add);
    }
}

/// Reads names in the light of the others in a profile, which TensorFlow's need.
pub(in crate::convert) struct Model<'n> {
    /// The outermost scopes that have gradients.
    differentiated: HashSet<&'n str>,
    /// TensorFlow makes a scope of an op's name for its gradient and its reads.
    op_names: HashSet<&'n str>,
}

impl<'n> Model<'n> {
    pub fn new(names: impl Iterator<Item = &'n str> + Clone) -> Self {
        let scopes = names.clone().filter_map(differentiated_scope);
        Self {
            differentiated: scopes.filter_map(|scope| own_scopes(scope).first().copied()).collect(),
            op_names: names.filter(|name| !name.contains('(')).collect(),
        }
    }

    pub fn phase(&self, name: &str, instruction: &str) -> Phase {
        let is_differentiated = || self.differentiated.contains(own_scopes(name).first().unwrap_or(&name));
        match Phase::of(name, instruction) {
            Phase::Other if !self.differentiated.is_empty() && is_differentiated() => Phase::Forward,
            phase => phase,
        }
    }

    pub fn layer<'s>(&self, name: &'s str) -> Vec<&'s str> {
        let mut scopes = if name.starts_with("Iterator::") { vec!["(input pipeline)"] } else { own_scopes(name) };
        let own_name = differentiated_scope(name).unwrap_or(name);
        if own_name.rsplit_once('/').is_some_and(|(scope, _)| self.op_names.contains(scope)) {
            scopes.pop();
        }
        if scopes.is_empty() { vec![NO_LAYER] } else { scopes }
    }
}

/// Divides an amount by some weights, so that the parts add up to it exactly.
pub(in crate::convert) fn divided(amount: u128, weights: &[u128]) -> impl Iterator<Item = u128> {
    let whole = weights.iter().sum::<u128>().max(1);
    let mut given = 0;
    let mut weighed = 0;
    weights.iter().map(move |weight| {
        weighed += weight;
        let so_far = amount / whole * weighed + amount % whole * weighed / whole;
        so_far - std::mem::replace(&mut given, so_far)
    })
}

/// The names that an op works for, each with its weight.
fn weighted_names(op: &Op) -> (Vec<String>, Vec<u128>) {
    /// Each of up to six merged names gets a whole number of these.
    const PARTS: u128 = 60;
    let origins = op.detail.iter().flat_map(|detail| &detail.origins).filter(|(origin, _)| !origin.name.is_empty());
    let mut origins: Vec<(&str, u32)> = origins.map(|(origin, weight)| (origin.name.as_str(), *weight)).collect();
    if origins.is_empty() {
        origins.push((op.framework_op.as_deref().unwrap_or_default(), 1));
    }
    let each = |(name, weight): (&str, u32)| {
        let names = merged_names(name);
        let weight = (PARTS * u128::from(weight) / names.len() as u128).max(1);
        names.into_iter().map(move |name| (name, weight))
    };
    origins.into_iter().flat_map(each).unzip()
}

/// Calls `visit` on each selected share of each op, with the key that `key_of` gives its name and phase. A filter is
/// tried on the names of the op, and on the share's phase and layer. Returns whether each op has such a share.
fn for_each_share<K: PartialEq>(
    stats: &OpStats,
    selection: &Selection,
    key_of: impl Fn(&Model, &str, Phase) -> K,
    mut visit: impl FnMut(Side, &K, Share),
) -> Vec<bool> {
    let mut are_selected = vec![false; stats.ops.len()];
    let model = Model::new(stats.ops.iter().filter_map(|row| row.op.framework_op.as_deref()));
    for (OpTime { op, time }, is_selected) in stats.ops.iter().zip(&mut are_selected) {
        let (names, weights) = weighted_names(op);
        let phases: Vec<Phase> = names.iter().map(|name| model.phase(name, &op.name)).collect();
        let keys: Vec<K> = names.iter().zip(&phases).map(|(name, phase)| key_of(&model, name, *phase)).collect();
        let is_estimate = keys.iter().any(|key| *key != keys[0]);
        let flops = time.cost().flops.filter(|_| !op.is_container());
        let mut flop_parts = divided(flops.unwrap_or(0), &weights);
        let mut error_parts = divided(time.self_error_ps, &weights);
        for (((key, name), phase), self_ps) in keys.iter().zip(&names).zip(phases).zip(divided(time.self_ps, &weights))
        {
            let share = Share {
                self_ps,
                phase_ps: Phase::ALL.map(|other| if other == phase { self_ps } else { 0 }),
                estimated_ps: if is_estimate { self_ps } else { 0 },
                error_ps: error_parts.next().unwrap_or(0),
                flops: flops.and(flop_parts.next()),
            };
            let is_wanted = || {
                let paths = layer_paths(&model.layer(name));
                selection.wants_name(op.names().chain([phase.name()]).chain(paths.iter().map(String::as_str)))
            };
            if !selection.has_filter() || is_wanted() {
                *is_selected = true;
                visit(op.side, key, share);
            }
        }
    }
    are_selected
}

/// A layer's path as it is, and as its row has it if numbered siblings are joined.
fn layer_paths(scopes: &[&str]) -> [String; 2] {
    let joined = |scope: &&str| if without_number(scope) == *scope { scope.to_string() } else { starred(scope) };
    [scopes.join("/"), Vec::from_iter(scopes.iter().map(joined)).join("/")]
}

/// Whether each op has a share that a filter selects.
pub(in crate::convert) fn selected_ops(stats: &OpStats, selection: &Selection) -> Vec<bool> {
    for_each_share(stats, selection, |_, _, _| (), |_, (), _| {})
}

/// The phases of each side that has ops, in order.
pub fn phases(stats: &OpStats, selection: &Selection) -> Vec<(Side, Phase, Share)> {
    let mut sums = [None; 2];
    for_each_share(
        stats,
        selection,
        |_, _, phase| phase,
        |side, phase, share| {
            sums[side as usize].get_or_insert([Share::default(); 4])[*phase as usize].add(share);
        },
    );
    let sides = [Side::Device, Side::Host].into_iter().zip(sums);
    let rows = sides.flat_map(|(side, shares)| {
        Phase::ALL.into_iter().zip(shares.into_iter().flatten()).map(move |(phase, share)| (side, phase, share))
    });
    rows.collect()
}

/// The tree of the user's own scopes, in which numbered siblings are one.
pub fn layers(stats: &OpStats, selection: &Selection) -> Vec<Branch<Share>> {
    let mut numbered = Tree::<Share>::default();
    let key_of = |model: &Model, name: &str, _| model.layer(name).into_iter().map(String::from).collect::<Vec<_>>();
    for_each_share(stats, selection, key_of, |side, layer, share| {
        let add =
            |sum: &mut Share, is_own: bool| sum.add(Share { self_ps: if is_own { share.self_ps } else { 0 }, ..share });
        numbered.add_path(side, layer.iter().map(String::as_str), add);
    });
    let mut tree = Tree::default();
    tree.merge(numbered, true, Share::add);
    tree.into_branches(Share::total_ps)
}
