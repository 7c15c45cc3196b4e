//! Ops on the host's threads: those of the framework, input stages, and the instructions that XLA runs on the CPU.

use std::borrow::Cow;

use anyhow::Result;

use super::{Op, Producer, Rule, Side, Site, framework, runs_instructions};
use crate::xplane::StatType::{self, *};
use crate::xplane::{Event, EventMetadata, Line, StatNames, text};

const STATS: [StatType; 5] = [HloOp, HloModule, ProgramId, DeviceOrdinal, InputStageCategory];

pub(super) struct HostThreads<'p> {
    stats: &'p StatNames<'p>,
    has_instructions: bool,
    has_input_stages: bool,
}

impl<'p> HostThreads<'p> {
    pub fn new(stats: &'p StatNames<'p>) -> Self {
        Self { stats, has_instructions: runs_instructions(stats), has_input_stages: stats.defines(InputStageCategory) }
    }
}

impl Producer for HostThreads<'_> {
    /// Host planes have no derived lines, although a thread's hashed id can look like one's.
    fn holds_ops(&self, _line: &Line) -> bool {
        true
    }

    fn rule(&self, name: &[u8]) -> Rule {
        let could_be_instruction = || name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_.-%".contains(byte));
        if self.has_input_stages || (self.has_instructions && could_be_instruction()) {
            Rule::ByStats
        } else if framework::parse(&text(name)).is_some() {
            Rule::ByName
        } else {
            Rule::NotAnOp
        }
    }

    fn identifying_stats(&self) -> &'static [StatType] {
        &STATS
    }

    /// The launch of a GPU kernel names its instruction too, but that runs on the GPU.
    fn excluding_stat(&self) -> Option<StatType> {
        Some(CorrelationId)
    }

    fn describe(&self, metadata: EventMetadata, event: &Event) -> Result<Option<Site>> {
        let [hlo_op, module, program_id, ordinal, stage_category] = self.stats.pick(event.stats(), STATS)?;
        let name = metadata.name();
        let host_op = |name, category| Site { op: framework::op(Side::Host, name, category), ..Site::default() };
        Ok(match (stage_category.text(), framework::parse(&name), hlo_op.text()) {
            (Some(category), ..) => Some(host_op(&name, &category)),
            (_, Some((name, op_type)), _) => Some(host_op(name, op_type)),
            (.., Some(instruction)) if !name.starts_with("end: ") => {
                let (module, program_id) = (module.text().map(Cow::into_owned), program_id.bits());
                let op = Op { name: instruction.into_owned(), module, program_id, ..Op::default() };
                Some(Site { op, cpu_ordinal: ordinal.amount().or(Some(0)), ..Site::default() })
            }
            _ => None,
        })
    }
}
