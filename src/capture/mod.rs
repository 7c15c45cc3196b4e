//! Recording live jobs, through the gRPC service that `jax.profiler.start_server` and
//! `tf.profiler.experimental.server.start` open, or by launching them. The functions need a Tokio runtime.

mod client;
mod continuous;
#[cfg(unix)]
pub mod launch;
mod request;
mod signals;
mod target;

use std::time::{Duration, SystemTime};

use prost::bytes::Bytes;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

pub use client::Failure;
use client::{Client, NEW_SESSION, PROFILE, TERMINATE};
pub use continuous::Continuous;
pub use request::{CaptureOptions, Framework, Setting};
pub use signals::on_interrupt;
pub use target::Target;

/// The messages of the service.
#[allow(missing_docs)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/service.rs"));
}

/// Time for the requests to reach all targets before their common start.
const LEAST_COMMON_DELAY: Duration = Duration::from_millis(250);

/// What a target recorded.
#[derive(Clone, Debug)]
pub enum Recording {
    /// The bytes of a `*.xplane.pb` file.
    Sent(Bytes),
    /// The server is too old to send it, and wrote it to this path on its own machine.
    OnServer(String),
}

/// The course of a capture.
#[derive(Debug)]
pub enum Update {
    /// An attempt begins, and records for the time of the options after this delay.
    Starting(Duration),
    /// The final outcome for the target with this index.
    Finished(usize, Result<Recording, Failure>),
}

/// Becomes `true` to end a capture early. What was recorded until then is kept.
pub type Stop = watch::Receiver<bool>;

/// Returns once the capture is stopped.
pub async fn stopped(mut stop: Stop) {
    if stop.wait_for(|is_stopped| *is_stopped).await.is_err() {
        std::future::pending().await
    }
}

/// Records all targets from one start time, and reports each one's outcome as it comes. If none has any data, it tries
/// again, up to the number of attempts.
pub async fn capture(targets: &[Target], options: &CaptureOptions, stop: Stop, mut report: impl FnMut(Update)) {
    for attempt in 1..=options.attempts.max(1) {
        let connect = |(index, target): (usize, &Target)| {
            let connecting = Client::connect(target.clone(), options.clone(), stop.clone());
            async move { (index, connecting.await) }
        };
        let connections = JoinSet::from_iter(targets.iter().enumerate().map(connect)).join_all().await;
        let delay = options.delay.max(if targets.len() > 1 { LEAST_COMMON_DELAY } else { Duration::ZERO });
        let start = (Instant::now() + delay, (!delay.is_zero()).then(|| SystemTime::now() + delay));
        if connections.iter().any(|(_, client)| client.is_ok()) {
            report(Update::Starting(delay));
        }
        let mut calls = JoinSet::new();
        for (index, client) in connections {
            let options = options.clone();
            let stop = stop.clone();
            calls.spawn(async move { (index, async { record(client?, &options, start, stop).await }.await) });
        }
        let mut failures = Vec::new();
        let mut has_data = false;
        while let Some(Ok((index, outcome))) = calls.join_next().await {
            has_data |= outcome.is_ok();
            match outcome {
                Ok(recording) => report(Update::Finished(index, Ok(recording))),
                Err(failure) => failures.push((index, failure)),
            }
        }
        if has_data || attempt >= options.attempts || *stop.borrow() {
            failures.sort_by_key(|(index, _)| *index);
            return failures.into_iter().for_each(|(index, failure)| report(Update::Finished(index, Err(failure))));
        }
        // A busy or absent server fails at once, and needs time to change.
        tokio::select! { () = sleep_until(start.0 + options.duration) => {}, () = stopped(stop.clone()) => {} }
    }
}

async fn record(
    client: Client,
    options: &CaptureOptions,
    (start, start_time): (Instant, Option<SystemTime>),
    stop: Stop,
) -> Result<Recording, Failure> {
    let request = options.request(&client.target, start_time);
    let end = start + options.duration;
    let path_on_server = format!("{}/{}/{}.xplane.pb", request.repository_root, request.session_id, request.host_name);
    let terminate = proto::TerminateRequest { session_id: request.session_id.clone() };
    let mut call = std::pin::pin!(client.call(PROFILE, request, end + options.patience()));
    let reply: proto::ProfileResponse = tokio::select! {
        reply = &mut call => reply?,
        () = stopped(stop) => match Instant::now() {
            now if now < start => return Err(Failure::Stopped),
            // Sent after the end, it would stay on the server and end the next capture of that name.
            now if now >= end => call.await?,
            _ => tokio::select! {
                reply = &mut call => reply?,
                _ = client.call::<_, ()>(TERMINATE, terminate, end) => call.await?,
            },
        },
    };
    let as_tool = reply.tool_data.into_iter().find(|tool| tool.name == request::XPLANE_TOOL).map(|tool| tool.data);
    match reply.xspace.or(as_tool) {
        bytes if reply.empty_trace => Err(Failure::Idle(bytes.map_or(Vec::new(), recorded_errors))),
        Some(bytes) => Ok(Recording::Sent(bytes)),
        None => Ok(Recording::OnServer(path_on_server)),
    }
}

fn recorded_errors(profile: Bytes) -> Vec<String> {
    crate::xplane::Space::open(Vec::from(profile).into()).map_or(Vec::new(), |space| space.errors)
}

/// Has a coordinator record its workers, which write to the repository themselves. Returns the run's folder there.
pub async fn capture_workers(
    coordinator: &Target,
    workers: &[String],
    options: &CaptureOptions,
    stop: Stop,
) -> Result<String, Failure> {
    let client = Client::connect(coordinator.clone(), options.clone(), stop).await?;
    let repository_root = options.repository.clone();
    let session_id = options.run_name.clone();
    for _ in 0..options.attempts.max(1) {
        let request =
            options.request(coordinator, (!options.delay.is_zero()).then(|| SystemTime::now() + options.delay));
        let request = proto::NewSessionRequest {
            request: Some(proto::ProfileRequest { emit_xspace: false, ..request }),
            repository_root: repository_root.clone(),
            hosts: workers.into(),
            session_id: session_id.clone(),
        };
        let deadline = Instant::now() + options.delay + options.duration + options.patience();
        match client.call(NEW_SESSION, request, deadline).await? {
            proto::NewSessionResponse { error_message, .. } if !error_message.is_empty() => {
                return Err(Failure::Server(error_message));
            }
            proto::NewSessionResponse { empty_trace: false, .. } => {
                return Ok(format!("{repository_root}/{session_id}"));
            }
            _ => {}
        }
    }
    Err(Failure::Idle(Vec::new()))
}

/// Asks for a report on each span of the options' duration, until `show` returns `false` or the capture is stopped.
pub async fn monitor(
    target: &Target,
    options: &CaptureOptions,
    level: i32,
    stop: Stop,
    mut show: impl FnMut(&str) -> bool,
) -> Result<(), Failure> {
    let client = Client::connect(target.clone(), options.clone(), stop.clone()).await?;
    let request =
        proto::MonitorRequest { duration_ms: options.duration_ms(), monitoring_level: level, timestamp: true };
    let poll = async {
        loop {
            let end = Instant::now() + options.duration;
            let reply: proto::MonitorResponse = client.call(client::MONITOR, request, end + options.patience()).await?;
            if !show(&String::from_utf8_lossy(&reply.data)) {
                return Ok(());
            }
            sleep_until(end).await;
        }
    };
    tokio::select! { outcome = poll => outcome, () = stopped(stop) => Ok(()) }
}
