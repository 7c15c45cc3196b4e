//! Finding steps and classifying their time.

use proptest::collection::vec;
use proptest::prelude::*;
use prost::Message;
use serde_json::{Value, json};
use xprof::convert::Activity;
use xprof::convert::steps::{StepDetail, StepOptions, step_events};
use xprof::run::Selection;
use xprof::xplane::StatType::*;
use xprof::xplane::proto::XSpace;
use xprof::xplane::{EventType, FunctionMode, SpaceBuilder};

use crate::built::{gpu_job, in_module, tpu_job, tpu_op};
use crate::support::{US, assert_contains, columns, fixture, json, json_of, refusal, run_of, seeded, write_file};

const TIMES: &[&str] = &["step", "start_ps", "duration_ps", "period_ps"];

/// The classes of a breakdown that have any time, in `unit_ps`.
fn used(breakdown: &Value, unit_ps: i64) -> Value {
    let parts = breakdown.as_object().unwrap().iter().filter(|(_, time_ps)| **time_ps != 0);
    parts.map(|(class, time_ps)| (class.clone(), json!(time_ps.as_i64().unwrap() / unit_ps))).collect()
}

/// Each kind with its number of complete steps.
pub fn kinds(report: &Value) -> Value {
    report["kinds"].as_array().unwrap().iter().map(|kind| json!([kind["kind"], kind["steps"]])).collect()
}

#[test]
fn a_gpu_step_has_the_host_the_copies_and_the_collectives() {
    let report = json_of(&gpu_job(true), &["step-events"]);
    let expected = json!([
        [10, 0, 800 * US, 1000 * US],
        [11, 1000 * US, 800 * US, 1000 * US],
        [12, 2000 * US, 1500 * US, 1700 * US],
        [13, 3700 * US, 800 * US, null]
    ]);
    assert_eq!(columns(&report, TIMES), expected);
    let step = &report["rows"][1];
    let expected = json!({"device_compute": 395, "collectives": 105, "host_to_device": 20, "input": 200, "kernel_launch": 70, "host_compute": 10});
    assert_eq!(used(&step["breakdown_ps"], US), expected);
    assert_eq!(used(&step["gap_breakdown_ps"], US), json!({"idle": 200}));
    assert_eq!([&step["exposed_communication_ps"], &step["overlapped_communication_ps"]], [105 * US, 10 * US]);
    assert_eq!(columns(&report, &["outlier"]), json!([[false], [false], [true], [false]]));
    assert_eq!(
        report["devices"].as_array().unwrap().iter().map(|device| &device["straggler"]).collect::<Vec<_>>(),
        [false, true]
    );

    let spans = json_of(&gpu_job(true), &["step-events", "--events", "--steps=11"]);
    let classified = spans["rows"].as_array().unwrap().iter().filter(|span| span["class"] != "marker");
    let time_ps = |is_in_gap: bool| {
        let own = classified.clone().filter(|span| span["in_gap"] == is_in_gap);
        own.map(|span| span["duration_ps"].as_i64().unwrap()).sum::<i64>()
    };
    assert_eq!([time_ps(false), time_ps(true)], [2 * 800 * US, 2 * 200 * US]);
}

/// The host dispatches a step each 10 ps, and the GPU takes 100 for one. The capture ends after `kernels` kernels.
fn host_runs_ahead(kernels: i64) -> SpaceBuilder {
    let mut profile = SpaceBuilder::new();
    for kernel in 0..12 {
        let (step, mut main) = (kernel / 2, profile.host().line(1, "main"));
        if kernel % 2 == 0 {
            main.event("train", 10 * step, 9).stat(StepNum, step);
        }
        main.event("cuLaunchKernel", 10 * step + 1 + kernel % 2, 1).stat(CorrelationId, kernel);
        if kernel < kernels {
            profile
                .gpu(0)
                .line(1, "Stream")
                .event(["first", "second"][kernel as usize % 2], 5 + 50 * kernel, 50)
                .stat(CorrelationId, kernel);
        }
    }
    profile
}

#[test]
fn asynchronous_steps_follow_the_device_and_cut_ones_are_flagged() {
    let report = json_of(&host_runs_ahead(7), &["step-events"]);
    let expected =
        json!([[105, 105, false], [100, 100, false], [100, 100, false], [50, 50, true], [0, 0, true], [0, null, true]]);
    assert_eq!(columns(&report, &["duration_ps", "period_ps", "partial"]), expected);
    assert_eq!([&report["summary"]["steps"], &report["summary"]["median_ps"]], [3, 100]);
    assert_eq!(report["summary"]["bound"], "device_compute");
}

