//! Opening a path, an address or standard input for reading.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};

use super::remote::{Address, RemoteFile, shown_path};
use super::{Decompressed, Progress, Source};

/// How much of a file's start tells what it is.
pub(crate) const HEAD_BYTES: usize = 4096;

/// What messages call an input.
pub(crate) fn label(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { shown_path(path).display().to_string() }
}

/// The first bytes, which tell what a file is.
pub(crate) fn read_head(reader: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::with_capacity(HEAD_BYTES);
    reader.take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    Ok(head)
}

/// Protobuf can start with what reads as text, but goes on with control characters.
pub(crate) fn is_text(head: &[u8]) -> bool {
    !head.iter().any(|&byte| byte < b' ' && !byte.is_ascii_whitespace())
}

/// Editors on Windows add a byte order mark.
pub(crate) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes)
}

/// A file or an object, with its compression taken off.
pub(crate) fn decompressed(path: &Path) -> Result<Decompressed<'static>> {
    let mut bytes: Box<dyn Read> = match open_remote(path, &Progress::default())? {
        Some(source) => Box::new(source.reader(0..source.size_bytes())),
        None => Box::new(File::open(path)?),
    };
    Decompressed::new(read_head(&mut bytes)?, bytes)
}

/// The first bytes of a file or an object, after decompression.
pub(crate) fn decompressed_head(path: &Path) -> Result<Vec<u8>> {
    Ok(decompressed(path)?.head)
}

/// Whether a path is a directory, or an address with objects below it.
pub(crate) fn is_folder(path: &Path) -> Result<bool> {
    Address::of(path)?.map_or_else(|| Ok(path != "-" && path.is_dir()), |address| address.is_folder())
}

/// Whether there is a file, an object or a folder at a path.
pub(crate) fn exists(path: &Path) -> Result<bool> {
    Address::of(path)?.map_or_else(|| Ok(path.exists()), |address| address.exists())
}

/// The stored bytes of an object, if the path is an address. They are fetched as they are read.
pub(crate) fn open_remote(path: &Path, progress: &Progress) -> Result<Option<Source>> {
    Address::of(path)?.map(|address| RemoteFile::open(address, progress)).transpose()
}

/// `-` is standard input.
pub(crate) fn open_file(path: &Path) -> Result<File> {
    if path == "-" {
        return standard_input();
    }
    File::open(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound if path.to_string_lossy().contains("://") => {
            anyhow!("it is an address that cannot be read here. Pipe the file in, as in: hdfs dfs -cat URL | xprof op-stats -")
        }
        io::ErrorKind::NotFound => {
            let message = "no such file or directory. Give a *.xplane.pb file, or the log directory that holds it";
            io::Error::new(error.kind(), message).into()
        }
        _ => anyhow!(error).context("cannot be opened"),
    })
}

/// Standard input as a file, so that `< profile.xplane.pb` is read in windows like any other.
fn standard_input() -> Result<File> {
    ensure!(!io::IsTerminal::is_terminal(&io::stdin()), "it is a terminal. Pipe a profile in, or give its path");
    #[cfg(unix)]
    let handle = std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned()?;
    #[cfg(windows)]
    let handle = std::os::windows::io::AsHandle::as_handle(&io::stdin()).try_clone_to_owned()?;
    Ok(handle.into())
}
