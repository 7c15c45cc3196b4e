//! The whole XSpace in protobuf's JSON mapping, with maps by rising id and an entry or an event on each line.

use std::io::Write;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::planes::{EventFilter, is_wanted};
use super::stats_json::push_json;
use super::{ExportOptions, Written, with_only_host};
use crate::run::Run;
use crate::xplane::proto::{XEvent, XEventMetadata, XStat, x_event, x_stat};
use crate::xplane::{Order, Piece, Plane};

#[derive(Clone, Copy)]
enum Field<'a> {
    /// Written as a string, as all 64-bit numbers are.
    Int(i128),
    Double(f64),
    /// Text that is not UTF-8 becomes `{"base64": …}`.
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Stats(&'a [XStat]),
    Ids(&'a [i64]),
    Texts(&'a [Vec<u8>]),
}

/// Fields at their default are left out. A member of a `oneof` comes with `true`, and never is.
struct Object<'a, const N: usize>([(&'static str, Field<'a>, bool); N]);

impl Field<'_> {
    fn is_default(self) -> bool {
        matches!(
            self,
            Self::Int(0) | Self::Text([]) | Self::Bytes([]) | Self::Stats([]) | Self::Ids([]) | Self::Texts([])
        )
    }
}

impl Serialize for Field<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Int(number) => out.serialize_str(itoa::Buffer::new().format(number)),
            Self::Double(number) if number.is_finite() => out.serialize_f64(number),
            Self::Double(number) => out.serialize_str(&number.to_string().replace("inf", "Infinity")),
            Self::Text(bytes) => match str::from_utf8(bytes) {
                Ok(text) => out.serialize_str(text),
                Err(_) => out.collect_map([("base64", Self::Bytes(bytes))]),
            },
            Self::Bytes(bytes) => out.serialize_str(&BASE64_STANDARD.encode(bytes)),
            Self::Stats(stats) => out.collect_seq(stats.iter().map(stat)),
            Self::Ids(ids) => out.collect_seq(ids.iter().map(|&id| Self::Int(id.into()))),
            Self::Texts(texts) => out.collect_seq(texts.iter().map(|text| Field::Text(text))),
        }
    }
}

impl<const N: usize> Serialize for Object<'_, N> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut map = out.serialize_map(None)?;
        let mut shown = self.0.iter().filter(|(_, value, is_present)| *is_present || !value.is_default());
        shown.try_for_each(|(key, value, _)| map.serialize_entry(key, value))?;
        map.end()
    }
}

fn int(key: &'static str, number: i64) -> (&'static str, Field<'static>, bool) {
    (key, Field::Int(number.into()), false)
}

fn text<'a>(key: &'static str, bytes: &'a [u8]) -> (&'static str, Field<'a>, bool) {
    (key, Field::Text(bytes), false)
}

fn stat(stat: &XStat) -> Object<'_, 2> {
    let (key, value) = match &stat.value {
        Some(x_stat::Value::DoubleValue(number)) => ("double_value", Field::Double(*number)),
        Some(x_stat::Value::Uint64Value(number)) => ("uint64_value", Field::Int((*number).into())),
        Some(x_stat::Value::Int64Value(number)) => ("int64_value", Field::Int((*number).into())),
        Some(x_stat::Value::StrValue(bytes)) => ("str_value", Field::Text(bytes)),
        Some(x_stat::Value::BytesValue(bytes)) => ("bytes_value", Field::Bytes(bytes)),
        Some(x_stat::Value::RefValue(id)) => ("ref_value", Field::Int((*id).into())),
        None => ("", Field::Int(0)),
    };
    Object([int("metadata_id", stat.metadata_id), (key, value, stat.value.is_some())])
}

fn event(event: &XEvent) -> Object<'_, 4> {
    let (key, number) = match event.data {
        Some(x_event::Data::NumOccurrences(count)) => ("num_occurrences", count),
        Some(x_event::Data::OffsetPs(offset_ps)) => ("offset_ps", offset_ps),
        None => ("", 0),
    };
    let data = (key, Field::Int(number.into()), event.data.is_some());
    Object([
        int("metadata_id", event.metadata_id),
        data,
        int("duration_ps", event.duration_ps),
        ("stats", Field::Stats(&event.stats), false),
    ])
}

fn event_metadata(one: &XEventMetadata) -> Object<'_, 6> {
    Object([
        int("id", one.id),
        text("name", &one.name),
        text("display_name", &one.display_name),
        ("metadata", Field::Bytes(&one.metadata), false),
        ("stats", Field::Stats(&one.stats), false),
        ("child_id", Field::Ids(&one.child_id), false),
    ])
}

