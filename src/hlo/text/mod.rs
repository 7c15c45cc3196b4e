//! A module as XLA prints it.

mod attributes;
mod literal;
mod metadata;
mod shape;
mod sharding;
mod syntax;

use std::fmt::{self, Display, Formatter, Write as _};
use std::io::Write;

use rayon::prelude::*;

use super::element::PRED;
use super::module::{Module, NodeId};
pub use shape::shape_text;
use syntax::{indexed, json_or_quoted, list, name, quoted, set};

/// How to print.
#[derive(Clone, Copy, Debug, Default)]
pub struct TextOptions {
    /// Leaves out the `%` of names, signatures, control dependencies and the values of large constants.
    pub is_short: bool,
    /// Adds each instruction's metadata, and the tables of source locations.
    pub shows_metadata: bool,
}

struct Printer<'m> {
    module: &'m Module,
    options: TextOptions,
}

/// A thread prints this many instructions at a time.
const CHUNK_LINES: usize = 1024;

enum Line {
    Opening(usize),
    Instruction(NodeId),
    Closing(usize),
}

impl Module {
    /// Prints the module, or without its header just the instructions that `only` marks.
    pub fn write_text(&self, options: TextOptions, only: Option<&[bool]>, out: &mut dyn Write) -> std::io::Result<()> {
        let printer = Printer { module: self, options };
        let mut lines = Vec::new();
        if only.is_none() {
            write!(out, "{}\n\n", fmt::from_fn(|out| printer.header(out)))?;
        }
        for index in self.computation_order().into_iter().filter(|&index| !printer.is_inlined(index)) {
            let computation = &self.computations[index];
            let order = computation.schedule.as_ref().unwrap_or(&computation.post_order);
            let mut wanted = order.iter().filter(|&&id| only.is_none_or(|only| only[id])).peekable();
            if wanted.peek().is_some() {
                lines.push(Line::Opening(index));
                lines.extend(wanted.map(|&id| Line::Instruction(id)).chain([Line::Closing(index)]));
            }
        }
        let print = |lines: &[Line]| {
            let mut text = String::with_capacity(128 * lines.len());
            lines
                .iter()
                .try_for_each(|line| writeln!(text, "{}", fmt::from_fn(|out| printer.line(line, out))))
                .map(|()| text)
        };
        for lines in lines.chunks(8 * CHUNK_LINES * rayon::current_num_threads()) {
            for text in lines.par_chunks(CHUNK_LINES).map(print).collect::<Vec<_>>() {
                out.write_all(text.map_err(std::io::Error::other)?.as_bytes())?;
            }
        }
        Ok(())
    }

    /// An instruction's line, and under a fusion's the lines of what it fuses.
    pub fn instruction_text(&self, id: NodeId) -> String {
        let printer = Printer { module: self, options: TextOptions { is_short: true, shows_metadata: false } };
        let line = |id: NodeId| fmt::from_fn(|out| printer.instruction(id, out)).to_string();
        let fused = self[id].fused().into_iter().flat_map(|fused| &self.computations[fused].post_order);
        std::iter::once(line(id)).chain(fused.map(|&inner| format!("  {}", line(inner)))).collect::<Vec<_>>().join("\n")
    }

    /// An instruction's own attributes, as in `dimensions={0}`, without its calls, sharding and backend settings.
    pub fn attribute_texts(&self, id: NodeId) -> Vec<String> {
        attributes::each(self, id).map(|attribute| attribute.to_string()).collect()
    }

    /// What stands in the brackets of a parameter or a constant, with a large value left out.
    pub fn value_text(&self, id: NodeId) -> Option<String> {
        let printer = Printer { module: self, options: TextOptions { is_short: true, shows_metadata: false } };
        matches!(self[id].opcode(), "parameter" | "constant")
            .then(|| fmt::from_fn(|out| printer.operands(id, out)).to_string())
    }

    /// Whether the module or an instruction has attributes that the text shows only by their field numbers.
    pub fn has_unknown_fields(&self) -> bool {
        !self.unknown_fields.is_empty() || self.nodes.iter().any(|node| !node.proto.unknown_fields.is_empty())
    }
}

