//! Reading lines in parallel.
//!
//! Lines are cut into windows of equal size, and each thread takes the next one. A window's first event starts where
//! the last event of the window before it ends, so a thread reads its window, waits for that offset, hops over its
//! events to pass the next offset on, and only then decodes them. One huge line thus keeps all threads busy.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use rayon::prelude::*;

use super::event::Event;
use super::space::{LateHeader, Line, Plane};
use super::wire::{Field, MAX_HEADER_BYTES, Message};

/// Read past each window, so that its last event normally needs no second read.
const SLACK_BYTES: u64 = 2048;

/// The order in which [`Plane::scan`] hands over pieces. Those of one line always come in stored order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// One line after another.
    Stored,
    /// All lines side by side, each at a pace that fits its size, which is roughly the order of time.
    Interleaved,
}

/// Consecutive events of one line. There may be none.
pub struct Piece<'a> {
    /// The line.
    pub line: &'a Line,
    /// The line's place in [`Plane::lines`].
    pub line_index: usize,
    /// Whether the line ends with this piece.
    pub is_last: bool,
    /// Where its first event starts in the file.
    pub(crate) start_offset: u64,
    pub(super) window: Message<'a>,
    pub(super) bounds: &'a [(usize, usize)],
    pub(super) saw_negative_duration: &'a AtomicBool,
}

impl<'a> Piece<'a> {
    /// The number of events.
    pub fn event_count(&self) -> usize {
        self.bounds.len()
    }

    /// About what its events take in the file.
    pub fn size_bytes(&self) -> usize {
        self.window.bytes.len()
    }

    /// Calls `visit` on each event that `keeps` accepts, and on its stored bytes.
    pub fn for_each_kept(
        &self,
        keeps: impl Fn(&Event) -> bool,
        mut visit: impl FnMut(&Event, &'a [u8]) -> Result<()>,
    ) -> Result<()> {
        let mut encoded = self.bounds.iter().map(|&(start, end)| &self.window.bytes[start..end]);
        self.for_each(|event| encoded.next().filter(|_| keeps(event)).map_or(Ok(()), |bytes| visit(event, bytes)))
    }

    /// Decodes each event and calls `visit` on it.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(&Event<'a>) -> Result<()>) -> Result<()> {
        let window = self.window;
        let origin_ps = self.line.origin_ps;
        let mut signs = 0;
        for &(start, end) in self.bounds {
            let event = Event::read(window, start, end, origin_ps, drop)?;
            signs |= event.duration_ps;
            visit(&event)?;
        }
        if signs < 0 {
            self.saw_negative_duration.store(true, Relaxed);
        }
        Ok(())
    }
}

/// A thread's share of a line: the fields that start in `range`.
struct Ticket {
    line_index: usize,
    range: Range<u64>,
}

struct State<B> {
    next_ticket: usize,
    /// Per line: the end of the last window that was hopped over, and the start of the first field after it.
    edges: Vec<(u64, u64)>,
    /// Results that wait for those of earlier tickets.
    finished: BTreeMap<usize, Result<B>>,
    next_to_consume: usize,
    stopped: bool,
    error: Option<anyhow::Error>,
}

struct Scan<'p, B, C> {
    plane: &'p Plane,
    tickets: Vec<Ticket>,
    state: Mutex<State<B>>,
    changed: Condvar,
    consume: Mutex<C>,
}

impl Plane {
    /// Reads the lines that `wanted` accepts on all threads of the current rayon pool.
    ///
    /// Each thread makes a state with `new_worker` and calls `read` on pieces. What `read` returns goes to `consume`,
    /// one at a time and in `order`. The scan returns the threads' states, or the error of the earliest piece that
    /// failed. The callbacks must not use rayon.
    pub fn scan<W: Send, B: Send>(
        &self,
        wanted: impl Fn(&Line) -> bool,
        order: Order,
        new_worker: impl Fn() -> W + Sync,
        read: impl Fn(&mut W, &Piece) -> Result<B> + Sync,
        consume: impl FnMut(B) -> Result<()> + Send,
    ) -> Result<Vec<W>> {
        let window_bytes = self.source.window_bytes;
        self.scan_tickets(self.tickets(wanted, order, window_bytes), window_bytes, new_worker, read, consume)
    }

    /// How much of a line one thread reads at a time.
    pub(crate) fn window_bytes(&self) -> usize {
        self.source.window_bytes
    }

