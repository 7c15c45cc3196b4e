//! Why there is no report.

use std::{fmt, io};

use crate::run::{NoMatch, Unusable};
use crate::xplane::Damage;

/// Why there is no report. It prints as the command line's message.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    cause: anyhow::Error,
}

/// What a program can tell apart of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is nothing at a path.
    NotFound,
    /// A file is something else than a profile.
    NotAProfile,
    /// A profile is cut off or damaged.
    Damaged {
        /// Where the first bad field starts, in the uncompressed bytes.
        offset: u64,
    },
    /// A host, a device, a range of steps or a column to sort by matches nothing.
    NoMatch,
    /// Two runs have too little in common for a comparison.
    Incomparable,
    /// Reading or writing failed.
    Io(io::ErrorKind),
    /// Anything else. The message says what.
    Other,
}

impl Error {
    /// Its kind.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn into_cause(self) -> anyhow::Error {
        self.cause
    }

    pub(super) fn incomparable(cause: anyhow::Error) -> Self {
        Self { kind: ErrorKind::Incomparable, cause }
    }
}

fn kind_of(cause: &(dyn std::error::Error + 'static)) -> Option<ErrorKind> {
    let damaged = |damage: &Damage| ErrorKind::Damaged { offset: damage.offset };
    if let Some(unusable) = cause.downcast_ref::<Unusable>() {
        return Some(unusable.damage.as_ref().map_or(ErrorKind::NotAProfile, damaged));
    }
    match cause.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(io::ErrorKind::NotFound) => Some(ErrorKind::NotFound),
        Some(kind) => Some(ErrorKind::Io(kind)),
        None if cause.is::<NoMatch>() => Some(ErrorKind::NoMatch),
        None => cause.downcast_ref().map(damaged),
    }
}

impl From<anyhow::Error> for Error {
    fn from(cause: anyhow::Error) -> Self {
        Self { kind: cause.chain().find_map(kind_of).unwrap_or(ErrorKind::Other), cause }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&crate::store::without_secrets(&format!("{:#}", self.cause)))
    }
}

impl std::error::Error for Error {}
