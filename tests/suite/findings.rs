//! Each rule with a profile that fires it, beside one that fires none, and the page that shows them.

use xprof::xplane::SpaceBuilder;
use xprof::xplane::StatType::*;

use crate::built::tpu_op;
use crate::memory::allocating;
use crate::support::{US, assert_contains, fixture, json, json_of, stdout, write_file};

/// Four steps of 1000 µs on two GPUs, which compute until `busy_us`. `rest` is what the host or a GPU does after that.
fn job(busy_us: [i64; 2], rest: &str) -> SpaceBuilder {
    let mut profile = SpaceBuilder::new();
    for step in 0..4 {
        let at = |offset_us: i64| (1000 * step + offset_us) * US;
        profile.host().line(1, "main").event("train", at(0), 1000 * US).stat(StepNum, step);
        for (gpu, busy_us) in (0..).zip(busy_us) {
            profile.gpu(gpu).line(1, "Stream").event("gemm", at(0), busy_us * US);
            let (start, length) = (at(busy_us), (1000 - busy_us) * US);
            match rest {
                "" => {}
                "IteratorGetNext" => _ = profile.host().line(1, "main").event(rest, start, length),
                "KernelLaunch" => _ = profile.host().line(1, "main").event(rest, start, length),
                _ => _ = profile.gpu(gpu).line(1, "Stream").event(rest, start, length),
            }
        }
    }
    profile
}

fn rules(report: &serde_json::Value) -> Vec<String> {
    report["findings"].as_array().unwrap().iter().map(|finding| finding["rule"].as_str().unwrap().into()).collect()
}

#[test]
fn each_rule_fires_alone_on_its_fault() {
    let healthy = || job([980; 2], "");
    let [mut roomy, mut full, mut unused] = [(); 3].map(|()| healthy());
    allocating(&mut roomy, 1000);
    allocating(&mut full, 190);
    unused.gpu(2);
    let [mut eager, mut fetching, mut fetching_once] = [(); 3].map(|()| job([800; 2], ""));
    for at_us in [0, 1000, 2000, 3000] {
        for op in 0..10 {
            let mut stream = eager.gpu(0).line(2, "Stream");
            stream
                .event("add", (at_us + op) * US, US)
                .stat(HloOp, "add")
                .stat(HloModule, "jit_add")
                .stat(ProgramId, op);
        }
        fetching.host().line(1, "main").event("np.asarray(jax.Array)", at_us * US, 800 * US);
    }
    fetching_once.host().line(1, "main").event("np.asarray(jax.Array)", 0, 800 * US);
    let mut no_data = SpaceBuilder::new();
    no_data.gpu(0);
    let [mut only_markers, mut untraced] = [(); 2].map(|()| SpaceBuilder::new());
    for step in 0..4 {
        only_markers.host().line(1, "main").event("train", 1000 * step * US, 1000 * US).stat(StepNum, step);
        untraced.host().line(1, "main").event("dense:MatMul", 1000 * step * US, 100 * US);
    }
    untraced.gpu(0);
    let tpu = |flops, bytes| {
        let mut profile = SpaceBuilder::new();
        let plane = profile.tpu(0);
        plane.stat(PeakTeraflops, 100.0).stat(PeakHbmGigabytesPerS, 1000.0);
        let op = tpu_op(plane, "%fusion.1 = f32[8] fusion()", "loop fusion", flops, bytes);
        plane.line(3, "XLA Ops").event(&op, 0, 1000 * US);
        profile
    };
    let mut sorting = SpaceBuilder::new();
    let sort = tpu_op(sorting.tpu(0), "%sort.1 = f32[8] sort()", "sort", 0, 64);
    sorting.tpu(0).line(3, "XLA Ops").event(&sort, 0, 1000 * US);
    for (profile, expected) in [
        (healthy(), ""),
        (sorting, "irregular-ops"),
        (roomy, ""),
        (fetching_once, ""),
        (fetching, "host-sync"),
        (eager, "op-by-op"),
        (tpu(1 << 36, 1000), ""),
        (tpu(1000, 1 << 29), "memory-bound"),
        (tpu(1000, 1 << 24), ""),
        (full, "memory-nearly-full"),
        (unused, "unused-devices"),
        (no_data, "no-device-data"),
        (untraced, "no-device-data"),
        (only_markers, "unrecorded-time"),
        (job([500; 2], ""), "idle-devices"),
        (job([500; 2], "IteratorGetNext"), "input-bound"),
        (job([500; 2], "KernelLaunch"), "launch-bound"),
        (job([500; 2], "ncclAllReduce"), "exposed-communication"),
        (job([500; 2], "MemcpyH2D"), "large-copies"),
        (job([980, 700], "ncclAllReduce"), "straggler"),
    ] {
        assert_eq!(rules(&json_of(&profile, &["inspect", "--diagnose"])).join(" "), expected);
    }
}

