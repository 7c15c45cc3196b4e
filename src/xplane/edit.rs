//! Copying a profile with changes to the stats of its planes.

use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use foldhash::HashSet;
use prost::Message as _;

use super::builder::proto_stat;
use super::hopper::Hopper;
use super::proto::{XPlane, XStatMetadata};
use super::schema::StatType;
use super::space::{Plane, Space};
use super::stat::Value;
use super::wire::body_header;

/// Writes `space` with the stats that `changes` gives for each plane, in place of any with the same keys. All other
/// bytes are copied as they are, unknown fields too.
pub fn write_with_plane_stats<'v>(
    space: &Space,
    changes: impl Fn(&Plane) -> Vec<(StatType, Value<'v>)>,
    out: &mut dyn Write,
) -> Result<()> {
    let mut copied_to = 0;
    for plane in &space.planes {
        let changes = changes(plane);
        if changes.is_empty() {
            continue;
        }
        let kept = kept_ranges(plane, &changes)?;
        let added = added_fields(plane, &changes)?;
        let length = kept.iter().map(|range| range.end - range.start).sum::<u64>() + added.len() as u64;
        space.source.copy(copied_to..plane.field.start, out)?;
        out.write_all(&body_header(1, length))?;
        kept.into_iter().try_for_each(|range| space.source.copy(range, out))?;
        out.write_all(&added)?;
        copied_to = plane.field.end;
    }
    space.source.copy(copied_to..space.source.size_bytes(), out)
}

/// The plane's bytes, less the stats that are replaced.
fn kept_ranges(plane: &Plane, changes: &[(StatType, Value)]) -> Result<Vec<Range<u64>>> {
    let names = plane.stat_names()?;
    let mut stats = plane.stats();
    let mut hopper = Hopper::new(&plane.source);
    let mut rest = plane.field.body()?;
    let mut kept = Vec::new();
    let mut start = rest.start;
    while let Some(field) = hopper.next(&mut rest)? {
        if field.number == 6
            && let Some(stat) = stats.next().transpose()?
            && changes.iter().any(|(kind, _)| names.kind(stat.key) == Some(*kind))
        {
            kept.push(start..field.start);
            start = field.end;
        }
    }
    kept.push(start..rest.end);
    Ok(kept)
}

/// The new stats, and the names that the plane lacks for them.
fn added_fields(plane: &Plane, changes: &[(StatType, Value)]) -> Result<Vec<u8>> {
    let names = plane.stat_names()?;
    let used_ids: HashSet<i64> = names.iter().map(|(id, _)| id).collect();
    let mut unused_ids = (1..).filter(|id| !used_ids.contains(id));
    let mut added = XPlane::default();
    for &(kind, value) in changes {
        let id = names.iter().map(|(id, _)| id).find(|&id| names.kind(id) == Some(kind)).unwrap_or_else(|| {
            let id = unused_ids.next().unwrap_or_default();
            added.stat_metadata.insert(id, XStatMetadata { id, name: kind.name().into(), description: vec![] });
            id
        });
        added.stats.push(proto_stat(id, value));
    }
    Ok(added.encode_to_vec())
}
