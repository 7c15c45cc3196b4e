//! The steps that the ends of a capture cut off.

use foldhash::HashMap;
use rayon::prelude::*;

use super::devices::Device;
use super::find::{Found, FoundStep};
use crate::convert::ops::Activity;
use crate::xplane::PlaneKind;

/// A step at an end of the capture is cut off if it has clearly fewer device ops than is usual for its kind. With
/// asynchronous dispatch, the last several markers can have none at all.
pub(super) fn flag_partial_steps(found: &mut Found) {
    let count_ops = |step: &FoundStep| {
        let shares = found.devices.iter().zip(&step.shares).filter_map(|(device, share)| Some((device, (*share)?)));
        // A GPU's copies come and go, as when a metric is fetched now and then.
        let count = |(device, share): (&Device, _)| {
            let ops = device.ops_starting_in(share).flatten();
            ops.filter(|op| {
                device.kind != PlaneKind::Gpu || device.activities[op.site as usize] <= Activity::Collectives
            })
            .count()
        };
        shares.map(count).sum::<usize>()
    };
    let counts: Vec<usize> = found.steps.par_iter().map(count_ops).collect();
    let with_work = counts.iter().rposition(|&count| count > 0).map_or(0, |last| last + 1);
    let mut by_kind = HashMap::<&str, Vec<usize>>::default();
    found
        .steps
        .iter()
        .zip(&counts[..with_work])
        .for_each(|(step, count)| by_kind.entry(&step.kind).or_default().push(*count));
    by_kind.values_mut().for_each(|counts| counts.sort_unstable());
    let is_short = |index: usize| {
        let usual = by_kind.get(&*found.steps[index].kind).map_or(0, |counts| counts[counts.len() / 2]);
        (counts[index] as f64) < 0.9 * usual as f64
    };
    let ends = [0].into_iter().chain(with_work.saturating_sub(1)..counts.len());
    let cut: Vec<usize> = ends.filter(|&index| index < counts.len() && is_short(index)).collect();
    cut.into_iter().for_each(|index| found.steps[index].is_partial = true);
}
