//! Which rows of two runs are the same thing.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::keys::{Grouping, Row, Rows, SEPARATOR};

/// Rows of the base and of the new run. One side is empty for what vanished or is new.
type Pair<'r> = [Vec<(&'r String, &'r Row)>; 2];

/// Ever looser forms of an op's scope. JAX dropped `jit(main)` from all scopes, and users rename layers.
const LOOSER_SCOPES: [fn(&str) -> Cow<str>; 2] =
    [|scope| scope.replace("jit(main)/", "").into(), |scope| scope.rsplit('/').next().unwrap_or(scope).into()];

/// Pairs rows by their keys, and then the ops that are left by looser keys.
pub(super) fn pair_rows(both: [&Rows; 2], by: Grouping) -> Vec<Pair<'_>> {
    let [base, new] = both;
    let shared = new.iter().filter_map(|row| Some([vec![base.get_key_value(row.0)?], vec![row]]));
    let mut pairs: Vec<Pair> = shared.collect();
    let mut left: Pair = [(base, new), (new, base)]
        .map(|(ours, theirs)| ours.iter().filter(|(key, _)| !theirs.contains_key(*key)).collect());
    for loosen in LOOSER_SCOPES.iter().filter(|_| by == Grouping::Op) {
        let mut groups = BTreeMap::<_, Pair>::new();
        for (side, rows) in std::mem::take(&mut left).into_iter().enumerate() {
            for row in rows {
                let (op, scope) = row.0.rsplit_once(SEPARATOR).unwrap_or((row.0, ""));
                groups.entry((op, loosen(scope))).or_default()[side].push(row);
            }
        }
        for group in groups.into_values() {
            if group.iter().any(Vec::is_empty) {
                for (left, rows) in left.iter_mut().zip(group) {
                    left.extend(rows);
                }
            } else {
                pairs.push(group);
            }
        }
    }
    let [vanished, added] = left;
    pairs.extend(added.into_iter().map(|row| [vec![], vec![row]]));
    pairs.extend(vanished.into_iter().map(|row| [vec![row], vec![]]));
    pairs
}
