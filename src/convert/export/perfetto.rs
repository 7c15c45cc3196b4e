//! Perfetto's own protobuf. Each plane is a sequence of packets with its names interned.

use anyhow::Result;

use super::planes::Prepared;
use super::timeline::{Family, Flow, TraceFormat, Track, whole_ns};
use crate::xplane::wire::{push_body, push_fixed64, push_uint};
use crate::xplane::{Event, Stats, Timespan, Value, text};
use proto::interned_data::Entry;
use proto::{InternedData, Packet};

mod proto {
    include!(concat!(env!("OUT_DIR"), "/perfetto.rs"));
}

/// The field numbers of slices. There are hundreds of millions, so they are put together from parts that are encoded once.
mod field {
    pub const PACKET: u32 = 1;
    pub const TIMESTAMP_NS: u32 = 8;
    pub const SEQUENCE_ID: u32 = 10;
    pub const TRACK_EVENT: u32 = 11;
    pub const SEQUENCE_FLAGS: u32 = 13;

    pub mod event {
        pub const ANNOTATION: u32 = 4;
        pub const TYPE: u32 = 9;
        pub const NAME_IID: u32 = 10;
        pub const TRACK_UUID: u32 = 11;
        pub const NAME: u32 = 23;
        pub const FLOW_ID: u32 = 47;
    }

    pub mod annotation {
        pub const NAME_IID: u32 = 1;
        pub const UNSIGNED: u32 = 3;
        pub const SIGNED: u32 = 4;
        pub const REAL: u32 = 5;
        pub const TEXT: u32 = 6;
        pub const TEXT_IID: u32 = 17;
    }
}

const SLICE_BEGIN: u64 = 1;
const SLICE_END: u64 = 2;
const INSTANT: u64 = 3;
const CLEARS_INTERNED_DATA: u32 = 1;
const NEEDS_INTERNED_DATA: u32 = 2;
/// Perfetto takes a thread whose id is that of a process for its main thread.
const FIRST_THREAD_ID: u32 = 1 << 20;
const LONG_NAME_IID: u64 = 1;

pub(super) struct Perfetto;

impl Family for Perfetto {
    type Format<'p> = Encoder<'p>;
}

pub(super) struct Encoder<'p> {
    plane: &'p Prepared<'p>,
    sequence_id: u32,
    /// The interned id of each stat name by its index, as a key and as a value.
    stat_iids: Vec<u64>,
    /// For each event name, the encoded fields that all its events have.
    by_name: Vec<Vec<u8>>,
}

