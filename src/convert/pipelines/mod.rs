//! tf.data pipelines: which stage the job is waiting for.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use foldhash::HashMap;

use crate::convert::notes::{Note, Notes};
use crate::run::{Host, Run};
use crate::timeline::spans::{Coverage, parents};
use crate::timeline::{NamedPlane, Pick, Timeline};
use crate::xplane::StatType::{ElementId, Id, ParentId};
use crate::xplane::{Line, Piece, PlaneKind, Row, Timespan, Value};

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

/// A pipeline's stages by name, which sorts them as a tree.
type Pipeline = BTreeMap<Vec<String>, Stage>;

/// Works out the stages of each tf.data pipeline.
pub fn iterator_stats(run: &Run) -> Result<IteratorStats> {
    let (mut pipelines, mut notes) = (BTreeMap::<Vec<Vec<String>>, Pipeline>::new(), Notes::default());
    let read_host = |host: &Host| {
        let timeline =
            Timeline::of_planes(host, |plane| plane.kind() == PlaneKind::Host && host.wants_device(&plane.name))?;
        Ok((timeline.planes.iter().map(plane_pipelines).collect::<Result<Vec<_>>>()?, Notes::of_host(host)?))
    };
    run.map_hosts(read_host, |(planes, host_notes)| {
        notes.merge(host_notes);
        for new in planes.into_iter().flatten() {
            let same = pipelines.entry(new.keys().cloned().collect()).or_default();
            for (path, stage) in new {
                let sum = same.entry(path).or_default();
                sum.calls += stage.calls;
                sum.total_ps += stage.total_ps;
                sum.self_ps += stage.self_ps;
                sum.blocking_ps += stage.blocking_ps;
                sum.self_blocking_ps += stage.self_blocking_ps;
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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum What {
    /// A background thread makes the element with this id, and calls the stage before it to do so.
    Produce(u64),
    /// A call of an iterator: its stage, its id and its consumer's id.
    Call(u32, u64, Option<u64>),
    /// The call that this is in hands out the element with this id.
    Consume(u64),
}

struct Call {
    span: Timespan,
    stage: u32,
    id: u64,
    consumer: Option<u64>,
    /// The element that it is part of making, if it runs in the background.
    element: Option<u64>,
}

/// The parts of an iterator's name, with the numbers of inputs that come and go replaced by `*`.
fn stage_path(name: &str) -> Option<Vec<String>> {
    let part = |part: &str| match part.split_once('[') {
        Some((kind, _)) if ["Interleave", "FlatMap", "Repeat"].iter().any(|word| kind.contains(word)) => {
            format!("{kind}[*]")
        }
        _ => part.to_owned(),
    };
    let with_owner = |own: &str| owner_of(own).map(Into::into).into_iter().chain([part(own)]);
    name.starts_with("Iterator::").then(|| name.split("::").flat_map(with_owner).collect())
}

/// A cache or a snapshot calls a helper, which is named as if it stood beside that stage and not below it.
fn owner_of(part: &str) -> Option<&str> {
    match part {
        "SnapshotWriter" | "SnapshotReader" | "SnapshotPassthrough" => Some("Snapshot"),
        _ => part.strip_suffix("Impl").filter(|owner| owner.ends_with("Cache")),
    }
}

/// The name that a path has in the profile.
fn stage_name(path: &[String]) -> String {
    let is_added = |place: usize| path.get(place + 1).is_some_and(|next| owner_of(next).is_some());
    (0..path.len()).filter(|&place| !is_added(place)).map(|place| path[place].as_str()).collect::<Vec<_>>().join("::")
}

/// An input's name has its consumer's with an index added, as in `Zip[1]::Map`.
fn reads_from(consumer: &[String], input: &[String]) -> bool {
    consumer.len() < input.len() && consumer.iter().zip(input).all(|(ours, theirs)| theirs.starts_with(ours.as_str()))
}

/// The names of the stages above one, nearest first.
fn consumer_names(input: &[String]) -> impl std::iter::Iterator<Item = Vec<String>> {
    (1..input.len()).rev().flat_map(|length| {
        let (last, above) = (&input[length - 1], &input[..length - 1]);
        [last.as_str(), last.split('[').next().unwrap_or(last)].map(|last| [above, &[last.to_owned()]].concat())
    })
}

fn plane_pipelines(plane: &NamedPlane) -> Result<Vec<Pipeline>> {
    let NamedPlane { events, stats, .. } = plane;
    let paths = events.map(|metadata| stage_path(&metadata.name()));
    let stages: Vec<&Vec<String>> = paths.iter().flatten().collect::<BTreeSet<_>>().into_iter().collect();
    let by_name = events.iter().zip(&paths).map(|(metadata, path)| match path {
        Some(path) => stages.binary_search(&path).ok().map(|stage| What::Call(stage as u32, 0, None)),
        None if metadata.name_bytes.ends_with(b"Produce") => Some(What::Produce(0)),
        None => metadata.name_bytes.ends_with(b"Consume").then_some(What::Consume(0)),
    });
    let by_name: Vec<Option<What>> = by_name.collect();
    let pick = |piece: &Piece, row: &Row, span: Timespan| {
        let Some(what) = by_name[row.name()] else { return Ok(None) };
        let [id, consumer, element] = stats.pick(piece.stats_of(row), [Id, ParentId, ElementId])?.map(Value::bits);
        let what = match what {
            // Without ids, all calls of a stage are those of one iterator.
            What::Call(stage, ..) => Some(What::Call(stage, id.unwrap_or(stage.into()), consumer)),
            What::Produce(_) => element.map(What::Produce),
            What::Consume(_) => element.map(What::Consume),
        };
        Ok(plane.clip(span).zip(what))
    };
    let (mut calls, mut waits) = (Vec::new(), HashMap::<(u64, u64), Timespan>::default());
    let picked = plane.scan(&Pick { lines: plane.plane.lines.len(), wanted: |_: &Line| !stages.is_empty(), pick })?;
    for mut line in picked.into_lines() {
        line.sort();
        for (&(span, what), parent) in line.iter().zip(parents(line.iter().map(|(span, _)| *span))) {
            match (what, parent.map(|parent| line[parent])) {
                (What::Consume(element), Some((call_span, What::Call(_, id, _)))) => {
                    _ = waits.insert((id, element), call_span)
                }
                (What::Call(stage, id, consumer), parent) => {
                    let (consumer, element) = match parent {
                        Some((_, What::Produce(element))) => (consumer, Some(element)),
                        Some((_, What::Call(_, caller, _))) => (consumer.or(Some(caller)), None),
                        _ => (consumer, None),
                    };
                    calls.push(Call { span, stage, id, consumer, element });
                }
                _ => {}
            }
        }
    }
    Ok(build_pipelines(&stages, calls, &waits))
}

/// One iterator's calls.
struct Iterator<'c> {
    calls: &'c [Call],
    /// The index of the iterator that reads from it.
    consumer: Option<usize>,
    /// The index of the iterator that the job calls.
    root: usize,
    /// When its consumer was in a call of it, or waiting for an element that it was making.
    awaited: Vec<Timespan>,
    /// When it waited for an element whose making began before the capture, and so was not recorded.
    awaiting_unseen: Vec<Timespan>,
}

fn build_pipelines(
    stages: &[&Vec<String>],
    mut calls: Vec<Call>,
    waits: &HashMap<(u64, u64), Timespan>,
) -> Vec<Pipeline> {
    // Shorter names first, so that a consumer comes before its inputs, and ids that form a cycle do no harm.
    calls.sort_by_key(|call| (stages[call.stage as usize].len(), call.stage, call.id, call.span));
    let (mut iterators, mut by_id) = (Vec::<Iterator>::new(), HashMap::<u64, usize>::default());
    let mut first_of_stage = BTreeMap::<u32, usize>::new();
    for calls in calls.chunk_by(|a, b| (a.stage, a.id) == (b.stage, b.id)) {
        let path = stages[calls[0].stage as usize];
        let is_consumer = |&index: &usize| reads_from(stages[iterators[index].calls[0].stage as usize], path);
        let by_name = || {
            let stage = |name: Vec<String>| stages.binary_search(&&name).ok();
            consumer_names(path).find_map(|name| first_of_stage.get(&(stage(name)? as u32)).copied())
        };
        let consumer =
            calls.iter().find_map(|call| by_id.get(&call.consumer?).copied()).filter(is_consumer).or_else(by_name);
        let awaited = calls.iter().filter_map(|call| match (call.consumer, call.element) {
            (Some(consumer), Some(element)) => waits.get(&(consumer, element))?.intersection(call.span),
            _ => Some(call.span),
        });
        let root = consumer.map_or(iterators.len(), |consumer| iterators[consumer].root);
        by_id.insert(calls[0].id, iterators.len());
        first_of_stage.entry(calls[0].stage).or_insert(iterators.len());
        iterators.push(Iterator { calls, consumer, root, awaited: awaited.collect(), awaiting_unseen: Vec::new() });
    }
    let mut first_seen = HashMap::<u64, i64>::default();
    for (consumer, begin_ps) in
        calls.iter().filter_map(|call| Some((call.element.and(call.consumer)?, call.span.begin_ps())))
    {
        first_seen.entry(consumer).and_modify(|first_ps| *first_ps = begin_ps.min(*first_ps)).or_insert(begin_ps);
    }
    for (&(id, _), &wait) in waits {
        let unseen =
            first_seen.get(&id).and_then(|&first_ps| wait.intersection(Timespan::between(wait.begin_ps(), first_ps)));
        by_id.get(&id).into_iter().for_each(|&index| iterators[index].awaiting_unseen.extend(unseen));
    }
    // Each epoch makes new iterators. Those with the same stages, or with some cut off, are one pipeline.
    let mut shapes = BTreeMap::<usize, BTreeSet<u32>>::new();
    iterators.iter().for_each(|iterator| _ = shapes.entry(iterator.root).or_default().insert(iterator.calls[0].stage));
    let distinct: BTreeSet<&BTreeSet<u32>> = shapes.values().collect();
    let mut members = BTreeMap::<&BTreeSet<u32>, Vec<usize>>::new();
    let widest = |shape: &&BTreeSet<u32>| {
        let root = BTreeSet::from_iter(shape.first().copied());
        let same_root =
            distinct.range::<BTreeSet<u32>, _>(&root..).copied().take_while(|wide| wide.first() == shape.first());
        same_root.filter(|wide| wide.is_superset(shape)).max_by_key(|wide| wide.len())
    };
    let widest: BTreeMap<_, _> = distinct.iter().filter_map(|shape| Some((*shape, widest(shape)?))).collect();
    iterators
        .iter()
        .enumerate()
        .for_each(|(index, iterator)| members.entry(widest[&shapes[&iterator.root]]).or_default().push(index));
    members.values().map(|members| measure(stages, &iterators, members)).collect()
}

fn measure(stages: &[&Vec<String>], iterators: &[Iterator], members: &[usize]) -> Pipeline {
    #[derive(Default)]
    struct Sums {
        stage: Stage,
        consumer: Option<u32>,
        awaited: Vec<Timespan>,
        inputs: Vec<Timespan>,
    }
    let (mut sums, mut inputs) = (BTreeMap::<u32, Sums>::new(), HashMap::<usize, Vec<Timespan>>::default());
    for &index in members.iter().rev() {
        let iterator = &iterators[index];
        let (mut own_inputs, sum) =
            (inputs.remove(&index).unwrap_or_default(), sums.entry(iterator.calls[0].stage).or_default());
        own_inputs.extend(&iterator.awaiting_unseen);
        sum.inputs.extend(&own_inputs);
        let spans: Vec<Timespan> = iterator.calls.iter().map(|call| call.span).collect();
        for (span, inputs_ps) in spans.iter().zip(Coverage::from(own_inputs).measure(&spans)) {
            sum.stage.calls += 1;
            sum.stage.total_ps += u128::from(span.duration_ps());
            sum.stage.self_ps += u128::from(span.duration_ps() - inputs_ps);
        }
        sum.awaited.extend(&iterator.awaited);
        if let Some(consumer) = iterator.consumer {
            sum.consumer = Some(iterators[consumer].calls[0].stage);
            inputs.entry(consumer).or_default().extend(&iterator.awaited);
        }
    }
    // Stages are numbered in the order of their names, so a consumer comes first.
    let (mut blocking, mut pipeline) = (HashMap::<u32, Coverage>::default(), Pipeline::new());
    for (number, Sums { stage, consumer, awaited, inputs }) in sums {
        let awaited = Coverage::from(awaited);
        let blocks = consumer
            .and_then(|consumer| blocking.get(&consumer))
            .map_or(awaited.clone(), |above| above.intersection(&awaited));
        let (blocking_ps, self_blocking_ps) =
            (blocks.total_ps().into(), blocks.difference(&inputs.into()).total_ps().into());
        pipeline.insert(stages[number as usize].clone(), Stage { blocking_ps, self_blocking_ps, ..stage });
        blocking.insert(number, blocks);
    }
    pipeline
}
