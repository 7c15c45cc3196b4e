//! tf.data pipelines: which stage the job is waiting for.

mod calls;
mod graph;
mod marks;
mod measure;
mod names;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::convert::notes::{Note, Notes};
use crate::run::{Host, Run};
use crate::timeline::{NamedPlane, Timeline};
use crate::xplane::PlaneKind;
use graph::Graph;
use marks::Marks;
use names::{stage_name, stage_path};

/// The input pipelines of a run.
#[derive(Clone, Debug)]
pub struct IteratorStats {
    /// Each pipeline's stages, every one before those that it reads from. The pipeline that is waited for most is first.
    pub stages: Vec<Stage>,
    /// What the user should know about these figures.
    pub notes: Vec<Note>,
}

/// One stage of a pipeline, over all its iterators and hosts.
#[derive(Clone, Debug, Default)]
pub struct Stage {
    /// The number of its pipeline, from 0.
    pub pipeline: usize,
    /// Such as `Iterator::Root::Prefetch::Map`. The inputs of an interleave, flat map or repeat are one stage, `[*]`.
    pub name: String,
    /// 0 for the stage that the job calls.
    pub depth: usize,
    /// The elements that were asked of it.
    pub calls: u64,
    /// The time in those calls.
    pub total_ps: u128,
    /// That time less what it spent in, or waiting for, the stages that it reads from.
    pub self_ps: u128,
    /// The time during which the job was waiting for it or its inputs.
    pub blocking_ps: u128,
    /// The part of that which is its own.
    pub self_blocking_ps: u128,
    /// Whether no stage of its pipeline keeps the job waiting longer.
    pub is_bottleneck: bool,
}

impl Stage {
    fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.total_ps += other.total_ps;
        self.self_ps += other.self_ps;
        self.blocking_ps += other.blocking_ps;
        self.self_blocking_ps += other.self_blocking_ps;
    }
}

/// A pipeline's stages by name, which sorts them as a tree.
type Pipeline = BTreeMap<Vec<String>, Stage>;

/// Works out the stages of each tf.data pipeline.
pub fn iterator_stats(run: &Run) -> Result<IteratorStats> {
    let mut pipelines = BTreeMap::<Vec<Vec<String>>, Pipeline>::new();
    let mut notes = Notes::default();
    let read_host = |host: &Host| {
        let timeline =
            Timeline::of_planes(host, |plane| plane.kind() == PlaneKind::Host && host.wants_device(&plane.name))?;
        let window_bytes = host.space.source().window_bytes;
        let planes = timeline.planes.iter().map(|plane| plane_pipelines(plane, window_bytes));
        Ok((planes.collect::<Result<Vec<_>>>()?, Notes::of_host(host)?))
    };
    run.map_hosts(read_host, |(planes, host_notes)| {
        notes.merge(host_notes);
        for new in planes.into_iter().flatten() {
            let same = pipelines.entry(new.keys().cloned().collect()).or_default();
            for (path, stage) in new {
                same.entry(path).or_default().add(&stage);
            }
        }
    })?;
    let mut pipelines: Vec<Pipeline> = pipelines.into_values().collect();
    pipelines.sort_by_key(|stages| std::cmp::Reverse(stages.values().map(|stage| stage.blocking_ps).max()));
    let mut stages = Vec::new();
    for (pipeline, tree) in pipelines.into_iter().enumerate() {
        let top = tree.keys().map(Vec::len).min().unwrap_or(0);
        let bottleneck =
            tree.iter().filter(|(_, stage)| stage.self_blocking_ps > 0).max_by_key(|(_, stage)| stage.self_blocking_ps);
        stages.extend(tree.iter().map(|(path, stage)| Stage {
            pipeline,
            name: stage_name(path),
            depth: path.len() - top,
            is_bottleneck: bottleneck.is_some_and(|(slowest, _)| slowest == path),
            ..stage.clone()
        }));
    }
    notes.filter_rows(run, Note::NoIterators, &mut stages, |stage| vec![&stage.name]);
    Ok(IteratorStats { stages, notes: notes.finish(run) })
}

/// One pass over the marks finds which iterator reads from which, and a second one measures them.
fn plane_pipelines(plane: &NamedPlane, window_bytes: usize) -> Result<Vec<Pipeline>> {
    let paths = plane.events.map(|metadata| stage_path(&metadata.name()));
    // Stages are numbered in the order of their names, so a consumer comes before its inputs.
    let stages: Vec<&Vec<String>> = paths.iter().flatten().collect::<BTreeSet<_>>().into_iter().collect();
    if stages.is_empty() {
        return Ok(Vec::new());
    }
    let numbers = paths.iter().map(|path| stages.binary_search(&path.as_ref()?).ok().map(|stage| stage as u32));
    let marks = Marks::read(plane, numbers, window_bytes)?;
    let graph = Graph::new(&stages, &marks)?;
    let mut pipelines = BTreeMap::<usize, Pipeline>::new();
    for (node, sums) in graph.nodes.iter().zip(measure::measure(&graph, &marks)?) {
        pipelines.entry(node.pipeline).or_default().insert(stages[node.stage as usize].clone(), sums);
    }
    Ok(pipelines.into_values().collect())
}
