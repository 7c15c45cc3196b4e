//! The part of a module to draw, with the measured time of each instruction.

mod choose;
mod modules;

use foldhash::HashMap;

use super::notes::Note;
use super::ops::{OpStats, Time};
use crate::hlo::cost::Estimator;
use crate::hlo::{Module, NodeId};
use crate::timeline::OpKind;
pub use choose::{Chosen, Focus, NoSuchName, choose_module};
pub use modules::{ModuleEntry, ModuleList, list_modules};

/// A graph with more nodes than this cannot be read. It is cut to its hottest.
const MOST_NODES: usize = 100;
const HOTTEST_NODES: usize = 80;
/// Fusions are opened, the hottest first, while the graph stays below this.
const MOST_NODES_WITH_FUSIONS: usize = 150;
/// An accelerator does about this many operations in the time in which it moves a byte.
const FLOPS_PER_BYTE: f64 = 100.0;

/// What to draw.
#[derive(Clone, Copy, Debug)]
pub struct GraphOptions {
    /// An instruction to draw the neighbourhood of, or a computation to draw whole.
    pub focus: Option<Focus>,
    /// The radius of the neighbourhood.
    pub width: usize,
    /// Draws each fusion as one node.
    pub merges_fusions: bool,
    /// Draws every instruction, however many there are.
    pub draws_all: bool,
}

/// Nodes and edges, with data flowing from earlier nodes to later ones.
pub struct Graph<'m> {
    /// The module that the nodes are in.
    pub module: &'m Module,
    /// As in `jit_f(12)`.
    pub name: String,
    /// The instructions that are drawn.
    pub nodes: Vec<GraphNode>,
    /// Sorted by their ends.
    pub edges: Vec<Edge>,
    /// The self time of all the module's instructions, if any was measured.
    pub total_ps: Option<u128>,
    /// What was left out.
    pub notes: Vec<Note>,
}

/// An instruction that is drawn.
pub struct GraphNode {
    /// Which one.
    pub id: NodeId,
    /// The instruction whose called computation it is drawn in: a fusion, a loop, a branch or a call.
    pub within: Option<NodeId>,
    /// Its measured time.
    pub time: Option<Time>,
    /// Whether the user asked for it.
    pub is_focus: bool,
    /// Its constant operands, which have no nodes of their own.
    pub constants: Vec<NodeId>,
}

/// A value that goes from one node to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    /// Where it comes from.
    pub from: NodeId,
    /// Where it goes.
    pub to: NodeId,
    /// What it is.
    pub kind: EdgeKind,
}

/// What an edge stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EdgeKind {
    /// An operand or a result.
    Data,
    /// An order that the compiler imposed.
    Control,
    /// A path through instructions that are not drawn.
    Path,
}

/// For each instruction, whether the focus takes it in. What is within fusions is marked too, unless they are merged.
pub fn focused(module: &Module, options: &GraphOptions) -> Vec<bool> {
    let mut is_in = match options.focus {
        Some(Focus::Instruction(centre)) => module.neighbourhood(centre, options.width),
        Some(Focus::Computation(index)) => (0..module.nodes.len()).map(|id| module[id].computation == index).collect(),
        None => vec![true; module.nodes.len()],
    };
    for index in module.computation_order().into_iter().rev() {
        let caller = module.computations[index].caller.filter(|&caller| is_in[caller]);
        let is_whole = |caller: NodeId| match module[caller].fused() {
            Some(_) => !options.merges_fusions,
            None => matches!(options.focus, Some(Focus::Computation(_))),
        };
        if caller.is_some_and(is_whole) {
            is_in[module.computations[index].nodes.clone()].fill(true);
        }
    }
    is_in
}

