//! The rules on tracing and compiling.

use super::{Finding, LARGE_SHARE, Problem, Reports, captured_span, finding, waste_in};
use crate::convert::functions::{CallMode, FunctionTime};
use crate::convert::steps::LEAST_STEPS_OF_JOB;
use crate::timeline::{Activity, is_anonymous};

/// TensorFlow traces a function twice in its first call, if that makes variables.
const FIRST_TRACES: u64 = 2;
/// Keras gives one name to its functions for training, validation and prediction, and each counts its own traces.
const FUNCTIONS_OF_ONE_NAME: u64 = 3;

pub(super) fn recompilation(reports: &Reports) -> Option<Finding> {
    let hosts = reports.inventory.hosts.len() as u64;
    // A model's initialiser is compiled for each shape of its weights, and is done with before the steps begin.
    let main = reports.steps.summary().filter(|main| main.steps >= LEAST_STEPS_OF_JOB);
    let first_step =
        main.and_then(|main| reports.steps.steps.iter().find(|step| step.kind == main.kind && !step.is_warm_up));
    let is_in_warm_up = |function: &FunctionTime| {
        function.last_compiled_ps.zip(first_step).is_some_and(|(at_ps, step)| at_ps < step.extent.begin_ps())
    };
    // A capture of the job's start has every first compilation. Earlier calls then only worked out shapes, as Keras's do.
    let has_start = reports.functions.iter().any(|function| is_in_warm_up(function) && !function.is_compiled_when_warm);
    let repeats = reports.functions.iter().filter(|function| !is_in_warm_up(function)).filter_map(|function| {
        let traced = &function.modes[CallMode::Traced as usize];
        let (compilations, compile_ps) = function.compilations.unwrap_or_default();
        let calls = function.outermost_traces.max(compilations);
        // One compilation on each host may be the first, unless the function has run before or counts more.
        // Several anonymous functions share a name, and each has its first time.
        let first_calls = match function.first_count {
            Some((_, count)) if function.tracing_count == Some(count) => hosts * FUNCTIONS_OF_ONE_NAME,
            _ if is_anonymous(&function.name) => hosts.max(function.calls().count / 2),
            _ => hosts,
        };
        let has_run_before = function.is_compiled_when_warm && !has_start;
        let is_again =
            calls > first_calls || (calls > 0 && (has_run_before || function.tracing_count > Some(FIRST_TRACES)));
        is_again.then_some((traced.self_ps.max(compile_ps), calls, &function.name))
    });
    let (time_ps, calls, function) = repeats.max()?;
    let at_stake_ps = (time_ps / u128::from(hosts.min(calls))).min(unused_ps(reports).unwrap_or(u128::MAX));
    finding(Problem::Recompilation { function: function.clone(), calls }, at_stake_ps)
}

/// The time of the capture in which the mean device ran nothing. Compiling while it works costs none.
fn unused_ps(reports: &Reports) -> Option<u128> {
    let whole = captured_span(reports.inventory)?;
    let devices = reports.ops.active_devices();
    let busy_ps: u128 = devices.clone().map(|device| u128::from(device.busy_ps)).sum();
    Some(u128::from(whole.duration_ps()).saturating_sub(busy_ps.checked_div(devices.count() as u128)?))
}

/// A first compilation is no fault, but steps that it fills say nothing about the job.
pub(super) fn compilation(reports: &Reports) -> Option<Finding> {
    let (time_ps, share) = waste_in(reports.steps, Activity::Compile).filter(|(_, share)| *share >= LARGE_SHARE)?;
    let slowest =
        reports.functions.iter().filter_map(|function| Some((function.compilations?.1, &function.name))).max()?;
    finding(Problem::Compilation { share, function: slowest.1.clone() }, time_ps)
}
