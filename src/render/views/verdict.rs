//! What `step-events` says before its table.

use crate::convert::Activity;
use crate::convert::steps::{Basis, Step, StepBound, StepReport, StepSource, Summary, Utilization};
use crate::render::findings::member_name;
use crate::render::table::{Table, column};
use crate::render::units::{self, Unit, counted, some_of};
use crate::render::{Block, stack};

/// Text has a line for this many further kinds of step.
const MOST_OTHER_KINDS: usize = 8;

fn time(ps: u64) -> String {
    units::time(ps as f64)
}

/// The user's number, else its index with a sign.
pub(super) fn label(step: &Step) -> String {
    step.number.map_or(format!("#{}", step.index), |number| number.to_string())
}

pub(super) fn basis_words(basis: &Basis) -> String {
    match basis {
        Basis::ChosenOnHost(marker) => format!("events that match '{marker}'"),
        Basis::ChosenOnDevices(marker) => format!("device events that match '{marker}'"),
        Basis::Slice => "the steps of the profile that this is a slice of".into(),
        Basis::HostMarkers => "step markers on the host".into(),
        Basis::StepLines => "the devices' step lines".into(),
        Basis::Roots(name) => format!("root events such as {name}"),
        Basis::Groups => "the groups stored in the profile".into(),
        Basis::Function(name) => format!("the calls of function {name}"),
        Basis::Module(name) => format!("the runs of module {name}"),
        Basis::FunctionRuns => "the runs of TensorFlow functions".into(),
        Basis::Op(name) => format!("the runs of op {name}"),
    }
}

pub(super) fn bound_words(bound: StepBound) -> &'static str {
    match bound {
        StepBound::Peers => "waits for other devices",
        StepBound::Class(Activity::DeviceCompute) => "device compute",
        StepBound::Class(Activity::Collectives) => "communication",
        StepBound::Class(Activity::DeviceToDevice) => "copies on the devices",
        StepBound::Class(Activity::HostToDevice) => "copies to the devices",
        StepBound::Class(Activity::DeviceToHost) => "copies to the host",
        StepBound::Class(Activity::Input) => "input",
        StepBound::Class(Activity::Compile) => "compilation",
        StepBound::Class(Activity::KernelLaunch) => "kernel launches",
        StepBound::Class(Activity::HostCompute) => "host compute",
        StepBound::Class(Activity::Idle) => "unrecorded host time",
    }
}

pub(crate) fn sentence(summary: &Summary, names_kind: bool) -> String {
    let spread = summary.stddev_ps.map_or(String::new(), |stddev_ps| {
        format!(", spread ±{}", units::percent(stddev_ps as f64 / summary.mean_ps.max(1) as f64))
    });
    format!(
        "{}{}: median {}, p90 {}{spread}. Bound by {} ({}).",
        counted(summary.steps, "step"),
        if names_kind { format!(" of {}", summary.kind) } else { String::new() },
        time(summary.median_ps),
        time(summary.p90_ps),
        bound_words(summary.bound),
        units::percent(summary.share(&[summary.bound])),
    )
}

/// Each outlier of the main kind, with the class in which it most exceeds the mean.
fn outliers(report: &StepReport, summary: &Summary) -> Option<String> {
    some_of(report.steps.iter().filter(|step| step.is_outlier && summary.covers(step)).map(|step| {
        let times = report.times(step);
        let whole = if step.is_before_other_kind { times.breakdown } else { times.breakdown.plus(&times.gap) };
        // The mean has the gaps after other steps, which say nothing about a step that was slow in itself.
        let own_excess_ps = step.duration_ps.saturating_sub(summary.median_ps);
        let usual_gap_ps = summary.median_period_ps.unwrap_or(0).saturating_sub(summary.median_ps);
        let gap_ps = whole.total_ps() - times.breakdown.total_ps();
        let is_slow_itself = own_excess_ps >= gap_ps.saturating_sub(usual_gap_ps);
        let (own, usual) =
            if is_slow_itself { (times.breakdown, &summary.time_in_steps) } else { (whole, &summary.time) };
        let excess =
            |(activity, time_ps): &(Activity, u64)| time_ps.saturating_sub(usual.of(*activity) / summary.steps as u64);
        let cause = own.iter().max_by_key(excess).map_or("", |(activity, _)| activity.name());
        format!("{} ({}, {cause})", label(step), time(own.total_ps()))
    }))
}

/// The operations of a step, and what part of the peak they are.
fn utilization_words(utilization: &Utilization) -> [Option<String>; 2] {
    let flops = utilization.flops.zip(utilization.cost_coverage).map(|(flops, coverage)| {
        let flops = Unit::Si("FLOP").format(&flops.into());
        format!(
            "{flops} per step on all devices, in the {} of the compute time whose cost is known",
            units::percent(coverage)
        )
    });
    let shares = [("hardware FLOPs", utilization.hardware), ("model FLOPs", utilization.model)];
    let shares: Vec<String> =
        shares.iter().filter_map(|(name, share)| Some(format!("{name} {}", units::percent((*share)?)))).collect();
    let peak = utilization.peak_flops_per_s.filter(|_| !shares.is_empty());
    [flops, peak.map(|peak| format!("{} of {}", shares.join(", "), Unit::Si("FLOP/s").format(&peak.into())))]
}