#[test]
fn steps_narrow_every_command_to_their_own_work() {
    let profile = host_runs_ahead(7);
    let ops = |args: &[&str]| {
        columns(&json_of(&profile, &[&["op-stats"], args].concat()), &["name", "occurrences", "total_ps"])
    };
    assert_eq!(ops(&["--steps=1..2"]), json!([["first", 2, 100], ["second", 2, 100]]));
    assert_eq!(ops(&["--steps=3.."]), json!([["first", 1, 50]]));
    assert_eq!(ops(&["--per-step"]), json!([["first", 1, 50], ["second", 1, 50]]));
    let events = json_of(&profile, &["inspect", "--events", "--steps=1"]);
    assert_eq!(columns(&events, &["start_ps"]), json!([[10], [11], [12], [105], [155]]));
    assert_contains(&refusal(&["op-stats", &fixture("built-gpu"), "--steps=0..3"]), "the run has steps 10..13");
    assert_eq!(columns(&json(&["step-events", &fixture("built-tpu"), "--steps=..1"]), &["index"]), json!([[0], [1]]));
}

#[test]
fn numbers_that_repeat_select_each_stretch() {
    let mut profile = SpaceBuilder::new();
    for (index, number) in (0..).zip([0, 1, 2, 0, 1, 2]) {
        let mut main = profile.host().line(1, "main");
        main.event("train", 100 * index, 90).stat(StepNum, number);
        main.event("add:Add", 100 * index, 1 << index);
    }
    assert_eq!(json_of(&profile, &["op-stats", "--steps=1"])["rows"][0]["total_ps"], 2 + 16);
}

#[test]
fn stored_groups_are_used_and_a_group_without_its_marker_is_cut_off() {
    let mut profile = SpaceBuilder::new();
    for group in 0..3 {
        if group > 0 {
            let mut main = profile.host().line(1, "main");
            main.event(EventType::TraceContext, 100 * group, 10)
                .stat(GraphType, "train")
                .stat(StepNum, 499 + group)
                .stat(GroupId, group);
        }
        profile.gpu(0).line(1, "Stream").event("kernel", 100 * group + 20, 30).stat(GroupId, group);
    }
    let expected = json!([["train", 20, 30, true], ["train 500", 100, 50, false], ["train 501", 200, 50, false]]);
    assert_eq!(
        columns(&json_of(&profile, &["step-events"]), &["name", "start_ps", "duration_ps", "partial"]),
        expected
    );
}

#[test]
fn loops_unused_names_and_lookalikes_do_not_disturb_steps() {
    let mut profile = SpaceBuilder::new();
    profile.host().metadata_stat("unused", GroupId, 1);
    for step in 0..2 {
        let mut main = profile.host().line(1, "main");
        main.event("train", 100 * step, 80).stat(IsRoot, 1).stat(StepNum, step);
        main.event("test_helper", 100 * step, 10);
        for iteration in 0..3 {
            main.event("WhileOp-StartBody", 100 * step + 10 + 10 * iteration, 5);
            main.event(EventType::ExecutorProcess, 100 * step + 15 + 10 * iteration, 5)
                .stat(Id, step)
                .stat("iter_num", iteration);
        }
    }
    let report = json_of(&profile, &["step-events"]);
    assert_eq!(columns(&report, TIMES), json!([[0, 0, 80, 100], [1, 100, 80, null]]));
    assert_eq!(used(&report["rows"][0]["breakdown_ps"], 1), json!({"host_compute": 40, "idle": 40}));
}

#[test]
fn a_function_run_is_an_implicit_marker_that_lasts_as_long_as_its_work() {
    let mut profile = SpaceBuilder::new();
    for run in 0..2 {
        let mut main = profile.host().line(1, "main");
        main.event(EventType::FunctionRun, 100 * run, 5).stat(IsRoot, 1).stat(ProducerType, 2).stat(ProducerId, run);
        profile
            .host()
            .line(2, "executor")
            .event(EventType::ExecutorProcess, 100 * run + 10, 60)
            .stat(ConsumerType, 2)
            .stat(ConsumerId, run as u64);
        let mut data = profile.host().line(3, "tf_data");
        data.event("InstantiatedCapturedFunction::RunAsync", 100 * run + 80, 9);
        data.event(EventType::FunctionRun, 100 * run + 81, 5).stat(IsRoot, 1);
    }
    assert_eq!(
        columns(&json_of(&profile, &["step-events"]), &["source", "start_ps", "duration_ps"]),
        json!([["marker", 0, 70], ["marker", 100, 70]])
    );
}

