//! The time of each class within a step, and means of that over devices.

use crate::timeline::Activity;

/// What a stretch of a device's time counts as: an [`Activity`], or a part of one that reports tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Class(u8);

impl Class {
    /// Idle while another device computes.
    pub const PEER_WAIT: Self = Self(Activity::ALL.len() as u8);
    /// Compute with a collective beside it.
    pub const OVERLAP: Self = Self(Self::PEER_WAIT.0 + 1);
    const COUNT: usize = Self::OVERLAP.0 as usize + 1;

    pub const fn of(activity: Activity) -> Self {
        Self(activity as u8)
    }

    pub fn activity(self) -> Activity {
        match self {
            Self::PEER_WAIT => Activity::Idle,
            Self::OVERLAP => Activity::DeviceCompute,
            Self(place) => Activity::ALL[usize::from(place)],
        }
    }
}

/// Picoseconds for each [`Activity`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Breakdown([u64; Class::COUNT]);

impl Breakdown {
    /// The time of one class.
    pub fn of(&self, activity: Activity) -> u64 {
        let part_ps = match activity {
            Activity::DeviceCompute => self.overlapped_communication_ps(),
            Activity::Idle => self.peer_wait_ps(),
            _ => 0,
        };
        self.0[activity as usize].saturating_add(part_ps)
    }

    /// The part of the idle time in which another device of the host computed.
    pub fn peer_wait_ps(&self) -> u64 {
        self.0[usize::from(Class::PEER_WAIT.0)]
    }

    /// The part of the compute time in which the device communicated too.
    pub fn overlapped_communication_ps(&self) -> u64 {
        self.0[usize::from(Class::OVERLAP.0)]
    }

    /// The classes with their times.
    pub fn iter(&self) -> impl Iterator<Item = (Activity, u64)> + use<> {
        Activity::ALL.map(|activity| (activity, self.of(activity))).into_iter()
    }

    /// The sum of all classes.
    pub fn total_ps(&self) -> u64 {
        self.0.iter().fold(0, |sum, part| sum.saturating_add(*part))
    }

    /// The sum of two.
    pub fn plus(self, other: &Self) -> Self {
        Self(std::array::from_fn(|class| self.0[class].saturating_add(other.0[class])))
    }

    /// The mean of `count` that it is the sum of.
    pub(in crate::convert) fn per(&self, count: usize) -> Self {
        divided(&self.0.map(u128::from), count.max(1) as u128)
    }

    /// What was added since `earlier`.
    pub(super) fn since(&self, earlier: &Self) -> Self {
        Self(std::array::from_fn(|class| self.0[class] - earlier.0[class]))
    }

    #[inline(always)]
    pub(super) fn add(&mut self, class: Class, time_ps: u64) {
        let sum_ps = &mut self.0[usize::from(class.0)];
        *sum_ps = sum_ps.saturating_add(time_ps);
    }

    /// Counts up to `most_ps` of the unexplained idle time as a wait for other devices.
    pub(super) fn make_peer_wait(&mut self, most_ps: u64) {
        let idle_ps = &mut self.0[Activity::Idle as usize];
        let moved_ps = most_ps.min(*idle_ps);
        *idle_ps -= moved_ps;
        self.add(Class::PEER_WAIT, moved_ps);
    }

    /// Takes away up to `wanted_ps`, from each class in proportion, and returns what it took.
    pub(super) fn take(&mut self, wanted_ps: u64) -> Self {
        let total_ps = self.total_ps();
        let scaled = self.0.map(|time_ps| u128::from(time_ps) * u128::from(wanted_ps.min(total_ps)));
        let taken = divided(&scaled, total_ps.max(1).into());
        *self = Self(std::array::from_fn(|class| self.0[class].saturating_sub(taken.0[class])));
        taken
    }
}

/// The remainder of each class is carried to the next, so that the total is the exact quotient where there is one.
fn divided(sums: &[u128; Class::COUNT], divisor: u128) -> Breakdown {
    let mut carried = 0;
    Breakdown(sums.map(|sum| {
        if sum == 0 {
            return 0;
        }
        let quotient = (sum + carried) / divisor;
        carried = sum + carried - quotient * divisor;
        quotient.try_into().unwrap_or(u64::MAX)
    }))
}

/// Where one device's time went in a step, or the mean device's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    /// It adds up to the step's duration.
    pub breakdown: Breakdown,
    /// From the step's end to the start of the next.
    pub gap: Breakdown,
}

