//! Finding the HLO modules that a profile embeds, without reading them.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::Result;

use super::hopper::Hopper;
use super::names::StatNames;
use super::schema::{PlaneKind, StatType};
use super::space::Space;
use crate::store::Source;

/// A serialized `HloProto` in a profile.
#[derive(Clone)]
pub struct EmbeddedModule {
    /// The name without its id. Several modules can share one.
    pub name: String,
    /// The id by which ops refer to the module.
    pub program_id: u64,
    /// Where the proto is in the file.
    pub range: Range<u64>,
    source: Source,
}

impl EmbeddedModule {
    /// Reads the proto.
    pub fn bytes(&self) -> Result<Cow<'_, [u8]>> {
        self.source.load(self.range.clone())
    }

    /// Whether the proto has a buffer assignment, which is its third field.
    pub(crate) fn has_buffers(&self) -> Result<bool> {
        let mut hopper = Hopper::new(&self.source);
        let mut rest = self.range.clone();
        while let Some(field) = hopper.next(&mut rest)? {
            if field.number == 3 && field.body().is_ok_and(|body| !body.is_empty()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Splits `jit_f(12)` into the module's name and its program id.
pub fn split_module_name(full_name: &str) -> Option<(&str, u64)> {
    let (name, id) = full_name.strip_suffix(')')?.rsplit_once('(')?;
    Some((name, id.parse().or_else(|_| id.parse().map(i64::cast_unsigned)).ok()?))
}

impl Space {
    /// The HLO modules, by program id and name. Some may never have run during the capture.
    pub fn modules(&self) -> Result<Vec<EmbeddedModule>> {
        let mut modules = Vec::new();
        let mut hopper = Hopper::new(&self.source);
        for plane in self.planes.iter().filter(|plane| plane.kind() == PlaneKind::Metadata) {
            let names = plane.stat_names()?;
            for mut run in plane.event_metadata.iter().cloned() {
                while let Some(entry) = hopper.next(&mut run)? {
                    modules.extend(self.module(&mut hopper, &names, entry.body()?)?);
                }
            }
        }
        modules.sort_by(|a, b| (a.program_id, &a.name).cmp(&(b.program_id, &b.name)));
        Ok(modules)
    }

    fn module(&self, hopper: &mut Hopper, names: &StatNames, mut entry: Range<u64>) -> Result<Option<EmbeddedModule>> {
        let mut entry_id = 0;
        let mut metadata = 0..0;
        while let Some(field) = hopper.next(&mut entry)? {
            match field.number {
                1 => entry_id = field.uint()?,
                2 => metadata = field.body()?,
                _ => {}
            }
        }
        let mut full_name = String::new();
        let mut stated_id = None;
        let mut proto = None;
        while let Some(field) = hopper.next(&mut metadata)? {
            match field.number {
                2 => full_name = hopper.text(&field)?,
                5 => {
                    let mut stat = field.body()?;
                    let mut key = 0;
                    let mut number = None;
                    let mut bytes = None;
                    while let Some(field) = hopper.next(&mut stat)? {
                        match field.number {
                            1 => key = field.int()?,
                            3 | 4 => number = Some(field.uint()?),
                            6 => bytes = Some(field.body()?),
                            _ => {}
                        }
                    }
                    match names.kind(key) {
                        Some(StatType::ProgramId) => stated_id = number,
                        Some(StatType::HloProto) => proto = bytes,
                        _ => {}
                    }
                }
                _ => {}
            }
        }
        let (name, named_id) = split_module_name(&full_name).unwrap_or((&full_name, entry_id));
        let name = name.to_owned();
        let program_id = stated_id.unwrap_or(named_id);
        Ok(proto.map(|range| EmbeddedModule { name, program_id, range, source: self.source.clone() }))
    }
}
