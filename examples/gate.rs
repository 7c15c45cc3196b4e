//! Fails if a run's steps are over 5% slower than a base's: `cargo run --example gate -- base.json logs/`

use std::process::ExitCode;

use xprof::report::{Diff, ErrorKind, Grouping, Outcome, Request, Thresholds};

fn main() -> ExitCode {
    let mut paths = std::env::args_os().skip(1);
    let base = paths.next().unwrap_or_default().into();
    let thresholds = Thresholds { time: Some(0.05), ..Thresholds::default() };
    let diff = Diff { base, by: Grouping::Layer, thresholds, is_page: false };
    match Request::new(paths).compare(&diff, &mut std::io::stdout()).map(|verdict| verdict.outcome) {
        Ok(Outcome::Passed | Outcome::Inconclusive) => ExitCode::SUCCESS,
        Ok(Outcome::Regressed) => ExitCode::FAILURE,
        Err(error) => {
            let advice = if error.kind() == ErrorKind::Incomparable { ". Save the baseline again" } else { "" };
            eprintln!("{error}{advice}");
            ExitCode::FAILURE
        }
    }
}
