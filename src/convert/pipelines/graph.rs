//! Which iterator reads from which, and the pipelines that they make up.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::calls::{Wait, calls_and_waits};
use super::marks::Marks;
use super::names::{consumer_names, reads_from};
use crate::xplane::Timespan;

/// A stage of one pipeline.
pub(super) struct Node {
    pub pipeline: usize,
    pub stage: u32,
    /// The index of the node that reads from it.
    pub consumer: Option<usize>,
}

pub(super) struct DataIterator {
    stage: u32,
    /// The index of the iterator that the job calls.
    root: usize,
    /// The index of the iterator that reads from it.
    pub consumer: Option<usize>,
    pub node: usize,
}

#[derive(Default)]
pub(super) struct Graph {
    /// By pipeline, and then by stage.
    pub nodes: Vec<Node>,
    pub iterators: Vec<DataIterator>,
    pub by_stage_and_id: HashMap<(u32, u64), usize>,
    pub by_id: HashMap<u64, usize>,
    /// By a consumer's id, when the first recorded element for it began to be made.
    pub first_made_ps: HashMap<u64, i64>,
    /// The waits that reach into several slabs, of which only one has the mark that names the element.
    pub crossing_waits: Vec<Wait>,
}

/// An iterator's stage and id, and a consumer that one of its calls had.
type Link = (u32, u64, Option<u64>);

impl Graph {
    pub fn new(stages: &[&Vec<String>], marks: &Marks) -> Result<Self> {
        let mut graph = Self::default();
        let mut links = HashSet::<Link>::default();
        let read = |slab: Timespan, lines| {
            let (calls, mut waits) = calls_and_waits(lines);
            let links: HashSet<Link> = calls.iter().map(|call| (call.stage, call.id, call.consumer)).collect();
            let made = calls.iter().filter_map(|call| Some((call.element.and(call.consumer)?, call.span.begin_ps())));
            let mut first_made_ps = HashMap::default();
            keep_earliest(&mut first_made_ps, made);
            waits.retain(|wait| !slab.includes(wait.span));
            (links, first_made_ps, waits)
        };
        marks.sweep(read, |(own_links, first_made_ps, waits)| {
            links.extend(own_links);
            keep_earliest(&mut graph.first_made_ps, first_made_ps);
            graph.crossing_waits.extend(waits);
        })?;
        graph.add_iterators(stages, links.into_iter().collect());
        graph.add_nodes();
        Ok(graph)
    }

    fn add_iterators(&mut self, stages: &[&Vec<String>], mut links: Vec<Link>) {
        // Shorter names first, so that a consumer comes before its inputs, and ids that form a cycle do no harm.
        links.sort_by_key(|&link| (stages[link.0 as usize].len(), link));
        let mut first_of_stage = HashMap::<u32, usize>::default();
        for links in links.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let (stage, id, _) = links[0];
            let path = stages[stage as usize];
            let is_consumer = |&index: &usize| reads_from(stages[self.iterators[index].stage as usize], path);
            let by_name = || {
                let stage = |name: Vec<String>| stages.binary_search(&&name).ok();
                consumer_names(path).find_map(|name| first_of_stage.get(&(stage(name)? as u32)).copied())
            };
            let mut named = links.iter().filter_map(|&(.., consumer)| self.by_id.get(&consumer?).copied());
            let consumer = named.find(is_consumer).or_else(by_name);
            let index = self.iterators.len();
            let root = consumer.map_or(index, |consumer| self.iterators[consumer].root);
            self.by_id.insert(id, index);
            self.by_stage_and_id.insert((stage, id), index);
            first_of_stage.entry(stage).or_insert(index);
            self.iterators.push(DataIterator { stage, root, consumer, node: 0 });
        }
    }

    /// Each epoch makes new iterators. Those with the same stages, or with some cut off, are one pipeline.
    fn add_nodes(&mut self) {
        let mut shapes = BTreeMap::<usize, BTreeSet<u32>>::new();
        for iterator in &self.iterators {
            shapes.entry(iterator.root).or_default().insert(iterator.stage);
        }
        let distinct: Vec<&BTreeSet<u32>> = shapes.values().collect::<BTreeSet<_>>().into_iter().collect();
        let widest = |shape: &BTreeSet<u32>| {
            let first = distinct.partition_point(|other| other.first() < shape.first());
            let same_root = (first..distinct.len()).take_while(|&wide| distinct[wide].first() == shape.first());
            same_root.filter(|&wide| distinct[wide].is_superset(shape)).max_by_key(|&wide| distinct[wide].len())
        };
        let pipelines: BTreeMap<_, _> = distinct.iter().filter_map(|&shape| Some((shape, widest(shape)?))).collect();
        let key_of = |iterator: &DataIterator| (pipelines[&shapes[&iterator.root]], iterator.stage);
        let keys: Vec<(usize, u32)> = self.iterators.iter().map(key_of).collect::<BTreeSet<_>>().into_iter().collect();
        self.nodes = keys.iter().map(|&(pipeline, stage)| Node { pipeline, stage, consumer: None }).collect();
        for index in 0..self.iterators.len() {
            let own_key = key_of(&self.iterators[index]);
            let node = keys.partition_point(|key| *key < own_key);
            let consumer = self.iterators[index].consumer.map(|consumer| self.iterators[consumer].node);
            self.iterators[index].node = node;
            self.nodes[node].consumer = self.nodes[node].consumer.or(consumer);
        }
    }
}

fn keep_earliest(earliest_ps: &mut HashMap<u64, i64>, instants: impl IntoIterator<Item = (u64, i64)>) {
    for (id, at_ps) in instants {
        earliest_ps.entry(id).and_modify(|first_ps| *first_ps = at_ps.min(*first_ps)).or_insert(at_ps);
    }
}
