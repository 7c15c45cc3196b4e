//! The reader, held equal to prost.

use std::io::{Seek, SeekFrom, Write};

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::TestRng;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
use xprof::xplane::proto::{XEvent, XEventMetadata, XLine, XPlane, XSpace, XStat, XStatMetadata, x_event, x_stat};
use xprof::xplane::{
    Damage, EventType, FunctionMode, Order, Plane, Source, Space, SpaceBuilder, Stat, StatType, Timespan, Value,
};

use crate::support::{columns, json, json_of, seeded};

/// Numbers of every encoded length.
fn number() -> impl Strategy<Value = i64> {
    (any::<i64>(), 0..64_u32)
        .prop_map(|(value, shift)| if shift == 0 { value } else { (value.cast_unsigned() >> shift).cast_signed() })
}

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![8 => vec(any::<u8>(), 0..8), 1 => vec(any::<u8>(), 120..140), 1 => Just(vec![0x22; 2500])]
}

fn stats() -> impl Strategy<Value = Vec<XStat>> {
    let value = prop_oneof![
        (-1e9..1e9).prop_map(x_stat::Value::DoubleValue),
        number().prop_map(|value| x_stat::Value::Uint64Value(value.cast_unsigned())),
        number().prop_map(x_stat::Value::Int64Value),
        bytes().prop_map(x_stat::Value::StrValue),
        bytes().prop_map(x_stat::Value::BytesValue),
        number().prop_map(|value| x_stat::Value::RefValue(value.cast_unsigned())),
    ];
    vec(
        (number(), proptest::option::weighted(0.9, value))
            .prop_map(|(metadata_id, value)| XStat { metadata_id, value }),
        0..4,
    )
}

fn space() -> impl Strategy<Value = XSpace> {
    let data = prop_oneof![4 => number().prop_map(x_event::Data::OffsetPs), 1 => number().prop_map(x_event::Data::NumOccurrences)];
    let event = (number(), data, number(), stats()).prop_map(|(metadata_id, data, duration_ps, stats)| XEvent {
        metadata_id,
        data: Some(data),
        duration_ps,
        stats,
    });
    let line = (number(), "[a-z]{0,3}", number(), vec(event, 0..12), number(), number(), "[a-z]{0,3}").prop_map(
        |(id, name, timestamp_ns, events, duration_ps, display_id, display_name)| XLine {
            id,
            name: name.into(),
            timestamp_ns,
            events,
            duration_ps,
            display_id,
            display_name: display_name.into(),
        },
    );
    let event_name = (bytes(), "[a-z]{0,3}", stats()).prop_map(|(name, display_name, stats)| XEventMetadata {
        name,
        display_name: display_name.into(),
        stats,
        ..Default::default()
    });
    let stat_name = bytes().prop_map(|name| XStatMetadata { name, ..Default::default() });
    let plane = (
        number(),
        "[a-z]{0,3}",
        vec(line, 0..4),
        btree_map(number(), event_name, 0..4),
        btree_map(number(), stat_name, 0..4),
        stats(),
    )
        .prop_map(|(id, name, lines, event_metadata, stat_metadata, stats)| XPlane {
            id,
            name: name.into(),
            lines,
            event_metadata,
            stat_metadata,
            stats,
        });
    let texts = || vec("[a-z]{0,5}".prop_map(Vec::from), 0..3);
    (vec(plane, 0..3), texts(), texts(), texts()).prop_map(|(planes, errors, warnings, hostnames)| XSpace {
        planes,
        errors,
        warnings,
        hostnames,
    })
}

/// Whether the field at the end of a path of field numbers from `XSpace` is a message.
fn is_message(path: &[u32]) -> bool {
    matches!(path, [1] | [1, 3..=6] | [1, 3, 4] | [1, 3, 4, 4] | [1, 4 | 5, 2] | [1, 4, 2, 5])
}

/// The same message with its fields in another order, unknown fields among them, and some numbers stated twice.
fn scramble(mut message: &[u8], path: &[u32], rng: &mut TestRng) -> Vec<u8> {
    let mut by_number = std::collections::BTreeMap::<u32, Vec<Vec<u8>>>::new();
    while !message.is_empty() {
        let (number, wire_type) = decode_key(&mut message).unwrap();
        let (path, mut field) = ([path, &[number]].concat(), Vec::new());
        encode_key(number, wire_type, &mut field);
        let same_number = by_number.entry(number).or_default();
        match wire_type {
            WireType::Varint => {
                // The last value counts. A stat's key is taken from its start.
                if rng.random_ratio(1, 8) && !matches!(*path, [1, 6, 1] | [1, 3, 4, 4, 1] | [1, 4, 2, 5, 1]) {
                    same_number.push([&field[..], &[0x55]].concat());
                }
                encode_varint(decode_varint(&mut message).unwrap(), &mut field);
            }
            WireType::LengthDelimited => {
                let length = decode_varint(&mut message).unwrap() as usize;
                let body = message.split_off(..length).unwrap();
                let body = if is_message(&path) && rng.random_ratio(3, 4) {
                    scramble(body, &path, rng)
                } else {
                    body.to_vec()
                };
                encode_varint(body.len() as u64, &mut field);
                field.extend(body);
            }
            _ => field.extend(message.split_off(..8).unwrap()),
        }
        same_number.push(field);
    }
    let unknown = [&b"\xa0\x06\x81\x01"[..], b"\xa9\x0612345678", b"\xb2\x06\x02\x22\x22", b"\xbd\x061234"];
    by_number.insert(100, unknown.into_iter().filter(|_| rng.random_ratio(1, 5)).map(Vec::from).collect());
    let mut queues: Vec<Vec<Vec<u8>>> = by_number.into_values().filter(|fields| !fields.is_empty()).collect();
    let mut scrambled = Vec::new();
    while !queues.is_empty() {
        let queue = rng.random_range(0..queues.len());
        scrambled.extend(queues[queue].remove(0));
        queues.retain(|fields| !fields.is_empty());
    }
    scrambled
}

