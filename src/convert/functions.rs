//! Calls of `tf.function`s and of JAX's compiled functions, and how often they had to be traced.

use std::collections::BTreeMap;

use anyhow::Result;

use super::evidence::{self, Evidence};
use super::nesting::{parents, pick_events};
use crate::run::{Host, Run};
use crate::xplane::StatType::{TfFunctionCall, TracingCount};
use crate::xplane::{Event, FunctionMode, Plane, PlaneKind, Timespan};

/// The functions of a run.
#[derive(Clone, Debug)]
pub struct FunctionStats {
    /// By falling self time.
    pub functions: Vec<FunctionTime>,
    /// What the user should know about these figures.
    pub notes: Vec<String>,
}

/// How a call ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallMode {
    /// Op by op in Python.
    Eager,
    /// It was traced, and perhaps compiled, first.
    Traced,
    /// It used an earlier trace.
    NotTraced,
    /// The program called one trace directly.
    Concrete,
}

impl CallMode {
    /// All of them, in the order of [`FunctionTime::modes`].
    pub const ALL: [Self; 4] = [Self::Eager, Self::Traced, Self::NotTraced, Self::Concrete];

    /// Such as `not_traced`.
    pub fn name(self) -> &'static str {
        ["eager", "traced", "not_traced", "concrete"][self as usize]
    }
}

/// Sums over calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Calls {
    /// Their number.
    pub count: u64,
    /// Nested functions included.
    pub total_ps: u128,
    /// Without nested functions.
    pub self_ps: u128,
}

/// The calls of one function.
#[derive(Clone, Debug, Default)]
pub struct FunctionTime {
    /// Its name.
    pub name: String,
    /// `TensorFlow` or `JAX`.
    pub framework: &'static str,
    /// For each [`CallMode`].
    pub modes: [Calls; 4],
    /// How often TensorFlow has traced it since the program started.
    pub tracing_count: Option<u64>,
    /// For JAX: the compilations during the capture, and their time.
    pub compilations: Option<(u64, u128)>,
    uses_xla: bool,
    uses_executor: bool,
}

impl FunctionTime {
    /// The sums over all modes.
    pub fn calls(&self) -> Calls {
        self.modes.iter().fold(Calls::default(), Calls::plus)
    }

    /// `xla`, `other` or `mixed`, if any call says.
    pub fn compiler(&self) -> Option<&'static str> {
        [None, Some("other"), Some("xla"), Some("mixed")]
            [2 * usize::from(self.uses_xla) + usize::from(self.uses_executor)]
    }

    /// The part of its self time that is in traced or eager calls.
    pub fn expensive_share(&self) -> Option<f64> {
        let expensive_ps = self.modes[CallMode::Eager as usize].self_ps + self.modes[CallMode::Traced as usize].self_ps;
        Some(self.calls().self_ps).filter(|&all_ps| all_ps > 0).map(|all_ps| expensive_ps as f64 / all_ps as f64)
    }

    fn merge(&mut self, other: &Self) {
        self.modes.iter_mut().zip(&other.modes).for_each(|(ours, theirs)| *ours = ours.plus(theirs));
        self.tracing_count = self.tracing_count.max(other.tracing_count);
        self.compilations =
            self.compilations.into_iter().chain(other.compilations).reduce(|a, b| (a.0 + b.0, a.1 + b.1));
        self.uses_xla |= other.uses_xla;
        self.uses_executor |= other.uses_executor;
    }
}

impl Calls {
    fn plus(self, other: &Self) -> Self {
        Self {
            count: self.count + other.count,
            total_ps: self.total_ps + other.total_ps,
            self_ps: self.self_ps + other.self_ps,
        }
    }
}

