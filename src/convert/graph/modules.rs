//! The HLO modules of a run, and the names in them.

use std::borrow::Cow;

use anyhow::{Context, Result};
use rayon::prelude::*;

use crate::convert::notes::{Note, Notes};
use crate::convert::ops::{OpStats, op_stats};
use crate::hlo::{Module, Outline};
use crate::run::{Host, Run};
use crate::timeline::Op;
use crate::xplane::EmbeddedModule;

/// The distance between two names takes the product of their lengths, and nobody types a longer one.
const LONGEST_COMPARED_NAME: usize = 200;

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
    pub(super) matches: Vec<(Closeness, String)>,
}

/// The modules of a run.
#[derive(Clone, Debug)]
pub struct ModuleList {
    /// By id, or if they are timed by falling time.
    pub modules: Vec<ModuleEntry>,
    /// What the user should know about this list.
    pub notes: Vec<Note>,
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

    pub(super) fn label(&self) -> String {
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
    let mut modules = find_modules(run, None)?;
    let mut notes = Notes::without_events();
    if is_timed {
        let stats = op_stats(run)?;
        add_times(&mut modules, &stats);
        notes.extend(stats.notes.into_iter().filter(Note::distorts_times));
        modules.sort_by_key(|module| std::cmp::Reverse(module.total_ps));
    }
    notes.filter_rows(run, Note::NoHlo, &mut modules, |entry| vec![&entry.module]);
    Ok(ModuleList { modules, notes: notes.finish(run) })
}

pub(super) fn add_times(modules: &mut [ModuleEntry], stats: &OpStats) {
    let mut by_id = foldhash::HashMap::<u64, Vec<_>>::default();
    for row in &stats.ops {
        if let Some(id) = row.op.program_id {
            by_id.entry(id).or_default().push(row);
        }
    }
    for entry in modules.iter_mut().filter(|entry| !entry.stands_alone) {
        let rows = by_id.get(&entry.program_id).into_iter().flatten().filter(|row| entry.has(&row.op));
        entry.total_ps = Some(rows.map(|row| row.time.self_ps).sum());
    }
}

pub(super) fn find_modules(run: &Run, searched: Option<&str>) -> Result<Vec<ModuleEntry>> {
    let mut modules = Vec::new();
    let mut seen = foldhash::HashSet::default();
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
            let host = host.name.into();
            let program_id = module.program_id;
            let size_bytes = bytes.len() as u64;
            let matches = matches.unwrap_or_default();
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
pub(super) enum Closeness {
    Same,
    OtherCase,
    /// What was typed is the name that XLA gives the instruction's kernel.
    Kernel,
    /// The number of edits between the two.
    Near(usize),
}

pub(super) const SUGGESTIONS: usize = 5;

pub(super) fn best_matches<'n>(typed: &str, names: impl IntoIterator<Item = Cow<'n, str>>) -> Vec<(Closeness, String)> {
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
    if matches.is_empty() && typed.len() < LONGEST_COMPARED_NAME {
        let edits = |name: &str| if name.contains(typed) { 1 } else { strsim::levenshtein(typed, name) };
        let near = names
            .iter()
            .filter(|name| name.len() < LONGEST_COMPARED_NAME)
            .map(|name| (edits(name), &**name))
            .filter(|(edits, _)| *edits <= 2 + typed.len() / 3);
        matches.extend(near.map(|(edits, name)| (Closeness::Near(edits), name)));
    }
    matches.sort();
    matches.dedup();
    matches.into_iter().take(SUGGESTIONS).map(|(closeness, name)| (closeness, name.to_owned())).collect()
}
