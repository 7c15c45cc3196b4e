//! Putting the hosts of a run together into one report.

use std::sync::Arc;

use anyhow::Result;

use super::combine::Rows;
use super::host_steps::{HostSteps, Readings, Wanted};
use super::means::combine_means;
use super::members::find_members;
use super::outline::Outline;
use super::packed::{Means, PackedTimes};
use super::warm_up::{first_steps, flag_warm_up};
use super::work::{Work, combine_work, common_peak};
use super::{Basis, HostStep, Member, Stated, Step, StepDetail, StepOptions, Summary, Times, Utilization};
use crate::convert::notes::{Note, Notes};
use crate::convert::ops::{PlaneOps, Tallies};
use crate::run::{Host, MissingSteps, Run};
use crate::timeline::{Keep, OpFold, Survey, SurveyFold, Timeline};
use crate::xplane::PlaneKind;

/// The steps of a run.
#[derive(Clone, Debug, Default)]
pub struct StepReport {
    /// The selected steps, in order.
    pub steps: Vec<Step>,
    /// What marks the steps, or what they were inferred from.
    pub basis: Option<Basis>,
    /// Figures over the complete steps of each kind. The main kind comes first.
    pub kinds: Vec<Summary>,
    /// Each host's usual part in a step of the main kind.
    pub hosts: Vec<Member>,
    /// Each device's usual part in a step of the main kind.
    pub devices: Vec<Member>,
    /// What the user should know about these figures.
    pub notes: Vec<Note>,
    /// In a diagnosis, the module with the most time between the steps, and that time on all devices.
    pub(in crate::convert) outside_steps: Option<(String, u128)>,
    means: Means,
    /// By row, as far as any cost is known.
    work: Vec<Work>,
    categories: Vec<Arc<str>>,
    host_names: Vec<Arc<str>>,
    /// By row.
    details: Vec<Vec<HostStep>>,
}

impl StepReport {
    /// The figures of the main kind of step.
    pub fn summary(&self) -> Option<&Summary> {
        self.kinds.first()
    }

    /// Where the time of a step went, as the mean over its devices.
    pub fn times(&self, step: &Step) -> Times {
        self.means.get(step.row as usize).0
    }

    /// The operations of a step on all devices, if the cost of any of its ops is known.
    pub fn flops(&self, step: &Step) -> Option<u128> {
        self.work.get(step.row as usize)?.flops()
    }

    /// Whether any device takes part in a step.
    pub fn has_devices(&self, step: &Step) -> bool {
        self.means.devices(step.row as usize) > 0
    }

    /// On a TPU, the mean self time of each HLO category in a step.
    pub fn categories_ps(&self, step: &Step) -> impl Iterator<Item = (&str, u64)> {
        self.means.get(step.row as usize).1.map(|(category, time_ps)| (&*self.categories[category as usize], time_ps))
    }

    /// The host on which a step took longest.
    pub fn slowest_host(&self, step: &Step) -> &str {
        &self.host_names[step.slowest_host as usize]
    }

    /// A step on each host that has it. There are none with [`StepDetail::Totals`].
    pub fn on_hosts(&self, step: &Step) -> &[HostStep] {
        self.details.get(step.row as usize).map_or(&[], Vec::as_slice)
    }
}

/// Finds the steps of a run, and classifies their time.
pub fn step_events(run: &Run, options: &StepOptions, detail: StepDetail) -> Result<StepReport> {
    let wanted = Wanted { detail: Some(detail), ..Wanted::default() };
    let mut readings = Readings::default();
    run.map_hosts(|host| read_host(host, options, wanted), |host| readings.merge(host))?;
    Ok(readings.into_report(run, options, detail)?.0)
}

/// The report with [`StepDetail::Totals`], and where its steps are.
pub(in crate::convert) fn outlined_step_events(run: &Run, options: &StepOptions) -> Result<(StepReport, Outline)> {
    let wanted = Wanted { detail: Some(StepDetail::Totals), outline: true, module_runs: false };
    let mut readings = Readings::default();
    run.map_hosts(|host| read_host(host, options, wanted), |host| readings.merge(host))?;
    readings.into_report(run, options, StepDetail::Totals)
}

/// Finds when each step was, without saying where its time went.
pub(in crate::convert) fn outline(run: &Run, options: &StepOptions, module_runs: bool) -> Result<(Vec<Step>, Outline)> {
    let wanted = Wanted { detail: None, outline: true, module_runs };
    let mut readings = Readings::default();
    run.survey_hosts(|host| read_host(host, options, wanted), |host| readings.merge(host))?;
    let rows = Rows::new(&readings.hosts, &mut Notes::default());
    Ok((rows.to_steps(&readings.hosts), Outline::new(readings, &rows)))
}

/// Whether a host has any step.
pub(in crate::convert) fn has_steps(timeline: &Timeline, options: &StepOptions) -> Result<bool> {
    Ok(Readings::of(&Survey::read(timeline, options.hints(Keep::Nothing))?, &[], Wanted::default())?.has_steps())
}

fn read_host(host: &Host, options: &StepOptions, wanted: Wanted) -> Result<Readings> {
    let timeline = Timeline::open(host)?;
    let keep = if wanted.detail.is_some() { Keep::Classes } else { Keep::Nothing };
    let hints = options.hints(keep);
    // The operations of a GPU's kernels come from their modules.
    let counts_kernels = wanted.detail.is_some() && !timeline.programs.embedded().is_empty();
    let sums = timeline.scan(|plane| {
        let tallies = Tallies::fold(host, plane).filter(|_| counts_kernels && plane.kind == PlaneKind::Gpu);
        Ok((SurveyFold::new(&timeline, plane, hints)?, tallies.map(OpFold::over_all_time)))
    })?;
    let (surveys, flows): (Vec<_>, Vec<_>) = sums.into_iter().unzip();
    let ops: Vec<PlaneOps> = flows.into_iter().map(Tallies::finish).collect();
    Readings::of(&Survey::of(&timeline, surveys, hints), &ops, wanted)
}