/// Whether a host event is part of tracing, lowering or compiling a program.
pub(super) fn is_compilation(name: &str) -> bool {
    const STARTS: [&str; 7] = [
        "backend_compile",
        "lower_sharding_computation",
        "lower_parallel_callable",
        "trace_to_jaxpr",
        "tf.function-graph_building",
        "PJRT_Client_Compile",
        "XlaCompile",
    ];
    const PARTS: [&str; 4] = ["Client::Compile", "Compiler::Compile", "Compiler::RunBackend", "Compiler::RunHloPasses"];
    STARTS.iter().any(|start| name.starts_with(start)) || PARTS.iter().any(|part| name.contains(part))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum What {
    TfCall(CallKind, Option<u64>),
    JaxCall,
    /// Tracing or lowering, which comes before a compilation or a hit in the cache.
    JaxTrace,
    JaxCompile,
}

/// An index into [`CallMode::ALL`], and whether XLA compiled the function, if the call says.
type CallKind = (u8, Option<bool>);

type Functions = BTreeMap<(String, &'static str), FunctionTime>;

/// Adds up the calls of each function.
pub fn function_stats(run: &Run) -> Result<FunctionStats> {
    let (mut all, mut evidence) = (Functions::new(), Evidence::default());
    let read_host = |host: &Host| {
        let wanted = |plane: &Plane| plane.kind() == PlaneKind::Host && host.wants_device(&plane.name);
        Ok((host.map_planes(wanted, |plane| plane_functions(host, plane))?, Evidence::of(host)))
    };
    let input_notes = run.map_hosts(read_host, |(planes, host_evidence)| {
        evidence.merge(host_evidence);
        planes.into_iter().flatten().for_each(|(key, time)| all.entry(key).or_default().merge(&time));
    })?;
    let mut functions: Vec<_> =
        all.into_iter().map(|((name, framework), time)| FunctionTime { name, framework, ..time }).collect();
    functions.sort_by_key(|function| std::cmp::Reverse(function.calls().self_ps));
    evidence.filter_rows(run, evidence::NO_FUNCTIONS, &mut functions, |function| vec![&function.name]);
    Ok(FunctionStats { functions, notes: evidence.into_notes(input_notes) })
}

/// How the name of a call of a JAX function starts.
pub(super) const JAX_CALL: &str = "PjitFunction(";
/// That, and what older versions write.
pub(super) const JAX_CALLS: [&str; 2] = [JAX_CALL, "JaxCompiledFunction("];

fn jax_function(event_name: &str) -> Option<&str> {
    JAX_CALLS.iter().find_map(|start| event_name.strip_prefix(start))?.strip_suffix(')')
}

fn plane_functions(host: &Host, plane: &Plane) -> Result<Functions> {
    let (events, stats, window) = (plane.event_names()?, plane.stat_names()?, host.window(plane));
    let names = events.map(|metadata| metadata.name());
    let by_name = names.iter().map(|name| match name {
        _ if jax_function(name).is_some() => Some(What::JaxCall),
        _ if name.starts_with("backend_compile") => Some(What::JaxCompile),
        _ => (name.starts_with("lower_") || name.starts_with("trace_to_jaxpr")).then_some(What::JaxTrace),
    });
    let (by_name, has_tf_calls): (Vec<_>, _) = (by_name.collect(), stats.defines(TfFunctionCall));
    let pick = |_: &mut (), event: &Event, span: Timespan| {
        let name = events.index(event);
        let mut what = by_name[name];
        if has_tf_calls && stats.has_any(event.stats(), [TfFunctionCall])? {
            let [mode, tracing_count] = stats.pick(event.stats(), [TfFunctionCall, TracingCount])?;
            let mode = mode.text().and_then(|mode| FunctionMode::from_name(mode.as_bytes()));
            what = Some(What::TfCall(call_kind(mode), tracing_count.amount()));
        }
        Ok(what.and_then(|what| Some((window.as_ref().map_or(Some(span), |window| window.clip(span))?, what, name))))
    };
    let mut functions = Functions::new();
    for mut line in pick_events(plane, |_| has_tf_calls || by_name.iter().any(Option::is_some), || (), pick)? {
        line.sort();
        for (name, time) in line_calls(&line) {
            let key = match name.map(|name| &*names[name]) {
                Some(name) if time.compilations.is_none() => (name.into(), "TensorFlow"),
                name => (name.and_then(jax_function).unwrap_or("(compiled ahead of a call)").into(), "JAX"),
            };
            functions.entry(key).or_default().merge(&time);
        }
    }
    Ok(functions)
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

/// The calls on one line, by the index of their name. Compilations outside any call have none.
fn line_calls(line: &[(Timespan, What, usize)]) -> BTreeMap<Option<usize>, FunctionTime> {
    #[derive(Clone, Copy, Default)]
    struct Inside {
        functions_ps: u64,
        was_traced: bool,
    }
    let parents = parents(line.iter().map(|(span, ..)| *span));
    // For each event, the call that it is or is in. JAX records each call twice, one within the other.
    let (mut owners, mut inside) = (Vec::<Option<usize>>::new(), vec![Inside::default(); line.len()]);
    let mut times = BTreeMap::<Option<usize>, FunctionTime>::new();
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
                ..FunctionTime::default()
            };
            times.entry(jax_caller.map(|caller| line[caller].2)).or_default().merge(&compiled);
        }
    }
    for (index, &(span, what, name)) in line.iter().enumerate().filter(|(index, _)| owners[*index] == Some(*index)) {
        let jax_mode = if inside[index].was_traced { CallMode::Traced } else { CallMode::NotTraced };
        let ((mode, uses_xla), tracing_count, compilations) = match what {
            What::TfCall(kind, tracing_count) => (kind, tracing_count, None),
            _ => ((jax_mode as u8, Some(true)), None, Some((0, 0))),
        };
        let (uses_xla, uses_executor) = (uses_xla == Some(true), uses_xla == Some(false));
        let mut call = FunctionTime { tracing_count, compilations, uses_xla, uses_executor, ..FunctionTime::default() };
        let self_ps = span.duration_ps().saturating_sub(inside[index].functions_ps).into();
        call.modes[usize::from(mode)] = Calls { count: 1, total_ps: span.duration_ps().into(), self_ps };
        times.entry(Some(name)).or_default().merge(&call);
    }
    times
}
