//! All that the page shows of a run, from one scan of each host.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;

use super::collectives::{CollectiveFold, CollectiveTime, Executions};
use super::devcaps::devcaps;
use super::findings::{Diagnosis, diagnose_and};
use super::gaps::{self, Gap, GapFold, GapUse};
use super::memory::MemoryDetail;
use super::ops::OpStats;
use super::scopes::Branch;
use super::stacks::{CallTime, HostStacks, StackFold};
use super::steps::{FoundSteps, StepOptions, StepSweep};
use super::tracks::{Plan, TrackFold, Tracks};
use crate::run::{Host, Run};
use crate::timeline::{DeviceKind, Keep, OpKind, Timeline, decode_module};

/// The timeline has this many hosts, and this many marks in all.
const MOST_HOSTS_IN_TIMELINE: usize = 4;
const MOST_MARKS: usize = 36_000;
/// This many of the slowest ops come with their HLO.
const MOST_OPS_WITH_HLO: usize = 200;

/// The reports of a run.
#[derive(Clone, Debug)]
pub struct Overview {
    /// The findings, the steps, the ops and the memory.
    pub diagnosis: Diagnosis,
    /// The causes of the devices' idle time.
    pub gaps: Vec<Gap>,
    /// The tree of calls on each side.
    pub stacks: Vec<Branch<CallTime>>,
    /// By falling exposed time.
    pub collectives: Vec<CollectiveTime>,
    /// The timeline of each process of the first few hosts.
    pub timelines: Vec<Tracks>,
    /// By the place of an op, the text of its instruction and of what that fuses.
    pub hlo: HashMap<usize, String>,
    /// How many devices of each model ran anything.
    pub hardware: BTreeMap<String, usize>,
    /// Whether it is of only a part of the capture's time.
    pub is_slice: bool,
}

#[derive(Default)]
struct Sums {
    stacks: HostStacks,
    collectives: Executions,
    timelines: Vec<Tracks>,
    is_slice: bool,
}

/// Works out every report that the page has.
pub fn overview(run: &Run, options: &StepOptions) -> Result<Overview> {
    let shown_hosts: Vec<&str> = run.host_names().take(MOST_HOSTS_IN_TIMELINE).collect();
    let visit = |found: &FoundSteps, sweep: &mut StepSweep, _| {
        let survey = found.survey;
        let host = survey.timeline.host;
        let most_marks = MOST_MARKS / shown_hosts.len() / survey.processes.len();
        let plan = shown_hosts.contains(&host.name).then(|| Plan::of_run(found, most_marks));
        let has_label = |gap| plan.as_ref().is_some_and(|plan| plan.has_label(gap));
        let gaps = GapFold::new(found, GapUse { has_findings: true, has_totals: true, is_listed: Some(&has_label) });
        let tracks = plan.as_ref().map(|plan| TrackFold { found, plan });
        let ((mut gaps, tracks), (stacks, collectives)) =
            sweep.share(found, ((gaps, tracks), (StackFold::new(found), CollectiveFold::new(found))))?;
        let timelines = Vec::from_iter(plan.is_some().then(|| tracks.with_gaps(&mut gaps)));
        Ok((gaps, Sums { stacks, collectives, timelines, is_slice: host.space.slice.is_some() }))
    };
    let mut all = Sums::default();
    let merge = |own: Sums| {
        all.stacks.merge(own.stacks);
        all.collectives.merge(own.collectives);
        all.timelines.extend(own.timelines);
        all.is_slice |= own.is_slice;
    };
    let (diagnosis, gaps) = diagnose_and(run, options, MemoryDetail::ALL, Keep::Calls, visit, merge)?;
    let ops = &diagnosis.ops;
    Ok(Overview {
        gaps: gaps::fitted(gaps, ops),
        stacks: all.stacks.with_ops(ops),
        collectives: all.collectives.finish(),
        timelines: all.timelines,
        hlo: run
            .host_names()
            .next()
            .map(|first| run.read_host(first, |host| hlo_texts(host, ops)))
            .transpose()?
            .unwrap_or_default(),
        hardware: hardware(run, ops)?,
        is_slice: all.is_slice || run.has_window(),
        diagnosis,
    })
}

fn hlo_texts(host: &Host, stats: &OpStats) -> Result<HashMap<usize, String>> {
    let programs = Timeline::of_planes(host, |_| false)?.programs;
    let mut by_module = BTreeMap::<usize, HashMap<&str, usize>>::new();
    for (place, row) in
        stats.ops.iter().enumerate().take(MOST_OPS_WITH_HLO).filter(|(_, row)| row.op.kind == OpKind::Hlo)
    {
        if let Some(module) = programs.find(row.op.module.as_deref(), row.op.program_id) {
            by_module.entry(module).or_default().insert(&row.op.name, place);
        }
    }
    let of_module = |(index, places): (usize, HashMap<&str, usize>)| {
        let module = decode_module(&programs.embedded()[index])?;
        let texts = (0..module.nodes.len())
            .filter_map(|id| Some((*places.get(module[id].name())?, module.instruction_text(id))));
        Ok(texts.collect::<Vec<_>>())
    };
    let texts: Vec<Result<Vec<(usize, String)>>> = by_module.into_par_iter().map(of_module).collect();
    Ok(texts.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

fn hardware(run: &Run, stats: &OpStats) -> Result<BTreeMap<String, usize>> {
    let devices = devcaps(run)?.devices;
    let models: HashMap<_, _> =
        devices.iter().filter_map(|one| Some(((&*one.host, &*one.device), &one.model.as_ref()?.0))).collect();
    let mut counts = BTreeMap::new();
    for active in stats.active_devices() {
        let kind = match active.device.kind {
            DeviceKind::Gpu => "GPU",
            DeviceKind::Cpu => "CPU device",
            DeviceKind::Tpu | DeviceKind::SparseCore => "TPU core",
        };
        let model = models.get(&(active.host.as_str(), active.device.name()));
        *counts.entry(model.map_or(kind, |model| model.as_str()).to_owned()).or_default() += 1;
    }
    Ok(counts)
}
