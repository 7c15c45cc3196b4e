//! What holds the devices up, in the user's own words.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::convert::gaps::{DeviceGaps, Gap, Longest, Reason, own_frames};
use crate::timeline::Activity;

/// To name a smaller part of a wait as its cause would mislead.
const LEAST_CAUSE_SHARE: f64 = 0.3;

/// A callee with this part of its caller's time is named in its place.
const MAIN_CALLEE_SHARE: f64 = 0.75;

/// One thing that the host did while devices waited for it.
#[derive(Clone, Debug)]
pub struct IdleCause {
    /// Its stack in short.
    pub name: String,
    /// How long the mean device waited for it.
    pub time_ps: u128,
    /// How often that device did.
    pub occurrences: u64,
    /// The mean wait, with each weighted by its length.
    pub(super) usual_wait_ps: f64,
    /// The longest wait.
    pub longest: Longest,
    /// Whether that is all of its wait, and not only one callee's part.
    pub is_longest_whole: bool,
}

impl IdleCause {
    /// Whether the host only waited for the devices then, so that what held them up was within the runtime.
    pub fn is_wait_for_devices(&self) -> bool {
        ["block_until_ready", "BlockHostUntil", "Synchronize"].iter().any(|wait| self.name.contains(wait))
    }

    /// Whether the host only waited for what another thread or process puts into a queue.
    pub fn is_wait_for_queue(&self) -> bool {
        ["get (queue.py", "get (queues.py"].iter().any(|wait| self.name.contains(wait))
    }

    /// Whether the host was within the call of a compiled function, which converts and copies its arguments.
    pub fn is_dispatch(&self) -> bool {
        self.name.rsplit(" > ").next().is_some_and(|callee| callee.starts_with("jit("))
    }

    /// Whether it accounts for enough of some time to be named as its cause.
    pub(super) fn is_much_of(&self, time_ps: u128) -> bool {
        self.time_ps as f64 >= LEAST_CAUSE_SHARE * time_ps as f64
    }
}

/// The costliest cause among the gaps of some devices that have a name and one of some classes. It is the outermost call
/// that says anything, or the deepest one within that which has most of its time.
pub(super) fn main_cause<'g>(
    devices: impl Iterator<Item = &'g DeviceGaps> + Clone,
    is_counted: impl Fn(Activity) -> bool,
) -> Option<IdleCause> {
    let count = devices.clone().filter(|device| !device.gaps.is_empty()).count() as u64;
    let mut gaps: Vec<&Gap> =
        devices.flat_map(|device| &device.gaps).filter(|gap| is_named(gap) && is_counted(gap.class)).collect();
    let (mut stack, mut time_ps) = largest_call(&gaps, |gap| gap.silent_frames + 1)?;
    loop {
        gaps.retain(|gap| gap.stack.starts_with(stack));
        let callee = largest_call(&gaps, |_| stack.len() + 1);
        let Some(callee) = callee.filter(|(_, own_ps)| *own_ps as f64 >= MAIN_CALLEE_SHARE * time_ps as f64) else {
            break;
        };
        (stack, time_ps) = callee;
    }
    let longest = gaps.iter().map(|gap| &gap.longest).rev().max_by_key(|longest| longest.duration_ps)?;
    // One wait can be shared among several callees.
    let mut by_stack = BTreeMap::<&[Arc<str>], u64>::new();
    for gap in &gaps {
        *by_stack.entry(&gap.stack).or_default() += gap.occurrences;
    }
    let weighted_wait = |gap: &&Gap| (gap.total_ps as f64).powi(2) / gap.occurrences.max(1) as f64;
    Some(IdleCause {
        usual_wait_ps: gaps.iter().map(weighted_wait).sum::<f64>() / time_ps.max(1) as f64,
        name: own_frames(stack, gaps.first()?.silent_frames).join(" > "),
        time_ps: time_ps / u128::from(count),
        occurrences: by_stack.values().max()?.div_ceil(count),
        longest: longest.clone(),
        is_longest_whole: by_stack.len() == 1,
    })
}

/// Among the first frames of each gap, as many as `depth_of` says, those with the most time.
fn largest_call<'g>(gaps: &[&'g Gap], depth_of: impl Fn(&Gap) -> usize) -> Option<(&'g [Arc<str>], u128)> {
    let mut times_ps = BTreeMap::<&[Arc<str>], u128>::new();
    for gap in gaps {
        if let Some(call) = gap.stack.get(..depth_of(gap)) {
            *times_ps.entry(call).or_default() += gap.total_ps;
        }
    }
    times_ps.into_iter().max_by_key(|(_, time_ps)| *time_ps)
}

fn is_named(gap: &Gap) -> bool {
    gap.reason == Reason::Host && gap.stack.len() > gap.silent_frames
}

/// The time in which the mean device waited for the host, and nothing was recorded there.
pub(super) fn unrecorded_ps(devices: &[DeviceGaps]) -> u128 {
    let gaps = devices.iter().flat_map(|device| &device.gaps);
    let unrecorded = gaps.filter(|gap| gap.reason == Reason::Host && gap.class == Activity::Idle && !is_named(gap));
    let count = devices.iter().filter(|device| !device.gaps.is_empty()).count();
    unrecorded.map(|gap| gap.total_ps).sum::<u128>() / count.max(1) as u128
}
