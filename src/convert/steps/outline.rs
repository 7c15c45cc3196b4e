//! When each step was, without saying where its time went.

use anyhow::Result;
use foldhash::HashMap;

use super::combine::combine;
use super::find::find_steps;
use super::markers::threads_of;
use super::module_runs::module_runs;
use super::{DeviceStep, HostStep, Step, StepOptions};
use crate::run::{Host, Run};
use crate::xplane::Timespan;

pub(in crate::convert) struct Outline {
    pub steps: Vec<Step>,
    /// By host, for each device that does not record them: its name, a module and that module's runs.
    pub module_runs: HashMap<String, Vec<(String, String, Vec<Timespan>)>>,
}

pub(in crate::convert) fn outline(run: &Run, options: &StepOptions, with_module_runs: bool) -> Result<Outline> {
    let read_host = |host: &Host| {
        let found = find_steps(host, &threads_of(host)?, options.marker.as_ref())?;
        let steps = found.steps.iter().map(|step| {
            let devices = found.devices.iter().zip(&step.shares).filter_map(|(device, share)| {
                let (span, recorded_span) = ((*share)?, device.recorded_span((*share)?));
                Some(DeviceStep { device: device.name.clone(), span, recorded_span, ..DeviceStep::default() })
            });
            HostStep { devices: devices.collect(), ..step.on_host(host.name) }
        });
        let runs =
            found.devices.iter().filter(|device| with_module_runs && device.modules.is_empty()).flat_map(|device| {
                module_runs(device).into_iter().map(|(module, runs)| (device.name.clone(), module, runs))
            });
        Ok((steps.collect(), (host.name.to_owned(), runs.collect())))
    };
    let mut hosts = (Vec::new(), HashMap::default());
    run.survey_hosts(read_host, |host| hosts.extend([host]))?;
    Ok(Outline { steps: combine(hosts.0), module_runs: hosts.1 })
}
