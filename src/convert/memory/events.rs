//! Reading the events that an allocator records on each allocation and release.

use std::hash::{BuildHasher, Hasher};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use foldhash::HashMap;

use super::MemoryDetail;
use crate::timeline::{Batch, Fold, NamedPlane, PieceOps, Pool};
use crate::xplane::StatType::{self, *};
use crate::xplane::{
    EventType, Layouts, Line, Order, Piece, PlaneKind, Row, StatNames, StatRole, Stats, Timespan, Value,
};

/// A plane's records are kept for when its peaks are known, up to this many for each byte of a window, which is 48 MB.
/// A plane that has more is read again.
const MOST_KEPT_RECORDS_PER_WINDOW_BYTE: usize = 4;
/// TensorFlow's `DataType`, by number.
const DATA_TYPES: &str = "- float double int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 qint32 bfloat16 \
    qint16 quint16 uint16 complex128 half resource variant uint32 uint64";

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Label {
    pub allocator: String,
    pub op: Option<String>,
    pub shape: Option<String>,
}

/// When an event was, and where it ends in the file, which orders the events of one instant.
pub(super) type Moment = (i64, u64);

/// One allocation or release.
#[derive(Clone, Copy)]
pub(in crate::convert) struct Record {
    pub moment: Moment,
    pub is_release: bool,
    pub is_selected: bool,
    pub address: u64,
    pub bytes: u64,
    pub in_use_bytes: u64,
    /// Its place among the plane's labels.
    pub label: u32,
}

/// What only the peak's event is asked for. The greatest is the peak.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct State {
    pub in_use_bytes: u64,
    pub moment: Moment,
    pub free_bytes: Option<u64>,
    /// The bits of a fraction.
    pub fragmentation: Option<u64>,
    pub reserved_bytes: u64,
}

/// What the events of an allocator show.
#[derive(Clone, Copy, Default)]
pub(super) struct Extremes {
    pub highest: Option<State>,
    /// The last state before the selected time, which still holds when that starts.
    pub carried: Option<State>,
    pub lifetime_peak_bytes: Option<u64>,
    /// From the first selected event to the last.
    pub span: Option<Timespan>,
}

impl Extremes {
    pub fn add(&mut self, other: &Self) {
        self.highest = self.highest.max(other.highest);
        self.carried = self.carried.into_iter().chain(other.carried).max_by_key(|state| state.moment);
        self.lifetime_peak_bytes = self.lifetime_peak_bytes.max(other.lifetime_peak_bytes);
        self.span = self.span.into_iter().chain(other.span).reduce(Timespan::hull);
    }
}

/// Where an event is, compared to the selected time.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Before,
    Within,
    Later,
}

/// What one thread has met.
#[derive(Default)]
struct Reader {
    layouts: Layouts,
    hasher: foldhash::quality::RandomState,
    /// The number of each label and its place in `allocators`, by the hash that `layouts` gives. Several can have one
    /// label.
    labels: HashMap<u64, (u32, u32)>,
    /// They are few, and so stay in the cache.
    allocators: Vec<Extremes>,
    allocator_places: HashMap<String, u32>,
    /// The latest end of any event.
    reached_ps: Option<i64>,
}

/// The integers of an allocator's event.
const AMOUNTS: [StatType; 6] =
    [BytesReserved, BytesAllocated, BytesAvailable, PeakBytesInUse, AllocationBytes, Address];