impl Times {
    pub(super) fn plus(self, other: &Self) -> Self {
        Self { breakdown: self.breakdown.plus(&other.breakdown), gap: self.gap.plus(&other.gap) }
    }

    /// Lengthens a step that took longer on another host, with the gap before it: this host came late.
    pub(super) fn stretch_back(&mut self, to_ps: u64, gap_before: &mut Breakdown) {
        self.breakdown = self.breakdown.plus(&gap_before.take(to_ps.saturating_sub(self.breakdown.total_ps())));
    }

    /// Lengthens it with what the next step has left of the gap after it, and then with a wait: this host left early.
    pub(super) fn stretch_on(&mut self, to_ps: u64) {
        self.breakdown = self.breakdown.plus(&self.gap.take(to_ps.saturating_sub(self.breakdown.total_ps())));
        self.breakdown.add(Class::PEER_WAIT, to_ps.saturating_sub(self.breakdown.total_ps()));
    }

    pub(super) fn numbers(&self) -> impl Iterator<Item = u64> + use<> {
        self.breakdown.0.into_iter().chain(self.gap.0)
    }

    pub(super) fn from_numbers(numbers: &mut impl Iterator<Item = u64>) -> Self {
        let mut next = || Breakdown(std::array::from_fn(|_| numbers.next().unwrap_or(0)));
        Self { breakdown: next(), gap: next() }
    }
}

/// A weighted mean of [`Times`] and of the time of each HLO category.
#[derive(Default)]
pub(super) struct Mean {
    weight: u64,
    breakdown: [u128; Class::COUNT],
    gap: [u128; Class::COUNT],
    categories: Vec<(u32, u128)>,
}

impl Mean {
    pub fn add(&mut self, times: &Times, categories: impl IntoIterator<Item = (u32, u64)>, weight: u64) {
        let weighted = |time_ps: u64| u128::from(time_ps) * u128::from(weight);
        self.weight += weight;
        for class in 0..Class::COUNT {
            self.breakdown[class] += weighted(times.breakdown.0[class]);
            self.gap[class] += weighted(times.gap.0[class]);
        }
        self.categories.extend(categories.into_iter().map(|(category, time_ps)| (category, weighted(time_ps))));
    }

    /// The categories come in the order of their numbers.
    pub fn finish(mut self) -> (Times, Vec<(u32, u64)>) {
        let weight = u128::from(self.weight.max(1));
        self.categories.sort_unstable();
        let mean = |same: &[(u32, u128)]| (same[0].0, (same.iter().map(|(_, sum)| sum).sum::<u128>() / weight) as u64);
        let categories = self.categories.chunk_by(|a, b| a.0 == b.0).map(mean).collect();
        (Times { breakdown: divided(&self.breakdown, weight), gap: divided(&self.gap, weight) }, categories)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn breakdown(parts: &[(Activity, u64)]) -> Breakdown {
        let mut breakdown = Breakdown::default();
        for &(activity, time_ps) in parts {
            breakdown.add(Class::of(activity), time_ps);
        }
        breakdown
    }

    #[test]
    fn a_mean_adds_up_exactly_although_no_class_divides() {
        let mut mean = Mean::default();
        for activity in [Activity::DeviceCompute, Activity::Input, Activity::Idle] {
            mean.add(&Times { breakdown: breakdown(&[(activity, 100)]), ..Times::default() }, [], 1);
        }
        let expected = breakdown(&[(Activity::DeviceCompute, 33), (Activity::Input, 33), (Activity::Idle, 34)]);
        assert_eq!(mean.finish().0.breakdown, expected);
    }

    #[test]
    fn a_late_host_brings_the_time_before_its_step_into_the_step() {
        let mut gap_before = breakdown(&[(Activity::Input, 30)]);
        let mut times = Times {
            breakdown: breakdown(&[(Activity::DeviceCompute, 10)]),
            gap: breakdown(&[(Activity::Compile, 50)]),
        };
        times.stretch_back(50, &mut gap_before);
        times.stretch_on(50);
        let expected = breakdown(&[(Activity::DeviceCompute, 10), (Activity::Input, 30), (Activity::Compile, 10)]);
        assert_eq!((times.breakdown, times.gap.total_ps(), gap_before.total_ps()), (expected, 40, 0));
    }
}