#[test]
fn thread_pool_regions_carry_links() {
    let mut profile = SpaceBuilder::new();
    profile.host().line(1, "main").event("train", 0, 10).stat(StepNum, 0);
    profile.host().line(1, "main").event("ThreadpoolListener::Record", 5, 0).stat(ProducerType, 15).stat(ProducerId, 1);
    let mut pool = profile.host().line(2, "pool");
    pool.event("ThreadpoolListener::StartRegion", 20, 0).stat(ConsumerType, 15).stat(ConsumerId, 1);
    pool.event("hipMemcpyHtoDAsync", 25, 2).stat(CorrelationId, 1);
    pool.event("ThreadpoolListener::StopRegion", 30, 0);
    profile.gpu(0).line(1, "Stream").event("__amd_rocclr_copyBuffer.kd", 40, 10).stat(CorrelationId, 1);
    let step = &json_of(&profile, &["step-events"])["rows"][0];
    assert_eq!(used(&step["breakdown_ps"], 1), json!({"host_to_device": 10, "kernel_launch": 2, "idle": 38}));
}

#[test]
fn a_tpu_marks_its_own_steps() {
    let profile = tpu_job("a", 0, true);
    let report = json_of(&profile, &["step-events"]);
    let expected =
        json!([[250 * US, true], [900 * US, false], [900 * US, false], [900 * US, false], [900 * US, false]]);
    assert_eq!(columns(&report, &["duration_ps", "partial"]), expected);
    let step = &report["rows"][2];
    assert_eq!(
        used(&step["breakdown_ps"], US),
        json!({"device_compute": 600, "collectives": 200, "input": 50, "idle": 50})
    );
    assert_eq!(
        used(&step["category_ps"], US),
        json!({"all-reduce-done": 200, "convolution fusion": 580, "infeed": 50, "while": 20})
    );
    let devices = json_of(&profile, &["step-events", "--by=device", "--steps=2"]);
    let expected = json!([["/device:TPU:0", 200 * US, 100 * US], ["/device:TPU:1", 200 * US, 100 * US]]);
    assert_eq!(columns(&devices, &["device", "exposed_communication_ps", "overlapped_communication_ps"]), expected);
}

#[test]
fn tpu_programs_are_linked_to_markers_by_run_id() {
    let mut profile = tpu_job("a", 0, false);
    for (run, number) in [(1, 70), (3, 71)] {
        let mut main = profile.host().line(1, "main");
        main.event("train", run * US, US / 2).stat(StepNum, number);
        (0..2).for_each(|core| {
            _ = main
                .event("DoEnqueueProgram", run * US + core, 1)
                .stat(RunId, run + (1 << 27))
                .stat(DeviceOrdinal, core)
        });
    }
    let report = json_of(&profile, &["step-events", "--by=device", "--device=TPU:1"]);
    assert_eq!(
        columns(&report, &["step", "start_ps", "duration_ps"]),
        json!([[70, 850 * US, 1000 * US], [71, 2850 * US, 1000 * US]])
    );
}

#[test]
fn a_tpu_clock_that_jumps_gives_way_to_the_device_clock() {
    let mut profile = SpaceBuilder::new();
    let tpu = profile.tpu(0);
    let copy =
        tpu_op(tpu, "%copy-done = f32[8]{0:S(5)} copy-done((f32[8]{0:S(5)}, f32[8]{0}) %start)", "copy-done", 0, 0);
    for (run, start_us, duration_us) in [(0, 0, 100), (1, 100, 130), (2, 230, 70), (3, 300, 100)] {
        tpu.line(2, "XLA Modules").event("jit_f(1)", start_us * US, duration_us * US);
        let mut ops = tpu.line(3, "XLA Ops");
        ops.event(&copy, start_us * US, duration_us * US)
            .stat(DeviceOffsetPs, (5000 + 100 * run) * US)
            .stat(DeviceDurationPs, 100 * US);
    }
    let report = json_of(&profile, &["step-events"]);
    assert_eq!(
        columns(&report, &["start_ps", "duration_ps"]),
        json!([0, 100, 200, 300].map(|start_us| [start_us * US, 100 * US]))
    );
    assert_eq!(used(&report["rows"][1]["breakdown_ps"], US), json!({"device_to_host": 100}));
    assert_eq!(json_of(&profile, &["op-stats", "--steps=1"])["rows"][0]["total_ps"], 100 * US);
}

#[test]
fn hosts_are_matched_by_absolute_time() {
    let (early, late) = (tpu_job("early", 0, false), tpu_job("late", 2010, false));
    let report =
        step_events(&run_of(&[&late, &early], Selection::default()), &StepOptions::default(), StepDetail::Steps)
            .unwrap();
    let steps: Vec<_> = report
        .steps
        .iter()
        .map(|step| (step.extent.begin_ps() / US, report.on_hosts(step).len(), step.is_partial))
        .collect();
    assert_eq!(
        steps,
        [
            (0, 1, true),
            (1000, 1, true),
            (2000, 2, false),
            (3000, 2, false),
            (4000, 2, false),
            (5010, 1, true),
            (6010, 1, true)
        ]
    );
    assert_eq!(report.kinds[0].steps_per_s, Some(1000.0));
}

