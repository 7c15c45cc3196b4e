//! The classified stretches of each step. A long run has hundreds of millions, so they are packed and spooled.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::store::{Source, Spool};
use crate::timeline::{Activity, DeviceId};
use crate::xplane::Timespan;
use crate::xplane::wire::{push_varint, varint};

/// Each host keeps this much in memory, which is about half a million stretches.
const IN_MEMORY_BYTES: usize = 4 << 20;

/// A stretch of a step that is all of one class.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stretch {
    /// When it was.
    pub span: Timespan,
    /// Its class.
    pub activity: Activity,
    /// Whether it is between the step's end and the next step.
    pub is_in_gap: bool,
    /// Whose time it is, unless the host has no device.
    pub device: Option<DeviceId>,
}

/// Those of one step on one host.
#[derive(Clone, Default)]
pub struct Stretches {
    all: Option<Arc<Stored>>,
    bytes: Range<u64>,
    count: usize,
}

struct Stored {
    source: Source,
    devices: Vec<DeviceId>,
}

impl std::fmt::Debug for Stretches {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} stretches", self.count)
    }
}

impl Stretches {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Those of one device after another.
    pub fn read(&self) -> Result<Vec<Stretch>> {
        let Some(all) = &self.all else { return Ok(Vec::new()) };
        let bytes = all.source.load(self.bytes.clone())?;
        let mut at = 0;
        let mut next_number = || {
            let (number, end) = varint(&bytes, at)?;
            at = end;
            Some(number)
        };
        let mut end_ps = 0_i64;
        let next = |_| {
            let kind = next_number()? as usize;
            let span = Timespan::new(end_ps.wrapping_add_unsigned(next_number()?), next_number()?);
            end_ps = span.end_ps();
            let device = (kind / 2 / Activity::ALL.len()).checked_sub(1).map(|place| all.devices[place].clone());
            Some(Stretch {
                span,
                activity: Activity::ALL[kind / 2 % Activity::ALL.len()],
                is_in_gap: kind % 2 == 1,
                device,
            })
        };
        (0..self.count).map(next).collect::<Option<_>>().context("a temporary file was changed")
    }
}

/// Takes the stretches of a host's steps, one step after another in any order.
pub(super) struct StretchWriter {
    spool: Spool,
    failure: Option<io::Error>,
    by_step: Vec<Stretches>,
    /// The step that is being written: its bytes, its count, and the end of its last stretch.
    bytes: Vec<u8>,
    count: usize,
    end_ps: i64,
}

impl StretchWriter {
    pub fn new(steps: usize) -> Self {
        let by_step = vec![Stretches::default(); steps];
        Self { spool: Spool::new(IN_MEMORY_BYTES), failure: None, by_step, bytes: Vec::new(), count: 0, end_ps: 0 }
    }

    /// `device` is its place in the process.
    pub fn push(&mut self, device: Option<usize>, span: Timespan, activity: Activity, is_in_gap: bool) {
        let class = device.map_or(0, |place| place + 1) * Activity::ALL.len() + activity as usize;
        push_varint((2 * class + usize::from(is_in_gap)) as u64, &mut self.bytes);
        push_varint(span.begin_ps().wrapping_sub(self.end_ps).cast_unsigned(), &mut self.bytes);
        push_varint(span.duration_ps(), &mut self.bytes);
        self.end_ps = span.end_ps();
        self.count += 1;
    }

    /// What was pushed since the last call belongs to this step.
    pub fn end_step(&mut self, step: usize) {
        let start = self.spool.size_bytes();
        if self.failure.is_none() {
            self.failure = self.spool.write_all(&self.bytes).err();
        }
        self.by_step[step] = Stretches { all: None, bytes: start..self.spool.size_bytes(), count: self.count };
        self.bytes.clear();
        self.count = 0;
        self.end_ps = 0;
    }

    /// Returns those of each step.
    pub fn finish(mut self, devices: Vec<DeviceId>) -> Result<Vec<Stretches>> {
        self.failure.map_or(Ok(()), Err)?;
        let all = Arc::new(Stored { source: self.spool.finish()?, devices });
        for own in &mut self.by_step {
            own.all = Some(all.clone());
        }
        Ok(self.by_step)
    }
}