#[test]
fn real_faults_come_first() {
    let diagnosed = |name| json(&["inspect", "--diagnose", &fixture(name)]);
    assert_contains(diagnosed("tf-slow-input")["findings"][0]["evidence"].as_str().unwrap(), "mostly for Iterator::");
    for (name, is_recompiled) in
        [("tf-retrace", true), ("jax-recompile", true), ("jax-cpu", false), ("tf-slow-input", false)]
    {
        assert_eq!(rules(&diagnosed(name)).contains(&"recompilation".into()), is_recompiled, "{name}");
    }
    let report = diagnosed("built-gpu");
    let stakes: Vec<u64> =
        report["findings"].as_array().unwrap().iter().map(|finding| finding["at_stake_ps"].as_u64().unwrap()).collect();
    assert!((2..=5).contains(&stakes.len()) && stakes.is_sorted_by(|a, b| a >= b), "{stakes:?}");
}

#[test]
fn a_function_that_compiles_after_it_ran_from_the_cache_is_recompiled() {
    for (compiling_call, expected) in [(0, &[][..]), (2, &["recompilation"])] {
        let mut profile = SpaceBuilder::new();
        for call in 0..4 {
            profile.host().line(1, "main").event("PjitFunction(serve)", 100 * call, 90);
        }
        profile.host().line(1, "main").event("backend_compile", 100 * compiling_call + 1, 80);
        assert_eq!(rules(&json_of(&profile, &["inspect", "--diagnose"])), expected);
    }
}

#[test]
fn devices_that_were_never_used_come_after_the_real_problem() {
    let mut profile = job([800; 2], "IteratorGetNext");
    for unused in 2..8 {
        profile.gpu(unused);
    }
    assert_eq!(rules(&json_of(&profile, &["inspect", "--diagnose"])), ["input-bound", "unused-devices"]);
}

#[test]
fn every_suggested_command_can_be_pasted_and_has_rows() {
    let directory = tempfile::tempdir().unwrap();
    for name in ["built-gpu", "built-tpu", "tf-slow-input", "jax-recompile"] {
        let path =
            write_file(directory.path(), &format!("it's {name}.xplane.pb"), &std::fs::read(fixture(name)).unwrap());
        let text = stdout(&["inspect", "--diagnose", &path]);
        let pasted = text.lines().filter_map(|line| line.split_once("  xprof ").or(line.split_once("See: xprof ")));
        let commands: Vec<Vec<String>> = pasted.map(|(_, words)| shlex::split(words).unwrap()).collect();
        assert!(commands.len() >= 5, "{text}");
        for words in commands {
            let report = json(&Vec::from_iter(words.iter().map(String::as_str)));
            let has_rows = |key: &&str| report[key].as_array().is_some_and(|rows| !rows.is_empty());
            assert!(["rows", "nodes", "modules"].iter().any(has_rows), "{words:?}");
        }
    }
}

