//! Excerpts in their packed form, which the first pass keeps as far as there is room.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::excerpt::{EventKind, ThreadEvent};
use super::handoffs::PoolSign;
use super::sites::Facts;
use super::tables::{finish, pack, unpack};
use super::{Activity, Excerpt, OpEvent, Timeline};
use crate::xplane::Timespan;

/// Once the excerpts of all hosts that are being read take this much, no more are kept.
const MOST_KEPT_BYTES: usize = 72 << 20;
/// Those of a profile of more windows than this (1.3 GB) would not fit, and its steps need the memory.
const MOST_WINDOWS: u64 = 5000;

static KEPT_BYTES: AtomicUsize = AtomicUsize::new(0);

/// The excerpts of the chunks of one piece, one after another. They count against the limit until they are dropped.
pub(super) struct Kept(Box<[u8]>);

/// The parts of one chunk's excerpt.
pub(super) struct Picked<'p> {
    /// The start of the chunk. Times are stored from here.
    pub origin_ps: i64,
    pub events: &'p [ThreadEvent],
    pub launches: &'p [(u64, i64)],
    pub ops: &'p [&'p OpEvent],
    pub signs: &'p [PoolSign],
    /// If not, only copies keep theirs.
    pub keeps_op_launches: bool,
}

/// The start of a chunk's excerpt, which says how many rows each of its tables has. A chunk has few events.
#[derive(Clone, Copy)]
struct Head {
    origin_ps: i64,
    events: u16,
    launches: u16,
    ops: u16,
    signs: u16,
    has_exact: bool,
    has_links: bool,
}

impl Head {
    const BYTES: usize = 17;

    fn write(self, out: &mut Vec<u8>) {
        out.extend(self.origin_ps.to_le_bytes());
        out.extend([self.events, self.launches, self.ops, self.signs].map(u16::to_le_bytes).as_flattened());
        out.push(u8::from(self.has_exact) | u8::from(self.has_links) << 1);
    }

    fn take(rest: &mut &[u8]) -> Self {
        let (bytes, later) = rest.split_at(Self::BYTES);
        *rest = later;
        let count = |nth: usize| u16::from_le_bytes([bytes[8 + 2 * nth], bytes[9 + 2 * nth]]);
        Self {
            origin_ps: i64::from_le_bytes(bytes.as_chunks().0[0]),
            events: count(0),
            launches: count(1),
            ops: count(2),
            signs: count(3),
            has_exact: bytes[16] & 1 != 0,
            has_links: bytes[16] & 2 != 0,
        }
    }
}

impl Picked<'_> {
    /// Appends it, as [`Kept::unpack`] reads it.
    pub fn pack(&self, out: &mut Vec<u8>) {
        let Self { origin_ps, events, launches, ops, signs, keeps_op_launches } = *self;
        let launch_of =
            |op: &OpEvent| op.launch.filter(|_| keeps_op_launches || op.facts.activity == Activity::DeviceToDevice);
        let is_linked = |op: &&OpEvent| op.scope != 0 || op.handoff.or(launch_of(op)).is_some();
        let head = Head {
            origin_ps,
            events: events.len() as u16,
            launches: launches.len() as u16,
            ops: ops.len() as u16,
            signs: signs.len() as u16,
            has_exact: ops.iter().any(|op| op.exact != op.recorded),
            has_links: !signs.is_empty() || ops.iter().any(is_linked),
        };
        head.write(out);
        let since_origin = |at_ps: i64| at_ps.wrapping_sub(origin_ps).cast_unsigned();
        let named = |span: Timespan, name: u64| [since_origin(span.begin_ps()), span.duration_ps(), name];
        pack(events.iter().map(|event| named(event.span, u64::from(event.name) << 2 | event.kind as u64)), out);
        pack(launches.iter().map(|&(id, end_ps)| [id, since_origin(end_ps)]), out);
        pack(ops.iter().map(|op| named(op.recorded, op.site.into())), out);
        if head.has_exact {
            let own_origin_ps = ops.iter().map(|op| op.exact.begin_ps()).min().unwrap_or(0);
            pack([[own_origin_ps.cast_unsigned()]].into_iter(), out);
            pack(ops.iter().map(|op| [op.exact.begin_ps().abs_diff(own_origin_ps), op.exact.duration_ps()]), out);
        }
        if !head.has_links {
            return;
        }
        let optional = |number: Option<u64>| number.map_or(0, |number| number.wrapping_add(1));
        let op_offsets = ops.iter().map(|op| op.offset);
        let sign_offsets = signs.iter().map(PoolSign::offset);
        let signs_before = counts_below(sign_offsets.clone(), op_offsets.clone());
        let links =
            |(op, before): (&&OpEvent, &u64)| [op.scope.into(), optional(launch_of(op)), optional(op.handoff), *before];
        pack(ops.iter().zip(&signs_before).map(links), out);
        let ops_before = counts_below(op_offsets, sign_offsets);
        let of_sign = |(sign, &before): (&PoolSign, &u64)| match *sign {
            PoolSign::End { id, at_ps, .. } => [optional(Some(id)), since_origin(at_ps), before],
            PoolSign::TaskStart { .. } => [0, 0, before],
        };
        pack(signs.iter().zip(&ops_before).map(of_sign), out);
    }
}

