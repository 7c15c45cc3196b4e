//! The times of each stage. All of them are lengths of sets of instants, so those of the slabs add up.

use anyhow::Result;
use foldhash::HashMap;

use super::Stage;
use super::calls::{Call, Wait, calls_and_waits};
use super::graph::Graph;
use super::marks::Marks;
use crate::timeline::spans::Coverage;
use crate::xplane::Timespan;

/// The spans of an iterator or of a node within a slab.
#[derive(Clone, Default)]
struct Spans {
    /// An iterator's calls. For a node, when its consumer was in a call of it or waiting for an element that it made.
    own: Vec<Timespan>,
    /// When it was in its inputs, or waiting for them.
    inputs: Vec<Timespan>,
}

/// The sums of each node of the graph.
pub(super) fn measure(graph: &Graph, marks: &Marks) -> Result<Vec<Stage>> {
    let mut stages = vec![Stage::default(); graph.nodes.len()];
    let read = |slab: Timespan, lines| {
        let (calls, mut waits) = calls_and_waits(lines);
        waits.retain(|wait| slab.includes(wait.span));
        let crossing = graph.crossing_waits.iter();
        waits.extend(crossing.filter_map(|wait| Some(Wait { span: wait.span.intersection(slab)?, ..*wait })));
        measure_slab(graph, slab, &calls, &waits)
    };
    marks.sweep(read, |parts| {
        for (stage, part) in stages.iter_mut().zip(parts) {
            stage.add(&part);
        }
    })?;
    Ok(stages)
}

fn measure_slab(graph: &Graph, slab: Timespan, calls: &[Call], waits: &[Wait]) -> Vec<Stage> {
    let mut stages = vec![Stage::default(); graph.nodes.len()];
    let mut of_nodes = vec![Spans::default(); graph.nodes.len()];
    let mut of_iterators = HashMap::<usize, Spans>::default();
    let by_element: HashMap<_, _> = waits.iter().map(|wait| ((wait.id, wait.element), wait.span)).collect();
    for call in calls {
        let index = graph.by_stage_and_id[&(call.stage, call.id)];
        let iterator = &graph.iterators[index];
        let begin_ps = call.span.begin_ps();
        let begins_here = slab.begin_ps() <= begin_ps && (begin_ps < slab.end_ps() || slab.end_ps() == i64::MAX);
        stages[iterator.node].calls += u64::from(begins_here);
        let Some(span) = call.span.intersection(slab) else { continue };
        of_iterators.entry(index).or_default().own.push(span);
        let awaited = match call.consumer.zip(call.element) {
            Some(key) => by_element.get(&key).and_then(|wait| wait.intersection(span)),
            None => Some(span),
        };
        of_nodes[iterator.node].own.extend(awaited);
        if let Some(consumer) = iterator.consumer {
            of_iterators.entry(consumer).or_default().inputs.extend(awaited);
        }
    }
    // The making of an element that began before the capture was not recorded, but the wait for it is its input's.
    for wait in waits {
        if let Some(&first_ps) = graph.first_made_ps.get(&wait.id)
            && let Some(&index) = graph.by_id.get(&wait.id)
            && wait.span.begin_ps() < first_ps
        {
            let unseen = Timespan::between(wait.span.begin_ps(), first_ps.min(wait.span.end_ps()));
            of_iterators.entry(index).or_default().inputs.push(unseen);
        }
    }
    for (index, Spans { own, inputs }) in of_iterators {
        let node = graph.iterators[index].node;
        of_nodes[node].inputs.extend(&inputs);
        for (span, inputs_ps) in own.iter().zip(Coverage::from(inputs).measure(&own)) {
            stages[node].total_ps += u128::from(span.duration_ps());
            stages[node].self_ps += u128::from(span.duration_ps() - inputs_ps);
        }
    }
    let mut blocking = Vec::<Coverage>::new();
    for ((node, stage), Spans { own, inputs }) in graph.nodes.iter().zip(&mut stages).zip(of_nodes) {
        let awaited = Coverage::from(own);
        let blocks = match node.consumer.and_then(|consumer| blocking.get(consumer)) {
            Some(above) => above.intersection(&awaited),
            None => awaited,
        };
        stage.blocking_ps = blocks.total_ps().into();
        stage.self_blocking_ps = blocks.difference(&inputs.into()).total_ps().into();
        blocking.push(blocks);
    }
    stages
}
