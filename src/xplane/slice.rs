//! Copying a part of a profile. One pass finds the sizes and the names that are used, and a second one writes.

use std::io::Write;

use anyhow::Result;
use foldhash::HashSet;
use prost::Message as _;
use prost::encoding::{encode_varint, encoded_len_varint};

use super::event::Event;
use super::modules::split_module_name;
use super::proto::{SliceRecord, XPlane, XStat, x_stat};
use super::scan::{Order, Piece};
use super::schema::{PlaneKind, StatType};
use super::space::{Plane, SLICE_FIELD, Space};
use super::stat::{Value, text};
use super::wire::body_header;

const EVENT_TAG: u8 = 4 << 3 | 2;

/// What the kept events of a plane refer to.
#[derive(Default)]
struct Used {
    event_names: HashSet<i64>,
    stat_names: HashSet<i64>,
    /// The ids and names by which they refer to HLO modules.
    program_ids: HashSet<u64>,
    module_names: HashSet<Vec<u8>>,
}

/// Writes `space` with only some events. `choose` gives the test of a plane's events, or nothing to leave the plane out.
/// Empty lines, unused names and HLO modules that no kept event refers to are left out too. Returns the number of events.
pub fn write_slice<'s, K: Fn(&Event) -> bool + Sync>(
    space: &'s Space,
    choose: impl Fn(&'s Plane) -> Result<Option<K>>,
    out: &mut (dyn Write + Send),
) -> Result<u64> {
    let mut plans = Vec::new();
    let mut modules = Used::default();
    let mut count = 0;
    for plane in &space.planes {
        let Some(keeps) = choose(plane)? else { continue };
        let (line_sizes, mut used) = survey(plane, &keeps, &mut count)?;
        let head = (plane.kind() != PlaneKind::Metadata).then(|| pruned_head(plane, &mut used)).transpose()?;
        modules.program_ids.extend(used.program_ids);
        modules.module_names.extend(used.module_names);
        plans.push((plane, keeps, line_sizes, head));
    }
    for (plane, keeps, line_sizes, head) in plans {
        let head = head.map_or_else(|| used_modules(plane, &modules), Ok)?;
        write_plane(plane, head, &line_sizes, keeps, out)?;
    }
    Ok(out.write_all(&space.head()?.encode_to_vec()).map(|()| count)?)
}

/// Appends to a slice what was selected for it.
pub(crate) fn write_slice_record(record: &SliceRecord, out: &mut dyn Write) -> Result<()> {
    out.write_all(&body_header(SLICE_FIELD, record.encoded_len() as u64))?;
    Ok(out.write_all(&record.encode_to_vec())?)
}

/// The size of each line's kept events, and what they use.
fn survey(plane: &Plane, keeps: &(impl Fn(&Event) -> bool + Sync), count: &mut u64) -> Result<(Vec<u64>, Used)> {
    let stats = plane.stat_names()?;
    let mut sizes = vec![0; plane.lines.len()];
    let read = |used: &mut Used, piece: &Piece| {
        let mut events = 0;
        let mut size = 0;
        piece.for_each_kept(keeps, |event, bytes| {
            events += 1;
            size = size + 1 + encoded_len_varint(bytes.len() as u64) + bytes.len();
            used.event_names.insert(event.metadata_id);
            for stat in event.stats() {
                let stat = stat?;
                used.stat_names.insert(stat.key);
                if let Value::Ref(id) = stat.value()? {
                    used.stat_names.insert(id.cast_signed());
                }
                match (stats.kind(stat.key), stats.value(&stat)?) {
                    (Some(StatType::ProgramId), id) => used.program_ids.extend(id.bits()),
                    (Some(StatType::HloModule), Value::Text(name)) if !used.module_names.contains(name) => {
                        used.module_names.insert(name.into());
                    }
                    _ => {}
                }
            }
            Ok(())
        })?;
        Ok((piece.line_index, events, size as u64))
    };
    let add = |(line, events, size): (usize, u64, u64)| {
        sizes[line] += size;
        *count += events;
        Ok(())
    };
    let mut all = Used::default();
    for used in plane.scan(|_| true, Order::Stored, Used::default, read, add)? {
        all.event_names.extend(used.event_names);
        all.stat_names.extend(used.stat_names);
        all.program_ids.extend(used.program_ids);
        all.module_names.extend(used.module_names);
    }
    Ok((sizes, all))
}

