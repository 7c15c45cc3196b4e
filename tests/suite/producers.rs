//! What is peculiar to the way in which each runtime records its work.

use serde_json::{Value, json};
use xprof::xplane::StatType::*;
use xprof::xplane::{EventBuilder, SpaceBuilder};

use crate::built::{in_module, tpu_job, tpu_op};
use crate::module_builder::{F32, ModuleBuilder, array};
use crate::support::{US, assert_contains, columns, command, json_of, succeeded, text};

/// Standard output and standard error, whatever the exit code.
fn all_output(profile: &SpaceBuilder, args: &[&str]) -> String {
    let output = command(args).arg("-").write_stdin(profile.to_bytes()).output().unwrap();
    text(&output.stdout) + &text(&output.stderr)
}

fn self_times(profile: &SpaceBuilder, flags: &[&str]) -> Value {
    columns(&json_of(profile, &[&["op-stats", "--sort=name"], flags].concat()), &["name", "occurrences", "self_ps"])
}

/// Two layers, each a library's product and a fusion. The fusions are alike, so XLA generates one kernel for both.
fn two_layers(is_in_call: bool) -> Vec<u8> {
    let matrix = array(F32, &[8, 8]);
    let mut module = ModuleBuilder::default();
    let bodies = ["first", "second"].map(|name| {
        let input = module.add(&format!("{name}_input"), "parameter", &matrix, &[]);
        module.add(&format!("{name}_tanh"), "tanh", &matrix, &[input]);
        module.close(name)
    });
    let mut value = module.add("x", "parameter", &matrix, &[]);
    for (layer, body) in (1..).zip(bodies) {
        value = module.add(&format!("gemm.{layer}"), "custom-call", &matrix, &[value]);
        module.last().custom_call_target = "__cublas$gemm".into();
        value = module.add(&format!("fusion.{layer}"), "fusion", &matrix, &[value]);
        module.last().fusion_kind = "kLoop".into();
        module.last().called_computation_ids = vec![body];
    }
    let layers = module.close("command_buffer");
    if is_in_call {
        let input = module.add("y", "parameter", &matrix, &[]);
        module.add("call.1", "call", &matrix, &[input]);
        module.last().called_computation_ids = vec![layers];
        module.close("main");
    }
    module.to_bytes("jit_step")
}

fn graph_job(is_in_call: bool, kernels: &[(&str, i64)]) -> SpaceBuilder {
    let mut profile = SpaceBuilder::new();
    profile.module("jit_step", 7, &two_layers(is_in_call));
    for (run, (place, (name, duration_ps))) in
        (0..3).flat_map(|run| (0..).zip(kernels).map(move |kernel| (run, kernel)))
    {
        let mut stream = profile.gpu(0).line(1, "Stream");
        in_module(
            stream.event(name, 1000 * run + 100 * place, *duration_ps),
            if is_in_call { "call.1" } else { "command_buffer_1" },
        );
    }
    profile
}

#[test]
fn the_schedule_gives_the_kernels_of_a_graph_to_their_instructions() {
    for is_in_call in [false, true] {
        let profile = graph_job(
            is_in_call,
            &[("nvjet", 10), ("fusion_1", 1), ("nvjet", 20), ("splitKreduce", 5), ("fusion_1", 2)],
        );
        assert_eq!(
            self_times(&profile, &[]),
            json!([["fusion.1", 3, 3], ["fusion.2", 3, 6], ["gemm.1", 3, 30], ["gemm.2", 3, 75]])
        );
    }
}

#[test]
fn a_kernel_that_fits_no_instruction_is_named_with_the_flag_and_is_known_to_the_graph() {
    let profile =
        graph_job(false, &[("nvjet", 10), ("fusion_1", 1), ("ncclAllReduce", 7), ("nvjet", 20), ("fusion_1", 2)]);
    let report = json_of(&profile, &["op-stats"]);
    for part in ["ncclAllReduce", "--xla_gpu_enable_command_buffer="] {
        assert_contains(&report["notes"].to_string(), part);
    }
    for row in report["rows"].as_array().unwrap() {
        assert!(json_of(&profile, &["hlo-graph", "--node", row["name"].as_str().unwrap()])["nodes"][0].is_object());
    }
}

