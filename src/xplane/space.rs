//! Opening a profile: finding its planes and lines without decoding an event.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;

use super::hopper::Hopper;
use super::names::{EventNames, StatNames};
use super::proto;
use super::scan::Order;
use super::schema::{PlaneKind, StatType};
use super::stat::{Stats, text};
use super::wire::{Damage, Field, Message};
use crate::store::Source;

/// Line timestamps above this (53 days) count from the epoch and not from the capture's start.
pub(super) const MAX_RELATIVE_NS: i64 = (1 << 62) / 1000;

/// The number of the field that holds a [`proto::SliceRecord`].
pub(super) const SLICE_FIELD: u32 = 20270;

/// One host's profile.
pub struct Space {
    /// The planes, in stored order.
    pub planes: Vec<Plane>,
    /// Errors that the profiler recorded.
    pub errors: Vec<String>,
    /// Warnings that the profiler recorded.
    pub warnings: Vec<String>,
    /// The names of the host. Normally there is one, or none.
    pub hostnames: Vec<String>,
    /// When the capture started, in nanoseconds since the epoch, if the profile says.
    pub start_epoch_ns: Option<i64>,
    /// When the capture stopped, likewise.
    pub stop_epoch_ns: Option<i64>,
    /// What was selected, if this is a slice that xprof wrote.
    pub(crate) slice: Option<proto::SliceRecord>,
    pub(super) source: Source,
}

/// The host's threads, or one device.
pub struct Plane {
    /// Not unique: host planes all have 0.
    pub id: i64,
    /// Such as `/host:CPU` or `/device:GPU:0`.
    pub name: String,
    /// The threads or streams, in stored order.
    pub lines: Vec<Line>,
    pub(super) source: Source,
    pub(super) field: Field,
    pub(super) event_metadata: Vec<Range<u64>>,
    stat_metadata: Vec<Range<u64>>,
    stats: Vec<(u64, Vec<u8>)>,
    pub(super) saw_negative_duration: AtomicBool,
}

/// A thread or a stream.
#[derive(Clone, Debug, Default)]
pub struct Line {
    /// Unique within the plane, and often negative.
    pub id: i64,
    /// Such as `python` or `XLA Ops`.
    pub name: String,
    /// The start as stored, counted from the capture's start or from the epoch.
    pub timestamp_ns: i64,
    /// The start, counted from the capture's start.
    pub origin_ps: i64,
    /// From the first event to the end of the line.
    pub(super) events: Range<u64>,
    pub(super) body: Range<u64>,
    /// Whether the id, name and timestamp were looked for after the first event too.
    pub(super) is_settled: bool,
}

/// The fields of a line that are stored after its events.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LineDetails {
    /// The length that the producer stated; often 0.
    pub duration_ps: i64,
    /// Lines that share one are drawn as one row.
    pub display_id: i64,
    /// The name for timelines; often empty.
    pub display_name: String,
}

/// A scan met a line's id, name or timestamp behind its events, where no known producer writes them.
#[derive(Debug)]
pub(super) struct LateHeader;

impl fmt::Display for LateHeader {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a line has its header after its events")
    }
}

impl std::error::Error for LateHeader {}

impl Space {
    /// Opens a profile, and checks the framing of all its events.
    pub fn open(source: Source) -> Result<Self> {
        Self::read(&source, |space| {
            for plane in &space.planes {
                plane.scan(|line| !line.is_settled, Order::Stored, || (), |(), _| Ok(()), Ok)?;
            }
            Ok(space)
        })
    }

    /// Runs `job` on a profile that is opened without a pass over its events, which is quicker than
    /// [`open`](Self::open). If a line turns out to have its header behind its events, the scan fails and `job` runs
    /// again, so it must pass errors on and have no side effects.
    pub fn read<T>(source: &Source, job: impl Fn(Self) -> Result<T>) -> Result<T> {
        match job(Self::index(source.clone(), false)?) {
            Err(error) if error.is::<LateHeader>() => job(Self::index(source.clone(), true)?),
            outcome => outcome,
        }
    }

