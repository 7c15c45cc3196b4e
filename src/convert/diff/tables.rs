//! The reports whose rows two runs are compared by. Those that take no sweep share one scan of each host.

use anyhow::Result;
use foldhash::HashMap;

use super::keys::Grouping;
use crate::convert::events::EventFold;
use crate::convert::functions::{CallFold, FunctionSums};
use crate::convert::ops::{KernelSums, OpSums, Tallies};
use crate::convert::{Explanation, FunctionTime, KernelTime, Peaks};
use crate::run::{Host, Run};
use crate::timeline::Timeline;
use crate::xplane::PlaneKind;

/// The rows that pass the run's filter. Those that were not asked for are missing.
#[derive(Default)]
pub(super) struct Tables {
    pub explanation: Explanation,
    pub kernels: Vec<KernelTime>,
    /// By name.
    pub events_ps: HashMap<String, u128>,
    pub functions: Vec<FunctionTime>,
}

#[derive(Default)]
struct Sums {
    ops: OpSums,
    kernels: KernelSums,
    events_ps: Vec<(String, u128)>,
    functions: FunctionSums,
}

impl Tables {
    /// The ops, and what else some groupings need.
    pub fn read(run: &Run, groupings: &[Grouping]) -> Result<Self> {
        let mut all = Sums::default();
        let mut events_ps = HashMap::<String, u128>::default();
        let merge = |host: Sums| {
            all.ops.merge(host.ops);
            all.kernels.merge(host.kernels);
            all.functions.merge(host.functions);
            for (name, time_ps) in host.events_ps {
                *events_ps.entry(name).or_default() += time_ps;
            }
        };
        run.map_hosts(|host| read_host(host, groupings, run.has_window()), merge)?;
        events_ps.retain(|name, _| run.selection().wants_name([name.as_str()]));
        let mut functions = all.functions.finish();
        functions.retain(|function| run.selection().wants_name([function.name.as_str()]));
        Ok(Self {
            explanation: all.ops.finish(run, Peaks::default()).into(),
            kernels: all.kernels.finish(run).kernels,
            events_ps,
            functions,
        })
    }
}

fn read_host(host: &Host, groupings: &[Grouping], has_window: bool) -> Result<Sums> {
    let has_events = groupings.contains(&Grouping::Event);
    let has_functions = groupings.contains(&Grouping::Function);
    let timeline =
        Timeline::of_planes(host, |plane| has_events || plane.kind() == PlaneKind::Host || plane.kind().is_device())?
            .with_details();
    let sums = timeline.scan(|plane| {
        let events = has_events.then(|| EventFold::new(host, plane, !has_window)).flatten();
        let calls = (has_functions && host.wants_device(&plane.plane.name)).then(|| CallFold::new(plane)).flatten();
        Ok((Tallies::fold(host, plane), (events, calls)))
    })?;
    let (flows, (events, calls)): (Vec<_>, (Vec<_>, Vec<_>)) = sums.into_iter().unzip();
    let ops: Vec<_> = flows.into_iter().map(Tallies::finish).collect();
    let has_kernels = groupings.contains(&Grouping::Kernel);
    Ok(Sums {
        kernels: if has_kernels { KernelSums::of_host(&timeline, &ops) } else { KernelSums::default() },
        events_ps: events.into_iter().flatten().flatten().collect(),
        functions: FunctionSums::of_host(&timeline, calls),
        ops: OpSums::of_host(timeline, ops, Peaks::default())?,
    })
}
