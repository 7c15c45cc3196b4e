//! Steps from single ops that repeat, where no module or function does.

use anyhow::Result;
use foldhash::HashMap;

use super::Signals;
use super::markers::from_markers;
use super::rounds::{add_rounds, queue_parts};
use crate::convert::steps::rhythm::Round;
use crate::convert::steps::schedule::Schedule;
use crate::convert::steps::{Basis, StepSource};
use crate::timeline::{
    CutOp, Cutters, LineId, Marker, NamedPlane, Repeating, Role, RunCutter, eager_op_name, framework_op_name,
};
use crate::xplane::{Line, Order, Piece, Timespan};

pub(super) fn repeated_device_ops(signals: &mut Signals) -> Result<Option<Schedule>> {
    let Signals { survey, process, .. } = *signals;
    let mut cutters = Cutters::new(Repeating::Loop);
    survey.sweep_ops(process, |_, op| !op.facts.is_container, |op| cutters.push(op.device, op.as_cut()))?;
    let mut devices = Vec::new();
    let mut heaviest = None;
    for (device, cuts, site) in cutters.finish() {
        let plane = &survey.timeline.planes[process.devices[device].plane];
        heaviest.get_or_insert_with(|| plane.with_sites(|sites| sites[site as usize].op.name.clone()));
        devices.push((device, cuts.into_iter().map(Round::from).collect()));
    }
    let Some(heaviest) = heaviest else { return Ok(None) };
    let mut schedule = Schedule::new(Basis::Op(heaviest), StepSource::Inferred, process.devices.len());
    add_rounds(&mut schedule, "step", devices);
    queue_parts(&mut schedule);
    Ok(Some(schedule))
}

/// An eager loop on the thread whose ops take the most time.
pub(super) fn repeated_host_ops(signals: &mut Signals) -> Result<Option<Schedule>> {
    let mut busiest = None;
    for plane in signals.process.threads.iter().map(|&plane| &signals.survey.timeline.planes[plane]) {
        let ops = op_numbers(plane);
        let mut busy_ps = vec![0_u128; plane.plane.lines.len()];
        for_each_op(plane, &ops, |_| true, |line, _, span| busy_ps[line] += u128::from(span.duration_ps()))?;
        let own = busy_ps.into_iter().zip(0..).max().map(|(time_ps, line)| (time_ps, plane, line, ops));
        busiest = busiest.into_iter().chain(own).max_by_key(|(time_ps, ..)| *time_ps);
    }
    let Some((_, plane, line, ops)) = busiest else { return Ok(None) };
    let mut cutter = RunCutter::new(Repeating::Loop);
    let is_busiest = |one: &Line| std::ptr::eq(one, &plane.plane.lines[line]);
    for_each_op(plane, &ops, is_busiest, |_, site, span| cutter.push(CutOp { span, site, is_outside_loops: false }))?;
    let Some((cuts, heaviest)) = cutter.finish() else { return Ok(None) };
    let line = LineId { plane: plane.index as u32, line: line as u32 };
    let marker = |span| Marker {
        span,
        role: Role::Call,
        kind: "step".into(),
        number: None,
        group: None,
        line,
        only_graph: None,
    };
    let markers: Vec<Marker> = cuts.iter().map(|cut| marker(cut.span)).collect();
    let basis = Basis::Op(plane.events.at(heaviest as usize).name().into_owned());
    from_markers(signals, &markers, StepSource::Inferred, basis)
}

/// For each name that is an op's, the index of the first name that is spelled the same.
fn op_numbers(plane: &NamedPlane) -> Vec<Option<u32>> {
    let mut firsts = HashMap::default();
    let number = |(index, metadata): (u32, crate::xplane::EventMetadata<'_>)| {
        let name = metadata.name();
        let op = framework_op_name(&name).or(eager_op_name(&name));
        // Input pipelines run ahead at their own pace, and making one takes as long as many small steps.
        let makes_pipeline = op.is_some_and(|op| op.contains("Dataset") || op == "MakeIterator");
        let is_op = op.is_some() && !makes_pipeline && !name.starts_with("Iterator::");
        is_op.then(|| *firsts.entry(name.into_owned()).or_insert(index))
    };
    (0..).zip(plane.events.iter()).map(number).collect()
}

/// Calls `visit` with each op's line, number and span.
fn for_each_op(
    plane: &NamedPlane,
    numbers: &[Option<u32>],
    wanted: impl Fn(&Line) -> bool,
    mut visit: impl FnMut(usize, u32, Timespan) + Send,
) -> Result<()> {
    let read = |_: &mut (), piece: &Piece| {
        let mut ops = Vec::with_capacity(piece.event_count());
        piece.for_each(|event| {
            ops.extend(event.timespan().zip(numbers[plane.events.index(event)]));
            Ok(())
        })?;
        ops.sort_by_key(|(span, _)| *span);
        Ok((piece.line_index, ops))
    };
    let consume = |(line, ops): (usize, Vec<(Timespan, u32)>)| {
        for (span, number) in ops {
            visit(line, number, span);
        }
        Ok(())
    };
    let has_ops = numbers.iter().any(Option::is_some);
    plane.plane.scan(|line| has_ops && wanted(line), Order::Stored, || (), read, consume).map(drop)
}
