//! One row for each event, in a folder that is partitioned by host.

mod file;
mod pages;

use std::path::Path;

use anyhow::Result;
use foldhash::HashMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::planes::{Needs, Prepared, with_planes};
use super::stats_json::{StatsJson, close_object};
use super::{ExportOptions, Written};
use crate::convert::notes::Notes;
use crate::convert::steps::{Step, StepOptions, outline};
use crate::run::{Content, Host, Output, Run};
use crate::store::Writer;
use crate::timeline::spans::partition_near;
use crate::timeline::{DeviceId, Site};
use crate::xplane::{Event, Line, Piece, Stats, Timespan};
use file::{Batch, Encoder, RowGroup, Texts};
use pages::push_plain;

/// A piece of this size has rows enough for a row group of its own, which the thread that read it can encode.
const WINDOW_BYTES: usize = 2 << 20;
/// Smaller pieces are put together.
const LEAST_GROUP_ROWS: usize = 1 << 14;
/// They are written once their stats take this much, however few rows they have.
const MOST_GROUP_BYTES: usize = 16 << 20;
/// As JSON, stats take up to about this many times their stored size.
const STATS_GROWTH: usize = 3;
const ESCAPED_IN_FOLDER: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Writes `FOLDER/host=HOST/events.parquet` for each host. Other hosts in the folder stay.
pub fn write_parquet(run: &Run, options: &ExportOptions, folder: &Path) -> Result<Written> {
    crate::store::check_writable_location(folder)?;
    run.check_devices()?;
    let mut steps = numbered_steps(run, &options.steps)?;
    let mut paths = Vec::new();
    let mut events = 0;
    let mut notes = Notes::default();
    run.for_each_host(|host| {
        let directory = folder.join(format!("host={}", utf8_percent_encode(host.name, ESCAPED_IN_FOLDER)));
        let path = directory.join("events.parquet");
        let steps = steps.remove(host.name).unwrap_or_default();
        events += with_planes(host, options, Needs::OpTimes, |planes| {
            let output = Output::in_new_folder(&path, Content::Partition { is_forced: options.replaces })?;
            output.write(|out| write_host(host, planes, &steps, out))
        })?;
        paths.push(path);
        Notes::of_host(host).map(|own| notes.merge(own))
    })?;
    Ok(Written::new(run, paths, Some(events), notes))
}

/// For each plane of a host by its name, the time and the number of each step, in order.
type PlaneSteps = HashMap<String, Vec<(Timespan, i64)>>;

/// By host. All else that is known of the steps is dropped, since it takes ten times the memory.
fn numbered_steps<'r>(run: &'r Run, options: &StepOptions) -> Result<HashMap<&'r str, PlaneSteps>> {
    let (steps, outline) = outline(run, options, false)?;
    let numbered = |(plane, steps): (&str, Vec<(Timespan, &Step)>)| {
        (plane.to_owned(), steps.into_iter().map(|(span, step)| (span, step.number_or_index())).collect())
    };
    let of_host = |host| (host, outline.on_planes(host, &steps, true).into_iter().map(numbered).collect());
    Ok(run.host_names().map(of_host).collect())
}

fn write_host(host: &Host, planes: &[Prepared], steps: &PlaneSteps, file: &mut Writer) -> Result<u64> {
    let encoder = Encoder::new()?;
    let mut file = encoder.open(file)?;
    let mut small = Batch::default();
    let mut all_rows = 0;
    for plane in planes {
        let reader = RowReader {
            plane,
            is_helper: DeviceId::of_plane(&plane.named.plane.name).is_some_and(|id| id.is_helper(host)),
            stats: StatsJson::new(&plane.named.stats),
            steps: steps.get(plane.named.plane.name.as_str()).map_or(&[], Vec::as_slice),
        };
        let read = |_: &mut (), piece: &Piece| {
            let batch = reader.read(piece)?;
            let rows = batch.rows();
            let part =
                if rows < LEAST_GROUP_ROWS { Part::Small(batch.into()) } else { Part::Whole(encoder.encode(&batch)?) };
            Ok((rows, part))
        };
        let write = |(rows, part): (usize, Part)| {
            all_rows += rows as u64;
            let whole = match part {
                Part::Whole(group) => Some(group),
                Part::Small(batch) => {
                    small.append(*batch);
                    None
                }
            };
            if small.rows() >= if whole.is_some() { 1 } else { 4 * LEAST_GROUP_ROWS }
                || small.stats.len() >= MOST_GROUP_BYTES
            {
                encoder.encode(&std::mem::take(&mut small))?.write(&mut file)?;
            }
            whole.map_or(Ok(()), |group| group.write(&mut file))
        };
        plane.named.plane.scan_in_windows(WINDOW_BYTES, || (), read, write)?;
    }
    if small.rows() > 0 {
        encoder.encode(&small)?.write(&mut file)?;
    }
    Ok(file.close().map(|_| all_rows)?)
}

