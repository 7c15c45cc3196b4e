//! The calls of iterators in a slab of time, and what their nesting says of each.

use super::marks::{Mark, What};
use crate::timeline::spans::parents;
use crate::xplane::Timespan;

pub(super) struct Call {
    pub span: Timespan,
    pub stage: u32,
    pub id: u64,
    pub consumer: Option<u64>,
    /// The element that it is part of making, if it runs in the background.
    pub element: Option<u64>,
}

/// A call that handed out an element which was made in the background.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub span: Timespan,
    pub id: u64,
    pub element: u64,
}

pub(super) fn calls_and_waits(lines: Vec<Vec<Mark>>) -> (Vec<Call>, Vec<Wait>) {
    let mut calls = Vec::new();
    let mut waits = Vec::new();
    for line in lines {
        for (&(span, what), parent) in line.iter().zip(parents(line.iter().map(|(span, _)| *span))) {
            match (what, parent.map(|parent| line[parent])) {
                (What::Consume(element), Some((span, What::Call(_, id, _)))) => waits.push(Wait { span, id, element }),
                (What::Call(stage, id, consumer), parent) => {
                    let (consumer, element) = match parent {
                        Some((_, What::Produce(element))) => (consumer, Some(element)),
                        Some((_, What::Call(_, caller, _))) => (consumer.or(Some(caller)), None),
                        _ => (consumer, None),
                    };
                    calls.push(Call { span, stage, id, consumer, element });
                }
                _ => {}
            }
        }
    }
    (calls, waits)
}
