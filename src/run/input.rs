//! Opening one input: a file, a pipe or standard input, compressed or not.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::diagnose::{self, HEAD_BYTES};
use crate::hlo::Outline;
use crate::xplane::{Progress, Source, SpaceBuilder, split_module_name};

/// Pipes and compressed files are held in memory, up to this size. Plain files have no limit.
const MAX_STREAM_BYTES: u64 = 64 << 30;

/// A bucket or a web server can wrap a compressed file once more.
const MAX_COMPRESSION_LAYERS: usize = 4;

pub(super) struct Input {
    path: Option<PathBuf>,
    source: Option<Source>,
    can_reopen: bool,
    is_in_memory: bool,
    is_module: bool,
}

impl From<Source> for Input {
    fn from(source: Source) -> Self {
        Self { path: None, source: Some(source), can_reopen: false, is_in_memory: true, is_module: false }
    }
}

impl fmt::Display for Input {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.path.as_deref().map_or("the profile".into(), label))
    }
}

fn label(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

impl Input {
    pub fn open(path: &Path, progress: &Progress) -> Result<Self> {
        let open = || {
            let mut file = if path == "-" { standard_input()? } else { open_file(path)? };
            let is_seekable = file.metadata()?.is_file() && file.stream_position()? == 0;
            let head = read_head(&mut file)?;
            let is_in_memory = !is_seekable || Compression::of(&head).is_some();
            let source = if is_in_memory { read_stream(path, head, file, progress)?.into() } else { file.try_into()? };
            let source = Some(Source::with_progress(source, progress.clone()));
            anyhow::Ok(Self {
                path: Some(path.to_owned()),
                source,
                can_reopen: is_seekable && path != "-",
                is_in_memory,
                is_module: false,
            })
        };
        open().with_context(|| label(path))
    }

    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref().filter(|path| *path != "-")
    }

    /// Turns an HLO module into a profile that holds just that, under the file's name.
    pub fn wrap_if_module(self) -> Result<Self> {
        let wrap = |source: &Source| {
            if !diagnose::starts_like_module(&source.load(0..source.size_bytes().min(HEAD_BYTES as u64))?) {
                return Ok(None);
            }
            let bytes = source.load(0..source.size_bytes())?;
            let outline = Outline::read(&bytes).map_err(|error| anyhow!("the HLO module is cut off or {error:#}"))?;
            let file_name =
                self.path().and_then(Path::file_name).map_or("module".into(), |name| name.to_string_lossy());
            // XProf names the file for the program's id, which need not be the id within the module.
            let named_id = file_name.strip_suffix(".hlo_proto.pb").and_then(split_module_name).map(|(_, id)| id);
            let mut profile = SpaceBuilder::new();
            profile.hostname(&file_name).module(
                &outline.name,
                named_id.unwrap_or(outline.id.cast_unsigned()),
                &outline.to_hlo_proto(),
            );
            Ok(Some(Source::from(profile.to_bytes())))
        };
        Ok(match self.read(&Progress::default(), wrap)? {
            Some(source) => Self { path: self.path, is_module: true, ..source.into() },
            None => self,
        })
    }

    pub fn is_module(&self) -> bool {
        self.is_module
    }

    pub fn is_in_memory(&self) -> bool {
        self.is_in_memory
    }

    /// Gives up the file descriptor or the memory, if the input can be opened again.
    pub fn release(&mut self) {
        self.source.take_if(|_| self.can_reopen);
    }

    /// Runs `job` on the bytes. An error names the input and, if its bytes are at fault, says what they are.
    pub fn read<T>(&self, progress: &Progress, job: impl FnOnce(&Source) -> Result<T>) -> Result<T> {
        match (&self.source, &self.path) {
            (None, Some(path)) => Self::open(path, progress)?.read(progress, job),
            (source, _) => {
                let source = source.as_ref().context("the input is closed")?;
                job(source).map_err(|error| diagnose::explain(error, source, self.path()).context(self.to_string()))
            }
        }
    }
}

fn open_file(path: &Path) -> Result<File> {
    File::open(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound if path.to_string_lossy().contains("://") => {
            anyhow!("URLs are not read. Pipe the file in, as in: gcloud storage cat URL | xprof op-stats -")
        }
        io::ErrorKind::NotFound => {
            anyhow!("no such file or directory. Give a *.xplane.pb file, or the log directory that holds it")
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

fn read_head(reader: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::with_capacity(HEAD_BYTES);
    reader.take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    Ok(head)
}

#[derive(Clone, Copy)]
enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // The second is a skippable frame, with which pzstd starts.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    fn decoder<'r>(self, reader: impl Read + 'r) -> io::Result<Box<dyn Read + 'r>> {
        Ok(match self {
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(reader)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::new(reader)?;
                // Admits files made with `zstd --long`.
                decoder.window_log_max(if cfg!(target_pointer_width = "64") { 31 } else { 30 })?;
                Box::new(decoder)
            }
        })
    }

    fn explain(compression: Option<Self>, error: io::Error) -> anyhow::Error {
        let format = match compression {
            _ if error.kind() == io::ErrorKind::OutOfMemory => {
                return anyhow!("it does not fit in memory. Save it as a plain file, which is read in windows");
            }
            None => return anyhow!(error).context("cannot be read"),
            Some(Self::Gzip) => "gzip",
            Some(Self::Zstd) => "zstd",
        };
        let fault = if error.kind() == io::ErrorKind::UnexpectedEof { "cut off (truncated)" } else { "damaged" };
        anyhow!("the {format} data is {fault}: {error}. Copy or download the file again")
    }
}

fn read_stream(path: &Path, mut head: Vec<u8>, file: File, progress: &Progress) -> Result<Vec<u8>> {
    progress.expect(file.metadata()?.len());
    let (mut reader, mut outermost): (Box<dyn Read>, _) = (Box::new(Counted(file, progress)), None);
    for layer in 0.. {
        let Some(compression) = Compression::of(&head) else { break };
        ensure!(layer < MAX_COMPRESSION_LAYERS, "it is compressed more than {MAX_COMPRESSION_LAYERS} times over");
        outermost = outermost.or(Some(compression));
        reader = compression.decoder(io::Cursor::new(head).chain(reader))?;
        head = read_head(&mut reader).map_err(|error| Compression::explain(outermost, error))?;
    }
    diagnose::check_head(&head, path)?;
    let mut bytes = head;
    reader.take(MAX_STREAM_BYTES).read_to_end(&mut bytes).map_err(|error| Compression::explain(outermost, error))?;
    if bytes.len() as u64 > MAX_STREAM_BYTES {
        bail!("it holds more than {} GiB. Save it as a plain file, which has no limit", MAX_STREAM_BYTES >> 30);
    }
    Ok(bytes)
}

struct Counted<'p>(File, &'p Progress);

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.advance(count as u64))
    }
}