/// How many of some rising numbers are below each of some rising limits.
#[inline(always)]
fn counts_below(numbers: impl Iterator<Item = u64>, limits: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut numbers = numbers.peekable();
    let mut count = 0;
    let count_below = |limit| {
        while numbers.next_if(|&number| number < limit).is_some() {
            count += 1;
        }
        count
    };
    limits.map(count_below).collect()
}

impl Kept {
    /// How much may be kept while a host is read. A longer profile gets less, down to half, since it has more steps.
    pub fn room_bytes(timeline: &Timeline) -> usize {
        let source = timeline.host.space.source();
        let windows = source.size_bytes() / source.window_bytes as u64;
        if windows > MOST_WINDOWS {
            return 0;
        }
        MOST_KEPT_BYTES - MOST_KEPT_BYTES / 2 / MOST_WINDOWS as usize * windows as usize
    }

    /// Whether more can be kept, so that packing it is worth the time.
    pub fn fits_in(room_bytes: usize) -> bool {
        KEPT_BYTES.load(Relaxed) < room_bytes
    }

    pub fn new(mut bytes: Vec<u8>) -> Self {
        finish(&mut bytes);
        KEPT_BYTES.fetch_add(bytes.len(), Relaxed);
        Self(bytes.as_slice().into())
    }

    /// Adds to an excerpt the chunk that starts at `start`. `facts` are those of the plane's sites.
    pub fn unpack(&self, start: usize, facts: &[Facts], excerpt: &mut Excerpt) {
        let rest = &mut &self.0[start..];
        let head = Head::take(rest);
        let instant = |since_ps: u64| head.origin_ps.wrapping_add_unsigned(since_ps);
        if head.events > 0 {
            excerpt.events.extend(unpack(rest, head.events.into()).map(|[start, length_ps, name]| ThreadEvent {
                span: Timespan::new(instant(start), length_ps),
                name: (name >> 2) as u32,
                kind: EventKind::from_bits(name as u8),
            }));
        }
        if head.launches > 0 {
            excerpt.launches.extend(unpack(rest, head.launches.into()).map(|[id, end]| (id, instant(end))));
        }
        if head.ops + head.signs == 0 {
            return;
        }
        // The order among ops and signs is all that their offsets are needed for.
        let first_op = excerpt.ops.ops.len();
        let first_offset = (first_op + excerpt.ops.signs.len()) as u64;
        let mut offset = first_offset;
        excerpt.ops.ops.extend(unpack(rest, head.ops.into()).map(|[start, length_ps, site]| {
            let recorded = Timespan::new(instant(start), length_ps);
            offset += 1;
            OpEvent {
                recorded,
                exact: recorded,
                site: site as u32,
                facts: facts[site as usize],
                scope: 0,
                group: None,
                launch: None,
                handoff: None,
                offset,
            }
        }));
        let ops = &mut excerpt.ops.ops[first_op..];
        if head.has_exact {
            let [own_origin] = unpack(rest, 1).next().unwrap_or_default();
            for ([start, length_ps], op) in unpack(rest, ops.len()).zip(&mut *ops) {
                op.exact = Timespan::new(own_origin.wrapping_add(start).cast_signed(), length_ps);
            }
        }
        if !head.has_links {
            return;
        }
        for ([scope, launch, handoff, signs_before], op) in unpack(rest, ops.len()).zip(ops) {
            op.scope = scope as u32;
            op.launch = launch.checked_sub(1);
            op.handoff = handoff.checked_sub(1);
            op.offset += signs_before;
        }
        excerpt.ops.signs.extend(unpack(rest, head.signs.into()).zip(1..).map(|([id, at, ops_before], nth)| {
            let offset = first_offset + nth + ops_before;
            id.checked_sub(1).map_or(PoolSign::TaskStart { offset }, |id| PoolSign::End {
                id,
                at_ps: instant(at),
                offset,
            })
        }));
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        KEPT_BYTES.fetch_sub(self.0.len(), Relaxed);
    }
}