#[test]
fn hosts_are_matched_by_step_number_and_a_straggler_is_named() {
    let directory = tempfile::tempdir().unwrap();
    for (host, first, compute) in [("a", 5, 40), ("b", 6, 80), ("c", 6, 40)] {
        let mut profile = SpaceBuilder::new();
        for (index, number) in (0..).zip(first..9) {
            profile.host().line(1, "main").event("train", 100 * index, 90).stat(StepNum, number);
            profile.gpu(0).line(1, "Stream").event("gemm", 100 * index, compute);
            profile.gpu(0).line(1, "Stream").event("rcclGenericKernel", 100 * index + compute, 90 - compute);
        }
        write_file(directory.path(), &format!("{host}.xplane.pb"), &profile.to_bytes());
    }
    let report = json(&["step-events", directory.path().to_str().unwrap(), "--by=host", "--steps=..6"]);
    assert_eq!(
        columns(&report, &["step", "host", "straggler"]),
        json!([[5, "a", false], [6, "a", false], [6, "b", true], [6, "c", false]])
    );
}

/// Each step has two kernels and a gap, on two GPUs that take turns. Steps before the 6000th are twice as slow.
fn long_job(name: &str, steps: std::ops::Range<i64>, kernel_ps: i64) -> SpaceBuilder {
    let mut profile = SpaceBuilder::new();
    profile.hostname(name);
    for step in steps {
        let kernel_ps = if step < 6000 { 2 * kernel_ps } else { kernel_ps };
        profile.host().line(1, "main").event("train", 100 * step, 90).stat(StepNum, step);
        (0..2).for_each(|gpu| {
            _ = profile.gpu(gpu).line(1, "Stream").event("gemm", 100 * step + 45 * i64::from(gpu), kernel_ps)
        });
    }
    profile
}

#[test]
fn many_steps_on_many_hosts_have_exact_figures_without_being_held() {
    let hosts = [
        long_job("a", 0..10_000, 10),
        long_job("b", 6000..10_000, 10),
        long_job("c", 0..10_000, 11),
        long_job("d", 6000..10_000, 15),
    ];
    let sources = hosts.iter().map(|host| xprof::xplane::Source::from(host.to_bytes()));
    let run = xprof::run::Run::from_sources(sources).unwrap();
    let report = step_events(&run, &StepOptions::default(), StepDetail::Totals).unwrap();
    for step in &report.steps {
        // Each GPU computes once, and waits once for the other: for 20 and 22 ps, or for 10, 10, 11 and 15.
        let compute_ps = if step.index < 6000 { 21 } else { 11 };
        let breakdown = report.times(step).breakdown;
        assert_eq!(
            (step.is_partial, breakdown.of(Activity::DeviceCompute), breakdown.total_ps()),
            (step.index < 6000, compute_ps, 90)
        );
    }
    let painted = step_events(&run, &StepOptions::default(), StepDetail::Spans).unwrap();
    let stretches = |step| {
        painted
            .on_hosts(step)
            .iter()
            .map(|own| own.stretches.read().unwrap().iter().filter(|one| !one.is_in_gap).count())
    };
    assert!(painted.steps.iter().flat_map(stretches).all(|count| count == 5));
    let devices: Vec<_> =
        report.devices.iter().step_by(2).map(|one| (&*one.host, one.duration_ps, one.is_straggler)).collect();
    assert_eq!(
        (report.kinds[0].steps, devices),
        (4000, vec![("a", 10, false), ("b", 10, false), ("c", 11, false), ("d", 15, false)])
    );
}

/// A recorded profile without the stats that mark its steps.
fn stripped(name: &str) -> Vec<u8> {
    let mut space = XSpace::decode(&*std::fs::read(fixture(name)).unwrap()).unwrap();
    for plane in &mut space.planes {
        let Some(key) = plane.stat_metadata.values().find(|stat| stat.name == b"step_num").map(|stat| stat.id) else {
            continue;
        };
        plane
            .lines
            .iter_mut()
            .for_each(|line| line.events.retain(|event| event.stats.iter().all(|stat| stat.metadata_id != key)));
    }
    space.encode_to_vec()
}

#[test]
fn inference_finds_the_steps_that_markers_had() {
    let directory = tempfile::tempdir().unwrap();
    for (name, basis) in [
        ("jax-cpu", "module jit_train_step"),
        ("tf-slow-input", "function train_step"),
        ("built-gpu", "module jit_step"),
    ] {
        let (marked, inferred) = (
            json(&["step-events", &fixture(name)]),
            json(&["step-events", &write_file(directory.path(), "a", &stripped(name))]),
        );
        assert_contains(inferred["basis"].as_str().unwrap(), basis);
        let [marked, inferred] = [&marked, &inferred].map(|report| report["rows"].as_array().unwrap());
        assert_eq!(marked.len(), inferred.len(), "{name}");
        let span = |step: &Value| {
            step["start_ps"].as_i64().unwrap()
                ..=step["start_ps"].as_i64().unwrap() + step["duration_ps"].as_i64().unwrap()
        };
        for (marked, inferred) in marked.iter().zip(inferred) {
            assert!(span(marked).contains(span(inferred).start()), "{name}: {inferred}");
            assert_eq!([&inferred["source"], &inferred["step"]], [&json!("inferred"), &Value::Null]);
        }
    }
}

