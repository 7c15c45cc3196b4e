//! The selected time on a plane.

use foldhash::HashMap;

use crate::xplane::{Plane, PlaneKind, Timespan};

/// One or more stretches of time, in order.
#[derive(Clone, Debug)]
pub struct Window(Vec<Timespan>);

impl Window {
    /// The part of an event that is in the window, from its first instant there to its last.
    #[inline]
    pub fn clip(&self, span: Timespan) -> Option<Timespan> {
        let later = &self.0[self.0.partition_point(|ours| ours.end_ps() < span.begin_ps())..];
        let near = &later[..later.partition_point(|ours| ours.begin_ps() <= span.end_ps())];
        let inside = |ours: &Timespan| ours.intersection(span);
        Some(near.iter().find_map(inside)?.hull(near.iter().rev().find_map(inside)?))
    }
}

/// The time of some steps on one host. Each device works on a step at its own time.
#[derive(Default)]
pub(crate) struct HostWindows {
    pub threads: Vec<Timespan>,
    pub devices: HashMap<String, Vec<Timespan>>,
    /// For every other plane.
    pub rest: Vec<Timespan>,
}

/// The window of a plane, if there is one: the time of the selected steps, within the selected time.
pub(super) fn window_of(plane: &Plane, time: Option<Timespan>, steps: Option<&HostWindows>) -> Option<Window> {
    let Some(steps) = steps else { return time.map(|time| Window(vec![time])) };
    let spans = if plane.kind() == PlaneKind::Host {
        &steps.threads
    } else {
        steps.devices.get(&plane.name).unwrap_or(&steps.rest)
    };
    let mut spans: Vec<Timespan> =
        spans.iter().filter_map(|span| span.intersection(time.unwrap_or(Timespan::ALL))).collect();
    crate::xplane::coalesce(&mut spans);
    Some(Window(spans))
}
