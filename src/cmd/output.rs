//! Where output goes: a file that appears whole or not at all, standard output, and standard error.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result, ensure};

use crate::render::printable;

const BUFFER_BYTES: usize = 64 << 10;

/// The file that `-o` names, unless it means standard output.
pub(super) fn file_of(output: Option<&Path>) -> Option<&Path> {
    output.filter(|path| *path != "-")
}

pub(super) fn is_terminal(output: Option<&Path>) -> bool {
    file_of(output).is_none() && io::stdout().is_terminal()
}

pub(super) fn wants_color(output: Option<&Path>) -> bool {
    file_of(output).is_none() && anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never
}

pub(super) fn write_to<T>(
    output: Option<&Path>,
    write: impl FnOnce(&mut (dyn Write + Send)) -> Result<T>,
) -> Result<T> {
    let buffered = |out: &mut (dyn Write + Send)| {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
        let result = write(&mut out)?;
        out.flush().map(|()| result).map_err(anyhow::Error::from)
    };
    match file_of(output) {
        None => buffered(&mut io::stdout()),
        Some(path) => write_file(path, buffered).with_context(|| format!("cannot write {}", path.display())),
    }
}

fn write_file<T>(path: &Path, write: impl FnOnce(&mut (dyn Write + Send)) -> Result<T>) -> Result<T> {
    let existing = fs::metadata(path).ok();
    if let Some(existing) = existing.as_ref().filter(|existing| !existing.is_file()) {
        ensure!(!existing.is_dir(), "it is a directory");
        // A pipe or a device cannot be replaced.
        return write(&mut File::options().write(true).open(path)?);
    }
    // A link stays, and its target is replaced.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let directory = path.parent().context("it is a directory")?;
    ensure!(directory.is_dir(), "the directory {} does not exist", directory.display());
    let mut file = tempfile::Builder::new().prefix(".xprof-").make_in(directory, |path| File::create_new(path))?;
    if let Some(existing) = existing {
        file.as_file().set_permissions(existing.permissions())?;
    }
    let result = write(file.as_file_mut())?;
    file.as_file().sync_all()?;
    file.persist(path).map_err(|error| error.error)?;
    Ok(result)
}

pub(super) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Writes a note or an error to standard error.
pub(super) fn tell(label: &str, message: &str) {
    let color = if label == "error" { AnsiColor::Red } else { AnsiColor::Yellow };
    let style = Style::new().bold().fg_color(Some(color.into()));
    // If standard error is closed, there is nowhere to say so.
    let _ = writeln!(anstream::stderr(), "{style}{label}:{style:#} {}", printable(message));
}