impl Printer<'_> {
    fn name<'n>(&self, text: &'n str) -> impl Display + use<'n> {
        name(text, !self.options.is_short)
    }

    fn header(&self, out: &mut Formatter) -> fmt::Result {
        let header = &self.module.header;
        write!(out, "HloModule {}", name(&header.name, false))?;
        if header.schedule.is_some() {
            out.write_str(", is_scheduled=true")?;
        }
        if let Some(aliases) = header.input_output_alias.as_ref().filter(|aliases| !aliases.entries.is_empty()) {
            let entries = list(&aliases.entries, ", ", |entry, out| {
                let kind = if entry.kind == 2 { "must-alias" } else { "may-alias" };
                write!(
                    out,
                    "{}: ({}, {}, {kind})",
                    set(&entry.output_shape_index),
                    entry.parameter_number,
                    set(&entry.parameter_shape_index)
                )
            });
            write!(out, ", input_output_alias={{ {entries} }}")?;
        }
        if let Some(donors) = header.buffer_donor.as_ref().filter(|donors| !donors.entries.is_empty()) {
            let entries = list(&donors.entries, ", ", |entry, out| {
                write!(out, "({}, {})", entry.parameter_number, set(&entry.parameter_shape_index))
            });
            write!(out, ", buffer_donor={{ {entries} }}")?;
        }
        if let Some(program) = &header.host_program_shape {
            let parameters = indexed(&program.parameters, true, |shape, out| shape::entry_shape(shape).fmt(out));
            write!(
                out,
                ", entry_computation_layout={{({parameters})->{}}}",
                list(&program.result, "", |shape, out| shape::entry_shape(shape).fmt(out))
            )?;
        }
        attributes::frontend(header.frontend_attributes.as_ref(), out)?;
        unknown_fields(&self.module.unknown_fields, out)?;
        header
            .stack_frame_index
            .iter()
            .filter(|_| self.options.shows_metadata)
            .try_for_each(|tables| metadata::tables(tables, out))
    }

    /// Whether a computation is just one instruction on its parameters, which its `async-start` stands for.
    fn is_inlined(&self, index: usize) -> bool {
        let module = self.module;
        let computation = &self.module.computations[index];
        computation.caller.is_some_and(|caller| module[caller].opcode() == "async-start")
            && computation.nodes.clone().all(|id| id == computation.root || module[id].opcode() == "parameter")
    }

    fn line(&self, line: &Line, out: &mut Formatter) -> fmt::Result {
        let module = self.module;
        match *line {
            Line::Opening(index) => {
                let computation = &module.computations[index];
                write!(
                    out,
                    "{}{} ",
                    if module.entry == Some(index) { "ENTRY " } else { "" },
                    self.name(&computation.name)
                )?;
                if !self.options.is_short {
                    let parameters = module.parameters(index);
                    let parameters = list(&parameters, ", ", |&id, out| {
                        write!(out, "{}: {}", name(module[id].name(), false), shape_text(module[id].shape(), false))
                    });
                    write!(out, "({parameters}) -> {} ", shape_text(module[computation.root].shape(), false))?;
                }
                out.write_str("{")
            }
            Line::Instruction(id) => self.instruction(id, out),
            Line::Closing(index) => match module.computations[index].execution_thread.as_str() {
                "" | "main" => out.write_str("}\n"),
                thread => writeln!(out, "}}, execution_thread={}", quoted(thread.as_bytes())),
            },
        }
    }

    fn instruction(&self, id: NodeId, out: &mut Formatter) -> fmt::Result {
        let module = self.module;
        let node = &self.module[id];
        let root = if module.computations[node.computation].root == id { "ROOT " } else { "" };
        let own_attributes =
            || attributes::each(module, id).map(|attribute| format!(", {attribute}")).collect::<String>();
        let [shape, shared_attributes] =
            node.proto.texts.get_or_init(|| [shape_text(node.shape(), true).to_string(), own_attributes()]);
        write!(out, "  {root}{} = {shape} ", self.name(node.name()))?;
        let inlined = module.wrapped(id).filter(|&wrapped| self.is_inlined(module[wrapped].computation));
        match inlined {
            Some(_) => name(&module.category(id), false).fmt(out)?,
            None => name(node.opcode(), false).fmt(out)?,
        }
        write!(out, "({})", fmt::from_fn(|out| self.operands(id, out)))?;
        // Whether a comparison's type is printed depends on its operands.
        if node.proto.comparison_type.is_empty() {
            out.write_str(shared_attributes)?
        } else {
            out.write_str(&own_attributes())?
        }
        match inlined {
            Some(wrapped) if node.opcode() == "async-start" => {
                attributes::each(module, wrapped).try_for_each(|attribute| write!(out, ", {attribute}"))?;
                self.calls(wrapped, out)?;
                self.placement(
                    wrapped,
                    node.proto.frontend_attributes.as_ref().is_none_or(|own| own.map.is_empty()),
                    out,
                )?;
            }
            _ if matches!(node.opcode(), "async-update" | "async-done") => {}
            _ => self.calls(id, out)?,
        }
        self.placement(id, true, out)?;
        node.metadata
            .iter()
            .filter(|_| self.options.shows_metadata)
            .try_for_each(|data| metadata::of_instruction(module, data, out))?;
        if let config @ [_, ..] = module.backend_config(id) {
            // XLA has dropped this setting, which older modules store as an empty list.
            let config = json_or_quoted(config).to_string().replace("\"wait_on_operation_queues\":[],", "");
            write!(out, ", backend_config={config}")?;
        }
        unknown_fields(&node.proto.unknown_fields, out)
    }

    fn operands(&self, id: NodeId, out: &mut Formatter) -> fmt::Result {
        let node = &self.module[id];
        match (node.opcode(), &node.proto.literal) {
            ("parameter", _) => node.proto.parameter_number.fmt(out),
            ("constant", Some(value))
                if !self.options.is_short || (!node.shape().is_tuple() && node.shape().elements() <= 10.0) =>
            {
                literal::write(value, false, out)
            }
            ("constant", _) => out.write_str("{...}"),
            _ => indexed(&node.operands, !self.options.is_short, |&operand, out| {
                self.name(self.module[operand].name()).fmt(out)
            })
            .fmt(out),
        }
    }

    fn calls(&self, id: NodeId, out: &mut Formatter) -> fmt::Result {
        let module = self.module;
        let node = &self.module[id];
        let callee = |&index: &usize| self.name(&module.computations[index].name);
        let all = list(&node.callees, ", ", |index, out| callee(index).fmt(out));
        let is_boolean =
            || node.operands.first().is_some_and(|&selector| module[selector].shape().element_type == PRED);
        match (node.opcode(), node.callees.as_slice()) {
            (_, []) => Ok(()),
            ("while", [body, condition]) => write!(out, ", condition={}, body={}", callee(condition), callee(body)),
            ("select-and-scatter", [select, scatter]) => {
                write!(out, ", select={}, scatter={}", callee(select), callee(scatter))
            }
            ("conditional", [yes, no]) if is_boolean() => {
                write!(out, ", true_computation={}, false_computation={}", callee(yes), callee(no))
            }
            ("conditional", _) => write!(out, ", branch_computations={{{all}}}"),
            ("custom-call", _) => write!(out, ", called_computations={{{all}}}"),
            (
                "call" | "map" | "reduce" | "reduce-window" | "scatter" | "sort" | "scan" | "all-reduce"
                | "all-reduce-start" | "reduce-scatter",
                _,
            ) => {
                write!(out, ", to_apply={all}{}", if node.proto.is_composite { ", is_composite=true" } else { "" })
            }
            _ => write!(out, ", calls={all}"),
        }
    }

    /// The attributes that any instruction can have.
    fn placement(&self, id: NodeId, with_frontend_attributes: bool, out: &mut Formatter) -> fmt::Result {
        let node = &self.module[id];
        if let Some(sharding) = &node.proto.sharding {
            write!(out, ", sharding={}", sharding::text(self.module, sharding, self.options.shows_metadata))?;
        }
        attributes::frontend(node.proto.frontend_attributes.as_deref().filter(|_| with_frontend_attributes), out)?;
        if !self.options.is_short && !node.control_predecessors.is_empty() {
            let names = list(&node.control_predecessors, ", ", |&id, out| self.name(self.module[id].name()).fmt(out));
            write!(out, ", control-predecessors={{{names}}}")?;
        }
        attributes::accuracy(node.proto.result_accuracy.as_deref(), out)
    }
}

fn unknown_fields(numbers: &[u32], out: &mut Formatter) -> fmt::Result {
    if numbers.is_empty() { Ok(()) } else { write!(out, " /*unknown fields {}*/", set(numbers)) }
}
