//! The output of the real binary, for each command in each format.

use crate::support::{assert_golden, command, fixture, stdout, succeeded};

/// A golden file's name, the fixture, and the arguments.
const CASES: &[(&str, &str, &str)] = &[
    ("inspect", "built-gpu", "inspect"),
    ("inspect-jax", "jax-cpu", "inspect"),
    ("inspect-lines", "built-tpu", "inspect --lines"),
    ("inspect-events", "built-gpu", "inspect --events --time 0..350us --device GPU:0"),
    ("devcaps-gpu", "built-gpu", "devcaps"),
    ("devcaps-tpu", "built-tpu", "devcaps"),
    ("ops-gpu", "built-gpu", "op-stats"),
    ("ops-tpu", "built-tpu", "op-stats"),
    ("ops-jax", "jax-cpu", "op-stats"),
    ("ops-tf", "tf-slow-input", "op-stats"),
    ("ops-per-step", "built-gpu", "op-stats --per-step"),
    ("by-category", "built-tpu", "op-stats --by category"),
    ("by-module", "built-gpu", "op-stats --by module"),
    ("by-scope", "jax-cpu", "op-stats --by scope"),
    ("by-gap", "built-gpu", "op-stats --by gap"),
    ("by-stack", "jax-cpu", "op-stats --by stack --filter train"),
    ("by-layer", "jax-cpu", "op-stats --by layer --per-step"),
    ("by-phase", "tf-slow-input", "op-stats --by phase"),
    ("by-collective", "built-gpu", "op-stats --by collective"),
    ("memory-by-layer", "jax-cpu", "memory --by layer"),
    ("by-source", "jax-cpu", "op-stats --by source"),
    ("by-kernel", "built-gpu", "op-stats --by kernel"),
    ("by-event", "built-gpu", "op-stats --by event"),
    ("by-device", "built-gpu", "op-stats --by device"),
    ("by-host", "built-tpu", "op-stats --by host"),
    ("by-iterator", "tf-slow-input", "op-stats --by iterator"),
    ("by-function", "tf-retrace", "op-stats --by function"),
    ("modules", "jax-cpu", "hlo-graph --list --timed"),
    ("memory-jax", "jax-cpu", "memory --by buffer"),
    ("memory-modules", "jax-cpu", "memory --by module"),
    ("diagnose", "built-gpu", "inspect --diagnose"),
    ("diff", "guide/fixed", "diff tests/fixtures/guide/slow.xplane.pb.zst --fail-above 5% --fail-memory-above 1%"),
    ("steps-gpu", "built-gpu", "step-events"),
    ("steps-tpu", "built-tpu", "step-events"),
    ("steps-by-device", "built-gpu", "step-events --by device --steps 10..11"),
    ("steps-by-host", "jax-recompile", "step-events --by host"),
    ("steps-events", "built-gpu", "step-events --events --steps 11"),
];

fn run_case(profile: &str, args: &str, more: &[&str]) -> String {
    stdout(&[&args.split(' ').collect::<Vec<_>>(), &[&*fixture(profile)][..], more].concat())
}

#[test]
fn reports_match_their_golden_files() {
    for (name, profile, args) in CASES {
        for (format, extension) in [("text", "txt"), ("json", "json"), ("csv", "csv"), ("markdown", "md")] {
            let report = run_case(profile, args, &["--format", format]);
            assert!(report.lines().count() > 1, "{name}.{extension} has no rows");
            assert_golden(format!("tests/golden/{name}.{extension}"), report.as_bytes());
        }
    }
}

#[test]
fn graphs_and_texts_match_their_golden_files() {
    for (name, profile, args) in [
        ("graph-gpu.dot", "built-gpu", "hlo-graph"),
        ("graph-gpu.json", "built-gpu", "hlo-graph --format json --show-backend-config"),
        ("graph-gpu.txt", "built-gpu", "hlo-graph --format long-txt --show-metadata"),
        ("graph-jax.dot", "jax-cpu", "hlo-graph --merge-fusion"),
        ("graph-node.dot", "built-gpu", "hlo-graph --node loop_tanh_fusion_2 --width 1 --show-metadata"),
        ("graph-node.txt", "built-gpu", "hlo-graph --node loop_tanh_fusion.2 --width 1 --format short-txt"),
    ] {
        assert_golden(format!("tests/golden/{name}"), run_case(profile, args, &[]).as_bytes());
    }
}

#[test]
fn text_fits_a_narrow_terminal() {
    for (name, profile, args) in CASES.iter().filter(|(name, ..)| *name != "inspect-events") {
        let output = command(&args.split(' ').collect::<Vec<_>>()).arg(fixture(profile)).env("COLUMNS", "72").output();
        let text = succeeded(output.unwrap());
        assert!(text.lines().all(|line| line.chars().count() <= 72), "{text}");
        if ["by-kernel", "steps-gpu"].contains(name) {
            assert_golden(format!("tests/golden/{name}-narrow.txt"), text.as_bytes());
        }
    }
}

#[test]
fn completions_are_current() {
    for (shell, file) in [("bash", "xprof.bash"), ("zsh", "_xprof"), ("fish", "xprof.fish")] {
        assert_golden(format!("completions/{file}"), stdout(&["completions", shell]).as_bytes());
    }
}

#[test]
fn each_command_has_examples_in_its_help() {
    let help = stdout(&["--help"]);
    let commands = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names: Vec<&str> =
        commands.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help").collect();
    assert!(names.len() >= 5, "{names:?}");
    for name in names {
        assert!(stdout(&[name, "--help"]).contains(&format!("Examples:\n  xprof {name}")), "{name}");
    }
}
