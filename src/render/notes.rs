//! The wording of notes, and of the errors of analyses.

use std::fmt;

use super::advice::{Profile, quoted};
use super::units::{self, counted, some_of};
use crate::convert::diff::MOST_RUNS_WITH_ROWS;
use crate::convert::{NoSuchName, Note, OpKind};
use crate::run::MissingSteps;

impl fmt::Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&worded(self, &Profile::default()))
    }
}

/// The commands in it are for `profile`.
pub(crate) fn worded(note: &Note, profile: &Profile) -> String {
    let command = |text: &str| format!("'{}'", profile.command(text));
    let side = |is_base: &bool| if *is_base { "base" } else { "new side" };
    match note {
        Note::ModulesWithoutEvents => "the file holds compiled programs, but no run of them. For times, capture the job while it is working".into(),
        Note::NoEvents => "the profile holds no events: nothing ran while it was recorded. Start the capture while the job is working, and wait for the results before you stop it".into(),
        Note::NoOps => format!(
            "the profile has events but no ops. Record with host_tracer_level 2 (3 for eager ops) and device_tracer_level 1, around code that runs ops; {} lists what there is",
            command("op-stats --by event")
        ),
        Note::NoHostOps => "the host ran no TensorFlow ops or input stages, as is usual for JAX. TensorFlow records them at host_tracer_level 2".into(),
        Note::NoKernels => format!("kernels are recorded on GPUs only, and no GPU in this profile ran any; {} lists the ops that it has", command("op-stats")),
        Note::NoHlo => "the profile embeds no HLO. Only XLA programs (JAX, or jit_compile=True) have it, when recorded with enable_hlo_proto on".into(),
        Note::NoAccelerator => "the profile has no GPU or TPU plane. If the job uses an accelerator, record with device_tracer_level 1".into(),
        Note::NoCapabilities => "the tracer recorded nothing about the devices; devcaps --set states what they are".into(),
        Note::NoIterators => "no tf.data iterator ran. They are recorded at host_tracer_level 1 and above".into(),
        Note::NoAllocations => "no allocator recorded any event. Those of GPUs and of TensorFlow do at host_tracer_level 2, and that of XLA:CPU never does".into(),
        Note::NoBuffers => "no HLO module has a buffer assignment. Only XLA programs have one, when recorded with enable_hlo_proto on".into(),
        Note::NoFunctions => "no tf.function or JAX function was called. They are recorded at host_tracer_level 1 and above".into(),
        Note::OnlyModules => "a module's own file has what the compiler planned, and no allocators; a profile has those".into(),
        Note::MissingSteps(MissingSteps::NoneFound) => "no steps were found: the profile has no markers, and nothing in it repeats. Wrap each step in jax.profiler.StepTraceAnnotation or tf.profiler.experimental.Trace with a step_num, or name an event with --step-marker".into(),
        Note::MissingSteps(MissingSteps::NoMatch(marker)) => format!("no event matches the step marker '{marker}'; {} lists their names", command("op-stats --by event")),
        Note::MissingSteps(MissingSteps::NoneComplete) => "no selected step is complete, since the ends of the capture or of the selected time cut them off; record for longer".into(),
        Note::NothingInWindow => format!("nothing of this kind ran in the selected time; {} shows when each plane has events", command("inspect")),
        Note::NothingOnDevices => "nothing of this kind ran on the selected devices".into(),
        Note::NoMatch { filter, examples } => format!("nothing matches the filter '{filter}'; names include: {}", examples.join(", ")),
        Note::AllExcluded { exclude } => format!("no row is left without those that match '{exclude}'"),
        Note::NoGapsWithoutDevices => format!("no device ran ops, so none was idle; {} shows what the host did", command("op-stats --by stack")),
        Note::NoPeakForSteps => "the peak of the devices is unknown, so there is no utilisation; --peak-flops states it".into(),
        Note::NoFlopsInSteps => "no op of the steps has a known cost, so there is no utilisation; --model-flops states the FLOPs of a step".into(),
        Note::OverThePeak => "the utilisation is over 100%. --peak-flops is for one device, and --model-flops for one step on the recorded devices".into(),
        Note::NeverIdle => "the devices were never idle between their first op and their last".into(),
        Note::NoCollectives => "no device ran a collective".into(),
        Note::NoDeviceOps => format!("no device ran ops; {} has the ops of the host's threads", command("op-stats --by host")),
        Note::NoDeviceInSteps => "no device takes part in these steps; '--by host' has the host's part".into(),
        Note::NoEventSelected => format!("no event is selected; {} shows their times, and {} their names", command("inspect"), command("op-stats --by event")),
        Note::NoRowsInEitherRun => "neither run has rows of this kind; op-stats with the same --by says why".into(),
        Note::EmptyGpus { error: Some(error) } => format!(
            "the GPU plane is empty, and the profiler recorded: {error}. Put the CUPTI library that matches CUDA (rocprofiler for AMD) on the library path, and record again"
        ),
        Note::EmptyGpus { error: None } => "the GPU plane is empty: no kernel ran, or the GPU tracer did not start. Check that CUPTI (rocprofiler for AMD) is on the library path and that no other profiler is attached".into(),
        Note::EmptyTpus => "the TPU planes are empty: no program ran on them during the capture".into(),
        Note::Recorded(message) => format!("the profiler recorded: {message}"),
        Note::DroppedEvents { host, count } => format!(
            "{host}: the devices dropped {} events, so op times are too low and idle time is too high. Record for a shorter time",
            units::count((*count).into())
        ),
        Note::NegativeDurations { host } => format!("{host}: some events end before they start, and count as having no length"),
        Note::ClocksApart => "the hosts started more than a day apart, so each one's times count from its own start".into(),
        Note::ClockCorrected { shift_ps } => format!(
            "a device's clock leads its host's by {}, so its work is moved that much later, and nothing runs before its launch",
            units::time(*shift_ps as f64)
        ),
        Note::MissingHlo { modules } => format!(
            "the profile lacks the HLO of {}, so graphs, buffers, costs and source lines leave that out. Only an .xplane.pb recorded with enable_hlo_proto on has it; or dump the HLO with XLA_FLAGS=--xla_dump_to=DIR",
            some_of(modules).unwrap_or_default()
        ),
        Note::UnattributedKernels { kernels } => format!(
            "these kernels ran in CUDA graphs, and their instructions are unknown: {}. Record with XLA_FLAGS=--xla_gpu_enable_command_buffer= to turn graphs off",
            some_of(kernels).unwrap_or_default()
        ),
        Note::AggregatesOutsideWindow => "pre-aggregated events have no start, so the window leaves them out".into(),
        Note::AggregatesWithoutStart { count } => format!("{count} pre-aggregated events have no start, so a timeline lacks them"),
        Note::RowsLeftOut { count, all } => format!("--top left out {count} of {all} rows"),
        Note::TimesShifted { by_ps } => format!("some events start before the capture does, which viewers cannot show, so all times are {} later", units::time(*by_ps as f64)),
        Note::WorkOutsideSteps { percent, host } => format!("{host}: {percent}% of the devices' busy time belongs to no step"),
        Note::OtherReading { name, runs_in_step } => format!(
            "{name} runs {runs_in_step} times in each step. If each of its runs is a step, say so with --step-marker {}",
            quoted(&format!("^{}$", regex::escape(name)))
        ),
        Note::CoordinatorLeftOut { host } => format!("{host} ran nothing on a device, so its own steps are left out; --host shows them"),
        Note::OnePeakGiven => "these devices have no known peaks, so the roofline needs both --peak-flops and --peak-bandwidth".into(),
        Note::UnknownPeak => "the peak of some devices is unknown: state it with --set peak_flops=N -o FILE".into(),
        Note::HalfBandwidthRecorded { model } => format!("the {model} records half its memory bandwidth; the ridge point uses the whole"),
        Note::DevicesChanged { devices } => format!("changed {}", devices.join(", ")),
        Note::ModuleChosen { module, is_timed, among } => {
            let why = if *is_timed { "the most time" } else { "the most instructions, as none was timed" };
            format!("took {module}, the module with {why}; --list shows all {among}")
        }
        Note::NodeChosen { node, module, among } => format!("took {node} in {module}, the slowest of {among} that fit; --module and --node choose another"),
        Note::KernelWithoutInstruction { kernel, module } => format!(
            "{kernel} ran in a CUDA graph of {module}, and its instruction is unknown, so this is the whole module. Record with XLA_FLAGS=--xla_gpu_enable_command_buffer= to turn graphs off"
        ),
        Note::NodesLeftOut { drawn, all, is_timed } => {
            let by = if *is_timed { "hottest" } else { "costliest" };
            format!("drew the {drawn} {by} of {all} instructions, with dashed paths between them; --all draws all, --node a part")
        }
        Note::FusionsClosed { count } => format!("drew {} as single nodes; --all opens all, --node one", counted(*count, "colder fusion")),
        Note::UnknownAttributes => "some attributes cannot be printed by this version; comments in the text give their field numbers".into(),
        Note::OfRun { is_base, text } => format!("{}: {text}", if *is_base { "base" } else { "new" }),
        Note::ComparedWithoutSteps => "there are no steps, so times are totals, and the captures must cover the same work".into(),
        Note::KindsDiffer { base, new } => format!("the steps are called '{base}' in the base and '{new}' in the new run"),
        Note::KindsOnOneSide { is_base, kinds } => {
            format!("only the {} has complete steps of {}, so their times are not compared", side(is_base), some_of(kinds).unwrap_or_default())
        }
        Note::KindsWithoutOps { count } => format!("the ops of {} of step are not compared", counted(*count, "minor kind")),
        Note::DriftUnknown => "with one run on each side, the intervals leave out the drift between runs; --save-baseline with --append adds runs".into(),
        Note::EarlierLevel { is_base, first_run } => format!("the {} changed at its run {first_run}, so its figures are those since then", side(is_base)),
        Note::LastRunOdd { is_base } => format!("the last run of the {} differs from those before it; if that is to stay, add another", side(is_base)),
        Note::OldRowsDropped => format!("runs before the last {MOST_RUNS_WITH_ROWS} keep their step figures and their peaks, and not their ops"),
        Note::LoopsCountedOnce { modules } => {
            format!("loops whose length is known only at run time count once in the work of {}", some_of(modules).unwrap_or_default())
        }
        Note::UnevenWork { kind, names } => {
            format!("the work of a step of {kind} leaves out what does not run equally often in each: {}", some_of(names).unwrap_or_default())
        }
        Note::DeviceCountsDiffer { base, new } => format!("op times are sums over {base} devices in the base and {new} in the new run"),
        Note::TracerOnOneSide { is_base } => format!("only the {} was recorded with the Python tracer, which slows a job; record both alike", side(is_base)),
        Note::SelectionNotForBaseline => "the selection does not apply to a baseline, which has the one that it was saved with".into(),
    }
}

