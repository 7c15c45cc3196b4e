//! What the host's threads were doing.

use anyhow::Result;
use foldhash::HashSet;
use rayon::prelude::*;

use super::find::Found;
use super::layers::Layer;
use super::markers::Threads;
use crate::convert::coverage::{Coverage, push_joined};
use crate::convert::functions::{JAX_CALL, is_compilation};
use crate::convert::ops::{Activity, OpKind, eager_op_name, framework_op_name};
use crate::xplane::StatType::*;
use crate::xplane::{Event, Order, Piece, Timespan};

/// What an event shows, going by its name.
#[derive(Clone, Copy, PartialEq)]
enum Sign {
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
}

/// All but `Nothing`, in their order.
const SIGNS: [Sign; Sign::Nothing as usize] = {
    use Sign::*;
    [Input, InputIfDriving, Compile, ToDevice, Launch, Dispatch, CpuOp, Other]
};

const WRAPPERS: [&str; 9] = [
    "EagerExecute",
    "EagerLocalExecute",
    "EagerKernelExecute",
    "KernelAndDeviceFunc::Run",
    "TFE_Py_Execute",
    "TFE_Py_FastPathExecute",
    "FunctionRun",
    "SessionRun",
    "ProcessFunctionLibraryRuntime::Run",
];
const WAITS: [&str; 7] =
    ["Wait", "wait", "Synchronize", "block_until_ready", "BlockHostUntil", "semaphore", "Semaphore"];
const DISPATCHERS: [&str; 8] = [
    JAX_CALL,
    "LoadedExecutable",
    "ExecuteThunks",
    "XLA GPU module",
    "tpu::System::Execute",
    "EnqueueProgram",
    "ExecuteReplicated",
    "KernelLaunch",
];

fn sign(name: &str, device_ops: Option<&HashSet<String>>) -> Sign {
    let has = |fragments: &[&str]| fragments.iter().any(|fragment| name.contains(fragment));
    if name.starts_with("IteratorGetNext") && !name.ends_with("Send") && !name.ends_with("Recv") {
        Sign::Input
    } else if name.starts_with("MemcpyHToD") || name.starts_with("InfeedEnqueue") {
        Sign::ToDevice
    } else if let Some(op) = framework_op_name(name).or(eager_op_name(name).filter(|_| device_ops.is_none())) {
        if device_ops.is_some_and(|ops| ops.contains(op)) { Sign::Dispatch } else { Sign::CpuOp }
    } else if name == "$builtins next" || (name.starts_with('$') && name.ends_with(" __next__")) {
        Sign::InputIfDriving
    } else if is_compilation(name) {
        Sign::Compile
    } else if WRAPPERS.iter().any(|wrapper| name.starts_with(wrapper)) || has(&WAITS) {
        Sign::Nothing
    } else if device_ops.is_some() && (name == "ExecutorState::Process" || has(&DISPATCHERS)) {
        Sign::Dispatch
    } else {
        Sign::Other
    }
}

/// What the steps and the devices tell about the host's events.
pub(super) struct HostContext {
    /// The framework ops that ran on accelerators, if there are any of those.
    device_ops: Option<HashSet<String>>,
    /// The steps' markers, or the steps, in order.
    wholes: Vec<Timespan>,
    marker_lines: HashSet<u32>,
}

impl HostContext {
    pub fn of(found: &Found) -> Self {
        let accelerators = || found.devices.iter().filter(|device| device.is_accelerator());
        let ops = accelerators().flat_map(|device| device.sites.iter()).map(|site| &site.op);
        let ops = ops.filter(|op| op.kind == OpKind::Framework).map(|op| op.name.clone());
        let mut wholes: Vec<Timespan> = found.steps.iter().map(|step| step.marker.unwrap_or(step.span)).collect();
        wholes.sort();
        let marker_lines = found.marker_lines.iter().copied().collect();
        Self { device_ops: accelerators().next().map(|_| ops.collect()), wholes, marker_lines }
    }
}

pub(super) fn host_layers(threads: &[Threads], context: &HostContext) -> Result<Vec<Layer>> {
    let mut layers = Vec::new();
    for plane in threads {
        let lines = read_signs(plane, context.device_ops.as_ref(), &context.wholes)?.into_par_iter().enumerate();
        layers
            .par_extend(lines.flat_map_iter(|(line, signs)| layers_of(signs, plane.first_line + line as u32, context)));
    }
    Ok(layers)
}

/// What the events of one line show.
#[derive(Clone, Default)]
struct LineSigns {
    /// The time of each sign, in the pieces in which it was read.
    signs: Vec<(Sign, Coverage)>,
    calls_jax: bool,
}

