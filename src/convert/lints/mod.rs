//! Faults that show in a module's HLO. A profile ranks them by their measured time, and a dump by their bytes.

mod donation;
mod gathers;
mod one_hot;
mod precision;
mod replication;
mod rules;
mod subject;

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;

use super::ops::OpStats;
use crate::hlo::NodeId;
use crate::timeline::{DeviceKind, Side, decode_module};
use crate::xplane::EmbeddedModule;
use subject::Subject;

/// A module with less of the device time than this can hold no fault that is worth a finding, and is not decoded.
const LEAST_MODULE_SHARE: f64 = 0.05;

/// What is wrong with some instructions.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// They only copy, transpose or convert large arrays.
    DataMovement,
    /// They are many, and each is too small to be worth its launch.
    SmallOps,
    /// They multiply in 32 bits, and the rest of the model has 16.
    WideProducts,
    /// Most of the tiles of their results are padding.
    TilePadding,
    /// Their sizes do not fit the tensor cores.
    UnalignedProducts,
    /// They are arguments that the module returns updated, in new buffers.
    NotDonated,
    /// They gather a whole array for a loop that needs one slice in each round, or gather the same one in each.
    GatherInLoop,
    /// Several devices all run them on the same data.
    Replicated,
    /// They multiply by a one-hot array.
    OneHotProducts,
}

impl Fault {
    /// The part of the device time, or in a dump of the bytes, from which it is worth a finding.
    fn least_share(&self) -> f64 {
        match self {
            // It costs memory, whatever its time.
            Self::NotDonated => 0.0,
            Self::GatherInLoop => 0.05,
            Self::WideProducts | Self::TilePadding | Self::UnalignedProducts => 0.1,
            // Every model has some of these.
            Self::DataMovement => 0.2,
            Self::SmallOps | Self::Replicated | Self::OneHotProducts => 0.3,
        }
    }
}

/// One fault in one module.
#[derive(Clone, Debug)]
pub struct Lint {
    /// What is wrong.
    pub fault: Fault,
    /// The module's name.
    pub module: String,
    /// Whether the module says where its buffers lie, which the memory report needs.
    pub has_buffers: bool,
    /// How often the instructions run in one run of the module.
    pub executions: u64,
    /// What they move in one run, or the size of the arguments.
    pub bytes: u64,
    /// Their part of the device time, if they were timed.
    pub time_share: Option<f64>,
    /// Their time on all devices, if they were timed.
    pub time_ps: Option<u128>,
    /// The one that weighs most.
    pub worst: Culprit,
}

/// An instruction with a fault.
#[derive(Clone, Debug)]
pub struct Culprit {
    /// Its name, or for an argument the user's name for that.
    pub name: String,
    /// Its shape, or the sizes of its product.
    pub shape: String,
    /// Its line, as `file:line`.
    pub source: Option<String>,
}

/// The instructions of a module that have a fault.
struct Suspects {
    fault: Fault,
    ids: Vec<NodeId>,
    /// Further instructions whose time they cause.
    also_timed: Vec<NodeId>,
}

/// The gravest case of each fault in the hosts that have been read so far.
#[derive(Default)]
pub(super) struct Lints(BTreeMap<Fault, Lint>);

impl Lints {
    /// `modules` are the host's, and `stats` its ops. A module's own file has none.
    pub fn of_host(modules: &[EmbeddedModule], stats: &OpStats, is_dump: bool) -> Result<Self> {
        let device_ops = stats.ops.iter().filter(|row| row.op.side == Side::Device);
        let whole_ps: u128 = device_ops.clone().map(|row| row.time.self_ps).sum();
        let mut times = HashMap::<u64, HashMap<&str, u128>>::default();
        for (program_id, row) in device_ops.filter_map(|row| Some((row.op.program_id?, row))) {
            *times.entry(program_id).or_default().entry(&row.op.name).or_default() += row.time.self_ps;
        }
        let kind = stats.active_devices().map(|device| device.device.kind).min();
        let of_module = |embedded: &EmbeddedModule| {
            let own = times.get(&embedded.program_id);
            let own_ps: u128 = own.iter().flat_map(|own| own.values()).sum();
            if !is_dump && own_ps as f64 <= LEAST_MODULE_SHARE * whole_ps as f64 {
                return Ok(Vec::new());
            }
            lint_module(embedded, kind, own.map(|own| (own, whole_ps)))
        };
        let mut lints = Self::default();
        for found in modules.par_iter().map(of_module).collect::<Vec<_>>() {
            lints.extend(found?);
        }
        Ok(lints)
    }

    pub fn extend(&mut self, lints: impl IntoIterator<Item = Lint>) {
        for lint in lints {
            let known = self.0.entry(lint.fault.clone()).or_insert_with(|| lint.clone());
            if (lint.time_share, lint.bytes) > (known.time_share, known.bytes) {
                *known = lint;
            }
        }
    }

    pub fn finish(self) -> Vec<Lint> {
        self.0.into_values().collect()
    }
}

/// `times` has the self time of each instruction, and that of all device ops.
fn lint_module(
    embedded: &EmbeddedModule,
    kind: Option<DeviceKind>,
    times: Option<(&HashMap<&str, u128>, u128)>,
) -> Result<Vec<Lint>> {
    let module = decode_module(embedded)?;
    let subject = Subject::new(&module, kind);
    let time_ps = |id: &NodeId| times.and_then(|(by_name, _)| by_name.get(module[*id].name())).copied().unwrap_or(0);
    let lint = |Suspects { fault, ids, also_timed }: Suspects| {
        let own_ps: u128 = ids.iter().chain(&also_timed).map(time_ps).sum();
        let time_share = times.map(|(_, whole_ps)| own_ps as f64 / whole_ps as f64);
        let bytes: f64 = ids.iter().map(|&id| subject.bytes_in_run(id)).sum();
        let executions: f64 = ids.iter().map(|&id| subject.executions(id)).sum();
        let static_share =
            if fault == Fault::SmallOps { executions / subject.launches() } else { bytes / subject.moved_bytes() };
        let worst = *ids.iter().rev().max_by_key(|&&id| (time_ps(&id), subject.bytes_in_run(id) as u64))?;
        let lint = Lint {
            module: embedded.name.clone(),
            has_buffers: module.has_buffer_assignment(),
            executions: executions as u64,
            bytes: bytes as u64,
            time_share: time_share.filter(|_| own_ps > 0),
            time_ps: (own_ps > 0).then_some(own_ps),
            worst: subject.culprit(worst, &fault),
            fault,
        };
        (time_share.unwrap_or(static_share) >= lint.fault.least_share()).then_some(lint)
    };
    Ok(rules::suspects(&subject).into_iter().filter_map(lint).collect())
}
