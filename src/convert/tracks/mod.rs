//! A timeline for people to look at: a track for each device and thread, of a bounded size.

mod grain;
mod plan;
mod read;

use std::sync::Arc;

use anyhow::Result;

use super::gaps::{DeviceGaps, GapFold, GapUse};
use super::notes::{Note, Notes};
use super::steps::{FoundSteps, StepOptions, outline};
use crate::run::{Host, Run};
use crate::timeline::{Activity, Keep, Setting, Survey, Timeline};
use crate::xplane::Timespan;
use grain::Item;
pub(super) use plan::Plan;
use read::Items;
pub use read::MOST_DEPTH;
pub(super) use read::TrackFold;

/// Ops that overlap more deeply than this share the last row of their device.
const MOST_DEVICE_ROWS: usize = 6;
/// A terminal shows this many items of each process, which is far more than it has columns.
const MOST_ITEMS_IN_SPAN: usize = 100_000;

/// The timeline of one process.
#[derive(Clone, Debug, Default)]
pub struct Tracks {
    /// The name of its host.
    pub host: Arc<str>,
    /// Those of its devices, and then those of its threads.
    pub tracks: Vec<Track>,
    /// The stretches that have a fine grain, each with the length below which its marks are merged.
    pub fine: Vec<(Timespan, u64)>,
    /// That length in the rest of the run, if the rest is there.
    pub coarse_grain_ps: Option<u64>,
    /// The devices that have no track.
    pub devices_left_out: usize,
    /// The threads that have none.
    pub threads_left_out: usize,
}

/// One device or thread.
#[derive(Clone, Debug)]
pub struct Track {
    /// As in `GPU:0`, or the thread's name.
    pub name: String,
    /// Which of the two it is.
    pub is_device: bool,
    /// In timeline order.
    pub marks: Vec<Mark>,
    /// A device's longer gaps in order, each with its cause in short and its class.
    pub gaps: Vec<(Timespan, String, Activity)>,
}

/// An op or a call, or several short ones.
#[derive(Clone, Debug)]
pub struct Mark {
    /// When it ran.
    pub span: Timespan,
    /// What is within it, or beside it, has a later row.
    pub row: u16,
    /// Its class. That of a call which says nothing, such as a wait, is [`Activity::Idle`].
    pub class: Activity,
    /// Its name, or that of one of its longer parts.
    pub name: Arc<str>,
    /// The id of an op's module.
    pub program_id: Option<u64>,
    /// How many it stands for.
    pub count: u32,
    /// Their time.
    pub busy_ps: u64,
    /// The place of the track that launched it, and when.
    pub launch: Option<(usize, i64)>,
}

/// The timeline of some steps.
#[derive(Clone, Debug, Default)]
pub struct StepTimeline {
    /// From the start of the first to the end of the gap after the last.
    pub span: Option<Timespan>,
    /// Their names and starts.
    pub steps: Vec<(String, i64)>,
    /// Each process.
    pub processes: Vec<Tracks>,
    /// What the user should know about it.
    pub notes: Vec<Note>,
}

/// The timeline of the steps in the range of `options`, or else of the selected time.
pub fn step_timeline(run: &Run, options: &StepOptions) -> Result<StepTimeline> {
    let (mut steps, _) = outline(run, options, false)?;
    if let Some(range) = options.range {
        range.retain(&mut steps)?;
    }
    let with_gaps =
        steps.iter().map(|step| step.extent.hull(Timespan::new(step.extent.begin_ps(), step.period_ps.unwrap_or(0))));
    let of_steps = with_gaps.reduce(Timespan::hull).filter(|_| options.range.is_some());
    let wanted = run.selection().window.unwrap_or(Timespan::ALL).intersection(of_steps.unwrap_or(Timespan::ALL));
    let mut all = StepTimeline::default();
    let mut notes = Notes::default();
    notes.extend((options.range.is_some() && steps.is_empty()).then(|| Note::MissingSteps(options.missing())));
    let merge = |(processes, own): (Vec<Tracks>, Notes)| {
        all.processes.extend(processes);
        notes.merge(own);
    };
    run.map_hosts(|host| Ok((read_host(host, options, wanted)?, Notes::of_host(host)?)), merge)?;
    all.span = all.processes.iter().flat_map(|process| &process.fine).map(|(span, _)| *span).reduce(Timespan::hull);
    let shown = steps.iter().filter(|step| all.span.is_some_and(|span| span.overlaps(step.extent)));
    all.steps = shown.map(|step| (step.name(), step.extent.begin_ps())).collect();
    if all.processes.iter().all(|process| process.tracks.iter().all(|track| track.marks.is_empty())) {
        notes.explain_no_rows(run, Note::NoEvents, Vec::new());
    }
    Ok(StepTimeline { notes: notes.finish(run), ..all })
}

