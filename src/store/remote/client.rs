//! Making requests from code that is not asynchronous, and wording their failures without what a server echoes.

use std::error::Error;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use anyhow::{Result, anyhow};
use foldhash::HashMap;
use object_store::ObjectStore;
use tokio::runtime::Runtime;

use super::address::{Address, Service};
use super::credentials;
use super::without_secrets;

/// They decrypt, at a gigabyte or more a second each.
const NETWORK_THREADS: usize = 4;

/// Waits for requests. It does so on a thread of its own, because the caller may be within another runtime.
pub(super) fn wait<T: Send>(requests: impl Future<Output = Result<T>> + Send) -> Result<T> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
        tokio::runtime::Builder::new_multi_thread().worker_threads(NETWORK_THREADS).enable_all().build()
    });
    let runtime = RUNTIME.as_ref().map_err(|error| anyhow!("the network's threads cannot be started: {error}"))?;
    let outcome = std::thread::scope(|scope| scope.spawn(|| runtime.block_on(requests)).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Address {
    /// All objects of a bucket share its connections and its token.
    pub(super) fn store(&self) -> Result<Arc<dyn ObjectStore>> {
        type Stores = HashMap<(Service, String), Arc<dyn ObjectStore>>;
        static STORES: LazyLock<Mutex<Stores>> = LazyLock::new(|| {
            // It fails only if the program that uses this library has chosen a provider, which then serves.
            #[allow(deprecated, reason = "its successor, aws-lc, is a large build in C")]
            let _ = rustls::crypto::ring::default_provider().install_default();
            Mutex::default()
        });
        let mut stores = STORES.lock().unwrap_or_else(PoisonError::into_inner);
        let name = (self.service, self.root.clone());
        if let Some(store) = stores.get(&name) {
            return Ok(store.clone());
        }
        let store = credentials::connect(self)?;
        Ok(stores.entry(name).or_insert(store).clone())
    }
}

/// The status of the server's answer, such as `403 Forbidden`. The library gives it only in its message.
pub(super) fn status(error: &object_store::Error) -> Option<String> {
    let message = error.to_string();
    let (_, rest) = message.split_once("status code: ")?;
    Some(rest.split(':').next()?.to_owned())
}

/// An answer's body is left out, but for its code, because it can repeat the request with its keys.
pub(super) fn explain(address: &Address, error: &object_store::Error) -> anyhow::Error {
    let advice = credentials::advice(address.service);
    let message = error.to_string();
    let Some(status) = status(error) else {
        let root = std::iter::successors(Some::<&dyn Error>(error), |&error| error.source()).last();
        let cause = root.map_or(message, ToString::to_string);
        let cause = cause.split(['<', '{', '"']).next().unwrap_or_default().trim_end_matches([' ', ':', '.']);
        return anyhow!("the request failed: {}. Check the network, and {advice}", without_secrets(cause));
    };
    let code = message.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>")).map(|(code, _)| code);
    let code = code.filter(|code| code.chars().all(char::is_alphanumeric));
    let answer = format!("the server answered {status}{}", code.map_or(String::new(), |code| format!(" ({code})")));
    match status.get(..3) {
        Some("404") => anyhow!("{answer}. Check the address"),
        Some("400" | "401" | "403") => anyhow!("{answer}. Check {advice}"),
        _ => anyhow!("{answer}. Try again later"),
    }
}
