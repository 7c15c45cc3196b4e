//! What the name of an output says of its format, and the messages on standard error.

use std::io::{self, Write};
use std::path::Path;

use anstyle::{AnsiColor, Style};
use anyhow::{Result, ensure};

use crate::render::{printable, shell_word};
use crate::run::{OneHostFailed, Output, Protected};
use crate::store::{Refusal, name_without_compression, without_secrets};

/// The endings that name some format. Writing another one under them would mislead whatever opens the file.
const FORMAT_ENDINGS: &[&str] = &[
    ".json",
    ".csv",
    ".md",
    ".markdown",
    ".html",
    ".htm",
    ".svg",
    ".dot",
    ".gv",
    ".pb",
    ".pftrace",
    ".pprof",
    ".folded",
    ".parquet",
    ".png",
    ".jpg",
    ".pdf",
    ".xlsx",
];

/// The format that the name of an output asks for, in any letter case and under any compression.
pub(super) fn format_of_name<F: Copy>(path: Option<&Path>, endings: &[(&str, F)]) -> Result<Option<F>> {
    let Some(path) = path else { return Ok(None) };
    let name = name_without_compression(path);
    let format = endings.iter().find(|(ending, _)| name.ends_with(ending)).map(|(_, format)| *format);
    ensure!(
        format.is_some() || !FORMAT_ENDINGS.iter().any(|ending| name.ends_with(ending)),
        "the ending of {} names no format of this command; those are {}",
        path.display(),
        endings.iter().map(|(ending, _)| *ending).collect::<Vec<_>>().join(", ")
    );
    Ok(format)
}

/// Fails if a profile is to be written under the name of another format.
pub(super) fn check_names_profile(path: Option<&Path>) -> Result<()> {
    format_of_name(path, &[(".xplane.pb", ()), (".pb", ())]).map(drop)
}

pub(super) fn wants_color(output: &Output) -> bool {
    output.path().is_none() && anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never
}

/// Writes a note or an error to standard error.
pub(super) fn tell(label: &str, message: &str) {
    let color = if label == "error" { AnsiColor::Red } else { AnsiColor::Yellow };
    let style = Style::new().bold().fg_color(Some(color.into()));
    // If standard error is closed, there is nowhere to say so.
    let _ = writeln!(anstream::stderr(), "{style}{label}:{style:#} {}", printable(&without_secrets(message)));
}

/// An error, with the flag or the step that gets around it.
pub(super) fn error_message(error: &anyhow::Error) -> String {
    let advice = match (error.downcast_ref(), error.downcast_ref(), error.downcast_ref()) {
        (Some(Protected::UnlessForced), ..) => "Choose another name, or replace it with --force".into(),
        (Some(_), ..) => "Choose another name for the output".into(),
        (_, Some(Refusal::Address), _) => "Write to a local path, and copy the result there".into(),
        (_, Some(Refusal::ReadOnly), _) => "Choose another name, or make the file writable".into(),
        (.., Some(OneHostFailed { other_host })) => {
            format!("To read the other hosts, select them, as with --host {}", shell_word(other_host.as_ref()))
        }
        _ => return format!("{error:#}"),
    };
    format!("{error:#}. {advice}")
}
