//! The idle time of one device, by its causes.

use foldhash::HashMap;

use super::LEAST_NOTABLE_GAP_PS;
use super::evidence::Blame;
use super::slab::OpenGap;
use crate::timeline::{Activity, LineId};
use crate::xplane::Timespan;

/// A launch that is not in the slab came before it, or was not recorded. Before a gap this long (1 ms), it is the latter.
pub(super) const LONGEST_QUEUED_GAP_PS: u64 = 1_000_000_000;

/// Why a device ran nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Reason {
    /// The host had not launched its next work.
    Host,
    /// Another device computed.
    Peer,
    /// It was between two ops of one run of a module.
    WithinModule,
    /// Its next work had been launched, and had not started yet.
    Queued,
}

impl Reason {
    const ALL: [Self; 4] = [Self::Host, Self::Peer, Self::WithinModule, Self::Queued];
}

/// Says whether a gap is also kept by itself.
pub(in crate::convert) type IsListed<'l> = &'l (dyn Fn(Timespan) -> bool + Sync);

/// What is known of the op that ended a gap.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    pub site: u32,
    pub start_ps: i64,
    /// Whether it came before the job's steps, or is their first.
    pub is_in_warm_up: bool,
    /// The start of its run of a module.
    pub run_start_ps: Option<i64>,
    pub launch_end_ps: Option<i64>,
    /// The id of its launch, if that was not found.
    pub missing_launch: Option<u64>,
    /// The thread that led to its launch.
    pub line: Option<LineId>,
}

impl Ending {
    pub fn reason(&self, gap_start_ps: i64, gap_ps: u64) -> Reason {
        if self.run_start_ps.is_some_and(|run_start_ps| run_start_ps <= gap_start_ps) {
            Reason::WithinModule
        } else if self.launch_end_ps.is_some_and(|end_ps| end_ps < gap_start_ps)
            || (self.missing_launch.is_some() && gap_ps < LONGEST_QUEUED_GAP_PS)
        {
            Reason::Queued
        } else {
            Reason::Host
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Cause {
    pub reason: Reason,
    pub class: Activity,
    pub frames: Vec<u32>,
    pub silent_frames: usize,
    /// Whether it is that of gaps too short or too early for a finding.
    pub is_minor: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub occurrences: u64,
    pub total_ps: u128,
    /// The length and the start of the longest, and the site of the op after it.
    pub longest: (u64, i64, u32),
}

impl Tally {
    fn add(&mut self, later: Self) {
        self.occurrences += later.occurrences;
        self.total_ps += later.total_ps;
        self.longest = if later.longest.0 > self.longest.0 { later.longest } else { self.longest };
    }
}

#[derive(Default)]
pub(in crate::convert) struct Causes {
    tallies: HashMap<Cause, Tally>,
    /// Those without a stack are far more numerous. They go by their reason, and by whether they are minor.
    plain: [[Tally; 2]; Reason::ALL.len()],
    /// The long gaps before the job's steps.
    pub warm_up_ps: u128,
    /// Single gaps, each with its largest cause.
    pub(super) listed: Vec<(Timespan, Cause)>,
}

impl Causes {
    /// Adds a whole gap, and clears it.
    #[inline]
    pub(super) fn add(&mut self, gap: &mut OpenGap, ending: &Ending, is_listed: Option<IsListed>) {
        let begin_ps = gap.peer_start_ps.into_iter().chain(gap.evidence.start_ps).min();
        let span = Timespan::between(begin_ps.unwrap_or(ending.start_ps), ending.start_ps);
        let is_minor = span.duration_ps() < LEAST_NOTABLE_GAP_PS || ending.is_in_warm_up;
        if ending.is_in_warm_up && span.duration_ps() >= LEAST_NOTABLE_GAP_PS {
            self.warm_up_ps += u128::from(gap.peer_ps) + u128::from(gap.evidence.idle_ps);
        }
        let is_listed = is_listed.is_some_and(|is_listed| is_listed(span));
        let mut largest = None::<(u64, Cause)>;
        let mut add = |reason, Blame { frames, silent_frames, class, time_ps, start_ps }| {
            let tally = Tally { occurrences: 1, total_ps: time_ps.into(), longest: (time_ps, start_ps, ending.site) };
            let cause = Cause { reason, class, frames, silent_frames, is_minor };
            if is_listed && largest.as_ref().is_none_or(|(most_ps, _)| time_ps > *most_ps) {
                largest = Some((time_ps, cause.clone()));
            }
            match reason {
                Reason::Host => self.tallies.entry(cause).or_default().add(tally),
                _ => self.plain[reason as usize][usize::from(is_minor)].add(tally),
            }
        };
        if let Some(start_ps) = gap.peer_start_ps.take() {
            add(Reason::Peer, Blame::without_stack(std::mem::take(&mut gap.peer_ps), start_ps));
        }
        let evidence = &mut gap.evidence;
        match evidence.start_ps.map(|start_ps| (ending.reason(start_ps, evidence.idle_ps), start_ps)) {
            Some((Reason::Host, _)) => evidence.blame(ending.line, |blame| add(Reason::Host, blame)),
            Some((reason, start_ps)) => add(reason, Blame::without_stack(evidence.idle_ps, start_ps)),
            None => {}
        }
        evidence.clear();
        self.listed.extend(largest.map(|(_, cause)| (span, cause)));
    }

    pub(super) fn take_tallies(&mut self) -> impl Iterator<Item = (Cause, Tally)> + use<> {
        let of_reason = |(reason, tallies): (Reason, [Tally; 2])| {
            let cause =
                move |is_minor| Cause { reason, class: Activity::Idle, frames: Vec::new(), silent_frames: 0, is_minor };
            [false, true].map(cause).into_iter().zip(tallies)
        };
        let plain = Reason::ALL.into_iter().zip(std::mem::take(&mut self.plain)).flat_map(of_reason);
        std::mem::take(&mut self.tallies).into_iter().chain(plain.filter(|(_, tally)| tally.occurrences > 0))
    }

    pub fn extend(&mut self, later: Self) {
        for (own, later) in self.plain.as_flattened_mut().iter_mut().zip(later.plain.as_flattened()) {
            own.add(*later);
        }
        self.warm_up_ps += later.warm_up_ps;
        self.listed.extend(later.listed);
        for (cause, tally) in later.tallies {
            self.tallies.entry(cause).or_default().add(tally);
        }
    }
}
