//! Where the steps of a run are on each plane, in the times that its events are recorded with.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::combine::Rows;
use super::host_steps::{DeviceLayout, HostSteps, ModuleRuns, Readings};
use super::measure::Measured;
use super::schedule::Part;
use super::{Step, stored};
use crate::run::{MissingSteps, Run, StepWindows, Window};
use crate::timeline::DeviceKind;
use crate::xplane::Timespan;

pub(in crate::convert) struct Outline {
    hosts: Vec<HostSteps>,
    /// For each host, the row of each of its steps.
    rows: Vec<Vec<u32>>,
    pub module_runs: Vec<ModuleRuns>,
    /// The start of the run's first event.
    pub earliest_ps: Option<i64>,
    pub has_compilation: bool,
    pub has_python_frames: bool,
    pub(super) training_modules: BTreeSet<String>,
}

/// Consecutive steps make one window, so that what happens between them counts too.
struct Stretches {
    /// For each step of a host, the number of its stretch if it is selected.
    of_step: Vec<Option<u32>>,
}

impl Stretches {
    fn new(is_selected: impl Iterator<Item = bool>) -> Self {
        let mut count = 0;
        let number = |is_selected: bool| {
            count += u32::from(!is_selected);
            is_selected.then_some(count)
        };
        Self { of_step: is_selected.map(number).collect() }
    }

    /// The hull of the spans of each stretch. Each span comes with its step.
    fn hulls(&self, spans: impl Iterator<Item = (u32, Timespan)>) -> Vec<Timespan> {
        let mut hulls = HashMap::<u32, Option<Timespan>>::default();
        for (step, span) in spans {
            if let Some(stretch) = self.of_step[step as usize] {
                span.extend(hulls.entry(stretch).or_default());
            }
        }
        hulls.into_values().flatten().collect()
    }
}

impl Outline {
    pub(super) fn new(mut readings: Readings, rows: &Rows) -> Self {
        for host in &mut readings.hosts {
            host.measured = Measured::default();
        }
        Self {
            rows: rows.by_host(&readings.hosts),
            hosts: readings.hosts,
            module_runs: readings.module_runs,
            earliest_ps: readings.earliest_ps,
            has_compilation: readings.has_compilation,
            has_python_frames: readings.has_python_frames,
            training_modules: readings.training_modules,
        }
    }

    /// For each plane of a host, those of `steps` that it has, in timeline order. `with_gaps`, each lasts until the next.
    pub fn on_planes<'s>(
        &self,
        host: &str,
        steps: &'s [Step],
        with_gaps: bool,
    ) -> HashMap<&str, Vec<(Timespan, &'s Step)>> {
        let mut planes = HashMap::<&str, Vec<_>>::default();
        for (own, rows) in self.hosts.iter().zip(&self.rows).filter(|(own, _)| own.host == host) {
            let with_step = |(step, span): (u32, Timespan)| {
                let place = steps.binary_search_by_key(rows.get(step as usize)?, |step| step.row).ok()?;
                Some((span, &steps[place]))
            };
            let has_cpus = own.has_cpu_work();
            let on_threads = (0..)
                .zip(&own.schedule.steps)
                .map(|(place, step)| (place, step.marker.filter(|_| !has_cpus).unwrap_or(step.span)));
            let on_threads: Vec<_> = if with_gaps { own.on_threads().collect() } else { on_threads.collect() };
            for plane in &own.thread_planes {
                planes.entry(plane).or_default().extend(on_threads.iter().copied().filter_map(with_step));
            }
            for (place, device) in
                own.devices.iter().enumerate().filter(|(_, device)| device.id.kind != DeviceKind::Cpu)
            {
                let spans = own.schedule.parts[place].iter().zip(own.until_next_work(place));
                let spans: Vec<_> = spans
                    .map(|(part, (step, whole))| (step, if with_gaps { whole } else { part.own_work() }))
                    .collect();
                for (plane, clock) in &device.planes {
                    let recorded = spans.iter().map(|&(step, span)| (step, clock.recorded(span)));
                    planes.entry(plane).or_default().extend(recorded.filter_map(with_step));
                }
            }
        }
        for steps in planes.values_mut() {
            steps.sort_by_key(|(span, step)| (*span, step.index));
        }
        planes
    }

    /// Narrows every report of a run to some steps, which are in order. A slice needs more than their events.
    pub fn narrow(&self, run: Run, steps: &[&Step], is_for_slice: bool, missing: Option<MissingSteps>) -> Run {
        let mut windows = HashMap::<String, StepWindows>::default();
        // A plane without these steps, such as a coordinator's, counts for the time that they took elsewhere.
        let hull = |stretch: &[&Step]| stretch.iter().fold(stretch[0].extent, |hull, step| hull.hull(step.extent));
        let rest = Window::new(steps.chunk_by(|step, next| step.index + 1 == next.index).map(hull).collect());
        for host in run.host_names() {
            windows.insert(host.into(), StepWindows { rest: rest.clone(), ..StepWindows::default() });
        }
        for (own, rows) in self.hosts.iter().zip(&self.rows) {
            let is_selected = |row: &u32| steps.binary_search_by_key(row, |step| step.row).is_ok();
            let stretches = Stretches::new(rows.iter().map(is_selected));
            let Some(windows) = windows.get_mut(&own.host).filter(|_| stretches.of_step.iter().any(Option::is_some))
            else {
                continue;
            };
            own.add_windows(&stretches, &mut windows.by_plane);
            if is_for_slice {
                own.add_to_slice(&stretches, self.hosts.len() > 1, windows);
            }
        }
        run.within(windows, missing)
    }
}

impl Part {
    /// Without a copy that ran ahead, during an earlier step.
    fn own_work(&self) -> Timespan {
        Timespan::between(self.work.begin_ps().max(self.start_ps.min(self.work.end_ps())), self.work.end_ps())
    }
}

