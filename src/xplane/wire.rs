//! Protobuf framing, in terms of file offsets, so that damage can be located.

use std::fmt;
use std::ops::Range;

/// A tag and a value or length, each a varint of at most 10 bytes.
pub(crate) const MAX_HEADER_BYTES: usize = 20;

/// Bytes that are not a valid profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damage {
    /// Where the bad field starts, counted in the uncompressed data.
    pub offset: u64,
    /// What is wrong there.
    pub cause: &'static str,
}

impl Damage {
    pub(crate) const OVERRUN: &'static str = "a field runs past the end of the data that holds it";
}

impl fmt::Display for Damage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "damaged at byte offset {}: {}", self.offset, self.cause)
    }
}

impl std::error::Error for Damage {}

/// The varint that starts a little-endian word, and its size, if it ends within the word. Times take 3 to 8 bytes at
/// random, so a loop over them would mispredict; this has no branch on the size.
#[inline(always)]
pub(crate) fn varint_in_word(word: u64) -> Option<(u64, usize)> {
    let stops = std::num::NonZero::new(!word & 0x8080_8080_8080_8080)?;
    let mut value = word & (stops.get() ^ (stops.get() - 1));
    value = (value & 0x007f_007f_007f_007f) | (value & 0x7f00_7f00_7f00_7f00) >> 1;
    value = (value & 0x0000_3fff_0000_3fff) | (value & 0x3fff_0000_3fff_0000) >> 2;
    value = (value & 0x0000_0000_0fff_ffff) | (value & 0x0fff_ffff_0000_0000) >> 4;
    Some((value, stops.trailing_zeros() as usize / 8 + 1))
}

/// The varint that fills a word and ends in the bytes after it, and its size.
#[inline(always)]
pub(crate) fn varint_past_word(word: u64, later: &[u8]) -> Option<(u64, usize)> {
    let (low_bits, _) = varint_in_word(word & u64::MAX >> 1)?;
    match *later {
        [ninth @ ..0x80, ..] => Some((low_bits | u64::from(ninth) << 56, 9)),
        [ninth, tenth @ ..2, ..] => Some((low_bits | u64::from(ninth & 0x7f) << 56 | u64::from(tenth) << 63, 10)),
        _ => None,
    }
}

/// Reads the varint at `at`, and returns it with the position after it.
#[inline(always)]
pub(crate) fn varint(bytes: &[u8], at: usize) -> Option<(u64, usize)> {
    let mut value = 0;
    for index in 0..10 {
        let byte = *bytes.get(at + index)?;
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return (index < 9 || byte < 2).then_some((value, at + index + 1));
        }
    }
    None
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum WireType {
    Varint,
    Fixed64,
    Bytes,
    Fixed32,
}

/// One field of a message.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub number: u32,
    wire_type: WireType,
    /// The number, or the length of the body.
    value: u64,
    pub start: u64,
    pub end: u64,
}

impl Field {
    /// Reads the field at file offset `start` of a message that ends at `limit`. `bytes` begins at `start`, and
    /// need not hold the field's body.
    #[inline(always)]
    pub fn read(bytes: &[u8], start: u64, limit: u64) -> Result<Self, Damage> {
        let damage = |cause| Damage { offset: start, cause };
        let bad_number = || {
            let is_cut = limit - start < MAX_HEADER_BYTES as u64 / 2;
            damage(if is_cut { Damage::OVERRUN } else { "a number is longer than 64 bits" })
        };
        let (tag, at) = varint(bytes, 0).ok_or_else(bad_number)?;
        let (wire_type, (value, size)) = match tag & 7 {
            _ if tag < 8 || tag > u64::from(u32::MAX) => return Err(damage("this is not the start of a field")),
            0 => (WireType::Varint, varint(bytes, at).ok_or_else(bad_number)?),
            1 => {
                let word = bytes[at..].first_chunk().ok_or(damage(Damage::OVERRUN))?;
                (WireType::Fixed64, (u64::from_le_bytes(*word), at + 8))
            }
            2 => (WireType::Bytes, varint(bytes, at).ok_or_else(bad_number)?),
            5 => (WireType::Fixed32, (0, at + 4)),
            _ => return Err(damage("this is not the start of a field")),
        };
        let end = (start + size as u64).saturating_add(if wire_type == WireType::Bytes { value } else { 0 });
        if end > limit {
            return Err(damage(Damage::OVERRUN));
        }
        Ok(Self { number: (tag >> 3) as u32, wire_type, value, start, end })
    }

    #[inline(always)]
    fn value_of(&self, wire_type: WireType) -> Result<u64, Damage> {
        let damage = Damage { offset: self.start, cause: "a field has the wrong type" };
        if self.wire_type == wire_type { Ok(self.value) } else { Err(damage) }
    }

    #[inline(always)]
    pub fn uint(&self) -> Result<u64, Damage> {
        self.value_of(WireType::Varint)
    }

    #[inline(always)]
    pub fn int(&self) -> Result<i64, Damage> {
        self.uint().map(u64::cast_signed)
    }

