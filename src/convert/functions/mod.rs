//! Calls of `tf.function`s and of JAX's compiled functions, and how often they had to be traced.

mod calls;

use std::collections::BTreeMap;

use anyhow::Result;

use crate::convert::notes::{Note, Notes};
use crate::run::{Host, Run};
use crate::timeline::{NamedPlane, Timeline};
use crate::xplane::PlaneKind;
pub(super) use calls::CallFold;
use calls::{PlaneCalls, jax_function};

/// The functions of a run.
#[derive(Clone, Debug)]
pub struct FunctionStats {
    /// By falling self time.
    pub functions: Vec<FunctionTime>,
    /// What the user should know about these figures.
    pub notes: Vec<Note>,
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
    /// Whether a call compiled it after another had run it from the cache.
    pub is_compiled_when_warm: bool,
    /// The traced calls that are not part of another function's trace.
    pub(in crate::convert) outermost_traces: u64,
    /// The start of the first traced call, and TensorFlow's count then.
    pub(in crate::convert) first_count: Option<(i64, u64)>,
    uses_xla: bool,
    uses_executor: bool,
    /// On one host, the start of the first call that ran from the cache, and that of the last one that did not.
    first_cached_ps: Option<i64>,
    pub(in crate::convert) last_compiled_ps: Option<i64>,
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
        for (ours, theirs) in self.modes.iter_mut().zip(&other.modes) {
            *ours = ours.plus(theirs);
        }
        self.tracing_count = self.tracing_count.max(other.tracing_count);
        self.compilations =
            self.compilations.into_iter().chain(other.compilations).reduce(|a, b| (a.0 + b.0, a.1 + b.1));
        self.outermost_traces += other.outermost_traces;
        self.first_count = self.first_count.into_iter().chain(other.first_count).min();
        self.is_compiled_when_warm |= other.is_compiled_when_warm;
        self.first_cached_ps = self.first_cached_ps.into_iter().chain(other.first_cached_ps).min();
        self.last_compiled_ps = self.last_compiled_ps.max(other.last_compiled_ps);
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

type Functions = BTreeMap<(String, &'static str), FunctionTime>;

/// Adds up the calls of each function.
pub fn function_stats(run: &Run) -> Result<FunctionStats> {
    let read_host = |host: &Host| {
        let timeline =
            Timeline::of_planes(host, |plane| plane.kind() == PlaneKind::Host && host.wants_device(&plane.name))?;
        let planes = timeline.scan(|plane| Ok(CallFold::new(plane)))?;
        Ok((FunctionSums::of_host(&timeline, planes), Notes::of_host(host)?))
    };
    let mut all = FunctionSums::default();
    let mut notes = Notes::default();
    run.map_hosts(read_host, |(sums, host_notes)| {
        all.merge(sums);
        notes.merge(host_notes);
    })?;
    let mut functions = all.finish();
    notes.filter_rows(run, Note::NoFunctions, &mut functions, |function| vec![&function.name]);
    Ok(FunctionStats { functions, notes: notes.finish(run) })
}

/// The functions of the hosts that have been read so far.
#[derive(Default)]
pub(super) struct FunctionSums(Functions);

impl FunctionSums {
    /// `planes` are the sums of a [`CallFold`] for the planes of the timeline.
    pub fn of_host(timeline: &Timeline, planes: Vec<Option<PlaneCalls>>) -> Self {
        let mut all = Self::default();
        for (plane, calls) in timeline.planes.iter().zip(planes) {
            all.merge(Self(plane_functions(plane, calls.unwrap_or_default())));
        }
        all
    }

    pub fn merge(&mut self, other: Self) {
        for (key, time) in other.0 {
            self.0.entry(key).or_default().merge(&time);
        }
    }

    /// By falling self time.
    pub fn finish(self) -> Vec<FunctionTime> {
        let mut functions: Vec<_> =
            self.0.into_iter().map(|((name, framework), time)| FunctionTime { name, framework, ..time }).collect();
        functions.sort_by_key(|function| std::cmp::Reverse(function.calls().self_ps));
        functions
    }
}

fn plane_functions(plane: &NamedPlane, calls: PlaneCalls) -> Functions {
    let mut functions = Functions::new();
    for (name, time) in calls.by_name {
        let name = name.map(|name| plane.events.at(name).name());
        let key = match name.as_deref() {
            Some(name) if time.compilations.is_none() => (name.into(), "TensorFlow"),
            name => (name.and_then(jax_function).unwrap_or("(compiled ahead of a call)").into(), "JAX"),
        };
        functions.entry(key).or_default().merge(&time);
    }
    // The clocks of different hosts cannot say which came first.
    for time in functions.values_mut() {
        let order = time.first_cached_ps.take().zip(time.last_compiled_ps);
        time.is_compiled_when_warm = order.is_some_and(|(cached_ps, compiled_ps)| cached_ps < compiled_ps);
    }
    functions
}
