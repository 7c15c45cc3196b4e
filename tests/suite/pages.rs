//! What the pages hold. `tests/live` tries them in a browser.

use serde_json::{Value, json};
use xprof::xplane::SpaceBuilder;
use xprof::xplane::StatType::*;

use crate::gaps::saving_job;
use crate::support::{US, assert_contains, columns, command, fixture, json_of, succeeded};

fn page_of(profile: &SpaceBuilder, flags: &[&str]) -> String {
    let args = [&["export", "-", "--format=html"], flags].concat();
    succeeded(command(&args).write_stdin(profile.to_bytes()).output().unwrap())
}

fn data_of(page: &str) -> Value {
    let (_, rest) = page.split_once(r#"type="application/json">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[test]
fn the_page_stays_small_and_accounts_for_all_that_it_merges_or_leaves_out() {
    const STEPS: i64 = 3000;
    const KERNELS: i64 = 20;
    let mut profile = SpaceBuilder::new();
    for step in 0..STEPS {
        profile.host().line(1, "main").event("train", 100 * step * US, 90 * US).stat(StepNum, step);
        for kernel in 0..KERNELS {
            let name = if kernel == 0 { format!("{step}{}", "<".repeat(500)) } else { "gemm".into() };
            profile.gpu(0).line(1, "Stream").event(name, (100 * step + 4 * kernel) * US, 2 * US);
        }
    }
    let page = page_of(&profile, &[]);
    assert!(page.len() < 5_000_000, "{}", page.len());
    let data = data_of(&page);
    assert_eq!(data["steps"]["perBar"], 13);
    let ops = &data["ops"][0];
    assert_eq!(list(&ops["rows"]).len() as i64 + ops["leftOut"].as_i64().unwrap(), STEPS + 1);
    let timeline = &data["timeline"][0];
    let marks = list(&timeline["tracks"][0]["marks"]);
    let count = |mark: &Value| mark[5].as_i64().unwrap();
    assert!(marks.len() < 36_000 && timeline["coarseGrain"] != 0);
    assert_eq!(marks.iter().map(count).sum::<i64>(), STEPS * KERNELS);
    for fine in list(&timeline["fine"]) {
        let within = marks.iter().filter(|mark| (fine[0].as_i64()..fine[1].as_i64()).contains(&mark[0].as_i64()));
        assert_eq!(Vec::from_iter(within.map(count)), [1; KERNELS as usize]);
    }
    assert!(list(&timeline["fine"]).len() > 1);
}

#[test]
fn a_bar_has_the_gap_after_its_step_and_the_title_says_what_the_page_is_of() {
    let page = page_of(&saving_job(), &[]);
    let parts = data_of(&page)["steps"]["bars"][3]["parts"].take();
    assert_eq!(list(&parts).iter().map(|time| time.as_i64().unwrap()).sum::<i64>(), 6000 * US);
    assert_contains(&page, "<title>host on 1 × GPU</title>");
    assert_contains(&page_of(&saving_job(), &["--steps=2..3"]), "<title>A slice of host on 1 × GPU</title>");
    let mut empty = SpaceBuilder::new();
    empty.host();
    let page = page_of(&empty, &[]);
    assert!(page.contains("There is nothing to judge") && !page.contains("No rule found"));
}

#[test]
fn the_terminal_has_the_lanes_of_a_step_with_its_launches_and_gaps() {
    let report = json_of(&saving_job(), &["step-events", "--steps=3", "--timeline"]);
    let rows = columns(&report, &["lane", "name", "start_ps", "duration_ps", "launch_ps"]);
    for row in [
        json!(["GPU:0", "second", 3425 * US, 400 * US, 3015 * US]),
        json!(["GPU:0", "checkpoint > write_shards (saver.py:40)", 3825 * US, 5195 * US, null]),
        json!(["python", "checkpoint", 4000 * US, 5000 * US, null]),
    ] {
        assert!(list(&rows).contains(&row), "{row} in {rows}");
    }
    assert_eq!(list(&rows).iter().filter(|row| row[1] == "second").count(), 1);
}

#[test]
fn a_comparison_is_a_page_with_the_gate_s_exit_code() {
    let folder = tempfile::tempdir().unwrap();
    let slower = folder.path().join("slower.xplane.pb");
    let path = folder.path().join("change.HTML");
    succeeded(
        command(&["export", &fixture("built-gpu"), "--steps=12", "-o", slower.to_str().unwrap()]).output().unwrap(),
    );
    let args =
        ["diff", &fixture("built-gpu"), slower.to_str().unwrap(), "--fail-above=5%", "-o", path.to_str().unwrap()];
    assert_eq!(command(&args).output().unwrap().status.code(), Some(5));
    let page = std::fs::read_to_string(path).unwrap();
    assert!(page.contains("<p class='banner inconclusive'>") && page.contains("<i class=threshold"));
}

#[test]
fn lost_events_are_told_before_the_findings() {
    let mut profile = SpaceBuilder::new();
    profile.tpu(0).stat(DroppedTraces, 4321).line(3, "XLA Ops").event("fusion", 0, US);
    let page = page_of(&profile, &[]);
    assert!(page.find("dropped 4,321 events").unwrap() < page.find("No rule found").unwrap());
}
