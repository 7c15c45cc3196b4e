//! Real jobs with a planted cause, each recorded on a quiet machine and on an overloaded one.

use serde_json::{Value, json};
use xprof::convert::{Problem, diagnose};
use xprof::run::Selection;
use xprof::xplane::SpaceBuilder;
use xprof::xplane::StatType::StepNum;

use crate::steps::kinds;
use crate::support::{US, assert_contains, columns, json, json_of, run_of, stdout};

const MS: f64 = 1e9;

/// The report of a command on each recording of a job.
fn reports(job: &[&str], args: &[&str]) -> [Value; 2] {
    ["quiet", "busy"].map(|machine| {
        let paths: Vec<String> =
            job.iter().map(|host| format!("tests/fixtures/planted/{machine}/{host}.xplane.pb.zst")).collect();
        json(&[args, &Vec::from_iter(paths.iter().map(String::as_str))].concat())
    })
}

fn stragglers(report: &Value, members: &str) -> Vec<Value> {
    report[members].as_array().unwrap().iter().filter(|member| member["straggler"] == true).cloned().collect()
}

#[test]
fn microbatches_and_their_update_are_one_step_although_the_host_runs_ahead() {
    for report in reports(&["accumulation"], &["step-events"]) {
        assert_eq!(kinds(&report), json!([["train", 6]]));
    }
    for report in reports(&["accumulation-unmarked"], &["step-events"]) {
        assert_eq!(kinds(&report), json!([["jit_add_gradient", 6], ["jit_eval_step", 6]]));
        assert!(report["notes"].to_string().contains("--step-marker '^jit_add_gradient$'"));
    }
    for report in reports(&["accumulation-unmarked"], &["step-events", "--step-marker=^jit_add_gradient$"]) {
        assert_eq!(kinds(&report), json!([["jit_add_gradient", 30]]));
    }
    // Three steps and their evaluations are queued at once, and each step still has its own work and no other.
    for step in 0..6 {
        let flags = ["op-stats", "--by=module", &format!("--steps={step}"), "--filter=^jit_(add_gradient|eval_step)$"];
        for report in reports(&["accumulation"], &flags) {
            let modules = report["rows"].as_array().unwrap();
            let runs =
                modules.iter().map(|module| module["occurrences"].as_u64().unwrap() / module["ops"].as_u64().unwrap());
            // The three evaluations between steps 2 and 3 go with the step before them.
            assert_eq!(runs.sum::<u64>(), if step == 2 { 5 + 3 } else { 5 }, "{modules:?}");
            assert_eq!(modules.iter().any(|module| module["name"] == "jit_eval_step"), step == 2);
        }
    }
}

#[test]
fn the_stages_of_a_pipeline_wait_for_each_other() {
    for job in ["gpipe", "gpipe-unmarked"] {
        for report in reports(&[job], &["step-events"]) {
            assert_eq!([&report["summary"]["steps"], &report["summary"]["bound_by_peers"]], [&json!(5), &json!(true)]);
            assert!(stragglers(&report, "devices").is_empty());
        }
    }
}

#[test]
fn the_device_with_the_heavy_expert_is_the_straggler() {
    for report in reports(&["experts"], &["step-events"]) {
        assert_eq!(Vec::from_iter(stragglers(&report, "devices").iter().map(|one| &one["device"])), ["/device:CPU:2"]);
    }
    for report in reports(&["experts-even"], &["step-events"]) {
        assert!(stragglers(&report, "devices").is_empty(), "{}", report["devices"]);
    }
}

#[test]
fn the_late_one_of_three_ranks_is_the_straggler() {
    let ranks = ["rank0", "rank1", "rank2"];
    for report in reports(&ranks, &["step-events"]) {
        let [late] = &stragglers(&report, "hosts")[..] else { panic!("{}", report["hosts"]) };
        assert_eq!([&late["host"], &report["summary"]["steps"]], [&json!("rank2"), &json!(10)]);
        assert!((late["late_ps"].as_f64().unwrap() - 30.0 * MS).abs() < 3.0 * MS, "{late}");
    }
    for report in reports(&ranks, &["inspect", "--diagnose"]) {
        assert_eq!(report["findings"][0]["rule"], "straggler");
    }
    for report in reports(&ranks[..1], &["inspect", "--diagnose"]) {
        assert!(report["findings"][0]["evidence"].as_str().unwrap().contains("only 1 of the 3"), "{report}");
    }
}

