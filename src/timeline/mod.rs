//! What a host's events mean: which are ops and on which device, which runs of modules they make up, who launched
//! those, and what the threads did meanwhile. Producers differ only here.
//!
//! An analysis is a [`Fold`] over the events of each plane, and several folds share one [scan](Timeline::scan). One of
//! them, the [survey](Survey), leaves an index with which a [sweep](Survey::sweep) reads the host again in the order of
//! time. Several analyses share one sweep too, as [`SceneFold`]s.

mod activity;
mod bursts;
mod busy;
mod chunks;
mod clock;
mod detail;
mod device;
mod device_activity;
mod excerpt;
mod frames;
mod graphs;
mod handoffs;
mod host_activity;
mod kept;
mod links;
mod op;
mod op_flow;
mod op_sweep;
mod producers;
mod program;
mod programs;
mod run_cutter;
mod runs;
mod scan;
mod scene;
mod scene_fold;
mod sites;
pub(crate) mod spans;
mod survey;
mod sweep;
mod tables;
mod threads;

use std::sync::{Arc, OnceLock};

use anyhow::Result;

use crate::run::{Host, Window};
use crate::xplane::{EventNames, KeySieve, Line, Piece, Plane, PlaneKind, Row, StatNames, Timespan};
pub use activity::Activity;
pub(crate) use bursts::{Burst, BurstFold, Bursts};
pub(crate) use clock::{Clock, SelectedTime};
pub(crate) use detail::file_name;
pub use detail::{Exchange, OpDetail, Origin};
pub(crate) use device::{Device, Process};
pub use device::{DeviceId, DeviceKind};
pub(crate) use device_activity::{DeviceLayers, DeviceMap, Layers};
pub(crate) use excerpt::{EventKind, Excerpt, Keep, ThreadEvent};
pub(crate) use frames::{Frame, Frames};
pub use host_activity::ClassRule;
pub(crate) use host_activity::{HostClasses, JAX_CALLS, LineClasses};
pub(crate) use links::Launches;
pub(crate) use op::is_anonymous;
pub(crate) use op::{Load, Site, Work};
pub use op::{ModuleId, Op, OpKind, Side};
pub(crate) use op_flow::{DeviceLoad, OpFlow, OpFold, OpSink, TimedOp};
pub(crate) use op_sweep::{Cutters, PlacedOp};
pub(crate) use producers::{detail, eager_op_name, framework_op_name, is_kernel_name, runs_instructions};
pub(crate) use program::launches_anything;
pub(crate) use programs::{Programs, decode_module};
pub(crate) use run_cutter::{Cut, CutOp, Repeating, RunCutter};
pub(crate) use runs::{ModuleRun, StepEvent};
pub(crate) use scan::{Batch, Fold, Pick, Pool};
pub(crate) use scene::{Launch, Scene, Setting};
pub(crate) use scene_fold::{SceneFold, WantedThreads, Wants};
use sites::SiteTable;
pub(crate) use sites::{Aggregate, OpEvent, PieceOps};
pub(crate) use survey::{Hints, Survey, SurveyFold};
pub(crate) use sweep::Slab;
pub(crate) use threads::{LineId, Marker, Role};

/// The planes of one host that have events, with their names read once.
pub(crate) struct Timeline<'h> {
    pub host: &'h Host<'h>,
    pub planes: Vec<NamedPlane<'h>>,
    pub programs: Arc<Programs>,
}

pub(crate) struct NamedPlane<'h> {
    pub plane: &'h Plane,
    /// Its place in [`Timeline::planes`].
    pub index: usize,
    pub kind: PlaneKind,
    pub events: EventNames<'h>,
    pub stats: StatNames<'h>,
    /// The selected time, if it is not all of it.
    pub window: Option<Window>,
    programs: Arc<Programs>,
    sites: OnceLock<SiteTable>,
    /// For the stats in [`threads::TELLING_STATS`].
    sieve: KeySieve,
    buffers: Arc<Pool<Vec<Row>>>,
}

impl<'h> Timeline<'h> {
    /// The host's threads and devices.
    pub fn open(host: &'h Host<'h>) -> Result<Self> {
        Self::of_planes(host, |plane| plane.kind() == PlaneKind::Host || plane.kind().is_device())
    }

