//! Each execution of a collective on each device.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;

use crate::hlo::Collective;
use crate::timeline::spans::Coverage;
use crate::timeline::{Activity, DeviceId, DeviceMap, Exchange, NamedPlane, Op, Process, Site, Slab, Survey};
use crate::xplane::{Line, Timespan};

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
pub(super) struct Spans {
    spans: Vec<Timespan>,
    /// For each, its first selected instant and its last. It is empty as long as all of each is selected.
    selected: Vec<Option<Timespan>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Execution {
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

impl Executions {
    pub fn add_process(&mut self, survey: &Survey, process: &Process, label: Arc<str>) -> Result<()> {
        let map = DeviceMap::new(process);
        let may_have_any = |&plane: &usize| {
            let plane = &survey.timeline.planes[plane];
            plane.kind.is_tpu() || plane.with_sites(|sites| sites.iter().any(|site| site.collective.is_some()))
        };
        if !map.planes.iter().any(may_have_any) {
            return Ok(());
        }
        let mut all = BySite::default();
        let merge = |part: BySite| {
            for (key, (executions, exposed_ps)) in part {
                let sums = all.entry(key).or_default();
                sums.0.extend(executions.iter());
                sums.1 += exposed_ps;
            }
        };
        let wanted = |plane: &NamedPlane, line: &Line| plane.has_timed_ops(line) || plane.has_barriers(line);
        survey.sweep(&map.planes, wanted, |slab| read(survey, process, &map, slab), merge)?;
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
            let op = self.by_op.entry(key).or_insert(OpExecutions { op: site.op, members: Vec::new(), exposed_ps: 0 });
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
        Ok(())
    }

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

fn read(survey: &Survey, process: &Process, map: &DeviceMap, slab: &Slab) -> Result<BySite> {
    let mut by_site = BySite::default();
    let by_device = slab.device_ops(map, |_, _| {})?;
    let barriers = slab.barriers(process)?;
    for (place, device) in process.devices.iter().enumerate() {
        let plane = &survey.timeline.planes[device.plane];
        let ops = by_device.get(&place).map_or(&[][..], Vec::as_slice);
        let collectives = ops.iter().filter(|op| op.activity == Activity::Collectives);
        let has_background = plane.has_background_ops();
        // The event in the background lasts from the op that starts a collective to the op that awaits it.
        let is_edge = |site: u32| plane.with_sites(|sites| sites[site as usize].starts_or_awaits());
        let whole = collectives.filter(|op| !has_background || op.is_in_background || !is_edge(op.site));
        let waits = barriers.get(&place).into_iter().flatten().map(|&span| (BARRIER_SITE, span));
        let spans: Vec<(u32, Timespan)> = whole.map(|op| (op.site, op.span)).chain(waits).collect();
        let compute = ops
            .iter()
            .take_while(|_| !spans.is_empty())
            .filter(|op| op.activity == Activity::DeviceCompute && !op.is_container);
        let compute = Coverage::from(Vec::from_iter(compute.map(|op| op.span)));
        let time =
            survey.timeline.host.wants_device(device.id.name()).then(|| survey.selected_time(process, Some(place)));
        for (site, span) in spans {
            let selected = time.and_then(|time| time.parts(span).reduce(Timespan::hull));
            let (executions, exposed_ps) = by_site.entry((place, site)).or_default();
            executions.extend(slab.has(span.begin_ps()).then_some(Execution { span, selected }));
            let here = selected.and_then(|selected| selected.intersection(slab.span));
            let exposed = here.into_iter().flat_map(|here| compute.gaps_within(here));
            *exposed_ps += exposed.map(|part| u128::from(part.duration_ps())).sum::<u128>();
        }
    }
    Ok(by_site)
}
