//! What the host's threads were doing.

use std::str::FromStr;

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use regex::Regex;

use super::spans::{Coverage, push_joined};
use super::{
    Activity, Excerpt, LineId, NamedPlane, OpKind, Process, Survey, ThreadEvent, eager_op_name, framework_op_name,
};
use crate::xplane::Timespan;

/// How the name of a call of a JAX function starts, in current and in older versions.
pub(crate) const JAX_CALLS: [&str; 2] = ["PjitFunction(", "JaxCompiledFunction("];

/// Events that only wrap what has events of its own.
const WRAPPERS: [&str; 14] = [
    "EagerExecute",
    "EagerLocalExecute",
    "EagerKernelExecute",
    "KernelAndDeviceFunc::Run",
    "TFE_Py_Execute",
    "TFE_Py_FastPathExecute",
    "FunctionRun",
    "SessionRun",
    "ProcessFunctionLibraryRuntime::Run",
    "ThunkExecutor::",
    "Rendezvous",
    "InvokeRendezvous",
    "end: ",
    "ThreadpoolListener::",
];
const WAITS: [&str; 7] =
    ["Wait", "wait", "Synchronize", "block_until_ready", "BlockHostUntil", "semaphore", "Semaphore"];
const DISPATCHERS: [&str; 8] = [
    JAX_CALLS[0],
    "LoadedExecutable",
    "ExecuteThunks",
    "XLA GPU module",
    "tpu::System::Execute",
    "EnqueueProgram",
    "ExecuteReplicated",
    "KernelLaunch",
];

/// The user's word on the class of some of the host's events.
#[derive(Clone, Debug)]
pub struct ClassRule {
    /// Their class.
    pub class: Activity,
    /// It is found in their names.
    pub names: Regex,
}

/// Parses `CLASS=REGEX`, as in `input=load_batch`.
impl FromStr for ClassRule {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, names) = text.split_once('=').context("expected CLASS=REGEX, as in input=load_batch")?;
        let name = name.trim().to_lowercase().replace('-', "_");
        let classes =
            Activity::ALL.into_iter().filter(|class| !matches!(class, Activity::DeviceCompute | Activity::Idle));
        let class = classes.clone().find(|class| class.name() == name).with_context(|| {
            format!(
                "'{name}' is no class of a host's events; those are: {}",
                Vec::from_iter(classes.map(Activity::name)).join(", ")
            )
        })?;
        Ok(Self { class, names: names.parse()? })
    }
}

/// What the stats of some event showed about all events of its name.
#[derive(Clone, Copy)]
pub(super) enum Trait {
    Launch = 1,
    InputStage = 2,
    /// The call of a `tf.function`.
    Wrapper = 4,
    Marker = 8,
}

/// What an event shows, going by its name.
#[derive(Clone, Copy, PartialEq)]
enum EventClass {
    Input,
    /// Input on a thread that drives the steps. Other threads prefetch.
    InputIfDriving,
    Compile,
    ToDevice,
    Launch,
    /// The runtime prepares launches, unless an op that runs on the CPU is in it.
    Dispatch,
    CpuOp,
    Other,
    /// It waits, or only wraps what has its own events.
    Nothing,
    /// A [`ClassRule`] gives its class.
    Chosen,
}

const COUNTED_CLASSES: usize = EventClass::Nothing as usize;

