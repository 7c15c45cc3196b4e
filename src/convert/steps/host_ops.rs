//! The ops of an eager loop on the host.

use anyhow::Result;

use super::infer::{LEAST_OP_RUNS, Runs};
use super::markers::Threads;
use crate::convert::ops::{eager_op_name, framework_op_name};
use crate::xplane::{Line, Order, Piece, Timespan, text};

/// The line whose ops take the most time, and the runs of those that repeat there.
pub(super) fn busiest_thread(threads: &[Threads]) -> Result<Option<(u32, Runs)>> {
    let mut busiest = None;
    for plane in threads {
        let is_op = plane.events.map(|metadata| {
            let name = metadata.name();
            // Input pipelines run ahead at their own pace.
            framework_op_name(&name).or(eager_op_name(&name)).is_some() && !name.starts_with("Iterator::")
        });
        let mut busy_ps = vec![0_u128; plane.plane.lines.len()];
        for_each_op(plane, &is_op, |_| true, |line, _, span| busy_ps[line] += u128::from(span.duration_ps()))?;
        let own = busy_ps.into_iter().zip(0..).max().map(|(time_ps, line)| (time_ps, plane, line, is_op));
        busiest = busiest.into_iter().chain(own).max_by_key(|(time_ps, ..)| *time_ps);
    }
    let Some((_, plane, line, is_op)) = busiest else { return Ok(None) };
    let mut by_name = vec![Vec::new(); is_op.len()];
    let is_busiest = |one: &Line| std::ptr::eq(one, &plane.plane.lines[line]);
    for_each_op(plane, &is_op, is_busiest, |_, name, span| by_name[name].push(span))?;
    // Two ids can have one name.
    let mut runs = foldhash::HashMap::<&[u8], Vec<Timespan>>::default();
    for (metadata, mut spans) in plane.events.iter().zip(by_name).filter(|(_, spans)| !spans.is_empty()) {
        runs.entry(metadata.name_bytes).and_modify(|all| all.append(&mut spans)).or_insert(spans);
    }
    runs.retain(|_, spans| spans.len() >= LEAST_OP_RUNS);
    runs.values_mut().for_each(|spans| spans.sort());
    let runs = runs.into_iter().map(|(name, spans)| (text(name).into_owned(), spans)).collect();
    Ok(Some((plane.first_line + line as u32, runs)))
}

/// Calls `visit` with each op's line, name and span.
fn for_each_op(
    plane: &Threads,
    is_op: &[bool],
    wanted: impl Fn(&Line) -> bool,
    mut visit: impl FnMut(usize, usize, Timespan) + Send,
) -> Result<()> {
    let read = |_: &mut (), piece: &Piece| {
        let mut ops = Vec::with_capacity(piece.event_count());
        piece.for_each(|event| {
            let name = plane.events.index(event);
            ops.extend(event.timespan().filter(|_| is_op[name]).map(|span| (name, span)));
            Ok(())
        })?;
        Ok((piece.line_index, ops))
    };
    let consume = |(line, ops): (usize, Vec<(usize, Timespan)>)| {
        ops.into_iter().for_each(|(name, span)| visit(line, name, span));
        Ok(())
    };
    let has_ops = is_op.contains(&true);
    plane.plane.scan(|line| has_ops && wanted(line), Order::Stored, || (), read, consume).map(drop)
}
