//! What the host did while a device was idle, and which of it held the device up.

use foldhash::HashMap;

use super::calls::{CallSearch, Node, Thread};
use crate::timeline::{Activity, Frame, LineId};

/// A call that takes less of a gap than this is no cause of its own. So a gap has at most five.
const LEAST_CAUSE_SHARE: f64 = 0.2;
/// Work on other threads gives a gap its class if it takes this part of it.
const CLASS_SHARE: f64 = 0.5;
/// Of a gap that goes on in another slab, a call is kept from this part, since it may take more of the rest.
const LEAST_KEPT_SHARE: f64 = 0.02;

/// The classes that hold a device up from any thread, the one that counts first.
pub(super) const BLOCKING_CLASSES: [Activity; 5] =
    [Activity::HostToDevice, Activity::Input, Activity::Compile, Activity::KernelLaunch, Activity::HostCompute];

/// A part of a gap, and the stack that it goes to.
pub(super) struct Blame {
    pub frames: Vec<u32>,
    /// How many of the first of those are around whole steps, or only wrap others.
    pub silent_frames: usize,
    pub class: Activity,
    pub time_ps: u64,
    pub start_ps: i64,
}

impl Blame {
    pub fn without_stack(time_ps: u64, start_ps: i64) -> Self {
        Self { frames: Vec::new(), silent_frames: 0, class: Activity::Idle, time_ps, start_ps }
    }
}

/// The time of each stack of some threads within the idle time of one gap.
#[derive(Default)]
pub(super) struct Evidence {
    pub idle_ps: u64,
    pub start_ps: Option<i64>,
    /// By [`BLOCKING_CLASSES`].
    pub class_ps: [u64; BLOCKING_CLASSES.len()],
    /// Each comes after its parent.
    nodes: Vec<Node>,
}

impl Evidence {
    pub fn clear(&mut self) {
        self.idle_ps = 0;
        self.start_ps = None;
        self.class_ps = Default::default();
        self.nodes.clear();
    }

    /// Adds what a thread did within the idle time of a search, which is that of the whole gap or of a part.
    pub fn add_calls(&mut self, search: &mut CallSearch, thread: &Thread, frames: &[Frame], is_whole_gap: bool) {
        let least_ps = self.idle_ps as f64 * if is_whole_gap { LEAST_CAUSE_SHARE } else { LEAST_KEPT_SHARE };
        search.find(thread, frames, least_ps as u64, &mut self.nodes);
    }

    /// Adds a later part of the same gap.
    pub fn extend(&mut self, later: &Self) {
        self.idle_ps = self.idle_ps.saturating_add(later.idle_ps);
        self.start_ps = self.start_ps.or(later.start_ps);
        self.class_ps = std::array::from_fn(|nth| self.class_ps[nth].saturating_add(later.class_ps[nth]));
        let key = |node: &Node| (node.parent, node.line, node.frame);
        let mut known: HashMap<_, usize> = self.nodes.iter().map(key).zip(0..).collect();
        let mut places = Vec::with_capacity(later.nodes.len());
        for node in &later.nodes {
            let node = Node { parent: node.parent.map(|parent| places[parent]), ..*node };
            let place = *known.entry(key(&node)).or_insert(self.nodes.len());
            match self.nodes.get_mut(place) {
                Some(own) => own.time_ps = own.time_ps.saturating_add(node.time_ps),
                None => self.nodes.push(node),
            }
            places.push(place);
        }
    }

    /// Divides the idle time among the stacks of one thread: `line` if that has any, and else the busiest.
    pub fn blame(&self, line: Option<LineId>, mut emit: impl FnMut(Blame)) {
        let Some(start_ps) = self.start_ps else { return };
        let roots = (0..self.nodes.len()).filter(|&node| self.nodes[node].parent.is_none());
        let root = roots.max_by_key(|&node| (Some(self.nodes[node].line) == line, self.nodes[node].time_ps));
        let least_ps = (LEAST_CAUSE_SHARE * self.idle_ps as f64) as u64;
        self.divide(root, Blame::without_stack(self.idle_ps, start_ps), least_ps, &mut emit);
    }

    /// Gives the large callees of a node their parts of its blame. It recurses as deep as a stack may be.
    fn divide(&self, node: Option<usize>, mut blame: Blame, least_ps: u64, emit: &mut impl FnMut(Blame)) {
        let later = node.map_or(0..0, |node| node + 1..self.nodes.len());
        let large = later.filter(|&child| self.nodes[child].parent == node && self.nodes[child].time_ps > least_ps);
        let large_ps = large.clone().fold(0, |sum_ps: u64, child| sum_ps.saturating_add(self.nodes[child].time_ps));
        let left_ps = blame.time_ps.saturating_sub(large_ps);
        // What is left can be too little to be a cause of its own, and then goes with the largest.
        let heir = large.clone().rev().max_by_key(|&child| self.nodes[child].time_ps).filter(|_| left_ps <= least_ps);
        for child in large {
            let own = &self.nodes[child];
            let time_ps = own.time_ps.saturating_add(if heir == Some(child) { left_ps } else { 0 }).min(blame.time_ps);
            blame.time_ps -= time_ps;
            let is_silent = own.class == Activity::Idle && !own.is_wait && blame.silent_frames == blame.frames.len();
            let mut frames = if blame.time_ps == 0 { std::mem::take(&mut blame.frames) } else { blame.frames.clone() };
            frames.push(own.frame);
            let silent_frames = blame.silent_frames + usize::from(is_silent);
            let part =
                Blame { frames, silent_frames, class: blame.class.min(own.class), time_ps, start_ps: own.start_ps };
            self.divide(Some(child), part, least_ps, emit);
            if blame.time_ps == 0 {
                return;
            }
        }
        emit(Blame { class: self.class_of(&blame), ..blame });
    }

    /// A thread can wait for an input or a compilation on another.
    fn class_of(&self, blame: &Blame) -> Activity {
        let is_most = |time_ps: u64| time_ps as f64 >= CLASS_SHARE * self.idle_ps as f64;
        let blocking = BLOCKING_CLASSES.into_iter().zip(self.class_ps).find(|(_, time_ps)| is_most(*time_ps));
        let explains =
            |(_, time_ps): &(Activity, u64)| blame.class == Activity::Idle || (is_most(blame.time_ps) && *time_ps > 0);
        blocking.filter(explains).map_or(blame.class, |(class, _)| class.min(blame.class))
    }
}
