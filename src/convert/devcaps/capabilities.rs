//! A device's capabilities as the stats of its plane.

use std::borrow::Cow;

use anyhow::{Context, Result, bail};

use crate::xplane::StatType::{self, *};
use crate::xplane::{Plane, PlaneBuilder, PlaneKind, Value};

/// What a profile states about a device.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Capabilities {
    /// `Nvidia` or `AMD`.
    pub vendor: Option<String>,
    /// Such as `NVIDIA H100 80GB HBM3`, `gfx942` or `TPU v6 Lite`.
    pub model: Option<String>,
    /// SMs or compute units.
    pub cores: Option<u64>,
    /// Stored in whole kHz.
    pub clock_ghz: Option<f64>,
    /// The size of its memory.
    pub memory_bytes: Option<u64>,
    /// The bandwidth of its memory.
    pub memory_bytes_per_s: Option<u64>,
    /// The major and minor version.
    pub compute_capability: Option<(u64, u64)>,
    /// Dense 16-bit operations per second.
    pub peak_flops: Option<f64>,
}

const KHZ_PER_GHZ: f64 = 1e6;

/// The figures that a plane states outright, and that no data sheet replaces. A GPU's tracer writes neither.
pub(super) struct Stated {
    pub clock_ghz: Option<f64>,
    pub memory_bytes_per_s: Option<u64>,
}

impl Stated {
    pub fn read(plane: &Plane) -> Result<Self> {
        let [clock_khz, gigabytes_per_s] = plane
            .stat_names()?
            .pick(plane.stats(), [StatedClockRateKhz, PeakHbmGigabytesPerS])?
            .map(|value| value.number().filter(|&number| number > 0.0));
        Ok(Self {
            clock_ghz: clock_khz.map(|khz| khz / KHZ_PER_GHZ),
            memory_bytes_per_s: gigabytes_per_s.map(gigabytes_to_bytes),
        })
    }
}

fn gigabytes_to_bytes(gigabytes: f64) -> u64 {
    (gigabytes * 1e9).round().max(1.0) as u64
}

impl Capabilities {
    /// The keys that [`set`](Self::set) takes.
    pub const KEYS: &str =
        "vendor, model, cores, clock_ghz, memory_bytes, memory_bytes_per_s, compute_capability, peak_flops";

    /// Reads them from a plane. A figure of 0 is one that the tracer could not find out.
    pub fn read(plane: &Plane) -> Result<Self> {
        let names = plane.stat_names()?;
        let [vendor, gpu_name, tpu_name] = names
            .pick(plane.stats(), [DeviceVendor, GpuDeviceName, DeviceTypeString])?
            .map(|value| value.text().map(Cow::into_owned));
        let [major, minor] = names.pick(plane.stats(), [ComputeCapMajor, ComputeCapMinor])?.map(Value::amount);
        let [cores, memory_bytes, bytes_per_s] = names
            .pick(plane.stats(), [CoreCount, MemorySize, MemoryBandwidth])?
            .map(|value| value.amount().filter(|&amount| amount > 0));
        let [clock_khz, teraflops, gigabytes_per_s] = names
            .pick(plane.stats(), [ClockRateKhz, PeakTeraflops, PeakHbmGigabytesPerS])?
            .map(|value| value.number().filter(|&number| number > 0.0));
        Ok(Self {
            vendor,
            model: gpu_name.or(tpu_name),
            cores,
            clock_ghz: clock_khz.map(|khz| khz / KHZ_PER_GHZ),
            memory_bytes,
            memory_bytes_per_s: bytes_per_s.or(gigabytes_per_s.map(gigabytes_to_bytes)),
            compute_capability: major.filter(|&major| major > 0).map(|major| (major, minor.unwrap_or(0))),
            peak_flops: teraflops.map(|teraflops| (teraflops * 1e12).round()),
        })
    }

    /// Writes those that are known to a plane.
    pub fn write(&self, plane: &mut PlaneBuilder) {
        for (key, value) in self.to_stats(plane.kind()) {
            plane.stat(key, value);
        }
    }

