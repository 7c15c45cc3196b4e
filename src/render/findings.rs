//! The wording of findings.

use super::units::{self, counted};
use crate::convert::steps::{Member, StepBound};
use crate::convert::{Activity, Fault, IdleCause, InputFault, Lint, Problem, RepeatedReduction};
use crate::timeline::file_name;

const OVERLAP_ADVICE: &str = "do that less often, or in the background while the next steps run";

/// A finding in words.
pub(crate) struct Wording {
    /// A fixed name for the kind of problem.
    pub rule: &'static str,
    pub evidence: String,
    /// The subcommand and flags that dig deeper.
    pub command: &'static str,
}

/// Its device or its host, or both where several hosts have devices of one name.
pub(super) fn member_name(member: &Member, has_other_hosts: bool) -> String {
    match &member.device {
        Some(device) if has_other_hosts => format!("{} on {}", device.short_name(), member.host),
        Some(device) => device.short_name().into(),
        None => member.host.to_string(),
    }
}

/// As in "300 ms in `checkpoint > write_shards`, after step 103".
fn cause_words(cause: &IdleCause) -> String {
    let place = cause.longest.after_step.map_or(String::new(), |step| format!(", after step {step}"));
    let start = format!("{} in `{}`", units::time(cause.time_ps as f64), cause.name);
    if cause.occurrences <= 1 {
        return start + &place;
    }
    let waits = counted(cause.occurrences as usize, "wait");
    let longest =
        cause.is_longest_whole.then(|| format!(" of up to {}", units::time(cause.longest.duration_ps as f64)));
    format!("{start}, in {waits}{}{}", longest.unwrap_or_default(), place.replace(", after", ", the longest after"))
}

/// As in " from train.py:41".
fn source_words(source: Option<&str>) -> String {
    source.map_or(String::new(), |source| format!(" from {}", file_name(source)))
}

fn lint_words(lint: &Lint) -> (&'static str, String, &'static str) {
    let worst = &lint.worst;
    let source = source_words(worst.source.as_deref());
    let example = format!("such as {} ({}){source}", worst.name, worst.shape);
    let bytes = units::bytes(lint.bytes as f64);
    let module = &lint.module;
    let cost = lint.time_share.map_or(format!("move {bytes} in each run of {module}"), |share| {
        format!("are {:.0}% of the device time", 100.0 * share)
    });
    let runs = units::count(lint.executions.into());
    let command = if lint.time_ps.is_some() { "op-stats --by source" } else { "hlo-graph --list" };
    let (rule, evidence) = match lint.fault {
        Fault::DataMovement => (
            "layout-copies",
            format!(
                "copies, transposes and converts outside fusions, {example}, {cost}; keep arrays in the order and the type that their users need, and donate large ones or update them in place"
            ),
        ),
        Fault::SmallOps => (
            "small-ops",
            format!(
                "{runs} small ops in each run of {module}, {example}, {}; batch them with vmap, or unroll the loop so that they fuse",
                if lint.time_share.is_some() { &cost } else { "are launched one by one" }
            ),
        ),
        Fault::WideProducts => (
            "f32-products",
            format!(
                "f32 products in a 16-bit model, {example}, {cost}; cast their operands, and look for an f32 array that widens them"
            ),
        ),
        Fault::TilePadding => (
            "tile-padding",
            format!(
                "ops whose tiles are mostly padding, {example}, {cost}; make the last axis a multiple of 128, and the one before it of 8"
            ),
        ),
        Fault::UnalignedProducts => (
            "unaligned-products",
            format!("products whose sizes miss the tensor cores, {example}, {cost}; pad them to multiples of 16"),
        ),
        Fault::GatherInLoop => (
            "gather-in-loop",
            format!(
                "all-gathers of a whole sharded array for a loop, {example}, {cost}; do not shard the axis that the loop goes over"
            ),
        ),
        Fault::OneHotProducts => (
            "one-hot-products",
            format!(
                "a one-hot array and the products with it, {example}, {cost}; index the table in place of that, as in table[ids]"
            ),
        ),
        Fault::Replicated => (
            "replicated-work",
            format!(
                "every argument of {module} is replicated, so all devices run the same ops on the same data, {example}, and those {cost}; shard the batch over the mesh"
            ),
        ),
        Fault::NotDonated => {
            let evidence = format!(
                "{module} returns {bytes} of its arguments updated, {example}, in new buffers; donate them with donate_argnums"
            );
            return ("not-donated", evidence, if lint.has_buffers { "memory --by layer" } else { "hlo-graph --list" });
        }
    };
    (rule, evidence, command)
}

