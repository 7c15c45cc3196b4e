//! Matching the steps of several devices or hosts by time.

use crate::xplane::Timespan;

/// For each step of each member, the row that it belongs to. Rows are numbered in the order of time, and hold at most
/// one step of a member. Also returns the number of rows.
pub(super) fn align_by_time(members: &[Vec<Timespan>]) -> (Vec<Vec<usize>>, usize) {
    let middle = |span: &Timespan| span.begin_ps().midpoint(span.end_ps());
    // The member with the most steps lays down the rows.
    let mut order: Vec<usize> = (0..members.len()).collect();
    order.sort_by_key(|&member| std::cmp::Reverse(members[member].len()));
    let (mut rows, mut assigned) = (Vec::<(Timespan, usize)>::new(), vec![Vec::new(); members.len()]);
    for member in order {
        let known = rows.len();
        let mut periods: Vec<u64> =
            rows.windows(2).map(|pair| middle(&pair[1].0).abs_diff(middle(&pair[0].0))).collect();
        periods.sort_unstable();
        let reach_ps = periods.get(periods.len() / 2).map_or(0, |period_ps| period_ps / 2);
        let mut is_taken = vec![false; known];
        for span in &members[member] {
            let after = rows[..known].partition_point(|(row, _)| middle(row) < middle(span));
            let distance = |&place: &usize| middle(&rows[place].0).abs_diff(middle(span));
            let fits =
                |place: &usize| !is_taken[*place] && (rows[*place].0.overlaps(*span) || distance(place) <= reach_ps);
            match (after.saturating_sub(1)..known.min(after + 1)).filter(fits).min_by_key(distance) {
                Some(place) => {
                    is_taken[place] = true;
                    assigned[member].push(rows[place].1);
                }
                None => {
                    assigned[member].push(rows.len());
                    rows.push((*span, rows.len()));
                }
            }
        }
        rows.sort_by_key(|(span, _)| middle(span));
    }
    rows.sort();
    let mut places = vec![0; rows.len()];
    rows.iter().enumerate().for_each(|(place, (_, row))| places[*row] = place);
    assigned.iter_mut().flatten().for_each(|row| *row = places[*row]);
    (assigned, rows.len())
}

/// As [`align_by_time`], for the devices of one host. One capture covers them all, so if they have as many steps, they
/// have the same ones, even where a straggler is a whole step late.
pub(super) fn align_devices(devices: &[Vec<Timespan>]) -> (Vec<Vec<usize>>, usize) {
    let most = devices.iter().map(Vec::len).max().unwrap_or(0);
    if devices.iter().all(|steps| steps.is_empty() || steps.len() == most) {
        return (devices.iter().map(|steps| (0..steps.len()).collect()).collect(), most);
    }
    align_by_time(devices)
}
