//! The README's examples.

use crate::support::{assert_golden, command, succeeded};

/// Each `$ xprof …` in a console block runs, and what follows it is its output.
#[test]
fn the_examples_print_what_the_readme_shows() {
    let (readme, mut current, mut examples) = (std::fs::read_to_string("README.md").unwrap(), String::new(), 0);
    let mut is_output = false;
    for line in readme.lines() {
        is_output &= line != "```" && !line.starts_with("$ ");
        current.extend((!is_output).then(|| format!("{line}\n")));
        if let Some(args) = line.strip_prefix("$ xprof ") {
            current +=
                &succeeded(command(&args.split(' ').collect::<Vec<_>>()).env("COLUMNS", "110").output().unwrap());
            (is_output, examples) = (true, examples + 1);
        }
    }
    assert!(examples >= 2);
    assert_golden("README.md", current.as_bytes());
}
