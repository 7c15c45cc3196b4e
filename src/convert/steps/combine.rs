//! Matching the steps of several hosts, one host at a time, so that memory need not grow with their number.

use foldhash::HashMap;

use super::align::align_by_time;
use super::{DeviceTotals, HostStep, Step};
use crate::xplane::Timespan;

/// The steps of a run.
pub(super) struct Combined {
    pub steps: Vec<Step>,
    /// For each host that takes part, the index of each of its steps.
    pub indices: HashMap<String, Vec<u32>>,
}

#[derive(Clone)]
struct Row {
    step: Step,
    host_count: usize,
    /// Its span on the first host that had it, by the clock of the run's first host. It orders and matches rows.
    first_span: Timespan,
    next: Option<Succession>,
}

/// The earliest starts of two steps on the hosts that have both, so that the skew of a host's clock cancels.
#[derive(Clone, Copy)]
struct Succession {
    next_row: u32,
    start_ps: i64,
    next_start_ps: i64,
}

#[derive(Clone, Default)]
pub(super) struct Combiner {
    rows: Vec<Row>,
    /// For each host, the row of each of its steps.
    places: HashMap<String, Vec<u32>>,
    keeps_all_hosts: bool,
    some_have_devices: bool,
    some_lack_numbers: bool,
    /// The same without the hosts that are coordinators if a later host has devices.
    without_coordinators: Option<Box<Self>>,
}

impl Combiner {
    /// Unless `keeps_all_hosts`, a step keeps only its slowest.
    pub fn new(keeps_all_hosts: bool) -> Self {
        Self { keeps_all_hosts, ..Self::default() }
    }

    /// Adds a host's steps, which are in the order of time.
    pub fn add(&mut self, steps: Vec<HostStep>, totals: impl IntoIterator<Item = DeviceTotals>, has_devices: bool) {
        // A coordinator's calls span many steps of the workers, unless it numbers them as they do.
        let has_numbers = steps.iter().any(|step| step.number.is_some());
        if has_devices {
            self.without_coordinators.take().into_iter().for_each(|others| *self = *others);
            self.some_have_devices = true;
        } else if has_numbers {
            if let Some(others) = &mut self.without_coordinators {
                others.merge(steps.clone(), std::iter::repeat_with(Default::default));
            }
        } else if self.some_have_devices {
            return;
        } else if self.without_coordinators.is_none() {
            self.without_coordinators = Some(self.clone().into());
        }
        self.merge(steps, totals);
    }

    fn merge(&mut self, steps: Vec<HostStep>, totals: impl IntoIterator<Item = DeviceTotals>) {
        let Some(host) = steps.first().map(|first| first.host.clone()) else { return };
        self.some_lack_numbers |= steps.iter().all(|step| step.number.is_none());
        let (matches, mut places) = (self.find_rows(&steps), Vec::with_capacity(steps.len()));
        self.rows.reserve(matches.iter().filter(|row| row.is_none()).count());
        let skew = |(step, row): (&HostStep, &Option<usize>)| {
            Some(self.rows[(*row)?].first_span.begin_ps().saturating_sub(step.span.begin_ps()))
        };
        let (skew_ps, mut last) = (steps.iter().zip(&matches).find_map(skew).unwrap_or(0), None);
        for ((step, totals), row) in steps.into_iter().zip(totals).zip(matches) {
            let (place, start_ps) = (row.unwrap_or(self.rows.len()), step.span.begin_ps());
            match self.rows.get_mut(place) {
                Some(row) => row.add(step, &totals, self.keeps_all_hosts),
                None => self.rows.push(Row::new(step, totals, skew_ps)),
            }
            if let Some((last, last_start_ps)) = last.replace((place, start_ps)) {
                let next = Succession { next_row: place as u32, start_ps: last_start_ps, next_start_ps: start_ps };
                self.rows[last].follow_with(next);
            }
            places.push(place as u32);
        }
        self.places.insert(host, places);
    }

