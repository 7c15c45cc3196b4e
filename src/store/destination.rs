//! Where bytes are written: standard output, another stream, or a file or an object that appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::atomic::{AtomicFile, Existing};
use super::remote::{Address, Upload};
use super::{Compression, Refusal, Spool, label};

const BUFFER_BYTES: usize = 64 << 10;
/// Linux gives up on a chain of links after as many.
const MAX_LINKS: usize = 40;

pub(crate) type Writer<'w> = dyn Write + Send + 'w;

/// A place that has been found fit for writing.
pub(crate) struct Destination {
    place: Place,
    compression: Option<Compression>,
}

enum Place {
    StandardOutput,
    /// A descriptor that the caller opened, as in `/dev/fd/3`.
    Descriptor(File),
    /// A named pipe or a device. Opening a pipe waits for its reader, so that is left until there is something to write.
    Special(PathBuf),
    /// A regular file, with its links resolved, so that a link stays and its target is replaced.
    File(PathBuf),
    /// An object in a bucket, with its address.
    Object(PathBuf, Box<Upload>),
}

impl Destination {
    pub const STANDARD_OUTPUT: Self = Self { place: Place::StandardOutput, compression: None };

    /// `-` is standard output. It fails if the path could not be written, and writes nothing.
    pub fn new(path: &Path) -> Result<Self> {
        if path == "-" {
            return Ok(Self::STANDARD_OUTPUT);
        }
        let bucket = in_bucket(path)?;
        ensure!(!path.is_dir(), "it is a directory");
        ensure!(!path.to_string_lossy().ends_with(std::path::is_separator), "it names a directory");
        let place = match bucket {
            Some(address) => Place::Object(path.to_owned(), Upload::new(address)?.into()),
            None => Place::of(path)?,
        };
        Ok(Self { place, compression: Compression::of_name(path) })
    }

    /// The regular file that would be replaced or made.
    pub fn file(&self) -> Option<&Path> {
        if let Place::File(path) = &self.place { Some(path) } else { None }
    }

    /// The regular file or the object that would be replaced, and its size in bytes.
    pub fn existing(&self) -> Option<(&Path, u64)> {
        match &self.place {
            Place::File(path) => Some((path, path.metadata().ok()?.len())),
            Place::Object(path, upload) => Some((path, upload.old_size_bytes()?)),
            Place::StandardOutput | Place::Descriptor(_) | Place::Special(_) => None,
        }
    }

    /// The bytes that would be replaced. An object is then replaced only if it still has them.
    pub fn read_existing(&mut self) -> Result<Vec<u8>> {
        match &mut self.place {
            Place::File(path) => match fs::read(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
                read => Ok(read?),
            },
            Place::Object(_, upload) => upload.read_for_update(),
            Place::StandardOutput | Place::Descriptor(_) | Place::Special(_) => Ok(Vec::new()),
        }
    }

    pub fn is_standard_output(&self) -> bool {
        matches!(self.place, Place::StandardOutput)
    }

    pub fn is_terminal(&self) -> bool {
        match &self.place {
            Place::StandardOutput => io::stdout().is_terminal(),
            Place::Descriptor(file) => file.is_terminal(),
            Place::Special(_) | Place::File(_) | Place::Object(..) => false,
        }
    }

    /// Runs `write` on a buffered writer. If that fails, a file stays as it was.
    pub fn write<T>(&self, existing: Existing, write: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        let encode = |out: &mut Writer| match self.compression {
            Some(compression) => compression.encode(out, |out| buffered(out, write)),
            None => buffered(out, write),
        };
        match &self.place {
            Place::StandardOutput => encode(&mut StandardOutput),
            Place::Descriptor(file) => encode(&mut &*file),
            Place::Special(path) => encode(&mut File::options().write(true).open(path)?),
            Place::File(path) => {
                let mut new = AtomicFile::create_in(path.parent().unwrap_or(path))?;
                let old_permissions = fs::metadata(path).ok().map(|old| old.permissions());
                let is_read_only = old_permissions.as_ref().is_some_and(fs::Permissions::readonly);
                ensure!(!is_read_only || existing != Existing::Replace, Refusal::ReadOnly);
                if let Some(permissions) = old_permissions {
                    new.file.set_permissions(permissions)?;
                }
                let result = encode(&mut new.file)?;
                new.publish(path, existing)?;
                Ok(result)
            }
            Place::Object(_, upload) => {
                let mut spool = Spool::default();
                let result = encode(&mut spool)?;
                upload.publish(&spool.finish()?, existing).map(|()| result)
            }
        }
    }

    /// Fails if a file there may not be replaced. Renaming over it would work, because that asks only the folder.
    pub fn check_replaceable(&self) -> Result<()> {
        let Some(path) = self.file().filter(|path| path.exists()) else { return Ok(()) };
        let is_denied = |error: io::Error| error.kind() == io::ErrorKind::PermissionDenied;
        let is_read_only = fs::metadata(path)?.permissions().readonly()
            || File::options().write(true).open(path).is_err_and(is_denied);
        ensure!(!is_read_only, Refusal::ReadOnly);
        Ok(())
    }
}

