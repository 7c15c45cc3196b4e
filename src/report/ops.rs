//! The views of `op-stats`.

use anyhow::Result;

use super::{Grouping, Printer, Subject};
use crate::convert::{
    GroupKey, Peaks, Questions, event_stats, explain, function_stats, group_ops, hosts_of, iterator_stats,
    kernel_stats, layers, op_stats_with_peaks, op_stats_with_shares, phases, scope_tree,
};
use crate::render::views::{collectives, events, gaps, kernels, ops, pipelines, trees};

/// The flags of `op-stats`.
#[derive(Clone, Copy, Debug, Default)]
pub struct OpView {
    /// What a row is.
    pub by: Grouping,
    /// Whether only complete steps count, and every sum is divided by their number.
    pub is_per_step: bool,
    /// Whether rows of ops have the mean time from their launch to their start.
    pub has_launch_delay: bool,
    /// The peaks for the roofline, in place of the devices' own.
    pub peaks: Peaks,
}

impl OpView {
    pub(super) fn print(&self, subject: &Subject, printer: Printer) -> Result<()> {
        let Subject { ref run, per, .. } = *subject;
        let peaks = self.peaks;
        let layout = trees::Layout { per, will_be_sorted: printer.options.sort.is_some() };
        let op_stats = || op_stats_with_peaks(run, peaks);
        let questions = Questions {
            launch_delays: self.has_launch_delay,
            module_runs: self.by == Grouping::Module,
            ..Grouping::questions(&[self.by])
        };
        let explain = || {
            let mut all = explain(run, &subject.steps, questions, peaks)?;
            all.ops.notes.append(&mut all.lacks);
            anyhow::Ok(all)
        };
        let by_group = |key, printer: Printer| {
            let stats = op_stats()?;
            printer.table(subject, ops::by_group(&stats, per, &group_ops(&stats, key), key, None))
        };
        match self.by {
            Grouping::Op if self.has_launch_delay => {
                let all = explain()?;
                printer.table(subject, ops::by_op(&all.ops, per, Some(&all.launch_delays)))
            }
            Grouping::Op => printer.table(subject, ops::by_op(&op_stats()?, per, None)),
            Grouping::Category => by_group(GroupKey::Category, printer),
            Grouping::Source => by_group(GroupKey::Source, printer),
            Grouping::Module => {
                let all = explain()?;
                let groups = group_ops(&all.ops, GroupKey::Module);
                printer.table(subject, ops::by_group(&all.ops, per, &groups, GroupKey::Module, Some(&all.module_runs)))
            }
            Grouping::Scope => {
                let stats = op_stats()?;
                printer.table(subject, trees::by_scope(&stats, &scope_tree(&stats), layout))
            }
            Grouping::Layer => {
                let (stats, layers) = op_stats_with_shares(run, peaks, layers)?;
                printer.table(subject, trees::by_layer(&stats, &layers, layout))
            }
            Grouping::Phase => {
                let (stats, phases) = op_stats_with_shares(run, peaks, phases)?;
                printer.table(subject, trees::by_phase(&stats, &phases, per))
            }
            Grouping::Stack => {
                let all = explain()?;
                printer.table(subject, trees::by_stack(&all.ops, &all.stacks, layout))
            }
            Grouping::Gap => {
                let all = explain()?;
                printer.table(subject, gaps::by_gap(&all.ops, &all.gaps, per))
            }
            Grouping::Collective => {
                let all = explain()?;
                printer.table(subject, collectives::by_collective(&all.ops, &all.collectives, per))
            }
            Grouping::Kernel => printer.table(subject, kernels::report(&kernel_stats(run)?, per)),
            Grouping::Event => printer.table(subject, events::by_name(&event_stats(run)?, per)),
            Grouping::Iterator => printer.table(subject, pipelines::iterators(&iterator_stats(run)?, per)),
            Grouping::Function => printer.table(subject, pipelines::functions(&function_stats(run)?, per)),
            Grouping::Device => printer.table(subject, ops::by_device(&op_stats()?, per)),
            Grouping::Host => {
                let stats = op_stats()?;
                printer.table(subject, ops::by_host(&stats, per, &hosts_of(&stats)))
            }
        }
    }
}