    /// Goes by the user's step numbers if every host has some. Numbers can start again in each epoch, and then time
    /// decides among them.
    fn find_rows(&self, steps: &[HostStep]) -> Vec<Option<usize>> {
        let mut matches = vec![None; steps.len()];
        if self.rows.is_empty() {
            return matches;
        }
        let mut groups = HashMap::<Option<(i64, &str)>, [Vec<(usize, Timespan)>; 2]>::default();
        let known = self.rows.iter().map(|row| (row.step.slowest(), row.first_span)).enumerate();
        let new = steps.iter().map(|step| (step, step.span)).enumerate();
        for (side, (place, (step, span))) in known.map(|row| (0, row)).chain(new.map(|step| (1, step))) {
            let key = step.number.filter(|_| !self.some_lack_numbers).map(|number| (number, step.kind.as_str()));
            groups.entry(key).or_default()[side].push((place, span));
        }
        for (key, [rows, steps]) in groups {
            if let (Some(_), [(row, _)], [(step, _)]) = (key, &*rows, &*steps) {
                matches[*step] = Some(*row);
                continue;
            }
            let (slots, count) = align_by_time(&[&rows, &steps].map(|side| side.iter().map(|one| one.1).collect()));
            let mut row_in_slot = vec![None; count];
            slots[0].iter().zip(rows).for_each(|(&slot, (row, _))| row_in_slot[slot] = Some(row));
            slots[1].iter().zip(steps).for_each(|(&slot, (step, _))| matches[step] = row_in_slot[slot]);
        }
        matches
    }

    pub fn finish(self) -> Combined {
        let Self { mut rows, places: mut indices, .. } = self;
        let mut order: Vec<usize> = (0..rows.len()).collect();
        if indices.len() > 1 {
            order.sort_by_key(|&row| rows[row].first_span);
        }
        // A host that lacks a step at either end was not being captured then.
        let on_all_hosts = |&row: &usize| rows[row].host_count == indices.len();
        let shared = order.iter().position(on_all_hosts).zip(order.iter().rposition(on_all_hosts));
        order.iter().enumerate().for_each(|(index, &row)| rows[row].step.index = index);
        for (index, &row) in order.iter().enumerate() {
            // A step that was the last on all its hosts is followed by whatever comes next on the others.
            let on_others = order.get(index + 1).map(|&next| Succession {
                next_row: next as u32,
                start_ps: rows[row].step.start_ps,
                next_start_ps: rows[next].step.start_ps,
            });
            let next = rows[row].next.or(on_others);
            let next_index = next.map(|next| rows[next.next_row as usize].step.index);
            let step = &mut rows[row].step;
            step.next_index = next_index;
            step.period_ps = next.and_then(|next| next.next_start_ps.checked_sub(next.start_ps)?.try_into().ok());
            step.is_partial |= shared.is_some_and(|(first, last)| index < first || index > last);
        }
        indices.values_mut().flatten().for_each(|place| *place = rows[*place as usize].step.index as u32);
        let mut steps: Vec<Step> = rows.into_iter().map(|row| row.step).collect();
        steps.sort_unstable_by_key(|step| step.index);
        Combined { steps, indices }
    }
}

impl Row {
    fn new(own: HostStep, devices: DeviceTotals, skew_ps: i64) -> Self {
        let span = own.span;
        let step = Step {
            index: 0,
            start_ps: span.begin_ps(),
            period_ps: None,
            is_partial: own.is_partial,
            is_outlier: false,
            devices,
            hosts: vec![own],
            slowest: 0,
            extent: span,
            next_index: None,
        };
        Self { step, host_count: 1, first_span: span.shifted(skew_ps), next: None }
    }

    fn add(&mut self, own: HostStep, devices: &DeviceTotals, keeps_all_hosts: bool) {
        let step = &mut self.step;
        self.host_count += 1;
        step.extent = step.extent.hull(own.span);
        step.start_ps = step.extent.begin_ps();
        step.is_partial |= own.is_partial;
        step.devices.add(devices);
        let is_slowest = own.span.duration_ps() > step.duration_ps();
        if keeps_all_hosts {
            step.slowest = if is_slowest { step.hosts.len() } else { step.slowest };
            step.hosts.push(own);
        } else if is_slowest {
            step.hosts[0] = own;
        }
    }

    /// A host that lacks the next step goes on to a later one, and does not count.
    fn follow_with(&mut self, new: Succession) {
        let wait_ps = |one: Succession| one.next_start_ps.saturating_sub(one.start_ps);
        self.next = Some(match self.next {
            Some(known) if known.next_row == new.next_row => Succession {
                start_ps: known.start_ps.min(new.start_ps),
                next_start_ps: known.next_start_ps.min(new.next_start_ps),
                ..known
            },
            Some(known) if wait_ps(known) <= wait_ps(new) => known,
            _ => new,
        });
    }
}
