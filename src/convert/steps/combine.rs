//! Matching the steps of several hosts.

use foldhash::HashMap;

use super::Step;
use super::align::Alignment;
use super::host_steps::HostSteps;
use super::schedule::FoundStep;
use crate::convert::notes::{Note, Notes};

/// One host's step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry {
    pub row: u32,
    pub host: u32,
    pub step: u32,
}

/// The steps of a run, in order. Each is a row with at most one step of each host.
pub(super) struct Rows {
    /// Sorted.
    entries: Vec<Entry>,
    starts: Vec<u32>,
}

impl Rows {
    /// A host without devices or numbers, such as a coordinator, is left out if its peers have devices.
    pub fn new(hosts: &[HostSteps], notes: &mut Notes) -> Self {
        let mut by_group: Vec<u32> = (0..hosts.len() as u32).collect();
        by_group.sort_by_key(|&host| hosts[host as usize].peer_group);
        let mut entries = Vec::new();
        for peers in by_group.chunk_by(|&a, &b| hosts[a as usize].peer_group == hosts[b as usize].peer_group) {
            let any_has_devices = peers.iter().any(|&host| hosts[host as usize].has_device_work);
            let is_worker = |host: &HostSteps| host.has_device_work || host.has_numbers() || !any_has_devices;
            let (workers, others): (Vec<u32>, Vec<u32>) =
                peers.iter().partition(|&&host| is_worker(&hosts[host as usize]));
            notes.extend(
                others
                    .into_iter()
                    .map(|host| Note::CoordinatorLeftOut { host: hosts[host as usize].label.to_string() }),
            );
            let first_row = entries.last().map_or(0, |last: &Entry| last.row + 1);
            entries.extend(
                match_peers(hosts, &workers).into_iter().map(|entry| Entry { row: first_row + entry.row, ..entry }),
            );
        }
        let starts =
            (0..).zip(&entries).filter(|(place, entry)| *place == 0 || entries[*place as usize - 1].row != entry.row);
        Self { starts: starts.map(|(place, _)| place).collect(), entries }
    }

    pub fn count(&self) -> usize {
        self.starts.len()
    }

    /// The hosts' steps in one row.
    pub fn entries(&self, row: usize) -> &[Entry] {
        &self.entries
            [self.starts[row] as usize..self.starts.get(row + 1).map_or(self.entries.len(), |&end| end as usize)]
    }

    /// For each host, the row of each of its steps. A host that is left out has none.
    pub fn by_host(&self, hosts: &[HostSteps]) -> Vec<Vec<u32>> {
        let mut rows = vec![Vec::new(); hosts.len()];
        for entry in &self.entries {
            let own = &mut rows[entry.host as usize];
            own.resize(hosts[entry.host as usize].schedule.steps.len(), 0);
            own[entry.step as usize] = entry.row;
        }
        rows
    }

    pub fn to_steps(&self, hosts: &[HostSteps]) -> Vec<Step> {
        let mut steps: Vec<Step> = (0..self.count()).map(|row| self.to_step(hosts, row)).collect();
        if hosts.len() > 1 {
            self.flag_incomplete(hosts, &mut steps);
        }
        steps.retain(|step| !self.entries(step.row as usize).iter().any(|entry| entry.of(hosts).is_context));
        for (index, step) in steps.iter_mut().enumerate() {
            step.index = index;
        }
        steps
    }

    fn to_step(&self, hosts: &[HostSteps], row: usize) -> Step {
        let entries = self.entries(row);
        let first = entries[0];
        let slowest = entries.iter().rev().max_by_key(|entry| entry.of(hosts).span.duration_ps()).unwrap_or(&first);
        let extent = entries.iter().fold(first.of(hosts).span, |hull, entry| hull.hull(entry.of(hosts).span));
        // One host's own clock gives the period, so that the skew between hosts does not.
        let mut sequels = entries.iter().map(|entry| hosts[entry.host as usize].schedule.sequel(entry.step as usize));
        let sequel = sequels.find(|sequel| sequel.period_ps.is_some()).unwrap_or_default();
        let schedule = &hosts[first.host as usize].schedule;
        Step {
            index: row,
            kind: schedule.kind_of(first.step as usize).clone(),
            number: entries.iter().find_map(|entry| entry.of(hosts).number),
            source: schedule.source,
            extent,
            duration_ps: slowest.of(hosts).span.duration_ps(),
            period_ps: sequel.period_ps,
            is_partial: entries.iter().any(|entry| entry.of(hosts).is_partial),
            is_warm_up: false,
            is_outlier: false,
            is_before_other_kind: sequel.is_other_kind,
            slowest_host: slowest.host,
            row: row as u32,
        }
    }

