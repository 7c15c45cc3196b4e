//! One offline page with all that a run shows. Its tables are those of the commands, and its scripts draw the charts.

mod chart_data;
pub(crate) mod diff;
mod markup;
mod op_data;
mod strings;
mod timeline_data;

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use super::findings::wording;
use super::html::escape;
use super::views::trees::Layout;
use super::{Block, Per, Profile, units, views, worded};
use crate::convert::{
    Activity, Branch, Diagnosis, Finding, MOST_DEPTH, Note, Overview, Problem, Share, hosts_of, layers,
};
use markup::{Section, html_of, sentence, top_of, with_code, write_document};
use strings::Strings;

const MOST_ROWS: usize = 40;
const MOST_NOTES: usize = 20;

/// The scripts that every page has, and then those of a run's page. Each may use those before it.
const COMMON_SCRIPTS: [&str; 2] = [include_str!("script/dom.js"), include_str!("script/tables.js")];
const RUN_SCRIPTS: [&str; 11] = [
    include_str!("script/units.js"),
    include_str!("script/plot.js"),
    include_str!("script/details.js"),
    include_str!("script/ops.js"),
    include_str!("script/lanes.js"),
    include_str!("script/timeline.js"),
    include_str!("script/steps.js"),
    include_str!("script/flame.js"),
    include_str!("script/roofline.js"),
    include_str!("script/memory.js"),
    include_str!("script/links.js"),
];

/// The links from a finding to what it rests on.
fn evidence_links(finding: &Finding, diagnosis: &Diagnosis) -> String {
    let section = |title: &str| format!("<a href=#{title}>{title}</a>");
    let op = |name: &str| {
        let place = diagnosis.ops.ops.iter().position(|row| row.op.name == name);
        place.map_or(section("Ops"), |place| format!("<a href=#Ops data-op={place}>The op</a>"))
    };
    let (link, cause) = match &finding.problem {
        Problem::IdleDevices { cause, .. } | Problem::InputBound { cause, .. } => (section("Gaps"), cause.as_ref()),
        Problem::HostStall { cause, .. } => (section("Stacks"), Some(cause)),
        Problem::Straggler { cause, .. } => (section("Devices"), cause.as_ref()),
        Problem::LaunchBound { .. } | Problem::OpByOp { .. } | Problem::HostSync => (section("Gaps"), None),
        Problem::ExposedCommunication { .. } => (section("Collectives"), None),
        Problem::NoDeviceData { .. } | Problem::UnusedDevices { .. } => (section("Devices"), None),
        Problem::MemoryBound { slowest, .. }
        | Problem::CopyOps { slowest, .. }
        | Problem::CostlyLine { slowest, .. }
        | Problem::HostCallbacks { slowest, .. }
        | Problem::MappedOps { slowest, .. }
        | Problem::IrregularOps { slowest, .. } => (op(slowest), None),
        Problem::RebuiltInput { .. } | Problem::EagerSteps { .. } => (section("Stacks"), None),
        Problem::MemoryNearlyFull { .. } => (section("Memory"), None),
        Problem::Hlo(lint) if lint.time_ps.is_none() => (section("Memory"), None),
        Problem::Hlo(lint) => (op(&lint.worst.name), None),
        _ => (section("Timeline"), None),
    };
    let longest = cause.and_then(|cause| Some((cause.longest.start_ps?, cause.longest.duration_ps)));
    let at = longest.map(|(start_ps, duration_ps)| {
        format!("<a href=#Timeline data-start={start_ps} data-duration={duration_ps}>The longest wait</a>")
    });
    link + &at.unwrap_or_default()
}

fn findings(diagnosis: &Diagnosis, profile: &Profile) -> String {
    let card = |finding: &Finding| {
        let stake =
            finding.at_stake_ps.map(|time_ps| format!(" <small>{} at stake</small>", units::time(time_ps as f64)));
        let words = wording(&finding.problem);
        format!(
            "<li><b>{}</b>{}<p>{}</p><p class=links>{}</p><code>{}</code>",
            words.rule,
            stake.unwrap_or_default(),
            with_code(&words.evidence),
            evidence_links(finding, diagnosis),
            escape(&profile.command(words.command))
        )
    };
    let losses = diagnosis.ops.notes.iter().filter(|note| matches!(note, Note::DroppedEvents { .. })).take(1);
    let banners: String =
        losses.map(|note| format!("<p class=banner>{}.</p>", sentence(&worded(note, profile)))).collect();
    let verdict = match diagnosis.findings.as_slice() {
        [] if diagnosis.inventory.planes.iter().all(|plane| plane.events == 0) => {
            let notes = diagnosis.inventory.notes.iter().take(1).map(|note| sentence(&worded(note, profile)));
            format!("<p class=banner>There is nothing to judge: {}.</p>", notes.collect::<String>())
        }
        [] => "<p>No rule found a problem.</p>".into(),
        all => format!("<ol class=cards>{}</ol>", all.iter().map(card).collect::<String>()),
    };
    banners + &verdict
}

fn notes(diagnosis: &Diagnosis, profile: &Profile) -> Result<String> {
    let mut notes = Vec::new();
    for note in [&diagnosis.steps.notes, &diagnosis.ops.notes, &diagnosis.memory.notes].into_iter().flatten() {
        notes.extend((!notes.contains(&note)).then_some(note));
    }
    let more = notes.len().checked_sub(MOST_NOTES + 1).map(|more| format!("… and {} more notes", more + 1));
    let texts = notes.into_iter().take(MOST_NOTES).map(|note| worded(note, profile)).chain(more);
    html_of(&Vec::from_iter(texts.map(Block::Paragraph)))
}