    /// Those that are known, with the keys and types that the tracer of such a plane uses.
    pub fn to_stats(&self, kind: PlaneKind) -> Vec<(StatType, Value<'_>)> {
        let int = |amount: u64| Value::Int(amount.try_into().unwrap_or(i64::MAX));
        let is_tpu = kind == PlaneKind::Tpu;
        let stats = [
            (DeviceVendor, self.vendor.as_deref().map(Value::from)),
            (if is_tpu { DeviceTypeString } else { GpuDeviceName }, self.model.as_deref().map(Value::from)),
            (CoreCount, self.cores.map(int)),
            (ClockRateKhz, self.clock_ghz.map(|ghz| int((ghz * KHZ_PER_GHZ).round() as u64))),
            (MemorySize, self.memory_bytes.map(Value::Uint)),
            (MemoryBandwidth, self.memory_bytes_per_s.map(Value::Uint)),
            (PeakHbmGigabytesPerS, self.memory_bytes_per_s.filter(|_| is_tpu).map(|bytes| (bytes as f64 / 1e9).into())),
            (ComputeCapMajor, self.compute_capability.map(|(major, _)| int(major))),
            (ComputeCapMinor, self.compute_capability.map(|(_, minor)| int(minor))),
            (PeakTeraflops, self.peak_flops.map(|flops| (flops / 1e12).into())),
        ];
        stats.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }

    /// The stats of [`to_stats`](Self::to_stats), and those that mark a GPU's clock and bandwidth as [`Stated`].
    pub(super) fn to_stated_stats(&self, kind: PlaneKind) -> Vec<(StatType, Value<'_>)> {
        let mut stats = self.to_stats(kind);
        if kind == PlaneKind::Gpu {
            stats.extend(self.clock_ghz.map(|ghz| (StatedClockRateKhz, (ghz * KHZ_PER_GHZ).round().into())));
            stats.extend(self.memory_bytes_per_s.map(|bytes| (PeakHbmGigabytesPerS, (bytes as f64 / 1e9).into())));
        }
        stats
    }

    /// Sets one from text such as `cores=132`, `memory_bytes=80GiB` or `peak_flops=989e12`.
    pub fn set(&mut self, assignment: &str) -> Result<()> {
        let (key, value) =
            assignment.split_once('=').with_context(|| format!("expected KEY=VALUE with a key of: {}", Self::KEYS))?;
        let key = key.trim().replace('-', "_");
        let value = value.trim();
        let whole = |units: &[&str]| {
            let number = parse_quantity(value, units).filter(|number| *number >= 1.0 && *number < 2f64.powi(63));
            let number = number.filter(|number| !units.is_empty() || number.fract() == 0.0);
            number
                .map(|number| number.round() as u64)
                .with_context(|| format!("'{value}' is not a positive whole number"))
        };
        match key.as_str() {
            "vendor" | "model" if value.is_empty() => bail!("the {key} is empty"),
            "vendor" => {
                let known = ["Nvidia", "AMD", "Google"].into_iter().find(|known| known.eq_ignore_ascii_case(value));
                self.vendor = Some(known.unwrap_or(value).into());
            }
            "model" => self.model = Some(value.into()),
            "cores" => self.cores = Some(whole(&[])?),
            "memory_bytes" => self.memory_bytes = Some(whole(&["B"])?),
            "memory_bytes_per_s" => self.memory_bytes_per_s = Some(whole(&["B/s"])?),
            "peak_flops" => self.peak_flops = Some(whole(&["FLOP/s", "FLOPS"])? as f64),
            "clock_ghz" => {
                let ghz = value.trim_end_matches("GHz").trim().parse().ok().filter(|ghz| (1e-6..100.0).contains(ghz));
                self.clock_ghz = Some(ghz.with_context(|| format!("'{value}' is not a clock in GHz, such as 1.98"))?);
            }
            "compute_capability" => {
                let (major, minor) = value.split_once('.').unwrap_or((value, "0"));
                let version = major.parse().ok().filter(|major| (1..50).contains(major)).zip(minor.parse().ok());
                self.compute_capability =
                    Some(version.with_context(|| format!("'{value}' is not a version such as 9.0"))?);
            }
            _ => bail!("'{key}' is not a capability; the keys are: {}", Self::KEYS),
        }
        Ok(())
    }
}

/// A number with an optional decimal or binary prefix and one of `units`, as in `3.35 TB/s`.
pub fn parse_quantity(text: &str, units: &[&str]) -> Option<f64> {
    let text = units.iter().find_map(|unit| text.strip_suffix(unit)).unwrap_or(text);
    let (text, base) = text.strip_suffix('i').map_or((text, 1000_f64), |text| (text, 1024.0));
    let prefix =
        (1..).zip(['K', 'M', 'G', 'T', 'P']).find_map(|(power, prefix)| Some((text.strip_suffix(prefix)?, power)));
    let (number, power) = prefix.unwrap_or((text, 0));
    Some(number.trim().parse::<f64>().ok()? * base.powi(power))
}