#[test]
fn a_name_in_several_modules_means_the_slowest() {
    let mut profile = graph_job(false, &[("fusion_1", 1)]);
    profile.module("jit_other", 8, &two_layers(false));
    profile
        .gpu(0)
        .line(2, "Stream")
        .event("fusion_1", 0, 900)
        .stat(HloOp, "fusion.1")
        .stat(HloModule, "jit_other")
        .stat(ProgramId, 8);
    assert_contains(&all_output(&profile, &["hlo-graph", "--node=fusion.1"]), "took fusion.1 in jit_other(8)");
}

#[test]
fn missing_hlo_and_lost_events_are_stated_wherever_they_distort() {
    let mut without_hlo = SpaceBuilder::new();
    without_hlo.module("jit_helper", 2, &two_layers(false));
    in_module(without_hlo.gpu(0).line(1, "Stream").event("fusion_1", 0, 100), "fusion.1");
    for args in [
        &["inspect"][..],
        &["op-stats"],
        &["memory"],
        &["hlo-graph"],
        &["hlo-graph", "--node=fusion.7", "--module=jit_step"],
    ] {
        assert_contains(&all_output(&without_hlo, args), "lacks the HLO of jit_step");
    }
    let mut lossy = tpu_job("a", 0, false);
    lossy.tpu(1).stat(DroppedTraces, 4321);
    for args in [
        &["inspect"][..],
        &["op-stats"],
        &["op-stats", "--by=event"],
        &["step-events"],
        &["export", "--format=chrome"],
        &["export", "--format=html"],
    ] {
        assert_contains(&all_output(&lossy, args), "dropped 4,321 events");
    }
}

fn cpu_op<'p>(event: EventBuilder<'p>, name: &str, id: i64) -> EventBuilder<'p> {
    in_module(event, name).stat(RunId, 1).stat(DeviceOrdinal, 0).stat(ProducerType, 0).stat(ProducerId, id)
}

#[test]
fn an_op_that_hands_its_work_to_the_pool_lasts_until_its_successor_starts() {
    let mut profile = SpaceBuilder::new();
    cpu_op(profile.host().line(1, "first").event("dot", 0, 5), "dot", 1);
    let mut second = profile.host().line(2, "second");
    second.event("ThreadpoolListener::StartRegion", 4, 0);
    // The thread that finishes the product runs what was waiting for it, and only then says that it is done.
    cpu_op(second.event("add", 100, 10), "add", 2);
    second.event("end: add", 109, 0).stat(ConsumerType, 0).stat(ConsumerId, 2);
    second.event("end: dot", 111, 0).stat(ConsumerType, 0).stat(ConsumerId, 1);
    assert_eq!(
        columns(&json_of(&profile, &["op-stats"]), &["name", "total_ps", "self_ps"]),
        json!([["dot", 100, 100], ["add", 10, 10]])
    );
}

#[test]
fn one_execution_counts_once_although_it_repeats_a_kernel_on_two_streams() {
    let mut profile = SpaceBuilder::new();
    for (stream, at_ps, kernel) in [(1, 0, "flip"), (1, 10, "fft"), (2, 10, "fft"), (1, 20, "gemm")] {
        profile.gpu(0).line(stream, "Stream").event(kernel, at_ps, 5).stat(TfOp, "conv/Conv2D:Conv2D");
    }
    assert_eq!(self_times(&profile, &[]), json!([["conv/Conv2D", 1, 20]]));
}

#[test]
fn a_slice_by_time_does_not_give_a_loop_the_time_of_its_body() {
    let profile = tpu_job("a", 0, false);
    let window = "--time=1360us..1400us";
    let slice =
        command(&["export", "-", "--format=xplane", window]).write_stdin(profile.to_bytes()).output().unwrap().stdout;
    let sliced =
        succeeded(command(&["op-stats", "-", "--sort=name", "--format=json"]).write_stdin(slice).output().unwrap());
    let expected = json!([["fusion.2", 2, 80 * US], ["while.1", 2, 0]]);
    assert_eq!(self_times(&profile, &[window]), expected);
    assert_eq!(columns(&serde_json::from_str(&sliced).unwrap(), &["name", "occurrences", "self_ps"]), expected);
}

