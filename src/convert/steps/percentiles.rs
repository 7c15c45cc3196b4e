//! Nearest-rank percentiles.

pub(in crate::convert) fn percentile(sorted: &[u64], percent: usize) -> Option<u64> {
    sorted.get((sorted.len() * percent).div_ceil(100).saturating_sub(1)).copied()
}

pub(super) fn sorted(values: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let mut values: Vec<u64> = values.into_iter().collect();
    values.sort_unstable();
    values
}

pub(in crate::convert) fn median(values: impl IntoIterator<Item = u64>) -> Option<u64> {
    percentile(&sorted(values), 50)
}
