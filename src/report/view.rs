//! The reports that there are, and the analysis and the table that make each.

use anyhow::Result;

use super::{ExportView, GraphView, Grouping, OpView, Printer, Subject};
use crate::convert::devcaps::devcaps;
use crate::convert::diff::{Baseline, Measures, Snapshot};
use crate::convert::steps::{Narrowing, StepDetail, step_events};
use crate::convert::{MemoryDetail, diagnose, inspect, list_modules, memory, step_timeline};
use crate::render::views::events::EventStream;
use crate::render::views::step_spans::SpanStream;
use crate::render::{Format, timeline, views, write_stream};

/// A report. Each is what one command prints.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum View {
    /// `inspect`.
    Planes,
    /// `inspect --lines`.
    Lines,
    /// `inspect --events`.
    Events,
    /// `inspect --diagnose`.
    Diagnosis,
    /// `devcaps`.
    Capabilities,
    /// `op-stats`.
    Ops(OpView),
    /// `step-events`.
    Steps(StepRows),
    /// `step-events --events`.
    StepSpans,
    /// `step-events --timeline`.
    Timeline,
    /// `memory`.
    Memory(MemoryRows),
    /// `hlo-graph --list`.
    Modules {
        /// `--timed`.
        is_timed: bool,
    },
    /// `hlo-graph`.
    Graph(GraphView),
    /// `export`.
    Export(ExportView),
    /// What `diff --save-baseline` writes of one run.
    Baseline,
}

/// What a row of `step-events` is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum StepRows {
    /// A step
    #[default]
    Step,
    /// A step on one device
    Device,
    /// A step on one host
    Host,
}

/// What a row of `memory` is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum MemoryRows {
    /// An allocator, with its peak and timeline
    #[default]
    Allocator,
    /// An op and shape that was live at an allocator's peak
    Allocation,
    /// An HLO module, with the peak that it needs
    Module,
    /// A buffer that is live at a module's peak
    Buffer,
    /// A layer of the model, with its parameters, optimiser state and saved activations at a module's peak
    Layer,
}

impl View {
    /// `op-stats --by`.
    pub fn ops_by(by: Grouping) -> Self {
        Self::Ops(OpView { by, ..OpView::default() })
    }

    /// Whether it also works on the files of HLO modules.
    pub(crate) fn accepts_modules(&self) -> bool {
        matches!(self, Self::Diagnosis | Self::Memory(_) | Self::Modules { .. } | Self::Graph(_) | Self::Baseline)
    }

    /// How the run is narrowed to steps for it, unless it selects steps itself.
    pub(super) fn narrowing(&self) -> Option<Narrowing> {
        match self {
            Self::Steps(_) | Self::StepSpans | Self::Timeline | Self::Baseline => None,
            Self::Ops(view) if view.is_per_step && view.by.covers_time_between_steps() => Some(Narrowing::WholePeriods),
            Self::Ops(view) if view.is_per_step => Some(Narrowing::Complete),
            Self::Export(view) if view.format.is_profile() => Some(Narrowing::Slice),
            _ => Some(Narrowing::Range),
        }
    }

    pub(crate) fn print(&self, subject: Subject, printer: Printer) -> Result<()> {
        let run = &subject.run;
        let options = printer.options;
        match self {
            Self::Planes => {
                let (inventory, findings) = inspect(run, false)?;
                printer.table(&subject, views::inspect::planes(&inventory, &findings, false, &subject.profile))
            }
            Self::Lines => {
                let (inventory, findings) = inspect(run, true)?;
                let rows = views::inspect::line_rows(&inventory);
                printer.table(&subject, views::inspect::lines(&inventory, &findings, &rows))
            }
            Self::Events => {
                let events = EventStream::new(run)?;
                printer.write(&subject, |out| write_stream(&events, options, out))
            }
            Self::Diagnosis => {
                let all = diagnose(run, &subject.steps, MemoryDetail::default())?;
                printer.table(&subject, views::inspect::planes(&all.inventory, &all.findings, true, &subject.profile))
            }
            Self::Capabilities => printer.table(&subject, views::devcaps::report(&devcaps(run)?)),
            Self::Ops(view) => view.print(&subject, printer),
            Self::Steps(rows) => rows.print(&subject, printer),
            Self::StepSpans => {
                let report = step_events(run, &subject.steps, StepDetail::Spans)?;
                printer.write(&subject, |out| write_stream(&SpanStream::new(&report), options, out))
            }
            Self::Timeline => {
                let lanes = step_timeline(run, &subject.steps)?;
                if matches!(options.format, Format::Json | Format::Csv) {
                    return printer.table(&subject, timeline::report(&lanes, &timeline::rows(&lanes)));
                }
                printer.write(&subject, |out| timeline::write_lanes(&lanes, options, out).map(|()| lanes.notes.clone()))
            }
            Self::Memory(rows) => rows.print(&subject, printer),
            Self::Modules { is_timed } => printer.table(&subject, views::modules::list(&list_modules(run, *is_timed)?)),
            Self::Graph(view) => view.print(&subject, printer),
            Self::Export(view) => view.print(&subject, printer),
            Self::Baseline => {
                let baseline = Baseline::from(Snapshot::of(subject.run, &subject.steps, Measures::ALL)?);
                (printer.emit)(Box::new(|out| baseline.write_json(out).map(|()| baseline.latest().notes().to_vec())))
            }
        }
    }
}

impl StepRows {
    fn print(self, subject: &Subject, printer: Printer) -> Result<()> {
        use views::steps::{by_device, by_host, device_rows, host_rows, steps};
        let detail = match self {
            Self::Device => StepDetail::Devices,
            Self::Host => StepDetail::Steps,
            Self::Step => StepDetail::Totals,
        };
        let report = step_events(&subject.run, &subject.steps, detail)?;
        match self {
            Self::Step => printer.table(subject, steps(&report)),
            Self::Device => printer.table(subject, by_device(&report, &device_rows(&report))),
            Self::Host => printer.table(subject, by_host(&report, &host_rows(&report))),
        }
    }
}

impl MemoryRows {
    fn print(self, subject: &Subject, printer: Printer) -> Result<()> {
        use views::memory as view;
        let detail = MemoryDetail {
            has_allocations: matches!(self, Self::Allocator | Self::Allocation),
            has_modules: self != Self::Allocation,
        };
        let selection = subject.run.selection();
        let memory = memory(&subject.run, detail)?;
        let details = view::Details::of(&memory, selection);
        let layers = if self == Self::Layer { view::layer_rows(&memory, selection) } else { Vec::new() };
        let report = match self {
            Self::Allocator => view::by_allocator(&memory, &details),
            Self::Allocation => view::by_allocation(&memory, &details),
            Self::Module => view::by_module(&memory),
            Self::Buffer => view::by_buffer(&memory, &details),
            Self::Layer => view::by_layer(&memory, &layers, printer.options.sort.is_some()),
        };
        printer.table(subject, report)
    }
}
