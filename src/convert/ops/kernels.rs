//! The time of each GPU kernel and launch shape.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::{PlaneOps, Tallies, Tally};
use crate::convert::notes::{Note, Notes};
use crate::run::{Host, Run};
use crate::timeline::{Op, OpKind, Site, Timeline, detail};
use crate::xplane::{Plane, PlaneKind};

/// The kernels of a run.
#[derive(Clone, Debug)]
pub struct KernelStats {
    /// By falling total time.
    pub kernels: Vec<KernelTime>,
    /// The time of all kernels, whether they pass the filter or not.
    pub total_ps: u128,
    /// What the user should know about these figures.
    pub notes: Vec<Note>,
}

/// The launches of one kernel with the same parameters.
#[derive(Clone, Debug)]
pub struct KernelTime {
    /// As recorded.
    pub name: String,
    /// How it was launched.
    pub launch: Launch,
    /// The share of an SM's threads that it can use, in percent.
    pub occupancy_percent: Option<f64>,
    /// Whether its name is that of a kernel for tensor cores (matrix cores on AMD); `None` if the name cannot tell.
    pub uses_tensor_cores: Option<bool>,
    /// Whether it belongs to a matrix product or a convolution, which could use them.
    pub tensor_core_eligible: bool,
    /// The ops that launched it, sorted.
    pub ops: Vec<Op>,
    /// The number of launches.
    pub occurrences: u64,
    /// Their total time.
    pub total_ps: u128,
    /// The shortest.
    pub min_ps: Option<u64>,
    /// The longest.
    pub max_ps: Option<u64>,
}

/// The parameters of a launch, as far as they were recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Launch {
    /// The blocks in each dimension.
    pub grid: Option<[u64; 3]>,
    /// The threads of a block in each dimension.
    pub block: Option<[u64; 3]>,
    /// The registers of each thread.
    pub registers: Option<u32>,
    /// The static and dynamic shared memory of each block.
    pub shared_memory_bytes: Option<u64>,
}

impl Launch {
    fn parse(details: &str) -> Self {
        let dimensions = |key| {
            let sizes: Option<Vec<u64>> = detail(details, key)?.split(',').map(|size| size.parse().ok()).collect();
            sizes?.try_into().ok()
        };
        let number = |key| detail(details, key)?.parse::<u64>().ok();
        // Some ROCm tracers write uninitialised memory for the registers and the static shared memory.
        let registers = number("regs");
        let is_garbage = number("regs").is_some_and(|count| count > 1024);
        let shared = ["static_shared", "dynamic_shared", "shm", "group_mem"].into_iter().filter_map(number);
        Self {
            grid: dimensions("grid"),
            block: dimensions("block"),
            registers: registers.filter(|_| !is_garbage).map(|count| count as u32),
            shared_memory_bytes: shared.reduce(u64::saturating_add).filter(|_| !is_garbage),
        }
    }
}

#[derive(Default)]
struct Sums {
    tally: Tally,
    is_users_own: bool,
    occupancy_percent: Option<f64>,
    is_eligible: bool,
    ops: BTreeSet<Op>,
}

impl Sums {
    fn merge(&mut self, other: Self) {
        self.tally.add(&other.tally);
        self.is_users_own |= other.is_users_own;
        self.occupancy_percent = self.occupancy_percent.into_iter().chain(other.occupancy_percent).reduce(f64::max);
        self.is_eligible |= other.is_eligible;
        self.ops.extend(other.ops);
    }
}

/// Adds up the GPU kernels of a run. Copies that are not kernels are left to [`op_stats`](super::op_stats).
pub fn kernel_stats(run: &Run) -> Result<KernelStats> {
    let read_host = |host: &Host| {
        let timeline = Timeline::of_planes(host, |plane: &Plane| {
            plane.kind() == PlaneKind::Gpu && host.wants_device(&plane.name)
        })?;
        let planes: Vec<_> =
            timeline.scan(|plane| Ok(Tallies::fold(host, plane)))?.into_iter().map(Tallies::finish).collect();
        let mut sums = KernelSums::of_host(&timeline, &planes);
        sums.notes.merge(Notes::of_host(host)?);
        Ok(sums)
    };
    let mut all = KernelSums::default();
    run.map_hosts(read_host, |host| all.merge(host))?;
    Ok(all.finish(run))
}

/// The kernels of the hosts that have been read so far.
#[derive(Default)]
pub(in crate::convert) struct KernelSums {
    by_launch: BTreeMap<(String, Launch), Sums>,
    notes: Notes,
}