pub(crate) fn wording(problem: &Problem) -> Wording {
    let percent = |share: &f64| format!("{:.0}%", 100.0 * share);
    let (rule, evidence, command) = match problem {
        Problem::NoDeviceData { host, cause } => ("no-device-data", format!("{host}: {cause}"), "inspect --lines"),
        Problem::UnusedDevices { host, unused, all } => ("unused-devices", format!("{host}: {unused} of its {all} devices ran nothing"), "op-stats --by device"),
        Problem::InputBound { share, fault: Some(InputFault::LateFilter { map, dropped_share }), .. } => (
            "input-bound",
            format!("steps wait for input {} of the time, and a Filter drops {} of what {map} has made; filter before that map", percent(share), percent(dropped_share)),
            "op-stats --by iterator",
        ),
        Problem::InputBound { share, stage: None, cause: Some(cause), .. } => (
            "input-bound",
            format!("steps wait for input {} of the time: {}; prefetch, or load in more threads or processes", percent(share), cause_words(cause)),
            "op-stats --by gap",
        ),
        Problem::InputBound { share, stage: None, .. } => ("input-bound", format!("steps wait for input {} of the time", percent(share)), "step-events"),
        Problem::InputBound { share, stage: Some(stage), fault: Some(InputFault::Python), .. } => (
            "input-bound",
            format!("steps wait for input {} of the time, mostly for {stage}; the pipeline runs Python, as in a py_function or a generator, on one thread at a time, so use TensorFlow's ops", percent(share)),
            "op-stats --by iterator",
        ),
        Problem::InputBound { share, stage: Some(stage), fault: Some(InputFault::Decoding { op }), .. } => (
            "input-bound",
            format!("steps wait for input {} of the time, mostly for {stage}, and the pipeline spends its time in {op}; cache() what that gives, or store the data ready for use", percent(share)),
            "op-stats --by category",
        ),
        Problem::InputBound { share, stage: Some(stage), .. } => {
            let advice = if stage.ends_with("::Map") { "; give that map num_parallel_calls, or make it cheaper" } else { "" };
            ("input-bound", format!("steps wait for input {} of the time, mostly for {stage}{advice}", percent(share)), "op-stats --by iterator")
        }
        Problem::RebuiltInput { share, iterators, steps } => (
            "rebuilt-input",
            format!("{iterators} tf.data iterators are made for {steps} steps, and starting them takes {} of the time; call iter() once before the loop, and in Keras call the model or predict_on_batch for one batch, since predict makes new iterators", percent(share)),
            "op-stats --by stack",
        ),
        Problem::LaunchBound { share, has_kernels } => (
            "launch-bound",
            format!("the devices wait for the host's launches {} of the time; fuse small ops with jit, or raise the batch size", percent(share)),
            if *has_kernels { "op-stats --by kernel --sort occurrences" } else { "op-stats --by module --sort occurrences" },
        ),
        Problem::OpByOp { share, runs_in_step } => (
            "op-by-op",
            format!("each step has about {runs_in_step} runs of modules of one or two ops, and the devices wait for the host {} of a usual step; put the step under jit", percent(share)),
            "op-stats --by module --per-step",
        ),
        Problem::EagerSteps { share, ops_in_step } => (
            "op-by-op",
            format!("each step runs about {ops_in_step} TensorFlow ops eagerly, and the Python between them takes {} of the time; put the step under tf.function, and in Keras turn run_eagerly off", percent(share)),
            "op-stats --by event --filter EagerLocalExecute",
        ),
        Problem::MappedOps { share, slowest } => (
            "small-ops",
            format!("the small ops of a tf.map_fn, such as {slowest}, are {} of the ops' time; apply them to the whole batch, or use tf.vectorized_map", percent(share)),
            "op-stats --sort occurrences",
        ),
        Problem::HostSync => (
            "host-sync",
            "the host waits for a result in every step, as for float(loss) or print, and so cannot prepare the next; fetch it less often, or after starting the next step".into(),
            "op-stats --by event --filter asarray",
        ),
        Problem::ExposedCommunication { share, devices, group_size, .. } if devices < group_size => (
            "exposed-communication",
            format!("collectives run with no compute beside them {} of the time, which may be a wait for a late device: this covers only {devices} of the {group_size} in their group. Read the profiles of all hosts together to tell; if none is late, send less", percent(share)),
            "op-stats --by collective",
        ),
        Problem::ExposedCommunication { share, repeated: Some(RepeatedReduction { origin, runs_in_step }), .. } => (
            "exposed-communication",
            format!("collectives run with no compute beside them {} of the time, mostly an all-reduce from {} that runs {runs_in_step} times in each step; if it sums the gradients of each microbatch, do that once after the loop, and else send less", percent(share), file_name(origin)),
            "op-stats --by collective",
        ),
        Problem::ExposedCommunication { share, .. } => {
            ("exposed-communication", format!("collectives run with no compute beside them {} of the time; send less, or give each device more work in a step", percent(share)), "step-events --by device")
        }
        Problem::CopiesInSteps { share, largest } => (
            "large-copies",
            format!("copies take {} of the time with no compute beside them, mostly {}", percent(share), largest.name().replace('_', " ")),
            "step-events --by device",
        ),
        Problem::CopyOps { share, slowest } => ("large-copies", format!("copies such as {slowest} are {} of the device time", percent(share)), "op-stats --filter '(?i)copy|memcpy'"),
        Problem::MemoryBound { share, slowest } => (
            "memory-bound",
            format!("ops that memory bandwidth limits, such as {slowest}, are {} of the device time; fuse them, or use a narrower type", percent(share)),
            "op-stats",
        ),
        Problem::IrregularOps { share, slowest, source } => (
            "irregular-ops",
            format!(
                "sorts, scatters and running sums, such as {slowest}{}, are {} of the device time; run them on less data, or use top_k in place of a sort",
                source_words(source.as_deref()),
                percent(share)
            ),
            "op-stats --by source",
        ),
        Problem::HostCallbacks { share, slowest, source } => (
            "host-callbacks",
            format!("calls of Python from a compiled program, such as {slowest}{}, are {} of the device time; return the values and handle them outside jit, or call less often", source_words(source.as_deref()), percent(share)),
            "op-stats --by source",
        ),
        Problem::CostlyLine { share, source, slowest, shape } => (
            "costly-line",
            format!(
                "the ops of {}, such as {slowest}{}, multiply no matrices and are {} of the device time; make the arrays of that line smaller, or run it less often",
                file_name(source),
                shape.as_ref().map_or(String::new(), |shape| format!(" ({shape})")),
                percent(share)
            ),
            "op-stats --by source",
        ),
        Problem::Straggler { member, has_other_hosts, cause } => (
            "straggler",
            format!(
                "{} comes {} late to the collectives of each step, and its peers wait for it{}",
                member_name(member, *has_other_hosts),
                units::time(member.late_ps.unwrap_or(0) as f64),
                cause.as_ref().map_or(". A short capture with --python-tracer-level 1 shows what its host does then".into(), |cause| format!("; it was in `{}`", cause.name))
            ),
            if member.device.is_some() { "step-events --by device" } else { "step-events --by host" },
        ),
        Problem::IdleDevices { share, cause: Some(cause), .. } if cause.is_wait_for_devices() => (
            "idle-devices",
            format!(
                "the devices in use run nothing {} of the time: {}; the host only waits then, so look for the runtime's work on its other threads",
                percent(share),
                cause_words(cause)
            ),
            "op-stats --by stack",
        ),
        Problem::IdleDevices { share, cause: Some(cause), .. } if cause.is_wait_for_queue() => (
            "idle-devices",
            format!(
                "the devices in use run nothing {} of the time: {}; what fills that queue cannot keep up, so speed it up or give it more processes",
                percent(share),
                cause_words(cause)
            ),
            "op-stats --by stack",
        ),
        Problem::IdleDevices { share, cause: Some(cause), .. } if cause.is_dispatch() => (
            "idle-devices",
            format!(
                "the devices in use run nothing {} of the time: {}; that is the cost of the call itself, so pass it fewer arrays that are on the device already, or do more in each call",
                percent(share),
                cause_words(cause)
            ),
            "op-stats --by gap",
        ),
        Problem::IdleDevices { share, cause: Some(cause), .. } => (
            "idle-devices",
            format!("the devices in use run nothing {} of the time: {}; {OVERLAP_ADVICE}", percent(share), cause_words(cause)),
            "op-stats --by gap",
        ),
        Problem::HostStall { share, cause } if cause.name.ends_with("TFE_DeleteTensorHandle") => (
            "host-stall",
            format!("no op runs {} of the time: {}; TensorFlow can wait there when it frees an input iterator, as after each epoch, so make the epochs longer", percent(share), cause_words(cause)),
            "op-stats --by stack",
        ),
        Problem::HostStall { share, cause } => (
            "host-stall",
            format!("no op runs {} of the time: {}; {OVERLAP_ADVICE}", percent(share), cause_words(cause)),
            "op-stats --by stack",
        ),
        Problem::UnrecordedTime { share } => (
            "unrecorded-time",
            format!("nothing is recorded {} of the time. A short capture with --python-tracer-level 1 shows Python's work, such as a data loader's", percent(share)),
            "step-events",
        ),
        Problem::WorkOutsideSteps { share, module } => (
            "work-outside-steps",
            format!("{module} runs between the steps, and is {} of the device time; run it less often, or on less data", percent(share)),
            "op-stats --by module",
        ),
        Problem::Evaluation { share, kind } => (
            "evaluation",
            format!("steps of {kind} take {} of the time; evaluate less often, or on less data", percent(share)),
            "step-events",
        ),
        Problem::ForwardOnly { share, module } => (
            "evaluation",
            format!("{module} runs the model without gradients, as an evaluation or a rollout does, and is {} of the device time; run it less often, or on less data", percent(share)),
            "op-stats --by module",
        ),
        Problem::Compilation { share, function } => (
            "compilation",
            format!("compiling takes {} of the steps' time, mostly for {function}; record after the warm-up, and if it is still there, keep shapes the same", percent(share)),
            "op-stats --by function",
        ),
        Problem::Hlo(lint) => lint_words(lint),
        Problem::IdleDevices { share, bound, .. } => {
            let (cause, command) = match bound {
                Some(StepBound::Peers) => (", mostly while they wait for each other; balance their work, or split a step into more microbatches", "step-events --by device"),
                Some(StepBound::Class(Activity::HostCompute)) => (", while the host computes", "op-stats --by gap"),
                Some(StepBound::Class(Activity::Idle)) => (
                    ", and the host's work then is not recorded. A short capture with --python-tracer-level 1 shows Python's, such as a data loader's",
                    "op-stats --by gap",
                ),
                _ => ("", "op-stats --by gap"),
            };
            ("idle-devices", format!("the devices in use run nothing {} of the time{cause}", percent(share)), command)
        }
        Problem::Recompilation { function, calls } => (
            "recompilation",
            format!("{function} was traced or compiled anew in {calls} of its calls; keep its shapes and static arguments the same"),
            "op-stats --by function",
        ),
        Problem::MemoryNearlyFull { share, allocator, host } => {
            ("memory-nearly-full", format!("{allocator} on {host} peaks at {} of its capacity", percent(share)), "memory")
        }
    };
    Wording { rule, evidence, command }
}
