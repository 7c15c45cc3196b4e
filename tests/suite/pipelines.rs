//! Input pipelines and functions, on real runs with a planted fault.

use serde_json::json;
use xprof::xplane::StatType::*;
use xprof::xplane::{FunctionMode, SpaceBuilder};

use crate::support::{assert_contains, columns, fixture, json, json_of};

#[test]
fn a_planted_sleep_is_the_bottleneck() {
    let report = json(&["op-stats", "--by=iterator", &fixture("tf-slow-input")]);
    let stages = report["rows"].as_array().unwrap();
    let bottlenecks: Vec<_> = stages.iter().filter(|stage| stage["bottleneck"] == true).collect();
    assert_eq!(bottlenecks.len(), 1);
    assert_eq!(bottlenecks[0]["name"], "Iterator::Root::Prefetch::MapAndBatch::Sleep");
    let each_ps = bottlenecks[0]["self_ps"].as_f64().unwrap() / bottlenecks[0]["occurrences"].as_f64().unwrap();
    assert!((5e9..6e9).contains(&each_ps), "the sleep is 5 ms, not {each_ps} ps");
    assert_eq!(json(&["step-events", &fixture("tf-slow-input")])["summary"]["bound"], "input");
}

#[test]
fn a_stage_blocks_only_while_its_own_element_is_awaited() {
    let mut profile = SpaceBuilder::new();
    // The first element is ready long before it is asked for, while the second is being made. The second is late.
    for (element, made_at, made_in, asked_at, waited) in [(1, 0, 10, 50, 4), (2, 40, 100, 100, 45)] {
        let mut main = profile.host().line(1, "main");
        main.event("Iterator::Prefetch", asked_at, waited).stat(Id, 7);
        main.event("PrefetchConsume", asked_at + waited - 1, 1).stat(ElementId, element);
        let mut worker = profile.host().line(2, "worker");
        worker.event("PrefetchProduce", made_at, made_in).stat(ElementId, element);
        worker.event("Iterator::Prefetch::Map", made_at, made_in).stat(Id, 8).stat(ParentId, 7);
        worker.event("Iterator::Prefetch::Map::Range", made_at, 2).stat(Id, 9).stat(ParentId, 8);
    }
    // Another pipeline, whose ids form a cycle.
    profile.host().line(3, "other").event("Iterator::Prefetch", 0, 3).stat(Id, 1).stat(ParentId, 2);
    profile.host().line(3, "other").event("Iterator::Prefetch::Zip", 1, 1).stat(Id, 2).stat(ParentId, 1);
    let keys = ["pipeline", "depth", "occurrences", "total_ps", "self_ps", "blocking_ps", "bottleneck"];
    let expected = json!([
        [0, 0, 2, 49, 9, 49, false],
        [0, 1, 2, 110, 106, 40, true],
        [0, 2, 2, 4, 4, 0, false],
        [1, 0, 1, 3, 2, 3, true],
        [1, 1, 1, 1, 1, 1, false]
    ]);
    assert_eq!(columns(&json_of(&profile, &["op-stats", "--by=iterator"]), &keys), expected);
}

#[test]
fn real_retraces_and_recompilations_are_counted() {
    let tensorflow = &json(&["op-stats", "--by=function", &fixture("tf-retrace")])["rows"][0];
    assert_eq!([&tensorflow["name"], &tensorflow["compiler"]], ["train_step", "other"]);
    assert_eq!(
        [&tensorflow["tracing_count"], &tensorflow["modes"]["traced"]["occurrences"], &tensorflow["occurrences"]],
        [3, 2, 6]
    );
    let jax = &json(&["op-stats", "--by=function", &fixture("jax-recompile")])["rows"][0];
    assert_eq!([&jax["name"], &jax["framework"]], ["double", "JAX"]);
    assert_eq!([&jax["compilations"], &jax["modes"]["traced"]["occurrences"], &jax["occurrences"]], [2, 2, 6]);

    let steps = json(&["step-events", &fixture("jax-recompile")]);
    let compiles = |step: &&serde_json::Value| step["breakdown_ps"]["compile"] != 0 && step["outlier"] == true;
    assert_eq!(
        steps["rows"].as_array().unwrap().iter().filter(compiles).map(|step| &step["step"]).collect::<Vec<_>>(),
        [102, 104]
    );
}

#[test]
fn a_function_is_timed_without_those_that_it_calls() {
    let mut profile = SpaceBuilder::new();
    let mut main = profile.host().line(1, "main");
    main.tf_function_call("outer", 0, 100, FunctionMode::Traced, 1);
    main.tf_function_call("inner", 10, 30, FunctionMode::Eager, 0);
    main.tf_function_call("outer", 200, 20, FunctionMode::NotTracedXla, 2);
    main.tf_function_call("outer", 300, 10, FunctionMode::Concrete, 1);
    let keys = ["name", "compiler", "occurrences", "total_ps", "self_ps", "tracing_count", "expensive_share"];
    let expected = json!([["outer", "mixed", 3, 130, 100, 2, 0.7], ["inner", null, 1, 30, 30, 0, 1.0]]);
    assert_eq!(columns(&json_of(&profile, &["op-stats", "--by=function"]), &keys), expected);
}

/// The first finding on six steps that wait for a stage. `add_work` gets the start of each.
fn finding_on_slow_stage(stage: &str, add_work: impl Fn(&mut SpaceBuilder, i64)) -> String {
    let mut profile = SpaceBuilder::new();
    for step in 0..6 {
        let start_ps = 10_000 * step;
        let mut main = profile.host().line(1, "main");
        main.event("train", start_ps, 10_000).stat(StepNum, step);
        main.event("IteratorGetNext", start_ps, 9000);
        main.event(stage, start_ps + 1, 8000).stat(Id, 1);
        add_work(&mut profile, start_ps);
    }
    json_of(&profile, &["inspect", "--diagnose"])["findings"][0]["evidence"].as_str().unwrap().into()
}

#[test]
fn a_map_that_runs_python_is_told() {
    let evidence = finding_on_slow_stage("Iterator::Map", |profile, start_ps| {
        profile.host().line(2, "worker").event("EagerPyFunc:EagerPyFunc", start_ps + 2, 7000);
    });
    assert_contains(&evidence, "runs Python");
}

#[test]
fn a_filter_that_drops_most_of_what_a_map_made_is_named() {
    for (made_for_each, expected) in
        [(10, "a Filter drops 90% of what Map has made"), (1, "mostly for Iterator::Filter")]
    {
        let evidence = finding_on_slow_stage("Iterator::Filter", |profile, start_ps| {
            let mut main = profile.host().line(1, "main");
            for element in 0..made_for_each {
                main.event("Iterator::Filter::Map", start_ps + 2 + 300 * element, 200).stat(Id, 2).stat(ParentId, 1);
            }
            main.event("dense:MatMul", start_ps + 9000, 1000);
        });
        assert_contains(&evidence, expected);
    }
}
