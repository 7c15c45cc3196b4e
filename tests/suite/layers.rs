//! Time and memory by the parts of a model.

use serde_json::{Value, json};
use xprof::xplane::SpaceBuilder;
use xprof::xplane::StatType::*;

use crate::built::in_module;
use crate::module_builder::{F32, ModuleBuilder, array};
use crate::support::{US, columns, fixture, json, json_of};

/// Four kernels of 100, 200, 300 and 400 µs. The last is a fusion named for `norm`, of which three quarters are `mlp`'s.
fn model() -> SpaceBuilder {
    let vector = array(F32, &[1000]);
    let mut module = ModuleBuilder::default();
    let mut value = module.add("inner", "parameter", &vector, &[]);
    for (name, scope) in [("a", "mlp"), ("b", "mlp"), ("c", "mlp"), ("d", "norm")] {
        value = module.add(name, "tanh", &vector, &[value]);
        module.comes_from(&format!("jit(step)/jvp(block_0)/{scope}/tanh"), 1);
    }
    let fused = module.close("fused");
    value = module.add("x", "parameter", &vector, &[]);
    for (name, op_name) in [
        ("forward", "jit(step)/jvp(block_0)/while/body/attn/tanh"),
        ("backward", "jit(step)/transpose(jvp(block_1))/attn/tanh"),
        ("again", "jit(step)/transpose(jvp(block_1))/checkpoint/rematted_computation/attn/tanh"),
    ] {
        value = module.add(name, "tanh", &vector, &[value]);
        module.comes_from(op_name, 2);
    }
    module.add("fusion", "fusion", &vector, &[value]);
    module.comes_from("jit(step)/jvp(block_0)/norm/tanh", 1);
    module.last().fusion_kind = "kLoop".into();
    module.last().called_computation_ids = vec![fused];
    module.close("main");
    let mut profile = SpaceBuilder::new();
    profile.module("jit_step", 7, &module.to_bytes("jit_step"));
    for (nth, name) in (1..).zip(["forward", "backward", "again", "fusion"]) {
        let mut stream = profile.gpu(0).line(1, "Stream");
        in_module(stream.event(name, 1000 * nth * US, 100 * nth * US).stat(CorrelationId, nth), name);
    }
    profile
}

#[test]
fn numbered_layers_are_one_row_and_a_fusion_is_shared_by_its_cost() {
    let layers = json_of(&model(), &["op-stats", "--by=layer"]);
    let expected = json!([
        ["block_*", 1000 * US, 0, 400 * US],
        ["block_*/attn", 600 * US, 600 * US, 0],
        ["block_*/mlp", 300 * US, 300 * US, 300 * US],
        ["block_*/norm", 100 * US, 100 * US, 100 * US],
    ]);
    assert_eq!(columns(&layers, &["name", "total_ps", "self_ps", "estimated_ps"]), expected);
    let phases = json!({"forward": 100 * US, "backward": 200 * US, "recompute": 300 * US, "other": 0});
    assert_eq!(layers["rows"][1]["phase_ps"], phases);
    let by_phase = json_of(&model(), &["op-stats", "--by=phase"]);
    let expected = json!([
        ["forward", 500 * US, 5000],
        ["backward", 200 * US, 1000],
        ["recompute", 300 * US, 1000],
        ["other", 0, null]
    ]);
    assert_eq!(columns(&by_phase, &["name", "self_ps", "flops"]), expected);
}

#[test]
fn a_filter_sees_the_scopes_within_a_fusion_and_exclude_is_its_opposite() {
    let names = |flag: &str| columns(&json_of(&model(), &["op-stats", flag]), &["name"]);
    assert_eq!(names("--filter=mlp"), json!([["fusion"]]));
    assert_eq!(names("--exclude=mlp"), json!([["again"], ["backward"], ["forward"]]));
}

