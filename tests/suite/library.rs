//! The library's reports: they are those of the command line, and depend on neither threads nor windows.

use xprof::report::{
    Diff, ErrorKind, Export, Format, GraphView, Grouping, MemoryRows, OpView, Outcome, Request, StepRows, Thresholds,
    View,
};
use xprof::xplane::{Source, SpaceBuilder};

use crate::memory::allocating;
use crate::support::{fixture, stdout, text, write_file};

/// Each view with the arguments that print it.
fn views() -> Vec<(View, String)> {
    let per_step = OpView { is_per_step: true, ..OpView::default() };
    let fixed = [
        (View::Planes, "inspect"),
        (View::Lines, "inspect --lines"),
        (View::Events, "inspect --events"),
        (View::Diagnosis, "inspect --diagnose"),
        (View::Capabilities, "devcaps"),
        (View::Ops(per_step), "op-stats --per-step"),
        (View::Steps(StepRows::Step), "step-events"),
        (View::Steps(StepRows::Device), "step-events --by device"),
        (View::StepSpans, "step-events --events"),
        (View::Memory(MemoryRows::Allocator), "memory"),
        (View::Memory(MemoryRows::Allocation), "memory --by allocation"),
        (View::Modules { is_timed: true }, "hlo-graph --list --timed"),
    ];
    let by = |by| (View::ops_by(by), format!("op-stats --by {by:?}"));
    fixed.into_iter().map(|(view, args)| (view, args.into())).chain(Grouping::ALL.map(by)).collect()
}

#[test]
fn a_view_is_what_its_command_prints() {
    let path = fixture("built-gpu");
    let printed = |args: &str| stdout(&[&Vec::from_iter(args.split(' '))[..], &[&path]].concat());
    let mut request = Request::new([&path]);
    for (view, args) in views() {
        for format in [Format::Text, Format::Json] {
            request.options.format = format;
            assert_eq!(request.text(&view).unwrap(), printed(&format!("{args} --format {format:?}")), "{args}");
        }
    }
    assert_eq!(request.text(&View::Graph(GraphView::default())).unwrap(), printed("hlo-graph"));
    assert_eq!(request.text(&Export::Html.into()).unwrap(), printed("export --format html"));
}

#[test]
fn neither_threads_nor_windows_change_a_report() {
    let [one, eight] = [1, 8].map(|threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap());
    let mut allocators = crate::gaps::saving_job();
    allocating(&mut allocators, 1000);
    let recorded = ["built-gpu", "built-tpu", "jax-cpu", "jax-recompile", "tf-retrace", "tf-slow-input"]
        .map(|name| std::fs::read(fixture(name)).unwrap());
    // With windows of one byte, the allocator's events are too many to keep, and are read again.
    for (bytes, window_bytes) in recorded.into_iter().map(|bytes| (bytes, 300)).chain([(allocators.to_bytes(), 1)]) {
        let whole = Source::from(bytes);
        let report = |view: &View, source: Source| {
            let mut request = Request::of_sources([source]);
            request.options.format = Format::Json;
            request.text(view).unwrap()
        };
        for (view, args) in views() {
            let expected = one.install(|| report(&view, whole.clone()));
            let in_windows = eight.install(|| report(&view, whole.clone().with_window_bytes(window_bytes)));
            assert!(in_windows == expected, "{args}:\n{in_windows}\n{expected}");
        }
    }
}

#[test]
fn an_error_has_the_kind_of_its_cause() {
    let folder = tempfile::tempdir().unwrap();
    let bytes = std::fs::read(fixture("built-gpu")).unwrap();
    let kind = |request: &Request| request.text(&View::Steps(StepRows::Step)).unwrap_err().kind();
    let of_file = |name: &str, bytes: &[u8]| kind(&Request::new([write_file(folder.path(), name, bytes)]));
    assert_eq!(kind(&Request::new([folder.path().join("missing.xplane.pb")])), ErrorKind::NotFound);
    assert_eq!(of_file("notes.xplane.pb", b"These are my notes on the run."), ErrorKind::NotAProfile);
    // The second plane starts at that offset.
    assert_eq!(of_file("cut.xplane.pb", &bytes[..200]), ErrorKind::Damaged { offset: 103 });
    let changes: [fn(&mut Request); 4] = [
        |request| request.selection.hosts = vec!["elsewhere".parse().unwrap()],
        |request| request.selection.devices = vec!["TPU:7".parse().unwrap()],
        |request| request.steps.range = Some("900..".parse().unwrap()),
        |request| request.options.sort = Some("colour".parse().unwrap()),
    ];
    for change in changes {
        let mut request = Request::new([fixture("built-gpu")]);
        change(&mut request);
        assert_eq!(kind(&request), ErrorKind::NoMatch);
    }
    let mut room = [0; 10];
    let full = Request::of_sources([bytes]).write(&View::Planes, &mut &mut room[..]).unwrap_err();
    assert_eq!(full.kind(), ErrorKind::Io(std::io::ErrorKind::WriteZero));
    assert!(Request::of_sources([SpaceBuilder::new().to_bytes()]).text(&View::Planes).is_err());
}

#[test]
fn a_program_saves_a_baseline_and_gates_on_it() {
    let folder = tempfile::tempdir().unwrap();
    let baseline = Request::new([fixture("guide/fixed")]).text(&View::Baseline).unwrap();
    let baseline = write_file(folder.path(), "base.json", baseline.as_bytes());
    let thresholds = Thresholds { time: Some(0.05), ..Thresholds::default() };
    let mut report = Vec::new();
    let diff = Diff { base: baseline.clone().into(), thresholds, ..Diff::default() };
    let mut gate = |name| Request::new([fixture(name)]).compare(&diff, &mut report);
    let verdict = gate("guide/slow").unwrap();
    assert_eq!(verdict.outcome, Outcome::Regressed);
    assert!(verdict.notes[0].starts_with("with one run on each side"), "{verdict:?}");
    assert_eq!(gate("built-tpu").unwrap_err().kind(), ErrorKind::Incomparable);
    assert!(text(&report).starts_with("Regressed: step period +286.7%"));
    let mut history = Vec::new();
    Request::new([&baseline]).write_history(false, &mut history).unwrap();
    assert_eq!(text(&history), stdout(&["diff", &baseline]));
}
