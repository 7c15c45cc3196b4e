//! One capture of servers.

use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::background::Background;
use super::place::{Place, Profile};
use super::{Args, EXIT_UNREACHED, gravest, print_line, report_failure};
use crate::capture::{CaptureOptions, Failure, Recording, Stop, Target, Update};
use crate::cmd::output;
use crate::render::{self, units};

/// Returns the exit code.
pub(super) fn run(args: &Args, options: &CaptureOptions, background: &Background) -> Result<u8> {
    let place = Place::new(args, &options.run_name)?;
    place.check_is_free(args, args.targets.iter().map(Target::file_stem))?;
    let stop = background.stop_on_interrupt(async {})?;
    let mut bar = ProgressBar::hidden();
    let mut codes = Vec::new();
    for update in background.capture(&args.targets, options, &stop) {
        match update {
            Update::Starting(delay) if !args.quiet && std::io::stderr().is_terminal() => {
                bar = countdown(delay, options.duration, stop.clone());
            }
            Update::Starting(_) => {
                args.note(&format!("recording for {}", units::time(options.duration.as_secs_f64() * 1e12)));
            }
            Update::Finished(index, outcome) => {
                codes.push(bar.suspend(|| finish(args, &place, &args.targets[index], outcome)));
            }
        }
    }
    drop(bar);
    if matches!(place, Place::Run(directory) if crate::store::exists(&directory.path())?) {
        let logdir = args.logdir();
        args.note(&format!("look for problems with: xprof inspect --diagnose {}", render::shell_word(&logdir)));
        args.note(&render::how_to_open(&logdir));
    }
    Ok(gravest(codes.into_iter().collect::<Result<Vec<u8>>>()?))
}

fn countdown(delay: Duration, duration: Duration, stop: Stop) -> ProgressBar {
    let show = move |state: &indicatif::ProgressState, out: &mut dyn std::fmt::Write| {
        let _ = match (delay.checked_sub(state.elapsed()), (delay + duration).checked_sub(state.elapsed())) {
            (Some(left), _) => write!(out, "starting in {:.1} s", left.as_secs_f64()),
            (_, Some(left)) if !*stop.borrow() => {
                write!(out, "recording, {:.1} s left; Ctrl-C ends it early", left.as_secs_f64())
            }
            _ => write!(out, "fetching the profile"),
        };
    };
    let style = ProgressStyle::with_template("{spinner} {phase}").unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = ProgressBar::new_spinner()
        .with_style(style.with_key("phase", show))
        .with_finish(indicatif::ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

/// Saves what a target recorded, and returns the exit code.
fn finish(args: &Args, place: &Place, target: &Target, outcome: Result<Recording, Failure>) -> Result<u8> {
    if let Ok(Recording::OnServer(path)) = &outcome {
        let said = format!("{target} is too old to send its profile, and wrote it to {path} on its own machine");
        if !Path::new(path).exists() {
            let is_in_place = matches!(place, Place::Run(_));
            output::tell(if is_in_place { "note" } else { "error" }, &said);
            return Ok(if is_in_place { 0 } else { EXIT_UNREACHED });
        }
        args.note(&said);
    }
    let profile = match outcome.and_then(Profile::of_recording) {
        Ok(profile) => profile,
        Err(failure) => return Ok(report_failure(target, &failure)),
    };
    let mut summary = profile.summary();
    match (place, place.save(&target.file_stem(), &profile)?) {
        (Place::Run(_), Some(path)) => match print_line(&path.to_string_lossy()) {
            // A reader that has seen enough must not hide another target's failure.
            Err(error) if crate::store::is_closed_stdout(&error) => {}
            printed => printed?,
        },
        (_, path) => summary.extend(path.map(|path| format!(" in {}", path.display()))),
    }
    for note in std::iter::once(summary).chain(profile.warnings()) {
        args.note(&format!("{target}: {note}"));
    }
    Ok(0)
}
