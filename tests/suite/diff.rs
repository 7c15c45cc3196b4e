//! The gate: what it catches, what it lets pass, and what it refuses to judge.

use serde_json::{Value, json};
use xprof::xplane::SpaceBuilder;
use xprof::xplane::StatType::*;

use crate::built::{gpu_job, tpu_job};
use crate::support::{assert_contains, columns, command, refusal, stdout, write_file};

/// Steps of 1000 ps and `jitter` more in every other one, with these ops in them. `build` changes all numbers.
fn job(steps: i64, build: i64, jitter: i64, ops: &[(&str, i64)]) -> SpaceBuilder {
    let mut profile = SpaceBuilder::new();
    for step in 0..steps {
        let mut now = 10_000 * step;
        for (name, duration) in ops {
            let (name, mut line) = (format!("{name}.{build}"), profile.host().line(2, "pool"));
            line.event(&name, now, *duration).stat(HloOp, &*name).stat(HloModule, "jit_step").stat(ProgramId, build);
            now += duration;
        }
        profile
            .host()
            .line(1, "main")
            .event("train", 10_000 * step, now - 10_000 * step + jitter * (step % 2))
            .stat(StepNum, step);
    }
    profile
}

const OPS: &[(&str, i64)] = &[("dot", 600), ("fusion", 300), ("copy", 100)];

fn diff(base: &SpaceBuilder, new: &SpaceBuilder, flags: &[&str]) -> (Option<i32>, Value) {
    let directory = tempfile::tempdir().unwrap();
    let path = write_file(directory.path(), "base", &base.to_bytes());
    let run = |base: &str| {
        command(&["diff", base, "-", "--format=json"]).args(flags).write_stdin(new.to_bytes()).output().unwrap()
    };
    let (direct, baseline) = (run(&path), format!("{path}.json"));
    if command(&["diff", &path, "--save-baseline", &baseline]).output().unwrap().status.success() && !flags.is_empty() {
        let [saved, direct] = [&run(&baseline), &direct].map(|output| {
            (output.status, serde_json::from_slice::<Value>(&output.stdout).ok().map(|report| report["rows"].clone()))
        });
        assert_eq!(saved, direct);
    }
    (direct.status.code(), serde_json::from_slice(&direct.stdout).unwrap_or_default())
}

#[test]
fn a_slowdown_is_caught_across_a_recompile_and_a_longer_capture() {
    let (base, new) = (job(4, 1, 0, OPS), job(9, 77, 0, &[("dot", 600), ("fusion", 450), ("sort", 50)]));
    let (code, report) = diff(&base, &new, &["--fail-above=5%"]);
    assert_eq!((code, &report["regressed"]), (Some(1), &json!(true)));
    let expected = json!([
        ["fusion.77", 300, 450, 150, null],
        ["copy.1", 100, 0, -100, "vanished"],
        ["sort.77", 0, 50, 50, "new"],
        ["dot.77", 600, 600, 0, null]
    ]);
    assert_eq!(columns(&report, &["name", "base_ps", "new_ps", "delta_ps", "status"]), expected);
    assert_eq!(diff(&base, &new, &["--fail-above=10%"]).0, Some(0));
    assert_eq!(diff(&new, &base, &["--fail-above=0"]).0, Some(0));
    assert_eq!(diff(&base, &new, &[]).0, Some(0));
    assert_eq!(columns(&diff(&base, &new, &["--by=module"]).1, &["name", "delta_ps"]), json!([["jit_step", 100]]));
}

#[test]
fn ops_match_although_their_scopes_were_renamed() {
    let [base, new] = [
        ["jit(f)/jit(main)/a/dot", "jit(f)/jit(main)/b/dot", "jit(f)/Dense_0/tanh", "jit(f)/exp"],
        ["jit(f)/a/dot", "jit(f)/b/dot", "jit(f)/head/tanh", "jit(f)/log"],
    ]
    .map(|scopes| {
        let mut profile = SpaceBuilder::new();
        for (nth, scope) in (1..).zip(scopes) {
            let (name, mut stream) = (format!("fusion.{nth}"), profile.gpu(0).line(1, "Stream"));
            stream.event(&name, 100 * nth, nth).stat(HloOp, &*name).stat(HloModule, "jit_f").stat(Name, scope);
        }
        profile
    });
    let expected = json!([
        ["jit(f)/log", 4, "new"],
        ["jit(f)/exp", -4, "vanished"],
        ["jit(f)/a/dot", 0, null],
        ["jit(f)/b/dot", 0, null],
        ["jit(f)/head/tanh", 0, null]
    ]);
    assert_eq!(
        columns(&diff(&base, &new, &["--fail-op-above=5%"]).1, &["framework_op", "delta_ps", "status"]),
        expected
    );
}

