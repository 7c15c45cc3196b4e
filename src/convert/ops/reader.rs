//! Turning the events of a plane into numbered sites, on many threads.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use foldhash::HashMap;

use super::{Producer, Rule, Site, producer};
use crate::xplane::{Event, EventNames, Line, Plane, StatNames, StatType, Timespan};

/// The site number of events that are not ops, or are not selected.
const NO_SITE: u32 = u32::MAX;
const NOT_YET_SEEN: u32 = u32::MAX - 1;

type SiteFilter<'p> = Box<dyn Fn(&Site) -> bool + Sync + 'p>;

/// What ties a device op to its step, in 32 bits: its stored group, else its launch, else its XLA:CPU run. The top
/// bits of an id are dropped, so ids repeat after 2^30 launches, and the one nearest in time is taken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::convert) struct Cause(u32);

impl Cause {
    pub const NONE: Self = Self(0);
    const ID_BITS: u32 = 30;
    const RUN: u32 = 1;
    const LAUNCH: u32 = 2;
    const GROUP: u32 = 3;

    pub fn id(full_id: u64) -> u32 {
        full_id as u32 & ((1 << Self::ID_BITS) - 1)
    }

    fn new(kind: u32, id: Option<u64>) -> Self {
        id.map_or(Self::NONE, |id| Self(kind << Self::ID_BITS | Self::id(id)))
    }

    fn of_kind(self, kind: u32) -> Option<u32> {
        (self.0 >> Self::ID_BITS == kind).then_some(Self::id(self.0.into()))
    }

    pub fn group(self) -> Option<u32> {
        self.of_kind(Self::GROUP)
    }

    pub fn correlation(self) -> Option<u32> {
        self.of_kind(Self::LAUNCH)
    }
}

/// One event of an op.
#[derive(Clone, Copy)]
pub(in crate::convert) struct OpEvent {
    pub site: u32,
    /// On a GPU, the same for all kernels of one execution; 0 if the profile does not say.
    pub scope: u32,
    /// A TPU's own measurement, which is exact but drifts from the capture's clock.
    pub device_span: Option<Timespan>,
    /// Read only if it is asked for.
    pub cause: Cause,
}

/// Reads the ops of one plane. It is shared by the threads of a scan, which each have a [`SiteCache`].
pub(in crate::convert) struct OpReader<'p> {
    is_wanted: SiteFilter<'p>,
    events: &'p EventNames<'p>,
    stats: &'p StatNames<'p>,
    producer: Box<dyn Producer + 'p>,
    rules: Vec<Rule>,
    /// A bit for each [`StatType`].
    identifying_stats: u128,
    excluding_stat: Option<StatType>,
    /// The site numbers of events without identifying stats, by the index of their name.
    by_name: Vec<AtomicU32>,
    registry: Mutex<Registry>,
}

struct Registry {
    numbers: HashMap<Box<[u8]>, u32>,
    sites: Vec<Site>,
}

/// The site numbers that one thread has met.
#[derive(Default)]
pub(in crate::convert) struct SiteCache {
    by_key: HashMap<Box<[u8]>, u32>,
    key: Vec<u8>,
}

impl<'p> OpReader<'p> {
    pub fn new(plane: &Plane, events: &'p EventNames, stats: &'p StatNames, is_wanted: SiteFilter<'p>) -> Self {
        let producer = producer(plane, events, stats);
        let rules = events.map(|metadata| producer.rule(metadata.name_bytes));
        let identifying_stats = producer.identifying_stats().iter().fold(0, |bits, &kind| bits | 1 << kind as u8);
        let (excluding_stat, by_name) =
            (producer.excluding_stat(), rules.iter().map(|_| NOT_YET_SEEN.into()).collect());
        let sites = Vec::with_capacity(rules.iter().filter(|&&rule| rule != Rule::NotAnOp).count());
        let registry = Registry { numbers: HashMap::default(), sites }.into();
        Self { is_wanted, events, stats, producer, rules, identifying_stats, excluding_stat, by_name, registry }
    }

    pub fn holds_ops(&self, line: &Line) -> bool {
        self.producer.holds_ops(line)
    }

    /// Whether any event can be an op, going by the names alone.
    pub fn may_find_ops(&self) -> bool {
        self.rules.iter().any(|&rule| rule != Rule::NotAnOp)
    }