impl KernelSums {
    /// `planes` are the sums of [`Tallies`] for the planes of the timeline.
    pub fn of_host(timeline: &Timeline, planes: &[PlaneOps]) -> Self {
        let mut all = Self::default();
        for (plane, ops) in timeline.planes.iter().zip(planes).filter(|(plane, _)| plane.kind == PlaneKind::Gpu) {
            all.notes.extend(ops.skipped_aggregates.then_some(Note::AggregatesOutsideWindow));
            if ops.tallies.is_empty() {
                continue;
            }
            plane.with_sites(|sites| {
                for (site, tally) in sites.iter().zip(&ops.tallies).filter(|(_, tally)| tally.events > 0) {
                    all.add(site, *tally);
                }
            });
        }
        all
    }

    fn add(&mut self, site: &Site, tally: Tally) {
        let Some(kernel) = site.kernel.as_ref().filter(|kernel| kernel.is_launched()) else { return };
        let details = kernel.details.as_deref().unwrap_or_default();
        self.by_launch.entry((kernel.name.clone(), Launch::parse(details))).or_default().merge(Sums {
            tally,
            is_users_own: kernel.is_users_own,
            // A tracer that cannot work out the occupancy writes 0.
            occupancy_percent: detail(details, "occ_pct")
                .and_then(|text| text.parse().ok())
                .filter(|share| *share > 0.0),
            is_eligible: is_eligible(&site.op, kernel.einsum_equation.as_deref()),
            ops: BTreeSet::from_iter((site.op.kind != OpKind::Kernel).then(|| site.op.clone())),
        });
    }

    pub fn merge(&mut self, other: Self) {
        self.notes.merge(other.notes);
        if self.by_launch.is_empty() {
            self.by_launch = other.by_launch;
            return;
        }
        for (key, sums) in other.by_launch {
            self.by_launch.entry(key).or_default().merge(sums);
        }
    }

    pub fn finish(self, run: &Run) -> KernelStats {
        let Self { by_launch, mut notes } = self;
        let kernels = by_launch.into_iter().map(|((name, launch), sums)| {
            let uses_tensor_cores = uses_tensor_cores(&name).filter(|&does| does || !sums.is_users_own);
            KernelTime {
                name,
                launch,
                occupancy_percent: sums.occupancy_percent,
                uses_tensor_cores,
                tensor_core_eligible: sums.is_eligible || uses_tensor_cores == Some(true),
                ops: sums.ops.into_iter().collect(),
                occurrences: sums.tally.events,
                total_ps: sums.tally.total_ps,
                min_ps: sums.tally.min_ps,
                max_ps: sums.tally.max_ps,
            }
        });
        let mut kernels: Vec<KernelTime> = kernels.collect();
        kernels.sort_by_key(|kernel| std::cmp::Reverse(kernel.total_ps));
        let total_ps = kernels.iter().map(|kernel| kernel.total_ps).sum();
        notes.filter_rows(run, Note::NoKernels, &mut kernels, |kernel| {
            [&kernel.name].into_iter().chain(kernel.ops.iter().map(|op| &op.name)).map(String::as_str).collect()
        });
        KernelStats { kernels, total_ps, notes: notes.finish(run) }
    }
}

/// Libraries put the shape or the name of the matrix instruction in a kernel's name.
fn uses_tensor_cores(name: &str) -> Option<bool> {
    const INSTRUCTIONS: &str = "h884 s884 d884 h1688 s1688 c1688 16816 i8816 i16832 hmma imma wmma gmma umma mfma \
        tensorop xdlops _Xdl _xdl _MI16x _MI32x _MI4x";
    const FAMILIES: &str = "xmma nvjet_ flash_fwd flash_bwd flash_fprop flash_bprop FlashAttn fmha conv1x1 \
        conv2d_c1_k1 dgrad_1x1_stride_2x2 direct_group first_layer_wgrad_kernel";
    let has_any = |fragments: &str| fragments.split_whitespace().any(|fragment| name.contains(fragment));
    if has_any("_ffma _simt") {
        // The variants of those families for plain cores.
        Some(false)
    } else if has_any(INSTRUCTIONS) || has_any(FAMILIES) {
        Some(true)
    } else {
        // Triton decides at compile time, and names the kernel for the instruction alone.
        (!has_any("gemm_fusion triton")).then_some(false)
    }
}

fn is_eligible(op: &Op, einsum_equation: Option<&str>) -> bool {
    let has_two_operands = |equation: &str| equation.split("->").next().is_some_and(|inputs| inputs.contains(','));
    let framework_type = match op.kind {
        OpKind::Framework => op.category.as_deref(),
        _ => op.framework_op.as_deref().and_then(|path| path.rsplit('/').next()),
    };
    let products = ["MatMul", "Conv2D", "Conv3D", "Conv2dNative", "CudnnRNN", "XlaDot", "dot_general", "conv_general"];
    einsum_equation.is_some_and(has_two_operands)
        || framework_type.is_some_and(|op_type| products.iter().any(|product| op_type.contains(product)))
}
