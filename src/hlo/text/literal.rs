//! The values of constants.

use std::fmt::{self, Formatter};

use prost::Message as _;
use prost::bytes::Bytes;

use super::shape::shape_text;
use super::syntax::general;
use crate::hlo::element::{Element, Encoding, Specials};
use crate::hlo::proto::{Literal, Shape};
use crate::xplane::wire::Message;

/// Deeper tuples and arrays are not real, and printing them would take as deep a recursion.
const MAX_DEPTH: usize = 64;

/// Prints a serialized literal on one line.
pub(super) fn write(bytes: &Bytes, with_shape: bool, out: &mut Formatter) -> fmt::Result {
    write_at_depth(bytes, with_shape, 0, out)
}

fn write_at_depth(bytes: &Bytes, with_shape: bool, depth: usize, out: &mut Formatter) -> fmt::Result {
    let literal = Literal::decode(bytes.clone()).ok().filter(|_| depth < MAX_DEPTH);
    let Some((literal, shape)) = literal.as_ref().and_then(|literal| Some((literal, literal.shape.as_ref()?))) else {
        return out.write_str("{...} /*damaged value*/");
    };
    if shape.is_tuple() {
        out.write_str("( ")?;
        for (index, part) in literal.tuple_literals.iter().enumerate() {
            out.write_str(if index > 0 { ", " } else { "" })?;
            write_at_depth(part, with_shape, depth + 1, out)?;
        }
        return out.write_str(" )");
    }
    if with_shape {
        write!(out, "{} ", shape_text(shape, true))?;
    }
    let values = Values::new(literal, shape, bytes);
    let rows: f64 = shape.dimensions.iter().take_while(|&&size| size != 0).map(|&size| size as f64).product();
    let is_sound = shape.dimensions.iter().all(|&size| size >= 0) && shape.dimensions.len() < MAX_DEPTH;
    match values
        .filter(|values| is_sound && values.count as f64 == shape.elements() && rows <= 1e6 + values.count as f64)
    {
        Some(values) => Array { sizes: &shape.dimensions, strides: &strides(shape), values: &values }.write(0, 0, out),
        None if Element::of(shape.element_type).is_some_and(|element| element.name == "token") => {
            out.write_str("token")
        }
        None => out.write_str("{...} /*value missing, or of an unknown type*/"),
    }
}

/// Values are stored in the order of the layout.
fn strides(shape: &Shape) -> Vec<usize> {
    let rank = shape.dimensions.len();
    let stated =
        shape.layout.as_ref().map(|layout| layout.minor_to_major.iter().map(|&axis| axis as usize).collect::<Vec<_>>());
    let is_permutation = |order: &Vec<usize>| order.len() == rank && (0..rank).all(|axis| order.contains(&axis));
    let mut strides = vec![0; rank];
    let mut stride = 1_usize;
    for axis in stated.filter(is_permutation).unwrap_or_else(|| (0..rank).rev().collect()) {
        strides[axis] = stride;
        stride = stride.saturating_mul(shape.dimensions[axis] as usize);
    }
    strides
}

struct Array<'a> {
    sizes: &'a [i64],
    strides: &'a [usize],
    values: &'a Values<'a>,
}

impl Array<'_> {
    fn write(&self, axis: usize, offset: usize, out: &mut Formatter) -> fmt::Result {
        let Some(&size) = self.sizes.get(axis) else { return out.write_str(&(self.values.text)(offset, axis > 0)) };
        let rank = self.sizes.len();
        let size = size as usize;
        let padding = if rank == 1 || (axis + 1 == rank && size <= 1) { "" } else { " " };
        write!(out, "{{{padding}")?;
        for index in 0..size {
            out.write_str(if index > 0 { ", " } else { "" })?;
            if rank > 3 && axis + 2 < rank {
                write!(out, "/*i{axis}={index}*/ ")?;
            }
            self.write(axis + 1, offset.saturating_add(index.saturating_mul(self.strides[axis])), out)?;
        }
        write!(out, "{}}}", if size == 0 && rank > 1 && axis + 1 < rank { "" } else { padding })
    }
}

struct Values<'a> {
    count: usize,
    /// The value at an index. The flag says that it is part of an array.
    text: Box<dyn Fn(usize, bool) -> String + 'a>,
}

