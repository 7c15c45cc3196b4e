//! Op tables, with figures worked out by hand or by brute force.

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;
use xprof::convert::{event_stats, op_stats};
use xprof::run::Selection;
use xprof::xplane::StatType::*;
use xprof::xplane::{SpaceBuilder, Timespan};

use crate::built::{GEMM, gpu_job, in_module, tpu_job, tpu_op};
use crate::support::{US, assert_contains, columns, fixture, json, json_of, run_of, seeded};

const TIMES: &[&str] = &["name", "occurrences", "total_ps", "self_ps"];

#[test]
fn every_gpu_event_belongs_to_a_row() {
    let report = json_of(&gpu_job(true), &["op-stats"]);
    let expected = json!([
        ["custom-call.1", "custom-call", 8, 4 * (310 + 400) * US, "model/train.py:12", null],
        ["all-reduce-start", "all-reduce-start", 8, 4 * (160 + 70) * US, "model/train.py:20", null],
        ["loop_tanh_fusion.2", "loop fusion", 8, 240 * US, "model/train.py:13", null],
        ["MemcpyH2D", "memcpy", 8, 160 * US, null, 8 * 262144],
        ["cudnn_norm_kernel", "kernel", 8, 80 * US, null, null],
    ]);
    let mut rows = columns(&report, &["name", "category", "occurrences", "self_ps", "source", "bytes_accessed"]);
    rows.as_array_mut().unwrap()[..3].iter_mut().for_each(|row| row[5] = json!(null));
    assert_eq!(rows, expected);
    // The all-reduce overlaps the last kernel by 10 µs, and the third GPU does nothing.
    let busy = report["devices"].as_array().unwrap().iter().map(|device| json!([device["busy_ps"], device["idle_ps"]]));
    assert_eq!(
        busy.collect::<Vec<_>>(),
        [json!([2080 * US, 2180 * US]), json!([2080 * US, 2180 * US]), json!([0, null])]
    );
}

#[test]
fn an_op_with_several_kernels_counts_its_cost_once() {
    let mut profile = SpaceBuilder::new();
    for run in 0..3 {
        for (stream, name, offset) in [(1, "pad", 0), (2, "conv", 10), (1, "pad", 20)] {
            in_module(profile.gpu(0).line(stream, "Stream").event(name, 100 * run + offset, 10), "while.1::conv.1")
                .stat(Flops, 1000);
        }
        for offset in [50, 60] {
            in_module(profile.gpu(0).line(1, "Stream").event("sort", 100 * run + offset, 5), "sort.1")
                .stat(ScopeRangeId, run + 1);
        }
    }
    let report = json_of(&profile, &["op-stats"]);
    assert_eq!(
        columns(&report, &["name", "occurrences", "total_ps", "flops"]),
        json!([["conv.1", 3, 90, 3000], ["sort.1", 3, 30, null]])
    );
    assert_contains(report["notes"][0].as_str().unwrap(), "lacks the HLO of jit_step");
}

#[test]
fn old_tensorflow_names_gpu_ops_in_level_0_and_stores_derived_lines() {
    let mut profile = SpaceBuilder::new();
    let gpu = profile.gpu(0);
    gpu.line(7, "Stream #7(Compute)").event("volta_sgemm", 0, 40).interned(Level0, "dense/MatMul:MatMul");
    gpu.line(7, "Stream #7(Compute)").event("helper", 50, 10).interned(Level0, "MakeTensorFromProto");
    gpu.line(-559_038_734, "anything").event("dense/MatMul:MatMul", 0, 40);
    gpu.line(8, "XLA Ops - from #7").event("dot", 0, 40);
    let report = json_of(&profile, &["op-stats"]);
    assert_eq!(
        columns(&report, &["name", "category", "total_ps"]),
        json!([["dense/MatMul", "MatMul", 40], ["helper", "kernel", 10]])
    );
}

