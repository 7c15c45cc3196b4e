//! Small files whose counts multiply. Each would take gigabytes if anything were kept for every pair.

use xprof::convert::steps::{StepDetail, StepOptions, StepReport, step_events};
use xprof::convert::{Activity, Peaks, Questions, Reason, explain};
use xprof::run::Run;
use xprof::xplane::SpaceBuilder;
use xprof::xplane::StatType::*;

fn report_of(profile: &SpaceBuilder) -> StepReport {
    step_events(&Run::from_sources([profile.to_bytes().into()]).unwrap(), &StepOptions::default(), StepDetail::Spans)
        .unwrap()
}

fn stretches(report: &StepReport) -> usize {
    report
        .steps
        .iter()
        .map(|step| report.on_hosts(step)[0].stretches.read().unwrap().iter().filter(|one| !one.is_in_gap).count())
        .sum()
}

#[test]
fn many_devices_with_a_step_each() {
    const DEVICES: u32 = 20_000;
    let mut profile = SpaceBuilder::new();
    for ordinal in 0..DEVICES {
        let at_ps = 100 * i64::from(ordinal);
        profile.host().line(1, "main").event("train", at_ps, 90).stat(StepNum, at_ps);
        profile.gpu(ordinal).line(1, "Stream").event("gemm", at_ps, 50);
    }
    let report = report_of(&profile);
    assert_eq!([report.devices.len(), report.kinds[0].steps, stretches(&report) / 2], [DEVICES as usize; 3]);
    assert_eq!(report.kinds[0].time.of(Activity::DeviceCompute), 50 * u64::from(DEVICES));
}

#[test]
fn many_devices_that_each_wait_for_all_others() {
    const DEVICES: u32 = 20_000;
    let mut profile = SpaceBuilder::new();
    for turn in 0..2 * DEVICES {
        profile.gpu(turn % DEVICES).line(1, "Stream").event("gemm", 100 * i64::from(turn), 70);
    }
    let run = Run::from_sources([profile.to_bytes().into()]).unwrap();
    let questions = Questions { gaps: true, ..Questions::default() };
    let gaps = explain(&run, &StepOptions::default(), questions, Peaks::default()).unwrap().gaps;
    let devices = u128::from(DEVICES);
    assert_eq!(
        Vec::from_iter(gaps.iter().map(|gap| (gap.reason, gap.total_ps))),
        [(Reason::Peer, devices * 70 * (devices - 1)), (Reason::Host, devices * 30 * devices)]
    );
}

#[test]
fn many_categories_with_a_step_each() {
    const CATEGORIES: i64 = 20_000;
    let mut profile = SpaceBuilder::new();
    let tpu = profile.tpu(0);
    for step in 0..CATEGORIES {
        let name = format!("op{step}");
        tpu.metadata_stat(&name, HloCategory, name.as_str());
        tpu.line(1, "Steps").event(step.to_string(), 100 * step, 90);
        tpu.line(3, "XLA Ops").event(&name, 100 * step, 50);
    }
    let report = report_of(&profile);
    assert_eq!(Vec::from_iter(report.categories_ps(&report.steps[123])), [("op123", 50)]);
    assert_eq!(report.kinds[0].categories_ps.len(), CATEGORIES as usize);
}

#[test]
fn many_steps_that_all_overlap() {
    const STEPS: i64 = 5000;
    let mut profile = SpaceBuilder::new();
    for step in 0..STEPS {
        profile.host().line(step, "request").event("serve", step, 100 * STEPS).stat(StepNum, step);
        profile.gpu(0).line(1, "Stream").event("gemm", STEPS + 10 * step, 5);
    }
    let report = report_of(&profile);
    assert!(
        report.steps.iter().all(|step| report.times(step).breakdown.of(Activity::DeviceCompute) == 5 * STEPS as u64)
    );
    assert!((STEPS as usize..6 * STEPS as usize).contains(&stretches(&report)));
}
