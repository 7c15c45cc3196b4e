//! Each execution of a collective on each device.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use crate::convert::steps::FoundSteps;
use crate::hlo::Collective;
use crate::timeline::spans::Coverage;
use crate::timeline::{Activity, DeviceId, DeviceMap, Exchange, Op, Scene, SceneFold, Setting, Site, Wants};
use crate::xplane::Timespan;

/// A TPU's waits at barriers are no ops, and this stands for their site.
const BARRIER_SITE: u32 = u32::MAX;

/// What is the same for an op on all hosts. Program ids are not.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub exchange: Exchange,
    peer_group: usize,
    module: Option<String>,
    name: String,
}

/// The executions of one op on one device. Those that are not selected tell how long the others waited.
#[derive(Default)]
pub(in crate::convert) struct Spans {
    spans: Vec<Timespan>,
    /// For each, its first selected instant and its last. It is empty as long as all of each is selected.
    selected: Vec<Option<Timespan>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::convert) struct Execution {
    pub span: Timespan,
    /// From its first selected instant to its last.
    pub selected: Option<Timespan>,
}

impl Spans {
    pub fn all(&self) -> &[Timespan] {
        &self.spans
    }

    pub fn get(&self, place: usize) -> Execution {
        let span = self.spans[place];
        Execution { span, selected: self.selected.get(place).copied().unwrap_or(Some(span)) }
    }

    pub fn iter(&self) -> impl Iterator<Item = Execution> + Clone {
        (0..self.spans.len()).map(|place| self.get(place))
    }

    fn extend(&mut self, later: impl IntoIterator<Item = Execution>) {
        for Execution { span, selected } in later {
            if !self.selected.is_empty() || selected != Some(span) {
                self.selected.extend(self.spans[self.selected.len()..].iter().copied().map(Some));
                self.selected.push(selected);
            }
            self.spans.push(span);
        }
    }
}

pub(super) struct Member {
    pub host: Arc<str>,
    pub device: DeviceId,
    /// In timeline order.
    pub executions: Spans,
}

pub(super) struct OpExecutions {
    pub op: Op,
    pub members: Vec<Member>,
    pub exposed_ps: u128,
}

/// Those of the hosts that have been read so far.
#[derive(Default)]
pub(in crate::convert) struct Executions {
    pub(super) by_op: BTreeMap<Key, OpExecutions>,
}

/// By device and site, the executions that start in some slabs, and the exposed time within those.
type BySite = HashMap<(usize, u32), (Spans, u128)>;

/// Finds the executions of one process.
pub(in crate::convert) struct CollectiveFold {
    /// As reports call the process.
    label: Arc<str>,
}

impl CollectiveFold {
    /// Nothing, if the process cannot have any.
    pub fn new(found: &FoundSteps) -> Option<Self> {
        let may_have_any = |&plane: &usize| {
            let plane = &found.survey.timeline.planes[plane];
            plane.kind.is_tpu() || plane.with_sites(|sites| sites.iter().any(|site| site.collective.is_some()))
        };
        DeviceMap::new(found.process).planes.iter().any(may_have_any).then(|| Self { label: found.label() })
    }
}

impl SceneFold for CollectiveFold {
    type Part = BySite;
    type Sums = BySite;
    type Outcome = Executions;

    fn wants(&self) -> Wants {
        Wants { ops: true, ..Wants::default() }
    }

    fn start(&self, _setting: &Setting) -> BySite {
        BySite::default()
    }

    fn read(&self, scene: &Scene) -> BySite {
        let mut by_site = BySite::default();
        let devices = scene.ops.keys().chain(scene.background_ops.keys()).chain(scene.barriers.keys());
        for &place in BTreeSet::from_iter(devices) {
            add_device(scene, place, &mut by_site);
        }
        by_site
    }

    fn merge(&self, all: &mut BySite, part: BySite) {
        for (key, (executions, exposed_ps)) in part {
            let sums = all.entry(key).or_default();
            sums.0.extend(executions.iter());
            sums.1 += exposed_ps;
        }
    }

