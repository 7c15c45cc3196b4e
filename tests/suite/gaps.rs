//! Why the devices were idle, what they waited for in collectives, and how much of their peak a step used.

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};
use xprof::convert::steps::StepOptions;
use xprof::convert::{Peaks, Questions, Reason, Side, explain};
use xprof::run::Selection;
use xprof::xplane::SpaceBuilder;
use xprof::xplane::StatType::*;

use crate::built::{gpu_job, tpu_job};
use crate::support::{US, assert_contains, columns, json_of, refusal, run_of, seeded, stdout, write_file};

/// Steps 0 to 5, each of which launches two kernels of 400 µs at once. They start 20 µs into the step, with 5 µs between
/// them. After each step the host logs for 175 µs, and after step 3 it then saves for 5000 µs.
pub fn saving_job() -> SpaceBuilder {
    let mut profile = SpaceBuilder::new();
    let mut start_us = 0;
    for step in 0..6 {
        let mut main = profile.host().line(1, "python");
        main.event("train", start_us * US, 825 * US).stat(IsRoot, 1).stat(StepNum, step);
        main.event("log", (start_us + 825) * US, 175 * US);
        if step == 3 {
            main.event("checkpoint", (start_us + 1000) * US, 5000 * US);
            main.event("$saver.py:40 write_shards", (start_us + 1000) * US, 5000 * US - 1);
        }
        for (nth, name) in (0..).zip(["first", "second"]) {
            let id = 2 * step + nth + 1;
            profile
                .host()
                .line(1, "python")
                .event("cuLaunchKernel", (start_us + 10 * nth) * US, 5 * US)
                .stat(CorrelationId, id);
            profile
                .gpu(0)
                .line(1, "Stream")
                .event(name, (start_us + 20 + 405 * nth) * US, 400 * US)
                .stat(CorrelationId, id);
        }
        start_us += if step == 3 { 6000 } else { 1000 };
    }
    profile
}

fn gaps_of(flags: &[&str]) -> Value {
    json_of(&saving_job(), &[&["op-stats", "--by=gap"], flags].concat())
}

#[test]
fn each_gap_goes_to_what_held_up_the_next_launch() {
    let report = gaps_of(&[]);
    // A gap is 195 µs, all of which goes to its one large cause.
    let expected = json!([
        ["checkpoint > write_shards (saver.py:40)", 1, 5195 * US, 3, "first"],
        ["log", 4, 4 * 195 * US, 0, "first"],
        ["(next op already launched)", 6, 6 * 5 * US, 0, "second"],
    ]);
    assert_eq!(columns(&report, &["name", "occurrences", "total_ps", "after_step", "before_op"]), expected);
    assert_eq!(report["idle_ps"], (5195 + 4 * 195 + 30) * US);
    assert_eq!(report["rows"][0]["start_ps"], 4000 * US);
    let finding = &json_of(&saving_job(), &["inspect", "--diagnose"])["findings"][0];
    assert_contains(
        finding["evidence"].as_str().unwrap(),
        "ms in `checkpoint > write_shards (saver.py:40)`, after step 3",
    );
}

#[test]
fn the_time_between_steps_belongs_to_the_step_before_it() {
    assert_eq!(gaps_of(&["--steps=3"])["idle_ps"], (5195 + 5) * US);
    assert_eq!(gaps_of(&["--steps=4"])["idle_ps"], (195 + 5) * US);
    // A window within a gap holds no op, and is all idle.
    let within = gaps_of(&["--time=5ms..6ms"]);
    assert_eq!(
        columns(&within, &["name", "total_ps"]),
        json!([["checkpoint > write_shards (saver.py:40)", 1000 * US]])
    );

    let folder = tempfile::tempdir().unwrap();
    let whole = write_file(folder.path(), "whole.xplane.pb", &saving_job().to_bytes());
    let slice = folder.path().join("slice.xplane.pb");
    stdout(&["export", &whole, "--steps=3", "-o", slice.to_str().unwrap()]);
    let of_slice = crate::support::json(&["op-stats", "--by=gap", slice.to_str().unwrap()]);
    assert_eq!(columns(&of_slice, &["name", "total_ps"]), columns(&gaps_of(&["--steps=3"]), &["name", "total_ps"]));
}