fn read_host(host: &Host, options: &StepOptions, wanted: Option<Timespan>) -> Result<Vec<Tracks>> {
    let timeline = Timeline::open(host)?;
    let survey = Survey::read(&timeline, options.hints(Keep::Launches))?;
    let mut all = Vec::new();
    let Some(span) = survey.extent().zip(wanted).and_then(|(extent, wanted)| extent.intersection(wanted)) else {
        return Ok(all);
    };
    for process in &survey.processes {
        FoundSteps::with(&survey, process, true, false, |found| {
            let plan = Plan::of_span(found, span, MOST_ITEMS_IN_SPAN);
            let has_label = |gap| plan.has_label(gap);
            let gap_use = GapUse { has_totals: true, is_listed: Some(&has_label), ..GapUse::default() };
            let (mut gaps, tracks) = found.sweep((GapFold::new(found, gap_use), TrackFold { found, plan: &plan }))?;
            all.push(tracks.with_gaps(&mut gaps));
            Ok(())
        })?;
    }
    Ok(all)
}

impl Tracks {
    /// It takes the listed gaps out of `gaps`.
    pub(super) fn with_gaps(mut self, gaps: &mut [DeviceGaps]) -> Self {
        // Both have the selected devices, in order.
        for (track, own) in self.tracks.iter_mut().take_while(|track| track.is_device).zip(gaps) {
            track.gaps = std::mem::take(&mut own.listed);
            track.gaps.sort_by_key(|(span, ..)| *span);
        }
        self
    }

    fn of(Items { mut regions, launches }: Items, plan: &Plan, setting: &Setting, host: Arc<str>) -> Self {
        let Setting { survey, process, .. } = *setting;
        let marks_of = |track: usize, names: &[(Arc<str>, Option<u64>)]| {
            let mut items: Vec<&Item> = regions.iter().flat_map(|region| region.items(track)).collect();
            items.sort_by_key(|item| item.span);
            let mark = |&Item { span, level, class, name, count, busy_ps, launch }| {
                let (name, program_id) = names[name as usize].clone();
                Mark {
                    span,
                    row: level,
                    class,
                    name,
                    program_id,
                    count,
                    busy_ps,
                    launch: launch.and_then(|id| launches.get(&id).copied()),
                }
            };
            items.into_iter().map(mark).collect::<Vec<_>>()
        };
        let mut tracks = Vec::new();
        for device in plan.devices.iter().map(|&device| &process.devices[device]) {
            let names: Vec<_> = survey.timeline.planes[device.plane].with_sites(|sites| {
                sites.iter().map(|site| (site.op.name.as_str().into(), site.op.program_id)).collect()
            });
            let marks = in_rows(marks_of(tracks.len(), &names));
            tracks.push(Track { name: device.id.short_name().into(), is_device: true, marks, gaps: Vec::new() });
        }
        let names: Vec<_> = setting.frames.frames.iter().map(|frame| (frame.label.clone(), None)).collect();
        for id in &plan.threads {
            let line = &survey.timeline.planes[id.plane as usize].plane.lines[id.line as usize];
            let name = if line.name.is_empty() { format!("thread {}", line.id) } else { line.name.clone() };
            let mut marks = marks_of(tracks.len(), &names);
            // The threads of a pool record little but their waits.
            if !setting.classes.may_drive(*id) && marks.iter().all(|mark| mark.class == Activity::Idle) {
                marks.clear();
            }
            tracks.push(Track { name, is_device: false, marks, gaps: Vec::new() });
        }
        let coarse_grain_ps = plan.has_whole_run.then(|| regions.pop()).flatten().map(|whole| whole.grain_ps);
        Self {
            host,
            tracks,
            fine: regions.iter().map(|region| (region.span, region.grain_ps)).collect(),
            coarse_grain_ps,
            devices_left_out: plan.devices_left_out,
            threads_left_out: plan.threads_left_out,
        }
    }
}

/// Gives each op of a device the first row that is free.
fn in_rows(mut marks: Vec<Mark>) -> Vec<Mark> {
    let mut ends_ps = [i64::MIN; MOST_DEVICE_ROWS];
    for mark in &mut marks {
        let row = ends_ps.iter().position(|&end_ps| end_ps <= mark.span.begin_ps()).unwrap_or(MOST_DEVICE_ROWS - 1);
        ends_ps[row] = ends_ps[row].max(mark.span.end_ps());
        mark.row = row as u16;
    }
    marks
}