impl Reader {
    #[inline]
    fn read(&mut self, fold: &AllocationFold, piece: &Piece, row: &Row, at_ps: i64, place: Place) -> Result<Record> {
        let stats = &fold.plane.stats;
        let role_of = |key| match stats.kind(key) {
            Some(AllocatorName | IndexOnHost | DeviceOrdinal) => StatRole::Identify,
            Some(TfOp | TensorShape | TensorType) if fold.has_records => StatRole::Identify,
            kind => AMOUNTS
                .iter()
                .position(|&wanted| Some(wanted) == kind)
                .map_or(StatRole::Ignore, |place| StatRole::Value(place as u8)),
        };
        let mut hasher = self.hasher.build_hasher();
        let mut values = [None; AMOUNTS.len()];
        self.layouts.read(piece, row, role_of, &mut hasher, &mut values)?;
        let [.., address] = values;
        let [reserved, allocated, free_bytes, lifetime_bytes, bytes, _] =
            values.map(|value| value.filter(|bytes| bytes.cast_signed() >= 0));
        let reserved_bytes = reserved.unwrap_or(0);
        let in_use_bytes = allocated.unwrap_or(0).saturating_add(reserved_bytes);
        let key = hasher.finish();
        let (label, allocator) = match self.labels.get(&key) {
            Some(&known) => known,
            None => self.add_label(fold, key, read_label(stats, piece.stats_of(row))?),
        };
        let extremes = &mut self.allocators[allocator as usize];
        extremes.lifetime_peak_bytes =
            extremes.lifetime_peak_bytes.max(lifetime_bytes.filter(|_| place != Place::Later));
        let is_selected = place == Place::Within;
        if is_selected {
            Timespan::new(at_ps, 0).extend(&mut extremes.span);
        }
        let moment = (at_ps, piece.end_offset(row));
        let may_be_highest = is_selected && extremes.highest.is_none_or(|highest| highest.in_use_bytes <= in_use_bytes);
        if may_be_highest || place == Place::Before {
            let [fragmentation] = stats.pick(piece.stats_of(row), [Fragmentation])?;
            let fragmentation = fragmentation.number().map(f64::to_bits);
            let state = State { in_use_bytes, moment, free_bytes, fragmentation, reserved_bytes };
            let [highest, carried] = [may_be_highest, !may_be_highest].map(|counts| counts.then_some(state));
            extremes.add(&Extremes { highest, carried, ..Extremes::default() });
        }
        Ok(Record {
            moment,
            is_release: fold.are_releases[row.name()],
            is_selected,
            address: address.unwrap_or(0),
            bytes: bytes.unwrap_or(0),
            in_use_bytes,
            label,
        })
    }

    #[cold]
    fn add_label(&mut self, fold: &AllocationFold, key: u64, label: Label) -> (u32, u32) {
        let allocator = label.allocator.clone();
        let number = fold.number_of(label);
        let place = *self.allocator_places.entry(allocator).or_insert_with(|| {
            self.allocators.push(Extremes::default());
            self.allocators.len() as u32 - 1
        });
        self.labels.insert(key, (number, place));
        (number, place)
    }
}

fn read_label(stats: &StatNames, own: Stats) -> Result<Label> {
    let [name, index, ordinal, op, shape, data_type] =
        stats.pick(own, [AllocatorName, IndexOnHost, DeviceOrdinal, TfOp, TensorShape, TensorType])?;
    let number = index.bits().or(ordinal.bits()).map(|number| number.to_string());
    let data_type = data_type
        .amount()
        .filter(|&number| number > 0)
        .and_then(|number| DATA_TYPES.split_whitespace().nth(number.try_into().ok()?));
    Ok(Label {
        allocator: name.text().map(Into::into).or(number).unwrap_or_else(|| "(unnamed)".into()),
        op: Value::text(op).map(Into::into),
        shape: shape.text().map(|shape| format!("{}{shape}", data_type.unwrap_or_default())),
    })
}

pub(in crate::convert) struct AllocationFold<'t> {
    plane: &'t NamedPlane<'t>,
    /// For each name, whether it is that of an allocator's event, and whether it is that of a release.
    are_records: Vec<bool>,
    are_releases: Vec<bool>,
    opens_ps: Option<i64>,
    has_records: bool,
    most_records: usize,
    readers: Pool<Reader>,
    label_numbers: Mutex<HashMap<Label, u32>>,
}

/// What the allocators of one plane did.
#[derive(Default)]
pub(in crate::convert) struct PlaneAllocations {
    /// By their numbers, which depend on the timing of threads.
    pub(super) labels: Vec<Label>,
    /// What each thread saw of each allocator.
    pub(super) allocators: Vec<(String, Extremes)>,
    /// When the selected time starts, if the capture lasts until then.
    pub(super) opens_ps: Option<i64>,
    /// Those of each piece, as far as there was room.
    records: Vec<Vec<Record>>,
    record_count: usize,
}

