//! The host's events as the frames of call stacks.

use std::sync::Arc;

use foldhash::HashMap;

use super::host_activity::{JAX_CALLS, is_wait};
use super::{LineId, Process, Survey, framework_op_name};
use crate::xplane::Timespan;

/// The Python tracer ends all calls that a thread had under way within this time (1 ms).
const CLOSING_PS: i64 = 1_000_000_000;

/// What an event's name is on a stack.
#[derive(Clone, Debug)]
pub(crate) struct Frame {
    /// As in `next_batch (loader.py:12)`.
    pub label: Arc<str>,
    /// Whether it calls a compiled function or runs an op, so that all within it is the runtime's own business.
    pub is_leaf: bool,
    pub is_wait: bool,
    is_python: bool,
}

/// The frames of a process's threads. Names with the same label have the same frame.
#[derive(Default)]
pub(crate) struct Frames {
    pub frames: Vec<Frame>,
    by_plane: HashMap<usize, Vec<u32>>,
    /// When the capture stopped, if the profile says.
    stop_ps: Option<i64>,
    /// The last end on each thread.
    ends_ps: HashMap<LineId, i64>,
}

impl Frames {
    pub fn new(survey: &Survey, process: &Process) -> Self {
        let mut frames = Vec::new();
        let mut numbers = HashMap::<Arc<str>, u32>::default();
        let mut by_plane = HashMap::default();
        let mut ends_ps = HashMap::default();
        for &plane in &process.threads {
            for (line, chunks) in (0..).zip(&survey.planes[plane].chunks) {
                let end_ps = chunks.iter().map(|(_, span)| span.end_ps()).max();
                ends_ps.extend(end_ps.map(|end_ps| (LineId { plane: plane as u32, line }, end_ps)));
            }
            let named = survey.timeline.planes[plane].events.map(|metadata| Frame::of(&metadata.name()));
            let number = |frame: Frame| {
                *numbers.entry(frame.label.clone()).or_insert_with(|| {
                    frames.push(frame);
                    frames.len() as u32 - 1
                })
            };
            by_plane.insert(plane, named.into_iter().map(number).collect());
        }
        let host = survey.timeline.host;
        let length_ns =
            host.space.stop_epoch_ns.zip(host.space.start_epoch_ns).map(|(stop_ns, start_ns)| stop_ns - start_ns);
        let stop_ps = length_ns.filter(|&ns| ns > 0).map(|ns| ns.saturating_mul(1000).saturating_add(host.shift_ps));
        Self { frames, by_plane, stop_ps, ends_ps }
    }

    /// Gives the time of a call on a thread. The Python tracer ends those that are under way at the capture's stop only
    /// once it has converted all others, which can be many seconds later.
    pub fn until_stop(&self, line: LineId) -> impl Fn(Timespan, u32) -> Timespan {
        let stop_ps = self.stop_ps.unwrap_or(i64::MAX);
        let closing_ps =
            self.ends_ps.get(&line).map_or(stop_ps, |end_ps| end_ps.saturating_sub(CLOSING_PS).max(stop_ps));
        move |span, frame| {
            let was_open = span.end_ps() > closing_ps && self.frames[frame as usize].is_python;
            if was_open { Timespan::between(span.begin_ps(), stop_ps) } else { span }
        }
    }

    /// For each name on a thread, its frame's number.
    pub fn on(&self, line: LineId) -> &[u32] {
        &self.by_plane[&(line.plane as usize)]
    }
}

impl Frame {
    fn of(name: &str) -> Self {
        let call = JAX_CALLS.iter().find_map(|start| name.strip_prefix(start));
        let op = framework_op_name(name);
        // The Python tracer writes `$file.py:12 function`, and for a function in C `$module function`.
        let label = match name.strip_prefix('$').and_then(|name| name.split_once(' ')) {
            Some((place, function)) if place.contains(':') => format!("{function} ({place})"),
            Some((_, function)) => format!("{function} (built in)"),
            None => call.map_or_else(|| op.unwrap_or(name).into(), |function| format!("jit({function}")),
        };
        Self {
            label: label.into(),
            is_leaf: call.is_some() || op.is_some(),
            is_wait: is_wait(name),
            is_python: name.starts_with('$'),
        }
    }
}
