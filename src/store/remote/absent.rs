//! What stands in for buckets in a build without them. No address exists there, and neither does anything made from one.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::{ListedObject, is_address};
use crate::store::{Existing, Progress, Source};

const NO_BUCKETS: &str = "it is an address, and this build of xprof lacks the feature `buckets`";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Address {}
pub(crate) enum RemoteFile {}
pub(crate) enum Upload {}

pub(crate) fn list_objects(_: &Path, _: impl Fn(&ListedObject) -> bool) -> Result<Vec<ListedObject>> {
    bail!(NO_BUCKETS)
}

impl Address {
    pub fn of(path: &Path) -> Result<Option<Self>> {
        ensure!(!is_address(path), NO_BUCKETS);
        Ok(None)
    }

    pub fn is_in_bucket(&self) -> bool {
        match *self {}
    }

    pub fn is_folder(&self) -> Result<bool> {
        match *self {}
    }

    pub fn has_children(&self) -> Result<bool> {
        match *self {}
    }

    pub fn exists(&self) -> Result<bool> {
        match *self {}
    }
}

impl RemoteFile {
    pub fn open(address: Address, _: &Progress) -> Result<Source> {
        match address {}
    }

    pub fn read_exact_at(&self, _: &mut [u8], _: u64) -> Result<()> {
        match *self {}
    }
}

impl Upload {
    pub fn new(address: Address) -> Result<Self> {
        match address {}
    }

    pub fn old_size_bytes(&self) -> Option<u64> {
        match *self {}
    }

    pub fn read_for_update(&mut self) -> Result<Vec<u8>> {
        match *self {}
    }

    pub fn publish(&self, _: &Source, _: Existing) -> Result<()> {
        match *self {}
    }
}
