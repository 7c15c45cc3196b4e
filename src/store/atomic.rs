//! A file that appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Result, ensure};
use tempfile::TempPath;

use super::Refusal;

/// What to do if the name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Existing {
    Replace,
    /// The same bytes again are fine.
    RefuseIfDifferent,
}

pub(super) struct AtomicFile {
    pub file: File,
    /// On most Linux file systems the file has no name until it is complete, so that even a kill leaves nothing.
    temporary_path: Option<TempPath>,
}

fn named_in<T>(directory: &Path, create: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    Ok(tempfile::Builder::new().prefix(".xprof-").make_in(directory, create)?.into_parts())
}

impl AtomicFile {
    pub fn create_in(directory: &Path) -> io::Result<Self> {
        if let Ok(file) = unnamed::create_in(directory) {
            return Ok(Self { file, temporary_path: None });
        }
        let (file, path) = named_in(directory, |path| File::create_new(path))?;
        Ok(Self { file, temporary_path: Some(path) })
    }

    /// `path` is in the directory that the file was created in.
    pub fn publish(mut self, path: &Path, existing: Existing) -> Result<()> {
        self.file.sync_all()?;
        let temporary = match self.temporary_path {
            Some(temporary) => temporary,
            None => named_in(path.parent().unwrap_or(path), |name| unnamed::link(&self.file, name))?.1,
        };
        let outcome =
            if existing == Existing::Replace { temporary.persist(path) } else { temporary.persist_noclobber(path) };
        match outcome {
            Err(refusal) if existing != Existing::Replace && refusal.error.kind() == io::ErrorKind::AlreadyExists => {
                self.file.rewind()?;
                let is_same = fs::metadata(path)?.is_file() && are_equal(&self.file, &File::open(path)?)?;
                ensure!(is_same, Refusal::OtherData);
                Ok(())
            }
            outcome => Ok(outcome.map_err(|refusal| refusal.error)?),
        }
    }
}

pub(super) fn are_equal<R: Read>(ours: R, theirs: R) -> io::Result<bool> {
    let [mut ours, mut theirs] = [ours, theirs].map(|file| BufReader::with_capacity(1 << 18, file));
    loop {
        let left = ours.fill_buf()?;
        let right = theirs.fill_buf()?;
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left.is_empty() && right.is_empty());
        }
        ours.consume(length);
        theirs.consume(length);
    }
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    use super::{File, Path, io};

    fn proc_path(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    pub fn create_in(directory: &Path) -> io::Result<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(directory, flags, Mode::from_raw_mode(0o666))?);
        // Without /proc it could never be given a name.
        std::fs::metadata(proc_path(&file)).map(|_| file)
    }

    pub fn link(file: &File, path: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, proc_path(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use super::{File, Path, io};

    pub fn create_in(_directory: &Path) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn link(_file: &File, _path: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
