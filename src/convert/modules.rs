//! The HLO modules of a run: listing them, and finding the one that a name means.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;

use super::evidence::{self, Evidence};
use super::{Op, OpKind, OpStats, kernel_stats, op_stats};
use crate::hlo::{Module, NodeId, Outline};
use crate::run::{Host, Run};
use crate::xplane::EmbeddedModule;

/// A module, which several hosts may have.
#[derive(Clone, Debug)]
pub struct ModuleEntry {
    /// The first host that has it.
    pub host: String,
    /// Its name.
    pub module: String,
    /// Its id.
    pub program_id: u64,
    /// The number of its instructions, fused ones too.
    pub instructions: u64,
    /// The size of its proto.
    pub size_bytes: u64,
    /// The self time of its ops on all devices, if it was asked for.
    pub total_ps: Option<u128>,
    /// Whether it came from a file of its own. A dump has several stages of one module.
    stands_alone: bool,
    /// The names in it that the search was for, or else those nearest to it.
    matches: Vec<(Closeness, String)>,
}

/// The modules of a run.
#[derive(Clone, Debug)]
pub struct ModuleList {
    /// By id, or if they are timed by falling time.
    pub modules: Vec<ModuleEntry>,
    /// What the user should know about this list.
    pub notes: Vec<String>,
}

impl ModuleEntry {
    /// As in `jit_f(12)`.
    pub fn full_name(&self) -> String {
        format!("{}({})", self.module, self.program_id)
    }

    /// Whether an op is one of this module's.
    pub fn has(&self, op: &Op) -> bool {
        !self.stands_alone
            && op.program_id == Some(self.program_id)
            && op.module.as_ref().is_none_or(|name| *name == self.module)
    }

    fn label(&self) -> String {
        if self.stands_alone { format!("{} (--host {})", self.full_name(), self.host) } else { self.full_name() }
    }

    /// Reads the serialized `HloProto`.
    pub fn bytes(&self, run: &Run) -> Result<Vec<u8>> {
        let read = |host: &Host| {
            let module = host
                .space
                .modules()?
                .into_iter()
                .find(|one| (&one.name, one.program_id) == (&self.module, self.program_id));
            Ok(module.context("the file changed while it was being read")?.bytes()?.into_owned())
        };
        run.read_host(&self.host, read)
    }

    /// Reads and checks the module.
    pub fn decode(&self, run: &Run) -> Result<Module> {
        Module::decode(self.bytes(run)?).with_context(|| format!("module {} is damaged", self.label()))
    }
}

/// Lists the modules of a run. It reads no events, unless they are to be timed.
pub fn list_modules(run: &Run, is_timed: bool) -> Result<ModuleList> {
    let (mut modules, mut evidence) = (find_modules(run, None)?, Evidence::default());
    if is_timed {
        add_times(&mut modules, &op_stats(run)?);
        modules.sort_by_key(|module| std::cmp::Reverse(module.total_ps));
    }
    evidence.found_events(true);
    evidence.filter_rows(run, evidence::NO_HLO, &mut modules, |entry| vec![&entry.module]);
    Ok(ModuleList { modules, notes: evidence.into_notes(Vec::new()) })
}

fn add_times(modules: &mut [ModuleEntry], stats: &OpStats) {
    let mut by_id = foldhash::HashMap::<u64, Vec<_>>::default();
    stats
        .ops
        .iter()
        .for_each(|row| row.op.program_id.into_iter().for_each(|id| by_id.entry(id).or_default().push(row)));
    for entry in modules.iter_mut().filter(|entry| !entry.stands_alone) {
        let rows = by_id.get(&entry.program_id).into_iter().flatten().filter(|row| entry.has(&row.op));
        entry.total_ps = Some(rows.map(|row| row.time.self_ps).sum());
    }
}