#[test]
fn the_missing_gap_after_the_last_step_lowers_no_figure_per_step() {
    // Five periods are whole: the host logs for 175 µs in each, and saves for 5000 µs in one.
    let report = gaps_of(&["--per-step"]);
    assert_eq!((&report["steps"], &report["idle_ps"]), (&json!(5), &json!((195 + 5 + 1000) * US)));
    let folder = tempfile::tempdir().unwrap();
    let path = write_file(folder.path(), "host.xplane.pb", &saving_job().to_bytes());
    let text = stdout(&["step-events", &path]);
    assert_contains(text.lines().find(|line| line.contains("host_compute  ")).unwrap(), "1.18 ms");
    let changes = crate::support::json(&["diff", &path, &path, "--by=gap"]);
    assert!(columns(&changes, &["name", "new_ps"]).as_array().unwrap().contains(&json!(["log", 4 * 195 * US / 5])));
}

#[test]
fn a_gap_after_a_step_without_a_number_is_after_the_last_one_that_has_one() {
    let mut profile = SpaceBuilder::new();
    for (place, start_us) in (0..).zip([0, 100, 200, 300, 1400]) {
        let mut main = profile.host().line(1, "python");
        match place {
            3 => _ = main.event("evaluate", start_us * US, 90 * US).stat(IsRoot, 1),
            _ => _ = main.event("train", start_us * US, 90 * US).stat(IsRoot, 1).stat(StepNum, 100 + place),
        }
        main.event("cuLaunchKernel", start_us * US, US).stat(CorrelationId, place + 1);
        profile.gpu(0).line(1, "Stream").event("gemm", (start_us + 1) * US, 80 * US).stat(CorrelationId, place + 1);
    }
    let report = json_of(&profile, &["op-stats", "--by=gap", "--step-marker=train|evaluate"]);
    assert_eq!(report["rows"][0]["after_step"], 102);
}

#[test]
fn work_between_the_steps_counts_for_the_hardware_and_not_for_the_model() {
    let mut profile = SpaceBuilder::new();
    for step in 0..4 {
        let plane = profile.tpu(0);
        plane.stat(PeakTeraflops, 100.0);
        plane.line(1, "Steps").event(step.to_string(), 1000 * step * US, 600 * US);
        for (text, start_us, flops) in [("%train = f32[8] fusion()", 0, 3e10), ("%score = f32[8] fusion()", 700, 1e10)]
        {
            let op = crate::built::tpu_op(plane, text, "loop fusion", flops as _, 1000);
            plane.line(3, "XLA Ops").event(&op, (1000 * step + start_us) * US, 200 * US);
        }
    }
    let summary = json_of(&profile, &["step-events", "--peak-flops=100T"])["summary"].take();
    let shares = ["hardware_flops_utilization", "model_flops_utilization"];
    assert_eq!(shares.map(|key| (summary[key].as_f64().unwrap() * 1e6).round()), [400_000.0, 300_000.0]);
}

#[test]
fn the_user_names_a_class_and_leaves_rows_out() {
    let flags = ["--class=input=^log$", "--exclude=checkpoint|launched"];
    assert_eq!(columns(&gaps_of(&flags), &["name", "class"]), json!([["log", "input"]]));
    let steps = json_of(&saving_job(), &["step-events", flags[0]]);
    assert_eq!(steps["rows"][0]["gap_breakdown_ps"]["input"], 175 * US);
    assert_contains(&gaps_of(&["--exclude=."])["notes"].to_string(), "no row is left");
    assert_contains(&refusal(&["step-events", "-", "--class=inptu=x"]), "those are: collectives");
}

#[test]
fn an_op_has_its_delay_from_the_end_of_its_launch() {
    let report = json_of(&saving_job(), &["op-stats", "--launch-delay"]);
    assert_eq!(columns(&report, &["name", "launch_delay_ps"]), json!([["first", 15 * US], ["second", 410 * US]]));
}