/// The verdict on the main kind of step, and the facts behind it.
pub(in crate::render) fn headline(report: &StepReport) -> Vec<Block> {
    let Some((summary, others)) = report.kinds.split_first() else { return Vec::new() };
    let per_step = |sum_ps: u64| time(sum_ps / summary.steps as u64);
    let is_inferred = report.steps.iter().any(|step| step.source == StepSource::Inferred);
    let throughput = summary.steps_per_s.zip(summary.median_period_ps);
    let throughput = throughput.map(|(rate, period_ps)| {
        let tokens =
            summary.utilization.tokens_per_s.map(|rate| format!(", {}", Unit::Si(" tokens/s").format(&rate.into())));
        format!(
            "{} steps/s{}; median period {}",
            Unit::Number.format(&rate.into()),
            tokens.unwrap_or_default(),
            time(period_ps)
        )
    });
    let [flops, utilization] = utilization_words(&summary.utilization);
    let exposed_ps = summary.time_in_steps.of(Activity::Collectives);
    let overlapped_ps = summary.time_in_steps.overlapped_communication_ps();
    let communication =
        format!("{} exposed and {} overlapped, per step and device", per_step(exposed_ps), per_step(overlapped_ps));
    let peer_wait_ps = summary.mean_time.peer_wait_ps();
    let mut categories = summary.categories_ps.clone();
    categories.sort_by_key(|(_, time_ps)| std::cmp::Reverse(*time_ps));
    let stragglers = report.hosts.iter().chain(&report.devices).filter(|member| member.is_straggler);
    let stragglers = stragglers.map(|member| {
        format!("{} ({} late)", member_name(member, report.hosts.len() > 1), time(member.late_ps.unwrap_or(0)))
    });
    let more_kinds = others.len().saturating_sub(MOST_OTHER_KINDS);
    let other_kinds = others.iter().take(MOST_OTHER_KINDS).map(|other| ("Also", Some(sentence(other, true))));
    let facts = [
        ("Also", (more_kinds > 0).then(|| format!("{}, which --format json lists", counted(more_kinds, "more kind")))),
        (if is_inferred { "Inferred from" } else { "Marked by" }, report.basis.as_ref().map(basis_words)),
        ("Throughput", throughput),
        ("Work", flops),
        ("Utilisation", utilization),
        ("Communication", (exposed_ps > 0 || overlapped_ps > 0).then_some(communication)),
        (
            "Idle",
            (peer_wait_ps > 0).then(|| {
                format!("{} per step and device is a wait for other devices, not for the host", time(peer_wait_ps))
            }),
        ),
        ("HLO categories", some_of(categories.iter().map(|(name, time_ps)| format!("{name} {}", time(*time_ps))))),
        ("Outliers", outliers(report, summary)),
        ("Stragglers", some_of(stragglers)),
        (
            "Warm-up",
            some_of(
                report
                    .steps
                    .iter()
                    .filter(|step| step.is_warm_up)
                    .map(|step| format!("{} ({})", label(step), time(step.period_ps.unwrap_or(step.duration_ps)))),
            )
            .map(|steps| steps + ", which compiles; not in the summary"),
        ),
        (
            "Cut off",
            some_of(report.steps.iter().filter(|step| step.is_partial).map(label))
                .map(|steps| steps + "; not in the summary"),
        ),
    ];
    let facts = other_kinds.chain(facts).filter_map(|(label, value)| Some((label.to_owned(), value?))).collect();
    vec![Block::Heading(sentence(summary, !others.is_empty())), Block::Facts(facts)]
}

/// The classes of the main kind of step, which are also the legend of the bars.
pub(super) fn classes(summary: &Summary) -> Vec<Block> {
    let whole_ps = summary.mean_time.total_ps().max(1) as f64;
    let classes: Vec<(Activity, u64)> = summary.mean_time.iter().filter(|(_, time_ps)| *time_ps > 0).collect();
    let columns = [
        column("", |(activity, _): &(Activity, u64)| stack::glyph(*activity).to_string()).shown(" ", Unit::Stack),
        column("", |(activity, _): &(Activity, u64)| activity.name()).shown("Steps and gaps", Unit::Plain),
        column("", |(_, time_ps): &(Activity, u64)| *time_ps).shown("Per step", Unit::Time),
        column("", |(_, time_ps): &(Activity, u64)| *time_ps as f64 / whole_ps).shown("Share", Unit::Share),
    ];
    Table::new(&classes, columns).blocks()
}
