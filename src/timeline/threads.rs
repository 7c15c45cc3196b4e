//! What a first pass keeps of the host's threads: the events that can mark steps, and those that start runs.

use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use anyhow::Result;
use regex::Regex;

use super::clock::Sampler;
use super::host_activity::{JAX_CALLS, Trait};
use super::links::{ENQUEUE_PROGRAM, enqueued_program};
use super::sites::Instructions;
use super::{Activity, Batch, NamedPlane};
use crate::xplane::StatType::*;
use crate::xplane::{Event, EventType, StatType, Timespan, Value};

/// A line within a timeline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct LineId {
    pub plane: u32,
    pub line: u32,
}

/// Why an event may mark a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// The user's regular expression picks it.
    Chosen,
    /// The program marked it as a step.
    Explicit,
    /// It has a step's number and a scope in its name, as ops within a marked step can have too.
    Scoped,
    /// A runtime marked it as the root of a request. A higher level is further out.
    Root(u64),
    /// A profiler found it to be the root of a group.
    GroupRoot,
    /// A call of a `tf.function`.
    Call,
    /// TensorFlow starts a function, and may return before that has run.
    FunctionRun,
    /// tf.data calls a function, which is therefore no step.
    DataFunction,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Marker<'t> {
    pub span: Timespan,
    pub role: Role,
    pub kind: Cow<'t, str>,
    pub number: Option<i64>,
    pub group: Option<u32>,
    pub line: LineId,
    /// For a call of a function that has been traced just once: the index of the name of the graph that it ran.
    pub only_graph: Option<u32>,
}

/// The host starts a run of a module on XLA:CPU.
#[derive(Clone, Copy)]
pub(crate) struct Dispatch {
    pub at_ps: i64,
    pub line: LineId,
    /// Only a run on several devices has its id recorded here.
    pub run_id: Option<u64>,
    /// The index of the name of the JAX call around it.
    pub call: Option<u32>,
}

/// What an event's name tells.
#[derive(Clone, Copy, PartialEq)]
enum Named {
    Other,
    /// It only tells how XLA:CPU's ops went on.
    PoolSign,
    Marker(Role),
    JaxCall,
    /// TensorFlow runs one trace of a function.
    Graph,
    DispatchToOne,
    DispatchToMany,
    EnqueueProgram,
    Copy(Activity),
}

/// The stats that make an event more than its name says.
pub(super) const TELLING_STATS: [StatType; 6] =
    [StepNum, IsRoot, StepName, TfFunctionCall, CorrelationId, InputStageName];

pub(super) struct ThreadReader<'t> {
    plane: &'t NamedPlane<'t>,
    named: Vec<Named>,
    /// For each name, whether only the stats of its events can make them of any use.
    are_plain: Vec<bool>,
    has_groups: bool,
    has_choice: bool,
    sampler: Sampler,
    /// For each name, a bit for each [`Trait`] that an event of it has shown.
    traits: Vec<AtomicU8>,
    /// Once the program's own markers have been met, the far more numerous calls and roots are of no use.
    has_explicit_markers: AtomicBool,
}

/// What is kept of one piece, in stored order.
#[derive(Default)]
pub(super) struct ThreadPart<'t> {
    items: Vec<Item<'t>>,
    launch_samples: Vec<(u64, i64)>,
    copies: Vec<(u64, Activity)>,
}

enum Item<'t> {
    Marker { marker: Box<Marker<'t>>, is_first_trace: bool },
    JaxCall { span: Timespan, name: u32 },
    Graph { span: Timespan, name: u32 },
    Dispatch { at_ps: i64, run_id: Option<u64> },
}

/// What is kept of a plane of threads.
#[derive(Default)]
pub(crate) struct Threads<'t> {
    /// In timeline order, once the scan has ended.
    pub markers: Vec<Marker<'t>>,
    pub dispatches: Vec<Dispatch>,
    /// Whether any launch of an accelerator's work is recorded, once the scan has ended.
    pub has_launches: bool,
    /// The ids and times of some launches.
    pub(super) launch_samples: Vec<(u64, i64)>,
    /// The direction of each copy by its correlation id, as the name of its launch has it. Sorted at the end.
    pub(super) copies: Vec<(u64, Activity)>,
    /// As in [`ThreadReader`].
    pub(super) traits: Vec<u8>,
    pub(super) lines: Vec<ThreadState>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct ThreadState {
    /// The last outermost call of a JAX function, and the index of its name.
    pub jax_call: Option<(Timespan, u32)>,
    /// The place among the markers of the last call of a function that has one trace.
    first_trace_call: Option<usize>,
}

