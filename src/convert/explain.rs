//! The views that say why: gaps, stacks, collectives and runs of modules. They share one scan with the op table.

use anyhow::Result;

use super::collectives::{CollectiveFold, CollectiveTime, Executions};
use super::gaps::{self, DelayFold, DeviceGaps, Gap, GapFold, GapUse, LaunchDelays};
use super::notes::{Note, Notes};
use super::ops::{OpStats, OpSums, Peaks, Tallies};
use super::runs::ModuleRunTimes;
use super::scopes::Branch;
use super::stacks::{CallTime, HostStacks, StackFold};
use super::steps::{FoundSteps, StepOptions};
use crate::run::{Host, Run};
use crate::timeline::{Keep, Survey, SurveyFold, Timeline};

/// Which parts of an [`Explanation`] to work out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Questions {
    /// Why the devices were idle.
    pub gaps: bool,
    /// The time of each call stack.
    pub stacks: bool,
    /// The waits and transfers of collectives.
    pub collectives: bool,
    /// The runs of each module.
    pub module_runs: bool,
    /// The time from each op's launch to its start.
    pub launch_delays: bool,
}

/// The op table, and the answers to some [`Questions`]. The others are empty.
#[derive(Clone, Debug, Default)]
pub struct Explanation {
    /// The ops. The filter applies to them, unless the rows of gaps, stacks or collectives were asked for.
    pub ops: OpStats,
    /// By falling time. Without a filter, they add up to the devices' idle time.
    pub gaps: Vec<Gap>,
    /// The tree of calls on each side.
    pub stacks: Vec<Branch<CallTime>>,
    /// By falling exposed time.
    pub collectives: Vec<CollectiveTime>,
    /// The runs of each module.
    pub module_runs: ModuleRunTimes,
    /// The delay of each op.
    pub launch_delays: LaunchDelays,
    /// Why an answer has no rows.
    pub lacks: Vec<Note>,
}

impl From<OpStats> for Explanation {
    fn from(ops: OpStats) -> Self {
        Self { ops, ..Self::default() }
    }
}

#[derive(Default)]
struct Sums {
    ops: OpSums,
    gaps: Vec<DeviceGaps>,
    stacks: HostStacks,
    collectives: Executions,
    module_runs: ModuleRunTimes,
    launch_delays: LaunchDelays,
}

/// Reads the ops of a run, and answers questions about them.
pub fn explain(run: &Run, options: &StepOptions, questions: Questions, peaks: Peaks) -> Result<Explanation> {
    let mut all = Sums::default();
    let merge = |host: Sums| {
        all.ops.merge(host.ops);
        all.gaps.extend(host.gaps);
        all.stacks.merge(host.stacks);
        all.collectives.merge(host.collectives);
        all.module_runs.merge(host.module_runs);
        all.launch_delays.merge(host.launch_delays);
    };
    run.map_hosts(|host| read_host(host, options, questions, peaks), merge)?;
    let has_own_rows = questions.gaps || questions.stacks || questions.collectives;
    let ops = if has_own_rows { all.ops.finish_unfiltered(run, peaks) } else { all.ops.finish(run, peaks) };
    let mut notes = Notes::without_events();
    let mut gaps = if questions.gaps { gaps::fitted(all.gaps, &ops) } else { Vec::new() };
    if questions.gaps {
        let lack = if ops.active_devices().next().is_some() { Note::NeverIdle } else { Note::NoGapsWithoutDevices };
        let mut named: Vec<(String, Gap)> = gaps.into_iter().map(|gap| (gap.name(), gap)).collect();
        notes.filter_rows(run, lack, &mut named, |(name, gap)| vec![name, gap.class.name()]);
        gaps = named.into_iter().map(|(_, gap)| gap).collect();
    }
    let mut collectives = all.collectives.finish();
    if questions.collectives {
        notes.filter_rows(run, Note::NoCollectives, &mut collectives, |row| {
            [row.exchange.kind.name()].into_iter().chain(row.names.iter().map(String::as_str)).collect()
        });
    }
    let mut stacks = if questions.stacks { all.stacks.with_ops(&ops) } else { Vec::new() };
    if questions.stacks {
        let names = |branch: &Branch<CallTime>| run.selection().wants_name(branch.names(&stacks));
        let are_wanted: Vec<bool> = stacks.iter().map(names).collect();
        if !are_wanted.contains(&true) {
            notes.explain_no_rows(run, Note::NoEvents, Notes::examples(stacks.iter().map(|branch| &branch.name)));
        }
        stacks = Branch::retain(stacks, &are_wanted);
    }
    Ok(Explanation {
        ops,
        gaps,
        stacks,
        collectives,
        module_runs: all.module_runs.finish(),
        launch_delays: all.launch_delays,
        lacks: notes.into_own(),
    })
}

fn read_host(host: &Host, options: &StepOptions, questions: Questions, peaks: Peaks) -> Result<Sums> {
    let timeline = Timeline::open(host)?.with_details();
    let keep = match questions {
        Questions { stacks: true, .. } => Keep::Calls,
        Questions { gaps: true, .. } | Questions { launch_delays: true, .. } => Keep::Launches,
        Questions { collectives: true, .. } | Questions { module_runs: true, .. } => Keep::Classes,
        _ => Keep::Nothing,
    };
    let is_surveyed = questions != Questions::default();
    let hints = options.hints(keep);
    let sums = timeline.scan(|plane| {
        let survey = if is_surveyed { SurveyFold::new(&timeline, plane, hints)? } else { None };
        Ok((survey, Tallies::fold(host, plane)))
    })?;
    let (surveys, flows): (Vec<_>, Vec<_>) = sums.into_iter().unzip();
    let ops = flows.into_iter().map(Tallies::finish).collect();
    let mut sums = Sums::default();
    let survey = Survey::of(&timeline, surveys, hints);
    for process in survey.processes.iter().filter(|_| is_surveyed) {
        FoundSteps::with(&survey, process, questions.gaps, questions.module_runs, |found| {
            let gap_use = GapUse { has_totals: true, ..GapUse::default() };
            let gaps = questions.gaps.then(|| GapFold::new(found, gap_use)).flatten();
            let stacks = questions.stacks.then(|| StackFold::new(found)).flatten();
            let collectives = questions.collectives.then(|| CollectiveFold::new(found)).flatten();
            let delays = questions.launch_delays.then(|| DelayFold::new(found)).flatten();
            let ((gaps, stacks), (collectives, delays)) = found.sweep(((gaps, stacks), (collectives, delays)))?;
            sums.gaps.extend(gaps);
            sums.stacks.merge(stacks);
            sums.collectives.merge(collectives);
            sums.launch_delays.merge(delays);
            if questions.module_runs {
                sums.module_runs.merge(ModuleRunTimes::of_process(found)?);
            }
            Ok(())
        })?;
    }
    drop(survey);
    Ok(Sums { ops: OpSums::of_host(timeline, ops, peaks)?, ..sums })
}