impl<'t> AllocationFold<'t> {
    /// Nothing, unless an allocator recorded on the plane.
    pub fn new(plane: &'t NamedPlane<'t>, detail: MemoryDetail) -> Option<Self> {
        if plane.kind != PlaneKind::Host {
            return None;
        }
        let kinds = plane.events.map(|metadata| EventType::from_name(metadata.name_bytes));
        let are_any_of = |wanted: &[EventType]| {
            Vec::from_iter(kinds.iter().map(|kind| kind.is_some_and(|kind| wanted.contains(&kind))))
        };
        let are_records = are_any_of(&[EventType::MemoryAllocation, EventType::MemoryDeallocation]);
        let opens_ps = plane.window.as_ref().and_then(|window| window.clip(Timespan::ALL)).map(Timespan::begin_ps);
        are_records.contains(&true).then(|| Self {
            plane,
            are_records,
            are_releases: are_any_of(&[EventType::MemoryDeallocation]),
            opens_ps,
            has_records: detail.has_allocations,
            most_records: MOST_KEPT_RECORDS_PER_WINDOW_BYTE * plane.plane.window_bytes(),
            readers: Pool::default(),
            label_numbers: Mutex::default(),
        })
    }

    fn number_of(&self, label: Label) -> u32 {
        let mut numbers = self.label_numbers.lock().unwrap_or_else(PoisonError::into_inner);
        let next = numbers.len() as u32;
        *numbers.entry(label).or_insert(next)
    }

    fn records(&self, piece: &Piece, rows: &[Row]) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        self.readers.with(|reader| {
            if self.opens_ps.is_some() {
                reader.reached_ps =
                    reader.reached_ps.max(rows.iter().filter_map(Row::timespan).map(Timespan::end_ps).max());
            }
            for row in rows {
                let Some(span) = row.timespan().filter(|_| self.are_records[row.name()]) else { continue };
                // What was allocated before the window can still be live in it.
                let place = match self.plane.clip(span) {
                    _ if Some(span.begin_ps()) < self.opens_ps => Place::Before,
                    None => Place::Later,
                    Some(_) => Place::Within,
                };
                let record = reader.read(self, piece, row, span.begin_ps(), place)?;
                records.extend(self.has_records.then_some(record));
            }
            anyhow::Ok(())
        })?;
        records.shrink_to_fit();
        Ok(records)
    }
}

impl Fold for AllocationFold<'_> {
    type Part = Vec<Record>;
    type Sums = PlaneAllocations;

    fn wants(&self, _line: &Line) -> bool {
        true
    }

    /// With a window, any event can show that the capture lasts until that opens.
    fn names_of_use(&self) -> Option<&[bool]> {
        self.opens_ps.is_none().then_some(&self.are_records)
    }

    fn start(&self) -> PlaneAllocations {
        PlaneAllocations::default()
    }

    fn read(&self, batch: &Batch) -> Result<Vec<Record>> {
        self.records(batch.piece, batch.rows)
    }

    fn merge(&self, all: &mut PlaneAllocations, records: Vec<Record>, _piece: &PieceOps) {
        all.record_count += records.len();
        if all.record_count > self.most_records {
            all.records = Vec::new();
        } else {
            all.records.push(records);
        }
    }

    fn finish(&self, all: &mut PlaneAllocations) -> Result<()> {
        let numbers = std::mem::take(&mut *self.label_numbers.lock().unwrap_or_else(PoisonError::into_inner));
        let mut labels: Vec<(Label, u32)> = numbers.into_iter().collect();
        labels.sort_unstable_by_key(|(_, number)| *number);
        all.labels = labels.into_iter().map(|(label, _)| label).collect();
        for reader in self.readers.take_all() {
            all.opens_ps = all.opens_ps.or(self.opens_ps.filter(|&opens_ps| reader.reached_ps >= Some(opens_ps)));
            let places = reader.allocator_places.into_iter();
            all.allocators.extend(places.map(|(name, place)| (name, reader.allocators[place as usize])));
        }
        Ok(())
    }
}

impl PlaneAllocations {
    /// Calls `visit` on the records, if they were asked for, in no order of time.
    pub(super) fn replay(&self, plane: &NamedPlane, mut visit: impl FnMut(&Record) + Send) -> Result<()> {
        let kept = self.records.iter().map(Vec::len).sum::<usize>();
        let again = (kept < self.record_count).then(|| AllocationFold::new(plane, MemoryDetail::ALL)).flatten();
        let Some(mut fold) = again else {
            self.records.iter().flatten().for_each(visit);
            return Ok(());
        };
        fold.label_numbers = Mutex::new(self.labels.iter().cloned().zip(0..).collect());
        let read = |_: &mut (), piece: &Piece| plane.with_rows(piece, |rows| fold.records(piece, rows));
        let consume = |records: Vec<Record>| {
            records.iter().for_each(&mut visit);
            Ok(())
        };
        plane.plane.scan(|_| true, Order::Stored, || (), read, consume).map(drop)
    }
}
