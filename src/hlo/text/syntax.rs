//! The punctuation of HLO text.

use std::fmt::{self, Display, Formatter, Write};

/// Items with a separator between them.
pub(super) fn list<I: IntoIterator + Clone>(
    items: I,
    separator: &str,
    write: impl Fn(I::Item, &mut Formatter) -> fmt::Result,
) -> impl Display {
    fmt::from_fn(move |out| {
        items.clone().into_iter().enumerate().try_for_each(|(index, item)| {
            out.write_str(if index > 0 { separator } else { "" })?;
            write(item, out)
        })
    })
}

pub(super) fn numbers<T: Display>(items: &[T]) -> impl Display {
    list(items, ",", T::fmt)
}

/// As in `{1,0}`.
pub(super) fn set<T: Display>(items: &[T]) -> impl Display {
    fmt::from_fn(move |out| write!(out, "{{{}}}", numbers(items)))
}

/// A list in which every fifth item may have its index before it.
pub(super) fn indexed<T>(
    items: &[T],
    shows_indices: bool,
    write: impl Fn(&T, &mut Formatter) -> fmt::Result,
) -> impl Display {
    list(items.iter().enumerate(), ", ", move |(index, item), out| {
        if shows_indices && index > 0 && index % 5 == 0 {
            write!(out, "/*index={index}*/")?;
        }
        write(item, out)
    })
}

/// XLA's own names are plain ASCII. In any other, what a terminal would act on is escaped.
pub(super) fn name(text: &str, has_sigil: bool) -> impl Display {
    fmt::from_fn(move |out| {
        out.write_str(if has_sigil { "%" } else { "" })?;
        if text.bytes().all(|byte| byte.is_ascii_graphic()) {
            out.write_str(text)
        } else {
            escaped(text.as_bytes(), out)
        }
    })
}

/// As in C, with octal escapes.
fn escaped(bytes: &[u8], out: &mut Formatter) -> fmt::Result {
    bytes.iter().try_for_each(|&byte| match byte {
        b'\n' | b'\r' | b'\t' | b'"' | b'\'' | b'\\' => byte.escape_ascii().fmt(out),
        b' '..=b'~' => out.write_char(byte.into()),
        _ => write!(out, "\\{byte:03o}"),
    })
}

pub(super) fn quoted(bytes: &[u8]) -> impl Display {
    fmt::from_fn(move |out| write!(out, "\"{}\"", fmt::from_fn(|out| escaped(bytes, out))))
}

/// Text in one pair of braces stands as it is, as JSON does.
pub(super) fn json_or_quoted(bytes: &[u8]) -> impl Display {
    fmt::from_fn(move |out| {
        let is_harmless =
            |text: &&str| !text.contains(|letter: char| letter.is_control() && !matches!(letter, '\n' | '\t'));
        match str::from_utf8(bytes).ok().filter(|text| is_one_dictionary(text.as_bytes())).filter(is_harmless) {
            Some(text) => out.write_str(text),
            None => quoted(bytes).fmt(out),
        }
    })
}

fn is_one_dictionary(bytes: &[u8]) -> bool {
    let bytes = bytes.trim_ascii();
    let mut depth = 0;
    let mut is_in_string = false;
    let mut is_escaped = false;
    let closes = |&byte: &u8| {
        match (std::mem::take(&mut is_escaped), is_in_string, byte) {
            (true, ..) => {}
            (_, true, b'\\') => is_escaped = true,
            (_, _, b'"') => is_in_string = !is_in_string,
            (_, false, b'{') => depth += 1,
            (_, false, b'}') => depth -= 1,
            _ => {}
        }
        depth == 0
    };
    bytes.starts_with(b"{") && bytes.iter().position(closes) == Some(bytes.len() - 1)
}

/// The name of an enumeration's value, or its number if it is from a newer XLA.
pub(super) fn named(value: i32, names: &'static str) -> impl Display {
    fmt::from_fn(move |out| match usize::try_from(value).ok().and_then(|value| names.split_whitespace().nth(value)) {
        Some(name) => out.write_str(name),
        None => value.fmt(out),
    })
}

/// As C's `%g` with this many significant digits.
pub(super) fn general(value: f64, digits: usize) -> String {
    if !value.is_finite() {
        return format!(
            "{}{}",
            if value.is_sign_negative() { "-" } else { "" },
            if value.is_nan() { "nan" } else { "inf" }
        );
    }
    let trimmed = |number: &str| {
        if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }.to_owned()
    };
    let scientific = format!("{value:.*e}", digits - 1);
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    match exponent.parse::<i32>().unwrap_or(0) {
        exponent if exponent < -4 || exponent >= digits as i32 => format!("{}e{exponent:+03}", trimmed(mantissa)),
        exponent => trimmed(&format!("{value:.*}", (digits as i32 - 1 - exponent) as usize)),
    }
}
