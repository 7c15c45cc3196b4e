//! Graphviz's language. The hotter a node, the redder and larger it is.

use std::fmt::Write;

use foldhash::HashMap;

use crate::convert::{EdgeKind, Graph, GraphNode};
use crate::hlo::NodeId;
use crate::hlo::text::shape_text;
use crate::render::html;
use crate::render::names::cut;
use crate::render::units;

/// A node shows the values of this many of the constants that are folded into it.
const MOST_SHOWN_CONSTANTS: usize = 3;

/// What nodes show beyond the usual.
#[derive(Clone, Copy, Default)]
pub(crate) struct Detail {
    /// The whole framework name and source path, the layout, and every attribute.
    pub shows_metadata: bool,
    pub shows_backend_config: bool,
}

/// The most characters in a line of a label.
const LINE_WIDTH: usize = 44;
const DETAIL_WIDTH: usize = 72;
const GREY: &str = "#555555";

/// Graphviz reads a backslash as the start of a placeholder, even within HTML.
fn escape(text: &str) -> String {
    html::escape(text).replace('\\', "\\\\")
}

fn styled(text: &str, points: f64, color: &str) -> String {
    format!("<font point-size=\"{points:.0}\" color=\"{color}\">{} </font>", escape(text))
}

fn mix(from: [f64; 3], to: [f64; 3], heat: f64) -> String {
    from.iter()
        .zip(to)
        .fold("#".into(), |color, (from, to)| format!("{color}{:02x}", (from + (to - from) * heat).round() as u8))
}

struct Writer<'g> {
    graph: &'g Graph<'g>,
    detail: Detail,
    /// The nodes that are drawn within each instruction, and under `None` those at the top.
    members: HashMap<Option<NodeId>, Vec<&'g GraphNode>>,
    /// The instructions that have drawn nodes within them, drawn or not, in each such instruction.
    clusters: HashMap<Option<NodeId>, Vec<NodeId>>,
    hottest_ps: u128,
    out: String,
}

pub(crate) fn to_dot(graph: &Graph, detail: Detail) -> String {
    let module = graph.module;
    let hottest_ps =
        graph.nodes.iter().filter_map(|node| node.time.as_ref()).map(|time| time.self_ps).max().unwrap_or(0);
    let mut writer = Writer {
        graph,
        detail,
        members: HashMap::default(),
        clusters: HashMap::default(),
        hottest_ps,
        out: String::new(),
    };
    let outer: HashMap<NodeId, Option<NodeId>> = graph.nodes.iter().map(|node| (node.id, node.within)).collect();
    let mut known = foldhash::HashSet::default();
    for node in &graph.nodes {
        if let Some(caller) = node.within.filter(|&caller| known.insert(caller)) {
            writer.clusters.entry(outer.get(&caller).copied().flatten()).or_default().push(caller);
        }
    }
    for node in &graph.nodes {
        // An opened fusion stands at the foot of its own cluster.
        let is_foot = known.contains(&node.id) && module[node.id].fused().is_some();
        writer.members.entry(if is_foot { Some(node.id) } else { node.within }).or_default().push(node);
    }
    let measured = graph.total_ps.map(|total_ps| format!("{} measured on all devices", units::time(total_ps as f64)));
    let lines =
        measured.into_iter().chain(graph.notes.iter().map(ToString::to_string)).map(|line| styled(&line, 12.0, GREY));
    let title = [format!("<b>{}</b>", styled(&graph.name, 18.0, "black"))]
        .into_iter()
        .chain(lines)
        .collect::<Vec<_>>()
        .join("<br/>");
    writer.line(format_args!("digraph hlo {{\ngraph [label=<{title}>, labelloc=t, tooltip=\" \", fontname=Helvetica, nodesep=0.25, ranksep=0.35, newrank=true];"));
    writer.line(format_args!(
        "node [shape=box, style=\"filled,rounded\", fontname=Helvetica, margin=\"0.1,0.05\", height=0.3];"
    ));
    writer.line(format_args!("edge [color=\"#888888\", arrowsize=0.7];"));
    writer.write_within(None);
    for edge in &graph.edges {
        let style = match edge.kind {
            EdgeKind::Data => "",
            EdgeKind::Control => " [style=dotted]",
            EdgeKind::Path => " [style=dashed]",
        };
        writer.line(format_args!("n{} -> n{}{style};", edge.from, edge.to));
    }
    writer.out + "}\n"
}