/// Whether a host event is a wait, going by its name.
pub(super) fn is_wait(name: &str) -> bool {
    WAITS.iter().any(|fragment| name.contains(fragment))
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

/// `accelerator_ops` are the framework ops that ran on accelerators, if the process has any of those.
fn class_of_name(name: &str, accelerator_ops: Option<&HashSet<String>>) -> EventClass {
    let has = |fragments: &[&str]| fragments.iter().any(|fragment| name.contains(fragment));
    if name.starts_with("IteratorGetNext") && !name.ends_with("Send") && !name.ends_with("Recv") {
        EventClass::Input
    } else if name.starts_with("MemcpyHToD") || name.starts_with("InfeedEnqueue") {
        EventClass::ToDevice
    } else if let Some(op) = framework_op_name(name).or(eager_op_name(name).filter(|_| accelerator_ops.is_none())) {
        if accelerator_ops.is_some_and(|ops| ops.contains(op)) { EventClass::Dispatch } else { EventClass::CpuOp }
    } else if name == "$builtins next" || (name.starts_with('$') && name.ends_with(" __next__")) {
        EventClass::InputIfDriving
    } else if is_compilation(name) {
        EventClass::Compile
    } else if WRAPPERS.iter().any(|wrapper| name.starts_with(wrapper)) || is_wait(name) {
        EventClass::Nothing
    } else if accelerator_ops.is_some() && (name == "ExecutorState::Process" || has(&DISPATCHERS)) {
        EventClass::Dispatch
    } else {
        EventClass::Other
    }
}

/// Whether the events of a name can count for anything, whatever else the profile has.
pub(super) fn may_have_class(name: &str) -> bool {
    class_of_name(name, None) != EventClass::Nothing
}

/// Whether the events of a name say anything in a stack. A wait does, although it has no class.
pub(super) fn may_be_frame(name: &str) -> bool {
    !WRAPPERS.iter().any(|wrapper| name.starts_with(wrapper))
}

/// The class of each name of a process's threads.
#[derive(Default)]
pub(crate) struct HostClasses {
    /// Each with the class that the user gave it, if any.
    by_plane: HashMap<usize, Vec<(EventClass, Option<Activity>)>>,
    driving_lines: HashSet<LineId>,
    /// The steps' markers, or the steps, in order.
    wholes: Vec<Timespan>,
    shortest_whole_ps: u64,
}

impl HostClasses {
    /// `marker_lines` are the lines that mark the steps, if any do.
    pub fn new(survey: &Survey, process: &Process, mut wholes: Vec<Timespan>, marker_lines: &[LineId]) -> Self {
        let mut accelerator_ops = HashSet::default();
        for device in process.devices.iter().filter(|_| process.has_accelerators()) {
            survey.timeline.planes[device.plane].with_sites(|sites| {
                let ops = sites.iter().map(|site| &site.op).filter(|op| op.kind == OpKind::Framework);
                accelerator_ops.extend(ops.map(|op| op.name.clone()));
            });
        }
        let accelerator_ops = process.has_accelerators().then_some(&accelerator_ops);
        let mut by_plane = HashMap::default();
        let mut driving_lines: HashSet<LineId> = marker_lines.iter().copied().collect();
        for &plane in &process.threads {
            let threads = &survey.planes[plane].threads;
            let mut classes =
                survey.timeline.planes[plane].events.map(|metadata| class_of_name(&metadata.name(), accelerator_ops));
            for (class, traits) in classes.iter_mut().zip(&threads.traits) {
                let has = |shown: Trait| traits & shown as u8 != 0;
                *class = match *class {
                    EventClass::Other if has(Trait::Launch) => EventClass::Launch,
                    EventClass::Other if has(Trait::InputStage) => EventClass::InputIfDriving,
                    EventClass::Other if has(Trait::Wrapper) || has(Trait::Marker) => EventClass::Nothing,
                    class => class,
                };
            }
            let chosen = survey.timeline.planes[plane].events.map(|metadata| survey.hints.class_of(&metadata.name()));
            let classes = classes.into_iter().zip(chosen);
            by_plane.insert(
                plane,
                classes.map(|(own, chosen)| (chosen.map_or(own, |_| EventClass::Chosen), chosen)).collect(),
            );
            let calling =
                (0..).zip(&threads.lines).filter(|(_, state)| marker_lines.is_empty() && state.jax_call.is_some());
            driving_lines.extend(calling.map(|(line, _)| LineId { plane: plane as u32, line }));
        }
        wholes.sort();
        let shortest_whole_ps = wholes.iter().map(|whole| whole.duration_ps()).min().unwrap_or(u64::MAX);
        Self { by_plane, driving_lines, wholes, shortest_whole_ps }
    }

    /// Whether a thread can be the one that the devices wait for.
    pub fn may_drive(&self, line: LineId) -> bool {
        self.driving_lines.is_empty() || self.driving_lines.contains(&line)
    }

    pub fn of_line(&self, line: LineId) -> LineClasses<'_> {
        let by_name = self.by_plane.get(&(line.plane as usize)).map_or(&[][..], Vec::as_slice);
        LineClasses { all: self, by_name, is_driving: self.driving_lines.contains(&line) }
    }

    /// An event around a whole step, such as an epoch, says nothing about any instant. An op that is the whole step does.
    #[inline(always)]
    fn is_around_step(&self, span: Timespan, class: EventClass) -> bool {
        if span.duration_ps() < self.shortest_whole_ps || !matches!(class, EventClass::Other | EventClass::CpuOp) {
            return false;
        }
        let first_within = self.wholes.get(self.wholes.partition_point(|whole| whole.begin_ps() < span.begin_ps()));
        first_within.is_some_and(|whole| span.includes(*whole) && (class == EventClass::Other || span != *whole))
    }
}

