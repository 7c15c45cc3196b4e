//! A module's graph as DOT, SVG, HTML or JSON.

mod dot;

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};

use super::cell::Cell;
use super::data;
use super::html::{embedded_json, escape};
use super::table::{Table, column};
use crate::convert::{Edge, EdgeKind, Graph, GraphNode};
use crate::hlo::text::shape_text;
pub(crate) use dot::{Detail, to_dot};

/// Lays the graph out with Graphviz.
pub(crate) fn to_svg(graph: &Graph, detail: Detail) -> Result<String> {
    let started =
        Command::new("dot").arg("-Tsvg").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut dot = started.map_err(|error| {
        anyhow!("cannot run Graphviz's 'dot' ({error}). Install the graphviz package, or use --format dot or json")
    })?;
    let mut input = dot.stdin.take().context("dot has no input")?;
    let source = to_dot(graph, detail);
    // If dot stops reading, its own message says why.
    let output = std::thread::scope(|scope| {
        scope.spawn(move || input.write_all(source.as_bytes()));
        dot.wait_with_output()
    })?;
    ensure!(
        output.status.success(),
        "Graphviz's 'dot' failed ({}): {}",
        output.status,
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8(output.stdout)?)
}

/// One page that needs no network.
pub(crate) fn to_html(graph: &Graph, detail: Detail) -> Result<String> {
    let svg = to_svg(graph, detail)?;
    let drawing = &svg[svg.find("<svg").context("Graphviz's 'dot' wrote no SVG")?..];
    let module = graph.module;
    let drawn: foldhash::HashSet<usize> = graph.nodes.iter().map(|node| node.id).collect();
    let whole_text = |node: &GraphNode| {
        let origin = [module.framework_op(node.id).map(String::from), module.source(node.id)];
        let lines: Vec<String> =
            [module.instruction_text(node.id)].into_iter().chain(origin.into_iter().flatten()).collect();
        serde_json::json!({ "id": node.id, "name": module[node.id].name(), "text": lines.join("\n\n") })
    };
    let first =
        graph.nodes.iter().rev().max_by_key(|node| (node.is_focus, node.time.as_ref().map(|time| time.self_ps)));
    let data = serde_json::json!({
        "nodes": Vec::from_iter(graph.nodes.iter().map(whole_text)),
        "first": first.map(|node| node.id),
        "leftOut": Vec::from_iter((0..module.nodes.len()).filter(|id| !drawn.contains(id)).map(|id| module[id].name())),
    });
    Ok(format!(
        include_str!("page.html"),
        style = include_str!("page.css"),
        data = embedded_json(&data),
        title = escape(&graph.name),
        script = [include_str!("view.js"), include_str!("page.js")].join("\n"),
        drawing = drawing
    ))
}

pub(crate) fn write_json(
    graph: &Graph,
    detail: Detail,
    notes: &[crate::convert::Note],
    out: &mut dyn Write,
) -> Result<()> {
    let module = graph.module;
    let config = |node: &GraphNode| {
        Some(module.backend_config(node.id)).filter(|config| detail.shows_backend_config && !config.is_empty())
    };
    let nodes = [
        column("id", |node: &GraphNode| node.id),
        column("name", |node: &GraphNode| module[node.id].name()),
        column("opcode", |node: &GraphNode| module[node.id].opcode()),
        column("shape", |node: &GraphNode| shape_text(module[node.id].shape(), false).to_string()),
        column("computation", |node: &GraphNode| &module.computations[module[node.id].computation].name),
        column("within", |node: &GraphNode| node.within),
        column("attributes", |node: &GraphNode| Cell::list(module.attribute_texts(node.id))),
        column("framework_op", |node: &GraphNode| module.framework_op(node.id).map(Cell::Text)),
        column("source", |node: &GraphNode| module.source(node.id)),
        column("occurrences", |node: &GraphNode| node.time.as_ref().map(|time| time.occurrences)),
        column("total_ps", |node: &GraphNode| node.time.as_ref().map(|time| time.total_ps)),
        column("self_ps", |node: &GraphNode| node.time.as_ref().map(|time| time.self_ps)),
        column("focus", |node: &GraphNode| node.is_focus),
        column("backend_config", |node: &GraphNode| config(node).map(|config| Cell::Text(crate::xplane::text(config)))),
    ];
    let kind = |edge: &Edge| match edge.kind {
        EdgeKind::Data => "data",
        EdgeKind::Control => "control",
        EdgeKind::Path => "path",
    };
    let edges = [
        column("from", |edge: &Edge| edge.from),
        column("to", |edge: &Edge| edge.to),
        column("kind", move |edge| -> &str { kind(edge) }),
    ];
    let fields = [
        ("module", Cell::from(&graph.name)),
        ("total_ps", graph.total_ps.into()),
        ("nodes", Table::new(&graph.nodes, nodes).to_cell()),
        ("edges", Table::new(&graph.edges, edges).to_cell()),
        ("notes", Cell::list(notes.iter().map(ToString::to_string))),
    ];
    data::write_object(&fields, out)
}
