//! The page's timeline. Its times are nanoseconds with fractions, which are shorter to write.

use serde_json::{Value, json};

use super::strings::Strings;
use crate::convert::{Mark, Track, Tracks};
use crate::render::timeline::left_out;

/// This many of the longest gaps have a label.
const MOST_GAPS: usize = 4000;

/// Whole nanoseconds, unless they are so few that a fraction matters.
fn ns(time_ps: i128) -> Value {
    const FEW_PS: i128 = 1_000_000;
    if time_ps.abs() < FEW_PS && time_ps % 1000 != 0 {
        (time_ps as f64 / 1000.0).into()
    } else {
        ((time_ps / 1000) as i64).into()
    }
}

pub(super) fn timeline(processes: &[Tracks], strings: &mut Strings) -> Vec<Value> {
    let tracks = processes.iter().flat_map(|process| &process.tracks);
    let mut gaps_ps: Vec<u64> = tracks.flat_map(|track| &track.gaps).map(|(span, ..)| span.duration_ps()).collect();
    gaps_ps.sort_unstable_by(|a, b| b.cmp(a));
    let too_short_ps = gaps_ps.get(MOST_GAPS).copied().unwrap_or(0);
    let of_process = |process: &Tracks| {
        let fine = process
            .fine
            .iter()
            .map(|(span, grain_ps)| [ns(span.begin_ps().into()), ns(span.end_ps().into()), ns((*grain_ps).into())]);
        let mut own = json!({
            "host": strings.name(&process.host),
            "fine": Vec::from_iter(fine),
            "coarseGrain": ns(process.coarse_grain_ps.unwrap_or(0).into()),
            "leftOut": left_out(process),
        });
        own["tracks"] = process.tracks.iter().map(|one| track(one, too_short_ps, strings)).collect();
        own
    };
    processes
        .iter()
        .filter(|process| process.tracks.iter().any(|track| !track.marks.is_empty()))
        .map(of_process)
        .collect()
}

/// A mark is `[start, length, row, class, name]`, followed by `[count, busy time]` if it is merged, and else by
/// `[1, program id]` and its launch's `[track, time before it]`, as far as it has those.
fn track(track: &Track, too_short_ps: u64, strings: &mut Strings) -> Value {
    let gaps = track.gaps.iter().filter(|(span, ..)| span.duration_ps() > too_short_ps);
    let gaps = gaps.map(|(span, cause, class)| {
        json!([ns(span.begin_ps().into()), ns(span.duration_ps().into()), *class as u8, strings.name(cause)])
    });
    let gaps = Vec::from_iter(gaps);
    let mark = |mark: &Mark| {
        let start_ps = i128::from(mark.span.begin_ps());
        let mut fields = vec![
            ns(start_ps),
            ns(mark.span.duration_ps().into()),
            mark.row.into(),
            (mark.class as u8).into(),
            strings.name(&mark.name).into(),
        ];
        if mark.count > 1 {
            fields.extend([mark.count.into(), ns(mark.busy_ps.into())]);
        } else if track.is_device {
            fields.extend([1.into(), mark.program_id.map(|id| strings.name(&id.to_string())).into()]);
            fields.extend(
                mark.launch.into_iter().flat_map(|(track, at_ps)| [track.into(), ns(start_ps - i128::from(at_ps))]),
            );
        }
        fields
    };
    let marks: Value = track.marks.iter().map(mark).collect();
    let mut own = json!({ "name": strings.name(&track.name), "isDevice": track.is_device });
    // The macro would copy them.
    own["marks"] = marks;
    own["gaps"] = gaps.into();
    own
}