/// An object that goes on with one more member, whose key is written too.
fn open<const N: usize>(fields: Object<N>, key: &str) -> Vec<u8> {
    let mut out = Vec::new();
    push_json(&fields, &mut out);
    out.pop();
    out.extend(format!("{}\"{key}\":", if out.len() > 1 { "," } else { "" }).bytes());
    out
}

fn write_map<'m, V: Serialize>(entries: impl Iterator<Item = (&'m i64, V)>, out: &mut dyn Write) -> Result<()> {
    out.write_all(b"{")?;
    for (index, (id, value)) in entries.enumerate() {
        write!(out, "{}\n    \"{id}\":{}", if index > 0 { "," } else { "" }, serde_json::to_string(&value)?)?;
    }
    Ok(out.write_all(b"}")?)
}

/// Writes the one host of a run. Nothing is lost, so equal profiles give equal text and different ones different text.
pub fn write_json(run: &Run, options: &ExportOptions, out: &mut (dyn Write + Send)) -> Result<Written> {
    with_only_host(run, |host| {
        let head = host.space.head()?;
        let mut events = 0;
        let texts = [("hostnames", &head.hostnames), ("errors", &head.errors), ("warnings", &head.warnings)];
        out.write_all(&open(Object(texts.map(|(key, texts)| (key, Field::Texts(texts), false))), "planes"))?;
        out.write_all(b"[")?;
        for (index, plane) in host.space.planes.iter().filter(|plane| is_wanted(host, plane)).enumerate() {
            out.write_all(if index > 0 { b",\n  " } else { b"\n  " })?;
            events += write_plane(plane, &EventFilter::new(host, plane, host.window(plane), options)?, out)?;
        }
        Ok(out.write_all(b"\n]}\n").map(|()| Some(events))?)
    })
}

fn write_plane(plane: &Plane, filter: &EventFilter, out: &mut (dyn Write + Send)) -> Result<u64> {
    let head = plane.head()?;
    let fields = Object([int("id", head.id), text("name", &head.name), ("stats", Field::Stats(&head.stats), false)]);
    out.write_all(&open(fields, "stat_metadata"))?;
    let names = head.stat_metadata.iter();
    write_map(
        names.map(|(id, one)| {
            (id, Object([int("id", one.id), text("name", &one.name), text("description", &one.description)]))
        }),
        out,
    )?;
    out.write_all(b",\n  \"event_metadata\":")?;
    write_map(head.event_metadata.iter().map(|(id, one)| (id, event_metadata(one))), out)?;
    out.write_all(b",\n  \"lines\":[")?;
    let mut opened = 0;
    let mut has_events = false;
    let mut count = 0;
    // A scan skips lines without events, so each is opened when a later one is reached.
    let mut open_lines = |until: usize, has_events: &mut bool, out: &mut dyn Write| {
        for line in &plane.lines[opened..until] {
            let one = plane.line_head(line)?;
            let times = [int("timestamp_ns", one.timestamp_ns), int("duration_ps", one.duration_ps)];
            let fields = [
                int("id", one.id),
                text("name", &one.name),
                int("display_id", one.display_id),
                text("display_name", &one.display_name),
                times[0],
                times[1],
            ];
            out.write_all(
                &[if opened > 0 { &b"]},\n    "[..] } else { b"\n    " }, &open(Object(fields), "events"), b"["]
                    .concat(),
            )?;
            opened += 1;
            *has_events = false;
        }
        anyhow::Ok(())
    };
    let read = |_: &mut (), piece: &Piece| {
        let mut json = Vec::new();
        let mut count = 0;
        piece.for_each_kept(
            |own| filter.keeps(own),
            |_, bytes| {
                json.extend_from_slice(b",\n      ");
                push_json(&event(&XEvent::decode(bytes)?), &mut json);
                count += 1;
                Ok(())
            },
        )?;
        Ok((piece.line_index, json, count))
    };
    plane.scan(
        |_| true,
        Order::Stored,
        || (),
        read,
        |(line, json, more): (usize, Vec<u8>, u64)| {
            open_lines(line + 1, &mut has_events, out)?;
            out.write_all(json.get(usize::from(!has_events)..).unwrap_or_default())?;
            has_events = has_events || more > 0;
            count += more;
            Ok(())
        },
    )?;
    open_lines(plane.lines.len(), &mut has_events, out)?;
    Ok(out.write_all(if plane.lines.is_empty() { b"]}" } else { b"]}]}" }).map(|()| count)?)
}