#[test]
fn host_ops_that_end_together_or_overlap_all_count() {
    let mut profile = SpaceBuilder::new();
    // The id is in the range of derived lines.
    let mut thread = profile.host().line(-559_038_734, "tf_Compute");
    for (name, start, duration) in
        [("outer:While", 0, 100), ("wrapper", 5, 90), ("a:Add", 10, 40), ("b:Mul", 30, 40), ("last:Neg", 80, 20)]
    {
        thread.event(name, start, duration);
    }
    thread.event("MemoryAllocation", 12, 0).stat(TfOp, "a");
    let expected = json!([["a", 1, 40, 40], ["b", 1, 40, 40], ["last", 1, 20, 20], ["outer", 1, 100, 20]]);
    assert_eq!(columns(&json_of(&profile, &["op-stats"]), TIMES), expected);
}

#[test]
fn input_stages_are_ops() {
    let mut profile = SpaceBuilder::new();
    profile
        .host()
        .line(1, "main")
        .event("MapDataset", 0, 9)
        .stat("_ipl_stage_id", 4)
        .stat(InputStageCategory, "preprocessing");
    assert_eq!(
        columns(&json_of(&profile, &["op-stats"]), &["name", "category"]),
        json!([["MapDataset", "preprocessing"]])
    );
}

#[test]
fn tpu_ops_nest_and_loops_do_not_count_their_cost_twice() {
    let profile = tpu_job("a", 0, false);
    let report = json_of(&profile, &["op-stats"]);
    let expected = json!([
        ["fusion.2", 20, 5800 * US, 5800 * US],
        ["all-reduce-done", 10, 2000 * US, 2000 * US],
        ["infeed", 10, 500 * US, 500 * US],
        ["while.1", 10, 6000 * US, 200 * US],
        ["gather.3", 4, 400 * US, 0],
    ]);
    assert_eq!(columns(&report, TIMES), expected);
    let first = &columns(&report, &["module", "program_id", "flops", "framework_op"])[0];
    assert_eq!(
        *first,
        json!(["jit_step", "18446744073709551614", 2_000_000_000_000_u64, "jit(step)/block/convolution_fusion"])
    );
    let modules = json_of(&profile, &["op-stats", "--by", "module", "--device", "TPU:1"]);
    assert_eq!(columns(&modules, &["name", "flops"]), json!([["jit_step", 1_000_000_000_000_u64]]));
}

#[test]
fn tpu_ops_use_the_device_clock_and_need_no_symbol() {
    let mut profile = SpaceBuilder::new();
    profile.gpu(0).line(1, "Stream").event("kernel", 0, 1);
    let tpu = profile.tpu(0);
    let summed = tpu_op(tpu, "%summed = f32[] add()", "add", 10, 0);
    let mut ops = tpu.line(3, "XLA Ops");
    ops.event("%bare.1 = f32[] add()", 0, 500).stat(DeviceOffsetPs, 7000_u64).stat(DeviceDurationPs, 90_u64);
    ops.aggregated(summed, 4, 40).stat(SelfDurationPs, 30);
    let report = json_of(&profile, &["op-stats"]);
    assert_eq!(columns(&report, TIMES), json!([["bare.1", 1, 90, 90], ["summed", 4, 40, 30], ["kernel", 1, 1, 1]]));
    assert_eq!(report["rows"][1]["flops"], 40);
    assert_contains(&json_of(&profile, &["op-stats", "--time", "..1s"])["notes"].to_string(), "pre-aggregated");
}

#[test]
fn a_module_is_found_by_its_whole_id() {
    let mut profile = gpu_job(true);
    profile.module("jit_step", 17, b"\xff not the module");
    assert_eq!(json_of(&profile, &["op-stats"])["rows"][0]["source"], "model/train.py:12");
}

