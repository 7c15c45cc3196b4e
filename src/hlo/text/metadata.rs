//! Where instructions came from.

use std::fmt::{self, Display, Formatter};

use super::syntax::{quoted, set};
use crate::hlo::Module;
use crate::hlo::proto::{OpMetadata, StackFrameIndex};

/// As in `op_name="f/add" stack_frame_id=3`.
pub(super) fn fields(module: &Module, data: &OpMetadata) -> impl Display {
    let text = |key, value: &[u8]| (!value.is_empty()).then(|| format!("{key}={}", quoted(value)));
    let number = |key, value: i32| (value != 0).then(|| format!("{key}={value}"));
    let fields = [
        text("op_type", &data.op_type),
        text("op_name", &data.op_name),
        text("source_file", &data.source_file),
        number("source_line", data.source_line),
        number("source_end_line", data.source_end_line),
        number("source_column", data.source_column),
        number("source_end_column", data.source_end_column),
        (!data.profile_type.is_empty()).then(|| format!("profile_type={}", set(&data.profile_type))),
        text("deduplicated_name", &data.deduplicated_name),
        text("scheduling_name", &data.scheduling_name),
        number("stack_frame_id", data.stack_frame_id),
        data.payload.as_ref().and_then(|payload| text("metadata_payload", module.payload(payload)?)),
    ];
    fields.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

pub(super) fn of_instruction(module: &Module, data: &OpMetadata, out: &mut Formatter) -> fmt::Result {
    let has_text =
        [&data.op_type, &data.op_name, &data.source_file, &data.scheduling_name].iter().any(|text| !text.is_empty());
    if has_text || data.stack_frame_id != 0 || data.payload.is_some() {
        write!(out, ", metadata={{{}}}", fields(module, data))
    } else {
        Ok(())
    }
}

pub(super) fn tables(tables: &StackFrameIndex, out: &mut Formatter) -> fmt::Result {
    if tables.stack_frames.is_empty() {
        return Ok(());
    }
    out.write_str("\n")?;
    for (title, names) in [("FileNames", &tables.file_names), ("FunctionNames", &tables.function_names)] {
        writeln!(out, "\n{title}")?;
        (1..).zip(names).try_for_each(|(id, name)| writeln!(out, "{id} {}", quoted(name)))?;
    }
    out.write_str("\nFileLocations\n")?;
    for (id, at) in (1..).zip(&tables.file_locations) {
        write!(out, "{id} {{file_name_id={} function_name_id={} ", at.file_name_id, at.function_name_id)?;
        writeln!(out, "line={} end_line={} column={} end_column={}}}", at.line, at.end_line, at.column, at.end_column)?;
    }
    out.write_str("\nStackFrames\n")?;
    // XLA prints a parent's id one higher than it stores it.
    (1..).zip(&tables.stack_frames).try_for_each(|(id, frame)| {
        writeln!(
            out,
            "{id} {{file_location_id={} parent_frame_id={}}}",
            frame.file_location_id,
            i64::from(frame.parent_frame_id) + 1
        )
    })
}
