//! The mean device of a step.

use std::collections::BTreeMap;
use std::sync::Arc;

/// Sums over the parts that GPUs and TensorCores have in steps, which give their means.
#[derive(Clone, Debug, Default)]
pub struct DeviceTotals {
    parts: u64,
    parts_with_categories: u64,
    exposed_ps: u128,
    overlapped_ps: u128,
    categories_ps: BTreeMap<Arc<str>, u128>,
}

impl DeviceTotals {
    /// The mean time in collectives during which a device did not compute.
    pub fn exposed_communication_ps(&self) -> Option<u128> {
        self.exposed_ps.checked_div(self.parts.into())
    }

    /// The mean time in collectives during which a device computed too.
    pub fn overlapped_communication_ps(&self) -> Option<u128> {
        self.overlapped_ps.checked_div(self.parts.into())
    }

    /// The mean self time of each HLO category on a TPU, by name.
    pub fn categories_ps(&self) -> impl Iterator<Item = (&str, u128)> {
        self.categories_ps.iter().map(|(name, sum_ps)| (&**name, sum_ps / u128::from(self.parts_with_categories)))
    }

    /// Adds the devices of another host or step.
    pub fn add(&mut self, other: &Self) {
        self.parts += other.parts;
        self.parts_with_categories += other.parts_with_categories;
        self.exposed_ps += other.exposed_ps;
        self.overlapped_ps += other.overlapped_ps;
        other.categories_ps.iter().for_each(|(name, time_ps)| self.add_category(name, *time_ps));
    }

    pub(super) fn add_device<'n>(
        &mut self,
        exposed_ps: u64,
        overlapped_ps: u64,
        categories_ps: impl Iterator<Item = (&'n Arc<str>, u64)>,
    ) {
        let mut categories_ps = categories_ps.peekable();
        self.parts += 1;
        self.parts_with_categories += u64::from(categories_ps.peek().is_some());
        self.exposed_ps += u128::from(exposed_ps);
        self.overlapped_ps += u128::from(overlapped_ps);
        categories_ps.for_each(|(name, time_ps)| self.add_category(name, time_ps.into()));
    }

    fn add_category(&mut self, name: &Arc<str>, time_ps: u128) {
        *self.categories_ps.entry(name.clone()).or_default() += time_ps;
    }
}
