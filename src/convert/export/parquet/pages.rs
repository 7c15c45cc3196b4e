//! The pages of columns of text, and of columns with one value. The library would look each row's value up in a
//! dictionary, which takes half of an export, and the rows already have the numbers of their texts.

use anyhow::Result;
use foldhash::HashMap;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use prost::bytes::Bytes;

use crate::xplane::wire::push_varint;

/// The quickest of zstd's usual levels, which is also the library's default.
const ZSTD_LEVEL: i32 = 1;

/// One column of one row group.
pub(super) type Chunk = (Bytes, ColumnCloseResult);

/// Appends the text that `push_text` appends, in Parquet's plain encoding, unless it is empty. Returns whether it did.
#[inline]
pub(super) fn push_plain(out: &mut Vec<u8>, push_text: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<bool> {
    let length_at = out.len();
    let start = length_at + size_of::<u32>();
    out.resize(start, 0);
    push_text(out)?;
    let length = u32::try_from(out.len() - start)?;
    out[length_at..start].copy_from_slice(&length.to_le_bytes());
    if length == 0 {
        out.truncate(length_at);
    }
    Ok(length > 0)
}

/// A column whose rows each have the place of their text among `texts`.
pub(super) fn shared<'t>(
    column: ColumnDescPtr,
    texts: impl Iterator<Item = Option<&'t [u8]>>,
    places: &[u32],
) -> Result<Chunk> {
    let mut dictionary = Vec::new();
    let mut known = HashMap::<&[u8], u32>::default();
    let mut number_of = |text: &'t [u8]| {
        let next = known.len() as u32;
        *known.entry(text).or_insert_with(|| {
            dictionary.extend((text.len() as u32).to_le_bytes());
            dictionary.extend_from_slice(text);
            next
        })
    };
    let numbers: Vec<Option<u32>> = texts.map(|text| text.map(&mut number_of)).collect();
    if numbers.iter().all(|number| *number == numbers[0]) {
        return constant(column, (!known.is_empty()).then_some(&dictionary), places.len());
    }
    let mut data = Vec::new();
    push_levels(&Vec::from_iter(places.iter().map(|&place| numbers[place as usize].is_some())), &mut data);
    let present = places.iter().filter_map(|&place| numbers[place as usize]);
    // Whole bytes compress better than packed bits.
    match known.len() {
        ..=0x100 => push_numbers(present.map(|number| [number as u8]).collect(), &mut data),
        0x101..=0x1_0000 => push_numbers(present.map(|number| (number as u16).to_le_bytes()).collect(), &mut data),
        _ => push_numbers(present.map(u32::to_le_bytes).collect(), &mut data),
    }
    write_pages(column, Some((&dictionary, known.len())), &data, places.len())
}

/// A column whose rows all have one value, which comes in the plain encoding, or all have none.
pub(super) fn constant(column: ColumnDescPtr, value: Option<&[u8]>, rows: usize) -> Result<Chunk> {
    let repeated = |byte: u8| {
        let mut run = Vec::new();
        push_varint((rows as u64) << 1, &mut run);
        run.push(byte);
        run
    };
    let levels = repeated(value.is_some().into());
    let mut data = [&(levels.len() as u32).to_le_bytes()[..], &levels].concat();
    if value.is_some() {
        data.push(u8::BITS as u8);
        data.extend(repeated(0));
    }
    write_pages(column, value.map(|value| (value, 1)), &data, rows)
}

/// A column whose texts are those that [`push_plain`] wrote, for the rows that have one.
pub(super) fn plain(column: ColumnDescPtr, are_present: &[bool], texts: &[u8]) -> Result<Chunk> {
    let mut levels = Vec::new();
    push_levels(are_present, &mut levels);
    write_pages(column, None, &[&levels, texts].concat(), are_present.len())
}

/// The definition levels of an optional column: their length, and one run of packed bits.
fn push_levels(are_present: &[bool], out: &mut Vec<u8>) {
    let byte = |group: &[bool]| group.iter().rev().fold(0, |byte, &bit| byte << 1 | u8::from(bit));
    let mut run = Vec::new();
    push_run_header(are_present.len(), &mut run);
    run.extend(are_present.chunks(8).map(byte));
    out.extend((run.len() as u32).to_le_bytes());
    out.append(&mut run);
}

/// The indices into a dictionary: their width in bits, and one packed run.
fn push_numbers<const WIDTH: usize>(mut numbers: Vec<[u8; WIDTH]>, out: &mut Vec<u8>) {
    out.push(8 * WIDTH as u8);
    push_run_header(numbers.len(), out);
    numbers.resize(numbers.len().next_multiple_of(8), [0; WIDTH]);
    out.extend_from_slice(numbers.as_flattened());
}

/// A packed run counts groups of eight values.
fn push_run_header(values: usize, out: &mut Vec<u8>) {
    push_varint((values.div_ceil(8) as u64) << 1 | 1, out);
}

/// `dictionary` comes with the number of its texts.
fn write_pages(column: ColumnDescPtr, dictionary: Option<(&[u8], usize)>, data: &[u8], rows: usize) -> Result<Chunk> {
    let compressed = |bytes: &[u8]| zstd::bulk::compress(bytes, ZSTD_LEVEL).map(Bytes::from);
    let mut bytes = TrackedWrite::new(Vec::new());
    let mut writer = SerializedPageWriter::new(&mut bytes);
    let mut dictionary_page = None;
    if let Some((texts, count)) = dictionary {
        let page = Page::DictionaryPage {
            buf: compressed(texts)?,
            num_values: count.try_into()?,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        };
        dictionary_page = Some(writer.write_page(CompressedPage::new(page, texts.len()))?);
    }
    let encoding = if dictionary.is_some() { Encoding::RLE_DICTIONARY } else { Encoding::PLAIN };
    let page = Page::DataPage {
        buf: compressed(data)?,
        num_values: rows.try_into()?,
        encoding,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    };
    let data_page = writer.write_page(CompressedPage::new(page, data.len()))?;
    let uncompressed_bytes: usize = dictionary_page.iter().chain([&data_page]).map(|page| page.uncompressed_size).sum();
    let bytes = Bytes::from(bytes.into_inner()?);
    let metadata = ColumnChunkMetaData::builder(column)
        .set_compression(Compression::ZSTD(Default::default()))
        .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, encoding])
        .set_total_compressed_size(bytes.len() as i64)
        .set_total_uncompressed_size(uncompressed_bytes as i64)
        .set_num_values(rows as i64)
        .set_dictionary_page_offset(dictionary_page.map(|page| page.offset as i64))
        .set_data_page_offset(data_page.offset as i64);
    let closed = ColumnCloseResult {
        bytes_written: bytes.len() as u64,
        rows_written: rows as u64,
        metadata: metadata.build()?,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    };
    Ok((bytes, closed))
}