fn to_stats<'a>(stats: impl Iterator<Item = Result<Stat<'a>, Damage>>) -> anyhow::Result<Vec<XStat>> {
    let convert = |stat: Result<Stat, Damage>| {
        let value = match stat?.value()? {
            Value::Empty => None,
            Value::Double(value) => Some(x_stat::Value::DoubleValue(value)),
            Value::Uint(value) => Some(x_stat::Value::Uint64Value(value)),
            Value::Int(value) => Some(x_stat::Value::Int64Value(value)),
            Value::Text(value) => Some(x_stat::Value::StrValue(value.into())),
            Value::Bytes(value) => Some(x_stat::Value::BytesValue(value.into())),
            Value::Ref(value) => Some(x_stat::Value::RefValue(value)),
        };
        Ok(XStat { metadata_id: stat?.key, value })
    };
    stats.map(convert).collect()
}

fn to_plane(plane: &Plane, order: Order) -> anyhow::Result<XPlane> {
    let mut lines = Vec::new();
    for line in &plane.lines {
        let details = plane.details(line)?;
        let (duration_ps, display_id, display_name) =
            (details.duration_ps, details.display_id, details.display_name.into());
        let name = line.name.clone().into();
        lines.push(XLine {
            id: line.id,
            name,
            timestamp_ns: line.timestamp_ns,
            events: vec![],
            duration_ps,
            display_id,
            display_name,
        });
    }
    let read = |_: &mut (), piece: &xprof::xplane::Piece| {
        let mut events = Vec::new();
        piece.for_each(|event| {
            let data = Some(
                event.num_occurrences.map_or(x_event::Data::OffsetPs(event.offset_ps), x_event::Data::NumOccurrences),
            );
            events.push(XEvent {
                metadata_id: event.metadata_id,
                data,
                duration_ps: event.duration_ps,
                stats: to_stats(event.stats())?,
            });
            Ok(())
        })?;
        Ok((piece.line_index, events))
    };
    plane.scan(
        |_| true,
        order,
        || (),
        read,
        |(line, events)| {
            lines[line].events.extend(events);
            Ok(())
        },
    )?;
    let (event_names, stat_names) = (plane.event_names()?, plane.stat_names()?);
    let event_metadata = event_names.iter().take(event_names.iter().len() - 1).map(|entry| {
        let display_name = entry.display_name()?.unwrap_or_default().into_owned().into();
        Ok((
            entry.id,
            XEventMetadata {
                name: entry.name_bytes.into(),
                display_name,
                stats: to_stats(entry.stats())?,
                ..Default::default()
            },
        ))
    });
    Ok(XPlane {
        id: plane.id,
        name: plane.name.clone().into(),
        lines,
        event_metadata: event_metadata.collect::<anyhow::Result<_>>()?,
        stat_metadata: stat_names
            .iter()
            .map(|(id, _)| (id, XStatMetadata { name: stat_names.name(id).into(), ..Default::default() }))
            .collect(),
        stats: to_stats(plane.stats())?,
    })
}

fn to_space(space: Space, order: Order) -> anyhow::Result<XSpace> {
    let planes = space.planes.iter().map(|plane| to_plane(plane, order)).collect::<anyhow::Result<_>>()?;
    let [errors, warnings, hostnames] =
        [space.errors, space.warnings, space.hostnames].map(|texts| texts.into_iter().map(Vec::from).collect());
    Ok(XSpace { planes, errors, warnings, hostnames })
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn reads_what_prost_reads(
        (space, scrambled) in space().prop_perturb(|space, mut rng| (space.clone(), scramble(&space.encode_to_vec(), &[], &mut rng))),
        window_bytes in prop_oneof![3..40_usize, Just(1 << 16)],
    ) {
        prop_assert_eq!(&XSpace::decode(&*scrambled).unwrap(), &space);
        for bytes in [space.encode_to_vec(), scrambled] {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(&bytes).unwrap();
            let [on_disk, in_memory] = [file.try_into().unwrap(), Source::from(bytes)].map(|source: Source| source.with_window_bytes(window_bytes));
            prop_assert_eq!(&Space::read(&on_disk, |space| to_space(space, Order::Interleaved)).unwrap(), &space);
            prop_assert_eq!(&to_space(Space::open(in_memory).unwrap(), Order::Stored).unwrap(), &space);
        }
    }

    #[test]
    fn a_cut_is_damage_unless_prost_accepts_it(space in space(), place in any::<prop::sample::Index>()) {
        let mut bytes = space.encode_to_vec();
        bytes.truncate(place.index(bytes.len() + 1));
        let ours = Space::read(&Source::from(bytes.clone()), |space| to_space(space, Order::Stored));
        let theirs = XSpace::decode(&*bytes);
prop_assert_eq!(ours.as_ref().ok(), theirs.as_ref().ok());
        prop_assert!(ours.err().is_none_or(|error| error.downcast_ref::<Damage>().is_some_and(|damage| damage.offset < bytes.len() as u64)));
    }
}