/// The classes of the events of one thread.
#[derive(Clone, Copy)]
pub(crate) struct LineClasses<'c> {
    all: &'c HostClasses,
    by_name: &'c [(EventClass, Option<Activity>)],
    is_driving: bool,
}

impl LineClasses<'_> {
    /// That of an event which says nothing is [`Activity::Idle`].
    #[inline]
    pub fn of(&self, span: Timespan, name: u32) -> Activity {
        let (class, chosen) = self.by_name[name as usize];
        if self.all.is_around_step(span, class) {
            Activity::Idle
        } else {
            chosen.unwrap_or(class.activity(self.is_driving))
        }
    }

    /// Whether an event is a framework op that does its work on the thread.
    #[inline]
    pub fn is_computing_op(&self, name: u32) -> bool {
        self.by_name[name as usize].0 == EventClass::CpuOp
    }
}

impl EventClass {
    const COUNTED: [Self; COUNTED_CLASSES] = {
        use EventClass::*;
        [Input, InputIfDriving, Compile, ToDevice, Launch, Dispatch, CpuOp, Other]
    };

    fn activity(self, is_driving: bool) -> Activity {
        match self {
            Self::Input => Activity::Input,
            Self::InputIfDriving if is_driving => Activity::Input,
            Self::Compile => Activity::Compile,
            Self::ToDevice => Activity::HostToDevice,
            Self::Launch | Self::Dispatch => Activity::KernelLaunch,
            Self::InputIfDriving | Self::CpuOp | Self::Other => Activity::HostCompute,
            Self::Nothing | Self::Chosen => Activity::Idle,
        }
    }
}

/// The time of each class of a host's threads within one slab.
#[derive(Default)]
pub(super) struct HostLayers {
    layers: [Vec<Timespan>; Activity::ALL.len()],
    /// The line that is being read, and its spans of each [`EventClass`].
    line: Option<LineId>,
    line_spans: [Vec<Timespan>; COUNTED_CLASSES],
}

impl HostLayers {
    pub fn add(&mut self, classes: &HostClasses, plane: &NamedPlane, excerpt: &Excerpt) {
        let Some(by_name) = classes.by_plane.get(&plane.index) else { return };
        let line = LineId { plane: plane.index as u32, line: excerpt.ops.line as u32 };
        if self.line != Some(line) {
            self.end_line(classes);
            self.line = Some(line);
        }
        for &ThreadEvent { span, name, .. } in &excerpt.events {
            let (class, chosen) = by_name[name as usize];
            if let Some(chosen) = chosen {
                push_joined(&mut self.layers[chosen as usize], span);
            } else if class != EventClass::Nothing && !classes.is_around_step(span, class) {
                push_joined(&mut self.line_spans[class as usize], span);
            }
        }
    }

    fn end_line(&mut self, classes: &HostClasses) {
        let Some(line) = self.line.take() else { return };
        let [.., dispatch, cpu_ops, _] = &mut self.line_spans;
        let is_driving = classes.driving_lines.contains(&line);
        if !dispatch.is_empty() && !cpu_ops.is_empty() {
            let without_ops = Coverage::from(std::mem::take(dispatch)).difference(&cpu_ops.clone().into());
            dispatch.extend(without_ops.spans());
        }
        for (spans, class) in self.line_spans.iter_mut().zip(EventClass::COUNTED) {
            self.layers[class.activity(is_driving) as usize].append(spans);
        }
    }

    /// The classes that have any time, the one that counts first.
    pub fn finish(mut self, classes: &HostClasses) -> Vec<(Activity, Coverage)> {
        self.end_line(classes);
        let used = Activity::ALL.into_iter().zip(self.layers).filter(|(_, spans)| !spans.is_empty());
        used.map(|(activity, spans)| (activity, spans.into())).collect()
    }
}
