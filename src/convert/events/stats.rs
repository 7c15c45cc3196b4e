//! The time of each event name on any plane, with exact percentiles.

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;

use crate::convert::notes::{Note, Notes};
use crate::run::{Host, Run};
use crate::xplane::{Order, Plane, StatType};

/// The events of a run, by name.
#[derive(Clone, Debug)]
pub struct EventStats {
    /// By falling total time.
    pub events: Vec<EventTime>,
    /// What the user should know about these figures.
    pub notes: Vec<Note>,
}

/// All events of one name. Percentiles are nearest-rank, so each is a duration that occurred. Pre-aggregated events
/// take no part in them or in the maximum.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventTime {
    /// As recorded.
    pub name: String,
    /// The number of events.
    pub occurrences: u64,
    /// The sum of their durations.
    pub total_ps: u128,
    /// The shortest.
    pub min_ps: Option<u64>,
    /// The median.
    pub p50_ps: Option<u64>,
    /// The 90th percentile.
    pub p90_ps: Option<u64>,
    /// The 99th percentile.
    pub p99_ps: Option<u64>,
    /// The longest.
    pub max_ps: Option<u64>,
}

/// Clocks tick in nanoseconds or cycles, so a long capture repeats durations, and counting them takes less memory
/// than listing them.
#[derive(Default)]
struct Durations {
    counts: HashMap<u64, u64>,
    aggregated: Option<Box<Aggregated>>,
}

#[derive(Clone, Copy, Default)]
struct Aggregated {
    occurrences: u64,
    total_ps: u128,
    min_ps: Option<u64>,
}

impl Durations {
    fn add_aggregated(&mut self, other: Aggregated) {
        let sum = self.aggregated.get_or_insert_default();
        sum.occurrences = sum.occurrences.saturating_add(other.occurrences);
        sum.total_ps += other.total_ps;
        sum.min_ps = sum.min_ps.into_iter().chain(other.min_ps).min();
    }

    fn merge(&mut self, mut other: Self) {
        if other.counts.len() > self.counts.len() {
            std::mem::swap(&mut self.counts, &mut other.counts);
        }
        for (duration_ps, count) in other.counts {
            *self.counts.entry(duration_ps).or_default() += count;
        }
        if let Some(aggregated) = other.aggregated {
            self.add_aggregated(*aggregated);
        }
    }

    fn summarize(self, name: String) -> EventTime {
        let mut counts: Vec<(u64, u64)> = self.counts.into_iter().collect();
        counts.sort_unstable();
        let timed: u64 = counts.iter().map(|(_, count)| count).sum();
        let total_ps: u128 =
            counts.iter().map(|&(duration_ps, count)| u128::from(duration_ps) * u128::from(count)).sum();
        let [min_ps, p50_ps, p90_ps, p99_ps, max_ps] = [0, 50, 90, 99, 100].map(|percent| {
            let rank = (timed * percent).div_ceil(100);
            let mut seen = 0;
            counts.iter().find_map(|&(duration_ps, count)| {
                seen += count;
                (seen >= rank).then_some(duration_ps)
            })
        });
        let aggregated = self.aggregated.map(|aggregated| *aggregated).unwrap_or_default();
        let occurrences = aggregated.occurrences.saturating_add(timed);
        let total_ps = aggregated.total_ps + total_ps;
        let min_ps = min_ps.into_iter().chain(aggregated.min_ps).min();
        EventTime { name, occurrences, total_ps, min_ps, p50_ps, p90_ps, p99_ps, max_ps }
    }
}

/// One thread's durations of a plane's names.
struct Counter {
    by_name: Vec<Durations>,
    /// The names and durations of the piece that is being read. In a loop of their own, their cache misses overlap.
    uncounted: Vec<(usize, u64)>,
}

impl Counter {
    fn count(&mut self) {
        for (name, duration_ps) in self.uncounted.drain(..) {
            *self.by_name[name].counts.entry(duration_ps).or_default() += 1;
        }
    }
}

/// Adds up the events of a run by name. Every stored event counts, nested ones and those of derived lines too.
pub fn event_stats(run: &Run) -> Result<EventStats> {
    let mut notes = Notes::default();
    let mut by_name = HashMap::<String, Durations>::default();
    let read_host = |host: &Host| {
        let planes = host.map_planes(
            |plane| host.wants_device(&plane.name) && plane.has_events(),
            |plane| plane_durations(host, plane),
        )?;
        Ok((planes, Notes::of_host(host)?))
    };
    run.map_hosts(read_host, |(planes, host_notes)| {
        notes.merge(host_notes);
        for (name, mut durations) in planes.into_iter().flatten() {
            if durations.aggregated.take_if(|_| run.has_window()).is_some() {
                notes.add(Note::AggregatesOutsideWindow);
            }
            by_name.entry(name).or_default().merge(durations);
        }
    })?;
    let by_name: Vec<_> = by_name.into_iter().collect();
    let mut events: Vec<EventTime> =
        by_name.into_par_iter().map(|(name, durations)| durations.summarize(name)).collect();
    events.retain(|event| event.occurrences > 0);
    events.par_sort_unstable_by(|a, b| (b.total_ps, &a.name).cmp(&(a.total_ps, &b.name)));
    notes.filter_rows(run, Note::NoEvents, &mut events, |event| vec![&event.name]);
    Ok(EventStats { events, notes: notes.finish(run) })
}

fn plane_durations(host: &Host, plane: &Plane) -> Result<Vec<(String, Durations)>> {
    let names = plane.event_names()?;
    let stats = plane.stat_names()?;
    let window = host.window(plane);
    let workers = plane.scan(
        |_| true,
        Order::Interleaved,
        || Counter { by_name: names.iter().map(|_| Durations::default()).collect(), uncounted: Vec::new() },
        |counter, piece| {
            piece.for_each(|event| {
                let name = names.index(event);
                match (event.timespan(), &window) {
                    (Some(_), None) => counter.uncounted.push((name, event.length_ps())),
                    (Some(span), Some(window)) => {
                        counter.uncounted.extend(window.clip(span).map(|inside| (name, inside.duration_ps())));
                    }
                    (None, _) => {
                        let [min_ps] = stats.pick(event.stats(), [StatType::MinDurationPs])?;
                        let occurrences = event.occurrences();
                        let total_ps = event.length_ps().into();
                        counter.by_name[name].add_aggregated(Aggregated {
                            occurrences,
                            total_ps,
                            min_ps: min_ps.amount(),
                        });
                    }
                }
                Ok(())
            })?;
            counter.count();
            Ok(())
        },
        Ok,
    )?;
    let merged = workers.into_iter().map(|counter| counter.by_name).reduce(|mut all, one| {
        for (all, one) in all.iter_mut().zip(one) {
            all.merge(one);
        }
        all
    });
    let used = names
        .iter()
        .zip(merged.unwrap_or_default())
        .filter(|(_, one)| !one.counts.is_empty() || one.aggregated.is_some());
    Ok(used.map(|(metadata, durations)| (metadata.name().into_owned(), durations)).collect())
}