#[test]
fn a_step_is_not_a_layer_or_a_rare_evaluation() {
    let mut profile = SpaceBuilder::new();
    let mut modules = profile.tpu(0).line(2, "XLA Modules");
    modules.event("jit_init(1)", 0, 900);
    for step in 1..=12 {
        (0..3).for_each(|layer| _ = modules.event("jit_layer(2)", 1000 * step + 100 * layer, 90));
        modules.event("jit_update(3)", 1000 * step + 300, 200);
        if step % 6 == 0 {
            modules.event("jit_eval(4)", 1000 * step + 600, 300);
        }
    }
    let expected: Vec<_> = (1..=12).map(|step| [1000 * step, 500]).collect();
    assert_eq!(kinds(&json_of(&profile, &["step-events"])), json!([["jit_layer", 12], ["jit_eval", 2]]));
    assert_eq!(
        columns(&json_of(&profile, &["step-events", "--filter=layer"]), &["start_ps", "duration_ps"]),
        json!(expected)
    );
    assert_eq!(
        columns(&json_of(&profile, &["step-events", "--step-marker=eval"]), &["name", "start_ps"]),
        json!([["jit_eval", 6600], ["jit_eval", 12600]])
    );
    assert_contains(
        &json_of(&profile, &["step-events", "--step-marker=nothing"])["notes"].to_string(),
        "no event matches",
    );
}

#[test]
fn runs_of_a_gpu_module_are_told_apart_despite_a_loop_and_a_cut() {
    let mut profile = SpaceBuilder::new();
    let kernels = ["embed", "body", "body", "body", "loss", "update"];
    for (run, (place, name)) in (0..5).flat_map(|run| (0..).zip(kernels).map(move |kernel| (run, kernel))).skip(4) {
        in_module(profile.gpu(0).line(1, "Stream").event(name, 100 * run + 10 * place, 10), name);
    }
    let expected = json!([[40, 20, true], [100, 60, false], [200, 60, false], [300, 60, false], [400, 60, false]]);
    assert_eq!(columns(&json_of(&profile, &["step-events"]), &["start_ps", "duration_ps", "partial"]), expected);
}

fn durations(profile: &SpaceBuilder) -> Value {
    columns(&json_of(profile, &["step-events"]), &["duration_ps", "partial"])
}

#[test]
fn a_run_or_a_step_may_be_nearly_all_loop() {
    let layers = ["gemm", "relu"].repeat(4);
    let body: Vec<String> = (0..100).map(|kernel| format!("k{}", kernel % 25)).collect();
    let body: Vec<&str> = body.iter().map(String::as_str).collect();
    // The kernels of a step, its period, and whether they are in a module.
    for (kernels, period, has_module) in [
        ([&layers[..], &["adam"]].concat(), 810, true),
        ([&layers[..], &["adam"]].concat(), 810, false),
        ([&["init"], &body[..]].concat(), 20_000, true),
    ] {
        let mut profile = SpaceBuilder::new();
        for (step, (place, name)) in (0..6).flat_map(|step| (0..).zip(&kernels).map(move |kernel| (step, kernel))) {
            let mut stream = profile.gpu(0).line(1, "Stream");
            let event = stream.event(name, period * step + 90 * place, if *name == "adam" { 1 } else { 90 });
            if has_module {
                in_module(event, name);
            }
        }
        let duration = 90 * (kernels.len() - 1) + if kernels[0] == "init" { 90 } else { 1 };
        assert_eq!(durations(&profile), json!(vec![(duration, false); 6]));
    }
}

#[test]
fn long_evaluations_do_not_replace_training_steps() {
    for (name, runs, run_ps) in [("jit_g", 20, 400), ("jit_validate", 1, 20_000)] {
        let (mut profile, mut now) = (SpaceBuilder::new(), 0);
        for step in 1..=100 {
            let evaluations = std::iter::repeat_n((name, run_ps), if step % 50 == 0 { runs } else { 0 });
            for (name, duration) in [("jit_f", 500)].into_iter().chain(evaluations) {
                profile.tpu(0).line(2, "XLA Modules").event(format!("{name}(7)"), now, duration);
                now += duration + 10;
            }
        }
        assert_eq!(kinds(&json_of(&profile, &["step-events"])), json!([["jit_f", 100], [name, 2 * runs]]));
    }
}