#[test]
fn the_stage_under_a_cache_or_a_snapshot_is_the_bottleneck() {
    for (owner, helper) in
        [("MemoryCache", "MemoryCacheImpl"), ("FileCache", "FileCacheImpl"), ("Snapshot", "SnapshotWriter")]
    {
        let mut profile = SpaceBuilder::new();
        let map = format!("Iterator::Root::{helper}::Map");
        for (depth, name) in (0..).zip([
            "Iterator::Root",
            &format!("Iterator::Root::{owner}"),
            &format!("Iterator::Root::{helper}"),
            &map,
        ]) {
            profile.host().line(1, "main").event(name, depth, 100 - 2 * depth);
        }
        let stages = columns(&json_of(&profile, &["op-stats", "--by=iterator"]), &["name", "self_ps", "bottleneck"]);
        assert_eq!([&stages[1][1], &stages[3]], [&json!(2), &json!([map, 94, true])]);
    }
}

#[test]
fn chrome_slices_that_touch_still_do_when_a_viewer_rounds_them() {
    let mut profile = SpaceBuilder::new();
    for op in 0..50 {
        profile.tpu(0).line(3, "XLA Ops").event("fusion", 1600 * op - 5000, 1600);
    }
    let trace =
        succeeded(command(&["export", "-", "--format=chrome"]).write_stdin(profile.to_bytes()).output().unwrap());
    let trace: Value = serde_json::from_str(&trace).unwrap();
    let slices = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["name"] == "fusion");
    let rounded: Vec<[i64; 2]> =
        slices.map(|slice| ["ts", "dur"].map(|key| (slice[key].as_f64().unwrap() * 1000.0).round() as i64)).collect();
    assert_eq!((rounded.len(), rounded[0][0]), (50, 0));
    assert!(rounded.is_sorted_by(|[start, length], [next, _]| start + length == *next), "{rounded:?}");
}

#[test]
fn waits_for_other_cores_are_communication_whatever_they_are_called() {
    let megascale = r#"%recv-done = f32[8] recv-done(%r), is_host_transfer=true, frontend_attributes={_xla_megascale_transfer_type="ALL_REDUCE"}"#;
    for (line, name, category) in [
        ("XLA Ops", megascale, "host recv-done"),
        ("XLA Ops", "%async-collective-done.1 = f32[8] fusion(%s), kind=kCustom", "custom fusion"),
        ("XLA TraceMe", "barrier-cores", ""),
    ] {
        let mut profile = SpaceBuilder::new();
        let tpu = profile.tpu(0);
        let product = tpu_op(tpu, "%fusion.1 = f32[8] fusion()", "convolution fusion", 1, 1);
        tpu_op(tpu, name, category, 0, 0);
        for run in 0..3 {
            tpu.line(2, "XLA Modules").event("jit_f(1)", 1000 * run, 1000);
            tpu.line(3, "XLA Ops").event(&product, 1000 * run, 300);
            tpu.line(if line == "XLA Ops" { 3 } else { 4 }, line).event(name, 1000 * run + 300, 700);
        }
        assert_eq!(json_of(&profile, &["step-events"])["rows"][1]["breakdown_ps"]["collectives"], 700, "{name}");
    }
}

#[test]
fn the_name_of_a_users_own_kernel_does_not_tell_whether_it_uses_tensor_cores() {
    let mut profile = SpaceBuilder::new();
    for (at_ps, kernel, op) in [(0, "attention", "pallas_call.2"), (10, "add", "fusion.1")] {
        in_module(profile.gpu(0).line(1, "Stream").event(kernel, at_ps, 9 - at_ps / 10), op);
    }
    assert_eq!(
        columns(&json_of(&profile, &["op-stats", "--by=kernel"]), &["uses_tensor_cores"]),
        json!([[null], [false]])
    );
}

#[test]
fn an_annotation_that_ran_while_jax_traced_marks_no_step() {
    let mut profile = SpaceBuilder::new();
    profile.host().line(1, "main").event("PjitFunction(loop)", 0, 100);
    profile.host().line(1, "main").event("train", 10, 20).stat(StepNum, 0);
    assert_eq!(json_of(&profile, &["step-events"])["rows"], json!([]));
    let analyses = &json_of(&profile, &["inspect"])["analyses"];
    assert_eq!([&analyses[2]["name"], &analyses[2]["supported"]], [&json!("steps"), &json!(false)]);
}
