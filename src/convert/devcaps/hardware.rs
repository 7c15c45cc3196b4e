//! The makers' published figures. Rates are dense, and a multiply-add counts as two operations.

use super::Capabilities;
use crate::hlo::DataType;
use crate::xplane::PlaneKind;

/// Operations per core and cycle in the order of [`DataType::ALL`], on the fastest unit. 0 is not supported.
type Rates = [u32; 8];

#[rustfmt::skip]
const NVIDIA: &[((u64, u64), &str, Rates)] = &[
    //                            fp64 fp32  tf32  fp16  bf16    fp8   int8    fp4
    ((2, 0),  "Fermi",           [  32,  64,    0,    0,    0,     0,     0,     0]),
    ((3, 0),  "Kepler",          [  16, 384,    0,    0,    0,     0,     0,     0]),
    ((3, 5),  "Kepler",          [ 128, 384,    0,    0,    0,     0,     0,     0]),
    ((5, 0),  "Maxwell",         [   8, 256,    0,    0,    0,     0,     0,     0]),
    ((6, 0),  "Pascal",          [  64, 128,    0,  256,    0,     0,     0,     0]),
    ((6, 1),  "Pascal",          [   8, 256,    0,    4,    0,     0,  1024,     0]),
    ((7, 0),  "Volta",           [  64, 128,    0, 1024,    0,     0,   512,     0]),
    ((7, 5),  "Turing",          [   4, 128,    0, 1024,    0,     0,  2048,     0]),
    ((8, 0),  "Ampere",          [ 128, 128, 1024, 2048, 2048,     0,  4096,     0]),
    ((8, 6),  "Ampere",          [   4, 256,  512, 1024, 1024,     0,  2048,     0]),
    ((8, 7),  "Ampere",          [   4, 256, 1024, 2048, 2048,     0,  4096,     0]),
    ((8, 9),  "Ada Lovelace",    [   4, 256,  512, 1024, 1024,  2048,  2048,     0]),
    ((9, 0),  "Hopper",          [ 256, 256, 2048, 4096, 4096,  8192,  8192,     0]),
    ((10, 0), "Blackwell",       [ 128, 256, 4096, 8192, 8192, 16384, 16384, 32768]),
    ((10, 3), "Blackwell Ultra", [   4, 256, 4096, 8192, 8192, 16384,   512, 49152]),
    ((11, 0), "Blackwell",       [   4, 256, 4096, 8192, 8192, 16384, 16384, 32768]),
    ((12, 0), "Blackwell",       [   4, 256,  512, 1024, 1024,  2048,  2048,  4096]),
];

#[rustfmt::skip]
const AMD: &[(&str, &str, Rates)] = &[
    //                    fp64 fp32  tf32  fp16  bf16   fp8  int8    fp4
    ("gfx908", "CDNA",   [  64, 256,    0, 1024,  512,    0, 1024,     0]),
    ("gfx90a", "CDNA 2", [ 256, 256,    0, 1024, 1024,    0, 1024,     0]),
    ("gfx942", "CDNA 3", [ 256, 256, 1024, 2048, 2048, 4096, 4096,     0]),
    ("gfx950", "CDNA 4", [ 128, 256,    0, 4096, 4096, 8192, 8192, 16384]),
];

/// The architecture, the cores and the GiB of memory that single out a data-centre product.
const PRODUCTS: &[(&str, u64, std::ops::RangeInclusive<u64>, &str)] = &[
    ("Kepler", 13, 11..=12, "K80"),
    ("Pascal", 56, 11..=16, "P100"),
    ("Volta", 80, 15..=32, "V100"),
    ("Turing", 40, 14..=16, "T4"),
    ("Ampere", 108, 38..=80, "A100"),
    ("Ada Lovelace", 58, 21..=24, "L4"),
    ("Hopper", 114, 78..=80, "H100 PCIe"),
    ("Hopper", 132, 78..=80, "H100"),
    ("Hopper", 132, 138..=141, "H200"),
    ("Blackwell", 148, 176..=180, "B200"),
    ("CDNA", 120, 31..=32, "MI100"),
    ("CDNA 3", 228, 1..=128, "MI300A"),
    ("CDNA 3", 304, 190..=192, "MI300X"),
    ("CDNA 3", 304, 254..=256, "MI325X"),
];

/// Per plane: a spelling of the model, GiB of memory, GB/s of bandwidth, and bf16, fp8 and int8 TFLOP/s.
const TPUS: &[(&[&str], u64, u64, [f64; 3])] = &[
    (&["tpuv2"], 8, 300, [22.5, 0.0, 0.0]),
    (&["tpuv3"], 16, 450, [61.5, 0.0, 0.0]),
    (&["tpuv4"], 32, 1200, [275.0, 0.0, 275.0]),
    (&["tpuv5lite", "tpuv5e"], 16, 819, [197.0, 0.0, 393.0]),
    (&["tpuv5", "tpuv5p"], 95, 2765, [459.0, 0.0, 918.0]),
    (&["tpuv6lite", "tpuv6e"], 32, 1638, [918.0, 0.0, 1836.0]),
    (&["tpu7x", "tpuv7x", "tpuv7"], 96, 3690, [1153.5, 2307.0, 0.0]),
];

