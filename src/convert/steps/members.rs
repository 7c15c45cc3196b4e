//! The usual part of each host and device in a step, and which of them lag.

use super::percentiles::median;
use crate::xplane::PlaneKind;

/// The medians of one device or host.
#[derive(Clone, Debug)]
pub struct Member {
    /// The name of the host.
    pub host: String,
    /// The name of the device, if it is one.
    pub device: Option<String>,
    /// The time that it spends in a step.
    pub duration_ps: u64,
    /// That time without collectives, in which it may be waiting for the others.
    pub own_work_ps: u64,
    /// Whether its own work takes clearly longer than that of its peers.
    pub is_straggler: bool,
}

/// A member's part in one step.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub duration_ps: u64,
    pub collectives_ps: u64,
}

/// For a host and each of its devices, its part in each of the host's steps.
#[derive(Default)]
pub(super) struct Samples(pub Vec<(Option<String>, Vec<Option<Sample>>)>);

impl Samples {
    pub fn count(&self) -> usize {
        self.0.iter().map(|(_, samples)| samples.len()).sum()
    }

    /// The members that take part in the steps that `counts` picks.
    pub fn medians(&self, host: &str, counts: &[bool]) -> Vec<Member> {
        let member = |(device, samples): &(Option<String>, Vec<Option<Sample>>)| {
            let counted = || samples.iter().zip(counts).filter_map(|(sample, &counts)| sample.filter(|_| counts));
            Some(Member {
                host: host.into(),
                device: device.clone(),
                duration_ps: median(counted().map(|sample| sample.duration_ps))?,
                own_work_ps: median(counted().map(|sample| sample.duration_ps - sample.collectives_ps))?,
                is_straggler: false,
            })
        };
        self.0.iter().filter_map(member).collect()
    }
}

/// What is held of a host until it is known which steps count.
pub(super) enum Held {
    Samples(Samples),
    /// The medians over the steps that are likely to count.
    Guess(Vec<bool>, Vec<Member>),
}

impl Held {
    /// Nothing, if the host has to be read again.
    pub fn medians(&self, host: &str, counts: &[bool]) -> Option<Vec<Member>> {
        match self {
            Self::Samples(samples) => Some(samples.medians(host, counts)),
            Self::Guess(guess, members) if guess == counts => Some(members.clone()),
            Self::Guess(..) => (!counts.contains(&true)).then(Vec::new),
        }
    }
}

/// `members` are all hosts or all devices.
pub(super) fn flag_stragglers(members: &mut [Member]) {
    // SparseCores do other work than TensorCores, and a device that hardly takes part is no peer of those that do.
    for is_sparse_core in [false, true] {
        let is_peer = |member: &Member| {
            member.device.as_ref().is_some_and(|name| PlaneKind::of(name) == PlaneKind::SparseCore) == is_sparse_core
        };
        let most_ps =
            members.iter().filter(|member| is_peer(member)).map(|member| member.duration_ps).max().unwrap_or(0);
        let peers = members.iter().filter(|member| is_peer(member) && member.duration_ps >= most_ps / 20);
        let usual_ps = median(peers.map(|member| member.own_work_ps)).unwrap_or(0);
        for member in members.iter_mut().filter(|member| is_peer(member)) {
            member.is_straggler = member.own_work_ps.saturating_sub(usual_ps) > (usual_ps / 10).max(most_ps / 50);
        }
    }
}
