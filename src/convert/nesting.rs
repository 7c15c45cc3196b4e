//! Picking events out of lines, and how they nest. Nothing here recurses, so any depth is safe.

use anyhow::Result;

use super::lists::append;
use crate::xplane::{Event, Line, Order, Piece, Plane, Timespan};

/// What `pick` makes of the events of each line, in stored order. Pre-aggregated events have no time, and stay out.
pub(super) fn pick_events<W: Send, T: Send>(
    plane: &Plane,
    wanted: impl Fn(&Line) -> bool,
    new_worker: impl Fn() -> W + Sync,
    pick: impl Fn(&mut W, &Event, Timespan) -> Result<Option<T>> + Sync,
) -> Result<Vec<Vec<T>>> {
    pick_events_with(plane, wanted, new_worker, pick).map(|(lines, _)| lines)
}

/// As [`pick_events`], with the threads' states.
pub(super) fn pick_events_with<W: Send, T: Send>(
    plane: &Plane,
    wanted: impl Fn(&Line) -> bool,
    new_worker: impl Fn() -> W + Sync,
    pick: impl Fn(&mut W, &Event, Timespan) -> Result<Option<T>> + Sync,
) -> Result<(Vec<Vec<T>>, Vec<W>)> {
    let mut lines: Vec<Vec<T>> = plane.lines.iter().map(|_| Vec::new()).collect();
    let read = |worker: &mut W, piece: &Piece| {
        let mut picked = Vec::new();
        piece.for_each(|event| {
            if let Some(span) = event.timespan()
                && let Some(item) = pick(worker, event, span)?
            {
                picked.push(item);
            }
            Ok(())
        })?;
        Ok((piece.line_index, piece.share_read, picked))
    };
    let workers = plane.scan(wanted, Order::Interleaved, new_worker, read, |(line, share_read, picked)| {
        append(&mut lines[line], picked, share_read);
        Ok(())
    })?;
    Ok((lines, workers))
}

/// For spans in timeline order, the index of the innermost earlier one that includes each.
pub(super) fn parents(spans: impl IntoIterator<Item = Timespan>) -> Vec<Option<usize>> {
    let mut open = Vec::<(usize, Timespan)>::new();
    let parent = |(index, span): (usize, Timespan)| {
        while open.pop_if(|(_, outer)| !outer.includes(span)).is_some() {}
        let parent = open.last().map(|(parent, _)| *parent);
        open.push((index, span));
        parent
    };
    spans.into_iter().enumerate().map(parent).collect()
}

/// Gives each instant of some spans in timeline order to the one that started last, and emits the stretches in order.
pub(super) fn innermost<T: Copy>(spans: impl IntoIterator<Item = (Timespan, T)>, mut emit: impl FnMut(Timespan, T)) {
    let (mut open, mut now_ps) = (Vec::<(i64, T)>::new(), i64::MIN);
    let mut advance = |open: &mut Vec<(i64, T)>, to_ps: i64| {
        while let Some(&(end_ps, item)) = open.last() {
            if now_ps < end_ps.min(to_ps) {
                emit(Timespan::between(now_ps, end_ps.min(to_ps)), item);
            }
            if end_ps > to_ps {
                break;
            }
            now_ps = now_ps.max(end_ps);
            open.pop();
        }
        now_ps = to_ps;
    };
    for (span, item) in spans {
        advance(&mut open, span.begin_ps());
        open.push((span.end_ps(), item));
    }
    advance(&mut open, i64::MAX);
}