    /// As [`scan`](Self::scan) on all lines in stored order, in pieces of another size.
    pub(crate) fn scan_in_windows<W: Send, B: Send>(
        &self,
        window_bytes: usize,
        new_worker: impl Fn() -> W + Sync,
        read: impl Fn(&mut W, &Piece) -> Result<B> + Sync,
        consume: impl FnMut(B) -> Result<()> + Send,
    ) -> Result<Vec<W>> {
        self.scan_tickets(self.tickets(|_| true, Order::Stored, window_bytes), window_bytes, new_worker, read, consume)
    }

    fn scan_tickets<W: Send, B: Send>(
        &self,
        tickets: Vec<Ticket>,
        window_bytes: usize,
        new_worker: impl Fn() -> W + Sync,
        read: impl Fn(&mut W, &Piece) -> Result<B> + Sync,
        consume: impl FnMut(B) -> Result<()> + Send,
    ) -> Result<Vec<W>> {
        let total_bytes: u64 = tickets.iter().map(|ticket| ticket.range.end - ticket.range.start).sum();
        let workers = rayon::current_num_threads().min(total_bytes.div_ceil(window_bytes as u64) as usize);
        let edges = self.lines.iter().map(|line| (line.events.start, line.events.start)).collect();
        let finished = BTreeMap::new();
        let state = State { next_ticket: 0, edges, finished, next_to_consume: 0, stopped: false, error: None };
        let scan = Scan { plane: self, tickets, state: state.into(), changed: Condvar::new(), consume: consume.into() };
        let states =
            (0..workers).into_par_iter().with_max_len(1).filter_map(|_| scan.work(&new_worker, &read, workers));
        let states = states.collect();
        scan.lock().error.take().map_or(Ok(states), Err)
    }

    /// Calls `visit` on every event in stored order, on this thread.
    pub fn for_each_event(&self, mut visit: impl FnMut(&Line, &Event) -> Result<()>) -> Result<()> {
        let mut reader = Reader::default();
        let mut edge = 0;
        for ticket in self.tickets(|_| true, Order::Stored, self.source.window_bytes) {
            let start = edge.max(ticket.range.start);
            reader.read(
                self,
                &ticket,
                || Some(start),
                |next| edge = next,
                |piece| piece.for_each(|event| visit(piece.line, event)),
            )?;
        }
        Ok(())
    }

    /// Calls `visit` on the events in a range of a line's bytes, which starts and ends between events.
    pub(crate) fn read_range<T>(
        &self,
        reader: &mut Reader,
        line_index: usize,
        range: Range<u64>,
        visit: impl FnOnce(&Piece) -> Result<T>,
    ) -> Result<Option<T>> {
        let start = range.start;
        reader.read(self, &Ticket { line_index, range }, || Some(start), drop, visit)
    }

    /// Calls `visit` on the events that start within the first bytes of a line.
    pub(crate) fn read_start(
        &self,
        reader: &mut Reader,
        line_index: usize,
        size_bytes: u64,
        visit: impl FnOnce(&Piece) -> Result<()>,
    ) -> Result<()> {
        let events = &self.lines[line_index].events;
        self.read_range(reader, line_index, events.start..events.end.min(events.start + size_bytes), visit).map(drop)
    }

    fn tickets(&self, wanted: impl Fn(&Line) -> bool, order: Order, window_bytes: usize) -> Vec<Ticket> {
        let mut tickets = Vec::new();
        for (line_index, line) in self.lines.iter().enumerate().filter(|(_, line)| wanted(line)) {
            let range = |start: u64| start..line.events.end.min(start + window_bytes as u64);
            let starts = line.events.clone().step_by(window_bytes);
            tickets.extend(starts.map(|start| Ticket { line_index, range: range(start) }));
        }
        if order == Order::Interleaved {
            tickets.sort_by_cached_key(|ticket| {
                let line = &self.lines[ticket.line_index];
                (u128::from(ticket.range.start - line.events.start) << 64) / u128::from(line.size_bytes())
            });
        }
        tickets
    }
}

impl<B, C> Scan<'_, B, C> {
    fn lock(&self) -> MutexGuard<'_, State<B>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until `ready`, or returns nothing if the scan has stopped.
    fn wait(&self, ready: impl Fn(&State<B>) -> bool) -> Option<MutexGuard<'_, State<B>>> {
        let state = self.changed.wait_while(self.lock(), |state| !state.stopped && !ready(state));
        Some(state.unwrap_or_else(PoisonError::into_inner)).filter(|state| !state.stopped)
    }
}