#[test]
fn keras_validation_is_a_kind_of_its_own() {
    for report in reports(&["keras"], &["step-events"]) {
        assert_eq!(kinds(&report), json!([["one_step_on_data", 12], ["one_step_on_data#2", 8]]));
    }
}

#[test]
fn a_slice_by_steps_gives_the_figures_that_the_whole_gives_for_them() {
    let recorded = |job: &str| format!("tests/fixtures/planted/busy/{job}.xplane.pb.zst");
    let jobs = [
        (vec![recorded("accumulation")], "2..3"),
        (vec![recorded("gpipe-unmarked")], "2"),
        (vec![recorded("keras")], "4..7"),
        (["rank0", "rank1", "rank2"].map(recorded).into(), "3..5"),
        (vec!["tests/fixtures/built-gpu.xplane.pb".into()], "11..12"),
        (vec!["tests/fixtures/built-tpu.xplane.pb".into()], "2..3"),
    ];
    for (paths, range) in jobs {
        let logs = tempfile::tempdir().unwrap();
        let slice = logs.path().to_str().unwrap();
        let selection: Vec<&str> = paths.iter().map(String::as_str).chain(["--steps", range]).collect();
        stdout(&[&["export", "--logdir", slice], &selection[..]].concat());
        for (command, keys) in [
            ("step-events", &["kind", "start_ps", "duration_ps", "period_ps", "breakdown_ps", "partial"][..]),
            ("op-stats", &["name", "occurrences", "total_ps", "self_ps"]),
        ] {
            let whole = json(&[&[command], &selection[..]].concat());
            assert_eq!(columns(&json(&[command, slice]), keys), columns(&whole, keys), "{command} {paths:?}");
        }
    }
}

#[test]
fn a_slow_loader_comes_before_the_single_ops_of_a_step_and_the_python_between_those_is_no_cause_of_its_own() {
    let rules =
        |report: &Value| Value::from_iter(report["findings"].as_array().unwrap().iter().map(|one| one["rule"].clone()));
    for report in reports(&["eager"], &["inspect", "--diagnose"]) {
        assert_eq!(rules(&report), json!(["op-by-op"]));
    }
    for report in reports(&["eager-slow-loader"], &["inspect", "--diagnose"]) {
        assert_eq!(rules(&report), json!(["idle-devices", "op-by-op"]));
        assert!(report["findings"][0]["evidence"].as_str().unwrap().contains("load_batch"));
    }
}

#[test]
fn the_start_of_a_healthy_job_is_no_step_no_finding_and_nothing_to_gate() {
    for report in reports(&["start"], &["step-events"]) {
        assert_eq!(kinds(&report), json!([["jit_train_step", 11]]));
        assert_eq!(columns(&report, &["warm_up"]), Value::from_iter((0..12).map(|step| json!([step == 0]))));
    }
    for report in reports(&["start"], &["op-stats", "--per-step"]) {
        assert_eq!(report["steps"], 11);
    }
    for report in reports(&["start"], &["inspect", "--diagnose"]) {
        assert_eq!(report["findings"], json!([]));
    }
}

#[test]
fn a_capture_that_begins_with_its_first_step_has_no_warm_up() {
    for (lead_us, is_warm_up) in [(100, false), (50_000, true)] {
        let mut profile = SpaceBuilder::new();
        for step in 0..10 {
            let start_ps = (lead_us + 1000 * step) * US;
            profile.host().line(1, "python").event("train", start_ps, 1000 * US).stat(StepNum, step);
            profile.host().line(2, "worker").event("dense:MatMul", start_ps + 800 * US, 100 * US);
        }
        profile.host().line(1, "python").event("backend_compile", lead_us * US + 1, 700 * US);
        assert_eq!(json_of(&profile, &["step-events"])["rows"][0]["warm_up"], is_warm_up, "{lead_us}");
    }
}

