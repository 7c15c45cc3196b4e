//! A decoded module, and what it says about each instruction.

use anyhow::{Context, Result};
use foldhash::HashMap;
use prost::Message;

use super::proto::{Computation, HloModule, HloProto, Instruction, OpMetadata};

/// A compiled program.
pub struct Module {
    proto: HloModule,
    computation_indices: HashMap<i64, usize>,
}

impl Module {
    /// Decodes a serialized `HloProto`.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let proto = HloProto::decode(bytes)?.hlo_module.context("it holds no module")?;
        let computation_indices = proto.computations.iter().map(|computation| computation.id).zip(0..).collect();
        Ok(Self { proto, computation_indices })
    }

    /// The instructions of all computations.
    pub fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.proto.computations.iter().flat_map(|computation| &computation.instructions)
    }

    /// The opcode, with the kind of a fusion: `dot`, `loop fusion`.
    pub fn category(&self, instruction: &Instruction) -> String {
        match instruction.fusion_kind.strip_prefix('k') {
            Some(kind) => format!("{} fusion", kind.to_lowercase()),
            None => instruction.opcode.clone(),
        }
    }

    /// The framework's name for the op that an instruction came from, such as `jit(f)/mlp/dot_general`.
    pub fn framework_op(&self, instruction: &Instruction) -> Option<String> {
        self.metadata(instruction).map(|metadata| String::from_utf8_lossy(&metadata.op_name).into_owned())
    }

    /// The line that an instruction came from, as `file:line`.
    pub fn source(&self, instruction: &Instruction) -> Option<String> {
        let metadata = self.metadata(instruction).or(instruction.metadata.as_ref())?;
        let (file, line) = if metadata.source_file.is_empty() {
            fn entry<T>(table: &[T], id: i32) -> Option<&T> {
                table.get(usize::try_from(id).ok()?.checked_sub(1)?)
            }
            let tables = self.proto.stack_frame_index.as_ref()?;
            let frame = entry(&tables.stack_frames, metadata.stack_frame_id)?;
            let location = entry(&tables.file_locations, frame.file_location_id)?;
            (entry(&tables.file_names, location.file_name_id)?, location.line)
        } else {
            (&metadata.source_file, metadata.source_line)
        };
        Some(format!("{}:{line}", String::from_utf8_lossy(file)))
    }

    /// A fusion that the compiler gave no name takes that of its last named instruction.
    fn metadata<'m>(&'m self, instruction: &'m Instruction) -> Option<&'m OpMetadata> {
        let named =
            |instruction: &'m Instruction| instruction.metadata.as_ref().filter(|data| !data.op_name.is_empty());
        let body = instruction.called_computation_ids.first().filter(|_| instruction.opcode == "fusion");
        named(instruction).or_else(|| self.computation(*body?)?.instructions.iter().rev().find_map(named))
    }

    fn computation(&self, id: i64) -> Option<&Computation> {
        self.computation_indices.get(&id).map(|&index| &self.proto.computations[index])
    }
}
