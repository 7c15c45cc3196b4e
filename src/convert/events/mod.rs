//! Events as they are stored, whatever they mean.

mod raw;
mod stats;
mod totals;

pub use raw::{RawEvent, check_events, map_events};
pub use stats::{EventStats, EventTime, event_stats};
pub(super) use totals::EventFold;