fn find_modules(run: &Run, searched: Option<&str>) -> Result<Vec<ModuleEntry>> {
    let (mut modules, mut seen) = (Vec::new(), foldhash::HashSet::default());
    let read_host = |host: &Host| {
        let stands_alone = host.is_module_file;
        let entry = |module: EmbeddedModule| {
            let bytes = module.bytes()?;
            let read = |outline: Outline| {
                anyhow::Ok((
                    outline.instruction_count()?,
                    searched
                        .map(|_| outline.names())
                        .transpose()?
                        .map(|names| best_matches(searched.unwrap_or_default(), names)),
                ))
            };
            let context = || {
                format!(
                    "module {}({}) at byte offset {} is damaged",
                    module.name, module.program_id, module.range.start
                )
            };
            // The offsets of damage within the module are not those of the file.
            let (instructions, matches) = Outline::read(&bytes)
                .and_then(read)
                .map_err(|error| anyhow::anyhow!("{error:#}"))
                .with_context(context)?;
            let (host, program_id, size_bytes, matches) =
                (host.name.into(), module.program_id, bytes.len() as u64, matches.unwrap_or_default());
            Ok(ModuleEntry {
                host,
                module: module.name.clone(),
                program_id,
                instructions,
                size_bytes,
                total_ps: None,
                stands_alone,
                matches,
            })
        };
        host.space.modules()?.into_par_iter().map(entry).collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()
    };
    run.survey_hosts(read_host, |entries| {
        modules.extend(entries.into_iter().filter(|entry| entry.stands_alone || seen.insert(entry.full_name())));
    })?;
    modules.sort_by_key(|entry| entry.program_id);
    Ok(modules)
}

/// How well a name fits what the user typed. Less is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Closeness {
    Same,
    OtherCase,
    /// What was typed is the name that XLA gives the instruction's kernel.
    Kernel,
    /// The number of edits between the two.
    Near(usize),
}

const SUGGESTIONS: usize = 5;

fn best_matches<'n>(typed: &str, names: impl IntoIterator<Item = Cow<'n, str>>) -> Vec<(Closeness, String)> {
    let (names, symbol): (Vec<_>, _) = (names.into_iter().collect(), typed.strip_suffix(".kd").unwrap_or(typed));
    let is_symbol_of = |name: &str| name.len() == symbol.len() && name.replace(['.', '-'], "_") == symbol;
    let exact = |name: &str| {
        let tests = [
            (name == typed, Closeness::Same),
            (name.eq_ignore_ascii_case(typed), Closeness::OtherCase),
            (is_symbol_of(name), Closeness::Kernel),
        ];
        tests.into_iter().find(|(fits, _)| *fits).map(|(_, closeness)| closeness)
    };
    let mut matches: Vec<_> = names.iter().filter_map(|name| Some((exact(name)?, &**name))).collect();
    if matches.is_empty() && typed.len() < 200 {
        let edits = |name: &str| if name.contains(typed) { 1 } else { strsim::levenshtein(typed, name) };
        let near = names
            .iter()
            .filter(|name| name.len() < 200)
            .map(|name| (edits(name), &**name))
            .filter(|(edits, _)| *edits <= 2 + typed.len() / 3);
        matches.extend(near.map(|(edits, name)| (Closeness::Near(edits), name)));
    }
    matches.sort();
    matches.dedup();
    matches.into_iter().take(SUGGESTIONS).map(|(closeness, name)| (closeness, name.to_owned())).collect()
}

/// At most ten names, for a message.
fn some(names: impl IntoIterator<Item = String>) -> String {
    let mut names: Vec<String> = names.into_iter().collect();
    let more = names.split_off(names.len().min(10)).len();
    names.extend((more > 0).then(|| format!("and {more} more")));
    names.join(", ")
}

/// What a name within a module stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Focus {
    /// An instruction.
    Instruction(NodeId),
    /// A computation, by its index.
    Computation(usize),
}

/// The module that the user means.
pub struct Chosen {
    /// Which one it is.
    pub entry: ModuleEntry,
    /// The name of the instruction or computation that was asked for, as the module spells it.
    pub node: Option<String>,
    /// The op table, if choosing needed it.
    pub stats: Option<OpStats>,
    /// What the user should know about the choice.
    pub notes: Vec<String>,
}

impl Chosen {
    /// Where [`node`](Self::node) is in the decoded module.
    pub fn focus(&self, module: &Module) -> Option<Focus> {
        let name = self.node.as_deref()?;
        let instruction = module.nodes.iter().position(|node| node.name() == name).map(Focus::Instruction);
        instruction.or_else(|| module.computations.iter().position(|one| one.name == name).map(Focus::Computation))
    }
}