/// Chooses and links the nodes. `stats` gives their times.
pub fn graph<'m>(module: &'m Module, entry: &ModuleEntry, stats: &OpStats, options: &GraphOptions) -> Graph<'m> {
    let rows = stats.ops.iter().filter(|row| row.op.kind == OpKind::Hlo && entry.has(&row.op));
    let times: HashMap<&str, &Time> = rows.map(|row| (row.op.name.as_str(), &row.time)).collect();
    let centre = options.focus.and_then(|focus| if let Focus::Instruction(id) = focus { Some(id) } else { None });
    let mut drawing =
        Drawing { module, options, centre, is_in: focused(module, options), opened: vec![false; module.nodes.len()] };
    let mut estimator = Estimator::new(module);
    // Without a measurement, the bytes that an instruction moves stand in for its time.
    let holds_centre = |id: NodeId| centre.map(|centre| module.outside_fusions(centre)) == Some(id);
    let mut rank = |id: NodeId| {
        let heat = times.get(module[id].name()).map_or(0, |time| time.total_ps);
        let estimate = estimator.cost(id).map_or(0.0, |cost| cost.bytes + cost.flops / FLOPS_PER_BYTE) as u128;
        std::cmp::Reverse((holds_centre(id), heat, estimate))
    };
    let mut kept: Vec<NodeId> =
        drawing.flow().iter().filter(|step| drawing.is_drawn(step)).map(|step| step.id).collect();
    let mut notes = Vec::new();
    kept.sort_by_cached_key(|&id| rank(id));
    if kept.len() > MOST_NODES && !options.draws_all {
        notes.push(Note::NodesLeftOut { drawn: HOTTEST_NODES, all: kept.len(), is_timed: !times.is_empty() });
        for id in kept.drain(HOTTEST_NODES..) {
            drawing.is_in[id] = false;
        }
    }
    let mut count = kept.len();
    let mut closed = 0;
    for (id, body) in kept.iter().filter_map(|&id| Some((id, module[id].fused()?))).filter(|_| !options.merges_fusions)
    {
        let size = module.computations[body]
            .nodes
            .clone()
            .filter(|&id| !matches!(module[id].opcode(), "parameter" | "constant"))
            .count();
        drawing.opened[id] = options.draws_all || count + size <= MOST_NODES_WITH_FUSIONS || holds_centre(id);
        if drawing.opened[id] {
            count += size;
        } else {
            closed += 1;
        }
    }
    notes.extend((closed > 0).then_some(Note::FusionsClosed { count: closed }));
    let flow = drawing.flow();
    let node = |step: &FlowStep| GraphNode {
        id: step.id,
        within: step.within,
        time: times.get(module[step.id].name()).copied().cloned(),
        is_focus: Some(step.id) == centre,
        constants: module[step.id]
            .operands
            .iter()
            .copied()
            .filter(|&id| module[id].opcode() == "constant" && drawing.is_folded(id))
            .collect(),
    };
    let nodes = flow.iter().filter(|step| drawing.is_drawn(step)).map(node).collect();
    let total_ps = (!times.is_empty()).then(|| times.values().map(|time| time.self_ps).sum());
    Graph { module, name: entry.full_name(), nodes, edges: drawing.edges(&flow, !notes.is_empty()), total_ps, notes }
}

struct Drawing<'d> {
    module: &'d Module,
    options: &'d GraphOptions,
    centre: Option<NodeId>,
    is_in: Vec<bool>,
    /// For each fusion, whether its body is drawn.
    opened: Vec<bool>,
}

/// An instruction in the flow of data through calls.
struct FlowStep {
    id: NodeId,
    within: Option<NodeId>,
    inputs: Vec<NodeId>,
}

