//! Buckets and web servers. Their addresses travel as paths, and nothing here runs until one is used.

#[cfg(not(feature = "buckets"))]
mod absent;
#[cfg(feature = "buckets")]
mod address;
#[cfg(feature = "buckets")]
mod client;
#[cfg(feature = "buckets")]
mod credentials;
#[cfg(feature = "buckets")]
mod fetch;
#[cfg(feature = "buckets")]
mod list;
mod scheme;
#[cfg(feature = "buckets")]
mod upload;

use std::path::PathBuf;

#[cfg(not(feature = "buckets"))]
pub(crate) use absent::{Address, RemoteFile, Upload, list_objects};
#[cfg(feature = "buckets")]
pub(crate) use list::list_objects;
pub(crate) use scheme::{has_secrets, is_address, shown_path, without_secrets};
#[cfg(feature = "buckets")]
pub(super) use {address::Address, fetch::RemoteFile, upload::Upload};

/// An object below a prefix.
pub(crate) struct ListedObject {
    /// The address of the prefix, and the rest of the key.
    pub path: PathBuf,
    pub size_bytes: u64,
    /// Counted from the epoch.
    pub modified_ns: i128,
}