enum Part {
    Small(Box<Batch>),
    Whole(RowGroup),
}

struct RowReader<'p> {
    plane: &'p Prepared<'p>,
    is_helper: bool,
    stats: StatsJson<'p>,
    steps: &'p [(Timespan, i64)],
}

impl RowReader<'_> {
    fn read(&self, piece: &Piece) -> Result<Batch> {
        let plane = self.plane;
        let mut batch = Batch::with_capacity(piece.event_count(), STATS_GROWTH * piece.size_bytes());
        let mut places = HashMap::default();
        let mut ops = plane.ops_of(piece, true)?;
        let mut steps_begun = 0;
        piece.for_each(|event| {
            if !plane.filter.keeps(event) {
                return Ok(());
            }
            let (site, op) = ops.of(event).unzip();
            let key = (plane.named.events.index(event) as u32, op.map_or(u32::MAX, |op| op.site));
            let place = places.get(&key).copied().unwrap_or(batch.texts.len() as u32);
            if place as usize == batch.texts.len() {
                batch.texts.push(self.texts(piece.line, event, site)?);
                places.insert(key, place);
            }
            let start_ps = event.timespan().map(Timespan::begin_ps);
            let step = start_ps.and_then(|start_ps| {
                steps_begun = partition_near(self.steps, steps_begun, |(span, _)| span.begin_ps() <= start_ps);
                self.steps[..steps_begun].last().filter(|(span, _)| start_ps < span.end_ps()).map(|(_, number)| *number)
            });
            let amounts = [
                Some(event.length_ps()),
                Some(event.occurrences()),
                op.map(|op| op.total_ps),
                op.map(|op| if self.is_helper { 0 } else { op.self_ps }),
            ];
            let [duration_ps, occurrences, op_ps, self_ps] = amounts.map(|number| number.map(u64::cast_signed));
            batch.push_numbers([Some(piece.line.id), start_ps, duration_ps, occurrences, step, op_ps, self_ps]);
            batch.places.push(place);
            let stats = event.stats();
            let has_stats = !stats.is_empty() && push_plain(&mut batch.stats, |out| self.push_object(stats, out))?;
            batch.have_stats.push(has_stats);
            Ok(())
        })?;
        Ok(batch)
    }

    fn texts(&self, line: &Line, event: &Event, site: Option<&Site>) -> Result<Texts> {
        let plane = self.plane.named;
        let metadata = plane.events.of(event);
        let op = site.map(|site| &site.op);
        let mut name_stats = Vec::new();
        self.push_object(metadata.stats(), &mut name_stats)?;
        let cpu = site.and_then(|site| site.cpu_ordinal).map(|ordinal| DeviceId::cpu(&plane.plane.name, ordinal));
        let name = metadata.name();
        let program_id = op.and_then(|op| op.program_id).map(|id| id.to_string());
        let texts = [
            Some(cpu.as_ref().map_or(plane.plane.name.as_str(), DeviceId::name)),
            Some(&line.name),
            Some(&name),
            op.map(|op| op.side.name()),
            op.map(|op| op.name.as_str()),
            op.and_then(|op| op.category.as_deref()),
            op.and_then(|op| op.module.as_deref()),
            program_id.as_deref(),
            op.and_then(|op| op.framework_op.as_deref()),
            op.and_then(|op| op.source.as_deref()),
            None,
            Some(str::from_utf8(&name_stats)?).filter(|text| !text.is_empty()),
        ];
        Ok(texts.map(|text| text.map(|text| text.as_bytes().into())))
    }

    /// Adds nothing if the object would be empty.
    fn push_object(&self, stats: Stats, out: &mut Vec<u8>) -> Result<()> {
        out.push(b'{');
        self.stats.push_members(stats, out)?;
        if out.pop_if(|last| *last == b'{').is_none() {
            close_object(out);
        }
        Ok(())
    }
}
