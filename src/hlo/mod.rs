//! HLO modules, the graphs that XLA compiles. This module knows nothing of profiles.

mod module;

/// The prost messages of a module.
#[allow(missing_docs)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/hlo.rs"));
}

pub use module::Module;
