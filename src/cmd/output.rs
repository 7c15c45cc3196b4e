//! Where output goes: a file that appears whole or not at all, standard output, and standard error.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result, ensure};

use crate::render::printable;
use crate::run::{AtomicFile, Existing};

const BUFFER_BYTES: usize = 64 << 10;
/// Exports run to gigabytes, so speed counts for more than at the usual 6.
const GZIP_LEVEL: u32 = 2;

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
    match file_of(output) {
        None => buffered(&mut io::stdout(), write),
        Some(path) => write_file(path, |file| compressed(path, file, write))
            .with_context(|| format!("cannot write {}", path.display())),
    }
}

/// Fails unless [`write_to`] could write there.
pub(super) fn check_writable(path: &Path) -> Result<()> {
    let check = || {
        ensure!(!path.is_dir(), "it is a directory");
        let is_special = fs::metadata(path).is_ok_and(|existing| !existing.is_file());
        if is_special { Ok(()) } else { create_beside(path).map(drop) }
    };
    check().with_context(|| format!("cannot write {}", path.display()))
}

/// The new file, and the path that it is to have. A link stays, and its target is replaced.
fn create_beside(path: &Path) -> Result<(AtomicFile, PathBuf)> {
    ensure!(!path.to_string_lossy().ends_with(std::path::is_separator), "it names a directory");
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let directory = path.parent().context("it is a directory")?;
    ensure!(directory.is_dir(), "the directory {} does not exist", directory.display());
    Ok((AtomicFile::create_in(directory)?, path))
}

#[derive(Clone, Copy)]
enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "gz" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }
}

pub(super) fn is_compressed(output: Option<&Path>) -> bool {
    output.and_then(Compression::of).is_some()
}

/// Compresses what `write` writes, if the name of the file ends in `.gz` or `.zst`.
fn compressed<T>(
    path: &Path,
    out: &mut (dyn Write + Send),
    write: impl FnOnce(&mut (dyn Write + Send)) -> Result<T>,
) -> Result<T> {
    match Compression::of(path) {
        Some(Compression::Gzip) => {
            let mut out = flate2::write::GzEncoder::new(out, flate2::Compression::new(GZIP_LEVEL));
            let result = buffered(&mut out, write)?;
            Ok(out.finish().map(|_| result)?)
        }
        Some(Compression::Zstd) => {
            let mut out = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
            out.include_checksum(true)?;
            let result = buffered(&mut out, write)?;
            Ok(out.finish().map(|_| result)?)
        }
        None => buffered(out, write),
    }
}

fn buffered<T>(out: &mut (dyn Write + Send), write: impl FnOnce(&mut (dyn Write + Send)) -> Result<T>) -> Result<T> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
    let result = write(&mut out)?;
    Ok(out.flush().map(|()| result)?)
}

fn write_file<T>(path: &Path, write: impl FnOnce(&mut (dyn Write + Send)) -> Result<T>) -> Result<T> {
    let existing = fs::metadata(path).ok();
    if let Some(existing) = existing.as_ref().filter(|existing| !existing.is_file()) {
        ensure!(!existing.is_dir(), "it is a directory");
        // A pipe or a device cannot be replaced.
        return write(&mut File::options().write(true).open(path)?);
    }
    let (mut new, path) = create_beside(path)?;
    if let Some(existing) = existing {
        new.file.set_permissions(existing.permissions())?;
    }
    let result = write(&mut new.file)?;
    new.publish(&path, Existing::Replace).map(|()| result)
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

pub(super) fn shell_word(path: &Path) -> String {
    printable(&shlex::try_quote(&path.to_string_lossy()).unwrap_or_default()).into()
}

pub(super) fn how_to_open(logdir: &Path) -> String {
    format!("open it with: tensorboard --logdir={}", shell_word(logdir))
}

pub(super) fn check_is_no_input<'p>(output: Option<&Path>, inputs: impl IntoIterator<Item = &'p Path>) -> Result<()> {
    if let Some(target) = file_of(output).and_then(|path| path.canonicalize().ok()) {
        let is_input = inputs.into_iter().any(|path| path.canonicalize().is_ok_and(|path| path == target));
        ensure!(!is_input, "{} is an input; writing the report there would destroy it", target.display());
    }
    Ok(())
}
