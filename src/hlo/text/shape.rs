//! Shapes and layouts.

use std::fmt::{self, Display, Formatter};

use super::syntax::{indexed, list, numbers};
use crate::hlo::element::{BUFFER, Element};
use crate::hlo::proto::{Layout, Shape};

/// As in `f32[8,128]`, or with its layout `f32[8,128]{1,0:T(8,128)}`.
pub fn shape_text(shape: &Shape, with_layout: bool) -> impl Display {
    fmt::from_fn(move |out| write_shape(shape, with_layout, out))
}

/// The entry's signature shows the default layout where a shape has none.
pub(super) fn entry_shape(shape: &Shape) -> impl Display {
    fn with_defaults(shape: &Shape) -> Shape {
        let minor_to_major = (0..shape.dimensions.len() as i64).rev().collect();
        let layout = shape.layout.clone().or_else(|| Some(Box::new(Layout { minor_to_major, ..Layout::default() })));
        Shape { layout, tuple_shapes: shape.tuple_shapes.iter().map(with_defaults).collect(), ..shape.clone() }
    }
    fmt::from_fn(move |out| write_shape(&with_defaults(shape), true, out))
}

fn element(number: i32) -> impl Display {
    fmt::from_fn(move |out| match Element::of(number) {
        Some(element) => out.write_str(element.name),
        None => write!(out, "type{number}"),
    })
}

fn write_shape(shape: &Shape, with_layout: bool, out: &mut Formatter) -> fmt::Result {
    if shape.is_tuple() || shape.element_type == BUFFER {
        let parts = indexed(&shape.tuple_shapes, true, |part, out| write_shape(part, with_layout, out));
        return write!(out, "{}({parts})", if shape.is_tuple() { "" } else { "b" });
    }
    let sizes = list(shape.dimensions.iter().enumerate(), ",", |(index, &size), out| {
        match shape.is_dynamic_dimension.get(index) {
            Some(true) if size == i64::MIN => out.write_str("?"),
            Some(true) => write!(out, "<={size}"),
            _ => size.fmt(out),
        }
    });
    write!(out, "{}[{sizes}]", element(shape.element_type))?;
    let Some(layout) = shape.layout.as_deref().filter(|_| with_layout) else { return Ok(()) };
    let mut details = String::new();
    layout_details(layout, &mut details)?;
    match (details.is_empty(), shape.dimensions.is_empty()) {
        (true, true) => Ok(()),
        (true, false) => write!(out, "{{{}}}", numbers(&layout.minor_to_major)),
        (false, _) => write!(out, "{{{}:{details}}}", numbers(&layout.minor_to_major)),
    }
}

fn layout_details(layout: &Layout, out: &mut impl fmt::Write) -> fmt::Result {
    if !layout.tiles.is_empty() {
        let size = |&size: &i64, out: &mut Formatter| if size == i64::MIN { out.write_str("*") } else { size.fmt(out) };
        write!(
            out,
            "T{}",
            list(&layout.tiles, "", |tile, out| write!(out, "({})", list(&tile.dimensions, ",", size)))
        )?;
    }
    if layout.tail_padding_alignment > 1 {
        write!(out, "L({})", layout.tail_padding_alignment)?;
    }
    for (sign, number) in
        [('#', layout.index_type), ('*', layout.pointer_type)].into_iter().filter(|(_, number)| *number != 0)
    {
        write!(out, "{sign}({})", element(number))?;
    }
    for (sign, number) in
        [('E', layout.element_size_in_bits), ('S', layout.memory_space)].into_iter().filter(|(_, number)| *number != 0)
    {
        write!(out, "{sign}({number})")?;
    }
    if !layout.splits.is_empty() {
        write!(
            out,
            "SC{}",
            list(&layout.splits, "", |split, out| write!(out, "({}:{})", split.dimension, numbers(&split.indices)))
        )?;
    }
    if let Some(physical) = &layout.physical_shape {
        write!(out, "P({})", shape_text(physical, true))?;
    }
    if layout.dynamic_metadata_prefix_bytes > 0 {
        write!(out, "M({})", layout.dynamic_metadata_prefix_bytes)?;
    }
    Ok(())
}