impl fmt::Display for NoSuchName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let listed = |names: &[String]| some_of(names).unwrap_or_default();
        let placed = |nodes: &[(String, String)]| {
            some_of(nodes.iter().map(|(node, module)| format!("{node} in {module}"))).unwrap_or_default()
        };
        match self {
            Self::Module { typed, known } => write!(out, "no module is called '{typed}'; there are: {}", listed(known)),
            Self::AmbiguousModule { typed, candidates } => {
                write!(out, "'{typed}' is ambiguous; give --module one of: {}", listed(candidates))
            }
            Self::Node { typed, near } if near.is_empty() => {
                write!(out, "no instruction, computation or kernel is called '{typed}'; op-stats lists those that ran")
            }
            Self::Node { typed, near } => {
                write!(out, "no instruction, computation or kernel is called '{typed}'; did you mean: {}", placed(near))
            }
            Self::AmbiguousNode { typed, candidates } => {
                write!(out, "'{typed}' is ambiguous; choose with --module and --node among: {}", placed(candidates))
            }
            Self::NotInModule { typed, kind } => {
                let what = if *kind == OpKind::Framework { "an op of the framework" } else { "a kernel or a copy" };
                write!(out, "'{typed}' is {what} that ran outside all compiled modules, so no graph has it")
            }
            Self::InOtherModule { typed, module, is_embedded: true } => {
                write!(out, "'{typed}' ran in {module}, and the HLO that was searched lacks it")
            }
            Self::InOtherModule { typed, module, is_embedded: false } => {
                write!(
                    out,
                    "'{typed}' is an op of {module}, but {}",
                    Note::MissingHlo { modules: vec![module.clone()] }
                )
            }
        }
    }
}
