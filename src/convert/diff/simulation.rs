//! The gate's error rates on simulated jobs. With `--nocapture`, the tests print the tables that the manual has.

use std::collections::BTreeMap;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::keys::Row;
use super::kind::{Kind, Statistic};
use super::statistics::Estimate;
use super::{Baseline, Grouping, Outcome, Snapshot, Thresholds, compare, history};

const TRIALS: usize = 1000;
const USUAL_PS: f64 = 1e10;

#[derive(Clone, Copy)]
struct Job {
    steps: usize,
    /// The standard deviations of the logarithms of a step and of a whole run.
    jitter: f64,
    drift: f64,
    /// How much of a step's slowness the next one inherits.
    memory: f64,
    /// The chance that a step takes five times as long.
    stall_rate: f64,
    /// The chance that all of a run takes 40% longer, as on a shared machine.
    slow_run_rate: f64,
    /// Steps take these factors in turn.
    sizes: &'static [f64],
    base_runs: usize,
}

const PLAIN: Job = Job {
    steps: 50,
    jitter: 0.1,
    drift: 0.0,
    memory: 0.0,
    stall_rate: 0.0,
    slow_run_rate: 0.0,
    sizes: &[1.0],
    base_runs: 1,
};

struct Machine(TestRng);

impl Machine {
    fn new() -> Self {
        Self(TestRng::deterministic_rng(RngAlgorithm::XorShift))
    }

    fn normal(&mut self) -> f64 {
        let radius = (-2.0 * (1.0 - self.0.random::<f64>()).ln()).sqrt();
        radius * (std::f64::consts::TAU * self.0.random::<f64>()).cos()
    }

    fn run(&mut self, job: Job, scale: f64) -> Baseline {
        let load = if job.slow_run_rate > 0.0 && self.0.random_bool(job.slow_run_rate) { 1.4 } else { 1.0 };
        let usual_ps = USUAL_PS * scale * load * (job.drift * self.normal()).exp();
        let mut slowness = self.normal();
        let step_ps = |size: &f64| {
            slowness = job.memory * slowness + (1.0 - job.memory.powi(2)).sqrt() * self.normal();
            let stall = if self.0.random_bool(job.stall_rate) { 5.0 } else { 1.0 };
            (usual_ps * size * stall * (job.jitter * slowness).exp()) as u64
        };
        let steps_ps: Vec<u64> = job.sizes.iter().cycle().take(job.steps).map(step_ps).collect();
        let times = [
            (Statistic::StepTime, Estimate::geometric_mean(&steps_ps).unwrap()),
            (Statistic::MeanPeriod, Estimate::mean(&steps_ps[..job.steps - 1]).unwrap()),
        ];
        let rows = [(Grouping::Op, BTreeMap::<String, Row>::new())].into();
        let kind = Kind { name: Some("train".into()), steps: job.steps, times: times.into(), rows, ..Kind::default() };
        Snapshot { kinds: vec![kind], ..Snapshot::default() }.into()
    }

    fn runs(&mut self, job: Job, scales: impl IntoIterator<Item = f64>) -> Baseline {
        let runs = scales.into_iter().map(|scale| self.run(job, scale));
        let append = |mut all: Baseline, run| all.append(run).map(|_| all).unwrap();
        runs.reduce(append).unwrap()
    }

    /// The percentage of each outcome at a threshold of 5%, and of the step time's intervals that hold the truth.
    fn rates(&mut self, job: Job, scale: f64) -> [f64; 4] {
        let mut counts = [0; 4];
        for _ in 0..TRIALS {
            let base = self.runs(job, vec![1.0; job.base_runs]);
            let thresholds = Thresholds { time: Some(0.05), ..Thresholds::default() };
            let comparison = compare(&base, &self.run(job, scale), Grouping::Op, thresholds).unwrap();
            let interval = comparison.times[0].interval.unwrap();
            counts[comparison.outcome() as usize] += 1;
            counts[3] += usize::from((interval.low..=interval.high).contains(&(scale - 1.0)));
        }
        counts.map(|count| 100.0 * count as f64 / TRIALS as f64)
    }
}

#[test]
fn false_alarms_are_rare_and_slowdowns_are_caught() {
    let mut machine = Machine::new();
    // With the least percentage of slowdowns of 10% that must be called regressions.
    let jobs = [
        ("10 steps, 10% jitter", Job { steps: 10, ..PLAIN }, 45.0),
        ("50 steps, 10% jitter", PLAIN, 95.0),
        ("400 steps, 20% jitter", Job { steps: 400, jitter: 0.2, ..PLAIN }, 98.0),
        ("200 steps of four sizes", Job { steps: 200, sizes: &[1.0, 2.0, 3.0, 4.0], ..PLAIN }, 98.0),
        ("200 steps, 3% of them five times as long", Job { steps: 200, stall_rate: 0.03, ..PLAIN }, 80.0),
        ("200 steps, slow in stretches of about ten", Job { steps: 200, memory: 0.9, ..PLAIN }, 55.0),
        ("2% drift, base of 5 runs", Job { jitter: 0.02, drift: 0.02, base_runs: 5, ..PLAIN }, 80.0),
        ("6% drift, base of 5 runs", Job { jitter: 0.02, drift: 0.06, base_runs: 5, ..PLAIN }, 15.0),
        (
            "2% drift, one run in 25 slower by 40%, base of 5 runs",
            Job { jitter: 0.02, drift: 0.02, slow_run_rate: 0.04, base_runs: 5, ..PLAIN },
            65.0,
        ),
    ];
    for (name, job, least_caught) in jobs {
        let same = machine.rates(job, 1.0);
        let slower = machine.rates(job, 1.1);
        println!(
            "| {name} | {} / {} / {} | {} / {} / {} | {} |",
            same[0], same[1], same[2], slower[0], slower[1], slower[2], slower[3]
        );
        assert!(same[Outcome::Regressed as usize] <= 5.0, "{name}: {same:?}");
        assert!(slower[Outcome::Regressed as usize] >= least_caught, "{name}: {slower:?}");
        // The interval over runs takes their drift to be normal.
        let least_coverage = if job.slow_run_rate > 0.0 { 90.0 } else { 92.0 };
        assert!(slower[3] >= least_coverage, "{name}: {slower:?}");
    }
}

#[test]
fn a_history_changes_where_it_did_and_seldom_elsewhere() {
    let mut machine = Machine::new();
    let job = Job { steps: 10, jitter: 0.02, drift: 0.02, ..PLAIN };
    let mut changes = |scales: Vec<f64>| {
        let runs = history(&machine.runs(job, scales)).runs;
        runs.iter().filter(|run| run.shift.is_some()).map(|run| run.number).collect::<Vec<_>>()
    };
    for runs in [6, 20] {
        let false_changes = (0..200).filter(|_| !changes(vec![1.0; runs]).is_empty()).count();
        let halves = || [vec![1.0; runs / 2], vec![1.2; runs / 2]].concat();
        let found = (0..200).filter(|_| changes(halves()) == [runs / 2 + 1]).count();
        println!("Of 200 histories of {runs} runs, {false_changes} have a false change, and {found} show one of 20%.");
        assert!(false_changes <= 10 && found >= 145, "{runs}: {false_changes} {found}");
    }
}
