//! Commands that a user can paste.

use std::path::Path;

use super::printable;

/// What names the profile in a suggested command. JSON and CSV have no paths, so the default is nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Profile {
    words: Vec<String>,
}

impl Profile {
    pub fn new(paths: &[impl AsRef<Path>]) -> Self {
        let word = |path: &Path| match path.to_string_lossy() {
            // A pipe cannot be read again.
            _ if path == "-" || path.metadata().is_ok_and(|kind| !kind.is_file() && !kind.is_dir()) => "PROFILE".into(),
            text if text.starts_with('-') => quoted(&format!("./{text}")),
            text => quoted(&text),
        };
        Self { words: paths.iter().map(|path| word(path.as_ref())).collect() }
    }

    /// The same with a flag that says how to read it.
    pub fn with_flag(mut self, flag: &str, value: &str) -> Self {
        self.words.push(format!("{flag}={}", quoted(value)));
        self
    }

    /// `text` is a subcommand with its flags.
    pub fn command(&self, text: &str) -> String {
        let (subcommand, flags) =
            text.split_once(' ').map_or((text, None), |(subcommand, flags)| (subcommand, Some(flags)));
        let words = ["xprof", subcommand].into_iter().chain(self.words.iter().map(String::as_str)).chain(flags);
        words.collect::<Vec<_>>().join(" ")
    }
}

/// One word for a shell.
pub(crate) fn quoted(text: &str) -> String {
    printable(&shlex::try_quote(text).unwrap_or_default()).into()
}

pub(crate) fn shell_word(path: &Path) -> String {
    quoted(&path.to_string_lossy())
}

pub(crate) fn how_to_open(logdir: &Path) -> String {
    format!("open it with: tensorboard --logdir={}", shell_word(logdir))
}