/// What is published about some recorded hardware.
#[derive(Default)]
pub(super) struct Known {
    pub vendor: Option<&'static str>,
    pub architecture: Option<&'static str>,
    pub model: Option<&'static str>,
    pub memory_bytes: Option<u64>,
    pub memory_bytes_per_s: Option<u64>,
    /// Whether the recorded bandwidth is known to be wrong.
    pub corrects_bandwidth: bool,
    pub peak_flops: Vec<(DataType, f64)>,
}

impl Known {
    /// Hardware without quick 16-bit arithmetic does it in 32 bits.
    pub fn peak_flops_16_bit(&self) -> Option<f64> {
        let peaks =
            self.peak_flops.iter().filter(|(kind, _)| matches!(kind, DataType::Fp32 | DataType::Fp16 | DataType::Bf16));
        peaks.map(|(_, peak)| *peak).reduce(f64::max)
    }
}

pub(super) fn look_up(kind: PlaneKind, recorded: &Capabilities) -> Known {
    if kind == PlaneKind::Tpu { tpu(recorded) } else { gpu(recorded) }
}

fn tpu(recorded: &Capabilities) -> Known {
    let name = recorded.model.as_deref().unwrap_or_default().to_lowercase().replace(' ', "");
    let vendor = Some("Google");
    let Some(&(_, gibibytes, gigabytes_per_s, teraflops)) =
        TPUS.iter().find(|(names, ..)| names.contains(&name.as_str()))
    else {
        let peak_flops = recorded.peak_flops.map(|peak| (DataType::Bf16, peak)).into_iter().collect();
        return Known { vendor, peak_flops, ..Known::default() };
    };
    // A plane can be one of a chip's two cores, so a recorded peak sets the scale.
    let scale = recorded.peak_flops.map_or(1e12, |peak| peak / teraflops[0]);
    let peaks =
        [DataType::Bf16, DataType::Fp8, DataType::Int8].into_iter().zip(teraflops).filter(|(_, rate)| *rate > 0.0);
    Known {
        vendor,
        memory_bytes: Some(gibibytes << 30),
        memory_bytes_per_s: Some(gigabytes_per_s * 1_000_000_000),
        peak_flops: peaks.map(|(kind, rate)| (kind, (rate * scale).round())).collect(),
        ..Known::default()
    }
}

fn gpu(recorded: &Capabilities) -> Known {
    let gfx = match (recorded.model.as_deref(), recorded.compute_capability) {
        (Some(name), _) if name.starts_with("gfx") => name.split(':').next(),
        (_, Some((9, 4))) => Some("gfx942"),
        (_, Some((9, 5))) => Some("gfx950"),
        _ => None,
    };
    // Files from before 2021 have no vendor, and only the CUDA tracer recorded capabilities then.
    let vendor = match (recorded.vendor.as_deref(), gfx, recorded.compute_capability) {
        (Some(vendor), ..) => ["Nvidia", "AMD"].into_iter().find(|known| known.eq_ignore_ascii_case(vendor)),
        (None, Some(_), _) => Some("AMD"),
        (None, None, version) => version.map(|_| "Nvidia"),
    };
    let generation = match (vendor, recorded.compute_capability) {
        (Some("AMD"), _) => AMD.iter().find(|(name, ..)| Some(*name) == gfx).map(|(_, name, rates)| (*name, rates)),
        // An unlisted minor version is a variant of the one below it. An unlisted major version is unknown.
        (Some(_), Some(version)) => {
            let mut lower = NVIDIA.iter().filter(|(known, ..)| known.0 == version.0 && known.1 <= version.1);
            lower.next_back().map(|(_, name, rates)| (*name, rates))
        }
        _ => None,
    };
    let Some((architecture, rates)) = generation else { return Known { vendor, ..Known::default() } };
    let model = PRODUCTS.iter().find(|(family, cores, gibibytes, _)| {
        (*family, Some(*cores)) == (architecture, recorded.cores)
            && recorded.memory_bytes.is_some_and(|bytes| gibibytes.contains(&(bytes >> 30)))
    });
    let cycles_per_s = recorded.cores.zip(recorded.clock_ghz).map(|(cores, ghz)| cores as f64 * (ghz * 1e9).round());
    let supported = DataType::ALL.into_iter().zip(rates).filter(|(_, rate)| **rate > 0);
    // The tracer reckons two transfers per memory clock. The HBM3 of an MI300X or MI325X makes four.
    let is_halved = |bandwidth: &u64| architecture == "CDNA 3" && recorded.cores == Some(304) && *bandwidth < 4 << 40;
    let memory_bytes_per_s = recorded.memory_bytes_per_s.filter(is_halved).map(|half| 2 * half);
    Known {
        vendor,
        architecture: Some(architecture),
        model: model.map(|(.., name)| *name),
        memory_bytes: None,
        memory_bytes_per_s,
        corrects_bandwidth: memory_bytes_per_s.is_some(),
        peak_flops: supported.filter_map(|(kind, &rate)| Some((kind, cycles_per_s? * f64::from(rate)))).collect(),
    }
}
