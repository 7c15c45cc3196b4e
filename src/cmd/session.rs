//! What every command that reads a run does around its analysis.

use std::io::IsTerminal;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::flags::{InputFlags, ProcessFlags, ReportFlags};
use crate::report::{Printer, Request, Subject, View, Writing, file_notes};
use crate::run::{OpenOptions, Output, Run};
use crate::store::Writer;
use crate::xplane::Progress;

/// Further threads would only wait for each other, and thousands would take minutes to start.
const MOST_THREADS_PER_CORE: usize = 8;

/// Prints a view that is a table.
pub(super) fn print_table(input: &InputFlags, flags: &ReportFlags, view: &View) -> Result<()> {
    let (output, options) = flags.prepare()?;
    print(&input.request(options), view, input.process, output)
}

pub(super) fn print(request: &Request, view: &View, process: ProcessFlags, output: Output) -> Result<()> {
    let (session, run) = Session::open(request, view.accepts_modules(), process, output)?;
    let subject = Subject::new(run, view, request.steps.clone(), &request.profiles, request.profile())?;
    view.print(subject, Printer { options: &request.options, emit: &mut |writing: Writing| session.write(writing) })
}

/// The place for a run's report, and the progress bar that shows while the run is read.
pub(super) struct Session {
    output: Output,
    process: ProcessFlags,
    file_notes: Vec<String>,
    bar: std::cell::Cell<Option<Bar>>,
}

impl Session {
    pub fn open(request: &Request, accepts_modules: bool, flags: ProcessFlags, output: Output) -> Result<(Self, Run)> {
        let selection = request.selection.clone();
        let open = |progress| Run::open_with(&request.profiles, &OpenOptions { progress, accepts_modules, selection });
        Self::start(open, flags, output)
    }

    pub fn start(
        open: impl FnOnce(Progress) -> Result<Run>,
        flags: ProcessFlags,
        mut output: Output,
    ) -> Result<(Self, Run)> {
        // This thread is in the pool once that is built.
        if rayon::current_thread_index().is_none() {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            let threads =
                flags.threads.map_or(0, |threads| usize::from(threads.get()).min(MOST_THREADS_PER_CORE * cores));
            rayon::ThreadPoolBuilder::new().num_threads(threads).use_current_thread().build_global()?;
        }
        let progress = Progress::default();
        let bar = (!flags.quiet && std::io::stderr().is_terminal()).then(|| Bar::start(progress.clone()));
        let run = open(progress)?;
        output.spare(run.inputs())?;
        Ok((Self { output, process: flags, file_notes: file_notes(&run), bar: bar.into() }, run))
    }

    pub fn tell_of_files(&self) {
        self.process.tell_notes(self.file_notes.iter().cloned());
    }

    /// Runs `write` on the output, then shows the notes that it returns.
    pub fn write(&self, write: impl FnOnce(&mut Writer) -> Result<Vec<String>>) -> Result<()> {
        if self.output.is_terminal() {
            self.bar.take();
        }
        let notes = self.output.write(write);
        self.bar.take();
        let notes = notes?;
        self.tell_of_files();
        self.process.tell_notes(notes);
        Ok(())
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
