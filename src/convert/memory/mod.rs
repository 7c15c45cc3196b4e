//! Why memory ran out: what the allocators recorded, and what each module needs.

mod allocators;

use anyhow::Result;
use rayon::prelude::*;

use super::evidence::{self, Evidence};
use super::ops::decode_module;
use crate::hlo::text::shape_text;
use crate::run::{Host, Run};
use crate::xplane::EmbeddedModule;
pub use allocators::{Allocations, Allocator};

/// The memory of a run.
#[derive(Clone, Debug, Default)]
pub struct MemoryReport {
    /// By falling peak.
    pub allocators: Vec<Allocator>,
    /// By falling peak. A module that several hosts embed is listed once.
    pub modules: Vec<ModuleMemory>,
    /// What the user should know about the allocators.
    pub notes: Vec<String>,
    /// Likewise about the modules.
    pub module_notes: Vec<String>,
}

/// What one run of a module needs on each device.
#[derive(Clone, Debug)]
pub struct ModuleMemory {
    /// Its name.
    pub module: String,
    /// Its id.
    pub program_id: u64,
    /// The most that is live at once.
    pub peak_bytes: u64,
    /// All that is reserved for it.
    pub allocated_bytes: u64,
    /// What is live at the peak, by falling size.
    pub buffers: Vec<LiveBuffer>,
}

/// A buffer of a module.
#[derive(Clone, Debug)]
pub struct LiveBuffer {
    /// Its size.
    pub bytes: u64,
    /// `parameter`, `output`, `constant` or `temporary`.
    pub kind: &'static str,
    /// The instruction that makes it.
    pub op: Option<String>,
    /// As in `f32[8,128]`.
    pub shape: Option<String>,
    /// The framework's name for that instruction.
    pub framework_op: Option<String>,
    /// Its line, as `file:line`.
    pub source: Option<String>,
}

impl Allocations {
    /// The names that a filter is tried on.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        [self.op.as_str()].into_iter().chain(self.shape.as_deref())
    }
}

impl LiveBuffer {
    /// The names that a filter is tried on.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        [&self.op, &self.shape, &self.framework_op, &self.source].into_iter().filter_map(Option::as_deref)
    }
}

/// Finds the peak of each allocator and, if asked, of each embedded module. The filter keeps those in whose
/// name it is found, or in that of something live at their peak.
pub fn memory(run: &Run, with_modules: bool) -> Result<MemoryReport> {
    let (mut report, mut evidence, mut seen) =
        (MemoryReport::default(), Evidence::default(), foldhash::HashSet::default());
    let read_host = |host: &Host| {
        let modules = if with_modules { host.space.modules()? } else { Vec::new() };
        // A module's figures hold for any device, so naming one that has no allocator is no mistake.
        host.allow_any_plane();
        let modules: Vec<_> = modules.par_iter().map(module_memory).collect();
        Ok((allocators::read(host)?, modules.into_iter().collect::<Result<Vec<_>>>()?, Evidence::of(host)))
    };
    let input_notes = run.map_hosts(read_host, |(allocators, modules, host_evidence)| {
        evidence.merge(host_evidence);
        report.allocators.extend(allocators);
        let is_new = |one: &ModuleMemory| seen.insert((one.module.clone(), one.program_id, one.peak_bytes));
        report.modules.extend(modules.into_iter().flatten().filter(is_new));
    })?;
    report.allocators.sort_by_key(|allocator| std::cmp::Reverse(allocator.peak_bytes));
    report.modules.sort_by_key(|module| std::cmp::Reverse(module.peak_bytes));
    let mut of_modules = evidence.clone();
    of_modules.found_events(true);
    of_modules.filter_rows(run, evidence::NO_BUFFERS, &mut report.modules, |one| {
        [one.module.as_str()].into_iter().chain(one.buffers.iter().flat_map(LiveBuffer::names)).collect()
    });
    let without_lack = evidence.clone();
    evidence.filter_rows(run, evidence::NO_ALLOCATIONS, &mut report.allocators, |one| {
        [one.name.as_str()].into_iter().chain(one.live.iter().flat_map(Allocations::names)).collect()
    });
    let is_about_modules = run.selection().filter.is_some() && !report.modules.is_empty();
    let notes = if is_about_modules { without_lack } else { evidence }.into_notes(input_notes.clone());
    Ok(MemoryReport { notes, module_notes: of_modules.into_notes(input_notes), ..report })
}

fn module_memory(embedded: &EmbeddedModule) -> Result<Option<ModuleMemory>> {
    let module = decode_module(embedded)?;
    let Some(footprint) = module.footprint()? else { return Ok(None) };
    let buffers = footprint.live.iter().map(|buffer| {
        let (node, shape) = buffer.origin.unzip();
        LiveBuffer {
            bytes: buffer.bytes,
            kind: buffer.kind,
            op: node.map(|node| module[node].name().into()),
            shape: shape.map(|shape| shape_text(shape, false).to_string()),
            framework_op: node.and_then(|node| module.framework_op(node)).map(Into::into),
            source: node.and_then(|node| module.source(node)),
        }
    });
    Ok(Some(ModuleMemory {
        module: embedded.name.clone(),
        program_id: embedded.program_id,
        peak_bytes: footprint.live.iter().fold(0, |sum, buffer| sum.saturating_add(buffer.bytes)),
        allocated_bytes: footprint.allocated_bytes,
        buffers: buffers.collect(),
    }))
}
