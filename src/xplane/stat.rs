//! Stats: the keys and values on events, event metadata and planes.

use std::borrow::Cow;

use super::wire::{Damage, Message, varint};

/// The value of a stat.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// The stat has a key only.
    Empty,
    /// A floating-point number.
    Double(f64),
    /// An unsigned integer.
    Uint(u64),
    /// A signed integer.
    Int(i64),
    /// Text, which may be invalid UTF-8.
    Text(&'a [u8]),
    /// Binary data.
    Bytes(&'a [u8]),
    /// Interned text, which [`StatNames::value`](super::StatNames::value) looks up.
    Ref(u64),
}

impl<'a> Value<'a> {
    /// An integer of either type, as its bit pattern. Producers switch between the two for one key.
    #[inline]
    pub fn bits(self) -> Option<u64> {
        match self {
            Self::Uint(value) => Some(value),
            Self::Int(value) => Some(value.cast_unsigned()),
            _ => None,
        }
    }

    /// An amount: a number of any type that is not negative, rounded.
    pub fn amount(self) -> Option<u64> {
        match self {
            Self::Uint(value) => Some(value),
            Self::Int(value) => value.try_into().ok(),
            Self::Double(value) => (value >= 0.0).then(|| value.round() as u64),
            _ => None,
        }
    }

    /// A finite number of any type.
    pub fn number(self) -> Option<f64> {
        match self {
            Self::Uint(value) => Some(value as f64),
            Self::Int(value) => Some(value as f64),
            Self::Double(value) => value.is_finite().then_some(value),
            _ => None,
        }
    }

    /// Text that is not empty, with invalid UTF-8 replaced.
    pub fn text(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Text(bytes) if !bytes.is_empty() => Some(text(bytes)),
            _ => None,
        }
    }
}

/// Replaces invalid UTF-8. The strict check is several times quicker than the lossy one, and nearly always passes.
pub(crate) fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

macro_rules! value_from {
    ($($type:ty => $convert:expr,)*) => {$(
        impl<'a> From<$type> for Value<'a> {
            fn from(value: $type) -> Self {
                $convert(value)
            }
        }
    )*};
}

value_from! {
    f64 => Self::Double,
    u64 => Self::Uint,
    i64 => Self::Int,
    i32 => |value| Self::Int(i64::from(value)),
    &'a str => |text: &'a str| Self::Text(text.as_bytes()),
}

/// A stat whose value is decoded on demand.
#[derive(Clone, Copy)]
pub struct Stat<'a> {
    /// The id of the stat's name in its plane's [`StatNames`](super::StatNames).
    pub key: i64,
    message: Message<'a>,
    /// Where the field after the key starts, if the key comes first.
    value_at: usize,
}

impl<'a> Stat<'a> {
    #[inline(always)]
    fn read(message: Message<'a>) -> Result<Self, Damage> {
        let (key, value_at) = match *message.bytes {
            [0x08, key @ ..0x80, ..] => (i64::from(key), 2),
            [0x08, low, high @ ..0x80, ..] => (i64::from(low & 0x7f) | i64::from(high) << 7, 3),
            _ => (decode(message.bytes, message.offset)?.0, 0),
        };
        Ok(Self { key, message, value_at })
    }

    /// Decodes the value.
    #[inline(always)]
    pub fn value(&self) -> Result<Value<'a>, Damage> {
        let bytes = self.message.bytes;
        if let Some(&tag @ (0x18 | 0x20 | 0x38)) = bytes.get(self.value_at)
            && let Some((value, end)) = varint(bytes, self.value_at + 1)
            && end == bytes.len()
        {
            return Ok(match tag {
                0x18 => Value::Uint(value),
                0x20 => Value::Int(value.cast_signed()),
                _ => Value::Ref(value),
            });
        }
        if let [0x2a, length @ ..0x80, text @ ..] = &bytes[self.value_at..]
            && usize::from(*length) == text.len()
        {
            return Ok(Value::Text(text));
        }
        Ok(decode(bytes, self.message.offset)?.1)
    }

    /// The key and value as stored. Within a plane, equal bytes are equal stats.
    #[inline(always)]
    pub fn encoded(&self) -> &'a [u8] {
        self.message.bytes
    }
}

#[inline(never)]
fn decode(bytes: &[u8], offset: u64) -> Result<(i64, Value<'_>), Damage> {
    let message = Message { bytes, offset };
    let mut key = 0;
    let mut value = Value::Empty;
    for field in message {
        let field = field?;
        match field.number {
            1 => key = field.int()?,
            2 => value = Value::Double(field.double()?),
            3 => value = Value::Uint(field.uint()?),
            4 => value = Value::Int(field.int()?),
            5 => value = Value::Text(message.body(&field)?.bytes),
            6 => value = Value::Bytes(message.body(&field)?.bytes),
            7 => value = Value::Ref(field.uint()?),
            _ => {}
        }
    }
    Ok((key, value))
}

/// The stats of an event, a metadata entry or a plane, in stored order. A key can occur twice.
#[derive(Clone, Copy)]
pub struct Stats<'a> {
    rest: Message<'a>,
    field_number: u8,
}

impl<'a> Stats<'a> {
    #[inline(always)]
    pub(super) fn new(rest: Message<'a>, field_number: u8) -> Self {
        Self { rest, field_number }
    }

    /// Whether it has no bytes left, and so certainly no stat.
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.rest.bytes.is_empty()
    }

    /// Returns the next stat's bytes and what follows them. By value, so that the iterator can stay in registers.
    #[inline(never)]
    fn search(bytes: &'a [u8], offset: u64, field_number: u8) -> Result<Option<(Message<'a>, Message<'a>)>, Damage> {
        let [whole, mut rest] = [Message { bytes, offset }; 2];
        while let Some(field) = rest.next().transpose()? {
            if field.number == u32::from(field_number) {
                return Ok(Some((whole.body(&field)?, rest)));
            }
        }
        Ok(None)
    }
}

impl<'a> Iterator for Stats<'a> {
    type Item = Result<Stat<'a>, Damage>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let (stat_offset, bytes) = match self.rest.bytes {
            [] => return None,
            &[tag, length @ ..0x80, ref rest @ ..]
                if tag == self.field_number << 3 | 2
                    && let Some((bytes, rest)) = rest.split_at_checked(length.into()) =>
            {
                let offset = self.rest.offset + 2;
                self.rest = Message { bytes: rest, offset: offset + u64::from(length) };
                (offset, bytes)
            }
            _ => match Self::search(std::mem::take(&mut self.rest.bytes), self.rest.offset, self.field_number)
                .transpose()?
            {
                Ok((stat, rest)) => {
                    self.rest = Message { bytes: rest.bytes, offset: rest.offset };
                    (stat.offset, stat.bytes)
                }
                Err(damage) => return Some(Err(damage)),
            },
        };
        Some(Stat::read(Message { bytes, offset: stat_offset }))
    }
}