#[test]
fn reads_past_4_gib() {
    let mut profile = SpaceBuilder::new();
    profile.gpu(0).line(1, "Stream #1").event("far", 0, 42);
    // An unknown field, which is a hole in the file.
    let (mut header, mut file) = (Vec::new(), tempfile::NamedTempFile::new().unwrap());
    encode_key(99, WireType::LengthDelimited, &mut header);
    encode_varint(5 << 30, &mut header);
    file.write_all(&header).unwrap();
    file.seek(SeekFrom::Current(5 << 30)).unwrap();
    file.write_all(&profile.to_bytes()).unwrap();
    let report = json(&["op-stats", file.path().to_str().unwrap()]);
    assert_eq!(columns(&report, &["name", "total_ps"]), serde_json::json!([["far", 42]]));
}

#[test]
fn a_file_that_shrinks_gives_an_error() {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&crate::built::gpu_job(true).to_bytes()).unwrap();
    let space = Space::open(file.try_clone().unwrap().try_into().unwrap()).unwrap();
    file.set_len(100).unwrap();
    let error = space.planes.iter().try_for_each(|plane| plane.for_each_event(|_, _| Ok(()))).unwrap_err();
    assert!(error.to_string().contains("shrank"), "{error}");
}

#[test]
fn epoch_and_relative_lines_share_a_clock() {
    const START_NS: i64 = 1_800_000_000_000_000_000;
    for has_start_time in [true, false] {
        let mut profile = SpaceBuilder::new();
        profile.host().line(1, "relative").starting_at_ns(5).event("a", 1, 1);
        profile.host().line(2, "epoch").starting_at_ns(START_NS + 7).event("b", 2, 1);
        profile.host().line(3, "early").starting_at_ns(START_NS - 3).event("c", 0, 1);
        if has_start_time {
            profile.capture_time(START_NS as u64, START_NS as u64 + 100);
        }
        let expected = if has_start_time { [[5001], [7002], [-3000]] } else { [[5001], [10002], [0]] };
        assert_eq!(columns(&json_of(&profile, &["inspect", "--events"]), &["start_ps"]), serde_json::json!(expected));
    }
}

#[test]
fn the_builder_writes_every_type_of_stat() {
    let mut profile = SpaceBuilder::new();
    let mut line = profile.host().line(-4, "main").starting_at_ns(1);
    let event =
        line.event(EventType::TraceContext, 10, 90).stat(StatType::StepNum, -3).stat("big", u64::MAX).stat("half", 0.5);
    assert_eq!(event.stat("text", "a").interned("text", "b").timespan(), Timespan::new(1010, 90));
    line.tf_function_call("f", 20, 5, FunctionMode::TracedXla, 2);
    line.aggregated(b"caf\xe9", 3, 60);
    let expected = serde_json::json!([
        ["TraceContext", 1010, 1, {"step_num": -3, "big": "18446744073709551615", "half": 0.5, "text": ["a", "b"]}],
        ["f", 1020, 1, {"tf_function_call": "traced-xla", "tracing_count": 2}],
        ["caf\u{fffd}", null, 3, {}],
    ]);
    assert_eq!(
        columns(&json_of(&profile, &["inspect", "--events"]), &["name", "start_ps", "occurrences", "stats"]),
        expected
    );
}

#[test]
fn timespans_include_and_overlap() {
    let span = Timespan::new(10, 10);
    assert_eq!((span.begin_ps(), span.end_ps(), span.duration_ps()), (10, 20, 10));
    let cases = [
        ((10, 10), true, true),
        ((15, 10), false, true),
        ((20, 5), false, false),
        ((10, 0), true, true),
        ((20, 0), true, false),
        ((0, 10), false, false),
    ];
    for ((begin_ps, duration_ps), includes, overlaps) in cases {
        let other = Timespan::new(begin_ps, duration_ps);
        assert_eq!(
            (span.includes(other), span.overlaps(other), other.overlaps(span)),
            (includes, overlaps, overlaps),
            "{other:?}"
        );
    }
    assert_eq!(Timespan::ALL.duration_ps(), u64::MAX);
}
