//! Findings from the HLO, on real programs with a fault and without it.

use serde_json::Value;
use xprof::hlo::proto::layout::Tile;

use crate::module_builder::{BF16, ModuleBuilder, array, contracting};
use crate::support::{assert_contains, json, write_file};

const RULES: [&str; 9] = [
    "layout-copies",
    "small-ops",
    "f32-products",
    "not-donated",
    "gather-in-loop",
    "replicated-work",
    "one-hot-products",
    "tile-padding",
    "unaligned-products",
];

fn faults(path: &str) -> Vec<Value> {
    let findings = json(&["inspect", "--diagnose", path])["findings"].take();
    findings
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| RULES.iter().any(|rule| finding["rule"] == *rule))
        .cloned()
        .collect()
}

#[test]
fn each_fault_is_named_with_its_line_in_a_profile_and_in_a_dump_and_only_there() {
    for rule in &RULES[..7] {
        for form in ["xplane.pb.zst", "hlo.pb"] {
            let found = faults(&format!("tests/fixtures/faults/{rule}.{form}"));
            assert_eq!(Vec::from_iter(found.iter().map(|finding| &finding["rule"])), [rule], "{form}");
            assert_contains(found[0]["evidence"].as_str().unwrap(), "from fault_jobs.py:");
            assert_eq!(
                faults(&format!("tests/fixtures/faults/{rule}-mended.{form}")),
                [] as [Value; 0],
                "{rule} {form}"
            );
        }
    }
}

#[test]
fn the_command_of_a_finding_has_rows_for_the_same_file() {
    for rule in &RULES[..7] {
        for form in ["xplane.pb.zst", "hlo.pb"] {
            let path = format!("tests/fixtures/faults/{rule}.{form}");
            let found = faults(&path);
            let words: Vec<&str> = found[0]["command"].as_str().unwrap().split(' ').skip(1).chain([&*path]).collect();
            assert_ne!(json(&words)["rows"].as_array().unwrap().len(), 0, "{rule} {form}");
        }
    }
}

fn rules_of(module: &ModuleBuilder) -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    let found = faults(&write_file(folder.path(), "step.hlo.pb", &module.to_bytes("step")));
    found.into_iter().map(|mut finding| finding["rule"].take()).collect()
}

#[test]
fn a_short_last_axis_wastes_the_tiles_of_a_tpu() {
    for (columns, expected) in [(3, &["tile-padding"][..]), (128, &[])] {
        let mut shape = array(BF16, &[65_536, columns]);
        shape.layout.as_mut().unwrap().tiles = vec![Tile { dimensions: vec![8, 128] }, Tile { dimensions: vec![2, 1] }];
        assert_eq!(shape.tiled_bytes(), 2.0 * 65_536.0 * 128.0);
        let mut module = ModuleBuilder::default();
        let points = module.add("points", "parameter", &shape, &[]);
        module.add("tanh", "tanh", &shape, &[points]);
        module.close("main");
        assert_eq!(rules_of(&module), expected);
    }
}

#[test]
fn an_odd_vocabulary_misses_the_tensor_cores_of_a_gpu() {
    for (words, expected) in [(50_257, &["unaligned-products"][..]), (50_304, &[])] {
        let mut module = ModuleBuilder::default();
        let hidden = module.add("hidden", "parameter", &array(BF16, &[1024, 768]), &[]);
        let embedding = module.add("embedding", "parameter", &array(BF16, &[768, words]), &[]);
        module.add("logits", "dot", &array(BF16, &[1024, words]), &[hidden, embedding]);
        module.last().dot_dimensions = Some(contracting(1, 0).into());
        module.last().backend_config = r#"{"operation_queue_id":"0"}"#.into();
        module.close("main");
        assert_eq!(rules_of(&module), expected);
    }
}
