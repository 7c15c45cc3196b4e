//! The table of events as a Parquet file, whose row groups any thread can encode.

use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use parquet::basic::{Compression, Encoding};
use parquet::column::writer::{get_column_writer, get_typed_column_writer};
use parquet::data_type::Int64Type;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::SchemaDescriptor;

use super::pages::{self, Chunk};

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
const STATS_COLUMN: usize = 10;
const NUMBERS: [&str; 7] = ["line_id", "start_ps", "duration_ps", "occurrences", "step", "op_ps", "self_ps"];

/// The texts that many rows share. `stats` is not one of them.
pub(super) type Texts = [Option<Box<[u8]>>; TEXTS.len()];

/// Some rows, by column.
#[derive(Default)]
pub(super) struct Batch {
    pub texts: Vec<Texts>,
    /// For each row, its place in `texts`.
    pub places: Vec<u32>,
    pub have_stats: Vec<bool>,
    /// Those of the rows that have any, in the plain encoding.
    pub stats: Vec<u8>,
    numbers: [Numbers; NUMBERS.len()],
}

#[derive(Default)]
struct Numbers {
    values: Vec<i64>,
    /// For each row, 1 if it has a value.
    levels: Vec<i16>,
}

impl Batch {
    pub fn with_capacity(rows: usize, stats_bytes: usize) -> Self {
        Self {
            texts: Vec::new(),
            places: Vec::with_capacity(rows),
            have_stats: Vec::with_capacity(rows),
            stats: Vec::with_capacity(stats_bytes),
            numbers: NUMBERS.map(|_| Numbers { values: Vec::with_capacity(rows), levels: Vec::with_capacity(rows) }),
        }
    }

    pub fn rows(&self) -> usize {
        self.places.len()
    }

    #[inline]
    pub fn push_numbers(&mut self, row: [Option<i64>; NUMBERS.len()]) {
        for (column, value) in self.numbers.iter_mut().zip(row) {
            column.levels.push(value.is_some().into());
            if let Some(value) = value {
                column.values.push(value);
            }
        }
    }

    pub fn append(&mut self, later: Self) {
        self.places.extend(later.places.iter().map(|place| place + self.texts.len() as u32));
        self.texts.extend(later.texts);
        self.have_stats.extend(later.have_stats);
        self.stats.extend(later.stats);
        for (column, later) in self.numbers.iter_mut().zip(later.numbers) {
            column.values.extend(later.values);
            column.levels.extend(later.levels);
        }
    }
}

pub(super) struct RowGroup(Vec<Chunk>);

pub(super) struct Encoder {
    schema: SchemaDescriptor,
    properties: Arc<WriterProperties>,
}

impl Encoder {
    pub fn new() -> Result<Self> {
        let texts = TEXTS.map(|name| format!("optional binary {name} (STRING);")).concat();
        let numbers = NUMBERS.map(|name| format!("optional int64 {name};")).concat();
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_statistics_enabled(EnabledStatistics::None)
            .set_offset_index_disabled(true)
            .set_column_dictionary_enabled("start_ps".into(), false)
            .set_column_encoding("start_ps".into(), Encoding::PLAIN)
            .set_column_statistics_enabled("start_ps".into(), EnabledStatistics::Chunk)
            .set_column_statistics_enabled("step".into(), EnabledStatistics::Chunk);
        let schema = parse_message_type(&format!("message event {{ {texts} {numbers} }}"))?;
        Ok(Self { schema: SchemaDescriptor::new(schema.into()), properties: properties.build().into() })
    }

    pub fn open<W: Write + Send>(&self, file: W) -> Result<SerializedFileWriter<W>> {
        Ok(SerializedFileWriter::new(file, self.schema.root_schema_ptr(), self.properties.clone())?)
    }

    pub fn encode(&self, batch: &Batch) -> Result<RowGroup> {
        let encode = |column: usize| match column.checked_sub(TEXTS.len()) {
            Some(nth) => self.encode_numbers(column, &batch.numbers[nth]),
            None if column == STATS_COLUMN => pages::plain(self.schema.column(column), &batch.have_stats, &batch.stats),
            None => {
                let texts = batch.texts.iter().map(|texts| texts[column].as_deref());
                pages::shared(self.schema.column(column), texts, &batch.places)
            }
        };
        (0..self.schema.num_columns()).map(encode).collect::<Result<_>>().map(RowGroup)
    }

    fn encode_numbers(&self, column: usize, numbers: &Numbers) -> Result<Chunk> {
        let Numbers { values, levels } = numbers;
        let is_constant =
            values.is_empty() || (values.len() == levels.len() && values[1..] == values[..values.len() - 1]);
        let has_statistics =
            self.properties.statistics_enabled(self.schema.column(column).path()) != EnabledStatistics::None;
        if is_constant && !has_statistics {
            let value = values.first().map(|value| value.to_le_bytes());
            return pages::constant(self.schema.column(column), value.as_ref().map(|bytes| &bytes[..]), levels.len());
        }
        let mut bytes = TrackedWrite::new(Vec::new());
        let page_writer = Box::new(SerializedPageWriter::new(&mut bytes));
        let writer = get_column_writer(self.schema.column(column), self.properties.clone(), page_writer);
        let mut writer = get_typed_column_writer::<Int64Type>(writer);
        writer.write_batch(values, Some(levels), None)?;
        let closed = writer.close()?;
        Ok((bytes.into_inner()?.into(), closed))
    }
}

impl RowGroup {
    pub fn write(self, file: &mut SerializedFileWriter<impl Write + Send>) -> Result<()> {
        let mut group = file.next_row_group()?;
        self.0.into_iter().try_for_each(|(bytes, closed)| group.append_column(&bytes, closed))?;
        Ok(group.close().map(drop)?)
    }
}
