//! `step-events --timeline`: the lanes of the page, in characters.

use std::io::Write;

use anstyle::Style;
use anyhow::Result;
use unicode_width::UnicodeWidthStr;

use super::names::{box_label, cut, printable};
use super::table::{Table, column};
use super::units::{self, counted, some_of};
use super::{Format, Options, Report, stack};
use crate::convert::{Activity, Mark, StepTimeline, Track, Tracks};
use crate::xplane::Timespan;

const WIDTH_WITHOUT_TERMINAL: usize = 120;
const NAME_CELLS: usize = 14;
const LEAST_LANE_CELLS: usize = 20;
/// A box of fewer cells has no room for a name.
const LEAST_NAMED_CELLS: usize = 5;
/// This many of the longest gaps are listed under the lanes, with their whole causes.
const LISTED_GAPS: usize = 5;

/// From instants to the cells of a lane.
#[derive(Clone, Copy)]
struct Scale {
    span: Timespan,
    cells: usize,
}

impl Scale {
    fn place(self, at_ps: i64) -> f64 {
        let share = (at_ps as f64 - self.span.begin_ps() as f64) / self.span.duration_ps().max(1) as f64;
        share.clamp(0.0, 1.0) * self.cells as f64
    }

    /// Each cell has the class that fills most of it, if anything does.
    fn classes<'m>(self, marks: impl Iterator<Item = &'m Mark>) -> Vec<Option<Activity>> {
        let mut filled = vec![[0.0; Activity::ALL.len()]; self.cells];
        for mark in marks {
            let [from, to] = [mark.span.begin_ps(), mark.span.end_ps()].map(|at_ps| self.place(at_ps));
            for (cell, by_class) in filled.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
                by_class[mark.class as usize] += to.min(cell as f64 + 1.0) - from.max(cell as f64);
            }
        }
        let largest = |by_class: [f64; 10]| {
            let class =
                Activity::ALL.into_iter().max_by(|a, b| by_class[*a as usize].total_cmp(&by_class[*b as usize]))?;
            (by_class[class as usize] > 0.0).then_some(class)
        };
        filled.into_iter().map(largest).collect()
    }

    /// A row in which each span that has room is a box with its name, over the glyphs of `classes`.
    fn row<'n>(
        self,
        classes: &[Option<Activity>],
        named: impl Iterator<Item = (Timespan, &'n str, Activity)>,
        label: fn(&str, usize) -> String,
        has_color: bool,
    ) -> String {
        let style = |class: Activity| if has_color { stack::style(stack::glyph(class)) } else { Style::new() };
        let painted = |text: &str, class| format!("{}{text}{:#}", style(class), style(class));
        let glyphs = |cells: &[Option<Activity>]| -> String {
            let run = |same: &[Option<Activity>]| {
                same[0].map_or(" ".repeat(same.len()), |class| {
                    painted(&stack::glyph(class).to_string().repeat(same.len()), class)
                })
            };
            cells.chunk_by(PartialEq::eq).map(run).collect()
        };
        let mut row = String::new();
        let mut drawn = 0;
        for (span, name, class) in named {
            let from = (self.place(span.begin_ps()).round() as usize).max(drawn);
            let to = self.place(span.end_ps()).round() as usize;
            if to >= from + LEAST_NAMED_CELLS {
                let room = to - from - 2;
                let name = label(&printable(name), room);
                row += &glyphs(&classes[drawn..from]);
                row += &painted(&format!("[{name}{}]", "─".repeat(room.saturating_sub(name.width()))), class);
                drawn = to;
            }
        }
        (row + &glyphs(&classes[drawn..])).trim_end().into()
    }

    /// The rows of a track that have anything to show. A device has its classes, its ops by name, and its gaps.
    fn rows(self, track: &Track, has_color: bool) -> Vec<String> {
        let depth = track.marks.iter().map(|mark| mark.row + 1).max().unwrap_or(0);
        let blank = vec![None; self.cells];
        let mut rows = Vec::new();
        if track.is_device {
            rows.push(self.row(&self.classes(track.marks.iter()), std::iter::empty(), box_label, has_color));
        }
        for row in 0..depth {
            let marks = track.marks.iter().filter(|mark| mark.row == row);
            let named = marks.clone().filter(|mark| mark.count == 1).map(|mark| (mark.span, &*mark.name, mark.class));
            // Deep in a stack, a row of nothing but glyphs would say no more than the one above it.
            let behind = if track.is_device || row > 0 { blank.clone() } else { self.classes(marks) };
            rows.push(self.row(&behind, named, box_label, has_color));
        }
        let gaps = track.gaps.iter().map(|(span, cause, class)| (*span, cause.as_str(), *class));
        rows.push(self.row(&blank, gaps, gap_label, has_color));
        rows.retain(|row| !row.is_empty());
        rows
    }
}

fn gap_label(cause: &str, cells: usize) -> String {
    const START: &str = "idle: ";
    match cells.checked_sub(START.len()).filter(|&room| room >= LEAST_NAMED_CELLS) {
        Some(room) => format!("{START}{}", box_label(cause, room)),
        None => box_label("idle", cells),
    }
}

