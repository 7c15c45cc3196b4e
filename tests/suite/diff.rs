//! The gate: what it catches, what it lets pass, and what it refuses to judge.

use serde_json::{Value, json};
use xprof::xplane::SpaceBuilder;
use xprof::xplane::StatType::*;

use crate::built::{gpu_job, tpu_job};
use crate::support::{assert_contains, assert_golden, columns, command, fixture, refusal, stdout, write_file};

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
fn steps_of(kinds_and_lengths: impl IntoIterator<Item = (&'static str, i64)>) -> SpaceBuilder {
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
        ("one stall", train(|step| if step == 7 { 5000 } else { 1000 }), [0, 0]),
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
fn growth_within_the_noise_passes() {
    let slower = [("dot", 700), ("fusion", 300), ("copy", 100)];
    for (jitter, code) in [(40, 1), (400, 0)] {
        for flag in ["--fail-above=5%", "--fail-op-above=10%"] {
            assert_eq!(
                diff(&job(8, 1, jitter, OPS), &job(8, 1, jitter, &slower), &[flag]).0,
                Some(code),
                "{jitter} {flag}"
            );
        }
    }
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
    for flag in ["--fail-above", "--fail-memory-above"] {
        assert_eq!(["19%", "21%"].map(|limit| diff(&base, &new, &[flag, limit]).0), [Some(1), Some(0)]);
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
fn a_baseline_of_the_first_format_is_read_however_it_was_saved() {
    let (profile, stored) = (fixture("built-gpu"), std::fs::read_to_string("tests/fixtures/baseline-1.json").unwrap());
    assert_golden("tests/golden/baseline.json", stdout(&["diff", &profile, "--save-baseline", "-"]).as_bytes());
    let gate = |text: String| {
        command(&["diff", "-", &profile, "--fail-above=0", "--by=kernel"])
            .write_stdin(text)
            .output()
            .unwrap()
            .status
            .code()
    };
    assert_eq!(gate(format!("\u{feff}{}", stored.replace('\n', "\r\n"))), Some(0));
    let mut sorted: Value = serde_json::from_str(&stored).unwrap();
    sorted.sort_all_objects();
    assert_eq!(gate(sorted.to_string()), Some(0));
    assert_eq!(gate(stored.replace("\"xprof_baseline\": 1", "\"xprof_baseline\": 2")), Some(2));
    assert_eq!(gate(stored[..stored.len() / 2].into()), Some(2));
}
