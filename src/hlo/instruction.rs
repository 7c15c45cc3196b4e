//! Decoding instructions. A large module repeats a few of them under many names, so what is alike is decoded once.

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use foldhash::HashMap;
use prost::Message as _;
use prost::bytes::Bytes;

use super::proto::{Identity, Instruction, OpMetadata};
use crate::xplane::wire::{Field, Message};

/// Larger instructions hold constants, which are neither alike nor worth a copy.
const MOST_SHARED_BYTES: usize = 4096;

/// An instruction's opcode, shape and attributes. Its name, id, references and metadata are in its node.
pub struct Operation {
    fields: Instruction,
    /// The numbers of the fields that this version cannot print.
    pub unknown_fields: Vec<u32>,
    /// The text of its shape and of its attributes, once it has been printed.
    pub(super) texts: OnceLock<[String; 2]>,
}

impl std::ops::Deref for Operation {
    type Target = Instruction;

    fn deref(&self) -> &Instruction {
        &self.fields
    }
}

pub(super) struct Decoded {
    pub identity: Identity,
    pub operation: Arc<Operation>,
    pub metadata: Option<Arc<OpMetadata>>,
}

/// The fields that the printer shows, or that XLA's own does not show either.
fn is_known_field(number: u32) -> bool {
    matches!(number, 0..=81 | 83..=85 | 87 | 89..=97 | 99 | 100 | 102)
}

pub(super) fn unknown_fields(bytes: &[u8], is_known: fn(u32) -> bool) -> Vec<u32> {
    let fields = Message { bytes, offset: 0 }.map_while(Result::ok);
    // XLA writes some messages even if they are empty.
    let fields = fields.filter(|field| !is_known(field.number) && !field.body().is_ok_and(|body| body.is_empty()));
    let mut numbers: Vec<u32> = fields.map(|field| field.number).collect();
    numbers.dedup();
    numbers
}

#[derive(Default)]
pub(super) struct Decoder<'b> {
    operations: HashMap<Box<[u8]>, Arc<Operation>>,
    metadata: HashMap<&'b [u8], Arc<OpMetadata>>,
    own_bytes: Vec<u8>,
    shared_bytes: Vec<u8>,
}

impl<'b> Decoder<'b> {
    /// `message` is a part of `module`.
    pub fn decode(&mut self, module: &Bytes, message: Message<'b>) -> Result<Decoded> {
        let is_large = message.bytes.len() > MOST_SHARED_BYTES;
        let mut metadata = None;
        self.own_bytes.clear();
        self.shared_bytes.clear();
        for field in message {
            let field: Field = field?;
            let bytes = message.slice(field.start..field.end).bytes;
            match field.number {
                1 | 35..=38 => self.own_bytes.extend_from_slice(bytes),
                7 => metadata = Some(self.decode_metadata(message.body(&field)?.bytes)?),
                _ if is_large => {}
                _ => self.shared_bytes.extend_from_slice(bytes),
            }
        }
        let decode = |bytes: Bytes| {
            let unknown_fields = unknown_fields(&bytes, is_known_field);
            Instruction::decode(bytes)
                .map(|fields| Arc::new(Operation { fields, unknown_fields, texts: OnceLock::new() }))
        };
        let operation = match self.operations.get(self.shared_bytes.as_slice()) {
            _ if is_large => decode(module.slice_ref(message.bytes))?,
            Some(known) => known.clone(),
            None => {
                let new = decode(self.shared_bytes.clone().into())?;
                self.operations.entry(self.shared_bytes.as_slice().into()).or_insert(new).clone()
            }
        };
        Ok(Decoded { identity: Identity::decode(self.own_bytes.as_slice())?, operation, metadata })
    }

    fn decode_metadata(&mut self, bytes: &'b [u8]) -> Result<Arc<OpMetadata>> {
        if let Some(known) = self.metadata.get(bytes) {
            return Ok(known.clone());
        }
        Ok(self.metadata.entry(bytes).or_insert(OpMetadata::decode(bytes)?.into()).clone())
    }
}