impl<B, C: FnMut(B) -> Result<()>> Scan<'_, B, C> {
    /// Takes tickets until none is left. A thread only ever waits for earlier tickets, which running threads hold.
    fn work<W>(
        &self,
        new_worker: impl Fn() -> W,
        read: impl Fn(&mut W, &Piece) -> Result<B>,
        workers: usize,
    ) -> Option<W> {
        let _wake_others_on_panic = PanicGuard(self);
        let mut reader = Reader::default();
        let mut worker = None;
        // Results are held back only a few tickets deep, which bounds their memory.
        while let Some(mut state) = self.wait(|state| state.next_ticket < state.next_to_consume + 4 * workers) {
            let number = state.next_ticket;
            let Some(ticket) = self.tickets.get(number) else { break };
            state.next_ticket += 1;
            drop(state);
            let line = ticket.line_index;
            let start =
                || self.wait(|state| state.edges[line].0 == ticket.range.start).map(|state| state.edges[line].1);
            let pass_on = |next| {
                self.lock().edges[line] = (ticket.range.end, next);
                self.changed.notify_all();
            };
            let worker = worker.get_or_insert_with(&new_worker);
            match reader.read(self.plane, ticket, start, pass_on, |piece| read(worker, piece)).transpose() {
                Some(result) => self.finish(number, result),
                None => break,
            }
        }
        worker
    }

    /// Stores a result, then consumes all that are due. Only one thread at a time finds one due.
    fn finish(&self, number: usize, result: Result<B>) {
        let mut state = self.lock();
        state.finished.insert(number, result);
        while !state.stopped
            && let due = state.next_to_consume
            && let Some(result) = state.finished.remove(&due)
        {
            drop(state);
            let outcome = result.and_then(&mut *self.consume.lock().unwrap_or_else(PoisonError::into_inner));
            state = self.lock();
            state.next_to_consume += 1;
            state.stopped |= outcome.is_err();
            state.error = outcome.err();
            self.changed.notify_all();
        }
    }
}

struct PanicGuard<'a, B, C>(&'a Scan<'a, B, C>);

impl<B, C> Drop for PanicGuard<'_, B, C> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.lock().stopped = true;
            self.0.changed.notify_all();
        }
    }
}

/// One thread's buffers.
#[derive(Default)]
pub(crate) struct Reader {
    buffer: Vec<u8>,
    bounds: Vec<(usize, usize)>,
}

impl Reader {
    /// Reads a ticket's piece. `start` gives the offset of its first field, or nothing to give up, and `pass_on`
    /// takes that of the next piece.
    fn read<B>(
        &mut self,
        plane: &Plane,
        ticket: &Ticket,
        start: impl FnOnce() -> Option<u64>,
        pass_on: impl FnOnce(u64),
        use_piece: impl FnOnce(&Piece) -> Result<B>,
    ) -> Result<Option<B>> {
        const { assert!(SLACK_BYTES >= MAX_HEADER_BYTES as u64) };
        let line = &plane.lines[ticket.line_index];
        let range = &ticket.range;
        let with_slack = range.start..line.events.end.min(range.end + SLACK_BYTES);
        let mut window = Message { bytes: plane.source.read(with_slack, &mut self.buffer)?, offset: range.start };
        let Some(start) = start() else { return Ok(None) };
        let next = hop(line, window, start..range.end, &mut self.bounds)?;
        pass_on(next);
        if let Some(&(_, end)) = self.bounds.last().filter(|(_, end)| *end > window.bytes.len()) {
            let bytes = plane.source.read(range.start..range.start + end as u64, &mut self.buffer)?;
            window = Message { bytes, offset: range.start };
        }
        plane.source.progress.advance(range.end - range.start);
        let line_index = ticket.line_index;
        let is_last = range.end == line.events.end;
        let bounds = &self.bounds;
        let saw_negative_duration = &plane.saw_negative_duration;
        use_piece(&Piece { line, line_index, is_last, start_offset: start, window, bounds, saw_negative_duration })
            .map(Some)
    }
}

/// Finds the events among the fields that start in `starts`, and returns where the next field starts.
fn hop(line: &Line, window: Message, starts: Range<u64>, bounds: &mut Vec<(usize, usize)>) -> Result<u64> {
    let place = |offset: u64| (offset - window.offset) as usize;
    let mut at = place(starts.start);
    let until = place(starts.end);
    bounds.clear();
    while at < until {
        if let Some(&[0x22, length @ ..0x80]) = window.bytes[at..].first_chunk()
            && let end = at + 2 + usize::from(length)
            && end <= window.bytes.len()
        {
            bounds.push((at + 2, end));
            at = end;
            continue;
        }
        let field = Field::read(&window.bytes[at..], window.offset + at as u64, line.events.end)?;
        match field.number {
            4 => bounds.push((place(field.body()?.start), place(field.end))),
            1..=3 if !line.is_settled => return Err(LateHeader.into()),
            _ => {}
        }
        at = place(field.end);
    }
    Ok(window.offset + at as u64)
}
