//! Trees of named paths, with sums on each node.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::names::{starred, without_number};
use crate::timeline::Side;

/// A node of a tree. A list of them is in reading order: each before those within it, and siblings by falling time.
#[derive(Clone, Debug)]
pub struct Branch<T> {
    /// Where its ops ran.
    pub side: Side,
    /// The last part of its path.
    pub name: String,
    /// 0 at the top.
    pub depth: usize,
    /// The place in the list of the node that it is within.
    pub parent: Option<usize>,
    /// Its figures.
    pub sums: T,
}

impl<T> Branch<T> {
    /// The names from the top down to this one. `all` is the list that it is in.
    pub fn names<'b>(&'b self, all: &'b [Self]) -> Vec<&'b str> {
        let upwards = std::iter::successors(Some(self), |branch| Some(&all[branch.parent?]));
        let mut names: Vec<&str> = upwards.map(|branch| branch.name.as_str()).collect();
        names.reverse();
        names
    }

    /// Keeps the wanted nodes, and those that they are within.
    pub(in crate::convert) fn retain(all: Vec<Self>, are_wanted: &[bool]) -> Vec<Self> {
        let mut are_kept = are_wanted.to_vec();
        for (place, branch) in all.iter().enumerate().rev() {
            if let Some(parent) = branch.parent {
                are_kept[parent] |= are_kept[place];
            }
        }
        let mut kept = Vec::new();
        let mut places = Vec::with_capacity(all.len());
        for (branch, is_kept) in all.into_iter().zip(are_kept) {
            let parent = branch.parent.map(|parent| places[parent]);
            places.push(kept.len());
            kept.extend(is_kept.then_some(Self { parent, ..branch }));
        }
        kept
    }
}

/// A tree for each side. A node comes after its parent.
pub(in crate::convert) struct Tree<T> {
    nodes: Vec<Node<T>>,
}

#[derive(Default)]
struct Node<T> {
    children: BTreeMap<String, usize>,
    sums: T,
}

impl<T: Default> Default for Tree<T> {
    fn default() -> Self {
        Self { nodes: vec![Node::default(), Node::default()] }
    }
}

impl<T: Default> Tree<T> {
    pub fn root(side: Side) -> usize {
        side as usize
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.iter().all(|node| node.children.is_empty())
    }

    /// The child with a name, which is made if it is missing.
    pub fn child(&mut self, parent: usize, name: &str) -> usize {
        if let Some(&known) = self.nodes[parent].children.get(name) {
            return known;
        }
        let new = self.nodes.len();
        self.nodes[parent].children.insert(name.into(), new);
        self.nodes.push(Node::default());
        new
    }

    pub fn sums(&mut self, node: usize) -> &mut T {
        &mut self.nodes[node].sums
    }

    /// Calls `add` on the sums of each node of a path, and says which is the last.
    pub fn add_path<'n>(
        &mut self,
        side: Side,
        names: impl IntoIterator<Item = &'n str>,
        mut add: impl FnMut(&mut T, bool),
    ) {
        let mut at = Self::root(side);
        let mut names = names.into_iter().peekable();
        while let Some(name) = names.next() {
            at = self.child(at, name);
            add(self.sums(at), names.peek().is_none());
        }
    }

    /// Adds another tree. With `joins_numbered`, siblings such as `layer_0` and `layer_1` become one `layer_*`.
    pub fn merge(&mut self, mut other: Self, joins_numbered: bool, add: impl Fn(&mut T, T)) {
        let mut pending = vec![(0, vec![0]), (1, vec![1])];
        while let Some((ours, theirs)) = pending.pop() {
            let mut by_stem = BTreeMap::<String, Vec<(String, usize)>>::new();
            for node in theirs {
                add(self.sums(ours), std::mem::take(other.sums(node)));
                for (name, child) in std::mem::take(&mut other.nodes[node].children) {
                    let stem = if joins_numbered { without_number(&name) } else { &name };
                    by_stem.entry(stem.into()).or_default().push((name, child));
                }
            }
            for siblings in by_stem.into_values() {
                let names = siblings.iter().map(|(name, _)| name.as_str());
                let last = names.clone().max().unwrap_or_default();
                let name = if names.clone().all(|name| name == last) { last.into() } else { starred(last) };
                pending.push((self.child(ours, &name), siblings.iter().map(|(_, child)| *child).collect()));
            }
        }
    }

    pub fn into_branches(mut self, weight: impl Fn(&T) -> u128) -> Vec<Branch<T>> {
        let mut branches = Vec::<Branch<T>>::new();
        for side in [Side::Device, Side::Host] {
            let mut pending = self.take_children(Self::root(side), None, &weight);
            while let Some((name, node, parent)) = pending.pop() {
                pending.extend(self.take_children(node, Some(branches.len()), &weight));
                let depth = parent.map_or(0, |parent| branches[parent].depth + 1);
                branches.push(Branch { side, name, depth, parent, sums: std::mem::take(self.sums(node)) });
            }
        }
        branches
    }

    /// The heaviest comes last.
    fn take_children(
        &mut self,
        node: usize,
        place: Option<usize>,
        weight: impl Fn(&T) -> u128,
    ) -> Vec<(String, usize, Option<usize>)> {
        let children = std::mem::take(&mut self.nodes[node].children).into_iter();
        let mut children: Vec<_> = children.map(|(name, child)| (name, child, place)).collect();
        children.sort_by_key(|(_, child, _)| Reverse(weight(&self.nodes[*child].sums)));
        children.reverse();
        children
    }
}