#[test]
fn a_filter_picks_phases_and_layers_by_their_own_names() {
    let times = |by: &str, flag: &str| columns(&json_of(&model(), &["op-stats", by, flag]), &["self_ps"]);
    assert_eq!(times("--by=phase", "--filter=^recompute$"), json!([[0], [0], [300 * US], [0]]));
    assert_eq!(times("--by=phase", "--exclude=^recompute$"), json!([[500 * US], [200 * US], [0], [0]]));
    let mlp = |flag| columns(&json_of(&model(), &["op-stats", "--by=layer", flag]), &["total_ps"]);
    assert_eq!(mlp(r"--filter=^block_\*/mlp$"), mlp("--filter=^block_[0-9]+/mlp$"));
    assert_ne!(mlp(r"--filter=^block_\*/mlp$"), json!([]));
    let peaks = ["--peak-flops=1e12", "--peak-bandwidth=1e9", &fixture("jax-cpu")];
    let share = |by| json(&[&["op-stats", by][..], &peaks].concat())["flop_utilization"].as_f64().unwrap();
    assert_eq!(share("--by=layer"), share("--by=op"));
    let unmatched = json_of(&model(), &["op-stats", "--by=layer", "--filter=nowhere"]);
    assert_eq!(unmatched["rows"], json!([]));
    crate::support::assert_contains(&unmatched["notes"].to_string(), "nowhere");
}

#[test]
fn each_view_of_the_devices_adds_up_to_their_time_and_can_be_compared() {
    for profile in ["jax-cpu", "built-gpu", "built-tpu"].map(fixture) {
        for view in ["--by=stack", "--by=layer", "--by=phase"] {
            let report = json(&["op-stats", &profile, view]);
            let on_devices = report["rows"].as_array().unwrap().iter().filter(|row| row["side"] == "device");
            assert_eq!(on_devices.map(|row| row["self_ps"].as_u64().unwrap()).sum::<u64>(), report["device_self_ps"]);
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let baseline = folder.path().join("base.json");
    let baseline = baseline.to_str().unwrap();
    crate::support::stdout(&["diff", &fixture("built-gpu"), "--save-baseline", baseline]);
    for (view, name, time_ps) in [
        ("--by=layer", "mlp", 2 * 385 * US),
        ("--by=phase", "other", 2 * 530 * US),
        ("--by=collective", "all-reduce of 33554432 B among 2", 210 * US),
        // The three steps that lead to another wait for 200, 200 and 900 µs.
        ("--by=stack", "train > IteratorGetNextOp::DoCompute (host)", 1300 * US / 3),
    ] {
        let changes = columns(&json(&["diff", baseline, &fixture("built-gpu"), view]), &["name", "base_ps", "new_ps"]);
        assert!(changes.as_array().unwrap().contains(&json!([name, time_ps, time_ps])), "{changes}");
    }
}

#[test]
fn the_peak_has_parameters_apart_from_inputs() {
    let report =
        json(&["memory", "tests/fixtures/faults/not-donated.xplane.pb.zst", "--by=layer", "--filter=jit_step"]);
    let row =
        |name: &str| -> &Value { report["rows"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap() };
    assert_eq!(row("dense")["parameter_bytes"], 4 * 2048 * 2560);
    assert_eq!(row("(no scope)")["input_bytes"], 4 * 256 * 2048);
}

#[test]
fn a_python_call_that_is_under_way_at_the_stop_lasts_until_then() {
    let mut profile = SpaceBuilder::new();
    let start_ns = 1_800_000_000_000_000_000;
    profile.capture_time(start_ns, start_ns + 1_000_000);
    let mut thread = profile.host().line(1, "python");
    thread.event("$job.py:1 train", 100 * US, 90_000 * US);
    thread.event("$job.py:5 load", 200 * US, 300 * US);
    thread.event("$job.py:5 load", 900 * US, 89_100 * US);
    let report = json_of(&profile, &["op-stats", "--by=stack"]);
    assert_eq!(columns(&report, &["total_ps", "self_ps"]), json!([[900 * US, 500 * US], [400 * US, 400 * US]]));
}