#[test]
fn work_that_is_queued_without_links_goes_to_the_markers_in_order() {
    for is_tpu in [false, true] {
        let mut profile = SpaceBuilder::new();
        (0..5).for_each(|step| _ = profile.host().line(1, "main").event("train", 10 * step, 8).stat(StepNum, step));
        for run in 0..4 {
            if is_tpu {
                profile.tpu(0).line(2, "XLA Modules").event("jit_step(7)", 1000 * run + 60, 1000);
            } else {
                in_module(profile.host().line(2, "pool").event("dot", 1000 * run + 60, 1000), "dot").stat(RunId, run);
            }
        }
        let report = json_of(&profile, &["step-events", "--steps=1..3"]);
        assert_eq!(columns(&report, &["start_ps", "duration_ps"]), json!([[1060, 1000], [2060, 1000], [3060, 1000]]));
        if !is_tpu {
            assert_eq!(columns(&json_of(&profile, &["op-stats", "--per-step"]), &["self_ps"]), json!([[1000]]));
        }
    }
}

#[test]
fn a_copy_that_runs_ahead_or_is_skipped_does_not_disturb_a_step() {
    let mut profile = SpaceBuilder::new();
    for step in 0..6 {
        let mut main = profile.host().line(1, "main");
        main.event("train", 20 * step, 15).stat(StepNum, step);
        main.event("cuMemcpyHtoDAsync", 20 * step + 1, 2).stat(CorrelationId, 2 * step + 1);
        main.event("cuLaunchKernel", 20 * step + 5, 2).stat(CorrelationId, 2 * step + 2);
        if step % 5 != 0 {
            profile.gpu(0).line(8, "Copies").event("MemcpyH2D", 5 + 50 * step, 50).stat(CorrelationId, 2 * step + 1);
        }
        profile.gpu(0).line(7, "Compute").event("gemm", 100 + 1000 * step, 1000).stat(CorrelationId, 2 * step + 2);
    }
    assert_eq!(
        columns(&json_of(&profile, &["op-stats", "--steps=3"]), &["name", "self_ps"]),
        json!([["gemm", 1000], ["MemcpyH2D", 50]])
    );
    assert_eq!(columns(&json_of(&profile, &["step-events"]), &["partial"]), json!(vec![[false]; 6]));
}

#[test]
fn step_numbers_are_kept_under_any_name() {
    let [mut scoped, mut nested, mut on_device] = [(); 3].map(|()| SpaceBuilder::new());
    nested.host().line(1, "main").event("epoch", 0, 200).stat(StepNum, 0);
    for (step, start) in [(41, 0), (42, 100)] {
        scoped.host().line(1, "main").event("model/train", start, 90).stat(StepNum, step);
        nested.host().line(1, "main").event("train", start, 90).stat(StepNum, step);
        on_device.tpu(0).line(1, "Steps").event(format!("train {step}"), start, 90);
    }
    for profile in [&scoped, &nested, &on_device] {
        assert_eq!(columns(&json_of(profile, &["step-events"]), &["step"]), json!([[41], [42]]));
    }
}

#[test]
fn an_op_or_a_copy_that_fills_a_step_is_not_idle_time() {
    for (name, class) in
        [("a:MatMul", "host_compute"), ("EagerLocalExecute: MatMul", "host_compute"), ("MemcpyHToD", "host_to_device")]
    {
        let mut profile = SpaceBuilder::new();
        (0..4).for_each(|step| _ = profile.host().line(1, "main").event(name, 100 * step, 90));
        assert_eq!(used(&json_of(&profile, &["step-events"])["rows"][1]["breakdown_ps"], 1), json!({class: 90}));
    }
}

#[test]
fn hosts_that_start_in_different_epochs_or_only_coordinate_are_matched_right() {
    let hosts = [("a", 2), ("b", 4)].map(|(name, first)| {
        let mut profile = SpaceBuilder::new();
        profile.hostname(name);
        (first..10)
            .for_each(|nth| _ = profile.host().line(1, "main").event("train", 100 * nth, 90).stat(StepNum, nth % 4));
        profile
    });
    let steps = |hosts: &[&SpaceBuilder]| {
        step_events(&run_of(hosts, Selection::default()), &StepOptions::default(), StepDetail::Steps).unwrap()
    };
    let report = steps(&[&hosts[0], &hosts[1]]);
    let matched: Vec<_> = report.steps.iter().map(|step| report.on_hosts(step).len()).collect();
    assert_eq!(matched, [1, 1, 2, 2, 2, 2, 2, 2]);
    let mut coordinator = SpaceBuilder::new();
    (0..2).for_each(|call| _ = coordinator.host().line(1, "main").event("SessionRun", 2000 * call * US, 1990 * US));
    assert!(
        steps(&[&coordinator, &tpu_job("worker", 0, false)]).steps.iter().all(|step| step.duration_ps == 900_000_000)
    );
}