    fn index(source: Source, settle_lines: bool) -> Result<Self> {
        let mut planes = vec![];
        let mut errors = vec![];
        let mut warnings = vec![];
        let mut hostnames = vec![];
        let mut slices = Vec::new();
        let mut hopper = Hopper::new(&source);
        let mut rest = 0..source.size_bytes();
        while let Some(field) = hopper.next(&mut rest)? {
            match field.number {
                1 => planes.push(Plane::index(&source, &mut hopper, field, settle_lines)?),
                2 => errors.push(hopper.text(&field)?),
                3 => warnings.push(hopper.text(&field)?),
                4 => hostnames.push(hopper.text(&field)?),
                SLICE_FIELD => {
                    let damage = Damage { offset: field.start, cause: "the record of the slice cannot be decoded" };
                    slices.push(prost::Message::decode(hopper.bytes(field.body()?)?).map_err(|_| damage)?);
                }
                _ => {}
            }
        }
        // Slices that were joined into one file select different things.
        let slice = slices.pop().filter(|_| slices.is_empty());
        let mut space =
            Self { planes, errors, warnings, hostnames, start_epoch_ns: None, stop_epoch_ns: None, slice, source };
        space.set_clock()?;
        Ok(space)
    }

    /// Puts all lines on one clock. A file can mix lines that count from the epoch with ones that do not.
    fn set_clock(&mut self) -> Result<()> {
        if let Some(plane) = self.planes.iter().find(|plane| plane.kind() == PlaneKind::Environment) {
            let names = plane.stat_names()?;
            let times = names.pick(plane.stats(), [StatType::ProfileStartTime, StatType::ProfileStopTime])?;
            [self.start_epoch_ns, self.stop_epoch_ns] =
                times.map(|time| time.bits().map(u64::cast_signed).filter(|&time_ns| time_ns > 0));
        }
        let used_lines = self.planes.iter().flat_map(|plane| &plane.lines).filter(|line| line.size_bytes() > 0);
        let first_epoch_ns =
            used_lines.map(|line| line.timestamp_ns).filter(|&time_ns| time_ns > MAX_RELATIVE_NS).min();
        self.start_epoch_ns =
            self.start_epoch_ns.or(self.slice.as_ref().and_then(|slice| slice.start_epoch_ns)).or(first_epoch_ns);
        for line in self.planes.iter_mut().flat_map(|plane| &mut plane.lines) {
            let base_ns = self.start_epoch_ns.filter(|_| line.timestamp_ns > MAX_RELATIVE_NS).unwrap_or(0);
            line.origin_ps = (line.timestamp_ns - base_ns).saturating_mul(1000);
        }
        Ok(())
    }

    /// Moves every event `by_ps` later, to line this host up with others.
    pub fn shift(&mut self, by_ps: i64) {
        for line in self.planes.iter_mut().flat_map(|plane| &mut plane.lines) {
            line.origin_ps = line.origin_ps.saturating_add(by_ps);
        }
    }

    /// The profile without its planes.
    pub fn head(&self) -> Result<proto::XSpace> {
        Ok(prost::Message::decode(fields_except(&self.source, 0..self.source.size_bytes(), 1)?.as_slice())?)
    }

    /// The bytes that this was opened from.
    pub fn source(&self) -> &Source {
        &self.source
    }
}

impl Plane {
    fn index(source: &Source, hopper: &mut Hopper, field: Field, settle_lines: bool) -> Result<Self> {
        let mut id = 0;
        let mut name = String::new();
        let mut lines = Vec::new();
        let [mut event_metadata, mut stat_metadata, mut stats] = [const { Vec::new() }; 3];
        let mut rest = field.body()?;
        while let Some(field) = hopper.next(&mut rest)? {
            match field.number {
                1 => id = field.int()?,
                2 => name = hopper.text(&field)?,
                3 => lines.push(Line::index(hopper, field.body()?, settle_lines)?),
                4 => extend_run(&mut event_metadata, &field)?,
                5 => extend_run(&mut stat_metadata, &field)?,
                6 => extend_run(&mut stats, &field)?,
                _ => {}
            }
        }
        let stats = stats.into_iter().map(|run| Ok((run.start, source.load(run)?.into_owned())));
        let source = source.clone();
        let stats = stats.collect::<Result<_>>()?;
        let saw_negative_duration = false.into();
        Ok(Self { id, name, lines, source, field, event_metadata, stat_metadata, stats, saw_negative_duration })
    }