impl<'a> Values<'a> {
    fn new(literal: &'a Literal, shape: &Shape, bytes: &'a [u8]) -> Option<Self> {
        fn of<'a, T>(values: &'a [T], parts: usize, text: impl Fn(&[T]) -> String + 'a) -> Values<'a> {
            Values {
                count: values.len() / parts,
                text: Box::new(move |index, _| text(&values[index * parts..][..parts])),
            }
        }
        let element = Element::of(shape.element_type)?;
        Some(match element.name {
            "pred" => {
                let text = |index: usize, is_in_array| {
                    [["false", "true"], ["0", "1"]][usize::from(is_in_array)][usize::from(literal.preds[index])].into()
                };
                Self { count: literal.preds.len(), text: Box::new(text) }
            }
            "s32" => of(&literal.s32s, 1, |value| value[0].to_string()),
            "s64" => of(&literal.s64s, 1, |value| value[0].to_string()),
            "u32" => of(&literal.u32s, 1, |value| value[0].to_string()),
            "u64" => of(&literal.u64s, 1, |value| value[0].to_string()),
            "f32" => of(&literal.f32s, 1, |value| single(value[0])),
            "f64" => of(&literal.f64s, 1, |value| double(value[0])),
            "c64" => of(&literal.c64s, 2, |parts| format!("({}, {})", single(parts[0]), single(parts[1]))),
            "c128" => of(&literal.c128s, 2, |parts| format!("({}, {})", double(parts[0]), double(parts[1]))),
            _ if element.encoding == Encoding::Other => return None,
            _ => {
                let message = Message { bytes, offset: 0 };
                let field = message.map_while(Result::ok).find(|field| field.number == element.literal_field);
                let stored = field.and_then(|field| message.body(&field).ok()).unwrap_or_default().bytes;
                let bits = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte));
                of(stored, element.bits.div_ceil(8) as usize, move |bytes| narrow(element, bits(bytes)))
            }
        })
    }
}

/// The usual number of digits, or all if those do not give the value back.
fn single(value: f32) -> String {
    let short = general(value.into(), 6);
    if value.is_nan() {
        return nan(value.is_sign_negative(), (value.to_bits() & 0x7f_ffff).into(), 23);
    }
    if short.parse() == Ok(value) { short } else { general(value.into(), 9) }
}

fn double(value: f64) -> String {
    let short = general(value, 15);
    if value.is_nan() {
        return nan(value.is_sign_negative(), value.to_bits() & ((1 << 52) - 1), 52);
    }
    if short.parse() == Ok(value) { short } else { general(value, 17) }
}

/// The payload shows unless it is that of the plain quiet NaN.
fn nan(is_negative: bool, payload: u64, mantissa_bits: u8) -> String {
    let payload = if payload == 1 << (mantissa_bits - 1) { String::new() } else { format!("({payload:#x})") };
    format!("{}nan{payload}", if is_negative { "-" } else { "" })
}

/// A value of 16 bits or fewer.
fn narrow(element: Element, stored: u32) -> String {
    let unused = 32 - element.bits as u32;
    let bits = stored << unused >> unused;
    let Encoding::Float(exponent_bits, mantissa_bits, bias, specials) = element.encoding else {
        return if element.encoding == Encoding::Signed {
            ((bits << unused).cast_signed() >> unused).to_string()
        } else {
            bits.to_string()
        };
    };
    let magnitude_bits = exponent_bits + mantissa_bits;
    let is_negative = bits >> magnitude_bits == 1;
    let magnitude = bits & ((1 << magnitude_bits) - 1);
    let exponent = magnitude >> mantissa_bits;
    let mantissa = magnitude & ((1 << mantissa_bits) - 1);
    let fraction = f64::from(mantissa) / f64::from(1 << mantissa_bits);
    let value = match specials {
        Specials::Ieee if exponent == (1 << exponent_bits) - 1 && mantissa > 0 => {
            return nan(is_negative, mantissa.into(), mantissa_bits);
        }
        Specials::Ieee if exponent == (1 << exponent_bits) - 1 => f64::INFINITY,
        Specials::AllOnes if magnitude == (1 << magnitude_bits) - 1 => f64::NAN,
        Specials::NegativeZero if is_negative && magnitude == 0 => f64::NAN,
        _ if exponent == 0 && mantissa_bits > 0 => fraction * 2_f64.powi(1 - bias),
        _ => (1.0 + fraction) * 2_f64.powi(exponent.cast_signed() - bias),
    };
    let digits = 2 + (f64::from(mantissa_bits + 1) * std::f64::consts::LOG10_2) as usize;
    general(if is_negative { -value } else { value }, digits)
}