impl Writer<'_> {
    fn line(&mut self, text: std::fmt::Arguments) {
        let _ = writeln!(self.out, "{text}");
    }

    fn write_within(&mut self, caller: Option<NodeId>) {
        for node in self.members.remove(&caller).unwrap_or_default() {
            self.write_node(node);
        }
        for inner in self.clusters.remove(&caller).unwrap_or_default() {
            let node = &self.graph.module[inner];
            let title = format!("{} {}", node.opcode(), cut(node.name(), LINE_WIDTH, LINE_WIDTH / 2));
            let (label, fill) = match node.fused() {
                Some(_) => ("\"\"".into(), "#f4f6fb"),
                None => (format!("<{}>", styled(&title, 13.0, GREY)), "#f5faf3"),
            };
            self.line(format_args!("subgraph cluster_{inner} {{\ngraph [label={label}, style=\"filled,rounded\", color=\"#b8c0d0\", fillcolor=\"{fill}\"];"));
            self.write_within(Some(inner));
            self.line(format_args!("}}"));
        }
    }

    fn write_node(&mut self, drawn: &GraphNode) {
        let (module, id, Detail { shows_metadata, shows_backend_config }) = (self.graph.module, drawn.id, self.detail);
        let node = &module[id];
        // The root lifts the lukewarm nodes out of the white.
        let heat = drawn.time.as_ref().map_or(0.0, |time| (time.self_ps as f64 / self.hottest_ps.max(1) as f64).sqrt());
        let points = 11.0 + 9.0 * heat;
        let mut lines =
            vec![format!("<b>{}</b>", styled(&cut(node.name(), LINE_WIDTH, LINE_WIDTH / 2), points, "black"))];
        let what = match module.value_text(id) {
            Some(value) => format!("{}({value})", node.opcode()),
            None if !node.proto.custom_call_target.is_empty() => {
                format!("{} {}", node.opcode(), node.proto.custom_call_target)
            }
            None => module.category(id),
        };
        let shape = shape_text(node.shape(), shows_metadata).to_string();
        // The name often says what the node is already, as that of `add.3` does.
        let what = Some(what).filter(|what| what != node.opcode() || !node.name().starts_with(what));
        let width = if shows_metadata { DETAIL_WIDTH } else { LINE_WIDTH };
        lines.extend(what.iter().chain([&shape]).map(|text| styled(&cut(text, width, LINE_WIDTH - 8), 10.0, "black")));
        if let Some(time) = &drawn.time {
            let share = units::percent(time.self_ps as f64 / self.graph.total_ps.unwrap_or(0).max(1) as f64);
            let nested = if time.total_ps > time.self_ps {
                format!(" of {}", units::time(time.total_ps as f64))
            } else {
                String::new()
            };
            let text = format!(
                "{} ({share}){nested} ×{}",
                units::time(time.self_ps as f64),
                units::count(time.occurrences.into())
            );
            lines.push(format!("<b>{}</b>", styled(&text, points, "#7a0000")));
        }
        let scope = module.framework_op(id).unwrap_or_default();
        let source = module.source(id).unwrap_or_default();
        let mut details: Vec<String> = drawn
            .constants
            .iter()
            .take(MOST_SHOWN_CONSTANTS)
            .map(|&constant| {
                format!("{} = {}", module[constant].name(), module.value_text(constant).unwrap_or_default())
            })
            .collect();
        let reducer = node.callees.first().filter(|_| node.fused().is_none() && !node.is_control_flow());
        details.extend(reducer.map(|&callee| format!("applies {}", module[module.computations[callee].root].opcode())));
        if shows_metadata {
            details.extend(module.attribute_texts(id).into_iter().chain([scope.to_string(), source.clone()]));
        } else {
            details
                .extend([cut(&scope, LINE_WIDTH, 0), source.rsplit(['/', '\\']).next().unwrap_or_default().to_owned()]);
            for text in details.iter_mut() {
                *text = cut(text, LINE_WIDTH, LINE_WIDTH / 2);
            }
        }
        details.extend(shows_backend_config.then(|| crate::xplane::text(module.backend_config(id)).into_owned()));
        for text in &details {
            let letters: Vec<char> = text.chars().collect();
            lines.extend(letters.chunks(DETAIL_WIDTH).map(|line| styled(&String::from_iter(line), 9.0, GREY)));
        }
        let fill = match node.opcode() {
            "parameter" if drawn.time.is_none() => "#e4eefa".into(),
            _ if drawn.time.is_none() => "#ffffff".into(),
            _ => mix([255.0, 250.0, 225.0], [255.0, 120.0, 95.0], heat),
        };
        let (border, width) =
            if drawn.is_focus { ("#1560d0".into(), 3) } else { (mix([150.0; 3], [170.0, 0.0, 0.0], heat), 1) };
        let tooltip = escape(&cut(&[node.name(), &scope, &source].join(" "), 1000, 500));
        self.line(format_args!(
            "n{id} [label=<{}>, tooltip=\"{tooltip}\", fillcolor=\"{fill}\", color=\"{border}\", penwidth={width}];",
            lines.join("<br/>")
        ));
    }
}
