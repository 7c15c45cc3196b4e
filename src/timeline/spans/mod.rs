//! Working with many spans of time.

mod coverage;
mod lists;
mod nesting;

pub(crate) use coverage::{Coverage, push_joined};
pub(crate) use lists::{partition_near, sort_nearly_sorted};
pub(crate) use nesting::{Stretches, innermost, parents};
