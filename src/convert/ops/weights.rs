//! The operations that each event of an op stands for, so that a step's can be added up as its events stream by.

use foldhash::HashMap;

use super::roofline::{Peaks, Roof};
use super::tally::{PlaneOps, Tally};
use super::time::Time;
use crate::convert::scopes::Phase;
use crate::timeline::{Activity, NamedPlane, Op, OpKind, Site};
use crate::xplane::PlaneKind;

/// The mean over the events of one site.
#[derive(Clone, Copy, Default)]
pub(in crate::convert) struct Weight {
    pub flops: f64,
    /// Those that only compute a part of the forward pass again.
    pub recomputed_flops: f64,
    /// The part of their time whose operations are known.
    pub known_share: f64,
}

impl Weight {
    fn new(op: &Op, flops: f64, known_share: f64) -> Self {
        let is_recomputed = Phase::of(op.framework_op.as_deref().unwrap_or_default(), &op.name) == Phase::Recompute;
        Self { flops, recomputed_flops: if is_recomputed { flops } else { 0.0 }, known_share }
    }
}

/// By site, or nothing if no cost is known. A GPU needs `ops`, since one op there can launch several kernels.
pub(in crate::convert) fn site_weights(plane: &NamedPlane, ops: &PlaneOps) -> Vec<Weight> {
    let of_site = |site: &Site| {
        let flops = site.work.as_ref().and_then(|work| work.flops).filter(|_| is_counted(site));
        flops.map_or(Weight::default(), |flops| Weight::new(&site.op, flops as f64, 1.0))
    };
    let weights: Vec<Weight> = plane.with_sites(|sites| match plane.kind {
        PlaneKind::Gpu => kernel_weights(sites, &ops.tallies),
        _ => sites.iter().map(of_site).collect(),
    });
    if weights.iter().any(|weight| weight.flops > 0.0) { weights } else { Vec::new() }
}

fn is_counted(site: &Site) -> bool {
    site.activity() == Activity::DeviceCompute && !(site.op.is_container() && site.kernel.is_none())
}

/// A library's kernel in a graph has one recorded site for all the instructions that it runs for.
fn kernel_weights(sites: &[Site], tallies: &[Tally]) -> Vec<Weight> {
    let recorded_site = |place: usize| sites[place].recorded_site.map_or(place, |site| site as usize);
    let mut recorded = vec![Tally::default(); sites.len()];
    let mut by_op = HashMap::<&Op, Vec<usize>>::default();
    for (place, (site, tally)) in sites.iter().zip(tallies).enumerate().filter(|(_, (_, tally))| tally.events > 0) {
        recorded[recorded_site(place)].add(tally);
        if site.op.kind != OpKind::Kernel {
            by_op.entry(&site.op).or_default().push(place);
        }
    }
    // Sums of floats depend on their order, and the numbers of sites on the timing of threads.
    let mut by_op = Vec::from_iter(by_op);
    by_op.sort_unstable_by_key(|(op, _)| *op);
    let mut weights = vec![Weight::default(); sites.len()];
    for (op, mut places) in by_op {
        let kernels: Vec<(Site, Tally)> = places.iter().map(|&place| (sites[place].clone(), tallies[place])).collect();
        let time = Time::of_kernels(op, &kernels, &Roof { device: None, overrides: Peaks::default() });
        let Some(flops) = time.cost().flops else { continue };
        places.retain(|&place| is_counted(&sites[place]));
        let computing_ps: u128 = places.iter().map(|&place| tallies[place].total_ps).sum();
        for place in places {
            let time_ps = tallies[place].total_ps as f64;
            let whole = &recorded[recorded_site(place)];
            let own_flops = flops as f64 * time_ps / computing_ps.max(1) as f64;
            let own = Weight::new(op, own_flops / whole.events as f64, time_ps / whole.total_ps.max(1) as f64);
            let sum = &mut weights[recorded_site(place)];
            sum.flops += own.flops;
            sum.recomputed_flops += own.recomputed_flops;
            sum.known_share += own.known_share;
        }
    }
    weights
}
