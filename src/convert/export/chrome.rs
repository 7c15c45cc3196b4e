//! Chrome's trace JSON, with an event on each line.

use anyhow::Result;
use serde_json::json;

use super::planes::Prepared;
use super::stats_json::{StatsJson, close_object, push_json, push_number};
use super::timeline::{Family, Flow, TraceFormat, Track, whole_ns};
use crate::xplane::{Event, EventMetadata, Timespan};

pub(super) struct Chrome;

impl Family for Chrome {
    type Format<'p> = Encoder<'p>;
}

pub(super) struct Encoder<'p> {
    plane: &'p Prepared<'p>,
    stats: StatsJson<'p>,
    /// For each name, what all its events have in common, up to an open `args`.
    by_name: Vec<Vec<u8>>,
}

/// In microseconds.
#[inline]
fn push_time(time_ns: u64, out: &mut Vec<u8>) {
    push_number(time_ns / 1000, out);
    let point = out.len();
    push_number(1000 + time_ns % 1000, out);
    out[point] = b'.';
    while out.pop_if(|digit| *digit == b'0').is_some() {}
    out.pop_if(|last| *last == b'.');
}

#[inline]
fn open_slice(track: Track, span: Timespan, out: &mut Vec<u8>) {
    out.extend_from_slice(b",\n{\"ph\":\"X\",\"pid\":");
    push_number(track.process, out);
    out.extend_from_slice(b",\"tid\":");
    push_number(track.thread, out);
    out.extend_from_slice(b",\"ts\":");
    let [begin_ns, end_ns] = whole_ns(span);
    push_time(begin_ns, out);
    out.extend_from_slice(b",\"dur\":");
    push_time(end_ns - begin_ns, out);
}

fn push_metadata(track: Track, kind: &str, name: &str, index: u32, out: &mut Vec<u8>) {
    for (what, args) in [("name", json!({"name": name})), ("sort_index", json!({"sort_index": index}))] {
        out.extend_from_slice(b",\n");
        let name = format!("{kind}_{what}");
        push_json(&json!({"ph": "M", "pid": track.process, "tid": track.thread, "name": name, "args": args}), out);
    }
}

impl<'p> TraceFormat<'p> for Encoder<'p> {
    const START: &'static [u8] =
        br#"{"displayTimeUnit":"ns","traceEvents":[{"ph":"M","pid":0,"name":"trace_source","args":{"name":"xprof"}}"#;
    const END: &'static [u8] = b"\n]}\n";
    const NEEDS_ORDER: bool = false;

    fn process(plane: &'p Prepared, process: u32, name: &str, out: &mut Vec<u8>) -> Result<Self> {
        push_metadata(Track { process, thread: 0 }, "process", name, process, out);
        let stats = StatsJson::new(&plane.named.stats);
        let common = |metadata: EventMetadata| {
            let mut out = b",\"name\":".to_vec();
            let short_name = metadata.display_name()?;
            push_json(short_name.as_ref().unwrap_or(&metadata.name()), &mut out);
            out.extend_from_slice(b",\"args\":{");
            if short_name.is_some() {
                out.extend_from_slice(b"\"long_name\":");
                push_json(&metadata.name(), &mut out);
                out.push(b',');
            }
            stats.push_members(metadata.stats(), &mut out).map(|()| out)
        };
        Ok(Self { plane, by_name: plane.named.events.map(common).into_iter().collect::<Result<_>>()?, stats })
    }

    fn thread(&self, track: Track, name: &str, out: &mut Vec<u8>) {
        push_metadata(track, "thread", name, track.thread, out);
    }

    #[inline]
    fn event(&self, track: Track, span: Timespan, event: &Event, flow: Option<Flow>, out: &mut Vec<u8>) -> Result<()> {
        open_slice(track, span, out);
        if let Some(Flow { id, is_source }) = flow {
            out.extend_from_slice(b",\"bind_id\":");
            push_number(id, out);
            out.extend_from_slice(if is_source { b",\"flow_out\":true" } else { b",\"flow_in\":true" });
        }
        out.extend_from_slice(&self.by_name[self.plane.named.events.index(event)]);
        self.stats.push_members(event.stats(), out)?;
        close_object(out);
        out.push(b'}');
        Ok(())
    }

    fn derived(&self, track: Track, span: Timespan, name: &str, out: &mut Vec<u8>) {
        open_slice(track, span, out);
        out.extend_from_slice(b",\"cat\":\"derived\",\"name\":");
        push_json(name, out);
        out.push(b'}');
    }
}