    pub fn of_planes(host: &'h Host<'h>, wanted: impl Fn(&Plane) -> bool) -> Result<Self> {
        let programs = Arc::new(Programs::new(host.space.modules()?));
        let buffers = Arc::<Pool<_>>::default();
        let name = |plane: &'h Plane| {
            let stats = plane.stat_names()?;
            Ok(NamedPlane {
                plane,
                index: 0,
                kind: plane.kind(),
                events: plane.event_names()?,
                sieve: KeySieve::new(&stats, &threads::TELLING_STATS),
                stats,
                buffers: buffers.clone(),
                window: host.window(plane),
                programs: programs.clone(),
                sites: OnceLock::new(),
            })
        };
        let mut planes = host.map_planes(|plane| wanted(plane) && plane.has_events(), name)?;
        for (index, plane) in planes.iter_mut().enumerate() {
            plane.index = index;
        }
        Ok(Self { host, planes, programs })
    }

    /// Whether any thread traces or compiles a program.
    pub fn has_compilation(&self) -> bool {
        let threads = self.planes.iter().filter(|plane| plane.kind == PlaneKind::Host);
        threads.flat_map(|plane| plane.events.iter()).any(|metadata| host_activity::is_compilation(&metadata.name()))
    }

    /// Whether it was recorded with the Python tracer.
    pub fn has_python_frames(&self) -> bool {
        self.planes.iter().any(|plane| plane.kind == PlaneKind::Host && plane.has_name(&["$"]))
    }

    /// Has its ops come with their [details](Op::detail), which takes longer. It must come before any scan.
    pub fn with_details(self) -> Self {
        self.programs.describe_in_detail();
        self
    }

    /// The sites of each plane by their numbers, once nothing more is to be read.
    pub fn into_sites(self) -> Vec<Vec<Site>> {
        self.planes
            .into_iter()
            .map(|plane| plane.sites.into_inner().map_or(Vec::new(), SiteTable::into_sites))
            .collect()
    }
}

impl NamedPlane<'_> {
    /// The first call works on all threads, so it must not come from within a scan.
    fn sites(&self) -> &SiteTable {
        self.sites.get_or_init(|| SiteTable::new(self))
    }

    /// Whether a line can have ops, going by the names alone.
    pub fn holds_ops(&self, line: &Line) -> bool {
        self.sites().holds_ops(line)
    }

    /// Decodes a piece's events.
    pub fn with_rows<T>(&self, piece: &Piece, job: impl FnOnce(&[Row]) -> Result<T>) -> Result<T> {
        self.with_named_rows(piece, None, job)
    }

    /// The same for only the events with some names, if those are given.
    fn with_named_rows<T>(
        &self,
        piece: &Piece,
        names: Option<&[bool]>,
        job: impl FnOnce(&[Row]) -> Result<T>,
    ) -> Result<T> {
        self.buffers.with(|rows| {
            match names {
                Some(names) => piece.read_named_rows(&self.events, names, rows)?,
                None => piece.read_rows(&self.events, &self.sieve, rows)?,
            }
            job(rows)
        })
    }

    /// Finds the ops among some events of a piece.
    fn ops_among(&self, piece: &Piece, rows: &[Row]) -> Result<PieceOps> {
        self.sites().read(self, piece, rows)
    }

    /// Finds the ops among all events of a piece.
    pub fn read_ops(&self, piece: &Piece) -> Result<PieceOps> {
        self.with_rows(piece, |rows| self.ops_among(piece, rows))
    }

    /// Calls `visit` on the sites that have been met so far, by their numbers. Those depend on the timing of threads.
    pub fn with_sites<T>(&self, visit: impl FnOnce(&[Site]) -> T) -> T {
        self.sites().with_sites(visit)
    }

    /// The part of an event that is in the selected time.
    #[inline]
    pub fn clip(&self, span: Timespan) -> Option<Timespan> {
        self.window.as_ref().map_or(Some(span), |window| window.clip(span))
    }

    /// The selected time of a device whose ops are on this plane, or without an ordinal that of the threads.
    fn window_of_device(&self, ordinal: Option<u32>) -> Option<&Window> {
        let window = self.window.as_ref()?;
        let own = ordinal.filter(|_| self.kind == PlaneKind::Host).and_then(|ordinal| window.lane(ordinal.into()));
        own.or(Some(window))
    }

    /// The parts of a span that are in the selected time.
    pub fn selected_parts(&self, span: Timespan) -> impl Iterator<Item = Timespan> {
        Window::parts(self.window.as_ref(), span)
    }

    /// How much of a span is in the selected time.
    #[inline]
    pub fn selected_ps(&self, span: Timespan) -> u64 {
        match self.window {
            None => span.duration_ps(),
            Some(_) => self.selected_parts(span).map(Timespan::duration_ps).sum(),
        }
    }

    /// Whether a device has a line of ops that is not empty. It is quicker than [`holds_ops`](Self::holds_ops).
    pub fn has_op_lines(&self) -> bool {
        let producer = producers::producer(self);
        self.kind.is_device() && self.plane.lines.iter().any(|line| line.size_bytes() > 0 && producer.holds_ops(line))
    }

    /// Whether the name of any event starts with one of these.
    pub fn has_name(&self, prefixes: &[&str]) -> bool {
        self.events.iter().any(|one| prefixes.iter().any(|prefix| one.name_bytes.starts_with(prefix.as_bytes())))
    }
}