impl<'t> ThreadReader<'t> {
    pub fn new(plane: &'t NamedPlane<'t>, chosen: Option<&Regex>, sampler: Sampler, runs_instructions: bool) -> Self {
        let mut named = plane.events.map(|metadata| named(&metadata.name(), chosen));
        if runs_instructions {
            for (name, named) in named.iter_mut().enumerate() {
                *named = if plane.sites().is_pool_sign(name) { Named::PoolSign } else { *named };
            }
        }
        Self {
            plane,
            traits: named.iter().map(|_| 0.into()).collect(),
            are_plain: named.iter().map(|named| matches!(named, Named::Other | Named::PoolSign)).collect(),
            named,
            has_groups: plane.stats.defines(GroupId),
            has_choice: chosen.is_some(),
            sampler,
            has_explicit_markers: false.into(),
        }
    }

    pub fn start(&self) -> Threads<'t> {
        Threads { lines: vec![ThreadState::default(); self.plane.plane.lines.len()], ..Threads::default() }
    }

    #[inline(always)]
    fn note(&self, name: usize, shown: Trait) {
        if self.traits[name].load(Relaxed) & shown as u8 == 0 {
            self.traits[name].fetch_or(shown as u8, Relaxed);
        }
    }

    pub fn read(&self, batch: &Batch) -> Result<ThreadPart<'t>> {
        let mut part = ThreadPart::default();
        let mut instructions = Instructions::new(&batch.ops.ops);
        for row in batch.rows {
            let name = row.name();
            let is_telling = !self.are_plain[name] || row.may_be_notable;
            if is_telling
                && self.named[name] != Named::PoolSign
                && !instructions.has(batch.piece, row)
                && let Some(span) = row.timespan()
            {
                self.read_telling(batch.piece.event_of(row)?, span, name, &mut part)?;
            }
        }
        Ok(part)
    }

    #[inline(never)]
    fn read_telling(&self, event: Event, span: Timespan, name: usize, part: &mut ThreadPart<'t>) -> Result<()> {
        let stats = &self.plane.stats;
        let at_ps = span.begin_ps();
        let mut role = None;
        match self.named[name] {
            Named::JaxCall => part.items.push(Item::JaxCall { span, name: name as u32 }),
            Named::Graph if !self.has_explicit_markers.load(Relaxed) => {
                part.items.push(Item::Graph { span, name: name as u32 })
            }
            Named::DispatchToOne => part.items.push(Item::Dispatch { at_ps, run_id: None }),
            Named::DispatchToMany => {
                let [run_id] = stats.pick(event.stats(), [RunId])?.map(Value::bits);
                part.items.extend(run_id.map(|_| Item::Dispatch { at_ps, run_id }));
            }
            Named::EnqueueProgram => {
                let sampled = enqueued_program(stats, &event)?.filter(|&id| self.sampler.takes(id));
                part.launch_samples.extend(sampled.map(|id| (id, at_ps)));
            }
            Named::Marker(named_role) => role = Some(named_role),
            _ => {}
        }
        let [number, level, step_name, call, correlation, stage] = stats.pick(event.stats(), TELLING_STATS)?;
        if let Some(id) = correlation.bits() {
            self.note(name, Trait::Launch);
            part.launch_samples.extend(self.sampler.takes(id).then_some((id, at_ps)));
            if let Named::Copy(direction) = self.named[name] {
                part.copies.push((id, direction));
            }
        }
        if stage != Value::Empty {
            self.note(name, Trait::InputStage);
        }
        if call != Value::Empty {
            self.note(name, Trait::Wrapper);
        }
        let is_candidate = role.is_some() || [number, level, step_name, call] != [Value::Empty; 4];
        let may_be_wanted = || {
            number != Value::Empty
                || self.has_groups
                || role <= Some(Role::Explicit) && role.is_some()
                || !self.has_explicit_markers.load(Relaxed)
        };
        if is_candidate && may_be_wanted() {
            part.items.extend(self.read_marker(&event, span, role)?);
        }
        Ok(())
    }

    fn read_marker(&self, event: &Event, span: Timespan, role: Option<Role>) -> Result<Option<Item<'t>>> {
        let wanted = [StepNum, IsRoot, GroupId, StepName, TfFunctionCall, GraphType, TracingCount];
        let [number, level, group, step_name, call, graph_type, traces] =
            self.plane.stats.pick(event.stats(), wanted)?;
        let number = number.bits().map(u64::cast_signed);
        let level = level.amount().filter(|&level| level > 0);
        let name = self.plane.events.of(event).name();
        let role = match role {
            Some(Role::Chosen) => role,
            _ if number.is_some() && (level.is_some() || !name.contains('/')) => Some(Role::Explicit),
            None if number.is_some() && !name.contains(':') => Some(Role::Scoped),
            Some(_) => role,
            None if call != Value::Empty => Some(Role::Call),
            None => level.map(Role::Root).or((step_name != Value::Empty).then_some(Role::GroupRoot)),
        };
        if matches!(role, Some(Role::Chosen | Role::Explicit)) {
            self.note(self.plane.events.index(event), Trait::Marker);
        }
        let Some(role) = role.filter(|&role| !self.has_choice || role == Role::Chosen) else { return Ok(None) };
        let kind = graph_type.text().map_or(name, |kind| kind.into_owned().into());
        let group = group.bits().map(|id| id as u32);
        let marker = Marker { span, role, kind, number, group, line: LineId::default(), only_graph: None };
        Ok(Some(Item::Marker { marker: marker.into(), is_first_trace: traces.amount() == Some(1) }))
    }

    pub fn merge(&self, threads: &mut Threads<'t>, line_index: usize, part: ThreadPart<'t>) {
        let line = LineId { plane: self.plane.index as u32, line: line_index as u32 };
        let state = &mut threads.lines[line_index];
        for item in part.items {
            let call_around = |span: Timespan| state.jax_call.filter(|(call, _)| call.includes(span));
            match item {
                Item::JaxCall { span, name } if call_around(span).is_none() => state.jax_call = Some((span, name)),
                Item::JaxCall { .. } => {}
                Item::Dispatch { at_ps, run_id } => {
                    let call = call_around(Timespan::new(at_ps, 0)).map(|(_, name)| name);
                    threads.dispatches.push(Dispatch { at_ps, line, run_id, call });
                }
                // Within the call of a compiled function, Python runs only while JAX traces it.
                Item::Marker { marker, .. }
                    if marker.role != Role::Chosen
                        && call_around(marker.span).is_some_and(|(call, _)| call != marker.span) => {}
                Item::Marker { marker, is_first_trace } => {
                    self.has_explicit_markers.fetch_or(marker.role == Role::Explicit, Relaxed);
                    if marker.role == Role::Call {
                        state.first_trace_call = is_first_trace.then_some(threads.markers.len());
                    }
                    threads.markers.push(Marker { line, ..*marker });
                }
                Item::Graph { span, name } => {
                    let call = state.first_trace_call.take().map(|place| &mut threads.markers[place]);
                    if let Some(call) = call.filter(|call| call.span.includes(span)) {
                        call.only_graph = Some(name);
                    }
                }
            }
        }
        threads.launch_samples.extend(part.launch_samples);
        threads.copies.extend(part.copies);
    }

    pub fn finish(&self, threads: &mut Threads<'t>) {
        if self.has_explicit_markers.load(Relaxed) {
            threads.markers.retain(|marker| marker.role == Role::Explicit || marker.group.is_some());
        }
        threads.markers.sort();
        threads.copies.sort_unstable();
        threads.traits = self.traits.iter().map(|bits| bits.load(Relaxed)).collect();
        let launches_kernels = threads.traits.iter().any(|bits| bits & Trait::Launch as u8 != 0);
        threads.has_launches = launches_kernels || self.named.contains(&Named::EnqueueProgram);
    }
}