#[test]
fn xla_cpu_ops_equal_a_recount_of_the_events() {
    let profile = fixture("jax-cpu");
    let mut recount = std::collections::BTreeMap::<String, [u64; 2]>::new();
    for event in json(&["inspect", "--events", &profile])["rows"].as_array().unwrap() {
        if let Some(name) = event["stats"]["hlo_op"].as_str() {
            let [count, total_ps] = recount.entry(name.into()).or_default();
            (*count, *total_ps) = (*count + 1, *total_ps + event["duration_ps"].as_u64().unwrap());
        }
    }
    let report = json(&["op-stats", &profile, "--sort", "name"]);
    let expected: Vec<_> =
        recount.iter().map(|(name, [count, total_ps])| json!(["device", name, count, total_ps])).collect();
    assert_eq!(columns(&report, &["side", "name", "occurrences", "total_ps"]), json!(expected));
    let products = json(&["op-stats", &profile, "--filter", r"jvp\(head\)/dot_general"]);
    assert_contains(products["rows"][0]["source"].as_str().unwrap(), "jax_job.py:");
}

#[test]
fn kernels_keep_their_launch_shapes() {
    let report = json_of(&gpu_job(true), &["op-stats", "--by", "kernel", "--filter", "xmma"]);
    let keys = [
        "name",
        "occurrences",
        "min_ps",
        "max_ps",
        "grid",
        "registers",
        "shared_memory_bytes",
        "occupancy",
        "uses_tensor_cores",
    ];
    assert_eq!(columns(&report, &keys), json!([[GEMM, 8, 300 * US, 390 * US, [2, 66, 1], 168, 231424, 0.1875, true]]));

    let mut profile = SpaceBuilder::new();
    let mut stream = profile.gpu(0).line(1, "Stream");
    stream
        .event("Cijk_MT256x128_MI16x16x16", 0, 1999)
        .stat(KernelDetails, " grid:4,1,1 block:256,1,1 private_mem:0 group_mem:8704 occ_pct:0");
    stream
        .event("sm80_xmma_gemm_f32f32_ffma", 0, 3)
        .stat(KernelDetails, "regs:2191500840 static_shared:32462 grid:1,1,1");
    stream.event("gemm_fusion_dot_1", 0, 2).stat(KernelDetails, "regs:38 shm:64").stat(TfOp, "dense/MatMul_1:MatMul");
    let keys =
        ["total_ps", "registers", "shared_memory_bytes", "occupancy", "uses_tensor_cores", "tensor_core_eligible"];
    let expected = json!([
        [1999, null, 8704, null, true, true],
        [3, null, null, null, false, false],
        [2, 38, 64, null, null, true]
    ]);
    assert_eq!(columns(&json_of(&profile, &["op-stats", "--by", "kernel"]), &keys), expected);
}

#[test]
fn no_table_is_capped() {
    let mut profile = SpaceBuilder::new();
    (0..1500).for_each(|index| _ = profile.gpu(0).line(1, "Stream").event(format!("kernel_{index}"), index, 1));
    for view in ["op", "kernel", "event"] {
        assert_eq!(json_of(&profile, &["op-stats", "--by", view])["rows"].as_array().unwrap().len(), 1500);
    }
}

#[test]
fn a_scope_holds_the_time_of_all_within_it() {
    let mut profile = SpaceBuilder::new();
    let mut stream = profile.gpu(0).line(1, "Stream");
    for (index, (op, duration)) in (0..).zip([("a/b/x:X", 10), ("a/y:Y", 30), ("jvp(a/b)/z:mul", 5), ("a/b:B", 1)]) {
        stream.event("kernel", 100 * index, duration).stat(TfOp, op);
    }
    let expected = json!([
        ["a", 0, 41, 0],
        ["a/y", 1, 30, 30],
        ["a/b", 1, 11, 1],
        ["a/b/x", 2, 10, 10],
        ["jvp(a/b)", 0, 5, 0],
        ["jvp(a/b)/z", 1, 5, 5]
    ]);
    assert_eq!(
        columns(&json_of(&profile, &["op-stats", "--by", "scope"]), &["name", "depth", "total_ps", "self_ps"]),
        expected
    );
    assert_eq!(
        columns(&json_of(&profile, &["op-stats", "--by", "scope", "--top", "3"]), &["name"]),
        json!([["a"], ["a/y"], ["a/b"]])
    );
}

