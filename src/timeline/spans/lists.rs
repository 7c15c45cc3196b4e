//! Searching and sorting long lists that are in the order of time, or nearly so.

/// As `partition_point`, for an answer that is likely to be near `guess`, as it is when questions come in order.
#[inline]
pub(crate) fn partition_near<T>(sorted: &[T], guess: usize, is_before: impl Fn(&T) -> bool) -> usize {
    let mut low = guess.min(sorted.len());
    let mut high = guess.min(sorted.len());
    let mut reach = 1;
    while low > 0 && !is_before(&sorted[low - 1]) {
        (low, high, reach) = (low.saturating_sub(reach), low - 1, 2 * reach);
    }
    while high < sorted.len() && is_before(&sorted[high]) {
        low = high + 1;
        high = sorted.len().min(high + reach);
        reach *= 2;
    }
    low + sorted[low..high].partition_point(is_before)
}

/// A stable sort for a list in which few items are out of place, and not by much. Any other list takes a plain sort.
pub(crate) fn sort_nearly_sorted<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    let mut moves = 0;
    for place in 1..items.len() {
        let own = key(&items[place]);
        if own < key(&items[place - 1]) {
            let right_place = partition_near(&items[..place], place, |earlier| key(earlier) <= own);
            moves += place - right_place;
            if moves > items.len() {
                return items.sort_by_key(key);
            }
            items[right_place..=place].rotate_right(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{partition_near, sort_nearly_sorted};

    #[test]
    fn a_list_in_any_order_is_sorted_stably() {
        for keys in [vec![1, 3, 2, 3, 5, 4, 4, 9], vec![9, 7, 7, 5, 3, 3, 1, 0]] {
            let mut items: Vec<(u32, usize)> = keys.into_iter().zip(0..).collect();
            sort_nearly_sorted(&mut items, |(key, _)| *key);
            assert!(items.is_sorted(), "{items:?}");
        }
    }

    #[test]
    fn a_search_finds_its_place_from_any_guess() {
        let sorted: Vec<usize> = (0..40).collect();
        for (place, guess) in (0..=40).flat_map(|place| (0..45).map(move |guess| (place, guess))) {
            assert_eq!(partition_near(&sorted, guess, |&item| item < place), place);
        }
    }
}
