//! Finding out what a bucket holds, without reading an object.

use std::path::Path;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt};
use object_store::{ObjectMeta, ObjectStoreExt};

use super::ListedObject;
use super::address::Address;
use super::client::{explain, wait};

/// The objects at any depth below a prefix for which `is_wanted` holds.
pub(crate) fn list_objects(
    prefix: &Path,
    is_wanted: impl Fn(&ListedObject) -> bool + Sync,
) -> Result<Vec<ListedObject>> {
    let address = Address::of(prefix)?.context("it is no address")?;
    let mut listing = address.store()?.list(Some(&address.key));
    wait(async {
        let mut objects = Vec::new();
        while let Some(object) = listing.try_next().await.map_err(|error| explain(&address, &error))? {
            let Some(below) = object.location.prefix_match(&address.key) else { continue };
            let path = below.fold(prefix.to_owned(), |path, part| path.join(part.as_ref()));
            let modified_ns = object.last_modified.timestamp_nanos_opt().unwrap_or(0).into();
            objects.extend(Some(ListedObject { path, size_bytes: object.size, modified_ns }).filter(&is_wanted));
        }
        Ok(objects)
    })
}

impl Address {
    /// What the bucket says of the object, if there is one.
    pub(in crate::store) fn metadata(&self) -> Result<Option<ObjectMeta>> {
        let store = self.store()?;
        wait(async {
            match store.head(&self.key).await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                outcome => outcome.map(Some).map_err(|error| explain(self, &error)),
            }
        })
    }

    /// Whether there are objects below it. It fails if the bucket does not exist or cannot be reached.
    pub(in crate::store) fn has_children(&self) -> Result<bool> {
        let mut listing = self.store()?.list(Some(&self.key));
        wait(async { Ok(listing.next().await.transpose().map_err(|error| explain(self, &error))?.is_some()) })
    }

    pub(in crate::store) fn exists(&self) -> Result<bool> {
        Ok(self.metadata()?.is_some() || self.has_children()?)
    }

    /// Some tools mark a folder by an empty object with its name.
    pub(in crate::store) fn is_folder(&self) -> Result<bool> {
        if !self.is_in_bucket() || self.key.as_ref().is_empty() {
            return Ok(self.is_in_bucket());
        }
        Ok(self.metadata()?.is_none_or(|object| object.size == 0) && self.has_children()?)
    }
}