#[test]
fn a_collective_has_its_wait_apart_from_its_transfer() {
    // In each of four steps, GPU 0 is in it for 160 µs and GPU 1 for 70. Each computes beside it for 10.
    let report = json_of(&gpu_job(true), &["op-stats", "--by=collective"]);
    let keys =
        ["name", "group_size", "collective_bytes", "occurrences", "total_ps", "exposed_ps", "wait_ps", "last_device"];
    let bytes = 2 * 4096 * 4096;
    assert_eq!(
        columns(&report, &keys),
        json!([["all-reduce", 2, bytes, 8, 4 * 230 * US, 4 * 210 * US, 4 * 90 * US, "/device:GPU:1"]])
    );
    let bus = report["rows"][0]["bus_bytes_per_s"].as_f64().unwrap();
    assert!((bus * 70e-6 / f64::from(bytes) - 1.0).abs() < 1e-9, "{bus}");
    assert_eq!(report["copies"][0]["bytes_per_s"], 13_107_200_000.0);

    // A TPU's lasts from its start to its end in the background, and a loop covers its first 100 µs.
    let on_tpus = json_of(&tpu_job("tpu", 0, false), &["op-stats", "--by=collective"]);
    assert_eq!(columns(&on_tpus, &["name", "occurrences", "total_ps"]), json!([["all-reduce", 10, 10 * 300 * US]]));
}

#[test]
fn a_selection_changes_neither_who_is_waited_for_nor_the_bandwidth() {
    let row =
        |flags: &[&str]| json_of(&gpu_job(true), &[&["op-stats", "--by=collective"], flags].concat())["rows"][0].take();
    let whole = row(&[]);
    // GPU 0 waits from 640 to 730 µs.
    for (flag, wait_us) in [("--device=GPU:0", 4 * 90), ("--time=700us..900us", 30)] {
        let part = row(&[flag]);
        assert_eq!((&part["wait_ps"], &part["last_device"]), (&json!(wait_us * US), &whole["last_device"]));
        assert!(
            (part["bus_bytes_per_s"].as_f64().unwrap() / whole["bus_bytes_per_s"].as_f64().unwrap() - 1.0).abs() < 1e-9
        );
    }
}

#[test]
fn a_barrier_is_a_wait_for_other_devices_in_every_view() {
    let mut profile = tpu_job("tpu", 0, false);
    for step in 0..4 {
        profile.tpu(0).line(5, "XLA TraceMe").event("barrier-cores", (1000 * step + 860) * US, 100 * US);
    }
    let barriers = json_of(&profile, &["op-stats", "--by=collective", "--filter=barrier"]);
    assert_eq!(columns(&barriers, &["occurrences", "total_ps", "wait_ps"]), json!([[4, 400 * US, 400 * US]]));
    let gaps = json_of(&profile, &["op-stats", "--by=gap", "--filter=another device"]);
    assert_eq!(gaps["rows"][0]["total_ps"], 400 * US);
}

#[test]
fn a_finding_names_the_caller_whose_callees_share_a_wait_and_a_module_between_the_steps() {
    let first_finding = |host_us: i64, evaluation_us: i64| {
        let mut profile = SpaceBuilder::new();
        let period_us = 100 + host_us + evaluation_us;
        for step in 0..8 {
            let at = |offset_us: i64| (step * period_us + offset_us) * US;
            let mut main = profile.host().line(1, "python");
            main.event("train", at(0), 100 * US).stat(IsRoot, 1).stat(StepNum, step);
            main.event("batches", at(100), host_us * US);
            main.event("read", at(100), host_us / 2 * US);
            main.event("augment", at(100 + host_us / 2), host_us / 2 * US);
            for (module, start_us, duration_us) in [("jit_step", 0, 100), ("jit_score", 100 + host_us, evaluation_us)] {
                let id = at(start_us) + 1;
                profile.host().line(1, "python").event("cuLaunchKernel", at(start_us), 1).stat(CorrelationId, id);
                let mut stream = profile.gpu(0).line(1, "Stream");
                stream
                    .event("fusion", at(start_us), duration_us * US)
                    .stat(CorrelationId, id)
                    .interned(HloOp, "fusion")
                    .interned(HloModule, module);
            }
        }
        json_of(&profile, &["inspect", "--diagnose"])["findings"][0]["evidence"].to_string()
    };
    assert_contains(&first_finding(400, 2), "ms in `batches`, in 8 waits");
    assert_contains(&first_finding(2, 400), "jit_score runs between the steps");
}

