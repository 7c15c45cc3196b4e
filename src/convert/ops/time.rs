//! The sums over an op's executions: time, cost and rates.

use foldhash::HashMap;

use super::roofline::{Floors, Roof};
use super::tally::Tally;
use crate::hlo::DataType;
use crate::timeline::{Op, OpKind, Site};

/// Sums over executions of ops.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Time {
    /// Executions. One that launches several kernels counts once.
    pub occurrences: u64,
    /// Nested ops included.
    pub total_ps: u128,
    /// Without nested ops.
    pub self_ps: u128,
    /// The standard error of the self time. Those of different ops and devices add up, since they may vary together.
    pub self_error_ps: u128,
    /// It is out of line, because a run can have a million ops of whose cost nothing is known.
    cost: Option<Box<Cost>>,
}

/// What some executions of ops did, as far as that is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cost {
    /// Floating-point operations, if known.
    pub flops: Option<u128>,
    /// Bytes read and written, or copied, if known.
    pub bytes_accessed: Option<u128>,
    /// The time in which those operations and bytes were done. It is 0 for an op that works in the background.
    pub costed_ps: u128,
    /// The operations and the bytes of such ops, which are in no rate.
    pub background: [u64; 2],
    /// The least time that they could take, if the device's peaks are known.
    pub floors: Option<Floors>,
    /// The widest type of their matrix products.
    pub product_type: Option<DataType>,
    /// The size of the arrays in collectives.
    pub collective_bytes: Option<u128>,
    /// What a device's link carried for them, where that and its time are known.
    pub bus_bytes: Option<u128>,
}

impl Cost {
    const UNKNOWN: Self = Self {
        flops: None,
        bytes_accessed: None,
        costed_ps: 0,
        background: [0; 2],
        floors: None,
        product_type: None,
        collective_bytes: None,
        bus_bytes: None,
    };

    fn add(&mut self, other: &Self) {
        let sum = |a: Option<u128>, b: Option<u128>| a.into_iter().chain(b).reduce(u128::saturating_add);
        self.flops = sum(self.flops, other.flops);
        self.bytes_accessed = sum(self.bytes_accessed, other.bytes_accessed);
        self.costed_ps += other.costed_ps;
        self.background = [0, 1].map(|nth| self.background[nth].saturating_add(other.background[nth]));
        self.floors = self.floors.into_iter().chain(other.floors).reduce(Floors::plus);
        self.product_type = self.product_type.into_iter().chain(other.product_type).min();
        self.collective_bytes = sum(self.collective_bytes, other.collective_bytes);
        self.bus_bytes = sum(self.bus_bytes, other.bus_bytes);
    }
}

impl Time {
    /// Their operations and bytes.
    pub fn cost(&self) -> &Cost {
        self.cost.as_deref().unwrap_or(&Cost::UNKNOWN)
    }

    fn per_second(&self, amount: Option<u128>) -> Option<f64> {
        amount.filter(|_| self.cost().costed_ps > 0).map(|amount| amount as f64 * 1e12 / self.cost().costed_ps as f64)
    }

    /// The operations per second on one device.
    pub fn flops_per_s(&self) -> Option<f64> {
        self.per_second(self.cost().flops.map(|flops| flops.saturating_sub(self.cost().background[0].into())))
    }

    /// The bytes per second on one device.
    pub fn bytes_per_s(&self) -> Option<f64> {
        self.per_second(self.cost().bytes_accessed.map(|bytes| bytes.saturating_sub(self.cost().background[1].into())))
    }

    /// The bus bandwidth of a collective, as NCCL's benchmarks define it.
    pub fn bus_bytes_per_s(&self) -> Option<f64> {
        self.cost().bus_bytes.filter(|_| self.total_ps > 0).map(|bytes| bytes as f64 * 1e12 / self.total_ps as f64)
    }

    /// Its floors, unless they are of too little of its time to say what limits it.
    pub fn telling_floors(&self) -> Option<Floors> {
        self.cost().floors.filter(|floors| 2 * floors.measured_ps >= self.self_ps)
    }

    /// The operations per byte.
    pub fn intensity(&self) -> Option<f64> {
        Some(self.cost().flops? as f64 / self.cost().bytes_accessed.filter(|&bytes| bytes > 0)? as f64)
    }

