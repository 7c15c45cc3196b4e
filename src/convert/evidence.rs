//! Why a profile lacks data, and how to record it.

use crate::run::{Host, Run, Selection};
use crate::xplane::{Plane, PlaneKind, Space};

pub(super) const NO_EVENTS: &str = "the profile holds no events: nothing ran while it was recorded. \
    Start the capture while the job is working, and wait for the results before you stop it";

pub(super) const NO_OPS: &str = "the profile has events but no ops. Record with host_tracer_level 2 (3 for eager \
    ops) and device_tracer_level 1, around code that runs ops; 'op-stats --by event' lists what there is";

pub(super) const NO_HOST_OPS: &str = "the host ran no TensorFlow ops or input stages, as is usual for JAX. \
    TensorFlow records them at host_tracer_level 2";

pub(super) const NO_GPU: &str = "kernels are recorded on GPUs only, and no GPU in this profile ran any; \
    'op-stats' lists the ops that it has";

pub(super) const NO_HLO: &str = "the profile embeds no HLO. Only XLA programs (JAX, or jit_compile=True) have it, \
    when recorded with enable_hlo_proto on";

pub(super) const NO_DEVICE: &str = "the profile has no GPU or TPU plane. If the job uses an accelerator, record with \
    device_tracer_level 1";

pub(super) const NO_STEPS: &str = "no steps were found: the profile has no markers, and nothing in it repeats. Wrap \
    each step in jax.profiler.StepTraceAnnotation or tf.profiler.experimental.Trace with a step_num, or name an event \
    with --step-marker";

pub(super) const NO_ITERATORS: &str = "no tf.data iterator ran. They are recorded at host_tracer_level 1 and above";

pub(super) const NO_ALLOCATIONS: &str = "no allocator recorded any event. Those of GPUs and of TensorFlow do at \
    host_tracer_level 2, and that of XLA:CPU never does";

pub(super) const NO_BUFFERS: &str = "no HLO module has a buffer assignment. Only XLA programs have one, when recorded \
    with enable_hlo_proto on";

pub(super) const NO_FUNCTIONS: &str = "no tf.function or JAX function was called. They are recorded at \
    host_tracer_level 1 and above";

pub(super) fn no_marker(marker: &regex::Regex) -> String {
    format!("no event matches the step marker '{marker}'; 'xprof op-stats --by event' lists their names")
}

pub(super) const SKIPPED_AGGREGATES: &str = "pre-aggregated events have no start, so the window leaves them out";

pub(super) fn has_events(plane: &Plane) -> bool {
    plane.lines.iter().any(|line| line.size_bytes() > 0)
}

/// Says so if the host has accelerators and none of them has events.
pub(super) fn empty_devices(space: &Space) -> Option<String> {
    let mut devices = space.planes.iter().filter(|plane| plane.kind().is_device());
    let first = devices.clone().next().filter(|_| !devices.any(has_events))?;
    Some(match (first.kind(), space.errors.first()) {
        (PlaneKind::Gpu, Some(error)) => format!(
            "the GPU plane is empty, and the profiler recorded: {error}. Put the CUPTI library that matches CUDA \
             (rocprofiler for AMD) on the library path, and record again"
        ),
        (PlaneKind::Gpu, None) => "the GPU plane is empty: no kernel ran, or the GPU tracer did not start. Check that \
             CUPTI (rocprofiler for AMD) is on the library path and that no other profiler is attached"
            .into(),
        _ => "the TPU planes are empty: no program ran on them during the capture".into(),
    })
}

/// What a report of times needs to say about its input.
#[derive(Clone, Default)]
pub(super) struct Evidence {
    has_events: bool,
    notes: Vec<String>,
}

impl Evidence {
    pub fn of(host: &Host) -> Self {
        let (space, empty_devices) = (&host.space, empty_devices(&host.space));
        // A full trace buffer is recorded here, and means that the totals are too small.
        let recorded = space.errors.iter().skip(empty_devices.iter().len()).chain(&space.warnings);
        let recorded = recorded.map(|message| format!("the profiler recorded: {message}"));
        Self {
            has_events: space.planes.iter().any(has_events),
            notes: empty_devices.into_iter().chain(recorded).collect(),
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.found_events(other.has_events);
        other.notes.into_iter().for_each(|note| self.note(note));
    }

    pub fn found_events(&mut self, has_events: bool) {
        self.has_events |= has_events;
    }

    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Says why a report has no rows. `names` are those of the rows that the filter took away.
    pub fn explain_no_rows<'n>(&mut self, run: &Run, lack: &str, names: impl Iterator<Item = &'n str>) {
        let selection = run.selection();
        let note = match no_match(selection, examples(names)) {
            Some(note) => note,
            _ if !self.has_events => NO_EVENTS.into(),
            _ if run.has_window() => {
                "nothing of this kind ran in the selected time; 'xprof inspect' shows when each plane has events".into()
            }
            _ if !selection.devices.is_empty() => "nothing of this kind ran on the selected devices".into(),
            _ => lack.into(),
        };
        self.note(note);
    }

    /// Keeps the rows that have a name which the filter accepts, and says why if none is left.
    pub fn filter_rows<R>(&mut self, run: &Run, lack: &str, rows: &mut Vec<R>, names: impl Fn(&R) -> Vec<&str>) {
        let is_wanted = |row: &R| run.selection().filter.is_none() || run.selection().wants_name(names(row));
        if !rows.iter().any(is_wanted) {
            self.explain_no_rows(run, lack, rows.iter().flat_map(|row| names(row).into_iter().take(1)));
        }
        rows.retain(is_wanted);
    }

    pub fn into_notes(self, mut input_notes: Vec<String>) -> Vec<String> {
        input_notes.extend(self.notes);
        input_notes
    }
}

/// Says so if a filter took away rows with such names.
pub(super) fn no_match(selection: &Selection, examples: Option<String>) -> Option<String> {
    Some(format!("nothing matches the filter '{}'; names include: {}", selection.filter.as_ref()?, examples?))
}

pub(super) fn examples<'n>(names: impl Iterator<Item = &'n str>) -> Option<String> {
    let names: Vec<String> = names.take(5).map(|name| name.chars().take(60).collect()).collect();
    (!names.is_empty()).then(|| names.join(", "))
}
