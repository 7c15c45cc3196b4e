//! From a module's bytes to its checked model, or to just its names.

use std::borrow::Cow;

use anyhow::{Context, Result, bail};
use foldhash::HashMap;
use prost::Message as _;
use prost::bytes::Bytes;
use rayon::prelude::*;

use super::module::{Computation, Module, Node, NodeId};
use super::order::{check_calls, post_order};
use super::proto;
use crate::xplane::wire::Message;
use crate::xplane::{Damage, text};

/// The fields of an instruction that the printer shows, or that XLA's own does not show either.
fn is_known_instruction_field(number: u32) -> bool {
    matches!(number, 0..=81 | 83..=85 | 87 | 89..=97 | 99 | 100 | 102)
}

fn is_known_module_field(number: u32) -> bool {
    matches!(number, 0..=19 | 21..=23 | 25)
}

fn unknown_fields(bytes: &[u8], is_known: fn(u32) -> bool) -> Vec<u32> {
    let fields = Message { bytes, offset: 0 }.map_while(Result::ok);
    // XLA writes some messages even if they are empty.
    let fields = fields.filter(|field| !is_known(field.number) && !field.body().is_ok_and(|body| body.is_empty()));
    let mut numbers: Vec<u32> = fields.map(|field| field.number).collect();
    numbers.dedup();
    numbers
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
            (outer, message) = (message, first);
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
        let module_bytes = bytes.slice_ref(Outline::read(&bytes)?.messages.0.bytes);
        let unknown_fields = unknown_fields(&module_bytes, is_known_module_field);
        let mut header = proto::HloModule::decode(module_bytes)?;
        let protos = std::mem::take(&mut header.computations).into_par_iter().map(proto::Computation::decode);
        let protos: Vec<proto::Computation> = protos.collect::<Vec<_>>().into_iter().collect::<Result<_, _>>()?;
        let indices: HashMap<i64, usize> = protos.iter().map(|computation| computation.id).zip(0..).collect();
        let starts =
            protos.iter().scan(0, |next, proto| Some(std::mem::replace(next, *next + proto.instructions.len())));
        let jobs: Vec<(NodeId, &proto::Computation)> = starts.zip(&protos).collect();
        let decode = |(index, (start, proto)): (usize, (NodeId, &proto::Computation))| {
            let schedule = header.schedule.as_ref().and_then(|schedule| schedule.sequences.get(&proto.id));
            let schedule = schedule.map(|sequence| sequence.instruction_ids.as_slice());
            decode_computation(proto, index, start, schedule, &indices)
                .with_context(|| format!("computation {}", proto.name))
        };
        let (mut computations, mut nodes) =
            (Vec::new(), Vec::with_capacity(protos.iter().map(|proto| proto.instructions.len()).sum()));
        for decoded in jobs.into_par_iter().enumerate().map(decode).collect::<Vec<_>>() {
            let (computation, mut own_nodes) = decoded?;
            computations.push(computation);
            nodes.append(&mut own_nodes);
        }
        for (id, node) in nodes.iter().enumerate().rev() {
            node.callees.iter().for_each(|&callee| computations[callee].caller = Some(id));
        }
        let entry = match (indices.get(&header.entry_computation_id), header.entry_computation_id) {
            (Some(&entry), _) => Some(entry),
            (None, 0) => computations.len().checked_sub(1),
            (None, id) => bail!("its entry is computation id {id}, which does not exist"),
        };
        let module = Self { header, computations, nodes, entry, unknown_fields, users: Default::default() };
        check_calls(&module).map(|()| module)
    }
}

fn decode_computation(
    proto: &proto::Computation,
    index: usize,
    start: NodeId,
    schedule: Option<&[i64]>,
    computation_indices: &HashMap<i64, usize>,
) -> Result<(Computation, Vec<Node>)> {
    let decode = |bytes: &Bytes| {
        let mut instruction = Box::<proto::Instruction>::default();
        instruction.merge(bytes.clone()).map(|()| (instruction, unknown_fields(bytes, is_known_instruction_field)))
    };
    let instructions: Vec<_> = proto.instructions.par_iter().with_min_len(256).map(decode).collect();
    let instructions = instructions.into_iter().collect::<Result<Vec<_>, _>>()?;
    let ids: HashMap<i64, NodeId> = instructions.iter().map(|(instruction, _)| instruction.id).zip(start..).collect();
    // Current XLA puts the computation's id in the upper half of an instruction's, and some references leave it out.
    let upper_half = instructions.first().map_or(0, |(first, _)| first.id & !0xffff_ffff);
    let find = |id: i64| {
        let found = ids.get(&id).or_else(|| ids.get(&(id & 0xffff_ffff | upper_half)));
        found.copied().with_context(|| format!("instruction id {id} does not exist"))
    };
    let find_all = |ids: &[i64]| ids.iter().map(|&id| find(id)).collect::<Result<Vec<NodeId>>>();
    let link = |(proto, unknown_fields): (Box<proto::Instruction>, Vec<u32>)| {
        let callee =
            |id| computation_indices.get(id).copied().with_context(|| format!("computation id {id} does not exist"));
        let callees: Result<Vec<usize>> = proto.called_computation_ids.iter().map(callee).collect();
        let links = callees.and_then(|callees| {
            Ok((find_all(&proto.operand_ids)?, find_all(&proto.control_predecessor_ids)?, callees))
        });
        let (operands, control_predecessors, callees) = links.with_context(|| format!("instruction {}", proto.name))?;
        Ok(Node { proto, computation: index, operands, control_predecessors, callees, unknown_fields })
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