/// Finds the module with a name, a program id or `name(id)`, and that has an instruction, a computation or a kernel
/// called `node`. With neither, it is the one that took the most time.
pub fn choose_module(run: &Run, module: Option<&str>, node: Option<&str>) -> Result<Chosen> {
    let node = node.map(|name| name.trim().trim_start_matches('%'));
    let mut candidates = find_modules(run, node)?;
    ensure!(!candidates.is_empty(), evidence::NO_HLO);
    if let Some(typed) = module.map(str::trim) {
        let is_meant = |entry: &ModuleEntry| {
            [entry.full_name(), entry.module.clone(), entry.program_id.to_string()].contains(&typed.to_owned())
        };
        if !candidates.iter().any(is_meant) {
            let near = best_matches(typed, candidates.iter().map(|entry| Cow::from(&entry.module)));
            candidates
                .sort_by_key(|entry| near.iter().position(|(_, name)| *name == entry.module).unwrap_or(usize::MAX));
            bail!("no module is called '{typed}'; there are: {}", some(candidates.iter().map(ModuleEntry::label)));
        }
        candidates.retain(is_meant);
    }
    if let Some(typed) = node {
        let (entry, name) = choose_node(run, candidates, typed)?;
        return Ok(Chosen { entry, node: Some(name), stats: None, notes: Vec::new() });
    }
    let (mut stats, mut notes) = (None, Vec::new());
    if candidates.len() > 1 {
        let all = some(candidates.iter().map(ModuleEntry::label));
        ensure!(module.is_none(), "'{}' is ambiguous; give --module one of: {all}", module.unwrap_or_default());
        add_times(&mut candidates, stats.insert(op_stats(run)?));
        candidates.sort_by_key(|entry| std::cmp::Reverse((entry.total_ps, entry.instructions)));
        let why =
            if candidates[0].total_ps > Some(0) { "the most time" } else { "the most instructions, as none was timed" };
        // The op table says why, as when a selection matches nothing.
        notes.extend(stats.iter().filter(|stats| stats.ops.is_empty()).flat_map(|stats| stats.notes.clone()));
        notes.push(format!(
            "took {}, the module with {why}; --list shows all {}",
            candidates[0].label(),
            candidates.len()
        ));
    }
    Ok(Chosen { entry: candidates.swap_remove(0), node: None, stats, notes })
}

fn choose_node(run: &Run, candidates: Vec<ModuleEntry>, typed: &str) -> Result<(ModuleEntry, String)> {
    let matches = candidates
        .iter()
        .flat_map(|entry| entry.matches.iter().map(move |(closeness, name)| (*closeness, entry, name.clone())));
    let mut matches: Vec<(Closeness, &ModuleEntry, String)> = matches.collect();
    if matches.iter().all(|(closeness, ..)| *closeness >= Closeness::Kernel) {
        let kernels = kernel_stats(run)?.kernels;
        let ops = kernels
            .iter()
            .filter(|kernel| kernel.name == typed)
            .flat_map(|kernel| &kernel.ops)
            .filter(|op| op.kind == OpKind::Hlo);
        for op in ops.collect::<std::collections::BTreeSet<_>>() {
            matches.extend(
                candidates.iter().filter(|entry| entry.has(op)).map(|entry| (Closeness::Same, entry, op.name.clone())),
            );
        }
    }
    matches.sort_by_key(|(closeness, ..)| *closeness);
    let described = |matches: &[(Closeness, &ModuleEntry, String)]| {
        some(matches.iter().map(|(_, entry, name)| format!("{name} in {}", entry.label())))
    };
    match matches.chunk_by(|a, b| a.0 == b.0).next() {
        None => {
            bail!("no instruction, computation or kernel is called '{typed}'; 'xprof op-stats' lists those that ran")
        }
        Some([(Closeness::Near(_), ..), ..]) => {
            bail!(
                "no instruction, computation or kernel is called '{typed}'; did you mean: {}",
                described(&matches[..matches.len().min(SUGGESTIONS)])
            )
        }
        Some([(_, entry, name)]) => Ok(((*entry).clone(), name.clone())),
        Some(several) => bail!("'{typed}' is ambiguous; choose with --module and --node among: {}", described(several)),
    }
}
