//! From a module's bytes to its checked model, or to just its names.

use std::borrow::Cow;

use anyhow::{Context, Result, bail};
use foldhash::HashMap;
use prost::Message as _;
use prost::bytes::Bytes;
use rayon::prelude::*;

use super::instruction::{Decoded, Decoder, unknown_fields};
use super::module::{Computation, Module, Node, NodeId};
use super::order::{check_calls, post_order};
use super::proto;
use crate::xplane::wire::Message;
use crate::xplane::{Damage, text};

fn is_known_module_field(number: u32) -> bool {
    matches!(number, 0..=19 | 21..=23 | 25)
}

fn bodies(message: Message<'_>, number: u32) -> impl Iterator<Item = Result<Message<'_>, Damage>> {
    message
        .filter(move |field| !field.is_ok_and(|field| field.number != number))
        .map(move |field| message.body(&field?))
}

/// The names in a module, which are quicker to find than its model.
pub struct Outline<'b> {
    /// The module's name.
    pub name: Cow<'b, str>,
    /// The id that it had in its process.
    pub id: i64,
    /// How many messages are around the module: 0 if it is bare, 1 in an `HloProto`, 2 in an `HloSnapshot`.
    pub depth: usize,
    /// The module, and the message around it if there is one.
    messages: (Message<'b>, Message<'b>),
}

impl<'b> Outline<'b> {
    /// Finds the module in a serialized `HloProto`, `HloModuleProto` or `HloSnapshot`.
    pub fn read(bytes: &'b [u8]) -> Result<Self> {
        let [mut outer, mut message] = [Message { bytes, offset: 0 }; 2];
        for depth in 0..3 {
            let first = bodies(message, 1).next().context("it holds no HLO module")??;
            // A module starts with its name, and what is around a module with a message, whose first byte is 0x0a.
            if first.bytes.first() != Some(&0x0a) {
                let id = message
                    .filter_map(|field| field.ok().filter(|field| field.number == 5)?.int().ok())
                    .last()
                    .unwrap_or(0);
                return Ok(Self { name: text(first.bytes), id, depth, messages: (message, outer) });
            }
            outer = message;
            message = first;
        }
        bail!("it holds no HLO module")
    }

    /// The module as a serialized `HloProto`.
    pub fn to_hlo_proto(&self) -> Vec<u8> {
        let (module, outer) = self.messages;
        if self.depth > 0 {
            return outer.bytes.to_vec();
        }
        [&crate::xplane::wire::body_header(1, module.bytes.len() as u64), module.bytes].concat()
    }

    /// The number of instructions, fused ones too.
    pub fn instruction_count(&self) -> Result<u64, Damage> {
        let mut count = 0;
        for computation in bodies(self.messages.0, 3) {
            bodies(computation?, 2).try_for_each(|instruction| instruction.map(|_| count += 1))?;
        }
        Ok(count)
    }

    /// The names of its computations and instructions.
    pub fn names(&self) -> Result<Vec<Cow<'b, str>>, Damage> {
        let mut names = Vec::new();
        for computation in bodies(self.messages.0, 3) {
            for message in std::iter::once(computation).chain(bodies(computation?, 2)) {
                names.extend(bodies(message?, 1).next().transpose()?.map(|name| text(name.bytes)));
            }
        }
        Ok(names)
    }
}