    fn finish(self, all: BySite, setting: &Setting) -> Executions {
        let Setting { survey, process, .. } = *setting;
        let label = self.label;
        let mut by_op = BTreeMap::new();
        let with_site = |((device, site), sums): ((usize, u32), _)| {
            let plane = &survey.timeline.planes[process.devices[device].plane];
            (device, plane.with_sites(|sites| sites.get(site as usize).cloned()).unwrap_or_else(barrier_site), sums)
        };
        let mut sites: Vec<_> = all.into_iter().map(with_site).collect();
        sites.sort_by(|a, b| (a.0, &a.1.op).cmp(&(b.0, &b.1.op)));
        for (device, site, (executions, exposed_ps)) in sites {
            let peer_group = survey.timeline.host.peer_group;
            let key = Key {
                exchange: exchange_of(&site),
                peer_group,
                module: site.op.module.clone(),
                name: site.op.name.clone(),
            };
            let op = by_op.entry(key).or_insert(OpExecutions { op: site.op, members: Vec::new(), exposed_ps: 0 });
            let device = process.devices[device].id.clone();
            op.exposed_ps += exposed_ps;
            // An op can launch different kernels.
            match op.members.last_mut().filter(|last| (&last.host, &last.device) == (&label, &device)) {
                Some(member) => {
                    let mut both: Vec<Execution> = member.executions.iter().chain(executions.iter()).collect();
                    both.sort();
                    member.executions = Spans::default();
                    member.executions.extend(both);
                }
                None => op.members.push(Member { host: label.clone(), device, executions }),
            }
        }
        Executions { by_op }
    }
}

impl Executions {
    pub fn merge(&mut self, other: Self) {
        for (key, theirs) in other.by_op {
            let ours =
                self.by_op.entry(key).or_insert(OpExecutions { op: theirs.op, members: Vec::new(), exposed_ps: 0 });
            ours.members.extend(theirs.members);
            ours.exposed_ps += theirs.exposed_ps;
        }
    }
}

fn barrier_site() -> Site {
    Site {
        op: Op { name: "barrier-cores".into(), ..Op::default() },
        collective: Some(Collective::Barrier),
        ..Site::default()
    }
}

fn exchange_of(site: &Site) -> Exchange {
    let by_kernel = site.kernel.as_ref().and_then(|kernel| Collective::in_kernel_name(&kernel.name));
    let kind = site
        .collective
        .filter(|kind| *kind != Collective::Unspecified)
        .or(by_kernel)
        .unwrap_or(Collective::Unspecified);
    let described = site.op.detail.as_ref().and_then(|detail| detail.exchange.clone());
    described.unwrap_or(Exchange { kind, group_size: None, axes: None, bytes: None })
}

fn add_device(scene: &Scene, place: usize, by_site: &mut BySite) {
    let Setting { survey, process, .. } = *scene.setting;
    let device = &process.devices[place];
    let plane = &survey.timeline.planes[device.plane];
    let ops = scene.ops_of(place);
    let has_background = plane.has_background_ops();
    // The event in the background lasts from the op that starts a collective to the op that awaits it.
    let is_edge = |site: u32| has_background && plane.with_sites(|sites| sites[site as usize].starts_or_awaits());
    let whole = ops.iter().filter(|op| op.activity == Activity::Collectives && !is_edge(op.site));
    let whole = whole.chain(scene.background_ops.get(&place).into_iter().flatten());
    let waits = scene.barriers.get(&place).into_iter().flatten().map(|&span| (BARRIER_SITE, span));
    let mut spans: Vec<(u32, Timespan)> = whole.map(|op| (op.site, op.span)).chain(waits).collect();
    if spans.is_empty() {
        return;
    }
    spans.sort_by_key(|(_, span)| *span);
    let compute = ops.iter().filter(|op| op.activity == Activity::DeviceCompute && !op.is_container);
    let compute = Coverage::from(Vec::from_iter(compute.map(|op| op.span)));
    let time = survey.timeline.host.wants_device(device.id.name()).then(|| survey.selected_time(process, Some(place)));
    for (site, span) in spans {
        let selected = time.and_then(|time| time.parts(span).reduce(Timespan::hull));
        let (executions, exposed_ps) = by_site.entry((place, site)).or_default();
        executions.extend(scene.slab.has(span.begin_ps()).then_some(Execution { span, selected }));
        let here = selected.and_then(|selected| selected.intersection(scene.slab.span));
        let exposed = here.into_iter().flat_map(|here| compute.gaps_within(here));
        *exposed_ps += exposed.map(|part| u128::from(part.duration_ps())).sum::<u128>();
    }
}