#[test]
fn percentiles_are_nearest_rank() {
    let mut profile = SpaceBuilder::new();
    (1..=200).for_each(|duration| _ = profile.host().line(duration % 3, "thread").event("tick", 0, duration));
    let report = json_of(&profile, &["op-stats", "--by", "event"]);
    assert_eq!(
        columns(&report, &["total_ps", "min_ps", "p50_ps", "p90_ps", "p99_ps", "max_ps"]),
        json!([[20100, 1, 100, 180, 198, 200]])
    );
}

#[test]
fn a_negative_duration_is_reported() {
    let mut profile = SpaceBuilder::new();
    profile.gpu(0).line(1, "Stream").event("kernel", 10, -5);
    let report = json_of(&profile, &["op-stats"]);
    assert_eq!(columns(&report, TIMES), json!([["kernel", 1, 0, 0]]));
    assert_contains(&report["notes"].to_string(), "end before they start");
}

#[test]
fn busy_time_is_exact_over_long_streams() {
    let mut profile = SpaceBuilder::new();
    for index in 0..30_000 {
        profile.gpu(0).line(1, "Stream #1").event("a", 10 * index, 4);
        profile.gpu(0).line(2, "Stream #2").event("b", 10 * index + 2, 4);
    }
    // It comes last in its line, and covers time that has long been summed up by then.
    profile.gpu(0).line(2, "Stream #2").event("b", 0, 100);
    let device = &op_stats(&run_of(&[&profile], Selection::default())).unwrap().devices[0];
    assert_eq!((device.busy_ps, device.idle_ps()), (6 * 30_000 + 40, Some(4 * 29_999 - 40)));
}

/// Spans that nest properly, each with its depth.
fn nested_spans() -> impl Strategy<Value = Vec<(usize, i64, i64)>> {
    vec(any::<bool>(), 0..80).prop_map(|opens| {
        let (mut open, mut spans) = (Vec::new(), Vec::new());
        for (now, opens) in (0..).zip(opens) {
            if opens {
                open.push(now);
            } else if let Some(start) = open.pop() {
                spans.push((open.len() % 3, start, now - start));
            }
        }
        spans
    })
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn times_equal_a_count_of_instants_in_any_order_and_window(
        lines in vec(nested_spans().prop_shuffle(), 1..4),
        window in proptest::option::of((0..60_i64, 1..40_u64)),
    ) {
        let (mut profile, window) = (SpaceBuilder::new(), window.map(|(start, length)| Timespan::new(start, length)));
        for (id, spans) in (0..).zip(&lines) {
            spans.iter().for_each(|&(name, start, duration)| _ = profile.tpu(0).line(id, "XLA Ops").event(name.to_string(), start, duration));
        }
        profile.tpu(0);
        let (mut total_ps, mut self_ps, mut busy_ps) = ([0; 3], [0; 3], 0);
        for now in (0..100).filter(|&now| window.is_none_or(|window| (window.begin_ps()..window.end_ps()).contains(&now))) {
            let running = lines.iter().map(|spans| spans.iter().filter(move |(_, start, duration)| (*start..start + duration).contains(&now)));
            running.clone().flatten().for_each(|(name, ..)| total_ps[*name] += 1);
            running.clone().filter_map(|ops| ops.max_by_key(|(_, start, _)| *start)).for_each(|(name, ..)| self_ps[*name] += 1);
            busy_ps += u64::from(running.flatten().next().is_some());
        }
        let run = run_of(&[&profile], Selection { window, ..Selection::default() });
        let (stats, events) = (op_stats(&run).unwrap(), event_stats(&run).unwrap().events);
        prop_assert_eq!(stats.devices[0].busy_ps, busy_ps);
        for name in 0..3 {
            let time = stats.ops.iter().find(|row| row.op.name == name.to_string()).map(|row| row.time.clone()).unwrap_or_default();
            let event_ps = events.iter().find(|event| event.name == name.to_string()).map_or(0, |event| event.total_ps);
            prop_assert_eq!((time.total_ps, time.self_ps, event_ps), (total_ps[name], self_ps[name], total_ps[name]));
        }
    }
}