#[test]
fn the_findings_of_a_host_without_devices_do_not_depend_on_where_slabs_end() {
    let mut profile = SpaceBuilder::new();
    for step in 0..40 {
        let start_ps = 10_000 * step * US;
        profile.host().line(1, "python").event("train", start_ps, 10_000 * US).stat(StepNum, step);
        profile.host().line(1, "python").event("save", start_ps + 1000 * US, 9000 * US);
        profile.host().line(2, "worker").event("dense:MatMul", start_ps, 1000 * US);
    }
    let run = run_of(&[&profile], Selection::default());
    let findings = diagnose(&run, &Default::default(), Default::default()).unwrap().findings;
    assert!(matches!(findings[0].problem, Problem::HostStall { .. }), "{findings:?}");
    assert_eq!(findings[0].at_stake_ps, Some(39 * 9000 * US as u64));
}

#[test]
fn a_stall_of_a_host_is_measured_against_its_steps_and_not_its_start_or_end() {
    let mut profile = SpaceBuilder::new();
    profile.host().line(2, "worker").event("init:Fill", 0, 100 * US);
    for step in 0..10 {
        let start_ps = (50_000 + 1000 * step) * US;
        profile.host().line(1, "python").event("train", start_ps, 1000 * US).stat(StepNum, step);
        profile.host().line(1, "python").event("save", start_ps + 700 * US, 300 * US);
        profile.host().line(2, "worker").event("dense:MatMul", start_ps, 700 * US);
    }
    profile.host().line(2, "worker").event("last:Fill", 60_000 * US, 100 * US);
    profile.host().line(1, "python").event("tear_down", 60_100 * US, 50_000 * US);
    profile.host().line(2, "worker").event("last:Fill", 110_100 * US, 100 * US);
    let report = json_of(&profile, &["inspect", "--diagnose"]);
    let evidence = report["findings"][0]["evidence"].as_str().unwrap();
    assert!(evidence.starts_with("no op runs 30% of the time: 3.00 ms in `train > save`"), "{evidence}");
}

#[test]
fn the_first_finding_names_the_planted_cause() {
    for (job, rule, words) in [
        ("scoring", "evaluation", "jit_estimate runs the model without gradients"),
        ("histogram", "costly-line", "the ops of planted_jobs.py:"),
        ("callback", "host-callbacks", "from planted_jobs.py:"),
        ("predict", "rebuilt-input", "for 8 steps"),
        ("restarts", "rebuilt-input", "6 tf.data iterators are made for 6 steps"),
        ("run_eagerly", "op-by-op", "TensorFlow ops eagerly"),
        ("map_fn", "small-ops", "tf.map_fn"),
        ("reductions", "exposed-communication", "runs 8 times in each step"),
        ("decoding", "input-bound", "spends its time in DecodeJpeg"),
    ] {
        for report in reports(&[job], &["inspect", "--diagnose"]) {
            assert_eq!(report["findings"][0]["rule"], rule, "{job}");
            assert_contains(report["findings"][0]["evidence"].as_str().unwrap(), words);
        }
    }
}

#[test]
fn the_kind_that_takes_gradients_is_the_main_one_whatever_the_names() {
    for report in reports(&["scoring"], &["step-events"]) {
        assert_eq!(kinds(&report), json!([["jit_sgd", 12], ["jit_estimate", 64]]));
    }
    for report in reports(&["scoring"], &["inspect", "--diagnose", "--step-marker=^jit_sgd$"]) {
        assert_eq!(report["findings"][0]["rule"], "evaluation");
    }
}

#[test]
fn each_eager_batch_is_a_step() {
    for report in reports(&["run_eagerly"], &["step-events"]) {
        assert_eq!(report["rows"].as_array().unwrap().len(), 10);
    }
}

#[test]
fn ops_that_run_side_by_side_put_no_more_at_stake_than_they_keep_their_device_busy() {
    for streams in [2, 4] {
        let mut profile = SpaceBuilder::new();
        for stream in 0..streams {
            profile.gpu(0).line(stream, &format!("Stream #{stream}")).event("MemcpyD2D", 0, 100 * US);
        }
        let finding = &json_of(&profile, &["inspect", "--diagnose"])["findings"][0];
        assert_eq!([&finding["rule"], &finding["at_stake_ps"]], [&json!("large-copies"), &json!(100 * US)]);
    }
}

#[test]
fn the_epoch_that_fills_a_cache_does_not_make_a_job_input_bound() {
    for report in reports(&["caching"], &["step-events"]) {
        assert_eq!(report["summary"]["steps"], 20);
    }
    for report in reports(&["caching"], &["inspect", "--diagnose"]) {
        assert!(!report["findings"].to_string().contains("input-bound"), "{report}");
    }
}