impl Drawing<'_> {
    /// Whether an instruction only clutters: a constant, an element of a tuple, or a parameter of a fusion.
    fn is_folded(&self, id: NodeId) -> bool {
        let node = &self.module[id];
        let computation = &self.module.computations[self.module[id].computation];
        let is_clutter = match node.opcode() {
            "constant" | "get-tuple-element" => true,
            "parameter" => computation.caller.is_some_and(|caller| self.opened[caller]),
            _ => false,
        };
        is_clutter && !self.options.draws_all && computation.root != id && self.centre != Some(id)
    }

    fn is_drawn(&self, step: &FlowStep) -> bool {
        self.is_in[step.id] && !self.is_folded(step.id)
    }

    /// The instructions of the top computation and of those that it calls, each after its inputs.
    fn flow(&self) -> Vec<FlowStep> {
        let top = match self.options.focus {
            Some(Focus::Computation(index)) => Some(index),
            Some(Focus::Instruction(id)) => Some(self.module[self.module.outside_fusions(id)].computation),
            None => self.module.entry,
        };
        let mut flow = Vec::new();
        let mut is_seen = vec![false; self.module.computations.len()];
        if let Some(top) = top {
            self.add_flow(top, None, &[], &mut is_seen, &mut flow);
        }
        flow
    }

    fn add_flow(
        &self,
        index: usize,
        within: Option<NodeId>,
        arguments: &[NodeId],
        is_seen: &mut [bool],
        flow: &mut Vec<FlowStep>,
    ) {
        let module = self.module;
        for &id in &module.computations[index].post_order {
            let node = &module[id];
            let argument = usize::try_from(node.proto.parameter_number).ok().and_then(|number| arguments.get(number));
            let mut inputs = if node.opcode() == "parameter" {
                argument.copied().into_iter().collect()
            } else {
                node.operands.clone()
            };
            // The small computations of reductions and sorts are named in their labels.
            let is_entered = match node.opcode() {
                "fusion" => self.opened[id] || within.is_some_and(|outer| self.opened[outer]),
                _ => self.options.draws_all || node.is_control_flow(),
            };
            for (nth, &callee) in node.callees.iter().enumerate().filter(|_| is_entered) {
                if !std::mem::replace(&mut is_seen[callee], true) {
                    let arguments = if node.opcode() == "conditional" {
                        node.operands.get(nth + 1..).unwrap_or_default()
                    } else {
                        &node.operands
                    };
                    self.add_flow(callee, Some(id), arguments, is_seen, flow);
                    inputs.retain(|input| node.fused().is_none() || !arguments.contains(input));
                    inputs.push(module.computations[callee].root);
                }
            }
            flow.push(FlowStep { id, within, inputs });
        }
    }

    /// With `shows_paths`, nodes are also linked through those that the cut took away.
    fn edges(&self, flow: &[FlowStep], shows_paths: bool) -> Vec<Edge> {
        // For each instruction, the drawn ones that its value comes from directly, and those further back.
        let mut direct = HashMap::<NodeId, Vec<NodeId>>::default();
        let mut distant = HashMap::<NodeId, Vec<NodeId>>::default();
        let mut ancestors = HashMap::<NodeId, foldhash::HashSet<NodeId>>::default();
        let mut edges = Vec::new();
        let gather = |of: &HashMap<NodeId, Vec<NodeId>>, inputs: &[NodeId]| {
            let mut sources: Vec<NodeId> = inputs.iter().filter_map(|input| of.get(input)).flatten().copied().collect();
            sources.sort_unstable();
            sources.dedup();
            sources
        };
        for step in flow {
            let near = gather(&direct, &step.inputs);
            let mut far = gather(&distant, &step.inputs);
            if self.is_drawn(step) {
                edges.extend(near.iter().map(|&from| Edge { from, to: step.id, kind: EdgeKind::Data }));
                let earlier = self.module[step.id]
                    .control_predecessors
                    .iter()
                    .filter(|id| direct.get(id).is_some_and(|own| own == &[**id]));
                edges.extend(earlier.map(|&from| Edge { from, to: step.id, kind: EdgeKind::Control }));
                if shows_paths {
                    // A path that other edges already imply is left out.
                    let mut implied: foldhash::HashSet<NodeId> =
                        near.iter().chain(&far).flat_map(|source| &ancestors[source]).copied().collect();
                    implied.extend(near);
                    edges.extend(far.iter().filter(|from| implied.insert(**from)).map(|&from| Edge {
                        from,
                        to: step.id,
                        kind: EdgeKind::Path,
                    }));
                    ancestors.insert(step.id, implied);
                }
                direct.insert(step.id, vec![step.id]);
            } else if self.is_folded(step.id) {
                direct.insert(step.id, near);
                distant.insert(step.id, far);
            } else if shows_paths {
                far.extend(near);
                distant.insert(step.id, far);
            }
        }
        edges.sort();
        edges
    }
}