    /// What the plane describes.
    pub fn kind(&self) -> PlaneKind {
        PlaneKind::of(&self.name)
    }

    /// Whether any of its lines has events.
    pub fn has_events(&self) -> bool {
        self.lines.iter().any(|line| line.size_bytes() > 0)
    }

    /// Reads the names of the plane's events.
    pub fn event_names(&self) -> Result<EventNames<'_>> {
        EventNames::load(&self.source, &self.event_metadata)
    }

    /// Reads the names of the plane's stats.
    pub fn stat_names(&self) -> Result<StatNames<'_>> {
        StatNames::load(&self.source, &self.stat_metadata)
    }

    /// The plane's own stats, such as a device's capabilities.
    pub fn stats(&self) -> impl Iterator<Item = <Stats<'_> as Iterator>::Item> {
        self.stats.iter().flat_map(|(offset, bytes)| Stats::new(Message { bytes, offset: *offset }, 6))
    }

    /// Reads the fields behind the events of one of this plane's lines, which takes a pass over them.
    pub fn details(&self, line: &Line) -> Result<LineDetails> {
        let proto::XLine { duration_ps, display_id, display_name, .. } = self.line_head(line)?;
        Ok(LineDetails { duration_ps, display_id, display_name: text(&display_name).into_owned() })
    }

    /// The plane without its lines.
    pub fn head(&self) -> Result<proto::XPlane> {
        Ok(prost::Message::decode(fields_except(&self.source, self.field.body()?, 3)?.as_slice())?)
    }

    /// One of its lines without the events, which takes a pass over them.
    pub fn line_head(&self, line: &Line) -> Result<proto::XLine> {
        Ok(prost::Message::decode(fields_except(&self.source, line.body.clone(), 4)?.as_slice())?)
    }

    /// Whether a scan has met an event that ends before it starts.
    pub fn saw_negative_duration(&self) -> bool {
        self.saw_negative_duration.load(Relaxed)
    }
}

fn fields_except(source: &Source, mut rest: Range<u64>, number: u32) -> Result<Vec<u8>> {
    let mut hopper = Hopper::new(source);
    let mut bytes = Vec::new();
    while let Some(field) = hopper.next(&mut rest)? {
        if field.number != number {
            bytes.extend_from_slice(hopper.bytes(field.start..field.end)?);
        }
    }
    Ok(bytes)
}

/// Adds a field to a list of file ranges, as part of the last one if they touch.
fn extend_run(runs: &mut Vec<Range<u64>>, field: &Field) -> Result<()> {
    field.body()?;
    match runs.last_mut() {
        Some(run) if run.end == field.start => run.end = field.end,
        _ => runs.push(field.start..field.end),
    }
    Ok(())
}

impl Line {
    fn index(hopper: &mut Hopper, body: Range<u64>, settle: bool) -> Result<Self> {
        let mut line = Self { events: body.end..body.end, body: body.clone(), ..Self::default() };
        let mut rest = body;
        while let Some(field) = hopper.next(&mut rest)? {
            match field.number {
                1 => line.id = field.int()?,
                2 => line.name = hopper.text(&field)?,
                3 => line.timestamp_ns = field.int()?,
                4 if line.events.is_empty() => {
                    line.events.start = field.start;
                    // Lines are chosen by name, so one whose name may still follow cannot wait for a scan.
                    if !settle && !line.name.is_empty() {
                        return Ok(line);
                    }
                }
                _ => {}
            }
        }
        Ok(Self { is_settled: true, ..line })
    }

    /// The bytes from the first event on. It is 0 for a line without events.
    pub fn size_bytes(&self) -> u64 {
        self.events.end - self.events.start
    }

    /// Whether a profiler computed this line from others, so that counting both would count the time twice.
    pub fn is_derived(&self) -> bool {
        // The range starts at 0xdeadbeef, which producers write with and without its sign extended.
        let first = 0xdead_beef_u32;
        [i64::from(first), i64::from(first.cast_signed())].iter().any(|&first| (first..=first + 389).contains(&self.id))
    }
}
