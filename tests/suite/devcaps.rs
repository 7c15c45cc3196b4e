//! Capabilities and peaks, checked against the makers' data sheets.

use serde_json::json;
use xprof::convert::devcaps::Capabilities;
use xprof::xplane::StatType::*;
use xprof::xplane::{Source, Space, SpaceBuilder};

use crate::support::{assert_contains, columns, fixture, json, json_of, refusal, stdout};

fn gpu(vendor: Option<&str>, version: (u64, u64), cores: u64, clock_ghz: f64, gibibytes: u64) -> Capabilities {
    let (vendor, compute_capability) = (vendor.map(Into::into), Some(version));
    let (cores, clock_ghz, memory_bytes) = (Some(cores), Some(clock_ghz), Some(gibibytes << 30));
    Capabilities { vendor, compute_capability, cores, clock_ghz, memory_bytes, ..Capabilities::default() }
}

fn report(capabilities: &Capabilities) -> serde_json::Value {
    let mut profile = SpaceBuilder::new();
    capabilities.write(profile.gpu(0));
    json_of(&profile, &["devcaps"])
}

#[test]
fn peaks_agree_with_data_sheets() {
    for (capabilities, model, teraflops) in [
        (gpu(None, (7, 0), 80, 1.53, 15), "V100", 125.0),
        (gpu(None, (7, 5), 40, 1.59, 15), "T4", 65.0),
        (gpu(Some("Nvidia"), (8, 0), 108, 1.41, 39), "A100", 312.0),
        (gpu(Some("Nvidia"), (8, 9), 58, 2.04, 22), "L4", 121.0),
        (gpu(Some("Nvidia"), (9, 0), 132, 1.83, 79), "H100", 989.0),
        (gpu(Some("Nvidia"), (10, 0), 148, 1.86, 178), "B200", 2250.0),
        (gpu(Some("Nvidia"), (12, 0), 170, 2.407, 31), "Blackwell", 419.0),
        (gpu(Some("AMD"), (9, 4), 304, 2.1, 191), "MI300X", 1307.0),
    ] {
        let row = &report(&capabilities)["rows"][0];
        assert_eq!(row["model"], model);
        assert!((row["peak_flops"].as_f64().unwrap() / 1e12 / teraflops - 1.0).abs() < 0.005, "{row}");
        assert_eq!([&row["origin"]["peak_flops"], &row["origin"]["cores"]], ["looked_up", "recorded"]);
    }
}

#[test]
fn unknown_hardware_has_no_peak() {
    for capabilities in [gpu(Some("Nvidia"), (14, 0), 100, 1.0, 8), gpu(Some("AMD"), (9, 0), 104, 1.7, 64)] {
        let report = report(&capabilities);
        assert_eq!(columns(&report, &["peak_flops", "ridge_flops_per_byte"]), json!([[null, null]]));
        assert_contains(&report["notes"].to_string(), "--set peak_flops");
    }
}

#[test]
fn the_ridge_point_of_an_mi300x_uses_its_true_bandwidth() {
    let recorded =
        Capabilities { memory_bytes_per_s: Some(2_662_400_000_000), ..gpu(Some("AMD"), (9, 4), 304, 2.1, 191) };
    let row = &report(&recorded)["rows"][0];
    assert_eq!(
        [&row["memory_bytes_per_s"], &row["peak_memory_bytes_per_s"]],
        [2_662_400_000_000_u64, 5_324_800_000_000]
    );
    assert_eq!(row["ridge_flops_per_byte"].as_f64().unwrap().round(), 246.0);
}

#[test]
fn capabilities_read_back_as_written() {
    let written = Capabilities {
        model: Some("X".into()),
        memory_bytes_per_s: Some(1_555_200_000_000),
        peak_flops: Some(311.86944e12),
        ..gpu(Some("Nvidia"), (8, 0), 108, 1.41, 40)
    };
    let mut profile = SpaceBuilder::new();
    written.write(profile.gpu(0));
    written.write(profile.tpu(0));
    let space = Space::open(Source::from(profile.to_bytes())).unwrap();
    space.planes.iter().for_each(|plane| assert_eq!(Capabilities::read(plane).unwrap(), written));
    let names = space.planes[0].stat_names().unwrap();
    assert_eq!(names.pick(space.planes[0].stats(), [ClockRateKhz]).unwrap(), [1_410_000.into()]);
}

#[test]
fn set_changes_the_selected_devices_and_nothing_else() {
    let directory = tempfile::tempdir().unwrap();
    let (input, fixed) = (fixture("built-gpu"), directory.path().join("fixed.xplane.pb"));
    let fixed = fixed.to_str().unwrap();
    stdout(&[
        "devcaps",
        &input,
        "--device",
        "1",
        "--set",
        "cores=114,memory_bytes=40GiB",
        "--set",
        "peak_flops=7.5e14",
        "-o",
        fixed,
    ]);
    let report = json(&["devcaps", fixed, "--top", "2"]);
    assert_eq!(columns(&report, &["cores", "memory_bytes"]), json!([[132, 85_028_896_768_u64], [114, 40_u64 << 30]]));
    assert_eq!(report["rows"][1]["peak_flops"], 7.5e14);
    assert_eq!(json(&["inspect", "--events", fixed]), json(&["inspect", "--events", &input]));

    assert_contains(&refusal(&["devcaps", &input, "--set", "core=1", "-o", fixed]), "the keys are");
    assert_contains(&refusal(&["devcaps", &input, "--set", "clock_ghz=1410000", "-o", fixed]), "in GHz");
    assert_contains(&refusal(&["devcaps", &input, "--set", "cores=1"]), "--output");
    assert_contains(&refusal(&["devcaps", &fixture("jax-cpu"), "--set", "cores=1", "-o", fixed]), "no GPU or TPU");
    assert_eq!(json(&["devcaps", fixed, "--top", "2"]), report);
}