pub(crate) fn write_lanes(timeline: &StepTimeline, options: &Options, out: &mut dyn Write) -> Result<()> {
    let Some(span) = timeline.span else { return Ok(()) };
    let cells = options.width.unwrap_or(WIDTH_WITHOUT_TERMINAL).saturating_sub(NAME_CELLS + 1).max(LEAST_LANE_CELLS);
    let scale = Scale { span, cells };
    let has_color = options.color && options.format == Format::Text;
    let mut names: Vec<&String> = timeline.steps.iter().map(|(name, _)| name).collect();
    // Steps without numbers all have the name of their kind.
    names.dedup();
    let steps = some_of(names).map_or(String::new(), |names| format!(", in {names}"));
    let [start, length, cell] =
        [span.begin_ps() as f64, span.duration_ps() as f64, span.duration_ps() as f64 / cells as f64].map(units::time);
    let mut lines = vec![format!("{length} from {start}{}. A character is {cell}.", printable(&steps))];
    for process in &timeline.processes {
        lines.push(String::new());
        lines.extend((timeline.processes.len() > 1).then(|| printable(&process.host).into_owned()));
        for track in &process.tracks {
            for (nth, row) in scale.rows(track, has_color).into_iter().enumerate() {
                let name =
                    if nth == 0 { cut(&printable(&track.name), NAME_CELLS, NAME_CELLS / 2) } else { String::new() };
                lines.push(format!("{name}{} {row}", " ".repeat(NAME_CELLS.saturating_sub(name.width()))));
            }
        }
        lines.extend(left_out(process).map(|left_out| format!("… and {left_out} (--device picks devices)")));
    }
    let marks = || timeline.processes.iter().flat_map(|process| &process.tracks).flat_map(|track| &track.marks);
    let used = Activity::ALL.into_iter().filter(|&class| marks().any(|mark| mark.class == class));
    lines.extend([
        String::new(),
        Vec::from_iter(used.map(|class| format!("{} {}", stack::glyph(class), class.name()))).join("  "),
    ]);
    lines.extend(longest_gaps(timeline));
    // Four spaces make a block of code, whatever the names hold.
    let indent = if options.format == Format::Markdown { "    " } else { "" };
    Ok(lines.iter().try_for_each(|line| writeln!(out, "{indent}{line}"))?)
}

/// The devices and threads of a process that have no lane.
pub(super) fn left_out(process: &Tracks) -> Option<String> {
    let counts = [(process.devices_left_out, "more device"), (process.threads_left_out, "quieter thread")];
    let parts: Vec<String> =
        counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(count, noun)).collect();
    (!parts.is_empty()).then(|| parts.join(" and "))
}

fn longest_gaps(timeline: &StepTimeline) -> Vec<String> {
    let tracks = timeline.processes.iter().flat_map(|process| &process.tracks);
    let mut gaps: Vec<_> = tracks.flat_map(|track| track.gaps.iter().map(move |gap| (&track.name, gap))).collect();
    gaps.sort_by_key(|(_, (span, ..))| std::cmp::Reverse(span.duration_ps()));
    let line = |(device, (span, cause, _)): (&String, &(Timespan, String, Activity))| {
        let [length, start] = [span.duration_ps() as f64, span.begin_ps() as f64].map(units::time);
        printable(&format!("{device} is idle for {length} from {start}: {cause}")).into_owned()
    };
    gaps.into_iter().take(LISTED_GAPS).map(line).collect()
}

/// A mark, or a gap, with its process and its track.
pub(crate) struct Row<'r> {
    host: &'r str,
    track: &'r str,
    span: Timespan,
    name: &'r str,
    class: Activity,
    mark: Option<&'r Mark>,
}

pub(crate) fn rows(timeline: &StepTimeline) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    for process in &timeline.processes {
        for track in &process.tracks {
            let row =
                |span, name, class, mark| Row { host: &process.host, track: &track.name, span, name, class, mark };
            rows.extend(track.marks.iter().map(|mark| row(mark.span, &*mark.name, mark.class, Some(mark))));
            rows.extend(track.gaps.iter().map(|(span, cause, class)| row(*span, cause, *class, None)));
        }
    }
    rows
}

/// The same for programs.
pub(crate) fn report<'r>(timeline: &'r StepTimeline, rows: &'r [Row<'r>]) -> Report<'r> {
    let columns = [
        column("host", |row: &Row| row.host),
        column("lane", |row: &Row| row.track),
        column("is_gap", |row: &Row| row.mark.is_none()),
        column("depth", |row: &Row| row.mark.map(|mark| u32::from(mark.row))),
        column("name", |row: &Row| row.name),
        column("class", |row: &Row| row.class.name()),
        column("start_ps", |row: &Row| row.span.begin_ps()),
        column("duration_ps", |row: &Row| row.span.duration_ps()),
        column("occurrences", |row: &Row| row.mark.map_or(1, |mark| mark.count)),
        column("launch_ps", |row: &Row| row.mark.and_then(|mark| Some(mark.launch?.1))),
    ];
    let count = |of: fn(&Tracks) -> usize| timeline.processes.iter().map(of).sum::<usize>();
    Report::new(Table::new(rows, columns), &timeline.notes)
        .total("devices_left_out", count(|process| process.devices_left_out))
        .total("threads_left_out", count(|process| process.threads_left_out))
}
