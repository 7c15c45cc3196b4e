//! What to record, and the one place that turns it into a request.

use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};

use super::Target;
use super::proto::options::setting::Value;
use super::proto::{self, ProfileRequest};

/// Old servers write or send the profile only if this is among the tools.
pub(super) const XPLANE_TOOL: &str = "xplane.pb";

/// A server needs time to gather a large profile after the end.
const LEAST_PATIENCE: Duration = Duration::from_secs(60);

/// How to record.
#[derive(Clone, Debug)]
pub struct CaptureOptions {
    /// How long.
    pub duration: Duration,
    /// The time until the start.
    pub delay: Duration,
    /// How often to try while no target has any data.
    pub attempts: u32,
    /// How long to wait for a server that is not up yet.
    pub wait: Duration,
    /// How long a reply may take after the end. The default is a minute, or the duration if that is longer.
    pub timeout: Option<Duration>,
    /// 0 is off, 1 the user's own marks, 2 also costly ops, and 3 all.
    pub host_tracer_level: u32,
    /// 0 is off.
    pub device_tracer_level: u32,
    /// 1 records every Python call.
    pub python_tracer_level: u32,
    /// Whether to embed the HLO modules.
    pub with_hlo: bool,
    /// Settings of the device tracers.
    pub advanced: Vec<Setting>,
    /// Where a server that cannot send its profile writes the run, on its own machine.
    pub repository: String,
    /// The folder of the run there, and the name by which the capture is ended early.
    pub run_name: String,
}

impl Default for CaptureOptions {
    fn default() -> Self {
        Self {
            duration: Duration::from_secs(2),
            delay: Duration::ZERO,
            attempts: 1,
            wait: Duration::ZERO,
            timeout: None,
            host_tracer_level: 2,
            device_tracer_level: 1,
            python_tracer_level: 0,
            with_hlo: true,
            advanced: Vec::new(),
            repository: "logs/plugins/profile".into(),
            run_name: crate::run::RunDirectory::name_for(None),
        }
    }
}

/// What a launched job is recorded with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Framework {
    /// JAX's profiler
    Jax,
    /// TensorFlow's profiler
    Tensorflow,
}

/// An advanced option.
#[derive(Clone, Debug)]
pub struct Setting(String, Value);

/// Parses `KEY=VALUE`. `true`, `false` and whole numbers have those types, unless they are in double quotes.
impl FromStr for Setting {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (key, value) =
            text.split_once('=').filter(|(key, _)| !key.trim().is_empty()).context("expected KEY=VALUE")?;
        let value = value.trim();
        let typed = value.to_lowercase().parse().map(Value::Flag).ok().or(value.parse().map(Value::Number).ok());
        Ok(Self(key.trim().into(), typed.unwrap_or_else(|| Value::Text(value.trim_matches('"').into()))))
    }
}

impl CaptureOptions {
    pub(super) fn duration_ms(&self) -> u64 {
        self.duration.as_micros().div_ceil(1000).try_into().unwrap_or(u64::MAX)
    }

    pub(super) fn patience(&self) -> Duration {
        self.timeout.unwrap_or(LEAST_PATIENCE.max(self.duration))
    }

    /// The tracers' options, as Python names the fields of `ProfileOptions`.
    #[cfg(unix)]
    pub(super) fn for_python(&self) -> serde_json::Value {
        let setting = |Setting(key, value): &Setting| match value {
            Value::Text(text) => (key.clone(), text.as_str().into()),
            Value::Flag(flag) => (key.clone(), (*flag).into()),
            Value::Number(number) => (key.clone(), (*number).into()),
        };
        serde_json::json!({
            "host_tracer_level": self.host_tracer_level,
            "device_tracer_level": self.device_tracer_level,
            "python_tracer_level": self.python_tracer_level,
            "enable_hlo_proto": self.with_hlo,
            "advanced_configuration": self.advanced.iter().map(setting).collect::<serde_json::Map<_, _>>(),
        })
    }

    pub(super) fn request(&self, target: &Target, start: Option<SystemTime>) -> ProfileRequest {
        let setting =
            |Setting(key, value): &Setting| (key.clone(), proto::options::Setting { value: Some(value.clone()) });
        let since_epoch = start.and_then(|start| start.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
        let options = proto::Options {
            // With any other version, the server uses its own defaults.
            version: 1,
            include_dataset_ops: true,
            host_tracer_level: self.host_tracer_level,
            device_tracer_level: self.device_tracer_level,
            python_tracer_level: self.python_tracer_level,
            enable_hlo_proto: self.with_hlo,
            start_timestamp_ns: since_epoch.as_nanos().try_into().unwrap_or(u64::MAX),
            duration_ms: self.duration_ms(),
            repository_path: self.repository.clone(),
            advanced_configuration: self.advanced.iter().map(setting).collect(),
        };
        ProfileRequest {
            // Old servers go by this duration, and new ones by that in the options.
            duration_ms: self.duration_ms(),
            tools: vec![XPLANE_TOOL.into()],
            opts: Some(options),
            repository_root: self.repository.clone(),
            session_id: self.run_name.clone(),
            host_name: target.file_stem(),
            emit_xspace: true,
        }
    }
}
