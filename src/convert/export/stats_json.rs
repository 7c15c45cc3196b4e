//! Stats as the members of a JSON object. Names and interned values are escaped once for each plane.

use anyhow::Result;

use crate::xplane::{StatNames, Stats, Value, text};

/// JavaScript rounds larger integers, so they are written as strings.
const MAX_EXACT: u64 = 1 << 53;

pub(super) fn push_json(value: &(impl serde::Serialize + ?Sized), out: &mut Vec<u8>) {
    // Neither text nor a number can fail to serialize, and a vector takes any bytes.
    let _ = serde_json::to_writer(out, value);
}

#[inline]
pub(super) fn push_number(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Nearly all text is ASCII with nothing to escape, and one look at all its bytes at once shows that.
#[inline]
fn push_text(bytes: &[u8], out: &mut Vec<u8>) {
    let is_plain = |byte: u8| (b' '..=b'~').contains(&byte) & (byte != b'"') & (byte != b'\\');
    if !bytes.iter().fold(true, |are_plain, &byte| are_plain & is_plain(byte)) {
        return push_json(&text(bytes), out);
    }
    out.push(b'"');
    out.extend_from_slice(bytes);
    out.push(b'"');
}

pub(super) struct StatsJson<'n> {
    names: &'n StatNames<'n>,
    /// By the index of each name.
    quoted: Vec<Vec<u8>>,
}

impl<'n> StatsJson<'n> {
    pub fn new(names: &'n StatNames<'n>) -> Self {
        let quote = |(_, name)| serde_json::to_vec(&text(name)).unwrap_or_default();
        Self { names, quoted: names.iter().map(quote).collect() }
    }

    /// Adds `"key":value,` for each stat. Binary values are left out.
    #[inline]
    pub fn push_members(&self, stats: Stats, out: &mut Vec<u8>) -> Result<()> {
        let quoted = |id| self.quoted.get(self.names.index(id)).map_or(&b"\"\""[..], Vec::as_slice);
        for stat in stats {
            let stat = stat?;
            let value = stat.value()?;
            if matches!(value, Value::Bytes(_)) {
                continue;
            }
            out.extend_from_slice(quoted(stat.key));
            out.push(b':');
            match value {
                Value::Uint(number) if number <= MAX_EXACT => push_number(number, out),
                Value::Int(number) if number.unsigned_abs() <= MAX_EXACT => push_number(number, out),
                Value::Uint(number) => push_json(itoa::Buffer::new().format(number), out),
                Value::Int(number) => push_json(itoa::Buffer::new().format(number), out),
                Value::Double(number) => push_json(&number, out),
                Value::Text(bytes) => push_text(bytes, out),
                Value::Ref(id) => out.extend_from_slice(quoted(id.cast_signed())),
                Value::Empty | Value::Bytes(_) => out.extend_from_slice(b"null"),
            }
            out.push(b',');
        }
        Ok(())
    }
}

/// Ends an object whose members each have a comma after them.
#[inline]
pub(super) fn close_object(out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(b'}');
}