#[test]
fn neither_the_order_of_hosts_nor_an_evaluator_changes_the_steps() {
    let [mut coordinator, mut server, mut worker, mut evaluator] = [(); 4].map(|()| SpaceBuilder::new());
    (0..2).for_each(|call| _ = coordinator.host().line(1, "main").event("SessionRun", 1000 * call, 990));
    for step in 0..20 {
        server.host().line(1, "main").event("train", 100 * step, 50).stat(StepNum, step);
        worker.host().line(1, "main").event("train", 100 * step, 90).stat(StepNum, step);
        worker.gpu(0).line(1, "Stream").event("gemm", 100 * step, 80);
        evaluator.host().line(1, "main").event("eval", 100 * step + 10, 20).stat(StepNum, step);
    }
    let (c, s, w) = (&coordinator, &server, &worker);
    for hosts in [&[c, s, w][..], &[s, c, w], &[s, w, c], &[w, c, s], &[w, &evaluator]] {
        let report = step_events(&run_of(hosts, Selection::default()), &StepOptions::default(), StepDetail::Totals);
        let summary = report.unwrap().kinds.remove(0);
        assert_eq!((summary.steps, summary.median_ps, summary.median_period_ps), (20, 90, Some(100)));
    }
}

#[test]
fn an_op_repeats_although_each_of_its_events_has_its_own_id() {
    let mut profile = SpaceBuilder::new();
    (0..5).for_each(|step| _ = profile.host().line(1, "main").event(format!("op{step}"), 100 * step, 90));
    let mut space = profile.to_proto();
    space.planes[0].event_metadata.values_mut().for_each(|metadata| metadata.name = b"a:MatMul".into());
    let run = xprof::run::Run::from_sources([space.encode_to_vec().into()]).unwrap();
    assert_eq!(step_events(&run, &StepOptions::default(), StepDetail::Totals).unwrap().steps.len(), 5);
}

#[test]
fn a_python_loader_is_input_on_the_thread_that_calls_jax() {
    for loader in ["$builtins next", "$data.py:4 __next__"] {
        let mut profile = SpaceBuilder::new();
        for step in 0..4 {
            profile.host().line(1, "python").event("PjitFunction(step)", 100 * step, 10);
            in_module(profile.host().line(2, "pool").event("dot", 100 * step, 20), "dot").stat(RunId, step);
            profile.host().line(1, "python").event(loader, 100 * step + 20, 50);
            profile.host().line(3, "prefetcher").event(loader, 100 * step + 70, 30);
        }
        let gap = &json_of(&profile, &["step-events"])["rows"][0]["gap_breakdown_ps"];
        assert_eq!(used(gap, 1), json!({"input": 50, "host_compute": 30}));
    }
}

#[test]
fn a_profile_without_steps_has_no_rows_per_step() {
    let mut profile = SpaceBuilder::new();
    profile.host().line(1, "main").event("a:MatMul", 0, 90);
    for flag in ["--per-step", "--steps=1..2"] {
        let report = json_of(&profile, &["op-stats", flag]);
        assert_eq!(report["rows"], json!([]));
        assert_contains(&report["notes"][0].to_string(), "no steps were found");
    }
}

#[test]
fn eager_loops_and_pairs_of_functions_have_steps() {
    let (mut eager, mut gan) = (SpaceBuilder::new(), SpaceBuilder::new());
    for step in 0..4 {
        for (place, name) in (0..).zip(["MatMul:MatMul", "Relu:Relu", "MatMul:MatMul", "Mean:Mean"]) {
            eager.host().line(1, "main").event(name, 100 * step + 10 * place, 10);
        }
        gan.host().line(1, "main").tf_function_call("critic", 100 * step, 10, FunctionMode::NotTraced, 1);
        gan.host().line(1, "main").tf_function_call("generator", 100 * step + 20, 20, FunctionMode::NotTraced, 1);
    }
    for profile in [&eager, &gan] {
        assert_eq!(
            columns(&json_of(profile, &["step-events"]), &["start_ps", "duration_ps"]),
            json!([[0, 40], [100, 40], [200, 40], [300, 40]])
        );
    }
    assert_eq!(json_of(&eager, &["step-events", "--step-marker=^MatMul"])["rows"].as_array().unwrap().len(), 8);
}

