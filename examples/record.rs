//! Records two seconds of a job that runs a profiler server: `cargo run --example record -- localhost:9012`

use anyhow::{Context, Result};
use xprof::capture::{CaptureOptions, Recording, Update, capture};
use xprof::report::{Request, View};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let target = std::env::args().nth(1).context("give the address of a profiler server")?.parse()?;
    let (_stop, is_stopped) = tokio::sync::watch::channel(false);
    let mut profiles = Vec::new();
    let keep = |update| match update {
        Update::Finished(_, Ok(Recording::Sent(bytes))) => profiles.push(Vec::from(bytes)),
        Update::Finished(_, Ok(Recording::OnServer(path))) => eprintln!("the server wrote {path}"),
        Update::Finished(_, Err(failure)) => eprintln!("{failure}"),
        Update::Starting(_) => {}
    };
    capture(&[target], &CaptureOptions::default(), is_stopped, keep).await;
    print!("{}", Request::of_sources(profiles).text(&View::Diagnosis)?);
    Ok(())
}