fn pruned_head(plane: &Plane, used: &mut Used) -> Result<XPlane> {
    let mut head = plane.head()?;
    let stats = plane.stat_names()?;
    let mut pending: Vec<i64> = used.event_names.iter().copied().collect();
    while let Some(id) = pending.pop() {
        let children = head.event_metadata.get(&id).into_iter().flat_map(|metadata| &metadata.child_id);
        pending.extend(children.filter(|&&child| used.event_names.insert(child)));
    }
    head.event_metadata.retain(|id, _| used.event_names.contains(id));
    let named_modules = head.event_metadata.values().filter_map(|one| Some(split_module_name(&text(&one.name))?.1));
    used.program_ids.extend(named_modules);
    for XStat { metadata_id, value } in
        head.event_metadata.values().flat_map(|metadata| &metadata.stats).chain(&head.stats)
    {
        used.stat_names.insert(*metadata_id);
        match (stats.kind(*metadata_id), value) {
            (_, Some(x_stat::Value::RefValue(id))) => _ = used.stat_names.insert(id.cast_signed()),
            (Some(StatType::ProgramId), Some(x_stat::Value::Uint64Value(id))) => _ = used.program_ids.insert(*id),
            (Some(StatType::ProgramId), Some(x_stat::Value::Int64Value(id))) => {
                _ = used.program_ids.insert(id.cast_unsigned())
            }
            _ => {}
        }
    }
    head.stat_metadata.retain(|id, _| used.stat_names.contains(id));
    Ok(head)
}

fn used_modules(plane: &Plane, used: &Used) -> Result<XPlane> {
    let mut head = plane.head()?;
    head.event_metadata.retain(|id, module| {
        let full_name = text(&module.name);
        let (name, id) = split_module_name(&full_name).unwrap_or((&full_name, id.cast_unsigned()));
        // Old producers give only the name.
        used.program_ids.contains(&id) || (used.program_ids.is_empty() && used.module_names.contains(name.as_bytes()))
    });
    Ok(head)
}

fn write_plane(
    plane: &Plane,
    head: XPlane,
    line_sizes: &[u64],
    keeps: impl Fn(&Event) -> bool + Sync,
    out: &mut (dyn Write + Send),
) -> Result<()> {
    let line_start = |(line, &size): (_, &u64)| {
        let fields = if size > 0 { plane.line_head(line)?.encode_to_vec() } else { return Ok(Vec::new()) };
        Ok([body_header(3, fields.len() as u64 + size), fields].concat())
    };
    let mut line_starts: Vec<Vec<u8>> = plane.lines.iter().zip(line_sizes).map(line_start).collect::<Result<_>>()?;
    let lines_size = line_starts.iter().map(|start| start.len() as u64).chain(line_sizes.iter().copied()).sum::<u64>();
    out.write_all(&body_header(1, head.encoded_len() as u64 + lines_size))?;
    out.write_all(&head.encode_to_vec())?;
    let read = |_: &mut (), piece: &Piece| {
        let mut events = Vec::new();
        piece.for_each_kept(&keeps, |_, bytes| {
            events.push(EVENT_TAG);
            encode_varint(bytes.len() as u64, &mut events);
            events.extend_from_slice(bytes);
            Ok(())
        })?;
        Ok((piece.line_index, events))
    };
    let write = |(line, events): (usize, Vec<u8>)| {
        out.write_all(&std::mem::take(&mut line_starts[line]))?;
        Ok(out.write_all(&events)?)
    };
    plane.scan(|_| lines_size > 0, Order::Stored, || (), read, write).map(drop)
}
