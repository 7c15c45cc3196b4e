//! A connection to one server, and what its failures mean.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use tokio::time::{Instant, sleep, timeout_at};
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};

use super::{CaptureOptions, Stop, Target, stopped};

pub(super) const PROFILE: &str = "/tensorflow.ProfilerService/Profile";
pub(super) const TERMINATE: &str = "/tensorflow.ProfilerService/Terminate";
pub(super) const MONITOR: &str = "/tensorflow.ProfilerService/Monitor";
pub(super) const START_CONTINUOUS: &str = "/tensorflow.ProfilerService/StartContinuousProfiling";
pub(super) const GET_SNAPSHOT: &str = "/tensorflow.ProfilerService/GetSnapshot";
pub(super) const STOP_CONTINUOUS: &str = "/tensorflow.ProfilerService/StopContinuousProfiling";
pub(super) const NEW_SESSION: &str = "/tensorflow.ProfileAnalysis/NewSession";
/// It has no effect. Any gRPC server answers it at once, if only to say that it lacks it.
pub(super) const HEALTH: &str = "/grpc.health.v1.Health/Check";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// A second in all, in which a process that is ending closes its port.
const MOST_RECONNECTIONS: u32 = 5;
/// Protobuf's own limit.
const MAX_REPLY_BYTES: usize = i32::MAX as usize;
/// With HTTP/2's default window, a large reply from another region takes minutes.
const WINDOW_BYTES: u32 = 32 << 20;

/// Why a target gave no profile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Nothing listens on the port.
    Refused,
    /// The host cannot be found or reached.
    Unreachable(String),
    /// Something else listens on the port.
    NotAProfiler,
    /// Another capture is under way.
    Busy,
    /// A continuous recording is under way, which may have outlived its client.
    AlreadyRecording,
    /// The continuous recording has been stopped, or the job has restarted.
    NotRecording,
    /// The server is too old to record continuously.
    NoSnapshots,
    /// Nothing ran. These are the errors that the profiler recorded.
    Idle(Vec<String>),
    /// The profile cannot be read, for this reason.
    Damaged(String),
    /// The server wrote its profile to this path, and this machine has nothing there.
    DiskNotShared(PathBuf),
    /// The server lacks the call with this name.
    Unsupported(&'static str),
    /// No reply came by the deadline.
    TimedOut,
    /// The connection broke during the call.
    Lost(String),
    /// The server reported another error.
    Server(String),
    /// The user ended the capture before it began.
    Stopped,
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        const HOW: &str = "jax.profiler.start_server(PORT) or tf.profiler.experimental.server.start(PORT)";
        match self {
            Self::Refused => write!(
                out,
                "the connection was refused: nothing listens there. Have the job call {HOW}; --wait waits for that"
            ),
            Self::Unreachable(cause) => {
                write!(out, "it is unreachable ({cause}). Check the name, the network and the firewall")
            }
            Self::NotAProfiler => {
                write!(out, "something listens there, but it is not a profiler. Use the port given to {HOW}")
            }
            Self::Busy => {
                out.write_str("it is busy with another capture, which may be the job's own. Try again when that ends")
            }
            Self::AlreadyRecording => out.write_str(
                "it is already recording continuously. If the capture that began that is gone, take over with --force",
            ),
            Self::NotRecording => {
                out.write_str("it no longer records: the job restarted, or another capture took over")
            }
            Self::NoSnapshots => out.write_str("the server is too old to record continuously. Use --every alone"),
            Self::Idle(errors) => {
                out.write_str("it was idle: the capture has no events. Capture while the job works, for longer, or at a higher tracer level")?;
                errors.iter().try_for_each(|error| write!(out, ". The profiler recorded: {error}"))
            }
            Self::Damaged(cause) => write!(out, "its profile is damaged, and is left out: {cause}"),
            Self::DiskNotShared(path) => write!(
                out,
                "it wrote {} on its own machine, and this one has no such file. Give --logdir a folder that has the same path on both, or use --every alone",
                path.display()
            ),
            Self::Unsupported(call) => write!(
                out,
                "the server does not implement {call}, as those of JAX and TensorFlow do not. Capture from each job's own port, without that flag"
            ),
            Self::TimedOut => out.write_str("no reply came in time. Raise --timeout, or record less"),
            Self::Lost(cause) => write!(
                out,
                "the connection was lost ({cause}). The job may have ended, or the profile may be over 2 GiB"
            ),
            Self::Server(message) => write!(out, "the server failed: {message}"),
            Self::Stopped => out.write_str("the capture was interrupted before it began"),
        }
    }
}

