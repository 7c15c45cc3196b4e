//! One row for each event, in a folder that is partitioned by host.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use parquet::basic::{Compression, Encoding};
use parquet::data_type::{ByteArray, ByteArrayType, Int64Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use prost::bytes::Bytes;

use super::planes::{Prepared, with_planes};
use super::stats_json::{StatsJson, close_object};
use super::{ExportOptions, Written};
use crate::convert::ops::{SiteCache, cpu_device_name};
use crate::convert::steps::{Outline, Step, outline};
use crate::run::{AtomicFile, Existing, Host, Run};
use crate::xplane::{Order, Piece, Stats};

const TEXTS: [&str; 12] = [
    "device",
    "line",
    "name",
    "side",
    "op",
    "category",
    "module",
    "program_id",
    "framework_op",
    "source",
    "stats",
    "name_stats",
];
const NUMBERS: [&str; 6] = ["line_id", "start_ps", "duration_ps", "occurrences", "step", "op_ps"];
const ROW_GROUP_ROWS: usize = 1 << 16;
const ESCAPED_IN_FOLDER: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The values that are not null, and for each row 1 if it has one.
struct Column<T> {
    values: Vec<T>,
    levels: Vec<i16>,
}

impl<T> Default for Column<T> {
    fn default() -> Self {
        Self { values: Vec::new(), levels: Vec::new() }
    }
}

impl<T> Column<T> {
    fn push(&mut self, value: Option<T>) {
        self.levels.push(value.is_some().into());
        self.values.extend(value);
    }
}

/// Rows as columns. A text column holds each run of equal values once, with its length.
#[derive(Default)]
struct Batch {
    texts: [Column<(Bytes, usize)>; TEXTS.len()],
    numbers: [Column<i64>; NUMBERS.len()],
}

impl Batch {
    fn push(&mut self, texts: [Option<&[u8]>; TEXTS.len()], numbers: [Option<i64>; NUMBERS.len()]) {
        for (column, text) in self.texts.iter_mut().zip(texts) {
            column.levels.push(text.is_some().into());
            match (column.values.last_mut(), text) {
                (Some((last, count)), Some(text)) if last == text => *count += 1,
                (_, text) => column.values.extend(text.map(|text| (Bytes::copy_from_slice(text), 1))),
            }
        }
        self.numbers.iter_mut().zip(numbers).for_each(|(column, number)| column.push(number));
    }

    fn rows(&self) -> usize {
        self.numbers[0].levels.len()
    }
}

/// Writes `FOLDER/host=HOST/events.parquet` for each host. Other hosts in the folder stay.
pub fn write_parquet(run: &Run, options: &ExportOptions, folder: &Path) -> Result<Written> {
    run.check_devices()?;
    let (outline, mut paths, mut events) = (outline(run, &options.steps, false)?, Vec::new(), 0);
    run.for_each_host(|host| {
        let directory = folder.join(format!("host={}", utf8_percent_encode(host.name, ESCAPED_IN_FOLDER)));
        let path = directory.join("events.parquet");
        with_planes(host, options, false, |planes| {
            let mut write = || {
                fs::create_dir_all(&directory)?;
                let new = AtomicFile::create_in(&directory)?;
                events += write_host(host, planes, &outline, &new.file)?;
                new.publish(&path, if options.replaces { Existing::Replace } else { Existing::RefuseIfDifferent })
            };
            write().with_context(|| format!("cannot write {}", path.display()))
        })?;
        paths.push(path);
        Ok(())
    })?;
    Ok(Written::new(run, paths, Some(events)))
}

fn write_host(
    host: &Host,
    planes: &[Prepared],
    (all_steps, outline): &(Vec<Step>, Outline),
    file: &File,
) -> Result<u64> {
    let texts = TEXTS.map(|name| format!("optional binary {name} (STRING);")).concat();
    let numbers = NUMBERS.map(|name| format!("optional int64 {name};")).concat();
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(Default::default()))
        .set_statistics_enabled(EnabledStatistics::None)
        .set_column_dictionary_enabled("stats".into(), false)
        .set_column_dictionary_enabled("start_ps".into(), false)
        .set_column_encoding("start_ps".into(), Encoding::PLAIN)
        .set_column_statistics_enabled("start_ps".into(), EnabledStatistics::Chunk)
        .set_column_statistics_enabled("step".into(), EnabledStatistics::Chunk);
    let schema = parse_message_type(&format!("message event {{ {texts} {numbers} }}"))?;
    let mut writer = SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties.build()))?;
    let (mut batches, mut pending, mut total) = (Vec::new(), 0, 0);
    for plane in planes {
        let (stats, steps) = (StatsJson::new(plane.stats), outline.on_plane(host.name, plane.plane));
        let common = |metadata: crate::xplane::EventMetadata| {
            Ok((metadata.name().into_owned(), to_object(&stats, metadata.stats(), Vec::new())?))
        };
        let by_name: Vec<(String, Vec<u8>)> = plane.events.iter().map(common).collect::<Result<_>>()?;
        let read = |cache: &mut SiteCache, piece: &Piece| {
            let (mut batch, mut own_stats, holds_ops) = (Batch::default(), Vec::new(), plane.holds_ops(piece.line));
            piece.for_each(|event| {
                if !plane.filter.keeps(event) {
                    return Ok(());
                }
                let (site, op_ps) = if holds_ops { plane.op_of(cache, event)? } else { None }.unzip();
                let (op, start_ps) = (site.map(|site| &site.op), event.timespan().map(|span| span.begin_ps()));
                let step = start_ps.and_then(|start_ps| {
                    let (span, index) =
                        steps[..steps.partition_point(|(span, ..)| span.begin_ps() <= start_ps)].last()?;
                    (start_ps < span.end_ps()).then(|| all_steps[*index].number_or_index())
                });
                let (name, name_stats) = &by_name[plane.events.index(event)];
                own_stats = to_object(&stats, event.stats(), std::mem::take(&mut own_stats))?;
                let (cpu, mut digits) =
                    (site.and_then(|site| site.cpu_ordinal).map(cpu_device_name), itoa::Buffer::new());
                let texts = [
                    Some(cpu.as_deref().unwrap_or(&plane.plane.name)),
                    Some(&piece.line.name),
                    Some(name),
                    op.map(|op| op.side.name()),
                    op.map(|op| &*op.name),
                    op.and_then(|op| op.category.as_deref()),
                    op.and_then(|op| op.module.as_deref()),
                    op.and_then(|op| op.program_id).map(|id| digits.format(id)),
                    op.and_then(|op| op.framework_op.as_deref()),
                    op.and_then(|op| op.source.as_deref()),
                ]
                .map(|text| text.map(str::as_bytes));
                let objects =
                    [&own_stats, name_stats].map(|object| Some(&object[..]).filter(|object| object.len() > 2));
                let [duration_ps, occurrences] =
                    [event.length_ps(), event.occurrences()].map(|number| Some(number.cast_signed()));
                batch.push(
                    std::array::from_fn(|nth| *texts.get(nth).unwrap_or_else(|| &objects[nth - texts.len()])),
                    [Some(piece.line.id), start_ps, duration_ps, occurrences, step, op_ps.map(u64::cast_signed)],
                );
                Ok(())
            })?;
            Ok(batch)
        };
        plane.plane.scan(
            |_| true,
            Order::Stored,
            || plane.new_cache(),
            read,
            |batch: Batch| {
                (pending, total) = (pending + batch.rows(), total + batch.rows() as u64);
                batches.push(batch);
                if pending >= ROW_GROUP_ROWS {
                    write_row_group(&mut writer, &std::mem::take(&mut batches))?;
                    pending = 0;
                }
                Ok(())
            },
        )?;
    }
    if pending > 0 {
        write_row_group(&mut writer, &batches)?;
    }
    Ok(writer.close().map(|_| total)?)
}

fn to_object(json: &StatsJson, stats: Stats, mut buffer: Vec<u8>) -> Result<Vec<u8>> {
    buffer.clear();
    buffer.push(b'{');
    json.push_members(stats, &mut buffer)?;
    close_object(&mut buffer);
    Ok(buffer)
}

fn write_row_group(writer: &mut SerializedFileWriter<&File>, batches: &[Batch]) -> Result<()> {
    let (mut group, mut nth) = (writer.next_row_group()?, 0);
    while let Some(mut column) = group.next_column()? {
        for batch in batches {
            match batch.texts.get(nth) {
                Some(Column { values, levels }) => {
                    let values = values
                        .iter()
                        .flat_map(|(text, count)| std::iter::repeat_n(ByteArray::from(text.clone()), *count));
                    column.typed::<ByteArrayType>().write_batch(&values.collect::<Vec<_>>(), Some(levels), None)?
                }
                None => {
                    let Column { values, levels } = &batch.numbers[nth - TEXTS.len()];
                    column.typed::<Int64Type>().write_batch(values, Some(levels), None)?
                }
            };
        }
        column.close()?;
        nth += 1;
    }
    Ok(group.close().map(drop)?)
}
