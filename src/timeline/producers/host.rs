//! Ops on the host's threads: those of the framework, input stages, and the instructions that XLA runs on the CPU.

use std::borrow::Cow;

use anyhow::Result;

use super::{Producer, Rule, framework, runs_instructions};
use crate::timeline::{NamedPlane, Op, Side, Site};
use crate::xplane::StatType::{self, *};
use crate::xplane::{Event, EventMetadata, Line, StatNames, text};

const STATS: [StatType; 5] = [HloOp, HloModule, ProgramId, DeviceOrdinal, InputStageCategory];

pub(super) struct HostThreads {
    has_instructions: bool,
    has_input_stages: bool,
}

impl HostThreads {
    pub fn new(plane: &NamedPlane) -> Self {
        Self {
            has_instructions: runs_instructions(&plane.stats),
            has_input_stages: plane.stats.defines(InputStageCategory),
        }
    }
}

impl Producer for HostThreads {
    /// Host planes have no derived lines, although a thread's hashed id can look like one's.
    fn holds_ops(&self, _line: &Line) -> bool {
        true
    }

    fn rule(&self, name: &[u8]) -> Rule {
        let could_be_instruction = || name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_.-%".contains(byte));
        if self.has_instructions && name.starts_with(b"end: ") {
            Rule::EndsOp
        } else if self.has_instructions && name == b"ThreadpoolListener::StartRegion" {
            Rule::StartsTask
        } else if self.has_input_stages || (self.has_instructions && could_be_instruction()) {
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

    fn describe(&self, stats: &StatNames, metadata: EventMetadata, event: &Event) -> Result<Option<Site>> {
        let [hlo_op, module, program_id, ordinal, stage_category] = stats.pick(event.stats(), STATS)?;
        let name = metadata.name();
        let host_op = |name, category| Site { op: framework::op(Side::Host, name, category), ..Site::default() };
        Ok(match (stage_category.text(), framework::parse(&name), hlo_op.text()) {
            (Some(category), ..) => Some(host_op(&name, &category)),
            (_, Some((name, op_type)), _) => Some(host_op(name, op_type)),
            (.., Some(instruction)) if !name.starts_with("end: ") => {
                let module = module.text().map(Cow::into_owned);
                let program_id = program_id.bits();
                let op = Op { name: instruction.into_owned(), module, program_id, ..Op::default() };
                Some(Site { op, cpu_ordinal: Some(ordinal.amount().unwrap_or(0) as u32), ..Site::default() })
            }
            _ => None,
        })
    }
}