#[test]
fn one_stall_is_not_blamed_on_running_op_by_op() {
    let mut profile = SpaceBuilder::new();
    for (step, start_us) in (0..).zip([0, 1000, 22_000, 23_000, 24_000]) {
        profile.host().line(1, "main").event("train", start_us * US, 1000 * US).stat(StepNum, step);
        for op in 0..10 {
            let mut stream = profile.gpu(0).line(1, "Stream");
            let kernel = stream.event("add", (start_us + 100 * op) * US, 60 * US);
            kernel.stat(HloOp, "add").stat(HloModule, "jit_add").stat(ProgramId, op);
        }
    }
    profile.host().line(1, "main").event("checkpoint", 2000 * US, 20_000 * US);
    let report = json_of(&profile, &["inspect", "--diagnose"]);
    assert_eq!(rules(&report), ["idle-devices", "op-by-op"]);
    assert_contains(&report["findings"][1]["evidence"].to_string(), "40% of a usual step");
    // The last 40 µs before the checkpoint are part of its wait.
    assert_eq!(report["findings"][1]["at_stake_ps"], (5 * 400 - 40) * US);
}

#[test]
fn a_marker_that_names_a_module_picks_its_runs_and_not_its_compiler_passes() {
    let mut profile = SpaceBuilder::new();
    profile.host().line(1, "main").event("simplification (jit_train_step)", 0, 5 * US);
    for step in 0..4 {
        profile.host().line(1, "main").event("PjitFunction(train_step)", (10 + step) * US, US);
        let mut worker = profile.host().line(2, "worker");
        let op = worker.event("dot", (20 + 100 * step) * US, 90 * US);
        op.stat(HloOp, "dot").stat(HloModule, "jit_train_step").stat(RunId, step + 1).stat(DeviceOrdinal, 0);
    }
    for marker in ["--step-marker=train_step", "--step-marker=jit_train_step"] {
        let report = json_of(&profile, &["step-events", marker]);
        assert_eq!(crate::support::columns(&report, &["duration_ps"]), serde_json::json!([[90 * US]; 4].to_vec()));
    }
}

#[test]
fn stalls_that_record_nothing_are_found_and_not_blamed_on_fetching_the_loss() {
    let mut profile = SpaceBuilder::new();
    let mut start_us = 0;
    for step in 0..40 {
        let mut thread = profile.host().line(1, "python");
        thread.event("train", start_us * US, 1000 * US).stat(StepNum, step);
        thread.event("np.asarray(jax.Array)", (start_us + 20) * US, 970 * US);
        profile.gpu(0).line(1, "Stream").event("matmul", (start_us + 10) * US, 980 * US);
        start_us += if step % 20 == 10 { 6000 } else { 1000 };
    }
    let report = json_of(&profile, &["inspect", "--diagnose"]);
    assert_eq!(rules(&report), ["idle-devices"]);
    assert_contains(&report["findings"][0]["evidence"].to_string(), "--python-tracer-level 1");
}

#[test]
fn first_traces_are_no_recompilation() {
    let [mut keras, mut nested] = [(); 2].map(|()| SpaceBuilder::new());
    nested.host().line(1, "main").event("PjitFunction(step)", 0, 1000);
    nested.host().line(1, "main").event("trace_to_jaxpr", 1, 900);
    for (start_ps, count) in [(100, 2), (500, 1)] {
        let mut main = keras.host().line(1, "main");
        main.event("one_step_on_data", start_ps, 50).stat(TfFunctionCall, "traced-nonXla").stat(TracingCount, count);
        nested.host().line(1, "main").event("PjitFunction(greater)", start_ps, 50);
        nested.host().line(1, "main").event("trace_to_jaxpr", start_ps + 1, 40);
    }
    for profile in [keras, nested] {
        assert!(!rules(&json_of(&profile, &["inspect", "--diagnose"])).contains(&"recompilation".into()));
    }
}