fn named(name: &str, chosen: Option<&Regex>) -> Named {
    // No call of a GPU's driver has a longer name, and kernels with "memcpy" in theirs do.
    const LONGEST_COPY_CALL: usize = 40;
    match EventType::from_name(name.as_bytes()) {
        _ if chosen.is_some_and(|chosen| chosen.is_match(name)) => Named::Marker(Role::Chosen),
        Some(EventType::TraceContext) => Named::Marker(Role::Explicit),
        Some(EventType::SessionRun | EventType::RunGraph) => Named::Marker(Role::Root(1)),
        Some(EventType::FunctionRun) => Named::Marker(Role::FunctionRun),
        _ if name.starts_with("InstantiatedCapturedFunction::") => Named::Marker(Role::DataFunction),
        _ if matches!(name, "ProcessBatch" | "OrbaxServing::ProcessBatch") => Named::Marker(Role::Root(2)),
        _ if name == "BatchingSessionRun" => Named::Marker(Role::Root(1)),
        _ if JAX_CALLS.iter().any(|start| name.starts_with(start)) => Named::JaxCall,
        _ if name.starts_with("EagerLocalExecute: __inference") => Named::Graph,
        _ if name.ends_with("::ExecuteHelperOnSingleDevice") || name == "TfrtCpuExecutable::Execute" => {
            Named::DispatchToOne
        }
        _ if name.contains("LoadedExecutable::Execute (") && !name.starts_with('[') => Named::DispatchToMany,
        _ if name == ENQUEUE_PROGRAM => Named::EnqueueProgram,
        _ if name.len() < LONGEST_COPY_CALL && name.contains("emcpy") => {
            Activity::of_copy(name).map_or(Named::Other, Named::Copy)
        }
        _ => Named::Other,
    }
}