#[test]
fn utilisation_is_over_the_period_and_the_peak_of_all_devices() {
    // Each of two cores does two products of 1e11 in each 1000 µs, and can do 459e12 in a second.
    let summary =
        |flags: &[&str]| json_of(&tpu_job("tpu", 0, false), &[&["step-events"], flags].concat())["summary"].take();
    let is_near = |value: &Value, expected: f64| (value.as_f64().unwrap() / expected - 1.0).abs() < 1e-9;
    let plain = summary(&[]);
    assert_eq!(plain["flops"], 400_000_000_000_u64);
    assert!(is_near(&plain["hardware_flops_utilization"], 2e14 / 459e12), "{plain}");
    let stated = summary(&["--peak-flops=400T", "--model-flops=2e11", "--tokens-per-step=4096"]);
    assert!(is_near(&stated["hardware_flops_utilization"], 0.5) && is_near(&stated["model_flops_utilization"], 0.25));
    assert!(is_near(&stated["tokens_per_s"], 4_096_000.0));

    // The two kernels of a GPU's product count once, and a kernel in a graph that has no instruction is unknown.
    let on_gpus = json_of(&gpu_job(true), &["step-events"]);
    assert_eq!(on_gpus["rows"][0]["flops"], 2 * (2 * 4096_u64.pow(3) + 4096_u64.pow(2)));
    assert!(is_near(&on_gpus["summary"]["cost_coverage"], 385.0 / 395.0));
}

#[test]
fn a_module_has_its_runs_and_a_product_its_sizes() {
    let modules = json_of(&tpu_job("tpu", 0, false), &["op-stats", "--by=module", "--filter=jit_step"]);
    assert_eq!(columns(&modules, &["name", "runs", "p50_ps"]), json!([["jit_step", 5, 850 * US]]));
    let modules = json_of(&gpu_job(true), &["op-stats", "--by=module", "--filter=jit_step"]);
    assert_eq!(columns(&modules, &["runs", "signature"]), json!([[4, "(bf16[4096,4096], bf16[4096,4096])"]]));
    let product = json_of(&gpu_job(true), &["op-stats", "--filter=dot_general"]);
    assert_eq!(
        columns(&product, &["shape", "batch", "m", "n", "k"]),
        json!([["bf16[4096,4096]", 1, 4096, 4096, 4096]])
    );
    // Without HLO, a TPU's names tell the shapes.
    let named = json_of(&tpu_job("tpu", 0, false), &["op-stats", "--filter=^fusion"]);
    assert_eq!(named["rows"][0]["shape"], "bf16[8]");
}

/// It is idle from 100 ps to 1000.
fn gpu_with_one_gap() -> SpaceBuilder {
    let mut profile = SpaceBuilder::new();
    for start_ps in [0, 1000] {
        profile.gpu(0).line(1, "Stream").event("gemm", start_ps, 100);
    }
    profile
}

#[test]
fn a_wrapper_is_a_call_and_no_cause_and_a_cpu_op_beside_a_gpu_is_a_cause_and_no_call() {
    let mut profile = gpu_with_one_gap();
    profile.host().line(1, "main").event("ThunkExecutor::Execute", 100, 900);
    profile.host().line(1, "main").event("sort.1", 100, 800).stat(HloOp, "sort.1").stat(HloModule, "jit_f");
    let questions = Questions { gaps: true, stacks: true, ..Questions::default() };
    let run = run_of(&[&profile], Selection::default());
    let all = explain(&run, &StepOptions::default(), questions, Peaks::default()).unwrap();
    assert_eq!(Vec::from_iter(all.gaps.iter().map(|gap| (gap.name(), gap.total_ps))), [("sort.1".into(), 900)]);
    let calls = all.stacks.iter().filter(|call| call.side == Side::Host);
    assert_eq!(Vec::from_iter(calls.map(|call| (&*call.name, call.sums.self_ps))), [("ThunkExecutor::Execute", 900)]);
}

#[test]
fn an_op_on_the_cpu_is_no_launch_although_the_executor_is_around_it() {
    let mut profile = gpu_with_one_gap();
    profile.host().line(1, "worker").event("ExecutorState::Process", 100, 900);
    profile.host().line(1, "worker").event("unique:Unique", 110, 880);
    profile.host().line(2, "main").event("Wait", 120, 880);
    let questions = Questions { gaps: true, ..Questions::default() };
    let run = run_of(&[&profile], Selection::default());
    let gaps = explain(&run, &StepOptions::default(), questions, Peaks::default()).unwrap().gaps;
    assert_eq!(Vec::from_iter(gaps.iter().map(|gap| (gap.class.name(), gap.total_ps))), [("host_compute", 900)]);
}