    pub fn double(&self) -> Result<f64, Damage> {
        self.value_of(WireType::Fixed64).map(f64::from_bits)
    }

    /// The file range of a string or an embedded message.
    #[inline(always)]
    pub fn body(&self) -> Result<Range<u64>, Damage> {
        self.value_of(WireType::Bytes).map(|length| self.end - length..self.end)
    }
}

/// A message in memory. It yields its fields, and ends after the first damage.
#[derive(Clone, Copy, Default)]
pub(crate) struct Message<'a> {
    pub bytes: &'a [u8],
    /// The file offset of `bytes`.
    pub offset: u64,
}

impl<'a> Message<'a> {
    #[inline(always)]
    pub fn slice(&self, range: Range<u64>) -> Self {
        let bytes = &self.bytes[(range.start - self.offset) as usize..(range.end - self.offset) as usize];
        Self { bytes, offset: range.start }
    }

    #[inline(always)]
    pub fn body(&self, field: &Field) -> Result<Self, Damage> {
        field.body().map(|range| self.slice(range))
    }

    #[inline(always)]
    pub fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

impl Iterator for Message<'_> {
    type Item = Result<Field, Damage>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.bytes.is_empty() {
            return None;
        }
        let end = self.end();
        let field = Field::read(self.bytes, self.offset, end);
        *self = self.slice(field.map_or(end, |field| field.end)..end);
        Some(field)
    }
}

/// Appends a number. With prost's encoder, which asks for room for each byte, a Perfetto export takes a third longer.
#[inline(always)]
pub(crate) fn push_varint(value: u64, out: &mut Vec<u8>) {
    if value < 0x80 {
        return out.push(value as u8);
    }
    if value >> 56 > 0 {
        return prost::encoding::encode_varint(value, out);
    }
    let size = value.ilog2() as usize / 7 + 1;
    let mut word = (value & 0x0fff_ffff) | (value & 0x00ff_ffff_f000_0000) << 4;
    word = (word & 0x0000_3fff_0000_3fff) | (word & 0x0fff_c000_0fff_c000) << 2;
    word = (word & 0x007f_007f_007f_007f) | (word & 0x3f80_3f80_3f80_3f80) << 1;
    word |= 0x0080_8080_8080_8080 >> (64 - 8 * size);
    let end = out.len() + size;
    out.extend_from_slice(&word.to_le_bytes());
    out.truncate(end);
}

/// Appends a tag and the number after it.
#[inline(always)]
fn push_header(tag: u32, value: u64, out: &mut Vec<u8>) {
    if tag < 0x80 && value < 0x80 {
        return out.extend_from_slice(&[tag as u8, value as u8]);
    }
    push_varint(tag.into(), out);
    push_varint(value, out);
}

/// Appends a field that is an integer.
#[inline(always)]
pub(crate) fn push_uint(number: u32, value: u64, out: &mut Vec<u8>) {
    push_header(number << 3, value, out);
}

/// Appends a field of eight bytes.
#[inline(always)]
pub(crate) fn push_fixed64(number: u32, bits: u64, out: &mut Vec<u8>) {
    push_varint(u64::from(number) << 3 | 1, out);
    out.extend_from_slice(&bits.to_le_bytes());
}

/// Appends a string or an embedded message, which is what `push_body` appends.
#[inline(always)]
pub(crate) fn push_body<T>(number: u32, out: &mut Vec<u8>, push_body: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    push_header(number << 3 | 2, 0, out);
    let start = out.len();
    let outcome = push_body(out);
    let end = out.len();
    match u8::try_from(end - start) {
        Ok(length @ ..0x80) => out[start - 1] = length,
        _ => {
            // The length is written after the body, and then its bytes change places with the body.
            push_varint((end - start) as u64, out);
            let more_bytes = out.len() - end - 1;
            out[start - 1] = out.remove(end);
            out[start..].rotate_right(more_bytes);
        }
    }
    outcome
}

/// The tag and length that go before the body of a string or an embedded message.
pub(crate) fn body_header(number: u32, length: u64) -> Vec<u8> {
    let mut header = Vec::new();
    push_header(number << 3 | 2, length, &mut header);
    header
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_of_any_size_is_written_as_prost_writes_it() {
        for value in (0..64).flat_map(|bits| [1 << bits, u64::MAX >> bits, 0x9e37_79b9_7f4a_7c15 >> bits]) {
            let [mut ours, mut theirs] = [vec![7], vec![7]];
            push_uint(3, value, &mut ours);
            prost::encoding::uint64::encode(3, &value, &mut theirs);
            assert_eq!(ours, theirs, "{value}");
        }
    }

    #[test]
    fn a_body_of_any_length_is_framed_as_prost_frames_it() {
        for length in [0, 127, 128, 16_383, 16_384, 3_000_000] {
            let body: Vec<u8> = (0..length).map(|place: u32| place as u8).collect();
            let [mut ours, mut theirs] = [vec![7], vec![7]];
            push_body(23, &mut ours, |out| out.extend(&body));
            prost::encoding::bytes::encode(23, &body, &mut theirs);
            assert!(ours == theirs, "{length}");
        }
    }
}
