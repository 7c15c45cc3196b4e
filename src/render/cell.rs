//! A value in a report.

use std::borrow::Cow;
use std::cmp::Ordering;

use serde::{Serialize, Serializer};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Cell<'a> {
    /// Unknown, or does not apply.
    #[default]
    Null,
    Bool(bool),
    Int(i128),
    /// An id that can pass 2^53, which JSON readers would round. It is written as a string and sorts as a number.
    Id(i128),
    Float(f64),
    Text(Cow<'a, str>),
    List(Vec<Cell<'a>>),
    Object(Vec<(Cow<'a, str>, Cell<'a>)>),
}

impl<'a> Cell<'a> {
    pub fn id(id: Option<impl Into<i128>>) -> Self {
        id.map_or(Self::Null, |id| Self::Id(id.into()))
    }

    pub fn list<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    pub fn object<T: Into<Self>>(fields: impl IntoIterator<Item = (&'a str, T)>) -> Self {
        Self::Object(fields.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }

    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Int(value) => Some(value as f64),
            Self::Float(value) => Some(value),
            _ => None,
        }
    }

    pub fn into_owned(self) -> Cell<'static> {
        match self {
            Self::Null => Cell::Null,
            Self::Bool(value) => Cell::Bool(value),
            Self::Int(value) => Cell::Int(value),
            Self::Id(value) => Cell::Id(value),
            Self::Float(value) => Cell::Float(value),
            Self::Text(text) => Cell::Text(text.into_owned().into()),
            Self::List(items) => Cell::List(items.into_iter().map(Self::into_owned).collect()),
            Self::Object(fields) => Cell::Object(
                fields.into_iter().map(|(key, value)| (key.into_owned().into(), value.into_owned())).collect(),
            ),
        }
    }

    /// Orders two values of one column.
    pub fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Int(a), Self::Int(b)) | (Self::Id(a), Self::Id(b)) => a.cmp(b),
            (Self::Float(_) | Self::Int(_), Self::Float(_) | Self::Int(_)) => {
                self.number().unwrap_or(0.0).total_cmp(&other.number().unwrap_or(0.0))
            }
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::List(a), Self::List(b)) => {
                let mut orders = a.iter().zip(b).map(|(a, b)| a.compare(b));
                orders.find(|order| order.is_ne()).unwrap_or(a.len().cmp(&b.len()))
            }
            _ => Ordering::Equal,
        }
    }
}

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => out.serialize_unit(),
            Self::Bool(value) => out.serialize_bool(*value),
            Self::Int(value) => match i64::try_from(*value) {
                Ok(value) => out.serialize_i64(value),
                Err(_) => out.serialize_i128(*value),
            },
            Self::Id(value) => out.collect_str(value),
            Self::Float(value) if value.is_finite() => out.serialize_f64(*value),
            Self::Float(value) => out.collect_str(value),
            Self::Text(text) => out.serialize_str(text),
            Self::List(items) => out.collect_seq(items),
            Self::Object(fields) => out.collect_map(fields.iter().map(|(key, value)| (key, value))),
        }
    }
}

macro_rules! cell_from {
    ($($type:ty => |$value:ident| $cell:expr,)*) => {$(
        impl<'a> From<$type> for Cell<'a> {
            fn from($value: $type) -> Self {
                $cell
            }
        }
    )*};
}

cell_from! {
    bool => |value| Self::Bool(value),
    u32 => |value| Self::Int(value.into()),
    u64 => |value| Self::Int(value.into()),
    i64 => |value| Self::Int(value.into()),
    usize => |value| Self::Int(value as i128),
    u128 => |value| Self::Int(value.try_into().unwrap_or(i128::MAX)),
    i128 => |value| Self::Int(value),
    f64 => |value| Self::Float(value),
    &'a str => |value| Self::Text(value.into()),
    &'a String => |value| Self::Text(value.into()),
    &'a Option<String> => |value| value.as_ref().into(),
    String => |value| Self::Text(value.into()),
}

impl<'a, T: Into<Cell<'a>>> From<Option<T>> for Cell<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