    fn add_times(&mut self, other: &Self) {
        self.occurrences = self.occurrences.saturating_add(other.occurrences);
        self.total_ps += other.total_ps;
        self.self_ps += other.self_ps;
        self.self_error_ps += other.self_error_ps;
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.add_times(other);
        if let Some(cost) = &other.cost {
            self.cost.get_or_insert_with(|| Cost::UNKNOWN.into()).add(cost);
        }
    }

    /// Adds an op to a sum of different ops, in which a loop's cost is already that of its body.
    pub(in crate::convert) fn add_op(&mut self, op: &Op, time: &Self) {
        if op.is_container() { self.add_times(time) } else { self.add(time) }
    }

    /// The sums of one site. Of its executions, `kept` in `counted` are real.
    pub(super) fn of_site(site: &Site, tally: &Tally, (kept, counted): (u64, u64), roof: &Roof) -> Self {
        let executions = tally.executions;
        // An event that the window cuts counts with the part of its cost that fits the part of its time.
        let inside = |whole: u128| match tally.cut_ps {
            0 => whole,
            cut_ps => (whole as f64 * tally.total_ps as f64 / (tally.total_ps + cut_ps) as f64).round() as u128,
        };
        let all = |each: u64| {
            inside((u128::from(each) * u128::from(executions)).saturating_mul(kept.into()) / u128::from(counted))
        };
        let work = site.work.as_deref().copied().unwrap_or_default();
        let copied = work.bytes_copied.map(|bytes| inside(u128::from(bytes) * u128::from(tally.events)));
        let flops = work.flops.map(all);
        let bytes_accessed = work.bytes_accessed.map(all).or(copied);
        let is_timed = flops.or(bytes_accessed).is_some() && !work.is_in_background;
        let in_background = |amount: Option<u128>| {
            amount.filter(|_| !is_timed).map_or(0, |amount| amount.try_into().unwrap_or(u64::MAX))
        };
        let floors = work.roofline.filter(|_| is_timed).and_then(|load| {
            roof.floors(tally.total_ps, all(load.flops) as f64, all(load.memory_bytes) as f64, load.peak_type)
        });
        let cost = Cost {
            flops,
            bytes_accessed,
            costed_ps: if is_timed { tally.total_ps } else { 0 },
            background: [flops, bytes_accessed].map(in_background),
            floors,
            product_type: work.product_type,
            collective_bytes: work.transfer.map(|transfer| all(transfer.bytes as u64)),
            bus_bytes: work
                .transfer
                .filter(|_| !work.is_in_background)
                .and_then(|transfer| Some(all(transfer.bus_bytes? as u64))),
        };
        Self {
            occurrences: executions,
            total_ps: tally.total_ps,
            self_ps: tally.self_ps,
            self_error_ps: tally.self_error_ps(),
            cost: (cost != Cost::UNKNOWN).then(|| cost.into()),
        }
    }

    /// The sums of a GPU op from those of its kernels.
    pub(super) fn of_kernels(op: &Op, kernels: &[(Site, Tally)], roof: &Roof) -> Self {
        let mut launches = HashMap::<&str, u64>::default();
        let mut counted = 0_u64;
        for (site, tally) in kernels {
            let count = launches.entry(site.kernel.as_ref().map_or("", |kernel| &kernel.name)).or_default();
            *count = count.saturating_add(tally.events);
            counted = counted.saturating_add(tally.executions);
        }
        // An execution looks like several if it spans streams, or if another thread's kernels come between its own. An
        // op that launches the same kernels each time ran no more often than they did. An instruction always does, a
        // node of a graph does if the counts fit, and an eager op, which is named for its type, stands for many calls.
        let mut counts: Vec<u64> = launches.into_values().collect();
        counts.sort_unstable();
        let least = counts[0];
        let counts_fit = counts.iter().all(|count| count % least == 0);
        let is_regular = op.kind == OpKind::Hlo || (counts_fit && op.category.as_ref() != Some(&op.name));
        // A kernel that ran once may belong to the first execution alone, unless most of them did.
        let bound = if counts_fit && least > 1 { least } else { counts[counts.len() / 2] };
        let occurrences = if is_regular { counted.min(bound) } else { counted };
        let mut time = Self::default();
        for (site, tally) in kernels {
            time.add(&Self::of_site(site, tally, (occurrences.max(1), counted.max(1)), roof));
        }
        Self { occurrences, ..time }
    }
}
