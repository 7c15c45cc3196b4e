//! Adding up the calls on a plane's threads as they stream by.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{CallMode, Calls, FunctionTime};
use crate::timeline::spans::parents;
use crate::timeline::{Batch, Fold, JAX_CALLS, NamedPlane, PieceOps};
use crate::xplane::StatType::{TfFunctionCall, TracingCount};
use crate::xplane::{FunctionMode, Line, PlaneKind, Timespan};

/// A line holds one event for this many bytes of a window (2.6 MB in all) before it adds up the older half.
const WINDOW_BYTES_PER_HELD_EVENT: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::convert) enum What {
    TfCall(CallKind, Option<u64>),
    JaxCall,
    /// Tracing or lowering, which comes before a compilation or a hit in the cache.
    JaxTrace,
    JaxCompile,
}

/// An index into [`CallMode::ALL`], and whether XLA compiled the function, if the call says.
type CallKind = (u8, Option<bool>);

/// A call or a part of compiling, with the index of its name.
type CallEvent = (Timespan, What, usize);

/// By the index of a name. Compilations outside any call have none.
type Times = BTreeMap<Option<usize>, FunctionTime>;

pub(super) fn jax_function(event_name: &str) -> Option<&str> {
    JAX_CALLS.iter().find_map(|start| event_name.strip_prefix(start))?.strip_suffix(')')
}

pub(in crate::convert) struct CallFold<'t> {
    plane: &'t NamedPlane<'t>,
    by_name: Vec<Option<What>>,
    are_named: Vec<bool>,
    has_tf_calls: bool,
    most_held: usize,
}

#[derive(Default)]
pub(in crate::convert) struct PlaneCalls {
    pub(super) by_name: Times,
    lines: Vec<HeldCalls>,
    /// Whether an event came after calls that it may be around had been added up.
    is_out_of_order: bool,
}

/// The events of a line that later ones may still be around.
#[derive(Clone, Default)]
struct HeldCalls {
    events: Vec<CallEvent>,
    left_after_adding: usize,
    added_until_ps: Option<i64>,
}

impl<'t> CallFold<'t> {
    /// Nothing, unless the plane has calls.
    pub fn new(plane: &'t NamedPlane<'t>) -> Option<Self> {
        if plane.kind != PlaneKind::Host {
            return None;
        }
        let by_name = plane.events.map(|metadata| match &*metadata.name() {
            name if jax_function(name).is_some() => Some(What::JaxCall),
            name if name.starts_with("backend_compile") => Some(What::JaxCompile),
            name => (name.starts_with("lower_") || name.starts_with("trace_to_jaxpr")).then_some(What::JaxTrace),
        });
        let has_tf_calls = plane.stats.defines(TfFunctionCall);
        let most_held = plane.plane.window_bytes() / WINDOW_BYTES_PER_HELD_EVENT;
        let are_named: Vec<bool> = by_name.iter().map(Option::is_some).collect();
        (has_tf_calls || are_named.contains(&true)).then_some(Self {
            plane,
            by_name,
            are_named,
            has_tf_calls,
            most_held,
        })
    }
}

impl Fold for CallFold<'_> {
    type Part = Vec<CallEvent>;
    type Sums = PlaneCalls;

    fn wants(&self, _line: &Line) -> bool {
        true
    }

    /// Only a stat tells TensorFlow's calls.
    fn names_of_use(&self) -> Option<&[bool]> {
        (!self.has_tf_calls).then_some(&self.are_named)
    }

    fn start(&self) -> PlaneCalls {
        PlaneCalls { lines: vec![HeldCalls::default(); self.plane.plane.lines.len()], ..PlaneCalls::default() }
    }

    fn read(&self, batch: &Batch) -> Result<Vec<CallEvent>> {
        let stats = &self.plane.stats;
        let mut events = Vec::new();
        for row in batch.rows.iter().filter(|row| self.are_named[row.name()] | (row.may_be_notable & self.has_tf_calls))
        {
            let mut what = self.by_name[row.name()];
            if row.may_be_notable && self.has_tf_calls && stats.has_any(batch.piece.stats_of(row), [TfFunctionCall])? {
                let [mode, tracing_count] = stats.pick(batch.piece.stats_of(row), [TfFunctionCall, TracingCount])?;
                let mode = mode.text().and_then(|mode| FunctionMode::from_name(mode.as_bytes()));
                what = Some(What::TfCall(call_kind(mode), tracing_count.amount()));
            }
            if let Some(what) = what {
                events
                    .extend(row.timespan().and_then(|span| self.plane.clip(span)).map(|span| (span, what, row.name())));
            }
        }
        Ok(events)
    }

    fn merge(&self, all: &mut PlaneCalls, events: Vec<CallEvent>, piece: &PieceOps) {
        let held = &mut all.lines[piece.line];
        all.is_out_of_order |= events.iter().any(|(span, ..)| Some(span.begin_ps()) <= held.added_until_ps);
        held.events.extend(events);
        if piece.is_last {
            held.events.sort();
            add_calls(&std::mem::take(&mut held.events), &mut all.by_name);
        } else if held.events.len() > self.most_held.max(2 * held.left_after_adding) {
            held.add_older_half(&mut all.by_name);
        }
    }

    fn finish(&self, all: &mut PlaneCalls) -> Result<()> {
        if all.is_out_of_order {
            *all = self.plane.scan(&Self {
                by_name: self.by_name.clone(),
                are_named: self.are_named.clone(),
                most_held: usize::MAX,
                ..*self
            })?;
        }
        Ok(())
    }
}

