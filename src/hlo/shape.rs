//! The sizes of shapes. They are floating-point, so that no product of dimensions overflows.

use super::element::{Element, TUPLE};
use super::proto::Shape;

impl Shape {
    /// Whether it is a tuple of other shapes.
    pub fn is_tuple(&self) -> bool {
        self.element_type == TUPLE
    }

    /// The shape itself, or the first one in a tuple.
    pub fn first(&self) -> &Self {
        self.tuple_shapes.first().unwrap_or(self)
    }

    /// The sum of `size` over the arrays in it.
    pub(super) fn sum(&self, size: &impl Fn(&Self) -> f64) -> f64 {
        if self.is_tuple() { self.tuple_shapes.iter().map(|part| part.sum(size)).sum() } else { size(self) }
    }

    /// The number of elements, in all its arrays.
    pub fn elements(&self) -> f64 {
        self.sum(&|array| array.dimensions.iter().map(|&size| size.max(0) as f64).product())
    }

    /// The size of its arrays, without padding. An element narrower than a byte takes one unless the layout packs it.
    pub fn bytes(&self) -> f64 {
        self.sum(&|array| {
            let packed_bits = array.layout.as_ref().map(|layout| layout.element_size_in_bits).filter(|&bits| bits > 0);
            let bits = Element::of(array.element_type).map_or(0, |element| element.bits.next_multiple_of(8));
            (array.elements() * packed_bits.map_or(bits as f64, |bits| bits as f64) / 8.0).ceil()
        })
    }

    pub(super) fn part(&self, index: i64) -> Option<&Self> {
        self.tuple_shapes.get(usize::try_from(index).ok()?)
    }

    pub(super) fn dimension(&self, index: i64) -> Option<f64> {
        self.dimensions.get(usize::try_from(index).ok()?).map(|&size| size.max(0) as f64)
    }
}
