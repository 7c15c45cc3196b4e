use anyhow::{Result, bail, ensure};
use clap::ValueEnum;

use super::flags::{InputFlags, OutputFlag, ReportFlags, RowFlags};
use super::output;
use super::session;
use crate::render;
use crate::report::{GraphFormat, GraphView, View};
use crate::run::{Content, Output};

/// Draw or print an HLO module with its measured times, or list the modules
///
/// PROFILE may also be a module's own file (*.hlo_proto.pb, *.hlo.pb), or a directory of them.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// List the modules
    #[arg(long, conflicts_with_all = ["module", "node", "all", "merge_fusion", "show_metadata", "show_backend_config"])]
    list: bool,

    /// Add each module's measured time to the list
    #[arg(long, requires = "list")]
    timed: bool,

    /// A name, a program id or name(id) [default: the one with the most time]
    #[arg(long)]
    module: Option<String>,

    /// Only the neighbourhood of this instruction or kernel, or only this computation
    #[arg(long, value_name = "NAME")]
    node: Option<String>,

    /// The radius of the neighbourhood
    #[arg(long, value_name = "N", default_value_t = GraphView::default().width)]
    width: usize,

    /// Draw each fusion as one node
    #[arg(long)]
    merge_fusion: bool,

    /// Draw every instruction, however many there are
    #[arg(long)]
    all: bool,

    /// Add whole scopes and paths, layouts and attributes; in text, the metadata
    #[arg(long)]
    show_metadata: bool,

    /// Add the backend's settings to each node
    #[arg(long)]
    show_backend_config: bool,

    /// The format [default: dot, or as the name of -o ends; text with --list]
    #[arg(long, value_enum, ignore_case = true, help_heading = "Output")]
    format: Option<Format>,

    #[command(flatten)]
    input: InputFlags,

    #[command(flatten)]
    output: OutputFlag,

    #[command(flatten)]
    rows: RowFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// Graphviz's language
    Dot,
    /// A picture; needs Graphviz
    Svg,
    /// One offline page with pan, zoom and search; needs Graphviz
    Html,
    /// Nodes and edges, or the rows of --list
    Json,
    /// HLO text as XLA prints it
    #[value(alias = "long_txt")]
    LongTxt,
    /// The same without signatures, control dependencies and large constants
    #[value(alias = "short_txt")]
    ShortTxt,
    /// The serialized HloProto
    Pb,
    /// For --list
    Text,
    /// For --list
    Csv,
    /// For --list
    Markdown,
}

const GRAPH_ENDINGS: &[(&str, Format)] = &[
    (".dot", Format::Dot),
    (".gv", Format::Dot),
    (".svg", Format::Svg),
    (".html", Format::Html),
    (".htm", Format::Html),
    (".json", Format::Json),
    (".txt", Format::LongTxt),
    (".hlo", Format::LongTxt),
    (".pb", Format::Pb),
];

const EXAMPLES: &str = "\
Examples:
  xprof hlo-graph logs/ --list --timed
  xprof hlo-graph logs/ -o graph.html
  xprof hlo-graph run.xplane.pb --node fusion.123 --width 2 | dot -Tpng -o fusion.png
  xprof hlo-graph run.xplane.pb --module jit_train_step --format long-txt --show-metadata";

fn list(args: Args) -> Result<()> {
    let format = match args.format {
        None => None,
        Some(Format::Text) => Some(render::Format::Text),
        Some(Format::Csv) => Some(render::Format::Csv),
        Some(Format::Markdown) => Some(render::Format::Markdown),
        Some(Format::Json) => Some(render::Format::Json),
        Some(_) => bail!("--list is a table: its formats are text, json, csv and markdown"),
    };
    let flags = ReportFlags { format, output: args.output, rows: args.rows };
    session::print_table(&args.input, &flags, &View::Modules { is_timed: args.timed })
}

pub(super) fn run(args: Args) -> Result<()> {
    if args.list {
        return list(args);
    }
    let format = match args.format {
        Some(format) => format,
        None => output::format_of_name(args.output.path(), GRAPH_ENDINGS)?.unwrap_or(Format::Dot),
    };
    let format = match format {
        Format::Dot => GraphFormat::Dot,
        Format::Svg => GraphFormat::Svg,
        Format::Html => GraphFormat::Html,
        Format::Json => GraphFormat::Json,
        Format::LongTxt => GraphFormat::LongText,
        Format::ShortTxt => GraphFormat::ShortText,
        Format::Pb => GraphFormat::Proto,
        Format::Text | Format::Csv | Format::Markdown => {
            bail!("that format is for --list; a module's text is --format long-txt or short-txt")
        }
    };
    let is_binary = format == GraphFormat::Proto;
    ensure!(args.rows.top.is_none() && args.rows.sort.is_none(), "--top and --sort are for --list");
    let output = Output::new(args.output.path(), if is_binary { Content::Module } else { Content::Report })?;
    if is_binary && (output.is_terminal() || args.node.is_some() && args.module.is_some()) {
        bail!("--format pb writes a whole module in binary; give -o a file or redirect it, and --module or --node");
    }
    let view = GraphView {
        format,
        module: args.module,
        node: args.node,
        width: args.width,
        merges_fusions: args.merge_fusion,
        draws_all: args.all,
        shows_metadata: args.show_metadata,
        shows_backend_config: args.show_backend_config,
    };
    session::print(&args.input.request(Default::default()), &View::Graph(view), args.input.process, output)
}
