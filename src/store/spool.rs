//! Keeping bytes that can be had only once, or only at a cost: in memory while they are few, and else in a temporary
//! file that has no name, so that even a kill leaves nothing.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::sync::Once;

use anyhow::Result;
use tempfile::{SpooledData, SpooledTempFile};

use super::Source;

/// Most profiles are smaller, and need no writable folder.
const IN_MEMORY_BYTES: usize = 32 << 20;
const BUFFER_BYTES: usize = 64 << 10;

/// Bytes that are written once, and then read as a [`Source`].
pub(crate) struct Spool {
    out: BufWriter<SpooledTempFile>,
    size_bytes: u64,
}

impl Default for Spool {
    fn default() -> Self {
        Self::new(IN_MEMORY_BYTES)
    }
}

impl Spool {
    /// Holds nothing in memory.
    pub fn on_disk() -> Self {
        Self::new(0)
    }

    pub fn new(in_memory_bytes: usize) -> Self {
        allow_many_open_files();
        Self { out: BufWriter::with_capacity(BUFFER_BYTES, SpooledTempFile::new(in_memory_bytes)), size_bytes: 0 }
    }

    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    pub fn finish(self) -> Result<Source> {
        let written = self.out.into_inner().map_err(|failure| cannot_spool(failure.into_error(), self.size_bytes))?;
        Ok(match written.into_inner() {
            SpooledData::InMemory(bytes) => bytes.into_inner().into(),
            SpooledData::OnDisk(file) => file.try_into()?,
        })
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.out.write(bytes).map_err(|error| cannot_spool(error, self.size_bytes))?;
        self.size_bytes += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush().map_err(|error| cannot_spool(error, self.size_bytes))
    }
}

/// Bytes that are written and read at any place. Those that are never written take no room.
pub(super) struct SparseSpool {
    file: File,
    written_bytes: u64,
}

impl SparseSpool {
    pub fn new() -> io::Result<Self> {
        allow_many_open_files();
        Ok(Self { file: tempfile::tempfile().map_err(|error| cannot_spool(error, 0))?, written_bytes: 0 })
    }

    pub fn write_at(&mut self, start: u64, bytes: &[u8]) -> io::Result<()> {
        let outcome = self.file.seek(SeekFrom::Start(start)).and_then(|_| self.file.write_all(bytes));
        outcome.map_err(|error| cannot_spool(error, self.written_bytes))?;
        self.written_bytes += bytes.len() as u64;
        Ok(())
    }

    pub fn read_exact_at(&mut self, start: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(start))?;
        self.file.read_exact(buffer)
    }
}

/// A file without a name lasts only while it is open, and a run can have thousands of hosts.
fn allow_many_open_files() {
    static RAISED: Once = Once::new();
    // If the system refuses, the error comes with the file that is one too many.
    RAISED.call_once(|| drop(rlimit::increase_nofile_limit(u64::MAX)));
}

fn cannot_spool(error: io::Error, written_bytes: u64) -> io::Error {
    let message = format!(
        "its temporary copy cannot be written in {} after {} MiB: {error}. Set TMPDIR to a writable folder with more room",
        tempfile::env::temp_dir().display(),
        written_bytes >> 20
    );
    io::Error::new(error.kind(), message)
}
