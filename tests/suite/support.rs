//! Running the binary and the library, and comparing with golden files.

use std::path::{Path, PathBuf};
use std::process::Output;

use assert_cmd::Command;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;
use xprof::run::{Run, Selection};
use xprof::xplane::{Source, SpaceBuilder};

pub const US: i64 = 1_000_000;

pub fn fixture(name: &str) -> String {
    let plain = format!("tests/fixtures/{name}.xplane.pb");
    if Path::new(&plain).exists() { plain } else { plain + ".zst" }
}

pub fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xprof"));
    for variable in ["COLUMNS", "NO_COLOR", "CLICOLOR_FORCE"] {
        command.env_remove(variable);
    }
    command.args(args);
    command
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}

#[track_caller]
pub fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{:?}: {}", output.status, text(&output.stderr));
    text(&output.stdout)
}

#[track_caller]
pub fn stdout(args: &[&str]) -> String {
    succeeded(command(args).output().unwrap())
}

#[track_caller]
pub fn json(args: &[&str]) -> Value {
    serde_json::from_str(&stdout(&[args, &["--format", "json"]].concat())).unwrap()
}

/// The JSON of a command that reads a built profile from standard input.
#[track_caller]
pub fn json_of(profile: &SpaceBuilder, args: &[&str]) -> Value {
    let output = command(args).args(["-", "--format", "json"]).write_stdin(profile.to_bytes()).output().unwrap();
    serde_json::from_str(&succeeded(output)).unwrap()
}

/// Some fields of each row, as JSON, which makes expectations short.
pub fn columns(report: &Value, keys: &[&str]) -> Value {
    let row = |row: &Value| {
        keys.iter().map(|key| row.get(key).unwrap_or_else(|| panic!("no {key}")).clone()).collect::<Value>()
    };
    report["rows"].as_array().unwrap().iter().map(row).collect()
}

/// The message of a command that must fail with exit code 2 and no output.
#[track_caller]
pub fn refusal(args: &[&str]) -> String {
    let output = command(args).output().unwrap();
    assert_eq!((output.status.code(), text(&output.stdout)), (Some(2), String::new()), "{args:?}");
    text(&output.stderr)
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

/// Tiny windows put the edges of pieces everywhere.
pub fn run_of(profiles: &[&SpaceBuilder], selection: Selection) -> Run {
    let sources = profiles.iter().map(|profile| Source::from(profile.to_bytes()).with_window_bytes(97));
    Run::from_sources(sources).unwrap().select(selection).unwrap()
}

pub fn write_file(directory: &Path, name: &str, bytes: &[u8]) -> String {
    let path = directory.join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, bytes).unwrap();
    path.to_str().unwrap().into()
}

/// Compares with a checked-in file. A missing one fails.
#[track_caller]
pub fn assert_golden(path: impl Into<PathBuf>, actual: &[u8]) {
    let path = path.into();
    if std::env::var_os("XPROF_BLESS").is_some() && std::fs::read(&path).ok().as_deref() != Some(actual) {
        std::fs::write(&path, actual).unwrap();
    }
    let expected =
        std::fs::read(&path).unwrap_or_else(|_| panic!("{} is missing; XPROF_BLESS=1 writes it", path.display()));
    let [expected_text, actual_text] = [&expected[..], actual].map(String::from_utf8_lossy);
    let difference = expected_text.lines().zip(actual_text.lines()).find(|(expected, actual)| expected != actual);
    assert!(expected == actual, "{} differs (XPROF_BLESS=1 rewrites it): {difference:#?}", path.display());
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..Config::default() }
}