impl HeldCalls {
    /// It stops at an instant that no call is around.
    fn add_older_half(&mut self, times: &mut Times) {
        self.events.sort();
        let mut reach_ps = i64::MIN;
        let mut count = 0;
        for (place, (span, ..)) in self.events.iter().enumerate().take(self.events.len() / 2 + 1) {
            if place > 0 && reach_ps < span.begin_ps() {
                count = place;
                self.added_until_ps = Some(reach_ps);
            }
            reach_ps = reach_ps.max(span.end_ps());
        }
        add_calls(&self.events[..count], times);
        self.events.drain(..count);
        self.left_after_adding = self.events.len();
    }
}

fn call_kind(mode: Option<FunctionMode>) -> CallKind {
    let (mode, uses_xla) = match mode {
        Some(FunctionMode::Eager) => (CallMode::Eager, None),
        Some(FunctionMode::Concrete) => (CallMode::Concrete, None),
        Some(FunctionMode::Traced) => (CallMode::Traced, Some(false)),
        Some(FunctionMode::TracedXla) => (CallMode::Traced, Some(true)),
        Some(FunctionMode::NotTraced) => (CallMode::NotTraced, Some(false)),
        Some(FunctionMode::NotTracedXla) => (CallMode::NotTraced, Some(true)),
        None => (CallMode::NotTraced, None),
    };
    (mode as u8, uses_xla)
}

/// Adds some events of one line, in timeline order.
fn add_calls(line: &[CallEvent], times: &mut Times) {
    #[derive(Clone, Copy, Default)]
    struct Inside {
        functions_ps: u64,
        was_traced: bool,
    }
    let parents = parents(line.iter().map(|(span, ..)| *span));
    // For each event, the call that it is or is in. JAX records each call twice, one within the other.
    let mut owners = Vec::<Option<usize>>::new();
    let mut inside = vec![Inside::default(); line.len()];
    for (index, &(span, what, name)) in line.iter().enumerate() {
        let caller = parents[index].and_then(|parent| owners[parent]);
        let is_echo = what == What::JaxCall && parents[index].is_some_and(|parent| line[parent].2 == name);
        let is_call = matches!(what, What::TfCall(..) | What::JaxCall) && !is_echo;
        owners.push(if is_call { Some(index) } else { caller });
        let jax_caller = caller.filter(|&caller| line[caller].1 == What::JaxCall);
        if let Some(caller) = caller.filter(|_| is_call) {
            inside[caller].functions_ps = inside[caller].functions_ps.saturating_add(span.duration_ps());
        } else if let Some(caller) = jax_caller.filter(|_| !is_echo) {
            inside[caller].was_traced = true;
        }
        if what == What::JaxCompile && parents[index].is_none_or(|parent| line[parent].1 != What::JaxCompile) {
            let compiled = FunctionTime {
                compilations: Some((1, span.duration_ps().into())),
                uses_xla: true,
                last_compiled_ps: jax_caller.map(|caller| line[caller].0.begin_ps()),
                ..FunctionTime::default()
            };
            times.entry(jax_caller.map(|caller| line[caller].2)).or_default().merge(&compiled);
        }
    }
    let is_traced = |index: usize| match line[index].1 {
        What::TfCall((mode, _), _) => mode == CallMode::Traced as u8,
        _ => inside[index].was_traced,
    };
    for (index, &(span, what, name)) in line.iter().enumerate().filter(|(index, _)| owners[*index] == Some(*index)) {
        let jax_mode = if is_traced(index) { CallMode::Traced } else { CallMode::NotTraced };
        let ((mode, uses_xla), tracing_count, compilations) = match what {
            What::TfCall(kind, tracing_count) => (kind, tracing_count, None),
            _ => ((jax_mode as u8, Some(true)), None, Some((0, 0))),
        };
        let uses_executor = uses_xla == Some(false);
        let uses_xla = uses_xla == Some(true);
        let mut call = FunctionTime { tracing_count, compilations, uses_xla, uses_executor, ..FunctionTime::default() };
        // A function that is called while another is traced does not run.
        call.first_cached_ps =
            (mode == CallMode::NotTraced as u8 && parents[index].is_none()).then_some(span.begin_ps());
        let is_within_trace = parents[index].is_some_and(|parent| owners[parent].is_some_and(is_traced));
        call.outermost_traces = (is_traced(index) && !is_within_trace).into();
        call.first_count = tracing_count.filter(|_| is_traced(index)).map(|count| (span.begin_ps(), count));
        let self_ps = span.duration_ps().saturating_sub(inside[index].functions_ps).into();
        call.modes[usize::from(mode)] = Calls { count: 1, total_ps: span.duration_ps().into(), self_ps };
        times.entry(Some(name)).or_default().merge(&call);
    }
}