impl Module {
    /// Decodes and checks a serialized `HloProto`, `HloModuleProto` or `HloSnapshot`.
    pub fn decode(bytes: Vec<u8>) -> Result<Self> {
        let bytes = Bytes::from(bytes);
        let Outline { messages: (module, outer), depth, .. } = Outline::read(&bytes)?;
        let assignment = bodies(outer, 3).next().filter(|_| depth > 0).transpose()?.unwrap_or_default();
        let [module_bytes, buffer_assignment] = [module, assignment].map(|message| bytes.slice_ref(message.bytes));
        let unknown_fields = unknown_fields(&module_bytes, is_known_module_field);
        let mut header = proto::HloModule::decode(module_bytes)?;
        let stored = std::mem::take(&mut header.computations);
        let parts: Vec<_> = stored.par_iter().map(|bytes| split_computation(bytes)).collect();
        let parts: Vec<(proto::ComputationHead, Vec<Message>)> = parts.into_iter().collect::<Result<_>>()?;
        let indices: HashMap<i64, usize> = parts.iter().map(|(head, _)| head.id).zip(0..).collect();
        let starts = parts.iter().scan(0, |next, (_, messages)| Some(std::mem::replace(next, *next + messages.len())));
        let jobs: Vec<_> = starts.zip(&parts).enumerate().collect();
        let batch = jobs.len().div_ceil(4 * rayon::current_num_threads()).max(1);
        let outcomes = jobs.into_par_iter().with_min_len(batch).map_init(
            Decoder::default,
            |decoder, (index, (start, (head, messages)))| {
                let schedule = header.schedule.as_ref().and_then(|schedule| schedule.sequences.get(&head.id));
                let schedule = schedule.map(|sequence| sequence.instruction_ids.as_slice());
                decode_instructions(decoder, &bytes, messages)
                    .and_then(|instructions| link_computation(head, instructions, index, start, schedule, &indices))
                    .with_context(|| format!("computation {}", head.name))
            },
        );
        let mut computations = Vec::with_capacity(parts.len());
        let mut nodes = Vec::with_capacity(parts.iter().map(|(_, messages)| messages.len()).sum());
        for outcome in outcomes.collect::<Vec<_>>() {
            let (computation, mut own_nodes) = outcome?;
            computations.push(computation);
            nodes.append(&mut own_nodes);
        }
        for (id, node) in nodes.iter().enumerate().rev() {
            for &callee in &node.callees {
                computations[callee].caller = Some(id);
            }
        }
        let entry = match (indices.get(&header.entry_computation_id), header.entry_computation_id) {
            (Some(&entry), _) => Some(entry),
            (None, 0) => computations.len().checked_sub(1),
            (None, id) => bail!("its entry is computation id {id}, which does not exist"),
        };
        let module =
            Self { header, computations, nodes, entry, unknown_fields, buffer_assignment, users: Default::default() };
        check_calls(&module).map(|()| module)
    }
}

fn split_computation(bytes: &[u8]) -> Result<(proto::ComputationHead, Vec<Message<'_>>)> {
    Ok((proto::ComputationHead::decode(bytes)?, bodies(Message { bytes, offset: 0 }, 2).collect::<Result<_, _>>()?))
}

fn decode_instructions<'b>(
    decoder: &mut Decoder<'b>,
    module: &Bytes,
    messages: &[Message<'b>],
) -> Result<Vec<Decoded>> {
    const BATCH: usize = 4096;
    if messages.len() <= BATCH {
        return messages.iter().map(|&message| decoder.decode(module, message)).collect();
    }
    let batches = messages.par_chunks(BATCH).map(|batch| decode_instructions(&mut Decoder::default(), module, batch));
    Ok(batches.collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

fn link_computation(
    proto: &proto::ComputationHead,
    instructions: Vec<Decoded>,
    index: usize,
    start: NodeId,
    schedule: Option<&[i64]>,
    computation_indices: &HashMap<i64, usize>,
) -> Result<(Computation, Vec<Node>)> {
    let ids: HashMap<i64, NodeId> = instructions.iter().map(|one| one.identity.id).zip(start..).collect();
    // Current XLA puts the computation's id in the upper half of an instruction's, and some references leave it out.
    let upper_half = instructions.first().map_or(0, |first| first.identity.id & !0xffff_ffff);
    let find = |id: i64| {
        let found = ids.get(&id).or_else(|| ids.get(&(id & 0xffff_ffff | upper_half)));
        found.copied().with_context(|| format!("instruction id {id} does not exist"))
    };
    let find_all = |ids: &[i64]| ids.iter().map(|&id| find(id)).collect::<Result<Vec<NodeId>>>();
    let link = |Decoded { identity: proto, operation, metadata }| {
        let callee =
            |id| computation_indices.get(id).copied().with_context(|| format!("computation id {id} does not exist"));
        let callees: Result<Vec<usize>> = proto.called_computation_ids.iter().map(callee).collect();
        let links = callees.and_then(|callees| {
            Ok((find_all(&proto.operand_ids)?, find_all(&proto.control_predecessor_ids)?, callees))
        });
        let (operands, control_predecessors, callees) = links.with_context(|| format!("instruction {}", proto.name))?;
        Ok(Node {
            name: proto.name,
            id: proto.id,
            proto: operation,
            metadata,
            computation: index,
            operands,
            control_predecessors,
            callees,
        })
    };
    let nodes: Vec<Node> = instructions.into_iter().map(link).collect::<Result<_>>()?;
    let last = (start + nodes.len()).checked_sub(1).filter(|_| !nodes.is_empty()).context("it has no instructions")?;
    let computation = Computation {
        name: proto.name.clone(),
        id: proto.id,
        execution_thread: proto.execution_thread.clone(),
        nodes: start..last + 1,
        root: find(proto.root_id)
            .or_else(|error| if proto.root_id == 0 { Ok(last) } else { Err(error.context("its root")) })?,
        post_order: post_order(&nodes, start)?,
        schedule: schedule
            .map(find_all)
            .transpose()
            .context("its schedule")?
            .filter(|order| order.len() == nodes.len()),
        caller: None,
    };
    Ok((computation, nodes))
}
