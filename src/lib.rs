//! Reads and explains TensorFlow, JAX and XLA profiles (`*.xplane.pb`).
//!
//! - [`report`] gives any report of the command line, in any of its formats.
//! - [`run`] finds and opens the hosts of a capture, and [`xplane`] reads and builds the format itself.
//! - `capture` records a live job.
//!
//! ```
//! use xprof::report::{Request, StepRows, View};
//!
//! let text = Request::new(["tests/fixtures/guide/slow.xplane.pb.zst"]).text(&View::Steps(StepRows::Step))?;
//! assert!(text.starts_with("11 steps: median 13.0 ms"));
//! # Ok::<(), xprof::report::Error>(())
//! ```
//!
//! Work runs on the current [rayon](https://docs.rs/rayon) pool, and results do not depend on its size.
//!
//! The features `capture`, `buckets` and `parquet` add recording, addresses such as `gs://`, and the Parquet export. The
//! default feature, `cli`, is the program and all three.

// Much of how files are written is only for the program.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

#[cfg(feature = "capture")]
pub mod capture;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cmd;
#[doc(hidden)]
pub mod convert;
#[doc(hidden)]
pub mod hlo;
mod render;
pub mod report;
pub mod run;
mod store;
mod timeline;
pub mod xplane;

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct Manual;
