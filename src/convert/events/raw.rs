//! Every selected event with all its stats, as a stream.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;

use crate::convert::notes::{Note, Notes};
use crate::run::{Host, Run};
use crate::xplane::{Line, Order, Plane, Timespan, Value, text};

/// An event with its names looked up.
#[derive(Clone, Debug)]
pub struct RawEvent<'a> {
    /// The name of its host.
    pub host: &'a str,
    /// The name of its plane.
    pub plane: &'a str,
    /// Its line.
    pub line: &'a Line,
    /// As recorded.
    pub name: &'a str,
    /// When it happened, unless it is pre-aggregated.
    pub timespan: Option<Timespan>,
    /// As recorded.
    pub duration_ps: i64,
    /// 1, unless it is pre-aggregated.
    pub occurrences: u64,
    /// Its own stats, then those of its metadata. A key can occur twice.
    pub stats: Vec<(&'a str, Value<'a>)>,
}

/// Decodes all that [`map_events`] would, so that damage shows before anything is written. Returns the number of
/// selected events, and notes for the user.
pub fn check_events(run: &Run) -> Result<(u64, Vec<Note>)> {
    let mut total = 0;
    let mut notes = Notes::default();
    let mut names = Vec::new();
    let read_host = |host: &Host| {
        let count = AtomicU64::new(0);
        let mut names = Vec::new();
        for plane in host.space.planes.iter().filter(|plane| host.wants_device(&plane.name)) {
            let count_events = |events: &[RawEvent]| Ok(count.fetch_add(events.len() as u64, Relaxed));
            map_plane(host, plane, count_events, |_| Ok(()))?;
            if run.selection().has_filter() && count.load(Relaxed) == 0 && plane.has_events() {
                let all = plane.event_names()?;
                let is_example = |name: &Cow<str>| !name.is_empty() && !host.wants_name([&**name]);
                names.extend(Notes::examples(all.iter().map(|metadata| metadata.name()).filter(is_example)));
            }
        }
        Ok((count.into_inner(), names, Notes::of_host(host)?))
    };
    run.map_hosts(read_host, |(count, host_names, host_notes)| {
        total += count;
        names.extend(host_names);
        notes.merge(host_notes);
    })?;
    if total == 0 {
        notes.explain_no_rows(run, Note::NoEvents, Notes::examples(names.iter()));
    }
    Ok((total, notes.finish(run)))
}

/// Calls `map` on batches of the selected events in parallel, and `consume` on its results in stored order.
pub fn map_events<T: Send>(
    run: &Run,
    map: impl Fn(&[RawEvent]) -> Result<T> + Sync,
    mut consume: impl FnMut(T) -> Result<()> + Send,
) -> Result<()> {
    run.for_each_host(|host| {
        let mut planes = host.space.planes.iter().filter(|plane| host.wants_device(&plane.name));
        planes.try_for_each(|plane| map_plane(host, plane, &map, &mut consume))
    })
}

fn map_plane<T: Send>(
    host: &Host,
    plane: &Plane,
    map: impl Fn(&[RawEvent]) -> Result<T> + Sync,
    consume: impl FnMut(T) -> Result<()> + Send,
) -> Result<()> {
    if !plane.has_events() {
        return Ok(());
    }
    let names = plane.event_names()?;
    let stat_names = plane.stat_names()?;
    let window = host.window(plane);
    let wanted_names = names.map(|metadata| Some(metadata.name()).filter(|name| host.wants_name([&**name])));
    let keys: foldhash::HashMap<i64, Cow<str>> = stat_names.iter().map(|(id, name)| (id, text(name))).collect();
    let read = |_: &mut (), piece: &crate::xplane::Piece| {
        let mut events = Vec::new();
        piece.for_each(|event| {
            let is_in_window =
                window.as_ref().is_none_or(|window| event.timespan().and_then(|span| window.clip(span)).is_some());
            let Some(name) = wanted_names[names.index(event)].as_deref().filter(|_| is_in_window) else {
                return Ok(());
            };
            let stats = event.stats().chain(names.of(event).stats()).map(|stat| {
                let stat = stat?;
                Ok((keys.get(&stat.key).map_or("", |key| &**key), stat_names.value(&stat)?))
            });
            events.push(RawEvent {
                host: host.name,
                plane: &plane.name,
                line: piece.line,
                name,
                timespan: event.timespan(),
                duration_ps: event.duration_ps,
                occurrences: event.occurrences(),
                stats: stats.collect::<Result<_>>()?,
            });
            Ok(())
        })?;
        map(&events)
    };
    plane.scan(|_| true, Order::Stored, || (), read, consume).map(drop)
}
