//! Growing, sorting and searching long lists that are read in the order of time.

/// Adds to a list that is likely to be `share` complete. Room that is never written takes no memory, so making it at
/// once is cheaper than doubling and copying.
pub(super) fn append<T>(all: &mut Vec<T>, more: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>, share: f64) {
    let more = more.into_iter();
    let count = all.len() + more.len();
    if count > all.capacity() {
        let likely = count as f64 * if share < 1.0 { (1.25 / share).min(64.0) } else { 1.0 };
        // It is only a guess, and the list can grow without it.
        let _ = all.try_reserve(likely as usize - all.len());
    }
    all.extend(more);
}

/// As `partition_point`, for an answer that is likely to be near `guess`, as it is when questions come in order.
#[inline]
pub(super) fn partition_near<T>(sorted: &[T], guess: usize, is_before: impl Fn(&T) -> bool) -> usize {
    let (mut low, mut high, mut reach) = (guess.min(sorted.len()), guess.min(sorted.len()), 1);
    while low > 0 && !is_before(&sorted[low - 1]) {
        (low, high, reach) = (low.saturating_sub(reach), low - 1, 2 * reach);
    }
    while high < sorted.len() && is_before(&sorted[high]) {
        (low, high, reach) = (high + 1, sorted.len().min(high + reach), 2 * reach);
    }
    low + sorted[low..high].partition_point(is_before)
}

/// A stable sort that needs no second copy of the list if its items are near their places.
pub(super) fn sort_nearly_sorted<T>(items: &mut [T], order: impl Fn(&T, &T) -> std::cmp::Ordering + Copy) {
    const BLOCK: usize = 4096;
    for start in [0, BLOCK / 2] {
        if items.is_sorted_by(|a, b| order(a, b).is_le()) {
            return;
        }
        items.get_mut(start..).unwrap_or_default().chunks_mut(BLOCK).for_each(|block| block.sort_by(order));
    }
    if !items.is_sorted_by(|a, b| order(a, b).is_le()) {
        items.sort_by(order);
    }
}

#[cfg(test)]
mod tests {
    use super::{partition_near, sort_nearly_sorted};

    #[test]
    fn a_search_finds_its_place_from_any_guess() {
        let sorted: Vec<usize> = (0..40).collect();
        for (place, guess) in (0..=40).flat_map(|place| (0..45).map(move |guess| (place, guess))) {
            assert_eq!(partition_near(&sorted, guess, |&item| item < place), place);
        }
    }

    #[test]
    fn a_sort_is_stable_however_far_items_are_from_their_places() {
        for disorder in [1, 7, 3000, 50_000] {
            let mut items: Vec<(usize, usize)> =
                (0..20_000).map(|nth| (nth / 2 + nth * 7919 % disorder, nth)).collect();
            sort_nearly_sorted(&mut items, |a, b| a.0.cmp(&b.0));
            assert!(items.is_sorted(), "{disorder}");
        }
    }
}