fn layers_of(LineSigns { signs, calls_jax }: LineSigns, line: u32, context: &HostContext) -> Vec<Layer> {
    let with = |wanted: Sign| signs.iter().filter(move |(sign, _)| *sign == wanted).map(|(_, spans)| spans);
    let dispatches = with(Sign::Dispatch).next().is_some();
    let is_driving =
        if context.marker_lines.is_empty() { dispatches || calls_jax } else { context.marker_lines.contains(&line) };
    let cpu_ops = Coverage::joined(with(Sign::CpuOp).filter(|_| dispatches), Timespan::ALL);
    let layer = |(sign, spans): (Sign, Coverage)| match sign {
        Sign::Input => (Activity::Input, spans),
        Sign::InputIfDriving if is_driving => (Activity::Input, spans),
        Sign::Compile => (Activity::Compile, spans),
        Sign::ToDevice => (Activity::HostToDevice, spans),
        Sign::Dispatch if !cpu_ops.is_empty() => (Activity::KernelLaunch, spans.difference(&cpu_ops)),
        Sign::Launch | Sign::Dispatch => (Activity::KernelLaunch, spans),
        Sign::InputIfDriving | Sign::CpuOp | Sign::Other | Sign::Nothing => (Activity::HostCompute, spans),
    };
    signs.into_iter().map(layer).collect()
}

fn read_signs(plane: &Threads, device_ops: Option<&HashSet<String>>, wholes: &[Timespan]) -> Result<Vec<LineSigns>> {
    let signs = plane.events.map(|metadata| sign(&metadata.name(), device_ops));
    let is_jax_call = plane.events.map(|metadata| metadata.name_bytes.starts_with(JAX_CALL.as_bytes()));
    let telling_stats = [CorrelationId, InputStageName, TfFunctionCall];
    let reads_stats = telling_stats.into_iter().any(|kind| plane.stats.defines(kind));
    let by_stats = |event: &Event| {
        let [launch, stage, call] =
            plane.stats.pick(event.stats(), telling_stats)?.map(|value| value != crate::xplane::Value::Empty);
        anyhow::Ok(
            [(launch, Sign::Launch), (stage, Sign::InputIfDriving), (call, Sign::Nothing)]
                .into_iter()
                .find(|(is, _)| *is),
        )
    };
    // An event around a whole step, such as its marker or an epoch, says nothing about any instant. An op that
    // is the whole step does.
    let shortest_ps = wholes.iter().map(|whole| whole.duration_ps()).min().unwrap_or(u64::MAX);
    let is_around_step = |span: Timespan, sign| {
        span.duration_ps() >= shortest_ps
            && wholes
                .get(wholes.partition_point(|whole| whole.begin_ps() < span.begin_ps()))
                .is_some_and(|whole| span.includes(*whole) && (sign == Sign::Other || span != *whole))
    };
    let read = |_: &mut (), piece: &Piece| {
        let mut spans: [Vec<Timespan>; SIGNS.len()] = Default::default();
        let mut calls_jax = false;
        piece.for_each(|event| {
            let Some(span) = event.timespan().filter(|span| span.duration_ps() > 0) else { return Ok(()) };
            let name = plane.events.index(event);
            let mut sign = signs[name];
            calls_jax |= is_jax_call[name];
            if sign == Sign::Other && reads_stats && plane.stats.has_any(event.stats(), telling_stats)? {
                sign = by_stats(event)?.map_or(sign, |(_, sign)| sign);
            }
            if sign != Sign::Nothing && !(matches!(sign, Sign::Other | Sign::CpuOp) && is_around_step(span, sign)) {
                // Without accelerators the two are one class, and joining them early saves memory.
                let sign = if sign == Sign::CpuOp && device_ops.is_none() { Sign::Other } else { sign };
                push_joined(&mut spans[sign as usize], span);
            }
            Ok(())
        })?;
        let used = SIGNS.into_iter().zip(spans).filter(|(_, spans)| !spans.is_empty());
        let used: Vec<_> = used.map(|(sign, spans)| (sign, Coverage::from(spans).shrunk())).collect();
        Ok((piece.line_index, LineSigns { signs: used, calls_jax }))
    };
    let mut lines = vec![LineSigns::default(); plane.plane.lines.len()];
    let keep = |(line, mut piece): (usize, LineSigns)| {
        lines[line].signs.append(&mut piece.signs);
        lines[line].calls_jax |= piece.calls_jax;
        Ok(())
    };
    plane.plane.scan(|_| true, Order::Stored, || (), read, keep)?;
    Ok(lines)
}
