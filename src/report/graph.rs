//! One HLO module, as a picture or as text.

use anyhow::Result;

use super::{Printer, Subject};
use crate::convert::{Chosen, GraphOptions, Note, choose_module, focused, graph, op_stats};
use crate::hlo::Module;
use crate::hlo::text::TextOptions;
use crate::render::graph::{Detail, to_dot, to_html, to_svg, write_json};

/// The flags of `hlo-graph`.
#[derive(Clone, Debug)]
pub struct GraphView {
    /// What to write.
    pub format: GraphFormat,
    /// A name, a program id or `name(id)`. Without one, it is the module with the most time.
    pub module: Option<String>,
    /// Only the neighbourhood of this instruction or kernel, or only this computation.
    pub node: Option<String>,
    /// The radius of the neighbourhood.
    pub width: usize,
    /// Whether each fusion is one node.
    pub merges_fusions: bool,
    /// Whether every instruction is drawn, however many there are.
    pub draws_all: bool,
    /// Whether it has whole scopes and paths, layouts and attributes.
    pub shows_metadata: bool,
    /// Whether each node has the backend's settings.
    pub shows_backend_config: bool,
}

/// The forms of an HLO module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphFormat {
    /// Graphviz's language.
    Dot,
    /// A picture. It needs Graphviz.
    Svg,
    /// One offline page. It needs Graphviz.
    Html,
    /// Nodes and edges.
    Json,
    /// HLO text as XLA prints it.
    LongText,
    /// HLO text without signatures, control dependencies and large constants.
    ShortText,
    /// The serialized `HloProto`.
    Proto,
}

impl Default for GraphView {
    fn default() -> Self {
        Self {
            format: GraphFormat::Dot,
            module: None,
            node: None,
            width: 3,
            merges_fusions: false,
            draws_all: false,
            shows_metadata: false,
            shows_backend_config: false,
        }
    }
}

impl GraphView {
    pub(super) fn print(&self, subject: &Subject, printer: Printer) -> Result<()> {
        let run = &subject.run;
        let mut chosen = choose_module(run, self.module.as_deref(), self.node.as_deref())?;
        let notes = std::mem::take(&mut chosen.notes);
        if self.format == GraphFormat::Proto {
            let bytes = chosen.entry.bytes(run)?;
            return printer.write(subject, |out| Ok(out.write_all(&bytes).map(|()| notes)?));
        }
        let module = chosen.entry.decode(run)?;
        let outcome = self.print_module(subject, printer, chosen, &module, notes);
        // Freeing a large module piece by piece takes longer than printing it.
        std::thread::spawn(move || drop(module));
        outcome
    }

    fn print_module(
        &self,
        subject: &Subject,
        printer: Printer,
        chosen: Chosen,
        module: &Module,
        mut notes: Vec<Note>,
    ) -> Result<()> {
        let format = self.format;
        let options = GraphOptions {
            focus: chosen.focus(module),
            width: self.width,
            merges_fusions: self.merges_fusions,
            draws_all: self.draws_all,
        };
        if matches!(format, GraphFormat::LongText | GraphFormat::ShortText) {
            let only = options.focus.map(|_| focused(module, &options));
            let text = TextOptions { is_short: format == GraphFormat::ShortText, shows_metadata: self.shows_metadata };
            notes.extend(module.has_unknown_fields().then_some(Note::UnknownAttributes));
            return printer.write(subject, |out| Ok(module.write_text(text, only.as_deref(), out).map(|()| notes)?));
        }
        let Chosen { entry, stats, .. } = chosen;
        let stats = stats.map_or_else(|| op_stats(&subject.run), Ok)?;
        let graph = graph(module, &entry, &stats, &options);
        notes.retain(|note| !note.distorts_times());
        notes.extend(stats.notes.into_iter().filter(Note::distorts_times));
        let detail = Detail { shows_metadata: self.shows_metadata, shows_backend_config: self.shows_backend_config };
        notes.extend(graph.notes.iter().cloned());
        printer.write(subject, |out| {
            match format {
                GraphFormat::Json => write_json(&graph, detail, &notes, out)?,
                GraphFormat::Svg => out.write_all(to_svg(&graph, detail)?.as_bytes())?,
                GraphFormat::Html => out.write_all(to_html(&graph, detail)?.as_bytes())?,
                _ => out.write_all(to_dot(&graph, detail).as_bytes())?,
            }
            Ok(notes)
        })
    }
}
