//! Why memory ran out: what the allocators recorded, and what each module needs.

mod allocators;
mod events;
mod layers;

use anyhow::Result;
use rayon::prelude::*;

use super::notes::{Note, Notes, missing_hlo};
use crate::hlo::text::shape_text;
use crate::run::{Host, Run};
use crate::timeline::{Timeline, decode_module};
use crate::xplane::{EmbeddedModule, PlaneKind};
pub use allocators::{Allocations, Allocator};
pub(super) use events::{AllocationFold, PlaneAllocations};
pub use layers::{Holding, LayerBytes, memory_by_layer};

/// What a report on memory has besides the peak of each allocator.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryDetail {
    /// What was live at each peak, and the timelines. Every allocation is then kept in memory.
    pub has_allocations: bool,
    /// What each embedded module needs.
    pub has_modules: bool,
}

impl MemoryDetail {
    /// Everything.
    pub const ALL: Self = Self { has_allocations: true, has_modules: true };
}

/// The memory of a run.
#[derive(Clone, Debug, Default)]
pub struct MemoryReport {
    /// By falling peak.
    pub allocators: Vec<Allocator>,
    /// By falling peak. A module that several hosts embed is listed once.
    pub modules: Vec<ModuleMemory>,
    /// What the user should know about the allocators.
    pub notes: Vec<Note>,
    /// What the user should know about the modules.
    pub module_notes: Vec<Note>,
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
    /// The part of that which only fills a TPU's tiles.
    pub padding_bytes: Option<u64>,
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
pub fn memory(run: &Run, detail: MemoryDetail) -> Result<MemoryReport> {
    let read_host = |host: &Host| {
        let timeline = Timeline::of_planes(host, |plane| {
            plane.kind() == PlaneKind::Host || (detail.has_modules && plane.kind().is_device())
        })?;
        MemorySums::of_host(&timeline, timeline.scan(|plane| Ok(AllocationFold::new(plane, detail)))?, detail)
    };
    let mut all = MemorySums::default();
    run.map_hosts(read_host, |host| all.merge(host))?;
    Ok(all.finish(run))
}

/// The memory of the hosts that have been read so far.
#[derive(Default)]
pub(super) struct MemorySums {
    report: MemoryReport,
    notes: Notes,
    has_profiles: bool,
    seen_modules: foldhash::HashSet<(String, u64, u64)>,
}

impl MemorySums {
    /// `planes` are the sums of an [`AllocationFold`] for the planes of the timeline.
    pub fn of_host(timeline: &Timeline, planes: Vec<Option<PlaneAllocations>>, detail: MemoryDetail) -> Result<Self> {
        let host = timeline.host;
        // A module's figures hold for any device, so naming one that has no allocator is no mistake.
        host.allow_any_plane();
        let mut sums = Self { notes: Notes::of_host(host)?, has_profiles: !host.is_module_file, ..Self::default() };
        sums.report.allocators = allocators::allocators_of(timeline, planes)?;
        if detail.has_modules {
            let modules: Vec<_> = timeline.programs.embedded().par_iter().map(module_memory).collect();
            sums.report.modules = modules.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
            sums.notes.extend(missing_hlo(timeline)?);
        }
        Ok(sums)
    }

    pub fn merge(&mut self, other: Self) {
        self.notes.merge(other.notes);
        self.has_profiles |= other.has_profiles;
        self.report.allocators.extend(other.report.allocators);
        let is_new =
            |one: &ModuleMemory| self.seen_modules.insert((one.module.clone(), one.program_id, one.peak_bytes));
        self.report.modules.extend(other.report.modules.into_iter().filter(is_new));
    }

    pub fn finish(self, run: &Run) -> MemoryReport {
        let Self { mut report, mut notes, has_profiles, .. } = self;
        report.allocators.sort_by_key(|allocator| std::cmp::Reverse(allocator.peak_bytes));
        report.modules.sort_by_key(|module| std::cmp::Reverse(module.peak_bytes));
        let mut of_modules = Notes::without_events();
        of_modules.merge(notes.clone());
        of_modules.filter_rows(run, Note::NoBuffers, &mut report.modules, |one| {
            [one.module.as_str()].into_iter().chain(one.buffers.iter().flat_map(LiveBuffer::names)).collect()
        });
        notes.has_events |= !has_profiles;
        let without_lack = notes.clone();
        let lack = if has_profiles { Note::NoAllocations } else { Note::OnlyModules };
        notes.filter_rows(run, lack, &mut report.allocators, |one| {
            [one.name.as_str()].into_iter().chain(one.live.iter().flat_map(Allocations::names)).collect()
        });
        let is_about_modules = run.selection().has_filter() && !report.modules.is_empty();
        MemoryReport {
            notes: if is_about_modules { without_lack } else { notes }.finish(run),
            module_notes: of_modules.finish(run),
            ..report
        }
    }
}

fn module_memory(embedded: &EmbeddedModule) -> Result<Option<ModuleMemory>> {
    let module = decode_module(embedded)?;
    let Some(footprint) = module.footprint()? else { return Ok(None) };
    let buffers = footprint.live.iter().map(|buffer| {
        let (node, shape) = buffer.origin.unzip();
        LiveBuffer {
            bytes: buffer.bytes,
            padding_bytes: shape
                .filter(|shape| shape.is_tiled())
                .map(|shape| ((shape.tiled_bytes() - shape.bytes()) as u64).min(buffer.bytes)),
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