impl Readings {
    pub fn into_report(
        mut self,
        run: &Run,
        options: &StepOptions,
        detail: StepDetail,
    ) -> Result<(StepReport, Outline)> {
        let mut notes = std::mem::take(&mut self.notes);
        let hosts = &mut self.hosts;
        let rows = Rows::new(hosts, &mut notes);
        let mut steps = rows.to_steps(hosts);
        let first_steps = first_steps(&steps);
        select(run, options, &mut steps, &mut notes)?;
        let mut details = vec![Vec::new(); if detail > StepDetail::Totals { rows.count() } else { 0 }];
        for step in steps.iter().take_while(|_| detail > StepDetail::Totals) {
            let entries = rows.entries(step.row as usize).iter();
            details[step.row as usize] =
                entries.map(|entry| hosts[entry.host as usize].take_step(entry.step as usize)).collect();
        }
        let (means, categories) = combine_means(hosts, &rows);
        for (row, on_hosts) in details.iter_mut().enumerate() {
            for (own, entry) in on_hosts.iter_mut().zip(rows.entries(row)) {
                own.devices = hosts[entry.host as usize]
                    .measured
                    .devices
                    .get_mut(entry.step as usize)
                    .map(std::mem::take)
                    .unwrap_or_default();
            }
        }
        flag_warm_up(&mut steps, &first_steps, &means);
        let by_kind = Summary::sort_by_kind(&steps, &self.training_modules);
        let work = combine_work(hosts, &rows);
        let peak = options.stated.peak_flops_per_s.or_else(|| common_peak(hosts));
        let mut kinds = Vec::<Summary>::new();
        for places in &by_kind {
            let Some(summary) = Summary::of(&mut steps, places, &means, &categories) else { continue };
            let own: Vec<&Step> = places.iter().map(|&place| &steps[place as usize]).collect();
            let devices =
                own.iter().map(|step| means.devices(step.row as usize)).sum::<u64>() as f64 / own.len() as f64;
            let peak = peak.map(|peak| peak * devices.max(1.0));
            let stated = if kinds.is_empty() { options.stated } else { Stated::default() };
            let utilization = Utilization::of(&work, &own, summary.mean_period_ps(&own), peak, stated);
            kinds.push(Summary { utilization, ..summary });
        }
        notes.extend((kinds.is_empty() && !steps.is_empty()).then_some(Note::MissingSteps(MissingSteps::NoneComplete)));
        let main_rows =
            by_kind.first().into_iter().flatten().map(|&place| rows.entries(steps[place as usize].row as usize));
        let period_ps = kinds.first().map_or(0, |main| main.median_period_ps.unwrap_or(0).max(main.median_ps));
        let [of_hosts, of_devices] = find_members(hosts, main_rows, period_ps);
        let unowned = &self.unowned_modules;
        let on_all_hosts = |(module, _): &(String, u128)| {
            (module.clone(), unowned.iter().filter(|(other, _)| other == module).map(|(_, time_ps)| time_ps).sum())
        };
        let utilization = kinds.first().map(|main| main.utilization);
        let stated = options.stated;
        notes.extend(
            utilization
                .filter(|_| stated.model_flops.or(stated.peak_flops_per_s).is_some())
                .and_then(Utilization::doubt),
        );
        let basis = (rows.count() > 0).then(|| match &hosts[rows.entries(0)[0].host as usize].schedule.basis {
            Basis::Module(_) if let Some(main) = kinds.first() => Basis::Module(main.kind.to_string()),
            basis => basis.clone(),
        });
        let report = StepReport {
            outside_steps: unowned.iter().max_by_key(|(_, time_ps)| *time_ps).map(on_all_hosts),
            steps,
            basis,
            kinds,
            hosts: of_hosts,
            devices: of_devices,
            notes: notes.finish(run),
            means,
            work,
            categories,
            host_names: hosts.iter().map(|host| host.label.clone()).collect(),
            details,
        };
        Ok((report, Outline::new(self, &rows)))
    }
}

impl HostSteps {
    /// Its devices are left, since they are still to be measured over the whole step.
    fn take_step(&mut self, step: usize) -> HostStep {
        let found = self.schedule.steps[step];
        HostStep {
            host: self.label.clone(),
            marker: found.marker,
            span: found.span,
            times: PackedTimes::new(&self.measured.means.get(step).0),
            devices: Vec::new(),
            stretches: self.measured.stretches.get_mut(step).map(std::mem::take).unwrap_or_default(),
        }
    }
}

fn select(run: &Run, options: &StepOptions, steps: &mut Vec<Step>, notes: &mut Notes) -> Result<()> {
    let selection = run.selection();
    let examples = Notes::examples(steps.iter().map(Step::name));
    if let Some(range) = &options.range {
        range.retain(steps)?;
    }
    steps.retain(|step| selection.window.is_none_or(|window| step.extent.overlaps(window)));
    steps.retain(|step| !selection.has_filter() || selection.wants_name([step.name().as_str()]));
    if steps.is_empty() {
        notes.explain_no_rows(run, Note::MissingSteps(options.missing()), examples);
    }
    Ok(())
}