    /// A host that lacks a step at either end was not being captured then.
    fn flag_incomplete(&self, hosts: &[HostSteps], steps: &mut [Step]) {
        let key = |step: &Step| (hosts[step.slowest_host as usize].peer_group, step.kind.clone());
        // For each kind, the most hosts that have one step, and the first and the last step with as many.
        let mut fullest = HashMap::default();
        for (row, step) in steps.iter().enumerate() {
            let count = self.entries(row).len();
            let (most, first, last) = fullest.entry(key(step)).or_insert((count, row, row));
            *first = if count > *most { row } else { *first };
            *last = if count >= *most { row } else { *last };
            *most = count.max(*most);
        }
        for (row, step) in steps.iter_mut().enumerate() {
            let (_, first, last) = fullest[&key(step)];
            step.is_partial |= !(first..=last).contains(&row);
        }
    }
}

impl Entry {
    pub fn of(self, hosts: &[HostSteps]) -> &FoundStep {
        &hosts[self.host as usize].schedule.steps[self.step as usize]
    }
}

impl HostSteps {
    fn has_numbers(&self) -> bool {
        self.schedule.steps.iter().any(|step| step.number.is_some())
    }
}

/// Goes by the user's step numbers if every host has some. Numbers can start again in each epoch, and then time decides
/// among them.
fn match_peers(hosts: &[HostSteps], peers: &[u32]) -> Vec<Entry> {
    let entries_of = |host: u32| {
        (0..hosts[host as usize].schedule.steps.len() as u32).map(move |step| Entry { row: step, host, step })
    };
    if let [only] = peers {
        return entries_of(*only).collect();
    }
    let are_numbered = peers.iter().all(|&host| hosts[host as usize].has_numbers());
    let mut hosts_with_kind = HashMap::<&str, usize>::default();
    for kind in peers.iter().flat_map(|&host| &hosts[host as usize].schedule.kinds) {
        *hosts_with_kind.entry(kind).or_default() += 1;
    }
    let key = |entry: &Entry| {
        // Hosts that run different programs, as a pipeline's stages do, have different names for one step.
        let kind = Some(&**hosts[entry.host as usize].schedule.kind_of(entry.step as usize));
        (entry.of(hosts).number.filter(|_| are_numbered), kind.filter(|kind| are_numbered || hosts_with_kind[kind] > 1))
    };
    let mut entries: Vec<Entry> = peers.iter().flat_map(|&host| entries_of(host)).collect();
    entries.sort_by_key(key);
    let mut row_count = 0;
    for alike in entries.chunk_by_mut(|a, b| key(a) == key(b)) {
        let members: Vec<&[Entry]> = alike.chunk_by(|a, b| a.host == b.host).collect();
        let is_plain = members.len() == alike.len() && key(&alike[0]).0.is_some();
        let by_time = (!is_plain).then(|| Alignment::by_time(&members, |entry| entry.of(hosts).span));
        // Peers whose steps never meet in time have clocks that differ.
        let by_time = by_time.filter(|alignment| alignment.row_count < alike.len());
        let alignment = by_time.unwrap_or_else(|| Alignment::in_order(members.iter().map(|own| own.len())));
        for (entry, row) in alike.iter_mut().zip(alignment.rows.into_iter().flatten()) {
            entry.row = row_count + row;
        }
        row_count += alignment.row_count as u32;
    }
    order_rows(hosts, &mut entries, row_count as usize);
    entries
}

/// Renumbers the rows in the order of time, with each host's clock set by the first step that it shares.
fn order_rows(hosts: &[HostSteps], entries: &mut [Entry], row_count: usize) {
    entries.sort_unstable_by_key(|entry| (entry.host, entry.step));
    let mut starts_ps: Vec<Option<i64>> = vec![None; row_count];
    for own in entries.chunk_by(|a, b| a.host == b.host) {
        let start_ps = |entry: &Entry| entry.of(hosts).span.begin_ps();
        let skew_ps = own
            .iter()
            .find_map(|entry| Some(starts_ps[entry.row as usize]?.saturating_sub(start_ps(entry))))
            .unwrap_or(0);
        for entry in own {
            starts_ps[entry.row as usize].get_or_insert(start_ps(entry).saturating_add(skew_ps));
        }
    }
    let mut order: Vec<usize> = (0..row_count).collect();
    order.sort_by_key(|&row| starts_ps[row]);
    let mut places = vec![0; row_count];
    for (place, row) in (0..).zip(order) {
        places[row] = place;
    }
    for entry in entries.iter_mut() {
        entry.row = places[entry.row as usize];
    }
    entries.sort_unstable();
}