impl Place {
    fn of(given: &Path) -> Result<Self> {
        let mut path = std::path::absolute(given)?;
        // Links are followed one by one, because the last one of `/dev/stdout` leads to the file behind the descriptor.
        for _ in 0..MAX_LINKS {
            let (directory, name) = path.parent().zip(path.file_name()).context("it is a directory")?;
            let directory = directory.canonicalize().ok().filter(|directory| directory.is_dir());
            let directory = directory.with_context(|| format!("the directory of {} does not exist", path.display()))?;
            path = directory.join(name);
            if let Some(place) = descriptor(&path)? {
                return Ok(place);
            }
            if let Ok(target) = fs::read_link(&path) {
                path = directory.join(target);
            } else if fs::metadata(&path).is_ok_and(|existing| !existing.is_file()) {
                return Ok(Self::Special(path));
            } else {
                AtomicFile::create_in(&directory)?;
                return Ok(Self::File(path));
            }
        }
        anyhow::bail!("its links form a loop")
    }
}

/// The descriptor that a path such as `/dev/fd/3` or `/proc/self/fd/1` stands for, once its directory is resolved.
#[cfg(unix)]
fn descriptor(path: &Path) -> Result<Option<Place>> {
    let Some(directory) = path.parent().filter(|directory| directory.ends_with("fd")) else { return Ok(None) };
    let is_own = directory == "/dev/fd" || directory.starts_with(format!("/proc/{}", std::process::id()));
    let number = path.file_name().and_then(|name| name.to_str()?.parse::<u16>().ok());
    Ok(match number {
        Some(1) if is_own => Some(Place::StandardOutput),
        Some(number) if is_own => {
            ensure!(fs::symlink_metadata(path).is_ok(), "descriptor {number} is not open");
            // Opening the path anew would give a position of its own, and the caller's next write would land on ours.
            #[allow(unsafe_code)]
            // SAFETY: the descriptor is open, as checked above, and is borrowed only for as long as copying it takes.
            let borrowed = unsafe { std::os::fd::BorrowedFd::borrow_raw(number.into()) };
            Some(Place::Descriptor(borrowed.try_clone_to_owned()?.into()))
        }
        Some(_) if directory.starts_with("/proc") => Some(Place::Descriptor(File::options().append(true).open(path)?)),
        _ => None,
    })
}

#[cfg(not(unix))]
fn descriptor(_path: &Path) -> Result<Option<Place>> {
    Ok(None)
}

/// The address, if a path is in a bucket. It fails for another address such as `hdfs://cluster/logs`, which the system
/// would take for a folder called `hdfs:`.
fn in_bucket(path: &Path) -> Result<Option<Address>> {
    if let Some(address) = Address::of(path)?.filter(Address::is_in_bucket) {
        return Ok(Some(address));
    }
    let text = path.to_string_lossy();
    // Path libraries turn the two slashes into one. A single letter is a drive on Windows.
    let is_scheme = |scheme: &str| {
        scheme.len() > 1
            && scheme.starts_with(|first: char| first.is_ascii_alphabetic())
            && scheme.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter))
    };
    ensure!(!text.trim_start().split_once(":/").is_some_and(|(scheme, _)| is_scheme(scheme)), Refusal::Address);
    Ok(None)
}

/// As [`check_writable_folder`], or for a folder in a bucket, fails unless that can be listed.
pub(crate) fn check_writable_location(folder: &Path) -> Result<()> {
    let check_bucket = || in_bucket(folder)?.map(|address| address.has_children()).transpose();
    match check_bucket().with_context(|| format!("cannot write in {}", label(folder)))? {
        Some(_) => Ok(()),
        None => check_writable_folder(folder),
    }
}

/// Fails unless a local folder could be made and written in. It makes nothing.
pub(crate) fn check_writable_folder(folder: &Path) -> Result<()> {
    let cannot_write = || format!("cannot write in {}", label(folder));
    ensure!(in_bucket(folder).with_context(cannot_write)?.is_none(), "{}: this takes a local folder", cannot_write());
    let folder = std::path::absolute(folder)?;
    let nearest = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(&folder);
    AtomicFile::create_in(nearest).with_context(|| format!("cannot write in {}", nearest.display()))?;
    Ok(())
}

fn buffered<T>(out: &mut Writer, write: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
    let result = write(&mut out)?;
    out.flush()?;
    Ok(result)
}

/// Marks its own broken pipe, which only means that the reader has seen enough.
struct StandardOutput;

#[derive(Debug)]
struct ClosedStandardOutput;

impl std::fmt::Display for ClosedStandardOutput {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("standard output is closed")
    }
}

impl std::error::Error for ClosedStandardOutput {}

fn mark_if_closed(error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::BrokenPipe { io::Error::new(error.kind(), ClosedStandardOutput) } else { error }
}

impl Write for StandardOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stdout().write(bytes).map_err(mark_if_closed)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush().map_err(mark_if_closed)
    }
}

/// Whether an error came from writing to a standard output that its reader has closed.
pub(crate) fn is_closed_stdout(error: &anyhow::Error) -> bool {
    let mut io_errors = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref());
    io_errors.any(|inner| inner.is::<ClosedStandardOutput>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_file_reads_as_empty() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("base.json");
        let mut destination = Destination::new(&path).unwrap();
        assert_eq!(destination.read_existing().unwrap(), b"");
        // Unlike a file without permissions, a folder cannot be read even by root.
        fs::create_dir(&path).unwrap();
        assert!(destination.read_existing().is_err());
    }
}
