//! Saying what a file is when it is not a usable profile, and what to do about it.

use std::fmt;
use std::path::Path;

use anyhow::Result;

use crate::store::{HEAD_BYTES, is_text, without_bom};
use crate::xplane::wire::{Field, Message};
use crate::xplane::{Damage, Form, Source, Space, is_exported_trace};

const PLANE_NAME_STARTS: [&[u8]; 3] = [b"/host:", b"/device:", b"Task Environment"];

const USE_THE_PROFILE: &str = "Use the *.xplane.pb file of the same run";

/// The bytes are protobuf, or nothing, but hold no part of a profile.
#[derive(Debug)]
struct NotAProfile;

impl fmt::Display for NotAProfile {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("it is not an XPlane profile. Give a *.xplane.pb file, or the log directory that holds it")
    }
}

impl std::error::Error for NotAProfile {}

/// The error that says what a file is, or where a profile is damaged.
#[derive(Debug)]
pub(crate) struct Unusable {
    message: String,
    /// Only a profile has any.
    pub damage: Option<Damage>,
}

impl fmt::Display for Unusable {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Unusable {}

/// Protobuf has no magic number, so other messages can parse as a profile without planes.
pub(super) fn check_is_profile(space: &Space) -> Result<()> {
    let texts = || space.errors.iter().chain(&space.warnings).chain(&space.hostnames);
    let is_text = |text: &String| !text.contains(|letter: char| letter.is_control() && !letter.is_whitespace());
    let is_profile = !space.planes.is_empty() || (texts().next().is_some() && texts().all(is_text));
    if is_profile { Ok(()) } else { Err(NotAProfile.into()) }
}

/// Refuses a stream by its start, before the rest is spooled.
pub(super) fn check_head(head: &[u8], path: &Path) -> Result<()> {
    let mut fields = Message { bytes: head, offset: 0 };
    match fields.find_map(Result::err).filter(|damage| damage.cause != Damage::OVERRUN) {
        Some(damage) => Err(describe(head, Some(path), Some(damage))),
        None => Ok(()),
    }
}

/// Turns an error about a source's bytes into one that says what they are.
pub(super) fn explain(error: anyhow::Error, source: &Source, path: Option<&Path>) -> anyhow::Error {
    let damage = error.downcast_ref::<Damage>().copied();
    if damage.is_none() && !error.is::<NotAProfile>() {
        return error;
    }
    match source.load(0..source.size_bytes().min(HEAD_BYTES as u64)) {
        Ok(head) if identify(&head, path).is_none() && damage.is_some_and(|damage| is_cut(source, damage)) => {
            let message = format!(
                "the profile is cut off (truncated): the field at byte offset {} runs past the end of its {} bytes. \
             It may still be being written; if not, copy it again or record a new one",
                damage.map_or(0, |damage| damage.offset),
                source.size_bytes()
            );
            Unusable { message, damage }.into()
        }
        Ok(head) => describe(&head, path, damage),
        Err(_) => error,
    }
}

/// Whether the damage is an outermost field that the file ends in.
fn is_cut(source: &Source, damage: Damage) -> bool {
    let mut hopper = crate::xplane::Hopper::new(source);
    let mut rest = 0..source.size_bytes();
    while let Ok(Some(_)) = hopper.next(&mut rest) {}
    damage.cause == Damage::OVERRUN && damage.offset == rest.start
}

pub(super) fn describe(head: &[u8], path: Option<&Path>, damage: Option<Damage>) -> anyhow::Error {
    let (message, damage) = match (identify(head, path), damage) {
        (Some(description), _) => (description, None),
        (None, Some(damage)) if starts_like_profile(head) => {
            (format!("the profile is {damage}. Copy it again in binary mode, or record a new one"), Some(damage))
        }
        (None, Some(damage)) => (format!("{NotAProfile} (if it is one, it is {damage})"), None),
        (None, None) => (NotAProfile.to_string(), None),
    };
    Unusable { message, damage }.into()
}

/// The first field of the message in the file's first field.
fn first_inner_field(head: &[u8]) -> Option<Field> {
    let read = |start: u64| Field::read(head.get(start as usize..)?, start, u64::MAX).ok();
    read(read(0).filter(|field| field.number == 1)?.body().ok()?.start)
}

/// A plane starts with its id or its name.
fn starts_like_profile(head: &[u8]) -> bool {
    first_inner_field(head).is_some_and(|field| field.number == 2 || (field.number == 1 && field.int().is_ok()))
}

/// Whether a file that starts so holds a recording, in any form that a framework writes.
pub(super) fn starts_like_recording(head: &[u8]) -> bool {
    match Form::of_head(head) {
        Some(Form::Riegeli) => true,
        Some(Form::TraceJson) => memchr::memmem::find(head, br#""traceEvents""#).is_some() && !is_exported_trace(head),
        None => !is_text(head) && head.starts_with(b"\n") && names_plane(head),
    }
}

/// XLA's profiler starts a trace with the names of its planes.
pub(super) fn starts_like_profilers_trace(head: &[u8]) -> bool {
    let is_in_quotes = |start: &[u8]| memchr::memmem::find(head, &[b"\"", start].concat()).is_some();
    PLANE_NAME_STARTS.into_iter().any(is_in_quotes) && !is_exported_trace(head)
}

fn names_plane(head: &[u8]) -> bool {
    PLANE_NAME_STARTS.iter().any(|start| memchr::memmem::find(head, start).is_some())
}

/// A module starts with its name, and is bare, or first in an `HloProto`, or in that in an `HloSnapshot`.
pub(super) fn starts_like_module(head: &[u8]) -> bool {
    let read = |start: u64| Field::read(head.get(start as usize..)?, start, u64::MAX).ok();
    let is_name = |field: &Field| {
        let name = field.body().ok().and_then(|range| head.get(range.start as usize..range.end as usize));
        name.is_some_and(|name| !name.is_empty() && name.iter().all(u8::is_ascii_graphic))
    };
    let firsts = std::iter::successors(read(0), |field| read(field.body().ok()?.start))
        .take(3)
        .take_while(|field| field.number == 1);
    // A bare module has its entry's name next.
    firsts.enumerate().any(|(depth, name)| {
        is_name(&name) && (depth > 0 || read(name.end).is_some_and(|next| next.number == 2 && is_name(&next)))
    })
}

fn identify(head: &[u8], path: Option<&Path>) -> Option<String> {
    let name = path.and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    let contains = |needle: &[u8]| memchr::memmem::find(head, needle).is_some();
    let is_text = is_text(head);
    let text = without_bom(head).trim_ascii_start();
    let archive = |format| format!("it is a {format} archive. Unpack it, and give the *.xplane.pb file or its folder");
    let converted = |how| {
        format!(
            "the profile was damaged by a text conversion ({how}) and cannot be repaired. \
             Copy the original again in binary mode; in Git, mark *.pb as binary"
        )
    };
    Some(match head {
        [] => "it is empty (0 bytes). A profiler leaves such a file when it is killed, when the disk is full, or when \
               the capture passes protobuf's 2 GiB limit. Give its folder to read a trace.json beside it, or record a \
               shorter one"
            .into(),
        _ if text.starts_with(b"version https://git-lfs") => {
            "it is a Git LFS pointer, not the profile itself. Run 'git lfs pull' to fetch it".into()
        }
        _ if is_exported_trace(head) => {
            format!("it is a trace that xprof exported for a viewer, with rounded times. {USE_THE_PROFILE}")
        }
        [b'P', b'K', 3, 4, ..] => archive("zip"),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => archive("xz"),
        [b'B', b'Z', b'h', ..] => archive("bzip2"),
        _ if head.get(257..262) == Some(b"ustar") => archive("tar"),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => converted("to UTF-16, as by '>' in Windows PowerShell"),
        _ if is_text && text.starts_with(b"HloModule") => {
            format!("it is the text of an HLO module, which holds no timings. {USE_THE_PROFILE}")
        }
        _ if is_text && text.starts_with(b"<") => {
            "it is HTML or XML, such as a web page saved in place of the download. Download the raw file".into()
        }
        _ if is_text && head.len() > 16 => format!("it is a text file, not a profile. {USE_THE_PROFILE}"),
        _ if memchr::memmem::find_iter(head, "\u{fffd}").count() > 2 && head[..head.len().min(8)].contains(&0xef) => {
            converted("bytes were replaced by U+FFFD, the UTF-8 replacement character")
        }
        [b'\r', b'\n', ..] => converted("line endings were changed"),
        _ if contains(b"brain.Event:") => {
            "it is a TensorBoard event file, not a profile. Give the log directory that holds it".into()
        }
        _ if starts_like_module(head) => {
            format!(
                "it is an HLO module (a compiled program), which holds no timings; 'xprof hlo-graph' shows it. {USE_THE_PROFILE}"
            )
        }
        _ if starts_like_profile(head) && names_plane(head) => return None,
        _ if name.ends_with(".riegeli") => {
            "it is named as a Riegeli file, and is damaged at byte offset 0, where it lacks the signature of one. \
             Copy it again in binary mode, or record a new one"
                .into()
        }
        _ => {
            let tools = ["overview_page", "input_pipeline", "tensorflow_stats", "kernel_stats", "op_stats"];
            let tool = tools.into_iter().find(|tool| name.contains(tool))?;
            format!(
                "it is a table that TensorBoard made from a profile ({tool}), not an XPlane profile. {USE_THE_PROFILE}"
            )
        }
    })
}
