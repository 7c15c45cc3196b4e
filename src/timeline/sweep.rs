//! Reading a surveyed host again in the order of time, one slab of time after another.

use std::ops::Range;
use std::sync::OnceLock;

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;

use super::sites::Facts;
use super::spans::partition_near;
use super::{Excerpt, NamedPlane, Pool, Survey};
use crate::xplane::{Line, Piece, Reader, Timespan};

/// A slab has this many windows' worth of events, so that what is worked out from it stays in a cache.
const WINDOWS_IN_SLAB: u64 = 4;
/// Chunks that reach into several slabs are read for each. Slabs grow until that adds no more than this part.
const MAX_READ_AGAIN: f64 = 0.25;
/// The slabs that each thread works on while the results of as many earlier ones are merged.
const SLABS_PER_THREAD: usize = 4;

/// Consecutive chunks of a line.
struct Extent {
    plane: u32,
    line: u32,
    chunks: Range<u32>,
}

/// What the slabs of a sweep share.
#[derive(Default)]
struct Shared {
    readers: Pool<Reader>,
    excerpts: Pool<Excerpt>,
    /// By plane.
    facts: HashMap<usize, Vec<Facts>>,
    names_of_use: HashMap<usize, OnceLock<Vec<bool>>>,
}

/// A stretch of time, with every event that touches it and some that do not.
pub(crate) struct Slab<'s> {
    pub span: Timespan,
    survey: &'s Survey<'s>,
    extents: &'s [Extent],
    shared: &'s Shared,
}

impl Slab<'_> {
    /// Whether an instant is in this slab and in no other.
    #[inline(always)]
    pub fn has(&self, at_ps: i64) -> bool {
        self.span.begin_ps() <= at_ps && (at_ps < self.span.end_ps() || self.span.end_ps() == i64::MAX)
    }

    /// Calls `visit` on the pieces of one line after another.
    pub fn for_each_piece(&self, mut visit: impl FnMut(&NamedPlane, &Piece) -> Result<()>) -> Result<()> {
        self.extents.iter().try_for_each(|extent| self.read(extent, |piece| visit(self.plane_of(extent), piece)))
    }

    /// Calls `visit` on the excerpts of one line after another, and says whether each follows straight on the last.
    pub fn for_each_excerpt(&self, mut visit: impl FnMut(&NamedPlane, &Excerpt, bool)) -> Result<()> {
        self.shared.excerpts.with(|excerpt| {
            let mut last_end = None;
            for extent in self.extents {
                let plane = self.plane_of(extent);
                let survey = &self.survey.planes[plane.index];
                if let Some(chunks) = survey.chunks[extent.line as usize].excerpts(extent.places()) {
                    excerpt.clear_for(extent.line as usize);
                    for (kept, start) in chunks {
                        kept.unpack(start, &self.shared.facts[&plane.index], excerpt);
                    }
                } else {
                    let names =
                        self.shared.names_of_use[&plane.index].get_or_init(|| survey.excerpter.names_of_use(plane));
                    self.read(extent, |piece| survey.excerpter.read(plane, piece, names, excerpt))?;
                }
                let follows = last_end.replace((extent.plane, extent.line, extent.chunks.end))
                    == Some((extent.plane, extent.line, extent.chunks.start));
                visit(plane, excerpt, follows);
            }
            Ok(())
        })
    }

    fn plane_of(&self, extent: &Extent) -> &NamedPlane<'_> {
        &self.survey.timeline.planes[extent.plane as usize]
    }

    fn read(&self, extent: &Extent, visit: impl FnOnce(&Piece) -> Result<()>) -> Result<()> {
        let line = extent.line as usize;
        let bytes = self.survey.planes[extent.plane as usize].chunks[line].bytes(extent.places());
        self.shared.readers.with(|reader| self.plane_of(extent).plane.read_range(reader, line, bytes, visit).map(drop))
    }
}

impl Extent {
    fn places(&self) -> Range<usize> {
        self.chunks.start as usize..self.chunks.end as usize
    }
}