impl HostSteps {
    fn has_cpu_work(&self) -> bool {
        self.has_device_work && self.devices.iter().any(|device| device.id.kind == DeviceKind::Cpu)
    }

    /// On the threads, a step lasts until the next one starts there.
    fn on_threads(&self) -> impl Iterator<Item = (u32, Timespan)> {
        let has_cpus = self.has_cpu_work();
        let steps = &self.schedule.steps;
        (0..).zip(steps).map(move |(place, step)| {
            let own = step.marker.unwrap_or(step.span);
            let next_ps = steps
                .get(place as usize + 1)
                .map_or(self.after_last_ps(), |next| next.marker.unwrap_or(next.span).begin_ps());
            let with_gap = Timespan::between(own.begin_ps(), own.end_ps().max(next_ps));
            (place, if has_cpus { with_gap.hull(step.span) } else { with_gap })
        })
    }

    /// On a device, a step lasts until its work on the next one starts.
    fn until_next_work(&self, device: usize) -> impl Iterator<Item = (u32, Timespan)> {
        let parts = &self.schedule.parts[device];
        parts.iter().enumerate().map(move |(place, part)| {
            let own = part.own_work();
            let next_ps = parts.get(place + 1).map_or(self.after_last_ps(), |next| next.own_work().begin_ps());
            (part.step, Timespan::between(own.begin_ps(), own.end_ps().max(next_ps)))
        })
    }

    /// The last step of a slice can lead to one that it lacks, and the slice's own window ends there.
    fn after_last_ps(&self) -> i64 {
        let is_followed = self.schedule.stored_sequels.last().is_some_and(|sequel| sequel.period_ps.is_some());
        if is_followed { i64::MAX } else { i64::MIN }
    }

    fn add_windows(&self, stretches: &Stretches, by_plane: &mut HashMap<String, Window>) {
        let on_threads = Window::new(stretches.hulls(self.on_threads()));
        by_plane.extend(self.thread_planes.iter().map(|plane| (plane.clone(), on_threads.clone())));
        for (place, device) in
            self.devices.iter().enumerate().filter(|(place, _)| !self.schedule.parts[*place].is_empty())
        {
            let work = stretches.hulls(self.until_next_work(place));
            if device.id.kind == DeviceKind::Cpu {
                by_plane.entry(device.planes[0].0.clone()).or_default().add_lane(device.ordinal.into(), work);
                continue;
            }
            for (plane, clock) in &device.planes {
                let mut window = Window::new(work.iter().map(|&span| clock.recorded(span)).collect());
                if let Some(offset_ps) = clock.own_offset_ps {
                    let back_ps = offset_ps.saturating_add(clock.shift_ps).saturating_neg();
                    window.add_lane(Window::OWN_CLOCK_LANE, work.iter().map(|span| span.shifted(back_ps)).collect());
                }
                if device.id.kind == DeviceKind::Gpu {
                    self.add_streams(place, device, stretches, &mut window);
                }
                by_plane.insert(plane.clone(), window);
            }
        }
    }

    /// Each stream works on a step at its own time.
    fn add_streams(&self, place: usize, device: &DeviceLayout, stretches: &Stretches, window: &mut Window) {
        let mut bursts = self.schedule.bursts[place].clone();
        bursts.sort_by_key(|burst| burst.line);
        for stream in bursts.chunk_by(|a, b| a.line == b.line) {
            let spans = stream.iter().map(|burst| (burst.owner, device.planes[0].1.recorded(burst.span)));
            window.add_lane(device.line_ids[stream[0].line as usize], stretches.hulls(spans));
        }
    }

    /// A breakdown rests on all that the host and its devices did meanwhile, for whichever step. Among several hosts it
    /// also rests on the steps on either side, with which it shares the gaps in which a host can be late.
    fn add_to_slice(&self, stretches: &Stretches, has_peers: bool, windows: &mut StepWindows) {
        let is_selected = |step: usize| stretches.of_step.get(step).is_some_and(Option::is_some);
        let kept = |step: usize| {
            (is_selected(step) || has_peers && (is_selected(step + 1) || is_selected(step.wrapping_sub(1))))
                .then(|| !is_selected(step))
        };
        let kept: Vec<Option<bool>> = (0..self.schedule.steps.len()).map(kept).collect();
        let with_gaps = (0..).zip(&self.schedule.steps).map(|(place, step)| {
            (
                place,
                step.span.hull(Timespan::new(
                    step.span.begin_ps(),
                    self.schedule.sequel(place as usize).period_ps.unwrap_or(0),
                )),
            )
        });
        let frames = self
            .schedule
            .parts
            .iter()
            .flatten()
            .map(|part| (part.step, Timespan::between(part.start_ps, part.limit_ps)));
        // The op that ends a device's last gap tells that gap's cause.
        let gaps = (0..self.schedule.parts.len()).flat_map(|device| self.until_next_work(device));
        let gaps = gaps.map(|(step, span)| (step, Timespan::between(span.begin_ps(), span.end_ps().saturating_add(1))));
        let context = Stretches::new(kept.iter().map(Option::is_some)).hulls(with_gaps.chain(frames).chain(gaps));
        windows.context.extend(self.thread_planes.iter().map(|plane| (plane.clone(), context.clone())));
        for (plane, clock) in self.devices.iter().flat_map(|device| &device.planes) {
            windows.context.insert(plane.clone(), context.iter().map(|&span| clock.recorded(span)).collect());
        }
        let devices = self.devices.iter().map(|device| (device.id.name(), device.planes[0].1));
        windows.records.push(stored::to_record(&self.schedule, &self.rank, devices, &kept, self.shift_ps));
    }
}