#[test]
fn work_in_a_tpus_background_hides_no_collective() {
    let mut profile = SpaceBuilder::new();
    profile.tpu(0).line(1, "XLA Ops").event("%all-reduce.1 = f32[8] all-reduce(f32[8] %p)", 0, 1000);
    profile.tpu(0).line(2, "Async XLA Ops").event("%slice-start.1 = f32[4] slice-start(f32[8] %p)", 0, 600);
    let questions = Questions { collectives: true, ..Questions::default() };
    let run = run_of(&[&profile], Selection::default());
    let rows = explain(&run, &StepOptions::default(), questions, Peaks::default()).unwrap().collectives;
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.exposed_ps)), [1000]);
}

proptest! {
    #![proptest_config(seeded(128))]

    /// The profile is read in many slabs, and a gap or a call can reach over several.
    #[test]
    fn gaps_and_calls_equal_a_count_of_instants(
        kernels in vec((0..2_u32, 0..400_i64, 1..20_i64), 1..50),
        calls in vec((0..3_usize, 1..40_i64), 0..20),
    ) {
        const NAMES: [&str; 3] = ["load", "log", "save"];
        let mut profile = SpaceBuilder::new();
        for &(gpu, start_ps, duration_ps) in &kernels {
            profile.gpu(gpu).line(1, "Stream").event("gemm", start_ps, duration_ps);
        }
        profile.host().line(1, "main").event("main", 0, 1000);
        let mut own_ps = [0; 3];
        for &(name, duration_ps) in &calls {
            profile.host().line(1, "main").event(NAMES[name], own_ps.iter().sum(), duration_ps);
            own_ps[name] += duration_ps;
        }
        let questions = Questions { gaps: true, stacks: true, ..Questions::default() };
        let all = explain(&run_of(&[&profile], Selection::default()), &StepOptions::default(), questions, Peaks::default()).unwrap();

        let is_busy = |gpu: u32, now: i64| kernels.iter().any(|&(own, start, duration)| own == gpu && (start..start + duration).contains(&now));
        let is_idle = |gpu, now| !is_busy(gpu, now) && (0..now).any(|before| is_busy(gpu, before)) && (now..420).any(|after| is_busy(gpu, after));
        let count = |is_for_peer: bool| {
            let instants = (0..2).flat_map(|gpu| (0..420).map(move |now| (gpu, now)));
            instants.filter(|&(gpu, now)| is_idle(gpu, now) && is_busy(1 - gpu, now) == is_for_peer).count() as u128
        };
        let listed = |reason| all.gaps.iter().filter(|gap| gap.reason == reason).map(|gap| gap.total_ps).sum::<u128>();
        prop_assert_eq!([listed(Reason::Peer), listed(Reason::Host)], [count(true), count(false)]);
        prop_assert!(all.gaps.iter().all(|gap| gap.reason == Reason::Peer || &*gap.stack[0] == "main"));

        let self_ps = |name: &str| all.stacks.iter().filter(|call| call.side == Side::Host && call.name == name).map(|call| call.sums.self_ps as i64).sum::<i64>();
        prop_assert_eq!(NAMES.map(self_ps), own_ps);
        prop_assert_eq!(self_ps("main"), 1000 - own_ps.iter().sum::<i64>());
    }
}

#[test]
fn a_call_that_waits_for_an_unmarked_step_and_then_works_is_the_cause() {
    let mut profile = SpaceBuilder::new();
    for step in 0..8 {
        let start_ps = 5000 * step * US;
        let mut main = profile.host().line(1, "python");
        main.event("TfrtCpuExecutable::Execute", start_ps, 10 * US);
        main.event("histograms", start_ps + 20 * US, 4980 * US);
        let mut pool = profile.host().line(2, "pool");
        let dot = pool.event("dot", start_ps + 30 * US, 1000 * US);
        dot.stat(HloOp, "dot").stat(HloModule, "jit_step").stat(ProgramId, 1).stat(RunId, step);
    }
    assert_contains(&json_of(&profile, &["inspect", "--diagnose"])["findings"][0].to_string(), "in `histograms`");
}
