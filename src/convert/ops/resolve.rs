//! Completing ops from the HLO modules that a profile embeds.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use foldhash::HashMap;
use rayon::prelude::*;

use super::{Op, OpKind, Site, gpu};
use crate::hlo::Module;
use crate::hlo::proto::Instruction;
use crate::xplane::{EmbeddedModule, Space};

/// Fills in each op's category, framework name and source line, and finds the ops of kernels in command buffers.
/// Only modules that ran, and that have something to add, are decoded.
pub(in crate::convert) fn resolve_instructions<'s>(
    space: &Space,
    sites: impl IntoIterator<Item = &'s mut Site>,
) -> Result<()> {
    let modules = space.modules()?;
    let mut by_module = BTreeMap::<Option<usize>, Vec<&mut Site>>::new();
    for site in sites {
        let op = &mut site.op;
        let module = find_module(&modules, op);
        if let Some(module) = module.map(|index| &modules[index]) {
            (op.module, op.program_id) = (op.module.take().or(Some(module.name.clone())), Some(module.program_id));
        }
        // A TPU records with each op all that its module could tell.
        if op.kind == OpKind::Kernel || (op.kind == OpKind::Hlo && op.category.is_none()) {
            by_module.entry(module).or_default().push(site);
        }
    }
    let outcomes = by_module.into_par_iter().map(|(index, sites)| {
        let module = index.map(|index| decode(&modules[index])).transpose()?;
        let index = module.as_ref().map(InstructionIndex::new);
        sites.into_iter().for_each(|site| resolve(site, index.as_ref()));
        Ok(())
    });
    outcomes.collect::<Vec<_>>().into_iter().collect()
}

fn decode(module: &EmbeddedModule) -> Result<Module> {
    let (name, id, offset) = (&module.name, module.program_id, module.range.start);
    Module::decode(&module.bytes()?).with_context(|| format!("module {name}({id}) at byte offset {offset} is damaged"))
}

/// By program id and name. Old producers give only the name, which is enough if no other module has it.
fn find_module(modules: &[EmbeddedModule], op: &Op) -> Option<usize> {
    let range = match op.program_id {
        Some(id) => modules.partition_point(|m| m.program_id < id)..modules.partition_point(|m| m.program_id <= id),
        None if op.module.is_some() => 0..modules.len(),
        None => return None,
    };
    let mut candidates = range.filter(|&index| op.module.as_ref().is_none_or(|name| *name == modules[index].name));
    candidates.next().filter(|_| op.program_id.is_some() || candidates.next().is_none())
}

struct InstructionIndex<'m> {
    module: &'m Module,
    by_name: HashMap<&'m str, &'m Instruction>,
    /// XLA names a kernel for its instruction, with `_` for the characters that a symbol cannot have.
    by_kernel_name: std::cell::OnceCell<HashMap<String, Option<&'m Instruction>>>,
}

impl<'m> InstructionIndex<'m> {
    fn new(module: &'m Module) -> Self {
        let by_name = module.instructions().map(|instruction| (instruction.name.as_str(), instruction)).collect();
        Self { module, by_name, by_kernel_name: Default::default() }
    }

    fn of_kernel(&self, kernel_name: &str) -> Option<&'m Instruction> {
        let by_kernel_name = self.by_kernel_name.get_or_init(|| {
            let mut names = HashMap::default();
            for instruction in self.module.instructions() {
                let name = instruction.name.replace(['.', '-'], "_");
                names.entry(name).and_modify(|ambiguous| *ambiguous = None).or_insert(Some(instruction));
            }
            names
        });
        *by_kernel_name.get(kernel_name.strip_suffix(".kd").unwrap_or(kernel_name))?
    }
}

fn resolve(site: &mut Site, index: Option<&InstructionIndex>) {
    let op = &mut site.op;
    let mut instruction =
        index.filter(|_| op.kind == OpKind::Hlo).and_then(|index| index.by_name.get(&*op.name).copied());
    if let (None, Some(kernel)) = (instruction, &site.kernel)
        && (op.kind == OpKind::Kernel || op.name.starts_with("command_buffer"))
    {
        instruction = index.and_then(|index| index.of_kernel(&kernel.name));
        let own = match instruction {
            Some(instruction) => Op { name: instruction.name.clone(), ..Op::default() },
            None => gpu::kernel_op(kernel),
        };
        *op = Op { module: op.module.take(), program_id: op.program_id, ..own };
        site.is_whole_op = true;
    }
    if let (Some(instruction), Some(InstructionIndex { module, .. })) = (instruction, index) {
        op.category = Some(module.category(instruction));
        op.framework_op = module.framework_op(instruction).or(op.framework_op.take());
        op.source = op.source.take().or_else(|| module.source(instruction));
    }
}