impl Encoder<'_> {
    fn push(&self, packet: Packet, out: &mut Vec<u8>) {
        prost::encoding::message::encode(field::PACKET, &Packet { sequence_id: Some(self.sequence_id), ..packet }, out);
    }

    /// `push_fields` appends those of the event besides its type and its track.
    #[inline(always)]
    fn push_event<T>(
        &self,
        track: Track,
        kind: u64,
        time_ns: u64,
        out: &mut Vec<u8>,
        push_fields: impl FnOnce(&mut Vec<u8>) -> T,
    ) -> T {
        push_body(field::PACKET, out, |out| {
            push_uint(field::TIMESTAMP_NS, time_ns, out);
            push_uint(field::SEQUENCE_ID, self.sequence_id.into(), out);
            push_uint(field::SEQUENCE_FLAGS, NEEDS_INTERNED_DATA.into(), out);
            push_body(field::TRACK_EVENT, out, |out| {
                push_uint(field::event::TYPE, kind, out);
                push_uint(field::event::TRACK_UUID, (FIRST_THREAD_ID + track.thread).into(), out);
                push_fields(out)
            })
        })
    }

    #[inline(always)]
    fn push_slice<T>(
        &self,
        track: Track,
        span: Timespan,
        out: &mut Vec<u8>,
        push_fields: impl FnOnce(&mut Vec<u8>) -> T,
    ) -> T {
        let [begin_ns, end_ns] = whole_ns(span);
        let kind = if begin_ns == end_ns { INSTANT } else { SLICE_BEGIN };
        let outcome = self.push_event(track, kind, begin_ns, out, push_fields);
        if kind == SLICE_BEGIN {
            self.push_event(track, SLICE_END, end_ns, out, |_| {});
        }
        outcome
    }

    /// `push_text` appends the field of a value that is text.
    #[inline(always)]
    fn annotate(&self, stats: Stats, out: &mut Vec<u8>, mut push_text: impl FnMut(&str, &mut Vec<u8>)) -> Result<()> {
        use field::annotation::{REAL, SIGNED, TEXT_IID, UNSIGNED};
        let iid_of = |id| self.stat_iids.get(self.plane.named.stats.index(id)).copied();
        for stat in stats {
            let stat = stat?;
            let value = stat.value()?;
            let Some(name) = iid_of(stat.key) else { continue };
            match value {
                Value::Uint(number) => push_annotation(name, out, |out| push_uint(UNSIGNED, number, out)),
                Value::Int(number) => push_annotation(name, out, |out| push_uint(SIGNED, number.cast_unsigned(), out)),
                Value::Double(number) => push_annotation(name, out, |out| push_fixed64(REAL, number.to_bits(), out)),
                Value::Text(bytes) => push_annotation(name, out, |out| push_text(&text(bytes), out)),
                Value::Ref(id) if let Some(iid) = iid_of(id.cast_signed()) => {
                    push_annotation(name, out, |out| push_uint(TEXT_IID, iid, out));
                }
                Value::Ref(_) | Value::Empty | Value::Bytes(_) => {}
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn push_annotation(name_iid: u64, out: &mut Vec<u8>, push_value: impl FnOnce(&mut Vec<u8>)) {
    push_body(field::event::ANNOTATION, out, |out| {
        push_uint(field::annotation::NAME_IID, name_iid, out);
        push_value(out);
    });
}

#[inline(always)]
fn push_string(number: u32, text: &str, out: &mut Vec<u8>) {
    push_body(number, out, |out| out.extend_from_slice(text.as_bytes()));
}

fn intern(table: &mut Vec<Entry>, text: impl Into<String>) -> u64 {
    table.push(Entry { iid: Some(table.len() as u64 + 1), text: Some(text.into()) });
    table.len() as u64
}

impl<'p> TraceFormat<'p> for Encoder<'p> {
    const START: &'static [u8] = b"";
    const END: &'static [u8] = b"";
    const NEEDS_ORDER: bool = true;

    fn process(plane: &'p Prepared, process: u32, name: &str, out: &mut Vec<u8>) -> Result<Self> {
        let mut data = InternedData::default();
        intern(&mut data.annotation_names, "long_name");
        let stat_iids = plane.named.stats.iter().map(|(_, name)| intern(&mut data.annotation_names, text(name)));
        // Sequence 1 is the tracing service's own.
        let mut encoder = Self { plane, sequence_id: process + 1, stat_iids: stat_iids.collect(), by_name: Vec::new() };
        data.annotation_strings = data.annotation_names.clone();
        for metadata in plane.named.events.iter() {
            let short_name = metadata.display_name()?;
            let mut push_interned = |text: &str, out: &mut Vec<u8>| {
                push_uint(field::annotation::TEXT_IID, intern(&mut data.annotation_strings, text), out);
            };
            let mut common = Vec::new();
            if short_name.is_some() {
                push_annotation(LONG_NAME_IID, &mut common, |out| push_interned(&metadata.name(), out));
            }
            encoder.annotate(metadata.stats(), &mut common, push_interned)?;
            let name_iid = intern(&mut data.event_names, short_name.unwrap_or(metadata.name()));
            push_uint(field::event::NAME_IID, name_iid, &mut common);
            encoder.by_name.push(common);
        }
        let described = proto::track::Process { pid: Some(process.cast_signed()), name: Some(name.into()) };
        let track = proto::Track { uuid: Some(process.into()), process: Some(described), thread: None };
        let sequence_flags = Some(CLEARS_INTERNED_DATA);
        encoder.push(Packet { interned_data: Some(data), sequence_flags, ..Packet::default() }, out);
        encoder.push(Packet { track: Some(track), ..Packet::default() }, out);
        Ok(encoder)
    }

    fn thread(&self, track: Track, name: &str, out: &mut Vec<u8>) {
        let id = FIRST_THREAD_ID + track.thread;
        let thread = proto::track::Thread {
            pid: Some(track.process.cast_signed()),
            tid: Some(id.cast_signed()),
            name: Some(name.into()),
        };
        let track = proto::Track { uuid: Some(id.into()), process: None, thread: Some(thread) };
        self.push(Packet { track: Some(track), ..Packet::default() }, out);
    }

    #[inline]
    fn event(&self, track: Track, span: Timespan, event: &Event, flow: Option<Flow>, out: &mut Vec<u8>) -> Result<()> {
        self.push_slice(track, span, out, |out| {
            out.extend_from_slice(&self.by_name[self.plane.named.events.index(event)]);
            if let Some(flow) = flow {
                push_fixed64(field::event::FLOW_ID, flow.id, out);
            }
            self.annotate(event.stats(), out, |text, out| push_string(field::annotation::TEXT, text, out))
        })
    }

    fn derived(&self, track: Track, span: Timespan, name: &str, out: &mut Vec<u8>) {
        self.push_slice(track, span, out, |out| push_string(field::event::NAME, name, out));
    }
}
