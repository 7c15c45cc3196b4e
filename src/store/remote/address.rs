//! The place of an object.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use object_store::path::Path as Key;

pub(super) use super::scheme::Service;
use super::scheme::{split_scheme, without_secrets};

/// An object, or the prefix of some.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::store) struct Address {
    pub service: Service,
    /// The name of the bucket, or all of a web address.
    pub root: String,
    /// As the clouds' own tools take it, without percent-encoding.
    pub key: Key,
}

/// A web address can hold a secret.
impl std::fmt::Debug for Address {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{:?} {} {}", self.service, without_secrets(&self.root), self.key)
    }
}

impl Address {
    /// A local path gives nothing.
    pub fn of(path: &Path) -> Result<Option<Self>> {
        let Some((service, rest)) = split_scheme(path) else { return Ok(None) };
        if service == Service::Web {
            return Ok(Some(Self { service, root: path.to_string_lossy().into(), key: Key::default() }));
        }
        let mut parts = rest.split(std::path::is_separator);
        let bucket = parts.next().unwrap_or_default();
        let is_name = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
        ensure!(
            !bucket.is_empty() && bucket.chars().all(is_name) && !rest.contains('?'),
            "the address of a bucket is SCHEME://BUCKET/PATH and no more; credentials come from the environment"
        );
        let key = parts.filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/");
        let key = Key::parse(key).ok().context("its path holds '..' or a control character")?;
        Ok(Some(Self { service, root: bucket.into(), key }))
    }

    pub fn is_in_bucket(&self) -> bool {
        self.service != Service::Web
    }
}