    /// The op that an event stands for, if any.
    #[inline(always)]
    pub fn read<const WITH_CAUSE: bool>(&self, cache: &mut SiteCache, event: &Event) -> Result<Option<OpEvent>> {
        let name = self.events.index(event);
        let (mut scope, mut device_offset_ps, mut device_duration_ps) = (0, None, None);
        let mut cause = Cause::NONE;
        cache.key.clear();
        match self.rules[name] {
            Rule::NotAnOp => return Ok(None),
            Rule::ByName => {}
            Rule::ByStats => {
                for stat in event.stats() {
                    let stat = stat?;
                    match self.stats.kind(stat.key) {
                        None => {}
                        Some(kind) if self.identifying_stats >> kind as u8 & 1 == 1 => {
                            cache.key.extend_from_slice(stat.encoded());
                            cache.key.push(stat.encoded().len() as u8);
                        }
                        kind if kind == self.excluding_stat => return Ok(None),
                        Some(StatType::DeviceOffsetPs) => device_offset_ps = stat.value()?.bits(),
                        Some(StatType::DeviceDurationPs) => device_duration_ps = stat.value()?.amount(),
                        Some(StatType::ScopeRangeId) => scope = stat.value()?.bits().unwrap_or(0) as u32,
                        Some(StatType::GroupId) if WITH_CAUSE => {
                            cause = cause.max(Cause::new(Cause::GROUP, stat.value()?.bits()))
                        }
                        Some(StatType::CorrelationId) if WITH_CAUSE => {
                            cause = cause.max(Cause::new(Cause::LAUNCH, stat.value()?.bits()))
                        }
                        Some(StatType::RunId) if WITH_CAUSE => {
                            cause = cause.max(Cause::new(Cause::RUN, stat.value()?.bits()))
                        }
                        Some(_) => {}
                    }
                }
            }
        }
        let site = if cache.key.is_empty() {
            match self.by_name[name].load(Acquire) {
                NOT_YET_SEEN => self.register_name(name, *event)?,
                site => site,
            }
        } else {
            cache.key.extend_from_slice(&name.to_le_bytes());
            match cache.by_key.get(cache.key.as_slice()) {
                Some(&site) => site,
                None => {
                    let site = self.register_key(&cache.key, name, *event)?;
                    *cache.by_key.entry(cache.key.as_slice().into()).or_insert(site)
                }
            }
        };
        let device_span = device_offset_ps.zip(device_duration_ps);
        let device_span =
            device_span.map(|(offset_ps, duration_ps)| Timespan::new(offset_ps.cast_signed(), duration_ps));
        Ok((site != NO_SITE).then_some(OpEvent { site, scope, device_span, cause }))
    }

    #[cold]
    fn register_name(&self, name: usize, event: Event) -> Result<u32> {
        let (site, mut registry) = (self.describe(name, &event)?, self.registry());
        if self.by_name[name].load(Acquire) == NOT_YET_SEEN {
            self.by_name[name].store(add_site(&mut registry.sites, site), Release);
        }
        Ok(self.by_name[name].load(Acquire))
    }

    #[cold]
    fn register_key(&self, key: &[u8], name: usize, event: Event) -> Result<u32> {
        if let Some(&number) = self.registry().numbers.get(key) {
            return Ok(number);
        }
        let site = self.describe(name, &event)?;
        let Registry { numbers, sites } = &mut *self.registry();
        Ok(*numbers.entry(key.into()).or_insert_with(|| add_site(sites, site)))
    }

    fn describe(&self, name: usize, event: &Event) -> Result<Option<Site>> {
        Ok(self.producer.describe(self.events.at(name), event)?.filter(&self.is_wanted))
    }

    fn registry(&self) -> MutexGuard<'_, Registry> {
        self.registry.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls `visit` on the sites numbered `first` and up. Numbers depend on the timing of threads.
    pub fn sites_from(&self, first: usize, visit: impl FnMut(&Site)) {
        self.registry().sites[first..].iter().for_each(visit);
    }

    /// The sites by their numbers, once all events have been read. Reading them again gives the same numbers.
    pub fn take_sites(&mut self) -> Vec<Site> {
        std::mem::take(&mut self.registry().sites)
    }
}

fn add_site(sites: &mut Vec<Site>, site: Option<Site>) -> u32 {
    site.map_or(NO_SITE, |site| {
        sites.push(site);
        sites.len() as u32 - 1
    })
}
