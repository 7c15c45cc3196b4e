//! All integration tests, in one binary so that they link once. `XPROF_BLESS=1 cargo test` rewrites the golden files.

mod built;
mod capture;
mod devcaps;
mod export;
mod golden;
mod hlo;
mod input;
mod module_builder;
mod ops;
mod output;
mod pipelines;
mod reader;
mod steps;
mod support;
