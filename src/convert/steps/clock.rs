//! TPU events have two times: one on the device's clock, and one converted to the host's. Steps use the second, which
//! does not drift from the host's events. But in some captures the conversion is off by as much as 0.2 s for a while,
//! and then the device's clock is the better one.

use anyhow::Result;

use super::devices::{DeviceOp, Marked, is_background};
use crate::convert::nesting::pick_events;
use crate::convert::ops::OpReader;
use crate::xplane::{Event, Plane, Timespan};

/// Whether two lengths of one event differ by more than drift and rounding explain.
pub(super) fn disagree(recorded: Timespan, exact: Timespan) -> bool {
    recorded.duration_ps().abs_diff(exact.duration_ps()) > 1_000_000 + exact.duration_ps() / 100
}

/// Moves a plane's ops, steps and modules to the device's clock, set to agree with the host's at the first op.
pub(super) fn use_device_clock<'m>(
    plane: &Plane,
    reader: &OpReader,
    lines: &mut [Vec<DeviceOp>],
    marked: impl Iterator<Item = &'m mut Marked>,
) -> Result<()> {
    let both_times = |cache: &mut _, event: &Event, recorded: Timespan| {
        Ok(reader.read::<false>(cache, event)?.map(|op| (recorded, op.device_span)))
    };
    let times = pick_events(plane, |line| reader.holds_ops(line), || reader.new_cache(), both_times)?;
    let mut pairs: Vec<(Timespan, Timespan)> =
        times.iter().flatten().filter_map(|(recorded, exact)| Some((*recorded, (*exact)?))).collect();
    pairs.sort();
    let Some(offset_ps) = pairs.first().map(|(recorded, exact)| recorded.begin_ps().saturating_sub(exact.begin_ps()))
    else {
        return Ok(());
    };
    let mut instants: Vec<(i64, i64)> = pairs
        .iter()
        .flat_map(|(recorded, exact)| [(recorded.begin_ps(), exact.begin_ps()), (recorded.end_ps(), exact.end_ps())])
        .collect();
    instants.sort();
    // An instant without a device time keeps its distance from the nearest one that has both.
    let correct = |at_ps: i64| {
        let after = instants.partition_point(|(recorded_ps, _)| *recorded_ps < at_ps);
        let nearest = instants[after.saturating_sub(1)..]
            .iter()
            .take(2)
            .min_by_key(|(recorded_ps, _)| recorded_ps.abs_diff(at_ps));
        nearest.map_or(at_ps, |(recorded_ps, exact_ps)| {
            at_ps.saturating_sub(*recorded_ps).saturating_add(*exact_ps).saturating_add(offset_ps)
        })
    };
    let correct_span = |span: Timespan| Timespan::between(correct(span.begin_ps()), correct(span.end_ps()));
    for ((line, ops), times) in plane.lines.iter().zip(lines).zip(times) {
        if is_background(plane, line) {
            ops.iter_mut().for_each(|op| op.span = correct_span(op.span));
        }
        for (op, (recorded, exact)) in ops.iter_mut().zip(times) {
            op.span = exact.map_or_else(|| correct_span(recorded), |exact| exact.shifted(offset_ps));
        }
    }
    for marked in marked {
        let corrected = correct_span(marked.recorded_span);
        let has_exact_length = marked.span != marked.recorded_span;
        marked.span =
            if has_exact_length { Timespan::new(corrected.begin_ps(), marked.span.duration_ps()) } else { corrected };
    }
    Ok(())
}