#[test]
fn cycles_missing_partners_and_deep_nesting_give_a_result() {
    const DEPTH: i64 = 100_000;
    let mut profile = SpaceBuilder::new();
    profile.host().line(1, "main").event("train", 0, 10).stat(StepNum, 0);
    profile.host().line(1, "main").event("start", 1, 1).stat(ProducerType, 0).stat(ProducerId, 0);
    for depth in 0..DEPTH {
        let mut deep = profile.host().line(2, "deep");
        let link =
            deep.event("op:Op", 20 + depth, 2 * (DEPTH - depth) + 5).stat(ConsumerType, 0).stat(ConsumerId, depth);
        link.stat(ProducerType, 0).stat(ProducerId, depth + 1);
        profile.tpu(0).line(1, "XLA Ops").event("while", depth, 2 * (DEPTH - depth));
    }
    for (line, consumes, produces) in [(3, -1, -2), (4, -2, -1), (5, -9, -8)] {
        profile
            .host()
            .line(line, "cycle")
            .event("link", 50, 50)
            .stat(ConsumerType, 1)
            .stat(ConsumerId, consumes)
            .stat(ProducerType, 1)
            .stat(ProducerId, produces);
    }
    // One kernel comes from the end of the chain, and the later ones from the cycle and from nowhere.
    for (id, line, launch_ps) in [(1, 2, 20 + DEPTH), (2, 3, 60), (3, 5, 60)] {
        profile.host().line(line, "").event("cuLaunchKernel", launch_ps, 1).stat(CorrelationId, id);
        profile.gpu(0).line(1, "Stream").event("kernel", 3 * DEPTH + 10 * id, 5).stat(CorrelationId, id);
    }
    assert_eq!(json_of(&profile, &["step-events"])["rows"][0]["duration_ps"], 3 * DEPTH + 15);
    assert_eq!(json_of(&profile, &["op-stats"])["device_self_ps"], 2 * DEPTH + 15);
}

/// Each event is on the GPU or the host, in the order of its class.
const KINDS: [(bool, &str, &str); 9] = [
    (true, "gemm", "device_compute"),
    (true, "ncclKernel", "collectives"),
    (true, "MemcpyP2P", "device_to_device"),
    (true, "MemcpyH2D", "host_to_device"),
    (true, "MemcpyD2H", "device_to_host"),
    (false, "IteratorGetNext:IteratorGetNext", "input"),
    (false, "backend_compile", "compile"),
    (false, "PjitFunction(f)", "kernel_launch"),
    (false, "work", "host_compute"),
];

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn breakdowns_equal_a_count_of_instants_in_any_order(
        (events, shuffled) in vec((0..KINDS.len(), 0..3_i64, 0..300_i64, 0..60_i64), 0..60)
            .prop_flat_map(|events| (Just(events.clone()), Just(events).prop_shuffle())),
    ) {
        let [steps, reordered] = [(&events, [0, 1, 2]), (&shuffled, [2, 0, 1])].map(|(events, order)| {
            let mut profile = SpaceBuilder::new();
            profile.gpu(0).line(9, "Stream").event("gemm", 1000, 1);
            order.into_iter().for_each(|step| _ = profile.host().line(9, "main").event("train", 100 * step, 80).stat(StepNum, step));
            for &(kind, line, start, duration) in events {
                let plane = if KINDS[kind].0 { profile.gpu(0) } else { profile.host() };
                plane.line(line, "line").event(KINDS[kind].1, start, duration);
            }
            let report = step_events(&run_of(&[&profile], Selection::default()), &StepOptions::default(), StepDetail::Spans).unwrap();
            report.steps.iter().map(|step| report.on_hosts(step)[0].clone()).map(|step| (step.span, step.times().breakdown, step.times().gap, step.stretches.read().unwrap())).collect::<Vec<_>>()
        });
        prop_assert_eq!(&steps, &reordered);
        prop_assert_eq!(steps.len(), 3);
        // Where steps overlap, each stretch is listed with just one of them.
        let are_apart = steps.is_sorted_by(|a, b| a.0.end_ps() <= b.0.begin_ps());
        for (span, breakdown, gap, spans) in steps {
            let (in_gap, spans): (Vec<_>, Vec<_>) = spans.into_iter().partition(|stretch| stretch.is_in_gap);
            prop_assert_eq!(in_gap.iter().map(|stretch| stretch.span.duration_ps()).sum::<u64>(), gap.total_ps());
            prop_assert_eq!(breakdown.total_ps(), span.duration_ps());
            let class_at = |now: i64| {
                let kinds = events.iter().filter(|(.., start, duration)| (*start..start + duration).contains(&now)).map(|event| event.0);
                kinds.min().map_or("idle", |kind| KINDS[kind].2)
            };
            for (activity, time_ps) in breakdown.iter() {
                prop_assert_eq!((span.begin_ps()..span.end_ps()).filter(|&now| class_at(now) == activity.name()).count() as u64, time_ps);
                let listed_ps: u64 = spans.iter().filter(|stretch| stretch.activity == activity).map(|stretch| stretch.span.duration_ps()).sum();
                prop_assert!(listed_ps == time_ps || (!are_apart && listed_ps < time_ps));
            }
        }
    }
}