/// Marked steps of one op, one after another.
pub fn steps_of(kinds_and_lengths: impl IntoIterator<Item = (&'static str, i64)>) -> SpaceBuilder {
    let (mut profile, mut now) = (SpaceBuilder::new(), 0);
    for (step, (kind, length)) in (0..).zip(kinds_and_lengths) {
        profile.host().line(1, "main").event(kind, now, length).stat(StepNum, step);
        profile.host().line(2, "pool").event("dot:MatMul", now, length);
        now += length;
    }
    profile
}

#[test]
fn the_gate_tells_a_regression_from_one_stall_and_from_other_steps() {
    let train = |length: fn(i64) -> i64| steps_of((0..20).map(|step| ("train", length(step))));
    let base = train(|_| 1000);
    let more_evaluation = steps_of([("train", 3000); 5].into_iter().chain([("eval", 300); 15]));
    for (what, new, codes) in [
        ("one stall", train(|step| if step == 7 { 5000 } else { 1000 }), [5, 5]),
        ("regular stalls", train(|step| if step % 3 == 0 { 10_000 } else { 1000 }), [1, 1]),
        ("slower, and at times much slower", train(|step| if step % 5 < 2 { 9000 } else { 2000 }), [1, 1]),
        ("more evaluation than training", more_evaluation, [1, 1]),
        ("only evaluation", steps_of([("eval", 300); 15]), [2, 2]),
    ] {
        let gates = ["--fail-above=5%", "--fail-op-above=5%"].map(|flag| diff(&base, &new, &[flag]).0);
        assert_eq!(gates, codes.map(Some), "{what}");
    }
}

#[test]
fn a_baseline_keeps_the_warnings_of_its_capture() {
    let (directory, mut lossy) = (tempfile::tempdir().unwrap(), SpaceBuilder::new());
    lossy.warning("buffer full").gpu(0).line(1, "Stream").event("gemm", 0, 100);
    let profile = write_file(directory.path(), "lossy", &lossy.to_bytes());
    let baseline = write_file(directory.path(), "base", stdout(&["diff", &profile, "--save-baseline=-"]).as_bytes());
    let notes =
        crate::support::json(&["diff", &baseline, &profile, "--device=0", "--filter=nothing"])["notes"].to_string();
    for part in ["base: the profiler recorded: buffer full", "does not apply to a baseline", "names include: gemm"] {
        assert_contains(&notes, part);
    }
}

#[test]
fn growth_within_the_noise_is_inconclusive_and_an_op_has_only_its_own_noise() {
    let slower = [("dot", 700), ("fusion", 300), ("copy", 100)];
    let gate = |jitter, flag| diff(&job(8, 1, jitter, OPS), &job(8, 1, jitter, &slower), &[flag]);
    assert_eq!([gate(40, "--fail-above=5%").0, gate(400, "--fail-op-above=10%").0], [Some(1); 2]);
    let (code, report) = gate(400, "--fail-above=5%");
    assert_eq!((code, &report["outcome"], &report["regressed"]), (Some(5), &json!("inconclusive"), &json!(false)));
    assert_contains(report["verdict"].as_str().unwrap(), "steps in each run would tell");
}

#[test]
fn without_steps_busy_time_decides_and_memory_has_its_own_gate() {
    let [base, new] = [100, 120].map(|duration| {
        let mut profile = SpaceBuilder::new();
        profile.gpu(0).line(1, "Stream").event("gemm", 0, duration);
        profile
            .host()
            .line(1, "main")
            .event("MemoryAllocation", 0, 0)
            .stat(AllocatorName, "GPU_0_bfc")
            .stat(BytesAllocated, duration);
        profile
    });
    // One time cannot be told from noise, and a peak has none.
    for (flag, code) in [("--fail-above", 5), ("--fail-memory-above", 1)] {
        assert_eq!(["19%", "21%"].map(|limit| diff(&base, &new, &[flag, limit]).0), [Some(code), Some(0)]);
    }
}

#[test]
fn what_cannot_be_compared_never_passes() {
    let (base, mut empty, mut no_gpu_data) = (job(4, 1, 0, OPS), SpaceBuilder::new(), job(4, 1, 0, &[]));
    empty.host();
    no_gpu_data.gpu(0);
    for new in [&empty, &no_gpu_data, &job(4, 1, 0, &[("other", 5)]), &gpu_job(true)] {
        assert_eq!([diff(&base, new, &[]).0, diff(new, &base, &[]).0], [Some(2); 2]);
    }
    assert_eq!(diff(&gpu_job(true), &tpu_job("a", 0, false), &[]).0, Some(2));
    assert_eq!(diff(&base, &base, &["--fail-memory-above=5%"]).0, Some(2));
    assert_contains(&refusal(&["diff", "a", "b", "--fail-above=0.05"]), "as in 5%");
}

#[test]
fn steps_select_the_memory_too() {
    let [base, new] = [100, 900].map(|late_bytes| {
        let mut profile = steps_of([("train", 1000); 6]);
        for (at_ps, bytes) in [(1500, 100), (1600, 10), (4500, late_bytes)] {
            let mut line = profile.host().line(3, "allocator");
            line.event("MemoryAllocation", at_ps, 0).stat(AllocatorName, "bfc").stat(BytesAllocated, bytes);
        }
        profile
    });
    let directory = tempfile::tempdir().unwrap();
    let [base, new] =
        [("base", base), ("new", new)].map(|(name, one)| write_file(directory.path(), name, &one.to_bytes()));
    let code = |steps| command(&["diff", &base, &new, "--fail-memory-above=5%", steps]).output().unwrap().status.code();
    assert_eq!([code("--steps=0..3"), code("--steps=4..5")], [Some(0), Some(1)]);
}

#[test]
fn every_kind_of_step_is_gated_and_the_verdict_names_its_op() {
    let serving =
        |prefill_ps| steps_of([[("prefill", prefill_ps)].as_slice(), &[("decode", 1000); 9]].concat().repeat(12));
    let (code, report) = diff(&serving(400), &serving(600), &["--fail-above=5%"]);
    let expected = "Regressed: step time of prefill +50.0% (95% interval +50.0% to +50.0%), mostly in op dot";
    assert_contains(report["verdict"].as_str().unwrap(), expected);
    assert_eq!(code, Some(1));
    assert_eq!(diff(&serving(400), &serving(600), &["--fail-op-above=5%"]).0, Some(1));
}

#[test]
fn the_throughput_counts_other_kinds_of_step() {
    let with_saves =
        |every| steps_of((0..120).map(|step| if step % every == 1 { ("save", 5000) } else { ("train", 1000) }));
    let (code, report) = diff(&with_saves(12), &with_saves(3), &["--fail-above=5%"]);
    assert_contains(report["verdict"].as_str().unwrap(), "Regressed: mean period of train");
    assert_eq!(code, Some(1));
}

#[test]
fn one_of_many_ops_must_stand_out_more_than_one_of_few() {
    // The op grows by 3.5 standard errors.
    let code = |steady_ops: i64| {
        let [base, new] = [1000, 1112].map(|usual_ps| {
            let mut profile = SpaceBuilder::new();
            for step in 0..20 {
                profile.host().line(1, "main").event("train", 10_000 * step, 9000).stat(StepNum, step);
                let mut line = profile.host().line(2, "pool");
                line.event("dot:MatMul", 10_000 * step, usual_ps - 100 + 200 * (step % 2));
                for nth in 0..steady_ops {
                    line.event(format!("add{nth}:Add"), 10_000 * step + 2000 + 10 * nth, 10);
                }
            }
            profile
        });
        diff(&base, &new, &["--fail-op-above=5%"]).0
    };
    assert_eq!([code(1), code(300)], [Some(1), Some(5)]);
}

#[test]
fn a_python_tracer_on_one_side_is_told() {
    let [plain, mut traced] = [(); 2].map(|()| job(4, 1, 0, OPS));
    traced.host().line(1, "main").event("$train.py:1 step", 1, 10);
    assert_contains(
        &diff(&plain, &traced, &[]).1["notes"].to_string(),
        "only the new side was recorded with the Python tracer",
    );
    assert!(!diff(&traced, &traced, &[]).1["notes"].to_string().contains("tracer"));
}
