//! What an instant of a step was spent on.

use super::Site;

/// A class of time. Where several apply at once, the first one counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Activity {
    /// A device computes.
    DeviceCompute,
    /// Devices communicate, or wait for each other to do so.
    Collectives,
    /// A copy within or between devices.
    DeviceToDevice,
    /// A copy to a device.
    HostToDevice,
    /// A copy from a device.
    DeviceToHost,
    /// The job waits for its input pipeline.
    Input,
    /// The host traces or compiles a program.
    Compile,
    /// The host dispatches work to a device.
    KernelLaunch,
    /// The host does anything else that was recorded.
    HostCompute,
    /// Nothing was recorded.
    Idle,
}

impl Activity {
    /// All of them, in order.
    pub const ALL: [Self; 10] = [
        Self::DeviceCompute,
        Self::Collectives,
        Self::DeviceToDevice,
        Self::HostToDevice,
        Self::DeviceToHost,
        Self::Input,
        Self::Compile,
        Self::KernelLaunch,
        Self::HostCompute,
        Self::Idle,
    ];

    /// Such as `device_compute`.
    pub fn name(self) -> &'static str {
        match self {
            Self::DeviceCompute => "device_compute",
            Self::Collectives => "collectives",
            Self::DeviceToDevice => "device_to_device",
            Self::HostToDevice => "host_to_device",
            Self::DeviceToHost => "device_to_host",
            Self::Input => "input",
            Self::Compile => "compile",
            Self::KernelLaunch => "kernel_launch",
            Self::HostCompute => "host_compute",
            Self::Idle => "idle",
        }
    }

    /// The direction in the name of a copy, or of the call that launches one, in any tracer's spelling.
    pub(in crate::convert) fn of_copy(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let has = |spellings: [&str; 3]| spellings.iter().any(|spelling| name.contains(spelling));
        if has(["h2d", "htod", "hosttodevice"]) {
            Some(Self::HostToDevice)
        } else {
            has(["d2h", "dtoh", "devicetohost"]).then_some(Self::DeviceToHost)
        }
    }
}

const COLLECTIVES: [&str; 9] = [
    "all-reduce",
    "all-gather",
    "all-to-all",
    "reduce-scatter",
    "ragged-all-to-all",
    "collective",
    "send",
    "recv",
    "Nccl",
];

impl Site {
    /// The class of a device op's time.
    pub fn activity(&self) -> Activity {
        // An async wrapper is named for what it wraps. Without HLO, the name is all there is.
        let category = self.op.category.as_deref().filter(|category| !category.starts_with("async"));
        let what = category.unwrap_or(&self.op.name);
        let kernel = self.kernel.as_deref();
        match kernel.map(|kernel| kernel.category) {
            Some("collective") => Activity::Collectives,
            _ if COLLECTIVES.iter().any(|name| what.starts_with(name)) && self.host_transfer.is_none() => {
                Activity::Collectives
            }
            Some("memcpy") => {
                kernel.and_then(|kernel| Activity::of_copy(&kernel.name)).unwrap_or(Activity::DeviceToDevice)
            }
            Some(_) => Activity::DeviceCompute,
            None if what.starts_with("infeed") => Activity::Input,
            None if what.starts_with("outfeed") || what.starts_with("host send") => Activity::DeviceToHost,
            None if what.starts_with("host recv") => Activity::HostToDevice,
            None if what.starts_with("copy-start") || what.starts_with("copy-done") => {
                self.host_transfer.unwrap_or(Activity::DeviceToDevice)
            }
            None => self.host_transfer.unwrap_or(Activity::DeviceCompute),
        }
    }
}
