//! The first pass's answer: the steps of one process, from the best evidence that it has.

mod calls;
mod chosen;
mod loops;
mod markers;
mod modules;
mod rounds;
mod step_lines;

use anyhow::Result;

use super::partial::flag_partial_steps;
use super::schedule::Schedule;
use super::signals::Signals;
use super::stored;

/// Looks at the signals, and returns steps or nothing.
type Detector = fn(&mut Signals) -> Result<Option<Schedule>>;

/// With a marker of the user's choice.
const CHOSEN: [Detector; 4] = [chosen::own_host_events, chosen::modules, chosen::host_events, chosen::device_ops];

/// The first that finds any step counts.
const DETECTORS: [Detector; 9] = [
    markers::explicit_markers,
    step_lines::step_lines,
    markers::roots,
    markers::groups,
    calls::repeated_calls,
    modules::repeated_modules,
    calls::function_runs,
    loops::repeated_device_ops,
    loops::repeated_host_ops,
];

pub(super) fn find_steps(signals: &mut Signals) -> Result<Option<Schedule>> {
    let is_chosen = signals.chosen.is_some();
    if !is_chosen && let Some(schedule) = stored::from_record(signals.survey, signals.process) {
        return Ok(Some(schedule));
    }
    for detect in if is_chosen { &CHOSEN[..] } else { &DETECTORS } {
        if let Some(mut schedule) = detect(signals)? {
            signals.release();
            schedule.settle();
            flag_partial_steps(&mut schedule, is_chosen);
            return Ok(Some(schedule));
        }
    }
    Ok(None)
}
