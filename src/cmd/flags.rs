//! The flags that commands share.

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::builder::PossibleValue;
use clap::{Args, ValueEnum, ValueHint};
use regex::Regex;

use super::output;
use crate::convert::ClassRule;
use crate::convert::devcaps::parse_quantity;
use crate::convert::diff::Grouping;
use crate::convert::steps::{StepOptions, StepRange};
use crate::render::{Format, Options, Sort};
use crate::report::Request;
use crate::run::{Content, NamePattern, Output, Selection, parse_time_window};
use crate::xplane::Timespan;

/// What to read.
#[derive(Args)]
pub(super) struct InputFlags {
    /// Profile files (.xplane.pb, .xplane.riegeli or trace.json; plain, gzip or zstd; - is standard input), a run directory or a log directory, local or at gs://, s3://, az:// or https://
    #[arg(value_name = "PROFILE", required = true, value_hint = ValueHint::AnyPath)]
    pub profiles: Vec<PathBuf>,

    #[command(flatten)]
    pub selection: SelectionFlags,

    #[command(flatten)]
    pub process: ProcessFlags,
}

impl InputFlags {
    pub fn request(&self, options: Options) -> Request {
        self.selection.request(&self.profiles, options)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub(super) struct SelectionFlags {
    /// Only this host, by name or regex; may be repeated
    #[arg(long, value_name = "HOST")]
    host: Vec<NamePattern>,

    /// Only this device or plane, as in GPU:0, 0 or a regex; may be repeated
    #[arg(long, value_name = "DEVICE")]
    device: Vec<NamePattern>,

    /// Only rows with a name in which this is found; (?i) ignores case
    #[arg(long, value_name = "REGEX")]
    filter: Option<Regex>,

    /// No rows with a name in which this is found
    #[arg(long, value_name = "REGEX")]
    exclude: Option<Regex>,

    /// Only this time from the capture's start, as in 1.5s..2s, 500ms.. or ..2s
    #[arg(long, value_name = "START..END", value_parser = parse_time_window)]
    time: Option<Timespan>,

    /// Only these steps, both ends included, as in 10..20, 10.. or 10: by their numbers if they have any, else by index
    #[arg(long, value_name = "FIRST..LAST")]
    steps: Option<StepRange>,

    /// Each event, module or op with a name in which this is found is a step
    #[arg(long, value_name = "REGEX")]
    step_marker: Option<Regex>,

    /// The host's events with a name in which REGEX is found are of this class, as in input=load_batch; may be repeated
    #[arg(long, value_name = "CLASS=REGEX")]
    class: Vec<ClassRule>,
}

impl SelectionFlags {
    pub fn request(&self, profiles: &[PathBuf], options: Options) -> Request {
        let mut request = Request::new(profiles);
        request.options = options;
        request.selection = self.to_selection();
        request.steps = StepOptions {
            marker: self.step_marker.clone(),
            range: self.steps,
            classes: self.class.clone(),
            ..StepOptions::default()
        };
        request
    }

    pub fn to_selection(&self) -> Selection {
        Selection {
            hosts: self.host.clone(),
            devices: self.device.clone(),
            filter: self.filter.clone(),
            exclude: self.exclude.clone(),
            window: self.time,
        }
    }
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Process")]
pub(super) struct ProcessFlags {
    /// Threads to use [default: one per core; at most eight per core]; the output is the same with any number
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroU16>,

    /// No notes and no progress bar on standard error
    #[arg(short, long)]
    pub quiet: bool,
}

impl ProcessFlags {
    pub fn tell_notes(&self, notes: impl IntoIterator<Item = String>) {
        for note in notes.into_iter().filter(|_| !self.quiet) {
            output::tell("note", &note);
        }
    }
}

/// How to write a table.
#[derive(Args)]
#[command(next_help_heading = "Output")]
pub(super) struct ReportFlags {
    /// The format of the report [default: as the name of -o ends, else text]
    #[arg(long, value_enum, ignore_case = true)]
    pub format: Option<Format>,

    #[command(flatten)]
    pub output: OutputFlag,

    #[command(flatten)]
    pub rows: RowFlags,
}

const REPORT_ENDINGS: &[(&str, Format)] = &[
    (".txt", Format::Text),
    (".json", Format::Json),
    (".csv", Format::Csv),
    (".md", Format::Markdown),
    (".markdown", Format::Markdown),
];

impl ReportFlags {
    /// Settles where and how the report is written, before any work is done.
    pub fn prepare(&self) -> Result<(Output, Options)> {
        self.prepare_as(self.format)
    }

    /// The same with another format than that of the flag.
    pub fn prepare_as(&self, format: Option<Format>) -> Result<(Output, Options)> {
        let output = Output::new(self.output.path(), Content::Report)?;
        let format = match format {
            Some(format) => format,
            None => output::format_of_name(self.output.path(), REPORT_ENDINGS)?.unwrap_or_default(),
        };
        let columns = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
        let columns = columns.filter(|&columns| columns > 0 && output.path().is_none());
        let terminal = terminal_size::terminal_size().filter(|_| output.is_terminal());
        let options = Options {
            format,
            top: self.rows.top,
            sort: self.rows.sort.clone(),
            width: columns.or(terminal.map(|(width, _)| width.0.into())),
            color: output::wants_color(&output),
        };
        Ok((output, options))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub(super) struct OutputFlag {
    /// Write to this file, atomically; its ending sets the format, and a last .gz or .zst compresses
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub output: Option<PathBuf>,
}

impl OutputFlag {
    pub fn path(&self) -> Option<&Path> {
        self.output.as_deref()
    }
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub(super) struct RowFlags {
    /// Only the first N rows, or all [default: 20 in text, else all]
    #[arg(long, value_name = "N", value_parser = parse_top)]
    pub top: Option<usize>,

    /// Sort by a column: numbers fall and text rises, unless :asc or :desc follows
    #[arg(long, value_name = "COLUMN")]
    pub sort: Option<Sort>,
}

/// 0 means all, as in pprof.
fn parse_top(text: &str) -> Result<usize> {
    match text.trim() {
        "all" | "0" => Ok(usize::MAX),
        number => number.parse().ok().context("expected a number of rows, or 'all'"),
    }
}

impl ValueEnum for Grouping {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (name, help) = match self {
            Self::Op => ("op", "An HLO instruction, else a framework op, else a kernel or copy"),
            Self::Category => ("category", "An HLO category or a type of framework op"),
            Self::Module => ("module", "An HLO module, with its runs and its arguments"),
            Self::Gap => ("gap", "A cause of the devices' idle time"),
            Self::Stack => ("stack", "A call of the host, or a Python function that made device ops, in a tree"),
            Self::Phase => ("phase", "Forward, backward, recomputation or the rest"),
            Self::Layer => ("layer", "A scope of the model, in a tree, by phase"),
            Self::Collective => ("collective", "A kind, group and size of collective, with its wait and bandwidth"),
            Self::Scope => ("scope", "A name scope, in a tree"),
            Self::Source => ("source", "A line of source code"),
            Self::Kernel => ("kernel", "A GPU kernel with one launch shape"),
            Self::Event => ("event", "An event name on any plane, with percentiles"),
            Self::Device => ("device", "A device, with its busy and idle time"),
            Self::Host => ("host", "A host"),
            Self::Iterator => ("iterator", "A stage of a tf.data pipeline, in a tree, with the bottleneck"),
            Self::Function => ("function", "A tf.function or a JAX function, with its traces and compilations"),
        };
        Some(PossibleValue::new(name).help(help))
    }
}

pub(super) fn parse_rate(text: &str, units: &[&str]) -> Result<f64> {
    let rate = parse_quantity(text.trim(), units).filter(|rate| (1e6..1e30).contains(rate));
    rate.with_context(|| format!("expected a rate per second of a million or more, as in 9.89e14 or 2T{}", units[0]))
}

pub(super) fn parse_peak_flops(text: &str) -> Result<f64> {
    parse_rate(text, &["FLOP/s", "FLOPS"])
}
