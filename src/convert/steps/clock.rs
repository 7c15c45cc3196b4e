//! TPU events have two times: one on the device's clock, and one converted to the host's. Steps use the second, which
//! does not drift from the host's events. But in some captures the conversion is off by as much as 0.2 s for a while,
//! and then the device's clock is the better one.

use anyhow::Result;

use super::devices::{DeviceOp, Marked, is_background};
use crate::convert::lists::partition_near;
use crate::convert::ops::{OpReader, SiteCache};
use crate::xplane::{Order, Piece, Plane, Timespan};

/// Whether two lengths of one event differ by more than drift and rounding explain.
pub(super) fn disagree(recorded: Timespan, exact: Timespan) -> bool {
    recorded.duration_ps().abs_diff(exact.duration_ps()) > 1_000_000 + exact.duration_ps() / 100
}

/// Moves a plane's ops, steps and modules to the device's clock, set to agree with the host's at the first op.
pub(super) fn use_device_clock(
    plane: &Plane,
    reader: &OpReader,
    lines: &mut [Vec<DeviceOp>],
    marked: Vec<&mut Marked>,
) -> Result<()> {
    let backgrounds = plane.lines.iter().zip(&*lines).filter(|(line, _)| is_background(plane, line));
    let without_device_time = backgrounds.flat_map(|(_, ops)| ops).map(|op| op.span);
    let mut anchors = Anchors::around(without_device_time.chain(marked.iter().map(|marked| marked.recorded_span)));
    let (mut first, mut counts, mut inexact) = (None, vec![0; lines.len()], Vec::new());
    let read = |cache: &mut _, piece: &Piece| {
        let mut times = Vec::with_capacity(piece.event_count());
        piece.for_each(|event| {
            times.extend(event.timespan().zip(reader.read::<false>(cache, event)?.map(|op| op.device_span)));
            Ok(())
        })?;
        Ok((piece.line_index, times))
    };
    let keep = |(line, times): (usize, Vec<(Timespan, Option<Timespan>)>)| {
        for (op, (recorded, exact)) in lines[line][counts[line]..].iter_mut().zip(times) {
            match exact {
                Some(exact) => {
                    op.span = exact;
                    first = Some(first.unwrap_or((recorded, exact)).min((recorded, exact)));
                    anchors.add(recorded.begin_ps(), exact.begin_ps());
                    anchors.add(recorded.end_ps(), exact.end_ps());
                }
                None => inexact.push((line, counts[line], recorded)),
            }
            counts[line] += 1;
        }
        Ok(())
    };
    plane.scan(|line| reader.holds_ops(line), Order::Stored, SiteCache::default, read, keep)?;
    let Some(offset_ps) = first.map(|(recorded, exact)| recorded.begin_ps().saturating_sub(exact.begin_ps())) else {
        return Ok(());
    };
    let (instants, after) = (anchors.into_sorted(), std::cell::Cell::new(0));
    // An instant without a device time keeps its distance from the nearest one that has both.
    let correct = |at_ps: i64| {
        after.set(partition_near(&instants, after.get(), |(recorded_ps, _)| *recorded_ps < at_ps));
        let nearest = instants[after.get().saturating_sub(1)..]
            .iter()
            .take(2)
            .min_by_key(|(recorded_ps, _)| recorded_ps.abs_diff(at_ps));
        nearest.map_or(at_ps, |(recorded_ps, exact_ps)| {
            at_ps.saturating_sub(*recorded_ps).saturating_add(*exact_ps).saturating_add(offset_ps)
        })
    };
    let correct_span = |span: Timespan| Timespan::between(correct(span.begin_ps()), correct(span.end_ps()));
    for (line, ops) in plane.lines.iter().zip(&mut *lines) {
        let is_recorded = is_background(plane, line);
        ops.iter_mut()
            .for_each(|op| op.span = if is_recorded { correct_span(op.span) } else { op.span.shifted(offset_ps) });
    }
    inexact.into_iter().for_each(|(line, nth, recorded)| lines[line][nth].span = correct_span(recorded));
    for marked in marked {
        let corrected = correct_span(marked.recorded_span);
        let has_exact_length = marked.span != marked.recorded_span;
        marked.span =
            if has_exact_length { Timespan::new(corrected.begin_ps(), marked.span.duration_ps()) } else { corrected };
    }
    Ok(())
}

/// Of the instants that have both times, as (recorded, exact), those next to the instants that are to be corrected.
struct Anchors {
    wanted_ps: Vec<i64>,
    /// The first and the last anchor before each wanted instant, and after the last.
    between: Vec<[(i64, i64); 2]>,
    /// Where the last anchor went. The next is likely to go there too.
    place: usize,
}

impl Anchors {
    const NONE: [(i64, i64); 2] = [(i64::MAX, i64::MAX), (i64::MIN, i64::MIN)];

    fn around(spans: impl Iterator<Item = Timespan>) -> Self {
        let mut wanted_ps: Vec<i64> = spans.flat_map(|span| [span.begin_ps(), span.end_ps()]).collect();
        wanted_ps.sort();
        Self { between: vec![Self::NONE; wanted_ps.len() + 1], wanted_ps, place: 0 }
    }

    fn add(&mut self, recorded_ps: i64, exact_ps: i64) {
        self.place = partition_near(&self.wanted_ps, self.place, |&wanted_ps| wanted_ps <= recorded_ps);
        let [first, last] = &mut self.between[self.place];
        (*first, *last) = ((*first).min((recorded_ps, exact_ps)), (*last).max((recorded_ps, exact_ps)));
    }

    fn into_sorted(mut self) -> Vec<(i64, i64)> {
        self.between.retain(|anchors| *anchors != Self::NONE);
        self.between.into_flattened()
    }
}