impl Survey<'_> {
    /// Runs `read` on slabs in parallel, and `merge` on its results in the order of time. The slabs cover all of time.
    pub fn sweep<T: Send>(
        &self,
        planes: &[usize],
        wanted: impl Fn(&NamedPlane, &Line) -> bool,
        read: impl Fn(&Slab) -> Result<T> + Sync,
        mut merge: impl FnMut(T),
    ) -> Result<()> {
        let mut lines = Vec::new();
        let mut shared = Shared::default();
        for plane in planes.iter().map(|&plane| &self.timeline.planes[plane]) {
            let indexed =
                (0..self.planes[plane.index].chunks.len()).filter(|&line| wanted(plane, &plane.plane.lines[line]));
            let has_ops = self.planes[plane.index].excerpter.has_ops;
            shared.facts.insert(plane.index, if has_ops { plane.sites().facts() } else { Vec::new() });
            shared.names_of_use.insert(plane.index, OnceLock::new());
            lines.extend(indexed.map(|line| (plane.index, line)));
        }
        let window_bytes = self.timeline.host.space.source().window_bytes as u64;
        let cuts = self.cuts(&lines, window_bytes);
        let mut extents: Vec<Vec<Extent>> = (0..=cuts.len()).map(|_| Vec::new()).collect();
        self.for_each_chunk(&lines, &cuts, |plane, line, place, slabs| {
            let new = || Extent { plane: plane as u32, line: line as u32, chunks: place as u32..place as u32 + 1 };
            let goes_on = |last: &&mut Extent| {
                let size = |bytes: Range<u64>| bytes.end - bytes.start;
                (last.plane, last.line, last.chunks.end) == (plane as u32, line as u32, place as u32)
                    && size(self.planes[plane].chunks[line].bytes(last.chunks.start as usize..place + 1))
                        <= window_bytes
            };
            for extents in &mut extents[slabs] {
                match extents.last_mut().filter(goes_on) {
                    Some(last) => last.chunks.end += 1,
                    None => extents.push(new()),
                }
            }
        });
        let slab = |(nth, extents): (usize, &Vec<Extent>)| {
            let begin_ps = nth.checked_sub(1).map_or(i64::MIN, |before| cuts[before]);
            let span = Timespan::between(begin_ps, cuts.get(nth).copied().unwrap_or(i64::MAX));
            read(&Slab { span, survey: self, extents, shared: &shared })
        };
        let numbered: Vec<_> = extents.iter().enumerate().collect();
        let mut batches = numbered.chunks(SLABS_PER_THREAD * rayon::current_num_threads()).peekable();
        let mut earlier: Vec<Result<T>> = Vec::new();
        while batches.peek().is_some() || !earlier.is_empty() {
            let batch = batches.next().unwrap_or_default();
            let mut later = Vec::new();
            rayon::in_place_scope(|scope| {
                scope.spawn(|_| later = batch.par_iter().with_max_len(1).copied().map(slab).collect());
                earlier.drain(..).try_for_each(|outcome| outcome.map(&mut merge))
            })?;
            earlier = later;
        }
        Ok(())
    }

    /// Calls `visit` on each chunk with its plane, its line, its place and the slabs that it touches.
    fn for_each_chunk(
        &self,
        lines: &[(usize, usize)],
        cuts: &[i64],
        mut visit: impl FnMut(usize, usize, usize, Range<usize>),
    ) {
        for &(plane, line) in lines {
            let mut first = 0;
            for (place, (_, recorded)) in self.planes[plane].chunks[line].iter().enumerate() {
                let span = self.planes[plane].clock.reach(recorded);
                first = partition_near(cuts, first, |&cut_ps| cut_ps <= span.begin_ps());
                let last = partition_near(cuts, first, |&cut_ps| cut_ps <= span.end_ps());
                visit(plane, line, place, first..last + 1);
            }
        }
    }

    /// Where one slab ends and the next starts.
    fn cuts(&self, lines: &[(usize, usize)], window_bytes: u64) -> Vec<i64> {
        // One start for each half window of a line is fine enough, and far fewer to sort than the chunks.
        let mut starts = Vec::<(i64, u64)>::new();
        for &(plane, line) in lines {
            let first_own = starts.len();
            for (bytes, recorded) in self.planes[plane].chunks[line].iter() {
                match starts[first_own..].last_mut() {
                    Some((_, size)) if *size < window_bytes / 2 => *size += bytes.end - bytes.start,
                    _ => starts.push((self.planes[plane].clock.reach(recorded).begin_ps(), bytes.end - bytes.start)),
                }
            }
        }
        starts.sort_unstable();
        let total_bytes: u64 = starts.iter().map(|(_, size)| size).sum();
        let mut cuts = Vec::new();
        let mut filled_bytes = 0;
        for (begin_ps, size) in starts {
            if filled_bytes >= WINDOWS_IN_SLAB * window_bytes && cuts.last() < Some(&begin_ps) {
                cuts.push(begin_ps);
                filled_bytes = 0;
            }
            filled_bytes += size;
        }
        loop {
            let mut read_bytes = 0.0;
            self.for_each_chunk(lines, &cuts, |plane, line, place, slabs| {
                let bytes = self.planes[plane].chunks[line].bytes(place..place + 1);
                read_bytes += (bytes.end - bytes.start) as f64 * slabs.len() as f64;
            });
            if cuts.is_empty() || read_bytes <= (1.0 + MAX_READ_AGAIN) * total_bytes as f64 {
                return cuts;
            }
            cuts = cuts.into_iter().skip(1).step_by(2).collect();
        }
    }
}
