//! What every command that reads a run does around its analysis.

use std::io::{IsTerminal, Write};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::flags::{InputFlags, ProcessFlags, ReportFlags};
use super::output;
use crate::convert::steps::narrow_to_steps;
use crate::render::{Options, Report};
use crate::run::{OpenOptions, Run, Selection};
use crate::xplane::Progress;

/// What a command does with steps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StepUse {
    /// `--steps` narrows the time.
    Window,
    /// Likewise, to the complete steps, and sums are divided by their number.
    PerStep,
    /// It selects steps itself.
    Listed,
}

/// An open run, and the progress bar that shows while it is read.
pub(super) struct Session {
    pub run: Run,
    /// The number of steps that reports are divided by.
    pub steps: Option<usize>,
    process: ProcessFlags,
    bar: std::cell::Cell<Option<Bar>>,
}

impl Session {
    pub fn open(flags: &InputFlags, step_use: StepUse) -> Result<Self> {
        Self::open_with(flags, step_use, false)
    }

    /// Also takes the files of HLO modules.
    pub fn open_with_modules(flags: &InputFlags, step_use: StepUse) -> Result<Self> {
        Self::open_with(flags, step_use, true)
    }

    fn open_with(flags: &InputFlags, step_use: StepUse, accepts_modules: bool) -> Result<Self> {
        let open = |progress| Run::open_with(&flags.profiles, &OpenOptions { progress, accepts_modules });
        let session = Self::start(open, flags.selection.to_selection(), &flags.process)?;
        let (options, is_per_step) = (flags.selection.step_options(), step_use == StepUse::PerStep);
        if is_per_step || (step_use == StepUse::Window && options.range.is_some()) {
            let (run, steps) = narrow_to_steps(session.run, &options, is_per_step)?;
            return Ok(Self { run, steps: (is_per_step && steps > 0).then_some(steps), ..session });
        }
        Ok(session)
    }

    pub fn start(
        open: impl FnOnce(Progress) -> Result<Run>,
        selection: Selection,
        flags: &ProcessFlags,
    ) -> Result<Self> {
        // This thread is in the pool once that is built.
        if rayon::current_thread_index().is_none() {
            let threads = flags.threads.map_or(0, |threads| threads.get().into());
            rayon::ThreadPoolBuilder::new().num_threads(threads).use_current_thread().build_global()?;
        }
        let progress = Progress::default();
        let bar = (!flags.quiet && std::io::stderr().is_terminal()).then(|| Bar::start(progress.clone()));
        let run = open(progress)?.select(selection)?;
        Ok(Self { run, steps: None, process: *flags, bar: bar.into() })
    }

    pub fn tell_picked_runs(&self) {
        let notes = self.run.picked.iter().map(|run| format!("read the latest run, {}", run.display()));
        self.process.tell_notes(&Vec::from_iter(notes));
    }

    /// Writes a report where and how the flags say.
    pub fn print(&self, report: Report, flags: &ReportFlags) -> Result<()> {
        let options = options(flags);
        let report = report.arrange(&options)?;
        let notes = report.notes.clone();
        self.write_report(flags.output.path(), |out| report.write(&options, out).map(|()| notes))
    }

    /// As [`write`](Self::write), but refuses to replace an input.
    pub fn write_report(
        &self,
        output: Option<&Path>,
        write: impl FnOnce(&mut (dyn Write + Send)) -> Result<Vec<String>>,
    ) -> Result<()> {
        output::check_is_no_input(output, self.run.paths())?;
        self.write(output, write)
    }

    /// Runs `write` on the output, then shows the notes that it returns.
    pub fn write(
        &self,
        output: Option<&Path>,
        write: impl FnOnce(&mut (dyn Write + Send)) -> Result<Vec<String>>,
    ) -> Result<()> {
        if output::file_of(output).is_none() && std::io::stdout().is_terminal() {
            self.bar.take();
        }
        let notes = output::write_to(output, write);
        self.bar.take();
        let notes = notes?;
        self.tell_picked_runs();
        self.process.tell_notes(&notes);
        Ok(())
    }
}

pub(super) fn options(flags: &ReportFlags) -> Options {
    let output = flags.output.path();
    let columns = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok()).filter(|&columns| columns > 0);
    let terminal = terminal_size::terminal_size().filter(|_| output::is_terminal(output));
    let width = columns.filter(|_| output::file_of(output).is_none()).or(terminal.map(|(width, _)| width.0.into()));
    Options {
        format: flags.format,
        top: flags.rows.top,
        sort: flags.rows.sort.clone(),
        width,
        color: output::wants_color(output),
    }
}

/// A thread that draws a bar once the work has lasted long enough to need one. Dropping it clears the bar.
struct Bar(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Bar {
    fn start(progress: Progress) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            let waited = |ms| stopped.recv_timeout(Duration::from_millis(ms)) == Err(RecvTimeoutError::Timeout);
            if !waited(300) {
                return;
            }
            let style = ProgressStyle::with_template("reading {wide_bar} {bytes} at {bytes_per_sec}");
            let bar = ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
            while {
                let (done, one_pass) = progress.bytes();
                // Some work takes several passes, and a pipe has no known end.
                bar.set_length(done.max(1).next_multiple_of(if one_pass > 0 { one_pass } else { 1 << 30 }));
                bar.set_position(done);
                waited(100)
            } {}
            bar.finish_and_clear();
        });
        Self(Some((stop, thread)))
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
