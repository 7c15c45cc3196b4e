//! `op-stats --by iterator` and `--by function`.

use crate::convert::{CallMode, FunctionStats, FunctionTime, IteratorStats, Stage};
use crate::render::cell::Cell;
use crate::render::table::{Section, Table, column};
use crate::render::units::{self, Unit, counted};
use crate::render::{Per, Report};

/// An input that answers sooner than this was ready, and the time is that of the call itself.
const SLOW_CALL_PS: f64 = 50e6;

fn mean_ps(stage: &Stage) -> f64 {
    stage.total_ps as f64 / stage.calls.max(1) as f64
}

fn last_part(stage: &Stage) -> &str {
    stage.name.rsplit("::").next().unwrap_or_default()
}

pub(crate) fn iterators(stats: &IteratorStats, per: Per) -> Report<'_> {
    let roots = stats.stages.iter().filter(|stage| stage.depth == 0);
    let slow: foldhash::HashSet<usize> =
        roots.filter(|root| mean_ps(root) > SLOW_CALL_PS).map(|root| root.pipeline).collect();
    let is_slow = move |pipeline| slow.contains(&pipeline);
    let columns = [
        column("pipeline", |row: &Stage| row.pipeline),
        column("name", |row: &Stage| &row.name),
        column("", |row: &Stage| "  ".repeat(row.depth) + last_part(row)).shown("Stage", Unit::Name),
        column("depth", |row: &Stage| row.depth),
        column("occurrences", |row: &Stage| row.calls).shown("Calls", Unit::Count).summed(),
        column("total_ps", |row: &Stage| row.total_ps).shown("Total", Unit::Time).summed().droppable(1),
        column("self_ps", |row: &Stage| row.self_ps).shown("Self", Unit::Time).summed(),
        column("blocking", |row: &Stage| row.blocking_ps > 0).shown("Blocks", Unit::Plain).droppable(2),
        column("blocking_ps", |row: &Stage| row.blocking_ps).summed(),
        column("self_blocking_ps", |row: &Stage| row.self_blocking_ps).shown("Waited for", Unit::Time).summed(),
        column("bottleneck", |row: &Stage| row.is_bottleneck),
        column("", move |row: &Stage| (row.is_bottleneck && is_slow(row.pipeline)).then_some("bottleneck"))
            .shown(" ", Unit::Remark),
    ];
    let pipelines = stats.stages.last().map_or(0, |last| last.pipeline + 1);
    let section = |pipeline: usize| {
        let stages = || stats.stages.iter().filter(move |stage| stage.pipeline == pipeline);
        let verdict = stages().find(|stage| stage.depth == 0).map_or(String::new(), |root| {
            let mean_ps = mean_ps(root);
            let cause = match stages().find(|stage| stage.is_bottleneck) {
                Some(stage) if mean_ps > SLOW_CALL_PS => format!(", mostly for {}", last_part(stage)),
                _ if mean_ps > SLOW_CALL_PS => String::new(),
                _ => ", so it keeps up".into(),
            };
            format!(
                ": the job waits {} in each of {}{cause}",
                units::time(mean_ps),
                counted(root.calls as usize, "call")
            )
        });
        Section { title: format!("Pipeline {pipeline}{verdict}"), noun: "stages" }
    };
    let table = Table::new(&stats.stages, columns)
        .in_sections((0..pipelines).map(section).collect(), |row| stats.stages[row].pipeline);
    Report::new(table.into_tree("blocking_ps"), &stats.notes).per(per)
}

pub(crate) fn functions(stats: &FunctionStats, per: Per) -> Report<'_> {
    let modes = |row: &FunctionTime| {
        let calls = |mode: CallMode| {
            let calls = row.modes[mode as usize];
            Cell::object([
                ("occurrences", Cell::from(calls.count)),
                ("total_ps", calls.total_ps.into()),
                ("self_ps", calls.self_ps.into()),
            ])
        };
        Cell::object(CallMode::ALL.map(|mode| (mode.name(), calls(mode))))
    };
    let in_mode = |mode: CallMode| {
        move |row: &FunctionTime| {
            let calls = Some(row.modes[mode as usize]).filter(|calls| calls.count > 0)?;
            Some(format!("{} in {}", units::time(calls.self_ps as f64), units::count(calls.count.into())))
        }
    };
    let columns = [
        column("name", |row: &FunctionTime| &row.name).shown("Function", Unit::Name),
        column("framework", |row: &FunctionTime| row.framework)
            .shown("Framework", Unit::Plain)
            .if_varied()
            .droppable(5),
        column("compiler", |row: &FunctionTime| -> Option<&str> { row.compiler() })
            .shown("Compiler", Unit::Plain)
            .droppable(4),
        column("occurrences", |row: &FunctionTime| row.calls().count).shown("Calls", Unit::Count).summed(),
        column("total_ps", |row: &FunctionTime| row.calls().total_ps).summed(),
        column("self_ps", |row: &FunctionTime| row.calls().self_ps).shown("Self", Unit::Time).summed(),
        column("tracing_count", |row: &FunctionTime| row.tracing_count).shown("Traces", Unit::Count),
        column("compilations", |row: &FunctionTime| row.compilations.map(|(count, _)| count))
            .shown("Compiled", Unit::Count),
        column("compile_ps", |row: &FunctionTime| row.compilations.map(|(_, time_ps)| time_ps))
            .shown("Compiling", Unit::Time)
            .droppable(2),
        column("modes", modes),
        column("", in_mode(CallMode::Traced)).shown("Traced calls", Unit::Time).droppable(1),
        column("", in_mode(CallMode::NotTraced)).shown("Not traced", Unit::Time).droppable(3),
        column("", in_mode(CallMode::Eager)).shown("Eager", Unit::Time).droppable(3),
        column("", in_mode(CallMode::Concrete)).shown("Concrete", Unit::Time).droppable(3),
        column("expensive_share", FunctionTime::expensive_share).shown("Traced or eager", Unit::Percent).droppable(6),
    ];
    Report::new(Table::new(&stats.functions, columns).titled("", "functions"), &stats.notes).per(per)
}