impl Error for Failure {}

#[derive(Clone)]
pub(super) struct Client {
    pub target: Target,
    channel: Channel,
}

fn causes<'e>(error: &'e (dyn Error + 'static)) -> impl Iterator<Item = &'e (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

fn is_refusal(error: &(dyn Error + 'static)) -> bool {
    let mut io_errors = causes(error).filter_map(|cause| cause.downcast_ref::<io::Error>());
    io_errors.any(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

impl Client {
    pub async fn connect(target: Target, options: CaptureOptions, stop: Stop) -> Result<Self, Failure> {
        let give_up = Instant::now() + options.wait;
        let connect = async {
            loop {
                match Self::connect_once(&target, CONNECT_TIMEOUT.min(options.patience())).await {
                    // A port that is forwarded accepts connections before the server is up.
                    Err(_) if Instant::now() < give_up => sleep(RETRY_PAUSE).await,
                    outcome => return outcome,
                }
            }
        };
        tokio::select! { outcome = connect => outcome, () = stopped(stop) => Err(Failure::Stopped) }
    }

    async fn connect_once(target: &Target, patience: Duration) -> Result<Self, Failure> {
        let unreachable = |error: tonic::transport::Error| {
            if is_refusal(&error) { Failure::Refused } else { Failure::Unreachable(root_cause(&error)) }
        };
        let endpoint = Endpoint::from_shared(format!("http://{target}")).map_err(unreachable)?;
        let endpoint = endpoint.initial_stream_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
        let channel = timeout_at(Instant::now() + patience, endpoint.connect()).await;
        let channel = channel.map_err(|_| Failure::Unreachable("no answer".into()))?.map_err(unreachable)?;
        let client = Self { target: target.clone(), channel };
        match client.call::<(), ()>(HEALTH, (), Instant::now() + patience).await {
            Err(Failure::TimedOut | Failure::Lost(_)) => Err(Failure::NotAProfiler),
            _ => Ok(client),
        }
    }

    /// Makes a call without content, which does no harm if it is repeated, on new connections while those break.
    pub async fn call_patiently(&self, method: &'static str, deadline: Instant) -> Result<(), Failure> {
        for _ in 0..MOST_RECONNECTIONS {
            match self.call(method, (), deadline).await {
                Err(Failure::Lost(_)) => sleep(RETRY_PAUSE).await,
                outcome => return outcome,
            }
        }
        self.call(method, (), deadline).await
    }

    pub async fn call<Q, R>(&self, method: &'static str, message: Q, deadline: Instant) -> Result<R, Failure>
    where
        Q: prost::Message + 'static,
        R: prost::Message + Default + 'static,
    {
        let mut grpc = tonic::client::Grpc::new(self.channel.clone()).max_decoding_message_size(MAX_REPLY_BYTES);
        let call = async {
            grpc.ready().await.map_err(|error| Failure::Lost(root_cause(&error)))?;
            let mut request = Request::new(message);
            let codec = tonic_prost::ProstCodec::default();
            // The server frees itself at this deadline. Ours comes first, so that the cause is clear.
            request.set_timeout(deadline.saturating_duration_since(Instant::now()) + Duration::from_secs(1));
            let reply = grpc.unary(request, PathAndQuery::from_static(method), codec).await;
            reply.map(tonic::Response::into_inner).map_err(|status| explain(&status, method))
        };
        timeout_at(deadline, call).await.unwrap_or(Err(Failure::TimedOut))
    }
}

fn explain(status: &Status, method: &'static str) -> Failure {
    let message = status.message();
    match status.code() {
        _ if is_refusal(status) => Failure::Refused,
        // An error of the transport has a source, and one that the server sent has none.
        _ if status.source().is_some() => Failure::Lost(root_cause(status)),
        Code::Unimplemented if method == PROFILE => Failure::NotAProfiler,
        Code::Unimplemented if [START_CONTINUOUS, STOP_CONTINUOUS].contains(&method) => Failure::NoSnapshots,
        Code::AlreadyExists if method == START_CONTINUOUS => Failure::AlreadyRecording,
        Code::NotFound if [GET_SNAPSHOT, STOP_CONTINUOUS].contains(&method) => Failure::NotRecording,
        Code::Unimplemented => Failure::Unsupported(method.rsplit('/').next().unwrap_or(method)),
        Code::DeadlineExceeded => Failure::TimedOut,
        code if code == Code::AlreadyExists || message.to_lowercase().contains("another profil") => Failure::Busy,
        code => Failure::Server(if message.is_empty() { code.to_string() } else { message.into() }),
    }
}