/// The parts that come first have the first call on the room for names.
fn data(overview: &Overview, profile: &Profile) -> Value {
    let Diagnosis { steps, ops, memory, inventory, .. } = &overview.diagnosis;
    let mut strings = Strings::new();
    strings.allow(0.2);
    let mut data = json!({
        "classes": Activity::ALL.map(Activity::name),
        "perfetto": profile.command("export -o timeline.pftrace"),
        "hosts": inventory.hosts.len(),
        "mostDepth": MOST_DEPTH,
        "steps": chart_data::steps(steps, &mut strings),
        "memory": chart_data::memory(memory, &mut strings),
        "flames": chart_data::flames(ops, &overview.stacks, &mut strings),
        "roofline": op_data::roofline(ops),
    });
    strings.allow(0.45);
    data["timeline"] = timeline_data::timeline(&overview.timelines, &mut strings).into();
    strings.allow(0.6);
    data["hlo"] = json!(op_data::hlo(overview, &mut strings));
    strings.allow(1.0);
    data["ops"] = op_data::ops(overview, &mut strings).into();
    data["strings"] = strings.into_texts().into();
    data
}

fn sections(overview: &Overview, layers: &[Branch<Share>], data: &Value, profile: &Profile) -> Result<Vec<Section>> {
    let diagnosis = &overview.diagnosis;
    let Diagnosis { steps, ops, memory, .. } = diagnosis;
    let per = Per(None);
    let layout = Layout { per, will_be_sorted: false };
    // A script fills the place of a chart that has anything to show.
    let chart = |id: &str, items: &Value| {
        if items.as_array().is_some_and(|items| !items.is_empty()) {
            format!("<div id={id}></div>")
        } else {
            String::new()
        }
    };
    let has_layers = layers.iter().any(|layer| !layer.name.starts_with('(') || layer.sums.phase_ps[..3] != [0; 3]);
    let hosts = hosts_of(ops);
    let members = [(&steps.hosts, "hosts"), (&steps.devices, "devices")]
        .map(|(members, noun)| views::steps::ranked_members(members, noun));
    let members: Vec<Block> = members.into_iter().flatten().collect();
    let devices = [
        top_of(
            views::ops::by_host(ops, per, if hosts.len() > 1 { &hosts } else { &[] }),
            MOST_ROWS,
            "xprof op-stats --by host --top all",
        )?,
        top_of(views::ops::by_device(ops, per), MOST_ROWS, "xprof op-stats --by device --top all")?,
        if members.is_empty() { String::new() } else { "<h3>In a usual step</h3>".to_owned() + &html_of(&members)? },
    ];
    let details = views::memory::Details::of(memory, &Default::default());
    let all = [
        ("Findings", findings(diagnosis, profile)),
        (
            "Steps",
            html_of(&views::verdict::headline(steps))?
                + &chart("step-chart", &data["steps"]["bars"])
                + &html_of(&views::steps::kinds(steps))?,
        ),
        ("Timeline", chart("timeline", &data["timeline"])),
        (
            "Gaps",
            top_of(views::gaps::by_gap(ops, &overview.gaps, per), MOST_ROWS, "xprof op-stats --by gap --top all")?,
        ),
        ("Ops", html_of(&Vec::from_iter(views::ops::coverage_sentence(ops)))? + &chart("op-table", &data["ops"])),
        (
            "Layers",
            top_of(
                views::trees::by_layer(ops, if has_layers { layers } else { &[] }, layout),
                2 * MOST_ROWS,
                "xprof op-stats --by layer --top all",
            )?,
        ),
        ("Stacks", chart("flame-graph", &data["flames"])),
        (
            if overview.collectives.is_empty() { "Transfers" } else { "Collectives" },
            top_of(
                views::collectives::by_collective(ops, &overview.collectives, per),
                MOST_ROWS,
                "xprof op-stats --by collective --top all",
            )?,
        ),
        ("Roofline", chart("roofline", &data["roofline"]["dots"])),
        ("Devices", devices.concat()),
        (
            "Memory",
            chart("memory-chart", &data["memory"]["allocators"])
                + &top_of(views::memory::by_allocator(memory, &details), MOST_ROWS, "xprof memory --top all")?,
        ),
        ("Notes", notes(diagnosis, profile)?),
    ];
    Ok(all.into_iter().map(|(title, html)| Section { title, html }).collect())
}

/// `run_name` is what the user calls the run.
pub(crate) fn write(overview: &Overview, run_name: &str, profile: &Profile, out: &mut dyn Write) -> Result<()> {
    let inventory = &overview.diagnosis.inventory;
    let models: Vec<String> = overview.hardware.iter().map(|(model, count)| format!("{count} × {model}")).collect();
    let hardware = if models.is_empty() { "the host alone".into() } else { models.join(", ") };
    let title = format!("{}{run_name} on {hardware}", if overview.is_slice { "A slice of " } else { "" });
    let banner = "<p class=banner>This page covers only a part of the capture, and every figure is of that part.</p>";
    let intro = html_of(&views::inspect::hosts(inventory))? + if overview.is_slice { banner } else { "" };
    let (data, layers) =
        rayon::join(|| data(overview, profile), || layers(&overview.diagnosis.ops, &Default::default()));
    let scripts = [COMMON_SCRIPTS.as_slice(), &RUN_SCRIPTS].concat();
    write_document(&title, &intro, &sections(overview, &layers, &data, profile)?, &data, &scripts, out)
}
